//! Child processes. A [`Command`] from the standard library gives the program, arguments, environment and streams.
//!
//! Every child is reaped, whatever becomes of its [`Child`] or its loop. It starts with no signal blocked or ignored,
//! and with the descriptor limit that this process started with.

mod exit;
mod output;

use std::io;
use std::os::fd::OwnedFd;
use std::process::{Command, ExitStatus};
use std::rc::Rc;
use std::time::Duration;

use eddyline_driver::sys;
pub(crate) use eddyline_driver::sys::child::has_parent;
pub use eddyline_driver::sys::limits::raise_descriptor_limit;

use self::exit::ChildState;
pub use self::output::output;
use crate::channel::{Control, Limits};
use crate::error::while_doing;
use crate::event_loop::is_simulated;
use crate::net::{self, DescriptorSocket};
use crate::pipeline::{Builder, OwnedLink};
use crate::signal::Signal;
use crate::{Connection, Pipeline, task};

/// Starts `command` as a child of the current loop, which stays alive until the child has exited.
///
/// If the child's signals or descriptor limit have to be reset, as under [`Server::run`](crate::Server::run), this needs a
/// `fork`. That holds up the loop for a time that grows with the process's memory.
///
/// # Errors
///
/// If the program cannot be run, or the loop is a simulated one.
pub fn spawn(command: &mut Command) -> io::Result<Child> {
    start(command, None)
}

/// Like [`spawn`], with a channel for messages that can carry sockets. The child gets its end from [`parent`].
pub fn spawn_with_channel(command: &mut Command) -> io::Result<(Child, DescriptorSocket)> {
    let (near, far) = DescriptorSocket::pair()?;
    let channel = DescriptorSocket::new(near)?;
    Ok((start(command, Some(far))?, channel))
}

/// The channel to the process that started this one with [`spawn_with_channel`]. It ends when that process does.
///
/// Only the first call gets it; later ones, like calls in a process that has none, give `None`.
pub fn parent() -> io::Result<Option<DescriptorSocket>> {
    sys::child::take_parent().map(DescriptorSocket::new).transpose()
}

fn start(command: &mut Command, channel: Option<OwnedFd>) -> io::Result<Child> {
    let started = if is_simulated() {
        Err(io::Error::new(io::ErrorKind::Unsupported, "a simulated loop has no processes"))
    } else {
        sys::child::spawn(command, channel)
    };
    let child = started.and_then(|mut child| {
        let (stdin, stdout, stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let state = ChildState::watch(child)?;
        Ok(Child { stdin: stdin.map(Pipe::new), stdout: stdout.map(Pipe::new), stderr: stderr.map(Pipe::new), state })
    });
    child.map_err(|error| match command.get_current_dir() {
        Some(folder) => while_doing(format_args!("run {:?} in {folder:?}", command.get_program()), error),
        None => while_doing(format_args!("run {:?}", command.get_program()), error),
    })
}

/// A child process. Dropping this closes the pipes that are still in it, and lets the child run on.
///
/// The exit and the end of the output are separate events, in either order.
#[derive(Debug)]
pub struct Child {
    /// Its standard input, if that was set to [`Stdio::piped`](std::process::Stdio::piped).
    pub stdin: Option<Pipe>,
    /// Its standard output, likewise.
    pub stdout: Option<Pipe>,
    /// Its standard error, likewise.
    pub stderr: Option<Pipe>,
    state: Rc<ChildState>,
}

impl Child {
    /// The process id.
    pub fn id(&self) -> u32 {
        self.state.id()
    }

    /// Sends `signal` to the child, or to its whole process group if it leads one. Once the child has exited this does
    /// nothing, so it never hits a process that has reused the id.
    pub fn kill(&self, signal: Signal) -> io::Result<()> {
        self.state.kill(signal)
    }

    /// Kills the child if it is still running after `limit`, in place of any earlier limit.
    pub fn set_timeout(&self, limit: Duration) {
        self.state.set_timeout(limit);
    }

    /// Says whether the child keeps the loop running, as it does at first.
    pub fn keep_loop_alive(&self, keep: bool) {
        self.state.keep_loop_alive(keep);
    }

    /// Waits for the exit. A child that reads a piped input to its end exits only once that is closed or dropped.
    ///
    /// # Errors
    ///
    /// [`TimedOut`](io::ErrorKind::TimedOut), if [`set_timeout`](Self::set_timeout) killed it.
    pub fn wait(&self) -> impl Future<Output = io::Result<ExitStatus>> + use<> {
        self.state.clone().exit()
    }

    /// Calls `callback` with what [`wait`](Self::wait) gives.
    pub fn on_exit(&self, callback: impl FnOnce(io::Result<ExitStatus>) + 'static) {
        let exit = self.wait();
        task::spawn_background(async move { callback(exit.await) });
    }
}

/// This end of one of a child's streams. It converts to a descriptor, and so can be another command's stream.
#[derive(Debug)]
pub struct Pipe(OwnedFd);

impl Pipe {
    fn new(end: impl Into<OwnedFd>) -> Self {
        Self(end.into())
    }

    /// Makes it a channel with `pipeline`. Closing the channel of a child's input ends that input.
    pub fn attach(self, pipeline: Pipeline) -> Control {
        let channel = net::attach(self.0, pipeline);
        // A child may take its time before it reads on, and its death breaks the pipe.
        channel.set_limits(Limits { stall_timeout: Duration::MAX, ..Limits::default() });
        channel
    }

    /// Makes it an async [`Connection`] on top of `handlers`.
    pub async fn open<L: OwnedLink>(self, handlers: Builder<L>) -> io::Result<Connection<L>> {
        let (pipeline, connection) = handlers.into_connection();
        self.attach(pipeline);
        Ok(connection.await?)
    }
}

impl From<Pipe> for OwnedFd {
    fn from(pipe: Pipe) -> Self {
        pipe.0
    }
}
