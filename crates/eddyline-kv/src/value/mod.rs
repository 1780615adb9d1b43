//! The data structures: entries, the hash table that holds them, and each type of value.
//!
//! A small collection is packed into one allocation. A large one is made of pieces of bounded size, so that growing
//! never moves much. Each knows its memory use without a walk.

mod appender;
mod dict;
mod element;
mod entry;
mod frozen_string;
mod hash;
mod list;
mod packed;
mod prefetch;
mod relocation;
mod set;
mod shareable;
mod snapshot;
mod sorted_set;
pub(crate) mod stream;
#[cfg(test)]
mod tests;

use std::cell::Cell;

use eddyline::Bytes;

pub(crate) use self::appender::Appender;
pub(crate) use self::dict::{Dict, Due, KeptBytes, Place, Seed};
pub(crate) use self::element::{Element, Text, read_integer};
pub(crate) use self::entry::Entry;
use self::frozen_string::FrozenString;
pub(crate) use self::hash::Hash;
pub(crate) use self::list::{End, List};
use self::prefetch::{prefetch, prefetch_ends};
pub(crate) use self::relocation::Relocator;
pub(crate) use self::set::{Membership, Set, SetBuilder};
use self::shareable::Shareable;
pub(crate) use self::snapshot::Outline;
pub(crate) use self::sorted_set::{Item, SortedSet, SortedSetBuilder, score_of};
use self::stream::Stream;
use crate::error::{Error, Result};

/// A value with allocations of its own.
#[derive(Debug)]
pub(crate) enum Value {
    /// A string that has been changed in place, with room to grow.
    Buffer(Vec<u8>),
    /// A large buffer, while a snapshot needs it as it was.
    Frozen(Box<FrozenString>),
    /// A large string, which replies share.
    Shared(Box<Bytes>),
    List(List),
    Set(Set),
    SortedSet(SortedSet),
    Hash(Hash),
    Stream(Box<Stream>),
}

// A value lives in its key's entry, so every byte here is a byte for each key.
const _: () = assert!(size_of::<Value>() == 3 * size_of::<usize>());

impl Value {
    pub(crate) fn kind(&self) -> Kind {
        match self {
            Self::Buffer(_) | Self::Frozen(_) | Self::Shared(_) => Kind::String,
            Self::List(_) => Kind::List,
            Self::Set(_) => Kind::Set,
            Self::SortedSet(_) => Kind::SortedSet,
            Self::Hash(_) => Kind::Hash,
            Self::Stream(_) => Kind::Stream,
        }
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        match self {
            Self::Buffer(buffer) => buffer.heap_bytes(),
            Self::Frozen(string) => string.bytes.heap_bytes(),
            Self::Shared(string) => allocated(string.len()),
            Self::List(list) => list.heap_bytes(),
            Self::Set(set) => set.heap_bytes(),
            Self::SortedSet(set) => set.heap_bytes(),
            Self::Hash(hash) => hash.heap_bytes(),
            Self::Stream(stream) => stream.bytes(),
        }
    }

    /// Starts loading a small collection's contents.
    pub(crate) fn prefetch(&self) {
        match self {
            Self::List(list) => list.prefetch(),
            Self::Set(Set::Packed(packed))
            | Self::SortedSet(SortedSet::Packed(packed))
            | Self::Hash(Hash::Packed(packed)) => packed.prefetch(),
            _ => {}
        }
    }

    /// The name that Redis has for the nearest of its own encodings.
    pub(crate) fn encoding(&self) -> &'static str {
        match self {
            Self::Buffer(_) | Self::Frozen(_) | Self::Shared(_) => "raw",
            Self::List(List::Chunks(_)) => "quicklist",
            Self::SortedSet(SortedSet::Indexed(_)) => "skiplist",
            Self::Set(Set::Packed(packed)) if !packed.flag() => "intset",
            Self::Hash(Hash::Packed(packed)) if packed.flag() => "listpackex",
            Self::Set(Set::Dict(_)) | Self::Hash(Hash::Dict(_)) => "hashtable",
            Self::Stream(_) => "stream",
            _ => "listpack",
        }
    }

    /// Offers the value's allocations to `relocator` until its slice is over, starting from `cursor`, which is zero at
    /// first. Returns the cursor to go on from, unless it reached the end. The value may change between calls.
    pub(crate) fn relocate(&mut self, cursor: usize, relocator: &mut Relocator) -> Option<usize> {
        match self {
            Self::Buffer(buffer) => relocator.vec(buffer),
            Self::Frozen(string) => relocator.vec(&mut string.bytes),
            Self::Shared(string) => relocator.shared(string),
            Self::List(list) => return list.relocate(cursor, relocator),
            Self::Set(set) => return set.relocate(cursor, relocator),
            Self::SortedSet(set) => return set.relocate(cursor, relocator),
            Self::Hash(hash) => return hash.relocate(cursor, relocator),
            Self::Stream(stream) => return stream.log.relocate(cursor, relocator),
        }
        None
    }

    /// The bytes of a string.
    #[inline]
    pub(crate) fn string(&self) -> Option<&[u8]> {
        if let Self::Shared(string) = self { Some(string) } else { Vec::within(self).map(Vec::as_slice) }
    }

    fn earliest_field_deadline(&self) -> Option<i64> {
        Hash::within(self)?.earliest_deadline()
    }
}

/// A value's type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    String,
    List,
    Set,
    SortedSet,
    Hash,
    Stream,
}

impl Kind {
    /// As `TYPE` gives it.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::String => "string",
            Self::List => "list",
            Self::Set => "set",
            Self::SortedSet => "zset",
            Self::Hash => "hash",
            Self::Stream => "stream",
        }
    }
}

/// One variant of [`Value`].
pub(crate) trait Object: Default {
    const KIND: Kind;

    fn within(value: &Value) -> Option<&Self>;
    fn within_mut(value: &mut Value) -> Option<&mut Self>;
    fn into_value(self) -> Value;
    fn heap_bytes(&self) -> usize;
    /// Whether this is an empty collection, which no key may hold. An empty stream does not count as one.
    fn is_empty_collection(&self) -> bool;

    #[inline]
    fn of(entry: &Entry) -> Result<&Self> {
        entry.object().and_then(Self::within).ok_or(Error::WRONG_TYPE)
    }
}

macro_rules! object {
    ($type:ty, $variant:ident, $kind:ident, bytes: $bytes:expr, empty: $empty:expr) => {
        impl Object for $type {
            const KIND: Kind = Kind::$kind;

            #[inline]
            fn within(value: &Value) -> Option<&Self> {
                if let Value::$variant(object) = value { Some(object) } else { None }
            }

            #[inline]
            fn within_mut(value: &mut Value) -> Option<&mut Self> {
                if let Value::$variant(object) = value { Some(object) } else { None }
            }

            fn into_value(self) -> Value {
                Value::$variant(self.into())
            }

            #[inline]
            fn heap_bytes(&self) -> usize {
                $bytes(self)
            }

            #[inline]
            fn is_empty_collection(&self) -> bool {
                $empty(self)
            }
        }
    };
}

impl Object for Vec<u8> {
    const KIND: Kind = Kind::String;

    #[inline]
    fn within(value: &Value) -> Option<&Self> {
        match value {
            Value::Buffer(buffer) => Some(buffer),
            Value::Frozen(string) => Some(&string.bytes),
            _ => None,
        }
    }

    #[inline]
    fn within_mut(value: &mut Value) -> Option<&mut Self> {
        match value {
            Value::Buffer(buffer) => Some(buffer),
            Value::Frozen(string) => Some(&mut string.bytes),
            _ => None,
        }
    }

    fn into_value(self) -> Value {
        Value::Buffer(self)
    }

    #[inline]
    fn heap_bytes(&self) -> usize {
        vec_bytes(self)
    }

    #[inline]
    fn is_empty_collection(&self) -> bool {
        false
    }
}

object!(List, List, List, bytes: List::bytes, empty: |list| List::len(list) == 0);
object!(Set, Set, Set, bytes: Set::bytes, empty: |set| Set::len(set) == 0);
object!(SortedSet, SortedSet, SortedSet, bytes: SortedSet::bytes, empty: |set| SortedSet::len(set) == 0);
object!(Hash, Hash, Hash, bytes: Hash::bytes, empty: |hash| Hash::len(hash) == 0);
object!(Stream, Stream, Stream, bytes: Stream::bytes, empty: |_| false);

/// The sizes up to which collections stay packed. The defaults are those of Redis.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Packing {
    pub(crate) hash_entries: usize,
    pub(crate) hash_value: usize,
    pub(crate) set_integers: usize,
    pub(crate) set_entries: usize,
    pub(crate) set_value: usize,
    pub(crate) zset_entries: usize,
    pub(crate) zset_value: usize,
    /// The elements in one chunk of a list, or from -1 to -5 for chunks of 4 to 64 KiB.
    pub(crate) list_size: i64,
    /// The entries and the bytes in one chunk of a stream. Zero means no limit.
    pub(crate) stream_entries: usize,
    pub(crate) stream_bytes: usize,
}

impl Default for Packing {
    fn default() -> Self {
        Self {
            hash_entries: 512,
            hash_value: 64,
            set_integers: 512,
            set_entries: 128,
            set_value: 64,
            zset_entries: 128,
            zset_value: 64,
            list_size: -2,
            stream_entries: 100,
            stream_bytes: 4096,
        }
    }
}

/// Gives each table a hash function of its own. With a shared one, copying a table would crowd one end of the copy.
#[derive(Debug)]
pub(crate) struct Seeds(Cell<Seed>);

impl Seeds {
    pub(crate) fn new(seed: Seed) -> Self {
        Self(Cell::new(seed))
    }

    pub(crate) fn fresh(&self) -> Seed {
        self.0.update(|Seed([first, second])| Seed([first, second.wrapping_add(1)]));
        self.0.get()
    }
}

/// What a collection needs to know in order to grow.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Format<'a> {
    pub(crate) packing: &'a Packing,
    pub(crate) seeds: &'a Seeds,
}

impl Format<'_> {
    fn dict(self) -> Dict {
        Dict::new(self.seeds.fresh())
    }
}

/// What a request for `bytes` takes from mimalloc or jemalloc, which have four size classes to each doubling.
#[inline]
pub(crate) fn allocated(bytes: usize) -> usize {
    let step = if bytes <= 8 { 8 } else { 1 << (bytes.ilog2().clamp(6, 18) - 2) };
    (bytes + step - 1) & !(step - 1)
}

/// Equality, for searches that mostly fail. Similar names tend to differ at the end, where one byte costs no call.
#[inline]
fn same(first: &[u8], second: &[u8]) -> bool {
    first.len() == second.len() && first.last() == second.last() && first == second
}

#[inline]
fn vec_bytes<T>(vec: &Vec<T>) -> usize {
    allocated(vec.capacity() * size_of::<T>())
}
