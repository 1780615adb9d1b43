//! Running a child to its end, with all three streams moving at once so that none can block the others.

use std::io;
use std::process::{Command, Output, Stdio};
use std::time::Duration;

use bytes::Bytes;
use futures_lite::FutureExt;
use futures_lite::future::try_zip;

use super::exit::timed_out;
use super::{Child, Pipe, spawn};
use crate::channel::Control;
use crate::pipeline::{Input, Stream};
use crate::signal::Signal;
use crate::{Application, Channel, Error, Pipeline, time};

/// The most that [`output`] keeps of each stream.
const MAX_OUTPUT_BYTES: usize = 256 << 20;

/// Runs `command` with `input` as its standard input, and collects its status and both outputs.
///
/// The child is killed if it exceeds `timeout` or 256 MiB on a stream, which are errors, or if this future is
/// dropped. A status other than success is no error, and neither is input that the child leaves unread.
pub async fn output(command: &mut Command, input: impl Into<Bytes>, timeout: Duration) -> io::Result<Output> {
    let mut child = spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()))?;
    let feeding = child.stdin.take().map(|stdin| stdin.attach(Pipeline::new().finish(WriteAndClose(input.into()))));
    let mut running = KillOnDrop { child, feeding };
    let outputs = try_zip(collect(running.child.stdout.take()), collect(running.child.stderr.take()));
    // The timeout covers the pipes too, since a grandchild may hold them open.
    let expired = async {
        time::sleep(timeout).await;
        Err(timed_out(timeout))
    };
    let ((stdout, stderr), status) = try_zip(outputs, running.child.wait()).or(expired).await?;
    Ok(Output { status, stdout, stderr })
}

struct KillOnDrop {
    child: Child,
    feeding: Option<Control>,
}

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        _ = self.child.kill(Signal::KILL);
        self.feeding.iter().for_each(|stdin| stdin.abort(Error::Closed));
    }
}

/// Writes its bytes and closes.
struct WriteAndClose(Bytes);

impl Application<Stream> for WriteAndClose {
    fn opened(&mut self, channel: &mut Channel<'_, Stream>) {
        channel.write(std::mem::take(&mut self.0));
        channel.close();
    }

    fn read(&mut self, _: Input<'_>, _: &mut Channel<'_, Stream>) {}
}

async fn collect(pipe: Option<Pipe>) -> io::Result<Vec<u8>> {
    let mut collected = Vec::new();
    let Some(pipe) = pipe else { return Ok(collected) };
    let mut stream = pipe.open(Pipeline::new()).await?;
    while let Some(bytes) = stream.read().await? {
        if collected.len() + bytes.len() > MAX_OUTPUT_BYTES {
            let advice = "use `process::spawn` to stream it";
            let message = format!("the child was killed for writing more than {MAX_OUTPUT_BYTES} bytes; {advice}");
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
        }
        collected.extend_from_slice(&bytes);
    }
    Ok(collected)
}
