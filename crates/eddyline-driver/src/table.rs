//! A driver's state for each token in use.

use std::{io, iter};

use crate::Token;

const PAGE_LEN: usize = 128;

/// It grows a page at a time. One doubling vector would hold up to twice the memory, and copy it all in one turn.
#[derive(Debug)]
pub(crate) struct Table<T> {
    pages: Vec<Box<[Option<T>]>>,
}

impl<T> Table<T> {
    pub(crate) fn new() -> Self {
        Self { pages: Vec::new() }
    }

    pub(crate) fn insert(&mut self, token: Token, value: T) {
        let (page, index) = locate(token);
        while self.pages.len() <= page {
            self.pages.push(iter::repeat_with(|| None).take(PAGE_LEN).collect());
        }
        assert!(self.pages[page][index].is_none(), "{token:?} is still in use");
        self.pages[page][index] = Some(value);
    }

    pub(crate) fn get(&self, token: Token) -> io::Result<&T> {
        let (page, index) = locate(token);
        self.pages.get(page).and_then(|page| page[index].as_ref()).ok_or_else(|| io::ErrorKind::NotConnected.into())
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, token: Token) -> Option<&mut T> {
        let (page, index) = locate(token);
        self.pages.get_mut(page)?[index].as_mut()
    }

    pub(crate) fn remove(&mut self, token: Token) -> Option<T> {
        let (page, index) = locate(token);
        self.pages.get_mut(page)?[index].take()
    }

    pub(crate) fn tokens(&mut self) -> Vec<Token> {
        self.iter_mut().map(|(token, _)| token).collect()
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = (Token, &mut T)> {
        (0..)
            .map(Token)
            .zip(self.pages.iter_mut().flatten())
            .filter_map(|(token, value)| Some((token, value.as_mut()?)))
    }
}

fn locate(token: Token) -> (usize, usize) {
    (token.0 as usize / PAGE_LEN, token.0 as usize % PAGE_LEN)
}
