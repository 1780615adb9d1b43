//! Tonic's own health and reflection services.

use std::process::Command;
use std::sync::mpsc;
use std::time::Duration;

use axum::extract::Request;
use axum::middleware::{Next, from_fn};
use eddyline::driver::Backend;
use eddyline_http::{Http, Limits, Proxy, Router};
use eddyline_tokio::Tower;
use tonic::Code;
use tonic::service::Routes;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Endpoint};
use tonic_health::ServingStatus;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;
use tonic_health::server::{HealthReporter, health_reporter};

use crate::on_tokio;
use crate::support::*;

fn routes() -> (HealthReporter, Routes) {
    let (reporter, health) = health_reporter();
    let reflection = tonic_reflection::server::Builder::configure()
        .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET);
    (reporter, Routes::new(health).add_service(reflection.build_v1().unwrap()))
}

fn serve(backend: Backend, routes: Routes) -> Running {
    start(server(backend), Http::new(Router::new().get("/", |_| "native").mount("/", Tower::new(routes))))
}

async fn client(server: &Running) -> HealthClient<Channel> {
    HealthClient::new(Endpoint::from_shared(format!("http://{}", server.address())).unwrap().connect().await.unwrap())
}

fn about(service: &str) -> tonic::Request<HealthCheckRequest> {
    tonic::Request::new(HealthCheckRequest { service: service.into() })
}

pub(crate) async fn plain_http2(server: &Running) -> h2::client::SendRequest<bytes::Bytes> {
    let stream = tokio::net::TcpStream::connect(server.address().as_ip().unwrap()).await.unwrap();
    let (sender, connection) = h2::client::handshake(stream).await.unwrap();
    tokio::spawn(connection);
    sender
}

fn call_to(method: &str) -> http::request::Builder {
    http::Request::post(format!("http://a/grpc.health.v1.Health/{method}")).header("content-type", "application/grpc")
}

async fn grpc_status(response: h2::client::ResponseFuture) -> http::HeaderValue {
    let (head, mut body) = response.await.unwrap().into_parts();
    while body.data().await.transpose().unwrap().is_some() {}
    body.trailers().await.unwrap().unwrap_or(head.headers)["grpc-status"].clone()
}

async fn check_and_watch_health(
    mut client: HealthClient<tonic::transport::Channel>,
    reporter: &tonic_health::server::HealthReporter,
) {
    assert_eq!(client.check(about("")).await.unwrap().into_inner().status, 1);
    assert_eq!(client.check(about("unknown")).await.unwrap_err().code(), Code::NotFound);
    let mut changes = client.watch(about("")).await.unwrap().into_inner();
    assert_eq!(changes.message().await.unwrap().unwrap().status, 1);
    reporter.set_service_status("", ServingStatus::NotServing).await;
    assert_eq!(changes.message().await.unwrap().unwrap().status, 2);
}

on_both_drivers! {
    fn unary_and_streaming_calls_work_unchanged(backend) {
        let (reporter, routes) = routes();
        let server = serve(backend, routes);
        on_tokio(async {
            check_and_watch_health(client(&server).await, &reporter).await;
        });
    }

    fn calls_cross_the_proxy_to_tonic_s_own_server_with_their_trailers(backend) {
        let (reporter, routes) = routes();
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let proxy = Proxy::new(&format!("h2c://{}", listener.local_addr().unwrap())).unwrap();
        let front = start(server(backend), Http::new(proxy));
        on_tokio(async {
            let incoming = TcpIncoming::from(tokio::net::TcpListener::from_std(listener).unwrap());
            let back_end = tokio::spawn(tonic::transport::Server::builder().add_routes(routes).serve_with_incoming(incoming));
            check_and_watch_health(client(&front).await, &reporter).await;

            // Reflection streams both ways, and answers each message before the request has ended.
            let method = "http://a/grpc.reflection.v1.ServerReflection/ServerReflectionInfo";
            let call = call_to("").uri(method).header("te", "trailers").body(()).unwrap();
            let (response, mut requests) = plain_http2(&front).await.send_request(call, false).unwrap();
            let list_services = &b"\0\0\0\0\x02\x3a\0"[..];
            requests.send_data(list_services.into(), false).unwrap();
            let mut answers = response.await.unwrap().into_body();
            assert!(!answers.data().await.unwrap().unwrap().is_empty());
            requests.send_data(bytes::Bytes::new(), true).unwrap();
            while answers.data().await.transpose().unwrap().is_some() {}
            assert_eq!(answers.trailers().await.unwrap().unwrap()["grpc-status"], "0");
            back_end.abort();
        });
    }

    fn a_client_stream_may_be_quiet_for_longer_than_the_body_timeout(backend) {
        let (_reporter, routes) = routes();
        let limits = Limits { body_timeout: Duration::from_millis(5), ..Limits::default() };
        let server = start(server(backend), Http::new(Tower::new(routes)).limits(limits));
        on_tokio(async {
            // Tonic reads any request as a stream of messages, and answers only at its end.
            let mut sender = plain_http2(&server).await;
            let (response, mut body) = sender.send_request(call_to("Check").body(()).unwrap(), false).unwrap();
            for is_last in [false, true] {
                tokio::time::sleep(Duration::from_millis(50)).await;
                body.send_data(vec![0; if is_last { 0 } else { 5 }].into(), is_last).unwrap();
            }
            assert_eq!(grpc_status(response).await, "0");
        });
    }

    fn a_service_sees_the_clients_address(backend) {
        let (report, seen) = mpsc::channel();
        let note = tonic::service::InterceptorLayer::new(move |request: tonic::Request<()>| {
            report.send(request.remote_addr()).unwrap();
            Ok(request)
        });
        let server = serve(backend, routes().1.into_axum_router().layer(note).into());
        on_tokio(async { client(&server).await.check(about("")).await.unwrap() });
        assert!(seen.recv().unwrap().unwrap().ip().is_loopback());
    }

    fn the_server_ends_a_call_or_a_stream_at_its_deadline(backend) {
        let stall_checks = from_fn(async |request: Request, next: Next| {
            if request.uri().path().ends_with("Check") {
                std::future::pending::<()>().await;
            }
            next.run(request).await
        });
        let (_reporter, routes) = routes();
        let server = serve(backend, routes.into_axum_router().layer(stall_checks).into());
        on_tokio(async {
            // Plain HTTP/2, since tonic's channel would enforce the deadline itself.
            let mut sender = plain_http2(&server).await;
            for method in ["Check", "Watch"] {
                let mut call = about("");
                call.set_timeout(Duration::from_millis(20));
                let request = call_to(method).header("grpc-timeout", call.metadata().get("grpc-timeout").unwrap().as_bytes());
                let (response, mut body) = sender.send_request(request.body(()).unwrap(), false).unwrap();
                body.send_data(vec![0; 5].into(), true).unwrap();
                assert_eq!(grpc_status(response).await, "4", "{method}");
            }
        });
    }
}

#[test]
#[ignore = "needs grpcurl; run by checks/run"]
fn grpcurl_lists_calls_and_streams() {
    let (_reporter, routes) = routes();
    let server = serve(Backend::Epoll, routes);
    let grpcurl = |options: &[&str], what: &str| {
        let mut command = Command::new("grpcurl");
        let output =
            command.arg("-plaintext").args(options).args([&server.address().to_string(), what]).output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    assert!(grpcurl(&[], "list").contains("grpc.health.v1.Health"));
    assert!(grpcurl(&[], "grpc.health.v1.Health/Check").contains(r#""status": "SERVING""#));
    let watched = grpcurl(&["-max-time", "2"], "grpc.health.v1.Health/Watch");
    assert!(watched.contains("SERVING") && watched.contains("DeadlineExceeded"), "{watched}");
}
