//! The categories of commands, which access rules such as `+@read` name. They are those of Redis.

use super::{has_subcommands, is_among};
use crate::table::Flags;

bitflags::bitflags! {
    /// In the order that Redis lists them.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub(crate) struct Categories: u32 {
        const KEYSPACE = 1;
        const READ = 1 << 1;
        const WRITE = 1 << 2;
        const SET = 1 << 3;
        const SORTEDSET = 1 << 4;
        const LIST = 1 << 5;
        const HASH = 1 << 6;
        const STRING = 1 << 7;
        const BITMAP = 1 << 8;
        const HYPERLOGLOG = 1 << 9;
        const GEO = 1 << 10;
        const STREAM = 1 << 11;
        const PUBSUB = 1 << 12;
        const ADMIN = 1 << 13;
        const FAST = 1 << 14;
        const SLOW = 1 << 15;
        const BLOCKING = 1 << 16;
        const DANGEROUS = 1 << 17;
        const CONNECTION = 1 << 18;
        const TRANSACTION = 1 << 19;
        const SCRIPTING = 1 << 20;
    }
}

/// Commands that have these categories in place of their family's.
const EXCEPTIONS: &[(Categories, &str)] = &[
    (Categories::empty(), "time memory|usage memory|help pubsub|help"),
    (Categories::CONNECTION, "asking readonly readwrite select wait waitaof"),
    (Categories::ADMIN.union(Categories::DANGEROUS), "lastsave monitor psync replconf replicaof role slaveof sync"),
    (Categories::KEYSPACE.union(Categories::DANGEROUS), "flushall flushdb keys migrate restore swapdb"),
    (Categories::LIST.union(Categories::SET).union(Categories::SORTEDSET).union(Categories::DANGEROUS), "sort sort_ro"),
];

impl Categories {
    pub(crate) fn named(name: &str) -> Option<Self> {
        Self::from_name(&name.to_ascii_uppercase())
    }

    pub(crate) fn names(self) -> impl Iterator<Item = String> {
        self.iter_names().map(|(name, _)| name.to_ascii_lowercase())
    }

    pub(super) fn of(name: &str, flags: Flags, family: &str) -> Self {
        let mut categories = match EXCEPTIONS.iter().find(|(_, names)| is_among(name, names)) {
            Some((categories, _)) => *categories,
            // By itself such a command does nothing.
            None if has_subcommands(name) && name != "command" => Self::empty(),
            None => Self::named(family).unwrap_or_default() - Self::ADMIN,
        };
        categories.set(Self::READ, flags.contains(Flags::READONLY) && !categories.contains(Self::SCRIPTING));
        categories.set(Self::WRITE, flags.contains(Flags::WRITE));
        categories.set(Self::BLOCKING, flags.contains(Flags::BLOCKING) && !categories.contains(Self::CONNECTION));
        if flags.contains(Flags::ADMIN) {
            categories |= Self::ADMIN | Self::DANGEROUS;
        }
        categories | if flags.contains(Flags::FAST) { Self::FAST } else { Self::SLOW }
    }
}
