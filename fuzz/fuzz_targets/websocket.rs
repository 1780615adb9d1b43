//! WebSocket frames and permessage-deflate, as a server and as a client reads them.
//!
//! An input is a role's letter, a split, the limit on a message, the peer's extensions up to a line feed, and frames.

#![no_main]

use std::rc::Rc;

use base64::Engine;
use eddyline::testing::{Faults, Network, TestChannel, simulated_loop};
use eddyline::{Pipeline, Server, time};
use eddyline_fuzz::{Record, feed, same_at_any_split};
use eddyline_http::client::Client;
use eddyline_http::http1::HeadParser;
use eddyline_http::websocket::{Close, Options};
use eddyline_http::{Http, Router};

const UPGRADE: &str = "Upgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Extensions:";

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let &[role, split, limit, ref rest @ ..] = input else { return };
    let Some(end) = rest.iter().position(|byte| !(b' '..=b'~').contains(byte)) else { return };
    let (extensions, frames) = (String::from_utf8_lossy(&rest[..end]), &rest[end + 1..]);
    let options = Options { max_message_bytes: usize::from(limit).pow(2), ..Options::default() };
    same_at_any_split(split, frames, |pieces| match role {
        b'c' => as_client(options.clone(), &extensions, pieces),
        _ => as_server(options.clone(), &extensions, pieces),
    });
});

/// All that an echo server sends after its handshake.
fn as_server(options: Options, extensions: &str, pieces: &[&[u8]]) -> Vec<Vec<u8>> {
    let echo = Router::new().get("/", move |request| options.accept(request).handle(|it, channel| channel.write(it)));
    let key = "Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\nSec-WebSocket-Version: 13";
    let head = format!("GET / HTTP/1.1\r\nHost: x\r\n{key}\r\n{UPGRADE} {extensions}\r\n\r\n");
    // The first frames arrive together with the handshake.
    let first = [head.as_bytes(), pieces.first().copied().unwrap_or_default()].concat();
    let pieces: Vec<_> = [first.as_slice()].into_iter().chain(pieces.iter().skip(1).copied()).collect();
    let channel = feed(TestChannel::serving(Http::new(echo)), &pieces);
    let output = channel.take_output();
    assert!(output.starts_with(b"HTTP/1.1 101") && channel.output_has_ended());
    let head_len = output.windows(4).position(|window| window == b"\r\n\r\n").expect("a whole head") + 4;
    vec![output[head_len..].to_vec()]
}

/// The messages that a client is given, and how its connection ended.
fn as_client(options: Options, extensions: &str, pieces: &[&[u8]]) -> Vec<Vec<u8>> {
    let script = Rc::new((extensions.to_owned(), Vec::from_iter(pieces.iter().map(|piece| piece.to_vec()))));
    let scripted = move || {
        let script = script.clone();
        Pipeline::new().spawn(async move |mut client| {
            let request = client.read().await?.expect("a perfect network brings the head in one piece");
            client.write(answer(&request, &script.0)).await?;
            for piece in &script.1 {
                client.write(piece.clone()).await?;
                time::sleep(std::time::Duration::from_millis(1)).await;
            }
            Ok(())
        })
    };
    let run = async move {
        let _server = Server::bind("127.0.0.1:80").unwrap().listen_local(scripted).await.unwrap();
        let record = Record::default();
        let seen = record.clone();
        let listen = Pipeline::on_link().handle(move |message, _| seen.push(format!("{message:?}")));
        if let Ok(socket) = options.connect(Client::new().get("ws://127.0.0.1/"), listen).await {
            let failed = socket.closed().await.is_err();
            record.push(format!("{failed} {:?}", Close::of(&socket)));
        }
        record.take()
    };
    simulated_loop(&Network::new(0, Faults::none())).block_on(run).unwrap()
}

fn answer(request: &[u8], extensions: &str) -> String {
    let headers = HeadParser::new(1 << 16).request(request).unwrap().expect("a whole head").headers();
    let key = headers.get("sec-websocket-key").expect("a key");
    let digest = sha1_smol::Sha1::from(format!("{key}258EAFA5-E914-47DA-95CA-C5AB0DC85B11")).digest();
    let proof = base64::engine::general_purpose::STANDARD.encode(digest.bytes());
    format!("HTTP/1.1 101 OK\r\nSec-WebSocket-Accept: {proof}\r\n{UPGRADE} {extensions}\r\n\r\n")
}
