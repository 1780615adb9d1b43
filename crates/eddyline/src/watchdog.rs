//! Reports a blocked loop, and what is blocking it, while it is still blocked.
//!
//! Loops always publish the type name of the handler, task or callback that they are running, which costs two stores a
//! call. The watchdog is a thread that looks at every loop a few times within its threshold.

use std::collections::HashMap;
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{fmt, io, thread};

pub use crate::event_loop::activity::running;
use crate::event_loop::{self, LoopHandle};

/// A loop that has not finished a turn for too long.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Blocked {
    /// The loop.
    pub handle: LoopHandle,
    /// The type of the handler, future or closure that it is running, if it is in one.
    pub culprit: Option<&'static str>,
    /// How long it has been blocked, at least.
    pub duration: Duration,
}

impl fmt::Display for Blocked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the loop {:?} has been blocked for {:.0?}", self.handle.name(), self.duration)?;
        self.culprit.map_or(Ok(()), |culprit| write!(f, " in `{culprit}`; move slow work to a stage"))
    }
}

/// Watches every loop in the process until it is dropped.
#[derive(Debug)]
#[must_use = "the watchdog stops when it is dropped"]
pub struct Watchdog {
    _stop: mpsc::Sender<()>,
}

impl Watchdog {
    /// Logs a warning when a loop has been blocked for `threshold`, and again each time that the duration doubles.
    pub fn start(threshold: Duration) -> io::Result<Self> {
        Self::start_with(threshold, |blocked| tracing::warn!("{blocked}"))
    }

    /// Like [`start`](Self::start), but calls `report`, on the watchdog's thread.
    pub fn start_with(threshold: Duration, mut report: impl FnMut(Blocked) + Send + 'static) -> io::Result<Self> {
        let (stop, stopped) = mpsc::channel();
        let period = (threshold / 4).max(Duration::from_millis(1));
        thread::Builder::new().name("eddyline-watchdog".to_owned()).spawn(move || {
            let mut busy = HashMap::new();
            while stopped.recv_timeout(period) == Err(mpsc::RecvTimeoutError::Timeout) {
                busy = event_loop::all()
                    .into_iter()
                    .filter_map(|handle| {
                        let (id, turn) = (handle.id(), handle.busy_turn()?);
                        let fresh = BusyTurn { number: turn, first_seen: Instant::now(), report_after: threshold };
                        let mut turn =
                            busy.remove(&id).filter(|known: &BusyTurn| known.number == turn).unwrap_or(fresh);
                        let duration = turn.first_seen.elapsed();
                        if duration >= turn.report_after {
                            turn.report_after = duration * 2;
                            report(Blocked { culprit: handle.running(), handle, duration });
                        }
                        Some((id, turn))
                    })
                    .collect();
            }
        })?;
        Ok(Self { _stop: stop })
    }
}

struct BusyTurn {
    number: u64,
    first_seen: Instant,
    report_after: Duration,
}
