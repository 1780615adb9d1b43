//! Calls on the process and its threads.
#![expect(unsafe_code, reason = "signal dispositions and the C allocator have no safe interface")]

use std::collections::BTreeMap;
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, Once, PoisonError};
use std::{io, mem, ptr};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::Socket;

/// Raises the soft limit on open descriptors as far as the hard limit allows, and returns it.
pub fn raise_descriptor_limit() -> io::Result<u64> {
    // Where the hard limit is "none", the kernel still refuses more than this.
    const CEILING: u64 = if cfg!(target_os = "linux") { 1 << 20 } else { 10_240 };
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let (current, wanted) = (current.unwrap_or(u64::MAX), maximum.unwrap_or(CEILING));
    if current < wanted {
        setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum })?;
    }
    Ok(current.max(wanted))
}

/// Has glibc give free pages back to the kernel. By itself it keeps all that lie below a block in use.
pub(crate) fn return_free_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it takes no pointer, and locks each arena that it walks.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Pins the calling thread to the `index`-th CPU that the process may use, wrapping round.
#[cfg(target_os = "linux")]
pub fn pin_thread(index: usize) -> io::Result<()> {
    use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
    use std::sync::OnceLock;

    // Read once, since a thread inherits the single CPU of a pinned thread that starts it.
    static ALLOWED: OnceLock<Vec<usize>> = OnceLock::new();
    let current = sched_getaffinity(None)?;
    let allowed = ALLOWED.get_or_init(|| (0..CpuSet::MAX_CPU).filter(|&cpu| current.is_set(cpu)).collect());
    let mut only = CpuSet::new();
    only.set(allowed[index % allowed.len()]);
    Ok(sched_setaffinity(None, &only)?)
}

/// Pins the calling thread to a CPU, which only Linux can do.
#[cfg(not(target_os = "linux"))]
pub fn pin_thread(_index: usize) -> io::Result<()> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "threads can be pinned only on Linux"))
}

/// Catches `signal` until the guard drops. The socket receives a byte on each delivery.
///
/// A signal may have any number of watchers. When its last guard drops, its earlier disposition applies again.
pub fn watch_signal(signal: i32) -> io::Result<(SignalGuard, Socket)> {
    if signal_hook_registry::FORBIDDEN.contains(&signal) {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, format!("signal {signal} cannot be watched")));
    }
    let (receiver, sender) = UnixStream::pair()?;
    sender.set_nonblocking(true)?;
    ignore_broken_pipes();

    let mut signals = SIGNALS.lock().unwrap_or_else(PoisonError::into_inner);
    let earlier = disposition(signal, None)?;
    // A full socket already holds deliveries that its reader has yet to see.
    let notify = move || _ = rustix::io::write(&sender, &[1]);
    // SAFETY: the action makes one `write` call, which is async-signal-safe, and cannot panic.
    let action = unsafe { signal_hook_registry::register(signal, notify) }?;
    let watched = signals.entry(signal).or_insert(Watched { guards: 0, set_aside: None });
    if watched.guards == 0 {
        // The registry installs its handler only once, so later first watchers put it back.
        disposition(signal, watched.set_aside.as_ref())?;
        watched.set_aside = Some(earlier);
    }
    watched.guards += 1;
    Ok((SignalGuard { signal, action }, Socket::Os(receiver.into())))
}

/// Keeps a signal caught. See [`watch_signal`].
#[derive(Debug)]
#[must_use = "the signal is watched only until the guard drops"]
pub struct SignalGuard {
    signal: i32,
    action: signal_hook_registry::SigId,
}

impl Drop for SignalGuard {
    fn drop(&mut self) {
        let mut signals = SIGNALS.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(watched) = signals.get_mut(&self.signal) {
            watched.guards -= 1;
            if watched.guards == 0 {
                watched.set_aside = disposition(self.signal, watched.set_aside.as_ref()).ok();
            }
        }
        signal_hook_registry::unregister(self.action);
    }
}

static SIGNALS: Mutex<BTreeMap<i32, Watched>> = Mutex::new(BTreeMap::new());

struct Watched {
    guards: usize,
    /// The disposition that is not in force: the earlier one while there are guards, the registry's when none.
    set_aside: Option<libc::sigaction>,
}

/// Stops SIGPIPE from killing the process, since `sendfile` and writes to pipes have no flag against it.
/// A Rust `main` has done so already; a host program in another language may not have.
pub(crate) fn ignore_broken_pipes() {
    static DONE: Once = Once::new();
    DONE.call_once(|| {
        if let Ok(mut action) = disposition(libc::SIGPIPE, None)
            && action.sa_sigaction == libc::SIG_DFL
        {
            action.sa_sigaction = libc::SIG_IGN;
            let _ = disposition(libc::SIGPIPE, Some(&action));
        }
    });
}

/// Returns a signal's disposition, and replaces it if given another.
fn disposition(signal: i32, replacement: Option<&libc::sigaction>) -> io::Result<libc::sigaction> {
    // SAFETY: all zeros is a valid `sigaction`, and both pointers are valid or null. Every replacement is either
    // `SIG_IGN` or a disposition that this signal had before.
    unsafe {
        let mut previous = mem::zeroed();
        match libc::sigaction(signal, replacement.map_or(ptr::null(), ptr::from_ref), &mut previous) {
            0 => Ok(previous),
            _ => Err(io::Error::last_os_error()),
        }
    }
}
