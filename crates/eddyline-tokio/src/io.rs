//! A connection as tokio's `AsyncRead` and `AsyncWrite`.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::{fmt, io};

use bytes::{Buf, Bytes};
use eddyline::pipeline::{Stream, to_shared};
use eddyline::{Connection, Error};
use futures_lite::FutureExt;
use futures_lite::future::BoxedLocal;
use tokio::io::{AsyncBufRead, AsyncRead, AsyncWrite, ReadBuf};

/// The most that one write takes, so that a huge slice waits for the peer rather than being copied whole.
const MAX_WRITE_BYTES: usize = 256 << 10;

type Waiting = Option<BoxedLocal<Result<(), Error>>>;

/// A connection as tokio's [`AsyncRead`], [`AsyncBufRead`] and [`AsyncWrite`]. It stays on its loop.
///
/// Writes leave at the end of the turn without a flush; a flush waits until the kernel has them.
pub struct Io {
    connection: Connection<Stream>,
    unread: Bytes,
    room: Waiting,
    flush: Waiting,
    has_unflushed: bool,
}

impl Io {
    /// Wraps a connection, which may have handlers such as TLS below it.
    pub fn new(connection: Connection<Stream>) -> Self {
        Self { connection, unread: Bytes::new(), room: None, flush: None, has_unflushed: false }
    }

    /// The connection, for its addresses and controls.
    pub fn connection(&self) -> &Connection<Stream> {
        &self.connection
    }
}

impl fmt::Debug for Io {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Io").field(&self.connection.id()).finish()
    }
}

fn poll_waiting(waiting: &mut Waiting, context: &mut Context<'_>) -> Poll<io::Result<()>> {
    let outcome = ready!(waiting.as_mut().map_or(Poll::Ready(Ok(())), |future| future.poll(context)));
    *waiting = None;
    Poll::Ready(Ok(outcome?))
}

impl AsyncBufRead for Io {
    fn poll_fill_buf(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<&[u8]>> {
        let this = self.get_mut();
        if this.unread.is_empty() {
            this.unread = ready!(this.connection.poll_read(context))?.unwrap_or_default();
        }
        Poll::Ready(Ok(&this.unread))
    }

    fn consume(mut self: Pin<&mut Self>, len: usize) {
        self.unread.advance(len);
        if self.unread.is_empty() {
            // Lets go of the memory, which an idle connection would otherwise hold.
            self.unread = Bytes::new();
        }
    }
}

impl AsyncRead for Io {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let unread = ready!(self.as_mut().poll_fill_buf(context))?;
        let len = unread.len().min(buffer.remaining());
        buffer.put_slice(&unread[..len]);
        self.consume(len);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Io {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let handle = self.connection.handle();
        if !handle.is_writable() && self.room.is_none() {
            let control = handle.control().clone();
            self.room = Some(Box::pin(async move { control.writable().await }));
        }
        ready!(poll_waiting(&mut self.room, context))?;
        let bytes = &bytes[..bytes.len().min(MAX_WRITE_BYTES)];
        handle.write(to_shared(bytes)).map_err(Error::from)?;
        self.has_unflushed = true;
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if std::mem::take(&mut self.has_unflushed) {
            self.flush = Some(Box::pin(self.connection.flushed()));
        }
        poll_waiting(&mut self.flush, context)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.connection.close_output();
        self.poll_flush(context)
    }
}
