//! Choosing a driver.

use std::str::FromStr;
use std::sync::Once;
use std::{env, fmt, io};

use crate::readiness::ReadinessDriver;
use crate::{Driver, UringOptions};

const VARIABLE: &str = "EDDYLINE_DRIVER";

/// A way to do real I/O.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Backend {
    /// io_uring, on Linux 6.1 and later.
    Uring,
    /// epoll, or kqueue outside Linux.
    Epoll,
}

/// Opens a driver for the calling thread: `choice`, else the one that `EDDYLINE_DRIVER` names, else io_uring if it
/// works here and epoll if not. The reason for falling back is logged once in a process.
///
/// # Errors
///
/// A driver that was asked for by name and cannot start is an error, and so is an unknown name.
pub fn open(choice: Option<Backend>, options: &UringOptions) -> io::Result<Box<dyn Driver>> {
    let choice = match choice {
        None => from_environment()?,
        chosen => chosen,
    };
    match choice {
        Some(Backend::Uring) => open_uring(options),
        Some(Backend::Epoll) => Ok(Box::new(ReadinessDriver::new()?)),
        None => open_uring(options).or_else(|reason| {
            static LOGGED: Once = Once::new();
            LOGGED.call_once(|| tracing::info!(%reason, "using epoll in place of io_uring"));
            open(Some(Backend::Epoll), options)
        }),
    }
}

#[cfg(target_os = "linux")]
fn open_uring(options: &UringOptions) -> io::Result<Box<dyn Driver>> {
    Ok(Box::new(crate::uring::UringDriver::new(options.clone())?))
}

#[cfg(not(target_os = "linux"))]
fn open_uring(_: &UringOptions) -> io::Result<Box<dyn Driver>> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "io_uring exists only on Linux"))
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
