//! Signals, delivered on the current loop like any other event.
//!
//! Every watcher of a signal hears it, on whichever loop it is. When the last one is dropped, the signal does what it
//! did before. Signals that come close together may be reported once.

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;

use eddyline_driver::sys::signal::{self as sys, SignalGuard, watch_signal};
use eddyline_driver::{Close, Outcome, Socket, Token};

use crate::event_loop::{Core, Source, current};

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
