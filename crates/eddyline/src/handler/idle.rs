//! Noticing that a channel has gone quiet.
//!
//! Activity only stores a timestamp. The timer is set once a period, and when it fires it looks at what is left.

use std::time::{Duration, Instant};

use crate::channel::Control;
use crate::pipeline::{Context, Event, Handler, Idle, Link, Sink, Tail};
use crate::time::later;
use crate::{Error, time};

/// Closes a channel, with [`Error::Idle`], when no message has been read and nothing sent for a time.
///
/// A channel that is paused or has output waiting is not idle, so neither slow work nor a slow download is cut. Above
/// a decoder only whole messages count, so a peer cannot stay by trickling bytes.
#[derive(Clone, Debug)]
pub struct IdleTimeout {
    period: Duration,
    last_read: Option<Instant>,
    /// The timer last found the channel paused.
    was_paused: bool,
}

impl IdleTimeout {
    /// Closes after `period` of quiet.
    pub fn new(period: Duration) -> Self {
        Self { period, last_read: None, was_paused: false }
    }
}

impl<L: Link> Handler<L> for IdleTimeout {
    type Above = L;

    fn opened(&mut self, context: &mut Context<'_, L, Self>) {
        context.set_timer(later(*self.last_read.insert(time::now()), self.period));
    }

    #[inline]
    fn read(&mut self, message: L::Read<'_>, context: &mut Context<'_, L, Self>) {
        self.last_read = Some(context.recent_time());
        context.fire(self, message);
    }

    #[inline]
    fn write(&mut self, message: L::Write<'_>, below: &mut dyn Sink<L>) {
        below.write(message);
    }

    #[inline]
    fn tail<'a>(&'a mut self, size_hint: usize, below: &'a mut dyn Sink<L>) -> Option<Tail<'a>> {
        below.tail(size_hint)
    }

    fn woken(&mut self, context: &mut Context<'_, L, Self>) {
        // The peer gets a whole period from the end of a long pause.
        if self.was_paused && !context.is_paused() {
            (self.was_paused, self.last_read) = (false, Some(context.recent_time()));
        }
    }

    fn timer(&mut self, context: &mut Context<'_, L, Self>) {
        let now = context.recent_time();
        self.was_paused = context.is_paused();
        let is_busy = self.was_paused || context.backlog() > 0;
        let last_active = if is_busy { now } else { context.last_sent().max(self.last_read.unwrap_or(now)) };
        match later(last_active, self.period) {
            deadline if is_busy || deadline > now => context.set_timer(deadline),
            _ => context.fail(Error::Idle(self.period)),
        }
    }
}

/// Passes up [`Event::Idle`] for each period that a direction stays quiet, as heartbeats need. It never closes.
///
/// Input that arrives while the channel is paused counts as read, so a peer is not blamed for our back-pressure. A task
/// gets the events from [`Connection::next`](crate::Connection::next).
#[derive(Clone, Debug, Default)]
pub struct IdleEvents {
    watches: Vec<Watch>,
    last_read: Option<Instant>,
}

#[derive(Clone, Debug)]
struct Watch {
    kind: Idle,
    period: Duration,
    /// When the watch began or last reported.
    since: Option<Instant>,
}

impl IdleEvents {
    /// Watches nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reports `kind` after each `period` of such quiet.
    pub fn after(mut self, kind: Idle, period: Duration) -> Self {
        self.watches.push(Watch { kind, period, since: None });
        self
    }

    fn deadline(&self, watch: &Watch, channel: &Control) -> Option<Instant> {
        let (last_read, last_sent) = (self.last_read.max(channel.last_withheld()), Some(channel.last_sent()));
        let last_active = match watch.kind {
            Idle::Reader => last_read,
            Idle::Writer => last_sent,
            Idle::All => last_read.max(last_sent),
        };
        Some(later(last_active.max(watch.since)?, watch.period))
    }

    fn arm<L: Link>(&self, context: &mut Context<'_, L, Self>) {
        if let Some(next) = self.watches.iter().filter_map(|watch| self.deadline(watch, context)).min() {
            context.set_timer(next);
        }
    }
}

impl<L: Link> Handler<L> for IdleEvents {
    type Above = L;

    fn opened(&mut self, context: &mut Context<'_, L, Self>) {
        let now = time::now();
        self.watches.iter_mut().for_each(|watch| watch.since = Some(now));
        self.arm(context);
    }

    #[inline]
    fn read(&mut self, message: L::Read<'_>, context: &mut Context<'_, L, Self>) {
        self.last_read = Some(context.recent_time());
        context.fire(self, message);
    }

    #[inline]
    fn write(&mut self, message: L::Write<'_>, below: &mut dyn Sink<L>) {
        below.write(message);
    }

    #[inline]
    fn tail<'a>(&'a mut self, size_hint: usize, below: &'a mut dyn Sink<L>) -> Option<Tail<'a>> {
        below.tail(size_hint)
    }

    fn timer(&mut self, context: &mut Context<'_, L, Self>) {
        let now = context.recent_time();
        for index in 0..self.watches.len() {
            if self.deadline(&self.watches[index], context).is_some_and(|deadline| deadline <= now) {
                self.watches[index].since = Some(now);
                let kind = self.watches[index].kind;
                context.pass(self, Event::Idle(kind));
            }
        }
        self.arm(context);
    }
}
