//! Writing one request, and knowing how much of it may have reached the server.

use std::task::Context;
use std::time::{Duration, Instant};

use eddyline::Channel;
use eddyline::channel::Control;
use eddyline::pipeline::{Payload, Stream};

use crate::Result;
use crate::body::{BodyWriter, Written};
use crate::client::{Message, Origin};
use crate::http1::{BodyOutput, Framing};

/// How long a body waits for `100 Continue`, which some servers never send. Clients such as curl wait for a second.
const CONTINUE_TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Upload {
    stage: Stage,
    /// Without the framing of chunks. Only a stream has that, and it is never sent twice.
    written_bytes: u64,
}

#[derive(Default)]
enum Stage {
    /// Nothing is being written, and the request is not complete.
    #[default]
    Stopped,
    /// The body waits for `100 Continue` until this time.
    Held(Instant),
    Writing {
        writer: Box<BodyWriter>,
        is_chunked: bool,
    },
    Written,
}

impl Upload {
    /// Writes the head, and a short body with it.
    pub(super) fn begin(&mut self, message: &mut Message, origin: &Origin, channel: &mut Channel<'_, Stream>) {
        let short_body = message.body.as_bytes().filter(|body| body.len() < Payload::MIN_SHARED_BYTES);
        let body = short_body.unwrap_or_default();
        let written = channel.write_with(message.head.len() + origin.authority().len() + body.len() + 10, |buffer| {
            let start = buffer.len();
            buffer.extend_from_slice(&message.head);
            if !message.has_host {
                buffer.extend(["host: ", origin.authority(), "\r\n"].into_iter().flat_map(str::bytes));
            }
            buffer.extend_from_slice(b"\r\n");
            buffer.extend_from_slice(body);
            buffer.len() - start
        });
        self.written_bytes = written.unwrap_or(0) as u64;
        if short_body.is_some() {
            self.stage = Stage::Written;
        } else {
            self.stage = Stage::Held(channel.recent_time() + CONTINUE_TIMEOUT);
            if !message.expects_continue {
                self.release(message);
            }
        }
    }

    /// Lets a body that is held go.
    pub(super) fn release(&mut self, message: &mut Message) {
        if let Stage::Held(_) = self.stage {
            let writer = Box::new(BodyWriter::new(message.body_to_send(), message.framing.exact_len()));
            self.stage = Stage::Writing { writer, is_chunked: message.framing == Framing::Chunked };
        }
    }

    /// Makes sure that a body that is held is never sent.
    pub(super) fn withhold(&mut self) {
        if let Stage::Held(_) = self.stage {
            self.stage = Stage::Stopped;
        }
    }

    pub(super) fn held_until(&self) -> Option<Instant> {
        if let Stage::Held(deadline) = self.stage { Some(deadline) } else { None }
    }

    pub(super) fn is_written(&self) -> bool {
        matches!(self.stage, Stage::Written)
    }

    pub(super) fn is_writing(&self) -> bool {
        matches!(self.stage, Stage::Writing { .. })
    }

    /// Writes what there is of the body, as far as there is room.
    #[inline]
    pub(super) fn write(&mut self, channel: &mut Channel<'_, Stream>) -> Result<()> {
        let Stage::Writing { writer, is_chunked } = &mut self.stage else { return Ok(()) };
        let (before, context) = (writer.written_bytes(), &mut Context::from_waker(channel.control().waker()));
        let written = writer.write(&mut BodyOutput { channel, is_chunked: *is_chunked }, context)?;
        self.written_bytes += writer.written_bytes() - before;
        if written == Written::All {
            self.stage = Stage::Written;
        }
        Ok(())
    }

    /// Whether the server may have had any of the request before the connection ended.
    ///
    /// An orderly close acknowledges all that the server had received by then. A reset acknowledges nothing, so after
    /// one only what the kernel never took is known not to have arrived.
    pub(super) fn may_have_arrived(&self, channel: &Control, has_closed_in_order: bool) -> bool {
        let unacknowledged = has_closed_in_order.then(|| channel.unacknowledged_bytes()).flatten().unwrap_or(0);
        channel.backlog().max(unacknowledged.into()) < self.written_bytes
    }
}
