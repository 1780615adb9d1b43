//! What is known about commands beyond how to run them: their categories, how they use keys, and their documentation.
//! `COMMAND` reports these, and access rules depend on them.

mod categories;
mod key_use;
mod syntax;

use std::collections::HashMap;
use std::sync::LazyLock;

pub(crate) use self::categories::Categories;
pub(crate) use self::key_use::KeyUse;
pub(crate) use self::syntax::{Argument, Shape};
use crate::call::Args;
use crate::table::{Command, Flags, Keys};

/// The commands of Redis that are not here. Access rules that were written for Redis may name them.
const LACKING: &str = "bgrewriteaof bgsave failover lastsave module|load module|loadex module|unload \
    pfselftest restore-asking save script|debug";

/// What access rules need to know about a command.
#[derive(Debug)]
pub(crate) struct Profile {
    pub(crate) name: &'static str,
    pub(crate) categories: Categories,
    /// Any user may run it, since it is how one becomes another user or leaves.
    pub(crate) is_open: bool,
    keys: Keys,
    /// How it uses its first key, and how it uses the others.
    pub(crate) key_uses: [KeyUse; 2],
}

impl Profile {
    /// `family` names the category that the command has in common with its neighbours, if they have one.
    pub(crate) fn of<R>(command: &Command<R>, family: &str) -> Self {
        let &Command { name, flags, keys, .. } = command;
        Self {
            name,
            categories: Categories::of(name, flags, family),
            is_open: flags.contains(Flags::NO_AUTH),
            keys,
            key_uses: KeyUse::of(name, flags),
        }
    }

    /// The keys among `args`, whose arity is right, and how each is used. `None` if their count is malformed.
    pub(crate) fn keys<'a>(&self, args: Args<'a>) -> Option<impl Iterator<Item = (&'a [u8], KeyUse)> + use<'a>> {
        let uses = [self.key_uses[0].settle(self.name, args)].into_iter().chain(std::iter::repeat(self.key_uses[1]));
        Some(self.keys.find(args)?.into_iter().zip(uses))
    }
}

/// A command's entry in `commands.txt`.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Documentation {
    pub(crate) group: &'static str,
    syntax: &'static str,
    pub(crate) summary: &'static str,
}

impl Documentation {
    pub(crate) fn of(name: &str) -> Option<Self> {
        static ALL: LazyLock<HashMap<&str, Documentation>> = LazyLock::new(|| {
            let mut group = "";
            let entries = include_str!("commands.txt").lines().filter_map(|line| {
                group = line.strip_prefix('[').map_or(group, |name| name.trim_end_matches(']'));
                let (usage, summary) = line.split_once(" => ")?;
                let (name, syntax) = usage.split_once(' ').unwrap_or((usage, ""));
                Some((name, Documentation { group, syntax, summary }))
            });
            entries.collect()
        });
        match name.strip_suffix("|help") {
            Some(container) => {
                ALL.get(container).map(|it| Self { syntax: "", summary: "Lists the subcommands.", ..*it })
            }
            None => ALL.get(name).copied(),
        }
    }

    /// The syntax without the types of values.
    pub(crate) fn usage(self) -> String {
        [":int", ":float", ":time", ":glob"].iter().fold(self.syntax.to_owned(), |usage, kind| usage.replace(kind, ""))
    }

    pub(crate) fn arguments(self) -> Vec<Argument> {
        syntax::parse(self.syntax)
    }
}

/// Whether this server or Redis has a command or subcommand with this name, which is in lower case.
pub(crate) fn is_command(name: &str) -> bool {
    Documentation::of(name).is_some() || is_among(name, LACKING)
}

pub(crate) fn has_subcommands(name: &str) -> bool {
    is_among(name, "acl client command config function latency memory module object pubsub script slowlog xgroup xinfo")
}

fn is_among(name: &str, names: &str) -> bool {
    names.split(' ').any(|listed| listed == name)
}
