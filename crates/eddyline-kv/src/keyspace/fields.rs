//! Deadlines on the fields of a hash.
//!
//! A command removes the expired fields that it is about to look at, and active expiry removes the others. A hash
//! that has never had a deadline costs neither more than one test of a bit in its entry.

use super::{Edit, Entry, Expiry, Key, Keyspace, Slot};
use crate::error::Result;
use crate::value::{Hash, Object, Place};

/// The fields that a command is about to look at.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Fields<'a> {
    All,
    Named(&'a [&'a [u8]]),
    /// Fields, each with its value.
    Paired(&'a [[&'a [u8]; 2]]),
}

impl Keyspace {
    /// [`Keyspace::get`] for a hash in which none of `fields` has expired.
    #[inline]
    pub(crate) fn get_hash(&mut self, key: Key<'_>, fields: Fields<'_>) -> Result<Option<&Hash>> {
        let place = self.find_counted(key);
        if self.expiry == Expiry::Hide
            && let Some(place) = place.filter(|place| self.dicts[key.db].at(*place).has_timed_fields())
        {
            return self.hide_expired(key.db, place, fields);
        }
        let place = Slot { keyspace: self, key, place }.without_expired(fields).place;
        let Some(place) = place else { return Ok(None) };
        self.touch(key.db, place);
        Hash::of(self.dicts[key.db].at(place)).map(Some)
    }

    /// The hash itself if none of `fields` has expired, or else a copy of those that have not.
    #[cold]
    fn hide_expired(&mut self, db: usize, place: Place, fields: Fields<'_>) -> Result<Option<&Hash>> {
        self.touch(db, place);
        self.forget_live_fields();
        let (hash, now) = (Hash::of(self.dicts[db].at(place))?, self.now);
        if hash.earliest_deadline().is_none_or(|deadline| deadline >= now) {
            return Ok(Some(hash));
        }
        let live = if let Fields::Named(names) = fields {
            let mut live = Hash::default();
            for name in names {
                if let Some((value, deadline)) = hash.get_with_deadline(name) {
                    live.set(name, &value, None, self.format());
                    live.set_deadline(name, deadline);
                }
            }
            live
        } else {
            hash.clone()
        };
        self.live_fields = live;
        self.live_fields.expire(now, usize::MAX, |_| ());
        Ok(Some(&self.live_fields).filter(|live| live.len() > 0))
    }

    pub(super) fn forget_live_fields(&mut self) {
        if self.live_fields.len() > 0 {
            let copy = std::mem::take(&mut self.live_fields);
            self.discard(copy);
        }
    }

    /// Removes expired fields of a hash until about `budget` have been looked at. Returns how many were.
    pub(super) fn sweep_fields(&mut self, key: Key<'_>, budget: usize) -> usize {
        let (now, place) = (self.now, self.find(key));
        let mut work = 0;
        Slot { keyspace: self, key, place }.remove_fields(|hash, expired| work = hash.expire(now, budget, expired));
        work
    }
}

impl Slot<'_> {
    /// If the key holds a hash, removes those of `fields` that have expired, and the key if no others are left.
    #[inline]
    pub(crate) fn without_expired(mut self, fields: Fields<'_>) -> Self {
        if self.entry().is_some_and(Entry::has_timed_fields) {
            self.expire_fields(fields);
        }
        self
    }

    #[inline(never)]
    fn expire_fields(&mut self, fields: Fields<'_>) {
        let now = self.keyspace.expiry_time;
        let (words, step) = match fields {
            Fields::All => return self.remove_fields(|hash, expired| _ = hash.expire(now, usize::MAX, expired)),
            Fields::Named(fields) => (fields, 1),
            Fields::Paired(pairs) => (pairs.as_flattened(), 2),
        };
        self.remove_fields(|hash, expired| {
            for field in words.iter().step_by(step) {
                if matches!(hash.get_with_deadline(field), Some((_, Some(deadline))) if deadline < now) {
                    hash.remove(field);
                    expired(field);
                }
            }
        });
    }

    /// Has `remove` take fields from the hash and name each, and then reports them as expired.
    fn remove_fields(&mut self, remove: impl FnOnce(&mut Hash, &mut dyn FnMut(&[u8]))) {
        let Some(place) = self.place else { return };
        self.keyspace.before_change(self.key.db, place);
        let Keyspace { dicts, stats, journal, .. } = &mut *self.keyspace;
        let dict = &mut dicts[self.key.db];
        let Some(hash) = dict.at_mut(place).object_mut().and_then(Hash::within_mut) else { return };
        let (old_bytes, mut names) = (hash.heap_bytes(), Vec::new());
        remove(hash, &mut |field| {
            stats.expired_fields += 1;
            names.extend(journal.is_enabled().then(|| field.into()));
        });
        let (new_bytes, is_empty) = (hash.heap_bytes(), hash.is_empty_collection());
        dict.resized(old_bytes, new_bytes);
        dict.review_field_deadlines(place);
        journal.record_expired_fields(self.key.db, self.key.name, names);
        if is_empty {
            self.delete();
        }
    }
}

impl Edit<'_, Hash> {
    /// Gives a field that exists a deadline that has not passed.
    pub(crate) fn set_field_deadline(&mut self, field: &[u8], deadline: i64) {
        self.set_deadline(field, Some(deadline));
        self.slot.keyspace.dicts[self.slot.key.db].note_field_deadline(self.place, deadline);
    }
}
