//! Makes a sorted set from members in any order, sorting once at the end.

use super::indexed::{Indexed, in_order, score_of};
use super::{SortedSet, small};
use crate::value::{Dict, Entry, Format};

#[derive(Debug)]
pub(crate) struct SortedSetBuilder<'a> {
    scores: Dict,
    longest: usize,
    format: Format<'a>,
}

impl<'a> SortedSetBuilder<'a> {
    /// `expected_len` is only a hint.
    pub(crate) fn new(expected_len: usize, format: Format<'a>) -> Self {
        Self { scores: Dict::with_capacity(format.seeds.fresh(), expected_len), longest: 0, format }
    }

    /// Gives a member the score that `choose` returns for the one it has, if any. A score is not NaN.
    pub(crate) fn update(&mut self, member: &[u8], choose: impl FnOnce(Option<f64>) -> f64) {
        let hash = self.scores.hash(member);
        let found = self.scores.find(hash, member);
        // Turns -0 into 0.
        let score = (choose(found.map(|place| score_of(self.scores.at(place)))) + 0.0).to_ne_bytes();
        match found {
            Some(place) => self.scores.at_mut(place).inline_mut().copy_from_slice(&score),
            None => _ = self.scores.insert(hash, Entry::new(member, &score, None)),
        }
        self.longest = self.longest.max(member.len());
    }

    pub(crate) fn finish(mut self) -> SortedSet {
        let (len, packing) = (self.scores.len(), self.format.packing);
        if len <= packing.zset_entries && self.longest <= packing.zset_value && small::can_hold(len, self.longest) {
            return SortedSet::Packed(small::pack(
                in_order(&self.scores).iter().map(|(score, entry)| (entry.key(), *score)),
            ));
        }
        self.scores.shrink_to_fit();
        SortedSet::Indexed(Box::new(Indexed::new(self.scores)))
    }
}
