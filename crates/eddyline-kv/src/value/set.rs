//! A set: sorted integers, packed strings, or a table once there are many members or one is long.

use std::ops::ControlFlow;

use fastrand::Rng;

use super::Dict;
use super::packed::Packed;
use super::{Format, vec_bytes};
use crate::number::parse_integer;

#[derive(Clone, Debug)]
pub(crate) enum Set {
    Integers(Vec<i64>),
    Packed(Packed),
    Dict(Box<Dict>),
}

impl Default for Set {
    fn default() -> Self {
        Self::Integers(Vec::new())
    }
}

impl Set {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Integers(integers) => integers.len(),
            Self::Packed(packed) => packed.len(),
            Self::Dict(dict) => dict.len(),
        }
    }

    #[inline]
    pub(super) fn bytes(&self) -> usize {
        match self {
            Self::Integers(integers) => vec_bytes(integers),
            Self::Packed(packed) => packed.bytes(),
            Self::Dict(dict) => dict.bytes(),
        }
    }

    pub(crate) fn contains(&self, member: &[u8]) -> bool {
        match self {
            Self::Integers(integers) => position(integers, member).is_some(),
            Self::Packed(packed) => packed.find(member, 1).is_some(),
            Self::Dict(dict) => dict.get(member).is_some(),
        }
    }

    /// Returns whether the member is new.
    pub(crate) fn insert(&mut self, member: &[u8], format: Format<'_>) -> bool {
        let packing = format.packing;
        let packs = self.len() < packing.set_entries && member.len() <= packing.set_value;
        match self {
            Self::Dict(dict) => return dict.put(member, &[]),
            Self::Packed(packed) if packed.find(member, 1).is_some() => return false,
            Self::Packed(packed) if packs && packed.is_small() => packed.push_back(member),
            Self::Packed(_) => self.convert(Self::Dict(format.dict()), member, format),
            Self::Integers(integers) => match parse_integer(member).map(|n| (n, integers.binary_search(&n))) {
                Some((_, Ok(_))) => return false,
                Some((integer, Err(at))) if integers.len() < packing.set_integers => integers.insert(at, integer),
                None if packs => self.convert(Self::Packed(Packed::default()), member, format),
                _ => self.convert(Self::Dict(format.dict()), member, format),
            },
        }
        true
    }

    /// Moves the members, and one more, into an empty set of a roomier form.
    fn convert(&mut self, mut roomier: Self, member: &[u8], format: Format<'_>) {
        self.for_each(|old| _ = roomier.insert(old, format));
        roomier.insert(member, format);
        *self = roomier;
    }

    /// Returns whether the member was there.
    pub(crate) fn remove(&mut self, member: &[u8]) -> bool {
        match self {
            Self::Integers(integers) => position(integers, member).map(|at| integers.remove(at)).is_some(),
            Self::Packed(packed) => packed.find(member, 1).map(|offset| packed.remove(offset, 1)).is_some(),
            Self::Dict(dict) => dict.remove(member).is_some(),
        }
    }

    pub(crate) fn try_for_each(&self, mut visit: impl FnMut(&[u8]) -> ControlFlow<()>) -> ControlFlow<()> {
        match self {
            Self::Integers(integers) => integers.iter().try_for_each(|&integer| spelled(integer, &mut visit)),
            Self::Packed(packed) => packed.iter().try_for_each(visit),
            Self::Dict(dict) => dict.entries().try_for_each(|entry| visit(entry.key())),
        }
    }

    pub(crate) fn for_each(&self, mut visit: impl FnMut(&[u8])) {
        _ = self.try_for_each(|member| {
            visit(member);
            ControlFlow::Continue(())
        });
    }

    /// As [`Dict::scan`]. A packed set is visited in one call.
    pub(crate) fn scan(&self, cursor: u64, count: usize, mut visit: impl FnMut(&[u8])) -> u64 {
        if let Self::Dict(dict) = self {
            return dict.scan(cursor, count, |entry| visit(entry.key()));
        }
        self.for_each(visit);
        0
    }

    /// Shows `visit` a random member. Returns `None` if the set is empty.
    pub(crate) fn random<R>(&self, rng: &mut Rng, visit: impl FnOnce(&[u8]) -> R) -> Option<R> {
        match self {
            Self::Integers(integers) => rng.choice(integers).map(|&integer| spelled(integer, visit)),
            Self::Packed(packed) => packed.iter_from(packed.offset_of(rng.choice(0..packed.len())?)).next().map(visit),
            Self::Dict(dict) => dict.random(rng).map(|place| visit(dict.at(place).key())),
        }
    }

    /// Shows `take` a random member and removes it. Returns `None` if the set is empty.
    pub(crate) fn pop(&mut self, rng: &mut Rng, take: impl FnOnce(&[u8])) -> Option<()> {
        match self {
            Self::Integers(integers) => spelled(integers.remove(rng.choice(0..integers.len())?), take),
            Self::Packed(packed) => {
                let offset = packed.offset_of(rng.choice(0..packed.len())?);
                take(packed.iter_from(offset).next()?);
                packed.remove(offset, 1);
            }
            Self::Dict(dict) => take(dict.remove_at(dict.random(rng)?).key()),
        }
        Some(())
    }
}

fn position(integers: &[i64], member: &[u8]) -> Option<usize> {
    integers.binary_search(&parse_integer(member)?).ok()
}

fn spelled<R>(integer: i64, visit: impl FnOnce(&[u8]) -> R) -> R {
    visit(itoa::Buffer::new().format(integer).as_bytes())
}
