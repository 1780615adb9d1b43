//! A child's end: signals, its timeout, and reaping it.
//!
//! Each child is waited for by its own id, so other code's children are left alone. Until then the id cannot be reused,
//! and since one thread both signals and reaps, a signal cannot go astray.

use std::cell::{Cell, RefCell};
use std::process::{Child, ExitStatus};
use std::rc::Rc;
use std::time::Duration;
use std::{io, thread};

use async_lock::OnceCell;
use eddyline_driver::sys::child::{ExitNotice, kill};

use crate::event_loop::{self, KeepAlive};
use crate::signal::Signal;
use crate::time::{self, Timer};
use crate::watch::Watch;
use crate::{Error, task};

#[derive(Debug)]
pub(super) struct ChildState {
    id: u32,
    /// Until it has been reaped, or handed to a thread for that.
    running: RefCell<Option<Child>>,
    outcome: OnceCell<Result<ExitStatus, Error>>,
    timer: RefCell<Option<Timer>>,
    /// The limit that it was killed for exceeding.
    exceeded: Cell<Option<Duration>>,
    keep_alive: RefCell<Option<KeepAlive>>,
}

impl ChildState {
    /// Takes charge of `child`. If it cannot be watched, it is killed.
    pub(super) fn watch(child: Child) -> io::Result<Rc<Self>> {
        let notice = ExitNotice::new(&child).and_then(Watch::new);
        let state = Rc::new(Self {
            id: child.id(),
            running: RefCell::new(Some(child)),
            outcome: OnceCell::new(),
            timer: RefCell::default(),
            exceeded: Cell::default(),
            keep_alive: RefCell::new(Some(event_loop::keep_alive())),
        });
        let reaper = Reaper(state.clone());
        let notice = notice.inspect_err(|_| _ = state.kill(Signal::KILL))?;
        task::spawn_background(async move {
            let outcome = reaper.reap(notice).await;
            reaper.0.settle(outcome);
        });
        Ok(state)
    }

    pub(super) fn id(&self) -> u32 {
        self.id
    }

    pub(super) fn kill(&self, signal: Signal) -> io::Result<()> {
        self.running.borrow().as_ref().map_or(Ok(()), |child| kill(child, signal.0))
    }

    pub(super) fn set_timeout(self: &Rc<Self>, limit: Duration) {
        if self.running.borrow().is_some() {
            let state = self.clone();
            self.replace_timer(Some(time::after(limit, move || {
                state.exceeded.set(state.kill(Signal::KILL).is_ok().then_some(limit));
            })));
        }
    }

    fn replace_timer(&self, timer: Option<Timer>) {
        timer.iter().for_each(|timer| timer.keep_loop_alive(false));
        if let Some(former) = self.timer.replace(timer) {
            former.cancel();
        }
    }

    pub(super) fn keep_loop_alive(&self, keep: bool) {
        self.keep_alive.replace((keep && self.running.borrow().is_some()).then(event_loop::keep_alive));
    }

    pub(super) async fn exit(self: Rc<Self>) -> io::Result<ExitStatus> {
        Ok(self.outcome.wait().await.clone()?)
    }

    fn settle(&self, outcome: io::Result<ExitStatus>) {
        let outcome = match (outcome, self.exceeded.get()) {
            (Ok(status), Some(limit)) if status.code().is_none() => Err(timed_out(limit)),
            (outcome, _) => outcome,
        };
        self.replace_timer(None);
        _ = self.outcome.set_blocking(outcome.map_err(Error::from));
        // The loop lives on until those who were just woken have run.
        let keep_alive = self.keep_alive.take();
        task::spawn_background(async move { drop(keep_alive) });
    }
}

pub(super) fn timed_out(limit: Duration) -> io::Error {
    io::Error::new(io::ErrorKind::TimedOut, format!("the child was killed after running for {limit:?}"))
}

/// Reaps on the loop, or on a thread of its own if the loop ends first.
struct Reaper(Rc<ChildState>);

impl Reaper {
    async fn reap(&self, notice: Watch<ExitNotice>) -> io::Result<ExitStatus> {
        loop {
            let status = self.0.running.borrow_mut().as_mut().map(Child::try_wait).and_then(Result::transpose);
            if let Some(status) = status {
                self.0.running.take();
                return status;
            }
            notice.readable().await?;
            notice.get_ref().reset();
        }
    }
}

impl Drop for Reaper {
    fn drop(&mut self) {
        self.0.keep_alive.take();
        if let Some(mut child) = self.0.running.take() {
            _ = self.0.outcome.set_blocking(Err(Error::other("the child's loop stopped before it exited")));
            if let Err(error) = thread::Builder::new().name("eddyline-reaper".into()).spawn(move || child.wait()) {
                tracing::warn!(%error, "cannot start a thread to wait for a child");
            }
        }
    }
}
