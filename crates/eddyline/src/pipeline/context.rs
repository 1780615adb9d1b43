//! A handler's view of its neighbours.

use std::ops::Deref;
use std::time::Instant;

use super::node::{HandlerState, Reader, Through};
use super::unread::Unread;
use super::{Event, Handler, Link, Pipeline, Sink, Stream};
use crate::control::{Control, Facts};
use crate::event_loop::now_running;

/// A handler's view of its neighbours during one call. It derefs to the channel's [`Control`].
///
/// The methods that go up take the handler itself, because replies come down through it before they return.
pub struct Context<'a, L: Link, H: Handler<L>> {
    /// Everything between the handler and the socket.
    pub below: &'a mut dyn Sink<L>,
    pub(super) control: &'a Control,
    pub(super) above: &'a mut Pipeline<H::Above>,
    pub(super) state: &'a mut HandlerState,
    pub(super) fed: &'a mut Option<Box<dyn FedInput<H::Above>>>,
}

impl<L: Link, H: Handler<L>> std::fmt::Debug for Context<'_, L, H> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Context").field(self.control).finish()
    }
}

impl<'a, L: Link, H: Handler<L>> Context<'a, L, H> {
    /// Passes a message up.
    #[inline]
    pub fn fire(&mut self, handler: &mut H, message: <H::Above as Link>::Read<'_>) {
        self.above.0.read(message, &mut Through(handler, self.below), self.control);
        now_running::<H>();
    }

    /// Passes an event up. [`Event::EndOfInput`] waits behind any bytes that were [fed](Self::feed) and not read.
    pub fn pass(&mut self, handler: &mut H, event: Event) {
        let reader = Reader { pipeline: self.above, below: &mut Through(handler, self.below), control: self.control };
        match (event, &mut *self.fed) {
            (Event::EndOfInput, Some(fed)) => fed.end(reader),
            (event, _) => reader.pipeline.0.event(event, reader.below, reader.control),
        }
    }

    /// Writes a message of the handler's own. It goes down at once, ahead of replies that a task or a handle has
    /// queued, so a last word belongs in [`Handler::close`].
    #[inline]
    pub fn write<'m>(&mut self, message: impl Into<L::Write<'m>>) {
        self.below.write(message.into());
    }

    /// Has [`Handler::timer`] called at `deadline`. A handler has one timer, so this replaces an earlier one.
    pub fn set_timer(&mut self, deadline: Instant) {
        self.state.timer = self.control.timer_at(deadline);
    }

    /// Cancels the handler's timer.
    pub fn cancel_timer(&mut self) {
        self.state.timer = None;
    }

    /// The channel, for as long as the call lasts. Clone it to keep it.
    #[inline]
    pub fn control(&self) -> &'a Control {
        self.control
    }
}

impl<L: Link, H: Handler<L, Above = Stream>> Context<'_, L, H> {
    /// Passes up bytes that the handler made, from any scratch buffer. What is not taken is kept and offered again,
    /// so a handler that feeds must not also [`fire`](Self::fire).
    pub fn feed(&mut self, handler: &mut H, bytes: &[u8]) {
        self.control.0.facts.set(Facts::HAS_FED);
        let reader = Reader { pipeline: self.above, below: &mut Through(handler, self.below), control: self.control };
        self.fed.get_or_insert_with(|| Box::new(Unread::default())).offer(bytes, reader);
    }

    /// Whether a codec further up has made whole messages of all that was fed. Without a codec nobody can tell.
    pub fn is_between_messages(&self) -> bool {
        self.above.0.is_framed()
            && !self.above.0.holds_input()
            && !self.fed.as_ref().is_some_and(|fed| fed.holds_bytes())
    }
}

impl<L: Link, H: Handler<L>> Deref for Context<'_, L, H> {
    type Target = Control;

    #[inline]
    fn deref(&self) -> &Control {
        self.control
    }
}

/// The bytes that a handler has fed up. Only [`Stream`] has them; the trait lets code for any link hold them.
pub(super) trait FedInput<L: Link> {
    fn offer(&mut self, fresh: &[u8], reader: Reader<'_, L>);
    fn end(&mut self, reader: Reader<'_, L>);
    fn holds_bytes(&self) -> bool;
    fn forget_scan(&mut self);
    /// For when the feeding handler is removed: `above`, behind something that delivers the bytes first.
    fn outlive(self: Box<Self>, above: Pipeline<L>) -> Pipeline<L>;
}
