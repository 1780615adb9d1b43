//! The dense encoding: six bits for each register, lowest bits first, so that four registers fill three bytes.

use super::REGISTERS;

const GROUP: usize = 4;
pub(super) const BYTES: usize = REGISTERS / GROUP * 3;

/// Whole sketches are converted this many registers at a time: three words, which the compiler can put in vectors.
pub(super) const BLOCK: usize = 32;
const BLOCK_BYTES: usize = BLOCK / GROUP * 3;

/// The steps from eight registers in 48 bits to a byte for each. A step splits each run of bits in two: the lower half,
/// under the mask, stays, and the upper half, which starts `bits` above it, moves up by a third of that.
const SPLITS: [(u32, u64); 3] = [(24, 0x0000_0000_00ff_ffff), (12, 0x0000_0fff_0000_0fff), (6, 0x003f_003f_003f_003f)];

/// Every register, in a byte each.
#[inline]
pub(super) fn blocks(body: &[u8]) -> impl Iterator<Item = [u8; BLOCK]> {
    body.as_chunks().0.iter().map(unpack_block)
}

#[inline]
fn unpack_block(bytes: &[u8; BLOCK_BYTES]) -> [u8; BLOCK] {
    let word = |at: usize| u64::from_le_bytes(*bytes[at..].first_chunk().expect("a word is within the block"));
    let mut words = [word(0), word(6), word(12), word(16) >> 16];
    for (bits, mask) in SPLITS {
        words = words.map(|word| word & mask | (word & mask << bits) << (bits / 3));
    }
    *words.map(u64::to_le_bytes).as_flattened().first_chunk().expect("four words are a block")
}

#[inline]
pub(super) fn pack_block(registers: &[u8; BLOCK]) -> [u8; BLOCK_BYTES] {
    let mut words: [u64; 4] = std::array::from_fn(|index| u64::from_le_bytes(registers.as_chunks().0[index]));
    for (bits, mask) in SPLITS.into_iter().rev() {
        words = words.map(|word| word & mask | (word >> (bits / 3)) & mask << bits);
    }
    let [first, second, third, fourth] = words;
    let packed = [first | second << 48, second >> 16 | third << 32, third >> 32 | fourth << 16];
    *packed.map(u64::to_le_bytes).as_flattened().first_chunk().expect("three words are a packed block")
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
    fn a_block_is_converted_as_its_registers_are_one_by_one() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let bytes = std::array::from_fn(|_| rng.u8(..));
            let registers = unpack_block(&bytes);
            assert_eq!(registers, std::array::from_fn(|index| get(&bytes, index)));
            assert_eq!(pack_block(&registers), bytes);
        }
    }
}
