//! Ending a channel, awaiting its end, or running code beside it, from another thread.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use async_lock::OnceCell;

use super::{ChannelId, Control};
use crate::Error;
use crate::event_loop::{LoopHandle, Message, PerLoop};

/// The open channels of each loop that other threads can reach.
static REACHABLE: LazyLock<PerLoop<RefCell<HashMap<ChannelId, Control>>>> = LazyLock::new(PerLoop::default);

/// A channel's [`Control`] for any thread. Each request takes effect on the channel's loop, in the order that one thread
/// made them. Holding one does not keep the channel open.
///
/// ```
/// use eddyline::{Error, Pipeline, testing::TestChannel};
///
/// let channel = TestChannel::new(Pipeline::new().handle(|input, _| _ = input.take_all()));
/// let remote = channel.control().remote_control();
/// std::thread::spawn(move || remote.abort(Error::other("the session was taken over"))).join().unwrap();
///
/// channel.take_output();
/// assert!(channel.control().is_closed());
/// ```
#[derive(Clone)]
pub struct RemoteControl(Arc<Shared>);

crate::opaque_debug!(RemoteControl);

struct Shared {
    id: ChannelId,
    home: LoopHandle,
    /// Each kind of ending is sent once, so that these need no room in the loop's inbox and are never refused.
    was_requested: [AtomicBool; 3],
    outcome: OnceCell<Result<(), Error>>,
}

#[derive(Clone, Copy)]
enum Ending {
    Close,
    Fail,
    Abort,
}

impl Control {
    /// The channel's controls for other threads.
    pub fn remote_control(&self) -> RemoteControl {
        self.0.extras().remote.get_or_init(|| RemoteRegistration::new(self)).0.clone()
    }
}

impl RemoteControl {
    /// The channel's identity.
    pub fn id(&self) -> ChannelId {
        self.0.id
    }

    /// Does [`Control::close`]. A peer that reads nothing can delay that for the stall timeout.
    pub fn close(&self) {
        self.end(Ending::Close, Control::close);
    }

    /// Does [`Control::fail`], so that the application can tell its peer the reason.
    pub fn fail(&self, error: Error) {
        self.end(Ending::Fail, |control| control.fail(error));
    }

    /// Does [`Control::abort`], which does not wait for the peer. It also cuts short a close that has begun.
    pub fn abort(&self, error: Error) {
        self.end(Ending::Abort, |control| control.abort(error));
    }

    /// Whether the socket has closed.
    pub fn is_closed(&self) -> bool {
        self.0.outcome.is_initialized()
    }

    /// Waits until the channel has closed and its handlers have been dropped, and gives the error that closed it, if
    /// any. Any executor can poll it.
    pub async fn closed(&self) -> Result<(), Error> {
        self.0.outcome.wait().await.clone()
    }

    /// Calls `task` on the channel's loop. If the channel closes first, `task` is dropped instead.
    ///
    /// # Errors
    /// [`Error::Closed`] if the channel has closed, or the loop's [`PostError`](crate::event_loop::PostError).
    pub fn run(&self, task: impl FnOnce(&Control) + Send + 'static) -> Result<(), Error> {
        if self.is_closed() {
            return Err(Error::Closed);
        }
        self.0.home.post(self.with_control(task)).map_err(Error::other)
    }

    /// Whether some thread has asked for the channel to end, though its loop may not know yet.
    pub(super) fn is_ending(&self) -> bool {
        self.0.was_requested.iter().any(|was_requested| was_requested.load(Ordering::Acquire))
    }

    fn end(&self, ending: Ending, act: impl FnOnce(&Control) + Send + 'static) {
        if !self.0.was_requested[ending as usize].swap(true, Ordering::AcqRel) && !self.is_closed() {
            self.0.home.inbox().force(Message::Post(Box::new(self.with_control(act))));
        }
    }

    fn with_control<F: FnOnce(&Control) + Send>(&self, task: F) -> impl FnOnce() + Send + use<F> {
        let id = self.0.id;
        move || {
            let control = REACHABLE.get().borrow().get(&id).cloned();
            control.as_ref().map(task);
        }
    }
}

/// A channel's own hold on its [`RemoteControl`].
pub(super) struct RemoteRegistration(RemoteControl);

impl RemoteRegistration {
    fn new(control: &Control) -> Self {
        let (core, id) = (&control.0.core, control.id());
        let (was_requested, outcome) = Default::default();
        let shared = Shared { id, home: core.handle.clone(), was_requested, outcome };
        if control.is_closed() {
            _ = shared.outcome.set_blocking(control.error().map_or(Ok(()), Err));
        } else {
            REACHABLE.get_on(core).borrow_mut().insert(id, control.clone());
        }
        Self(RemoteControl(Arc::new(shared)))
    }

    pub(super) fn finish(&self, error: Option<Error>) {
        let shared = &self.0.0;
        REACHABLE.get().borrow_mut().remove(&shared.id);
        _ = shared.outcome.set_blocking(error.map_or(Ok(()), Err));
    }
}
