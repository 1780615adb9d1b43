//! A piece of a large value that a snapshot can hold too, until one of them changes it.

use std::mem;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

/// Unlike a plain `Arc`, this costs no allocation and no atomic operation until it has been shared.
#[derive(Clone, Debug)]
pub(crate) enum Shareable<T> {
    Owned(T),
    Shared(Arc<T>),
}

impl<T: Clone + Default> Shareable<T> {
    /// Makes clones of this into handles to the same piece. Changing the piece through one of several copies it first.
    pub(super) fn make_shared(&mut self) {
        if let Self::Owned(piece) = self {
            *self = Self::Shared(Arc::new(mem::take(piece)));
        }
    }

    /// The piece, if changing it needs no copy.
    pub(super) fn unshared(&mut self) -> Option<&mut T> {
        match self {
            Self::Owned(piece) => Some(piece),
            Self::Shared(piece) => Arc::get_mut(piece),
        }
    }

    #[cold]
    fn own(&mut self) {
        if let Self::Shared(piece) = mem::take(self) {
            *self = Self::Owned(Arc::unwrap_or_clone(piece));
        }
    }
}

impl<T: Default> Default for Shareable<T> {
    fn default() -> Self {
        Self::Owned(T::default())
    }
}

impl<T> Deref for Shareable<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        match self {
            Self::Owned(piece) => piece,
            Self::Shared(piece) => piece,
        }
    }
}

impl<T: Clone + Default> DerefMut for Shareable<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        if let Self::Shared(_) = self {
            self.own();
        }
        let Self::Owned(piece) = self else { unreachable!("the piece has just been copied") };
        piece
    }
}
