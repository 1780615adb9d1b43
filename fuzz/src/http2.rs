//! HTTP/2 frames, as inputs spell them and as either role must send them.

use eddyline_http::http2::hpack::Decoder;

pub const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
pub const EMPTY_SETTINGS: &[u8] = b"\0\0\0\x04\0\0\0\0\0";
pub const DATA: u8 = 0;
pub const END_STREAM: u8 = 1;
const HEADERS: u8 = 1;
const RESET: u8 = 3;

pub struct Frame<'a> {
    pub kind: u8,
    pub flags: u8,
    pub stream: u8,
    pub payload: &'a [u8],
}

impl Frame<'_> {
    pub fn encode(&self) -> Vec<u8> {
        [&[0, 0, self.payload.len() as u8, self.kind, self.flags, 0, 0, 0, self.stream], self.payload].concat()
    }
}

/// In an input, a frame has a short header of four bytes: the length, the type, the flags and the stream.
pub fn frames(mut input: &[u8]) -> impl Iterator<Item = Frame<'_>> {
    std::iter::from_fn(move || {
        let &[len, kind, flags, stream] = input.split_off(..4)? else { return None };
        Some(Frame { kind, flags, stream, payload: input.split_off(..input.len().min(len.into()))? })
    })
}

/// The output is whole frames with valid header blocks, and no part of a message follows its end or its reset.
pub fn check_output(mut output: &[u8]) {
    let (mut decoder, mut ended) = (Decoder::new(), [false; 256]);
    while !output.is_empty() {
        let Some(&[0, high, low, kind, flags, 0, 0, 0, stream]) = output.split_off(..9) else { panic!("a bad header") };
        let payload = output.split_off(..u16::from_be_bytes([high, low]).into()).expect("a frame is cut short");
        let has_ended = &mut ended[usize::from(stream)];
        if matches!(kind, DATA | HEADERS) {
            assert!(!*has_ended && payload.len() <= 16_384);
            *has_ended = flags & END_STREAM != 0;
        }
        *has_ended |= kind == RESET;
        assert!(kind != HEADERS || decoder.decode(payload, |_| {}).is_ok());
    }
}
