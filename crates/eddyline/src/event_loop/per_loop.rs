//! State of which each loop has its own copy.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use slab::Slab;

use super::handle::WeakLoopHandle;
use super::{Core, Message, current, try_current};

use crate::sync::lock;

/// A key to a value that each loop has for itself. Threads share the key, while the value stays on its loop, so it
/// need not be `Send` and needs no lock.
///
/// A loop's value is made when that loop first asks for it. It is dropped on the loop, when the loop ends or the last
/// clone of the key has been dropped. For a key in a `static`, wrap it in a [`LazyLock`](std::sync::LazyLock).
///
/// ```
/// use std::cell::Cell;
/// use eddyline::{Pipeline, codec::Lines, event_loop::PerLoop, testing::TestChannel};
///
/// let lines_seen = PerLoop::new(|| Cell::new(0));
/// let channel = TestChannel::new(Pipeline::new().then(Lines::new()).handle(move |_, channel| {
///     let count = lines_seen.get();
///     count.set(count.get() + 1);
///     channel.write(count.get().to_string());
/// }));
/// channel.receive("a\nb\n");
/// assert_eq!(channel.take_output(), b"1\n2\n");
/// ```
pub struct PerLoop<T>(Arc<Keyed<dyn Fn() -> T + Send + Sync>>);

crate::opaque_debug!(PerLoop<T>);

struct Keyed<F: ?Sized> {
    key: Key,
    make: F,
}

impl<T: 'static> PerLoop<T> {
    /// A new key. Each loop that uses it calls `make` once.
    pub fn new(make: impl Fn() -> T + Send + Sync + 'static) -> Self {
        Self(Arc::new(Keyed { key: Key::new(), make }))
    }

    /// The current loop's value.
    ///
    /// # Panics
    /// If no loop is running on this thread.
    #[inline]
    #[track_caller]
    pub fn get(&self) -> Rc<T> {
        self.get_on(&current())
    }

    /// The current loop's value, or `None` if no loop is running on this thread.
    #[inline]
    pub fn try_get(&self) -> Option<Rc<T>> {
        try_current().map(|core| self.get_on(&core))
    }

    #[inline]
    pub(crate) fn get_on(&self, core: &Core) -> Rc<T> {
        match core.locals.get(self.0.key.slot) {
            Some(value) => value.downcast().expect("a slot's id belongs to one key, and so to one type"),
            None => self.make_on(core),
        }
    }

    #[cold]
    fn make_on(&self, core: &Core) -> Rc<T> {
        let value = Rc::new((self.0.make)());
        core.locals.insert(self.0.key.slot, value.clone());
        let mut loops = lock(&self.0.key.loops);
        loops.retain(|handle| handle.upgrade().is_some());
        loops.push(core.handle.downgrade());
        value
    }
}

impl<T: Default + 'static> Default for PerLoop<T> {
    fn default() -> Self {
        Self::new(T::default)
    }
}

impl<T> Clone for PerLoop<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// The indices that live keys have. They are reused, so that each loop's table stays small.
static INDICES: Mutex<Slab<()>> = Mutex::new(Slab::new());

/// A place in every loop's table. The id tells it from an earlier key's value that has not been dropped yet.
#[derive(Clone, Copy)]
struct Slot {
    index: usize,
    id: u64,
}

struct Key {
    slot: Slot,
    /// The loops that have a value.
    loops: Mutex<Vec<WeakLoopHandle>>,
}

impl Key {
    fn new() -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let slot = Slot { index: lock(&INDICES).insert(()), id: NEXT_ID.fetch_add(1, Ordering::Relaxed) };
        Self { slot, loops: Mutex::default() }
    }
}

impl Drop for Key {
    fn drop(&mut self) {
        let slot = self.slot;
        for handle in lock(&self.loops).iter().filter_map(WeakLoopHandle::upgrade) {
            handle.inbox().force(Message::Post(Box::new(move || drop(current().locals.remove(slot)))));
        }
        lock(&INDICES).remove(slot.index);
    }
}

/// One loop's values.
#[derive(Default)]
pub(super) struct Locals {
    table: RefCell<Vec<Option<Local>>>,
    /// The loop is ending. A value that a destructor asks for now is made, but not kept.
    is_closed: Cell<bool>,
}

struct Local {
    id: u64,
    value: Rc<dyn Any>,
}

impl Locals {
    #[inline]
    fn get(&self, slot: Slot) -> Option<Rc<dyn Any>> {
        let table = self.table.borrow();
        table.get(slot.index)?.as_ref().filter(|local| local.id == slot.id).map(|local| local.value.clone())
    }

    fn insert(&self, slot: Slot, value: Rc<dyn Any>) {
        if !self.is_closed.get() {
            let mut table = self.table.borrow_mut();
            let len = table.len().max(slot.index + 1);
            table.resize_with(len, || None);
            let stale = table[slot.index].replace(Local { id: slot.id, value });
            drop((table, stale));
        }
    }

    fn remove(&self, slot: Slot) -> Option<Local> {
        self.table.borrow_mut().get_mut(slot.index)?.take_if(|local| local.id == slot.id)
    }

    /// Drops every value. Returns whether there were any.
    pub(super) fn close(&self, core: &Core) -> bool {
        self.is_closed.set(true);
        let mut any = false;
        while let Some(local) = { self.table.borrow_mut().pop() } {
            any |= local.is_some();
            core.call(|| drop(local));
        }
        any
    }
}
