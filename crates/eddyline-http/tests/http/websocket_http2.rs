//! WebSockets on streams of an HTTP/2 connection (RFC 8441).

use std::io::Write;
use std::sync::Arc;

use eddyline::pipeline::FileRegion;
use eddyline::testing::TestChannel;
use eddyline::{Event, Pipeline, Server, time};
use eddyline_http::http2::hpack::Decoder;
use eddyline_http::websocket::Options;
use eddyline_http::{Http, Proxy, Reply, Router, StatusCode};

use crate::frames::*;
use crate::peer::decode;
use crate::script::simulate;
use crate::support::{pattern, seconds};
use crate::websocket::{self, BINARY, CLOSE, TEXT};

fn connect(stream: u32, path: &str, fields: &[(&str, &str)]) -> Vec<u8> {
    head(stream, "CONNECT", path, &[&[(":protocol", "websocket"), ("sec-websocket-version", "13")], fields].concat())
}

fn server() -> TestChannel {
    open_to(&Http::new(websocket::site(Options::default()).get("/", |_| "home")))
}

fn send(stream: u32, first: u8, body: impl AsRef<[u8]>) -> Vec<u8> {
    frame(DATA, 0, stream, &websocket::frame(first, body))
}

fn has_ended(frames: &[Frame], stream: u32) -> bool {
    frames.iter().any(|frame| (frame.kind, frame.flags, frame.stream) == (DATA, END_STREAM, stream))
}

#[test]
fn sockets_and_requests_share_a_connection_and_each_closes_alone() {
    let channel = server();
    channel.receive(
        [connect(1, "/echo", &[]), send(1, TEXT, "early"), connect(3, "/echo", &[]), request(5, "/")].concat(),
    );
    channel.receive(send(3, TEXT, "other"));
    let heard = frames(&channel);
    let (status, headers) = decode(&mut Decoder::new(), &heard[0].payload);
    assert_eq!((status, Vec::from_iter(headers.iter().map(|(name, _)| name))), (Some(200), vec!["date"]));
    assert_eq!([1, 3, 5].map(|id| data(&heard, id)), [&b"\x81\x05early"[..], b"\x81\x05other", b"home"]);

    channel.receive([send(1, CLOSE, 1000_u16.to_be_bytes()), send(3, TEXT, "on")].concat());
    channel.receive(frame(DATA, END_STREAM, 1, &[]));
    let heard = frames(&channel);
    assert_eq!([1, 3].map(|id| data(&heard, id)), [&b"\x88\x02\x03\xe8"[..], b"\x81\x02on"]);
    assert!(has_ended(&heard, 1) && !has_ended(&heard, 3) && numbers(&heard, RESET).is_empty());
}

#[test]
fn a_refusal_is_a_response_and_no_other_success_passes_for_a_socket() {
    for (request, status) in [
        (connect(1, "/echo", &[("origin", "https://elsewhere.example")]), 403),
        (connect(1, "/nowhere", &[]), 404),
        (connect(1, "/", &[]), 400),
        (block_frames(1, 0, &block([(":method", "CONNECT"), (":authority", "x:1")])), 501),
    ] {
        let channel = server();
        channel.receive(request);
        assert_eq!(decode(&mut Decoder::new(), &frames(&channel)[0].payload).0, Some(status));
    }
}

#[test]
fn a_socket_is_closed_when_its_stream_is_reset_or_its_peer_falls_silent_or_the_server_stops() {
    let open_channels = |channel: &TestChannel| {
        let stats = channel.on_loop(|| eddyline::event_loop::handle().stats());
        stats.channels_opened - stats.channels_closed
    };
    type End = fn(&TestChannel);
    let endings: [(End, &[u8]); 3] = [
        (|channel| channel.receive(cancel(1)), b""),
        (|channel| channel.advance(seconds(45)), b"\x89\x00\x88\x02\x03\xf3"),
        (|channel| channel.control().fire_event(Event::Shutdown), b"\x88\x02\x03\xe9"),
    ];
    for (end, last_words) in endings {
        let channel = server();
        channel.receive(connect(1, "/echo", &[]));
        assert_eq!(open_channels(&channel), 2);
        end(&channel);
        channel.advance(seconds(3));
        assert_eq!((&data(&frames(&channel), 1)[..], open_channels(&channel)), (last_words, 1));
    }
}

#[test]
fn a_client_that_takes_no_echoes_gets_no_more_window() {
    let channel = server();
    channel.receive([initial_window(0), connect(1, "/echo", &[])].concat());
    let (message, mut window, mut sent) = (send(1, BINARY, [0; 10_000]), 65_535, 0);
    while window >= message.len() {
        assert!(sent < 10 << 20, "the window never shuts");
        channel.receive(&message);
        let granted: u32 =
            numbers(&frames(&channel), WINDOW_UPDATE).iter().filter(|(id, _)| *id == 1).map(|(_, by)| by).sum();
        (window, sent) = (window + granted as usize - (message.len() - 9), sent + 10_000);
    }
    channel.receive(wide_windows());
    assert_eq!(data(&frames(&channel), 1).len(), sent / 10_000 * 10_004);
}

#[test]
fn a_proxy_carries_the_socket_to_a_back_end_on_http_1_and_brings_back_its_close_frame() {
    simulate(async {
        let listen = async |address, http| Server::bind(address).unwrap().listen(http).await.unwrap();
        let _back_end = listen("127.0.0.1:81", Http::new(websocket::site(Options::default()))).await;
        let _front = listen("127.0.0.1:80", Http::new(Proxy::new("http://127.0.0.1:81").unwrap())).await;
        let mut client = eddyline::Client::new().open("127.0.0.1:80", Pipeline::new()).await.unwrap();
        client
            .write([PREFACE, &frame(SETTINGS, 0, 0, &[]), &connect(1, "/echo", &[]), &send(1, TEXT, "far")].concat())
            .await
            .unwrap();
        // Chromium ends the stream in the same frame.
        client.write(frame(DATA, END_STREAM, 1, &websocket::frame(CLOSE, 4000_u16.to_be_bytes()))).await.unwrap();
        let mut heard = Vec::new();
        while let Ok(bytes) = time::timeout(seconds(1), client.read()).await {
            heard.extend(bytes.unwrap().unwrap());
        }
        assert_eq!(data(&parse(&heard), 1), b"\x81\x03far\x88\x02\x0f\xa0");
    });
}

#[test]
fn any_pipeline_runs_on_a_stream_with_its_connection_s_addresses_and_may_send_files() {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(&pattern(600_000)).unwrap();
    let region = FileRegion { file: Arc::new(file), offset: 0, len: 600_000 };
    let router = Router::new().get("/", move |_| {
        let region = region.clone();
        let pipeline = Pipeline::new().spawn(async |connection| {
            connection.write(format!("{} {} ", connection.peer_address(), connection.local_address()?)).await?;
            connection.write(region).await?;
            connection.write("end").await
        });
        Reply::upgrade(StatusCode::SWITCHING_PROTOCOLS.into(), || pipeline)
    });
    let (channel, mut heard) = (open_to(&Http::new(router)), Vec::new());
    channel.receive([wide_windows(), head(1, "CONNECT", "/", &[(":protocol", "own")])].concat());
    crate::common::wait_until(|| {
        heard.extend(frames(&channel));
        has_ended(&heard, 1)
    });
    assert!(data(&heard, 1) == [&b"127.0.0.1:50000 127.0.0.1:7000 "[..], &pattern(600_000), b"end"].concat());
}
