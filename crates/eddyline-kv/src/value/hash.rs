//! A hash: fields and values packed in turn, or a table once there are many or one is long.
//!
//! A field may have a deadline. A table's entry holds it as a key's entry does. A packed hash that has ever had one is
//! flagged, and keeps a third element with each field: the deadline, or zero.

use std::ops::Range;

use fastrand::Rng;

use super::element::{Element, Text};
use super::packed::Packed;
use super::{Dict, Due, Format, Relocator};

#[derive(Clone, Debug)]
pub(crate) enum Hash {
    Packed(Packed),
    Dict(Box<Dict>),
}

impl Default for Hash {
    fn default() -> Self {
        Self::Packed(Packed::default())
    }
}

/// One field of a packed hash.
#[derive(Clone, Copy)]
struct Field<'a> {
    name: Element<'a>,
    value: Element<'a>,
    deadline: Option<i64>,
}

impl<'a> Field<'a> {
    #[inline]
    fn read(bytes: &mut &'a [u8], has_deadline: bool) -> Self {
        let (name, value) = (Element::read(bytes), Element::read(bytes));
        let deadline = match has_deadline.then(|| Element::read(bytes)) {
            Some(Element::Integer(deadline @ 1..)) => Some(deadline),
            _ => None,
        };
        Self { name, value, deadline }
    }

    #[inline]
    fn elements(self) -> [Element<'a>; 3] {
        [self.name, self.value, Element::Integer(self.deadline.unwrap_or(0))]
    }
}

impl Hash {
    /// The number of fields, with those that have expired but have not been removed.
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

    #[inline]
    pub(crate) fn get(&self, field: &[u8]) -> Option<Text<'_>> {
        self.get_with_deadline(field).map(|(value, _)| value)
    }

    #[inline]
    pub(crate) fn get_with_deadline(&self, field: &[u8]) -> Option<(Text<'_>, Option<i64>)> {
        match self {
            Self::Packed(packed) => {
                let field = Field::read(&mut &packed.body()[find(packed, field)?.start..], packed.flag());
                Some((field.value.text(), field.deadline))
            }
            Self::Dict(dict) => dict.get(field).map(|entry| (entry.inline().into(), entry.deadline())),
        }
    }

    /// Gives a field a value and a deadline, which may be one that it has already. Returns whether the field is new.
    pub(crate) fn set(&mut self, field: &[u8], value: &[u8], deadline: Option<i64>, format: Format<'_>) -> bool {
        let packed = match self {
            Self::Packed(packed) => packed,
            Self::Dict(dict) => return dict.put(field, value, deadline),
        };
        if field.len().max(value.len()) <= format.packing.hash_value {
            let found = find(packed, field);
            if packed.has_room(format.packing.hash_entries.saturating_add(found.is_some().into())) {
                let elements = Field { name: Element::new(field), value: Element::new(value), deadline }.elements();
                let (is_new, end) = (found.is_none(), packed.body().len());
                let elements = &elements[..2 + usize::from(packed.flag())];
                packed.write(found.unwrap_or(end..end), elements, packed.len() + usize::from(is_new));
                return is_new;
            }
        }
        let mut dict = format.dict();
        fields(packed).for_each(|field| _ = dict.put(&field.name.text(), &field.value.text(), field.deadline));
        *self = Self::Dict(Box::new(dict));
        self.set(field, value, deadline, format)
    }

    /// Returns whether the field was there.
    pub(crate) fn remove(&mut self, field: &[u8]) -> bool {
        match self {
            Self::Packed(packed) => find(packed, field).map(|span| packed.write(span, &[], packed.len() - 1)).is_some(),
            Self::Dict(dict) => dict.remove(field).is_some(),
        }
    }

    pub(crate) fn for_each(&self, mut visit: impl FnMut(&[u8], &[u8])) {
        match self {
            Self::Packed(packed) => fields(packed).for_each(|field| visit(&field.name.text(), &field.value.text())),
            Self::Dict(dict) => dict.entries().for_each(|entry| visit(entry.key(), entry.inline())),
        }
    }

    /// As [`Dict::scan`], with each field's value and deadline. A packed hash is visited in one call.
    pub(crate) fn scan(&self, cursor: u64, count: usize, mut visit: impl FnMut(&[u8], &[u8], Option<i64>)) -> u64 {
        match self {
            Self::Packed(packed) => {
                fields(packed).for_each(|field| visit(&field.name.text(), &field.value.text(), field.deadline));
                0
            }
            Self::Dict(dict) => dict.scan(cursor, count, |entry| visit(entry.key(), entry.inline(), entry.deadline())),
        }
    }

    pub(crate) fn random(&self, rng: &mut Rng) -> Option<(Text<'_>, Text<'_>)> {
        match self {
            Self::Packed(packed) => {
                fields(packed).nth(rng.choice(0..packed.len())?).map(|field| (field.name.text(), field.value.text()))
            }
            Self::Dict(dict) => {
                dict.random(rng).map(|place| dict.at(place)).map(|entry| (entry.key().into(), entry.inline().into()))
            }
        }
    }

    /// Sets or removes the deadline of a field, if it exists. A deadline is above zero.
    pub(crate) fn set_deadline(&mut self, field: &[u8], deadline: Option<i64>) {
        match self {
            Self::Packed(packed) => {
                if !packed.flag() {
                    *packed = pack_with_deadlines(packed.len(), fields(packed));
                }
                let Some(span) = find(packed, field) else { return };
                let [.., old] = Field::read(&mut &packed.body()[span.start..], true).elements();
                packed.write(span.end - old.size()..span.end, &[Element::Integer(deadline.unwrap_or(0))], packed.len());
            }
            Self::Dict(dict) => {
                let place = dict.find(dict.hash(field), field);
                place.inspect(|&place| dict.modify(place, |entry| entry.set_deadline(deadline)));
            }
        }
    }

    pub(super) fn has_deadlines(&self) -> bool {
        match self {
            Self::Packed(packed) => packed.flag() && fields(packed).any(|field| field.deadline.is_some()),
            Self::Dict(dict) => dict.volatile_len() > 0,
        }
    }

    /// A time that no field's deadline is before, if any field may have one.
    pub(crate) fn earliest_deadline(&self) -> Option<i64> {
        match self {
            Self::Packed(packed) if !packed.flag() => None,
            Self::Packed(packed) => fields(packed).filter_map(|field| field.deadline).min(),
            Self::Dict(dict) => dict.earliest_deadline(),
        }
    }

    /// Removes fields whose deadlines are before `now`, and shows each to `expired`. It stops early once it has looked
    /// at `budget` fields or more. Returns how many it looked at.
    pub(crate) fn expire(&mut self, now: i64, budget: usize, mut expired: impl FnMut(&[u8])) -> usize {
        let is_live = |field: &Field<'_>| field.deadline.is_none_or(|deadline| deadline >= now);
        match self {
            Self::Packed(packed) => {
                let len = packed.len();
                let gone =
                    fields(packed).filter(|field| !is_live(field)).map(|field| expired(&field.name.text())).count();
                if gone > 0 {
                    *packed = pack_with_deadlines(len - gone, fields(packed).filter(is_live));
                }
                len
            }
            Self::Dict(dict) => {
                let mut report = |due: Due<'_>| expired(due.entry().key());
                let (mut segment, mut work) = (0, 0);
                // Sweeping a segment can merge and renumber segments, so one pass may miss some.
                while work < budget && (segment > 0 || dict.earliest_deadline().is_some_and(|at| at < now)) {
                    work += dict.sweep(segment, now, &mut report);
                    segment = if segment + 1 < dict.segment_count() { segment + 1 } else { 0 };
                }
                work
            }
        }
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

#[inline]
fn fields(packed: &Packed) -> impl Iterator<Item = Field<'_>> {
    let (mut rest, has_deadlines) = (packed.body(), packed.flag());
    std::iter::from_fn(move || (!rest.is_empty()).then(|| Field::read(&mut rest, has_deadlines)))
}

#[inline]
fn find(packed: &Packed, field: &[u8]) -> Option<Range<usize>> {
    match packed.flag() {
        false => packed.find(field, |rest| _ = Element::read(rest)),
        true => packed.find(field, |rest| _ = (Element::read(rest), Element::read(rest))),
    }
}

fn pack_with_deadlines<'a>(len: usize, fields: impl Iterator<Item = Field<'a>>) -> Packed {
    Packed::build(len, true, |body| fields.flat_map(Field::elements).for_each(|element| element.write(body)))
}
