//! The dense encoding: six bits for each register, lowest bits first, so that four registers fill three bytes.

use super::REGISTERS;

pub(super) const GROUP: usize = 4;
pub(super) const BYTES: usize = REGISTERS / GROUP * 3;

pub(super) fn groups(body: &[u8]) -> impl Iterator<Item = [u8; GROUP]> {
    body.as_chunks().0.iter().map(unpack)
}

#[inline]
pub(super) fn get(body: &[u8], index: usize) -> u8 {
    unpack(&body.as_chunks().0[index / GROUP])[index % GROUP]
}

/// Raises a register to `value`, and returns whether it was lower.
#[inline]
pub(super) fn raise(body: &mut [u8], index: usize, value: u8) -> bool {
    let bytes = &mut body.as_chunks_mut().0[index / GROUP];
    let mut group = unpack(bytes);
    let was_lower = group[index % GROUP] < value;
    if was_lower {
        group[index % GROUP] = value;
        *bytes = pack(&group);
    }
    was_lower
}

#[inline]
fn unpack(&[low, middle, high]: &[u8; 3]) -> [u8; GROUP] {
    [low & 0x3f, (low >> 6 | middle << 2) & 0x3f, (middle >> 4 | high << 4) & 0x3f, high >> 2]
}

#[inline]
pub(super) fn pack(group: &[u8; GROUP]) -> [u8; 3] {
    let [bytes @ .., _] = group.iter().rfold(0, |bits, &value| bits << 6 | u32::from(value)).to_le_bytes();
    bytes
}
