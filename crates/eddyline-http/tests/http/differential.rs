//! Our HTTP/2 against the h2 crate's, in both roles, with seeded messages and settings over real sockets.
//!
//! Each server mirrors its requests, so whatever one implementation encodes, the other has to decode and send back.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::thread;

use bytes::Bytes;
use eddyline::spawn;
use eddyline_http::client::{Client, Versions};
use eddyline_http::{Body, Headers, Method, Response, Router, StatusCode};
use h2::{RecvStream, SendStream};
use http::{HeaderMap, HeaderName, HeaderValue};
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use tokio::net::{TcpListener, TcpStream};

use crate::common;
use crate::sockets::{drivers, on_each_driver};
use crate::support::pattern;

#[derive(Clone, Debug, Default, PartialEq)]
struct Message {
    fields: HeaderMap,
    body: Vec<u8>,
    trailers: Option<HeaderMap>,
}

/// The peer's window for a stream and the size of its HPACK table, and what is sent on one connection at once.
type Case = (u32, u32, Vec<Message>);

fn cases() -> Vec<Case> {
    let value = prop_oneof![
        4 => prop::sample::select(vec![&b""[..], b"same", b"text/html; q=0.9"]).prop_map(<[u8]>::to_vec),
        4 => prop::collection::vec(prop_oneof![0x21..0x7f_u8, 0x80..=0xff_u8], 0..60),
        1 => (0..5000_usize).prop_map(|len| b"aZ%".repeat(len / 3)),
    ];
    let name = prop::sample::select(vec!["x-a", "x-b", "accept", "etag", "authorization", "x-!#$%&'*+.^_`|~"]);
    let to_field =
        |(name, value): (_, Vec<u8>)| (HeaderName::from_static(name), HeaderValue::from_bytes(&value).unwrap());
    let fields = prop::collection::vec((name, value).prop_map(to_field), 1..12).prop_map(HeaderMap::from_iter);
    let len = prop_oneof![0..3_usize, 16_380..16_390_usize, 0..150_000_usize];
    let message = (fields.clone(), len, prop::option::of(fields));
    let message = message.prop_map(|(fields, len, trailers)| Message { fields, body: pattern(len), trailers });
    let (window, table) = (prop::sample::select(vec![1000, 65_535, 1 << 20]), prop::sample::select(vec![0, 100, 4096]));
    let (case, mut runner) = ((window, table, prop::collection::vec(message, 1..24)), TestRunner::deterministic());
    (0..8).map(|_| case.new_tree(&mut runner).unwrap().current()).collect()
}

/// Leaves out the fields that a client or a server adds.
fn chosen(mut fields: HeaderMap) -> HeaderMap {
    ["date", "host", "user-agent", "content-length"].into_iter().for_each(|name| drop(fields.remove(name)));
    fields
}

fn on_tokio<T>(future: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async { tokio::time::timeout(common::PATIENCE, future).await.expect("the test is stuck") })
}

fn send_rest(mut stream: SendStream<Bytes>, message: Message) {
    stream.send_data(message.body.into(), message.trailers.is_none()).unwrap();
    message.trailers.into_iter().for_each(|trailers| stream.send_trailers(trailers).unwrap());
}

async fn receive_rest(fields: HeaderMap, mut stream: RecvStream) -> Message {
    let mut body = Vec::new();
    while let Some(data) = stream.data().await.transpose().unwrap() {
        stream.flow_control().release_capacity(data.len()).unwrap();
        body.extend_from_slice(&data);
    }
    Message { fields: chosen(fields), body, trailers: stream.trailers().await.unwrap() }
}

async fn as_h2_client(address: SocketAddr, (window, table, messages): Case) {
    let socket = TcpStream::connect(address).await.unwrap();
    socket.set_nodelay(true).unwrap();
    let handshake = h2::client::Builder::new().initial_window_size(window).header_table_size(table).handshake(socket);
    let (mut client, connection) = handshake.await.unwrap();
    tokio::spawn(connection);
    let mut fetches = Vec::new();
    for message in messages {
        let mut request = http::Request::post("http://x/").body(()).unwrap();
        *request.headers_mut() = message.fields.clone();
        poll_fn(|context| client.poll_ready(context)).await.unwrap();
        let (response, upload) = client.send_request(request, false).unwrap();
        send_rest(upload, message.clone());
        fetches.push(tokio::spawn(async move {
            let (head, stream) = response.await.unwrap().into_parts();
            assert!(receive_rest(head.headers, stream).await == message);
        }));
    }
    for fetch in fetches {
        fetch.await.unwrap();
    }
}

#[test]
fn the_h2_client_gets_back_what_it_sends_to_our_server() {
    let mirror = || {
        Router::new().on_streaming(Method::POST, "/", async |request, body| {
            Response::from_parts(StatusCode::OK, request.headers().clone(), body)
        })
    };
    on_each_driver(mirror, |address| cases().into_iter().for_each(|case| on_tokio(as_h2_client(address, case))));
}

/// Serves one connection.
async fn as_h2_server(listener: std::net::TcpListener, window: u32, table: u32) {
    listener.set_nonblocking(true).unwrap();
    let (socket, _) = TcpListener::from_std(listener).unwrap().accept().await.unwrap();
    socket.set_nodelay(true).unwrap();
    let mut builder = h2::server::Builder::new();
    builder.initial_window_size(window).header_table_size(table);
    let mut connection = builder.handshake(socket).await.unwrap();
    while let Some(Ok((request, mut respond))) = connection.accept().await {
        tokio::spawn(async move {
            let (head, stream) = request.into_parts();
            let (message, mut response) = (receive_rest(head.headers, stream).await, http::Response::new(()));
            *response.headers_mut() = message.fields.clone();
            send_rest(respond.send_response(response, false).unwrap(), message);
        });
    }
}

async fn fetch(client: Client, address: SocketAddr, message: Message) {
    let (sender, body) = Body::channel(None);
    sender.push(&message.body);
    match message.trailers.clone() {
        Some(trailers) => sender.finish_with(trailers),
        None => sender.finish(),
    }
    // `header` replaces a field, so only one value of each name is sent.
    let fields = HeaderMap::from_iter(message.fields.keys().map(|name| (name.clone(), message.fields[name].clone())));
    let request = fields
        .iter()
        .fold(client.post(format!("http://{address}/")), |request, (name, value)| request.header(name, value));
    let mut response = request.body(body).await.unwrap();
    let headers: &Headers<'_> = &response.headers;
    let mut mirrored = Message { fields: chosen(headers.try_into().unwrap()), ..Message::default() };
    while let Some(frame) = response.body.frame().await.unwrap() {
        match frame.into_data() {
            Ok(data) => mirrored.body.extend_from_slice(&data),
            Err(frame) => mirrored.trailers = frame.into_trailers().ok(),
        }
    }
    assert!(mirrored == Message { fields, ..message });
}

#[test]
fn our_client_gets_back_what_it_sends_to_the_h2_server() {
    for ((window, table, messages), backend) in cases().into_iter().zip(Vec::from_iter(drivers()).into_iter().cycle()) {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let server = thread::spawn(move || on_tokio(as_h2_server(listener, window, table)));
        common::block_on(backend, async move {
            let client = Client::new().versions(Versions::Http2PriorKnowledge);
            for fetch in
                Vec::from_iter(messages.into_iter().map(|message| spawn(fetch(client.clone(), address, message))))
            {
                fetch.await.unwrap();
            }
        });
        server.join().unwrap();
    }
}
