//! Waiting on a descriptor that you or another library read and write.
//!
//! ```
//! use std::io::{Read, Write};
//! use std::os::unix::net::UnixStream;
//!
//! use eddyline::{EventLoop, watch::Watch};
//!
//! let (near, mut far) = UnixStream::pair()?;
//! near.set_nonblocking(true)?;
//! far.write_all(b"ping")?;
//! EventLoop::new()?.block_on(async {
//!     let near = Watch::new(near)?;
//!     let mut bytes = [0; 16];
//!     let len = near.read_with(|mut socket| socket.read(&mut bytes)).await?;
//!     assert_eq!(&bytes[..len], b"ping");
//!     std::io::Result::Ok(())
//! })??;
//! # std::io::Result::Ok(())
//! ```

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io;
use std::os::fd::AsFd;
use std::rc::Rc;
use std::task::{Poll, Waker};

pub use eddyline_driver::Interest;
use eddyline_driver::{Close, Outcome, Token};
use slab::Slab;

use crate::event_loop::{Core, Source, current};
use crate::task::{self, JoinHandle};

/// How many calls in a row may succeed before the caller waits a turn, so that a busy descriptor starves nothing.
const MAX_STREAK: u8 = 32;

/// Watches a descriptor on the current loop. Any number of tasks may wait on it.
///
/// The loop watches a duplicate, so `T` may close its own whenever it likes. Calls on it must not block: making it
/// non-blocking is up to its owner. A watch keeps the loop alive only through the tasks that wait on it.
pub struct Watch<T> {
    io: T,
    core: Rc<Core>,
    state: Rc<State>,
}

crate::opaque_debug!(Watch<T>);

impl<T: AsFd> Watch<T> {
    /// Starts watching. A descriptor that cannot be watched makes the first wait fail.
    pub fn new(io: T) -> io::Result<Self> {
        let (core, duplicate) = (current(), io.as_fd().try_clone_to_owned()?);
        let state = core.sources.insert(|token| {
            Rc::new(State { token, read: Waiters::default(), write: Waiters::default(), failure: RefCell::new(None) })
        });
        core.sources.keep_loop_alive(state.token, false);
        core.driver().watch(state.token, duplicate);
        Ok(Self { io, core, state })
    }
}

impl<T> Watch<T> {
    /// What is being watched.
    pub fn get_ref(&self) -> &T {
        &self.io
    }

    /// Waits until a read would not block. That includes the end of input and an error.
    pub async fn readable(&self) -> io::Result<()> {
        self.ready(Interest::Read).await
    }

    /// Waits until a write would not block.
    pub async fn writable(&self) -> io::Result<()> {
        self.ready(Interest::Write).await
    }

    /// Makes `call`, and again whenever the descriptor is readable, until it gives something other than `WouldBlock`.
    pub async fn read_with<R>(&self, call: impl FnMut(&T) -> io::Result<R>) -> io::Result<R> {
        self.retry(Interest::Read, call).await
    }

    /// Like [`read_with`](Self::read_with), for writing.
    pub async fn write_with<R>(&self, call: impl FnMut(&T) -> io::Result<R>) -> io::Result<R> {
        self.retry(Interest::Write, call).await
    }

    /// Calls `callback` in every turn in which the descriptor is ready, for as long as it returns `true`.
    /// The returned task can be awaited or aborted.
    pub fn on_ready(
        self,
        interest: Interest,
        mut callback: impl FnMut(&T) -> bool + 'static,
    ) -> JoinHandle<io::Result<()>>
    where
        T: 'static,
    {
        task::spawn(async move {
            loop {
                self.ready(interest).await?;
                if !callback(&self.io) {
                    return Ok(());
                }
            }
        })
    }

    async fn retry<R>(&self, interest: Interest, mut call: impl FnMut(&T) -> io::Result<R>) -> io::Result<R> {
        let streak = &self.state.waiters(interest).streak;
        loop {
            if streak.get() >= MAX_STREAK {
                self.ready(interest).await?;
                streak.set(0);
            }
            streak.set(streak.get() + 1);
            match call(&self.io) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => streak.set(MAX_STREAK),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                result => return result,
            }
        }
    }

    async fn ready(&self, interest: Interest) -> io::Result<()> {
        let waiters = self.state.waiters(interest);
        let mut wait = Wait { waiters, reports_before: waiters.reports.get(), key: None };
        poll_fn(|context| {
            if let Some(failure) = &*self.state.failure.borrow() {
                return Poll::Ready(Err(io::Error::new(
                    failure.kind(),
                    format!("cannot watch the descriptor: {failure}"),
                )));
            }
            if wait.is_over() {
                return Poll::Ready(Ok(()));
            }
            if !waiters.has_asked.replace(true) {
                self.core.driver().await_ready(self.state.token, interest);
            }
            let mut wakers = waiters.wakers.borrow_mut();
            match wait.key {
                Some(key) => wakers[key].clone_from(context.waker()),
                None => wait.key = Some(wakers.insert(context.waker().clone())),
            }
            Poll::Pending
        })
        .await
    }
}

impl<T> Drop for Watch<T> {
    fn drop(&mut self) {
        if Rc::strong_count(&self.state) > 1 {
            self.core.driver().close(self.state.token, Close::Orderly);
        }
    }
}

/// Shared by the watch and the loop's table, until the loop is dropped.
struct State {
    token: Token,
    read: Waiters,
    write: Waiters,
    failure: RefCell<Option<io::Error>>,
}

#[derive(Default)]
struct Waiters {
    wakers: RefCell<Slab<Waker>>,
    /// The driver owes a report.
    has_asked: Cell<bool>,
    reports: Cell<u64>,
    streak: Cell<u8>,
}

/// One wait. If it is given up, it leaves nothing behind on a descriptor that stays silent.
struct Wait<'a> {
    waiters: &'a Waiters,
    reports_before: u64,
    /// The place of its waker, until the next report.
    key: Option<usize>,
}

impl Wait<'_> {
    fn is_over(&self) -> bool {
        self.waiters.reports.get() != self.reports_before
    }
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        if let Some(key) = self.key.filter(|_| !self.is_over()) {
            self.waiters.wakers.borrow_mut().remove(key);
        }
    }
}

impl State {
    fn waiters(&self, interest: Interest) -> &Waiters {
        match interest {
            Interest::Read => &self.read,
            Interest::Write => &self.write,
        }
    }

    fn fail(&self, error: io::Error) {
        self.failure.borrow_mut().get_or_insert(error);
        self.read.wake();
        self.write.wake();
    }
}

impl Waiters {
    fn wake(&self) {
        self.reports.set(self.reports.get() + 1);
        self.has_asked.set(false);
        self.wakers.borrow_mut().drain().for_each(Waker::wake);
    }
}

impl Source for State {
    fn complete(&self, _: &Core, outcome: Outcome) {
        match outcome {
            Outcome::Ready(interest) => self.waiters(interest).wake(),
            Outcome::Failed(error) => self.fail(error),
            _ => {}
        }
    }

    fn abandon(&self) {
        self.fail(io::Error::other("its loop has stopped"));
    }
}
