//! The commands that one client has sent and that cannot run yet.

use std::collections::VecDeque;

use crate::resp::{Batch, Queue};

/// Commands in order, a batch to each allocation, so that neither adding nor removing ever moves the rest.
#[derive(Debug, Default)]
pub(super) struct Backlog {
    batches: VecDeque<Queue>,
    memory_bytes: usize,
}

impl Backlog {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    #[inline]
    pub(super) fn memory_bytes(&self) -> usize {
        self.memory_bytes
    }

    /// Adds the commands of `batch` after its first `done`.
    pub(super) fn push(&mut self, batch: &Batch<'_>, done: usize) {
        let has_room = |last: &mut Queue| last.len() + batch.len() - done <= Batch::MAX_COMMANDS;
        // The first batch may have been partly run, and it frees that part only once it is finished.
        let last = if self.batches.len() > 1 { self.batches.pop_back_if(has_room) } else { None };
        let mut commands = last.inspect(|last| self.memory_bytes -= last.memory_bytes()).unwrap_or_default();
        batch.iter().skip(done).for_each(|args| commands.push(args, batch.shared()));
        self.memory_bytes += commands.memory_bytes();
        self.batches.push_back(commands);
    }

    /// Takes the first commands: a batch at most.
    pub(super) fn pop(&mut self) -> Option<Queue> {
        let commands = self.batches.pop_front()?;
        self.memory_bytes -= commands.memory_bytes();
        if self.batches.is_empty() {
            self.batches = VecDeque::new();
        }
        Some(commands)
    }

    /// Puts back what is left of the commands that were taken last.
    pub(super) fn put_back(&mut self, commands: Queue) {
        self.memory_bytes += commands.memory_bytes();
        self.batches.push_front(commands);
    }
}
