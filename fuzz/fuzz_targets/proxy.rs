//! The bytes that the proxy reads from an HTTP/1.1 back end. An input is a letter, a split and those bytes. The letter
//! `h` asks with `HEAD`, and after a capital one the back end closes.

#![no_main]

use std::cell::Cell;
use std::rc::Rc;

use eddyline::pipeline::Stream;
use eddyline::{Connection, Error, Pipeline, Server};
use eddyline_fuzz::network::{Answer, BACK_END, FRONT_END, ask, run, settle};
use eddyline_http::{Http, Proxy, Router};

const SECOND_RESPONSE: &str = "HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\nsecond";

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let &[letter, split, ref bytes @ ..] = input else { return };
    let [whole, in_pieces] = [0, split].map(|split| run(split, relay(letter, bytes.to_vec())));
    assert_eq!(whole, in_pieces);
    if let Some(answer) = whole {
        assert!(["keep-alive", "upgrade", "proxy-authenticate"].iter().all(|name| answer.field(name).is_none()));
    }
});

/// What the first client gets, unless that is a failure. A second client must get its own response all the same.
async fn relay(letter: u8, bytes: Vec<u8>) -> Option<Answer> {
    let first_response = Rc::new(Cell::new(Some(bytes)));
    let back_end = move || {
        let first_response = first_response.clone();
        Pipeline::new().spawn(async move |mut connection: Connection<Stream>| {
            let mut head = Vec::new();
            while let Some(bytes) = connection.read().await? {
                head.extend_from_slice(&bytes);
                if head.ends_with(b"\r\n\r\n") {
                    head.clear();
                    connection.write(first_response.take().unwrap_or(SECOND_RESPONSE.into())).await?;
                    if letter.is_ascii_uppercase() {
                        break;
                    }
                }
            }
            Ok::<_, Error>(())
        })
    };
    Server::bind(BACK_END).unwrap().listen_local(back_end).await.unwrap();
    // A base path has the links in a response rewritten.
    let router = Router::new().mount("/app", Proxy::new(&format!("http://{BACK_END}/v1/")).unwrap());
    Server::bind(FRONT_END).unwrap().listen(Http::new(router)).await.unwrap();

    let method = if letter.eq_ignore_ascii_case(&b'h') { "HEAD" } else { "GET" };
    let first = ask(format!("{method} /app/a\nHost: x").as_bytes()).await;
    settle().await;
    let second = ask(b"GET /app/b\nHost: x").await.expect("the second response is cut short");
    assert_eq!((second.status, &second.body[..]), (200, &b"second"[..]));
    first.filter(|answer| !matches!(answer.status, 502 | 504))
}
