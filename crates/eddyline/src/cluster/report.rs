//! What workers tell their primary about themselves, such as their metrics.
//!
//! Reports have a socket of their own, so a large one delays no connection, and a worker can send one while the loop
//! that takes its connections is blocked. A report goes in pieces, and an empty piece ends it.

use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};
use std::time::Instant;
use std::{io, mem};

use bytes::Bytes;

use crate::net::DescriptorSocket;
use crate::registry::Registry;
use crate::sync::lock;
use crate::task;

const MAX_REPORT_BYTES: usize = 16 << 20;
const PIECE_BYTES: usize = 32 << 10;

/// In a worker, its end of the socket, until a [`Reporter`] takes it.
static TO_PRIMARY: Mutex<Option<OwnedFd>> = Mutex::new(None);
static WORKERS: Registry<Mutex<WorkerStatus>> = Registry::new();

/// What a primary knows about one of its workers.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct WorkerStatus {
    /// Its [index](super::worker_index). A worker that is being replaced shares that with its successor.
    pub index: usize,
    /// The id of its process.
    pub process_id: u32,
    /// When it was started.
    pub started: Instant,
    /// The last report that its [`Reporter`] sent, and when that arrived.
    pub report: Option<(Bytes, Instant)>,
}

/// The workers that this process has started as a primary and that have not exited, oldest first.
pub fn workers() -> Vec<WorkerStatus> {
    WORKERS.alive().iter().map(|status| lock(status).clone()).collect()
}

/// Sends a worker's reports to its primary, which finds the latest in [`workers`].
#[derive(Debug)]
pub struct Reporter(DescriptorSocket);

impl Reporter {
    /// Puts the worker's one reporter on the current loop. Gives `None` if it has been taken, or until this process has
    /// become a worker in [`Cluster::run`](super::Cluster::run).
    pub fn take() -> io::Result<Option<Self>> {
        lock(&TO_PRIMARY).take().map(|end| DescriptorSocket::new(end).map(Self)).transpose()
    }

    /// Replaces the worker's report, waiting while the primary is behind. Do not cancel it and then send another.
    ///
    /// # Errors
    ///
    /// If the report has more than 16 MiB, or the primary has gone.
    pub async fn send(&mut self, report: &[u8]) -> io::Result<()> {
        if report.len() > MAX_REPORT_BYTES {
            let message = format!("a report of {} bytes exceeds the limit of {MAX_REPORT_BYTES}", report.len());
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        for piece in report.chunks(PIECE_BYTES) {
            self.0.send(piece, &[]).await?;
        }
        self.0.send(&[], &[]).await
    }
}

/// Keeps the end that the primary has sent to this worker.
pub(super) fn keep_for_reporter(end: Option<OwnedFd>) {
    *lock(&TO_PRIMARY) = end;
}

/// Lists a worker in [`workers`] while it exists.
pub(super) struct Listing(Arc<Mutex<WorkerStatus>>);

impl Listing {
    pub(super) fn new(index: usize, process_id: u32) -> Self {
        let status = Arc::new(Mutex::new(WorkerStatus { index, process_id, started: Instant::now(), report: None }));
        WORKERS.add(&status);
        Self(status)
    }

    /// Starts to receive the worker's reports. Returns the end that it is to send them to.
    pub(super) fn receive_reports(&self) -> io::Result<OwnedFd> {
        let (near, far) = DescriptorSocket::pair()?;
        let (socket, status) = (DescriptorSocket::new(near)?, Arc::downgrade(&self.0));
        task::spawn_background(async move {
            let mut report = Vec::new();
            while report.len() <= MAX_REPORT_BYTES
                && let Ok(Some((piece, _))) = socket.receive().await
                && let Some(status) = status.upgrade()
            {
                if piece.is_empty() {
                    lock(&status).report = Some((mem::take(&mut report).into(), Instant::now()));
                }
                report.extend(piece);
            }
        });
        Ok(far)
    }
}
