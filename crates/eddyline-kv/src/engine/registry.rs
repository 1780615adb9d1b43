//! Who is interested in which key or channel.

use std::collections::{BTreeMap, BTreeSet};

/// About the memory that one client's interest in `name` takes: two copies of it, and nodes of trees.
pub(super) fn cost_of(name: &[u8]) -> usize {
    2 * name.len() + 256
}

/// Names, each with its members in order. Trees never pause to grow, and replay the same in a simulation.
#[derive(Debug)]
pub(super) struct Registry<T>(BTreeMap<Box<[u8]>, BTreeSet<T>>);

impl<T> Default for Registry<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: Copy + Ord> Registry<T> {
    /// The number of names that have a member.
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    /// Returns whether the member is new.
    pub(super) fn add(&mut self, name: &[u8], member: T) -> bool {
        self.0.entry(name.into()).or_default().insert(member)
    }

    pub(super) fn remove(&mut self, name: &[u8], member: T) {
        if self.0.get_mut(name).is_some_and(|members| members.remove(&member) && members.is_empty()) {
            self.0.remove(name);
        }
    }

    pub(super) fn get(&self, name: &[u8]) -> Option<&BTreeSet<T>> {
        self.0.get(name)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&[u8], &BTreeSet<T>)> {
        self.0.iter().map(|(name, members)| (&**name, members))
    }
}
