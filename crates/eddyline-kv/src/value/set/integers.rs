//! A small set of integers: a byte that gives their format, then each in order, in as many bits as the widest needs.

use crate::value::packed::Packed;

/// In the first byte, beside the width: the integers have signs.
const SIGNED: u8 = 0x80;

/// A view of a packed set in this layout.
#[derive(Clone, Copy)]
pub(super) struct Integers<'a> {
    bits: &'a [u8],
    len: usize,
    width: usize,
    is_signed: bool,
}

impl<'a> Integers<'a> {
    #[inline]
    pub(super) fn of(packed: &'a Packed) -> Self {
        let (format, bits) = packed.body().split_first().unwrap_or((&0, &[]));
        Self { bits, len: packed.len(), width: (format & !SIGNED).into(), is_signed: format & SIGNED != 0 }
    }

    #[inline]
    pub(super) fn at(self, index: usize) -> i64 {
        let offset = index * self.width;
        let top_aligned = ((load(&self.bits[offset / 8..]) >> (offset % 8)) as u64) << (64 - self.width);
        if self.is_signed { top_aligned as i64 >> (64 - self.width) } else { (top_aligned >> (64 - self.width)) as i64 }
    }

    pub(super) fn iter(self) -> impl ExactSizeIterator<Item = i64> {
        (0..self.len).map(move |index| self.at(index))
    }

    /// The index of an integer, or else the index that it would have.
    #[inline]
    pub(super) fn search(self, wanted: i64) -> Result<usize, usize> {
        let (mut start, mut len) = (0, self.len);
        while len > 1 {
            let middle = start + len / 2;
            start = std::hint::select_unpredictable(self.at(middle) <= wanted, middle, start);
            len -= len / 2;
        }
        match (len > 0).then(|| self.at(start)) {
            Some(found) if found == wanted => Ok(start),
            found => Err(start + usize::from(found.is_some_and(|found| found < wanted))),
        }
    }
}

/// Packs integers that are in ascending order.
pub(super) fn pack(integers: &[i64]) -> Packed {
    let Some((&lowest, &highest)) = integers.first().zip(integers.last()) else { return Packed::default() };
    let width = magnitude_bits(lowest).max(magnitude_bits(highest)) + usize::from(lowest < 0);
    pack_as(width, lowest < 0, integers.iter().copied())
}

fn pack_as(width: usize, is_signed: bool, integers: impl ExactSizeIterator<Item = i64>) -> Packed {
    Packed::build(integers.len(), false, |body| {
        body.reserve_exact(1 + (integers.len() * width).div_ceil(8));
        body.push(width as u8 | if is_signed { SIGNED } else { 0 });
        let (mut pending, mut pending_bits) = (0u128, 0);
        for integer in integers {
            pending |= u128::from(integer as u64 & u64::MAX >> (64 - width)) << pending_bits;
            pending_bits += width;
            if pending_bits >= 64 {
                body.extend_from_slice(&(pending as u64).to_le_bytes());
                (pending, pending_bits) = (pending >> 64, pending_bits - 64);
            }
        }
        body.extend_from_slice(&pending.to_le_bytes()[..pending_bits.div_ceil(8)]);
    })
}

/// The bits that an integer needs, apart from a sign.
fn magnitude_bits(integer: i64) -> usize {
    (64 - ((integer ^ (integer >> 63)) | 1).leading_zeros()) as usize
}

pub(super) fn insert(packed: &mut Packed, index: usize, integer: i64) {
    let old = Integers::of(packed);
    let (len, is_signed) = (old.len, old.is_signed || integer < 0);
    let width = magnitude_bits(integer).max(old.width - usize::from(old.is_signed)) + usize::from(is_signed);
    if width != old.width {
        *packed = pack_as(width, is_signed, old.iter());
    }
    let (offset, end) = (index * width, packed.body().len());
    let start = 1 + offset / 8;
    packed.splice(end..end, 1 + ((len + 1) * width).div_ceil(8) - end, len + 1).fill(0);
    let tail = &mut packed.body_mut()[start..];
    let first_byte = tail[0];
    shift_up(tail, width);
    store(tail, 0, offset % 8, first_byte.into());
    store(tail, offset % 8, width, integer);
}

pub(super) fn remove(packed: &mut Packed, index: usize) {
    let Integers { len, width, .. } = Integers::of(packed);
    let (offset, end) = (index * width, packed.body().len());
    let tail = &mut packed.body_mut()[1 + offset / 8..];
    let first_byte = tail[0];
    shift_down(tail, width);
    store(tail, 0, offset % 8, first_byte.into());
    packed.splice(1 + ((len - 1) * width).div_ceil(8)..end, 0, len - 1);
}

/// Up to the first sixteen bytes, as a little-endian number.
#[inline]
fn load(bytes: &[u8]) -> u128 {
    match bytes.first_chunk() {
        Some(word) => u128::from_le_bytes(*word),
        None => bytes.iter().rev().fold(0, |word, &byte| word << 8 | u128::from(byte)),
    }
}

/// Writes the low `width` bits of an integer from the bit `offset` on.
fn store(bits: &mut [u8], offset: usize, width: usize, integer: i64) {
    let (bytes, shift) = (&mut bits[offset / 8..(offset + width).div_ceil(8)], offset % 8);
    let mask = ((1u128 << width) - 1) << shift;
    let word = load(bytes) & !mask | (integer as u128) << shift & mask;
    bytes.iter_mut().zip(word.to_le_bytes()).for_each(|(byte, new)| *byte = new);
}

/// Moves every bit `count` places towards the end. The bits that this vacates are left with any value.
fn shift_up(bytes: &mut [u8], count: usize) {
    bytes.copy_within(..bytes.len() - count / 8, count / 8);
    let ((words, rest), shift, mut carry) = (bytes.as_chunks_mut(), count % 8, 0);
    for word in words {
        let shifted = u128::from(u64::from_le_bytes(*word)) << shift | carry;
        (*word, carry) = ((shifted as u64).to_le_bytes(), shifted >> 64);
    }
    let shifted = load(rest) << shift | carry;
    rest.iter_mut().zip(shifted.to_le_bytes()).for_each(|(byte, new)| *byte = new);
}

/// Moves every bit `count` places towards the start. The bits that this vacates are left with any value.
fn shift_down(bytes: &mut [u8], count: usize) {
    bytes.copy_within(count / 8.., 0);
    let ((words, rest), shift) = (bytes.as_chunks_mut(), count % 8);
    let mut above = load(rest);
    rest.iter_mut().zip((above >> shift).to_le_bytes()).for_each(|(byte, new)| *byte = new);
    for word in words.iter_mut().rev() {
        let old = u128::from(u64::from_le_bytes(*word));
        (*word, above) = ((((above << 64 | old) >> shift) as u64).to_le_bytes(), old);
    }
}
