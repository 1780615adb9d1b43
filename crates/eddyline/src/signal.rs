//! Signals, delivered on the current loop like any other event.
//!
//! Every watcher of a signal hears it, on whichever loop it is. When the last one is dropped, the signal does what it
//! did before. Signals that come close together may be reported once.

use std::cell::{Cell, RefCell};
use std::collections::btree_map::{BTreeMap, Entry};
use std::io;
use std::rc::Rc;
use std::sync::Mutex;

use eddyline_driver::sys::fatal_signal::FatalSignal;
use eddyline_driver::sys::net::LocalStream;
use eddyline_driver::sys::signal::{self as sys, SignalGuard, watch_signal};
use eddyline_driver::{Close, Outcome, Socket, Token};

use crate::event_loop::{Core, Source, current};
use crate::sync::lock;

/// A signal, by its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Signal(pub i32);

impl Signal {
    /// `SIGHUP`.
    pub const HANG_UP: Self = Self(sys::SIGHUP);
    /// `SIGINT`, which Ctrl-C sends.
    pub const INTERRUPT: Self = Self(sys::SIGINT);
    /// `SIGKILL`, which can be sent but not watched.
    pub const KILL: Self = Self(sys::SIGKILL);
    /// `SIGTERM`.
    pub const TERMINATE: Self = Self(sys::SIGTERM);
    /// `SIGUSR1`.
    pub const USER_1: Self = Self(sys::SIGUSR1);
    /// `SIGUSR2`.
    pub const USER_2: Self = Self(sys::SIGUSR2);
}

/// Calls `callback` whenever the process gets `signal`, until the returned watcher is dropped.
pub fn watch(signal: Signal, callback: impl FnMut() + 'static) -> io::Result<Watcher> {
    let (guard, socket) = watch_signal(signal.0)?;
    let core = current();
    let callback = RefCell::new(Box::new(callback) as Box<dyn FnMut()>);
    let source = core.sources.insert(|token| Rc::new(Deliveries { token, callback, active: Cell::new(true) }));
    core.sources.keep_loop_alive(source.token, false);
    core.driver().attach(source.token, Socket::Os(socket.into()));
    Ok(Watcher { core, source, _guard: guard })
}

/// Keeps these signals from ending the process, from now on. They can still be watched, and children are not affected.
/// It needs no loop, so `main` can call it first.
pub fn survive(signals: &[Signal]) -> io::Result<()> {
    /// A signal is caught for as long as it has a watcher, even one whose socket nobody reads.
    static CAUGHT: Mutex<BTreeMap<i32, (SignalGuard, LocalStream)>> = Mutex::new(BTreeMap::new());
    let mut caught = lock(&CAUGHT);
    for signal in signals {
        if let Entry::Vacant(entry) = caught.entry(signal.0) {
            entry.insert(watch_signal(signal.0)?);
        }
    }
    Ok(())
}

/// Watches a signal while it exists. It does not keep the loop alive unless asked to.
#[must_use = "the signal is watched only while the watcher exists"]
pub struct Watcher {
    core: Rc<Core>,
    source: Rc<Deliveries>,
    _guard: SignalGuard,
}

crate::opaque_debug!(Watcher);

impl Watcher {
    /// Says whether the watcher keeps the loop running.
    pub fn keep_loop_alive(&self, keep: bool) {
        self.core.sources.keep_loop_alive(self.source.token, keep);
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        if self.source.active.replace(false) {
            self.core.driver().close(self.source.token, Close::Orderly);
        }
    }
}

/// Watches several signals for a future.
#[derive(Debug)]
pub struct Signals {
    received: async_channel::Receiver<Signal>,
    _watchers: Vec<Watcher>,
}

impl Signals {
    /// How many deliveries wait for [`next`](Self::next) before further ones are dropped.
    const MAX_WAITING: usize = 64;

    /// Starts watching at once, so that a signal that comes before the first [`next`](Self::next) is kept.
    pub fn new(signals: &[Signal]) -> io::Result<Self> {
        let (sender, received) = async_channel::bounded(Self::MAX_WAITING);
        let watch_one = |&signal: &Signal| {
            let sender = sender.clone();
            watch(signal, move || _ = sender.try_send(signal))
        };
        Ok(Self { received, _watchers: signals.iter().map(watch_one).collect::<io::Result<_>>()? })
    }

    /// Waits for one of the signals.
    pub async fn next(&mut self) -> Signal {
        match self.received.recv().await {
            Ok(signal) => signal,
            Err(_no_watchers) => std::future::pending().await,
        }
    }
}

/// SIGTERM and SIGINT as a server takes them: the first asks for a drain, and the second ends the process.
pub(crate) enum StopSignals {
    AwaitingFirst(Signals),
    AwaitingSecond { _fatal: Vec<FatalSignal> },
}

impl StopSignals {
    const SIGNALS: [Signal; 2] = [Signal::TERMINATE, Signal::INTERRUPT];

    pub(crate) fn new() -> io::Result<Self> {
        Signals::new(&Self::SIGNALS).map(Self::AwaitingFirst)
    }

    /// Waits for the first signal. Gives `None` if that has come before.
    pub(crate) async fn first(&mut self) -> Option<Signal> {
        let Self::AwaitingFirst(signals) = self else { return None };
        let first = signals.next().await;
        // The watchers have to go first, since a signal that is caught is left alone.
        *self = Self::AwaitingSecond { _fatal: Vec::new() };
        let fatal = Self::SIGNALS.into_iter().filter_map(|signal| FatalSignal::new(signal.0).ok());
        *self = Self::AwaitingSecond { _fatal: fatal.collect() };
        Some(first)
    }
}

struct Deliveries {
    token: Token,
    callback: RefCell<Box<dyn FnMut()>>,
    active: Cell<bool>,
}

impl Source for Deliveries {
    fn complete(&self, _: &Core, outcome: Outcome) {
        if self.active.get() && matches!(outcome, Outcome::Received(_)) {
            self.callback.borrow_mut()();
        }
    }

    fn closed(&self) {
        self.active.set(false);
    }
}
