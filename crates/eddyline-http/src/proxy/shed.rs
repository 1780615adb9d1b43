//! Finding how many requests a back end can have in progress without a long queue, and refusing the rest.
//!
//! The rule is like a stage's: a request may take 100 ms, or four times as long as it does with no queue, whichever is more.
//! That is the *allowance*. A stage sees its queue and its threads, while a proxy sees only latency. But by Little's law,
//! `n` requests in progress with a latency of `l` are a throughput of `n / l`, so `n / l × allowance` can be in progress
//! within the allowance. That is the *limit*, which is set anew after each *window* of responses.
//!
//! While the limit refuses requests there is always a queue, so the latency without one, the *base*, goes unseen. Now
//! and then a *probe* lowers the limit far enough to empty the queue, and measures it again.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use eddyline::sync::lock;
use eddyline::time;

const MIN_ALLOWANCE: Duration = Duration::from_millis(100);
const ALLOWANCE_IN_BASES: u32 = 4;
/// The limit until a window has closed. High, so that a back end that is slow to warm up gets its first requests.
const FIRST_LIMIT: usize = 32;
/// The least limit while there is no overload. Random arrivals need the slack.
const CALM_LIMIT: usize = 10;
/// The least limit under overload. With two, one request is on its way while the other is worked on.
const MIN_LIMIT: usize = 2;
/// A window closes with this many samples once half an allowance has passed, and with fewer after two allowances.
const WINDOW_SAMPLES: usize = 8;
const MAX_WINDOW_SAMPLES: usize = 1024;
/// How many windows in a row must refuse requests before the first probe, and how many lie between probes.
const WINDOWS_BEFORE_PROBE: u32 = 3;
const WINDOWS_BETWEEN_PROBES: u32 = 32;
/// The share of what the back end is thought to do at once that a probe lets in. It is below one, so that a base which is
/// too high is found out.
const PROBE_SHARE: f64 = 0.75;
/// A request stops counting once it has taken between one and two times this many allowances. It is most likely a long
/// poll, which says nothing about the queue.
const GENERATION_ALLOWANCES: u32 = 4;

/// The controller for one back end, which all loops share.
#[derive(Debug, Default)]
pub(super) struct Shedder(Mutex<Option<Controller>>);

/// A request's place within the limit. Dropping it unfinished means that the client has left.
pub(super) struct Permit<'s> {
    shedder: &'s Shedder,
    ticket: Ticket,
    end: End,
    is_timed: bool,
}

impl Shedder {
    /// Gives a place unless the limit is reached. The latency of a request that waits for its client's upload is not
    /// the back end's, so that must not be `is_timed`.
    pub(super) fn admit(&self, is_timed: bool) -> Option<Permit<'_>> {
        let now = time::recent();
        let ticket = lock(&self.0).get_or_insert_with(|| Controller::new(now)).admit(now)?;
        Some(Permit { shedder: self, ticket, end: End::Abandoned, is_timed })
    }

    /// How many requests have been refused, and the limit if there has been any request.
    pub(super) fn status(&self) -> (u64, Option<usize>) {
        lock(&self.0).as_ref().map_or((0, None), |controller| (controller.refusals, Some(controller.limit)))
    }
}

impl Permit<'_> {
    /// Gives the place back as the response starts. A failure is not timed, since it may be quick for no merit.
    pub(super) fn finish(mut self, has_worked: bool) {
        self.end = if has_worked { End::Answered } else { End::Untimed };
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        let end = if self.is_timed { self.end } else { End::Untimed };
        lock(&self.shedder.0).iter_mut().for_each(|controller| controller.release(self.ticket, end, time::recent()));
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum End {
    Answered,
    Abandoned,
    Untimed,
}

#[derive(Clone, Copy)]
struct Ticket {
    admitted: Instant,
    generation: u64,
    /// How many requests were in progress with this one.
    load: usize,
}

/// It is told what happened, and never reads a clock.
#[derive(Debug)]
struct Controller {
    limit: usize,
    base: Option<Duration>,
    /// The most requests that the back end has worked on at once, since it was last overloaded.
    parallelism: f64,
    probe: Option<Probe>,
    windows_until_probe: u32,
    window: Window,
    generation: u64,
    generation_began: Instant,
    /// The requests in progress of this generation, and of the one before.
    in_progress: [usize; 2],
    refusals: u64,
}

#[derive(Clone, Copy, Debug)]
struct Probe {
    began: Instant,
    limit: usize,
}

#[derive(Debug)]
struct Window {
    began: Instant,
    latencies: Vec<Duration>,
    total_load: usize,
    abandoned: usize,
    has_refused: bool,
}

impl Window {
    fn new(began: Instant) -> Self {
        Self { began, latencies: Vec::new(), total_load: 0, abandoned: 0, has_refused: false }
    }

    fn is_complete(&self, allowance: Duration, now: Instant) -> bool {
        let (samples, age) = (self.latencies.len(), now.saturating_duration_since(self.began));
        (samples >= WINDOW_SAMPLES && age >= allowance / 2) || (samples > 0 && age >= 2 * allowance)
    }
}

impl Controller {
    fn new(now: Instant) -> Self {
        Self {
            limit: FIRST_LIMIT,
            base: None,
            parallelism: 0.0,
            probe: None,
            windows_until_probe: WINDOWS_BEFORE_PROBE,
            window: Window::new(now),
            generation: 0,
            generation_began: now,
            in_progress: [0; 2],
            refusals: 0,
        }
    }

    fn allowance(&self) -> Duration {
        MIN_ALLOWANCE.max(self.base.unwrap_or_default() * ALLOWANCE_IN_BASES)
    }

    fn admit(&mut self, now: Instant) -> Option<Ticket> {
        if now.saturating_duration_since(self.generation_began) > self.allowance() * GENERATION_ALLOWANCES {
            (self.generation, self.generation_began) = (self.generation + 1, now);
            self.in_progress = [0, self.in_progress[0]];
        }
        let load = self.in_progress[0] + self.in_progress[1] + 1;
        if load > self.probe.map_or(self.limit, |probe| probe.limit) {
            self.refusals += 1;
            self.window.has_refused = true;
            return None;
        }
        self.in_progress[0] += 1;
        Some(Ticket { admitted: now, generation: self.generation, load })
    }

    fn release(&mut self, ticket: Ticket, end: End, now: Instant) {
        if let Some(count) = self.in_progress.get_mut((self.generation - ticket.generation) as usize) {
            *count -= 1;
        }
        let latency = now.saturating_duration_since(ticket.admitted).max(Duration::from_micros(1));
        let is_sample = match end {
            End::Answered => self.probe.is_none_or(|probe| probe.began < ticket.admitted),
            // Its latency would have been longer still, which says something only if it is long already.
            End::Abandoned => latency > MIN_ALLOWANCE,
            End::Untimed => false,
        };
        if is_sample && self.window.latencies.len() < MAX_WINDOW_SAMPLES {
            if self.probe.is_some() && self.window.latencies.is_empty() {
                self.window.began = ticket.admitted;
            }
            self.window.latencies.push(latency);
            self.window.total_load += ticket.load;
            self.window.abandoned += usize::from(end == End::Abandoned);
        }
        if self.window.is_complete(self.allowance(), now) {
            let window = std::mem::replace(&mut self.window, Window::new(now));
            self.steer(window, now);
        }
    }

    fn steer(&mut self, mut window: Window, now: Instant) {
        let samples = window.latencies.len();
        // The median, so that a few slow kinds of request do not pass for a queue.
        let latency = *window.latencies.select_nth_unstable(samples / 2).1;
        let load = window.total_load as f64 / samples as f64;
        let (former_base, was_probe) = (self.base, self.probe.take().is_some());
        let base = if 2 * window.abandoned > samples {
            // Most clients gave up, so the allowance has to be well below their patience.
            former_base.unwrap_or(Duration::MAX).min(latency / (2 * ALLOWANCE_IN_BASES))
        } else if was_probe || load < 1.5 {
            latency
        } else {
            former_base.unwrap_or(Duration::MAX).min(latency)
        };
        self.base = Some(base);

        let (allowance, has_queue) = (self.allowance(), latency > 2 * base);
        if latency > allowance {
            self.parallelism = 0.0;
        } else if !has_queue {
            self.parallelism = self.parallelism.max(load * base.div_duration_f64(latency));
        }
        let is_overloaded = window.has_refused && (has_queue || was_probe);
        let least = if is_overloaded { MIN_LIMIT } else { CALM_LIMIT };
        let fitting = (load * allowance.div_duration_f64(latency)).round() as usize;
        // A quiet spell must not make the limit forget what a burst has shown.
        let limit = fitting.max((self.parallelism * f64::from(ALLOWANCE_IN_BASES)) as usize).max(least);
        let base_has_moved = former_base.is_some_and(|former| base > 2 * former || former > 2 * base);
        if was_probe {
            // A probe stays below the back end's capacity, so it cannot show that the limit was too high.
            self.limit = if base_has_moved { limit } else { self.limit };
            self.windows_until_probe = if base_has_moved { WINDOWS_BEFORE_PROBE } else { WINDOWS_BETWEEN_PROBES };
            return;
        }
        self.windows_until_probe = match self.windows_until_probe {
            _ if !window.has_refused => WINDOWS_BEFORE_PROBE,
            // A collapse may mean that the work itself has become slower, which only a probe can tell.
            left if limit < self.limit / 2 => left.min(WINDOWS_BEFORE_PROBE),
            left => left - u32::from(is_overloaded),
        };
        self.limit = limit;
        let without_queue = (limit as f64 * base.div_duration_f64(allowance) * PROBE_SHARE) as usize;
        self.probe = (self.windows_until_probe == 0).then_some(Probe { began: now, limit: without_queue.max(1) });
    }
}
