//! Whole connections on a network that loses, repeats and reorders datagrams.

use std::rc::Rc;
use std::time::Duration;

use eddyline::driver::simulated::Faults;
use eddyline::testing::{for_each_seed, simulate};
use eddyline::{spawn, time};
use eddyline_quic::Client;

use crate::keys::LOCALHOST;
use crate::nat::Nat;
use crate::peers::*;
use crate::support::{echo, pattern};

/// Returns how long it took, in which any difference between two runs shows.
fn run(seed: u64) -> Duration {
    let faults = Faults { lost_datagrams: 0.03, reordered_datagrams: 0.1, ..Faults::default() };
    simulate(seed, faults, async move |network| {
        let mut random = fastrand::Rng::with_seed(seed);
        // A few losses in a row make a handshake take longer than is usually allowed.
        let (tls, patience) = (LOCALHOST.acceptor(), seconds(120));
        let server = listen(eddyline_quic::Quic::new(&tls.handshake_timeout(patience), echo).unwrap()).await;
        let nat = Rc::new(Nat::new(address(&server), 0.0));
        let client = Client::new(&LOCALHOST.connector().handshake_timeout(patience));
        let connection = client.connect_to(nat.address(), "localhost").await.unwrap();
        let streams = Vec::from_iter((0..random.usize(1..6)).map(|_| {
            let (connection, nat) = (connection.clone(), nat.clone());
            let bytes = pattern(1 + random.usize(..[10, 3000, 300_000][seed as usize % 3]));
            let (mut moves, is_abandoned) = (random.bool(), random.u8(..6) == 0);
            let patience = if is_abandoned { Duration::from_millis(random.u64(..50)) } else { Duration::MAX };
            spawn(async move {
                let echoed = exchange(&connection, &bytes, |_| {
                    if std::mem::take(&mut moves) {
                        nat.change_port();
                    }
                });
                if let Ok(echoed) = time::timeout(patience, echoed).await {
                    assert!(echoed.unwrap() == bytes, "the bytes differ");
                }
            })
        }));
        for stream in streams {
            stream.await.unwrap();
        }
        let elapsed = network.elapsed();
        stop(server).await;
        // The server's farewell may have been lost.
        connection.abort(0, "");
        elapsed
    })
}

#[test]
fn each_stream_gets_its_own_bytes_back_and_nothing_is_left_behind() {
    for_each_seed(0..60, |seed| {
        let elapsed = run(seed);
        if seed % 10 == 2 {
            assert_eq!(run(seed), elapsed, "the seed does not replay");
        }
    });
}
