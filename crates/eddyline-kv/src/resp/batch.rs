//! Runs of commands: borrowed from the bytes that they came in, or copied so that they can wait.

use smallvec::SmallVec;

/// Commands that arrived together. Each is a list of words, the first of which is its name.
#[derive(Debug, Default)]
pub struct Batch<'a> {
    pub(super) words: SmallVec<[&'a [u8]; 256]>,
    /// Where in `words` each command ends.
    ends: SmallVec<[usize; Batch::MAX_COMMANDS]>,
}

impl<'a> Batch<'a> {
    /// The most commands in one batch: enough to overlap their cache misses, few enough to stay in the cache.
    pub const MAX_COMMANDS: usize = 64;

    /// How many commands there are.
    #[inline]
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    /// Whether there is no command.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    /// The commands, in order. None is empty.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = &[&'a [u8]]> {
        let (words, mut start) = (self.words.as_slice(), 0);
        self.ends.iter().map(move |&end| &words[std::mem::replace(&mut start, end)..end])
    }

    /// Makes a command of the words added since the last one, if there are any.
    #[inline]
    pub(super) fn end_command(&mut self) {
        if self.words.len() > self.ends.last().copied().unwrap_or(0) {
            self.ends.push(self.words.len());
        }
    }
}

/// A queue of commands that owns its bytes, in three allocations however many it holds.
#[derive(Clone, Debug, Default)]
pub(crate) struct Queue {
    bytes: Vec<u8>,
    word_ends: Vec<usize>,
    command_ends: Vec<usize>,
    /// How many commands have been removed from the front.
    removed: usize,
}

impl Queue {
    /// A queue of one command.
    pub(crate) fn of(command: &[&[u8]]) -> Self {
        let mut queue = Self::default();
        queue.push(command);
        queue
    }

    pub(crate) fn len(&self) -> usize {
        self.command_ends.len() - self.removed
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.command_ends.is_empty()
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        self.bytes.len() + (self.word_ends.len() + self.command_ends.len()) * size_of::<usize>()
    }

    pub(crate) fn push(&mut self, command: &[&[u8]]) {
        command.iter().for_each(|word| self.push_word(word));
        self.end_command();
    }

    pub(crate) fn push_word(&mut self, word: &[u8]) {
        self.bytes.extend_from_slice(word);
        self.word_ends.push(self.bytes.len());
    }

    pub(crate) fn end_command(&mut self) {
        self.command_ends.push(self.word_ends.len());
    }

    /// The words of the command at `index`.
    pub(crate) fn words(&self, index: usize) -> impl Iterator<Item = &[u8]> {
        let span = |ends: &[usize], index: usize| index.checked_sub(1).map_or(0, |before| ends[before])..ends[index];
        span(&self.command_ends, self.removed + index).map(move |word| &self.bytes[span(&self.word_ends, word)])
    }

    /// Fills an empty batch from the front.
    pub(crate) fn peek<'a>(&'a self, batch: &mut Batch<'a>) {
        self.peek_range(0..self.len().min(Batch::MAX_COMMANDS), batch);
    }

    pub(crate) fn peek_range<'a>(&'a self, commands: std::ops::Range<usize>, batch: &mut Batch<'a>) {
        for index in commands {
            batch.words.extend(self.words(index));
            batch.end_command();
        }
    }

    /// Removes `count` commands from the front. Their space is reclaimed once they outnumber the rest.
    pub(crate) fn remove(&mut self, count: usize) {
        self.removed += count;
        if self.removed >= self.len() {
            let mut rest = Self::default();
            for index in 0..self.len() {
                self.words(index).for_each(|word| rest.push_word(word));
                rest.end_command();
            }
            *self = rest;
        }
    }

    /// Removes every command, and keeps the space unless it is large.
    pub(crate) fn clear(&mut self) {
        self.bytes.clear();
        self.bytes.shrink_to(1 << 20);
        self.word_ends.clear();
        self.command_ends.clear();
        self.removed = 0;
    }
}
