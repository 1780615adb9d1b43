//! A loop's settings.

use std::fmt::Debug;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use eddyline_driver::{Backend, UringOptions};

/// A loop's settings. Change some and take the rest with `..LoopOptions::default()`.
#[derive(Clone, Debug)]
pub struct LoopOptions {
    /// The driver to use. By default `EDDYLINE_DRIVER` decides, or else io_uring runs where it can.
    pub backend: Option<Backend>,
    /// Settings of the io_uring driver.
    pub uring: UringOptions,
    /// The percentage of a busy turn that goes to I/O rather than tasks, from 1 to 100; 50 by default.
    /// At 100 a turn runs every task that was waiting, however long that takes.
    pub io_ratio: u8,
    /// How many early wake-ups in a row, with nothing to show, make the loop replace its poller. 512 by default;
    /// 0 turns the check off.
    pub spin_limit: u32,
    /// How many posted tasks may wait. 1,048,576 by default.
    pub max_posted_tasks: usize,
    /// Decides how long the loop waits. [`Blocking`] by default.
    pub select_strategy: Arc<dyn SelectStrategy>,
}

impl Default for LoopOptions {
    fn default() -> Self {
        Self {
            backend: None,
            uring: UringOptions::default(),
            io_ratio: 50,
            spin_limit: 512,
            max_posted_tasks: 1 << 20,
            select_strategy: Arc::new(Blocking),
        }
    }
}

impl LoopOptions {
    pub(super) fn check(&self) -> io::Result<()> {
        if (1..=100).contains(&self.io_ratio) {
            return Ok(());
        }
        let message = format!("`io_ratio` is {}, but must be from 1 to 100", self.io_ratio);
        Err(io::Error::new(io::ErrorKind::InvalidInput, message))
    }
}

/// Decides how long a loop with no work in hand waits for I/O.
pub trait SelectStrategy: Debug + Send + Sync {
    /// The longest wait, or `None` for no limit. The loop shortens it to its next timer.
    fn wait(&self, outlook: Outlook) -> Option<Duration>;
}

/// What a [`SelectStrategy`] has to go on.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Outlook {
    /// The time until the next timer.
    pub next_timer: Option<Duration>,
    /// The time since the driver last had something to report.
    pub quiet_for: Duration,
}

/// Sleeps until something happens, so that an idle loop uses no CPU.
#[derive(Clone, Copy, Debug)]
pub struct Blocking;

impl SelectStrategy for Blocking {
    fn wait(&self, _: Outlook) -> Option<Duration> {
        None
    }
}

/// Polls without sleeping for this long after the last event. It spends CPU to save the time of a wake-up.
#[derive(Clone, Copy, Debug)]
pub struct Spinning(pub Duration);

impl SelectStrategy for Spinning {
    fn wait(&self, outlook: Outlook) -> Option<Duration> {
        (outlook.quiet_for < self.0).then_some(Duration::ZERO)
    }
}
