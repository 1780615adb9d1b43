//! The HTTP/2 server's frames. An input is a split and then [frames]. The type 255 lets as many seconds pass as its flags
//! say.

#![no_main]

use std::time::Duration;

use eddyline::testing::TestChannel;
use eddyline_fuzz::http2::{EMPTY_SETTINGS, PREFACE, check_output, frames};
use eddyline_fuzz::{service, split};
use eddyline_http::{Http, Limits};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let &[seed, ref input @ ..] = input else { return };
    let limits = Limits { max_streams: 4, max_head_bytes: 400, max_body_bytes: 300, ..Limits::default() };
    let channel = TestChannel::serving(Http::new(service::serve).limits(limits));
    let mut bytes = [PREFACE, EMPTY_SETTINGS].concat();
    let send = |bytes: Vec<u8>| split(seed, &bytes).into_iter().for_each(|piece| channel.receive(piece));
    for frame in frames(input) {
        if frame.kind == u8::MAX {
            send(std::mem::take(&mut bytes));
            channel.advance(Duration::from_secs(frame.flags.into()));
        } else {
            bytes.extend(frame.encode());
        }
    }
    send(bytes);
    channel.end_input();
    channel.advance(Duration::from_secs(200));
    assert!(channel.control().is_closed(), "the connection outlives its input");
    check_output(&channel.take_output());
});
