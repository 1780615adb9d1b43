//! The output queue.

use eddyline_driver::{Output, Segment, pool};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::rig::pattern;

#[test]
fn chunks_that_outgrew_their_size_hints_do_not_pile_up_in_the_pool() {
    let mut output = Output::default();
    for _ in 0..20 {
        output.tail(100).resize(1 << 20, 0);
        let Some(Segment::Chunk(sent)) = output.pop() else { panic!("the tail is a chunk") };
        pool::give_back(sent);
    }
    assert!(pool::spare_bytes() < 2 << 20);
}

#[test]
fn the_pool_keeps_as_many_growable_vectors_as_were_in_use_together() {
    let mut vectors = [(); 5].map(|()| pool::take());
    vectors.iter_mut().for_each(|vector| vector.reserve(1 << 20));
    vectors.into_iter().for_each(pool::give_back);
    assert!(pool::spare_bytes() >= 5 << 20);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 128, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn what_is_queued_comes_out_in_order_in_bounded_chunks(
        steps in prop::collection::vec((0..4, prop_oneof![0..600usize, 4000..9000usize, 131_000..131_200usize, 0..400_000usize]), 0..12),
    ) {
        let (mut output, mut queued, mut popped) = (Output::default(), Vec::new(), Vec::new());
        let mut pop = |output: &mut Output| match output.pop() {
            Some(Segment::Chunk(chunk)) => {
                assert!(!chunk.is_empty() && chunk.capacity() <= 128 << 10);
                popped.extend_from_slice(&chunk);
                pool::give_back(chunk);
            }
            Some(Segment::Shared(bytes)) => popped.extend_from_slice(&bytes),
            Some(Segment::File(_)) => unreachable!(),
            None => assert!(output.is_empty()),
        };
        for (kind, len) in steps {
            let bytes = pattern(len);
            queued.extend_from_slice(&bytes);
            if kind == 0 { output.share(bytes.into()) } else { output.copy(&bytes) }
            if kind == 1 {
                pop(&mut output);
            }
        }
        while !output.is_empty() {
            pop(&mut output);
        }
        prop_assert!(popped == queued);
    }
}
