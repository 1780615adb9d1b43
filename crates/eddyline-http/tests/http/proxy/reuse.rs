//! Which connection to a back end a request gets, and when it is sent again.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::sync::mpsc;
use std::time::Duration;

use eddyline::{Server, time};
use eddyline_http::client::Client;
use eddyline_http::{Http, Method, Proxy};

use super::{FRONT, to, with_proxy};
use crate::script::Step::{Say, SayAndClose};
use crate::script::{OK, outcome};
use crate::sockets::drivers;
use crate::support::seconds;

fn api(client: &Client, method: Method) -> eddyline_http::client::Fetch {
    client.request(method, format!("{FRONT}/api"))
}

#[test]
fn a_request_that_cannot_be_repeated_gets_a_new_or_just_used_connection() {
    let announced = Say("HTTP/1.1 200 OK\r\nKeep-Alive: max=9, timeout=4\r\nContent-Length: 2\r\n\r\nok");
    for (first, idle_ms, method, counts) in [
        (OK, 50, Method::POST, &[2][..]),
        (OK, 150, Method::POST, &[1, 1]),
        (OK, 150, Method::DELETE, &[1, 1]),
        (OK, 20_000, Method::GET, &[2]),
        (announced, 1900, Method::POST, &[2]),
        (announced, 2100, Method::POST, &[1, 1]),
    ] {
        with_proxy(to(""), &[first, OK], async move |transcript| {
            let client = Client::new();
            api(&client, Method::GET).await.unwrap();
            time::sleep(Duration::from_millis(idle_ms)).await;
            assert_eq!(outcome(api(&client, method.clone())).await, "200 ok");
            assert_eq!(transcript.counts(), counts, "{method} after {idle_ms} ms");
        });
    }
}

#[test]
fn only_a_safe_request_is_sent_again_and_only_once() {
    let (closes, times_out) = (SayAndClose(""), SayAndClose("HTTP/1.1 408 Idle\r\nContent-Length: 0\r\n\r\n"));
    for (method, steps, expected, counts) in [
        (Method::GET, [OK, closes, OK], "200 ok", &[2, 1][..]),
        (Method::GET, [OK, times_out, OK], "200 ok", &[2, 1]),
        (Method::GET, [OK, closes, closes], "502 Bad Gateway", &[2, 1]),
        (Method::POST, [OK, closes, OK], "502 Bad Gateway", &[2]),
        (Method::PUT, [OK, closes, OK], "502 Bad Gateway", &[2]),
    ] {
        with_proxy(to(""), &steps, async move |transcript| {
            let client = Client::new();
            api(&client, Method::GET).await.unwrap();
            assert_eq!(outcome(api(&client, method.clone())).await, expected, "{method}");
            assert_eq!(transcript.counts(), counts, "{method}");
        });
    }
}

#[test]
fn a_post_that_is_written_behind_the_back_end_s_close_is_sent_on_another_connection() {
    for backend in drivers() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/", listener.local_addr().unwrap());
        let ((close, told_to_close), (report, closed)) = (mpsc::channel(), mpsc::channel());
        std::thread::spawn(move || {
            for mut socket in listener.incoming().take(2).flatten() {
                assert!(socket.read(&mut [0; 1000]).unwrap() > 0);
                socket.write_all(b"HTTP/1.1 200 OK\r\nKeep-Alive: timeout=999\r\nContent-Length: 2\r\n\r\nok").unwrap();
                _ = told_to_close.recv();
                drop(socket);
                _ = report.send(());
            }
        });
        crate::common::block_on(backend, async move {
            let client = Client::new();
            client.get(&url).await.unwrap();
            // The loop is blocked meanwhile, so it writes the request before it sees the close.
            close.send(()).unwrap();
            closed.recv().unwrap();
            assert_eq!(outcome(client.post(&url).body("once")).await, "200 ok", "{backend:?}");
        });
    }
}

#[test]
fn a_connection_that_ntlm_or_negotiate_has_authenticated_serves_only_its_client() {
    for scheme in ["NTLM", "negotiate"] {
        with_proxy(to(""), &[OK; 5], async move |transcript| {
            let (user, other) = (Client::new(), Client::new());
            for leg in ["first", "second"] {
                api(&user, Method::GET).header("authorization", format!("{scheme} {leg}")).await.unwrap();
            }
            api(&other, Method::GET).header("who", "other").await.unwrap();
            api(&user, Method::GET).header("who", "user").await.unwrap();
            drop(user);
            time::sleep(seconds(2)).await;
            api(&Client::new(), Method::GET).await.unwrap();
            assert_eq!(transcript.counts(), [3, 2]);
            assert!(transcript.connections()[0].contains("who: user"));
        });
    }
}

#[test]
fn a_client_that_leaves_frees_its_connection_to_the_back_end() {
    crate::script::simulate(async {
        let listen = async |address, http| Server::bind(address).unwrap().listen(http).await.unwrap();
        let back_end = listen("127.0.0.1:81", Http::new(crate::support::site())).await;
        let proxy = Proxy::new("http://127.0.0.1:81").unwrap();
        let _front = listen("127.0.0.1:80", Http::new(proxy.clone())).await;
        for path in ["hang", "events", "endless"] {
            let (fetch, held) = (Client::new().get(format!("{FRONT}/{path}")), || proxy.back_ends()[0].status().active);
            let client = eddyline::spawn(async {
                let _unread = fetch.await;
                std::future::pending::<()>().await
            });
            time::sleep(seconds(1)).await;
            assert_eq!((back_end.connections(), held()), (1, 1), "{path}");
            client.abort();
            time::sleep(Duration::from_millis(10)).await;
            assert_eq!((back_end.connections(), held()), (0, 0), "{path}");
        }
    });
}
