//! A stream: each chunk as a listpack, then its counters and its groups.
//!
//! ```text
//! listpack   live deleted count field... 0 entry...
//! entry      flags ms seq (value... | count (field value)...) elements
//! ```
//!
//! An entry's ID counts from that of its listpack, and its last element says how many others it has.

use super::Output;
use crate::rdb::format::{entry_flag, trailer_size};
use crate::value::stream::{Delivery, Id, IdMap, Records, Stream};

/// How much of a stream's groups has been written.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct GroupCursor {
    group: usize,
    /// `None` before the group's own list of pending entries has been written.
    consumer: Option<usize>,
    /// The next pending entry of the group or the consumer. `None` before the head of that has been written.
    next_id: Option<Id>,
}

impl Output {
    pub(super) fn stream_chunk(&mut self, entries: Records<'_>) {
        let first = entries.clone().next().expect("no chunk is empty");
        let shared_fields: Vec<_> = first.pairs().1.map(|(field, _)| field).collect();
        let mut pack = Listpack::new();
        [entries.clone().count(), 0, shared_fields.len()].into_iter().for_each(|count| pack.integer(count as i64));
        shared_fields.iter().for_each(|field| pack.string(field));
        pack.integer(0);
        for entry in entries {
            let (count, pairs) = entry.pairs();
            let is_shared =
                count == shared_fields.len() && pairs.zip(&shared_fields).all(|((own, _), shared)| *own == **shared);
            let start = pack.len;
            pack.integer(if is_shared { entry_flag::SHARED_FIELDS } else { 0 });
            pack.integer(entry.id.ms.wrapping_sub(first.id.ms) as i64);
            pack.integer(entry.id.seq.wrapping_sub(first.id.seq) as i64);
            if is_shared {
                entry.pairs().1.for_each(|(_, value)| pack.string(&value));
            } else {
                pack.integer(count as i64);
                entry.pairs().1.flat_map(<[_; 2]>::from).for_each(|word| pack.string(&word));
            }
            pack.integer((pack.len - start) as i64);
        }
        self.length(size_of::<Id>());
        self.raw_id(first.id);
        self.string(&pack.finish());
    }

    /// What comes between the chunks and the groups. `len` and `first_id` are those of the stream with all its chunks.
    pub(super) fn stream_counters(&mut self, len: usize, first_id: Id, stream: &Stream) {
        self.length(len);
        [stream.log.last_id, first_id, stream.log.max_deleted_id].into_iter().for_each(|id| self.id(id));
        self.number(stream.log.entries_added);
        self.length(stream.groups().len());
    }

    /// Writes a stream's groups from `cursor` on, until the output has `full_len` bytes. Returns whether that was all.
    pub(super) fn stream_groups(&mut self, stream: &Stream, cursor: &mut GroupCursor, full_len: usize) -> bool {
        for (name, group) in stream.groups().skip(cursor.group) {
            if cursor.consumer.is_none() {
                let head = |output: &mut Self| {
                    output.string(name);
                    output.id(group.last_id);
                    output.number(group.entries_read.unwrap_or(u64::MAX));
                };
                let details = |output: &mut Self, delivery: &Delivery| {
                    output.time(delivery.at);
                    output.number(delivery.count as u64);
                };
                if !self.pending_list(head, group.pending(), details, &mut cursor.next_id, full_len) {
                    return false;
                }
                self.length(group.consumers().len());
            }
            for (index, consumer) in group.consumers().enumerate().skip(cursor.consumer.unwrap_or(0)) {
                cursor.consumer = Some(index);
                let head = |output: &mut Self| {
                    output.string(&consumer.name);
                    output.time(consumer.seen_at);
                    output.time(consumer.active_at.unwrap_or(-1));
                };
                if !self.pending_list(head, consumer.pending(), |_, ()| {}, &mut cursor.next_id, full_len) {
                    return false;
                }
            }
            *cursor = GroupCursor { group: cursor.group + 1, ..GroupCursor::default() };
        }
        true
    }

    /// Writes a head and the pending entries that follow it, or goes on from `next_id`. Returns whether it got to the end.
    fn pending_list<V: Clone>(
        &mut self,
        head: impl FnOnce(&mut Self),
        pending: &IdMap<V>,
        details: impl Fn(&mut Self, &V),
        next_id: &mut Option<Id>,
        full_len: usize,
    ) -> bool {
        if next_id.is_none() {
            if self.0.len() >= full_len {
                return false;
            }
            head(self);
            self.length(pending.len());
        }
        for (id, value) in pending.iter_from(next_id.take().unwrap_or(Id::ZERO)) {
            if self.0.len() >= full_len {
                *next_id = Some(id);
                return false;
            }
            self.raw_id(id);
            details(self, value);
        }
        true
    }

    fn id(&mut self, id: Id) {
        self.number(id.ms);
        self.number(id.seq);
    }

    fn raw_id(&mut self, id: Id) {
        self.bytes([id.ms, id.seq].map(u64::to_be_bytes).as_flattened());
    }
}

/// Redis's encoding of many elements in one string. `read::packed` describes it.
struct Listpack {
    bytes: Vec<u8>,
    len: usize,
}

impl Listpack {
    const HEADER: usize = 6;

    fn new() -> Self {
        let mut bytes = Vec::with_capacity(8 << 10);
        bytes.resize(Self::HEADER, 0);
        Self { bytes, len: 0 }
    }

    fn integer(&mut self, integer: i64) {
        match integer {
            0..0x80 => self.element(&[integer as u8], &[]),
            -0x1000..0x1000 => self.element(&(0xc000 | integer as u16 & 0x1fff).to_be_bytes(), &[]),
            -0x8000_0000..0x8000_0000 => self.element(&[0xf3], &(integer as i32).to_le_bytes()),
            _ => self.element(&[0xf4], &integer.to_le_bytes()),
        }
    }

    fn string(&mut self, string: &[u8]) {
        match string.len() {
            len @ ..0x40 => self.element(&[0x80 | len as u8], string),
            len @ ..0x1000 => self.element(&(0xe000 | len as u16).to_be_bytes(), string),
            len => {
                let [a, b, c, d] = (len as u32).to_le_bytes();
                self.element(&[0xf0, a, b, c, d], string);
            }
        }
    }

    #[inline]
    fn element(&mut self, head: &[u8], body: &[u8]) {
        self.bytes.extend_from_slice(head);
        self.bytes.extend_from_slice(body);
        // Seven bits of the size to a byte, highest first. The top bit says that a byte is not the first.
        let size = head.len() + body.len();
        let last = trailer_size(size) - 1;
        self.bytes.extend((0..=last).map(|at| (size >> (7 * (last - at))) as u8 & 0x7f | u8::from(at > 0) << 7));
        self.len += 1;
    }

    fn finish(mut self) -> Vec<u8> {
        self.bytes.push(0xff);
        let size = self.bytes.len() as u32;
        self.bytes[..4].copy_from_slice(&size.to_le_bytes());
        self.bytes[4..Self::HEADER].copy_from_slice(&u16::try_from(self.len).unwrap_or(u16::MAX).to_le_bytes());
        self.bytes
    }
}
