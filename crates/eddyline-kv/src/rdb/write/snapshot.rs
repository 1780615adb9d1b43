//! Writes the keyspace of one moment as an RDB file, a slice at a time.

use std::mem;
use std::rc::Rc;

use crc_fast::Digest;
use eddyline::Bytes;

use super::Output;
use super::feed::{Feed, Feeds};
use super::stream::GroupCursor;
use crate::keyspace::{DATABASES, Keyspace, OldKey, Usage};
use crate::rdb::format::{Version, checksum, opcode};
use crate::value::stream::Id;
use crate::value::{Outline, Value};

const CHUNK_BYTES: usize = 256 << 10;
/// Work is counted in bytes written. Reaching a key or a member counts as this many more.
const ITEM_WORK: usize = 64;
/// The work of a slice, which is about a tenth of a millisecond.
const SLICE_WORK: usize = 256 << 10;
/// The most that a slice adds in order to catch up with old values that earlier slices have left.
const MAX_CATCH_UP_WORK: usize = 2 * SLICE_WORK;

/// A snapshot that is being written.
#[derive(Debug)]
pub(crate) struct Snapshot {
    feeds: Rc<Feeds>,
    output: Output,
    checksum: Digest,
    /// The database that a reader has selected at the end of the output.
    db: Option<usize>,
    large: Option<Large>,
    /// The bytes of old values that were still kept after the last slice.
    left_kept: usize,
}

/// A large value whose head has been written.
#[derive(Clone, Copy, Debug)]
struct Large {
    outline: Outline,
    /// A stream's length and first ID, once it has begun to be used up.
    stream: Option<(usize, Id)>,
    /// Set once all a stream's chunks have been written.
    groups: Option<GroupCursor>,
}

impl Snapshot {
    /// Starts a snapshot of this moment, when the keyspace has none. `aux` is the names and values of its header.
    pub(crate) fn start<'a>(
        keyspace: &mut Keyspace,
        aux: &[(&str, &str)],
        libraries: impl ExactSizeIterator<Item = &'a [u8]>,
    ) -> (Self, Feed) {
        let version = match () {
            () if keyspace.has_timed_hashes() => Version::FIELD_DEADLINES,
            () if keyspace.has_streams() => Version::STREAMS,
            () if libraries.len() > 0 => Version::FUNCTIONS,
            () => Version::BASE,
        };
        let mut output = Output(format!("REDIS{:04}", version.0).into_bytes());
        for (name, value) in aux {
            output.byte(opcode::AUX);
            output.string(name.as_bytes());
            output.string(value.as_bytes());
        }
        libraries.for_each(|source| output.library(source));
        // The keys of all databases may come in any order, so their sizes come first.
        let mut selected = None;
        for (db, summary) in (0..DATABASES).map(|db| (db, keyspace.summary(db))).filter(|(_, it)| it.keys > 0) {
            output.select(&mut selected, db);
            output.byte(opcode::DATABASE_SIZES);
            output.length(summary.keys);
            output.length(summary.expires);
        }
        let (feeds, feed) = Feeds::new(keyspace.start_snapshot());
        (Self { feeds, output, checksum: checksum(), db: selected, large: None, left_kept: 0 }, feed)
    }

    /// Whether [`Snapshot::advance`] would do anything now.
    pub(crate) fn can_advance(&self) -> bool {
        self.feeds.have_room()
    }

    /// Whether every feed has been dropped.
    pub(crate) fn is_cancelled(&self) -> bool {
        self.feeds.is_empty()
    }

    /// Writes a slice, if the feeds have room. Returns whether the snapshot has ended, by being whole or cancelled.
    pub(crate) fn advance(&mut self, keyspace: &mut Keyspace) -> bool {
        // Saving what the writes since the last slice have kept takes a small share of the time that they took.
        let newly_kept = self.feeds.kept_bytes.get().saturating_sub(self.left_kept);
        let has_ended = self.advance_by(keyspace, SLICE_WORK + 2 * newly_kept + self.left_kept.min(MAX_CATCH_UP_WORK));
        self.left_kept = self.feeds.kept_bytes.get();
        has_ended
    }

    /// [`Snapshot::advance`], with a slice of about this much work.
    pub(crate) fn advance_by(&mut self, keyspace: &mut Keyspace, mut work: usize) -> bool {
        if self.is_cancelled() {
            keyspace.end_snapshot();
            return true;
        }
        while work > 0 && self.feeds.have_room() {
            let (start, allowed) = (self.output.0.len(), work.min(CHUNK_BYTES));
            let items = match self.large {
                Some(large) => self.write_large(keyspace, large, allowed),
                None => self.write_keys(keyspace, allowed),
            };
            let Some(items) = items else {
                keyspace.end_snapshot();
                self.finish();
                return true;
            };
            work = work.saturating_sub(self.output.0.len().saturating_sub(start) + items * ITEM_WORK);
            if self.output.0.len() >= CHUNK_BYTES {
                self.send_output();
            }
        }
        false
    }

    /// Writes keys until `work` is done, the chunk is full or a large one begins. Returns how many, unless none is left.
    fn write_keys(&mut self, keyspace: &mut Keyspace, work: usize) -> Option<usize> {
        let (start, mut count) = (self.output.0.len(), 0);
        while self.large.is_none() && !is_over(&self.output, start, count, work) {
            let OldKey { db, entry, usage, large } = keyspace.next_old_key()?;
            self.output.select(&mut self.db, db);
            self.output.key_options(entry.deadline(), usage);
            match large {
                Some(outline) => self.output.head(Some(entry.key()), outline),
                None => self.output.entry(Some(entry.key()), entry),
            };
            self.large = large.map(|outline| Large { outline, stream: None, groups: None });
            count += 1;
        }
        Some(count)
    }

    /// Writes part of a large value. Returns the items that it counts as.
    fn write_large(&mut self, keyspace: &mut Keyspace, mut large: Large, work: usize) -> Option<usize> {
        let (start, mut items) = (self.output.0.len(), 1);
        let is_whole = match keyspace.large_value() {
            Value::Shared(string) => {
                let piece = string.split_to(work.min(string.len()));
                items += piece.len() / ITEM_WORK;
                self.send_output();
                self.send(&piece);
                string.is_empty()
            }
            Value::Frozen(string) => string.read_page(|page| self.output.bytes(page)),
            Value::List(list) => {
                list.pop_chunk(|element| self.output.string(element));
                items += (self.output.0.len() - start) / ITEM_WORK;
                list.len() == 0
            }
            Value::Stream(stream) => {
                let (len, first_id) = *large.stream.get_or_insert((stream.log.len(), stream.log.first_id()));
                let first = stream.log.chunks().next();
                let is_whole = if first.map(|entries| self.output.stream_chunk(entries)).is_some() {
                    stream.log.remove_first_chunk();
                    false
                } else {
                    let cursor = large.groups.get_or_insert_with(|| {
                        self.output.stream_counters(len, first_id, stream);
                        GroupCursor::default()
                    });
                    self.output.stream_groups(stream, cursor, start + work.div_ceil(4))
                };
                items += (self.output.0.len() - start) / 16;
                is_whole
            }
            value => {
                let table = value.table_mut().expect("any other large value has a table");
                loop {
                    if let Some(member) = table.take_kept() {
                        self.output.member(large.outline, &member);
                    } else if let Some(place) = table.claim_next() {
                        self.output.member(large.outline, table.at(place));
                    } else {
                        break true;
                    }
                    items += 1;
                    if is_over(&self.output, start, items, work) {
                        break false;
                    }
                }
            }
        };
        self.large = (!is_whole).then_some(large);
        if is_whole {
            keyspace.end_large_value();
        }
        Some(items)
    }

    fn finish(&mut self) {
        self.output.byte(opcode::END);
        self.checksum.update(&self.output.0);
        self.output.bytes(&self.checksum.finalize().to_le_bytes());
        self.feeds.push(&mem::take(&mut self.output.0).into());
        self.feeds.has_ended.set(true);
    }

    fn send_output(&mut self) {
        if self.output.0.len() >= CHUNK_BYTES {
            let chunk = mem::replace(&mut self.output.0, Vec::with_capacity(CHUNK_BYTES + CHUNK_BYTES / 4));
            self.send(&chunk.into());
        } else if !self.output.0.is_empty() {
            // A short chunk is copied, so that it does not hold the room of a long one while it waits.
            self.send(&Bytes::copy_from_slice(&self.output.0));
            self.output.0.clear();
        }
    }

    fn send(&mut self, chunk: &Bytes) {
        self.checksum.update(chunk);
        self.feeds.push(chunk);
    }
}

/// Whether the chunk is full, or the `items` written from `start` on have done the `work`.
#[inline]
fn is_over(output: &Output, start: usize, items: usize, work: usize) -> bool {
    output.0.len() >= CHUNK_BYTES || output.0.len() - start + items * ITEM_WORK >= work
}

impl Output {
    pub(in crate::rdb) fn library(&mut self, source: &[u8]) {
        self.byte(opcode::LIBRARY);
        self.string(source);
    }

    #[inline]
    fn select(&mut self, selected: &mut Option<usize>, db: usize) {
        if selected.replace(db) != Some(db) {
            self.byte(opcode::SELECT);
            self.length(db);
        }
    }

    /// The records that describe the key that follows them.
    #[inline]
    fn key_options(&mut self, deadline: Option<i64>, usage: Option<Usage>) {
        if let Some(deadline) = deadline {
            self.byte(opcode::DEADLINE_MS);
            self.time(deadline);
        }
        match usage {
            Some(Usage::IdleSeconds(seconds)) => {
                self.byte(opcode::IDLE_SECONDS);
                self.number(seconds);
            }
            Some(Usage::Frequency(frequency)) => self.bytes(&[opcode::FREQUENCY, frequency]),
            None => {}
        }
    }
}
