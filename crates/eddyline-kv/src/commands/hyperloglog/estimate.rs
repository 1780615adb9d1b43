//! From elements to registers, and from registers to a count.

use super::{INDEX_BITS, REGISTERS};

/// How many registers have each value.
pub(super) type Histogram = [u32; 64];

/// The bits of a hash that are left after the register's index.
const RANK_BITS: usize = 64 - INDEX_BITS as usize;

/// An element's register, and its rank: the position of the lowest set bit in the rest of its hash.
#[inline]
pub(super) fn observe(element: &[u8]) -> (usize, u8) {
    let hash = murmur64a(element);
    (hash as usize % REGISTERS, (hash >> INDEX_BITS | 1 << RANK_BITS).trailing_zeros() as u8 + 1)
}

/// MurmurHash64A with Redis's seed, which is part of the format.
#[inline]
fn murmur64a(bytes: &[u8]) -> u64 {
    const SEED: u64 = 0xadc8_3b19;
    let scramble = |bits: u64| bits.wrapping_mul(0xc6a4_a793_5bd1_e995);
    let fold = |bits: u64| bits ^ bits >> 47;
    let (words, tail) = bytes.as_chunks();
    let mut hash = words.iter().fold(SEED ^ scramble(bytes.len() as u64), |hash, word| {
        scramble(hash ^ scramble(fold(scramble(u64::from_le_bytes(*word)))))
    });
    if !tail.is_empty() {
        hash = scramble(hash ^ tail.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte)));
    }
    fold(scramble(fold(hash)))
}

/// Otmar Ertl's improved estimator, which needs no correction for small or large counts.
pub(super) fn estimate(histogram: &Histogram) -> u64 {
    const ALPHA: f64 = 0.5 / std::f64::consts::LN_2;
    let registers = REGISTERS as f64;
    let saturated = registers * tau((registers - f64::from(histogram[RANK_BITS + 1])) / registers);
    let sum = histogram[1..=RANK_BITS].iter().rfold(saturated, |sum, &count| (sum + f64::from(count)) * 0.5);
    let empty = registers * sigma(f64::from(histogram[0]) / registers);
    (ALPHA * registers * registers / (sum + empty)).round() as i64 as u64
}

/// The series that accounts for the share of registers that are zero.
fn sigma(share: f64) -> f64 {
    if share == 1.0 {
        return f64::INFINITY;
    }
    let (mut power, mut weight) = (share, 0.5);
    sum_series(share, || {
        (power, weight) = (power * power, weight * 2.0);
        power * weight
    })
}

/// The series that accounts for the share of registers that are not at their highest value.
fn tau(share: f64) -> f64 {
    if share == 0.0 {
        return 0.0;
    }
    let (mut root, mut weight) = (share, 1.0);
    let sum = sum_series(1.0 - share, || {
        (root, weight) = (root.sqrt(), weight * 0.5);
        -(1.0 - root) * (1.0 - root) * weight
    });
    sum / 3.0
}

/// Adds terms until one is too small to change the sum.
fn sum_series(mut sum: f64, mut term: impl FnMut() -> f64) -> f64 {
    loop {
        let next = sum + term();
        if next == sum {
            return sum;
        }
        sum = next;
    }
}
