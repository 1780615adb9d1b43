//! Finds a command's row by its name, in any letter case.

use crate::call::Args;
use crate::catalog::Profile;
use crate::table::{Command, Flags, Keys};

/// Several times the number of commands, so that most lookups hit their first slot.
const SLOTS: usize = 2048;

/// A row of the table, in its place among the others.
#[derive(Debug)]
pub(super) struct Entry<R> {
    pub(super) command: Command<R>,
    /// Numbers the entries from zero.
    pub(super) id: usize,
    pub(super) profile: Profile,
    subcommands: Vec<usize>,
    /// Its time is set by the size of its arguments, so with small ones it cannot be slow.
    pub(super) is_quick: bool,
}

/// The rows of all commands, whose functions are of type `R`.
#[derive(Debug)]
pub(super) struct Index<R> {
    pub(super) entries: Vec<Entry<R>>,
    /// An open-addressed table of the ids of top-level commands.
    slots: [Option<u16>; SLOTS],
    /// The function of every `HELP` subcommand.
    help: R,
}

impl<R: Copy> Index<R> {
    pub(super) fn new(help: R) -> Self {
        Self { entries: Vec::new(), slots: [None; SLOTS], help }
    }

    pub(super) fn add(&mut self, command: Command<R>, category: &'static str) {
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
        let profile = Profile::of(&command, category);
        self.entries.push(Entry { command, id: self.entries.len(), profile, subcommands: Vec::new(), is_quick });
    }

    /// The id of a command that has subcommands. The first time, this declares it and its `HELP`.
    fn container(&mut self, name: &'static str, category: &'static str) -> usize {
        if self.top_level(name.as_bytes()).is_none() {
            self.add(self.help_row(name, -2), category);
        }
        let id = self.top_level(name.as_bytes()).expect("it has just been added").id;
        if self.entries[id].subcommands.is_empty() {
            let command = self.help_row(format!("{name}|help").leak(), 2);
            let (help, profile) = (self.entries.len(), Profile::of(&command, category));
            self.entries.push(Entry { command, id: help, profile, subcommands: Vec::new(), is_quick: false });
            self.entries[id].subcommands.push(help);
        }
        id
    }

    fn help_row(&self, name: &'static str, arity: i8) -> Command<R> {
        Command { name, arity, flags: Flags::empty(), keys: Keys::None, run: self.help }
    }

    /// The command or subcommand that `args` starts with.
    #[inline]
    pub(super) fn find(&self, args: Args<'_>) -> Option<&Entry<R>> {
        let entry = self.top_level(args[0])?;
        match args.get(1) {
            Some(word) if !entry.subcommands.is_empty() => {
                let start = entry.command.name.len() + 1;
                self.subcommands(entry).find(|sub| sub.command.name.as_bytes()[start..].eq_ignore_ascii_case(word))
            }
            _ => Some(entry),
        }
    }

    pub(super) fn subcommands<'a>(&'a self, entry: &'a Entry<R>) -> impl ExactSizeIterator<Item = &'a Entry<R>> {
        entry.subcommands.iter().map(|id| &self.entries[*id])
    }

    #[inline]
    pub(super) fn top_level(&self, name: &[u8]) -> Option<&Entry<R>> {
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
