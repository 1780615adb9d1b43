//! Makes a set from members that are known to differ. It chooses the layout once, and searches for nothing.

use super::{Set, integers};
use crate::value::element::{Element, Elements};
use crate::value::packed::{MAX_BYTES, MAX_LEN, Packed};
use crate::value::{Dict, Entry, Format};

#[derive(Debug, Default)]
pub(crate) struct SetBuilder {
    /// The members, as the body of a packed set of strings has them.
    body: Vec<u8>,
    len: usize,
    longest: usize,
    has_strings: bool,
}

impl SetBuilder {
    /// Adds a member that has not been added before.
    #[inline]
    pub(crate) fn push(&mut self, member: &[u8]) {
        let element = Element::new(member);
        element.write(&mut self.body);
        self.len += 1;
        self.longest = self.longest.max(member.len());
        self.has_strings |= matches!(element, Element::String(_));
    }

    pub(crate) fn finish(self, format: Format<'_>) -> Set {
        let (members, packing) = (Elements(&self.body), format.packing);
        let fits = |max_len: usize| self.len <= max_len.min(MAX_LEN) && self.body.len() <= MAX_BYTES;
        if !self.has_strings && fits(packing.set_integers) {
            let mut sorted: Vec<_> = members.filter_map(Element::integer).collect();
            sorted.sort();
            return Set::of_integers(&sorted);
        }
        if self.has_strings && fits(packing.set_entries) && self.longest <= packing.set_value {
            return Set::Packed(Packed::of(self.len, true, &self.body));
        }
        let mut dict = Dict::with_capacity(format.seeds.fresh(), self.len);
        dict.expect(self.len);
        for member in members.map(Element::text) {
            dict.insert(dict.hash(&member), Entry::new(&member, &[], None));
        }
        dict.expect(0);
        Set::Dict(Box::new(dict))
    }
}

impl Set {
    /// A packed set of integers that are in ascending order, and few enough.
    pub(in crate::value) fn of_integers(ascending: &[i64]) -> Self {
        Self::Packed(integers::pack(ascending))
    }
}
