//! The HTTP/2 server's frames. An input is a split and then frames, each with a short header of four bytes: the length,
//! the type, the flags and the stream. The type 255 lets as many seconds pass as its flags say.

#![no_main]

use std::time::Duration;

use eddyline::testing::TestChannel;
use eddyline_fuzz::{service, split};
use eddyline_http::http2::hpack::Decoder;
use eddyline_http::{Http, Limits};

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RESET: u8 = 3;
const END_STREAM: u8 = 1;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let &[seed, ref frames @ ..] = input else { return };
    let limits = Limits { max_streams: 4, max_head_bytes: 400, max_body_bytes: 300, ..Limits::default() };
    let (channel, mut frames) = (TestChannel::serving(Http::new(service::serve).limits(limits)), frames);
    let mut bytes = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0".to_vec();
    let send = |bytes: Vec<u8>| split(seed, &bytes).into_iter().for_each(|piece| channel.receive(piece));
    while let Some(&[len, kind, flags, stream]) = frames.split_off(..4) {
        if kind == u8::MAX {
            send(std::mem::take(&mut bytes));
            channel.advance(Duration::from_secs(flags.into()));
        } else {
            let payload = frames.split_off(..frames.len().min(len.into())).unwrap();
            bytes.extend([0, 0, payload.len() as u8, kind, flags, 0, 0, 0, stream].iter().chain(payload));
        }
    }
    send(bytes);
    channel.end_input();
    channel.advance(Duration::from_secs(200));
    assert!(channel.control().is_closed(), "the connection outlives its input");
    check_output(&channel.take_output());
});

/// The output is whole frames with valid header blocks, and no part of a message follows its end or its reset.
fn check_output(mut output: &[u8]) {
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
