//! The way up: input, events and edits reach the handlers.

use super::{Inner, SocketState};
use crate::Error;
use crate::control::{Control, Due, Facts, InputState, Stops};
use crate::pipeline::{Edit, Event, Reader, Stream, Unread, Visit};

/// A paused channel goes on receiving until this much is unread. Short pauses then cost no system call, and a peer
/// that hangs up meanwhile is noticed.
const READ_AHEAD_BYTES: usize = 64 << 10;

impl Inner {
    #[inline]
    pub(super) fn with_reader(&mut self, control: &Control, call: impl FnOnce(&mut Unread, Reader<'_, Stream>)) {
        if let Some(pipeline) = &mut self.pipeline {
            call(&mut self.unread, Reader { pipeline, below: &mut self.wire, control });
        }
    }

    #[inline]
    pub(super) fn visit(&mut self, visit: Visit, control: &Control) {
        self.with_reader(control, |_, reader| reader.pipeline.0.visit(visit, reader.below, control));
    }

    #[inline]
    fn event(&mut self, event: Event, control: &Control) {
        self.with_reader(control, |_, reader| reader.pipeline.0.event(event, reader.below, control));
    }

    #[inline]
    pub(super) fn receive(&mut self, bytes: &[u8], control: &Control) {
        if control.0.due.any(Due::EDIT | Due::RESUME) {
            self.settle(control);
        }
        if control.is_paused() {
            control.0.last_withheld.set(Some(control.recent_time()));
        }
        self.with_reader(control, |unread, reader| unread.offer(bytes, reader));
        if !control.is_closing() {
            self.event(Event::ReadComplete, control);
        } else if self.socket == SocketState::Lingering {
            self.note_discarded(bytes.len(), control);
        }
    }

    pub(super) fn end_input(&mut self, control: &Control) {
        control.0.facts.set(Facts::PEER_ENDED);
        control.0.due.set(Due::WAKE);
        self.settle(control);
        self.with_reader(control, |unread, reader| unread.end(reader));
    }

    /// Tells handlers that the socket has failed before the channel is aborted, so that one that has paused can still
    /// get what was received.
    pub(super) fn disconnect(&mut self, error: &Error, control: &Control) {
        control.0.facts.set(Facts::PEER_ENDED);
        if !control.is_closing() {
            self.settle(control);
            self.event(Event::Disconnected(error.clone()), control);
            self.resume(control);
        }
    }

    #[inline]
    pub(super) fn resume(&mut self, control: &Control) {
        if control.0.facts.any(Facts::HAS_FED) {
            self.visit(Visit::Resume, control);
        }
        self.with_reader(control, |unread, reader| unread.offer(&[], reader));
    }

    /// Does each kind of waiting work once. What handlers ask for meanwhile waits for the next pending phase.
    pub(super) fn settle(&mut self, control: &Control) {
        let state = &*control.0;
        if state.due.clear(Due::EDIT) {
            self.edit(control);
        }
        if state.due.clear(Due::UNWRITABLE) {
            self.event(Event::Writability(false), control);
        }
        if state.due.clear(Due::WRITABLE) && !state.facts.any(Facts::UNWRITABLE) {
            self.event(Event::Writability(true), control);
        }
        if state.due.clear(Due::EVENTS) {
            self.deliver_events(control);
        }
        // Handlers go on with what they had begun before they are offered more.
        if state.due.clear(Due::WAKE) {
            self.visit(Visit::Wake, control);
        }
        if state.due.clear(Due::RESUME) {
            let had_input = self.holds_input();
            self.resume(control);
            if had_input && !control.is_closing() {
                self.event(Event::ReadComplete, control);
            }
        }
    }

    pub(super) fn deliver_events(&mut self, control: &Control) {
        for event in control.0.extras.get().map(|extras| extras.events.take()).unwrap_or_default() {
            self.event(event, control);
        }
    }

    fn edit(&mut self, control: &Control) {
        self.visit(Visit::Open, control);
        while let Some(edit) = Edit::next(control) {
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
        control.0.due.clear(Due::EDIT);
        control.0.stops.clear(Stops::EDIT);
        control.0.due.set(Due::RESUME);
    }

    fn holds_input(&self) -> bool {
        self.unread.len() > 0 || self.pipeline.as_ref().is_some_and(|pipeline| pipeline.0.holds_input())
    }

    /// Decides whether the socket is to be read, and ends the input if a shutdown was waiting for a quiet moment.
    #[inline]
    pub(super) fn after_input(&mut self, control: &Control) {
        let state = &*control.0;
        if state.input() == InputState::Stopping && !control.is_paused() && !self.holds_input() {
            self.visit(Visit::EndInput, control);
        }
        let is_full = self.unread.len() > 0
            && !control.may_decode(true)
            && !control.discards_input(true)
            && (self.unread.len() >= READ_AHEAD_BYTES || control.input_budget().is_tight());
        if is_full != state.facts.any(Facts::SOCKET_UNREAD) && self.socket == SocketState::Open {
            self.set_reading(!is_full, control);
        }
    }

    fn set_reading(&self, reading: bool, control: &Control) {
        let state = &*control.0;
        if reading {
            state.facts.clear(Facts::SOCKET_UNREAD);
            state.last_withheld.set(Some(control.recent_time()));
        } else {
            state.facts.set(Facts::SOCKET_UNREAD);
        }
        if let Some(mut driver) = state.driver() {
            driver.set_reading(state.token, reading);
        }
    }
}
