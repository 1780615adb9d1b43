//! A channel's state, and the ways to reach it from outside its pipeline.
//!
//! This file has what anyone on the loop may ask of a channel: its identity, its state, and its end.

mod backlog;
mod budget;
mod feed;
mod flow;
mod handle;
mod lifecycle;
mod limits;
mod output_budget;
mod remote;
mod remote_control;
mod sink;
mod state;

use std::any::Any;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Waker;
use std::time::Instant;
use std::{fmt, io};

use eddyline_driver::Address;

pub(crate) use self::backlog::Account;
pub use self::backlog::Held;
pub use self::budget::{Budget, OverBudget, Reservation};
pub(crate) use self::feed::Feed;
pub use self::flow::{Backpressure, KeepReading, LookAhead, Pause};
pub(crate) use self::handle::QueuedWrites;
pub use self::handle::{Handle, WriteError};
pub(crate) use self::lifecycle::Trigger;
pub use self::lifecycle::{InputState, OutputState};
pub use self::limits::Limits;
pub use self::output_budget::{Claim, OutputBudget};
pub use self::remote::RemoteHandle;
pub use self::remote_control::RemoteControl;
pub use self::sink::{Sink, Tail};
pub(crate) use self::state::{Carrier, Due, Facts, State, Stops};
use crate::Error;
use crate::event_loop::Action;
use crate::link::Event;
use crate::time::OwnedTimer;

/// Identifies a channel among all that the process ever has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ChannelId(u64);

impl ChannelId {
    fn next() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }

    /// The number, counted from 1.
    pub fn get(self) -> u64 {
        self.0
    }
}

impl fmt::Display for ChannelId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Everything about a channel but writing to it. It is cheap to clone, and safe to use at any time on the channel's
/// loop: no method calls a handler before it returns. Holding one does not keep the channel open.
#[derive(Clone)]
pub struct Control(pub(crate) Rc<State>);

impl fmt::Debug for Control {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Control").field("id", &self.0.id).field("peer", &self.0.peer).finish_non_exhaustive()
    }
}

/// Identity and state.
impl Control {
    /// The channel's identity.
    pub fn id(&self) -> ChannelId {
        self.0.id
    }

    /// The far end.
    pub fn peer_address(&self) -> Address {
        let given = self.0.extras.get().and_then(|extras| extras.peer.borrow().as_deref().cloned());
        given.unwrap_or_else(|| self.0.peer.clone())
    }

    /// Changes what [`peer_address`](Self::peer_address) says, for a handler that learns it from a proxy.
    pub fn set_peer_address(&self, address: Address) {
        self.0.extras().peer.replace(Some(Box::new(address)));
    }

    /// The near end. It fails once the channel has closed.
    pub fn local_address(&self) -> io::Result<Address> {
        match self.0.carrier() {
            _ if self.is_closed() => Err(Error::Closed.into()),
            Some(Carrier::Parent(parent)) => parent.local_address(),
            Some(Carrier::Datagrams(address)) => Ok(Address::clone(address)),
            None => self.0.core.driver().local_address(self.0.token),
        }
    }

    /// Keeps `value` with the channel until it closes, in place of any earlier value of the same type.
    pub fn set_state<T: Any>(&self, value: T) -> Rc<T> {
        let value = Rc::new(value);
        if !self.is_closed() {
            let mut values = self.0.extras().values.borrow_mut();
            let former = values.iter().position(|value| value.is::<T>()).map(|index| values.swap_remove(index));
            values.push(value.clone());
            drop((values, former));
        }
        value
    }

    /// The value of type `T` that was given to [`set_state`](Self::set_state).
    pub fn state<T: Any>(&self) -> Option<Rc<T>> {
        self.0.extras.get()?.values.borrow().iter().find(|value| value.is::<T>())?.clone().downcast().ok()
    }

    /// The channel's limits.
    pub fn limits(&self) -> Limits {
        self.0.limits()
    }

    /// Gives this channel limits of its own.
    pub fn set_limits(&self, limits: Limits) {
        self.0.extras().limits.replace(Some(Rc::new(limits)));
        self.0.high_water.set(limits.high_water_bytes);
    }

    /// The total for buffered input that the channel shares with the others of its server.
    pub fn input_budget(&self) -> &Budget {
        &self.0.input_budget
    }

    /// Says whether the channel keeps its loop running, as it does at first.
    pub fn keep_loop_alive(&self, keep: bool) {
        if !self.is_closed() {
            self.0.core.sources.keep_loop_alive(self.0.token, keep);
        }
    }

    /// The loop's clock as it was last read, like [`time::recent`](crate::time::recent) but cheaper still.
    #[inline]
    pub fn recent_time(&self) -> Instant {
        self.0.core.phase_start.get()
    }
}

/// Calling on the pipeline.
impl Control {
    /// Sends `event` up from the bottom of the pipeline, after the current call.
    pub fn fire_event(&self, event: Event) {
        if !self.is_closed() {
            self.0.extras().events.borrow_mut().push_back(event);
            self.0.request(Due::EVENTS);
        }
    }

    /// Has every handler's `woken` called, after the current call.
    pub fn wake(&self) {
        self.0.request(Due::WAKE);
    }

    /// A waker that does what [`wake`](Self::wake) does, from any thread. With it a handler can poll futures itself.
    pub fn waker(&self) -> &Waker {
        self.0.extras().waker.get_or_init(|| self.0.core.source_waker(self.0.token))
    }

    pub(crate) fn queue_edit(&self, edit: Box<dyn Any>) {
        if !self.is_closed() {
            self.0.extras().edits.borrow_mut().push_back(edit);
            self.0.stops.set(Stops::EDIT);
            self.0.request(Due::EDIT);
        }
    }

    pub(crate) fn next_edit(&self) -> Option<Box<dyn Any>> {
        self.0.extras.get()?.edits.borrow_mut().pop_front()
    }

    pub(crate) fn has_waiting_edit(&self) -> bool {
        self.0.extras.get().is_some_and(|extras| !extras.edits.borrow().is_empty())
    }

    pub(crate) fn timer_at(&self, deadline: Instant) -> Option<OwnedTimer> {
        (!self.is_closed()).then(|| OwnedTimer::set(&self.0.core, deadline, Action::Source(self.0.token)))
    }
}

/// Closing.
impl Control {
    /// Closes in good order: stops decoding at once, sends all that was written, ends the stream and waits a little
    /// for the peer to do the same.
    pub fn close(&self) {
        self.0.apply(Trigger::Close);
    }

    /// Sends all that was written and ends the outgoing half. Reading goes on.
    pub fn close_output(&self) {
        self.0.apply(Trigger::CloseOutput);
    }

    /// Closes in good order because of `error`, which first goes up the pipeline as an [`Event::Error`] so that the
    /// application can write a last message.
    pub fn fail(&self, error: Error) {
        self.report(error);
        self.0.apply(Trigger::Fail);
    }

    /// Resets the connection because of `error`. Output that has not been sent is lost.
    pub fn abort(&self, error: Error) {
        self.report(error);
        self.0.apply(Trigger::Abort);
    }

    /// How far the input has got.
    pub fn input_state(&self) -> InputState {
        self.0.input()
    }

    /// How far the output has got.
    pub fn output_state(&self) -> OutputState {
        self.0.output()
    }

    /// Whether the channel still takes output: nobody has closed it, or its outgoing half.
    #[inline]
    pub fn is_open(&self) -> bool {
        self.0.output() == OutputState::Open
    }

    /// Whether the whole channel is closing or closed, and not only its outgoing half.
    pub fn is_closing(&self) -> bool {
        self.0.input() >= InputState::Closing
    }

    /// Whether the socket has been closed.
    #[inline]
    pub fn is_closed(&self) -> bool {
        self.0.input() == InputState::Closed
    }

    /// Whether the peer has ended its input, even if some of it is still unread. Handlers are woken when it does.
    pub fn peer_has_ended(&self) -> bool {
        self.0.facts.any(Facts::PEER_ENDED)
    }

    /// The first error that closed the channel, or is closing it.
    pub fn error(&self) -> Option<Error> {
        self.0.extras.get()?.error.get().cloned()
    }

    /// Runs `callback` in the close phase in which the channel closes, or in the next one if it already has.
    pub fn on_closed(&self, callback: impl FnOnce() + 'static) {
        if self.is_closed() {
            crate::event_loop::at_close(callback);
        } else {
            self.0.extras().on_closed.borrow_mut().push(Box::new(callback));
        }
    }

    /// Waits until the channel has closed, and gives the error that closed it, if any.
    pub async fn closed(&self) -> Result<(), Error> {
        self.0.wait_until(|| self.is_closed()).await;
        self.error().map_or(Ok(()), Err)
    }

    /// Closes in good order because of an error that has been up the pipeline already, or need not go there.
    pub(crate) fn close_with(&self, error: Error) {
        self.record(error);
        self.close();
    }

    /// Fails the channel and drops the application's further writes, so that the peer sees no gap between messages.
    fn refuse_output(&self, error: Error) {
        self.fail(error);
        self.0.apply(Trigger::ApplicationFinished);
    }

    /// Records `error`, and sends it up the pipeline unless the channel has failed already.
    fn report(&self, error: Error) {
        if self.0.input() < InputState::Failed {
            self.fire_event(Event::Error(error.clone()));
        }
        self.record(error);
    }

    /// Keeps `error` as the cause of the close, unless there is one already.
    fn record(&self, error: Error) {
        if !self.is_closed() {
            self.0.extras().error.get_or_init(|| error);
        }
    }
}
