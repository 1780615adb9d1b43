//! Runs of commands, borrowed from the bytes that they came in.

use eddyline::Bytes;
use smallvec::SmallVec;

/// Commands that arrived together. Each is a list of words, the first of which is its name.
#[derive(Debug, Default)]
pub struct Batch<'a> {
    pub(super) words: SmallVec<[&'a [u8]; 256]>,
    /// Where in `words` each command ends.
    ends: SmallVec<[usize; Batch::MAX_COMMANDS]>,
    pub(super) shared: SharedWords,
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

    #[inline]
    pub(crate) fn shared(&self) -> &SharedWords {
        &self.shared
    }

    /// Makes a command of the words added since the last one, if there are any.
    #[inline]
    pub(super) fn end_command(&mut self) {
        if self.words.len() > self.ends.last().copied().unwrap_or(0) {
            self.ends.push(self.words.len());
        }
    }
}

/// The large words of a batch that have an allocation of their own, so that they can be kept without a copy.
#[derive(Debug, Default)]
pub(crate) struct SharedWords(Vec<Bytes>);

impl SharedWords {
    pub(crate) const NONE: &Self = &Self(Vec::new());

    /// The allocation that `word` is the whole of, if that is one of these.
    #[inline]
    pub(crate) fn find(&self, word: &[u8]) -> Option<&Bytes> {
        let place = self.0.binary_search_by_key(&word.as_ptr(), |shared| shared.as_ptr()).ok()?;
        Some(&self.0[place]).filter(|shared| shared.len() == word.len())
    }
}

impl FromIterator<Bytes> for SharedWords {
    fn from_iter<I: IntoIterator<Item = Bytes>>(words: I) -> Self {
        let mut words: Vec<_> = words.into_iter().collect();
        words.sort_unstable_by_key(|word| word.as_ptr());
        Self(words)
    }
}
