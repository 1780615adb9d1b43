//! An axum router, beside native routes and static files.

use std::collections::HashMap;
use std::convert::Infallible;
use std::io::{Read, Write};
use std::net::SocketAddr;
use std::time::Duration;

use axum::Json;
use axum::body::{Body, Bytes};
use axum::extract::ws::WebSocketUpgrade;
use axum::extract::{ConnectInfo, Path, Query, Request, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use eddyline::channel::Limits;
use eddyline::driver::Backend;
use eddyline_http::{Files, Http, Router};
use eddyline_tokio::Tower;
use futures_util::{SinkExt, StreamExt, stream};
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::Message;
use tower_http::cors::CorsLayer;
use tower_http::timeout::TimeoutLayer;

use crate::grpc::plain_http2;
use crate::support::*;
use crate::{http_client, on_tokio};

fn app() -> axum::Router {
    let describe = async |State(name): State<&'static str>,
                          Path(id): Path<u32>,
                          Query(query): Query<HashMap<String, String>>,
                          Json(body): Json<Value>| Json(json!([name, id, query, body]));
    let ticks = async || {
        Body::from_stream(stream::iter(0..3).then(async |tick| {
            tokio::time::sleep(Duration::from_millis(1)).await;
            Ok::<_, Infallible>(tick.to_string())
        }))
    };
    let websocket = async |upgrade: WebSocketUpgrade| {
        upgrade.on_upgrade(async |mut socket| {
            socket.send("welcome".into()).await.unwrap();
            while let Some(Ok(message)) = socket.recv().await {
                _ = socket.send(message).await;
            }
        })
    };
    let farewell = async |upgrade: WebSocketUpgrade| {
        upgrade.on_upgrade(async |mut socket| socket.send(Bytes::from(pattern(1 << 20)).into()).await.unwrap())
    };
    let timeout = TimeoutLayer::with_status_code(StatusCode::GATEWAY_TIMEOUT, Duration::from_millis(1));
    axum::Router::new()
        .route("/items/{id}", post(describe))
        .route("/peer", get(async |ConnectInfo(peer): ConnectInfo<SocketAddr>| peer.to_string()))
        .route("/ticks", get(ticks))
        .route("/echo", post(async |request: Request| request.into_body()))
        .route("/spawn", get(async || tokio::spawn(async { "spawned" }).await.unwrap()))
        .route("/stuck", get(std::future::pending::<()>).layer(timeout))
        .route("/panic", get(async || -> () { panic!("as planned") }))
        .route("/ws", get(websocket))
        .route("/farewell", get(farewell))
        .layer(CorsLayer::permissive())
        .with_state("shop")
}

fn serve(backend: Backend) -> Running {
    start(server(backend), Http::new(Tower::new(app())))
}

async fn fetch(server: &Running, path: &str) -> (u16, String) {
    let response = http_client().get(format!("http://{}{path}", server.address())).send().await.unwrap();
    (response.status().as_u16(), response.text().await.unwrap())
}

on_both_drivers! {
    fn extractors_state_and_layers_work_unchanged(backend) {
        let server = serve(backend);
        on_tokio(async {
            let request = http_client().post(format!("http://{}/items/7?size=big", server.address()));
            let response = request.header("content-type", "application/json").body("[1]").send().await.unwrap();
            assert_eq!(response.headers()["access-control-allow-origin"], "*");
            assert_eq!(response.text().await.unwrap(), r#"["shop",7,{"size":"big"},[1]]"#);
            assert_eq!(fetch(&server, "/spawn").await, (200, "spawned".into()));
            for (path, status) in [("/stuck", 504), ("/panic", 500), ("/items/7", 405), ("/missing", 404), ("/ws", 400)] {
                assert_eq!(fetch(&server, path).await.0, status, "{path}");
            }
        });
    }

    fn connect_info_is_the_clients_address_and_head_keeps_its_length(backend) {
        let server = serve(backend);
        let (mut stream, mut reply) = (server.connect(), String::new());
        let address = stream.local_addr().unwrap().to_string();
        stream.write_all(b"HEAD /peer HTTP/1.1\r\nhost: a\r\n\r\nGET /peer HTTP/1.1\r\nhost: a\r\nconnection: close\r\n\r\n").unwrap();
        stream.read_to_string(&mut reply).unwrap();
        assert_eq!(reply.matches(&format!("content-length: {}\r\n", address.len())).count(), 2, "{reply}");
        assert_eq!((reply.matches(&address).count(), reply.ends_with(&address)), (1, true), "{reply}");
    }

    fn bodies_stream_both_ways(backend) {
        let server = serve(backend);
        on_tokio(async {
            assert_eq!(fetch(&server, "/ticks").await, (200, "012".into()));
            for len in [1, 70_000, 20 << 20] {
                let response = http_client().post(format!("http://{}/echo", server.address())).body(pattern(len)).send();
                assert!(response.await.unwrap().bytes().await.unwrap() == pattern(len));
            }
        });
    }

    fn a_websocket_carries_messages_and_closes_cleanly(backend) {
        let server = serve(backend);
        on_tokio(async {
            let (mut socket, _) = tokio_tungstenite::connect_async(format!("ws://{}/ws", server.address())).await.unwrap();
            assert_eq!(socket.next().await.unwrap().unwrap(), Message::text("welcome"));
            for message in [Message::text("hi"), Message::binary(Bytes::from(pattern(1 << 20)))] {
                socket.send(message.clone()).await.unwrap();
                assert!(socket.next().await.unwrap().unwrap() == message);
            }
            socket.close(None).await.unwrap();
            assert!(socket.next().await.unwrap().unwrap().is_close());
            assert!(socket.next().await.is_none());
        });
        wait_until(|| server.connections() == 0);
    }

    fn a_websocket_opens_on_a_stream_of_http2(backend) {
        let server = serve(backend);
        on_tokio(async {
            let request = http::Request::connect("http://a/ws").extension(h2::ext::Protocol::from("websocket"));
            let request = request.header("sec-websocket-version", "13").body(()).unwrap();
            let (response, _input) = plain_http2(&server).await.send_request(request, false).unwrap();
            let (head, mut output) = response.await.unwrap().into_parts();
            assert_eq!(head.status, 200);
            assert_eq!(output.data().await.unwrap().unwrap(), b"\x81\x07welcome"[..]);
        });
    }

    fn a_websocket_that_the_service_drops_sends_its_last_message_and_is_closed(backend) {
        let limits = Limits { linger: Duration::from_millis(200), ..Limits::default() };
        let server = start(server(backend).limits(limits), Http::new(Tower::new(app())));
        on_tokio(async {
            let url = format!("ws://{}/farewell", server.address());
            let (mut socket, _) = tokio_tungstenite::connect_async(url).await.unwrap();
            assert!(socket.next().await.unwrap().unwrap() == Message::binary(Bytes::from(pattern(1 << 20))));
            wait_until(|| server.connections() == 0);
        });
    }

    fn one_port_serves_axum_native_routes_and_files(backend) {
        let directory = tempfile::tempdir().unwrap();
        std::fs::write(directory.path().join("a.txt"), "a file").unwrap();
        let router = Router::new()
            .get("/native", |_| "native")
            .mount("/static", Files::new(directory.path()).unwrap())
            .mount("/", Tower::new(app()));
        let server = start(server(backend), Http::new(router));
        on_tokio(async {
            for (path, body) in [("/native", "native"), ("/static/a.txt", "a file"), ("/spawn", "spawned")] {
                assert_eq!(fetch(&server, path).await, (200, body.into()));
            }
        });
    }

    fn a_tokio_program_starts_and_stops_a_server_that_shares_its_runtime(backend) {
        on_tokio(async {
            let runtime = async || format!("{:?}", tokio::runtime::Handle::current().runtime_flavor());
            let server = start(server(backend), Http::new(Tower::new(axum::Router::new().route("/", get(runtime)))));
            assert_eq!(fetch(&server, "/").await, (200, "CurrentThread".into()));
            server.shutdown();
            server.stopped().await;
            assert_eq!(server.connections(), 0);
        });
    }
}
