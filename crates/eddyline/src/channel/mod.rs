//! One connection, as its pipeline and the rest of the program see it.
//!
//! | Type | Who has it | What it does |
//! |---|---|---|
//! | [`Channel`] | The application, during a call | Writes at once, and may borrow |
//! | [`Handle`] | Timers, tasks and other channels on the same loop | Queues owned messages |
//! | [`RemoteHandle`] | Other threads | The same, across threads |
//! | [`ChannelGroup`] | Any thread | Writes to many channels at once, or finds one by key |
//! | [`Control`] | Anyone on the loop; the first two deref to it | Pauses, closes, edits, and tells how things stand |
//!
//! Nobody has to flush: what is written in a turn leaves in one send at the end of it.

mod backlog;
mod control;
mod feed;
mod flow;
mod group;
mod handle;
mod limits;
mod remote;
mod state;
mod transport;
mod wire;

use std::ops::Deref;
use std::time::Instant;

pub use self::backlog::Held;
pub use self::control::{ChannelId, Control};
pub use self::flow::{Backpressure, KeepReading, Pause};
pub use self::group::{ChannelGroup, GroupError, Member};
pub(crate) use self::handle::MailboxSlot;
pub use self::handle::{Handle, WriteError};
pub use self::limits::Limits;
pub use self::remote::RemoteHandle;
pub(crate) use self::transport::{Setup, Transport};
use crate::pipeline::{Event, Link, Seat, Sink};

/// The application's view of its channel during one call. It derefs to [`Control`].
pub struct Channel<'a, L: Link> {
    control: &'a Control,
    below: &'a mut dyn Sink<L>,
    mailbox: &'a mut MailboxSlot<L>,
    seat: &'a mut Seat,
}

crate::opaque_debug!(Channel<'_, L: Link>);

impl<'a, L: Link> Channel<'a, L> {
    #[inline]
    pub(crate) fn new(
        control: &'a Control,
        below: &'a mut dyn Sink<L>,
        mailbox: &'a mut MailboxSlot<L>,
        seat: &'a mut Seat,
    ) -> Self {
        Self { control, below, mailbox, seat }
    }

    /// Writes a message, after any that handles have queued.
    ///
    /// If the backlog is already past [`Limits::max_backlog_bytes`], this closes the channel with an error instead.
    /// Once the output has ended, the message is dropped.
    #[inline]
    pub fn write<'m>(&mut self, message: impl Into<L::Write<'m>>) {
        self.mailbox.deliver(self.below);
        if self.control.admits_write() {
            self.below.write(message.into());
        }
    }

    /// A way to write to this channel from outside its own calls.
    pub fn handle(&mut self) -> Handle<L> {
        self.mailbox.handle(self.control)
    }

    /// Gives an event its default effect, which [`Event`] describes.
    pub fn pass(&mut self, event: Event) {
        match event {
            Event::EndOfInput => self.control.close(),
            Event::Error(error) => self.control.close_with(error),
            Event::Shutdown => self.control.end_input_between_messages(),
            Event::ReadComplete | Event::Writability(_) | Event::Idle(_) | Event::User(_) => {}
        }
    }

    /// Has [`Application::timer`](crate::Application::timer) called at `deadline`, in place of any earlier time.
    pub fn set_timer(&mut self, deadline: Instant) {
        self.seat.timer = self.control.timer_at(deadline);
    }

    /// Cancels the application's timer.
    pub fn cancel_timer(&mut self) {
        self.seat.timer = None;
    }

    /// The channel, for as long as the call lasts. Clone it to keep it.
    #[inline]
    pub fn control(&self) -> &'a Control {
        self.control
    }

    /// Writes what handles have queued.
    #[inline]
    pub(crate) fn deliver_mail(&mut self) {
        self.mailbox.deliver(self.below);
    }
}

impl<L: Link> Deref for Channel<'_, L> {
    type Target = Control;

    #[inline]
    fn deref(&self) -> &Control {
        self.control
    }
}
