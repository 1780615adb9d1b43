//! Decoding HPACK's Huffman code.
//!
//! The code is canonical: sorted by length and then by symbol, each code is one more than the one before, with zeros
//! added to reach its length. So the lengths define it, and the tables here are computed from them.

/// The length in bits of each byte's code, and last that of the end-of-string symbol (RFC 7541, appendix B).
const LENGTHS: [u8; 257] = [
    13, 23, 28, 28, 28, 28, 28, 28, 28, 24, 30, 28, 28, 30, 28, 28, 28, 28, 28, 28, 28, 28, 30, 28, 28, 28, 28, 28, 28,
    28, 28, 28, 6, 10, 10, 12, 13, 6, 8, 11, 10, 10, 8, 11, 8, 6, 6, 6, 5, 5, 5, 6, 6, 6, 6, 6, 6, 6, 7, 8, 15, 6, 12,
    10, 13, 6, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 8, 7, 8, 13, 19, 13, 14, 6, 15, 5, 6,
    5, 6, 5, 6, 6, 6, 5, 7, 7, 6, 6, 6, 5, 6, 7, 6, 5, 5, 6, 7, 7, 7, 7, 7, 15, 11, 14, 13, 28, 20, 22, 20, 20, 22, 22,
    22, 23, 22, 23, 23, 23, 23, 23, 24, 23, 24, 24, 22, 23, 24, 23, 23, 23, 23, 21, 22, 23, 22, 23, 23, 24, 22, 21, 20,
    22, 22, 23, 23, 21, 23, 22, 22, 24, 21, 22, 23, 23, 21, 21, 22, 21, 23, 22, 23, 23, 20, 22, 22, 22, 23, 22, 22, 23,
    26, 26, 20, 19, 22, 23, 22, 25, 26, 26, 26, 27, 27, 26, 24, 25, 19, 21, 26, 27, 27, 26, 27, 24, 21, 21, 26, 26, 28,
    27, 27, 27, 20, 24, 20, 21, 22, 21, 21, 23, 22, 22, 25, 25, 24, 24, 26, 23, 26, 27, 26, 26, 27, 27, 27, 27, 27, 28,
    27, 27, 27, 27, 27, 26, 30,
];
const MIN_BITS: usize = 5;
const MAX_BITS: u32 = 30;
/// This many bits are looked up at once. They hold two of the usual characters.
const LOOKUP_BITS: u32 = 12;

/// The symbols in the order of their codes, each with its code in the top bits of a word.
static CODES: [(u32, u16); 257] = {
    let (mut codes, mut count, mut code, mut len) = ([(0, 0); 257], 0, 0_u32, 1);
    while len <= MAX_BITS {
        let mut symbol = 0;
        while symbol < LENGTHS.len() {
            if LENGTHS[symbol] as u32 == len {
                codes[count] = (code, symbol as u16);
                (count, code) = (count + 1, code.wrapping_add(1 << (32 - len)));
            }
            symbol += 1;
        }
        len += 1;
    }
    codes
};

/// The whole symbols, up to two, that each value of the next [`LOOKUP_BITS`] bits starts with.
#[derive(Clone, Copy)]
struct Step {
    symbols: [u8; 2],
    count: u8,
    bits: u8,
}

static STEPS: [Step; 1 << LOOKUP_BITS] = {
    let (mut steps, mut index) = ([Step { symbols: [0; 2], count: 0, bits: 0 }; 1 << LOOKUP_BITS], 0);
    while index < steps.len() {
        let step = &mut steps[index];
        while step.count < 2 {
            let (symbol, bits) = first_symbol((index as u32) << (32 - LOOKUP_BITS) << step.bits);
            if step.bits as u32 + bits > LOOKUP_BITS {
                break;
            }
            step.symbols[step.count as usize] = symbol as u8;
            (step.count, step.bits) = (step.count + 1, step.bits + bits as u8);
        }
        index += 1;
    }
    steps
};

/// The symbol whose code is at the top of `word`, and the length of that code.
const fn first_symbol(word: u32) -> (u16, u32) {
    let (mut low, mut high) = (0, CODES.len());
    while high - low > 1 {
        let middle = (low + high) / 2;
        if CODES[middle].0 <= word { low = middle } else { high = middle }
    }
    let symbol = CODES[low].1;
    (symbol, LENGTHS[symbol as usize] as u32)
}

/// Appends what `input` stands for to `output`. Gives `None` if it holds the end-of-string symbol or is badly padded.
pub(super) fn decode(mut input: &[u8], output: &mut Vec<u8>) -> Option<()> {
    let mut len = output.len();
    // A step always stores two bytes, even if it keeps only one.
    output.resize(len + input.len() * 8 / MIN_BITS + 2, 0);
    // The top `count` bits of `bits` are next.
    let (mut bits, mut count) = (0_u64, 0);
    loop {
        if count <= 32 {
            if let Some((word, rest)) = input.split_first_chunk() {
                bits |= u64::from(u32::from_be_bytes(*word)) << (32 - count);
                (count, input) = (count + 32, rest);
            } else {
                while let Some(&byte) = input.split_off_first() {
                    bits |= u64::from(byte) << (56 - count);
                    count += 8;
                }
            }
        }
        let step = STEPS[(bits >> (64 - LOOKUP_BITS)) as usize];
        let used = if step.count > 0 && u32::from(step.bits) <= count {
            output[len..len + 2].copy_from_slice(&step.symbols);
            len += usize::from(step.count);
            u32::from(step.bits)
        } else if count < 8 && bits.leading_ones() == count {
            output.truncate(len);
            return Some(());
        } else {
            let (symbol, used) = first_symbol((bits >> 32) as u32);
            output[len] = u8::try_from(symbol).ok().filter(|_| used <= count)?;
            len += 1;
            used
        };
        (bits, count) = (bits << used, count - used);
    }
}
