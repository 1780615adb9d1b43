//! The loop's table of things that own a driver token: channels, listeners, signal watchers.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Wake, Waker};

use eddyline_driver::{Outcome, Token};
use slab::Slab;

use super::{Core, LoopHandle, Message, TimerKey, try_current};

/// An output budget learns of a backlog when its channel is flushed. Once handlers have written this much in one turn,
/// channels that write more are flushed at once, so that a crowd cannot get far past the budget.
const MAX_UNFLUSHED_BYTES: u64 = 8 << 20;

/// Owns one token. A token is reused once its source has closed, so any call but `complete` may be spurious.
pub(crate) trait Source: Any {
    /// Poll phase: the driver finished something. [`Outcome::Closed`] comes as `closed` instead.
    fn complete(&self, core: &Core, outcome: Outcome);
    /// Timers phase: a timer set for this source is due.
    fn timer(&self, _key: TimerKey) {}
    /// Its waker was used. This may come during another callback, so it must only take note.
    fn wake(&self) {}
    /// Pending phase: it asked for this with [`Sources::defer`].
    fn resume(&self) {}
    /// Flush phase, or earlier for an output budget's sake: it asked for this with [`Sources::mark_dirty`].
    fn flush(&self) {}
    /// The loop is being dropped; `closed` follows.
    fn abandon(&self) {}
    /// Close phase: the source has left the table.
    fn closed(&self) {}
}

struct Entry {
    source: Rc<dyn Source>,
    keeps_alive: bool,
}

#[derive(Default)]
pub(crate) struct Sources {
    table: RefCell<Slab<Entry>>,
    keeping_alive: Cell<usize>,
    pub(super) deferred: TokenList,
    pub(super) dirty: TokenList,
    pub(super) closed: TokenList,
    /// Channels that wrote past [`MAX_UNFLUSHED_BYTES`]. They are flushed before the flush phase.
    pub(super) overfull: TokenList,
    /// Channels that an output budget has aborted. They are closed early, which frees their output.
    pub(super) evicted: TokenList,
    /// What [`note_budgeted_output`](Self::note_budgeted_output) has counted since the last flush phase.
    pub(super) unflushed_bytes: Cell<u64>,
}

impl Sources {
    /// Adds the source that `make` builds for its token. `make` may not use the table.
    pub(crate) fn insert<S: Source>(&self, make: impl FnOnce(Token) -> Rc<S>) -> Rc<S> {
        let mut table = self.table.borrow_mut();
        let entry = table.vacant_entry();
        let source = make(Token(entry.key() as u32));
        entry.insert(Entry { source: source.clone(), keeps_alive: true });
        self.keeping_alive.set(self.keeping_alive.get() + 1);
        source
    }

    /// Passes a token on, as a connection attempt does to its channel.
    pub(crate) fn replace(&self, token: Token, source: Rc<dyn Source>) {
        let _former = std::mem::replace(&mut self.table.borrow_mut()[token.0 as usize].source, source);
    }

    #[inline]
    pub(crate) fn get(&self, token: Token) -> Option<Rc<dyn Source>> {
        self.table.borrow().get(token.0 as usize).map(|entry| entry.source.clone())
    }

    pub(crate) fn keep_loop_alive(&self, token: Token, keep: bool) {
        if let Some(entry) = self.table.borrow_mut().get_mut(token.0 as usize) {
            let was = std::mem::replace(&mut entry.keeps_alive, keep);
            self.keeping_alive.set(self.keeping_alive.get() + usize::from(keep) - usize::from(was));
        }
    }

    /// Asks for [`Source::resume`] in the next pending phase.
    #[inline]
    pub(crate) fn defer(&self, token: Token) {
        self.deferred.push(token);
    }

    /// Asks for [`Source::flush`] in the next flush phase.
    #[inline]
    pub(crate) fn mark_dirty(&self, token: Token) {
        self.dirty.push(token);
    }

    /// Counts what a channel with an output budget has just written. Past a limit, the channel is flushed early.
    pub(crate) fn note_budgeted_output(&self, token: Token, bytes: u64) {
        self.unflushed_bytes.update(|total| total + bytes);
        if self.unflushed_bytes.get() > MAX_UNFLUSHED_BYTES {
            self.overfull.push(token);
        }
    }

    /// For a channel that an output budget has aborted: its output is freed before any other channel writes more.
    pub(crate) fn mark_evicted(&self, token: Token) {
        self.evicted.push(token);
    }

    /// For a source that the driver does not know: it is closed in the next close phase.
    pub(crate) fn mark_closed(&self, token: Token) {
        self.closed.push(token);
    }

    pub(super) fn remove(&self, token: Token) -> Option<Rc<dyn Source>> {
        self.keep_loop_alive(token, false);
        self.table.borrow_mut().try_remove(token.0 as usize).map(|entry| entry.source)
    }

    pub(super) fn len(&self) -> usize {
        self.table.borrow().len()
    }

    pub(crate) fn tokens(&self) -> Vec<Token> {
        self.table.borrow().iter().map(|(key, _)| Token(key as u32)).collect()
    }

    pub(super) fn keep_alive(&self) -> bool {
        self.keeping_alive.get() > 0
    }

    pub(super) fn have_work(&self) -> bool {
        !(self.deferred.is_empty() && self.dirty.is_empty() && self.closed.is_empty())
    }
}

/// The tokens that wait for one phase. Two vectors take turns, so that a phase allocates nothing.
#[derive(Default)]
pub(super) struct TokenList {
    waiting: RefCell<Vec<Token>>,
    spare: Cell<Vec<Token>>,
}

impl TokenList {
    #[inline]
    pub(super) fn push(&self, token: Token) {
        self.waiting.borrow_mut().push(token);
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.waiting.borrow().is_empty()
    }

    /// Visits those that wait now. One that is added meanwhile waits for the next turn.
    pub(super) fn drain(&self, visit: impl FnMut(Token)) {
        if !self.is_empty() {
            let mut tokens = self.waiting.replace(self.spare.take());
            tokens.drain(..).for_each(visit);
            self.spare.set(tokens);
        }
    }
}

/// Calls [`Source::wake`] from any thread.
pub(crate) struct SourceWaker {
    handle: LoopHandle,
    token: Token,
    queued: AtomicBool,
}

impl SourceWaker {
    pub(super) fn deliver(&self, core: &Core) {
        self.queued.swap(false, Ordering::AcqRel);
        self.wake_here(core);
    }

    fn wake_here(&self, core: &Core) {
        if let Some(source) = core.sources.get(self.token) {
            source.wake();
        }
    }
}

impl Wake for SourceWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        match try_current() {
            Some(core) if core.handle == self.handle => self.wake_here(&core),
            _ if self.handle.is_stopped() || self.queued.swap(true, Ordering::AcqRel) => {}
            _ => self.handle.inbox().force(Message::Wake(self.clone())),
        }
    }
}

impl Core {
    pub(crate) fn source_waker(&self, token: Token) -> Waker {
        Arc::new(SourceWaker { handle: self.handle.clone(), token, queued: AtomicBool::new(false) }).into()
    }
}
