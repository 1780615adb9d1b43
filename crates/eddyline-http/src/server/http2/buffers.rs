//! The two buffers that h2 takes for a socket.
//!
//! They register no waker, because the connection polls h2 whenever it has filled the one or emptied the other.

use std::cell::RefCell;
use std::io::{self, IoSlice};
use std::mem;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use eddyline::Channel;
use eddyline::memory::pool;
use eddyline::pipeline::Stream;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// h2 waits once it has written this much, until the channel has taken it.
const MAX_OUTPUT_BYTES: usize = 128 << 10;

#[derive(Clone, Default)]
pub(super) struct Buffers(Rc<RefCell<Contents>>);

#[derive(Default)]
struct Contents {
    input: Vec<u8>,
    read: usize,
    output: Vec<u8>,
}

impl Buffers {
    pub(super) fn receive(&self, bytes: &[u8]) {
        append(&mut self.0.borrow_mut().input, bytes);
    }

    pub(super) fn has_input(&self) -> bool {
        !self.0.borrow().input.is_empty()
    }

    /// Writes the output to `channel`. Returns whether it was full, so that h2 may have more.
    pub(super) fn transmit(&self, channel: &mut Channel<'_, Stream>) -> bool {
        let output = mem::take(&mut self.0.borrow_mut().output);
        let was_full = output.len() >= MAX_OUTPUT_BYTES;
        if was_full {
            channel.write(pool::share(output));
        } else if !output.is_empty() {
            channel.write(&output);
            pool::give_back(output);
        }
        was_full
    }
}

fn append(buffer: &mut Vec<u8>, bytes: &[u8]) {
    if buffer.capacity() == 0 {
        *buffer = pool::take();
    }
    buffer.extend_from_slice(bytes);
}

impl AsyncRead for Buffers {
    fn poll_read(self: Pin<&mut Self>, _: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let Contents { input, read, .. } = &mut *self.0.borrow_mut();
        if input.is_empty() {
            return Poll::Pending;
        }
        let len = into.remaining().min(input.len() - *read);
        into.put_slice(&input[*read..][..len]);
        *read += len;
        if *read == input.len() {
            *read = 0;
            pool::give_back(mem::take(input));
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Buffers {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let output = &mut self.0.borrow_mut().output;
        let before = output.len();
        if before >= MAX_OUTPUT_BYTES {
            return Poll::Pending;
        }
        parts.iter().for_each(|part| append(output, part));
        Poll::Ready(Ok(output.len() - before))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
