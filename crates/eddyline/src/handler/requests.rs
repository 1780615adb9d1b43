//! Matching replies to requests.

use std::cell::{Cell, RefCell};
use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::future::poll_fn;
use std::hash::Hash;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use crate::pipeline::{Link, OwnedLink};
use crate::{Application, Channel, Error, Event, Handle, time};

/// Sends requests on a channel, many at a time, and gives each caller its own reply. Clones share the channel.
///
/// Put its [`application`](Self::application) on top of the pipeline. It can serve one connection after another, so
/// callers keep it across a [`Reconnect`](crate::net::Reconnect). A request is never sent twice: when a connection
/// ends, its calls fail.
///
/// ```no_run
/// use eddyline::{Client, Pipeline, codec::Lines, handler::Requests};
///
/// # async fn ask() -> Result<(), eddyline::Error> {
/// let requests = Requests::in_order();
/// let pipeline = Pipeline::new().then(Lines::new()).finish(requests.application(|_, _| {}));
/// Client::new().connect("127.0.0.1:7000", pipeline).await?;
/// let (first, second) = (requests.call("one"), requests.call("two"));
/// println!("{} {}", first.await?, second.await?);
/// # Ok(())
/// # }
/// ```
pub struct Requests<L: OwnedLink, K = ()> {
    shared: Rc<Shared<L, K>>,
    timeout: Duration,
    max_pending: usize,
}

crate::opaque_debug!(Requests<L: OwnedLink, K>);

/// Why a call has no reply.
#[derive(Clone, Debug, thiserror::Error)]
pub enum CallError {
    /// There is no open channel. The request was not sent.
    #[error("the request was not sent, because there is no open connection")]
    NotConnected,
    /// As many calls wait as [`Requests::max_pending`] allows. The request was not sent.
    #[error("{0} requests already wait for their replies; make fewer at once, or raise `max_pending`")]
    TooMany(usize),
    /// More output waits than the channel's `max_backlog_bytes`. The request was not sent.
    #[error("more than {0} bytes of requests wait to be sent; make fewer at once, or raise `max_backlog_bytes`")]
    Full(u64),
    /// Another call with the same key is waiting. The request was not sent.
    #[error("another request with the same key waits for its reply")]
    DuplicateKey,
    /// The time ran out. The peer may still act on the request.
    #[error("no reply came within {0:?}")]
    TimedOut(Duration),
    /// The connection ended first. The peer may have acted on the request.
    #[error("the connection ended before the reply: {0}")]
    Lost(Error),
}

impl From<CallError> for Error {
    fn from(error: CallError) -> Self {
        Self::other(error)
    }
}

/// How to get the key of a request, and of a reply.
type Keys<L, K> = (Box<dyn Fn(&<L as Link>::Write<'static>) -> K>, Box<dyn Fn(&<L as Link>::Read<'_>) -> Option<K>>);

struct Shared<L: OwnedLink, K> {
    /// `None` matches by order.
    keys: Option<Keys<L, K>>,
    /// The newest channel.
    line: RefCell<Option<Rc<Line<L, K>>>>,
}

/// One channel and its waiting calls, in one of the two collections.
struct Line<L: OwnedLink, K> {
    handle: Handle<L>,
    has_ended: Cell<bool>,
    in_order: RefCell<VecDeque<Rc<Slot<L::Owned>>>>,
    by_key: RefCell<HashMap<K, Rc<Slot<L::Owned>>>>,
}

impl<L: OwnedLink> Requests<L> {
    /// For a peer that answers every request, in order. The reply to a call that gave up is dropped when it comes.
    pub fn in_order() -> Self {
        Self::new(None)
    }
}

impl<L: OwnedLink, K: Hash + Eq + Clone + 'static> Requests<L, K> {
    /// For a peer that repeats a request's key in its reply. `of_reply` gives `None` for messages that are no replies.
    pub fn by_key(
        of_request: impl Fn(&L::Write<'static>) -> K + 'static,
        of_reply: impl Fn(&L::Read<'_>) -> Option<K> + 'static,
    ) -> Self {
        Self::new(Some((Box::new(of_request), Box::new(of_reply))))
    }

    fn new(keys: Option<Keys<L, K>>) -> Self {
        let shared = Rc::new(Shared { keys, line: RefCell::default() });
        Self { shared, timeout: Duration::from_secs(30), max_pending: 65_536 }
    }

    /// How long a call waits for its reply. 30 s by default. Set it on a clone to change it for some calls only.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// How many requests may be unanswered. 65,536 by default.
    pub fn max_pending(mut self, count: usize) -> Self {
        self.max_pending = count;
        self
    }

    /// The top of a pipeline, whose channel takes the calls once it has opened. `unmatched` gets the messages that no
    /// call waits for: the peer's own, and with keys, replies that came too late.
    pub fn application<F>(&self, unmatched: F) -> impl Application<L> + use<L, K, F>
    where
        F: FnMut(L::Read<'_>, &mut Channel<'_, L>) + 'static,
    {
        Matcher { shared: self.shared.clone(), line: None, unmatched }
    }

    /// Sends `request` at once. The future gives the reply; dropping it gives up the wait.
    pub fn call<M: Into<L::Write<'static>>>(
        &self,
        request: M,
    ) -> impl Future<Output = Result<L::Owned, CallError>> + use<L, K, M> {
        let limit = self.timeout;
        let sent = self.send(request.into()).map(|call| time::timeout(limit, poll_fn(move |task| call.poll(task))));
        async move { sent?.await.unwrap_or(Err(CallError::TimedOut(limit))) }
    }

    fn send(&self, request: L::Write<'static>) -> Result<Call<L, K>, CallError> {
        let line = self.shared.line.borrow().clone();
        let line = line.filter(|line| line.handle.is_open() && !line.has_ended.get()).ok_or(CallError::NotConnected)?;
        if line.in_order.borrow().len() + line.by_key.borrow().len() >= self.max_pending {
            return Err(CallError::TooMany(self.max_pending));
        }
        // The write would reset the channel, and so fail every other call too.
        let max_backlog = line.handle.limits().max_backlog_bytes;
        if line.handle.backlog() > max_backlog {
            return Err(CallError::Full(max_backlog));
        }
        let slot = Rc::new(Slot { outcome: Cell::new(None), waker: Cell::new(None) });
        let key = self.shared.keys.as_ref().map(|(of_request, _)| of_request(&request));
        match &key {
            None => line.in_order.borrow_mut().push_back(slot.clone()),
            Some(key) => match line.by_key.borrow_mut().entry(key.clone()) {
                Entry::Vacant(entry) => _ = entry.insert(slot.clone()),
                Entry::Occupied(_) => return Err(CallError::DuplicateKey),
            },
        }
        let call = Call { line, key, slot };
        call.line.handle.write(request).map_err(|error| CallError::Lost(error.into()))?;
        Ok(call)
    }
}

impl<L: OwnedLink, K> Clone for Requests<L, K> {
    fn clone(&self) -> Self {
        Self { shared: self.shared.clone(), ..*self }
    }
}

struct Slot<T> {
    outcome: Cell<Option<Result<T, CallError>>>,
    waker: Cell<Option<Waker>>,
}

impl<T> Slot<T> {
    fn fill(&self, outcome: Result<T, CallError>) {
        self.outcome.set(Some(outcome));
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }
}

/// A request that has been sent.
struct Call<L: OwnedLink, K: Hash + Eq> {
    line: Rc<Line<L, K>>,
    key: Option<K>,
    slot: Rc<Slot<L::Owned>>,
}

impl<L: OwnedLink, K: Hash + Eq> Call<L, K> {
    fn poll(&self, task: &Context<'_>) -> Poll<Result<L::Owned, CallError>> {
        self.slot.outcome.take().map(Poll::Ready).unwrap_or_else(|| {
            self.slot.waker.set(Some(task.waker().clone()));
            Poll::Pending
        })
    }
}

impl<L: OwnedLink, K: Hash + Eq> Drop for Call<L, K> {
    /// Frees the key of a call that is still in the table. One without a key keeps its place, to take its late reply.
    fn drop(&mut self) {
        self.slot.waker.take();
        if let Some(key) = self.key.as_ref().filter(|_| Rc::strong_count(&self.slot) > 1) {
            self.line.by_key.borrow_mut().remove(key);
        }
    }
}

struct Matcher<L: OwnedLink, K, F> {
    shared: Rc<Shared<L, K>>,
    line: Option<Rc<Line<L, K>>>,
    unmatched: F,
}

impl<L: OwnedLink, K, F> Matcher<L, K, F> {
    /// Fails the waiting calls, and refuses new ones.
    fn end(&mut self, cause: Option<Error>) {
        let Some(line) = self.line.take() else { return };
        line.has_ended.set(true);
        let error = CallError::Lost(cause.or_else(|| line.handle.error()).unwrap_or(Error::Closed));
        let waiting = line.in_order.take().into_iter().chain(line.by_key.take().into_values());
        waiting.for_each(|slot| slot.fill(Err(error.clone())));
    }
}

impl<L, K, F> Application<L> for Matcher<L, K, F>
where
    L: OwnedLink,
    K: Hash + Eq + 'static,
    F: FnMut(L::Read<'_>, &mut Channel<'_, L>) + 'static,
{
    fn opened(&mut self, channel: &mut Channel<'_, L>) {
        let (has_ended, in_order, by_key) = Default::default();
        self.line = Some(Rc::new(Line { handle: channel.handle(), has_ended, in_order, by_key }));
        self.shared.line.replace(self.line.clone());
    }

    fn read(&mut self, message: L::Read<'_>, channel: &mut Channel<'_, L>) {
        let slot = self.line.as_ref().and_then(|line| match &self.shared.keys {
            Some((_, of_reply)) => of_reply(&message).and_then(|key| line.by_key.borrow_mut().remove(&key)),
            None => line.in_order.borrow_mut().pop_front(),
        });
        match slot {
            Some(slot) => slot.fill(Ok(L::own(message))),
            None => (self.unmatched)(message, channel),
        }
    }

    fn event(&mut self, event: Event, channel: &mut Channel<'_, L>) {
        match &event {
            Event::EndOfInput => self.end(None),
            Event::Error(error) => self.end(Some(error.clone())),
            _ => {}
        }
        channel.pass(event);
    }
}

impl<L: OwnedLink, K, F> Drop for Matcher<L, K, F> {
    fn drop(&mut self) {
        self.end(None);
    }
}
