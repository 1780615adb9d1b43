//! Standard input and output as a channel, whether they are pipes, terminals or files.
//!
//! Two threads copy between them and a socket. A file cannot be polled, and making a pipe or a terminal non-blocking
//! would break `println!` and every other process that shares it.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::channel::{Backpressure, Control, Limits};
use crate::{Pipeline, net, task};

/// Opens a channel on the current loop that reads standard input and writes standard output.
///
/// It reads no faster than its output is taken, and waits for a slow reader as long as it takes. Everything that was
/// written before it closed is out before the loop ends.
///
/// ```no_run
/// use eddyline::codec::Lines;
/// use eddyline::{EventLoop, Pipeline, stdio};
///
/// let event_loop = EventLoop::new()?;
/// let shout = Pipeline::new().then(Lines::new()).handle(|line, channel| channel.write(line.to_uppercase()));
/// event_loop.enter(|| stdio::open(shout))?;
/// event_loop.run()?;
/// # std::io::Result::Ok(())
/// ```
///
/// # Errors
///
/// It can be opened once in a process, since input is read ahead and cannot be put back.
pub fn open(pipeline: Pipeline) -> io::Result<Control> {
    static OPENED: AtomicBool = AtomicBool::new(false);
    if OPENED.swap(true, Ordering::Relaxed) {
        return Err(io::Error::new(io::ErrorKind::ResourceBusy, "standard input has been opened before"));
    }
    let (near, far) = UnixStream::pair()?;
    let (far, (copying, copied)) = (Arc::new(far), async_channel::bounded::<()>(1));
    let (input, output) = (far.clone(), far.clone());
    thread::Builder::new().name("eddyline-stdin".to_owned()).spawn(move || {
        copy(io::stdin(), &*input, "read standard input");
        _ = input.shutdown(Shutdown::Write);
    })?;
    let thread = thread::Builder::new().name("eddyline-stdout".to_owned()).spawn(move || {
        copy(&*output, io::stdout(), "write standard output");
        _ = output.shutdown(Shutdown::Both);
        drop(copying);
    })?;

    let channel = net::attach(near, pipeline);
    channel.set_backpressure(Backpressure::PauseReading);
    channel.set_limits(Limits { stall_timeout: Duration::MAX, ..Limits::default() });
    let writer = Writer { socket: far, thread: Some(thread) };
    channel.on_closed(move || {
        task::spawn_finishing(async move {
            _ = copied.recv().await;
            drop(writer);
        });
    });
    Ok(channel)
}

/// Waits for the output thread, which takes no time unless the loop is being dropped.
struct Writer {
    socket: Arc<UnixStream>,
    thread: Option<JoinHandle<()>>,
}

impl Drop for Writer {
    fn drop(&mut self) {
        _ = self.socket.shutdown(Shutdown::Both);
        _ = self.thread.take().map(JoinHandle::join);
    }
}

/// Unlike `io::copy`, it flushes what has no line ending, such as a prompt.
fn copy(mut from: impl Read, mut to: impl Write, action: &str) {
    let mut buffer = vec![0; 64 << 10];
    let error = loop {
        match from.read(&mut buffer).and_then(|len| to.write_all(&buffer[..len]).and(to.flush()).map(|()| len)) {
            Ok(0) => return,
            Err(error) if error.kind() != io::ErrorKind::Interrupted => break error,
            _ => {}
        }
    };
    if !matches!(error.kind(), io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset) {
        tracing::error!(%error, "cannot {action}");
    }
}
