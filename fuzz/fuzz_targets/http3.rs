//! The HTTP/3 server's streams, over QUIC on a simulated network. An input is steps, each with a header of three bytes:
//! what to do, on which of eight streams, and the length of the bytes that follow.

#![no_main]

#[path = "../../crates/eddyline-quic/tests/quic/keys.rs"]
mod keys;
#[path = "../../crates/eddyline-http/tests/http/quic.rs"]
#[allow(dead_code, reason = "it is shared with the HTTP suite")]
mod quic;

use std::time::Duration;

use eddyline::Server;
use eddyline_fuzz::service;
use eddyline_http::http3::qpack;
use eddyline_http::{Http, Limits};
use eddyline_quic::raw::{Dir, ReadEnd};

use self::quic::{DATA, HEADERS, QuicClient, Traffic, frame, parse};

const INTERNAL_ERROR: u64 = 0x102;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let limits = Limits { max_streams: 5, max_head_bytes: 400, max_body_bytes: 300, ..Limits::default() };
    let client = QuicClient::silent(&Http::new(service::serve).limits(limits), Server::bind("127.0.0.1:443").unwrap());
    let (mut steps, mut streams) = (input, [None; 8]);
    while let Some(&[action, slot, len]) = steps.split_off(..3) {
        let (bytes, slot) = (steps.split_off(..steps.len().min(len.into())).unwrap(), usize::from(slot % 8));
        let direction = if slot < 5 { Dir::Bi } else { Dir::Uni };
        streams[slot] = streams[slot].or_else(|| client.try_open(direction));
        let Some(id) = streams[slot] else { continue };
        match action % 8 {
            0 => client.queue(id, bytes, false),
            1 => client.queue(id, &frame(HEADERS, bytes), false),
            2 => client.queue(id, &frame(DATA, bytes), false),
            3 => client.finish(id, bytes),
            4 => client.send(id, bytes),
            5 if direction == Dir::Bi => {
                client.cancel(id);
                streams[slot] = None;
            }
            6 => client.set_window((action < 128).then_some(usize::from(action) * 100)),
            _ => client.advance(Duration::from_secs((action / 8).into())),
        }
    }
    client.set_window(None);
    client.advance(Duration::from_secs(6));
    assert_ne!(client.closed_with(), Some(INTERNAL_ERROR));
    streams[..5].iter().flatten().for_each(|&id| client.traffic(id, check_response));
    client.close();
    client.advance(Duration::from_secs(5));
    assert_eq!((client.server.connections(), client.server.input_budget().used()), (0, 0));
});

/// A response starts with a head, has valid header blocks, and if it is complete has the length that it declared.
fn check_response(traffic: &Traffic) {
    let (frames, mut declared, mut len) = (parse(&traffic.received), None, 0);
    assert!(frames.first().is_none_or(|(kind, _)| *kind == HEADERS));
    for (kind, payload) in frames {
        if kind == DATA {
            len += payload.len();
            continue;
        }
        let note_length = |field: qpack::Field<'_>| {
            if field.name() == b"content-length" {
                declared = str::from_utf8(field.value()).unwrap().parse().ok();
            }
        };
        qpack::decode(payload, note_length).unwrap();
    }
    // The response to HEAD declares a length and has no body.
    assert!(
        traffic.end != Some(ReadEnd::Finished) || len == 0 || declared.is_none_or(|declared: usize| declared == len)
    );
}
