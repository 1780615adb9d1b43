//! A packed sorted set: each member followed by its score, in order.

use std::ops::Range;

use super::score::{self, Encoded};
use crate::value::element::Element;
use crate::value::packed::{MAX_BYTES, MAX_LEN, Packed};

/// Members with their scores. It can also be read from the back, after one pass to find where each starts.
#[derive(Debug)]
pub(crate) struct Pairs<'a> {
    rest: &'a [u8],
    /// The bytes from the start of each pair to the end of the last, once `next_back` has been called.
    tails: Vec<&'a [u8]>,
}

impl<'a> Pairs<'a> {
    #[inline]
    pub(super) fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, tails: Vec::new() }
    }
}

impl<'a> Iterator for Pairs<'a> {
    type Item = (Element<'a>, f64);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        (!self.rest.is_empty()).then(|| (Element::read(&mut self.rest), score::read(&mut self.rest)))
    }
}

impl DoubleEndedIterator for Pairs<'_> {
    #[inline]
    fn next_back(&mut self) -> Option<Self::Item> {
        if self.rest.is_empty() {
            return None;
        }
        if self.tails.is_empty() {
            let mut tail = self.rest;
            self.tails.reserve(32);
            while !tail.is_empty() {
                self.tails.push(tail);
                tail = skip(tail, 1);
            }
        }
        let mut tail = self.tails.pop()?;
        let size = tail.len();
        let pair = (Element::read(&mut tail), score::read(&mut tail));
        self.rest = &self.rest[..self.rest.len() - (size - tail.len())];
        Some(pair)
    }
}

#[inline]
fn skip(mut bytes: &[u8], pairs: usize) -> &[u8] {
    for _ in 0..pairs {
        Element::read(&mut bytes);
        score::skip(&mut bytes);
    }
    bytes
}

/// Whether `len` members of up to `longest` bytes are within the bounds of a packed set, however the limits are set.
pub(super) fn can_hold(len: usize, longest: usize) -> bool {
    len <= MAX_LEN && len.saturating_mul(longest) < MAX_BYTES
}

/// Packs members that are in order.
pub(super) fn pack<'a>(pairs: impl ExactSizeIterator<Item = (&'a [u8], f64)>) -> Packed {
    Packed::build(pairs.len(), false, |body| {
        for (member, score) in pairs {
            Element::new(member).write(body);
            Encoded::new(score).write(body);
        }
    })
}

/// The offsets of the pairs that have these ranks.
#[inline]
pub(super) fn span_of(packed: &Packed, ranks: &Range<usize>) -> Range<usize> {
    let (body, from_first) = (packed.body(), skip(packed.body(), ranks.start));
    let after = if ranks.end == packed.len() { 0 } else { skip(from_first, ranks.len()).len() };
    body.len() - from_first.len()..body.len() - after
}

#[inline]
pub(super) fn score_of(packed: &Packed, member: &[u8]) -> Option<f64> {
    Pairs::new(&packed.body()[packed.find(member, score::skip)?.start..]).next().map(|(_, score)| score)
}

/// The rank and the offset that a member with this score has, or would have.
#[inline]
pub(super) fn position(packed: &Packed, score: f64, member: &[u8]) -> (usize, usize) {
    let (mut pairs, mut rank, mut offset) = (Pairs::new(packed.body()), 0, 0);
    while pairs.next().is_some_and(|(other, its)| its < score || (its == score && *other.text() < *member)) {
        (rank, offset) = (rank + 1, packed.body().len() - pairs.rest.len());
    }
    (rank, offset)
}

/// Adds a member that is absent.
pub(super) fn insert(packed: &mut Packed, score: f64, member: &[u8]) {
    let (_, offset) = position(packed, score, member);
    let (member, score) = (Element::new(member), Encoded::new(score));
    let mut gap = packed.splice(offset..offset, member.size() + score.size(), packed.len() + 1);
    member.write(&mut gap);
    score.write(&mut gap);
}

/// Returns whether the member was there.
pub(super) fn remove(packed: &mut Packed, member: &[u8]) -> bool {
    packed.find(member, score::skip).map(|span| packed.write(span, &[], packed.len() - 1)).is_some()
}

/// Gives a member that is present another score.
pub(super) fn update(packed: &mut Packed, score: f64, member: &[u8]) {
    let Some(old) = packed.find(member, score::skip) else { return };
    let (_, offset) = position(packed, score, member);
    let (member, score, len) = (Element::new(member), Encoded::new(score), packed.len());
    // The pairs between the old place and the new one slide over, so the allocation changes only if the size does.
    let (span, size) = (old.start.min(offset)..old.end.max(offset), member.size() + score.size());
    let between = packed.splice(span.clone(), span.len(), len);
    let start = if offset <= old.start {
        between.copy_within(..between.len() - old.len(), old.len());
        span.start
    } else {
        between.copy_within(old.len().., 0);
        span.end - old.len()
    };
    let mut gap = packed.splice(start..start + old.len(), size, len);
    member.write(&mut gap);
    score.write(&mut gap);
}
