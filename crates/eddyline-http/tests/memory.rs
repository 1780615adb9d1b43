//! What requests and idle connections cost in memory. It is a program of its own, since it replaces the allocator.

#[path = "../../eddyline-driver/tests/driver/counting.rs"]
mod counting;
#[path = "http/frames.rs"]
#[allow(dead_code, reason = "it is shared with the main suite")]
mod frames;
#[path = "http/support.rs"]
#[allow(dead_code, reason = "it is shared with the main suite")]
mod support;

use eddyline::memory::pool;
use eddyline::testing::TestChannel;
use eddyline_http::Http;

use self::counting::{ALLOCATED_BYTES, ALLOCATIONS};
use self::frames::*;
use self::support::{connect, get, seconds, site};

fn assert_no_allocation(channel: &TestChannel, mut requests: impl FnMut(usize) -> Vec<u8>) {
    let mut allocations_for_100 = || {
        let input = requests(100);
        channel.set_window(Some(0));
        let before = ALLOCATIONS.get();
        channel.receive(&input);
        let allocations = ALLOCATIONS.get() - before;
        channel.set_window(None);
        assert_eq!(channel.take_output().windows(4).filter(|bytes| bytes == b"home").count(), 100);
        allocations
    };
    // The first round fills the pool. The test channel itself copies the input, and keeps the buffer of the output.
    let [_, later @ ..] = [(); 4].map(|()| allocations_for_100());
    assert!(later.iter().all(|&allocations| allocations <= 2), "{later:?}");
}

#[test]
fn a_plain_request_needs_no_allocation_on_http_1() {
    assert_no_allocation(&connect(), |count| get("/").repeat(count).into());
}

#[test]
fn a_plain_request_needs_no_allocation_on_http_2() {
    let (channel, mut ids) = (open(), ids(1000));
    let fields = [("accept", "*/*"), ("cookie", "a=1"), ("cookie", "b=2")];
    assert_no_allocation(&channel, |count| {
        ids.by_ref().take(count).flat_map(|id| head(id, "GET", "/", &fields)).collect()
    });
}

#[test]
fn an_idle_http2_connection_holds_under_4_kib_whatever_burst_it_has_served() {
    let bytes_in_use = || ALLOCATED_BYTES.get() - pool::spare_bytes().cast_signed();
    let http = Http::new(site());
    let channel = open_to(&http);
    channel.receive(Vec::from_iter(ids(200).flat_map(|id| request(id, "/slow"))));
    channel.advance(seconds(5));
    assert_eq!(frames(&channel).iter().filter(|frame| frame.kind == DATA).count(), 200);
    let while_idle = bytes_in_use();
    channel.reset();
    let held = while_idle - bytes_in_use();
    assert!((500..4096).contains(&held), "{held} bytes");
}
