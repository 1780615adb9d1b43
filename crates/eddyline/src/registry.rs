//! The process's live things of one kind, for metrics to list.

use std::sync::{Arc, Mutex, MutexGuard, Weak};

use crate::sync::lock;

#[derive(Debug)]
pub(crate) struct Registry<T: ?Sized>(Mutex<Vec<Weak<T>>>);

impl<T: ?Sized> Registry<T> {
    pub(crate) const fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    pub(crate) fn add(&self, item: &Arc<T>) {
        let mut items = self.lock();
        items.retain(|item| item.strong_count() > 0);
        items.push(Arc::downgrade(item));
    }

    /// Whether nothing has ever been added.
    pub(crate) fn is_unused(&self) -> bool {
        self.lock().is_empty()
    }

    /// Oldest first.
    pub(crate) fn alive(&self) -> Vec<Arc<T>> {
        self.lock().iter().filter_map(Weak::upgrade).collect()
    }

    fn lock(&self) -> MutexGuard<'_, Vec<Weak<T>>> {
        lock(&self.0)
    }
}
