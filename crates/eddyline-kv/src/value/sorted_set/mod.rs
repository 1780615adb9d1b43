//! A sorted set: its items in order, and once there are many, a table from member to score.

mod tree;

use std::ops::Range;

use fastrand::Rng;

pub(crate) use self::tree::Item;
use self::tree::{Items, Tree};
use super::{Dict, Entry};
use super::{Format, same};

#[derive(Clone, Debug, Default)]
pub(crate) struct SortedSet {
    order: Tree,
    /// Without it, a member is found by reading them all.
    scores: Option<Box<Dict>>,
}

impl SortedSet {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.scores.as_ref().map_or_else(|| self.order.len(), |scores| scores.len())
    }

    pub(super) fn is_packed(&self) -> bool {
        self.scores.is_none()
    }

    #[inline]
    pub(super) fn bytes(&self) -> usize {
        self.order.bytes() + self.scores.as_ref().map_or(0, |scores| scores.bytes())
    }

    pub(super) fn prefetch(&self) {
        self.order.prefetch();
    }

    pub(crate) fn score(&self, member: &[u8]) -> Option<f64> {
        match &self.scores {
            Some(scores) => scores.get(member).map(score_of),
            None => self.iter().find(|item| same(item.member(), member)).map(|item| item.score),
        }
    }

    /// The number of members before one that has this score.
    pub(crate) fn rank(&self, score: f64, member: &[u8]) -> usize {
        self.order.count_while(|item| item.precedes(score, member))
    }

    /// The number of items at the start for whose score `is_before` holds.
    pub(crate) fn count_scores_while(&self, is_before: impl Fn(f64) -> bool) -> usize {
        self.order.count_while(|item| is_before(item.score))
    }

    /// The number of items at the start for whose member `is_before` holds.
    pub(crate) fn count_members_while(&self, is_before: impl Fn(&[u8]) -> bool) -> usize {
        self.order.count_while(|item| is_before(item.member()))
    }

    pub(crate) fn range(&self, ranks: Range<usize>) -> Items<'_> {
        self.order.range(ranks)
    }

    pub(crate) fn iter(&self) -> Items<'_> {
        self.range(0..self.len())
    }

    /// Gives a member a score, which is not NaN. `old` is what [`SortedSet::score`] returned for it.
    pub(crate) fn set(&mut self, member: &[u8], old: Option<f64>, score: f64, format: Format<'_>) {
        // Turns -0 into 0.
        let score = score + 0.0;
        if let Some(old) = old {
            let mut item = self.order.remove(self.rank(old, member));
            item.score = score;
            self.order.insert(item);
        } else {
            let packing = format.packing;
            if self.is_packed() && (self.len() >= packing.zset_entries || member.len() > packing.zset_value) {
                let mut scores = format.dict();
                self.iter().for_each(|item| _ = scores.put(item.member(), &item.score.to_ne_bytes()));
                self.scores = Some(scores);
            }
            self.order.insert(Item::new(score, member));
        }
        if let Some(scores) = &mut self.scores {
            scores.put(member, &score.to_ne_bytes());
        }
    }

    /// Returns whether the member was there.
    pub(crate) fn remove(&mut self, member: &[u8]) -> bool {
        let score = match &mut self.scores {
            Some(scores) => scores.remove(member).as_ref().map(score_of),
            None => self.score(member),
        };
        score.map(|score| self.order.remove(self.rank(score, member))).is_some()
    }

    /// Removes the item at `rank`, which must exist.
    pub(crate) fn remove_at(&mut self, rank: usize) -> Item {
        let item = self.order.remove(rank);
        if let Some(scores) = &mut self.scores {
            scores.remove(item.member());
        }
        item
    }

    /// As [`Dict::scan`]. A packed set is visited in one call.
    pub(crate) fn scan(&self, cursor: u64, count: usize, mut visit: impl FnMut(&[u8], f64)) -> u64 {
        if let Some(scores) = &self.scores {
            return scores.scan(cursor, count, |entry| visit(entry.key(), score_of(entry)));
        }
        self.iter().for_each(|item| visit(item.member(), item.score));
        0
    }

    pub(crate) fn random(&self, rng: &mut Rng) -> Option<&Item> {
        let (leaf, index) = self.order.leaf_at(rng.choice(0..self.len())?);
        leaf.get(index)
    }
}

fn score_of(entry: &Entry) -> f64 {
    f64::from_ne_bytes(entry.inline().try_into().expect("the table holds scores"))
}
