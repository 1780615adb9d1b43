//! Joins a pipeline to its socket: the only code that calls handlers on behalf of the loop.

mod inbound;
mod outbound;

use std::any::Any;
use std::cell::{Cell, OnceCell, RefCell};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;

use eddyline_driver::{Address, Close, Outcome, Socket, Token};

use super::state::{Flags, Output, State, due, fact, stop};
use super::wire::Wire;
use super::{Backpressure, ChannelId, Control, Limits};
use crate::Error;
use crate::error::panic_message;
use crate::event_loop::{Core, Source};
use crate::pipeline::{Pipeline, Unread, Visit};
use crate::time::{OwnedTimer, TimerKey};

/// What a new channel starts with.
pub(crate) struct Setup {
    pub(crate) pipeline: Pipeline,
    pub(crate) peer: Address,
    pub(crate) limits: Rc<Limits>,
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
    Reading,
    NotReading,
    Lingering,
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
        let control = Control(Rc::new(State {
            stops: Flags::default(),
            due: Flags::default(),
            facts: Flags::default(),
            output: Cell::new(Output::Open),
            token,
            pauses: Cell::new(0),
            insistent_readers: Cell::new(0),
            backlog: Cell::new(0),
            held: Cell::new(0),
            in_files: Cell::new(0),
            high_water: Cell::new(setup.limits.high_water_bytes),
            sent: Cell::new(0),
            last_sent: Cell::new(core.phase_start.get()),
            core: core.clone(),
            id: ChannelId::next(),
            peer: setup.peer,
            limits: setup.limits,
            extras: OnceCell::new(),
        }));
        control.set_backpressure(setup.backpressure);
        // Handlers are opened after edits, so the first opening is an edit of nothing.
        control.0.stops.set(stop::EDIT);
        control.0.request(due::EDIT);
        core.handle.counters().channels_opened.add(1);
        let inner = Inner {
            pipeline: Some(setup.pipeline),
            unread: Unread::lowest(),
            wire: Wire::new(control.clone()),
            socket: SocketState::Reading,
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
            return self.control.0.request(due::RESUME | due::WAKE);
        }
        self.run(|inner, control| {
            inner.resume(control);
            if !has_message() {
                inner.visit(Visit::DeliverMail, control);
                inner.visit(Visit::Wake, control);
            }
        });
    }

    /// Writes for an application on a stream. Returns `false` if the pipeline is in a call.
    #[inline]
    pub(super) fn try_write(&self, bytes: &[u8]) -> bool {
        let is_free = self.inner.try_borrow_mut().is_ok();
        if is_free {
            self.contain(|inner, control| {
                inner.with_reader(control, |_, reader| reader.pipeline.0.write(bytes, reader.below, control));
            });
            self.control.0.mark_dirty();
        }
        is_free
    }

    /// Calls into the pipeline, then does what its handlers asked for meanwhile.
    #[inline]
    fn run(&self, call: impl FnOnce(&mut Inner, &Control)) {
        self.contain(|inner, control| {
            call(inner, control);
            if control.0.due.any(due::ANY) {
                inner.settle(control);
            }
            inner.after_input(control);
        });
        self.control.0.mark_dirty();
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
        if control.0.stops.any(stop::FAILED) { control.abort(error) } else { control.fail(error) }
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
                self.run(|inner, control| inner.hear_of_failure(&error, control));
                self.control.abort(error);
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
        if self.control.0.facts.clear(fact::LISTED_DEFERRED) && self.control.0.due.any(due::ANY) {
            self.run(|_, _| {});
        }
    }

    #[inline]
    fn flush(&self) {
        let state = &*self.control.0;
        if state.facts.any(fact::LISTED_DIRTY) {
            let was_open = self.control.is_open();
            state.facts.clear(fact::HELD_MORE);
            self.contain(Inner::flush_handlers);
            state.facts.clear(fact::LISTED_DIRTY);
            // The channel was still listed, so what handlers began too late for this flush has not asked for another.
            let wrote_late = state.facts.any(fact::HELD_MORE) && state.held.get() > 0 && self.control.has_room();
            if wrote_late || (was_open && !self.control.is_open()) {
                state.mark_dirty();
            }
            self.inner.borrow_mut().flush_socket(&self.control);
        }
    }

    fn abandon(&self) {
        let state = &*self.control.0;
        let how = if state.backlog.get() == 0 { Close::Orderly } else { Close::Reset };
        if state.output.get() != Output::Finished {
            self.control.abort(Error::Stopped);
        }
        self.inner.borrow_mut().close_socket(how, &self.control);
    }

    fn closed(&self) {
        let (control, state) = (&self.control, &*self.control.0);
        state.facts.set(fact::CLOSED | fact::REFUSES_WRITES);
        state.stops.set(stop::CLOSING | stop::FAILED);
        state.core.handle.counters().channels_closed.add(1);
        if let Some(error) = control.error() {
            tracing::debug!(channel = %state.id, peer = %state.peer, %error, "a channel failed");
        }
        self.contain(Inner::deliver_events);
        self.contain(|inner, control| inner.visit(Visit::Closed, control));

        let remains = {
            let mut inner = self.inner.borrow_mut();
            (inner.pipeline.take(), inner.deadline.take(), inner.owner.take())
        };
        state.core.contain(|| drop(remains));
        if let Some(extras) = state.extras.get() {
            state.announce_change();
            extras.on_closed.take().into_iter().for_each(|callback| state.core.call(callback));
            // Any of these may hold a `Control`, and so keep the channel's state in memory.
            drop((extras.values.take(), extras.events.take(), extras.edits.take()));
        }
    }
}
