//! What a channel's controls and its transport share.
//!
//! Controls only take note here and list the channel with its loop; the transport acts when the stack has unwound.
//! That is why nothing re-enters a running handler.

use std::any::Any;
use std::cell::{Cell, OnceCell, RefCell, RefMut};
use std::collections::VecDeque;
use std::ops::{BitAnd, BitOr, Sub};
use std::rc::Rc;
use std::task::Waker;
use std::time::Instant;

use bitflags::bitflags;
use eddyline_driver::{Address, Driver, Token};

use super::remote_control::RemoteRegistration;
use super::{Budget, ChannelId, Control, InputState, Limits, OutputState, Trigger};
use crate::Error;
use crate::event_loop::Core;
use crate::link::Event;

bitflags! {
    /// Why decoding has stopped.
    #[derive(Clone, Copy, Default, PartialEq)]
    pub(crate) struct Stops: u8 {
        const PAUSED = 1;
        const BACKLOG = 1 << 1;
        const EDIT = 1 << 2;
        /// The input state is `Closing` or later. It is repeated here so that one load tells whether to decode.
        const CLOSING = 1 << 3;
    }

    /// What the transport has to do when it next settles.
    #[derive(Clone, Copy, Default, PartialEq)]
    pub(crate) struct Due: u8 {
        const EDIT = 1;
        const EVENTS = 1 << 1;
        const UNWRITABLE = 1 << 2;
        const WRITABLE = 1 << 3;
        const RESUME = 1 << 4;
        const WAKE = 1 << 5;
    }

    /// What is true of a channel, whatever its states are.
    #[derive(Clone, Copy, Default, PartialEq)]
    pub(crate) struct Facts: u8 {
        const UNWRITABLE = 1;
        const KEEPS_READING_WHEN_UNWRITABLE = 1 << 1;
        const PEER_ENDED = 1 << 2;
        /// The driver has been told to leave input in the socket.
        const SOCKET_UNREAD = 1 << 3;
        const LISTED_DEFERRED = 1 << 4;
        const LISTED_DIRTY = 1 << 5;
        /// A handler or a handle has added to the held output since the last flush began.
        const HELD_MORE = 1 << 6;
        /// A handler has fed bytes up, so it may hold some that must be offered again after a pause.
        const HAS_FED = 1 << 7;
    }
}

/// A set of flags that can change behind a shared reference.
#[derive(Default)]
pub(crate) struct FlagCell<F: Copy>(Cell<F>);

// The operators are used because the methods of `bitflags::Flags` are not inlined into other crates.
impl<F: Copy + Default + PartialEq + BitAnd<Output = F> + BitOr<Output = F> + Sub<Output = F>> FlagCell<F> {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.get() == F::default()
    }

    #[inline]
    pub(crate) fn any(&self, flags: F) -> bool {
        self.0.get() & flags != F::default()
    }

    /// Returns whether they were all clear before.
    #[inline]
    pub(crate) fn set(&self, flags: F) -> bool {
        self.0.replace(self.0.get() | flags) & flags == F::default()
    }

    /// Returns whether any was set before.
    #[inline]
    pub(crate) fn clear(&self, flags: F) -> bool {
        self.0.replace(self.0.get() - flags) & flags != F::default()
    }
}

pub(crate) struct State {
    input: Cell<InputState>,
    output: Cell<OutputState>,
    pub(crate) stops: FlagCell<Stops>,
    pub(crate) due: FlagCell<Due>,
    pub(crate) facts: FlagCell<Facts>,
    pub(crate) token: Token,
    pub(super) pauses: Cell<u32>,
    /// How many [`KeepReading`](super::KeepReading) guards exist.
    pub(super) insistent_readers: Cell<u16>,
    /// How many [`LookAhead`](super::LookAhead) guards exist.
    pub(super) look_aheads: Cell<u16>,
    /// All output that the kernel has not taken, wherever it waits.
    pub(crate) backlog: Cell<u64>,
    /// The part of the backlog that is in handlers and handles.
    pub(crate) held: Cell<u64>,
    /// The part of the backlog that is in files.
    pub(super) in_files: Cell<u64>,
    /// A copy of the limit, which every write looks at.
    pub(crate) high_water: Cell<u64>,
    pub(super) sent: Cell<u64>,
    pub(crate) last_sent: Cell<Instant>,
    /// When input last arrived while decoding had stopped.
    pub(crate) last_withheld: Cell<Option<Instant>>,
    pub(crate) core: Rc<Core>,
    pub(super) id: ChannelId,
    pub(super) peer: Address,
    limits: Rc<Limits>,
    pub(super) input_budget: Budget,
    pub(super) output_budget: OnceCell<super::OutputBudget>,
    pub(crate) extras: OnceCell<Box<Extras>>,
}

/// What most channels never need, kept apart so that an idle one is small.
#[derive(Default)]
pub(crate) struct Extras {
    pub(super) error: OnceCell<Error>,
    pub(super) waker: OnceCell<Waker>,
    /// The pipeline's waiting edits, whose type is defined in a layer above this one.
    pub(super) edits: RefCell<VecDeque<Box<dyn Any>>>,
    pub(crate) events: RefCell<VecDeque<Event>>,
    pub(super) values: RefCell<Vec<Rc<dyn Any>>>,
    pub(super) on_closed: RefCell<Vec<Box<dyn FnOnce()>>>,
    pub(super) peer: RefCell<Option<Box<Address>>>,
    pub(super) limits: RefCell<Option<Rc<Limits>>>,
    pub(super) remote: OnceCell<RemoteRegistration>,
    /// What carries this channel, if it has no socket of its own.
    carrier: OnceCell<Carrier>,
    /// Wakes the futures that wait for the output to move or the channel to close.
    pub(super) changed: event_listener::Event,
    /// How many flushes have left nothing in handlers, and how much had been written in all at the last of them.
    pub(super) full_flushes: Cell<(u64, u64)>,
    /// [`Control::flushed`] has been called since the last of those flushes.
    pub(super) is_flush_awaited: Cell<bool>,
}

/// What a channel with no socket of its own is carried by.
pub(crate) enum Carrier {
    Parent(Control),
    /// A UDP socket, at this local address.
    Datagrams(Box<Address>),
}

impl State {
    pub(crate) fn new(core: &Rc<Core>, token: Token, peer: Address, limits: Rc<Limits>, input_budget: Budget) -> Self {
        Self {
            input: Cell::new(InputState::Open),
            output: Cell::new(OutputState::Open),
            stops: FlagCell::default(),
            due: FlagCell::default(),
            facts: FlagCell::default(),
            token,
            pauses: Cell::new(0),
            insistent_readers: Cell::new(0),
            look_aheads: Cell::new(0),
            backlog: Cell::new(0),
            held: Cell::new(0),
            in_files: Cell::new(0),
            high_water: Cell::new(limits.high_water_bytes),
            sent: Cell::new(0),
            last_sent: Cell::new(core.phase_start.get()),
            last_withheld: Cell::new(None),
            core: core.clone(),
            id: ChannelId::next(),
            peer,
            limits,
            input_budget,
            output_budget: OnceCell::new(),
            extras: OnceCell::new(),
        }
    }

    #[inline]
    pub(crate) fn input(&self) -> InputState {
        self.input.get()
    }

    #[inline]
    pub(crate) fn output(&self) -> OutputState {
        self.output.get()
    }

    /// Moves both directions as the table of transitions says. This is the only place where they change.
    pub(crate) fn apply(&self, trigger: Trigger) {
        let (input, output) = (self.input().after(trigger), self.output().after(trigger));
        let (former_input, former_output) = (self.input.replace(input), self.output.replace(output));
        if input >= InputState::Closing {
            self.stops.set(Stops::CLOSING);
        }
        if output != former_output {
            self.last_sent.set(self.core.phase_start.get());
            let (was, is) = (former_output.is_winding_down(), output.is_winding_down());
            self.core.unfinished_output.update(|count| count + usize::from(is) - usize::from(was));
        }
        if (input, output) != (former_input, former_output) {
            self.mark_dirty();
            self.announce_change();
        }
    }

    pub(super) fn extras(&self) -> &Extras {
        self.extras.get_or_init(Box::default)
    }

    pub(crate) fn set_carrier(&self, carrier: Carrier) {
        self.extras().carrier.get_or_init(|| carrier);
    }

    #[inline]
    pub(crate) fn carrier(&self) -> Option<&Carrier> {
        self.extras.get()?.carrier.get()
    }

    /// The driver, unless this is a child channel. Whoever carries one watches its state instead, and is told to look.
    #[inline]
    pub(crate) fn driver(&self) -> Option<RefMut<'_, dyn Driver + 'static>> {
        if self.carrier().is_none() {
            return Some(self.core.driver());
        }
        self.announce_change();
        None
    }

    pub(crate) fn limits(&self) -> Limits {
        self.extras.get().and_then(|extras| extras.limits.borrow().as_deref().copied()).unwrap_or(*self.limits)
    }

    /// Notes work for the transport, and makes sure that the loop comes round to it.
    #[inline]
    pub(crate) fn request(&self, work: Due) {
        self.due.set(work);
        if self.input() != InputState::Closed && self.facts.set(Facts::LISTED_DEFERRED) {
            self.core.sources.defer(self.token);
        }
    }

    /// Asks the loop for a flush.
    #[inline]
    pub(crate) fn mark_dirty(&self) {
        if self.input() != InputState::Closed && self.facts.set(Facts::LISTED_DIRTY) {
            self.core.sources.mark_dirty(self.token);
        }
    }

    /// Lifts one reason not to decode. If it was the last, the unread bytes are offered again.
    #[inline]
    pub(super) fn lift(&self, reason: Stops) {
        if self.stops.clear(reason) && self.stops.is_empty() {
            self.request(Due::RESUME | Due::WAKE);
        }
    }

    #[inline]
    pub(super) fn announce_change(&self) {
        if let Some(extras) = self.extras.get().filter(|extras| extras.changed.total_listeners() > 0) {
            extras.changed.notify(usize::MAX);
        }
    }

    pub(crate) async fn wait_until(&self, condition: impl Fn() -> bool) {
        while !condition() {
            self.extras().changed.listen().await;
        }
    }

    /// Tells all who wait for the close, and drops what the channel kept for them. The pipeline has been dropped.
    pub(crate) fn finish_closing(&self) {
        let Some(extras) = self.extras.get() else { return };
        if let Some(remote) = extras.remote.get() {
            remote.finish(extras.error.get().cloned());
        }
        extras.on_closed.take().into_iter().for_each(|callback| self.core.call(callback));
        // Any of these may hold a `Control`, and so keep the channel's state in memory.
        drop((extras.values.take(), extras.events.take(), extras.edits.take()));
    }
}
