//! A value: its type, a head that counts its members, and the members.

use super::Output;
use super::stream::GroupCursor;
use crate::rdb::format::{Version, type_byte};
use crate::value::{Entry, Kind, Outline, Value, score_of};

impl Output {
    /// Writes an entry's type, its key if one is given, and its value. Returns the oldest version that can hold them.
    #[inline]
    pub(in crate::rdb) fn entry(&mut self, key: Option<&[u8]>, entry: &Entry) -> Version {
        match entry.object() {
            Some(value) => self.object(key, value),
            None => {
                self.byte(type_byte::STRING);
                key.inspect(|key| self.string(key));
                self.string(entry.inline());
                Version::BASE
            }
        }
    }

    fn object(&mut self, key: Option<&[u8]>, value: &Value) -> Version {
        let outline = value.outline();
        let version = self.head(key, outline);
        match (value, value.table()) {
            (_, Some(table)) => table.entries().for_each(|member| self.member(outline, member)),
            (Value::Buffer(_) | Value::Frozen(_) | Value::Shared(_), _) => {
                self.bytes(value.string().unwrap_or_default())
            }
            (Value::List(list), _) => list.iter().for_each(|element| self.string(element)),
            (Value::Set(set), _) => set.for_each(|member| self.string(member)),
            (Value::SortedSet(set), _) => set.iter().for_each(|item| self.scored(item.member(), item.score)),
            (Value::Hash(hash), _) => {
                hash.scan(0, usize::MAX, |name, value, deadline| self.field(outline, name, value, deadline));
            }
            (Value::Stream(stream), _) => {
                stream.log.chunks().for_each(|entries| self.stream_chunk(entries));
                self.stream_counters(stream.log.len(), stream.log.first_id(), stream);
                self.stream_groups(stream, &mut GroupCursor::default(), usize::MAX);
            }
        }
        version
    }

    /// All that comes before the members of a collection, or the bytes of a string.
    pub(super) fn head(&mut self, key: Option<&[u8]>, outline: Outline) -> Version {
        let (type_byte, version) = match outline.kind {
            Kind::String => (type_byte::STRING, Version::BASE),
            Kind::List => (type_byte::LIST, Version::BASE),
            Kind::Set => (type_byte::SET, Version::BASE),
            Kind::SortedSet => (type_byte::SORTED_SET, Version::BASE),
            Kind::Hash if outline.earliest_deadline.is_none() => (type_byte::HASH, Version::BASE),
            Kind::Hash => (type_byte::TIMED_HASH, Version::FIELD_DEADLINES),
            Kind::Stream => (type_byte::STREAM_3, Version::STREAMS),
        };
        self.byte(type_byte);
        key.inspect(|key| self.string(key));
        outline.earliest_deadline.inspect(|&earliest| self.time(earliest));
        self.length(outline.len);
        version
    }

    /// An entry of the table of a hash, a set or a sorted set.
    #[inline]
    pub(super) fn member(&mut self, outline: Outline, member: &Entry) {
        match outline.kind {
            Kind::Hash => self.field(outline, member.key(), member.inline(), member.deadline()),
            Kind::SortedSet => self.scored(member.key(), score_of(member)),
            _ => self.string(member.key()),
        }
    }

    #[inline]
    fn scored(&mut self, member: &[u8], score: f64) {
        self.string(member);
        self.bytes(&score.to_le_bytes());
    }

    #[inline]
    fn field(&mut self, hash: Outline, name: &[u8], value: &[u8], deadline: Option<i64>) {
        if let Some(earliest) = hash.earliest_deadline {
            self.number(deadline.map_or(0, |deadline| deadline.abs_diff(earliest) + 1));
        }
        self.string(name);
        self.string(value);
    }
}
