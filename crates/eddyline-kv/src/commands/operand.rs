//! One input of an operation on sets or sorted sets, and the difference of several.

use std::ops::ControlFlow::{self, Continue};

use crate::error::Result;
use crate::keyspace::Entry;
use crate::value::{Format, Membership, Object, Set, SortedSet};

/// A plain set takes part with every score 1.
#[derive(Clone, Copy)]
pub(super) enum Operand<'a> {
    Missing,
    Plain(&'a Set),
    Sorted(&'a SortedSet),
}

impl<'a> Operand<'a> {
    pub(super) fn of(entry: &'a Entry) -> Result<Self> {
        SortedSet::of(entry).map(Self::Sorted).or_else(|_| Set::of(entry).map(Self::Plain))
    }

    pub(super) fn len(self) -> usize {
        match self {
            Self::Missing => 0,
            Self::Plain(set) => set.len(),
            Self::Sorted(set) => set.len(),
        }
    }

    #[inline]
    pub(super) fn score(self, member: &[u8]) -> Option<f64> {
        match self {
            Self::Missing => None,
            Self::Plain(set) => set.contains(member).then_some(1.0),
            Self::Sorted(set) => set.score(member),
        }
    }

    pub(super) fn try_for_each(self, mut visit: impl FnMut(&[u8], f64) -> ControlFlow<()>) {
        _ = match self {
            Self::Missing => Continue(()),
            Self::Plain(set) => set.try_for_each(|member| visit(member, 1.0)),
            Self::Sorted(set) => set.iter().try_for_each(|item| visit(item.member(), item.score)),
        };
    }

    /// Visits the members that `other` has too, or those that it lacks.
    pub(super) fn try_for_each_against(
        self,
        other: Self,
        wanted: Membership,
        mut visit: impl FnMut(&[u8], f64) -> ControlFlow<()>,
    ) {
        if let (Self::Plain(ours), Self::Plain(theirs)) = (self, other) {
            _ = ours.try_for_each_against(theirs, wanted, |member| visit(member, 1.0));
        } else {
            self.try_for_each(|member, score| {
                if Membership::of(other.score(member).is_some()) == wanted {
                    visit(member, score)
                } else {
                    Continue(())
                }
            });
        }
    }

    pub(super) fn for_each(self, mut visit: impl FnMut(&[u8], f64)) {
        self.try_for_each(|member, score| {
            visit(member, score);
            Continue(())
        });
    }
}

/// Visits the members of the first operand that no other has, in the first's order.
pub(super) fn difference(operands: &[Operand<'_>], format: Format<'_>, mut visit: impl FnMut(&[u8], f64)) {
    let (first, mut others) = (operands[0], operands[1..].to_vec());
    // Searching every operand for every member would be quadratic with many small ones, so those are first merged.
    let mut merged = Set::default();
    if others.len() > 2 {
        let small = others.extract_if(.., |other| other.len() < first.len() / 2);
        small.for_each(|other| other.for_each(|member, _| _ = merged.insert(member, format)));
        others.push(Operand::Plain(&merged));
    }
    let (second, others) = others.split_first().unwrap_or((&Operand::Missing, &[]));
    first.try_for_each_against(*second, Membership::Unshared, |member, score| {
        if others.iter().all(|other| other.score(member).is_none()) {
            visit(member, score);
        }
        Continue(())
    });
}
