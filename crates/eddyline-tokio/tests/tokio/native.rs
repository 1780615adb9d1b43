//! A native router under tower-http's layers, and nested in axum.

use std::convert::Infallible;
use std::time::Duration;

use axum::http::{HeaderName, HeaderValue, StatusCode};
use eddyline_http::testing::TestClient;
use eddyline_http::{Body, Http, Limits, Router, websocket};
use eddyline_tokio::{Native, Tower};
use futures_util::{SinkExt, StreamExt, stream};
use http_body::Frame;
use http_body_util::StreamBody;
use tower::ServiceBuilder;
use tower_http::cors::CorsLayer;
use tower_http::limit::RequestBodyLimitLayer;
use tower_http::set_header::SetResponseHeaderLayer;
use tower_http::timeout::TimeoutLayer;
use tower_http::trace::TraceLayer;

use crate::support::*;
use crate::{http_client, on_tokio};

fn native() -> Native {
    Native::new(
        Router::new()
            .get("/who/{id}", |request| {
                let (connection, id) = (request.connection(), request.param::<u8>("id").ok()?);
                Some(format!("{} {id} {}", request.state::<&str>(), connection.local?))
            })
            .post("/echo", |request| request.bytes())
            .get("/panic", |_| -> () { panic!("as planned") })
            .get_async("/stuck", async |_| std::future::pending::<()>().await)
            .get("/ws", |request| websocket::accept(request).handle(|message, channel| channel.write(message))),
    )
}

fn layered(timeout: Duration) -> Router {
    let service = ServiceBuilder::new()
        .layer(TraceLayer::new_for_http())
        .layer(SetResponseHeaderLayer::overriding(HeaderName::from_static("layered"), HeaderValue::from_static("yes")))
        .layer(RequestBodyLimitLayer::new(8))
        .layer(CorsLayer::permissive())
        .layer(TimeoutLayer::with_status_code(StatusCode::GATEWAY_TIMEOUT, timeout))
        .service(native());
    Router::new().state("outer").mount("/", Tower::new(service))
}

#[test]
fn layers_answer_for_the_router_and_see_its_failures() {
    let client = TestClient::new(layered(PATIENCE));
    let unsized_body = |text| Body::stream(StreamBody::new(stream::iter([Ok::<_, Infallible>(Frame::data(text))])));
    for (request, status) in [
        (client.post("/echo").body(unsized_body(&b"12345678"[..])), 200),
        (client.post("/echo").body(unsized_body(&b"123456789"[..])), 413),
        (client.get("/panic"), 500),
        (client.get("/unknown"), 404),
        (TestClient::new(layered(Duration::from_millis(1))).get("/stuck"), 504),
    ] {
        let response = request.wait();
        assert_eq!((response.status.as_u16(), response.header("layered")), (status, Some("yes")));
    }
}

#[test]
fn axum_nests_a_native_router() {
    let app = axum::Router::new().nest_service("/native", native());
    let client = TestClient::new(Router::new().state("outer").mount("/", Tower::new(app)));
    assert_eq!(client.get("/native/who/7").wait().text(), "outer 7 127.0.0.1:80");
}

on_both_drivers! {
    fn state_limits_the_connection_and_upgrades_pass_through_the_layers(backend) {
        let limits = Limits { max_body_bytes: 4, ..Limits::default() };
        let server = start(server(backend), Http::new(layered(PATIENCE)).limits(limits));
        let address = server.address();
        on_tokio(async {
            let response = http_client().get(format!("http://{address}/who/7")).send().await.unwrap();
            assert_eq!(response.headers()["access-control-allow-origin"], "*");
            assert_eq!(response.text().await.unwrap(), format!("outer 7 {address}"));
            let response = http_client().post(format!("http://{address}/echo")).body("12345").send().await.unwrap();
            assert_eq!(response.status(), 413);

            let (mut socket, response) = tokio_tungstenite::connect_async(format!("ws://{address}/ws")).await.unwrap();
            assert_eq!(response.headers()["layered"], "yes");
            socket.send("hello".into()).await.unwrap();
            assert_eq!(socket.next().await.unwrap().unwrap(), "hello".into());
        });
    }
}
