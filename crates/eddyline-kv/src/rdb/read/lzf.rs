//! LZF, with which Redis compresses strings.
//!
//! A control byte's top three bits are zero for a run of literal bytes, or else the length of a repeat of earlier output.

/// Three bytes can stand for a repeat of 264.
const MAX_RATIO: usize = 88;

/// The output, if the input is well formed and gives exactly `len` bytes.
pub(super) fn decompress(mut input: &[u8], len: usize) -> Option<Vec<u8>> {
    let mut output = Vec::with_capacity(Some(len).filter(|len| len / MAX_RATIO <= input.len())?);
    while let Some(&control) = input.split_off_first() {
        let (low, room) = (usize::from(control & 0x1f), len - output.len());
        let count = match usize::from(control >> 5) {
            0 => {
                output.extend_from_slice(input.split_off(..=low).filter(|_| low < room)?);
                continue;
            }
            7 => 9 + usize::from(*input.split_off_first()?),
            short => 2 + short,
        };
        let distance = (low << 8 | usize::from(*input.split_off_first()?)) + 1;
        let (start, end) = (output.len().checked_sub(distance).filter(|_| count <= room)?, output.len() + count);
        // A repeat may overlap what it adds, and then each round can copy twice as much.
        while output.len() < end {
            output.extend_from_within(start..output.len().min(start + end - output.len()));
        }
    }
    (output.len() == len).then_some(output)
}
