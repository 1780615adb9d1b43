//! Holding traffic to a rate, on a virtual clock.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use eddyline::codec::{LengthField, Lines};
use eddyline::handler::{Rate, TrafficShaper};
use eddyline::pipeline::FileRegion;
use eddyline::testing::TestChannel;
use eddyline::{Client, Pipeline, spawn, time};

use super::{ADDRESS, listen, simulate};
use crate::support::*;

const SECOND: Duration = Duration::from_secs(1);

fn shaper(bytes_per_second: u64, shapes_reads: bool) -> TrafficShaper {
    let (shaper, rate) = (TrafficShaper::new(), Rate::bytes_per_second(bytes_per_second));
    if shapes_reads { shaper.reads(rate) } else { shaper.writes(rate) }
}

#[test]
fn either_direction_passes_a_burst_and_then_the_rate_and_finishes_before_the_close() {
    for shapes_reads in [true, false] {
        let (channel, bytes) = (TestChannel::new(echo().on(shaper(1000, shapes_reads))), pattern(2500));
        channel.receive(&bytes);
        channel.end_input();
        let mut received = Vec::new();
        for expected in [100, 1100, 2100, 2500] {
            received.extend(channel.take_output());
            assert_eq!(received.len(), expected);
            assert_eq!(channel.output_has_ended(), expected == 2500);
            channel.advance(SECOND + Duration::from_millis(1));
        }
        assert_eq!(received, bytes);
    }
}

#[test]
fn a_frame_that_takes_many_shares_pays_for_each_byte_once() {
    let count = Pipeline::new().then(LengthField::u16()).handle(|frame, channel| channel.write(&frame[..1]));
    let channel = TestChannel::new(count.on(shaper(1000, true)));
    channel.receive([&1998_u16.to_be_bytes()[..], &[7; 1998]].concat().repeat(2));
    for expected in [&b""[..], b"\0\x01\x07", b"", b"\0\x01\x07"] {
        channel.advance(SECOND);
        assert_eq!(channel.take_output(), expected);
    }
}

#[test]
fn held_output_makes_the_channel_unwritable_and_a_new_rate_applies_at_once() {
    let rate = Rate::bytes_per_second(1000);
    let channel = TestChannel::new(echo().on(TrafficShaper::new().writes(rate.clone())));
    channel.receive(pattern(200_000));
    assert!(!channel.control().is_writable());
    rate.set_bytes_per_second(1_000_000);
    channel.advance(SECOND / 4);
    assert_eq!(channel.take_output(), pattern(200_000));
    assert!(channel.control().is_writable());
}

#[test]
fn channels_share_a_servers_rate_evenly_and_each_keeps_to_its_own() {
    for (clients, expected_seconds) in [(1, 4.0), (2, 4.0), (8, 8.0)] {
        let times = simulate(clients, async move {
            let whole_server = Rate::bytes_per_second(100_000);
            let _server = listen(ADDRESS, move || {
                echo().on(shaper(25_000, false)).on(TrafficShaper::new().writes(whole_server.clone()))
            })
            .await;
            let download = async || {
                let (began, mut left) = (time::now(), 100_000);
                let mut connection = Client::new().open(ADDRESS, Pipeline::new()).await.unwrap();
                connection.write(pattern(left)).await.unwrap();
                while left > 0 {
                    left -= connection.read().await.unwrap().unwrap().len();
                }
                (time::now() - began).as_secs_f64()
            };
            let mut times = Vec::new();
            for task in (0..clients).map(|_| spawn(download())).collect::<Vec<_>>() {
                times.push(task.await.unwrap());
            }
            times
        });
        assert!(times.iter().all(|time| (time / expected_seconds - 1.0).abs() < 0.08), "{times:?}");
    }
}

on_both_drivers! {
    fn a_shaped_file_arrives_whole_and_in_order_with_other_writes(backend) {
        let (mut file, bytes) = (tempfile::tempfile().unwrap(), pattern(1 << 20));
        file.write_all(&bytes).unwrap();
        let region = FileRegion { file: Arc::new(file), offset: 1, len: bytes.len() as u64 - 2 };
        let (first, last) = (bytes[0], bytes[bytes.len() - 1]);
        let server = start(server(backend), move || {
            let region = region.clone();
            Pipeline::new().then(shaper(4 << 20, false)).handle(move |input, channel| {
                input.take_all();
                channel.write(&[first]);
                channel.write(region.clone());
                channel.write(&[last]);
                channel.close();
            })
        });
        let mut stream = server.connect();
        stream.write_all(b"x").unwrap();
        assert!(read_all(&mut stream) == bytes);
    }
}

#[test]
fn an_async_connection_reads_at_the_rate() {
    let acknowledge = Pipeline::new().then(shaper(100, true)).then(Lines::new()).spawn(async |mut connection| {
        while connection.read().await?.is_some() {
            connection.write("").await?;
        }
        Ok(())
    });
    let channel = TestChannel::new(acknowledge);
    channel.receive("123456789\n".repeat(100));
    channel.advance(2 * SECOND + Duration::from_millis(5));
    assert_eq!(channel.take_output().len(), 21);
}
