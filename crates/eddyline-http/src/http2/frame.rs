//! The frame header, and the numbers that RFC 9113 assigns.

use std::fmt;

/// How every client starts.
pub(crate) const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

pub(super) const HEADER_BYTES: usize = 9;
/// The longest payload that every peer must take. No longer one is sent or accepted.
pub(super) const MAX_PAYLOAD_BYTES: usize = 16 << 10;
/// The window of a connection, and of a stream unless the settings change it.
pub(super) const FIRST_WINDOW_BYTES: u32 = 65_535;
/// The largest window, and the largest stream id.
pub(super) const MAX_U31: u32 = u32::MAX >> 1;

pub(crate) type StreamId = u32;

pub(super) mod kind {
    pub(in crate::http2) const DATA: u8 = 0;
    pub(in crate::http2) const HEADERS: u8 = 1;
    pub(in crate::http2) const PRIORITY: u8 = 2;
    pub(in crate::http2) const RST_STREAM: u8 = 3;
    pub(in crate::http2) const SETTINGS: u8 = 4;
    pub(in crate::http2) const PUSH_PROMISE: u8 = 5;
    pub(in crate::http2) const PING: u8 = 6;
    pub(in crate::http2) const GOAWAY: u8 = 7;
    pub(in crate::http2) const WINDOW_UPDATE: u8 = 8;
    pub(in crate::http2) const CONTINUATION: u8 = 9;
}

pub(super) mod flag {
    pub(in crate::http2) const ACK: u8 = 0x01;
    pub(in crate::http2) const END_STREAM: u8 = 0x01;
    pub(in crate::http2) const END_HEADERS: u8 = 0x04;
    pub(in crate::http2) const PADDED: u8 = 0x08;
    pub(in crate::http2) const PRIORITY: u8 = 0x20;
}

pub(super) mod setting {
    pub(in crate::http2) const HEADER_TABLE_SIZE: u16 = 1;
    pub(in crate::http2) const ENABLE_PUSH: u16 = 2;
    pub(in crate::http2) const MAX_CONCURRENT_STREAMS: u16 = 3;
    pub(in crate::http2) const INITIAL_WINDOW_SIZE: u16 = 4;
    pub(in crate::http2) const MAX_FRAME_SIZE: u16 = 5;
    pub(in crate::http2) const MAX_HEADER_LIST_SIZE: u16 = 6;
    pub(in crate::http2) const ENABLE_CONNECT_PROTOCOL: u16 = 8;
}

/// Why a stream or a connection was ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Code(pub(super) u32);

impl Code {
    pub(crate) const NO_ERROR: Self = Self(0);
    pub(crate) const PROTOCOL_ERROR: Self = Self(1);
    pub(crate) const INTERNAL_ERROR: Self = Self(2);
    pub(crate) const FLOW_CONTROL_ERROR: Self = Self(3);
    pub(crate) const STREAM_CLOSED: Self = Self(5);
    pub(crate) const FRAME_SIZE_ERROR: Self = Self(6);
    pub(crate) const REFUSED_STREAM: Self = Self(7);
    pub(crate) const CANCEL: Self = Self(8);
    pub(crate) const COMPRESSION_ERROR: Self = Self(9);
    pub(crate) const ENHANCE_YOUR_CALM: Self = Self(11);
}

impl fmt::Display for Code {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        const NAMES: &str = "NO_ERROR PROTOCOL_ERROR INTERNAL_ERROR FLOW_CONTROL_ERROR SETTINGS_TIMEOUT STREAM_CLOSED \
            FRAME_SIZE_ERROR REFUSED_STREAM CANCEL COMPRESSION_ERROR CONNECT_ERROR ENHANCE_YOUR_CALM \
            INADEQUATE_SECURITY HTTP_1_1_REQUIRED";
        match NAMES.split(' ').nth(self.0 as usize) {
            Some(name) => formatter.write_str(name),
            None => write!(formatter, "error code {}", self.0),
        }
    }
}

/// Something that the peer did, for which the connection ends.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Violation {
    pub(crate) code: Code,
    pub(crate) reason: &'static str,
}

impl Violation {
    #[cold]
    pub(crate) fn new(code: Code, reason: &'static str) -> Self {
        Self { code, reason }
    }

    #[cold]
    pub(super) fn protocol(reason: &'static str) -> Self {
        Self::new(Code::PROTOCOL_ERROR, reason)
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} ({})", self.reason, self.code)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Frame<'a> {
    pub(super) kind: u8,
    pub(super) flags: u8,
    pub(super) stream: StreamId,
    pub(super) payload: &'a [u8],
}

impl<'a> Frame<'a> {
    /// Takes a frame from the front of `input`, if all of it is there.
    #[inline(always)]
    pub(super) fn take(input: &mut &'a [u8]) -> Result<Option<Self>, Violation> {
        let Some((header, rest)) = input.split_first_chunk::<HEADER_BYTES>() else { return Ok(None) };
        let len = (number(header) >> 8) as usize;
        if len > MAX_PAYLOAD_BYTES {
            return Err(Violation::new(Code::FRAME_SIZE_ERROR, "a frame is longer than 16384 bytes"));
        }
        let Some((payload, rest)) = rest.split_at_checked(len) else { return Ok(None) };
        *input = rest;
        Ok(Some(Self { kind: header[3], flags: header[4], stream: number(&header[5..]) & MAX_U31, payload }))
    }

    #[inline]
    pub(super) fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    /// The payload of a DATA or HEADERS frame without its padding.
    #[inline]
    pub(super) fn unpadded(&self) -> Result<&'a [u8], Violation> {
        if !self.has(flag::PADDED) {
            return Ok(self.payload);
        }
        let content =
            self.payload.split_first().and_then(|(&len, rest)| rest.get(..rest.len().checked_sub(len.into())?));
        content.ok_or_else(|| Violation::protocol("a frame is shorter than its padding"))
    }

    /// The payload of a frame whose kind has one length.
    pub(super) fn exactly<const LEN: usize>(&self) -> Result<[u8; LEN], Violation> {
        self.payload.try_into().map_err(|_| wrong_length())
    }
}

pub(super) fn wrong_length() -> Violation {
    Violation::new(Code::FRAME_SIZE_ERROR, "a frame has the wrong length for its type")
}

/// The first four bytes as a number.
#[inline(always)]
pub(super) fn number(bytes: &[u8]) -> u32 {
    u32::from_be_bytes([bytes[0], bytes[1], bytes[2], bytes[3]])
}

#[inline(always)]
pub(super) fn header(kind: u8, flags: u8, stream: StreamId, len: usize) -> [u8; HEADER_BYTES] {
    let ([_, high, middle, low], [a, b, c, d]) = ((len as u32).to_be_bytes(), stream.to_be_bytes());
    [high, middle, low, kind, flags, a, b, c, d]
}
