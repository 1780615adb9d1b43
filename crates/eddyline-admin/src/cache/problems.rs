//! What is wrong with the cache.

use std::time::Duration;

use eddyline_kv::{Figures, FileFigures, PrimaryFigures, ReplicaFigures};

use crate::problems::{Problem, duration, of_errors, percent, rate};
use crate::window::{Span, increase};

/// The share of `maxmemory` from which a cache that may evict nothing is about to refuse writes.
const NEARLY_FULL: f64 = 0.9;
/// A replica acknowledges once a second.
const REPLICA_PATIENCE: Duration = Duration::from_secs(5);

pub(super) fn find<'a>(span: &Span<'_, Figures>, lost_replicas: impl Iterator<Item = &'a String>) -> Vec<Problem> {
    let Span { old, new, .. } = *span;
    let mut problems = of_files(&new.files);
    problems.extend(of_memory(span));
    problems.extend(new.primary.as_ref().and_then(of_link));
    problems.extend(new.replicas.iter().filter_map(of_replica));
    problems.extend(
        lost_replicas.map(|address| {
            Problem::warning(format!("lost {address}"), format!("The replica {address} has disconnected"))
        }),
    );
    let (errors, commands) = (increase(old.errors, new.errors), increase(old.commands, new.commands));
    problems.extend(of_errors("the cache's commands get an error", errors, commands));
    problems
}

fn of_files(files: &FileFigures) -> Vec<Problem> {
    let effect = if files.refuses_writes { ", so it refuses writes" } else { "" };
    let failures = [
        (&files.save_failure, "cannot save its snapshot", effect, true),
        (&files.append_failure, "cannot write its append-only file", effect, true),
        (&files.rewrite_failure, "cannot rewrite its append-only file", "", false),
    ];
    Vec::from_iter(failures.into_iter().filter_map(|(cause, what, effect, is_critical)| {
        Some(Problem::warning(what, format!("The cache {what}{effect}: {}", cause.as_ref()?)).critical_if(is_critical))
    }))
}

fn of_memory(&Span { old, new, length }: &Span<'_, Figures>) -> Option<Problem> {
    const KEY: &str = "memory";
    let (policy, evicted) = (new.eviction_policy, length.rate(old.evicted_keys, new.evicted_keys));
    let share = new.used_memory_bytes as f64 / new.max_memory_bytes as f64;
    if new.max_memory_bytes == 0 {
        None
    } else if new.is_out_of_memory && share > 1.0 {
        let text = format!("The cache's memory is at its limit, and it refuses writes: {policy} lets it evict no key");
        Some(Problem::critical(KEY, text).of_size(f64::MAX))
    } else if evicted > 0.0 {
        let text = format!("The cache's memory is at its limit, so it evicts keys, {}", rate(evicted));
        Some(Problem::warning(KEY, text).of_size(evicted))
    } else {
        let text = || format!("The cache's memory is at {} of its limit, where it will refuse writes", percent(share));
        (policy == "noeviction" && share >= NEARLY_FULL).then(|| Problem::warning(KEY, text()).of_size(share))
    }
}

fn of_link(PrimaryFigures { address, is_up, is_syncing, last_problem, .. }: &PrimaryFigures) -> Option<Problem> {
    if *is_syncing {
        let text = format!("This replica is copying all data from its primary {address}, and is behind until then");
        return Some(Problem::warning("link", text));
    }
    let cause = if last_problem.is_empty() { "it has not connected yet" } else { last_problem };
    let text = || format!("The link to the primary {address} is down, so this replica falls behind: {cause}");
    (!is_up).then(|| Problem::critical("link", text()).of_size(1.0))
}

fn of_replica(ReplicaFigures { address, silence, .. }: &ReplicaFigures) -> Option<Problem> {
    let seconds = silence.as_secs_f64();
    let text = || format!("The replica {address} has acknowledged nothing for {}", duration(seconds));
    (*silence >= REPLICA_PATIENCE).then(|| Problem::warning(format!("silent {address}"), text()).of_size(seconds))
}
