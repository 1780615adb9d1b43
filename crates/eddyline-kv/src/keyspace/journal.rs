//! The log of what happened to keys, which drives `WATCH`, blocked clients and keyspace notifications.
//!
//! The engine drains it after each command. While nobody listens, recording costs one branch.

use std::collections::VecDeque;

use crate::value::Kind;

/// The key bytes that an empty journal keeps room for.
const RETAINED_BYTES: usize = 64 << 10;

/// The kinds of event that `notify-keyspace-events` chooses among.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    Generic,
    String,
    List,
    Set,
    Hash,
    SortedSet,
    Stream,
    Expired,
    /// Fields of a hash have expired. Its notification is in the class of hashes.
    ExpiredFields,
    Evicted,
    /// A read found no key. This is the one class that is not a change.
    Miss,
    New,
}

impl Class {
    /// The class of the commands on a type.
    #[inline]
    pub(crate) fn of(kind: Kind) -> Self {
        match kind {
            Kind::String => Self::String,
            Kind::List => Self::List,
            Kind::Set => Self::Set,
            Kind::SortedSet => Self::SortedSet,
            Kind::Hash => Self::Hash,
            Kind::Stream => Self::Stream,
        }
    }
}

/// One thing that happened to one key.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Event<'a> {
    pub(crate) db: usize,
    pub(crate) class: Class,
    /// The name that Redis gives it in notifications, such as `lpush`.
    pub(crate) name: &'static str,
    pub(crate) key: &'a [u8],
    /// Empty, except for [`Class::ExpiredFields`].
    pub(crate) fields: &'a [Box<[u8]>],
}

/// Events that the engine has yet to act on.
#[derive(Debug, Default)]
pub(crate) struct Journal {
    enabled: bool,
    /// How many changes commands have made, whether or not anyone listens.
    changes: u64,
    /// Each event without its key, and the length of the key.
    events: Vec<(Event<'static>, usize)>,
    keys: Vec<u8>,
    /// The fields of each event that has any.
    fields: VecDeque<Vec<Box<[u8]>>>,
}

impl Journal {
    pub(crate) fn set_enabled(&mut self, enabled: bool) {
        self.enabled = enabled;
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.events.is_empty()
    }

    pub(crate) fn changes(&self) -> u64 {
        self.changes
    }

    /// Hands over the events, oldest first.
    pub(crate) fn drain(&mut self, mut visit: impl FnMut(Event<'_>)) {
        let mut start = 0;
        for (event, key_len) in self.events.drain(..) {
            let fields = self.fields.pop_front_if(|_| event.class == Class::ExpiredFields).unwrap_or_default();
            visit(Event { key: &self.keys[start..start + key_len], fields: &fields, ..event });
            start += key_len;
        }
        self.keys.clear();
        self.keys.shrink_to(RETAINED_BYTES);
        self.events.shrink_to(RETAINED_BYTES / 16);
    }

    #[inline]
    pub(super) fn record(&mut self, db: usize, key: &[u8], class: Class, name: &'static str) {
        self.changes += u64::from(!matches!(class, Class::Miss | Class::New | Class::Expired | Class::Evicted));
        if self.enabled {
            self.push(db, key, class, name);
        }
    }

    pub(super) fn is_enabled(&self) -> bool {
        self.enabled
    }

    pub(super) fn record_expired_fields(&mut self, db: usize, key: &[u8], fields: Vec<Box<[u8]>>) {
        if !fields.is_empty() {
            self.push(db, key, Class::ExpiredFields, "hexpired");
            self.fields.push_back(fields);
        }
    }

    #[inline(never)]
    fn push(&mut self, db: usize, key: &[u8], class: Class, name: &'static str) {
        self.events.push((Event { db, class, name, key: &[], fields: &[] }, key.len()));
        self.keys.extend_from_slice(key);
    }
}
