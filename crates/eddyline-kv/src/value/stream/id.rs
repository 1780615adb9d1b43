//! The ID of a stream's entry.

/// A time in Unix milliseconds, and a sequence number among the entries of that millisecond.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Id {
    pub(crate) ms: u64,
    pub(crate) seq: u64,
}

impl Id {
    /// No entry has this ID.
    pub(crate) const ZERO: Self = Self { ms: 0, seq: 0 };
    pub(crate) const MAX: Self = Self { ms: u64::MAX, seq: u64::MAX };

    #[inline]
    pub(crate) fn next(self) -> Option<Self> {
        self.number().checked_add(1).map(Self::numbered)
    }

    pub(crate) fn previous(self) -> Option<Self> {
        self.number().checked_sub(1).map(Self::numbered)
    }

    /// As clients see it: `ms-seq`.
    #[inline]
    pub(crate) fn text(self) -> impl AsRef<[u8]> + Copy {
        let (mut text, mut digits) = (IdText { bytes: [b'-'; 41], len: 0 }, itoa::Buffer::new());
        for part in [self.ms, self.seq] {
            let part = digits.format(part).as_bytes();
            text.bytes[text.len..][..part.len()].copy_from_slice(part);
            text.len += part.len() + 1;
        }
        text.len -= 1;
        text
    }

    #[inline]
    fn number(self) -> u128 {
        u128::from(self.ms) << 64 | u128::from(self.seq)
    }

    #[inline]
    fn numbered(number: u128) -> Self {
        Self { ms: (number >> 64) as u64, seq: number as u64 }
    }
}

#[derive(Clone, Copy)]
struct IdText {
    bytes: [u8; 41],
    len: usize,
}

impl AsRef<[u8]> for IdText {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}
