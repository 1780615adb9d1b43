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

    /// Returns whether it has taken the member. A set that starts with an integer may suit the layout for integers.
    #[inline]
    pub(crate) fn push_member(&mut self, member: &[u8], packing: &Packing) -> bool {
        let starts_with_integer = self.body.is_empty() && matches!(Element::new(member), Element::Integer(_));
        !starts_with_integer && member.len() <= packing.set_value && self.push(member, packing.set_entries)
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
        let holds_strings = !self.body.is_empty();
        Set::Packed(self.into_packed(holds_strings))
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
            self.fingerprints.push(fingerprint);
            Element::new(member).write(&mut self.body);
        }
        is_taken
    }

    fn into_packed(self, flag: bool) -> Packed {
        Packed::build(self.fingerprints.len(), flag, |body| body.extend_from_slice(&self.body))
    }
}
