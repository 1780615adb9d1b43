//! Joins a pipeline to its socket: the only code that calls handlers on behalf of the loop.

mod child;
mod inbound;
mod outbound;
mod wire;

use std::any::Any;
use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;

use eddyline_driver::{Address, Close, Outcome, Socket, Token};

pub use self::child::ChildChannel;
use self::wire::Wire;
use crate::Error;
use crate::control::{
    Backpressure, Budget, Control, Due, Facts, Handle, InputState, Limits, OutputState, State, Stops, Trigger,
    WriteError,
};
use crate::error::panic_message;
use crate::event_loop::{Core, Source, TimerKey};
use crate::link::{Stream, to_shared};
use crate::pipeline::{Pipeline, Unread, Visit};
use crate::time::OwnedTimer;

/// What a new channel starts with.
pub(crate) struct Setup {
    pub(crate) pipeline: Pipeline,
    pub(crate) peer: Address,
    pub(crate) limits: Rc<Limits>,
    pub(crate) input_budget: Budget,
    pub(crate) backpressure: Backpressure,
}

pub(crate) struct Transport {
    control: Control,
    inner: RefCell<Inner>,
}

struct Inner {
    /// Empty during an edit, and after the channel has closed.
    pipeline: Option<Pipeline>,
    unread: Unread,
    wire: Wire,
    socket: SocketState,
    /// Watches for a stall while there is output, and then ends the lingering.
    deadline: Option<OwnedTimer>,
    /// What the kernel held at the last check for a stall.
    undelivered: Option<u32>,
    /// How much has been received while lingering.
    discarded: u64,
    /// Dropped when the channel has closed.
    owner: Option<Box<dyn Any>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum SocketState {
    Open,
    /// Everything has been sent, and input is discarded until the peer closes too.
    Lingering,
    /// The driver has been told to close the socket.
    Closing,
}

impl Transport {
    /// Opens a channel on a connected socket.
    pub(crate) fn attach(core: &Rc<Core>, socket: Socket, setup: Setup) -> Rc<Self> {
        let transport = core.sources.insert(|token| Self::new(core, token, setup));
        core.driver().attach(transport.control.0.token, socket);
        transport
    }

    /// Opens a channel on a token whose socket has just connected.
    pub(crate) fn take_over(core: &Rc<Core>, token: Token, setup: Setup) -> Rc<Self> {
        let transport = Self::new(core, token, setup);
        core.sources.replace(token, transport.clone());
        transport
    }

    fn new(core: &Rc<Core>, token: Token, setup: Setup) -> Rc<Self> {
        let control = Control(Rc::new(State::new(core, token, setup.peer, setup.limits, setup.input_budget)));
        control.set_backpressure(setup.backpressure);
        // The transport opens new handlers whenever it makes edits. Marking an edit as due, though none waits, has it
        // open the first handlers before it decodes anything.
        control.0.stops.set(Stops::EDIT);
        control.0.request(Due::EDIT);
        core.handle.counters().channels_opened.add(1);
        let inner = Inner {
            pipeline: Some(setup.pipeline),
            unread: Unread::lowest(),
            wire: Wire::new(control.clone()),
            socket: SocketState::Open,
            deadline: None,
            undelivered: None,
            discarded: 0,
            owner: None,
        };
        Rc::new(Self { control, inner: RefCell::new(inner) })
    }

    pub(crate) fn control(&self) -> &Control {
        &self.control
    }

    /// Opens the handlers now rather than in the next pending phase.
    pub(crate) fn open(&self) {
        self.run(|_, _| {});
    }

    /// Keeps `owner` until the channel has closed.
    pub(crate) fn own(&self, owner: Box<dyn Any>) {
        self.inner.borrow_mut().owner = Some(owner);
    }

    /// The transport behind `control`, while the channel is open.
    pub(crate) fn of(control: &Control) -> Option<Rc<Self>> {
        let source: Rc<dyn Any> = control.0.core.sources.get(control.0.token).filter(|_| !control.is_closed())?;
        source.downcast().ok()
    }

    /// Offers the unread bytes now, for a task that has lifted its pause quietly and wants the next message.
    #[inline]
    pub(crate) fn pull(&self, has_message: impl Fn() -> bool) {
        if self.inner.try_borrow_mut().is_err() {
            return self.control.0.request(Due::RESUME | Due::WAKE);
        }
        self.run(|inner, control| {
            inner.resume(control);
            if !has_message() {
                inner.visit(Visit::DeliverQueued, control);
                inner.visit(Visit::Wake, control);
            }
        });
    }

    /// Calls into the pipeline, then does what its handlers asked for meanwhile.
    #[inline]
    fn run(&self, call: impl FnOnce(&mut Inner, &Control)) {
        let backlog_before = self.control.0.backlog_in_memory();
        self.contain(|inner, control| {
            call(inner, control);
            if !control.0.due.is_empty() {
                inner.settle(control);
            }
            inner.after_input(control);
        });
        self.control.0.mark_dirty();
        self.control.note_output_since(backlog_before);
    }

    /// A panic fails this channel alone. What was written before it is still sent, unless handlers panic again.
    #[inline]
    fn contain(&self, call: impl FnOnce(&mut Inner, &Control)) {
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| call(&mut self.inner.borrow_mut(), &self.control))) {
            self.note_panic(&*panic);
        }
    }

    #[cold]
    fn note_panic(&self, panic: &(dyn Any + Send)) {
        let (control, message) = (&self.control, panic_message(panic));
        control.0.core.note_panic(&message);
        let error = Error::Panicked(message);
        if control.0.input() >= InputState::Failed { control.abort(error) } else { control.fail(error) }
    }
}

impl Source for Transport {
    #[inline]
    fn complete(&self, core: &Core, outcome: Outcome) {
        if self.inner.borrow().socket == SocketState::Closing {
            return;
        }
        match outcome {
            Outcome::Received(bytes) => {
                core.handle.counters().bytes_received.add(bytes.len() as u64);
                self.run(|inner, control| inner.receive(&bytes, control));
            }
            Outcome::Sent(bytes) => self.inner.borrow_mut().wire.note_sent(bytes),
            Outcome::EndOfInput => self.run(Inner::end_input),
            Outcome::Failed(error) => {
                let error = Error::from(error);
                self.run(|inner, control| inner.disconnect(&error, control));
                self.run(|_, control| control.abort(error));
            }
            _ => {}
        }
    }

    fn timer(&self, key: TimerKey) {
        if self.inner.borrow_mut().deadline.take_if(|timer| timer.key() == key).is_some() {
            self.inner.borrow_mut().pass_deadline(&self.control);
        } else {
            self.run(|inner, control| inner.visit(Visit::Timer(key), control));
        }
    }

    fn wake(&self) {
        self.control.wake();
    }

    fn resume(&self) {
        if self.control.0.facts.clear(Facts::LISTED_DEFERRED) && !self.control.0.due.is_empty() {
            self.run(|_, _| {});
        }
    }

    #[inline]
    fn flush(&self) {
        let state = &*self.control.0;
        if state.facts.any(Facts::LISTED_DIRTY) {
            let was_open = self.control.is_open();
            state.facts.clear(Facts::HELD_MORE);
            self.contain(Inner::flush_handlers);
            state.facts.clear(Facts::LISTED_DIRTY);
            // While the channel is listed as dirty, `mark_dirty` does nothing. So if a handler added held output, or began
            // to close, after its own turn in this flush, the next flush has to be requested here.
            let wrote_late = state.facts.any(Facts::HELD_MORE) && state.held.get() > 0 && self.control.has_room();
            if wrote_late || (was_open && !self.control.is_open()) {
                state.mark_dirty();
            }
            self.inner.borrow_mut().flush_socket(&self.control);
        }
    }

    fn abandon(&self) {
        let state = &*self.control.0;
        let how = if state.backlog.get() == 0 { Close::Orderly } else { Close::Reset };
        if state.output() != OutputState::Finished {
            self.control.abort(Error::Stopped);
        }
        self.inner.borrow_mut().close_socket(how, &self.control);
    }

    fn closed(&self) {
        let (control, state) = (&self.control, &*self.control.0);
        state.apply(Trigger::SocketClosed);
        state.core.handle.counters().channels_closed.add(1);
        if let Some(error) = control.error() {
            tracing::debug!(channel = %control.id(), peer = %control.peer_address(), %error, "a channel failed");
        }
        self.contain(Inner::deliver_events);
        self.contain(|inner, control| inner.visit(Visit::Closed, control));

        let remains = {
            let mut inner = self.inner.borrow_mut();
            inner.unread.release();
            inner.wire.claim_backlog();
            (inner.pipeline.take(), inner.deadline.take(), inner.owner.take())
        };
        state.core.contain(|| drop(remains));
        state.finish_closing();
    }
}

impl Handle<Stream> {
    /// Like [`write`](Self::write), but for borrowed bytes, which go down the channel's pipeline before this returns.
    /// That saves a copy where one channel's input is another's output, as in a proxy. If the channel is in a call of
    /// its own, the bytes are copied and queued instead, so this too never re-enters a handler.
    #[inline]
    pub fn write_through(&self, bytes: &[u8]) -> Result<(), WriteError> {
        let transport = Transport::of(self).filter(|_| self.reaches_application());
        let Some(transport) = transport.filter(|transport| transport.inner.try_borrow_mut().is_ok()) else {
            return self.write(to_shared(bytes));
        };
        if !self.admit_write() {
            return Err(WriteError::Full(self.limits().max_backlog_bytes));
        }
        transport.contain(|inner, control| {
            inner.with_reader(control, |_, reader| reader.pipeline.0.write(bytes, reader.below, control));
        });
        self.0.mark_dirty();
        Ok(())
    }
}
