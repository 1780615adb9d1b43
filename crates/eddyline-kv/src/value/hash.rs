//! A hash: fields and values packed in turn, or a table once there are many or one is long.

use fastrand::Rng;

use super::Dict;
use super::Format;
use super::packed::{Packed, packed_size};

#[derive(Clone, Debug)]
pub(crate) enum Hash {
    Packed(Packed),
    Dict(Box<Dict>),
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
            Self::Dict(dict) => dict.len(),
        }
    }

    #[inline]
    pub(super) fn bytes(&self) -> usize {
        match self {
            Self::Packed(packed) => packed.bytes(),
            Self::Dict(dict) => dict.bytes(),
        }
    }

    pub(crate) fn get(&self, field: &[u8]) -> Option<&[u8]> {
        match self {
            Self::Packed(packed) => packed.iter_from(packed.find(field, 2)? + packed_size(field)).next(),
            Self::Dict(dict) => dict.get(field).map(|entry| entry.inline()),
        }
    }

    /// Returns whether the field is new.
    pub(crate) fn set(&mut self, field: &[u8], value: &[u8], format: Format<'_>) -> bool {
        let packed = match self {
            Self::Packed(packed) => packed,
            Self::Dict(dict) => return dict.put(field, value),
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
        let mut dict = format.dict();
        packed.iter().pairs().for_each(|(field, value)| _ = dict.put(field, value));
        *self = Self::Dict(dict);
        self.set(field, value, format)
    }

    /// Returns whether the field was there.
    pub(crate) fn remove(&mut self, field: &[u8]) -> bool {
        match self {
            Self::Packed(packed) => packed.find(field, 2).map(|offset| packed.remove(offset, 2)).is_some(),
            Self::Dict(dict) => dict.remove(field).is_some(),
        }
    }

    pub(crate) fn for_each<'a>(&'a self, mut visit: impl FnMut(&'a [u8], &'a [u8])) {
        match self {
            Self::Packed(packed) => packed.iter().pairs().for_each(|(field, value)| visit(field, value)),
            Self::Dict(dict) => dict.entries().for_each(|entry| visit(entry.key(), entry.inline())),
        }
    }

    /// As [`Dict::scan`]. A packed hash is visited in one call.
    pub(crate) fn scan<'a>(&'a self, cursor: u64, count: usize, mut visit: impl FnMut(&'a [u8], &'a [u8])) -> u64 {
        if let Self::Dict(dict) = self {
            return dict.scan(cursor, count, |entry| visit(entry.key(), entry.inline()));
        }
        self.for_each(visit);
        0
    }

    pub(crate) fn random(&self, rng: &mut Rng) -> Option<(&[u8], &[u8])> {
        match self {
            Self::Packed(packed) => packed.iter_from(packed.offset_of(rng.choice(0..self.len())? * 2)).pairs().next(),
            Self::Dict(dict) => dict.random(rng).map(|place| dict.at(place)).map(|e| (e.key(), e.inline())),
        }
    }
}
