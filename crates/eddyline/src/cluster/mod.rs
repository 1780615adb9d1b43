//! One server as several processes, so that a crash loses only one of them and a new build can start without a gap.
//!
//! The primary owns the listeners and starts copies of the program, with the same arguments. Each copy runs `main` up
//! to the same [`Cluster::run`] and becomes a worker there.

mod accept;
mod dispatcher;
mod message;
mod primary;
mod report;
mod worker;
mod worker_process;

use std::{env, io};

pub use self::report::{Reporter, WorkerStatus, workers};
use crate::net::Protocol;
use crate::signal::{self, Signal};
use crate::{Server, process};

/// Holds a worker's index.
const WORKER_VARIABLE: &str = "EDDYLINE_WORKER";
/// Holds the number of workers.
const WORKER_COUNT_VARIABLE: &str = "EDDYLINE_WORKER_COUNT";

/// Runs a [`Server`] in worker processes.
///
/// | When | The primary |
/// |---|---|
/// | A worker dies | Replaces it, backing off while replacements keep dying |
/// | SIGHUP | Replaces the workers one by one, each only once its successor is serving |
/// | SIGTERM or SIGINT | Serves on for the drain delay, closes the listeners, lets the workers drain, and returns |
/// | SIGUSR1 | Carries on, as a worker does on SIGUSR1 or SIGHUP; the program can [watch](signal::watch) them |
/// | It dies | Leaves nothing behind: the workers drain and exit |
#[derive(Clone, Copy, Debug)]
#[must_use = "a cluster does nothing until it is run"]
pub struct Cluster {
    workers: usize,
    sharing: Sharing,
}

/// How connections reach the workers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Sharing {
    /// The primary accepts, and deals to each worker in turn. It passes over one that is not responding.
    #[default]
    RoundRobin,
    /// The workers accept for themselves. That saves a hop, but the spread can be uneven.
    Listener,
}

impl Cluster {
    /// A cluster of this many workers.
    pub fn new(workers: usize) -> Self {
        Self { workers, sharing: Sharing::default() }
    }

    /// How connections reach the workers.
    pub fn sharing(mut self, sharing: Sharing) -> Self {
        self.sharing = sharing;
        self
    }

    /// Does what [`Server::run`] does, across the workers. Each has one loop unless the server says otherwise, applies
    /// the server's limits by itself, and calls its `on_listening`.
    ///
    /// # Errors
    ///
    /// If an address cannot be bound, or one of the first workers does not start.
    pub fn run(self, mut server: Server, protocol: impl Protocol) -> io::Result<()> {
        if self.workers == 0 {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "a cluster needs at least one worker"));
        }
        server.share_memory_among(self.workers);
        // A closing terminal or a log rotation may signal every process of the cluster. The primary watches SIGHUP.
        signal::survive(&[Signal::HANG_UP, Signal::USER_1])?;
        server.main_loop()?.block_on(async move {
            match worker_index() {
                Some(_) => worker::run(server, protocol).await,
                None => primary::run(self, server).await,
            }
        })?
    }
}

/// Which worker this process is, counted from 0, or `None` in the primary. A replacement keeps the index.
pub fn worker_index() -> Option<usize> {
    env::var(WORKER_VARIABLE).ok().filter(|_| process::has_parent())?.parse().ok()
}

/// How many workers this process is one of, or `None` in the primary. Divide a total, such as of memory, by it.
pub fn worker_count() -> Option<usize> {
    worker_index()?;
    env::var(WORKER_COUNT_VARIABLE).ok()?.parse().ok().filter(|&count: &usize| count > 0)
}
