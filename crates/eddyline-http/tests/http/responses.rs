//! Streamed bodies and server-sent events.

use std::rc::Rc;
use std::sync::Arc;

use eddyline::testing::TestChannel;
use eddyline::time;
use eddyline_http::{Body, Http, Router, gzip, sse};

use crate::script::simulate;
use crate::support::*;

fn serve(router: Router) -> TestChannel {
    TestChannel::new(Http::new(router).pipeline())
}

#[test]
fn events_keep_their_text_within_their_fields_and_a_quiet_stream_has_a_heartbeat() {
    let channel = serve(Router::new().middleware(gzip).get("/", |_| {
        sse::stream(async |events| {
            events.send(sse::Event::new("a\r\n\rb\n").name("x\ndata: y").id("7").retry(seconds(2))).await?;
            time::sleep(seconds(20)).await;
            events.send(" last").await
        })
    }));
    channel.receive("GET / HTTP/1.1\r\nHost: x\r\nAccept-Encoding: gzip\r\n\r\n");
    channel.advance(seconds(21));
    let (_, headers, body) = responses(&channel.take_output()).remove(0);
    assert_eq!(headers.get("content-type"), Some("text/event-stream"));
    let expected = "data: a\ndata: \ndata: b\ndata: \nevent: x data: y\nid: 7\nretry: 2000\n\n:\n\ndata:  last\n\n";
    assert_eq!(String::from_utf8(body).unwrap(), expected);
}

#[test]
fn an_event_producer_ends_when_its_client_goes() {
    let witness = Arc::new(());
    let weak = Arc::downgrade(&witness);
    let channel = serve(Router::new().get("/", move |_| {
        let held = weak.upgrade();
        sse::stream(async move |_| {
            let _held = held;
            std::future::pending().await
        })
    }));
    channel.receive(get("/"));
    assert_eq!(Arc::strong_count(&witness), 2);
    channel.reset();
    assert_eq!(Arc::strong_count(&witness), 1);
}

#[test]
fn every_task_that_shares_a_sender_is_woken() {
    simulate(async {
        let (sender, mut body) = Body::channel(None);
        sender.push(&[0; 100_000]);
        let sender = Rc::new(sender);
        let tasks = [(); 3].map(|()| {
            let sender = sender.clone();
            eddyline::spawn(async move {
                sender.send("x").await.unwrap();
                sender.disconnected().await;
            })
        });
        for len in [100_000, 3] {
            time::sleep(seconds(1)).await;
            assert_eq!(body.chunk().await.unwrap().unwrap().len(), len);
        }
        drop(body);
        for task in tasks {
            time::timeout(seconds(1), task).await.unwrap().unwrap();
        }
    });
}

#[test]
fn a_sender_can_end_its_body_with_trailers() {
    let channel = serve(Router::new().get("/", |_| {
        let (sender, body) = Body::channel(None);
        sender.push(b"abc");
        sender.finish_with([("x-sum".parse().unwrap(), 6.into())].into_iter().collect());
        body
    }));
    channel.receive(get("/"));
    let output = String::from_utf8(channel.take_output()).unwrap();
    assert!(output.ends_with("3\r\nabc\r\n0\r\nx-sum: 6\r\n\r\n"), "{output}");
}
