//! A total for the output that waits for slow peers.

use std::io::Write;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::Bytes;
use eddyline::channel::OutputBudget;
use eddyline::{Pipeline, time};

use crate::support::{block_on, connect, server};

/// More than a kernel takes for a peer that reads nothing.
const REPLY_BYTES: usize = 16 << 20;
static ZEROS: LazyLock<Vec<u8>> = LazyLock::new(|| vec![0; REPLY_BYTES]);

#[derive(Default)]
struct Census {
    made: AtomicUsize,
    most_at_once: AtomicUsize,
    alive: AtomicUsize,
}

/// Bytes that count themselves for as long as anything holds them.
struct Reply(Arc<Census>);

impl Reply {
    fn counted_in(census: &Arc<Census>) -> Bytes {
        census.made.fetch_add(1, Relaxed);
        census.most_at_once.fetch_max(census.alive.fetch_add(1, Relaxed) + 1, Relaxed);
        Bytes::from_owner(Self(census.clone()))
    }
}

impl AsRef<[u8]> for Reply {
    fn as_ref(&self) -> &[u8] {
        &ZEROS
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        self.0.alive.fetch_sub(1, Relaxed);
    }
}

on_both_drivers! {
    fn a_crowd_that_asks_in_one_turn_and_never_reads_stays_within_the_budget(backend) {
        // More than io_uring completes in one system call.
        const CLIENTS: usize = 200;
        const FITTING_REPLIES: usize = 8;
        block_on(backend, async move {
            let (budget, census) = (OutputBudget::new(FITTING_REPLIES * REPLY_BYTES), Arc::<Census>::default());
            let counter = census.clone();
            let answer = move || {
                let (budget, census) = (budget.clone(), counter.clone());
                Pipeline::new().handle(move |input, channel| {
                    input.take_all();
                    channel.set_output_budget(&budget);
                    channel.write(Reply::counted_in(&census));
                })
            };
            let server = server(backend).listen_local(answer).await.unwrap();
            let crowd = Vec::from_iter((0..CLIENTS).map(|_| connect(server.address().as_ip().unwrap())));
            while server.connections() < CLIENTS {
                time::sleep(Duration::from_millis(1)).await;
            }
            // The server's loop is this one, so all of the requests are there when it next polls.
            crowd.iter().for_each(|mut client| client.write_all(b"?").unwrap());
            while census.made.load(Relaxed) < CLIENTS {
                time::sleep(Duration::from_millis(1)).await;
            }
            // A few more fit, since the part of each that the kernel has taken does not count.
            let most = census.most_at_once.load(Relaxed);
            assert!((FITTING_REPLIES..2 * FITTING_REPLIES).contains(&most), "{most} replies were in memory at once");
        });
    }
}
