//! The WebSocket client: against the server, and against scripted answers.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::thread::{self, JoinHandle};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use eddyline::{EventLoop, Pipeline};
use eddyline_http::StatusCode;
use eddyline_http::client::Client;
use eddyline_http::websocket::{self, Close, Options, OwnedMessage};
use sha1_smol::Sha1;

use crate::sockets::on_each_driver;
use crate::support::pattern;
use crate::websocket::{CLOSE, COMPRESSED, PING, TEXT, site};

fn block_on<T: 'static>(future: impl Future<Output = T> + 'static) -> T {
    EventLoop::new().unwrap().block_on(future).unwrap()
}

/// A server that sends a 101 with `fields` and then `frames`, in one write. It gives what the client sends after that.
fn scripted(fields: &'static str, frames: &[u8]) -> (String, JoinHandle<Vec<u8>>) {
    let (listener, frames) = (TcpListener::bind("127.0.0.1:0").unwrap(), frames.to_vec());
    let url = format!("ws://{}/", listener.local_addr().unwrap());
    let serve = move || {
        let mut stream = BufReader::new(listener.accept().unwrap().0);
        let head: Vec<_> = (&mut stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
        let key = head.iter().find_map(|line| line.strip_prefix("sec-websocket-key: ")).unwrap();
        let proof = Sha1::from(format!("{key}258EAFA5-E914-47DA-95CA-C5AB0DC85B11")).digest().bytes();
        let fields = fields.replace("PROOF", &STANDARD.encode(proof));
        let head = format!("HTTP/1.1 101 OK\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n{fields}\r\n\r\n");
        stream.get_mut().write_all(&[head.as_bytes(), &frames].concat()).unwrap();
        let mut sent = Vec::new();
        stream.read_to_end(&mut sent).unwrap();
        sent
    };
    (url, thread::spawn(serve))
}

#[test]
fn messages_of_any_size_go_both_ways_with_and_without_compression() {
    let server = Options { subprotocols: vec!["chat".into()], ..Options::default() };
    on_each_driver(
        || site(server.clone()),
        |address| {
            for compression in [false, true] {
                let options = Options { compression, ..server.clone() };
                block_on(async move {
                    let mut socket = options.open(Client::new().get(format!("ws://{address}/echo"))).await.unwrap();
                    assert_eq!(websocket::subprotocol(&socket).as_deref(), Some("chat"));
                    for len in [0, 125, 1000, 70_000, 3_000_000] {
                        for message in
                            [OwnedMessage::Binary(pattern(len).into()), OwnedMessage::Text("€".repeat(len / 3))]
                        {
                            socket.write(message.clone()).await.unwrap();
                            assert!(socket.read().await.unwrap() == Some(message));
                        }
                    }
                    socket.close_output();
                    assert_eq!(socket.read().await.unwrap(), None);
                });
            }
        },
    );
}

#[test]
fn a_refusal_keeps_the_servers_status() {
    on_each_driver(
        || site(Options::default()),
        |address| {
            let error = block_on(async move { websocket::open(&format!("ws://{address}/none")).await.unwrap_err() });
            assert_eq!(error.status(), StatusCode::NOT_FOUND);
        },
    );
}

#[test]
fn frames_that_come_with_the_answer_reach_a_closure_and_replies_have_fresh_masks() {
    let (url, server) = scripted("Sec-WebSocket-Accept: PROOF", &[TEXT, 1, b'a', PING, 1, b'a', CLOSE, 0]);
    block_on(async move {
        let echo = Pipeline::on_link::<websocket::Messages>().handle(|message, channel| channel.write(message));
        let channel = Options::default().connect(Client::new().get(url), echo).await.unwrap();
        channel.closed().await.unwrap();
    });
    let sent = server.join().unwrap();
    let (echo, pong, close) = (&sent[..7], &sent[7..14], &sent[14..]);
    assert_eq!((&echo[..2], echo[2] ^ echo[6]), (&[TEXT, 0x81][..], b'a'));
    assert_eq!((&pong[..2], pong[2] ^ pong[6]), (&[0x8a, 0x81][..], b'a'));
    assert_eq!((&close[..2], close.len()), (&[CLOSE, 0x80][..], 6));
    assert!(echo[2..6] != pong[2..6] || pong[2..6] != close[2..6]);
}

#[test]
fn a_server_may_compress_with_reference_to_earlier_messages() {
    let first = [TEXT | COMPRESSED, 7, 0xf2, 0x48, 0xcd, 0xc9, 0xc9, 0x07, 0x00];
    let second = [TEXT | COMPRESSED, 5, 0xf2, 0x00, 0x11, 0x00, 0x00];
    let fields = "Sec-WebSocket-Accept: PROOF\r\nSec-WebSocket-Extensions: permessage-deflate";
    let (url, _server) = scripted(fields, &[&first[..], &second, &[CLOSE, 2, 0x0f, 0xa0]].concat());
    block_on(async move {
        let mut socket = websocket::open(&url).await.unwrap();
        for _ in 0..2 {
            assert_eq!(socket.read().await.unwrap().unwrap().as_text(), Some("Hello"));
        }
        assert_eq!(socket.read().await.unwrap(), None);
        assert_eq!(Close::of(&socket).unwrap().code, 4000);
    });
}

#[test]
fn a_wrong_answer_and_a_masked_frame_are_refused() {
    for (fields, frames, expected) in [
        ("Sec-WebSocket-Accept: s3pPLMBiTxaQ9kYGzzhZRbK+xOo=", &[][..], "not for this request"),
        ("Sec-WebSocket-Accept: PROOF\r\nSec-WebSocket-Protocol: chat", &[], "subprotocol that was not offered"),
        ("Sec-WebSocket-Accept: PROOF\r\nSec-WebSocket-Extensions: x-other", &[], "extension that was not offered"),
        ("Sec-WebSocket-Accept: PROOF", &[TEXT, 0x80, 0, 0, 0, 0], "only by a client"),
    ] {
        let (url, _server) = scripted(fields, frames);
        let message = block_on(async move {
            match websocket::open(&url).await {
                Ok(mut socket) => socket.read().await.unwrap_err().to_string(),
                Err(error) => error.to_string(),
            }
        });
        assert!(message.contains(expected), "{message}");
    }
}
