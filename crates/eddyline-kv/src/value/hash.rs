//! A hash: fields and values packed in turn, or a table once there are many or one is long.

use fastrand::Rng;

use super::Format;
use super::packed::{Packed, packed_size};
use crate::keyspace::Table;

#[derive(Clone, Debug)]
pub(crate) enum Hash {
    Packed(Packed),
    Table(Box<Table>),
}

impl Default for Hash {
    fn default() -> Self {
        Self::Packed(Packed::default())
    }
}

impl Hash {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Packed(packed) => packed.len() / 2,
            Self::Table(table) => table.len(),
        }
    }

    #[inline]
    pub(super) fn bytes(&self) -> usize {
        match self {
            Self::Packed(packed) => packed.bytes(),
            Self::Table(table) => table.bytes(),
        }
    }

    pub(crate) fn get(&self, field: &[u8]) -> Option<&[u8]> {
        match self {
            Self::Packed(packed) => packed.iter_from(packed.find(field, 2)? + packed_size(field)).next(),
            Self::Table(table) => table.get(field).map(|entry| entry.inline()),
        }
    }

    /// Returns whether the field is new.
    pub(crate) fn set(&mut self, field: &[u8], value: &[u8], format: Format<'_>) -> bool {
        let packed = match self {
            Self::Packed(packed) => packed,
            Self::Table(table) => return table.put(field, value),
        };
        if field.len().max(value.len()) <= format.packing.hash_value && packed.is_small() {
            if let Some(offset) = packed.find(field, 2) {
                packed.replace(offset + packed_size(field), value);
                return false;
            }
            if packed.len() / 2 < format.packing.hash_entries {
                packed.push_back(field);
                packed.push_back(value);
                return true;
            }
        }
        let mut table = format.table();
        packed.iter().pairs().for_each(|(field, value)| _ = table.put(field, value));
        *self = Self::Table(table);
        self.set(field, value, format)
    }

    /// Returns whether the field was there.
    pub(crate) fn remove(&mut self, field: &[u8]) -> bool {
        match self {
            Self::Packed(packed) => packed.find(field, 2).map(|offset| packed.remove(offset, 2)).is_some(),
            Self::Table(table) => table.remove(field).is_some(),
        }
    }

    pub(crate) fn for_each<'a>(&'a self, mut visit: impl FnMut(&'a [u8], &'a [u8])) {
        match self {
            Self::Packed(packed) => packed.iter().pairs().for_each(|(field, value)| visit(field, value)),
            Self::Table(table) => table.entries().for_each(|entry| visit(entry.key(), entry.inline())),
        }
    }

    /// As [`Table::scan`]. A packed hash is visited in one call.
    pub(crate) fn scan<'a>(&'a self, cursor: u64, count: usize, mut visit: impl FnMut(&'a [u8], &'a [u8])) -> u64 {
        if let Self::Table(table) = self {
            return table.scan(cursor, count, |entry| visit(entry.key(), entry.inline()));
        }
        self.for_each(visit);
        0
    }

    pub(crate) fn random(&self, rng: &mut Rng) -> Option<(&[u8], &[u8])> {
        match self {
            Self::Packed(packed) => packed.iter_from(packed.offset_of(rng.choice(0..self.len())? * 2)).pairs().next(),
            Self::Table(table) => table.random(rng).map(|place| table.at(place)).map(|e| (e.key(), e.inline())),
        }
    }
}
