//! eddyline's HTTP and WebSocket clients, and hyper's, reqwest's and tungstenite's, which all make the same calls.

use bytes::Bytes;
use eddyline::EventLoop;
use eddyline_http::client::{Client, Versions};
use eddyline_http::{Method, websocket};
use futures_util::{SinkExt, StreamExt};
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use tokio::task::JoinSet;
use tokio_tungstenite::tungstenite::Message;

use crate::on_tokio;

/// Each caller is a task that makes its calls one after another.
#[derive(Clone)]
pub(crate) struct Traffic {
    pub(crate) url: &'static str,
    pub(crate) callers: usize,
    pub(crate) calls: usize,
    /// Posted, or sent as a message, to a server that echoes it. Without one, a call is a `GET`.
    pub(crate) body: Bytes,
}

pub(crate) fn call(client: &str, traffic: &Traffic) {
    match client {
        "http1" => eddyline_http(traffic, &Client::new()),
        "http2" => eddyline_http(traffic, &Client::new().versions(Versions::Http2PriorKnowledge)),
        "websocket" => traffic.on_eddyline(eddyline_websocket),
        "hyper-http1" => hyper(traffic, false),
        "hyper-http2" => hyper(traffic, true),
        "reqwest" => reqwest(traffic),
        "tungstenite" => traffic.on_tokio(tungstenite),
        other => panic!("no such client: {other}"),
    }
}

impl Traffic {
    fn method(&self) -> Method {
        if self.body.is_empty() { Method::GET } else { Method::POST }
    }

    fn check(&self, reply: &[u8]) {
        assert_eq!(reply.len(), if self.body.is_empty() { "Hello, World!".len() } else { self.body.len() });
    }

    fn on_eddyline<F: Future<Output = ()> + 'static>(&self, caller: impl Fn(Self) -> F) {
        let callers: Vec<_> = (0..self.callers).map(|_| caller(self.clone())).collect();
        let all = async {
            for task in callers.into_iter().map(eddyline::spawn).collect::<Vec<_>>() {
                task.await.unwrap();
            }
        };
        EventLoop::new().unwrap().block_on(all).unwrap();
    }

    fn on_tokio<F: Future<Output = ()> + Send + 'static>(&self, caller: impl Fn(Self) -> F) {
        on_tokio(async {
            (0..self.callers).map(|_| caller(self.clone())).collect::<JoinSet<_>>().join_all().await;
        });
    }
}

fn eddyline_http(traffic: &Traffic, client: &Client) {
    let caller = async |traffic: Traffic, client: Client| {
        for _ in 0..traffic.calls {
            let response = client.request(traffic.method(), traffic.url).body(traffic.body.clone()).await.unwrap();
            traffic.check(&response.read_bytes().await.unwrap());
        }
    };
    traffic.on_eddyline(|traffic| caller(traffic, client.clone()));
}

fn hyper(traffic: &Traffic, is_http2: bool) {
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    let client =
        hyper_util::client::legacy::Client::builder(TokioExecutor::new()).http2_only(is_http2).build(connector);
    traffic.on_tokio(|traffic| {
        let client = client.clone();
        async move {
            for _ in 0..traffic.calls {
                let request = http::Request::builder().method(traffic.method()).uri(traffic.url);
                let response = client.request(request.body(Full::new(traffic.body.clone())).unwrap()).await.unwrap();
                traffic.check(&response.collect().await.unwrap().to_bytes());
            }
        }
    });
}

fn reqwest(traffic: &Traffic) {
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    traffic.on_tokio(|traffic| {
        let client = client.clone();
        async move {
            for _ in 0..traffic.calls {
                let request = client.request(traffic.method(), traffic.url).body(traffic.body.clone());
                traffic.check(&request.send().await.unwrap().bytes().await.unwrap());
            }
        }
    });
}

async fn eddyline_websocket(traffic: Traffic) {
    let mut socket = websocket::open(traffic.url).await.unwrap();
    for _ in 0..traffic.calls {
        socket.write(traffic.body.clone()).await.unwrap();
        traffic.check(socket.read().await.unwrap().unwrap().as_bytes());
    }
}

async fn tungstenite(traffic: Traffic) {
    let (mut socket, _) = tokio_tungstenite::connect_async_with_config(traffic.url, None, true).await.unwrap();
    for _ in 0..traffic.calls {
        socket.send(Message::Binary(traffic.body.clone())).await.unwrap();
        traffic.check(&socket.next().await.unwrap().unwrap().into_data());
    }
}
