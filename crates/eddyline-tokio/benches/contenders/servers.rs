//! The same axum router and tonic service on eddyline and on their own servers, and responses that are not plain bytes.

use std::fs;

use axum::serve::ListenerExt;
use bytes::Bytes;
use eddyline::Server;
use eddyline_http::middleware::Compression;
use eddyline_http::{Body, Disconnected, Http, Request, Response, Router, Service, StatusCode};
use eddyline_tokio::Tower;
use tonic::service::Routes;

use crate::on_tokio;

pub(crate) fn serve(service: &str, address: &str) {
    let router = axum::Router::new().route("/plaintext", axum::routing::get(async || "Hello, World!"));
    let (_reporter, health) = tonic_health::server::health_reporter();
    match service {
        "axum" => on_eddyline(address, Tower::new(router)),
        "tonic" => on_eddyline(address, Tower::new(Routes::new(health))),
        "bodies" => on_eddyline(address, bodies()),
        "axum-on-tokio" => on_tokio(async {
            let listener = tokio::net::TcpListener::bind(address).await.unwrap();
            axum::serve(listener.tap_io(|stream| stream.set_nodelay(true).unwrap()), router).await.unwrap();
        }),
        "tonic-on-tokio" => on_tokio(async {
            tonic::transport::Server::builder().add_service(health).serve(address.parse().unwrap()).await.unwrap();
        }),
        other => panic!("no such service: {other}"),
    }
}

fn on_eddyline(address: &str, service: impl Service) {
    Server::bind(address).unwrap().run(Http::new(service)).unwrap();
}

/// `/stream/COUNT/BYTES` is that many chunks from a task, and `/page/NAME` is that JSON file of `www`, compressed anew.
fn bodies() -> Router {
    let mut pages = Router::new().layer(Compression::new());
    for file in fs::read_dir("www").unwrap().map(Result::unwrap) {
        let page = Bytes::from(fs::read(file.path()).unwrap());
        pages = pages.get(&format!("/{}", file.file_name().display()), move |_| {
            Response::new(StatusCode::OK, page.clone()).with_header("content-type", "application/json")
        });
    }
    Router::new().get("/stream/{count}/{bytes}", stream).mount("/page", pages)
}

fn stream(request: &Request<'_>) -> eddyline_http::Result<Body> {
    let (count, chunk): (usize, _) = (request.param("count")?, vec![b'x'; request.param("bytes")?]);
    let (sender, body) = Body::channel(None);
    eddyline::spawn(async move {
        for _ in 0..count {
            sender.send(&chunk).await?;
        }
        sender.finish();
        Ok::<_, Disconnected>(())
    });
    Ok(body)
}
