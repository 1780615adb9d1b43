//! A server's total for buffered input, with a plain codec.

use std::time::Duration;

use eddyline::channel::Budget;
use eddyline::codec::LengthField;
use eddyline::driver::simulated::{Faults, Network};
use eddyline::event_loop::LoopOptions;
use eddyline::memory::pool;
use eddyline::net::{EndReason, ServerHandle};
use eddyline::pipeline::Stream;
use eddyline::{Client, Connection, Error, EventLoop, Pipeline, Server, time};

const MIB: usize = 1 << 20;

/// Runs `test` against a simulated server that answers each frame with an empty one.
fn with_server(server: Server, test: impl AsyncFnOnce(ServerHandle) + 'static) {
    let driver = Box::new(Network::new(1, Faults::none()).driver());
    let answer = || Pipeline::new().then(LengthField::u32()).handle(|_, channel| channel.write(Vec::<u8>::new()));
    let run = async move { test(server.listen_local(answer).await.unwrap()).await };
    EventLoop::with_driver(driver, &LoopOptions::default()).unwrap().block_on(run).unwrap();
}

fn server(budget_bytes: usize) -> Server {
    Server::bind("127.0.0.1:7000").unwrap().input_budget(Budget::new(budget_bytes))
}

/// Sends a frame of `len` bytes, all but the last.
async fn begin_frame(server: &ServerHandle, len: usize) -> Connection<Stream> {
    let connection = Client::new().open(server.address().clone(), Pipeline::new()).await.unwrap();
    _ = connection.write([&(len as u32).to_be_bytes()[..], &vec![0; len - 1]].concat()).await;
    time::sleep(Duration::from_secs(1)).await;
    connection
}

async fn is_answered(mut connection: Connection<Stream>) -> bool {
    _ = connection.write(vec![0]).await;
    matches!(connection.read().await, Ok(Some(_)))
}

#[test]
fn a_large_newcomer_is_refused_while_small_frames_and_those_in_progress_are_served() {
    let (sender, reasons) = std::sync::mpsc::channel();
    let server = server(4 * MIB).on_connection_end(move |end| _ = sender.send(end.reason));
    with_server(server, async move |server| {
        let holder = begin_frame(&server, 3 * MIB).await;
        assert!(!is_answered(begin_frame(&server, 100_000).await).await);
        assert!(is_answered(begin_frame(&server, 20_000).await).await);
        assert!(is_answered(holder).await);
        assert_eq!(server.input_budget().used(), 0);
        assert!(reasons.try_iter().any(|reason| matches!(reason, EndReason::Failed(Error::OverBudget(_)))));
    });
}

#[test]
fn a_frame_in_a_far_larger_spare_buffer_counts_for_that_buffer_or_gives_it_up() {
    for (budget_bytes, counted) in [(1024 * MIB, 16 * MIB), (32 * MIB, 200_003)] {
        with_server(server(budget_bytes), async move |server| {
            pool::give_back(Vec::with_capacity(32 * MIB));
            let connection = begin_frame(&server, 200_000).await;
            assert_eq!(server.input_budget().used(), counted);
            assert!(is_answered(connection).await);
            while pool::take().capacity() > 0 {}
        });
    }
}

#[test]
fn a_paused_channel_is_not_refused_but_reads_no_further_ahead_while_the_budget_is_tight() {
    let driver = Box::new(Network::new(1, Faults::none()).driver());
    let run = async {
        let paused = || Pipeline::new().handle(|_, channel| _ = channel.set_state(channel.pause()));
        let server = server(MIB).listen_local(paused).await.unwrap();
        let mut others = server.input_budget().reserve();
        others.force_resize(MIB);
        let connection = Client::new().open(server.address().clone(), Pipeline::new()).await.unwrap();
        for _ in 0..10 {
            connection.write(vec![0; 2000]).await.unwrap();
            time::sleep(Duration::from_secs(1)).await;
        }
        let held = server.input_budget().used() - MIB;
        assert!((2000..10_000).contains(&held) && !connection.peer_has_ended(), "{held} bytes are held");
    };
    EventLoop::with_driver(driver, &LoopOptions::default()).unwrap().block_on(run).unwrap();
}
