//! A body whose bytes are pushed in at one end while they are read at the other.
//!
//! Pushed bytes gather in one buffer, so a run of tiny chunks costs no more memory than their sum.

use std::future::poll_fn;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::task::{Context, Poll, Waker};
use std::{fmt, mem};

use bytes::Bytes;
use eddyline::channel::Reservation;
use eddyline::memory::pool;
use eddyline::sync::lock;
use http::HeaderMap;
use http_body::Frame;

use super::{NextFrame, check_len};
use crate::{Error, Result, half_close};

/// The sender waits while this many bytes are unread.
const HIGH_WATER_BYTES: usize = 64 << 10;
/// The same for bytes from a socket whose reader is waiting for them. It is what a socket can deliver in one turn of the
/// loop, before that reader has run. Pausing the socket in between would only copy the bytes to another buffer first.
const BURST_BYTES: usize = 256 << 10;

/// The writing end of [`Body::channel`](super::Body::channel).
///
/// End the body with [`finish`](Self::finish). A sender that is merely dropped fails the body, so that the peer
/// never takes a part for the whole.
#[derive(Debug)]
pub struct BodySender(Shared);

/// Nobody reads the body any more, usually because the peer has gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Disconnected;

pub(crate) struct Receiver(Shared);

/// Ends a body after what has been pushed, and tells its sender that the reader has gone.
pub(crate) struct EndHandle(Weak<Mutex<State>>);

#[derive(Clone, Debug)]
struct Shared(Arc<Mutex<State>>);

#[derive(Debug, Default)]
struct State {
    unread: Vec<u8>,
    /// For the body of a server's request, the share of the input budget that `unread` has. Once the body has been
    /// taken whole it stays as it is until the sender is dropped, since the handler then holds those bytes.
    reservation: Option<Reservation>,
    /// The most that the reader takes, once it waits for the body whole.
    max_whole_bytes: Option<usize>,
    /// The declared length, less what has been read.
    remaining: Option<u64>,
    /// What follows `unread`, once the sender has said.
    end: Option<Result<Option<Box<HeaderMap>>>>,
    /// The bytes come from a socket, so [`BURST_BYTES`] applies.
    is_received: bool,
    /// The reader has found nothing, and has not come back yet.
    is_awaited: bool,
    /// How much the reader took last, which is a guess at how much will gather next.
    last_taken_bytes: usize,
    wanted: bool,
    abandoned: bool,
    is_endless: bool,
    /// Waiting for the sender is [exempt](half_close::exempt).
    is_exempt: bool,
    reader: Option<Waker>,
    /// The latest caller of [`BodySender::poll_ready`].
    writer: Option<Waker>,
    /// The tasks that wait in the sender's async methods, of which there may be several.
    waiters: Vec<Waker>,
}

pub(super) fn new(len: Option<u64>) -> (BodySender, Receiver) {
    State { remaining: len, ..State::default() }.into_ends()
}

/// A channel for a body that arrives on a socket.
pub(super) fn received(len: Option<u64>, reservation: Option<Reservation>) -> (BodySender, Receiver) {
    State { remaining: len, reservation, is_received: true, ..State::default() }.into_ends()
}

impl BodySender {
    /// Waits until the reader has caught up, then adds `bytes`.
    ///
    /// # Errors
    /// If the body has been dropped.
    pub async fn send(&self, bytes: impl AsRef<[u8]>) -> Result<(), Disconnected> {
        self.wait_until(State::room).await?;
        self.push(bytes.as_ref());
        Ok(())
    }

    /// Ends the body.
    pub fn finish(self) {
        self.end(Ok(None));
    }

    /// Ends the body with trailer fields.
    pub fn finish_with(self, trailers: HeaderMap) {
        self.end(Ok(Some(trailers)));
    }

    /// Fails the body: its reader gets `error` after the bytes sent so far.
    pub fn fail(self, error: Error) {
        self.end(Err(error));
    }

    /// Ready while there is room. With [`push`](Self::push) it is `send` for code that is not a future.
    /// Only the latest caller is woken.
    pub fn poll_ready(&self, context: &mut Context<'_>) -> Poll<Result<(), Disconnected>> {
        let mut state = self.0.lock();
        // Registered even when ready, so that the writer also hears of the first read and of a drop.
        state.writer = Some(context.waker().clone());
        state.room().map_or(Poll::Pending, Poll::Ready)
    }

    /// Adds `bytes` whether or not there is room. They are discarded if the body has been dropped.
    pub fn push(&self, bytes: &[u8]) {
        // Only a body that has a reservation can refuse, and the server feeds those with `try_push`.
        _ = self.try_push(bytes);
    }

    /// Like [`push`](Self::push). If the input budget has no room, the body fails and its memory is freed.
    pub(crate) fn try_push(&self, bytes: &[u8]) -> Result<()> {
        self.try_push_with(bytes.len(), |unread| unread.extend_from_slice(bytes))
    }

    /// Like [`try_push`](Self::try_push), for up to `max_len` bytes that `fill` appends. It is not called if the body
    /// has been dropped.
    pub(crate) fn try_push_with(&self, max_len: usize, fill: impl FnOnce(&mut Vec<u8>)) -> Result<()> {
        let mut state = self.0.lock();
        if state.abandoned {
            return Ok(());
        }
        let expected_bytes = if state.is_awaited && state.unread.is_empty() { state.last_taken_bytes } else { 0 };
        let State { unread, reservation, .. } = &mut *state;
        pool::reserve(unread, max_len.max(expected_bytes));
        fill(unread);
        let counted = reservation.as_mut().map_or(Ok(()), |reservation| reservation.cover(unread));
        if counted.is_err() {
            state.discard_unread();
            state.end = Some(Err(Error::over_budget()));
        }
        wake(state.reader.take(), state);
        counted.map_err(|_| Error::over_budget())
    }

    /// Says whether waiting for this sender is [exempt](half_close::exempt). The reader is woken when it no longer is.
    #[cfg(feature = "compression")]
    pub(crate) fn set_exempt(&self, is_exempt: bool) {
        let mut state = self.0.lock();
        if mem::replace(&mut state.is_exempt, is_exempt) && !is_exempt {
            wake(state.reader.take(), state);
        }
    }

    /// Whether the reader has asked for the body yet.
    pub(crate) fn is_wanted(&self) -> bool {
        self.0.lock().wanted
    }

    /// Whether the reader waits for the body whole.
    pub(crate) fn is_gathered(&self) -> bool {
        self.0.lock().max_whole_bytes.is_some()
    }

    /// Waits until the body has been dropped.
    pub async fn disconnected(&self) {
        self.wait_until(|state| state.abandoned.then_some(())).await;
    }

    async fn wait_until<T>(&self, outcome: impl Fn(&State) -> Option<T>) -> T {
        poll_fn(|context| {
            let mut state = self.0.lock();
            let outcome = outcome(&state);
            if outcome.is_none() && !state.waiters.iter().any(|waiter| waiter.will_wake(context.waker())) {
                state.waiters.push(context.waker().clone());
            }
            outcome.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    pub(crate) fn end(&self, end: Result<Option<HeaderMap>>) {
        let mut state = self.0.lock();
        state.end = Some(end.map(|trailers| trailers.map(Box::new)));
        wake(state.reader.take(), state);
    }
}

impl Drop for BodySender {
    fn drop(&mut self) {
        if self.0.lock().end.is_none() {
            self.end(Err(Error::bad_request("the body was cut short")));
        }
    }
}

impl Receiver {
    pub(super) fn poll_next(&self, context: &mut Context<'_>) -> NextFrame {
        let mut state = self.0.lock();
        let was_held_up = !mem::replace(&mut state.wanted, true) || state.is_full();
        state.is_awaited = false;
        let next = if !state.unread.is_empty() {
            state.release_budget();
            Poll::Ready(Some(Ok(Frame::data(state.take_unread()))))
        } else if let Some(end) = &mut state.end {
            Poll::Ready(mem::replace(end, Ok(None)).transpose().map(|end| end.map(|map| Frame::trailers(*map))))
        } else {
            state.await_sender(context);
            Poll::Pending
        };
        wake_writers_if(was_held_up, state);
        next
    }

    /// Leaves the bytes where they are pushed until all have come, which saves copying them again.
    pub(super) fn poll_whole(&self, max_bytes: usize, context: &mut Context<'_>) -> Poll<Result<Bytes>> {
        let mut state = self.0.lock();
        check_len(state.unread.len() as u64, max_bytes)?;
        if let Some(end) = &mut state.end {
            return Poll::Ready(mem::replace(end, Ok(None)).map(|_| state.take_unread()));
        }
        let was_held_up = !mem::replace(&mut state.wanted, true) || state.is_full();
        state.max_whole_bytes = Some(max_bytes);
        state.await_sender(context);
        wake_writers_if(was_held_up, state);
        Poll::Pending
    }

    pub(super) fn make_endless(&self) {
        self.0.lock().is_endless = true;
    }

    pub(super) fn end_handle(&self) -> Option<EndHandle> {
        self.0.lock().is_endless.then(|| EndHandle(Arc::downgrade(&self.0.0)))
    }

    pub(super) fn remaining(&self) -> Option<u64> {
        self.0.lock().remaining
    }

    pub(super) fn is_finished(&self) -> bool {
        let state = self.0.lock();
        state.unread.is_empty() && matches!(state.end, Some(Ok(None)))
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        let mut state = self.0.lock();
        state.abandoned = true;
        state.discard_unread();
        wake_writers_if(state.end.is_none(), state);
    }
}

impl EndHandle {
    pub(crate) fn end(self) {
        let Some(shared) = self.0.upgrade().map(Shared) else { return };
        let mut state = shared.lock();
        state.abandoned = true;
        state.end.get_or_insert(Ok(None));
        wake(state.reader.take(), state);
        wake_writers_if(true, shared.lock());
    }
}

impl State {
    fn into_ends(self) -> (BodySender, Receiver) {
        let shared = Shared(Arc::new(Mutex::new(self)));
        (BodySender(shared.clone()), Receiver(shared))
    }

    /// `None` while a sender has to wait.
    fn room(&self) -> Option<Result<(), Disconnected>> {
        if self.abandoned { Some(Err(Disconnected)) } else { (!self.is_full()).then_some(Ok(())) }
    }

    fn await_sender(&mut self, context: &Context<'_>) {
        (self.reader, self.is_awaited) = (Some(context.waker().clone()), true);
        if self.is_exempt {
            half_close::exempt();
        }
    }

    fn is_full(&self) -> bool {
        let high_water = if self.is_received && self.is_awaited { BURST_BYTES } else { HIGH_WATER_BYTES };
        self.unread.len() > self.max_whole_bytes.unwrap_or(high_water)
    }

    fn discard_unread(&mut self) {
        if !mem::take(&mut self.unread).is_empty() {
            self.release_budget();
        }
    }

    fn release_budget(&mut self) {
        self.reservation.iter_mut().for_each(|reservation| reservation.force_resize(0));
    }

    fn take_unread(&mut self) -> Bytes {
        self.remaining = self.remaining.map(|remaining| remaining.saturating_sub(self.unread.len() as u64));
        self.last_taken_bytes = self.unread.len().min(BURST_BYTES);
        pool::share(mem::take(&mut self.unread))
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.0)
    }
}

/// Unlocks first, because a waker may run any code.
fn wake(waker: Option<Waker>, state: MutexGuard<'_, State>) {
    drop(state);
    waker.into_iter().for_each(Waker::wake);
}

fn wake_writers_if(has_news: bool, mut state: MutexGuard<'_, State>) {
    if has_news {
        let waiters = mem::take(&mut state.waiters);
        wake(state.writer.take(), state);
        waiters.into_iter().for_each(Waker::wake);
    }
}

impl fmt::Display for Disconnected {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("the body's reader has gone")
    }
}

impl std::error::Error for Disconnected {}
