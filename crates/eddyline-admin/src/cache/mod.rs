//! The cache's part of the page and of the metrics.

mod metrics;
mod problems;

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use eddyline_kv::{Figures, Monitor, ReplicaFigures};
use serde_json::{Value, json};

use crate::Admin;
use crate::history::HISTORY_PERIODS;
use crate::summary::{Latency, Summary, named};
use crate::window::{Span, Window, increase, times_between};

const BUSIEST_COMMANDS: usize = 8;

impl Admin {
    /// Adds a cache's figures and problems to the page and the metrics. [`eddyline_kv::Server::monitor`] gives the
    /// `monitor`. It needs the feature `kv`.
    pub fn cache(mut self, monitor: Monitor) -> Self {
        self.collectors.push(Box::new(metrics::Metrics(monitor.clone())));
        let (mut window, mut replicas, mut commands) = (Window::new(), Replicas::default(), 0);
        self.sources.push(Box::new(move |summary, period| {
            let figures = monitor.figures();
            // `CONFIG RESETSTAT` has started every count again.
            if figures.commands < std::mem::replace(&mut commands, figures.commands) {
                window = Window::new();
            }
            let span = window.advance(figures, period);
            replicas.update(&span.new.replicas, HISTORY_PERIODS * period);
            summarize(&span, &replicas.lost, summary);
        }));
        self
    }
}

/// A primary forgets a replica when its connection closes, so the lost ones are remembered here, by address.
#[derive(Default)]
struct Replicas {
    connected: Vec<String>,
    lost: BTreeMap<String, Instant>,
}

impl Replicas {
    fn update(&mut self, connected: &[ReplicaFigures], memory: Duration) {
        let former = std::mem::replace(&mut self.connected, connected.iter().map(|it| it.address.clone()).collect());
        for address in self.connected.iter().filter(|address| !former.contains(address)) {
            // A replica may come back at another address.
            if self.lost.remove(address).is_none() {
                self.lost.pop_first();
            }
        }
        let gone = former.into_iter().filter(|address| !self.connected.contains(address));
        self.lost.extend(gone.map(|address| (address, Instant::now())));
        self.lost.retain(|_, since| since.elapsed() < memory);
    }
}

fn summarize(span: &Span<'_, Figures>, lost_replicas: &BTreeMap<String, Instant>, summary: &mut Summary) {
    let Span { old, new, length } = *span;
    let rate = |count: fn(&Figures) -> u64| length.rate(count(old), count(new));
    let hit_rate = |hits: u64, misses: u64| (hits + misses > 0).then(|| hits as f64 / (hits + misses) as f64);
    let latency = Latency::from(times_between(&old.latency, &new.latency));
    summary.points.extend(named([
        ("cache.commands", Some(rate(|it| it.commands))),
        ("cache.errors", Some(rate(|it| it.errors))),
        ("cache.median", latency.median),
        ("cache.p99", latency.p99),
        ("cache.hitRate", hit_rate(increase(old.hits, new.hits), increase(old.misses, new.misses))),
        ("cache.memory", Some(new.used_memory_bytes as f64)),
    ]));
    summary.problems.extend(problems::find(span, lost_replicas.keys()));

    let files = &new.files;
    let connected = new.replicas.iter().map(|it| {
        let state = if it.is_online { "online" } else { "syncing" };
        json!({ "address": it.address, "state": state, "lagBytes": it.lag_bytes })
    });
    let lost = lost_replicas.keys().map(|address| json!({ "address": address, "state": "lost" }));
    summary.cache = Some(json!({
        "commands": new.commands,
        "errors": new.errors,
        "hitRate": hit_rate(new.hits, new.misses),
        "keys": new.keys,
        "maxMemory": new.max_memory_bytes,
        "policy": new.eviction_policy,
        "expired": rate(|it| it.expired_keys),
        "evicted": rate(|it| it.evicted_keys),
        "clients": new.clients,
        "blockedClients": new.blocked_clients,
        "busiest": busiest(span),
        "files": {
            "hasSavePoints": files.has_save_points,
            "isSaving": files.is_saving,
            "sinceSave": files.last_save.map(|time| time.elapsed().unwrap_or_default().as_secs_f64()),
            "unsavedChanges": files.unsaved_changes,
            "saveFails": files.save_failure.is_some(),
            "isAppendOnly": files.is_append_only,
            "appendFails": files.append_failure.is_some(),
        },
        "primary": new.primary.as_ref().map(|it| {
            let state = if it.is_up { "up" } else if it.is_syncing { "syncing" } else { "down" };
            json!({ "address": it.address, "state": state })
        }),
        "replicas": connected.chain(lost).collect::<Vec<_>>(),
    }));
}

/// The names and rates of the commands that ran most. They are ordered by name, so that rows do not jump about.
fn busiest(&Span { old, new, length }: &Span<'_, Figures>) -> Value {
    let before: HashMap<_, _> = old.calls.iter().copied().collect();
    let rates = new.calls.iter().map(|&(name, calls)| (name, length.rate(*before.get(name).unwrap_or(&0), calls)));
    let mut rates = Vec::from_iter(rates.filter(|&(_, rate)| rate > 0.0));
    rates.sort_by(|one, other| other.1.total_cmp(&one.1));
    rates.truncate(BUSIEST_COMMANDS);
    rates.sort_by_key(|&(name, _)| name);
    json!(rates)
}
