//! Builds a list, a set, a sorted set or a hash from its members.

use super::error::{Result, ensure};
use crate::rdb::format::MAX_FIELD_DEADLINE;
use crate::value::{Appender, End, Format, Hash, Kind, List, Object, Set, SortedSet, Value};

const DUPLICATE: &str = "a collection has the same member twice";

#[derive(Debug)]
pub(super) enum Collection {
    List(List),
    /// A set, a sorted set or a hash whose members could all be appended so far.
    Appending(Kind, Appender),
    Set(Set),
    SortedSet(SortedSet),
    Hash(Hash),
}

/// One member, with what its collection has for each.
#[derive(Clone, Copy, Debug)]
pub(super) enum Member<'a> {
    Plain(&'a [u8]),
    Scored(&'a [u8], f64),
    /// A name, a value and a deadline.
    Field(&'a [u8], &'a [u8], Option<i64>),
}

impl Collection {
    pub(super) fn new(kind: Kind) -> Self {
        match kind {
            Kind::Set | Kind::SortedSet | Kind::Hash => Self::Appending(kind, Appender::default()),
            _ => Self::List(List::default()),
        }
    }

    #[inline]
    pub(super) fn add(&mut self, member: Member<'_>, format: Format<'_>) -> Result {
        if let Self::Appending(_, appender) = self {
            let is_taken = match member {
                Member::Plain(member) => appender.push_member(member, format.packing),
                Member::Scored(member, score) => !score.is_nan() && appender.push_scored(member, score, format.packing),
                Member::Field(name, value, deadline) => {
                    deadline.is_none() && appender.push_field(name, value, format.packing)
                }
            };
            if is_taken {
                return Ok(());
            }
            self.stop_appending();
        }
        match (self, member) {
            (Self::List(list), Member::Plain(element)) => list.push(End::Back, element, format),
            (Self::Set(set), Member::Plain(member)) => ensure(set.insert(member, format), DUPLICATE)?,
            (Self::SortedSet(set), Member::Scored(member, score)) => {
                ensure(!score.is_nan(), "a score is not a number")?;
                ensure(set.score(member).is_none(), DUPLICATE)?;
                set.set(member, None, score, format);
            }
            (Self::Hash(hash), Member::Field(name, value, deadline)) => {
                ensure(hash.set(name, value, None, format), DUPLICATE)?;
                deadline.inspect(|&at| hash.set_deadline(name, Some(at.clamp(1, MAX_FIELD_DEADLINE))));
            }
            _ => unreachable!("each encoding gives the members of its own type"),
        }
        Ok(())
    }

    fn stop_appending(&mut self) {
        let Self::Appending(kind, appender) = self else { return };
        let appender = std::mem::take(appender);
        *self = match kind {
            Kind::Set => Self::Set(appender.into_set()),
            Kind::SortedSet => Self::SortedSet(appender.into_sorted_set()),
            _ => Self::Hash(appender.into_hash()),
        };
    }

    /// Notes how many more members are said to come.
    #[inline]
    pub(super) fn expect(&mut self, more: usize) {
        if let Self::Set(Set::Dict(table)) | Self::Hash(Hash::Dict(table)) = self {
            table.expect(if more == 0 { 0 } else { table.len().saturating_add(more) });
        }
    }

    /// The value, unless it is empty. Old versions of Redis could leave a key like that.
    pub(super) fn finish(mut self) -> Option<Value> {
        fn unless_empty(collection: impl Object) -> Option<Value> {
            (!collection.is_empty_collection()).then(|| collection.into_value())
        }
        self.stop_appending();
        match self {
            Self::Appending(..) => unreachable!("appending has stopped"),
            Self::List(list) => unless_empty(list),
            Self::Set(set) => unless_empty(set),
            Self::SortedSet(set) => unless_empty(set),
            Self::Hash(hash) => unless_empty(hash),
        }
    }
}
