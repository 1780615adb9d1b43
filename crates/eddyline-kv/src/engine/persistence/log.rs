//! Moves the effect log to the append-only file, and keeps track of how much of it is durable.
//!
//! One job at a time takes all the units that have ended since the last, so a slower disk only makes larger batches.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{io, mem};

use eddyline::Bytes;
use eddyline::sync::lock;

use super::jobs::{Lane, Pending, Workers};
use crate::config::SyncPolicy;
use crate::effects::Feed;
use crate::engine::node::TICK;
use crate::engine::node::persistence::LogSizes;
use crate::storage::{Draft, LogState, LogWriter};

/// A sync under `always` is not put off for a [`Gathering`] once this much waits for it.
const BATCH_BYTES: u64 = 256 << 10;
/// A write that takes this long counts as failed until it ends, so that clients do not pile up behind it.
const STALL: Duration = Duration::from_secs(30);
const SYNC_PERIOD: Duration = Duration::from_secs(1);
/// The longest that a sync under `always` is put off for a [`Gathering`].
const MAX_GATHERING: Duration = Duration::from_millis(2);
/// The largest buffer that is kept for the next batch.
const MAX_SPARE_BYTES: usize = 4 << 20;

pub(super) struct Log {
    writer: Arc<Mutex<LogWriter>>,
    state: LogState,
    /// The files on disk hold the data. Those of a log that starts afresh do not until its first rewrite has ended.
    pub(super) is_installed: bool,
    /// The position up to which the `Sync` lane has synced.
    synced: u64,
    /// The batches that have been handed over and are not settled yet, each with the position of its end.
    batches: VecDeque<(u64, Bytes)>,
    spare: Vec<u8>,
    write: Option<Pending<(LogState, Result<(), Fault>)>>,
    wrote_at: Duration,
    /// How long the write has been under way, counted in ticks because the clock may jump.
    write_age: Duration,
    has_write_failed: bool,
    /// Where the last write began, if it was to be synced and its end has not been followed up yet.
    synced_batch_start: Option<u64>,
    gathering: Gathering,
    sync: Option<Pending<u64>>,
    synced_at: Duration,
}

/// A short wait after a sync under `always`, for the clients that it has answered to write again.
///
/// Without it, clients fall into two groups that take turns at the disk, and each write waits for two syncs. A lone
/// client is never delayed, since its next write is all that is expected.
#[derive(Default)]
struct Gathering {
    /// About as much as the last sync and the writes that came during it.
    expected_bytes: u64,
    since: Duration,
    /// Less than that sync took, since waiting any longer could not pay.
    patience: Duration,
}

/// How a log has failed.
pub(super) enum Fault {
    /// The writer has kept the units, and will try again.
    Write(io::Error),
    /// What the file holds is not known, so only a new log can recover.
    Sync(io::Error),
}

impl Log {
    pub(super) fn new(mut writer: LogWriter, is_installed: bool) -> Self {
        Self {
            state: writer.state(),
            writer: Arc::new(Mutex::new(writer)),
            is_installed,
            synced: 0,
            batches: VecDeque::new(),
            spare: Vec::new(),
            write: None,
            wrote_at: Duration::ZERO,
            write_age: Duration::ZERO,
            has_write_failed: false,
            synced_batch_start: None,
            gathering: Gathering::default(),
            sync: None,
            synced_at: Duration::ZERO,
        }
    }

    pub(super) fn synced(&self) -> u64 {
        self.synced.max(self.state.synced)
    }

    /// The position up to which writes may be acknowledged: they have been synced under `always`, and else written.
    pub(super) fn reached(&self, policy: SyncPolicy) -> u64 {
        if policy == SyncPolicy::Always { self.synced() } else { self.state.written }
    }

    /// Gives a fault at the tick at which a write has taken too long.
    pub(super) fn count_tick(&mut self) -> Option<Fault> {
        self.write.as_ref()?;
        self.write_age += TICK;
        let cause = || format!("the disk has not answered for {STALL:?}");
        (self.write_age == STALL).then(|| Fault::Write(io::Error::new(io::ErrorKind::TimedOut, cause())))
    }

    pub(super) fn sizes(&self, feed: &Feed) -> LogSizes {
        LogSizes {
            current: self.state.size,
            after_rewrite: self.state.rewritten_size,
            unwritten: feed.position() - self.state.written,
            is_syncing: self.sync.is_some(),
        }
    }

    /// Takes the results of jobs that have ended. Says how a write went, if one has ended, or that a sync has failed.
    pub(super) fn collect(&mut self, policy: SyncPolicy) -> Option<Result<(), Fault>> {
        match Pending::take_ended(&mut self.sync) {
            Some(Ok(position)) => self.synced = position,
            Some(Err(error)) => return Some(Err(Fault::Sync(error))),
            None => {}
        }
        let outcome = Pending::take_ended(&mut self.write)?.map_err(Fault::Sync).and_then(|(state, outcome)| {
            self.note(state);
            outcome
        });
        self.has_write_failed = outcome.is_err();
        let settled = self.reached(policy);
        while let Some((_, batch)) = self.batches.pop_front_if(|(end, _)| *end <= settled) {
            self.spare = batch.try_into_mut().map(Vec::from).unwrap_or_default();
            self.spare.clear();
            self.spare.shrink_to(MAX_SPARE_BYTES);
        }
        Some(outcome)
    }

    /// Takes the writer's word on its state, unless a later one has come first.
    pub(super) fn note(&mut self, state: LogState) {
        if state.serial > self.state.serial {
            self.state = state;
        }
    }

    /// Starts the jobs that are due. Returns when to call again, if no job's end will prompt that.
    pub(super) fn advance(
        &mut self,
        feed: &mut Feed,
        policy: SyncPolicy,
        now: Duration,
        workers: &Workers,
    ) -> Option<Duration> {
        if policy == SyncPolicy::EverySecond
            && self.sync.is_none()
            && self.synced() < self.state.written
            && now.abs_diff(self.synced_at) >= SYNC_PERIOD
            && let Some(syncer) = self.state.syncer.clone()
        {
            let position = self.state.written;
            (self.sync, self.synced_at) =
                (Some(workers.run(Lane::Sync, move || syncer.sync().map(|()| position))), now);
        }
        let syncs = policy == SyncPolicy::Always;
        let due_bytes = feed.position() - self.reached(policy);
        if self.write.is_some() {
            return None;
        }
        if let Some(start) = self.synced_batch_start.take() {
            let patience = (now.abs_diff(self.wrote_at) * 3 / 4).min(MAX_GATHERING);
            self.gathering = Gathering { expected_bytes: (feed.position() - start) * 15 / 16, since: now, patience };
        }
        let (pause, since) = match self.has_write_failed {
            true => (TICK, self.wrote_at),
            false if due_bytes == 0 => return None,
            false if due_bytes >= BATCH_BYTES || !syncs => (Duration::ZERO, now),
            false if due_bytes < self.gathering.expected_bytes => (self.gathering.patience, self.gathering.since),
            false => (Duration::ZERO, now),
        };
        if let Some(rest) = pause.checked_sub(now.abs_diff(since)).filter(|rest| !rest.is_zero()) {
            return Some(rest);
        }
        self.synced_batch_start = syncs.then(|| self.synced());
        let (units, writer) = (self.take_batch(feed), self.writer.clone());
        let write = move || {
            let mut writer = lock(&writer);
            let written = writer.append(units).map_err(Fault::Write);
            let outcome = written.and_then(|()| if syncs { writer.sync().map_err(Fault::Sync) } else { Ok(()) });
            Ok((writer.state(), outcome))
        };
        (self.write, self.wrote_at, self.write_age) = (Some(workers.run(Lane::Log, write)), now, Duration::ZERO);
        None
    }

    /// Has the units so far end one increment, and later ones start the next.
    pub(super) fn cut(&mut self, feed: &mut Feed, workers: &Workers) -> Pending<Option<LogState>> {
        feed.start_afresh();
        self.after_sync(feed, workers, LogWriter::cut)
    }

    /// Makes a snapshot of the moment of the last cut the base. `removed` gets the files that this makes obsolete.
    pub(super) fn install(
        &mut self,
        feed: &mut Feed,
        base: Arc<Mutex<Option<Draft>>>,
        removed: Arc<Mutex<Vec<Box<dyn io::Read + Send>>>>,
        workers: &Workers,
    ) -> Pending<Option<LogState>> {
        self.after_sync(feed, workers, move |writer| {
            let base = lock(&base);
            *lock(&removed) = writer.install(base.as_ref().ok_or(io::ErrorKind::Interrupted)?)?;
            Ok(())
        })
    }

    /// Ends the log, once all that is in `feed` has been written and synced.
    pub(super) fn close(mut self, feed: &mut Feed, workers: &Workers) {
        let (units, writer) = (self.take_batch(feed), self.writer.clone());
        feed.turn_off();
        workers.run(Lane::Log, move || {
            let mut writer = lock(&writer);
            writer.discard_if_unlisted();
            if self.is_installed
                && let Err(error) = writer.append(units).and_then(|()| writer.sync())
            {
                tracing::error!(%error, "the append-only file is closed without its last writes");
            }
            Ok(())
        });
    }

    /// The units that may not be durable, under `always`.
    pub(super) fn unsettled<'a>(&'a self, feed: &'a Feed) -> impl Iterator<Item = &'a [u8]> {
        self.batches.iter().map(|(_, batch)| &**batch).chain([feed.untaken()])
    }

    fn after_sync(
        &mut self,
        feed: &mut Feed,
        workers: &Workers,
        step: impl FnOnce(&mut LogWriter) -> io::Result<()> + Send + 'static,
    ) -> Pending<Option<LogState>> {
        let (units, writer) = (self.take_batch(feed), self.writer.clone());
        workers.run(Lane::Log, move || {
            let mut writer = lock(&writer);
            writer.append(units)?;
            writer.sync()?;
            step(&mut writer).map(|()| Some(writer.state()))
        })
    }

    fn take_batch(&mut self, feed: &mut Feed) -> Bytes {
        if !feed.has_untaken() {
            return Bytes::new();
        }
        let units = Bytes::from(feed.exchange(mem::take(&mut self.spare)));
        self.batches.push_back((feed.position(), units.clone()));
        units
    }
}
