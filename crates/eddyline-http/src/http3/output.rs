//! Framing the response on one stream.

use std::io;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use eddyline::fs::RegionReader;
use eddyline::memory::pool;

use super::frame::{kind, put_frame, put_header};
use super::{Session, qpack};
use crate::Headers;
use crate::body::BodySink;
use crate::http2::{ResponseHead, StreamId};

/// Data up to this length is copied in among its neighbours, since each piece that QUIC holds has a cost of its own.
const MAX_COPIED_BYTES: usize = 4 << 10;
/// Copying from the page cache is far slower to some addresses that are not a multiple of this.
const READ_ALIGNMENT: usize = 64;
/// About what a head takes besides its fields.
const HEAD_BYTES: usize = 96;

/// One stream's turn to send. Dropping it passes on what has gathered.
pub(crate) struct StreamOutput<'o, T> {
    pub(crate) session: &'o mut Session<T>,
    id: StreamId,
    gathered: Vec<u8>,
    /// What is left of the turn, once that has been asked.
    room: Option<usize>,
}

impl<'o, T> StreamOutput<'o, T> {
    #[inline]
    pub(crate) fn new(session: &'o mut Session<T>, id: StreamId) -> Self {
        Self { session, id, gathered: Vec::new(), room: None }
    }

    /// Sends the head of a response, and its `whole_body` too if that is given and short. Returns whether the response is
    /// complete.
    #[inline]
    pub(crate) fn response(&mut self, head: ResponseHead<'_>, whole_body: Option<&[u8]>) -> bool {
        let body = whole_body.filter(|body| body.len() <= MAX_COPIED_BYTES);
        self.gathered.reserve(HEAD_BYTES + head.headers.as_bytes().len() + body.map_or(0, <[u8]>::len));
        put_frame(kind::HEADERS, &mut self.gathered, |block| qpack::encode_response(head, block));
        let Some(body) = body else { return false };
        if !body.is_empty() {
            put_header(kind::DATA, body.len(), &mut self.gathered);
            self.gathered.extend_from_slice(body);
        }
        self.flush(true);
        true
    }

    /// How much of what has been written QUIC has had no room for.
    pub(crate) fn unsent_bytes(&mut self) -> usize {
        self.flush(false);
        self.session.unsent_bytes(self.id)
    }

    #[inline]
    fn flush(&mut self, is_last: bool) {
        if is_last || !self.gathered.is_empty() {
            // With no spare capacity, `Bytes` needs no allocation of its own.
            self.session.send(self.id, std::mem::take(&mut self.gathered).into_boxed_slice().into(), is_last);
        }
    }

    fn use_room(&mut self, len: usize) {
        self.room = self.room.map(|room| room - len);
    }
}

impl<T> Drop for StreamOutput<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.flush(false);
    }
}

impl<T> BodySink for StreamOutput<'_, T> {
    fn room(&mut self) -> usize {
        if self.room.is_none() {
            // No body is made for a client that has no room for the head.
            self.flush(false);
        }
        *self.room.get_or_insert_with(|| self.session.window(self.id))
    }

    fn data(&mut self, data: Bytes, is_last: bool) {
        self.use_room(data.len());
        put_header(kind::DATA, data.len(), &mut self.gathered);
        if data.len() > MAX_COPIED_BYTES {
            self.flush(false);
            return self.session.send(self.id, data, is_last);
        }
        self.gathered.extend_from_slice(&data);
        if is_last {
            self.flush(true);
        }
    }

    fn file(&mut self, file: &mut RegionReader, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let (mut buffer, len) = (Vec::new(), file.remaining().min(self.room() as u64) as usize);
        pool::reserve(&mut buffer, READ_ALIGNMENT + len);
        let start = buffer.as_ptr().addr().wrapping_neg() % READ_ALIGNMENT;
        buffer.resize(start, 0);
        let read = file.poll_read_into(context, &mut buffer, len);
        let mut data = pool::share(buffer);
        ready!(read)?;
        data.advance(start);
        self.data(data, file.remaining() == 0);
        Poll::Ready(Ok(()))
    }

    fn end(&mut self, trailers: Option<Headers<'_>>) {
        if let Some(trailers) = trailers {
            put_frame(kind::HEADERS, &mut self.gathered, |block| qpack::encode(&trailers, block));
        }
        self.flush(true);
    }
}
