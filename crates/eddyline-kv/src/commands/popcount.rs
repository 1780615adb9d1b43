//! Counting the set bits of a long string.

/// Uses AVX2 if the processor has it, since a build for any x86-64 may not even use the `popcnt` instruction.
#[allow(unsafe_code, reason = "choosing instructions at run time has no safe spelling")]
pub(super) fn count_ones(words: &[[u8; 8]]) -> usize {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("popcnt") {
        // SAFETY: the processor has both features.
        return unsafe { avx2::count_ones(words) };
    }
    word_by_word(words)
}

#[inline(always)]
fn word_by_word(words: &[[u8; 8]]) -> usize {
    words.iter().map(|&word| u64::from_ne_bytes(word).count_ones() as usize).sum()
}

#[cfg(target_arch = "x86_64")]
mod avx2 {
    use std::arch::x86_64::{
        __m256i as Vector, _mm256_and_si256 as and, _mm256_extract_epi64 as lane, _mm256_or_si256 as or,
        _mm256_setr_epi64x as vector, _mm256_xor_si256 as xor,
    };

    /// The Harley-Seal method: adders keep a four-bit counter for each bit position, and only their overflow is counted.
    #[target_feature(enable = "avx2,popcnt")]
    pub(super) fn count_ones(words: &[[u8; 8]]) -> usize {
        let (blocks, rest) = words.as_chunks::<64>();
        let ([mut ones, mut twos, mut fours, mut eights], mut sixteens) = ([vector(0, 0, 0, 0); 4], 0);
        for block in blocks {
            // Adds eight vectors to the three low counters, and gives their overflow.
            macro_rules! add_eight {
                ($at:expr) => {{
                    let mut carries = [ones; 4];
                    for (index, carry) in carries.iter_mut().enumerate() {
                        *carry = add(&mut ones, load(block, $at + index * 2), load(block, $at + index * 2 + 1));
                    }
                    let (first, second) =
                        (add(&mut twos, carries[0], carries[1]), add(&mut twos, carries[2], carries[3]));
                    add(&mut fours, first, second)
                }};
            }
            let (first, second) = (add_eight!(0), add_eight!(8));
            sixteens += count(add(&mut eights, first, second));
        }
        16 * sixteens + 8 * count(eights) + 4 * count(fours) + 2 * count(twos) + count(ones) + super::word_by_word(rest)
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    fn load(block: &[[u8; 8]; 64], index: usize) -> Vector {
        let (words, from) = (&block[index * 4..], i64::from_ne_bytes);
        vector(from(words[0]), from(words[1]), from(words[2]), from(words[3]))
    }

    /// Adds two bits to a third, at each position. Returns the carries.
    #[inline]
    #[target_feature(enable = "avx2")]
    fn add(sums: &mut Vector, first: Vector, second: Vector) -> Vector {
        let differ = xor(first, second);
        let carries = or(and(first, second), and(differ, *sums));
        *sums = xor(*sums, differ);
        carries
    }

    #[inline]
    #[target_feature(enable = "avx2,popcnt")]
    fn count(bits: Vector) -> usize {
        let [a, b, c, d] = [lane::<0>(bits), lane::<1>(bits), lane::<2>(bits), lane::<3>(bits)];
        (a.count_ones() + b.count_ones() + c.count_ones() + d.count_ones()) as usize
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_length_is_counted_as_word_by_word() {
        let mut rng = fastrand::Rng::with_seed(1);
        for len in 0..400 {
            let words: Vec<_> =
                (0..len).map(|_| if len % 3 == 0 { u64::MAX } else { rng.u64(..) }.to_ne_bytes()).collect();
            assert_eq!(super::count_ones(&words), super::word_by_word(&words));
        }
    }
}
