//! From the bytes of a request's stream to its head, its body and its trailers.

use std::mem;
use std::ops::Range;

use super::frame::{Frame, FrameReader, kind};
use super::{Violation, code, qpack};
use crate::http2::{Head, HeadBuffer};

/// A block may be this much longer than twice the limit on heads and still be decoded, so that it gets a response.
const BLOCK_SLACK_BYTES: usize = 16 << 10;

#[derive(Default)]
pub(super) struct RequestReader {
    frames: FrameReader,
    expecting: Expecting,
    /// What is left of the length that the client declared.
    expected_bytes: Option<u64>,
    /// The start of a frame that is not whole yet.
    partial: Vec<u8>,
}

#[derive(Default)]
enum Expecting {
    #[default]
    Head,
    Body,
    /// The stream's end, after the trailers in this block.
    End(Box<[u8]>),
    Nothing,
}

/// What one read has brought.
#[derive(Default)]
pub(super) struct Parts {
    pub(super) head: Option<Head>,
    /// Where the payloads of its DATA frames now lie, end to end, in the input.
    pub(super) body: Range<usize>,
    pub(super) trailers: Option<Head>,
}

pub(super) enum Fault {
    /// The stream is abandoned with this code.
    Stream(u32),
    Connection(Violation),
}

impl From<Violation> for Fault {
    fn from(violation: Violation) -> Self {
        Self::Connection(violation)
    }
}

impl RequestReader {
    pub(super) fn has_ended(&self) -> bool {
        matches!(self.expecting, Expecting::Nothing)
    }

    /// How much it keeps between reads.
    #[inline]
    pub(super) fn held_bytes(&self) -> usize {
        self.partial.len() + if let Expecting::End(block) = &self.expecting { block.len() } else { 0 }
    }

    /// Takes all of `input`, in place of which it leaves the body, and adds any head and trailers to `heads`.
    #[inline]
    pub(super) fn read(
        &mut self,
        input: &mut Vec<u8>,
        is_end: bool,
        heads: &mut HeadBuffer,
        max_head_bytes: usize,
    ) -> Result<Parts, Fault> {
        let (mut parts, mut taken, is_continued) = (Parts::default(), 0, !self.partial.is_empty());
        // A head that comes a byte at a time is moved, since copying it for each byte would hold up the loop.
        if is_continued {
            self.partial.extend_from_slice(input);
            mem::swap(input, &mut self.partial);
        }
        loop {
            let mut rest = &input[taken..];
            let frame = self.frames.next(&mut rest, 2 * max_head_bytes + BLOCK_SLACK_BYTES);
            taken = input.len() - rest.len();
            match (frame, &self.expecting) {
                (None, _) => break,
                (Some(Frame::Whole { kind: kind::HEADERS, payload }), Expecting::Head) => {
                    let head = decode(payload, heads, max_head_bytes)?;
                    if !head.is_request(heads) || !(head.is_oversized || has_host(&head, heads)) {
                        return Err(Fault::Stream(code::MESSAGE_ERROR));
                    }
                    (self.expecting, self.expected_bytes, parts.head) =
                        (Expecting::Body, head.content_length, Some(head));
                }
                (Some(Frame::Data(data)), Expecting::Body) => {
                    let data = taken - data.len()..taken;
                    if parts.body.is_empty() {
                        parts.body = data;
                    } else {
                        input.copy_within(data.clone(), parts.body.end);
                        parts.body.end += data.len();
                    }
                }
                (Some(Frame::Whole { kind: kind::HEADERS, payload }), Expecting::Body) => {
                    self.expecting = Expecting::End(payload.into());
                }
                (Some(Frame::Unknown), _) => {}
                (Some(Frame::TooLong { kind: kind::HEADERS }), _) => return Err(Fault::Stream(code::EXCESSIVE_LOAD)),
                _ => return Err(Violation::new(code::FRAME_UNEXPECTED, "a request has a frame out of place").into()),
            }
        }
        if is_continued && taken == 0 {
            mem::swap(input, &mut self.partial);
        } else {
            self.partial = input[taken..].into();
        }
        if let Some(expected) = &mut self.expected_bytes {
            *expected = expected.checked_sub(parts.body.len() as u64).ok_or(Fault::Stream(code::MESSAGE_ERROR))?;
        }
        if is_end {
            parts.trailers = self.end(heads, max_head_bytes)?;
        }
        Ok(parts)
    }

    /// Returns the trailers.
    #[inline]
    fn end(&mut self, heads: &mut HeadBuffer, max_head_bytes: usize) -> Result<Option<Head>, Fault> {
        if self.frames.is_in_frame() || !self.partial.is_empty() {
            return Err(Violation::new(code::FRAME_ERROR, "a request ends in the middle of a frame").into());
        }
        let trailers = match mem::replace(&mut self.expecting, Expecting::Nothing) {
            Expecting::Head => return Err(Fault::Stream(code::REQUEST_INCOMPLETE)),
            Expecting::End(block) => Some(decode(&block, heads, max_head_bytes)?),
            Expecting::Body | Expecting::Nothing => None,
        };
        let is_valid = self.expected_bytes.is_none_or(|left| left == 0) && trailers.is_none_or(|it| it.is_trailers());
        if is_valid { Ok(trailers) } else { Err(Fault::Stream(code::MESSAGE_ERROR)) }
    }
}

/// Unlike HTTP/2, HTTP/3 requires an authority or a `host` field (RFC 9114, section 4.3.1).
#[inline]
fn has_host(head: &Head, heads: &HeadBuffer) -> bool {
    match heads.get(head.lines).strip_prefix(b"host: ") {
        Some(value) => !value.starts_with(b"\r"),
        None => heads.headers(head).get("host").is_some_and(|host| !host.is_empty()),
    }
}

#[inline]
fn decode(block: &[u8], heads: &mut HeadBuffer, max_bytes: usize) -> Result<Head, Violation> {
    let head = heads.build(max_bytes, |builder| qpack::decode(block, |field| builder.add(field)));
    head.map_err(|error| Violation::new(code::QPACK_DECOMPRESSION_FAILED, error.0))
}
