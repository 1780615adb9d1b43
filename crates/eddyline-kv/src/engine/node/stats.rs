//! The counters behind `INFO`.

use std::collections::BTreeMap;
use std::time::Duration;

use eddyline::latency::{self, Timing};

use super::latency::Histogram;

/// Scripts can make up error codes without end.
const MAX_ERROR_CODES: usize = 128;
/// Of the calls of a command that cannot be slow, one in so many is timed.
const CALLS_PER_SAMPLE: u64 = 256;

#[derive(Debug, Default)]
pub(in crate::engine) struct Stats {
    /// By the id of each command's entry.
    pub(in crate::engine) commands: Box<[CommandStats]>,
    /// The times of all commands together, while a [`Timing`] exists.
    pub(in crate::engine) latency: latency::Histogram,
    pub(in crate::engine) connections: u64,
    pub(in crate::engine) rejected_connections: u64,
    pub(in crate::engine) output_limit_disconnections: u64,
    pub(in crate::engine) query_limit_disconnections: u64,
    pub(in crate::engine) evicted_clients: u64,
    pub(in crate::engine) full_syncs: u64,
    pub(in crate::engine) partial_resyncs: u64,
    pub(in crate::engine) refused_resyncs: u64,
    /// What has come from this server's primary, and how many of its commands have failed.
    pub(in crate::engine) replication_input_bytes: u64,
    pub(in crate::engine) stream_errors: u64,
    pub(in crate::engine) lazily_freed: u64,
    pub(in crate::engine) peak_memory: usize,
    /// What access rules have refused, by its `Reason`.
    pub(in crate::engine) refusals: [u64; 4],
    pub(in crate::engine) errors: u64,
    pub(in crate::engine) errors_by_code: BTreeMap<String, u64>,
    pub(in crate::engine) input_bytes: u64,
    pub(in crate::engine) output_bytes: u64,
    /// Commands, input bytes and output bytes in each second, lately.
    pub(in crate::engine) rates: [f64; 3],
    /// When the rates were last sampled, and the totals then.
    sampled: (Duration, [u64; 3]),
}

#[derive(Clone, Debug, Default)]
pub(in crate::engine) struct CommandStats {
    pub(in crate::engine) calls: u64,
    pub(in crate::engine) rejected: u64,
    pub(in crate::engine) failed: u64,
    pub(in crate::engine) histogram: Histogram,
    timed_calls: u64,
    time: Duration,
    /// A call that cannot be slow is timed once `calls` has reached this.
    next_sample: u64,
    /// The time of the last such call, which stands for those that are not timed.
    last_sample: Duration,
    /// How many of the calls have had their turn to join [`Stats::latency`].
    settled_calls: u64,
}

impl Stats {
    pub(in crate::engine) fn new(command_count: usize) -> Self {
        Self { commands: vec![CommandStats::default(); command_count].into(), ..Self::default() }
    }

    pub(in crate::engine) fn total_commands(&self) -> u64 {
        self.commands.iter().map(|command| command.calls).sum()
    }

    /// Adds the time of the call that has just been counted. It `is_sample` if it is of the kind that cannot be slow.
    pub(in crate::engine) fn record_latency(&mut self, command: usize, elapsed: Duration, is_sample: bool) {
        let command = &mut self.commands[command];
        let mut calls = 1;
        if is_sample {
            (command.next_sample, command.last_sample) = (command.calls + CALLS_PER_SAMPLE - 1, elapsed);
            calls = command.calls.saturating_sub(command.settled_calls);
        }
        command.settled_calls += calls;
        if Timing::is_on() {
            self.latency.record(elapsed, calls);
        }
    }

    /// Adds the calls that were not timed to the latency. The next call of each is a sample, so that samples stay
    /// recent when calls are few.
    pub(in crate::engine) fn settle_latency(&mut self) {
        for command in self.commands.iter_mut().filter(|_| Timing::is_on()) {
            self.latency.record(command.last_sample, command.calls.saturating_sub(command.settled_calls));
            (command.settled_calls, command.next_sample) = (command.calls, 0);
        }
    }

    pub(in crate::engine) fn count_error(&mut self, text: &str) {
        self.errors += 1;
        let code = text.split(' ').next().unwrap_or_default();
        let is_plain = code.len() <= 32 && code.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        let code = if is_plain && !code.is_empty() { code } else { "ERR" };
        if let Some(count) = self.errors_by_code.get_mut(code) {
            *count += 1;
        } else if self.errors_by_code.len() < MAX_ERROR_CODES {
            self.errors_by_code.insert(code.to_owned(), 1);
        }
    }

    pub(in crate::engine) fn sample_rate(&mut self, now: Duration) {
        let totals = [self.total_commands(), self.input_bytes, self.output_bytes];
        let (then, before) = std::mem::replace(&mut self.sampled, (now, totals));
        let seconds = if then.is_zero() { 1.0 } else { now.saturating_sub(then).as_secs_f64().max(0.1) };
        self.rates = std::array::from_fn(|index| (totals[index] - before[index]) as f64 / seconds);
    }
}

impl CommandStats {
    #[inline]
    pub(in crate::engine) fn is_sample_due(&self) -> bool {
        self.calls >= self.next_sample
    }

    pub(in crate::engine) fn record_time(&mut self, elapsed: Duration) {
        self.timed_calls += 1;
        self.time += elapsed;
    }

    /// The mean of the calls that were timed.
    pub(in crate::engine) fn micros_per_call(&self) -> f64 {
        self.time.as_secs_f64() * 1e6 / self.timed_calls.max(1) as f64
    }
}
