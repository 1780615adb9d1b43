//! A cluster's workers send their figures to the primary, which serves them with its own.
//!
//! They send in every period, unasked, so a scrape never waits for a worker that is stuck. A report is one line of JSON
//! for the page, and then the worker's metrics as text. During a restart the two sides may be different builds, and then
//! the metrics still pass even if the JSON does not.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::time::{Duration, Instant};

use eddyline::cluster::Reporter;
use eddyline::group::{Group, GroupOptions};
use eddyline::{Bytes, task, time};
use prometheus_client::registry::Registry;
use serde::Serialize;

use crate::encode;
use crate::problems::{Problem, duration};
use crate::recorder::Summarizer;
use crate::summary::Summary;
use crate::window::WINDOW_PERIODS;

/// How late a report may be before its worker counts as silent.
const PATIENCE: Duration = Duration::from_secs(3);

/// In a worker, starts a loop that reports until the result is dropped.
pub(crate) fn start_reporting(summarizer: Summarizer, registry: Registry) -> io::Result<Group> {
    let group = Group::with_options(1, GroupOptions { name: "eddyline-admin".to_owned(), ..GroupOptions::default() });
    let start = move || {
        summarizer.process.clone().begin_probing(None);
        task::spawn(report(summarizer, registry));
    };
    group.get(0)?.post(start).map_err(io::Error::other)?;
    Ok(group)
}

async fn report(mut summarizer: Summarizer, registry: Registry) {
    let (mut reporter, mut has_warned) = (None, false);
    loop {
        match send(&mut reporter, summarizer.summarize(), &registry).await {
            // The primary has gone, so this worker is about to.
            Err(error) if matches!(error.kind(), io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset) => return,
            Err(error) if !std::mem::replace(&mut has_warned, true) => {
                tracing::warn!(%error, "cannot send this worker's metrics to its primary");
            }
            _ => {}
        }
        time::sleep(summarizer.period).await;
    }
}

async fn send(reporter: &mut Option<Reporter>, summary: Summary, registry: &Registry) -> io::Result<()> {
    if reporter.is_none() {
        *reporter = Reporter::take()?;
    }
    let Some(reporter) = reporter else { return Ok(()) };
    let json = serde_json::to_string(&(&summary, &summary.problems))?;
    reporter.send(format!("{json}\n{}", encode::text(registry).map_err(io::Error::other)?).as_bytes()).await
}

/// A worker, as its primary sees it.
pub(crate) struct Worker {
    pub(crate) index: usize,
    process_id: u32,
    started: Instant,
    report: Option<Bytes>,
    /// The time since its last report, or else since its start.
    pub(crate) silence: Duration,
}

/// One worker for each index. One that is being replaced stands for it until its successor reports.
pub(crate) fn workers() -> Vec<Worker> {
    let mut by_index = BTreeMap::<usize, Worker>::new();
    for status in eddyline::cluster::workers() {
        let (report, heard) = status.report.unzip();
        if report.is_some() || by_index.get(&status.index).is_none_or(|older| older.report.is_none()) {
            let (index, process_id, started) = (status.index, status.process_id, status.started);
            let silence = heard.unwrap_or(started).elapsed();
            by_index.insert(index, Worker { index, process_id, started, report, silence });
        }
    }
    by_index.into_values().collect()
}

impl Worker {
    /// The JSON of its report, and the metrics.
    fn parts(&self) -> Option<(&str, &str)> {
        str::from_utf8(self.report.as_ref()?).ok()?.split_once('\n')
    }
}

/// The series of one metric, from all processes. The format wants them together, below one description.
#[derive(Default)]
struct Family {
    description: String,
    series: String,
}

/// Adds the series of every worker to this process's `own` metrics, with the label `worker`.
pub(crate) fn with_workers_metrics(own: String) -> String {
    let workers = workers();
    if workers.is_empty() {
        return own;
    }
    let theirs = workers.iter().filter_map(|worker| Some((Some(worker.index), worker.parts()?.1)));
    let (mut families, mut by_name) = (Vec::<Family>::new(), HashMap::new());
    for (worker, text) in [(None, &*own)].into_iter().chain(theirs) {
        let mut current = None;
        for line in text.split_inclusive('\n').filter(|line| !line.starts_with("# EOF")) {
            // A description's lines are `# HELP NAME ...`, `# TYPE NAME ...` and perhaps `# UNIT NAME ...`.
            if let Some(name) = line.strip_prefix("# ").and_then(|rest| rest.split(' ').nth(1)) {
                let (at, describer) = *by_name.entry(name).or_insert((families.len(), worker));
                families.resize_with(families.len().max(at + 1), Family::default);
                if describer == worker {
                    families[at].description += line;
                }
                current = Some(at);
            } else if let Some(at) = current {
                families[at].series += &worker.map_or_else(|| line.to_owned(), |index| with_worker_label(line, index));
            }
        }
    }
    families.iter().flat_map(|family| [&*family.description, &family.series]).chain(["# EOF\n"]).collect()
}

/// A label of the same name gets the prefix that Prometheus itself gives in such a clash.
fn with_worker_label(series: &str, index: usize) -> String {
    let (name, rest) = series.split_at(series.find(['{', ' ']).unwrap_or(0));
    let labelled = match rest.strip_prefix('{') {
        None => format!("\"}}{rest}"),
        Some(rest) if rest.starts_with('}') => format!("\"{rest}"),
        Some(rest) => format!("\",{rest}").replacen("\",worker=\"", "\",exported_worker=\"", 1),
    };
    format!("{name}{{worker=\"{index}{labelled}")
}

/// What the primary remembers of its workers: the id of the first process that it saw at each index.
#[derive(Default)]
pub(crate) struct Workers(BTreeMap<usize, u32>);

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct WorkerSummary {
    index: usize,
    process_id: u32,
    uptime: f64,
    is_silent: bool,
    /// Its HTTP responses in a second, if its figures are known.
    requests: Option<f64>,
}

impl Workers {
    /// Adds the workers' figures and problems to the primary's `summary`. If the primary's own sample is late, their
    /// reports may have waited as long.
    pub(crate) fn add_to(&mut self, summary: &mut Summary, period: Duration, lateness: Duration) -> Vec<WorkerSummary> {
        let workers = workers();
        for index in self.0.keys().filter(|&&index| workers.iter().all(|worker| worker.index != index)) {
            summary
                .problems
                .push(Problem::critical(format!("missing {index}"), format!("Worker {index} is not running")));
        }
        Vec::from_iter(workers.iter().map(|worker| {
            let &Worker { index, process_id, started, silence, .. } = worker;
            let is_successor = *self.0.entry(index).or_insert(process_id) != process_id;
            if is_successor && started.elapsed() < WINDOW_PERIODS * period + PATIENCE {
                let text = format!("Worker {index} has been replaced, and its counts start again");
                summary.problems.push(Problem::warning(format!("replaced {index}"), text));
            }
            let is_silent = worker.report.is_some() && silence > period + lateness + PATIENCE;
            if is_silent {
                let seconds = silence.as_secs_f64();
                let text =
                    format!("Worker {index} has been silent for {}, so its figures are left out", duration(seconds));
                summary.problems.push(Problem::critical(format!("silent {index}"), text).of_size(seconds));
            }
            let report = worker.parts().filter(|_| !is_silent).and_then(|(json, _)| serde_json::from_str(json).ok());
            let requests = report.map(|(theirs, problems): (Summary, Vec<Problem>)| {
                summary.problems.extend(problems.into_iter().map(|it| Problem {
                    key: format!("{index} {}", it.key),
                    text: format!("Worker {index}: {}", it.text),
                    ..it
                }));
                let requests = theirs.http.rates.iter().sum();
                summary.add_worker(index, theirs);
                requests
            });
            WorkerSummary { index, process_id, uptime: started.elapsed().as_secs_f64(), is_silent, requests }
        }))
    }
}
