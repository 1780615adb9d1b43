//! Changing one key: found once, then read, written or removed while the count of memory is kept up to date.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut, Range};
use std::{iter, mem};

use eddyline::Bytes;
use eddyline::pipeline::Payload;

use super::{Class, Entry, Expiry, Key, Keyspace, Kind, Usage};
use crate::error::{Error, Result};
use crate::value::{Format, Object, Place, Value};

/// A key that may or may not exist.
#[derive(Debug)]
pub(crate) struct Slot<'a> {
    pub(super) keyspace: &'a mut Keyspace,
    pub(super) key: Key<'a>,
    pub(super) place: Option<Place>,
}

impl<'a> Slot<'a> {
    #[inline]
    pub(crate) fn entry(&self) -> Option<&Entry> {
        self.place.map(|place| self.keyspace.dicts[self.key.db].at(place))
    }

    #[inline]
    pub(crate) fn exists(&self) -> bool {
        self.place.is_some()
    }

    #[inline]
    pub(crate) fn deadline(&self) -> Option<i64> {
        self.entry()?.deadline()
    }

    #[inline]
    pub(crate) fn string(&self) -> Result<Option<&[u8]>> {
        self.entry().map(|entry| entry.string().ok_or(Error::WRONG_TYPE)).transpose()
    }

    /// Replaces whatever is there. A small string as long as the old one takes its place without an allocation.
    #[inline]
    pub(crate) fn set_string(&mut self, string: &[u8], deadline: Option<i64>) {
        if string.len() >= Payload::MIN_SHARED_BYTES {
            return self.set_shared(Bytes::copy_from_slice(string), deadline);
        }
        if let Some(place) = self.place {
            let entry = self.keyspace.dicts[self.key.db].at_mut(place);
            if entry.object().is_none() && entry.inline().len() == string.len() {
                entry.inline_mut().copy_from_slice(string);
                if entry.deadline() != deadline {
                    self.set_deadline(deadline);
                }
                return;
            }
        }
        self.set_entry(Entry::new(self.key.name, string, deadline));
    }

    /// Replaces whatever is there with a large string that is the whole of its allocation.
    pub(crate) fn set_shared(&mut self, string: Bytes, deadline: Option<i64>) {
        self.set_object(Value::Shared(Box::new(string)), deadline);
    }

    /// Replaces whatever is there.
    pub(crate) fn set_object(&mut self, object: Value, deadline: Option<i64>) {
        self.set_entry(Entry::with_object(self.key.name, object, deadline));
    }

    /// Replaces whatever is there with the value and deadline of an entry that had another key.
    pub(crate) fn adopt(&mut self, mut entry: Entry) {
        let deadline = entry.deadline();
        match entry.object_mut() {
            Some(object) => {
                self.keyspace.follow(object, self.key);
                self.set_object(mem::replace(object, Value::Buffer(Vec::new())), deadline);
            }
            None => self.set_string(entry.inline(), deadline),
        }
    }

    /// The string, to change in place. It is first created, or padded with zeros, to be at least `len` long.
    pub(crate) fn bytes_mut(&mut self, len: usize) -> Result<&mut [u8]> {
        self.bytes_mut_within(len, iter::once(0..usize::MAX))
    }

    /// [`Slot::bytes_mut`] for a caller that changes only these `parts`, which spares a snapshot from keeping the rest.
    pub(crate) fn bytes_mut_within(
        &mut self,
        len: usize,
        parts: impl Iterator<Item = Range<usize>>,
    ) -> Result<&mut [u8]> {
        let old = self.string()?;
        if old.is_none_or(|old| old.len() < len) && len > self.keyspace.max_string_bytes() {
            return Err("ERR string exceeds maximum allowed size (proto-max-bulk-len)".into());
        }
        if self.entry().and_then(Entry::object).and_then(Vec::within).is_none() {
            let buffer = self.take_string().unwrap_or_else(|| vec![0; len]);
            self.set_object(Value::Buffer(buffer), self.deadline());
        }
        let (dict, place) = (&mut self.keyspace.dicts[self.key.db], self.place.expect("the key exists"));
        dict.modify(place, |entry| {
            if let Some(Value::Frozen(string)) = entry.object_mut() {
                parts.for_each(|part| string.keep(part));
            }
            let buffer = buffer_of(entry);
            if len > buffer.capacity() {
                // Enough spare room to make repeated appends linear, without doubling a huge string.
                buffer.reserve_exact(len - buffer.len() + len.min(1 << 20).max(len / 8));
            }
            buffer.resize(len.max(buffer.len()), 0);
        });
        Ok(buffer_of(dict.at_mut(place)))
    }

    /// The string that is there, which must be replaced next. A large one is copied only if something else holds it.
    fn take_string(&mut self) -> Option<Vec<u8>> {
        Some(self.keyspace.dicts[self.key.db].modify(self.place?, |entry| match entry.object_mut() {
            Some(Value::Shared(string)) => mem::take(&mut **string).into(),
            _ => entry.inline().to_vec(),
        }))
    }

    /// Gives a key that exists this past.
    pub(crate) fn set_usage(&mut self, usage: Option<Usage>) {
        let (access, Some(place)) = (self.keyspace.access_for(usage), self.place) else { return };
        self.keyspace.dicts[self.key.db].at_mut(place).set_access(access);
    }

    /// Sets the deadline of a key that exists, or deletes the key if that time has come.
    pub(crate) fn expire_at(&mut self, deadline: i64) {
        if deadline <= self.keyspace.expiry_time {
            self.delete();
        } else {
            self.set_deadline(Some(deadline));
            self.changed(Class::Generic, "expire");
        }
    }

    /// Removes the deadline. Returns whether there was one.
    pub(crate) fn persist(&mut self) -> bool {
        let had_deadline = self.deadline().is_some();
        if had_deadline {
            self.set_deadline(None);
            self.changed(Class::Generic, "persist");
        }
        had_deadline
    }

    fn set_deadline(&mut self, deadline: Option<i64>) {
        if let Some(place) = self.place {
            self.keyspace.dicts[self.key.db].modify(place, |entry| entry.set_deadline(deadline));
        }
    }

    /// Removes the key and reports nothing.
    pub(crate) fn take(&mut self) -> Option<Entry> {
        self.place.take().map(|place| self.keyspace.dicts[self.key.db].remove_found(self.key.hash, place))
    }

    /// Removes the key and reports it as deleted. Returns whether it existed.
    pub(crate) fn delete(&mut self) -> bool {
        let Some(entry) = self.take() else { return false };
        self.keyspace.garbage.discard(entry);
        self.changed(Class::Generic, "del");
        true
    }

    /// Reports a change to those who watch, block on or subscribe to the key.
    #[inline]
    pub(crate) fn changed(&mut self, class: Class, event: &'static str) {
        self.keyspace.journal.record(self.key.db, self.key.name, class, event);
    }

    /// Opens the object that is there, if any.
    #[inline]
    pub(crate) fn edit<T: Object>(self) -> Result<Option<Edit<'a, T>>> {
        let (Some(place), Some(entry)) = (self.place, self.entry()) else { return Ok(None) };
        let old_bytes = T::of(entry)?.heap_bytes();
        Ok(Some(Edit { slot: self, place, old_bytes, object: PhantomData }))
    }

    /// Opens the object that is there, or a new and empty one.
    #[inline]
    pub(crate) fn edit_or_create<T: Object>(mut self) -> Result<Edit<'a, T>> {
        if !self.exists() {
            self.set_object(T::default().into_value(), None);
        }
        Ok(self.edit()?.expect("the key exists"))
    }

    fn set_entry(&mut self, mut entry: Entry) {
        let Key { db, hash, .. } = self.key;
        entry.set_access(self.entry().map_or_else(|| self.keyspace.first_access(), Entry::access));
        if self.keyspace.expiry == Expiry::Hide
            && self.place.is_none()
            && let Some(hidden) = self.keyspace.dicts[db].find(hash, self.key.name)
        {
            self.keyspace.expire(self.key, hidden);
        }
        let dict = &mut self.keyspace.dicts[db];
        match self.place {
            Some(place) => self.keyspace.garbage.discard(dict.modify(place, |old| mem::replace(old, entry))),
            None => {
                self.place = Some(dict.insert(hash, entry));
                self.changed(Class::New, "new");
            }
        }
    }
}

fn buffer_of(entry: &mut Entry) -> &mut Vec<u8> {
    entry.object_mut().and_then(Vec::within_mut).expect("the entry holds a buffer")
}

/// An object being changed. Dropping this updates the count of memory, and deletes a collection that was left empty.
#[derive(Debug)]
pub(crate) struct Edit<'a, T: Object> {
    pub(super) slot: Slot<'a>,
    pub(super) place: Place,
    old_bytes: usize,
    object: PhantomData<T>,
}

impl<T: Object> Edit<'_, T> {
    /// The object, with the rules that it needs in order to grow.
    #[inline]
    pub(crate) fn parts(&mut self) -> (&mut T, Format<'_>) {
        let Keyspace { dicts, settings, seeds, .. } = &mut *self.slot.keyspace;
        let object = dicts[self.slot.key.db].at_mut(self.place).object_mut().and_then(T::within_mut);
        (object.expect("the type was checked"), Format { packing: &settings.packing, seeds })
    }

    /// Reports a change, in the class of the object's type.
    #[inline]
    pub(crate) fn changed(&mut self, event: &'static str) {
        self.slot.changed(Class::of(T::KIND), event);
    }
}

impl<T: Object> Deref for Edit<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        self.slot.entry().and_then(Entry::object).and_then(T::within).expect("the type was checked")
    }
}

impl<T: Object> DerefMut for Edit<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        self.parts().0
    }
}

impl<T: Object> Drop for Edit<'_, T> {
    #[inline]
    fn drop(&mut self) {
        let (new_bytes, is_empty) = (self.heap_bytes(), self.is_empty_collection());
        let dict = &mut self.slot.keyspace.dicts[self.slot.key.db];
        dict.resized(self.old_bytes, new_bytes);
        if T::KIND == Kind::Hash {
            dict.review_field_deadlines(self.place);
        }
        if is_empty {
            self.slot.delete();
        }
    }
}
