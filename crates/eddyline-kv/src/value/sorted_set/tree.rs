//! The order of a sorted set: a B+ tree whose branches count what is under them, so ranks are logarithmic too.

use std::mem;
use std::ops::Range;
use std::sync::Arc;

use crate::value::{allocated, prefetch, prefetch_ends, vec_bytes};

/// A node splits when it reaches this many items or children, and joins a neighbour below a quarter of that.
const FANOUT: usize = 64;
const INLINE_BYTES: usize = 22;
/// The memory of a node under a branch: its items or bounds, and its share of the branch.
const NODE_BYTES: usize = FANOUT * size_of::<Item>() + 96;

/// A member with its score. Short members are stored here, so that comparing them follows no pointer.
#[derive(Clone, Debug)]
pub(crate) struct Item {
    pub(crate) score: f64,
    member: Member,
}

#[derive(Clone, Debug)]
enum Member {
    Inline(u8, [u8; INLINE_BYTES]),
    /// Shared with the branches that use it as a bound.
    Shared(Arc<[u8]>),
}

impl Item {
    pub(super) fn new(score: f64, member: &[u8]) -> Self {
        let mut inline = [0; INLINE_BYTES];
        let Some(start) = inline.get_mut(..member.len()) else {
            return Self { score, member: Member::Shared(member.into()) };
        };
        start.copy_from_slice(member);
        Self { score, member: Member::Inline(member.len() as u8, inline) }
    }

    #[inline]
    pub(crate) fn member(&self) -> &[u8] {
        match &self.member {
            Member::Inline(len, bytes) => &bytes[..usize::from(*len)],
            Member::Shared(bytes) => bytes,
        }
    }

    #[inline]
    pub(super) fn precedes(&self, score: f64, member: &[u8]) -> bool {
        self.score < score || (self.score == score && self.member() < member)
    }

    fn heap_bytes(&self) -> usize {
        match &self.member {
            Member::Inline(..) => 0,
            Member::Shared(bytes) => allocated(bytes.len() + 2 * size_of::<usize>()),
        }
    }
}

/// Items in order of score, then member.
#[derive(Clone, Debug, Default)]
pub(super) struct Tree {
    root: Node,
    /// The memory of long members, and of every node but the root.
    bytes: usize,
}

#[derive(Clone, Debug)]
enum Node {
    Leaf(Vec<Item>),
    Branch(Box<Branch>),
}

#[derive(Clone, Debug)]
struct Branch {
    /// `bounds[i]` is above every item of child `i`, and above no item of child `i + 1`.
    bounds: Vec<Item>,
    lens: Vec<usize>,
    children: Vec<Node>,
}

impl Default for Node {
    fn default() -> Self {
        Self::Leaf(Vec::new())
    }
}

impl Tree {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.root.len()
    }

    #[inline]
    pub(super) fn bytes(&self) -> usize {
        self.bytes + if let Node::Leaf(items) = &self.root { vec_bytes(items) } else { NODE_BYTES }
    }

    pub(super) fn prefetch(&self) {
        if let Node::Leaf(items) = &self.root {
            prefetch_ends(items);
        }
    }

    /// The number of items at the start for which `is_before` holds.
    pub(super) fn count_while(&self, is_before: impl Fn(&Item) -> bool) -> usize {
        let (mut node, mut rank) = (&self.root, 0);
        loop {
            match node {
                Node::Leaf(items) => return rank + search(items, &is_before),
                Node::Branch(branch) => {
                    let child = search(&branch.bounds, &is_before);
                    rank += branch.lens[..child].iter().sum::<usize>();
                    node = &branch.children[child];
                }
            }
        }
    }

    /// The leaf that holds the item at `rank`, and the item's index there.
    pub(super) fn leaf_at(&self, mut rank: usize) -> (&[Item], usize) {
        let mut node = &self.root;
        loop {
            match node {
                Node::Leaf(items) => return (items, rank),
                Node::Branch(branch) => node = &branch.children[branch.descend(&mut rank)],
            }
        }
    }

    pub(super) fn range(&self, ranks: Range<usize>) -> Items<'_> {
        Items { tree: self, ranks, front: &[], back: &[] }
    }

    /// Adds an item whose member is absent.
    pub(super) fn insert(&mut self, item: Item) {
        self.bytes += item.heap_bytes();
        self.root.insert(item, &mut self.bytes);
        if self.root.width() >= FANOUT {
            let only_child = mem::take(&mut self.root);
            let mut root = Branch { bounds: Vec::new(), lens: vec![only_child.len()], children: vec![only_child] };
            self.bytes += NODE_BYTES;
            root.split(0, &mut self.bytes);
            self.root = Node::Branch(Box::new(root));
        }
    }

    /// Removes the item at `rank`, which must exist.
    pub(super) fn remove(&mut self, rank: usize) -> Item {
        let item = self.root.remove(rank, &mut self.bytes);
        self.bytes -= item.heap_bytes();
        if let Node::Branch(branch) = &mut self.root
            && let [only_child] = &mut branch.children[..]
        {
            self.root = mem::take(only_child);
            self.bytes -= NODE_BYTES;
        }
        item
    }
}

/// A binary search that first asks for the cache lines it may need, so as not to wait for each in turn.
#[inline]
fn search(items: &[Item], is_before: impl Fn(&Item) -> bool) -> usize {
    items.iter().step_by(2).for_each(|item| prefetch(item));
    items.partition_point(is_before)
}

impl Node {
    #[inline]
    fn len(&self) -> usize {
        match self {
            Self::Leaf(items) => items.len(),
            Self::Branch(branch) => branch.lens.iter().sum(),
        }
    }

    fn width(&self) -> usize {
        match self {
            Self::Leaf(items) => items.len(),
            Self::Branch(branch) => branch.children.len(),
        }
    }

    fn insert(&mut self, item: Item, bytes: &mut usize) {
        let (score, member) = (item.score, item.member());
        match self {
            Self::Leaf(items) => items.insert(search(items, |other| other.precedes(score, member)), item),
            Self::Branch(branch) => {
                let child = search(&branch.bounds, |bound| !item.precedes(bound.score, bound.member()));
                branch.lens[child] += 1;
                branch.children[child].insert(item, bytes);
                if branch.children[child].width() >= FANOUT {
                    branch.split(child, bytes);
                }
            }
        }
    }

    fn remove(&mut self, mut rank: usize, bytes: &mut usize) -> Item {
        match self {
            Self::Leaf(items) => items.remove(rank),
            Self::Branch(branch) => {
                let child = branch.descend(&mut rank);
                branch.lens[child] -= 1;
                let item = branch.children[child].remove(rank, bytes);
                if branch.children[child].width() < FANOUT / 4 {
                    branch.join(child.saturating_sub(1), bytes);
                }
                item
            }
        }
    }
}

impl Branch {
    /// The child that holds `rank`, which becomes the rank within that child.
    #[inline]
    fn descend(&self, rank: &mut usize) -> usize {
        let mut child = 0;
        while *rank >= self.lens[child] {
            *rank -= self.lens[child];
            child += 1;
        }
        child
    }

    fn split(&mut self, child: usize, bytes: &mut usize) {
        let middle = self.children[child].width() / 2;
        let (bound, right) = match &mut self.children[child] {
            Node::Leaf(items) => (items[middle].clone(), Node::Leaf(split_off(items, middle))),
            Node::Branch(left) => {
                let right = Self {
                    bounds: split_off(&mut left.bounds, middle),
                    lens: split_off(&mut left.lens, middle),
                    children: split_off(&mut left.children, middle),
                };
                (left.bounds.remove(middle - 1), Node::Branch(Box::new(right)))
            }
        };
        self.lens[child] -= right.len();
        self.lens.insert(child + 1, right.len());
        self.bounds.insert(child, bound);
        self.children.insert(child + 1, right);
        *bytes += NODE_BYTES;
    }

    /// Joins a child with the next, and splits the result evenly if it is too wide.
    fn join(&mut self, child: usize, bytes: &mut usize) {
        let (bound, right) = (self.bounds.remove(child), self.children.remove(child + 1));
        self.lens[child] += self.lens.remove(child + 1);
        *bytes -= NODE_BYTES;
        match (&mut self.children[child], right) {
            (Node::Leaf(left), Node::Leaf(mut right)) => left.append(&mut right),
            (Node::Branch(left), Node::Branch(mut right)) => {
                left.bounds.push(bound);
                left.bounds.append(&mut right.bounds);
                left.lens.append(&mut right.lens);
                left.children.append(&mut right.children);
            }
            _ => unreachable!("every leaf is at the same depth"),
        }
        if self.children[child].width() >= FANOUT {
            self.split(child, bytes);
        }
    }
}

/// Splits a vector in two, each with room for exactly one full node.
fn split_off<T>(left: &mut Vec<T>, at: usize) -> Vec<T> {
    let mut right = Vec::with_capacity(FANOUT);
    right.extend(left.drain(at..));
    left.shrink_to(FANOUT);
    right
}

/// The items in a range of ranks. It descends from the root once for each leaf.
#[derive(Debug)]
pub(crate) struct Items<'a> {
    tree: &'a Tree,
    ranks: Range<usize>,
    front: &'a [Item],
    back: &'a [Item],
}

impl<'a> Iterator for Items<'a> {
    type Item = &'a Item;

    #[inline]
    fn next(&mut self) -> Option<&'a Item> {
        let rank = self.ranks.next()?;
        if self.front.is_empty() {
            let (leaf, index) = self.tree.leaf_at(rank);
            self.front = &leaf[index..];
        }
        self.front.split_off_first()
    }
}

impl DoubleEndedIterator for Items<'_> {
    #[inline]
    fn next_back(&mut self) -> Option<Self::Item> {
        let rank = self.ranks.next_back()?;
        if self.back.is_empty() {
            let (leaf, index) = self.tree.leaf_at(rank);
            self.back = &leaf[..=index];
        }
        self.back.split_off_last()
    }
}
