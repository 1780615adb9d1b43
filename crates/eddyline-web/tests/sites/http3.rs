//! HTTP/3 beside HTTPS.

use std::future::poll_fn;
use std::net::UdpSocket;
use std::task::{Poll, Waker};
use std::time::Instant;

use eddyline::driver::Backend;
use eddyline_quic::raw::{self, Dir, Multiplexer, ReadEnd, Streams};
use eddyline_tls::{Connector, Roots};

use crate::harness::*;
use crate::support::{PATIENCE, block_on, wait_until};

const SITE: &str = r#"
    listen_tls = 0
    site = { tls = { cert = "a.crt", key = "a.key" }, route = { files = "www" } }
"#;
/// A HEADERS frame for `GET https://a.test/`.
const REQUEST: &[u8] = b"\x01\x0d\0\0\xd1\xd7\xc1\x50\x06a.test";

/// Wakes its task at any news.
struct Watcher(Waker);

impl Multiplexer for Watcher {
    const MAX_ONE_WAY_STREAMS: u32 = 3;

    fn advance(&mut self, streams: &Streams) -> Option<Instant> {
        while streams.next_event().is_some() {
            self.0.wake_by_ref();
        }
        None
    }
}

/// The frames of the response to [`REQUEST`].
fn get_over_quic(backend: Backend, folder: &Folder, server: &Running) -> Vec<u8> {
    let (roots, address) = (Roots::from_file(folder.path("a.crt")).unwrap(), server.address(true));
    block_on(backend, async move {
        let tls = Connector::trusting(roots).alpn(["h3"]).handshake_timeout(PATIENCE);
        let watcher = Watcher(poll_fn(|context| Poll::Ready(context.waker().clone())).await);
        let streams = raw::connect(&tls, address, "a.test", Default::default(), |_| watcher).await.unwrap();
        let (id, mut response) = (streams.open(Dir::Bi).unwrap(), Vec::new());
        streams.write(id, &mut REQUEST.into()).unwrap();
        streams.finish(id);
        let is_whole = |response: &mut _| streams.read(id, response, usize::MAX) == ReadEnd::Finished;
        poll_fn(|_| if is_whole(&mut response) { Poll::Ready(()) } else { Poll::Pending }).await;
        streams.control().close();
        response
    })
}

on_both_drivers! {
    fn https_announces_http3_exactly_while_it_is_served(backend) {
        let folder = Folder::new();
        let root = folder.certify("a", &["a.test"]);
        // Another program may have the UDP port with the number that TCP got.
        let mut servers = std::iter::repeat_with(|| folder.serve(backend, SITE)).take(20);
        let mut server = servers.find(|server| server.listening[0].has_http3).unwrap();
        let announced = |server: &Running| {
            let answer = server.connect_tls("a.test", &root).ask("GET /", &["Host: a.test:8443"], "");
            assert_eq!(answer.summary(), (200, "home"));
            answer.headers.get("alt-svc").map(str::to_owned)
        };
        assert_eq!(announced(&server).unwrap(), r#"h3=":8443"; ma=86400"#);
        assert!(get_over_quic(backend, &folder, &server).ends_with(b"\0\x04home"));

        server.reload(&folder, &format!("http3 = false\n{SITE}")).unwrap();
        assert_eq!(announced(&server), None);
        let mut rival = None;
        wait_until(|| {
            rival = UdpSocket::bind(server.address(true)).ok();
            rival.is_some()
        });
        server.reload(&folder, SITE).unwrap();
        assert_eq!((announced(&server), server.listening[0].has_http3), (None, false));

        drop(rival);
        wait_until(|| server.reload(&folder, SITE).is_ok() && server.listening[0].has_http3);
        assert!(announced(&server).is_some());
        assert!(get_over_quic(backend, &folder, &server).ends_with(b"\0\x04home"));
    }
}
