//! Everything that eddyline asks of the operating system, apart from the pollers themselves.
//!
//! The files here hold what all Unix systems share. What differs is in `linux` and `macos`, which export the same
//! names; the rest of the code knows the one in use as `platform`.
//!
//! This module serves the `eddyline` crate, which re-exports what programs need. It may change in any release.

pub mod child;
pub mod datagram;
pub mod disk;
pub mod errors;
pub mod fatal_signal;
pub mod inherited;
pub mod limits;
pub mod memory_limit;
pub mod net;
pub mod notify;
pub mod passing;
pub mod signal;
pub mod stream;
pub mod thread;

/// The parts of the macOS code that use nothing of macOS's own, so that their tests run on Linux too.
#[cfg(all(test, target_os = "linux"))]
mod macos {
    mod append;
    mod partial;
    mod passing;
}
#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
#[cfg_attr(not(target_os = "linux"), path = "macos/mod.rs")]
pub(crate) mod platform;

pub use platform::memory::release_free_memory;
