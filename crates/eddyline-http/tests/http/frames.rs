//! HTTP/2 frames, written and read by hand.

use eddyline::testing::TestChannel;
use eddyline_http::{Http, Limits};

use crate::support::site;

pub(crate) const DATA: u8 = 0;
pub(crate) const HEADERS: u8 = 1;
pub(crate) const PRIORITY: u8 = 2;
pub(crate) const RESET: u8 = 3;
pub(crate) const SETTINGS: u8 = 4;
pub(crate) const PING: u8 = 6;
pub(crate) const GOAWAY: u8 = 7;
pub(crate) const WINDOW_UPDATE: u8 = 8;
pub(crate) const CONTINUATION: u8 = 9;

pub(crate) const END_STREAM: u8 = 1;
pub(crate) const ACK: u8 = 1;
pub(crate) const END_HEADERS: u8 = 4;
pub(crate) const PADDED: u8 = 8;

pub(crate) const NO_ERROR: u32 = 0;
pub(crate) const PROTOCOL_ERROR: u32 = 1;
pub(crate) const INTERNAL_ERROR: u32 = 2;
pub(crate) const FLOW_CONTROL_ERROR: u32 = 3;
pub(crate) const REFUSED_STREAM: u32 = 7;
pub(crate) const CANCEL: u32 = 8;
pub(crate) const COMPRESSION_ERROR: u32 = 9;
pub(crate) const ENHANCE_YOUR_CALM: u32 = 11;

pub(crate) const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
pub(crate) const MAX_PAYLOAD_BYTES: usize = 16_384;

#[derive(Debug)]
pub(crate) struct Frame {
    pub(crate) kind: u8,
    pub(crate) flags: u8,
    pub(crate) stream: u32,
    pub(crate) payload: Vec<u8>,
}

pub(crate) fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

/// An HPACK string without Huffman coding.
pub(crate) fn string(text: &[u8]) -> Vec<u8> {
    let mut encoded = vec![text.len().min(127) as u8];
    if let Some(mut rest) = text.len().checked_sub(127) {
        while rest >= 128 {
            encoded.push(0x80 | rest as u8);
            rest >>= 7;
        }
        encoded.push(rest as u8);
    }
    [&encoded, text].concat()
}

/// A header block that spells each field out, valid or not.
pub(crate) fn block<'f, V: AsRef<[u8]>>(fields: impl IntoIterator<Item = (&'f str, V)>) -> Vec<u8> {
    fields
        .into_iter()
        .flat_map(|(name, value)| [vec![0], string(name.as_bytes()), string(value.as_ref())].concat())
        .collect()
}

/// The frames that carry a header block.
pub(crate) fn block_frames(stream: u32, flags: u8, block: &[u8]) -> Vec<u8> {
    let last = block.len().saturating_sub(1) / MAX_PAYLOAD_BYTES;
    let to_frame = |(index, fragment)| {
        let (kind, flags) = if index == 0 { (HEADERS, flags) } else { (CONTINUATION, 0) };
        frame(kind, flags | if index == last { END_HEADERS } else { 0 }, stream, fragment)
    };
    block.chunks(MAX_PAYLOAD_BYTES).enumerate().flat_map(to_frame).collect()
}

pub(crate) fn request_block(method: &str, path: impl AsRef<[u8]>, fields: &[(&str, &str)]) -> Vec<u8> {
    let pseudo = block([(":method", method), (":scheme", "http"), (":authority", "x")]);
    [pseudo, block([(":path", path)]), block(fields.iter().copied())].concat()
}

/// The head of a request, which has a body if it is a `POST` or a `CONNECT`.
pub(crate) fn head(stream: u32, method: &str, path: &str, fields: &[(&str, &str)]) -> Vec<u8> {
    let flags = if matches!(method, "POST" | "CONNECT") { 0 } else { END_STREAM };
    block_frames(stream, flags, &request_block(method, path, fields))
}

pub(crate) fn request(stream: u32, path: &str) -> Vec<u8> {
    head(stream, "GET", path, &[])
}

pub(crate) fn setting(name: u8, value: u32) -> Vec<u8> {
    frame(SETTINGS, 0, 0, &[&[0, name][..], &value.to_be_bytes()].concat())
}

pub(crate) fn initial_window(bytes: u32) -> Vec<u8> {
    setting(4, bytes)
}

pub(crate) fn window_update(stream: u32, by: u32) -> Vec<u8> {
    frame(WINDOW_UPDATE, 0, stream, &by.to_be_bytes())
}

/// Opens every window so far that none matters.
pub(crate) fn wide_windows() -> Vec<u8> {
    [initial_window(1 << 30), window_update(0, 1 << 30)].concat()
}

pub(crate) fn cancel(stream: u32) -> Vec<u8> {
    frame(RESET, 0, stream, &CANCEL.to_be_bytes())
}

/// A connection to `http` whose greetings are over.
pub(crate) fn open_to(http: &Http) -> TestChannel {
    let channel = TestChannel::new(http.pipeline());
    channel.receive([PREFACE, &frame(SETTINGS, 0, 0, &[]), &frame(SETTINGS, ACK, 0, &[])].concat());
    channel.take_output();
    channel
}

pub(crate) fn open_with(limits: Limits) -> TestChannel {
    open_to(&Http::new(site()).limits(limits))
}

pub(crate) fn open() -> TestChannel {
    open_with(Limits::default())
}

/// The whole frames at the start of `bytes`.
pub(crate) fn parse(mut bytes: &[u8]) -> Vec<Frame> {
    let next = || {
        let header = bytes.split_off(..9)?;
        let payload = bytes.split_off(..number(header) as usize >> 8)?.to_vec();
        Some(Frame { kind: header[3], flags: header[4], stream: number(&header[5..]), payload })
    };
    std::iter::from_fn(next).collect()
}

/// What the channel has sent since the last call.
pub(crate) fn frames(channel: &TestChannel) -> Vec<Frame> {
    parse(&channel.take_output())
}

pub(crate) fn number(bytes: &[u8]) -> u32 {
    u32::from_be_bytes(bytes[..4].try_into().unwrap())
}

pub(crate) fn data(frames: &[Frame], stream: u32) -> Vec<u8> {
    let of_stream = frames.iter().filter(|frame| (frame.kind, frame.stream) == (DATA, stream));
    of_stream.map(|frame| &frame.payload[..]).collect::<Vec<_>>().concat()
}

/// The stream and the leading number of each frame of one kind.
pub(crate) fn numbers(frames: &[Frame], kind: u8) -> Vec<(u32, u32)> {
    frames.iter().filter(|frame| frame.kind == kind).map(|frame| (frame.stream, number(&frame.payload))).collect()
}

/// The error code of the first GOAWAY frame.
pub(crate) fn goaway_code(frames: &[Frame]) -> Option<u32> {
    frames.iter().find(|frame| frame.kind == GOAWAY).map(|frame| number(&frame.payload[4..]))
}

/// The ids of the first `count` streams.
pub(crate) fn ids(count: u32) -> impl Iterator<Item = u32> {
    (0..count).map(|index| 2 * index + 1)
}
