//! A file operation under way.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use crate::task::{self, JoinHandle};

/// An operation that has started. It keeps the loop alive, and goes on if this is dropped.
#[derive(Debug)]
#[must_use = "the operation runs anyway, but its error is lost unless it is awaited or given a callback"]
pub struct Request<T>(JoinHandle<io::Result<T>>);

impl<T: 'static> Request<T> {
    /// Calls `callback` on the loop with the result.
    pub fn then(self, callback: impl FnOnce(io::Result<T>) + 'static) {
        task::spawn(async { callback(self.await) });
    }

    pub(crate) fn reading(operation: impl Future<Output = io::Result<T>> + 'static) -> Self {
        Self(task::spawn(operation))
    }

    /// A change is finished even if the program's main future returns first.
    pub(crate) fn changing(operation: impl Future<Output = io::Result<T>> + 'static) -> Self {
        Self(task::spawn_finishing(operation))
    }
}

impl<T> Future for Request<T> {
    type Output = io::Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<T>> {
        Pin::new(&mut self.0).poll(context).map(|result| result.map_err(io::Error::other)?)
    }
}
