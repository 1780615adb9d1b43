//! A sketch's string: a header, and then its registers in the sparse or the dense encoding.
//!
//! The header is `HYLL`, the encoding, three unused bytes, and a cached count whose top bit says that it is stale.
//! Any client can write such a string, so nothing in it is trusted.

use super::estimate::{Histogram, estimate};
use super::{REGISTERS, dense, sparse};
use crate::error::Result;

const HEADER_BYTES: usize = 16;
const ENCODING: usize = 4;
const COUNT: std::ops::Range<usize> = 8..HEADER_BYTES;
const DENSE: u8 = 0;
const SPARSE: u8 = 1;
const STALE: u64 = 1 << 63;

/// A sparse sketch that is one run of zeros.
pub(super) const EMPTY: [u8; 18] = *b"HYLL\x01\0\0\0\0\0\0\0\0\0\0\0\x7f\xff";

/// A string whose header has been checked.
#[derive(Clone, Copy)]
pub(super) struct Sketch<'a>(&'a [u8]);

impl<'a> Sketch<'a> {
    #[inline]
    pub(super) fn read(bytes: &'a [u8]) -> Result<Self> {
        match bytes {
            [b'H', b'Y', b'L', b'L', DENSE, ..] if bytes.len() == HEADER_BYTES + dense::BYTES => Ok(Self(bytes)),
            [b'H', b'Y', b'L', b'L', SPARSE, ..] if bytes.len() >= HEADER_BYTES => Ok(Self(bytes)),
            _ => Err("WRONGTYPE Key is not a valid HyperLogLog string value.".into()),
        }
    }

    pub(super) fn is_dense(self) -> bool {
        self.0[ENCODING] == DENSE
    }

    pub(super) fn body(self) -> &'a [u8] {
        &self.0[HEADER_BYTES..]
    }

    pub(super) fn cached_count(self) -> Option<u64> {
        let count = u64::from_le_bytes(self.0[COUNT].try_into().expect("the count is eight bytes"));
        (count & STALE == 0).then_some(count)
    }

    pub(super) fn count(self) -> Result<u64> {
        if self.is_dense() {
            return Ok(estimate(&histogram(&dense::unpack_all(self.body()))));
        }
        let mut histogram: Histogram = [0; _];
        sparse::for_each_run(self.body(), |run, value| histogram[usize::from(value)] += run.len() as u32)?;
        Ok(estimate(&histogram))
    }
}

/// Most registers have one of a few values. Eight tallies are kept, so that each addition need not wait for the last.
fn histogram(registers: &[u8]) -> Histogram {
    let mut tallies: [Histogram; 8] = [[0; _]; _];
    for values in registers.as_chunks::<8>().0 {
        // The mask changes no value, and spares a check of the index.
        tallies.iter_mut().zip(values).for_each(|(tally, value)| tally[usize::from(value & 0x3f)] += 1);
    }
    std::array::from_fn(|value| tallies.iter().map(|tally| tally[value]).sum())
}

pub(super) fn cache_count(sketch: &mut [u8], count: u64) {
    sketch[COUNT].copy_from_slice(&count.to_le_bytes());
}

pub(super) fn forget_count(sketch: &mut [u8]) {
    sketch[COUNT.end - 1] |= STALE.to_be_bytes()[0];
}

/// Raises a register to `value`, and returns whether it was lower.
#[inline]
pub(super) fn raise(sketch: &mut Vec<u8>, index: usize, value: u8, max_sparse_bytes: usize) -> Result<bool> {
    if sketch[ENCODING] == SPARSE {
        if let Some(was_lower) = sparse::raise(sketch, HEADER_BYTES, index, value, max_sparse_bytes)? {
            return Ok(was_lower);
        }
        make_dense(sketch)?;
    }
    Ok(dense::raise(&mut sketch[HEADER_BYTES..], index, value))
}

pub(super) fn make_dense(sketch: &mut Vec<u8>) -> Result {
    let mut registers = Registers::new();
    registers.merge(Sketch(sketch))?;
    registers.write_dense(sketch);
    Ok(())
}

/// Every register, in a byte each.
pub(super) struct Registers(Box<[u8; REGISTERS]>);

impl Registers {
    pub(super) fn new() -> Self {
        Self(Box::new([0; REGISTERS]))
    }

    pub(super) fn values(&self) -> &[u8] {
        &*self.0
    }

    /// Raises each register to the sketch's.
    pub(super) fn merge(&mut self, sketch: Sketch<'_>) -> Result {
        if !sketch.is_dense() {
            return sparse::for_each_run(sketch.body(), |run, value| {
                if value > 0 {
                    self.0[run].iter_mut().for_each(|register| *register = value.max(*register));
                }
            });
        }
        self.0
            .iter_mut()
            .zip(&dense::unpack_all(sketch.body()))
            .for_each(|(ours, theirs)| *ours = (*theirs).max(*ours));
        Ok(())
    }

    pub(super) fn count(&self) -> u64 {
        estimate(&histogram(self.values()))
    }

    /// Writes the registers to a sketch that has been merged into them.
    pub(super) fn store(&self, sketch: &mut Vec<u8>, is_dense: bool, max_sparse_bytes: usize) -> Result {
        if is_dense {
            self.write_dense(sketch);
        } else {
            for (index, &value) in self.0.iter().enumerate().filter(|(_, value)| **value > 0) {
                raise(sketch, index, value, max_sparse_bytes)?;
            }
        }
        forget_count(sketch);
        Ok(())
    }

    fn write_dense(&self, sketch: &mut Vec<u8>) {
        sketch.truncate(HEADER_BYTES);
        sketch.reserve_exact(dense::BYTES);
        sketch[ENCODING] = DENSE;
        sketch.resize(HEADER_BYTES + dense::BYTES, 0);
        dense::pack_all(&self.0, &mut sketch[HEADER_BYTES..]);
    }
}
