//! Unchanged servers and clients on the simulated network.

use std::io;
use std::time::Duration;

use eddyline::codec::{LengthField, Lines};
use eddyline::net::{Address, WhenTaken};
use eddyline::testing::{Faults, simulate};
use eddyline::{Client, Error, Pipeline, Server, spawn, time};

use crate::support::{pattern, shout};

async fn ask(address: &Address) -> Result<Option<String>, Error> {
    let mut connection = Client::new().open(address, Pipeline::new().then(Lines::new())).await?;
    connection.write("hi").await?;
    connection.read().await
}

/// Several clients pipeline frames at an echo server. Returns how many finished, and when the server had stopped.
fn exchange_frames(seed: u64, faults: Faults) -> (usize, Duration) {
    simulate(seed, faults, async |network| {
        let frames = || Pipeline::new().then(LengthField::u32()).handle(|frame, channel| channel.write(frame));
        let server = Server::bind("127.0.0.1:0").unwrap().listen(frames).await.unwrap();
        let client = async |address: Address| -> Result<(), Error> {
            let mut connection = Client::new().open(address, Pipeline::new().then(LengthField::u32())).await?;
            let sizes = [3, 0, 5000, 200_000, 60];
            sizes.iter().try_for_each(|&len| connection.handle().write(pattern(len)))?;
            connection.close_output();
            for len in sizes {
                assert!(connection.read().await?.unwrap() == pattern(len));
            }
            assert_eq!(connection.read().await?, None);
            Ok(())
        };
        let mut finished = 0;
        for client in [(); 3].map(|()| spawn(client(server.address().clone()))) {
            finished += usize::from(client.await.unwrap().is_ok());
        }
        server.shutdown();
        server.stopped().await;
        (finished, network.elapsed())
    })
}

#[test]
fn every_frame_survives_delays_splits_and_short_writes_and_a_seed_replays() {
    let runs: Vec<_> = (0..20).map(|seed| exchange_frames(seed, Faults::default())).collect();
    assert!(runs.iter().all(|&(finished, _)| finished == 3));
    assert_eq!(exchange_frames(7, Faults::default()), runs[7]);
    assert_ne!(runs[7], runs[8]);
}

#[test]
fn resets_end_connections_with_an_error_and_leak_nothing() {
    let finished: usize =
        (0..20).map(|seed| exchange_frames(seed, Faults { resets: 0.01, ..Faults::default() }).0).sum();
    assert!((1..60).contains(&finished), "{finished}");
}

#[test]
fn a_listener_that_fails_is_bound_again_and_one_short_of_descriptors_only_rests() {
    for errno in [libc::EINVAL, libc::EMFILE] {
        simulate(0, Faults::none(), async move |network| {
            let server = Server::bind("127.0.0.1:0").unwrap().listen(shout).await.unwrap();
            ask(server.address()).await.unwrap();
            assert!(network.fail_listener(server.address(), io::Error::from_raw_os_error(errno)));
            time::sleep(Duration::from_millis(1)).await;
            assert_eq!(ask(server.address()).await.is_ok(), errno == libc::EMFILE);
            time::sleep(Duration::from_secs(1)).await;
            assert_eq!(ask(server.address()).await.unwrap().unwrap(), "HI");
            server.shutdown();
        });
    }
}

#[test]
fn a_taken_address_is_retried_with_back_off_until_it_is_free_or_patience_ends() {
    simulate(0, Faults::none(), async |network| {
        let patient = |seconds| {
            let policy = WhenTaken::RetryFor(Duration::from_secs(seconds));
            Server::bind("127.0.0.1:80").unwrap().when_taken(policy).listen(shout)
        };
        let first = patient(0).await.unwrap();
        assert_eq!(patient(1).await.unwrap_err().kind(), io::ErrorKind::AddrInUse);
        assert_eq!(network.elapsed(), Duration::from_millis(10 + 20 + 40 + 80 + 160 + 320 + 640));
        time::after(Duration::from_secs(5), move || first.shutdown());
        let second = patient(60).await.unwrap();
        assert_eq!(ask(second.address()).await.unwrap().unwrap(), "HI");
        second.shutdown();
    });
}
