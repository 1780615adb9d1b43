//! Makes a packed hash, set or sorted set in one pass, where inserting each member would search all the earlier ones.
//!
//! It takes members for as long as that is simple. After one that it declines, the caller finishes it and inserts that
//! member and the rest in the usual way.

use super::element::Element;
use super::packed::{MAX_BYTES, MAX_LEN, Packed};
use super::sorted_set::EncodedScore;
use super::{Hash, Packing, Set, SortedSet};

/// One appender makes one collection, so use only the methods for one type.
#[derive(Debug, Default)]
pub(crate) struct Appender {
    body: Vec<u8>,
    /// A short hash of each member. A member with the same one is declined, since it may be there already.
    fingerprints: Vec<u32>,
    /// Where the last member of a sorted set starts, and its score.
    last: Option<(usize, f64)>,
    /// The members of a set that starts with an integer, which are kept here instead.
    integers: Vec<i64>,
}

impl Appender {
    /// Returns whether it has taken the field.
    #[inline]
    pub(crate) fn push_field(&mut self, name: &[u8], value: &[u8], packing: &Packing) -> bool {
        let is_taken = name.len().max(value.len()) <= packing.hash_value && self.push(name, packing.hash_entries);
        if is_taken {
            Element::new(value).write(&mut self.body);
        }
        is_taken
    }

    /// Returns whether it has taken the member. After a first member that is an integer, it takes only larger integers.
    #[inline]
    pub(crate) fn push_member(&mut self, member: &[u8], packing: &Packing) -> bool {
        if let Some(integer) = Element::new(member).integer().filter(|_| self.body.is_empty()) {
            let has_room = self.integers.len() < packing.set_integers.min(MAX_LEN);
            let is_taken = has_room && self.integers.last().is_none_or(|last| *last < integer);
            self.integers.extend(is_taken.then_some(integer));
            return is_taken;
        }
        self.integers.is_empty() && member.len() <= packing.set_value && self.push(member, packing.set_entries)
    }

    /// Returns whether it has taken the member, which it does only in order. `score` is not NaN.
    #[inline]
    pub(crate) fn push_scored(&mut self, member: &[u8], score: f64, packing: &Packing) -> bool {
        // Turns -0 into 0.
        let (score, start) = (score + 0.0, self.body.len());
        let is_in_order = self.last.is_none_or(|(last_start, last_score)| {
            last_score < score
                || (last_score == score && *Element::read(&mut &self.body[last_start..]).text() < *member)
        });
        let is_taken = is_in_order && member.len() <= packing.zset_value && self.push(member, packing.zset_entries);
        if is_taken {
            EncodedScore::new(score).write(&mut self.body);
            self.last = Some((start, score));
        }
        is_taken
    }

    pub(crate) fn into_hash(self) -> Hash {
        Hash::Packed(self.into_packed(false))
    }

    pub(crate) fn into_set(self) -> Set {
        if self.body.is_empty() { Set::of_integers(&self.integers) } else { Set::Packed(self.into_packed(true)) }
    }

    pub(crate) fn into_sorted_set(self) -> SortedSet {
        SortedSet::Packed(self.into_packed(false))
    }

    #[inline]
    fn push(&mut self, member: &[u8], max_len: usize) -> bool {
        // FNV-1a. Whoever makes members collide gains only the usual, slower insertion.
        let fingerprint =
            member.iter().fold(0x811c_9dc5, |hash, &byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
        let has_room = self.fingerprints.len() < max_len.min(MAX_LEN) && self.body.len() < MAX_BYTES;
        let is_taken = has_room && !self.fingerprints.contains(&fingerprint);
        if is_taken {
            if self.body.is_empty() {
                // Most collections are small, and growing step by step would be much of their cost.
                (self.body, self.fingerprints) = (Vec::with_capacity(256), Vec::with_capacity(16));
            }
            self.fingerprints.push(fingerprint);
            Element::new(member).write(&mut self.body);
        }
        is_taken
    }

    fn into_packed(self, flag: bool) -> Packed {
        Packed::of(self.fingerprints.len(), flag, &self.body)
    }
}
