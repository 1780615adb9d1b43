//! Allocation in steady state, and memory after a burst.

use bytes::Bytes;
use eddyline_driver::*;

use crate::counting::ALLOCATIONS;
use crate::rig::*;

suite!(messages_of_any_size_allocate_nothing_in_steady_state);

fn messages_of_any_size_allocate_nothing_in_steady_state(mut rig: Rig) {
    let (client, _) = rig.pair();
    let bytes = Bytes::from(pattern(300_000));
    let mut completions = Vec::with_capacity(1024);
    let mut round = || {
        let before = ALLOCATIONS.get();
        for (copied, shared) in [(16, 0), (4096, 0), (300_000, 0), (100, 50_000)] {
            let mut output = Output::default();
            output.copy(&bytes[..copied]);
            output.share(bytes.slice(..shared));
            let mut unaccounted = 2 * (copied + shared) as u64 - rig.driver.send(client, output);
            while unaccounted > 0 {
                rig.driver.poll(None, &mut completions).unwrap();
                for completion in completions.drain(..) {
                    unaccounted -= match completion.outcome {
                        Outcome::Received(buffer) => buffer.len() as u64,
                        Outcome::Sent(count) => count,
                        other => panic!("unexpected {other:?}"),
                    };
                }
            }
        }
        ALLOCATIONS.get() - before
    };
    let allocating_rounds = (0..50).filter(|_| round() > 0).count();
    // The first round fills the pool, and a few later ones may grow a queue.
    assert!(allocating_rounds < 10, "{allocating_rounds} of 50 rounds allocated");
}

#[test]
fn the_pool_empties_after_a_burst() {
    std::thread::scope(|scope| Rig::real().for_each(|rig| _ = scope.spawn(move || burst_and_wait(rig()))));
}

fn burst_and_wait(mut rig: Rig) {
    let (client, server) = rig.pair();
    rig.transfer(client, server, &pattern(4 << 20));
    pool::give_back(Vec::with_capacity(8 << 20));
    assert!(pool::spare_bytes() >= 8 << 20);
    while pool::spare_bytes() > 256 << 10 {
        // With no timeout of the caller's, the driver has to wake itself.
        rig.driver.poll(None, &mut Vec::new()).unwrap();
    }
}

#[test]
fn a_few_reserved_bytes_do_not_take_a_large_spare_until_they_need_it() {
    pool::give_back(Vec::with_capacity(8 << 20));
    let mut tail = Vec::new();
    pool::reserve(&mut tail, 3);
    tail.extend(b"few");
    assert!(tail.capacity() <= 512);
    pool::reserve(&mut tail, 1 << 20);
    assert_eq!((&tail[..], tail.capacity()), (&b"few"[..], 8 << 20));
}
