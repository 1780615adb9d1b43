//! A sorted set: packed in order, or a tree and a table once there are many members or one is long.

mod builder;
mod indexed;
mod score;
mod small;
mod tree;

use std::ops::Range;

use fastrand::Rng;

pub(crate) use self::builder::SortedSetBuilder;
use self::indexed::Indexed;
pub(crate) use self::indexed::score_of;
pub(super) use self::score::Encoded as EncodedScore;
use self::small::Pairs;
use self::tree::{Link, Links};
use super::element::{Element, Text};
use super::packed::Packed;
use super::{Format, Relocator};

#[derive(Clone, Debug)]
pub(crate) enum SortedSet {
    Packed(Packed),
    Indexed(Box<Indexed>),
}

impl Default for SortedSet {
    fn default() -> Self {
        Self::Packed(Packed::default())
    }
}

impl SortedSet {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Packed(packed) => packed.len(),
            Self::Indexed(indexed) => indexed.scores().len(),
        }
    }

    #[inline]
    pub(super) fn bytes(&self) -> usize {
        match self {
            Self::Packed(packed) => packed.bytes(),
            Self::Indexed(indexed) => indexed.order().bytes() + indexed.scores().bytes(),
        }
    }

    #[inline]
    pub(crate) fn score(&self, member: &[u8]) -> Option<f64> {
        match self {
            Self::Packed(packed) => small::score_of(packed, member),
            Self::Indexed(indexed) => indexed.scores().get(member).map(score_of),
        }
    }

    /// The number of members before this one, and its score.
    pub(crate) fn rank(&self, member: &[u8]) -> Option<(usize, f64)> {
        match self {
            Self::Packed(packed) => {
                let wanted = Element::new(member);
                let found = Pairs::new(packed.body()).enumerate().find(|(_, (member, _))| *member == wanted);
                found.map(|(rank, (_, score))| (rank, score))
            }
            Self::Indexed(indexed) => {
                let entry = indexed.scores().get(member)?;
                Some((indexed.order().rank_of(score_of(entry), entry), score_of(entry)))
            }
        }
    }

    /// The number of items at the start for whose score `is_before` holds.
    pub(crate) fn count_scores_while(&self, is_before: impl Fn(f64) -> bool) -> usize {
        match self {
            Self::Packed(packed) => Pairs::new(packed.body()).take_while(|&(_, score)| is_before(score)).count(),
            Self::Indexed(indexed) => indexed.order().count_while(|score, _| is_before(score)),
        }
    }

    /// The number of items at the start for whose member `is_before` holds.
    pub(crate) fn count_members_while(&self, is_before: impl Fn(&[u8]) -> bool) -> usize {
        match self {
            Self::Packed(packed) => {
                Pairs::new(packed.body()).take_while(|(member, _)| is_before(&member.text())).count()
            }
            Self::Indexed(indexed) => indexed.order().count_while(|_, entry| is_before(entry.key())),
        }
    }

    /// The items that have these ranks, which must exist.
    #[inline]
    pub(crate) fn range(&self, ranks: Range<usize>) -> Items<'_> {
        match self {
            Self::Packed(packed) => Items::Packed(Pairs::new(&packed.body()[small::span_of(packed, &ranks)])),
            Self::Indexed(indexed) => Items::Indexed(indexed.order().range(ranks)),
        }
    }

    pub(crate) fn iter(&self) -> Items<'_> {
        self.range(0..self.len())
    }

    /// Gives a member a score, which is not NaN. `old` is what [`SortedSet::score`] returned for it.
    pub(crate) fn set(&mut self, member: &[u8], old: Option<f64>, score: f64, format: Format<'_>) {
        // Turns -0 into 0.
        let (score, packing) = (score + 0.0, format.packing);
        match self {
            Self::Indexed(indexed) => indexed.set(member, score),
            Self::Packed(packed) if old.is_some() => small::update(packed, score, member),
            Self::Packed(packed) if packed.has_room(packing.zset_entries) && member.len() <= packing.zset_value => {
                small::insert(packed, score, member);
            }
            Self::Packed(_) => {
                let mut builder = SortedSetBuilder::new(self.len() + 1, format);
                self.iter().for_each(|item| builder.update(item.member(), |_| item.score));
                builder.update(member, |_| score);
                *self = builder.finish();
            }
        }
    }

    /// Returns whether the member was there.
    pub(crate) fn remove(&mut self, member: &[u8]) -> bool {
        match self {
            Self::Packed(packed) => small::remove(packed, member),
            Self::Indexed(indexed) => indexed.remove(member),
        }
    }

    /// Removes the items that have these ranks, which must exist.
    pub(crate) fn remove_range(&mut self, ranks: Range<usize>) {
        match self {
            Self::Packed(packed) => packed.write(small::span_of(packed, &ranks), &[], packed.len() - ranks.len()),
            Self::Indexed(indexed) => indexed.remove_range(ranks),
        }
    }

    /// As [`Dict::scan`](super::Dict::scan). A packed set is visited in one call.
    pub(crate) fn scan(&self, cursor: u64, count: usize, mut visit: impl FnMut(&[u8], f64)) -> u64 {
        if let Self::Indexed(indexed) = self {
            return indexed.scores().scan(cursor, count, |entry| visit(entry.key(), score_of(entry)));
        }
        self.iter().for_each(|item| visit(item.member(), item.score));
        0
    }

    pub(crate) fn random(&self, rng: &mut Rng) -> Option<Item<'_>> {
        let rank = rng.choice(0..self.len())?;
        self.range(rank..rank + 1).next()
    }

    /// As [`Value::relocate`](super::Value::relocate).
    pub(super) fn relocate(&mut self, cursor: usize, relocator: &mut Relocator) -> Option<usize> {
        match self {
            Self::Packed(packed) => packed.relocate(relocator),
            Self::Indexed(indexed) => return indexed.relocate(cursor, relocator),
        }
        None
    }
}

/// A member with its score.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Item<'a> {
    pub(crate) score: f64,
    pub(crate) member: Text<'a>,
}

impl Item<'_> {
    #[inline]
    pub(crate) fn member(&self) -> &[u8] {
        &self.member
    }
}

impl<'a> From<(Element<'a>, f64)> for Item<'a> {
    #[inline]
    fn from((member, score): (Element<'a>, f64)) -> Self {
        Self { score, member: member.text() }
    }
}

impl<'a> From<&'a Link> for Item<'a> {
    #[inline]
    fn from(link: &'a Link) -> Self {
        Self { score: link.score, member: link.entry.key().into() }
    }
}

/// The items in a range of ranks.
#[derive(Debug)]
pub(crate) enum Items<'a> {
    Packed(Pairs<'a>),
    Indexed(Links<'a>),
}

impl<'a> Iterator for Items<'a> {
    type Item = Item<'a>;

    #[inline]
    fn next(&mut self) -> Option<Item<'a>> {
        match self {
            Self::Packed(pairs) => pairs.next().map(Item::from),
            Self::Indexed(links) => links.next().map(Item::from),
        }
    }
}

impl DoubleEndedIterator for Items<'_> {
    #[inline]
    fn next_back(&mut self) -> Option<Self::Item> {
        match self {
            Self::Packed(pairs) => pairs.next_back().map(Item::from),
            Self::Indexed(links) => links.next_back().map(Item::from),
        }
    }
}
