//! Routing, helpers, state and middleware, with requests made by hand.

use std::pin::pin;
use std::task::{Context, Poll, Waker};

use eddyline_http::{Body, IntoReply, Json, Method, Reply, Request, Response, Result, Router, Service, StatusCode};
use serde::{Deserialize, Serialize};

fn respond(router: &Router, request: Request<'_>) -> Response {
    match pin!(router.call(request).response()).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(response) => response,
        Poll::Pending => panic!("the handler is waiting"),
    }
}

fn summary(router: &Router, request: Request<'_>) -> String {
    let response = respond(router, request);
    format!("{} {}", response.status.as_u16(), str::from_utf8(response.body.as_bytes().unwrap()).unwrap().trim_end())
}

pub(crate) fn get(router: &Router, target: &str) -> String {
    summary(router, Request::new(Method::GET, target, ""))
}

#[test]
fn parameters_are_decoded_once_and_parsed() {
    fn show(request: &Request) -> Result<String> {
        let (id, rest): (u8, String) = (request.param("id")?, request.param("rest")?);
        Ok(format!("{id} {rest} {:?}", request.optional_query::<String>("q")?))
    }
    let router = Router::new().get("/users/{id}/{*rest}", show);
    assert_eq!(get(&router, "/users/7/a%20b/%2541+?q=x+%26"), r#"200 7 a b/%41+ Some("x &")"#);
    assert_eq!(
        get(&router, "/users/256/a"),
        "400 the parameter `id` is invalid: number too large to fit in target type"
    );
    assert_eq!(get(&router, "/users"), "404 Not Found");
}

#[test]
fn another_method_gets_405_with_allow() {
    let router = Router::new().get("/", |_| "got").post_async("/", async |_| "posted");
    for (method, status) in [(Method::PUT, 405), (Method::OPTIONS, 204)] {
        let response = respond(&router, Request::new(method, "/", ""));
        assert_eq!(response.status, status);
        assert_eq!(response.headers.get("allow"), Some("GET, HEAD, OPTIONS, POST"));
    }
    assert_eq!(summary(&router, Request::new(Method::HEAD, "/", "")), "200 got");
    assert_eq!(summary(&router, Request::new(Method::POST, "/", "")), "200 posted");
}

#[test]
fn json_and_forms_need_their_content_type() {
    #[derive(Deserialize, Serialize)]
    struct Point {
        x: i32,
    }
    let router = Router::new()
        .post("/json", |request| request.json::<Point>().map(Json))
        .post("/form", |request| request.form::<Point>().map(Json))
        .get("/query", |request| request.query_as::<Point>().map(Json));
    let post = |target, content_type, body: &'static str| {
        let mut request = Request::new(Method::POST, target, body);
        request.headers_mut().append("Content-Type", content_type).unwrap();
        summary(&router, request)
    };
    assert_eq!(post("/json", "Application/JSON ; charset=utf-8", "\u{feff}{\"x\": 1}\r\n"), r#"200 {"x":1}"#);
    assert_eq!(
        post("/json", "application/ld+json", "{}"),
        "400 the JSON is invalid: missing field `x` at line 1 column 2"
    );
    assert_eq!(post("/json", "text/plain", "{}"), "415 the Content-Type must be application/json");
    assert_eq!(post("/form", "application/x-www-form-urlencoded", "x=-2"), r#"200 {"x":-2}"#);
    assert_eq!(get(&router, "/query?x=3"), r#"200 {"x":3}"#);
}

#[test]
fn the_longest_mount_takes_whole_segments_and_inherits_state() {
    let show = |name| move |request: Request<'_>| format!("{name} {}", request.relative_path()).into_reply();
    let inner =
        Router::new().state(2_u16).get("/", |request| format!("{}{}", request.state::<u8>(), request.state::<u16>()));
    let router = Router::new().mount("/", show("root")).mount("/a/b/", inner).mount("/a", show("a")).state(1_u8);
    assert_eq!(get(&router, "/a/c?q"), "200 a /c");
    assert_eq!(get(&router, "/ab"), "200 root /ab");
    assert_eq!(get(&router, "/a/b"), "200 12");
    assert_eq!(get(&router, "/a/b/c"), "404 Not Found");
}

#[test]
fn middleware_covers_every_route_in_the_order_added() {
    let router = Router::new()
        .middleware(|request, next| next.call(request).map(|response| response.with_header("seen", "yes")))
        .middleware(|request, next| {
            let (mut request, next) = (request.into_owned(), next.into_owned());
            Reply::later(async move {
                let user: String = request.query("user").map_err(|_| StatusCode::UNAUTHORIZED)?;
                request.extensions_mut().insert(user);
                Ok::<_, StatusCode>(next.call(request))
            })
        })
        .get("/", |request| request.extensions().get::<String>().cloned());
    assert_eq!(get(&router, "/?user=a"), "200 a");
    let refused = respond(&router, Request::new(Method::GET, "/unknown", ""));
    assert_eq!((refused.status.as_u16(), refused.headers.get("seen")), (401, Some("yes")));
}

#[test]
fn a_plain_handler_never_sees_part_of_a_body() {
    let router = Router::new().post("/", |request| request.bytes());
    let post = |max_bytes, finish| {
        let (sender, body) = Body::channel(None);
        sender.push(b"ab");
        sender.push(b"c");
        if finish {
            sender.finish()
        } else {
            drop(sender)
        }
        let mut request = Request::new(Method::POST, "/", body);
        request.set_max_body_bytes(max_bytes);
        summary(&router, request)
    };
    assert_eq!(post(3, true), "200 abc");
    assert_eq!(post(2, true), "413 the body exceeds the 2-byte limit");
    assert_eq!(post(3, false), "400 the body was cut short");
}

#[test]
fn a_line_break_in_a_header_value_is_a_500() {
    let router = Router::new().get("/", |request| request.query::<String>("to").map(|to| Response::redirect(&to)));
    assert_eq!(get(&router, "/?to=/a"), "303 ");
    assert_eq!(get(&router, "/?to=/a%0d%0aSet-Cookie:x"), "500 Internal Server Error");
}

#[test]
#[should_panic = "`GET /a` has two handlers"]
fn a_route_cannot_be_added_twice() {
    let _ = Router::new().get("/a", |_| ()).get("/a", |_| ());
}

#[test]
fn a_status_beside_content_that_failed_does_not_hide_the_failure() {
    let router = Router::new()
        .get("/number", |request| (StatusCode::CREATED, request.query::<u8>("n").map(Json)))
        .get("/none", |_| (StatusCode::CREATED, None::<String>))
        .get("/gone", |_| (StatusCode::GONE, None::<String>));
    let statuses = ["/number?n=1", "/number?n=x", "/none", "/gone"].map(|target| get(&router, target)[..3].to_owned());
    assert_eq!(statuses, ["201", "400", "404", "410"]);
}

#[test]
fn a_path_has_one_normal_form() {
    for (sent, normal) in [
        ("/a.b/c/?//../%61", "/a.b/c/?//../%61"),
        ("//a///b//", "/a/b/"),
        ("/a/./b/../c/..?q", "/a/?q"),
        ("/../%2e%2E/.a/...", "/.a/..."),
        ("/%61%7e%2b+%2f%3f", "/a~%2B+%2F%3F"),
        ("/é\\#\"", "/%C3%A9%5C%23%22"),
        ("/%%361%2561%+1%6", "/%2561%2561%25+1%256"),
        ("*", "*"),
    ] {
        let request = Request::new(Method::OPTIONS, sent, "");
        assert_eq!((request.target(), request.target_as_sent()), (normal, sent));
        assert_eq!(Request::new(Method::OPTIONS, normal, "").target(), normal);
        assert_eq!(http::Request::try_from(request).unwrap().uri(), normal);
    }
}

#[test]
fn every_spelling_of_a_path_takes_the_same_way() {
    let show = |name| move |request: Request<'_>| format!("{name} {}", request.relative_path()).into_reply();
    let router = Router::new()
        .get("/a+b", |_| "route")
        .get("/%40/{name}", |request| request.param::<String>("name"))
        .mount("/@é/x", show("mount"))
        .mount("/", show("root"));
    for (target, answer) in [
        ("/a%2bb", "200 route"),
        ("/x/..//%61+b", "200 route"),
        ("/@/a%2Fb;%2561", "200 a/b;%61"),
        ("/%40%c3%a9/%78/%2B", "200 mount /%2B"),
        ("/%40é/x", "200 mount"),
        ("/@é/x/..", "200 root /@%C3%A9/"),
    ] {
        assert_eq!(get(&router, target), answer, "{target}");
    }
}

#[test]
fn a_path_that_a_service_could_read_as_anothers_is_refused() {
    let open = |_: Request<'_>| "open".into_reply();
    let router = Router::new()
        .get("/key", |_| StatusCode::FORBIDDEN)
        .get("/files/private/{*rest}", |_| StatusCode::FORBIDDEN)
        .get("/files/{*rest}", |_| "open")
        .mount("/admin", Router::new())
        .mount("/", open);
    for target in
        ["/admin%2fx", "/admin\\x", "/admin;a/x", "/%2Fadmin", "/x/..;/admin", "/key%3B", "/files/private%2Fx"]
    {
        assert_eq!(&get(&router, target)[..3], "400", "{target}");
    }
    for target in ["/a%2Fb", "/a;b", "/files/a%2Fb"] {
        assert_eq!(get(&router, target), "200 open", "{target}");
    }
}

#[test]
#[should_panic = "`/a//b` can never match"]
fn a_route_must_have_a_normal_path() {
    let _ = Router::new().get("/a//b", |_| ());
}
