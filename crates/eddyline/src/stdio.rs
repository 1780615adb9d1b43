//! Standard input and output as a channel, whether they are pipes, terminals or files.
//!
//! Two threads copy between them and a socket. A file cannot be polled, and making a pipe or a terminal non-blocking
//! would break `println!` and every other process that shares it.

use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::ops::Deref;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use eddyline_driver::Interest;
use eddyline_driver::sys::net::LocalStream;
use eddyline_driver::sys::stream::wait_until_ready;

use crate::channel::{Backpressure, Control, Limits};
use crate::error::while_doing;
use crate::{Error, Pipeline, net, task};

/// Opens a channel on the current loop that reads standard input and writes standard output.
///
/// It reads no faster than its output is taken, and waits for a slow reader as long as it takes. Everything that was
/// written before it closed is out before the loop ends. A failure to read or write fails the channel.
///
/// ```no_run
/// use eddyline::codec::Lines;
/// use eddyline::{EventLoop, Pipeline, stdio};
///
/// let shout = Pipeline::new().then(Lines::new()).handle(|line, channel| channel.write(line.to_uppercase()));
/// EventLoop::new()?.block_on(async { stdio::attach(shout)?.finished().await })??;
/// # std::io::Result::Ok(())
/// ```
///
/// # Errors
///
/// It can be opened once in a process, since input is read ahead and cannot be put back.
pub fn attach(pipeline: Pipeline) -> io::Result<Stdio> {
    static OPENED: AtomicBool = AtomicBool::new(false);
    if OPENED.swap(true, Ordering::Relaxed) {
        return Err(io::Error::new(ErrorKind::ResourceBusy, "standard input has been opened before"));
    }
    let (near, far) = LocalStream::pair()?;
    let (far, (copying, copied)) = (Arc::new(far), async_channel::bounded::<()>(1));
    let (output_failure, (report, reports)) = (Arc::<OnceLock<Error>>::default(), async_channel::bounded(2));

    // After a failure the socket stays open, or the channel could take that for an orderly end.
    let (input, report_input) = (far.clone(), report.clone());
    thread::Builder::new().name("eddyline-stdin".to_owned()).spawn(move || {
        match copy(io::stdin(), &*input, "read standard input") {
            Ok(()) => _ = input.shutdown(Shutdown::Write),
            Err(error) => _ = report_input.try_send(Failure::Input(error)),
        }
    })?;
    let (output, failure) = (far.clone(), output_failure.clone());
    let thread = thread::Builder::new().name("eddyline-stdout".to_owned()).spawn(move || {
        match copy(&*output, io::stdout(), "write standard output") {
            Ok(()) => _ = output.shutdown(Shutdown::Both),
            Err(error) => _ = report.try_send(Failure::Output(failure.get_or_init(|| error).clone())),
        }
        drop(copying);
    })?;

    let channel = net::attach(near, pipeline);
    channel.set_backpressure(Backpressure::PauseReading);
    channel.set_limits(Limits { stall_timeout: Duration::MAX, ..Limits::default() });
    let stdio = Stdio { channel: channel.clone(), copied: copied.clone(), output_failure };
    let writer = Writer { socket: far, thread: Some(thread) };
    channel.on_closed(move || {
        task::spawn_finishing(async move {
            _ = copied.recv().await;
            drop(writer);
        });
    });
    task::spawn_background(async move {
        while let Ok(failure) = reports.recv().await {
            match failure {
                Failure::Input(error) => channel.fail(error),
                Failure::Output(error) => channel.abort(error),
            }
        }
    });
    Ok(stdio)
}

/// The channel on standard input and output. It derefs to its [`Control`], and goes on if this is dropped.
#[derive(Debug)]
pub struct Stdio {
    channel: Control,
    /// Closes when the output thread ends.
    copied: async_channel::Receiver<()>,
    /// The last writes may fail after the channel has closed.
    output_failure: Arc<OnceLock<Error>>,
}

impl Stdio {
    /// Waits until the channel has closed and all of its output has been written.
    ///
    /// # Errors
    ///
    /// If the channel failed or output was lost, as on a full disk. A reader that leaves early, as `head` does, is no
    /// error.
    pub async fn finished(self) -> io::Result<()> {
        let closed = self.channel.closed().await;
        _ = self.copied.recv().await;
        let outcome = self.output_failure.get().cloned().map_or(closed, Err);
        outcome.map_err(io::Error::from).or_else(forgive_hang_up)
    }
}

impl Deref for Stdio {
    type Target = Control;

    fn deref(&self) -> &Control {
        &self.channel
    }
}

enum Failure {
    Input(Error),
    Output(Error),
}

/// Waits for the output thread, which takes no time unless the loop is being dropped.
struct Writer {
    socket: Arc<LocalStream>,
    thread: Option<JoinHandle<()>>,
}

impl Drop for Writer {
    fn drop(&mut self) {
        _ = self.socket.shutdown(Shutdown::Both);
        _ = self.thread.take().map(JoinHandle::join);
    }
}

fn copy(from: impl Read + AsFd, to: impl Write + AsFd, action: &str) -> Result<(), Error> {
    let outcome = copy_promptly(from, to).or_else(forgive_hang_up);
    let outcome = outcome.map_err(|error| while_doing(action, error).into());
    outcome.inspect_err(|error| tracing::error!(%error, "a standard stream failed"))
}

/// Unlike `io::copy`, it flushes what has no line ending, such as a prompt.
fn copy_promptly(mut from: impl Read + AsFd, mut to: impl Write + AsFd) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    while let len @ 1.. = when_ready(&mut from, Interest::Read, |from| from.read(&mut buffer))? {
        let mut rest = &buffer[..len];
        while !rest.is_empty() {
            match when_ready(&mut to, Interest::Write, |to| to.write(rest))? {
                0 => return Err(ErrorKind::WriteZero.into()),
                written => rest = &rest[written..],
            }
        }
        when_ready(&mut to, Interest::Write, Write::flush)?;
    }
    Ok(())
}

/// Blocks even on a descriptor that another process has made non-blocking.
fn when_ready<S: AsFd, T>(
    stream: &mut S,
    interest: Interest,
    mut attempt: impl FnMut(&mut S) -> io::Result<T>,
) -> io::Result<T> {
    loop {
        match attempt(stream) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => wait_until_ready(stream, interest)?,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            outcome => return outcome,
        }
    }
}

fn forgive_hang_up(error: io::Error) -> io::Result<()> {
    if matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset) { Ok(()) } else { Err(error) }
}
