//! From a header block to the head of a message, in the form that HTTP/1.1 would have brought it (RFC 9113, section 8).
//! HTTP/3 has the same rules.

use eddyline::memory::pool;
use http::StatusCode;

use super::hpack::{DecodeError, Decoder, Field, Kind};
use super::{Code, Violation};
use crate::Headers;
use crate::http1::{MAX_FIELDS, parse_length};

const USUAL_BYTES: usize = 2 << 10;

/// Where heads are decoded. Its memory is borrowed from the loop's pool.
#[derive(Default)]
pub(crate) struct HeadBuffer(Vec<u8>);

/// A part of a [`HeadBuffer`]. That of a field that is missing is empty.
#[derive(Clone, Copy, Default)]
pub(crate) struct Span {
    start: u32,
    end: u32,
}

/// The head of a request or a response, or trailers.
#[derive(Clone, Copy, Default)]
pub(crate) struct Head {
    /// Where it starts in its buffer.
    start: u32,
    pub(crate) method: Span,
    pub(crate) path: Span,
    /// What an extended CONNECT request asks for (RFC 8441).
    pub(crate) protocol: Span,
    /// The other fields, with the authority as `host` and all cookies on one line.
    pub(crate) lines: Span,
    pub(crate) field_count: u32,
    pub(crate) status: Option<StatusCode>,
    pub(crate) content_length: Option<u64>,
    pub(crate) has_expect: bool,
    /// It is longer than the limit, so parts of it are missing.
    pub(crate) is_oversized: bool,
    is_malformed: bool,
    /// A bit for each [`Kind`] of pseudo-field that it has.
    pseudo_fields: u8,
}

const fn bit(kind: Kind) -> u8 {
    1 << kind as u8
}

impl HeadBuffer {
    #[inline]
    pub(crate) fn get(&self, span: Span) -> &[u8] {
        &self.0[span.start as usize..span.end as usize]
    }

    #[inline]
    pub(crate) fn headers(&self, head: &Head) -> Headers<'_> {
        Headers::parsed(self.get(head.lines))
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    /// Forgets every head.
    #[inline]
    pub(crate) fn clear(&mut self) {
        self.0.clear();
    }

    /// Forgets the head that was added last.
    pub(super) fn forget(&mut self, head: &Head) {
        self.0.truncate(head.start as usize);
    }

    /// Adds the head in `block`. The whole block is decoded whatever is wrong with the head, since later blocks depend
    /// on what it does to the table. But no more than `max_bytes` are kept.
    #[inline]
    pub(super) fn decode(&mut self, block: &[u8], decoder: &mut Decoder, max_bytes: usize) -> Result<Head, Violation> {
        let head = self.build(max_bytes, |builder| decoder.decode(block, |field| builder.add(field)));
        head.map_err(|error| Violation::new(Code::COMPRESSION_ERROR, error.0))
    }

    /// Adds the head whose fields `decode` gives to the builder.
    #[inline(always)]
    pub(crate) fn build(
        &mut self,
        max_bytes: usize,
        decode: impl FnOnce(&mut Builder<'_>) -> Result<(), DecodeError>,
    ) -> Result<Head, DecodeError> {
        if self.0.capacity() == 0 {
            pool::reserve(&mut self.0, USUAL_BYTES);
        }
        let (head, (authority, cookies)) = (Head { start: self.0.len() as u32, ..Head::default() }, Default::default());
        let mut builder =
            Builder { bytes: &mut self.0, head, authority, cookies, room: max_bytes, is_past_pseudo: false };
        decode(&mut builder)?;
        Ok(builder.finish())
    }
}

impl Drop for HeadBuffer {
    fn drop(&mut self) {
        pool::give_back(std::mem::take(&mut self.0));
    }
}

impl Head {
    /// Whether it is a well-formed request, as far as can be told.
    #[inline]
    pub(crate) fn is_request(&self, buffer: &HeadBuffer) -> bool {
        const USUAL: u8 = bit(Kind::Method) | bit(Kind::Scheme) | bit(Kind::Path);
        let (method, path) = (buffer.get(self.method), buffer.get(self.path));
        let has_valid_parts = if method != b"CONNECT" {
            let has_valid_path = path.starts_with(b"/") || (path == b"*" && method == b"OPTIONS");
            self.pseudo_fields & !bit(Kind::Authority) == USUAL && has_valid_path
        } else if self.pseudo_fields & bit(Kind::Protocol) != 0 {
            self.pseudo_fields == USUAL | bit(Kind::Authority) | bit(Kind::Protocol) && path.starts_with(b"/")
        } else {
            self.pseudo_fields == bit(Kind::Method) | bit(Kind::Authority)
        };
        !self.is_malformed && (has_valid_parts || self.is_oversized)
    }

    /// Its status, if it is a well-formed response.
    pub(super) fn response_status(&self) -> Option<StatusCode> {
        let is_valid = !self.is_malformed && !self.is_oversized && self.pseudo_fields == bit(Kind::Status);
        self.status.filter(|&status| is_valid && status != StatusCode::SWITCHING_PROTOCOLS)
    }

    pub(crate) fn is_trailers(&self) -> bool {
        !self.is_malformed && !self.is_oversized && self.pseudo_fields == 0 && self.field_count <= MAX_FIELDS
    }
}

pub(crate) struct Builder<'b> {
    bytes: &'b mut Vec<u8>,
    head: Head,
    authority: Span,
    cookies: Vec<u8>,
    room: usize,
    is_past_pseudo: bool,
}

impl Builder<'_> {
    #[inline(always)]
    pub(crate) fn add(&mut self, field: Field<'_>) {
        let Some(room) = self.room.checked_sub(field.line.len()) else {
            (self.room, self.head.is_oversized) = (0, true);
            return;
        };
        self.room = room;
        match field.kind {
            Kind::Ordinary | Kind::Te => self.add_line(field),
            Kind::Method => self.head.method = self.add_pseudo(field),
            Kind::Path => self.head.path = self.add_pseudo(field),
            Kind::Authority => self.authority = self.add_pseudo(field),
            Kind::Scheme => self.note_pseudo(Kind::Scheme),
            _ => self.add_unusual(field),
        }
    }

    fn add_unusual(&mut self, field: Field<'_>) {
        match field.kind {
            Kind::Protocol => self.head.protocol = self.add_pseudo(field),
            Kind::Status => {
                self.note_pseudo(Kind::Status);
                self.head.status = StatusCode::from_bytes(field.value()).ok();
            }
            Kind::Host if self.authority.end > 0 || self.head.pseudo_fields & bit(Kind::Authority) != 0 => {
                self.end_pseudo_fields();
                let authority = &self.bytes[self.authority.start as usize..self.authority.end as usize];
                self.head.is_malformed |= !authority.eq_ignore_ascii_case(field.value());
            }
            Kind::Host => {
                self.add_line(field);
                let end = self.bytes.len() as u32 - 2;
                self.authority = Span { start: end - field.value().len() as u32, end };
            }
            Kind::Cookie => {
                self.end_pseudo_fields();
                pool::reserve(&mut self.cookies, field.line.len());
                self.cookies.extend_from_slice(if self.cookies.is_empty() { b"cookie: " } else { b"; " });
                self.cookies.extend_from_slice(field.value());
            }
            Kind::ContentLength => {
                let len = parse_length(field.value()).ok();
                self.head.is_malformed |= len.is_none() || self.head.content_length.is_some_and(|old| Some(old) != len);
                self.head.content_length = len;
                self.add_line(field);
            }
            Kind::Expect => {
                self.head.has_expect = true;
                self.add_line(field);
            }
            _ => self.head.is_malformed = true,
        }
    }

    #[inline(always)]
    fn note_pseudo(&mut self, kind: Kind) {
        self.head.is_malformed |= self.is_past_pseudo || self.head.pseudo_fields & bit(kind) != 0;
        self.head.pseudo_fields |= bit(kind);
    }

    #[inline(always)]
    fn add_pseudo(&mut self, field: Field<'_>) -> Span {
        self.note_pseudo(field.kind);
        let start = self.bytes.len() as u32;
        self.bytes.extend_from_slice(field.value());
        Span { start, end: self.bytes.len() as u32 }
    }

    #[inline(always)]
    fn add_line(&mut self, field: Field<'_>) {
        self.end_pseudo_fields();
        self.head.field_count += 1;
        self.bytes.extend_from_slice(field.line);
    }

    #[inline(always)]
    fn end_pseudo_fields(&mut self) {
        if !self.is_past_pseudo {
            self.begin_lines();
        }
    }

    fn begin_lines(&mut self) {
        (self.is_past_pseudo, self.head.lines.start) = (true, self.bytes.len() as u32);
        if self.head.pseudo_fields & bit(Kind::Authority) != 0 {
            self.head.field_count += 1;
            self.bytes.extend_from_slice(b"host: ");
            self.bytes.extend_from_within(self.authority.start as usize..self.authority.end as usize);
            self.bytes.extend_from_slice(b"\r\n");
        }
    }

    #[inline(always)]
    fn finish(mut self) -> Head {
        self.end_pseudo_fields();
        if !self.cookies.is_empty() {
            self.head.field_count += 1;
            self.bytes.extend_from_slice(&self.cookies);
            self.bytes.extend_from_slice(b"\r\n");
            pool::give_back(self.cookies);
        }
        self.head.lines.end = self.bytes.len() as u32;
        self.head
    }
}
