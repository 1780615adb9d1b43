//! Commands that have been copied out of the receive buffer, so that they can wait.

use std::ops::Range;

use eddyline::Bytes;
use eddyline::pipeline::Payload;

use super::batch::{Batch, SharedWords};

/// A queue of commands that owns its bytes. Small words share one allocation. Each large word has its own, which a key
/// can take over as its value.
#[derive(Clone, Debug, Default)]
pub(crate) struct Queue {
    bytes: Vec<u8>,
    word_ends: Vec<usize>,
    command_ends: Vec<usize>,
    /// Each large word, with its number among all words. It takes no room in `bytes`.
    large_words: Vec<(usize, Bytes)>,
    large_len: usize,
    /// How many commands have been removed from the front.
    removed: usize,
}

impl Queue {
    /// A queue of one command.
    pub(crate) fn of(command: &[&[u8]]) -> Self {
        let mut queue = Self::default();
        queue.push(command, SharedWords::NONE);
        queue
    }

    pub(crate) fn len(&self) -> usize {
        self.command_ends.len() - self.removed
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        self.bytes.len() + self.large_len + (self.word_ends.len() + self.command_ends.len()) * size_of::<usize>()
    }

    /// Adds a command. Those of its words that are in `shared` are not copied.
    #[inline]
    pub(crate) fn push(&mut self, command: &[&[u8]], shared: &SharedWords) {
        for word in command {
            match shared.find(word) {
                Some(word) => self.push_large_word(word.clone()),
                None => self.push_word(word),
            }
        }
        self.end_command();
    }

    #[inline]
    pub(crate) fn push_word(&mut self, word: &[u8]) {
        if word.len() >= Payload::MIN_SHARED_BYTES {
            return self.push_large_word(Bytes::copy_from_slice(word));
        }
        self.bytes.extend_from_slice(word);
        self.word_ends.push(self.bytes.len());
    }

    pub(super) fn push_large_word(&mut self, word: Bytes) {
        self.large_len += word.len();
        self.large_words.push((self.word_ends.len(), word));
        self.word_ends.push(self.bytes.len());
    }

    #[inline]
    pub(crate) fn end_command(&mut self) {
        self.command_ends.push(self.word_ends.len());
    }

    /// The words of the command at `index`.
    #[inline]
    pub(crate) fn words(&self, index: usize) -> impl Iterator<Item = &[u8]> {
        span(&self.command_ends, self.removed + index).map(move |word| match span(&self.word_ends, word) {
            place if place.is_empty() => self.large_words_in(word..word + 1).first().map_or(&[][..], |(_, word)| word),
            place => &self.bytes[place],
        })
    }

    /// Fills an empty batch from the front.
    pub(crate) fn peek<'a>(&'a self, batch: &mut Batch<'a>) {
        self.peek_range(0..self.len().min(Batch::MAX_COMMANDS), batch);
    }

    /// Fills an empty batch with these commands.
    #[inline]
    pub(crate) fn peek_range<'a>(&'a self, commands: Range<usize>, batch: &mut Batch<'a>) {
        for index in commands.clone() {
            batch.words.extend(self.words(index));
            batch.end_command();
        }
        if !self.large_words.is_empty() && !commands.is_empty() {
            let first = span(&self.command_ends, self.removed + commands.start).start;
            let large = self.large_words_in(first..first + batch.words.len());
            batch.shared = large.iter().map(|(_, word)| word.clone()).collect();
        }
    }

    /// Removes `count` commands from the front. Their space is reclaimed only with the whole queue.
    pub(crate) fn remove(&mut self, count: usize) {
        self.removed += count;
    }

    /// Removes every command, and keeps the space unless it is large.
    pub(crate) fn clear(&mut self) {
        const MAX_KEPT_BYTES: usize = 256 << 10;
        self.bytes.clear();
        self.bytes.shrink_to(MAX_KEPT_BYTES);
        for ends in [&mut self.word_ends, &mut self.command_ends] {
            ends.clear();
            ends.shrink_to(MAX_KEPT_BYTES / size_of::<usize>());
        }
        (self.large_words, self.large_len, self.removed) = Default::default();
    }

    fn large_words_in(&self, words: Range<usize>) -> &[(usize, Bytes)] {
        let place_of = |word| self.large_words.partition_point(|(number, _)| *number < word);
        &self.large_words[place_of(words.start)..place_of(words.end)]
    }
}

/// The range of the item at `index`, where `ends` says where each item ends.
#[inline]
fn span(ends: &[usize], index: usize) -> Range<usize> {
    index.checked_sub(1).map_or(0, |before| ends[before])..ends[index]
}
