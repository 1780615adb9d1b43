//! Content codings, and which of them a request accepts.

use crate::Headers;

/// A way to compress a body, as named in `Content-Encoding`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Coding {
    /// `zstd`, the fastest.
    Zstd,
    /// `br`, usually the smallest.
    Brotli,
    /// `gzip`, which every client knows.
    Gzip,
}

/// A set of [`Coding`]s, with one bit for each.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) struct Codings(u8);

impl Coding {
    const MOST_COMPACT_FIRST: [Self; 3] = [Self::Brotli, Self::Zstd, Self::Gzip];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Zstd => "zstd",
            Self::Brotli => "br",
            Self::Gzip => "gzip",
        }
    }

    /// What is added to the name of a file that is stored in this coding.
    pub(crate) fn extension(self) -> &'static str {
        match self {
            Self::Zstd => "zst",
            Self::Brotli => "br",
            Self::Gzip => "gz",
        }
    }

    fn bit(self) -> u8 {
        1 << self as u8
    }
}

impl Codings {
    pub(crate) const ALL: Self = Self(u8::MAX);

    /// Those that `Accept-Encoding` allows, by name or by `*`.
    pub(crate) fn accepted_by(headers: &Headers<'_>) -> Self {
        let (mut allowed, mut refused, mut allows_others) = (0, 0, false);
        for item in headers.list("accept-encoding") {
            let (name, weight) = item.split_once(';').unwrap_or((item, ""));
            let is_refused = weight.split_once('=').is_some_and(|(_, weight)| weight.trim().parse() == Ok(0.0));
            let name = name.trim_ascii_end();
            match Coding::MOST_COMPACT_FIRST.iter().find(|coding| name.eq_ignore_ascii_case(coding.name())) {
                Some(coding) if is_refused => refused |= coding.bit(),
                Some(coding) => allowed |= coding.bit(),
                None => allows_others |= name == "*" && !is_refused,
            }
        }
        Self(if allows_others { Self::ALL.0 } else { allowed } & !refused)
    }

    pub(crate) fn contains(self, coding: Coding) -> bool {
        self.0 & coding.bit() != 0
    }

    /// The most compact comes first.
    pub(crate) fn iter(self) -> impl Iterator<Item = Coding> {
        Coding::MOST_COMPACT_FIRST.into_iter().filter(move |&coding| self.contains(coding))
    }
}
