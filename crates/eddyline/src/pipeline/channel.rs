//! The application's view of its channel.

use std::ops::Deref;
use std::time::Instant;

use super::node::HandlerState;
use crate::control::{Control, Due, Handle, QueuedWrites, Sink, Trigger};
use crate::link::{Event, Link, Payload};

/// The application's view of its channel during one call. It derefs to [`Control`].
pub struct Channel<'a, L: Link> {
    control: &'a Control,
    below: &'a mut dyn Sink<L>,
    queued: &'a mut QueuedWrites<L>,
    state: &'a mut HandlerState,
}

crate::opaque_debug!(Channel<'_, L: Link>);

impl<'a, L: Link> Channel<'a, L> {
    #[inline]
    pub(super) fn new(
        control: &'a Control,
        below: &'a mut dyn Sink<L>,
        queued: &'a mut QueuedWrites<L>,
        state: &'a mut HandlerState,
    ) -> Self {
        Self { control, below, queued, state }
    }

    /// Writes a message, after any that handles have queued.
    ///
    /// If the backlog is already past [`max_backlog_bytes`](crate::channel::Limits::max_backlog_bytes), this closes the
    /// channel with an error instead. Once the output has ended, the message is dropped.
    #[inline]
    pub fn write<'m>(&mut self, message: impl Into<L::Write<'m>>) {
        if self.prepare_write() {
            self.below.write(message.into());
        }
    }

    /// A way to write to this channel from outside its own calls.
    pub fn handle(&mut self) -> Handle<L> {
        self.queued.handle(self.control)
    }

    /// Gives an event its default effect, which [`Event`] describes.
    pub fn pass(&mut self, event: Event) {
        match event {
            Event::EndOfInput => self.control.close(),
            Event::Error(error) => self.control.close_with(error),
            Event::Shutdown => {
                self.control.0.apply(Trigger::Shutdown);
                self.control.0.request(Due::RESUME);
            }
            Event::ReadComplete | Event::Writability(_) | Event::Idle(_) | Event::Disconnected(_) | Event::User(_) => {}
        }
    }

    /// Has [`Application::timer`](crate::Application::timer) called at `deadline`, in place of any earlier time.
    pub fn set_timer(&mut self, deadline: Instant) {
        self.state.timer = self.control.timer_at(deadline);
    }

    /// Cancels the application's timer.
    pub fn cancel_timer(&mut self) {
        self.state.timer = None;
    }

    /// The channel, for as long as the call lasts. Clone it to keep it.
    #[inline]
    pub fn control(&self) -> &'a Control {
        self.control
    }

    /// Does what has to come before a write, and returns whether the write may go ahead.
    #[inline]
    fn prepare_write(&mut self) -> bool {
        #[inline(never)]
        fn in_full<L: Link>(queued: &QueuedWrites<L>, below: &mut dyn Sink<L>, control: &Control) -> bool {
            queued.deliver(below, control);
            control.admit_write()
        }
        (self.queued.is_unused() && self.control.is_writable()) || in_full(self.queued, self.below, self.control)
    }

    /// Writes what handles have queued.
    #[inline]
    pub(crate) fn deliver_queued(&mut self) {
        self.queued.deliver(self.below, self.control);
    }
}

impl<L: for<'a> Link<Write<'a> = Payload<'a>>> Channel<'_, L> {
    /// Like [`write`](Self::write), but `encode` appends the bytes to the buffer in which the output gathers, which
    /// saves a copy. It has room for `size_hint` more bytes, and may hold earlier output that must be left alone.
    ///
    /// It gives `None`, and does not call `encode`, where `write` would drop the message.
    #[inline]
    pub fn write_with<T>(&mut self, size_hint: usize, encode: impl FnOnce(&mut Vec<u8>) -> T) -> Option<T> {
        self.prepare_write().then(|| self.below.write_with(size_hint, encode))
    }
}

impl<L: Link> Deref for Channel<'_, L> {
    type Target = Control;

    #[inline]
    fn deref(&self) -> &Control {
        self.control
    }
}
