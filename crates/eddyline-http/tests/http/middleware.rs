//! What middleware sees, and the ready-made kinds.

use std::io::Write;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use eddyline::testing::TestChannel;
use eddyline::{stage, time};
use eddyline_http::middleware::{Cors, JsonErrors, RateLimit, RequestId, Timeout, Trace};
use eddyline_http::testing::TestClient;
use eddyline_http::{
    ConnectionInfo, Http, IntoReply, Limits, Method, Reply, Request, Response, Router, Service, StatusCode, header,
};

use crate::script::simulate;
use crate::support::{HANGING, answers, get, post, responses, seconds, site, summary, wire};

fn serve(router: Router) -> TestChannel {
    TestChannel::new(Http::new(router).limits(Limits { max_body_bytes: 4, ..Limits::default() }).pipeline())
}

/// The test site under each way that middleware has of getting at the response.
fn marked_sites() -> [Router; 3] {
    let mark = |response: Response| {
        let status = response.status;
        response.with_header("seen", status.as_str())
    };
    let captured = String::from("by an async closure");
    [
        site().middleware(move |request, next| next.call(request).map(mark)),
        site().middleware(move |request, next| {
            let reply = next.call(request);
            Reply::later(async move { mark(reply.response().await) })
        }),
        site().middleware_async(async move |request, next| {
            time::sleep(seconds(0)).await;
            mark(next.call(request).await).with_header("captured", &captured)
        }),
    ]
}

#[test]
fn middleware_sees_panics_and_refusals() {
    for router in marked_sites() {
        let router = router
            .merge(Router::new().middleware(|_, _| -> () { panic!("on purpose") }).get("/inner-panic", |_| ()))
            .merge(Router::new().middleware_async(async |_, _| -> () { panic!("on purpose") }).get("/async", |_| ()));
        for (request, status) in [
            (get("/panic"), "500"),
            (get("/panic-later"), "500"),
            (get("/inner-panic"), "500"),
            (get("/async"), "500"),
            (get("/unknown"), "404"),
            (get("/echo"), "405"),
            (post("/echo", "Content-Length: 5") + "12345", "413"),
            (post("/echo", "Content-Length: 5000000"), "413"),
            (post("/echo", "Transfer-Encoding: chunked") + "zz\r\n", "400"),
            (post("/echo", "Content-Length: 2"), "408"),
        ] {
            let channel = serve(router.clone());
            channel.receive(&request);
            channel.advance(seconds(100));
            let (sent, headers, _) = responses(&channel.take_output()).remove(0);
            assert_eq!((sent.to_string().as_str(), headers.get("seen")), (status, Some(status)), "{request}");
        }
    }
}

#[test]
fn an_upgrade_survives_middleware_that_awaits_it() {
    for router in marked_sites() {
        let channel = serve(Router::new().layer(Timeout::new(seconds(1))).mount("/", router));
        channel.receive(get("/upgrade"));
        channel.advance(seconds(5));
        channel.receive("still here\n");
        let wire = wire(&channel);
        assert!(wire.contains("seen: 101\r\n") && wire.ends_with("\r\n\r\nSTILL HERE\n"), "{wire}");
    }
}

#[test]
fn middleware_calls_an_upgrade_off_by_changing_the_status() {
    let channel = serve(
        site().middleware_async(async |request, next| next.call(request).await.with_status(StatusCode::FORBIDDEN)),
    );
    channel.receive(get("/upgrade") + &get("/"));
    assert_eq!(answers(&channel), ["403 ", "403 home"]);
}

#[test]
fn a_timeout_drops_the_handler_and_spares_a_response_that_has_begun() {
    let channel = serve(site().layer(Timeout::new(seconds(2))));
    channel.receive(get("/slow") + &get("/hang"));
    channel.advance(seconds(2));
    assert_eq!((answers(&channel), HANGING.get()), (vec!["200 slow".to_owned()], 1));
    channel.advance(seconds(2));
    assert_eq!((answers(&channel), HANGING.get()), (vec!["503 the request took too long".to_owned()], 0));
    channel.receive(get("/events"));
    channel.advance(seconds(20));
    assert!(wire(&channel).ends_with(":\n\n\r\n"));
}

#[test]
fn cors_answers_preflights_and_marks_responses_for_allowed_origins_only() {
    let cors = Cors::origins(["HTTPS://App.example:443/"]).unwrap().allow_credentials().expose_headers([header::ETAG]);
    let api = Router::new().layer(cors).middleware(|_, _| StatusCode::UNAUTHORIZED).put("/a", |_| ());
    let public = || Router::new().get("/a", |_| ());
    let above_a_mount = public().merge(api.clone()).mount("/", |_: Request<'_>| "a page".into_reply());
    for router in [api.clone(), public().merge(api.clone()), above_a_mount, public().mount("/", api)] {
        let client = TestClient::new(router);
        for (origin, is_allowed) in [("https://app.example", true), ("https://app.example.org", false), ("null", false)]
        {
            let preflight = client.request(Method::OPTIONS, "/a").header("origin", origin);
            let preflight = preflight.header("access-control-request-method", "PUT");
            let preflight = preflight.header("access-control-request-headers", "authorization,x-a").wait();
            let names = ["allow-origin", "allow-credentials", "allow-methods", "allow-headers", "max-age"];
            assert_eq!(
                names.map(|name| preflight.header(format!("access-control-{name}"))),
                [origin, "true", "PUT", "authorization, x-a", "600"].map(|value| is_allowed.then_some(value))
            );
            let refusal = client.put("/a").header("origin", origin).wait();
            assert_eq!((preflight.status.as_u16(), refusal.status.as_u16()), (204, 401));
            assert_eq!(refusal.header("access-control-allow-origin"), is_allowed.then_some(origin));
            assert_eq!(refusal.header("access-control-expose-headers"), is_allowed.then_some("etag"));
            assert!(refusal.headers.lists("vary", "origin") && preflight.headers.lists("vary", "origin"));
        }
    }
}

#[test]
fn cors_for_any_origin_replaces_a_handlers_own_answer_and_keeps_to_its_lists() {
    let cors = Cors::any_origin().allow_methods([Method::PUT]).allow_headers([header::CONTENT_TYPE]);
    let own = |_: &Request| Response::text("").with_header("access-control-allow-origin", "https://other");
    let client = TestClient::new(Router::new().layer(cors).get("/", own));
    assert_eq!(client.get("/").wait().headers.list("access-control-allow-origin").collect::<Vec<_>>(), ["*"]);
    let preflight = client.request(Method::OPTIONS, "/").header("origin", "https://a");
    let preflight = preflight.header("access-control-request-method", "DELETE").wait();
    let lists = ["methods", "headers"].map(|name| preflight.header(format!("access-control-allow-{name}")));
    assert_eq!(lists, [Some("PUT"), Some("content-type")]);
}

#[test]
fn cors_refuses_settings_that_cannot_work() {
    for origin in ["example.org", "*", "https://*.example.org", "https://example.org/app", ""] {
        assert!(Cors::origins([origin]).unwrap_err().to_string().contains("is not an origin"), "{origin}");
    }
    assert!(std::panic::catch_unwind(|| Cors::any_origin().allow_credentials()).is_err());
}

async fn call_from(router: &Router, peer: SocketAddr) -> Response {
    let (mut request, mut connection) = (Request::new(Method::GET, "/", ""), ConnectionInfo::default());
    connection.peer = Some(peer);
    request.set_connection(connection);
    router.call(request).await
}

#[test]
fn a_rate_limit_allows_a_burst_and_then_the_rate_to_each_network() {
    simulate(async {
        let router = Router::new().layer(RateLimit::new(6, seconds(60)).burst(2)).get("/", |_| "");
        let status = async |peer: &str| call_from(&router, peer.parse().unwrap()).await.status.as_u16();
        for (first, same) in [("192.0.2.1:1", "[::ffff:192.0.2.1]:2"), ("[2001:db8::1]:1", "[2001:db8::ffff:2]:1")] {
            assert_eq!([status(first).await, status(same).await, status(first).await], [200, 200, 429]);
        }
        assert_eq!([status("192.0.2.2:1").await, status("[2001:db8:0:1::1]:1").await], [200, 200]);
        time::sleep(seconds(3)).await;
        let refusal = call_from(&router, "192.0.2.1:1".parse().unwrap()).await;
        assert_eq!(refusal.headers.get("retry-after"), Some("7"));
        time::sleep(seconds(7)).await;
        assert_eq!([status("192.0.2.1:1").await, status("192.0.2.1:1").await], [200, 429]);
    });
}

#[test]
fn a_full_rate_limit_forgets_quiet_clients_and_remembers_busy_ones() {
    simulate(async {
        let router = Router::new().layer(RateLimit::new(1, seconds(1000))).get("/", |_| "");
        let status = async |client: u32| call_from(&router, (client.to_be_bytes(), 1).into()).await.status.as_u16();
        assert_eq!([status(0).await, status(1).await, status(1).await], [200, 200, 429]);
        for client in 2..260_000 {
            assert_eq!(status(client).await, 200);
            if client % 50_000 == 0 {
                assert_eq!(status(0).await, 429);
            }
        }
        assert_eq!([status(0).await, status(1).await], [429, 200]);
    });
}

#[test]
fn a_rate_limit_can_count_by_any_key() {
    let by_user = RateLimit::new(1, seconds(1000)).by(|request| request.query::<String>("user").ok());
    let client = TestClient::new(Router::new().layer(by_user).get("/", |_| ""));
    assert_eq!(["a", "b", "a"].map(|user| client.get(&format!("/?user={user}")).wait().status), [200, 200, 429]);
}

#[test]
fn a_request_keeps_a_plain_id_and_otherwise_gets_a_new_one() {
    let echo = |request: &Request| request.headers().list("x-request-id").collect::<String>();
    let client = TestClient::new(Router::new().layer(RequestId).get("/", echo));
    assert_eq!(summary(client.get("/").header("x-request-id", "abc-1")), "200 abc-1");
    let fresh = ["", "a b=\"", &"a".repeat(129)].map(|sent| {
        let response = client.get("/").header("x-request-id", sent).wait();
        assert_eq!((response.header("x-request-id"), response.text().len()), (Some(response.text()), 32));
        response.body
    });
    assert!(fresh[0] != fresh[1] && fresh[1] != fresh[2]);
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl Write for Log {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[test]
fn a_span_covers_every_kind_of_handler() {
    let log = Log::default();
    let writer = log.clone();
    // A global subscriber, because one for this thread would race with other tests over tracing's cache of call sites.
    tracing_subscriber::fmt()
        .with_ansi(false)
        .without_time()
        .with_target(false)
        .with_writer(move || writer.clone())
        .init();
    let router = Router::new()
        .layer(RequestId)
        .layer(Trace)
        .get("/plain/{id}", |_| tracing::info!("working"))
        .get_async("/async/{id}", async |_| {
            eddyline::task::yield_now().await;
            tracing::info!("working");
        })
        .get_offloaded("/offloaded/{id}", &stage::service("traced").closures(), |_| tracing::info!("working"));
    let client = TestClient::new(router);
    for kind in ["plain", "async", "offloaded"] {
        client.get(&format!("/{kind}/1?secret")).header("x-request-id", "r1").wait();
        let log = String::from_utf8(log.0.lock().unwrap().clone()).unwrap();
        let span = format!("request{{method=GET path=/{kind}/1 route=/{kind}/{{id}} id=r1}}");
        assert!(log.contains(&format!("{span}: working\n")), "{log}");
        assert!(log.contains(&format!("{span}: answered status=204 elapsed=")), "{log}");
    }
}

#[test]
fn json_errors_rewrites_plain_and_empty_failures_and_nothing_else() {
    let router = Router::new()
        .layer(JsonErrors)
        .get("/quoted", |_| eddyline_http::Error::bad_request("no \"name\""))
        .get("/empty", |_| StatusCode::FORBIDDEN)
        .get("/own", |_| (StatusCode::CONFLICT, eddyline_http::Json([1])))
        .get("/fine", |_| "fine")
        .get_async("/late", async |_| -> eddyline_http::Result<()> {
            Ok(time::timeout(seconds(0), std::future::pending()).await?)
        })
        .get_async("/closed", async |_| -> eddyline_http::Result<()> { Err(eddyline::Error::Closed)? })
        .get_async("/busy", async |_| -> eddyline_http::Result<()> { Err(eddyline::pool::AcquireError::Full(1))? });
    let client = TestClient::new(router);
    for (path, status, body) in [
        ("/quoted", 400, r#"{"error":"no \"name\""}"#),
        ("/empty", 403, r#"{"error":"Forbidden"}"#),
        ("/unknown", 404, r#"{"error":"Not Found"}"#),
        ("/own", 409, "[1]"),
        ("/fine", 200, "fine"),
        ("/late", 504, r#"{"error":"Gateway Timeout"}"#),
        ("/closed", 500, r#"{"error":"Internal Server Error"}"#),
        ("/busy", 503, r#"{"error":"Service Unavailable"}"#),
    ] {
        let response = client.get(path).wait();
        assert_eq!((response.status.as_u16(), response.text()), (status, body));
        assert_eq!(response.header("content-type") == Some("application/json"), status >= 400);
    }
}
