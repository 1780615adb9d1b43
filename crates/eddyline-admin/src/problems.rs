//! What is wrong, in plain words.

use serde::{Deserialize, Serialize};

use crate::summary::{BackEnd, Loop, Stage, Summary, key};

/// Errors are a problem from this many in the window, if they are also this share of all replies.
const MIN_ERRORS: u64 = 3;
const MIN_ERROR_SHARE: f64 = 0.02;
const CRITICAL_ERROR_SHARE: f64 = 0.25;
/// A loop that uses the CPU for this share of the time has no room for more work.
const FULL_BUSY_SHARE: f64 = 0.95;

#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct Problem {
    /// It stays the same while the problem lasts, though the text may change.
    pub(crate) key: String,
    pub(crate) severity: Severity,
    pub(crate) text: String,
    /// Compares two moments of one problem, so that the history can keep the words for the worst.
    pub(crate) size: f64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Severity {
    Warning,
    /// Work is failing, or data is at risk.
    Critical,
}

impl Problem {
    pub(crate) fn warning(key: impl Into<String>, text: String) -> Self {
        Self { key: key.into(), severity: Severity::Warning, text, size: 0.0 }
    }

    pub(crate) fn critical(key: impl Into<String>, text: String) -> Self {
        Self::warning(key, text).critical_if(true)
    }

    pub(crate) fn critical_if(self, is_critical: bool) -> Self {
        Self { severity: if is_critical { Severity::Critical } else { Severity::Warning }, ..self }
    }

    pub(crate) fn of_size(self, size: f64) -> Self {
        Self { size, ..self }
    }
}

/// The problems that the figures show. Likely causes come before their effects.
pub(crate) fn find(summary: &Summary) -> Vec<Problem> {
    let mut problems = Vec::from_iter(summary.loops.iter().flat_map(of_loop).flatten());
    problems.extend(summary.back_ends.iter().filter_map(of_back_end));
    problems.extend(summary.stages.iter().flat_map(of_stage).flatten());
    problems.extend_from_slice(&summary.problems);
    let responses = summary.http.recent;
    problems.extend(of_errors("HTTP responses are server errors (5xx)", responses[4], responses.iter().sum()));
    problems
}

/// `errors` of `all` replies in the window are as the `phrase` says.
pub(crate) fn of_errors(phrase: &str, errors: u64, all: u64) -> Option<Problem> {
    let share = errors as f64 / all.max(errors) as f64;
    (errors >= MIN_ERRORS && share >= MIN_ERROR_SHARE).then(|| {
        let text = format!("{} of {phrase}: {errors} of the last {}", percent(share), all.max(errors));
        Problem::warning(phrase, text).critical_if(share >= CRITICAL_ERROR_SHARE).of_size(share)
    })
}

fn of_loop(it: &Loop) -> [Option<Problem>; 3] {
    let (subject, key) = (subject("loop", &it.name, it.worker), |kind| key(kind, it.worker, it.id));
    let blocked = it.stall.as_ref().map(|stall| {
        let (verb, time) = (if stall.is_over { "was" } else { "has been" }, duration(stall.seconds));
        let place = stall.culprit.as_ref().map(|culprit| format!(" in {culprit}")).unwrap_or_default();
        let text = format!("{subject} {verb} blocked for {time}{place}");
        Problem::warning(key("blocked"), text).critical_if(!stall.is_over).of_size(stall.seconds)
    });
    let full = (it.busy >= FULL_BUSY_SHARE && blocked.is_none()).then(|| {
        Problem::warning(key("busy"), format!("{subject} is busy {} of the time", percent(it.busy))).of_size(it.busy)
    });
    [blocked, full, of_panics(key("loop panics"), &subject, it.panics)]
}

fn of_stage(it: &Stage) -> [Option<Problem>; 2] {
    let (subject, key) = (subject("stage", &it.name, it.worker), |kind| key(kind, it.worker, it.id));
    let shedding = (it.refused > 0.0).then(|| {
        let (share, jobs) = (percent(it.refused / (it.refused + it.completed)), rate(it.refused));
        let text = format!("{subject} is shedding load: it refuses {share} of its jobs, {jobs}");
        Problem::critical(key("shedding"), text).of_size(it.refused)
    });
    [shedding, of_panics(key("stage panics"), &subject, it.panics)]
}

fn of_panics(key: String, subject: &str, panics: u64) -> Option<Problem> {
    let noun = if panics == 1 { "panic" } else { "panics" };
    let text = || format!("{subject} has caught {panics} {noun}; see the log");
    (panics > 0).then(|| Problem::warning(key, text()).of_size(panics as f64))
}

fn of_back_end(it: &BackEnd) -> Option<Problem> {
    let url = &it.url;
    if !it.is_healthy {
        let cause = it.last_error.as_deref().unwrap_or("it has failed");
        return Some(Problem::critical(format!("down {url}"), format!("The back end {url} is down: {cause}")));
    }
    let text = || format!("The back end {url} is at its limit, and requests are kept from it, {}", rate(it.shed));
    (it.shed > 0.0).then(|| Problem::warning(format!("full {url}"), text()).of_size(it.shed))
}

fn subject(kind: &str, name: &str, worker: Option<usize>) -> String {
    format!("The {kind} “{name}”{}", worker.map(|index| format!(" of worker {index}")).unwrap_or_default())
}

pub(crate) fn percent(share: f64) -> String {
    if share < 0.01 { "under 1%".to_owned() } else { format!("{:.0}%", share * 100.0) }
}

pub(crate) fn rate(per_second: f64) -> String {
    format!("{per_second:.*} a second", usize::from(per_second < 10.0))
}

pub(crate) fn duration(seconds: f64) -> String {
    match seconds {
        ..1.0 => format!("{:.0} ms", seconds * 1e3),
        ..120.0 => format!("{seconds:.*} s", usize::from(seconds < 10.0)),
        _ => format!("{:.0} min", seconds / 60.0),
    }
}
