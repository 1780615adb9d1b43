//! Catching signals, for as long as somebody watches them.
//!
//! The handler is our own because `signal-hook-registry`, which tokio uses, cannot give a signal its default action
//! back. The two get along: each calls the handler that it replaced, and ours is removed only while it is on top.
#![expect(unsafe_code, reason = "signal dispositions have no safe interface")]

use std::ffi::{c_int, c_void};
use std::os::unix::net::UnixStream;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicPtr, AtomicUsize};
use std::sync::{Arc, Mutex, Once, PoisonError};
use std::{io, mem, ptr, thread};

pub use libc::{SIGHUP, SIGINT, SIGKILL, SIGTERM, SIGUSR1, SIGUSR2};

/// The highest signal number on any system. Numbers that this one does not have are refused, harmlessly.
pub(super) const LAST_SIGNAL: i32 = 64;
/// These cannot be caught, or would come again as soon as the handler returned.
const UNWATCHABLE: [i32; 5] = [libc::SIGKILL, libc::SIGSTOP, libc::SIGILL, libc::SIGFPE, libc::SIGSEGV];

/// For each signal, its [`Watchers`] while our handler is installed, and null otherwise. The handler can take no lock,
/// so a change makes a new copy, and frees the old one once [`RUNNING_HANDLERS`] has been zero.
static WATCHERS: [AtomicPtr<Watchers>; LAST_SIGNAL as usize + 1] = [const { AtomicPtr::new(ptr::null_mut()) }; _];
static RUNNING_HANDLERS: AtomicUsize = AtomicUsize::new(0);
/// Held by whoever changes [`WATCHERS`].
static CHANGING: Mutex<()> = Mutex::new(());

#[derive(Clone)]
struct Watchers {
    sockets: Vec<Arc<UnixStream>>,
    /// The disposition that our handler replaced.
    replaced: libc::sigaction,
}

/// Catches `signal` until the guard drops. The socket receives a byte on each delivery.
///
/// A signal may have any number of watchers. When its last guard drops, its earlier disposition applies again, unless
/// other code has installed a handler meanwhile.
pub fn watch_signal(signal: i32) -> io::Result<(SignalGuard, UnixStream)> {
    if UNWATCHABLE.contains(&signal) || !(1..=LAST_SIGNAL).contains(&signal) {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, format!("signal {signal} cannot be watched")));
    }
    let (receiver, sender) = UnixStream::pair()?;
    sender.set_nonblocking(true)?;
    let sender = Arc::new(sender);
    ignore_broken_pipes();

    let _changing = CHANGING.lock().unwrap_or_else(PoisonError::into_inner);
    let (current, known) = (disposition(signal, None)?, watchers(signal));
    // A handler that was installed over ours calls ours, so installing ours again would make a cycle.
    let is_installed = known.is_some() && is_handler(&current);
    let mut watchers = known.unwrap_or(Watchers { sockets: Vec::new(), replaced: current });
    watchers.sockets.push(Arc::clone(&sender));
    if is_installed {
        set_watchers(signal, Some(watchers));
    } else {
        set_watchers(signal, Some(Watchers { replaced: current, ..watchers }));
        let ours =
            libc::sigaction { sa_sigaction: our_handler(), sa_flags: libc::SA_SIGINFO | libc::SA_RESTART, ..current };
        disposition(signal, Some(&ours)).inspect_err(|_| set_watchers(signal, None))?;
    }
    Ok((SignalGuard { signal, sender }, receiver))
}

/// Keeps a signal caught. See [`watch_signal`].
#[derive(Debug)]
#[must_use = "the signal is watched only until the guard drops"]
pub struct SignalGuard {
    signal: i32,
    sender: Arc<UnixStream>,
}

impl Drop for SignalGuard {
    fn drop(&mut self) {
        let _changing = CHANGING.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(mut watchers) = watchers(self.signal) else { return };
        watchers.sockets.retain(|socket| !Arc::ptr_eq(socket, &self.sender));
        let is_on_top = disposition(self.signal, None).is_ok_and(|current| current.sa_sigaction == our_handler());
        if watchers.sockets.is_empty() && is_on_top {
            let _ = disposition(self.signal, Some(&watchers.replaced));
            set_watchers(self.signal, None);
        } else {
            set_watchers(self.signal, Some(watchers));
        }
    }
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

/// The caller holds [`CHANGING`].
fn watchers(signal: i32) -> Option<Watchers> {
    // SAFETY: the pointer is null or a box's, which only a holder of `CHANGING` frees.
    unsafe { WATCHERS[signal as usize].load(SeqCst).as_ref() }.cloned()
}

/// The caller holds [`CHANGING`].
fn set_watchers(signal: i32, watchers: Option<Watchers>) {
    let new = watchers.map_or(ptr::null_mut(), |watchers| Box::into_raw(Box::new(watchers)));
    let old = WATCHERS[signal as usize].swap(new, SeqCst);
    while RUNNING_HANDLERS.load(SeqCst) > 0 {
        thread::yield_now();
    }
    if !old.is_null() {
        // SAFETY: the pointer is a box's. Handlers that loaded it have finished, and later ones load the new one.
        drop(unsafe { Box::from_raw(old) });
    }
}

type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

fn our_handler() -> libc::sighandler_t {
    handle as Handler as libc::sighandler_t
}

fn is_handler(action: &libc::sigaction) -> bool {
    !matches!(action.sa_sigaction, libc::SIG_DFL | libc::SIG_IGN)
}

/// It uses only atomics and `write`, which are async-signal-safe.
extern "C" fn handle(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    let interrupted_errno = errno::errno();
    RUNNING_HANDLERS.fetch_add(1, SeqCst);
    // SAFETY: the pointer is null or a box's, which is not freed while this handler is counted as running.
    let watchers = WATCHERS.get(signal as usize).and_then(|watchers| unsafe { watchers.load(SeqCst).as_ref() });
    for socket in watchers.iter().flat_map(|watchers| &watchers.sockets) {
        // A full socket already holds deliveries that its reader has yet to see.
        let _ = rustix::io::write(socket, &[1]);
    }
    let replaced = watchers.map(|watchers| watchers.replaced).filter(is_handler);
    RUNNING_HANDLERS.fetch_sub(1, SeqCst);
    if let Some(libc::sigaction { sa_sigaction, sa_flags, .. }) = replaced {
        // SAFETY: the address was installed as this signal's handler, and its flags say which signature it has.
        unsafe {
            if sa_flags & libc::SA_SIGINFO == 0 {
                mem::transmute::<libc::sighandler_t, extern "C" fn(c_int)>(sa_sigaction)(signal);
            } else {
                mem::transmute::<libc::sighandler_t, Handler>(sa_sigaction)(signal, info, context);
            }
        }
    }
    errno::set_errno(interrupted_errno);
}

/// Returns a signal's disposition, and replaces it if given another.
pub(super) fn disposition(signal: i32, replacement: Option<&libc::sigaction>) -> io::Result<libc::sigaction> {
    // SAFETY: all zeros is a valid `sigaction`, and both pointers are valid or null. Every replacement is a
    // handler of this crate, `SIG_IGN` or a disposition that this signal had before.
    unsafe {
        let mut previous = mem::zeroed();
        match libc::sigaction(signal, replacement.map_or(ptr::null(), ptr::from_ref), &mut previous) {
            0 => Ok(previous),
            _ => Err(io::Error::last_os_error()),
        }
    }
}
