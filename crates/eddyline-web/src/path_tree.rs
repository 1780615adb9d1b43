//! Values by path: for one exact path, or for a path and all that is below it.

/// A tree with one level for each segment of a path.
#[derive(Debug)]
pub(crate) struct PathTree<T> {
    prefix: Option<T>,
    exact: Option<T>,
    /// Sorted by segment.
    children: Vec<(Box<[u8]>, Self)>,
}

impl<T> Default for PathTree<T> {
    fn default() -> Self {
        Self { prefix: None, exact: None, children: Vec::new() }
    }
}

impl<T> PathTree<T> {
    /// The place of the value for this path.
    pub(crate) fn slot(&mut self, segments: impl IntoIterator<Item: AsRef<[u8]>>, is_exact: bool) -> &mut Option<T> {
        let node = segments.into_iter().fold(self, |node, segment| {
            let place = node.place_of(segment.as_ref()).unwrap_or_else(|place| {
                node.children.insert(place, (segment.as_ref().into(), Self::default()));
                place
            });
            &mut node.children[place].1
        });
        if is_exact { &mut node.exact } else { &mut node.prefix }
    }

    /// Calls `visit` with each value that covers the path, from the least specific to the most.
    #[inline]
    pub(crate) fn walk<'t>(&'t self, segments: impl IntoIterator<Item: AsRef<[u8]>>, mut visit: impl FnMut(&'t T)) {
        let (mut node, mut segments) = (self, segments.into_iter());
        loop {
            node.prefix.iter().for_each(&mut visit);
            if node.children.is_empty() && node.exact.is_none() {
                return;
            }
            let Some(segment) = segments.next() else { return node.exact.iter().for_each(visit) };
            let Ok(place) = node.place_of(segment.as_ref()) else { return };
            node = &node.children[place].1;
        }
    }

    fn place_of(&self, segment: &[u8]) -> Result<usize, usize> {
        self.children.binary_search_by(|(other, _)| (**other).cmp(segment))
    }
}
