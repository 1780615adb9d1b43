//! The command table: each command's one declaration.

use crate::call::{Args, Call};
use crate::error::Result;

/// One row of the table.
#[derive(Debug)]
pub(crate) struct Command {
    /// In lower case. A subcommand is named `object|encoding`.
    pub(crate) name: &'static str,
    /// The number of words, the name included. `-n` means at least `n`.
    pub(crate) arity: i8,
    pub(crate) flags: Flags,
    pub(crate) keys: Keys,
    pub(crate) run: fn(&mut Call<'_>, Args<'_>) -> Result,
}

bitflags::bitflags! {
    /// What the dispatcher and `COMMAND` need to know about a command.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub(crate) struct Flags: u16 {
        const WRITE = 1;
        const READONLY = 1 << 1;
        /// May use more memory, so it is refused above `maxmemory`.
        const DENYOOM = 1 << 2;
        const BLOCKING = 1 << 3;
        const FAST = 1 << 4;
    }
}

/// A command that only reads.
pub(crate) const READ: Flags = Flags::READONLY;
/// A command that writes, but cannot use more memory.
pub(crate) const WRITE: Flags = Flags::WRITE;
/// A command that writes, and may use more memory.
pub(crate) const GROW: Flags = Flags::WRITE.union(Flags::DENYOOM);

/// Where a command's keys stand among its words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Keys {
    None,
    /// From `first` to `last`, every `step`. A negative `last` counts from the end.
    Range {
        first: u8,
        last: i8,
        step: u8,
    },
    /// The word at this position says how many keys follow it.
    Counted(u8),
    /// A destination, then a count, then that many keys.
    DestinationAndCounted,
}

impl Keys {
    /// The first argument.
    pub(crate) const ONE: Self = Self::range(1, 1, 1);
    /// The first two arguments.
    pub(crate) const TWO: Self = Self::range(1, 2, 1);
    /// Every argument.
    pub(crate) const ALL: Self = Self::range(1, -1, 1);

    pub(crate) const fn range(first: u8, last: i8, step: u8) -> Self {
        Self::Range { first, last, step }
    }
}

impl Command {
    /// Declares a command on data.
    pub(crate) const fn new(
        name: &'static str,
        arity: i8,
        flags: Flags,
        keys: Keys,
        run: fn(&mut Call<'_>, Args<'_>) -> Result,
    ) -> Self {
        Self { name, arity, flags, keys, run }
    }

    /// Marks a command that takes constant or logarithmic time.
    pub(crate) const fn fast(self) -> Self {
        self.with(Flags::FAST)
    }

    /// Marks a command that may call [`Call::block`].
    pub(crate) const fn blocking(self) -> Self {
        self.with(Flags::BLOCKING)
    }

    const fn with(mut self, flags: Flags) -> Self {
        self.flags = self.flags.union(flags);
        self
    }
}
