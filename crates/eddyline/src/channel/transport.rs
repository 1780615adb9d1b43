//! Joins a pipeline to its socket: the only code that calls handlers on behalf of the loop.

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
use crate::pipeline::{Event, Pipeline, Reader, Stream, Unread, Visit};
use crate::time::{self, OwnedTimer, TimerKey};

/// A paused channel goes on receiving until this much is unread. Short pauses then cost no system call, and a peer
/// that hangs up meanwhile is noticed.
const READ_AHEAD_BYTES: usize = 64 << 10;
/// How often in a stall timeout the kernel is asked whether the peer has taken anything. It reports room for more only
/// once a third of its buffer has gone, which can take a slow reader minutes.
const STALL_CHECKS: u32 = 8;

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

/// The way up.
impl Inner {
    #[inline]
    fn with_reader(&mut self, control: &Control, call: impl FnOnce(&mut Unread, Reader<'_, Stream>)) {
        if let Some(pipeline) = &mut self.pipeline {
            call(&mut self.unread, Reader { pipeline, below: &mut self.wire, control });
        }
    }

    #[inline]
    fn visit(&mut self, visit: Visit, control: &Control) {
        self.with_reader(control, |_, reader| reader.pipeline.0.visit(visit, reader.below, control));
    }

    #[inline]
    fn event(&mut self, event: Event, control: &Control) {
        self.with_reader(control, |_, reader| reader.pipeline.0.event(event, reader.below, control));
    }

    #[inline]
    fn receive(&mut self, bytes: &[u8], control: &Control) {
        if control.0.due.any(due::EDIT | due::RESUME) {
            self.settle(control);
        }
        self.with_reader(control, |unread, reader| unread.offer(bytes, reader));
        if !control.0.stops.any(stop::CLOSING) {
            self.event(Event::ReadComplete, control);
        }
    }

    fn end_input(&mut self, control: &Control) {
        control.0.facts.set(fact::PEER_ENDED);
        control.0.due.set(due::WAKE);
        self.settle(control);
        self.with_reader(control, |unread, reader| unread.end(reader));
    }

    /// Tells handlers before the channel is aborted, so that one that has paused can still get what was received.
    fn hear_of_failure(&mut self, error: &Error, control: &Control) {
        control.0.facts.set(fact::PEER_ENDED);
        if !control.0.stops.any(stop::CLOSING) {
            self.settle(control);
            self.event(Event::Error(error.clone()), control);
            self.resume(control);
            control.0.stops.set(stop::FAILED);
        }
    }

    #[inline]
    fn resume(&mut self, control: &Control) {
        self.visit(Visit::Resume, control);
        self.with_reader(control, |unread, reader| unread.offer(&[], reader));
    }

    /// Does each kind of waiting work once. What handlers ask for meanwhile waits for the next pending phase.
    fn settle(&mut self, control: &Control) {
        let state = &*control.0;
        if state.due.clear(due::EDIT) {
            self.edit(control);
        }
        if state.due.clear(due::UNWRITABLE) {
            self.event(Event::Writability(false), control);
        }
        if state.due.clear(due::WRITABLE) && !state.facts.any(fact::UNWRITABLE) {
            self.event(Event::Writability(true), control);
        }
        if state.due.clear(due::EVENTS) {
            self.deliver_events(control);
        }
        // Handlers go on with what they had begun before they are offered more.
        if state.due.clear(due::WAKE) {
            self.visit(Visit::Wake, control);
        }
        if state.due.clear(due::RESUME) {
            let had_input = self.holds_input();
            self.resume(control);
            if had_input && !state.stops.any(stop::CLOSING) {
                self.event(Event::ReadComplete, control);
            }
        }
    }

    fn deliver_events(&mut self, control: &Control) {
        for event in control.0.extras.get().map(|extras| extras.events.take()).unwrap_or_default() {
            self.event(event, control);
        }
    }

    fn edit(&mut self, control: &Control) {
        let next_edit = || control.0.extras.get()?.edits.borrow_mut().pop_front();
        self.visit(Visit::Open, control);
        while let Some(edit) = next_edit() {
            // What was written before an edit leaves by the old path.
            self.visit(Visit::Flush, control);
            let Some(pipeline) = self.pipeline.take() else { break };
            let (pipeline, outcome) = edit.make(pipeline);
            self.pipeline = Some(pipeline);
            self.unread.forget_scan();
            if let Err(error) = outcome {
                tracing::error!(channel = %control.id(), %error);
                control.fail(error);
            }
            self.visit(Visit::Open, control);
        }
        control.0.due.clear(due::EDIT);
        control.0.stops.clear(stop::EDIT);
        control.0.due.set(due::RESUME);
    }

    fn holds_input(&self) -> bool {
        self.unread.len() > 0 || self.pipeline.as_ref().is_some_and(|pipeline| pipeline.0.holds_input())
    }

    /// Decides whether the socket is to be read, and ends the input if a shutdown was waiting for a quiet moment.
    #[inline]
    fn after_input(&mut self, control: &Control) {
        let state = &*control.0;
        if state.facts.any(fact::ENDS_BETWEEN_MESSAGES) && !control.is_paused() && !self.holds_input() {
            state.facts.clear(fact::ENDS_BETWEEN_MESSAGES);
            self.visit(Visit::EndInput, control);
        }
        let is_full =
            self.unread.len() >= READ_AHEAD_BYTES && !control.may_decode(true) && !control.discards_input(true);
        self.socket = match self.socket {
            SocketState::Reading if is_full => SocketState::NotReading,
            SocketState::NotReading if !is_full => SocketState::Reading,
            _ => return,
        };
        state.core.driver().set_reading(state.token, !is_full);
    }
}

/// The way down, and the end.
impl Inner {
    #[inline]
    fn flush_handlers(&mut self, control: &Control) {
        let state = &*control.0;
        if state.output.get() == Output::Open {
            return self.visit(Visit::Flush, control);
        }
        // Handlers may have a last word about an error, and an edit may change who says farewell.
        self.settle(control);
        self.after_input(control);
        if state.output.get() == Output::Ending {
            let close = |pipeline: &mut Pipeline| pipeline.0.close(&mut self.wire, control).is_ready();
            let has_ended = self.pipeline.as_mut().is_none_or(close);
            self.visit(Visit::Flush, control);
            if has_ended && state.held.get() == 0 {
                state.advance_output(Output::Draining);
            }
        }
    }

    #[inline]
    fn flush_socket(&mut self, control: &Control) {
        let state = &*control.0;
        if state.output.get() < Output::Finished {
            state.note_flushed();
            self.wire.send();
            self.wire.check_limit();
        }
        if state.output.get() != Output::Open {
            self.wind_down(control);
        }
        if self.deadline.is_none() && self.waits_for_progress(state) {
            self.deadline =
                control.timer_at(time::later(state.last_sent.get(), state.limits().stall_timeout / STALL_CHECKS));
        }
    }

    fn wind_down(&mut self, control: &Control) {
        let state = &*control.0;
        let is_closing = state.stops.any(stop::CLOSING);
        let peer_is_done = state.facts.any(fact::PEER_ENDED);
        if state.output.get() == Output::Draining && self.wire.is_empty() {
            state.advance_output(Output::Finished);
            if !(is_closing && peer_is_done) {
                state.core.driver().shutdown(state.token);
            }
        }
        match state.output.get() {
            Output::Aborted => self.close_socket(Close::Reset, control),
            Output::Finished if is_closing && (peer_is_done || state.facts.any(fact::ABORTED)) => {
                self.close_socket(Close::Orderly, control);
            }
            // Both halves have ended, and the application has kept the event only to go on writing.
            Output::Finished if state.facts.any(fact::APPLICATION_SAW_END) && !is_closing => control.close(),
            Output::Finished if is_closing && self.socket == SocketState::Reading => {
                self.socket = SocketState::Lingering;
                self.deadline = control.timer_at(time::later(state.core.now(), state.limits().linger));
            }
            _ => {}
        }
    }

    #[inline]
    fn waits_for_progress(&self, state: &State) -> bool {
        match state.output.get() {
            Output::Open => !self.wire.is_empty(),
            Output::Ending | Output::Draining => true,
            Output::Finished | Output::Aborted => false,
        }
    }

    fn pass_deadline(&mut self, control: &Control) {
        let state = &*control.0;
        if self.socket == SocketState::Lingering {
            self.close_socket(Close::Orderly, control);
        } else if self.waits_for_progress(state) {
            let (timeout, now) = (state.limits().stall_timeout, state.core.phase_start.get());
            let undelivered = state.core.driver().undelivered_bytes(state.token);
            if std::mem::replace(&mut self.undelivered, undelivered).is_some_and(|before| Some(before) != undelivered) {
                state.last_sent.set(now);
            }
            let deadline = time::later(state.last_sent.get(), timeout);
            if deadline <= now {
                control.abort(Error::Stalled(timeout));
            } else {
                self.deadline = control.timer_at(deadline.min(time::later(now, timeout / STALL_CHECKS)));
            }
        }
    }

    fn close_socket(&mut self, how: Close, control: &Control) {
        if std::mem::replace(&mut self.socket, SocketState::Closing) != SocketState::Closing {
            control.0.core.driver().close(control.0.token, how);
        }
    }
}
