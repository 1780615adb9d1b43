//! A stream: a log of entries, and the consumer groups that read it.

mod chunk;
mod group;
mod id;
mod id_map;
mod log;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

pub(crate) use self::chunk::{Records, StreamEntry};
pub(crate) use self::group::{ConsumerId, Delivery, Group};
pub(crate) use self::id::Id;
pub(crate) use self::id_map::IdMap;
pub(crate) use self::log::{Log, Retention};
use super::{Shareable, allocated};

/// Unlike other collections, a stream stays when it is empty.
#[derive(Clone, Debug, Default)]
pub(crate) struct Stream {
    pub(crate) log: Log,
    groups: BTreeMap<Box<[u8]>, Shareable<Box<Group>>>,
    group_bytes: usize,
}

impl Stream {
    pub(crate) fn len(&self) -> usize {
        self.log.len()
    }

    #[inline]
    pub(super) fn bytes(&self) -> usize {
        allocated(size_of::<Self>()) + self.log.bytes() + self.group_bytes
    }

    /// Has clones share the chunks and the groups.
    pub(super) fn make_shared(&mut self) {
        self.log.make_shared();
        for group in self.groups.values_mut() {
            group.share_pending();
            group.make_shared();
        }
    }

    /// Each group with its name, in order of name.
    pub(crate) fn groups(&self) -> impl ExactSizeIterator<Item = (&[u8], &Group)> {
        self.groups.iter().map(|(name, group)| (&**name, &***group))
    }

    pub(crate) fn group(&self, name: &[u8]) -> Option<&Group> {
        self.groups.get(name).map(|group| &***group)
    }

    /// Changes a group, if there is one of that name.
    #[inline]
    pub(crate) fn edit_group<R>(&mut self, name: &[u8], change: impl FnOnce(&mut Group, &Log) -> R) -> Option<R> {
        let group = self.groups.get_mut(name)?;
        self.group_bytes -= group.bytes();
        let result = change(group, &self.log);
        self.group_bytes += group.bytes();
        Some(result)
    }

    /// Returns whether the name was free.
    pub(crate) fn add_group(&mut self, name: &[u8], last_id: Id, entries_read: Option<u64>) -> bool {
        if self.groups.contains_key(name) {
            return false;
        }
        let mut group = Box::<Group>::default();
        (group.last_id, group.entries_read) = (last_id, entries_read);
        self.group_bytes += allocated(name.len()) + group.bytes();
        self.groups.insert(name.into(), Shareable::Owned(group));
        true
    }

    /// Returns whether the group was there.
    pub(crate) fn remove_group(&mut self, name: &[u8]) -> bool {
        self.groups.remove(name).map(|group| self.group_bytes -= allocated(name.len()) + group.bytes()).is_some()
    }
}
