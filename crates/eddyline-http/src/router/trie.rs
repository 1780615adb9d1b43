//! A trie of path segments, which lists the patterns that match a path from the most specific to the least.

use super::pattern::{Affixes, Pattern, Segment, split_segment};

/// The indices of the routes whose patterns match exactly the same paths.
pub(super) type Slot = Vec<usize>;

/// The fields are in the order in which they are tried.
#[derive(Clone, Default)]
pub(super) struct Node {
    /// Routes that end here.
    routes: Slot,
    /// Sorted by text.
    literals: Vec<(String, Node)>,
    parameters: Vec<(Affixes, Node)>,
    rests: Vec<(Affixes, Node)>,
    mounts: Slot,
}

impl Node {
    pub(super) fn slot(&mut self, pattern: &Pattern) -> &mut Slot {
        let node = pattern.segments.iter().fold(self, |node, segment| match segment {
            Segment::Literal(text) => {
                let place = node.literals.partition_point(|(other, _)| other < text);
                child(&mut node.literals, text, place)
            }
            Segment::Parameter { affixes, .. } => child_by_specificity(&mut node.parameters, affixes),
            Segment::Rest { affixes, .. } => child_by_specificity(&mut node.rests, affixes),
        });
        if pattern.is_mount { &mut node.mounts } else { &mut node.routes }
    }

    /// Offers `accept` each slot that matches, until it takes one. `rest` is what follows the slash after this node's
    /// segment, if there is such a slash. No node is visited twice.
    pub(super) fn find<T>(&self, rest: Option<&str>, accept: &mut impl FnMut(&Slot) -> Option<T>) -> Option<T> {
        let found = match rest {
            None => accept(&self.routes),
            Some(rest) => self.find_below(rest, accept),
        };
        found.or_else(|| accept(&self.mounts))
    }

    fn find_below<T>(&self, rest: &str, accept: &mut impl FnMut(&Slot) -> Option<T>) -> Option<T> {
        let (segment, after) = split_segment(rest);
        let literal = self.literals.binary_search_by(|(text, _)| text.as_str().cmp(segment)).ok();
        let mut parameters = self.parameters.iter().filter(|(affixes, _)| affixes.strip(segment).is_some());
        let mut rests = self.rests.iter().filter(|(affixes, _)| affixes.strip(rest).is_some());
        literal
            .and_then(|place| self.literals[place].1.find(after, accept))
            .or_else(|| parameters.find_map(|(_, node)| node.find(after, accept)))
            .or_else(|| rests.find_map(|(_, node)| accept(&node.routes)))
    }
}

fn child_by_specificity<'n>(children: &'n mut Vec<(Affixes, Node)>, affixes: &Affixes) -> &'n mut Node {
    let known = children.iter().position(|(other, _)| other == affixes);
    let place =
        known.unwrap_or_else(|| children.partition_point(|(other, _)| other.specificity() > affixes.specificity()));
    child(children, affixes, place)
}

/// The child at `place`, which is made unless the one there has this label.
fn child<'n, L: Clone + PartialEq>(children: &'n mut Vec<(L, Node)>, label: &L, place: usize) -> &'n mut Node {
    if children.get(place).is_none_or(|(other, _)| other != label) {
        children.insert(place, (label.clone(), Node::default()));
    }
    &mut children[place].1
}
