//! A peer may never send more ahead of the server's reads than the input budget has counted.

use std::cell::RefCell;
use std::time::Instant;

use eddyline::channel::Budget;
use eddyline::time;
use eddyline_quic::Limits;
use eddyline_quic::raw::{self, Dir, Listener, Multiplexer, StreamId, Streams};

use crate::keys::LOCALHOST;
use crate::peers::*;

const UNCOUNTED_BYTES: usize = 128 << 10;

struct ReadsNothing;

impl Multiplexer for ReadsNothing {
    fn advance(&mut self, streams: &Streams) -> Option<Instant> {
        while streams.next_event().is_some() {}
        None
    }
}

/// Runs `test` with the client's side of a connection, the server's side, and the server's budget.
fn with_both_sides(test: impl AsyncFnOnce(Streams, Streams, Budget) + 'static) {
    thread_local!(static ACCEPTED: RefCell<Option<Streams>> = const { RefCell::new(None) });
    on_perfect_network(async {
        let listener = Listener::new(&LOCALHOST.acceptor(), Limits::default(), |streams| {
            ACCEPTED.set(Some(streams.clone()));
            ReadsNothing
        });
        let (budget, tls) = (Budget::new(64 << 20), LOCALHOST.connector());
        let server = bind().input_budget(budget.clone()).listen_udp(listener.unwrap()).await.unwrap();
        let client = raw::connect(&tls, address(&server), "localhost", Limits::default(), |_| ReadsNothing).await;
        time::sleep(seconds(1)).await;
        test(client.unwrap(), ACCEPTED.take().unwrap(), budget).await;
        stop(server).await;
    });
}

/// Opens a stream, and gives it with how many bytes the peer then takes on it.
async fn fill_stream(streams: &Streams) -> (StreamId, usize) {
    let (id, mut bytes) = (streams.open(Dir::Bi).unwrap(), vec![0; 1 << 20].into());
    for _ in 0..12 {
        streams.write(id, &mut bytes).unwrap();
        time::sleep(seconds(1)).await;
    }
    (id, (1 << 20) - bytes.len())
}

#[test]
fn a_stream_that_both_sides_abandon_does_not_widen_the_window() {
    with_both_sides(async |client, server, _| {
        for _ in 0..3 {
            let (id, taken_bytes) = fill_stream(&client).await;
            assert_eq!(taken_bytes, UNCOUNTED_BYTES);
            client.reset(id, 0);
            time::sleep(seconds(1)).await;
            server.stop(id, 0);
        }
    });
}

#[test]
fn the_window_of_a_paused_stream_counts_until_the_peer_has_used_it_up() {
    with_both_sides(async |client, server, budget| {
        let paused = server.pause();
        let (id, taken_bytes) = fill_stream(&client).await;
        assert_eq!(taken_bytes, 1 << 20);
        drop(paused);
        server.read(id, &mut Vec::new(), usize::MAX);
        let (id, taken_bytes) = fill_stream(&client).await;
        assert!(taken_bytes <= UNCOUNTED_BYTES + budget.used(), "{taken_bytes} and {}", budget.used());

        server.read(id, &mut Vec::new(), usize::MAX);
        time::sleep(seconds(1)).await;
        assert!(budget.used() <= 2 * UNCOUNTED_BYTES, "{}", budget.used());
    });
}

#[test]
fn single_bytes_on_many_streams_count_for_what_they_hold_and_cost_the_connection_if_there_is_no_room() {
    with_both_sides(async |client, _, budget| {
        let ids = Vec::from_iter(std::iter::from_fn(|| client.open(Dir::Bi)));
        let trickle = async || {
            for _ in 0..30 {
                ids.iter().for_each(|&id| _ = client.write(id, &mut vec![0].into()));
                time::sleep(seconds(1)).await;
            }
        };
        trickle().await;
        assert!(budget.used() > 6 << 20 && client.ending().is_none(), "{}", budget.used());

        let mut others = budget.reserve();
        others.force_resize(60 << 20);
        trickle().await;
        assert!(client.ending().is_some());
    });
}
