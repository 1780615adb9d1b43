//! What a channel's controls and its transport share.
//!
//! Controls only take note here and list the channel with its loop; the transport acts when the stack has unwound.
//! That is why nothing re-enters a running handler.

use std::any::Any;
use std::cell::{Cell, OnceCell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::task::Waker;
use std::time::Instant;

use eddyline_driver::{Address, Token};

use super::{ChannelId, Limits};
use crate::Error;
use crate::event_loop::Core;
use crate::pipeline::{Edit, Event};

/// A set of yes-or-no facts, small enough to test several at once.
#[derive(Default)]
pub(super) struct Flags(Cell<u16>);

impl Flags {
    #[inline]
    pub(super) fn any(&self, flags: u16) -> bool {
        self.0.get() & flags != 0
    }

    /// Returns whether they were all clear before.
    #[inline]
    pub(super) fn set(&self, flags: u16) -> bool {
        self.0.replace(self.0.get() | flags) & flags == 0
    }

    /// Returns whether any was set before.
    #[inline]
    pub(super) fn clear(&self, flags: u16) -> bool {
        self.0.replace(self.0.get() & !flags) & flags != 0
    }
}

/// Why decoding has stopped.
pub(super) mod stop {
    pub(in crate::channel) const PAUSED: u16 = 1;
    pub(in crate::channel) const BACKLOG: u16 = 1 << 1;
    pub(in crate::channel) const EDIT: u16 = 1 << 2;
    pub(in crate::channel) const CLOSING: u16 = 1 << 3;
    /// The stream can no longer be trusted, so not even `keep_reading` gets more of it.
    pub(in crate::channel) const FAILED: u16 = 1 << 4;
    pub(in crate::channel) const ANY: u16 = u16::MAX;
}

/// What the transport has to do when it next settles.
pub(super) mod due {
    pub(in crate::channel) const EDIT: u16 = 1;
    pub(in crate::channel) const EVENTS: u16 = 1 << 1;
    pub(in crate::channel) const UNWRITABLE: u16 = 1 << 2;
    pub(in crate::channel) const WRITABLE: u16 = 1 << 3;
    pub(in crate::channel) const RESUME: u16 = 1 << 4;
    pub(in crate::channel) const WAKE: u16 = 1 << 5;
    pub(in crate::channel) const ANY: u16 = u16::MAX;
}

/// How things stand.
pub(super) mod fact {
    pub(in crate::channel) const UNWRITABLE: u16 = 1;
    /// The application's part of the output is over, and its writes are dropped.
    pub(in crate::channel) const REFUSES_WRITES: u16 = 1 << 1;
    pub(in crate::channel) const KEEPS_READING_WHEN_UNWRITABLE: u16 = 1 << 2;
    pub(in crate::channel) const PEER_ENDED: u16 = 1 << 3;
    pub(in crate::channel) const ENDS_BETWEEN_MESSAGES: u16 = 1 << 4;
    pub(in crate::channel) const APPLICATION_SAW_END: u16 = 1 << 5;
    pub(in crate::channel) const LISTED_DEFERRED: u16 = 1 << 6;
    pub(in crate::channel) const LISTED_DIRTY: u16 = 1 << 7;
    pub(in crate::channel) const ABORTED: u16 = 1 << 8;
    pub(in crate::channel) const CLOSED: u16 = 1 << 9;
    /// A handler or a handle has added to the held output since the last flush began.
    pub(in crate::channel) const HELD_MORE: u16 = 1 << 10;
}

/// How far the output has got. It only moves forward.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Output {
    Open,
    /// Handlers are writing their farewells.
    Ending,
    /// They have, and the last bytes are leaving.
    Draining,
    /// Everything was sent, and then the end of the stream.
    Finished,
    /// What was not sent is lost.
    Aborted,
}

pub(super) struct State {
    pub(super) stops: Flags,
    pub(super) due: Flags,
    pub(super) facts: Flags,
    pub(super) output: Cell<Output>,
    pub(super) token: Token,
    pub(super) pauses: Cell<u32>,
    pub(super) insistent_readers: Cell<u32>,
    /// All output that the kernel has not taken, wherever it waits.
    pub(super) backlog: Cell<u64>,
    /// The part of the backlog that is in handlers and handles.
    pub(super) held: Cell<u64>,
    /// The part of the backlog that is in files.
    pub(super) in_files: Cell<u64>,
    /// A copy of the limit, which every write looks at.
    pub(super) high_water: Cell<u64>,
    pub(super) sent: Cell<u64>,
    pub(super) last_sent: Cell<Instant>,
    pub(super) core: Rc<Core>,
    pub(super) id: ChannelId,
    pub(super) peer: Address,
    pub(super) limits: Rc<Limits>,
    pub(super) extras: OnceCell<Box<Extras>>,
}

/// What most channels never need, kept apart so that an idle one is small.
#[derive(Default)]
pub(super) struct Extras {
    pub(super) error: OnceCell<Error>,
    pub(super) waker: OnceCell<Waker>,
    pub(super) edits: RefCell<VecDeque<Edit>>,
    pub(super) events: RefCell<VecDeque<Event>>,
    pub(super) values: RefCell<Vec<Rc<dyn Any>>>,
    pub(super) on_closed: RefCell<Vec<Box<dyn FnOnce()>>>,
    pub(super) peer: RefCell<Option<Box<Address>>>,
    pub(super) limits: RefCell<Option<Rc<Limits>>>,
    /// Wakes the futures that wait for the output to move or the channel to close.
    pub(super) changed: event_listener::Event,
    /// How many flushes have left nothing in handlers, and how much had been written in all at the last of them.
    pub(super) full_flushes: Cell<(u64, u64)>,
}

impl State {
    pub(super) fn extras(&self) -> &Extras {
        self.extras.get_or_init(Box::default)
    }

    pub(super) fn limits(&self) -> Limits {
        self.extras.get().and_then(|extras| extras.limits.borrow().as_deref().copied()).unwrap_or(*self.limits)
    }

    /// Notes work for the transport, and makes sure that the loop comes round to it.
    #[inline]
    pub(super) fn request(&self, work: u16) {
        self.due.set(work);
        if !self.facts.any(fact::CLOSED) && self.facts.set(fact::LISTED_DEFERRED) {
            self.core.sources.defer(self.token);
        }
    }

    #[inline]
    pub(super) fn mark_dirty(&self) {
        if !self.facts.any(fact::CLOSED) && self.facts.set(fact::LISTED_DIRTY) {
            self.core.sources.mark_dirty(self.token);
        }
    }

    /// Lifts one reason not to decode. If it was the last, the unread bytes are offered again.
    #[inline]
    pub(super) fn lift(&self, reason: u16) {
        if self.stops.clear(reason) && !self.stops.any(stop::ANY) {
            self.request(due::RESUME | due::WAKE);
        }
    }

    /// Moves the output on, and keeps the loop's count of channels that have last bytes to send.
    pub(super) fn advance_output(&self, to: Output) {
        let from = self.output.get();
        if from < to && from < Output::Finished {
            self.output.set(to);
            self.last_sent.set(self.core.phase_start.get());
            let (closing, was, is) = (&self.core.closing_channels, from > Output::Open, to < Output::Finished);
            closing.set(closing.get() + usize::from(is) - usize::from(was));
            self.mark_dirty();
            self.announce_change();
        }
    }

    #[inline]
    pub(super) fn announce_change(&self) {
        if let Some(extras) = self.extras.get().filter(|extras| extras.changed.total_listeners() > 0) {
            extras.changed.notify(usize::MAX);
        }
    }

    pub(super) async fn wait_until(&self, condition: impl Fn() -> bool) {
        while !condition() {
            self.extras().changed.listen().await;
        }
    }
}
