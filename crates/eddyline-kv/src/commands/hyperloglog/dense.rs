//! The dense encoding: six bits for each register, lowest bits first, so that four registers fill three bytes.

use super::REGISTERS;

const GROUP: usize = 4;
pub(super) const BYTES: usize = REGISTERS / GROUP * 3;

/// The steps from eight registers in 48 bits to a byte for each. A step splits each run of bits in two: the lower half,
/// under the mask, stays, and the upper half, which starts `bits` above it, moves up by a third of that.
const SPLITS: [(u32, u64); 3] = [(24, 0x0000_0000_00ff_ffff), (12, 0x0000_0fff_0000_0fff), (6, 0x003f_003f_003f_003f)];

/// Every register, in a byte each. Moving words and spreading their bits are two loops, since the compiler uses vector
/// instructions for the second only when it stands alone.
pub(super) fn unpack_all(body: &[u8]) -> [u8; REGISTERS] {
    let mut registers = [0; REGISTERS];
    let words = registers.as_chunks_mut::<8>().0;
    for (four_words, bytes) in words.as_chunks_mut().0.iter_mut().zip(body.as_chunks::<24>().0) {
        let word = |at: usize| u64::from_le_bytes(*bytes[at..].first_chunk().expect("a word is within the bytes"));
        *four_words = [word(0), word(6), word(12), word(16) >> 16].map(u64::to_le_bytes);
    }
    for word in words {
        let split = |word: u64, &(bits, mask): &(u32, u64)| word & mask | (word & mask << bits) << (bits / 3);
        *word = SPLITS.iter().fold(u64::from_le_bytes(*word), split).to_le_bytes();
    }
    registers
}

/// The reverse of [`unpack_all`].
pub(super) fn pack_all(registers: &[u8; REGISTERS], body: &mut [u8]) {
    let mut words = [0; REGISTERS / 8];
    for (word, bytes) in words.iter_mut().zip(registers.as_chunks().0) {
        let join = |word: u64, &(bits, mask): &(u32, u64)| word & mask | (word >> (bits / 3)) & mask << bits;
        *word = SPLITS.iter().rfold(u64::from_le_bytes(*bytes), join);
    }
    for (bytes, &[first, second, third, fourth]) in body.as_chunks_mut::<24>().0.iter_mut().zip(words.as_chunks().0) {
        let packed = [first | second << 48, second >> 16 | third << 32, third >> 32 | fourth << 16];
        bytes.copy_from_slice(packed.map(u64::to_le_bytes).as_flattened());
    }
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
fn pack(group: &[u8; GROUP]) -> [u8; 3] {
    let [bytes @ .., _] = group.iter().rfold(0, |bits, &value| bits << 6 | u32::from(value)).to_le_bytes();
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_whole_sketch_is_converted_as_its_registers_are_one_by_one() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (body, mut repacked) = (Vec::from_iter((0..BYTES).map(|_| rng.u8(..))), vec![0; BYTES]);
        let registers = unpack_all(&body);
        assert!(registers.into_iter().eq((0..REGISTERS).map(|index| get(&body, index))));
        pack_all(&registers, &mut repacked);
        assert!(repacked == body);
    }
}
