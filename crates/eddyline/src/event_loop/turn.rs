//! One turn of the loop, phase by phase.

use std::io;
use std::time::{Duration, Instant};

use eddyline_driver::{Completion, Outcome, Token};

use super::{Core, Message, Outlook, Phase, Source};

/// Tasks run between two looks at the clock, which makes this the fewest that a turn runs.
const TASKS_PER_CLOCK_READ: usize = 64;
/// The most time that a turn gives to tasks, unless the I/O ratio is 100.
const MAX_TASK_TIME: Duration = Duration::from_millis(1);

/// A loop that comes to a timer this long after its deadline was held up, and has not been watching its sockets.
const LATE: Duration = Duration::from_millis(2);
/// The most time that a late loop gives to input before it runs its timers.
const MAX_CATCH_UP: Duration = Duration::from_millis(100);

/// When the poll phase may block.
#[derive(Clone, Copy)]
pub(super) enum Wait {
    WhileAlive,
    WhileClosing,
    Never,
}

impl Core {
    pub(super) fn turn(&self, wait: Wait) -> io::Result<()> {
        self.handle.counters().turns.add(1);
        self.timers_phase()?;
        self.sources.deferred.drain(|token| self.serve_source(token, |source| source.resume()));
        self.run_hooks(Phase::Idle);
        self.run_hooks(Phase::Prepare);
        self.flush();
        let io_began = self.poll(wait)?;
        self.run_tasks(io_began);
        self.run_immediates();
        self.run_hooks(Phase::Check);
        self.sources.closed.drain(|token| self.close_source(token));
        self.run_close_callbacks();
        self.run_hooks(Phase::Close);
        Ok(())
    }

    pub(super) fn timers_phase(&self) -> io::Result<()> {
        let now = self.now();
        if now - self.last_timers_phase.replace(now) > LATE
            && let Some(lateness) = self.next_timer().map(|due| now - due).filter(|&lateness| lateness > LATE)
        {
            self.catch_up(now + lateness.min(MAX_CATCH_UP))?;
        }
        self.run_timers();
        Ok(())
    }

    /// Reads the input that arrived while the process was stopped or a callback blocked. Otherwise a timeout would blame
    /// a peer whose answer came in time. One poll reports a bounded amount, so it may take several.
    #[cold]
    fn catch_up(&self, deadline: Instant) -> io::Result<()> {
        loop {
            // Handlers count on a flush between any two polls: without one, a relay's output would pile up unchecked.
            self.flush();
            let completions = self.handle.stats().completions;
            self.poll(Wait::Never)?;
            if self.now() >= deadline || self.handle.stats().completions == completions {
                return Ok(());
            }
        }
    }

    fn flush(&self) {
        self.sources.dirty.drain(|token| {
            self.serve_source(token, |source| source.flush());
            // What was sent at once is freed at once, so that the next channel reuses its memory.
            self.drop_spent();
        });
        self.sources.unflushed_bytes.set(0);
    }

    /// Visits one of a phase's sources, and keeps what they write together within their output budgets.
    #[inline]
    fn serve_source(&self, token: Token, visit: impl FnOnce(&dyn Source)) {
        self.with_source(token, visit);
        if !(self.sources.overfull.is_empty() && self.sources.evicted.is_empty()) {
            self.flush_early();
        }
    }

    #[cold]
    fn flush_early(&self) {
        let flush = |token| self.with_source(token, |source| source.flush());
        self.sources.overfull.drain(flush);
        if !self.sources.evicted.is_empty() {
            self.sources.evicted.drain(flush);
            let _the_next_poll_fails_too = self.driver().finish_closing();
        }
        self.drop_spent();
    }

    /// For a loop that is being dropped: gives the kernel what it takes without waiting, and reads nothing more.
    pub(super) fn send_last_output(&self) {
        self.flush();
        let mut completions = Vec::new();
        let _failure_loses_only_this_output = self.driver().poll(Some(Duration::ZERO), &mut completions);
        for Completion { token, outcome } in completions {
            if matches!(outcome, Outcome::Sent(_)) {
                self.with_source(token, |source| source.complete(self, outcome));
            } else {
                self.call(|| drop(outcome));
            }
        }
    }

    /// Waits, then dispatches what completed. Returns when the wait ended.
    fn poll(&self, wait: Wait) -> io::Result<Instant> {
        let doorbell = self.handle.inbox().doorbell();
        self.drop_spent();
        let next_trim = self.trim_when_due();
        let mut timeout = self.longest_wait(wait).into_iter().chain(next_trim).min();
        if timeout != Some(Duration::ZERO) && !doorbell.may_sleep(|| !self.inbox.is_empty() || self.handle.wants_stop())
        {
            timeout = Some(Duration::ZERO);
        }
        let (began, mut completions) = (self.phase_start.get(), self.completions.take());
        let happened = self.driver().poll(timeout, &mut completions)?;
        doorbell.awake();
        let ended = self.now();

        if happened {
            self.last_event.set(ended);
            self.empty_wakeups.set(0);
        } else if timeout.is_none_or(|timeout| ended - began < timeout) {
            self.note_empty_wakeup();
        } else {
            self.empty_wakeups.set(0);
        }

        self.drop_spent();
        self.handle.counters().completions.add(completions.len() as u64);
        for Completion { token, outcome } in completions.drain(..) {
            match outcome {
                Outcome::Closed => self.sources.closed.push(token),
                outcome => self.serve_source(token, |source| source.complete(self, outcome)),
            }
        }
        self.completions.set(completions);
        Ok(ended)
    }

    fn longest_wait(&self, wait: Wait) -> Option<Duration> {
        let may_block = match wait {
            Wait::WhileAlive => self.is_alive(),
            Wait::WhileClosing => self.unfinished_output.get() > 0,
            Wait::Never => false,
        };
        if !may_block || self.has_work() {
            return Some(Duration::ZERO);
        }
        // Callbacks may have taken long since the timers phase, so the wait needs a fresh reading.
        let next_timer = self.next_timer().map(|deadline| deadline.saturating_duration_since(self.now()));
        let outlook = Outlook { next_timer, quiet_for: self.phase_start.get() - self.last_event.get() };
        next_timer.into_iter().chain(self.options.select_strategy.wait(outlook)).min()
    }

    pub(super) fn has_work(&self) -> bool {
        self.sources.have_work() || self.tasks.ready() > 0 || self.hooks.have_work() || !self.inbox.is_empty()
    }

    #[cold]
    fn note_empty_wakeup(&self) {
        let count = self.empty_wakeups.get().saturating_add(1);
        self.empty_wakeups.set(count);
        if count == self.options.spin_limit {
            self.empty_wakeups.set(0);
            tracing::warn!(count, "the poller keeps waking early with nothing to report; replacing it");
            let rebuilt = self.driver().rebuild();
            match rebuilt {
                Ok(()) => self.handle.counters().rebuilds.add(1),
                Err(error) => tracing::error!(%error, "cannot replace the poller; keeping the old one"),
            }
        }
    }

    /// Runs woken futures and what other threads sent, turn about, within the I/O ratio.
    fn run_tasks(&self, io_began: Instant) {
        let inbox = &self.inbox;
        if self.tasks.ready() == 0 && inbox.is_empty() {
            return;
        }
        let ratio = u32::from(self.options.io_ratio);
        let (mut local, mut remote, deadline) = if ratio == 100 {
            (self.tasks.ready(), self.handle.inbox().len(), None)
        } else {
            let now = self.now();
            (usize::MAX, usize::MAX, Some(now + ((now - io_began) * (100 - ratio) / ratio).min(MAX_TASK_TIME)))
        };

        loop {
            let mut ran = 0;
            while ran < TASKS_PER_CLOCK_READ {
                let before = ran;
                if let Some(task) = take_one(&mut local, || self.tasks.pop()) {
                    self.call(|| _ = task.run());
                    ran += 1;
                }
                if let Some(message) = take_one(&mut remote, || inbox.pop()) {
                    self.call(|| self.receive(message));
                    ran += 1;
                }
                if ran == before {
                    break;
                }
            }
            inbox.release();
            self.handle.counters().tasks.add(ran as u64);
            if ran < TASKS_PER_CLOCK_READ || deadline.is_some_and(|deadline| self.now() >= deadline) {
                return;
            }
        }
    }

    fn receive(&self, message: Message) {
        match message {
            Message::Post(task) => task(),
            Message::Task(task) => _ = task.run(),
            Message::Wake(waker) => waker.deliver(self),
        }
    }

    #[inline]
    pub(crate) fn with_source(&self, token: Token, visit: impl FnOnce(&dyn Source)) {
        if let Some(source) = self.sources.get(token) {
            self.call(move || visit(&*source));
        }
    }

    pub(super) fn close_source(&self, token: Token) {
        if let Some(source) = self.sources.remove(token) {
            self.call(move || source.closed());
        }
    }
}

#[inline]
fn take_one<T>(allowance: &mut usize, pop: impl FnOnce() -> Option<T>) -> Option<T> {
    *allowance = allowance.checked_sub(1)?;
    pop()
}
