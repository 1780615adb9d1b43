//! The sparse encoding: runs of registers that have one value.
//!
//! | Bits | Run |
//! |---|---|
//! | `00llllll` | 1 to 64 zeros |
//! | `01llllll llllllll` | 1 to 16,384 zeros |
//! | `1vvvvvll` | 1 to 4 registers with a value from 1 to 32 |

use std::ops::Range;

use smallvec::SmallVec;

use super::{CORRUPT, REGISTERS};
use crate::error::Result;

const MAX_VALUE: u8 = 32;
const MAX_VALUE_RUN: usize = 4;

#[derive(Clone, Copy)]
struct Run {
    value: u8,
    len: usize,
    encoded_len: usize,
}

impl Run {
    /// The first run of `bytes`, unless they end before it does.
    #[inline]
    fn read(bytes: &[u8]) -> Option<Self> {
        let (value, len, encoded_len) = match *bytes {
            [first @ 0x80..=0xff, ..] => ((first >> 2 & 0x1f) + 1, usize::from(first & 3), 1),
            [first @ 0..0x40, ..] => (0, usize::from(first), 1),
            [first, second, ..] => (0, usize::from(u16::from_be_bytes([first & 0x3f, second])), 2),
            _ => return None,
        };
        Some(Self { value, len: len + 1, encoded_len })
    }
}

fn write_run(bytes: &mut SmallVec<[u8; 8]>, value: u8, len: usize) {
    match (value, len) {
        (_, 0) => {}
        (0, ..=64) => bytes.push(len as u8 - 1),
        (0, _) => bytes.extend_from_slice(&(0x4000 | (len as u16 - 1)).to_be_bytes()),
        _ => bytes.push(value_run(value, len)),
    }
}

fn value_run(value: u8, len: usize) -> u8 {
    0x80 | (value - 1) << 2 | (len as u8 - 1)
}

/// Visits each run's registers and value. The runs must cover the registers exactly.
pub(super) fn for_each_run(mut body: &[u8], mut visit: impl FnMut(Range<usize>, u8)) -> Result {
    let mut start = 0;
    while let Some(run) = Run::read(body).filter(|run| start + run.len <= REGISTERS) {
        visit(start..start + run.len, run.value);
        (start, body) = (start + run.len, &body[run.encoded_len..]);
    }
    if start == REGISTERS && body.is_empty() { Ok(()) } else { Err(CORRUPT) }
}

/// The runs in the notation of `PFDEBUG DECODE`.
pub(super) fn describe(mut body: &[u8]) -> String {
    let runs = std::iter::from_fn(|| Run::read(body).inspect(|run| body = &body[run.encoded_len..]));
    let words = runs.take(REGISTERS).map(|run| match run {
        Run { value: 0, len, encoded_len: 1 } => format!("z:{len}"),
        Run { value: 0, len, .. } => format!("Z:{len}"),
        Run { value, len, .. } => format!("v:{value},{len}"),
    });
    words.collect::<Vec<_>>().join(" ")
}

/// Raises a register among the runs from `sketch[body]` on, and returns whether it was lower. `None` means that the
/// value or the sketch would be too large for this encoding.
pub(super) fn raise(
    sketch: &mut Vec<u8>,
    body: usize,
    index: usize,
    value: u8,
    max_bytes: usize,
) -> Result<Option<bool>> {
    if value > MAX_VALUE {
        return Ok(None);
    }
    let Found { previous, at, run, before } = find(&sketch[body..], index).ok_or(CORRUPT)?;
    if run.value >= value {
        return Ok(Some(false));
    }
    let mut pieces = SmallVec::new();
    write_run(&mut pieces, run.value, before);
    write_run(&mut pieces, value, 1);
    write_run(&mut pieces, run.value, run.len - before - 1);
    let growth = pieces.len().saturating_sub(run.encoded_len);
    if growth > 0 && sketch.len() + growth > max_bytes {
        return Ok(None);
    }
    if sketch.len() + growth > sketch.capacity() {
        // Doubling would leave a quarter of the average sketch unused.
        sketch.reserve_exact(growth + sketch.len() / 8);
    }
    sketch.splice(body + at..body + at + run.encoded_len, pieces);
    join_runs(sketch, body + previous);
    Ok(Some(true))
}

/// The run that holds a register.
struct Found {
    /// Where the run before it starts, or the run itself if it is the first.
    previous: usize,
    at: usize,
    run: Run,
    /// How many of the run's registers precede the wanted one.
    before: usize,
}

fn find(body: &[u8], index: usize) -> Option<Found> {
    let (mut previous, mut at, mut before) = (0, 0, index);
    loop {
        if let Some((runs, registers)) = body[at..].first_chunk().map(short_runs)
            && runs > 0
            && registers <= before
        {
            (previous, at, before) = (at + runs - 1, at + runs, before - registers);
            if runs == 8 {
                continue;
            }
        }
        let run = Run::read(&body[at..])?;
        if before < run.len {
            return Some(Found { previous, at, run, before });
        }
        (previous, at, before) = (at, at + run.encoded_len, before - run.len);
    }
}

/// How many runs of one byte start these bytes, and how many registers they cover. All eight are read at once, since
/// the search for a register is most of the time that a sparse sketch takes.
#[inline]
fn short_runs(bytes: &[u8; 8]) -> (usize, usize) {
    const LOWEST: u64 = u64::from_le_bytes([1; 8]);
    const PAIRS: u64 = 0x0001_0001_0001_0001;
    let word = u64::from_le_bytes(*bytes);
    let has_value = word >> 7 & LOWEST;
    let starts_long_run = word >> 6 & LOWEST & !has_value;
    let leading = starts_long_run.wrapping_sub(1) & !starts_long_run;
    let lens = ((word & (LOWEST * 0x3f - has_value * 0x3c)) + LOWEST) & leading;
    let pair_sums = (lens + (lens >> 8)) & (PAIRS * 0xff);
    (starts_long_run.trailing_zeros() as usize / 8, (pair_sums.wrapping_mul(PAIRS) >> 48) as usize)
}

/// Joins neighbouring runs of one value. It looks as far as Redis does, so that the bytes stay the same as there.
fn join_runs(sketch: &mut Vec<u8>, mut at: usize) {
    for _ in 0..5 {
        let Some(run) = Run::read(&sketch[at..]) else { return };
        match Run::read(&sketch[at + run.encoded_len..]) {
            Some(next) if run.value > 0 && next.value == run.value && run.len + next.len <= MAX_VALUE_RUN => {
                sketch.remove(at);
                sketch[at] = value_run(run.value, run.len + next.len);
            }
            _ => at += run.encoded_len,
        }
    }
}
