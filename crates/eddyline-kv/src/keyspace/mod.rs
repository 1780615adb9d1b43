//! The keys and their values, in sixteen databases.
//!
//! Nothing here does I/O or reads a clock: the caller supplies the time and the seed of every hash and random choice.
//! No call takes long, since tables grow a segment at a time, expiry, eviction and defragmentation work in slices, and
//! large values are handed back as [`Garbage`] instead of being freed.

mod defrag;
mod eviction;
mod expiry;
mod fields;
mod garbage;
mod journal;
mod loading;
mod settings;
mod slot;
mod snapshot;
#[cfg(test)]
mod tests;

use std::mem;

use fastrand::Rng;

use self::defrag::Defragmenter;
use self::eviction::Evictor;
pub(crate) use self::eviction::{Room, SLICE_BYTES, Usage};
pub(crate) use self::expiry::Expiry;
use self::expiry::SweepCursor;
pub(crate) use self::fields::Fields;
pub(crate) use self::garbage::Garbage;
pub(crate) use self::journal::{Class, Event, Journal};
pub(crate) use self::loading::Admitted;
pub(crate) use self::settings::{Policy, Settings};
pub(crate) use self::slot::{Edit, Slot};
pub(crate) use self::snapshot::OldKey;
use self::snapshot::Snapshot;
use crate::error::{Error, Result};
use crate::value::{Dict, Format, Hash, Object, Place, Seed, Seeds};
pub(crate) use crate::value::{Entry, Kind};

pub(crate) const DATABASES: usize = 16;

/// The database with this number.
pub(crate) fn database(number: i64) -> Result<usize> {
    Ok(usize::try_from(number).ok().filter(|db| *db < DATABASES).ok_or("ERR DB index is out of range")?)
}

/// Every database.
#[derive(Debug)]
pub(crate) struct Keyspace {
    pub(crate) settings: Settings,
    pub(crate) stats: Stats,
    pub(crate) journal: Journal,
    /// Whether lookups count towards LRU and LFU.
    pub(crate) records_uses: bool,
    dicts: [Dict; DATABASES],
    seed: Seed,
    seeds: Seeds,
    rng: Rng,
    /// In Unix milliseconds.
    now: i64,
    expiry: Expiry,
    /// The time that deadlines are held against: `now`, unless they are ignored.
    expiry_time: i64,
    /// What the last reader was shown in place of a hash whose expired fields are hidden.
    live_fields: Hash,
    /// The time as entries record it.
    clock_seconds: u32,
    garbage: Garbage,
    sweep: SweepCursor,
    evictor: Evictor,
    defrag: Defragmenter,
    snapshot: Option<Box<Snapshot>>,
}

/// Counters for `INFO`.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Stats {
    pub(crate) hits: u64,
    pub(crate) misses: u64,
    pub(crate) expired: u64,
    pub(crate) expired_fields: u64,
    pub(crate) evicted: u64,
    /// The blocks that defragmentation has moved.
    pub(crate) relocated: u64,
}

/// One database's line in `INFO keyspace`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Summary {
    pub(crate) keys: usize,
    pub(crate) expires: usize,
    pub(crate) average_ttl_ms: u64,
}

/// A key in a database, with its hash.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Key<'a> {
    pub(crate) db: usize,
    pub(crate) name: &'a [u8],
    pub(crate) hash: u64,
}

impl Keyspace {
    /// `seed` must be secret and random.
    pub(crate) fn new(seed: [u64; 2]) -> Self {
        let seed = Seed(seed);
        // What clients can learn of the random choices must say nothing of any key's hash.
        let seeds = Seeds::new(seed);
        Self {
            settings: Settings::default(),
            stats: Stats::default(),
            journal: Journal::default(),
            records_uses: true,
            dicts: std::array::from_fn(|_| Dict::new(seed)),
            rng: Rng::with_seed(seeds.fresh().hash(&[])),
            seed,
            seeds,
            now: 0,
            expiry: Expiry::Remove,
            expiry_time: 0,
            live_fields: Hash::default(),
            clock_seconds: 0,
            garbage: Garbage::default(),
            sweep: SweepCursor::default(),
            evictor: Evictor::default(),
            defrag: Defragmenter::default(),
            snapshot: None,
        }
    }

    /// Time stands still between calls, so that a key cannot expire in the middle of a command or transaction.
    pub(crate) fn set_time(&mut self, unix_ms: i64) {
        self.now = unix_ms;
        self.set_expiry(self.expiry);
        self.clock_seconds = (unix_ms / 1000) as u32 & eviction::SECONDS_MASK;
    }

    #[inline]
    pub(crate) fn now(&self) -> i64 {
        self.now
    }

    #[inline]
    pub(crate) fn hash(&self, key: &[u8]) -> u64 {
        self.seed.hash(key)
    }

    #[inline]
    pub(crate) fn key<'a>(&self, db: usize, name: &'a [u8]) -> Key<'a> {
        Key { db, name, hash: self.hash(name) }
    }

    /// Brings a few dozen keys into the processor's cache in about the time that one would take.
    pub(crate) fn prefetch(&self, db: usize, hashes: &[u64]) {
        self.dicts[db].prefetch(hashes);
    }

    /// Looks a key up for a reader, which counts as a hit or a miss, and as a use.
    #[inline]
    pub(crate) fn read(&mut self, key: Key<'_>) -> Option<&Entry> {
        let place = self.find_counted(key)?;
        self.touch(key.db, place);
        Some(self.dicts[key.db].at(place))
    }

    /// Looks a key up to learn about it, which counts as a hit or a miss, but not as a use.
    pub(crate) fn inspect(&mut self, key: Key<'_>) -> Option<&Entry> {
        self.find_counted(key).map(|place| self.dicts[key.db].at(place))
    }

    /// Looks a key up and leaves no trace, so that several can be held at once.
    pub(crate) fn peek(&self, key: Key<'_>) -> Option<&Entry> {
        let dict = &self.dicts[key.db];
        dict.find(key.hash, key.name).map(|place| dict.at(place)).filter(|entry| !self.has_expired(entry))
    }

    #[inline]
    pub(crate) fn string(&mut self, key: Key<'_>) -> Result<Option<&[u8]>> {
        self.read(key).map(|entry| entry.string().ok_or(Error::WRONG_TYPE)).transpose()
    }

    #[inline]
    pub(crate) fn get<T: Object>(&mut self, key: Key<'_>) -> Result<Option<&T>> {
        self.read(key).map(T::of).transpose()
    }

    /// Looks a key up for a writer, which counts as a use.
    #[inline]
    pub(crate) fn slot<'a>(&'a mut self, key: Key<'a>) -> Slot<'a> {
        let place = self.find(key);
        if let Some(place) = place {
            self.before_change(key.db, place);
            self.touch(key.db, place);
        }
        Slot { keyspace: self, key, place }
    }

    /// The type of a key. Like every lookup but [`Keyspace::peek`], this removes the key if it has expired.
    pub(crate) fn kind_of(&mut self, db: usize, name: &[u8]) -> Option<Kind> {
        self.find(self.key(db, name)).map(|place| self.dicts[db].at(place).kind())
    }

    /// The entries that have not expired.
    pub(crate) fn entries(&self, db: usize) -> impl Iterator<Item = &Entry> {
        self.dicts[db].entries().filter(|entry| !self.has_expired(entry))
    }

    /// [`Dict::scan`], without the entries that have expired.
    pub(crate) fn scan<'a>(&'a self, db: usize, cursor: u64, count: usize, mut visit: impl FnMut(&'a Entry)) -> u64 {
        self.dicts[db].scan(cursor, count, |entry| {
            if !self.has_expired(entry) {
                visit(entry);
            }
        })
    }

    pub(crate) fn random_key(&mut self, db: usize) -> Option<&[u8]> {
        const MAX_HIDDEN_DRAWS: usize = 100;
        let mut hidden_draws = 0;
        while hidden_draws < MAX_HIDDEN_DRAWS {
            let place = self.dicts[db].random(&mut self.rng)?;
            if !self.has_expired(self.dicts[db].at(place)) {
                return Some(self.dicts[db].at(place).key());
            }
            if self.expiry == Expiry::Hide {
                hidden_draws += 1;
                continue;
            }
            let entry = self.dicts[db].remove_at(place);
            self.reaper().expired(db, entry);
        }
        self.entries(db).next().map(Entry::key)
    }

    /// A source of random choices that does not borrow the keyspace.
    #[inline]
    pub(crate) fn rng(&mut self) -> Rng {
        self.rng.fork()
    }

    /// The rules for building a collection outside the keyspace.
    pub(crate) fn format(&self) -> Format<'_> {
        Format { packing: &self.settings.packing, seeds: &self.seeds }
    }

    /// The longest that a command may make a string.
    pub(crate) fn max_string_bytes(&self) -> usize {
        let limit = if self.is_replaying() { usize::MAX } else { self.settings.max_string_bytes };
        limit.min(u32::MAX as usize)
    }

    /// The most that one command may gather, for its reply or to store it.
    pub(crate) fn max_reply_bytes(&self) -> usize {
        if self.is_replaying() { usize::MAX } else { self.settings.max_reply_bytes }
    }

    /// Frees a collection that no key holds, elsewhere if it is large.
    pub(crate) fn discard(&mut self, collection: impl Object) {
        self.garbage.discard(Entry::with_object(&[], collection.into_value(), None));
    }

    /// Empties a database. This is not recorded in the journal.
    pub(crate) fn flush(&mut self, db: usize) {
        self.replace_table(db, Dict::new(self.seed));
    }

    /// Exchanges two databases. This is not recorded in the journal.
    pub(crate) fn swap(&mut self, first: usize, second: usize) {
        self.dicts.swap(first, second);
        self.follow_swap(first, second);
    }

    /// The large values removed since the last call.
    pub(crate) fn take_garbage(&mut self) -> Option<Garbage> {
        self.take_over_deleted();
        (!self.garbage.is_empty()).then(|| mem::take(&mut self.garbage))
    }

    /// What the keys, values and tables take from the allocator.
    pub(crate) fn used_memory(&self) -> usize {
        self.dicts.iter().map(Dict::bytes).sum()
    }

    pub(crate) fn key_count(&self) -> usize {
        self.dicts.iter().map(Dict::len).sum()
    }

    pub(crate) fn has_streams(&self) -> bool {
        self.dicts.iter().any(Dict::has_streams)
    }

    /// Whether a field of any hash has a deadline.
    pub(crate) fn has_timed_hashes(&self) -> bool {
        self.dicts.iter().any(Dict::has_timed_hashes)
    }

    pub(crate) fn summary(&self, db: usize) -> Summary {
        let dict = &self.dicts[db];
        let average_ttl_ms = dict.mean_deadline().map_or(0, |mean| (mean - self.now).max(0) as u64);
        Summary { keys: dict.len(), expires: dict.volatile_len(), average_ttl_ms }
    }

    #[inline]
    fn find(&mut self, key: Key<'_>) -> Option<Place> {
        let place = self.dicts[key.db].find(key.hash, key.name)?;
        if self.has_expired(self.dicts[key.db].at(place)) {
            if self.expiry == Expiry::Remove {
                self.expire(key, place);
            }
            return None;
        }
        Some(place)
    }

    #[inline]
    fn find_counted(&mut self, key: Key<'_>) -> Option<Place> {
        let place = self.find(key);
        if place.is_some() {
            self.stats.hits += 1;
        } else {
            self.stats.misses += 1;
            self.journal.record(key.db, key.name, Class::Miss, "keymiss");
        }
        place
    }
}
