//! The process's counters at one moment.

use std::collections::BTreeMap;
use std::{array, thread};

use eddyline::event_loop::LoopStats;
use eddyline::latency::Histogram;
use eddyline::stage;
use eddyline_http::ResponseCounts;

use crate::probe::{Loop, Process};

pub(crate) struct Reading {
    pub(crate) loops: Vec<(Loop, LoopStats)>,
    pub(crate) stages: Vec<stage::Stats>,
    /// For each loop that has served HTTP. A loop's counts go when it ends.
    pub(crate) responses: Vec<ResponseCounts>,
    /// By URL.
    pub(crate) back_ends: BTreeMap<String, BackEnd>,
}

/// All the back ends that have one URL. Routes with different settings each have their own.
#[derive(Default)]
pub(crate) struct BackEnd {
    pub(crate) url: String,
    pub(crate) is_healthy: bool,
    pub(crate) last_error: Option<String>,
    pub(crate) active: usize,
    pub(crate) requests: u64,
    pub(crate) failures: u64,
    pub(crate) shed: u64,
    pub(crate) latency: Histogram,
}

impl Reading {
    /// Runs on the admin listener's loop, whose own responses are left out.
    pub(crate) fn of(process: &Process) -> Self {
        let mut responses = eddyline_http::response_counts();
        responses.retain(|counts| counts.thread.id() != thread::current().id());
        let with_stats = |each: Loop| {
            let stats = each.handle.stats();
            (each, stats)
        };
        Self {
            loops: process.loops().into_iter().map(with_stats).collect(),
            stages: stage::all(),
            responses,
            back_ends: back_ends(),
        }
    }

    /// The HTTP responses of all loops, by class of status.
    pub(crate) fn responses_by_class(&self) -> [u64; 5] {
        array::from_fn(|class| self.responses.iter().map(|counts| counts.by_class[class]).sum())
    }

    /// Their latency, by version of HTTP.
    pub(crate) fn latency_by_version(&self) -> [Histogram; 3] {
        let mut sums = <[Histogram; 3]>::default();
        for counts in &self.responses {
            sums.iter_mut().zip(&counts.latency_by_version).for_each(|(sum, more)| sum.add(more));
        }
        sums
    }
}

#[cfg(feature = "proxy")]
fn back_ends() -> BTreeMap<String, BackEnd> {
    let mut by_url = BTreeMap::new();
    for status in eddyline_http::proxy::back_ends() {
        let fresh = || BackEnd { url: status.url.to_string(), is_healthy: true, ..BackEnd::default() };
        let sum = by_url.entry(status.url.to_string()).or_insert_with(fresh);
        if !status.is_healthy || sum.last_error.is_none() {
            sum.last_error = status.last_error;
        }
        sum.is_healthy &= status.is_healthy;
        sum.active += status.active;
        sum.requests += status.requests;
        sum.failures += status.failures;
        sum.shed += status.shed;
        sum.latency.add(&status.latency);
    }
    by_url
}

#[cfg(not(feature = "proxy"))]
fn back_ends() -> BTreeMap<String, BackEnd> {
    BTreeMap::new()
}
