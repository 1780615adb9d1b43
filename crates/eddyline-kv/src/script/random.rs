//! `math.random` and `math.randomseed`, on POSIX's `lrand48`, so that a seed gives the numbers that it gives in Redis.

use std::cell::Cell;

use super::fault::{Fault, Result};
use super::library::Library;
use super::stack::Stack;

/// These replace Lua's own, which overflow on a range wider than a C `int`.
pub(super) const LIBRARY: Library = &[("random", random), ("randomseed", seed)];

const MULTIPLIER: u64 = 0x5_deec_e66d;
const INCREMENT: u64 = 11;
const MAX_DRAW: u64 = (1 << 31) - 1;

thread_local! {
    /// It outlives the interpreter, so that `SCRIPT FLUSH` does not start the same numbers again.
    static STATE: Cell<u64> = const { Cell::new(seeded(0x1234_abcd)) };
}

const fn seeded(seed: u32) -> u64 {
    (seed as u64) << 16 | 0x330e
}

fn seed(stack: &mut Stack<'_>) -> Result<usize> {
    STATE.set(seeded(stack.number_argument(1)? as i64 as u32));
    Ok(0)
}

fn random(stack: &mut Stack<'_>) -> Result<usize> {
    STATE.set(STATE.get().wrapping_mul(MULTIPLIER).wrapping_add(INCREMENT));
    let fraction = ((STATE.get() >> 17 & MAX_DRAW) % MAX_DRAW) as f64 / MAX_DRAW as f64;
    let bound = |index| stack.number_argument(index).map(|number| number as i64 as f64);
    let (low, high) = match stack.arguments() {
        0 => return stack.push_number(fraction).map(|()| 1),
        1 => (1.0, bound(1)?),
        2 => (bound(1)?, bound(2)?),
        _ => return Err(Fault::message("wrong number of arguments")),
    };
    if low > high {
        return Err(Fault::argument(stack.arguments(), "interval is empty"));
    }
    stack.push_number((fraction * (high - low + 1.0)).floor() + low).map(|()| 1)
}
