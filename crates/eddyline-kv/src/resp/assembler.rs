//! Puts a large command together as it arrives, so that each large word is copied once, into the place where it stays.

use std::mem;

use eddyline::pipeline::Payload;

use super::{CommandParser, ProtocolError, Queue};

/// A word up to this size gets all its room at once. A longer one gets eight times what has arrived, so a declared
/// length alone takes little memory, and growing the word copies only a seventh of it.
const FIRST_ROOM_BYTES: usize = 2 << 20;

/// One command, in the form of an array, of which a part has arrived.
#[derive(Debug, Default)]
pub(crate) struct Assembler {
    command: Queue,
    /// `None` until the array's header has been read.
    words_left: Option<usize>,
    large_word: Vec<u8>,
    /// The length that `large_word` will have, or 0 between words.
    large_len: usize,
    taken_bytes: usize,
}

impl Assembler {
    /// Whether the unfinished command at the start of `input` is worth assembling.
    pub(crate) fn suits(input: &[u8]) -> bool {
        input.len() >= Payload::MIN_SHARED_BYTES && input.starts_with(b"*")
    }

    /// How much of the command has been taken.
    pub(crate) fn taken_bytes(&self) -> usize {
        self.taken_bytes
    }

    /// The command, once it is whole.
    pub(crate) fn finish(&mut self) -> Option<Queue> {
        (self.words_left == Some(0)).then(|| {
            self.command.end_command();
            mem::take(&mut self.command)
        })
    }

    /// Takes what it can from the start of `input`, under the limits of `parser`, and says how much that was.
    /// After an error, the call may be made again with other limits.
    pub(crate) fn feed(&mut self, parser: &mut CommandParser, input: &[u8]) -> Result<usize, ProtocolError> {
        let mut used = 0;
        while self.words_left != Some(0) {
            let step = parser.limits.check_message(self.taken_bytes).and_then(|()| self.step(parser, &input[used..]));
            match step {
                Ok(len @ 1..) => (used, self.taken_bytes) = (used + len, self.taken_bytes + len),
                Err(error) if used == 0 => return Err(error),
                Ok(0) | Err(_) => break,
            }
        }
        Ok(used)
    }

    /// Takes a header, a small word, or a part of a large word.
    fn step(&mut self, parser: &mut CommandParser, input: &[u8]) -> Result<usize, ProtocolError> {
        let Some(words_left) = self.words_left else {
            let Some((words, len)) = parser.array_header(input)? else { return Ok(0) };
            self.words_left = Some(words);
            return Ok(len);
        };
        if self.large_word.len() < self.large_len {
            return Ok(self.extend_large_word(input));
        }
        let (word_len, start) = match self.large_len {
            // Only the large word's line ending is left.
            1.. => (0, 0),
            0 => match parser.word_header(input)? {
                Some(header) => header,
                None => return Ok(0),
            },
        };
        if word_len >= Payload::MIN_SHARED_BYTES {
            self.large_len = word_len;
            return Ok(start);
        }
        let end = start + word_len + 2;
        if end > input.len() {
            return Ok(0);
        }
        parser.limits.check_message(self.taken_bytes + end)?;
        match mem::take(&mut self.large_len) {
            0 => self.command.push_word(&input[start..end - 2]),
            _ => self.command.push_large_word(mem::take(&mut self.large_word).into()),
        }
        self.words_left = Some(words_left - 1);
        Ok(end)
    }

    fn extend_large_word(&mut self, input: &[u8]) -> usize {
        let word = &mut self.large_word;
        let part = &input[..input.len().min(self.large_len - word.len())];
        let mut room = self.large_len;
        while room > FIRST_ROOM_BYTES && room / 8 >= word.len() + part.len() {
            room /= 8;
        }
        word.reserve_exact(room - word.len());
        word.extend_from_slice(part);
        part.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::resp::Writer;

    #[test]
    fn a_command_comes_out_the_same_however_it_is_split() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let lengths = [0, 1, 100, 8191, 8192, 20_000, 3 << 20];
            let word = |rng: &mut fastrand::Rng| vec![rng.u8(..); lengths[rng.usize(..lengths.len())]];
            let words: Vec<_> = (0..rng.usize(1..5)).map(|_| word(&mut rng)).collect();
            let mut writer = Writer::default();
            writer.bulks(&words);
            let command_len = writer.len();
            writer.bulks(["next"]);
            let (mut assembler, mut parser, mut used, mut arrived) = (Assembler::default(), Default::default(), 0, 0);
            let command = loop {
                arrived = writer.len().min(arrived + (1 << rng.u32(..18)));
                used += assembler.feed(&mut parser, &writer.as_bytes()[used..arrived]).unwrap();
                assert!(assembler.large_word.capacity() <= FIRST_ROOM_BYTES.max(8 * arrived + 8));
                if let Some(command) = assembler.finish() {
                    break command;
                }
            };
            assert!(used == command_len && command.words(0).eq(words.iter().map(Vec::as_slice)));
        }
    }
}
