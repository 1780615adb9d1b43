//! The frames that the HTTP/2 client reads, with a `GET`, a `HEAD` and a long `POST` open on streams 1, 3 and 5. An input
//! is a split and then [frames]. The server closes after them if the split is odd, and otherwise falls silent.

#![no_main]

use std::time::Duration;

use eddyline::{spawn, time};
use eddyline_fuzz::http2::{DATA, EMPTY_SETTINGS, END_STREAM, PREFACE, check_output, frames};
use eddyline_fuzz::network::{BACK_END, run, scripted_server};
use eddyline_http::Method;
use eddyline_http::client::{Client, Fetch, Versions};

const PADDED: u8 = 8;
/// Each of a request's few attempts may wait for a minute.
const PATIENCE: Duration = Duration::from_secs(400);

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let &[split, ref input @ ..] = input else { return };
    let script = EMPTY_SETTINGS.iter().copied().chain(frames(input).flat_map(|frame| frame.encode())).collect();
    let conversation = async move {
        let heard = scripted_server(BACK_END, script, split % 2 == 1).await;
        let (client, url) = (Client::new().versions(Versions::Http2PriorKnowledge), format!("http://{BACK_END}/"));
        let fetches = [client.get(&url), client.request(Method::HEAD, &url), client.post(&url).body(vec![0; 70_000])];
        let mut bodies = Vec::new();
        for fetch in fetches.map(|fetch| spawn(whole_body(fetch))) {
            bodies.extend(fetch.await.unwrap());
        }
        drop(client);
        (bodies, heard.await)
    };
    let (bodies, heard) = run(split, async { time::timeout(PATIENCE, conversation).await.expect("the client hangs") });
    for body in bodies.iter().filter(|body| !body.is_empty()) {
        assert!((1..=u8::MAX).any(|stream| data_of(stream, input) == *body), "no stream had this body");
    }
    check_output(whole_frames(heard.strip_prefix(PREFACE).unwrap()));
});

async fn whole_body(fetch: Fetch) -> Option<Vec<u8>> {
    let response = fetch.await.ok()?;
    assert!(!response.status.is_informational());
    for (name, value) in response.headers.iter() {
        assert!(!["connection", "transfer-encoding"].contains(&name) && !name.starts_with(':'));
        assert!(!value.iter().any(|byte| b"\r\n\0".contains(byte)));
    }
    let declared = response.headers.get("content-length").map(|len| len.parse::<u64>());
    let body = response.read_bytes().await.ok()?;
    assert!(body.is_empty() || declared.is_none_or(|len| len == Ok(body.len() as u64)));
    Some(body.into())
}

/// What the input sends on `stream`, up to its end or to its trailers.
fn data_of(stream: u8, input: &[u8]) -> Vec<u8> {
    let mut data = Vec::new();
    for frame in frames(input).filter(|frame| frame.stream == stream && frame.kind <= 1) {
        match frame.payload {
            _ if frame.kind != DATA => {}
            [padding, rest @ ..] if frame.flags & PADDED != 0 => {
                data.extend(&rest[..rest.len().saturating_sub((*padding).into())]);
            }
            payload => data.extend(payload),
        }
        if frame.flags & END_STREAM != 0 {
            break;
        }
    }
    data
}

/// A reset may have cut the last frame short.
fn whole_frames(bytes: &[u8]) -> &[u8] {
    let mut len = 0;
    while let [_, high, low, ..] = bytes[len..]
        && let end = len + 9 + usize::from(u16::from_be_bytes([high, low]))
        && end <= bytes.len()
    {
        len = end;
    }
    &bytes[..len]
}
