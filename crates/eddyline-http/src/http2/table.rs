//! The open streams of one connection.

use std::collections::VecDeque;

use super::StreamId;

/// A connection with no open stream keeps room for this many.
const IDLE_CAPACITY: usize = 4;

pub(crate) trait Numbered {
    fn id(&self) -> StreamId;
}

/// Streams in the order of their ids, which is the order in which they open.
pub(crate) struct StreamTable<S>(VecDeque<S>);

impl<S: Numbered> StreamTable<S> {
    pub(crate) fn new() -> Self {
        Self(VecDeque::new())
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &S> {
        self.0.iter()
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = &mut S> {
        self.0.iter_mut()
    }

    #[inline]
    pub(crate) fn push(&mut self, stream: S) {
        self.0.push_back(stream);
    }

    #[inline]
    pub(crate) fn get(&mut self, id: StreamId) -> Option<&mut S> {
        let place = self.place(id)?;
        self.0.get_mut(place)
    }

    #[inline]
    pub(crate) fn remove(&mut self, id: StreamId) -> Option<S> {
        match self.place(id)? {
            0 => self.0.pop_front(),
            place => self.0.remove(place),
        }
    }

    pub(crate) fn drain(&mut self) -> impl Iterator<Item = S> {
        self.0.drain(..)
    }

    #[inline]
    pub(crate) fn has_grown(&self) -> bool {
        self.0.capacity() > IDLE_CAPACITY
    }

    /// Frees what a burst of streams has left behind.
    pub(crate) fn shrink(&mut self) {
        self.0.shrink_to(IDLE_CAPACITY);
    }

    /// Most frames are for the oldest stream or the newest.
    #[inline(always)]
    fn place(&self, id: StreamId) -> Option<usize> {
        if self.0.front()?.id() == id {
            Some(0)
        } else if self.0.back()?.id() == id {
            Some(self.0.len() - 1)
        } else {
            self.0.binary_search_by_key(&id, S::id).ok()
        }
    }
}
