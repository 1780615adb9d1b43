//! Choosing a driver.

use std::str::FromStr;
use std::sync::Once;
use std::time::Duration;
use std::{env, fmt, io};

use crate::readiness::ReadinessDriver;
use crate::{Driver, uring};

const VARIABLE: &str = "EDDYLINE_DRIVER";

/// A way to do real I/O.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Backend {
    /// io_uring, on Linux 6.1 and later.
    Uring,
    /// epoll, or kqueue outside Linux.
    Epoll,
}

/// Settings for one io_uring driver. None of them limits how many sockets it can serve.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UringOptions {
    /// The size of the submission queue; 512 by default. It is halved for as long as locked memory is short.
    pub ring_entries: u32,
    /// The most receive buffers that the sockets share: a power of two up to 32,768; 256 by default.
    pub buffer_count: u16,
    /// The size of each; 64 KiB by default. Pages become resident only as they are used.
    pub buffer_bytes: u32,
    /// Has a kernel thread poll for submissions, and sleep after this long without one. It spends a core to save
    /// system calls, and receive buffers stay resident after a burst. Off by default.
    pub sqpoll: Option<Duration>,
    /// Whether to use multishot receives where the kernel can cap them (Linux 6.17) and SQPOLL is off. On by default.
    pub multishot_receive: bool,
}

impl Default for UringOptions {
    fn default() -> Self {
        Self { ring_entries: 512, buffer_count: 256, buffer_bytes: 64 << 10, sqpoll: None, multishot_receive: true }
    }
}

/// Opens a driver for the calling thread: `choice`, else the one that `EDDYLINE_DRIVER` names, else io_uring if it
/// works here and epoll if not. The reason for falling back is logged as a warning, once in a process.
///
/// # Errors
///
/// A driver that was asked for by name and cannot start is an error, and so is an unknown name.
pub fn open(choice: Option<Backend>, options: &UringOptions) -> io::Result<Box<dyn Driver>> {
    crate::sys::datagram::note_driver_opened();
    let choice = match choice {
        None => from_environment()?,
        chosen => chosen,
    };
    match choice {
        Some(Backend::Uring) => uring::open(options),
        Some(Backend::Epoll) => Ok(Box::new(ReadinessDriver::new()?)),
        None => uring::open(options).or_else(|reason| {
            static LOGGED: Once = Once::new();
            LOGGED.call_once(|| tracing::warn!(%reason, "using epoll in place of io_uring"));
            open(Some(Backend::Epoll), options)
        }),
    }
}

fn from_environment() -> io::Result<Option<Backend>> {
    let Some(name) = env::var_os(VARIABLE).filter(|name| !name.is_empty()) else { return Ok(None) };
    let backend = name.to_string_lossy().parse();
    backend.map(Some).map_err(|error: io::Error| io::Error::new(error.kind(), format!("{VARIABLE}: {error}")))
}

impl FromStr for Backend {
    type Err = io::Error;

    fn from_str(name: &str) -> io::Result<Self> {
        match name.trim().to_ascii_lowercase().as_str() {
            "uring" => Ok(Self::Uring),
            "epoll" => Ok(Self::Epoll),
            _ => Err(io::Error::new(
                io::ErrorKind::InvalidInput,
                format!("unknown driver {name:?}; use `uring` or `epoll`"),
            )),
        }
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Uring => "uring",
            Self::Epoll => "epoll",
        })
    }
}
