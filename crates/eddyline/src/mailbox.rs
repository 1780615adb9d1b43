//! A typed, bounded queue from any number of threads to one receiver, with one wake-up for a batch.
//!
//! Senders add to a shared *batch*, usually a `Vec`, and the receiver takes the whole of it at once. Each addition has a
//! *weight*: 1 to count messages, or a length to count bytes. The *load* is the weight that has been sent and that the
//! receiver has not finished with, and a mailbox refuses more once its load has reached its capacity.
//!
//! ```
//! use eddyline::{EventLoop, mailbox};
//!
//! let (sender, receiver) = mailbox::bounded::<Vec<u32>>(1000);
//! std::thread::spawn(move || (1..=3).try_for_each(|number| sender.send(number)));
//!
//! let sum = EventLoop::new()?.block_on(async move {
//!     let (mut batch, mut sum) = (Vec::new(), 0);
//!     while let Some(_receipt) = receiver.receive(&mut batch).await {
//!         sum += batch.iter().sum::<u32>();
//!     }
//!     sum
//! })?;
//! assert_eq!(sum, 6);
//! # std::io::Result::Ok(())
//! ```

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Poll, Waker};

use crate::sync::lock;

/// An emptied batch keeps its memory up to this size, so that steady traffic allocates nothing and a burst leaves little.
const MAX_KEPT_BYTES: usize = 64 << 10;

/// Makes a mailbox that refuses messages while its load is `capacity` or more.
pub fn bounded<B: Batch>(capacity: usize) -> (Sender<B>, Receiver<B>) {
    let shared = Arc::new(Shared {
        inner: Mutex::new(Inner { batch: Some(B::default()), weight: 0, waker: None }),
        has_mail: AtomicBool::new(false),
        senders: AtomicUsize::new(1),
        gauge: Arc::new(Gauge { capacity: capacity.into(), ..Gauge::default() }),
    });
    (Sender(shared.clone()), Receiver(shared))
}

/// What senders add to. A type of your own can merge messages, or keep all their bytes in one buffer.
pub trait Batch: Default {
    /// Empties the batch, so that it can be filled again.
    fn clear(&mut self);
}

impl<T> Batch for Vec<T> {
    fn clear(&mut self) {
        self.clear();
        self.shrink_to(MAX_KEPT_BYTES / size_of::<T>().max(1));
    }
}

impl<T> Batch for VecDeque<T> {
    fn clear(&mut self) {
        self.clear();
        self.shrink_to(MAX_KEPT_BYTES / size_of::<T>().max(1));
    }
}

/// Why a mailbox did not take a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SendError {
    /// Its load has reached its capacity.
    #[error("the mailbox is full; await `room` before sending more")]
    Full,
    /// It has been closed, or its receiver dropped.
    #[error("the mailbox is closed")]
    Closed,
}

/// Sends to a mailbox from any thread. What one thread sends keeps its order. The mailbox closes with its last sender.
pub struct Sender<B>(Arc<Shared<B>>);

/// Takes a mailbox's messages. Dropping it closes the mailbox, and drops what waits there.
pub struct Receiver<B>(Arc<Shared<B>>);

/// Keeps a batch's weight in its mailbox's load until it is dropped.
#[derive(Debug)]
pub struct Receipt {
    gauge: Arc<Gauge>,
    weight: usize,
}

crate::opaque_debug!(Sender<B>);
crate::opaque_debug!(Receiver<B>);

struct Shared<B> {
    inner: Mutex<Inner<B>>,
    /// Lets the receiver look for mail without the lock.
    has_mail: AtomicBool,
    senders: AtomicUsize,
    gauge: Arc<Gauge>,
}

struct Inner<B> {
    /// `None` once the receiver has been dropped.
    batch: Option<B>,
    weight: usize,
    waker: Option<Waker>,
}

#[derive(Debug, Default)]
struct Gauge {
    load: AtomicUsize,
    capacity: AtomicUsize,
    /// Set only under the mailbox's lock, so that a message is either refused or there for the receiver to take.
    is_closed: AtomicBool,
    changed: event_listener::Event,
}

impl<T> Sender<Vec<T>> {
    /// Sends one message of weight 1.
    #[inline]
    pub fn send(&self, message: T) -> Result<(), SendError> {
        self.send_with(1, |batch| batch.push(message))
    }
}

impl<B> Sender<B> {
    /// Lets `add` put something of this `weight` in the batch. It runs under the mailbox's lock, so it must be brief.
    #[inline]
    pub fn send_with(&self, weight: usize, add: impl FnOnce(&mut B)) -> Result<(), SendError> {
        let inner = self.0.lock();
        if self.is_closed() {
            Err(SendError::Closed)
        } else if self.is_full() {
            Err(SendError::Full)
        } else {
            self.0.add(inner, weight, add)
        }
    }

    /// Like [`send_with`](Self::send_with), but works until the receiver has been dropped, even if the mailbox is full
    /// or closed. It is for notices that must not be lost and that something else bounds, such as one for each channel.
    #[inline]
    pub fn force_with(&self, weight: usize, add: impl FnOnce(&mut B)) -> Result<(), SendError> {
        self.0.add(self.0.lock(), weight, add)
    }

    /// The weight that has been sent and that the receiver has not finished with.
    #[inline]
    pub fn load(&self) -> usize {
        self.0.gauge.load.load(Ordering::Acquire)
    }

    /// Whether the load has reached the capacity.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.load() >= self.0.gauge.capacity.load(Ordering::Relaxed)
    }

    /// Waits until the mailbox is not full, or fails if it closes first. Any executor can poll it.
    pub async fn room(&self) -> Result<(), SendError> {
        loop {
            let changed = self.0.gauge.changed.listen();
            if self.is_closed() {
                return Err(SendError::Closed);
            }
            if !self.is_full() {
                return Ok(());
            }
            changed.await;
        }
    }

    /// Refuses further messages. The receiver still gets those that were accepted.
    pub fn close(&self) {
        self.0.close();
    }

    /// Whether the mailbox has been closed.
    #[inline]
    pub fn is_closed(&self) -> bool {
        self.0.is_closed()
    }
}

impl<B> Clone for Sender<B> {
    fn clone(&self) -> Self {
        self.0.senders.fetch_add(1, Ordering::Relaxed);
        Self(self.0.clone())
    }
}

impl<B> Drop for Sender<B> {
    fn drop(&mut self) {
        if self.0.senders.fetch_sub(1, Ordering::AcqRel) == 1 {
            self.0.close();
        }
    }
}

impl<B: Batch> Receiver<B> {
    /// Replaces the contents of `batch` with all that waits, or gives `None` if nothing does. The memory of `batch` goes
    /// to the senders, so pass the same one each time.
    #[inline]
    pub fn try_receive(&self, batch: &mut B) -> Option<Receipt> {
        self.has_mail().then(|| self.swap(batch))
    }

    /// Like [`try_receive`](Self::try_receive), but waits for mail. It gives `None` once the mailbox is closed and empty.
    pub async fn receive(&self, batch: &mut B) -> Option<Receipt> {
        poll_fn(|context| {
            if !self.has_mail() {
                self.set_waker(context.waker());
            }
            // Read first: mail that was accepted before the close is then certain to be seen.
            let is_closed = self.is_closed();
            match self.try_receive(batch) {
                None if !is_closed => Poll::Pending,
                receipt => Poll::Ready(receipt),
            }
        })
        .await
    }

    fn swap(&self, batch: &mut B) -> Receipt {
        batch.clear();
        let mut inner = self.0.lock();
        self.0.has_mail.store(false, Ordering::Relaxed);
        std::mem::swap(inner.batch.as_mut().expect("the batch lives as long as the receiver"), batch);
        Receipt { gauge: self.0.gauge.clone(), weight: std::mem::take(&mut inner.weight) }
    }
}

impl<B> Receiver<B> {
    /// Whether something waits.
    #[inline]
    pub fn has_mail(&self) -> bool {
        self.0.has_mail.load(Ordering::Acquire)
    }

    /// Has `waker` woken from now on whenever mail comes to the empty mailbox, and when it closes. A handler gives its
    /// channel's waker, and calls [`try_receive`](Self::try_receive) in `woken`.
    pub fn set_waker(&self, waker: &Waker) {
        let mut inner = self.0.lock();
        if !inner.waker.as_ref().is_some_and(|current| current.will_wake(waker)) {
            let former = inner.waker.replace(waker.clone());
            drop((inner, former));
        }
    }

    /// Changes the load at which the mailbox refuses messages.
    pub fn set_capacity(&self, capacity: usize) {
        if self.0.gauge.capacity.swap(capacity, Ordering::Relaxed) < capacity {
            self.0.gauge.changed.notify(usize::MAX);
        }
    }

    /// See [`Sender::close`].
    pub fn close(&self) {
        self.0.close();
    }

    /// Whether the mailbox has been closed. Mail may still wait in it.
    pub fn is_closed(&self) -> bool {
        self.0.is_closed()
    }
}

impl<B> Drop for Receiver<B> {
    fn drop(&mut self) {
        let mut inner = self.0.lock();
        self.0.gauge.is_closed.store(true, Ordering::Release);
        let receipt = Receipt { gauge: self.0.gauge.clone(), weight: std::mem::take(&mut inner.weight) };
        let remains = (inner.batch.take(), inner.waker.take());
        // The messages' destructors may send to this mailbox, so the lock is released first.
        drop((inner, receipt, remains));
        self.0.gauge.changed.notify(usize::MAX);
    }
}

impl Receipt {
    /// Takes `weight` off the load now, for a receiver that works through a batch in several goes.
    pub fn release(&mut self, weight: usize) {
        let weight = weight.min(self.weight);
        if weight > 0 {
            self.weight -= weight;
            self.gauge.load.fetch_sub(weight, Ordering::AcqRel);
            self.gauge.changed.notify(usize::MAX);
        }
    }
}

impl Drop for Receipt {
    fn drop(&mut self) {
        self.release(self.weight);
    }
}

impl<B> Shared<B> {
    #[inline]
    fn add(
        &self,
        mut inner: MutexGuard<'_, Inner<B>>,
        weight: usize,
        add: impl FnOnce(&mut B),
    ) -> Result<(), SendError> {
        let Some(batch) = &mut inner.batch else {
            // What `add` owns is dropped after the lock, like any refused message.
            drop(inner);
            return Err(SendError::Closed);
        };
        add(batch);
        inner.weight += weight;
        self.gauge.load.fetch_add(weight, Ordering::AcqRel);
        if !self.has_mail.load(Ordering::Relaxed) {
            self.has_mail.store(true, Ordering::Release);
            wake(inner);
        }
        Ok(())
    }

    fn close(&self) {
        let inner = self.lock();
        if !self.gauge.is_closed.swap(true, Ordering::AcqRel) {
            wake(inner);
            self.gauge.changed.notify(usize::MAX);
        }
    }

    #[inline]
    fn is_closed(&self) -> bool {
        self.gauge.is_closed.load(Ordering::Acquire)
    }

    #[inline]
    fn lock(&self) -> MutexGuard<'_, Inner<B>> {
        lock(&self.inner)
    }
}

/// Wakes the receiver after releasing the lock, which it is about to need.
fn wake<B>(inner: MutexGuard<'_, Inner<B>>) {
    let waker = inner.waker.clone();
    drop(inner);
    if let Some(waker) = waker {
        waker.wake();
    }
}
