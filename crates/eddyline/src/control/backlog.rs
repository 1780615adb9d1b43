//! Accounting for output that the kernel has not taken: water marks, the hard limit and write completion.

use std::time::Instant;

use super::{Control, Due, Facts, OutputState, State, Stops};
use crate::link::Size;
use crate::{Error, task};

/// Output.
impl Control {
    /// Whether more output is welcome: the channel is open and its backlog is within the water marks.
    /// Whoever sees `false` on an open channel gets [`Event::Writability`](crate::Event::Writability) when it drains.
    #[inline]
    pub fn is_writable(&self) -> bool {
        !self.0.facts.any(Facts::UNWRITABLE) && self.is_open()
    }

    /// Waits until [`is_writable`](Self::is_writable), or fails if the channel closes first.
    pub async fn writable(&self) -> Result<(), Error> {
        self.0.wait_until(|| !self.0.facts.any(Facts::UNWRITABLE) || !self.is_open()).await;
        if self.is_open() { Ok(()) } else { Err(self.reason_closed()) }
    }

    /// How many bytes have been written and not yet taken by the kernel.
    #[inline]
    pub fn backlog(&self) -> u64 {
        self.0.backlog.get()
    }

    /// How many bytes the kernel has taken and the peer has not acknowledged, if the system says. It is a system call.
    pub fn unacknowledged_bytes(&self) -> Option<u32> {
        // A Unix socket reports the memory that its unread messages take, which is no count of bytes.
        self.0.peer.as_ip().filter(|_| !self.is_closed())?;
        self.0.driver()?.undelivered_bytes(self.0.token)
    }

    /// Whether the part of the backlog that has left the pipeline is within the high water mark.
    #[inline]
    pub(crate) fn has_room(&self) -> bool {
        self.0.queued_at_socket() <= self.0.high_water.get()
    }

    /// When output last moved, or else when the channel opened.
    pub fn last_sent(&self) -> Instant {
        self.0.last_sent.get()
    }

    /// An account in which a handler counts output that it keeps for later, so that the water marks, the limit and
    /// [`flushed`](Self::flushed) see it.
    pub fn hold(&self) -> Held {
        Held(Account { control: self.clone(), held: Some(Size::default()) })
    }

    /// Waits until the kernel has taken everything written before this call, or fails if that can no longer happen.
    pub fn flushed(&self) -> impl Future<Output = Result<(), Error>> + use<> {
        let control = self.clone();
        let (flushes_before, _) = self.0.extras().full_flushes.get();
        self.0.extras().is_flush_awaited.set(true);
        self.0.mark_dirty();
        async move {
            let state = &*control.0;
            let is_over = || state.output().is_over();
            state.wait_until(|| state.extras().full_flushes.get().0 > flushes_before || is_over()).await;
            let (flushes, written) = state.extras().full_flushes.get();
            let has_left = || flushes > flushes_before && state.sent.get() >= written;
            state.wait_until(|| has_left() || is_over()).await;
            if has_left() || state.output() == OutputState::Finished { Ok(()) } else { Err(control.reason_closed()) }
        }
    }

    /// Calls `callback` with the outcome of [`flushed`](Self::flushed).
    pub fn on_flushed(&self, callback: impl FnOnce(Result<(), Error>) + 'static) {
        let flushed = self.flushed();
        task::spawn(async { callback(flushed.await) });
    }

    pub(crate) fn reason_closed(&self) -> Error {
        self.error().unwrap_or(Error::Closed)
    }

    /// Whether the application may write one more message. A backlog past the hard limit aborts the channel here.
    #[inline]
    pub(crate) fn admit_write(&self) -> bool {
        if self.0.facts.any(Facts::UNWRITABLE) && self.takes_application_writes() {
            self.abort_if_past_limit(self.0.backlog_in_memory());
        }
        self.takes_application_writes()
    }

    #[inline]
    pub(super) fn takes_application_writes(&self) -> bool {
        self.0.output() <= OutputState::Ending
    }

    #[cold]
    pub(crate) fn abort_if_past_limit(&self, backlog_bytes: u64) {
        let limit = self.0.limits().max_backlog_bytes;
        if backlog_bytes > limit {
            self.abort(Error::OutputOverflow(limit));
        }
    }
}

impl State {
    #[inline]
    fn grow_backlog(&self, size: Size) {
        if size.file > 0 {
            self.in_files.set(self.in_files.get() + size.file);
        }
        let backlog = self.backlog.get() + size.total();
        self.backlog.set(backlog);
        if backlog > self.high_water.get() {
            self.become_unwritable();
        }
    }

    /// For bytes that move on within the backlog, where a dip below the low water mark would mean nothing.
    #[inline]
    fn shrink_backlog_quietly(&self, size: Size) {
        self.in_files.set(self.in_files.get() - size.file);
        self.backlog.set(self.backlog.get() - size.total());
    }

    #[inline]
    pub(crate) fn note_sent(&self, size: Size) {
        self.shrink_backlog_quietly(size);
        self.sent.set(self.sent.get() + size.total());
        self.last_sent.set(self.core.phase_start.get());
        self.core.handle.counters().bytes_sent.add(size.total());
        self.check_low_water();
        self.announce_change();
        // Remote handles judge the hard limit by the backlog at the last flush, so a large one is published as it falls.
        if self.facts.any(Facts::UNWRITABLE) && self.extras.get().is_some_and(|extras| extras.remote.get().is_some()) {
            self.mark_dirty();
        }
    }

    /// Ends a flush: lets waiters know how much had been written, if handlers have passed all of it down.
    #[inline]
    pub(crate) fn note_flushed(&self) {
        self.check_low_water();
        if let Some(extras) = self.extras.get().filter(|_| self.held.get() == 0) {
            let ((flushes, written_before), written) =
                (extras.full_flushes.get(), self.sent.get() + self.backlog.get());
            extras.full_flushes.set((flushes + 1, written));
            // Waking a waiter that uses the channel's own waker starts another flush, so only news may wake one.
            if extras.is_flush_awaited.take() || written != written_before {
                self.announce_change();
            }
        }
    }

    #[inline]
    pub(crate) fn queued_at_socket(&self) -> u64 {
        self.backlog.get() - self.held.get()
    }

    #[inline]
    pub(crate) fn backlog_in_memory(&self) -> u64 {
        self.backlog.get() - self.in_files.get()
    }

    #[cold]
    fn become_unwritable(&self) {
        if self.facts.set(Facts::UNWRITABLE) {
            if !self.facts.any(Facts::KEEPS_READING_WHEN_UNWRITABLE) {
                self.stops.set(Stops::BACKLOG);
            }
            self.request(Due::UNWRITABLE);
        }
    }

    #[inline]
    fn check_low_water(&self) {
        if self.facts.any(Facts::UNWRITABLE)
            && self.backlog.get() <= self.limits().low_water_bytes.min(self.high_water.get())
        {
            self.facts.clear(Facts::UNWRITABLE);
            self.lift(Stops::BACKLOG);
            self.request(Due::WRITABLE);
            self.announce_change();
        }
    }
}

/// Adds output to a channel's backlog, on behalf of the socket or of a handler.
#[derive(Debug)]
pub(crate) struct Account {
    pub(crate) control: Control,
    /// How much a handler's account holds. The socket's has `None`, since it holds all the rest of the backlog.
    held: Option<Size>,
}

impl Account {
    pub(crate) fn at_socket(control: Control) -> Self {
        Self { control, held: None }
    }

    #[inline]
    pub(crate) fn add(&mut self, size: Size) {
        let state = &*self.control.0;
        state.grow_backlog(size);
        if let Some(held) = &mut self.held {
            *held += size;
            state.held.set(state.held.get() + size.total());
            state.facts.set(Facts::HELD_MORE);
            state.mark_dirty();
        }
    }
}

/// Output that a handler keeps for later. Dropping the account takes what is left in it off the backlog.
#[derive(Debug)]
pub struct Held(pub(super) Account);

impl Held {
    /// Counts more output as held.
    #[inline]
    pub fn add(&mut self, size: Size) {
        self.0.add(size);
    }

    /// Stops counting output that is about to be passed down, or was dropped.
    ///
    /// # Panics
    /// If that is more than the account holds.
    #[inline]
    pub fn remove(&mut self, size: Size) {
        let (state, mut held) = (&*self.0.control.0, self.size());
        assert!(size.memory <= held.memory && size.file <= held.file, "more was released than is held");
        held -= size;
        self.0.held = Some(held);
        state.held.set(state.held.get() - size.total());
        state.shrink_backlog_quietly(size);
        if size.total() > 0 {
            state.mark_dirty();
        }
    }

    /// How much the account holds.
    #[inline]
    pub fn size(&self) -> Size {
        self.0.held.unwrap_or_default()
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.remove(self.size());
    }
}
