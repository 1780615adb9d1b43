//! The cache's metrics.

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use eddyline_kv::{Figures, Monitor};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType::{Counter, Gauge};

use crate::encode::{Row, encode_latencies, encode_table, labelled};

const PREFIX: &str = "eddyline_kv";
const COMMAND_DURATION: (&str, &str) = ("eddyline_kv_command_duration_seconds", "The time that commands took to run.");

#[rustfmt::skip]
const FIGURES: &[Row<Figures>] = &[
    ("keys", Gauge, "Keys in all databases.", |it| it.keys as f64),
    ("used_memory_bytes", Gauge, "The memory that counts against maxmemory.", |it| it.used_memory_bytes as f64),
    ("max_memory_bytes", Gauge, "maxmemory, or 0 for no limit.", |it| it.max_memory_bytes as f64),
    ("clients", Gauge, "Connected clients, without replicas.", |it| it.clients as f64),
    ("blocked_clients", Gauge, "Clients that wait in a blocking command.", |it| it.blocked_clients as f64),
    ("commands", Counter, "Commands run.", |it| it.commands as f64),
    ("errors", Counter, "Error replies sent.", |it| it.errors as f64),
    ("hits", Counter, "Reads that found their key.", |it| it.hits as f64),
    ("misses", Counter, "Reads that did not.", |it| it.misses as f64),
    ("expired_keys", Counter, "Keys that expired.", |it| it.expired_keys as f64),
    ("evicted_keys", Counter, "Keys that were evicted.", |it| it.evicted_keys as f64),
    ("unsaved_changes", Gauge, "Changes since the last snapshot.", |it| it.files.unsaved_changes as f64),
    ("last_save_timestamp_seconds", Gauge, "When this process last saved a snapshot, or 0.", |it| unix_seconds(it.files.last_save)),
    ("save_failing", Gauge, "1 if the last snapshot failed.", |it| f64::from(it.files.save_failure.is_some())),
    ("append_failing", Gauge, "1 while the append-only file cannot be written.", |it| f64::from(it.files.append_failure.is_some())),
    ("replicas", Gauge, "Replicas that are online.", |it| it.replicas.iter().filter(|it| it.is_online).count() as f64),
];

const CALLS: &[Row<(&str, u64)>] = &[("calls", Counter, "Commands run, by name.", |it| it.1 as f64)];
const LINK: &[Row<bool>] = &[("primary_link_up", Gauge, "1 while a replica follows its primary.", |&it| f64::from(it))];
const REPLICAS: &[Row<(String, u64)>] =
    &[("replica_lag_bytes", Gauge, "What a replica has not acknowledged.", |it| it.1 as f64)];

#[derive(Debug)]
pub(super) struct Metrics(pub(super) Monitor);

impl Collector for Metrics {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let all = [(Vec::new(), self.0.figures())];
        encode_table(&mut encoder, PREFIX, FIGURES, &all)?;
        let [(_, Figures { calls, latency, primary, replicas, .. })] = all;
        encode_table(&mut encoder, PREFIX, CALLS, &labelled(calls, |it| vec![("command", it.0.to_owned())]))?;
        encode_latencies(&mut encoder, COMMAND_DURATION, Duration::from_micros(1), &[(Vec::new(), &latency)])?;
        encode_table(&mut encoder, PREFIX, LINK, &labelled(primary.map(|it| it.is_up), |_| Vec::new()))?;
        // Two replicas may give one address, and two series may not have the same labels.
        let lags = BTreeMap::from_iter(replicas.into_iter().map(|it| (it.address, it.lag_bytes)));
        encode_table(&mut encoder, PREFIX, REPLICAS, &labelled(lags, |it| vec![("replica", it.0.clone())]))
    }
}

fn unix_seconds(time: Option<SystemTime>) -> f64 {
    time.and_then(|time| time.duration_since(UNIX_EPOCH).ok()).unwrap_or_default().as_secs_f64()
}
