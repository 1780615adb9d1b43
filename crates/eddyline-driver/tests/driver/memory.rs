//! Allocation in steady state.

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
                while rig.driver.pop_spent().is_some() {}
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
fn a_few_reserved_bytes_do_not_take_a_large_spare_until_they_need_it() {
    pool::give_back(Vec::with_capacity(8 << 20));
    let mut tail = Vec::new();
    pool::reserve(&mut tail, 3);
    tail.extend(b"few");
    assert!(tail.capacity() <= 512);
    pool::reserve(&mut tail, 1 << 20);
    assert_eq!((&tail[..], tail.capacity()), (&b"few"[..], 8 << 20));
}
