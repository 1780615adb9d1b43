//! What a process has been doing lately, in the form that the page draws. Rates are by the second, and times in seconds.

use std::ops::Add;

use eddyline::latency::Histogram;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::problems::Problem;
use crate::reading::{self, Reading};
use crate::window::{Span, increase, times_between};

/// The latest value of a line in a chart, under the line's name. `None` leaves a gap.
pub(crate) type Point = (String, Option<f64>);

#[derive(Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Summary {
    pub(crate) http: Http,
    pub(crate) loops: Vec<Loop>,
    pub(crate) stages: Vec<Stage>,
    pub(crate) back_ends: Vec<BackEnd>,
    pub(crate) cache: Option<Value>,
    /// Those that cannot be told from the other fields.
    #[serde(skip)]
    pub(crate) problems: Vec<Problem>,
    /// Likewise.
    #[serde(skip)]
    pub(crate) points: Vec<Point>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Http {
    /// Responses by class of status: their rates, their counts in the window, and their counts since the start.
    pub(crate) rates: [f64; 5],
    pub(crate) recent: [u64; 5],
    pub(crate) totals: [u64; 5],
    pub(crate) latency: Latency,
}

#[derive(Default, Deserialize, Serialize)]
pub(crate) struct Latency {
    pub(crate) median: Option<f64>,
    pub(crate) p99: Option<f64>,
    /// The histogram, since percentiles cannot be added up.
    buckets: Vec<u64>,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Loop {
    pub(crate) worker: Option<usize>,
    pub(crate) id: u64,
    pub(crate) name: String,
    driver: String,
    /// The share of the time in which it used the CPU.
    pub(crate) busy: f64,
    lag: f64,
    /// The last time that it was blocked, if that was in the window.
    pub(crate) stall: Option<Stall>,
    queued: usize,
    connections: u64,
    received: f64,
    sent: f64,
    /// In the window.
    pub(crate) panics: u64,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Stall {
    pub(crate) seconds: f64,
    pub(crate) is_over: bool,
    pub(crate) culprit: Option<String>,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Stage {
    pub(crate) worker: Option<usize>,
    pub(crate) id: u64,
    pub(crate) name: String,
    links: Vec<u64>,
    sheds: bool,
    /// Whether it has ever been given a job.
    is_used: bool,
    queued: usize,
    max_jobs: usize,
    threads: usize,
    busy_threads: usize,
    wait: f64,
    job: f64,
    accepted: f64,
    pub(crate) completed: f64,
    pub(crate) refused: f64,
    /// In the window.
    pub(crate) panics: u64,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct BackEnd {
    pub(crate) url: String,
    pub(crate) is_healthy: bool,
    /// Whether it has been given any request. Until then it counts as healthy, unless a health check fails.
    is_tried: bool,
    pub(crate) last_error: Option<String>,
    active: usize,
    requests: f64,
    failures: f64,
    pub(crate) shed: f64,
    latency: Latency,
}

impl Summary {
    pub(crate) fn of(span: &Span<'_, Reading>) -> Self {
        Self {
            http: http(span),
            loops: loops(span),
            stages: stages(span),
            back_ends: back_ends(span),
            ..Self::default()
        }
    }

    /// Adds the figures of the cluster's worker that has this `index`.
    pub(crate) fn add_worker(&mut self, index: usize, other: Self) {
        for class in 0..self.http.rates.len() {
            self.http.rates[class] += other.http.rates[class];
            self.http.recent[class] += other.http.recent[class];
            self.http.totals[class] += other.http.totals[class];
        }
        self.http.latency.add(other.http.latency);
        let worker = Some(index);
        self.loops.extend(other.loops.into_iter().map(|each| Loop { worker, ..each }));
        self.stages.extend(other.stages.into_iter().map(|each| Stage { worker, ..each }));
        for back_end in other.back_ends {
            match self.back_ends.binary_search_by(|known| known.url.cmp(&back_end.url)) {
                Ok(at) => self.back_ends[at].add(back_end),
                Err(at) => self.back_ends.insert(at, back_end),
            }
        }
    }

    /// The values for the charts, the most important first.
    pub(crate) fn all_points(&self) -> Vec<Point> {
        let over_loops = |figure: fn(&Loop) -> f64| Some(self.loops.iter().map(figure).fold(0.0, f64::add));
        let mut points = named([
            ("http.requests", Some(self.http.rates.iter().sum())),
            ("http.4xx", Some(self.http.rates[3])),
            ("http.5xx", Some(self.http.rates[4])),
            ("http.median", self.http.latency.median),
            ("http.p99", self.http.latency.p99),
            ("connections", over_loops(|it| it.connections as f64)),
            ("received", over_loops(|it| it.received)),
            ("sent", over_loops(|it| it.sent)),
        ]);
        points.extend_from_slice(&self.points);
        points.extend(self.stages.iter().map(|it| (key("stage", it.worker, it.id), Some(it.queued as f64))));
        points.extend(self.loops.iter().map(|it| (key("loop", it.worker, it.id), Some(it.busy))));
        points
    }
}

pub(crate) fn named<const N: usize>(points: [(&str, Option<f64>); N]) -> Vec<Point> {
    points.map(|(name, value)| (name.to_owned(), value)).into()
}

/// Tells a loop or a stage from all others in a cluster.
pub(crate) fn key(kind: &str, worker: Option<usize>, id: u64) -> String {
    format!("{kind}.{}.{id}", worker.map(|index| index.to_string()).unwrap_or_default())
}

/// Each loop is compared with its own earlier counts, since the totals fall when a loop ends.
fn http(&Span { old, new, length }: &Span<'_, Reading>) -> Http {
    let (mut recent, mut times) = ([0; 5], Histogram::default());
    for it in &new.responses {
        let before = old.responses.iter().find(|other| other.thread.id() == it.thread.id());
        let (counts, latencies) = before.map(|it| (it.by_class, it.latency_by_version.clone())).unwrap_or_default();
        recent.iter_mut().enumerate().for_each(|(class, sum)| *sum += increase(counts[class], it.by_class[class]));
        latencies.iter().zip(&it.latency_by_version).for_each(|(old, new)| times.add(&times_between(old, new)));
    }
    let rates = recent.map(|count| length.rate(0, count));
    Http { rates, recent, totals: new.responses_by_class(), latency: times.into() }
}

fn loops(&Span { old, new, length }: &Span<'_, Reading>) -> Vec<Loop> {
    Vec::from_iter(new.loops.iter().map(|(it, stats)| {
        let before = old.loops.iter().find(|(other, _)| other.handle.id() == it.handle.id());
        let (was_busy, before) = before.map(|(other, stats)| (other.busy, *stats)).unwrap_or_default();
        let was_busy = it.first_busy.max(was_busy);
        let stall = it.last_stall.filter(|stall| stall.ended.is_none_or(|ended| ended.elapsed() <= length.0));
        Loop {
            worker: None,
            id: it.handle.id(),
            name: it.handle.name().to_owned(),
            driver: it.handle.driver_name().to_owned(),
            busy: it.busy.saturating_sub(was_busy).div_duration_f64(length.0).min(1.0),
            lag: it.lag.as_secs_f64(),
            stall: stall.map(|stall| Stall {
                seconds: stall.ended.map_or(it.lag, |ended| ended - stall.began).as_secs_f64(),
                is_over: stall.ended.is_some(),
                culprit: stall.culprit.map(str::to_owned),
            }),
            queued: it.handle.queue_depth(),
            connections: stats.open_channels(),
            received: length.rate(before.bytes_received, stats.bytes_received),
            sent: length.rate(before.bytes_sent, stats.bytes_sent),
            panics: increase(before.panics, stats.panics),
        }
    }))
}

fn stages(&Span { old, new, length }: &Span<'_, Reading>) -> Vec<Stage> {
    let unused = Default::default();
    Vec::from_iter(new.stages.iter().map(|it| {
        let before = old.stages.iter().find(|other| other.id == it.id).unwrap_or(&unused);
        Stage {
            worker: None,
            id: it.id,
            name: it.name.clone(),
            links: it.links.clone(),
            sheds: it.sheds,
            is_used: it.accepted + it.refused > 0,
            queued: it.queued,
            max_jobs: it.max_jobs,
            threads: it.threads,
            busy_threads: it.busy_threads,
            wait: it.longest_wait.as_secs_f64(),
            job: it.typical_job.as_secs_f64(),
            accepted: length.rate(before.accepted, it.accepted),
            completed: length.rate(before.completed, it.completed),
            refused: length.rate(before.refused, it.refused),
            panics: increase(before.panics, it.panics),
        }
    }))
}

fn back_ends(&Span { old, new, length }: &Span<'_, Reading>) -> Vec<BackEnd> {
    let unused = reading::BackEnd::default();
    Vec::from_iter(new.back_ends.values().map(|it| {
        let before = old.back_ends.get(&it.url).unwrap_or(&unused);
        BackEnd {
            url: it.url.clone(),
            is_healthy: it.is_healthy,
            is_tried: it.requests > 0,
            last_error: it.last_error.as_deref().map(|error| without_address(error, &it.url).to_owned()),
            active: it.active,
            requests: length.rate(before.requests, it.requests),
            failures: length.rate(before.failures, it.failures),
            shed: length.rate(before.shed, it.shed),
            latency: times_between(&before.latency, &it.latency).into(),
        }
    }))
}

/// Each layer of an error repeats the back end's address. What follows its last mention is the cause.
fn without_address<'a>(error: &'a str, url: &str) -> &'a str {
    let address = url.split_once("://").and_then(|(_, rest)| rest.split('/').next()).unwrap_or(url);
    error.rsplit_once(&format!("{address}: ")).map_or(error, |(_, cause)| cause)
}

impl BackEnd {
    /// Adds another worker's view of the same back end.
    fn add(&mut self, other: Self) {
        if !other.is_healthy || self.last_error.is_none() {
            self.last_error = other.last_error;
        }
        self.is_healthy &= other.is_healthy;
        self.is_tried |= other.is_tried;
        self.active += other.active;
        self.requests += other.requests;
        self.failures += other.failures;
        self.shed += other.shed;
        self.latency.add(other.latency);
    }
}

impl Latency {
    fn add(&mut self, other: Self) {
        let histogram = |counts| Histogram { counts, ..Histogram::default() };
        let mut times = histogram(other.buckets);
        times.add(&histogram(std::mem::take(&mut self.buckets)));
        *self = times.into();
    }
}

impl From<Histogram> for Latency {
    fn from(times: Histogram) -> Self {
        let [median, p99] = [0.5, 0.99].map(|share| times.quantile(share).map(|time| time.as_secs_f64()));
        Self { median, p99, buckets: times.counts }
    }
}
