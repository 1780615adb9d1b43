//! Queries, cookies and multipart forms, and the test client that sends them.

use std::time::Duration;

use eddyline::time;
use eddyline_http::cookie::{Cookie, SameSite};
use eddyline_http::multipart::Multipart;
use eddyline_http::testing::{TestClient, TestRequest};
use eddyline_http::{Body, Json, Method, Request, Response, Result, Router, sse};
use serde::{Deserialize, Serialize};

use crate::support::{pattern, summary};

#[derive(Debug, Deserialize, PartialEq, Serialize)]
struct Search {
    #[serde(default)]
    tag: Vec<String>,
    page: Option<u8>,
}

fn searches() -> TestClient {
    TestClient::new(
        Router::new()
            .get("/", |request| request.query_as::<Search>().map(Json))
            .get("/ids", |request| request.query_all::<u8>("id").map(Json))
            .post("/", |request| request.form::<Search>().map(Json))
            .put("/", |request| request.json::<Vec<Search>>().map(Json)),
    )
}

#[test]
fn repeated_keys_fill_a_vec() {
    let client = searches();
    for tags in [&[][..], &["a"], &["a&b=", "é +"]] {
        let search = Search { tag: tags.iter().map(ToString::to_string).collect(), page: Some(2) };
        assert_eq!(client.get("/?other").query(&search).wait().json::<Search>(), search);
        assert_eq!(client.post("/").form(&search).wait().json::<Search>(), search);
    }
    assert_eq!(summary(client.get("/?tag=a&page=&tag=b")), r#"200 {"tag":["a","b"],"page":null}"#);
    assert_eq!(summary(client.get("/ids?id=1&x=2&id=3")), "200 [1,3]");
}

#[test]
fn an_error_names_its_field() {
    let client = searches();
    for (request, start) in [
        (client.get("/?page=x"), "400 the query is invalid at `page`: "),
        (client.get("/?page=1&page=2"), "400 the query is invalid at `page`: "),
        (client.get("/ids?id=1&id=x"), "400 the parameter `id` is invalid: "),
        (client.post("/").form(&[("page", 256)]), "400 the form is invalid at `page`: "),
        (
            client.put("/").json(&serde_json::json!([{}, {"tag": ["a", 1]}])),
            "400 the JSON is invalid at `[1].tag[1]`: ",
        ),
    ] {
        let answer = summary(request);
        assert!(answer.starts_with(start), "{answer}");
    }
}

#[test]
fn a_query_with_unescaped_punctuation_becomes_a_uri() {
    let request = http::Request::try_from(Request::new(Method::GET, "/a?ids=[\"é\"]&b=<{|}>^`\\#", "")).unwrap();
    let request = Request::from(request);
    assert_eq!([request.query::<String>("ids").unwrap(), request.query("b").unwrap()], ["[\"é\"]", "<{|}>^`\\#"]);
}

#[test]
fn a_cookie_comes_back_as_it_was_set_and_is_safe_by_default() {
    let value = "a; Domain=x\r\n\"é%";
    let client = TestClient::new(
        Router::new()
            .get("/set", move |_| Response::text("").with_cookie(("id", value)).without_cookie("old"))
            .get("/open", |_| {
                let cookie = Cookie::build(("a", "1")).http_only(false).same_site(SameSite::None).path("/app");
                Response::text("").with_cookie(cookie)
            })
            .get("/bad", |_| Response::text("").with_cookie(Cookie::build(("a", "1")).path("/; Domain=x")))
            .get("/read", |request| request.cookie("id")),
    );
    let set = client.get("/set").wait();
    let lines: Vec<_> = set.headers.get_all("set-cookie").map(|line| str::from_utf8(line).unwrap()).collect();
    let (pair, attributes) = lines[0].split_once("; ").unwrap();
    assert_eq!(attributes, "HttpOnly; SameSite=Lax; Path=/");
    assert!(lines[1].starts_with("old=;") && lines[1].contains("Path=/; Max-Age=0"), "{}", lines[1]);
    let jar = [b"latin=\xe9; broken; ", pair.as_bytes(), b"; id=later"].concat();
    assert_eq!(client.get("/read").header("cookie", jar).wait().text(), value);
    assert_eq!(client.get("/read").wait().status, 404);
    assert_eq!(client.get("/open").wait().header("set-cookie"), Some("a=1; SameSite=None; Secure; Path=/app"));
    assert_eq!(client.get("/bad").wait().header("set-cookie"), Some("a=1; HttpOnly; SameSite=Lax; Path=/"));
}

#[test]
fn escapes_give_a_cookie_no_protected_name_and_keep_its_quotes() {
    let client = TestClient::new(Router::new().get("/", |request| request.cookie("__Host-id").unwrap_or_default()));
    for (jar, expected) in [
        ("__%48ost-id=forged; %5F_Host-id=forged; \u{2000}__Host-id=forged; __Host-id=real", "real"),
        ("__Host-id=\"wrapped\"", "wrapped"),
        ("__Host-id=%22quoted%22", "\"quoted\""),
    ] {
        assert_eq!(client.get("/").header("cookie", jar).wait().text(), expected);
    }
}

async fn describe(mut form: Multipart) -> Result<String> {
    let mut parts = Vec::new();
    while let Some(mut part) = form.next_part().await? {
        parts.push(match (part.name(), part.file_name().map(str::to_owned)) {
            ("skipped", _) => continue,
            (_, Some(name)) => {
                let bytes = part.bytes().await?;
                format!("{name} {:?} {} {}", part.content_type(), bytes.len(), bytes == pattern(bytes.len()))
            }
            _ => part.text().await?,
        });
    }
    Ok(parts.join(", "))
}

fn upload(target: &str, body: impl Into<Body>) -> TestRequest {
    let router = Router::new().post_async("/whole", async |request| describe(request.multipart()?).await).on_streaming(
        Method::POST,
        "/streamed",
        async |request, body| describe(Multipart::new(&request, body)?.max_bytes(500_000)).await,
    );
    TestClient::new(router).post(target).header("content-type", "Multipart/Form-Data; boundary=\"XX\"").body(body)
}

fn form(file_len: usize) -> Vec<u8> {
    let part = |head: &str, content: &[u8]| {
        [b"--XX\r\nContent-Disposition: form-data; ", head.as_bytes(), b"\r\n\r\n", content, b"\r\n"].concat()
    };
    let file = "name=\"file\"; filename=\"../../é.bin\"\r\nContent-Type: image/png";
    let parts = [part("name=skipped", &pattern(file_len)), part(file, &pattern(file_len)), part("name=a", b"--X")];
    [&parts.concat()[..], b"--XX--\r\n"].concat()
}

/// A body that yields one piece at a time.
struct Pieces(std::vec::IntoIter<Vec<u8>>);

impl http_body::Body for Pieces {
    type Data = bytes::Bytes;
    type Error = std::convert::Infallible;

    fn poll_frame(
        mut self: std::pin::Pin<&mut Self>,
        _: &mut std::task::Context<'_>,
    ) -> std::task::Poll<Option<Result<http_body::Frame<Self::Data>, Self::Error>>> {
        self.0.next().map(|piece| Ok(http_body::Frame::data(piece.into()))).into()
    }
}

#[test]
fn a_form_is_read_however_it_is_split() {
    for (file_len, piece_len) in [(0, 1), (300, 1), (300, 7), (200_000, 5000), (200_000, 500_000)] {
        for target in ["/whole", "/streamed"] {
            let pieces: Vec<_> = form(file_len).chunks(piece_len).map(<[u8]>::to_vec).collect();
            let answer = summary(upload(target, Body::stream(Pieces(pieces.into_iter()))));
            assert_eq!(answer, format!("200 é.bin Some(\"image/png\") {file_len} true, --X"));
        }
    }
}

#[test]
fn a_bad_form_is_refused() {
    let whole = form(3);
    for len in (0..whole.len() - 2).step_by(5) {
        assert_eq!(upload("/whole", whole[..len].to_vec()).wait().status, 400, "cut at {len}");
    }
    assert_eq!(summary(upload("/streamed", form(300_000))), "413 the body exceeds the 500000-byte limit");
    let endless_head = [&b"--XX\r\nName: "[..], &[b'a'; 200_000]].concat();
    assert_eq!(summary(upload("/whole", endless_head)), "413 the head of a part exceeds the 65536-byte limit");
    assert_eq!(upload("/whole", form(3)).header("content-type", "text/plain").wait().status, 415);
    assert_eq!(upload("/whole", form(3)).header("content-type", "multipart/form-data").wait().status, 400);
}

#[tokio::test]
async fn the_test_client_works_under_tokio_with_timers_and_streams() {
    let (ended, has_ended) = async_channel::bounded::<()>(1);
    let client = TestClient::new(
        Router::new()
            .get_async("/later", async |request| {
                time::sleep(Duration::from_millis(1)).await;
                request.connection().peer.map(|peer| peer.ip().to_string())
            })
            .get("/panic", |_| -> () { panic!("on purpose") })
            .get("/events", move |_| {
                let ended = ended.clone();
                sse::stream(async move |events| {
                    struct Ending(async_channel::Sender<()>);
                    impl Drop for Ending {
                        fn drop(&mut self) {
                            self.0.close();
                        }
                    }
                    let _ending = Ending(ended);
                    events.send("first").await?;
                    std::future::pending().await
                })
            }),
    );
    let from_afar = client.get("/later").connection(|connection| connection.peer = "192.0.2.1:1".parse().ok());
    assert_eq!(tokio::spawn(from_afar.into_future()).await.unwrap().text(), "192.0.2.1");
    assert_eq!(client.get("/panic").await.status, 500);
    assert_eq!(client.request(Method::HEAD, "/later").await.text(), "");
    let mut events = client.get("/events").open().await.body;
    assert_eq!(events.chunk().await.unwrap().unwrap(), "data: first\n\n");
    drop(events);
    assert!(has_ended.recv().await.is_err());
}
