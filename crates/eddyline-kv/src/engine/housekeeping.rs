//! What the engine does between batches: a periodic job, and a step before the loop sleeps. Both work in slices.

use std::time::Duration;

use super::commands::{finish_migrations, resident_bytes};
use super::node::clients::{Close, Role};
use super::replication::{self, serving, waits};
use super::{Engine, LazyFree, events};
use crate::keyspace::{DATABASES, Room};

/// Work that is under way.
#[derive(Debug, Default)]
pub(super) struct Chores {
    is_expiring: bool,
    /// Expiry has stopped for a subscriber to catch up with its notifications.
    awaits_subscriber: bool,
    ticks: u64,
}

impl Engine {
    /// The periodic job.
    pub(crate) fn tick(&mut self) {
        events::read_clock(&mut self.store, &mut self.node);
        self.chores.is_expiring = true;
        self.store.keyspace.check_fragmentation(resident_bytes);
        self.chores.ticks += 1;
        self.plan_disk_work();
        let stats = &mut self.node.stats;
        stats.peak_memory = stats.peak_memory.max(self.store.keyspace.used_memory());
        if self.chores.ticks.is_multiple_of(10) {
            stats.sample_rate(self.node.now);
            self.node.check_waiting_output();
            self.close_idle_clients();
            serving::keep_in_touch(&mut self.store, &mut self.node, self.chores.ticks / 10);
            self.keep_link_alive();
            self.scheduler().settle();
        }
    }

    /// Does a slice of whatever is unfinished. Returns how long the loop may sleep before the next call.
    #[inline]
    pub(crate) fn before_sleep(&mut self) -> Option<Duration> {
        self.node.turn += 1;
        self.node.limit_client_memory();
        self.scheduler().settle();
        if self.sleep_limit().is_none() && !self.chores.is_expiring {
            return None;
        }
        events::read_clock(&mut self.store, &mut self.node);
        self.store.advance_snapshot();
        self.scheduler().continue_script();
        if self.node.pause.is_some_and(|pause| pause.until <= self.node.now) {
            self.node.end_pause();
        }
        // A pause hides keys only from here on, since the transaction that began it may have gone on to write.
        if !self.node.scripts.is_busy() {
            events::update_expiry(&mut self.store, &self.node);
        }
        self.store.waiters.time_out(self.node.now);
        self.scheduler().settle();
        if !self.node.scripts.is_busy() {
            self.scheduler().run_backlogs();
        }
        // A backlog may have held a script that is overdue now.
        if !self.node.scripts.is_busy() {
            finish_migrations(&mut self.store, &mut self.node);
            self.remove_keys();
            self.store.keyspace.defragment_slice();
            self.node.do_tracking_chores();
            self.scheduler().settle();
        }
        self.sleep_limit()
    }

    /// Does this turn's work for replicas and for the primary. It follows [`Self::before_sleep`], takes how long that
    /// lets the loop `sleep`, and returns how long it may now.
    #[inline]
    pub(crate) fn replicate(&mut self, sleep: Option<Duration>) -> Option<Duration> {
        let state = &self.node.replication;
        if !state.history.is_recorded()
            && !state.is_replica()
            && state.replicas.is_empty()
            && !self.store.waiters.has_demands()
        {
            return sleep;
        }
        waits::review(&mut self.store, &mut self.node);
        // A replica that got more of the stream than the last snapshot has would need a full sync after the restart.
        if !self.node.persistence.is_saving_to_stop() {
            replication::send_effects(&mut self.store, &mut self.node);
        }
        let is_syncing = serving::advance_full_syncs(&mut self.store, &mut self.node);
        self.node.send_backlog();
        self.scheduler().settle();
        self.tend_link();
        if is_syncing || self.node.clients.scheduled_count() > 0 { Some(Duration::ZERO) } else { sleep }
    }

    /// Large values that have been removed, to be freed on another thread.
    pub(crate) fn take_garbage(&mut self) -> Option<LazyFree> {
        let garbage = self.store.keyspace.take_garbage()?;
        self.node.stats.lazily_freed += garbage.objects() as u64;
        Some(self.node.pending_frees.add(garbage))
    }

    /// Turns every key into garbage.
    pub(crate) fn discard_keys(&mut self) {
        self.store.snapshot = None;
        self.store.keyspace.end_snapshot();
        (0..DATABASES).for_each(|db| self.store.keyspace.flush(db));
    }

    /// Does a slice of active expiry, and one of eviction.
    fn remove_keys(&mut self) {
        // Expired keys cannot be seen, so leaving them costs nothing until their memory is needed.
        self.chores.awaits_subscriber &= self.node.room == Room::Enough && self.node.has_lagging_reader();
        if self.chores.is_expiring && !self.chores.awaits_subscriber {
            self.node.clients.lagging.clear();
            self.chores.is_expiring = self.store.keyspace.expire_slice();
            events::propagate(&mut self.store, &mut self.node, None);
            self.chores.awaits_subscriber = self.node.room == Room::Enough && self.node.has_lagging_reader();
        }
        events::make_room(&mut self.store, &mut self.node);
        self.store.effects.end_unit();
    }

    #[inline]
    fn sleep_limit(&self) -> Option<Duration> {
        let has_work = (self.chores.is_expiring && !self.chores.awaits_subscriber)
            || self.node.room == Room::Evicting
            || self.store.keyspace.is_defragmenting()
            || self.store.snapshot.as_ref().is_some_and(|snapshot| snapshot.can_advance())
            || self.node.clients.scheduled_count() > 0
            || self.node.has_tracking_chores()
            || (!self.node.migrations.answered.is_empty() && self.node.pause.is_none())
            || self.node.scripts.is_busy();
        if has_work {
            return Some(Duration::ZERO);
        }
        let deadlines = self.store.waiters.next_deadline().into_iter().chain(self.node.pause.map(|pause| pause.until));
        deadlines.min().map(|deadline| deadline.saturating_sub(self.node.now))
    }

    fn close_idle_clients(&mut self) {
        let (timeout, now) = (Duration::from_secs(self.node.config.idle_timeout_seconds.into()), self.node.now);
        if timeout.is_zero() {
            return;
        }
        let (clients, monitors) = (&mut self.node.clients, &self.node.monitors);
        let idle = clients.open().filter(|(_, it)| {
            let is_exempt = it.is_subscribed || it.role != Role::Normal;
            it.is_ready() && !is_exempt && !it.is_runnable() && it.last_active + timeout < now
        });
        idle.map(|(id, _)| id)
            .filter(|id| !monitors.contains(id))
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|id| clients.close(id, Close::Graceful));
    }
}
