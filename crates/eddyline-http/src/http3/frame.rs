//! Frames, the numbers in them, and error codes.

use std::fmt;

pub(super) mod kind {
    pub(in crate::http3) const DATA: u64 = 0x00;
    pub(in crate::http3) const HEADERS: u64 = 0x01;
    pub(in crate::http3) const CANCEL_PUSH: u64 = 0x03;
    pub(in crate::http3) const SETTINGS: u64 = 0x04;
    pub(in crate::http3) const GOAWAY: u64 = 0x07;
    pub(in crate::http3) const MAX_PUSH_ID: u64 = 0x0d;

    /// Whether HTTP/3 defines the type, or forbids it because HTTP/2 has it. Frames of other types are skipped.
    pub(super) fn is_known(kind: u64) -> bool {
        kind <= 0x09 || kind == MAX_PUSH_ID
    }
}

pub(crate) mod code {
    pub(crate) const NO_ERROR: u32 = 0x100;
    pub(crate) const GENERAL_PROTOCOL_ERROR: u32 = 0x101;
    pub(crate) const INTERNAL_ERROR: u32 = 0x102;
    pub(crate) const STREAM_CREATION_ERROR: u32 = 0x103;
    pub(crate) const CLOSED_CRITICAL_STREAM: u32 = 0x104;
    pub(crate) const FRAME_UNEXPECTED: u32 = 0x105;
    pub(crate) const FRAME_ERROR: u32 = 0x106;
    pub(crate) const EXCESSIVE_LOAD: u32 = 0x107;
    pub(crate) const ID_ERROR: u32 = 0x108;
    pub(crate) const SETTINGS_ERROR: u32 = 0x109;
    pub(crate) const MISSING_SETTINGS: u32 = 0x10a;
    pub(crate) const REQUEST_REJECTED: u32 = 0x10b;
    pub(crate) const REQUEST_CANCELLED: u32 = 0x10c;
    pub(crate) const REQUEST_INCOMPLETE: u32 = 0x10d;
    pub(crate) const MESSAGE_ERROR: u32 = 0x10e;
    pub(crate) const QPACK_DECOMPRESSION_FAILED: u32 = 0x200;
    pub(crate) const QPACK_ENCODER_STREAM_ERROR: u32 = 0x201;
    pub(crate) const QPACK_DECODER_STREAM_ERROR: u32 = 0x202;
}

/// The client has broken a rule, for which the connection ends.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Violation {
    pub(crate) code: u32,
    pub(crate) reason: &'static str,
}

impl Violation {
    #[cold]
    pub(crate) fn new(code: u32, reason: &'static str) -> Self {
        Self { code, reason }
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} (error code {:#x})", self.reason, self.code)
    }
}

pub(super) enum Frame<'a> {
    /// The start or the continuation of a DATA frame's payload, perhaps empty.
    Data(&'a [u8]),
    /// A frame of another known type.
    Whole { kind: u64, payload: &'a [u8] },
    /// The start of a frame of a known type that is too long to gather. Nothing can be read after it.
    TooLong { kind: u64 },
    /// The start of a frame that is being skipped.
    Unknown,
}

/// Cuts one stream into frames.
#[derive(Default)]
pub(super) struct FrameReader {
    /// What is left of a payload that is not gathered.
    left: u64,
    is_in_data: bool,
}

impl FrameReader {
    /// Takes what it can from the front of `input`. What it leaves with `None` must be offered again.
    #[inline]
    pub(super) fn next<'a>(&mut self, input: &mut &'a [u8], max_whole_bytes: usize) -> Option<Frame<'a>> {
        if self.left > 0 {
            let payload = self.take_payload(input);
            if self.is_in_data && !payload.is_empty() {
                return Some(Frame::Data(payload));
            }
        }
        let mut rest = *input;
        let (kind, len) = (take_number(&mut rest)?, take_number(&mut rest)?);
        if kind == kind::DATA || !kind::is_known(kind) {
            (*input, self.left, self.is_in_data) = (rest, len, kind == kind::DATA);
            return Some(if self.is_in_data { Frame::Data(self.take_payload(input)) } else { Frame::Unknown });
        }
        if len > max_whole_bytes as u64 {
            return Some(Frame::TooLong { kind });
        }
        let payload = rest.split_off(..len as usize)?;
        *input = rest;
        Some(Frame::Whole { kind, payload })
    }

    pub(super) fn is_in_frame(&self) -> bool {
        self.left > 0
    }

    fn take_payload<'a>(&mut self, input: &mut &'a [u8]) -> &'a [u8] {
        let (payload, rest) = input.split_at(self.left.min(input.len() as u64) as usize);
        (*input, self.left) = (rest, self.left - payload.len() as u64);
        payload
    }
}

/// Takes one of QUIC's variable-length integers, if it is whole.
#[inline]
pub(super) fn take_number(input: &mut &[u8]) -> Option<u64> {
    let first = *input.first()?;
    let bytes = input.split_off(..1 << (first >> 6))?;
    Some(bytes[1..].iter().fold(u64::from(first & 0x3f), |number, &byte| number << 8 | u64::from(byte)))
}

/// Appends a variable-length integer, which is below 2^62.
#[inline]
pub(super) fn put_number(number: u64, output: &mut Vec<u8>) {
    match number {
        ..0x40 => output.push(number as u8),
        0x40..0x4000 => output.extend_from_slice(&(number as u16 | 1 << 14).to_be_bytes()),
        0x4000..0x4000_0000 => output.extend_from_slice(&(number as u32 | 2 << 30).to_be_bytes()),
        _ => output.extend_from_slice(&(number | 3 << 62).to_be_bytes()),
    }
}

#[inline]
pub(super) fn put_header(kind: u64, len: usize, output: &mut Vec<u8>) {
    put_number(kind, output);
    put_number(len as u64, output);
}

/// Appends a frame whose payload `encode` appends.
#[inline]
pub(super) fn put_frame(kind: u64, output: &mut Vec<u8>, encode: impl FnOnce(&mut Vec<u8>)) {
    // A number need not have its shortest form, and this one fits nearly every length.
    put_header(kind, 0x40, output);
    let start = output.len();
    encode(output);
    match output.len() - start {
        len @ ..0x4000 => output[start - 2..start].copy_from_slice(&(len as u16 | 1 << 14).to_be_bytes()),
        len => {
            let mut number = Vec::new();
            put_number(len as u64, &mut number);
            output.splice(start - 2..start, number);
        }
    }
}
