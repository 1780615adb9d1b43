//! HTTP/3 over real sockets, with the h3 crate on quinn as the client.

use std::net::SocketAddr;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use eddyline::driver::Backend;
use eddyline_http::middleware::AltSvc;
use eddyline_http::{ConnectionInfo, Files, Http, Method, Proxy, Request, Service};
use quinn::crypto::rustls::QuicClientConfig;

use crate::common::{self, PATIENCE, kernel_allows_uring};
use crate::keys::LOCALHOST;
use crate::support::{pattern, site};

type Sender = h3::client::SendRequest<h3_quinn::OpenStreams, Bytes>;

async fn connect(endpoint: &quinn::Endpoint, address: SocketAddr) -> Sender {
    let crypto = QuicClientConfig::try_from(LOCALHOST.connector().alpn(["h3"]).to_rustls()).unwrap();
    let connection = endpoint.connect_with(quinn::ClientConfig::new(Arc::new(crypto)), address, "localhost").unwrap();
    let (mut driver, sender) = h3::client::new(h3_quinn::Connection::new(connection.await.unwrap())).await.unwrap();
    tokio::spawn(async move { driver.wait_idle().await });
    sender
}

/// Posts `body`, unless it is empty, and gives the body of a successful response.
async fn fetch(mut sender: Sender, path: &str, body: Vec<u8>) -> Vec<u8> {
    let method = if body.is_empty() { Method::GET } else { Method::POST };
    let request = http::Request::builder().method(method).uri(format!("https://localhost{path}")).body(()).unwrap();
    let (mut upload, mut download) = sender.send_request(request).await.unwrap().split();
    let send = async {
        if !body.is_empty() {
            upload.send_data(body.into()).await.unwrap();
        }
        // The server may have answered, and stopped the stream.
        _ = upload.finish().await;
    };
    let receive = async {
        let (status, mut received) = (download.recv_response().await.unwrap().status(), Vec::new());
        while let Some(data) = download.recv_data().await.unwrap() {
            received.extend_from_slice(data.chunk());
        }
        assert_eq!(status, 200, "{path}: {}", String::from_utf8_lossy(&received));
        received
    };
    tokio::join!(send, receive).1
}

fn files_and_relayed_bodies_arrive_whole_while_the_client_changes_its_port(backend: Backend) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("large.bin"), pattern(1 << 20)).unwrap();
    let back_end = common::start(common::server(backend), Http::new(site()));
    let proxy = Proxy::new(&format!("http://{}/", back_end.address())).unwrap();
    let http = Http::new(site().mount("/files", Files::new(folder.path()).unwrap()).mount("/back", proxy));
    let http3 = http.http3(&LOCALHOST.acceptor().handshake_timeout(PATIENCE)).unwrap();
    let server = common::server(backend).loops(3).start_udp(http3).unwrap();

    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let endpoint = quinn::Endpoint::client(([127, 0, 0, 1], 0).into()).unwrap();
        let sender = connect(&endpoint, server.address().as_ip().unwrap()).await;
        let jobs = [("/files/large.bin", 0), ("/back/big/1048576", 0), ("/back/relay", 1 << 20), ("/echo", 1 << 20)];
        let transfers = jobs.map(|(path, len)| tokio::spawn(fetch(sender.clone(), path, pattern(len))));
        for round in 0..250 {
            assert_eq!(fetch(sender.clone(), "/", Vec::new()).await, b"home");
            if round % 100 == 3 {
                endpoint.rebind(std::net::UdpSocket::bind("127.0.0.1:0").unwrap()).unwrap();
            }
        }
        for transfer in transfers {
            assert!(transfer.await.unwrap() == pattern(1 << 20));
        }
        assert_eq!(server.connections(), 1);
        server.shutdown();
        server.stopped().await;
    });
}

#[test]
fn h3_is_served_on_epoll() {
    files_and_relayed_bodies_arrive_whole_while_the_client_changes_its_port(Backend::Epoll);
}

#[test]
fn h3_is_served_on_uring() {
    if kernel_allows_uring() {
        files_and_relayed_bodies_arrive_whole_while_the_client_changes_its_port(Backend::Uring);
    }
}

#[test]
fn alt_svc_comes_with_the_first_response_and_is_repeated_now_and_then() {
    let (router, mut connection) = (site().layer(AltSvc), ConnectionInfo::default());
    connection.secure = true;
    let connection = Arc::new(connection);
    let is_announced = |_: &u32| {
        let mut request = Request::new(Method::GET, "/", "");
        request.set_connection(connection.clone());
        futures_lite::future::block_on(router.call(request).response()).headers.contains("alt-svc")
    };
    assert_eq!(Vec::from_iter((0..70).filter(is_announced)), [0, 32, 64]);
}

#[test]
fn alt_svc_names_the_port_that_the_client_used_and_only_over_tls() {
    let router = site().layer(AltSvc);
    for (host, secure, expected) in [
        ("example.org", true, Some(r#"h3=":443"; ma=86400"#)),
        ("[::1]", true, Some(r#"h3=":443"; ma=86400"#)),
        ("[::1]:65535", true, Some(r#"h3=":65535"; ma=86400"#)),
        ("example.org:8080", false, None),
    ] {
        let (mut request, mut connection) = (Request::new(Method::GET, "/", ""), ConnectionInfo::default());
        connection.secure = secure;
        request.set_connection(connection);
        request.headers_mut().append("host", host).unwrap();
        let response = futures_lite::future::block_on(router.call(request).response());
        assert_eq!(response.headers.get("alt-svc"), expected, "{host}");
    }
}
