//! A set: sorted integers, packed strings, or a table once there are many members or one is long.

mod builder;
mod integers;

use std::ops::ControlFlow;

use fastrand::Rng;

pub(crate) use self::builder::SetBuilder;
use self::integers::Integers;
use super::element::{Element, Text};
use super::packed::Packed;
use super::{Dict, Entry, Format, Relocator};
use crate::number::parse_integer;

#[derive(Clone, Debug)]
pub(crate) enum Set {
    /// Flagged, it holds elements in no order. Otherwise it holds [`Integers`].
    Packed(Packed),
    Dict(Box<Dict>),
}

/// Which members of one set to visit, by whether another set has them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Membership {
    Common,
    Unshared,
}

impl Membership {
    #[inline]
    pub(crate) fn of(is_in_other: bool) -> Self {
        if is_in_other { Self::Common } else { Self::Unshared }
    }
}

impl Default for Set {
    fn default() -> Self {
        Self::Packed(Packed::default())
    }
}

impl Set {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Packed(packed) => packed.len(),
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

    pub(crate) fn is_packed_strings(&self) -> bool {
        matches!(self, Self::Packed(packed) if packed.flag())
    }

    pub(crate) fn contains(&self, member: &[u8]) -> bool {
        match self {
            Self::Packed(packed) if packed.flag() => packed.find(member, |_| {}).is_some(),
            Self::Packed(packed) => index_of(packed, member).is_some(),
            Self::Dict(dict) => dict.get(member).is_some(),
        }
    }

    /// Returns whether the member is new.
    pub(crate) fn insert(&mut self, member: &[u8], format: Format<'_>) -> bool {
        let (packed, packing) = match self {
            Self::Packed(packed) => (packed, format.packing),
            Self::Dict(dict) => return dict.put(member, &[], None),
        };
        let element = Element::new(member);
        if let (false, Element::Integer(integer)) = (packed.flag(), element) {
            let Err(index) = Integers::of(packed).search(integer) else { return false };
            if packed.has_room(packing.set_integers) {
                integers::insert(packed, index, integer);
                return true;
            }
        } else if packed.flag() && packed.find(member, |_| {}).is_some() {
            return false;
        } else if packed.has_room(packing.set_entries) && member.len() <= packing.set_value {
            if !packed.flag() {
                let integers = Integers::of(packed).iter().map(Element::Integer);
                *packed = Packed::build(packed.len(), true, |body| integers.for_each(|integer| integer.write(body)));
            }
            let end = packed.body().len();
            packed.write(end..end, &[element], packed.len() + 1);
            return true;
        }
        let mut dict = format.dict();
        self.for_each(|old| _ = dict.put(old, &[], None));
        *self = Self::Dict(Box::new(dict));
        self.insert(member, format)
    }

    /// Returns whether the member was there.
    pub(crate) fn remove(&mut self, member: &[u8]) -> bool {
        match self {
            Self::Packed(packed) if packed.flag() => {
                packed.find(member, |_| {}).map(|span| packed.write(span, &[], packed.len() - 1)).is_some()
            }
            Self::Packed(packed) => index_of(packed, member).map(|index| integers::remove(packed, index)).is_some(),
            Self::Dict(dict) => dict.remove(member).is_some(),
        }
    }

    pub(crate) fn try_for_each(&self, mut visit: impl FnMut(&[u8]) -> ControlFlow<()>) -> ControlFlow<()> {
        match self {
            Self::Packed(packed) if packed.flag() => packed.elements().try_for_each(|member| visit(&member.text())),
            Self::Packed(packed) => Integers::of(packed).iter().try_for_each(|integer| visit(&Text::from(integer))),
            Self::Dict(dict) => dict.entries().try_for_each(|entry| visit(entry.key())),
        }
    }

    pub(crate) fn for_each(&self, mut visit: impl FnMut(&[u8])) {
        _ = self.try_for_each(|member| {
            visit(member);
            ControlFlow::Continue(())
        });
    }

    /// Visits the members that `other` has too, or those that it lacks.
    pub(crate) fn try_for_each_against(
        &self,
        other: &Self,
        wanted: Membership,
        mut visit: impl FnMut(&[u8]) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        let is_wanted = |is_in_other| Membership::of(is_in_other) == wanted;
        match (self, other) {
            (Self::Dict(ours), Self::Dict(theirs)) => {
                theirs.look_up_each(ours.entries().map(Entry::key), |member, is_found| {
                    if is_wanted(is_found) { visit(member) } else { ControlFlow::Continue(()) }
                })
            }
            // Both are in order, so one pass over each will do. A few searches are quicker than a long pass.
            (Self::Packed(ours), Self::Packed(theirs))
                if !ours.flag() && !theirs.flag() && ours.len() * 16 > theirs.len() =>
            {
                let mut theirs = Integers::of(theirs).iter().peekable();
                let mut kept = Integers::of(ours).iter().filter(|integer| {
                    while theirs.next_if(|other| other < integer).is_some() {}
                    is_wanted(theirs.peek() == Some(integer))
                });
                kept.try_for_each(|integer| visit(&Text::from(integer)))
            }
            _ => self.try_for_each(|member| {
                if is_wanted(other.contains(member)) { visit(member) } else { ControlFlow::Continue(()) }
            }),
        }
    }

    /// As [`Dict::scan`]. A packed set is visited in one call.
    pub(crate) fn scan(&self, cursor: u64, count: usize, mut visit: impl FnMut(&[u8])) -> u64 {
        if let Self::Dict(dict) = self {
            return dict.scan(cursor, count, |entry| visit(entry.key()));
        }
        self.for_each(visit);
        0
    }

    pub(crate) fn random(&self, rng: &mut Rng) -> Option<Text<'_>> {
        match self {
            Self::Packed(packed) if packed.flag() => {
                packed.elements().nth(rng.choice(0..packed.len())?).map(Element::text)
            }
            Self::Packed(packed) => rng.choice(0..packed.len()).map(|index| Integers::of(packed).at(index).into()),
            Self::Dict(dict) => dict.random(rng).map(|place| dict.at(place).key().into()),
        }
    }

    /// Shows `take` a random member and removes it. Returns `None` if the set is empty.
    pub(crate) fn pop(&mut self, rng: &mut Rng, take: impl FnOnce(&[u8])) -> Option<()> {
        match self {
            Self::Packed(packed) if packed.flag() => {
                let mut members = packed.elements();
                let member = members.nth(rng.choice(0..packed.len())?)?;
                let end = packed.body().len() - members.0.len();
                take(&member.text());
                packed.write(end - member.size()..end, &[], packed.len() - 1);
            }
            Self::Packed(packed) => {
                let index = rng.choice(0..packed.len())?;
                take(&Text::from(Integers::of(packed).at(index)));
                integers::remove(packed, index);
            }
            Self::Dict(dict) => take(dict.remove_at(dict.random(rng)?).key()),
        }
        Some(())
    }

    /// As [`Value::relocate`](super::Value::relocate).
    pub(super) fn relocate(&mut self, cursor: usize, relocator: &mut Relocator) -> Option<usize> {
        match self {
            Self::Packed(packed) => packed.relocate(relocator),
            Self::Dict(dict) => return dict.relocate_members(cursor, relocator),
        }
        None
    }
}

fn index_of(packed: &Packed, member: &[u8]) -> Option<usize> {
    Integers::of(packed).search(parse_integer(member)?).ok()
}
