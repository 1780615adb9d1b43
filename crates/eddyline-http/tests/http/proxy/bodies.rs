//! The bodies of requests: gathering them, and `100 Continue`.

use eddyline::pipeline::Stream;
use eddyline::{Connection, Pipeline, Server, spawn, time};
use eddyline_http::client::{Client, Limits, Versions};
use eddyline_http::proxy::RequestBodies;
use eddyline_http::{Body, Http, Proxy, Router};

use super::{FRONT, first_connection, raw, to, with_proxy};
use crate::script::Step::Say;
use crate::script::{OK, SCRIPTED, outcome, simulate, with_script};
use crate::sockets::{exchange, on_each_driver};
use crate::support::{pattern, post, responses, seconds};

const CHUNKED: &str = "POST /api HTTP/1.1|Host: x|Transfer-Encoding: chunked||2|ab|1|c|0||";

#[test]
fn a_body_of_unknown_length_gets_a_length_unless_it_is_to_stream() {
    for (bodies, end) in [
        (RequestBodies::GatherUnknownLengths, "|content-length: 3||abc"),
        (RequestBodies::GatherAll, "|content-length: 3||abc"),
        (RequestBodies::Stream, "|transfer-encoding: chunked||3|abc|0||"),
    ] {
        with_proxy(to("").request_bodies(bodies), &[OK], async move |transcript| {
            raw(CHUNKED).await;
            assert!(first_connection(&transcript).ends_with(end), "{bodies:?}");
        });
    }
}

#[test]
fn a_slow_upload_reaches_the_back_end_only_when_whole_if_all_are_gathered() {
    for (bodies, connections) in [(RequestBodies::GatherUnknownLengths, 1), (RequestBodies::GatherAll, 0)] {
        with_proxy(to("").request_bodies(bodies), &[OK], async move |transcript| {
            raw("POST /api HTTP/1.1|Host: x|Content-Length: 9||half").await;
            assert_eq!(transcript.connections().len(), connections);
        });
    }
}

#[test]
fn a_gathered_body_that_is_too_long_or_stalls_never_reaches_the_back_end() {
    with_proxy(to("").request_bodies(RequestBodies::GatherAll).max_gathered_bytes(2), &[], async |transcript| {
        for request in [CHUNKED, "POST /api HTTP/1.1|Host: x|Expect: 100-continue|Content-Length: 3||"] {
            assert!(raw(request).await.starts_with("HTTP/1.1 413"));
        }
        let limits = Limits { response_timeout: seconds(99), ..Limits::default() };
        let (client, (_sender, body)) = (Client::new().limits(limits), Body::channel(None));
        let stalled = client.versions(Versions::Http2PriorKnowledge).post(format!("{FRONT}/api")).body(body);
        assert!(outcome(stalled).await.starts_with("408"));
        assert!(transcript.connections().is_empty());
    });
}

#[test]
fn a_long_body_is_gathered_in_a_file_and_survives_a_failover() {
    let echo = Router::new().post("/", |request| request.header("content-length").map(|_| request.bytes()));
    let back_end = Server::bind("127.0.0.1:0").unwrap().loops(1).start(Http::new(echo)).unwrap();
    let directory = tempfile::tempdir().unwrap();
    let urls = [format!("unix:{}/absent", directory.path().display()), format!("http://{}", back_end.address())];
    let front = || Router::new().mount("/", super::back_ends::balanced(&urls));
    on_each_driver(front, |address| {
        let (bytes, mut upload) = (pattern(3 << 20), post("/", "Transfer-Encoding: chunked").into_bytes());
        for chunk in bytes.chunks(100_000).chain([&[][..]]) {
            upload.extend([format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat());
        }
        assert!(responses(&exchange(address, &upload))[0].2 == bytes);
    });
    back_end.shutdown();
}

#[test]
fn the_back_end_decides_whether_a_client_that_expects_continue_sends_its_body() {
    for (step, start) in [
        (Say("HTTP/1.1 401 No\r\nContent-Length: 0\r\n\r\n"), "HTTP/1.1 401 "),
        (Say("HTTP/1.1 100 Continue\r\n\r\n"), "HTTP/1.1 100 "),
        (Say(""), "HTTP/1.1 100 "),
    ] {
        with_proxy(to(""), &[step], async move |transcript| {
            let heard = raw("PUT /api HTTP/1.1|Host: x|Expect: 100-continue|Content-Length: 3||").await;
            assert!(heard.starts_with(start), "{heard}");
            assert!(first_connection(&transcript).contains("|expect: 100-continue|"));
        });
    }
}

#[test]
fn a_refusal_that_stalls_is_timed_out_though_the_body_was_never_sent() {
    with_script(&[Say("HTTP/1.1 401 No\r\nContent-Length: 9\r\n\r\n")], async |transcript| {
        let upload = Client::new().post(SCRIPTED).header("expect", "100-continue").body(vec![b'x'; 99_000]);
        assert_eq!(outcome(upload).await, "error 504 in the body");
        assert!(first_connection(&transcript).ends_with("||"));
    });
}

#[test]
fn a_back_end_may_leave_an_upload_unread_for_as_long_as_the_timeout_says() {
    simulate(async {
        let dawdle = async |mut connection: Connection<Stream>| {
            time::sleep(seconds(200)).await;
            connection.write("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok").await?;
            while connection.read().await?.is_some() {}
            Ok(())
        };
        let back_end = Server::bind("127.0.0.1:81").unwrap().listen_local(move || Pipeline::new().spawn(dawdle));
        let _back_end = back_end.await.unwrap();
        let patient =
            |timeout| Client::new().limits(Limits { response_timeout: seconds(timeout), ..Limits::default() });
        let proxy = |timeout| Proxy::new("http://127.0.0.1:81").unwrap().client(patient(timeout));
        let router = Router::new().mount("/short", proxy(100)).mount("/long", proxy(300));
        let _front = Server::bind("127.0.0.1:80").unwrap().listen(Http::new(router)).await.unwrap();
        let upload = |path| spawn(outcome(patient(999).post(format!("{FRONT}/{path}")).body(vec![0; 8 << 20])));
        let (short, long) = (upload("short"), upload("long"));
        assert_eq!([short.await.unwrap(), long.await.unwrap()], ["504 Gateway Timeout", "200 ok"]);
    });
}
