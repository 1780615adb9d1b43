//! The keyspace as it was at one moment, for a reader that takes its time while commands go on.
//!
//! Each database's table is frozen (see [`Dict::freeze`]), so the first write to a key that the reader has not reached
//! keeps a copy of the key's entry. A *large* value would take too long to copy or to read at once. It joins a queue
//! instead, from which the reader takes it in slices:
//!
//! - a list or a stream shares its chunks with the queue, and a write copies only the chunk that it changes. A string
//!   that has never been changed in place is shared whole;
//! - any other value is frozen itself, and stays with its key. The queue follows it wherever it is moved, by its
//!   *ticket*, and takes it over if it is deleted.

use std::collections::VecDeque;
use std::mem;

use super::{DATABASES, Entry, Key, Keyspace, Usage};
use crate::value::{Dict, KeptBytes, Outline, Place, Value};

/// A value of this size is copied or read in a few dozen microseconds.
const LARGE_BYTES: usize = 32 << 10;

/// What a snapshot has yet to read, besides the frozen tables that are still in use.
#[derive(Debug, Default)]
pub(super) struct Snapshot {
    /// The frozen tables of databases that have been emptied or replaced since.
    retired: Vec<Dict>,
    /// The tables before this one have been read to their ends, unless databases have been swapped since.
    db: usize,
    large: VecDeque<Large>,
    /// The ticket of the first of `large`. The others follow in order.
    first_ticket: usize,
    /// The entry that the reader was given last, if no table holds it.
    lent: Option<Entry>,
    kept_bytes: KeptBytes,
}

#[derive(Debug)]
struct Large {
    db: usize,
    /// The entry as it was, without its value.
    head: Entry,
    outline: Outline,
    holder: Holder,
    /// Its part of [`Snapshot::kept_bytes`].
    kept_bytes: usize,
}

/// Where a large value is now.
#[derive(Debug)]
enum Holder {
    Queue(Entry),
    Key(usize, Box<[u8]>),
}

/// A key as it was at the snapshot's moment.
#[derive(Clone, Copy, Debug)]
pub(crate) struct OldKey<'a> {
    pub(crate) db: usize,
    pub(crate) entry: &'a Entry,
    pub(crate) usage: Option<Usage>,
    /// Describes a large value, which is not in `entry` but at [`Keyspace::large_value`].
    pub(crate) large: Option<Outline>,
}

impl Keyspace {
    /// Starts a snapshot of this moment, when none is running. Returns the count of what it keeps because of writes.
    pub(crate) fn start_snapshot(&mut self) -> KeptBytes {
        let snapshot = self.snapshot.insert(Box::default());
        // A database's ticket is the number that it has now, which it may lose by being swapped.
        self.dicts.iter_mut().enumerate().for_each(|(db, dict)| dict.freeze(db, &snapshot.kept_bytes));
        snapshot.kept_bytes.clone()
    }

    /// Ends the snapshot, whether or not all of it has been read.
    pub(crate) fn end_snapshot(&mut self) {
        while self.snapshot.as_ref().is_some_and(|snapshot| !snapshot.large.is_empty()) {
            self.end_large_value();
        }
        let Some(snapshot) = self.snapshot.take() else { return };
        self.dicts.iter_mut().for_each(|dict| self.garbage.discard_all(dict.thaw()));
        snapshot.retired.into_iter().for_each(|dict| self.garbage.discard_dict(dict));
    }

    /// The snapshot's next key, in no order. After a large one, [`Keyspace::end_large_value`] must come first.
    #[inline]
    pub(crate) fn next_old_key(&mut self) -> Option<OldKey<'_>> {
        let found = self.find_old_key()?;
        let snapshot = self.snapshot.as_ref()?;
        let (db, entry, large) = match found {
            Found::InTable(db, place) => (self.dicts[db].ticket()?, self.dicts[db].at(place), None),
            Found::Lent(db) => (db, snapshot.lent.as_ref()?, None),
            Found::Large => snapshot.large.front().map(|large| (large.db, &large.head, Some(large.outline)))?,
        };
        Some(OldKey { db, entry, usage: self.usage(entry), large })
    }

    /// The value of the large key that was given last. The reader may use it up, unless it is frozen.
    pub(crate) fn large_value(&mut self) -> &mut Value {
        self.take_over_deleted();
        let large = self.snapshot.as_mut().and_then(|snapshot| snapshot.large.front_mut());
        let entry = match &mut large.expect("a large key was given").holder {
            Holder::Queue(entry) => entry,
            Holder::Key(db, name) => {
                let dict = &mut self.dicts[*db];
                dict.at_mut(dict.find(dict.hash(name), name).expect("the queue follows a value that is moved"))
            }
        };
        entry.object_mut().expect("a large value is an object")
    }

    /// Lets go of the value of the large key that was given last.
    pub(crate) fn end_large_value(&mut self) {
        let kept = self.large_value().thaw();
        self.garbage.discard_all(kept);
        let Some(snapshot) = &mut self.snapshot else { return };
        let Some(large) = snapshot.large.pop_front() else { return };
        snapshot.first_ticket += 1;
        snapshot.kept_bytes.subtract(large.kept_bytes);
        if let Holder::Queue(entry) = large.holder {
            self.garbage.discard(entry);
        }
    }

    /// Must come before any change to an entry, other than its removal.
    #[inline]
    pub(super) fn before_change(&mut self, db: usize, place: Place) {
        if self.dicts[db].claim(place) {
            self.keep(db, place);
        }
    }

    /// Notes that a value, which had another key, now has this one.
    pub(super) fn follow(&mut self, value: &Value, key: Key<'_>) {
        if let (Some(snapshot), Some(ticket)) = (&mut self.snapshot, value.ticket()) {
            snapshot.large[ticket - snapshot.first_ticket].holder = Holder::Key(key.db, key.name.into());
        }
    }

    /// Notes that two databases have been exchanged.
    pub(super) fn follow_swap(&mut self, first: usize, second: usize) {
        let Some(snapshot) = &mut self.snapshot else { return };
        snapshot.db = 0;
        for large in &mut snapshot.large {
            match &mut large.holder {
                Holder::Key(db, _) if *db == first => *db = second,
                Holder::Key(db, _) if *db == second => *db = first,
                _ => {}
            }
        }
    }

    /// Gives a database another table. The old one goes to the snapshot if that needs it, and is garbage otherwise.
    pub(super) fn replace_table(&mut self, db: usize, table: Dict) {
        self.take_over_deleted();
        let mut old = mem::replace(&mut self.dicts[db], table);
        let Some(snapshot) = &mut self.snapshot else { return self.garbage.discard_dict(old) };
        for large in &mut snapshot.large {
            if let Holder::Key(holder, name) = &large.holder
                && *holder == db
            {
                large.holder = Holder::Queue(old.remove(name).expect("the queue follows a value that is moved"));
            }
        }
        if old.ticket().is_some() { snapshot.retired.push(old) } else { self.garbage.discard_dict(old) }
    }

    /// Moves the frozen values that have been deleted from the garbage to the queue.
    pub(super) fn take_over_deleted(&mut self) {
        let Some(snapshot) = &mut self.snapshot else { return };
        for (ticket, entry) in self.garbage.frozen.drain(..) {
            snapshot.large[ticket - snapshot.first_ticket].holder = Holder::Queue(entry);
        }
    }

    /// Keeps the old form of an entry that has been claimed because it is about to change.
    #[inline(never)]
    fn keep(&mut self, db: usize, place: Place) {
        let Some(snapshot) = &mut self.snapshot else { return };
        let dict = &mut self.dicts[db];
        if !is_large(dict.at(place)) {
            return dict.keep(dict.at(place).clone());
        }
        // A change to a shared string replaces or copies all of it.
        let kept_bytes = dict.at(place).shared().map_or(0, |string| string.len());
        snapshot.queue_in_place(db, dict, place, kept_bytes);
    }

    /// What holds memory comes first: kept entries, then large values, then retired tables.
    #[inline]
    fn find_old_key(&mut self) -> Option<Found> {
        let snapshot = self.snapshot.as_mut()?;
        if snapshot.kept_bytes.get() > 0
            && let Some((db, entry)) = self.dicts.iter_mut().find_map(|dict| dict.ticket().zip(dict.take_kept()))
        {
            return Some(snapshot.take(db, entry));
        }
        if !snapshot.large.is_empty() {
            return Some(Found::Large);
        }
        while let Some(dict) = snapshot.retired.last_mut() {
            let entry = dict.take_kept().or_else(|| dict.claim_next().map(|place| dict.remove_at(place)));
            if let Some((db, entry)) = dict.ticket().zip(entry) {
                return Some(snapshot.take(db, entry));
            }
            self.garbage.discard_dict(snapshot.retired.pop()?);
        }
        while snapshot.db < DATABASES {
            let (db, dict) = (snapshot.db, &mut self.dicts[snapshot.db]);
            match dict.claim_next() {
                Some(place) if is_large(dict.at(place)) => {
                    snapshot.queue_in_place(db, dict, place, 0);
                    return Some(Found::Large);
                }
                Some(place) => return Some(Found::InTable(db, place)),
                None => snapshot.db += 1,
            }
        }
        None
    }
}

/// Where the next key is.
enum Found {
    InTable(usize, Place),
    /// In [`Snapshot::lent`], from this database.
    Lent(usize),
    /// At the front of [`Snapshot::large`].
    Large,
}

impl Snapshot {
    /// Takes an entry that no table holds any more.
    fn take(&mut self, db: usize, mut entry: Entry) -> Found {
        if !is_large(&entry) {
            self.lent = Some(entry);
            return Found::Lent(db);
        }
        let mut large = self.freeze(db, db, &mut entry);
        if let Holder::Key(..) = large.holder {
            large.holder = Holder::Queue(entry);
        }
        self.large.push_back(large);
        Found::Large
    }

    /// Queues the large value of an entry that has been claimed, in the table that is now database `db`.
    fn queue_in_place(&mut self, db: usize, dict: &mut Dict, place: Place, kept_bytes: usize) {
        let old_db = dict.ticket().expect("only a frozen table has entries to claim");
        let large = dict.modify(place, |entry| self.freeze(old_db, db, entry));
        self.kept_bytes.add(kept_bytes);
        self.large.push_back(Large { kept_bytes, ..large });
    }

    /// Prepares a large value to be the next in the queue.
    fn freeze(&self, old_db: usize, db: usize, entry: &mut Entry) -> Large {
        let head = entry.without_value();
        let value = entry.object_mut().expect("a large value is an object");
        let outline = value.outline();
        let holder = match value.share_or_freeze(self.first_ticket + self.large.len(), &self.kept_bytes) {
            Some(copy) => Holder::Queue(Entry::with_object(&[], copy, None)),
            None => Holder::Key(db, head.key().into()),
        };
        Large { db: old_db, head, outline, holder, kept_bytes: 0 }
    }
}

#[inline]
fn is_large(entry: &Entry) -> bool {
    entry.object().is_some_and(|value| value.heap_bytes() >= LARGE_BYTES && !value.is_packed())
}
