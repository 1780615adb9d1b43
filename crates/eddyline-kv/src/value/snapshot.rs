//! How a snapshot gets hold of a large value as it is now, without copying it.

use std::mem;

use super::{Dict, Entry, FrozenString, Hash, KeptBytes, Kind, List, Set, SortedSet, Value};

/// What a file must say of a value before its contents.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Outline {
    pub(crate) kind: Kind,
    /// The bytes of a string, the chunks of a stream, or the members of another collection.
    pub(crate) len: usize,
    /// For a hash with a deadline on any field, a time that none is before.
    pub(crate) earliest_deadline: Option<i64>,
}

impl Value {
    pub(crate) fn outline(&self) -> Outline {
        let len = match self {
            Self::Buffer(_) | Self::Frozen(_) | Self::Shared(_) => self.string().map_or(0, <[u8]>::len),
            Self::List(list) => list.len(),
            Self::Set(set) => set.len(),
            Self::SortedSet(set) => set.len(),
            Self::Hash(hash) => hash.len(),
            Self::Stream(stream) => stream.log.chunk_count(),
        };
        Outline { kind: self.kind(), len, earliest_deadline: self.earliest_field_deadline() }
    }

    /// Whether this is a collection in one allocation, which can only be read whole.
    pub(crate) fn is_packed(&self) -> bool {
        match self {
            Self::List(list) => matches!(list, List::Packed(_)),
            Self::Set(_) | Self::SortedSet(_) | Self::Hash(_) => self.table().is_none(),
            _ => false,
        }
    }

    /// Makes the contents of a value that is not packed readable later, in one of two ways:
    ///
    /// - it returns a copy that shares its memory with this value, until either changes;
    /// - it returns nothing, and this value is *frozen*: it keeps whatever a change replaces, and remembers `ticket`.
    pub(crate) fn share_or_freeze(&mut self, ticket: usize, kept_bytes: &KeptBytes) -> Option<Self> {
        match self {
            Self::Buffer(buffer) => {
                *self = Self::Frozen(Box::new(FrozenString::new(mem::take(buffer), ticket, kept_bytes)))
            }
            Self::List(list) => list.make_shared(),
            Self::Stream(stream) => stream.make_shared(),
            _ => self.table_mut().into_iter().for_each(|table| table.freeze(ticket, kept_bytes)),
        }
        self.ticket().is_none().then(|| self.clone())
    }

    /// The number that the value was frozen with, if it is frozen.
    #[inline]
    pub(crate) fn ticket(&self) -> Option<usize> {
        if let Self::Frozen(string) = self { Some(string.ticket) } else { self.table()?.ticket() }
    }

    /// Leaves the value not frozen. Returns the members that it had kept and that were not read.
    pub(crate) fn thaw(&mut self) -> Vec<Entry> {
        if let Self::Frozen(string) = self {
            *self = Self::Buffer(mem::take(&mut string.bytes));
        }
        self.table_mut().map(Dict::thaw).unwrap_or_default()
    }

    /// The table of a hash, a set or a sorted set that is not packed.
    #[inline]
    pub(crate) fn table(&self) -> Option<&Dict> {
        match self {
            Self::Set(Set::Dict(dict)) | Self::Hash(Hash::Dict(dict)) => Some(dict),
            Self::SortedSet(SortedSet::Indexed(indexed)) => Some(indexed.scores()),
            _ => None,
        }
    }

    /// [`Value::table`], for calls that change none of its entries.
    pub(crate) fn table_mut(&mut self) -> Option<&mut Dict> {
        match self {
            Self::Set(Set::Dict(dict)) | Self::Hash(Hash::Dict(dict)) => Some(dict),
            Self::SortedSet(SortedSet::Indexed(indexed)) => Some(indexed.scores_mut()),
            _ => None,
        }
    }
}

impl Clone for Value {
    /// A copy is not frozen.
    fn clone(&self) -> Self {
        match self {
            Self::Buffer(buffer) => Self::Buffer(buffer.clone()),
            Self::Frozen(string) => Self::Buffer(string.bytes.clone()),
            Self::Shared(string) => Self::Shared(string.clone()),
            Self::List(list) => Self::List(list.clone()),
            Self::Set(set) => Self::Set(set.clone()),
            Self::SortedSet(set) => Self::SortedSet(set.clone()),
            Self::Hash(hash) => Self::Hash(hash.clone()),
            Self::Stream(stream) => Self::Stream(stream.clone()),
        }
    }
}
