//! The one place that sees every command that has run: for statistics, the slow log, `MONITOR` and tracking.

use std::time::{Duration, Instant};

use crate::call::Args;
use crate::engine::context::{Context, Entry, Origin, Run};
use crate::engine::events;
use crate::engine::node::Node;
use crate::table::Flags;

/// A word or a reply of this size can make any command slow.
const LARGE_BYTES: usize = 64 << 10;
/// Once timed commands have taken this long, the clock is read again, so that a client's slice can end within a batch.
const CLOCK_RESOLUTION: Duration = Duration::from_micros(50);

/// Every command passes through here before it runs. Returns the time, if it is to be timed.
#[inline(always)]
pub(super) fn begin(context: &mut Context<'_>, entry: &Entry, args: Args<'_>) -> Option<Instant> {
    // Monitors see a script before the commands that it calls.
    if !context.node.monitors.is_empty() && runs_script(entry) {
        show_to_monitors(context, entry, args);
    }
    start_timing(context.node, entry, args)
}

/// The time at which a command starts, if it is to be timed. Two clock readings cost a quarter as much as a pipelined
/// `GET`, so commands that cannot be slow are sampled.
#[inline]
fn start_timing(node: &Node, entry: &Entry, args: Args<'_>) -> Option<Instant> {
    let is_timed = !cannot_be_slow(entry, args)
        || (0..1000).contains(&node.config.slowlog_micros)
        || node.stats.commands[entry.id].is_sample_due();
    is_timed.then(Instant::now)
}

#[inline(always)]
fn cannot_be_slow(entry: &Entry, args: Args<'_>) -> bool {
    entry.is_quick && args.len() <= 8 && args.iter().all(|word| word.len() < LARGE_BYTES)
}

/// Every command passes through here when it has run, inside transactions and scripts too.
#[inline(always)]
pub(super) fn observe(
    context: &mut Context<'_>,
    entry: &Entry,
    args: Args<'_>,
    started: Option<Instant>,
    reply_len: usize,
) {
    // A command that blocked was counted when it first ran.
    context.node.stats.commands[entry.id].calls += u64::from(context.origin != Origin::Retry);
    if !context.node.monitors.is_empty() && !runs_script(entry) {
        show_to_monitors(context, entry, args);
    }
    if context.session.is_tracking {
        track_reads(context, entry, args);
    }
    if let Some(started) = started {
        record_time(context, entry, args, started.elapsed(), reply_len);
    } else if reply_len >= LARGE_BYTES && !context.origin.is_nested() {
        time_in_hindsight(context, entry, args);
    }
}

fn runs_script(entry: &Entry) -> bool {
    matches!(entry.command.name, "eval" | "eval_ro" | "evalsha" | "evalsha_ro" | "fcall" | "fcall_ro")
}

#[inline(never)]
fn show_to_monitors(context: &mut Context<'_>, entry: &Entry, args: Args<'_>) {
    if !entry.command.flags.contains(Flags::ADMIN) && context.origin != Origin::Retry {
        context.node.feed_monitors(context.session, context.origin == Origin::Script, entry.command.name, args);
    }
}

/// A script's own keys are not tracked, but those of the commands that it calls are.
#[inline(never)]
fn track_reads(context: &mut Context<'_>, entry: &Entry, args: Args<'_>) {
    if entry.command.flags.contains(Flags::READONLY) && matches!(entry.command.run, Run::Data(_)) {
        let keys = entry.command.keys.find(args).unwrap_or_default();
        context.node.track_reads(context.session.client, &keys, context.session.has_said_caching);
    }
}

#[inline(never)]
fn record_time(context: &mut Context<'_>, entry: &Entry, args: Args<'_>, elapsed: Duration, reply_len: usize) {
    if context.origin != Origin::Retry {
        context.node.stats.record_latency(entry.id, elapsed, cannot_be_slow(entry, args) && reply_len < LARGE_BYTES);
    }
    let stats = &mut context.node.stats.commands[entry.id];
    stats.record_time(elapsed);
    if context.node.config.tracks_latency {
        stats.histogram.record(elapsed);
    }
    log_if_slow(context, entry, args, elapsed);
    context.node.timed_since_now += elapsed;
    if context.node.timed_since_now >= CLOCK_RESOLUTION && !context.origin.is_nested() {
        events::read_clock(context.store, context.node);
    }
}

/// A quick command can be slow after all if its reply is large, as that of `SPOP` with a count may be. Its time is
/// taken from the clock's last reading, so it includes a little of the commands before it in the batch.
#[cold]
fn time_in_hindsight(context: &mut Context<'_>, entry: &Entry, args: Args<'_>) {
    let started = context.node.now;
    events::read_clock(context.store, context.node);
    let elapsed = context.node.now.saturating_sub(started);
    if context.origin != Origin::Retry {
        context.node.stats.record_latency(entry.id, elapsed, false);
    }
    log_if_slow(context, entry, args, elapsed);
}

fn log_if_slow(context: &mut Context<'_>, entry: &Entry, args: Args<'_>, elapsed: Duration) {
    let (node, micros) = (&mut *context.node, elapsed.as_micros() as i64);
    node.record_delay(if entry.command.flags.contains(Flags::FAST) { "fast-command" } else { "command" }, elapsed);
    if (0..=micros).contains(&node.config.slowlog_micros) && !entry.command.flags.contains(Flags::SKIP_SLOWLOG) {
        node.slowlog.add(entry.command.name, args, &node.clients[context.session.client].identity, node.now, micros);
        node.slowlog.records.truncate(node.config.slowlog_max_len);
    }
}
