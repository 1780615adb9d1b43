//! Counting the set bits of a long string.

/// As many words as the widest vector that is used.
type Lanes = [u64; 4];

const BLOCK_WORDS: usize = 16 * size_of::<Lanes>() / 8;

/// Uses AVX2 if the processor has it, since a build for any x86-64 may not even use the `popcnt` instruction.
#[allow(unsafe_code, reason = "choosing instructions at run time has no safe spelling")]
pub(super) fn count_ones(words: &[[u8; 8]]) -> usize {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("popcnt") {
        #[target_feature(enable = "avx2,popcnt")]
        fn with_avx2(words: &[[u8; 8]]) -> usize {
            harley_seal(words)
        }
        // SAFETY: the processor has both features.
        return unsafe { with_avx2(words) };
    }
    harley_seal(words)
}

/// The Harley-Seal method: adders keep a four-bit counter for each bit position, and only their overflow is counted.
#[inline(always)]
fn harley_seal(words: &[[u8; 8]]) -> usize {
    let (blocks, rest) = words.as_chunks::<BLOCK_WORDS>();
    let (mut counters, mut sixteens) = ([Lanes::default(); 4], 0);
    for block in blocks {
        let [ones, twos, fours, eights] = &mut counters;
        let load = |index: usize| -> Lanes { std::array::from_fn(|lane| u64::from_ne_bytes(block[index * 4 + lane])) };
        let mut of_two = |at: usize| add(ones, load(at), load(at + 1));
        let mut of_four = |at: usize| add(twos, of_two(at), of_two(at + 2));
        let mut of_eight = |at: usize| add(fours, of_four(at), of_four(at + 4));
        sixteens += count(add(eights, of_eight(0), of_eight(8)));
    }
    let counted = counters.into_iter().rev().fold(sixteens, |sum, counter| sum * 2 + count(counter));
    counted + rest.iter().map(|&word| u64::from_ne_bytes(word).count_ones() as usize).sum::<usize>()
}

/// Adds two bits to a third, at each position. Returns the carries.
#[inline(always)]
fn add(sums: &mut Lanes, first: Lanes, second: Lanes) -> Lanes {
    std::array::from_fn(|lane| {
        let differ = first[lane] ^ second[lane];
        let carry = first[lane] & second[lane] | differ & sums[lane];
        sums[lane] ^= differ;
        carry
    })
}

#[inline(always)]
fn count(lanes: Lanes) -> usize {
    lanes.iter().map(|lane| lane.count_ones() as usize).sum()
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_length_is_counted_as_word_by_word() {
        let mut rng = fastrand::Rng::with_seed(1);
        for len in 0..400 {
            let words: Vec<_> = (0..len).map(|_| if len % 3 == 0 { u64::MAX } else { rng.u64(..) }).collect();
            let expected: usize = words.iter().map(|word| word.count_ones() as usize).sum();
            let words: Vec<_> = words.into_iter().map(u64::to_ne_bytes).collect();
            assert_eq!([super::count_ones(&words), super::harley_seal(&words)], [expected; 2]);
        }
    }
}
