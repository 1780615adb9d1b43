//! Whether a back end should be given requests, going by how its requests and its health checks have ended.
//!
//! A back end that fails is left to rest. After the rest one request tries it, and the next rest is twice as long unless
//! that succeeds.

use std::fmt::Display;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use eddyline::sync::lock;
use eddyline::time;

/// How many requests in a row must fail after reaching a back end. Fewer may be the fault of those requests.
const MAX_FAILED_REQUESTS: u32 = 5;
/// How many health checks in a row must fail, once one has passed.
const MAX_FAILED_CHECKS: u32 = 2;
const FIRST_REST: Duration = Duration::from_secs(1);
const LONGEST_REST: Duration = Duration::from_secs(8);

#[derive(Debug)]
pub(super) struct Health {
    url: Arc<str>,
    /// False while the last request succeeded and the back end is healthy, which spares the usual request the lock.
    is_suspect: AtomicBool,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    failures: u64,
    failures_in_a_row: u32,
    rest: Option<Rest>,
    /// How many more health checks have to fail for the back end to be avoided. `None` before the first.
    checks_left: Option<u32>,
    last_error: Option<String>,
}

#[derive(Clone, Copy, Debug)]
struct Rest {
    until: Instant,
    length: Duration,
}

impl Rest {
    fn from_now(length: Duration) -> Self {
        Self { until: time::recent() + length, length }
    }
}

impl State {
    fn fails_checks(&self) -> bool {
        self.checks_left == Some(0)
    }

    fn is_healthy(&self) -> bool {
        self.rest.is_none() && !self.fails_checks()
    }
}

impl Health {
    pub(super) fn new(url: Arc<str>) -> Self {
        Self { url, is_suspect: AtomicBool::new(false), state: Mutex::default() }
    }

    /// Whether it is healthy, or due for a request that tries it.
    #[inline]
    pub(super) fn is_available(&self, now: Instant) -> bool {
        !self.is_suspect.load(Ordering::Relaxed) || {
            let state = lock(&self.state);
            !state.fails_checks() && state.rest.is_none_or(|rest| rest.until <= now)
        }
    }

    /// A request is about to be sent. If it is the one that tries the back end, others keep away meanwhile.
    #[inline]
    pub(super) fn note_attempt(&self) {
        if self.is_suspect.load(Ordering::Relaxed)
            && let Some(rest) = lock(&self.state).rest.as_mut().filter(|rest| rest.until <= time::recent())
        {
            *rest = Rest::from_now(LONGEST_REST.min(2 * rest.length));
        }
    }

    #[inline]
    pub(super) fn note_success(&self) {
        if self.is_suspect.load(Ordering::Relaxed) {
            self.change(|state| (state.failures_in_a_row, state.rest) = (0, None));
        }
    }

    /// A request failed. If the back end `is_unreachable`, that is enough to avoid it.
    #[cold]
    pub(super) fn note_failure(&self, cause: impl Display, is_unreachable: bool) {
        self.change(|state| {
            state.failures += 1;
            state.failures_in_a_row = state.failures_in_a_row.saturating_add(1);
            state.last_error = Some(cause.to_string());
            if is_unreachable || state.failures_in_a_row >= MAX_FAILED_REQUESTS {
                state.rest.get_or_insert_with(|| Rest::from_now(FIRST_REST));
            }
        });
    }

    pub(super) fn note_check(&self, outcome: Result<(), String>) {
        self.change(|state| match outcome {
            Ok(()) => (state.checks_left, state.failures_in_a_row, state.rest) = (Some(MAX_FAILED_CHECKS), 0, None),
            Err(cause) => {
                state.checks_left = Some(state.checks_left.unwrap_or(0).saturating_sub(1));
                state.last_error = Some(cause);
            }
        });
    }

    pub(super) fn is_healthy(&self) -> bool {
        lock(&self.state).is_healthy()
    }

    pub(super) fn failures(&self) -> u64 {
        lock(&self.state).failures
    }

    pub(super) fn last_error(&self) -> Option<String> {
        lock(&self.state).last_error.clone()
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = lock(&self.state);
        let was_healthy = state.is_healthy();
        change(&mut state);
        self.is_suspect.store(!state.is_healthy() || state.failures_in_a_row > 0, Ordering::Relaxed);
        let back_end = &*self.url;
        match (was_healthy, state.is_healthy()) {
            (true, false) => tracing::warn!(back_end, cause = state.last_error, "a back end is unhealthy"),
            (false, true) => tracing::warn!(back_end, "a back end is healthy again"),
            _ => {}
        }
    }
}
