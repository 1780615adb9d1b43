//! One loop's part of a group: the turn's broadcasts, and each member's place in them.
//!
//! Members help themselves, before each write of their own and at each flush. A task only makes sure that all of them
//! get a flush, and then forgets what they have had.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, VecDeque};
use std::future::poll_fn;
use std::ops::Range;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Poll;
use std::time::Duration;

use async_channel::Receiver;
use bytes::Bytes;
use eddyline_driver::Output;
use slab::Slab;

use super::inbox::{HIGH_WATER_BYTES, Inbox, Note, Pace, Posted, Ticket};
use crate::channel::feed::Feed;
use crate::channel::{ChannelId, Control};
use crate::pipeline::to_shared;
use crate::{Error, event_loop, task, time};

/// The longest that senders are held for members that lag, after each [`HIGH_WATER_BYTES`] of broadcasts.
const PATIENCE: Duration = Duration::from_millis(100);
/// A member lags once it has used one part in this many of its allowance.
const LAG_PARTS: u64 = 8;

/// A send takes the kernel some microseconds, so a round over this many members outlasts a step of one millisecond.
const SEATS_PER_GATHERING_STEP: usize = 250;
const MAX_GATHERING_STEPS: usize = 4;

thread_local! {
    static SHARDS: RefCell<HashMap<*const Inbox, Weak<Shard>>> = RefCell::default();
}

pub(super) struct Shard {
    pub(super) inbox: Arc<Inbox>,
    pace: Arc<Pace>,
    log: RefCell<Log>,
    /// The position up to which every member has been given a flush.
    handed_out: Cell<u64>,
    /// A round is about to begin, so a member has no need to spend a send on part of it.
    is_gathering: Cell<bool>,
    seats: RefCell<Slab<Rc<Seat>>>,
    /// This shard's part of [`Pace::laggards`].
    laggards: Cell<usize>,
}

impl Shard {
    /// The shard behind `inbox`, if it is on this loop.
    pub(super) fn of(inbox: &Arc<Inbox>) -> Option<Rc<Self>> {
        let find = || SHARDS.with_borrow(|shards| shards.get(&Arc::as_ptr(inbox))?.upgrade());
        inbox.event_loop.in_loop().then(find)?
    }

    /// Starts a shard on this loop. It ends with its last seat.
    pub(super) fn start(pace: Arc<Pace>) -> Rc<Self> {
        let (bell, rings) = async_channel::bounded(1);
        let (log, handed_out, is_gathering, seats, laggards) = Default::default();
        let shard =
            Rc::new(Self { inbox: Arc::new(Inbox::new(bell)), pace, log, handed_out, is_gathering, seats, laggards });
        SHARDS.with_borrow_mut(|shards| shards.insert(Arc::as_ptr(&shard.inbox), Rc::downgrade(&shard)));
        task::spawn_background(Rounds(shard.clone()).run(rings));
        shard
    }

    /// Seats a channel at the end of the broadcasts. `on_end` runs when the channel drops the feed.
    pub(super) fn seat(
        self: Rc<Self>,
        control: &Control,
        max_lag_bytes: u64,
        on_end: impl Fn(ChannelId) + 'static,
    ) -> (Arc<Ticket>, Box<dyn Feed>) {
        self.collect();
        let seat = Rc::new(Seat {
            control: control.clone(),
            position: self.log.borrow().end().into(),
            is_listening: true.into(),
            is_subscribed: true.into(),
            notes: RefCell::default(),
            unsent_bytes: 0.into(),
            max_lag_bytes,
        });
        let index = self.seats.borrow_mut().insert(seat.clone());
        self.pace.seats.fetch_add(1, Ordering::Relaxed);
        let (inbox, channel) = (self.inbox.clone(), control.id());
        let ticket = Arc::new(Ticket { inbox, seat: index, channel, is_open: true.into() });
        let feed = Subscription { shard: self, seat, ticket: Arc::downgrade(&ticket), on_end };
        (ticket, Box::new(feed))
    }

    /// Moves the inbox's broadcasts to the log, and its notes to their seats.
    #[inline]
    fn collect(&self) {
        if let Some(mail) = self.inbox.collect() {
            self.log.borrow_mut().append(mail.bytes);
            mail.notes.into_iter().for_each(|posted| self.deal(posted));
        }
    }

    fn deal(&self, Posted { seat, position, note }: Posted) {
        let mut seats = self.seats.borrow_mut();
        let seat = if matches!(note, Note::Release) {
            self.pace.seats.fetch_sub(1, Ordering::Relaxed);
            seats.remove(seat)
        } else {
            seats[seat].clone()
        };
        if seat.is_subscribed.get() {
            seat.notes.borrow_mut().push_back((position, note));
            seat.control.0.mark_dirty();
        }
    }

    /// Whether half of the whole group lags, some of it on this loop.
    fn most_lag(&self) -> bool {
        let here = self.seats.borrow().iter().filter(|(_, seat)| seat.lag() > seat.max_lag_bytes / LAG_PARTS).count();
        let everywhere = self.report_laggards(here);
        here > 0 && 2 * everywhere >= self.pace.seats.load(Ordering::Relaxed)
    }

    /// Returns how many lag on all loops.
    fn report_laggards(&self, here: usize) -> usize {
        let change = here.wrapping_sub(self.laggards.replace(here));
        self.pace.laggards.fetch_add(change, Ordering::Relaxed).wrapping_add(change)
    }
}

/// A shard's task.
struct Rounds(Rc<Shard>);

impl Rounds {
    async fn run(self, rings: Receiver<()>) {
        let (shard, mut paced_at, mut lone_rounds) = (&*self.0, 0, 0_u32);
        while !shard.seats.borrow().is_empty() && rings.recv().await.is_ok() {
            // Where messages come one at a time, waiting for more only adds delay, so it is seldom tried.
            let gained = (lone_rounds < 4 || lone_rounds % 16 == 0) && self.gather().await;
            lone_rounds = if gained { 0 } else { lone_rounds.wrapping_add(1) };
            let mut handed_bytes = self.hand_out().await;
            if shard.handed_out.get() - paced_at >= HIGH_WATER_BYTES as u64 {
                // Members are still served meanwhile. Senders wait, since what they sent stays in the count.
                let deadline = time::recent() + PATIENCE;
                while shard.most_lag() && time::recent() < deadline {
                    time::sleep(Duration::from_millis(1)).await;
                    handed_bytes = self.hand_out().await;
                }
                paced_at = shard.handed_out.get();
            }
            shard.inbox.settle(handed_bytes);
            shard.pace.drained.notify(usize::MAX);
        }
    }

    /// Lets broadcasts gather while they keep coming, for a fraction of the time that a round of sends takes.
    /// Returns whether any came.
    async fn gather(&self) -> bool {
        let shard = &*self.0;
        let latest = || {
            shard.collect();
            shard.log.borrow().end()
        };
        let steps = (shard.seats.borrow().len() / SEATS_PER_GATHERING_STEP).min(MAX_GATHERING_STEPS);
        let (first, mut seen) = (latest(), shard.handed_out.get());
        shard.is_gathering.set(true);
        for _ in 0..steps {
            let end = latest();
            if std::mem::replace(&mut seen, end) == end || !shard.inbox.has_room() {
                break;
            }
            time::sleep(Duration::from_millis(1)).await;
        }
        shard.is_gathering.set(false);
        latest() > first
    }

    /// Has every member take what has been posted. Returns how much of the inbox's count that covers.
    async fn hand_out(&self) -> usize {
        let shard = &*self.0;
        let waiting_bytes = shard.inbox.waiting_bytes();
        shard.collect();
        let end = shard.log.borrow_mut().seal();
        if shard.handed_out.replace(end) < end {
            shard.seats.borrow().iter().for_each(|(_, seat)| seat.control.0.mark_dirty());
        }
        after_flush().await;
        shard.log.borrow_mut().forget_before(end);
        waiting_bytes
    }
}

impl Drop for Rounds {
    fn drop(&mut self) {
        let shard = &*self.0;
        _ = SHARDS.try_with(|shards| shards.borrow_mut().remove(&Arc::as_ptr(&shard.inbox)));
        shard.inbox.close();
        shard.report_laggards(0);
        shard.pace.seats.fetch_sub(shard.seats.take().len(), Ordering::Relaxed);
        shard.pace.drained.notify(usize::MAX);
    }
}

/// An immediate runs after this turn's tasks, so the task that it wakes runs after the next turn's flush.
async fn after_flush() {
    let mut has_waited = false;
    poll_fn(|context| {
        if std::mem::replace(&mut has_waited, true) {
            return Poll::Ready(());
        }
        let waker = context.waker().clone();
        event_loop::immediate(|| waker.wake());
        Poll::Pending
    })
    .await;
}

/// The broadcasts that some member has yet to get.
#[derive(Default)]
struct Log {
    /// Shared bytes, each with the position at which it ends.
    sealed: VecDeque<(u64, Bytes)>,
    /// What follows them. It gathers, so that many small messages become one slice.
    open: Vec<u8>,
    open_start: u64,
}

impl Log {
    fn end(&self) -> u64 {
        self.open_start + self.open.len() as u64
    }

    fn append(&mut self, bytes: Vec<u8>) {
        if self.open.is_empty() {
            self.open = bytes
        } else {
            self.open.extend(bytes)
        }
        if self.open.len() >= Output::MIN_SHARED_BYTES {
            self.seal();
        }
    }

    /// Returns the end.
    fn seal(&mut self) -> u64 {
        self.open_start = self.end();
        if !self.open.is_empty() {
            self.sealed.push_back((self.open_start, std::mem::take(&mut self.open).into()));
        }
        self.open_start
    }

    fn forget_before(&mut self, position: u64) {
        while self.sealed.pop_front_if(|(end, _)| *end <= position).is_some() {}
    }

    /// The start of `range`, as far as it is in one piece; or `None` if that has been forgotten.
    fn first_piece(&self, range: Range<u64>) -> Option<Bytes> {
        let sealed = self.sealed.get(self.sealed.partition_point(|(end, _)| *end <= range.start));
        let (end, len) = sealed.map_or((self.end(), self.open.len()), |(end, bytes)| (*end, bytes.len()));
        let start = end - len as u64;
        let within = range.start.checked_sub(start)? as usize..(range.end.min(end) - start) as usize;
        Some(match sealed {
            Some((_, bytes)) => bytes.slice(within),
            None => to_shared(&self.open[within]),
        })
    }
}

struct Seat {
    control: Control,
    /// How far into the broadcasts the member has got.
    position: Cell<u64>,
    is_listening: Cell<bool>,
    /// The channel still reads the notes.
    is_subscribed: Cell<bool>,
    notes: RefCell<VecDeque<(u64, Note)>>,
    /// An upper bound on the group's part of the channel's backlog.
    unsent_bytes: Cell<u64>,
    max_lag_bytes: u64,
}

impl Seat {
    fn lag(&self) -> u64 {
        self.unsent_bytes.get().min(self.control.backlog())
    }
}

/// A seat as its channel holds it.
struct Subscription<F: Fn(ChannelId)> {
    shard: Rc<Shard>,
    seat: Rc<Seat>,
    ticket: std::sync::Weak<Ticket>,
    on_end: F,
}

impl<F: Fn(ChannelId)> Feed for Subscription<F> {
    fn can_wait(&self) -> bool {
        self.shard.is_gathering.get()
    }

    fn drain(&self, write: &mut dyn FnMut(Bytes)) -> bool {
        let (shard, seat) = (&*self.shard, &*self.seat);
        shard.collect();
        let end = shard.log.borrow().end();
        let has_news = (seat.is_listening.get() && seat.position.get() < end) || !seat.notes.borrow().is_empty();
        if !has_news {
            return true;
        }
        let drop_member = || {
            seat.control.abort(Error::Lagging(seat.max_lag_bytes));
            false
        };
        seat.unsent_bytes.set(seat.lag());
        if seat.lag() > seat.max_lag_bytes {
            return drop_member();
        }
        let mut write = |bytes: Bytes| {
            seat.unsent_bytes.set(seat.unsent_bytes.get() + bytes.len() as u64);
            write(bytes);
        };
        loop {
            let note = seat.notes.borrow_mut().pop_front();
            let until = note.as_ref().map_or(end, |(position, _)| *position);
            while seat.is_listening.get() && seat.position.get() < until {
                let Some(piece) = shard.log.borrow().first_piece(seat.position.get()..until) else {
                    return drop_member();
                };
                seat.position.set(seat.position.get() + piece.len() as u64);
                write(piece);
            }
            match note.map(|(_, note)| note) {
                None => return true,
                Some(Note::Skip(len)) => seat.position.set(until + len),
                Some(Note::Send(bytes)) => write(bytes),
                Some(Note::Leave) => seat.is_listening.set(false),
                Some(Note::Release) => return false,
                Some(Note::Close) => {
                    seat.control.close();
                    return false;
                }
            }
        }
    }
}

impl<F: Fn(ChannelId)> Drop for Subscription<F> {
    fn drop(&mut self) {
        self.seat.is_subscribed.set(false);
        if let Some(ticket) = self.ticket.upgrade() {
            ticket.is_open.store(false, Ordering::Release);
            (self.on_end)(ticket.channel);
        }
    }
}
