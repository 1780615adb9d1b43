//! The framework's own metrics. They are read from plain counters when they are scraped.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use eddyline::net::ServerHandle;
use eddyline::stage;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge};

use crate::cluster::{self, Worker};
use crate::encode::{Labelled, Row, encode_latencies, encode_table, labelled, latencies_of};
use crate::probe::{Loop, Process};
use crate::reading::{BackEnd, Reading};

const FIRST_BOUND: Duration = Duration::from_micros(100);
const REQUEST_DURATION: (&str, &str) =
    ("eddyline_http_request_duration_seconds", "The time from a request's head to its response's head.");
const BACK_END_DURATION: (&str, &str) =
    ("eddyline_back_end_request_duration_seconds", "The time until a response's head arrived, or failed to.");

#[rustfmt::skip]
const LOOPS: &[Row<Loop>] = &[
    ("loop_busy_seconds", Counter, "CPU time; its rate is the loop's busy share.", |it| it.busy.as_secs_f64()),
    ("loop_last_lag_seconds", Gauge, "How long the last probe waited, or has so far.", |it| it.lag.as_secs_f64()),
    ("loop_queue_depth", Gauge, "Tasks from other threads that wait.", |it| it.handle.queue_depth() as f64),
    ("loop_turns", Counter, "Turns taken.", |it| it.handle.stats().turns as f64),
    ("loop_tasks", Counter, "Posted tasks run and futures polled.", |it| it.handle.stats().tasks as f64),
    ("loop_timers", Counter, "Timers fired.", |it| it.handle.stats().timers as f64),
    ("loop_rebuilds", Counter, "Times that a spinning poller was replaced.", |it| it.handle.stats().rebuilds as f64),
    ("loop_panics", Counter, "Panics contained.", |it| it.handle.stats().panics as f64),
    ("connections_open", Gauge, "Channels open.", |it| it.handle.stats().open_channels() as f64),
    ("connections_opened", Counter, "Channels opened.", |it| it.handle.stats().channels_opened as f64),
    ("received_bytes", Counter, "Bytes that channels received.", |it| it.handle.stats().bytes_received as f64),
    ("sent_bytes", Counter, "Bytes that channels sent.", |it| it.handle.stats().bytes_sent as f64),
];

#[rustfmt::skip]
const STAGES: &[Row<stage::Stats>] = &[
    ("queue_depth", Gauge, "Jobs accepted and not started.", |it| it.queued as f64),
    ("queue_bytes", Gauge, "The bytes that those jobs hold.", |it| it.queued_bytes as f64),
    ("longest_wait_seconds", Gauge, "How long the oldest has waited.", |it| it.longest_wait.as_secs_f64()),
    ("threads", Gauge, "Threads in the pool.", |it| it.threads as f64),
    ("busy_threads", Gauge, "Threads that have a job.", |it| it.busy_threads as f64),
    ("accepted", Counter, "Jobs accepted.", |it| it.accepted as f64),
    ("refused", Counter, "Jobs refused.", |it| it.refused as f64),
    ("completed", Counter, "Jobs that ran.", |it| it.completed as f64),
    ("skipped", Counter, "Reply-only jobs whose callers had gone.", |it| it.skipped as f64),
    ("panics", Counter, "Panics in the handler.", |it| it.panics as f64),
    ("wait_seconds", Counter, "Time that jobs spent in the queue.", |it| it.wait_time.as_secs_f64()),
    ("service_seconds", Counter, "Time spent in the handler.", |it| it.service_time.as_secs_f64()),
];

#[rustfmt::skip]
const SERVERS: &[Row<ServerHandle>] = &[
    ("connections", Gauge, "Connections open.", |it| it.connections() as f64),
    ("buffered_input_bytes", Gauge, "Input that counts against the budget.", |it| it.input_budget().used() as f64),
    ("input_budget_bytes", Gauge, "The total for buffered input, or 0 for none.", |it| it.input_budget().limit().unwrap_or(0) as f64),
    ("ready", Gauge, "1 until the drain delay or a shutdown begins.", |it| f64::from(it.is_ready())),
];

const RESPONSES: &[Row<u64>] = &[("responses", Counter, "Responses sent, by class of status.", |&count| count as f64)];

#[rustfmt::skip]
const BACK_ENDS: &[Row<BackEnd>] = &[
    ("healthy", Gauge, "0 from when it fails until it is seen to work again.", |it| f64::from(it.is_healthy)),
    ("active_requests", Gauge, "Requests that it is busy with.", |it| it.active as f64),
    ("requests", Counter, "Requests that it was given.", |it| it.requests as f64),
    ("failures", Counter, "Requests that it answered with 502, 503 or 504, or not at all.", |it| it.failures as f64),
    ("shed", Counter, "Requests kept from it because it was at its limit.", |it| it.shed as f64),
];

const WORKERS: &[Row<Worker>] =
    &[("report_age_seconds", Gauge, "How old a worker's metrics are.", |it| it.silence.as_secs_f64())];

#[derive(Debug)]
pub(crate) struct Metrics(pub(crate) Arc<Process>);

impl Collector for Metrics {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let reading = Reading::of(&self.0);
        let (responses, latency_by_version) = (reading.responses_by_class(), reading.latency_by_version());
        let Reading { loops, stages, back_ends, .. } = reading;
        let loops = labelled(loops.into_iter().map(|(each, _)| each), |it| {
            let (name, driver) = (it.handle.name().to_owned(), it.handle.driver_name().to_owned());
            vec![("loop", name), ("id", it.handle.id().to_string()), ("driver", driver)]
        });
        encode_table(&mut encoder, "eddyline", LOOPS, &loops)?;
        let help = "How long a task posted to an active loop waited, sampled every 100 ms.";
        let mut lags = encoder.encode_descriptor("eddyline_loop_lag_seconds", help, None, MetricType::Histogram)?;
        loops.iter().try_for_each(|(labels, it)| it.lags.encode(lags.encode_family(labels)?))?;

        encode_table(&mut encoder, "eddyline_server", SERVERS, &labelled_servers(self.0.servers()))?;
        let stages = labelled(stages, |it| vec![("stage", it.name.clone()), ("id", it.id.to_string())]);
        encode_table(&mut encoder, "eddyline_stage", STAGES, &stages)?;

        let responses = (1..).zip(responses).map(|(class, count)| (vec![("class", format!("{class}xx"))], count));
        encode_table(&mut encoder, "eddyline_http", RESPONSES, &responses.collect::<Vec<_>>())?;
        let versions = ["1.1", "2", "3"].map(|version| vec![("version", version.to_owned())]);
        let versions = Vec::from_iter(versions.into_iter().zip(&latency_by_version));
        encode_latencies(&mut encoder, REQUEST_DURATION, FIRST_BOUND, &versions)?;

        let back_ends = labelled(back_ends.into_values(), |it| vec![("back_end", it.url.clone())]);
        encode_table(&mut encoder, "eddyline_back_end", BACK_ENDS, &back_ends)?;
        encode_latencies(&mut encoder, BACK_END_DURATION, FIRST_BOUND, &latencies_of(&back_ends, |it| &it.latency))?;

        let workers = labelled(cluster::workers(), |it| vec![("worker", it.index.to_string())]);
        encode_table(&mut encoder, "eddyline_worker", WORKERS, &workers)
    }
}

/// Servers can share an address, as one on TCP and one on UDP do. Prometheus drops a series that repeats another's labels.
fn labelled_servers(servers: Vec<ServerHandle>) -> Vec<Labelled<ServerHandle>> {
    let mut counts = HashMap::<String, usize>::new();
    labelled(servers, |it| {
        let address = it.current_addresses().first().unwrap_or(it.address()).to_string();
        let nth = *counts.entry(address.clone()).and_modify(|count| *count += 1).or_insert(1);
        [("address", address)].into_iter().chain((nth > 1).then(|| ("nth", nth.to_string()))).collect()
    })
}
