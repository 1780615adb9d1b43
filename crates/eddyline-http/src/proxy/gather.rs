//! Gathering the body of a request whole before it is relayed: in memory, and then in a temporary file.

use std::fs::File;
use std::io::Write;
use std::mem;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::Bytes;
use eddyline::channel::{Budget, Reservation};
use eddyline::pipeline::FileRegion;
use eddyline::{fs, time, while_doing};
use http::StatusCode;

use crate::totals::MEMORY_BYTES;
use crate::{Body, Error, Result};

pub(super) const DEFAULT_MAX_BYTES: u64 = 1 << 30;
/// A longer body goes to a file.
const MAX_BYTES_IN_MEMORY: usize = 1 << 20;
/// A body must advance by a KiB in this time. The server leaves a stream of HTTP/2 without a deadline, for gRPC's sake.
const PROGRESS_TIMEOUT: Duration = Duration::from_secs(60);
const PROGRESS_BYTES: u64 = 1 << 10;

/// For the whole process. Without room here, a body goes to a file however short it is.
static MEMORY: LazyLock<Budget> = LazyLock::new(|| Budget::new((*MEMORY_BYTES / 16).min(64 << 20)));
/// For the whole process. Without room here, a body is refused.
static DISK: LazyLock<Budget> = LazyLock::new(|| Budget::new(usize::try_from(16_u64 << 30).unwrap_or(usize::MAX)));

/// Which bodies of requests a proxy gathers whole before it relays them. The others are relayed as they arrive.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum RequestBodies {
    /// Those of unknown length, if the back end speaks HTTP/1.1. Many applications take a body in chunks for an empty one.
    #[default]
    GatherUnknownLengths,
    /// None. A body of unknown length goes on in chunks.
    Stream,
    /// All, so that a slow upload does not occupy one of the back end's workers.
    GatherAll,
}

/// Waits for all of `body`, and gives it in a form that has a length and can be sent twice. The reservation counts it
/// against the process's totals.
pub(super) async fn gather(mut body: Body, declared_len: Option<u64>, max_bytes: u64) -> Result<(Body, Reservation)> {
    check_len(declared_len.unwrap_or(0), max_bytes)?;
    let (mut unwritten, mut reservation, mut file) = (Vec::new(), MEMORY.reserve(), None);
    let (mut len, mut len_at_renewal, mut deadline) = (0, 0, time::recent() + PROGRESS_TIMEOUT);
    while let Some(chunk) = next_chunk(&mut body, deadline.saturating_duration_since(time::recent())).await? {
        len += chunk.len() as u64;
        check_len(len, max_bytes)?;
        let len_in_memory = unwritten.len() + chunk.len();
        if file.is_none() && len_in_memory <= MAX_BYTES_IN_MEMORY && reservation.resize(len_in_memory).is_ok() {
            unwritten.extend_from_slice(&chunk);
        } else {
            if file.is_none() {
                reservation = DISK.reserve();
            }
            reservation.grow(len_in_memory).map_err(|_| no_room())?;
            file = Some(append(file, [mem::take(&mut unwritten).into(), chunk]).await?);
        }
        if len - len_at_renewal >= PROGRESS_BYTES {
            (len_at_renewal, deadline) = (len, time::recent() + PROGRESS_TIMEOUT);
        }
    }
    let whole = file.map_or(unwritten.into(), |file| FileRegion { file: Arc::new(file), offset: 0, len }.into());
    Ok((whole, reservation))
}

async fn next_chunk(body: &mut Body, timeout: Duration) -> Result<Option<Bytes>> {
    time::timeout(timeout, body.chunk()).await.unwrap_or_else(|_| {
        let message = format!("less than {PROGRESS_BYTES} bytes of the body arrived in {PROGRESS_TIMEOUT:?}");
        Err(Error::new(StatusCode::REQUEST_TIMEOUT, message))
    })
}

/// Writes off the loop. A new file has no name, so nothing is left behind however the process ends.
async fn append(file: Option<File>, parts: [Bytes; 2]) -> Result<File> {
    let written = fs::run_blocking(move || {
        let mut file = file.map_or_else(tempfile::tempfile, Ok)?;
        parts.iter().try_for_each(|part| file.write_all(part)).map(|()| file)
    });
    let directory = std::env::temp_dir;
    let written = written.await.map_err(|_| no_room())?;
    Ok(written
        .map_err(|error| while_doing(format_args!("keep a request's body in {}", directory().display()), error))?)
}

fn check_len(len: u64, max_bytes: u64) -> Result<()> {
    crate::body::check_len(len, usize::try_from(max_bytes).unwrap_or(usize::MAX))
}

fn no_room() -> Error {
    let message = "the server has no room for this request's body; try again later";
    Error::new(StatusCode::SERVICE_UNAVAILABLE, message).retry_after(Duration::from_secs(1))
}
