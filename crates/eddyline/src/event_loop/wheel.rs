//! A hierarchical timer wheel over whole ticks: constant time to set and to cancel.
//!
//! Each level has 64 slots, each 64 times as wide as those below. An entry sits at the level of the highest bit in
//! which its deadline differs from the present, and moves down when its slot comes up. Slots are circular lists
//! threaded through one vector, so entries with equal deadlines fall due in the order that they were set.

use std::num::NonZeroU32;

const SLOT_BITS: u32 = 6;
const SLOTS: u32 = 1 << SLOT_BITS;
/// Enough to cover every `u64`, so that no deadline is a special case.
const LEVELS: u32 = u64::BITS.div_ceil(SLOT_BITS);
/// The first nodes head the slots' lists; this one heads the list of entries that are due.
const DUE: u32 = LEVELS * SLOTS;
/// Heads the list of entries that have a delay, but no deadline yet.
const UNANCHORED: u32 = DUE + 1;

/// Names one entry. It goes stale when the entry is removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Key {
    index: u32,
    generation: NonZeroU32,
}

struct Node<T> {
    previous: u32,
    next: u32,
    generation: NonZeroU32,
    deadline: u64,
    value: Option<T>,
}

pub(super) struct Wheel<T> {
    nodes: Vec<Node<T>>,
    /// The first of the unused nodes, which are chained by `next`.
    free: Option<u32>,
    /// For each level, a bit for each slot that holds entries.
    occupied: [u64; LEVELS as usize],
    /// A bit for each level that holds entries.
    occupied_levels: u16,
    now: u64,
}

impl<T> Wheel<T> {
    pub(super) fn new() -> Self {
        let nodes = (0..=UNANCHORED).map(Self::unlinked).collect();
        Self { nodes, free: None, occupied: [0; LEVELS as usize], occupied_levels: 0, now: 0 }
    }

    #[inline]
    pub(super) fn insert(&mut self, deadline: u64, value: T) -> Key {
        let key = self.allocate(value);
        self.schedule(key.index, deadline);
        key
    }

    /// Adds an entry that [`anchor`](Self::anchor) will give its deadline. The delay is in the caller's own unit.
    #[inline]
    pub(super) fn insert_unanchored(&mut self, delay: u64, value: T) -> Key {
        let key = self.allocate(value);
        self.nodes[key.index as usize].deadline = delay;
        self.link(UNANCHORED, key.index);
        key
    }

    #[inline]
    pub(super) fn anchor(&mut self, deadline_after: impl Fn(u64) -> u64) {
        while let Some(index) = self.pop(UNANCHORED) {
            self.schedule(index, deadline_after(self.nodes[index as usize].deadline));
        }
    }

    #[inline]
    pub(super) fn has_unanchored(&self) -> bool {
        self.nodes[UNANCHORED as usize].next != UNANCHORED
    }

    #[inline]
    fn allocate(&mut self, value: T) -> Key {
        let index = self.free.unwrap_or_else(|| {
            let index = u32::try_from(self.nodes.len()).expect("fewer than four billion timers");
            self.nodes.push(Self::unlinked(index));
            index
        });
        let node = &mut self.nodes[index as usize];
        self.free = (node.next != index).then_some(node.next);
        node.value = Some(value);
        Key { index, generation: node.generation }
    }

    #[inline]
    pub(super) fn get_mut(&mut self, key: Key) -> Option<&mut T> {
        self.nodes.get_mut(key.index as usize).filter(|node| node.generation == key.generation)?.value.as_mut()
    }

    #[inline]
    pub(super) fn remove(&mut self, key: Key) -> Option<T> {
        self.get_mut(key)?;
        self.unlink(key.index);
        let node = &mut self.nodes[key.index as usize];
        node.generation = node.generation.checked_add(1).unwrap_or(NonZeroU32::MIN);
        node.next = self.free.replace(key.index).unwrap_or(key.index);
        node.value.take()
    }

    pub(super) fn reschedule(&mut self, key: Key, deadline: u64) {
        if self.get_mut(key).is_some() {
            self.unlink(key.index);
            self.schedule(key.index, deadline);
        }
    }

    /// When [`advance`](Self::advance) next has something to do. No entry is due before it.
    #[inline]
    pub(super) fn next_deadline(&self) -> Option<u64> {
        self.next_slot().map(|(_, start)| start)
    }

    /// Queues for [`pop_due`](Self::pop_due) what is due at `now`. An entry set later waits for the next advance.
    pub(super) fn advance(&mut self, now: u64) {
        while let Some((slot, start)) = self.next_slot().filter(|&(_, start)| start <= now) {
            self.now = start;
            while let Some(index) = self.pop(slot) {
                match self.nodes[index as usize].deadline {
                    deadline if deadline <= start => self.link(DUE, index),
                    deadline => self.schedule(index, deadline),
                }
            }
        }
        self.now = self.now.max(now);
    }

    /// The next due entry. It stays in the wheel, unscheduled, until it is removed or rescheduled.
    pub(super) fn pop_due(&mut self) -> Option<Key> {
        self.pop(DUE).map(|index| Key { index, generation: self.nodes[index as usize].generation })
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = Key> {
        let used = (0..).zip(&self.nodes).filter(|(_, node)| node.value.is_some());
        used.map(|(index, node)| Key { index, generation: node.generation })
    }

    fn unlinked(index: u32) -> Node<T> {
        Node { previous: index, next: index, generation: NonZeroU32::MIN, deadline: 0, value: None }
    }

    /// The earliest slot that holds entries, and the tick at which it starts.
    #[inline]
    fn next_slot(&self) -> Option<(u32, u64)> {
        let level = (self.occupied_levels != 0).then(|| self.occupied_levels.trailing_zeros())?;
        let slot = self.occupied[level as usize].trailing_zeros();
        let shift = level * SLOT_BITS;
        let start = ((self.now >> shift) & !u64::from(SLOTS - 1) | u64::from(slot)) << shift;
        Some((level * SLOTS + slot, start))
    }

    #[inline]
    fn schedule(&mut self, index: u32, deadline: u64) {
        let deadline = deadline.max(self.now);
        let level = ((deadline ^ self.now) | 1).ilog2() / SLOT_BITS;
        let slot = (deadline >> (level * SLOT_BITS)) as u32 % SLOTS;
        self.nodes[index as usize].deadline = deadline;
        self.occupied[level as usize] |= 1 << slot;
        self.occupied_levels |= 1 << level;
        self.link(level * SLOTS + slot, index);
    }

    #[inline]
    fn link(&mut self, head: u32, index: u32) {
        let last = std::mem::replace(&mut self.nodes[head as usize].previous, index);
        self.nodes[last as usize].next = index;
        let node = &mut self.nodes[index as usize];
        (node.previous, node.next) = (last, head);
    }

    #[inline]
    fn unlink(&mut self, index: u32) {
        let node = &mut self.nodes[index as usize];
        let (previous, next) = (std::mem::replace(&mut node.previous, index), std::mem::replace(&mut node.next, index));
        self.nodes[previous as usize].next = next;
        self.nodes[next as usize].previous = previous;
        if previous == next && next < DUE {
            let level = next / SLOTS;
            self.occupied[level as usize] &= !(1 << (next % SLOTS));
            if self.occupied[level as usize] == 0 {
                self.occupied_levels &= !(1 << level);
            }
        }
    }

    #[inline]
    fn pop(&mut self, head: u32) -> Option<u32> {
        let first = self.nodes[head as usize].next;
        (first != head).then(|| {
            self.unlink(first);
            first
        })
    }
}
