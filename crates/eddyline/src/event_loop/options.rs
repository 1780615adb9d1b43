//! A loop's settings.

use std::fmt::Debug;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use eddyline_driver::{Backend, Driver, UringOptions};

/// A loop's settings. Change some and take the rest with `..LoopOptions::default()`.
#[derive(Clone, Debug)]
pub struct LoopOptions {
    /// The driver to use. By default `EDDYLINE_DRIVER` decides, or else io_uring runs where it can.
    pub backend: Option<Backend>,
    /// Makes a driver of your own for each loop, in place of `backend`. Servers and groups use it for all their loops.
    pub custom_driver: Option<DriverFactory>,
    /// Settings of the io_uring driver.
    pub uring: UringOptions,
    /// The percentage of a busy turn that goes to I/O rather than tasks, from 1 to 100; 50 by default.
    /// Tasks get the turn's I/O time × (100 − ratio) / ratio: at least 64 tasks, and at most about 1 ms.
    /// At 100 a turn runs every task that was waiting, however long that takes.
    pub io_ratio: u8,
    /// How many early wake-ups in a row, with nothing to show, make the loop replace its poller. 512 by default;
    /// 0 turns the check off.
    pub spin_limit: u32,
    /// How many posted tasks may wait. 1,048,576 by default.
    pub max_posted_tasks: usize,
    /// Decides how long the loop waits. [`Blocking`] by default.
    pub select_strategy: Arc<dyn SelectStrategy>,
    /// Runs on the loop a second or two after a burst has ended, to have the allocator give its free pages back to the
    /// kernel. By default it is [`release_free_memory`](crate::memory::release_free_memory), which suits glibc's.
    pub after_burst: fn(),
}

impl Default for LoopOptions {
    fn default() -> Self {
        Self {
            backend: None,
            custom_driver: None,
            uring: UringOptions::default(),
            io_ratio: 50,
            spin_limit: 512,
            max_posted_tasks: 1 << 20,
            select_strategy: Arc::new(Blocking),
            after_burst: eddyline_driver::sys::release_free_memory,
        }
    }
}

impl LoopOptions {
    pub(super) fn open_driver(&self) -> io::Result<Box<dyn Driver>> {
        match &self.custom_driver {
            Some(DriverFactory(open)) => open(),
            None => eddyline_driver::open(self.backend, &self.uring),
        }
    }

    pub(super) fn check(&self) -> io::Result<()> {
        if (1..=100).contains(&self.io_ratio) {
            return Ok(());
        }
        let message = format!("`io_ratio` is {}, but must be from 1 to 100", self.io_ratio);
        Err(io::Error::new(io::ErrorKind::InvalidInput, message))
    }
}

/// Makes drivers for [`LoopOptions::custom_driver`].
#[derive(Clone)]
pub struct DriverFactory(Arc<dyn Fn() -> io::Result<Box<dyn Driver>> + Send + Sync>);

crate::opaque_debug!(DriverFactory);

impl DriverFactory {
    /// `open` is called once for each loop, on that loop's thread.
    pub fn new(open: impl Fn() -> io::Result<Box<dyn Driver>> + Send + Sync + 'static) -> Self {
        Self(Arc::new(open))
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
