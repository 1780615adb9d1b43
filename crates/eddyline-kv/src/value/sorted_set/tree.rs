//! The order of a large sorted set: a B+ tree whose branches count what is under them, so ranks are logarithmic too.

use std::mem;
use std::ops::Range;

use crate::value::entry::Alias;
use crate::value::{Entry, Relocator, allocated, prefetch, vec_bytes};

/// A node splits when it reaches this many links or children, and joins a neighbour below a quarter of that.
const FANOUT: usize = 64;
/// The most links or children in a node of a tree that is built at once.
const BULK_WIDTH: usize = FANOUT * 3 / 4;
/// The memory of a branch, without the members of its bounds.
const BRANCH_BYTES: usize =
    size_of::<Branch>() + FANOUT * (size_of::<Bound>() + size_of::<usize>() + size_of::<Node>());

/// A member's score, and the entry that holds the member.
#[derive(Debug)]
pub(crate) struct Link {
    pub(super) score: f64,
    pub(super) entry: Alias,
}

/// A score and a member that part two children. It has its own copy of the member, which may leave the set.
#[derive(Debug)]
struct Bound {
    score: f64,
    entry: Entry,
}

impl Bound {
    fn at(link: &Link, bytes: &mut usize) -> Self {
        let entry = Entry::new(link.entry.key(), &[], None);
        *bytes += entry.footprint();
        Self { score: link.score, entry }
    }
}

/// Links in order of score, then member.
#[derive(Debug)]
pub(super) struct Tree {
    root: Node,
    bytes: usize,
}

#[derive(Debug)]
enum Node {
    Leaf(Vec<Link>),
    Branch(Box<Branch>),
}

#[derive(Debug)]
struct Branch {
    /// `bounds[i]` is above every link of child `i`, and above no link of child `i + 1`.
    bounds: Vec<Bound>,
    lens: Vec<usize>,
    children: Vec<Node>,
}

impl Default for Node {
    fn default() -> Self {
        Self::Leaf(Vec::new())
    }
}

impl Tree {
    /// A tree of links that are in order. Its nodes are about three quarters full.
    pub(super) fn from_sorted(mut links: impl ExactSizeIterator<Item = Link>) -> Self {
        let (len, mut bytes) = (links.len(), 0);
        let mut height = 0;
        while len > BULK_WIDTH.pow(height + 1) {
            height += 1;
        }
        let root = Node::build(&mut links, len, height, &mut bytes);
        Self { root, bytes }
    }

    #[inline]
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// The number of links at the start for which `is_before` holds.
    pub(super) fn count_while(&self, is_before: impl Fn(f64, &Entry) -> bool) -> usize {
        let (leaf, rank) = self.find_leaf(&is_before);
        rank + search(leaf, |link| is_before(link.score, &link.entry))
    }

    /// The rank of an entry that the tree has a link to.
    pub(super) fn rank_of(&self, score: f64, entry: &Entry) -> usize {
        let (leaf, rank) = self.find_leaf(|its_score, bound| !precedes((score, entry), (its_score, bound)));
        // Comparing addresses loads no other entry, even if all the scores are equal.
        rank + leaf.iter().position(|link| link.entry.is(entry)).expect("the entry is in the tree")
    }

    /// The link at `rank`, which must exist.
    pub(super) fn link_mut(&mut self, rank: usize) -> &mut Link {
        let (leaf, index) = self.leaf_mut(rank);
        &mut leaf[index]
    }

    #[inline]
    pub(super) fn range(&self, ranks: Range<usize>) -> Links<'_> {
        Links { tree: self, ranks, front: &[], back: &[] }
    }

    /// Adds a link whose member is absent.
    pub(super) fn insert(&mut self, link: Link) {
        self.root.insert(link, &mut self.bytes);
        if self.root.width() >= FANOUT {
            let only_child = mem::take(&mut self.root);
            let mut root = Branch { bounds: Vec::new(), lens: vec![only_child.len()], children: vec![only_child] };
            self.bytes += BRANCH_BYTES;
            root.split(0, &mut self.bytes);
            self.root = Node::Branch(Box::new(root));
        }
    }

    /// Removes the link at `rank`, which must exist.
    pub(super) fn remove(&mut self, rank: usize) -> Link {
        let link = self.root.remove(rank, &mut self.bytes);
        if let Node::Branch(branch) = &mut self.root
            && let [only_child] = &mut branch.children[..]
        {
            self.root = mem::take(only_child);
            self.bytes -= BRANCH_BYTES;
        }
        link
    }

    /// Offers the leaves from `rank` on for relocation. Returns the rank to go on from, unless it reached the end.
    pub(super) fn relocate(&mut self, mut rank: usize, relocator: &mut Relocator) -> Option<usize> {
        let len = self.root.len();
        while rank < len && !relocator.is_slice_over() {
            let (leaf, index) = self.leaf_mut(rank);
            relocator.vec(leaf);
            rank += leaf.len() - index;
        }
        (rank < len).then_some(rank)
    }

    /// The leaf after the last bound for which `is_before` holds, and the rank of its first link.
    #[inline]
    fn find_leaf(&self, is_before: impl Fn(f64, &Entry) -> bool) -> (&[Link], usize) {
        let (mut node, mut rank) = (&self.root, 0);
        loop {
            match node {
                Node::Leaf(links) => return (links, rank),
                Node::Branch(branch) => {
                    let child = search(&branch.bounds, |bound| is_before(bound.score, &bound.entry));
                    rank += branch.lens[..child].iter().sum::<usize>();
                    node = &branch.children[child];
                }
            }
        }
    }

    /// The leaf that holds the link at `rank`, and the link's index there.
    fn leaf(&self, mut rank: usize) -> (&[Link], usize) {
        let mut node = &self.root;
        loop {
            match node {
                Node::Leaf(links) => return (links, rank),
                Node::Branch(branch) => node = &branch.children[branch.descend(&mut rank)],
            }
        }
    }

    fn leaf_mut(&mut self, mut rank: usize) -> (&mut Vec<Link>, usize) {
        let mut node = &mut self.root;
        loop {
            match node {
                Node::Leaf(links) => return (links, rank),
                Node::Branch(branch) => {
                    let child = branch.descend(&mut rank);
                    node = &mut branch.children[child];
                }
            }
        }
    }
}

/// The order of a sorted set. It loads the members only if the scores are equal.
#[inline]
fn precedes((score, entry): (f64, &Entry), (other_score, other): (f64, &Entry)) -> bool {
    score < other_score || (score == other_score && entry.key() < other.key())
}

/// A binary search that first asks for the cache lines it may need, so as not to wait for each in turn.
#[inline]
fn search<T>(items: &[T], is_before: impl Fn(&T) -> bool) -> usize {
    items.iter().step_by(64 / size_of::<T>()).for_each(|item| prefetch(item));
    items.partition_point(is_before)
}

impl Node {
    /// A node over the next `len` links, with `height` levels under it.
    fn build(links: &mut impl Iterator<Item = Link>, len: usize, height: u32, bytes: &mut usize) -> Self {
        if height == 0 {
            let mut leaf = Vec::new();
            resize_leaf(&mut leaf, len, bytes);
            leaf.extend(links.take(len));
            return Self::Leaf(leaf);
        }
        let width = len.div_ceil(BULK_WIDTH.pow(height));
        let lens: Vec<_> = (0..width).map(|child| (len + child) / width).collect();
        let children: Vec<_> = lens.iter().map(|&len| Self::build(links, len, height - 1, bytes)).collect();
        let bounds = children[1..].iter().map(|child| Bound::at(child.first(), bytes)).collect();
        *bytes += BRANCH_BYTES;
        Self::Branch(Box::new(Branch { bounds, lens, children }))
    }

    fn first(&self) -> &Link {
        match self {
            Self::Leaf(links) => &links[0],
            Self::Branch(branch) => branch.children[0].first(),
        }
    }

    #[inline]
    fn len(&self) -> usize {
        match self {
            Self::Leaf(links) => links.len(),
            Self::Branch(branch) => branch.lens.iter().sum(),
        }
    }

    fn width(&self) -> usize {
        match self {
            Self::Leaf(links) => links.len(),
            Self::Branch(branch) => branch.children.len(),
        }
    }

    fn insert(&mut self, link: Link, bytes: &mut usize) {
        let new = (link.score, &*link.entry);
        match self {
            Self::Leaf(links) => {
                let index = search(links, |other| precedes((other.score, &other.entry), new));
                if links.len() == links.capacity() {
                    resize_leaf(links, links.len() + 1, bytes);
                }
                links.insert(index, link);
            }
            Self::Branch(branch) => {
                let child = search(&branch.bounds, |bound| !precedes(new, (bound.score, &bound.entry)));
                branch.lens[child] += 1;
                branch.children[child].insert(link, bytes);
                if branch.children[child].width() >= FANOUT {
                    branch.split(child, bytes);
                }
            }
        }
    }

    fn remove(&mut self, mut rank: usize, bytes: &mut usize) -> Link {
        match self {
            Self::Leaf(links) => links.remove(rank),
            Self::Branch(branch) => {
                let child = branch.descend(&mut rank);
                branch.lens[child] -= 1;
                let link = branch.children[child].remove(rank, bytes);
                if branch.children[child].width() < FANOUT / 4 {
                    branch.join(child.saturating_sub(1), bytes);
                }
                link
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
            Node::Leaf(left) => {
                let mut right = Vec::new();
                resize_leaf(&mut right, left.len() - middle, bytes);
                right.extend(left.drain(middle..));
                resize_leaf(left, middle, bytes);
                (Bound::at(&right[0], bytes), Node::Leaf(right))
            }
            Node::Branch(left) => {
                let right = Self {
                    bounds: split_off(&mut left.bounds, middle),
                    lens: split_off(&mut left.lens, middle),
                    children: split_off(&mut left.children, middle),
                };
                *bytes += BRANCH_BYTES;
                (left.bounds.remove(middle - 1), Node::Branch(Box::new(right)))
            }
        };
        self.lens[child] -= right.len();
        self.lens.insert(child + 1, right.len());
        self.bounds.insert(child, bound);
        self.children.insert(child + 1, right);
    }

    /// Joins a child with the next, and splits the result evenly if it is too wide.
    fn join(&mut self, child: usize, bytes: &mut usize) {
        let (bound, right) = (self.bounds.remove(child), self.children.remove(child + 1));
        self.lens[child] += self.lens.remove(child + 1);
        match (&mut self.children[child], right) {
            (Node::Leaf(left), Node::Leaf(mut right)) => {
                *bytes -= bound.entry.footprint() + vec_bytes(&right);
                resize_leaf(left, left.len() + right.len(), bytes);
                left.append(&mut right);
            }
            (Node::Branch(left), Node::Branch(mut right)) => {
                *bytes -= BRANCH_BYTES;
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

/// Moves a leaf to the smallest allocation that holds `len` links.
fn resize_leaf(links: &mut Vec<Link>, len: usize, bytes: &mut usize) {
    let mut resized = Vec::with_capacity(allocated(len * size_of::<Link>()) / size_of::<Link>());
    resized.append(links);
    *bytes = *bytes + vec_bytes(&resized) - vec_bytes(links);
    *links = resized;
}

/// Splits a vector in two, each with room for exactly one full node.
fn split_off<T>(left: &mut Vec<T>, at: usize) -> Vec<T> {
    let mut right = Vec::with_capacity(FANOUT);
    right.extend(left.drain(at..));
    left.shrink_to(FANOUT);
    right
}

/// The links in a range of ranks. For each leaf it descends from the root, and prefetches the entries in the range.
#[derive(Debug)]
pub(crate) struct Links<'a> {
    tree: &'a Tree,
    ranks: Range<usize>,
    front: &'a [Link],
    back: &'a [Link],
}

impl<'a> Iterator for Links<'a> {
    type Item = &'a Link;

    #[inline]
    fn next(&mut self) -> Option<&'a Link> {
        let rank = self.ranks.next()?;
        if self.front.is_empty() {
            let (leaf, index) = self.tree.leaf(rank);
            self.front = &leaf[index..];
            self.front.iter().skip(1).take(self.ranks.len()).for_each(|link| link.entry.prefetch());
        }
        self.front.split_off_first()
    }
}

impl DoubleEndedIterator for Links<'_> {
    #[inline]
    fn next_back(&mut self) -> Option<Self::Item> {
        let rank = self.ranks.next_back()?;
        if self.back.is_empty() {
            let (leaf, index) = self.tree.leaf(rank);
            self.back = &leaf[..=index];
            self.back.iter().rev().skip(1).take(self.ranks.len()).for_each(|link| link.entry.prefetch());
        }
        self.back.split_off_last()
    }
}
