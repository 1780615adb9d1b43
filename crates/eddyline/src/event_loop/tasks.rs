//! A loop's futures: those that are ready to be polled, and an entry for each that is alive.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::task::Waker;

use async_task::Runnable;
use slab::Slab;

use super::Core;

/// A loop's tasks.
#[derive(Default)]
pub(crate) struct Tasks {
    ready: RefCell<VecDeque<Runnable>>,
    /// An entry for each live task, with its waker once it has had to wait. The loop needs them to drop every future
    /// on its own thread when it ends.
    waiting: RefCell<Slab<Option<Waker>>>,
    keeping_alive: Cell<usize>,
}

impl Tasks {
    #[inline]
    pub(crate) fn ready(&self) -> usize {
        self.ready.borrow().len()
    }

    #[inline]
    pub(crate) fn push(&self, task: Runnable) {
        self.ready.borrow_mut().push_back(task);
    }

    #[inline]
    pub(crate) fn pop(&self) -> Option<Runnable> {
        self.ready.borrow_mut().pop_front()
    }

    pub(crate) fn count(&self) -> usize {
        self.waiting.borrow().len()
    }

    pub(crate) fn keep_alive(&self) -> bool {
        self.keeping_alive.get() > 0
    }

    /// Drops the future of every task that it can reach. Returns whether there were any tasks.
    pub(crate) fn cancel_all(&self, core: &Core) -> bool {
        let any = !self.waiting.borrow().is_empty();
        let wakers: Vec<_> = self.waiting.borrow_mut().iter_mut().filter_map(|(_, waker)| waker.take()).collect();
        wakers.into_iter().for_each(Waker::wake);
        while let Some(task) = self.pop() {
            core.call(|| drop(task));
        }
        any
    }
}

/// A task's entry among its loop's [`Tasks`].
pub(crate) struct Registration {
    pub(crate) core: Rc<Core>,
    key: usize,
    keeps_alive: bool,
    has_waker: bool,
}

impl Registration {
    #[inline]
    pub(crate) fn new(core: Rc<Core>, keeps_alive: bool) -> Self {
        let key = core.tasks.waiting.borrow_mut().insert(None);
        core.tasks.keeping_alive.update(|count| count + usize::from(keeps_alive));
        Self { core, key, keeps_alive, has_waker: false }
    }

    /// Keeps the waker of a task that has to wait. It never changes, so only the first call stores it.
    #[inline]
    pub(crate) fn note_waiting(&mut self, waker: &Waker) {
        if !std::mem::replace(&mut self.has_waker, true) {
            self.core.tasks.waiting.borrow_mut()[self.key] = Some(waker.clone());
        }
    }
}

impl Drop for Registration {
    #[inline]
    fn drop(&mut self) {
        let tasks = &self.core.tasks;
        tasks.keeping_alive.set(tasks.keeping_alive.get() - usize::from(self.keeps_alive));
        let _waker = tasks.waiting.borrow_mut().remove(self.key);
    }
}
