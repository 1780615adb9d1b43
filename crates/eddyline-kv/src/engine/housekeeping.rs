//! What the engine does between batches: a periodic job, and a step before the loop sleeps. Both work in slices.

use std::mem;
use std::time::Duration;

use super::client::State;
use super::dispatch::keep_replies;
use super::{Engine, Fate, Seat};
use crate::keyspace::{DATABASES, Garbage, Room};
use crate::resp::Batch;

/// How often the periodic job runs.
pub(crate) const TICK: Duration = Duration::from_millis(100);
/// How many batches of their backlogs resumed clients may run in one turn, together.
const BACKLOG_BATCHES: usize = 64;

/// Work that is under way.
#[derive(Debug)]
pub(super) struct Chores {
    /// The outcome of the last eviction.
    pub(super) room: Room,
    is_expiring: bool,
    ticks: u64,
}

impl Default for Chores {
    fn default() -> Self {
        Self { room: Room::Enough, is_expiring: false, ticks: 0 }
    }
}

impl Engine {
    /// The periodic job.
    pub(crate) fn tick(&mut self) {
        self.read_clock();
        self.chores.is_expiring = true;
        self.chores.ticks += 1;
        self.stats.peak_memory = self.stats.peak_memory.max(self.keyspace.used_memory());
        if self.chores.ticks.is_multiple_of(10) {
            self.stats.sample_rate(self.now);
            self.close_idle_clients();
        }
    }

    /// Does a slice of whatever is unfinished. Returns how long the loop may sleep before the next call.
    #[inline]
    pub(crate) fn before_sleep(&mut self) -> Option<Duration> {
        self.sleep_limit()?;
        self.read_clock();
        self.continue_script();
        self.end_pause_if_due();
        self.time_out_blocked();
        if !self.scripting.is_busy() {
            self.serve_blocked();
            self.run_backlogs();
        }
        // A backlog may have held a script that is overdue now.
        if !self.scripting.is_busy() {
            self.chores.is_expiring = self.chores.is_expiring && self.pause.is_none() && self.keyspace.expire_slice();
            self.act_on_events();
            self.make_room();
        }
        self.sleep_limit()
    }

    /// Large values that have been removed, to be freed on another thread.
    pub(crate) fn take_garbage(&mut self) -> Option<Garbage> {
        self.keyspace.take_garbage().inspect(|garbage| self.stats.lazily_freed += garbage.objects() as u64)
    }

    /// Turns every key into garbage.
    pub(crate) fn discard_keys(&mut self) {
        (0..DATABASES).for_each(|db| self.keyspace.flush(db));
    }

    #[inline]
    pub(super) fn make_room(&mut self) -> Room {
        self.chores.room = self.keyspace.make_room();
        self.act_on_events();
        self.chores.room
    }

    #[inline]
    fn sleep_limit(&self) -> Option<Duration> {
        let has_work = self.chores.is_expiring
            || self.chores.room == Room::Evicting
            || !self.resumed.is_empty()
            || self.scripting.is_busy();
        if has_work {
            return Some(Duration::ZERO);
        }
        let deadlines = self.blocking.next_deadline().into_iter().chain(self.pause.map(|pause| pause.until));
        deadlines.min().map(|deadline| deadline.saturating_sub(self.now))
    }

    fn run_backlogs(&mut self) {
        for _ in 0..BACKLOG_BATCHES.max(self.resumed.len()) {
            let Some(seat) = self.resumed.pop_front() else { return };
            // The client may have gone since.
            if self.clients.seats.get(seat).is_some_and(|client| client.is_ready() && !client.backlog.is_empty()) {
                self.as_client(seat, Self::run_backlog);
            }
        }
    }

    fn run_backlog(&mut self) {
        let mut backlog = mem::take(&mut self.client().backlog);
        let mut batch = Batch::default();
        backlog.peek(&mut batch);
        let done = self.run_batch(&batch, &mut keep_replies);
        drop(batch);
        backlog.remove(done);
        if self.client().fate() == Fate::Open && !backlog.is_empty() {
            self.client().backlog = backlog;
            if self.client().is_ready() {
                self.resumed.push_back(self.current);
            }
        }
    }

    fn close_idle_clients(&mut self) {
        let timeout = Duration::from_secs(self.config.idle_timeout_seconds.into());
        if timeout.is_zero() {
            return;
        }
        let idle = self.clients.open().filter(|(_, client)| {
            matches!(client.state, State::Ready) && !client.is_subscribed && client.last_active + timeout < self.now
        });
        idle.map(|(seat, _)| seat).collect::<Vec<Seat>>().into_iter().for_each(|seat| self.end(seat, Fate::Close));
    }
}
