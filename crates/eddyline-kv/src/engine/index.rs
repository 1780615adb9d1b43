//! Finds a command's row by its name, in any letter case.

use std::sync::LazyLock;

use super::{FAMILIES, admin};
use crate::call::Args;
use crate::commands;
use crate::table::{Command, Flags};

/// Several times the number of commands, so that most lookups hit their first slot.
const SLOTS: usize = 2048;

pub(super) static INDEX: LazyLock<Index> = LazyLock::new(Index::build);

/// A row of the table, in its place among the others.
#[derive(Debug)]
pub(super) struct Entry {
    pub(super) command: Command,
    /// Numbers the entries from zero.
    pub(super) id: usize,
    pub(super) category: &'static str,
    subcommands: Vec<usize>,
    /// Its time is set by the size of its arguments, so with small ones it cannot be slow.
    pub(super) is_quick: bool,
}

#[derive(Debug)]
pub(super) struct Index {
    pub(super) entries: Vec<Entry>,
    /// An open-addressed table of the ids of top-level commands.
    slots: [Option<u16>; SLOTS],
}

impl Index {
    fn build() -> Self {
        let mut index = Self { entries: Vec::new(), slots: [None; SLOTS] };
        for (category, rows) in FAMILIES.iter().chain(commands::FAMILIES) {
            rows.iter().for_each(|row| index.add(*row, category));
        }
        index
    }

    fn add(&mut self, command: Command, category: &'static str) {
        if let Some((container, _)) = command.name.split_once('|') {
            let parent = self.container(container, category);
            let id = self.entries.len();
            self.entries[parent].subcommands.push(id);
        } else {
            let slot = self.slot(command.name.as_bytes());
            assert!(self.slots[slot].is_none(), "{} is declared twice", command.name);
            self.slots[slot] = Some(self.entries.len() as u16);
        }
        // `PUBLISH` is called fast, but takes as long as there are subscribers and patterns.
        let is_fast = command.flags.contains(Flags::FAST) && !command.flags.contains(Flags::PUBSUB);
        let is_quick = is_fast || matches!(command.name, "set" | "setex" | "psetex");
        self.entries.push(Entry { command, id: self.entries.len(), category, subcommands: Vec::new(), is_quick });
    }

    /// The id of a command that has subcommands. The first time, this declares it and its `HELP`.
    fn container(&mut self, name: &'static str, category: &'static str) -> usize {
        if self.top_level(name.as_bytes()).is_none() {
            self.add(Command::server(name, -2, Flags::empty(), admin::help), category);
        }
        let id = self.top_level(name.as_bytes()).expect("it has just been added").id;
        if self.entries[id].subcommands.is_empty() {
            let command = Command::server(format!("{name}|help").leak(), 2, Flags::empty(), admin::help);
            let help = self.entries.len();
            self.entries.push(Entry { command, id: help, category, subcommands: Vec::new(), is_quick: false });
            self.entries[id].subcommands.push(help);
        }
        id
    }

    /// The command or subcommand that `args` starts with.
    #[inline]
    pub(super) fn find(&self, args: Args<'_>) -> Option<&Entry> {
        let entry = self.top_level(args[0])?;
        match args.get(1) {
            Some(word) if !entry.subcommands.is_empty() => {
                let start = entry.command.name.len() + 1;
                self.subcommands(entry).find(|sub| sub.command.name.as_bytes()[start..].eq_ignore_ascii_case(word))
            }
            _ => Some(entry),
        }
    }

    pub(super) fn subcommands<'a>(&'a self, entry: &'a Entry) -> impl ExactSizeIterator<Item = &'a Entry> {
        entry.subcommands.iter().map(|id| &self.entries[*id])
    }

    #[inline]
    pub(super) fn top_level(&self, name: &[u8]) -> Option<&Entry> {
        self.slots[self.slot(name)].map(|id| &self.entries[usize::from(id)])
    }

    /// The slot that holds `name`, or the free one where it would be.
    #[inline]
    fn slot(&self, name: &[u8]) -> usize {
        let mix = |hash: usize, byte: &u8| hash.wrapping_mul(31).wrapping_add(usize::from(byte | 0x20));
        let mut slot = name.iter().take(32).fold(0, mix) % SLOTS;
        while let Some(id) = self.slots[slot] {
            let known = self.entries[usize::from(id)].command.name.as_bytes();
            if known.len() == name.len()
                && known.iter().zip(name).all(|(ours, byte)| *ours == byte.to_ascii_lowercase())
            {
                break;
            }
            slot = (slot + 1) % SLOTS;
        }
        slot
    }
}
