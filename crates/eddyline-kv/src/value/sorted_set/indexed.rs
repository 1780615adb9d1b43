//! A large sorted set: a table from member to score, and a tree that has the table's entries in order.
//!
//! Each member is stored once, in its entry, and the tree holds an [`Alias`] of that entry. So an entry must leave the
//! tree before it leaves the table, and must not be reallocated without its alias being replaced. Only this file has
//! both at hand.
#![allow(unsafe_code, reason = "the tree points at entries that the table owns")]

use std::ops::Range;

use super::tree::{Link, Tree};
use crate::value::entry::Alias;
use crate::value::{Dict, Entry, Relocator};

/// Relocation goes through the table, and from this cursor on through the tree.
const TREE_CURSOR: usize = usize::MAX / 2;

#[derive(Debug)]
pub(crate) struct Indexed {
    order: Tree,
    scores: Dict,
}

impl Indexed {
    /// `scores` holds each member with its score.
    pub(super) fn new(scores: Dict) -> Self {
        // SAFETY: as in `set`. Moving the table moves none of its entries.
        let link = |(score, entry)| Link { score, entry: unsafe { Alias::new(entry) } };
        Self { order: Tree::from_sorted(in_order(&scores).into_iter().map(link)), scores }
    }

    #[inline]
    pub(super) fn order(&self) -> &Tree {
        &self.order
    }

    #[inline]
    pub(in crate::value) fn scores(&self) -> &Dict {
        &self.scores
    }

    /// Only for calls that neither free, move nor change an entry in the table, such as those of a snapshot.
    pub(in crate::value) fn scores_mut(&mut self) -> &mut Dict {
        &mut self.scores
    }

    /// Adds a member, or gives it another score.
    pub(super) fn set(&mut self, member: &[u8], score: f64) {
        let hash = self.scores.hash(member);
        let place = match self.scores.find(hash, member) {
            Some(place) => {
                self.scores.keep_if_unsaved(place);
                let entry = self.scores.at_mut(place);
                self.order.remove(self.order.rank_of(score_of(entry), entry));
                entry.inline_mut().copy_from_slice(&score.to_ne_bytes());
                place
            }
            None => self.scores.insert(hash, Entry::new(member, &score.to_ne_bytes(), None)),
        };
        // SAFETY: the entry is in the table, and every method here takes the alias from the tree before it frees,
        // moves or changes the entry. The tree does not use its aliases when it is dropped.
        self.order.insert(Link { score, entry: unsafe { Alias::new(self.scores.at(place)) } });
    }

    /// Returns whether the member was there.
    pub(super) fn remove(&mut self, member: &[u8]) -> bool {
        let hash = self.scores.hash(member);
        let Some(place) = self.scores.find(hash, member) else { return false };
        let entry = self.scores.at(place);
        self.order.remove(self.order.rank_of(score_of(entry), entry));
        self.scores.remove_found(hash, place);
        true
    }

    pub(super) fn remove_range(&mut self, ranks: Range<usize>) {
        for rank in ranks.rev() {
            let link = self.order.remove(rank);
            let hash = self.scores.hash(link.entry.key());
            let place = self.scores.find(hash, link.entry.key()).expect("the table has every member of the tree");
            self.scores.remove_found(hash, place);
        }
    }

    /// As [`Value::relocate`](crate::value::Value::relocate).
    pub(super) fn relocate(&mut self, cursor: usize, relocator: &mut Relocator) -> Option<usize> {
        let Self { order, scores } = self;
        if cursor < TREE_CURSOR {
            let unfinished = scores.relocate(cursor, relocator, |entry, relocator| {
                relocator.entry_with(entry, |entry| {
                    let link = order.link_mut(order.rank_of(score_of(entry), entry));
                    entry.reallocate();
                    // SAFETY: as in `set`. The alias that this replaces has not been used since the entry moved.
                    link.entry = unsafe { Alias::new(entry) };
                });
                true
            });
            if unfinished.is_some() {
                return unfinished;
            }
        }
        order.relocate(cursor.saturating_sub(TREE_CURSOR), relocator).map(|rank| TREE_CURSOR + rank)
    }
}

impl Clone for Indexed {
    fn clone(&self) -> Self {
        Self::new(self.scores.clone())
    }
}

/// Each entry with its score, in the order of a sorted set.
pub(super) fn in_order(scores: &Dict) -> Vec<(f64, &Entry)> {
    let mut entries = Vec::with_capacity(scores.len());
    scores.entries().for_each(|entry| entries.push((score_of(entry), entry)));
    entries
        .sort_unstable_by(|first, second| first.0.total_cmp(&second.0).then_with(|| first.1.key().cmp(second.1.key())));
    entries
}

/// The score in an entry of a large sorted set's table.
#[inline]
pub(crate) fn score_of(entry: &Entry) -> f64 {
    f64::from_ne_bytes(entry.inline().try_into().expect("the table holds scores"))
}
