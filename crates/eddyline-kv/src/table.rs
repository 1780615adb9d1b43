//! The command table: each command's one declaration.

use crate::call::{Args, Call};
use crate::error::Result;
use crate::number::parse_integer;

/// The function of a command on data, which sees only the keyspace.
pub(crate) type DataFn = fn(&mut Call<'_>, Args<'_>) -> Result;

/// One row of the table. `R` is the type of its function.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Command<R = DataFn> {
    /// In lower case. A subcommand is named `object|encoding`.
    pub(crate) name: &'static str,
    /// The number of words, the name included. `-n` means at least `n`.
    pub(crate) arity: i8,
    pub(crate) flags: Flags,
    pub(crate) keys: Keys,
    pub(crate) run: R,
}

bitflags::bitflags! {
    /// What the dispatcher and `COMMAND` need to know about a command.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub(crate) struct Flags: u16 {
        const WRITE = 1;
        const READONLY = 1 << 1;
        /// May use more memory, so it is refused above `maxmemory`.
        const DENYOOM = 1 << 2;
        const BLOCKING = 1 << 3;
        const FAST = 1 << 4;
        const ADMIN = 1 << 5;
        const PUBSUB = 1 << 6;
        const NOSCRIPT = 1 << 7;
        const NO_AUTH = 1 << 8;
        const NO_MULTI = 1 << 9;
        /// Runs even while a script is overdue.
        const ALLOW_BUSY = 1 << 10;
        /// Is not kept in the slow log.
        const SKIP_SLOWLOG = 1 << 11;
        /// Waits during `CLIENT PAUSE WRITE`, though it is not a write itself.
        const MAY_REPLICATE = 1 << 12;
        /// Runs even on a RESP2 connection that has subscribed.
        const ALLOW_SUBSCRIBED = 1 << 13;
        /// Runs at once inside `MULTI`.
        const NOT_QUEUED = 1 << 14;
    }
}

/// A command that only reads.
pub(crate) const READ: Flags = Flags::READONLY;
/// A command that writes, but cannot use more memory.
pub(crate) const WRITE: Flags = Flags::WRITE;
/// A command that writes, and may use more memory.
pub(crate) const GROW: Flags = Flags::WRITE.union(Flags::DENYOOM);

/// Where a command's keys stand among its words.
#[derive(Clone, Copy, Debug)]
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
    /// A count, then that many keys, each with a value after it.
    CountedPairs,
    /// A destination, then a count, then that many keys.
    DestinationAndCounted,
    /// Options, then `STREAMS`, then the keys and as many IDs.
    Streams,
    /// A source, and a destination if an option asks for one. The function finds that one's position.
    SourceAndStore(fn(Args<'_>) -> Option<usize>),
    /// Those of `MIGRATE`: the third argument, or if that is empty, all that follow the option `KEYS`.
    Migrated,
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

    /// Where the first key stands, if there is one.
    #[inline]
    pub(crate) fn first_position(self) -> Option<usize> {
        match self {
            Self::None | Self::Streams | Self::Migrated => None,
            Self::Range { first, .. } => Some(first.into()),
            Self::Counted(at) => Some(usize::from(at) + 1),
            Self::CountedPairs => Some(2),
            Self::DestinationAndCounted | Self::SourceAndStore(_) => Some(1),
        }
    }

    /// The keys among `args`, whose arity is right. `None` if their count is malformed.
    pub(crate) fn find<'a>(self, args: Args<'a>) -> Option<Vec<&'a [u8]>> {
        let counted = |at: usize| args[at + 1..].get(..parse_integer(args[at])?.try_into().ok()?);
        Some(match self {
            Self::None => Vec::new(),
            Self::Range { first, last, step } => {
                let last = usize::try_from(last).unwrap_or(args.len().saturating_add_signed(last.into()));
                args.get(first.into()..=last)?.iter().step_by(step.into()).copied().collect()
            }
            Self::Counted(at) => counted(at.into())?.to_vec(),
            Self::CountedPairs => {
                let pairs = args[2..].as_chunks().0.get(..parse_integer(args[1])?.try_into().ok()?)?;
                pairs.iter().map(|[key, _value]| *key).collect()
            }
            Self::SourceAndStore(find) => [1].into_iter().chain(find(args)).map(|position| args[position]).collect(),
            Self::DestinationAndCounted => [&args[1..2], counted(2)?].concat(),
            Self::Migrated => {
                // A user or a password may be `keys` too.
                let mut options = &args[6..];
                while let Some(option) = options.split_off_first() {
                    match &*option.to_ascii_lowercase() {
                        b"keys" => return args[3].is_empty().then(|| options.to_vec()),
                        b"auth" => _ = options.split_off(..1),
                        b"auth2" => _ = options.split_off(..2),
                        _ => {}
                    }
                }
                vec![args[3]]
            }
            Self::Streams => {
                // A group or a consumer may be named `streams` too.
                let is = |at: usize, name: &str| args.get(at).map(|word| word.eq_ignore_ascii_case(name.as_bytes()));
                let mut at = 1;
                while !is(at, "streams")? {
                    at += if is(at, "group")? { 3 } else { 1 };
                }
                args[at + 1..][..(args.len() - at - 1) / 2].to_vec()
            }
        })
    }
}

impl Command {
    /// Declares a command on data.
    pub(crate) const fn new(name: &'static str, arity: i8, flags: Flags, keys: Keys, run: DataFn) -> Self {
        Self { name, arity, flags, keys, run }
    }
}

impl<R: Copy> Command<R> {
    /// The same row with its function wrapped, so that rows of several kinds fit one table.
    pub(crate) fn map<T>(self, wrap: impl FnOnce(R) -> T) -> Command<T> {
        Command { name: self.name, arity: self.arity, flags: self.flags, keys: self.keys, run: wrap(self.run) }
    }

    #[inline]
    pub(crate) fn accepts(&self, words: usize) -> bool {
        let needed = self.arity.unsigned_abs().into();
        words == needed || (self.arity < 0 && words > needed)
    }

    pub(crate) const fn keys(self, keys: Keys) -> Self {
        Self { keys, ..self }
    }

    /// Marks a command that takes constant or logarithmic time.
    pub(crate) const fn fast(self) -> Self {
        self.with(Flags::FAST)
    }

    /// Marks a command that may call [`Call::block`].
    pub(crate) const fn blocking(self) -> Self {
        self.with(Flags::BLOCKING)
    }

    pub(crate) const fn with(mut self, flags: Flags) -> Self {
        self.flags = self.flags.union(flags);
        self
    }
}
