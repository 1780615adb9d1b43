//! Moving bytes between one stream and its channel.

use std::future::{pending, poll_fn};
use std::task::Poll;

use bytes::Bytes;
use eddyline::channel::OutputState;
use eddyline::memory::pool;
use eddyline::net::ChildChannel;
use eddyline::{Error, time};
use futures_lite::FutureExt;

use crate::connection::{FAILED, NO_ERROR};
use crate::raw::{ReadEnd, StreamId};
use crate::{Connection, QuicError};

/// The most that a channel is given at once.
const READ_BYTES: usize = 64 << 10;

/// Runs until the channel has closed or the stream has failed, and then ends whichever is left.
pub(crate) async fn run(connection: &Connection, id: StreamId, child: &ChildChannel) {
    let (streams, channel) = (connection.streams(), child.control());
    let mut has_finished = false;
    let sending = async {
        send(connection, id, child).await?;
        streams.finish(id);
        has_finished = true;
        channel.closed().await
    };
    // After a close in good order, of either channel, there may still be bytes to move.
    let aborted = async {
        match channel.closed().await {
            Err(error) if channel.output_state() == OutputState::Aborted => Err(error),
            _ => pending().await,
        }
    };
    let disconnected = poll_fn(|context| {
        connection.watch(id, context.waker());
        match streams.ending() {
            Some(ending) if !ending.is_close_with(NO_ERROR) => Poll::Ready(Err(ending.into())),
            _ => Poll::Pending,
        }
    });
    let outcome = receive(connection, id, child).or(sending).or(aborted).or(disconnected).await;
    if let Err(error) = outcome {
        // A peer that has all of the output does no harm by leaving while the channel lingers.
        if channel.output_state() == OutputState::Finished && channel.is_closing() {
            child.end_input();
            _ = channel.closed().await;
        }
        channel.abort(error);
    }
    streams.stop(id, NO_ERROR);
    if !has_finished {
        streams.reset(id, FAILED);
    }
}

/// Ends only with an error.
async fn receive(connection: &Connection, id: StreamId, child: &ChildChannel) -> Result<(), Error> {
    let streams = connection.streams();
    loop {
        let mut buffer = Vec::new();
        let read = poll_fn(|context| match streams.read(id, &mut buffer, READ_BYTES) {
            ReadEnd::Reset(code) => Poll::Ready(Err(QuicError::StreamReset(code))),
            ReadEnd::Blocked if buffer.is_empty() => {
                connection.watch(id, context.waker());
                streams.ending().map_or(Poll::Pending, |ending| Poll::Ready(Err(ending)))
            }
            end => Poll::Ready(Ok(end)),
        });
        let end = read.await?;
        let _paused = (end != ReadEnd::Finished).then(|| streams.pause());
        child.give_input(pool::share(buffer)).await;
        if end == ReadEnd::Finished {
            child.end_input();
            return pending().await;
        }
    }
}

/// Writes the channel's output, to its end.
async fn send(connection: &Connection, id: StreamId, child: &ChildChannel) -> Result<(), Error> {
    while let Some(mut bytes) = child.take_output().await? {
        connection.streams().write(id, &mut bytes)?;
        while !bytes.is_empty() {
            let timeout = child.control().limits().stall_timeout;
            time::timeout(timeout, write_some(connection, id, &mut bytes))
                .await
                .map_err(|_| Error::Stalled(timeout))??;
        }
    }
    Ok(())
}

async fn write_some(connection: &Connection, id: StreamId, bytes: &mut Bytes) -> Result<(), QuicError> {
    let len = bytes.len();
    poll_fn(|context| {
        connection.watch(id, context.waker());
        connection.streams().write(id, bytes)?;
        if bytes.len() < len { Poll::Ready(Ok(())) } else { Poll::Pending }
    })
    .await
}
