//! Samples the process once in each period, and keeps the state that the page draws.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use eddyline::event_loop::contain_panic;
use serde::Serialize;

use crate::cluster::{WorkerSummary, Workers};
use crate::history::{Charts, HISTORY_PERIODS, Incidents};
use crate::probe::Process;
use crate::problems::{self, Problem};
use crate::reading::Reading;
use crate::summary::Summary;
use crate::window::{WINDOW_PERIODS, Window};

/// A sample that is this late shows that the whole process has stood still.
const PAUSE: Duration = Duration::from_secs(2);

/// Adds to each summary what cannot be found by looking at the process, such as the cache's figures. It is given the period.
pub(crate) type Source = Box<dyn FnMut(&mut Summary, Duration) + Send>;

/// Summarizes this process alone.
pub(crate) struct Summarizer {
    pub(crate) process: Arc<Process>,
    pub(crate) period: Duration,
    sources: Vec<Source>,
    window: Window<Reading>,
}

impl Summarizer {
    pub(crate) fn new(process: Arc<Process>, sources: Vec<Source>, period: Duration) -> Self {
        Self { process, period, sources, window: Window::new() }
    }

    /// To be called once in each period.
    pub(crate) fn summarize(&mut self) -> Summary {
        let span = self.window.advance(Reading::of(&self.process), self.period);
        let mut summary = Summary::of(&span);
        let failure = self.process.failure().map(|error| format!("A server has failed: {error}"));
        summary.problems.extend(failure.map(|text| Problem::critical("failure", text)));
        for source in &mut self.sources {
            // A panic that ended the sampling would leave the page showing old figures as new.
            contain_panic(|| source(&mut summary, self.period));
        }
        summary
    }
}

pub(crate) struct Recorder {
    summarizer: Summarizer,
    workers: Workers,
    started: Instant,
    pub(crate) state: State,
}

/// Times are in seconds.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct State {
    program: String,
    process_id: u32,
    /// By the wall clock, since 1970. All other moments count from this one.
    started_at: f64,
    uptime: f64,
    /// How long a time the rates cover, and how long the charts do.
    window: f64,
    history: f64,
    readiness: Readiness,
    addresses: Vec<String>,
    #[serde(flatten)]
    summary: Summary,
    workers: Vec<WorkerSummary>,
    #[serde(flatten)]
    incidents: Incidents,
    charts: Charts,
}

#[derive(Clone, Copy, Default, Serialize)]
#[serde(rename_all = "lowercase")]
enum Readiness {
    #[default]
    Starting,
    Ready,
    Stopping,
}

impl Recorder {
    pub(crate) fn new(summarizer: Summarizer) -> Self {
        let program = std::env::args_os().next().unwrap_or_default();
        let state = State {
            program: Path::new(&program).file_name().unwrap_or_default().to_string_lossy().into_owned(),
            process_id: std::process::id(),
            window: (WINDOW_PERIODS * summarizer.period).as_secs_f64(),
            history: (HISTORY_PERIODS * summarizer.period).as_secs_f64(),
            ..State::default()
        };
        Self { summarizer, workers: Workers::default(), started: Instant::now(), state }
    }

    /// Runs on the admin listener's loop.
    pub(crate) fn sample(&mut self) {
        let (uptime, period, state) = (self.started.elapsed(), self.summarizer.period, &mut self.state);
        let lateness = uptime.saturating_sub(Duration::from_secs_f64(state.uptime) + period);
        state.uptime = uptime.as_secs_f64();
        state.started_at =
            SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64() - state.uptime;

        state.summary = self.summarizer.summarize();
        state.workers = self.workers.add_to(&mut state.summary, period, lateness);
        let mut problems = problems::find(&state.summary);
        if lateness >= PAUSE {
            let time = problems::duration(lateness.as_secs_f64());
            let text = format!("The whole process stood still for about {time}: it was stopped, or had no CPU");
            problems.push(Problem::warning("pause", text).of_size(lateness.as_secs_f64()));
        }
        state.incidents.record(state.uptime, state.window, problems);
        state.charts.record(state.uptime, state.summary.all_points());

        let process = &self.summarizer.process;
        let servers = process.servers();
        state.readiness = match state.readiness {
            _ if process.is_ready() => Readiness::Ready,
            Readiness::Starting if servers.is_empty() => Readiness::Starting,
            _ => Readiness::Stopping,
        };
        state.addresses.clear();
        for address in servers.iter().flat_map(|server| server.current_addresses()).map(|it| it.to_string()) {
            // HTTP/3 has the port number of HTTPS.
            if !state.addresses.contains(&address) {
                state.addresses.push(address);
            }
        }
    }
}
