//! Child processes: what one is given just before `exec`, how it finds its channel afterwards, and signalling it.
#![expect(unsafe_code, reason = "a hook between fork and exec, and an inherited descriptor, have no safe interface")]

use std::ffi::OsStr;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::{Arc, LazyLock, Mutex};
use std::{env, io, mem, ptr};

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Pid, Signal, getpgid, kill_process, kill_process_group};

use super::limits::{descriptor_limit_was_raised, restore_descriptor_limit};
pub use super::platform::child::ExitNotice;
use super::signal::LAST_SIGNAL;

/// `DESCRIPTOR:INODE`. Grandchildren inherit the variable but not the socket, and the inode tells them so.
const PARENT_VARIABLE: &str = "EDDYLINE_PARENT";

/// `Some` if this process was given a channel, which is inside until it is taken.
static PARENT: LazyLock<Option<Mutex<Option<OwnedFd>>>> = LazyLock::new(|| Some(Mutex::new(Some(adopt_parent()?))));

/// Starts `command` with no signal blocked or ignored, and with the descriptor limit that this process started
/// with. The child gets `channel` from [`take_parent`].
pub fn spawn(command: &mut Command, channel: Option<OwnedFd>) -> io::Result<Child> {
    // Claiming this process's own channel and listeners keeps the child from inheriting them.
    LazyLock::force(&PARENT);
    super::inherited::adopt();
    // A hook means a real fork, which copies the page tables and so stalls the loop of a large process.
    if channel.is_none() && !has_signals_to_reset() && !descriptor_limit_was_raised() {
        return command.spawn();
    }
    if let Some(channel) = &channel {
        command.env(PARENT_VARIABLE, format!("{}:{}", channel.as_raw_fd(), rustix::fs::fstat(channel)?.st_ino));
    }
    // The hook stays in `command`, which may be used again, so it must not keep the socket.
    let channel = channel.map(Arc::new);
    let inherited = channel.as_ref().map(Arc::downgrade).unwrap_or_default();
    let hook = move || {
        reset_signals();
        restore_descriptor_limit()?;
        inherited.upgrade().map_or(Ok(()), |channel| Ok(fcntl_setfd(&*channel, FdFlags::empty())?))
    };
    // SAFETY: the hook makes only async-signal-safe calls and atomic operations. It frees nothing, since `channel`
    // outlives the fork.
    unsafe { command.pre_exec(hook) }.spawn()
}

/// Sets the name that a child sees as its first argument, and that `ps` shows.
pub fn set_program_name(command: &mut Command, name: &OsStr) {
    command.arg0(name);
}

/// Sends `signal` to a child that has not been reaped, and to its whole process group if it leads one.
pub fn kill(child: &Child, signal: i32) -> io::Result<()> {
    let unknown = || io::Error::new(io::ErrorKind::InvalidInput, format!("signal {signal} cannot be sent"));
    let (id, signal) = (Pid::from_child(child), Signal::from_named_raw(signal).ok_or_else(unknown)?);
    Ok(if getpgid(Some(id)) == Ok(id) { kill_process_group(id, signal) } else { kill_process(id, signal) }?)
}

/// Whether this thread blocks or ignores any signal. SIGPIPE, which the standard library resets, may be ignored.
fn has_signals_to_reset() -> bool {
    // SAFETY: all zeros is a valid set and a valid action, and with null for the new value these calls only read.
    unsafe {
        let mut blocked = mem::zeroed();
        libc::pthread_sigmask(libc::SIG_BLOCK, ptr::null(), &mut blocked);
        (1..=LAST_SIGNAL).any(|signal| {
            let mut action: libc::sigaction = mem::zeroed();
            libc::sigaction(signal, ptr::null(), &mut action);
            libc::sigismember(&blocked, signal) == 1
                || (action.sa_sigaction == libc::SIG_IGN && signal != libc::SIGPIPE)
        })
    }
}

/// Blocked and ignored signals would outlast `exec`, and leave the child deaf to them.
fn reset_signals() {
    // SAFETY: these calls are async-signal-safe, and `sigemptyset` initialises the set before it is read.
    unsafe {
        for signal in 1..=LAST_SIGNAL {
            libc::signal(signal, libc::SIG_DFL);
        }
        let mut none = mem::zeroed();
        libc::sigemptyset(&mut none);
        libc::sigprocmask(libc::SIG_SETMASK, &none, ptr::null_mut());
    }
}

/// Whether this process was started with a channel.
pub fn has_parent() -> bool {
    PARENT.is_some()
}

/// The channel that this process was started with, for the first caller.
pub fn take_parent() -> Option<OwnedFd> {
    PARENT.as_ref()?.lock().ok()?.take()
}

fn adopt_parent() -> Option<OwnedFd> {
    let variable = env::var(PARENT_VARIABLE).ok()?;
    let (descriptor, inode) = variable.split_once(':')?;
    let (descriptor, inode): (RawFd, libc::ino_t) = (descriptor.parse().ok()?, inode.parse().ok()?);
    // SAFETY: all zeros is a valid `stat`, and `fstat` takes any number. If that is the very socket that the parent
    // left open for this purpose, nothing else in the process owns it, and this function runs only once.
    let channel = unsafe {
        let mut status: libc::stat = mem::zeroed();
        let is_socket = libc::fstat(descriptor, &mut status) == 0 && status.st_mode & libc::S_IFMT == libc::S_IFSOCK;
        (is_socket && status.st_ino == inode).then(|| OwnedFd::from_raw_fd(descriptor))?
    };
    fcntl_setfd(&channel, FdFlags::CLOEXEC).ok()?;
    Some(channel)
}
