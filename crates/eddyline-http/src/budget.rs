//! Counting bodies and messages against their server's total for buffered input.

use eddyline::channel::{OverBudget, Reservation};

/// Makes `reservation` stand for `buffer`, which has just grown.
///
/// A vector from the pool may be far larger than its contents, and all of that is memory which the peer holds on to. So
/// at least half of its capacity counts, and if there is no room for that it is shrunk.
pub(crate) fn count_buffer(buffer: &mut Vec<u8>, reservation: &mut Reservation) -> Result<(), OverBudget> {
    if buffer.capacity() / 2 > buffer.len() {
        if reservation.resize(buffer.capacity() / 2).is_ok() {
            return Ok(());
        }
        buffer.shrink_to_fit();
    }
    reservation.resize(buffer.len())
}
