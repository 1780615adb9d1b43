//! Listeners that are added and removed while a server runs.

use std::cell::OnceCell;
use std::io::ErrorKind;

use eddyline::codec::Lines;
use eddyline::net::{ListenerSet, ServerHandle};
use eddyline::pipeline::Text;
use eddyline::{Client, Connection, Pipeline, Server};

use crate::support::*;

fn shout() -> Pipeline {
    Pipeline::new().then(Lines::new()).handle(|line, channel| channel.write(line.to_uppercase()))
}

/// A running server, its set, and the one listener that it started with.
async fn start_set(server: Server) -> (ServerHandle, ListenerSet, ServerHandle) {
    let started = OnceCell::new();
    let whole = server.listen_set(async |set| {
        let first = set.add("127.0.0.1:0", shout).await?;
        started.get_or_init(|| (set, first));
        Ok(())
    });
    let whole = whole.await.unwrap();
    let (set, first) = started.into_inner().unwrap();
    (whole, set, first)
}

async fn open(listener: &ServerHandle) -> Connection<Text> {
    Client::new().open(listener.address(), Pipeline::new().then(Lines::new())).await.unwrap()
}

macro_rules! is_served {
    ($connection:expr) => {{
        _ = $connection.write("hello").await;
        $connection.read().await.ok().flatten().as_deref() == Some("HELLO")
    }};
}

on_both_drivers! {
    fn closing_a_listener_drains_its_connections_and_no_others(backend) {
        block_on(backend, async move {
            let (whole, set, first) = start_set(Server::unbound().loops(2).loop_options(options(backend))).await;
            assert_eq!(whole.addresses(), first.addresses());
            let second = set.add("localhost:0", shout).await.unwrap();
            let (mut to_first, mut to_second) = (open(&first).await, open(&second).await);
            assert!(is_served!(to_first) && is_served!(to_second));
            assert_eq!(whole.connections(), 2);

            assert_eq!(whole.current_addresses(), [first.addresses(), second.addresses()].concat());
            first.shutdown();
            assert_eq!(whole.current_addresses(), second.addresses());
            assert_eq!(to_first.read().await.unwrap(), None);
            drop(to_first);
            first.stopped().await;
            assert!(is_served!(to_second) && whole.is_ready());

            whole.shutdown();
            assert_eq!(to_second.read().await.unwrap(), None);
            drop(to_second);
            whole.stopped().await;
            assert!(set.add("127.0.0.1:0", shout).await.is_err());
        });
    }

    fn the_listeners_share_one_cap_on_connections(backend) {
        block_on(backend, async {
            let (_whole, set, first) = start_set(Server::unbound().loops(1).max_connections(1)).await;
            let mut admitted = open(&first).await;
            assert!(is_served!(admitted));
            let mut refused = open(&set.add("127.0.0.1:0", shout).await.unwrap()).await;
            assert!(!is_served!(refused));
        });
    }

    fn a_taken_address_harms_no_other_listener(backend) {
        block_on(backend, async {
            let (whole, set, first) = start_set(Server::unbound().loops(1)).await;
            assert_eq!(set.add(first.address(), shout).await.unwrap_err().kind(), ErrorKind::AddrInUse);
            let mut connection = open(&first).await;
            assert!(is_served!(connection) && whole.is_ready());
        });
    }

    fn a_server_needs_a_listener_to_start(backend) {
        block_on(backend, async {
            let empty_set = Server::unbound().listen_set(async |_| Ok(())).await;
            for refused in [empty_set, Server::unbound().listen(shout).await] {
                assert_eq!(refused.unwrap_err().to_string(), "the server has no address to listen on");
            }
        });
    }
}
