//! A shard is one loop's part of a group: the turn's broadcasts, and each member's place in them.
//!
//! Each member takes the pending broadcasts itself, before its own next write and at each flush, which keeps their
//! order. The shard's task only makes sure that every member gets a flush, and then forgets what all of them have had.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use slab::Slab;

use super::log::Log;
use super::mail::{Addressed, HIGH_WATER_BYTES, Mail, MemberAddress, Note, Pace, ShardAddress};
use crate::control::{ChannelId, Control, Feed};
use crate::mailbox::{Receipt, Receiver};
use crate::{Error, event_loop, task, time};

/// The longest that senders are held for members that lag, after each [`HIGH_WATER_BYTES`] of broadcasts.
const MAX_WAIT_FOR_LAGGING: Duration = Duration::from_millis(100);
/// A member lags once it has used one part in this many of its allowance.
const LAG_PARTS: u64 = 8;

/// A send takes the kernel some microseconds, so a round over this many members outlasts a step of one millisecond.
const MEMBERS_PER_GATHERING_STEP: usize = 250;
const MAX_GATHERING_STEPS: usize = 4;

pub(super) struct Shard {
    pub(super) address: ShardAddress,
    mailbox: Receiver<Mail>,
    pace: Arc<Pace>,
    log: RefCell<Log>,
    /// Collected mail stays in the mailbox's load, and so holds senders back, until a round has handed it out.
    receipts: RefCell<Vec<Receipt>>,
    /// The position up to which every member has been given a flush.
    handed_out: Cell<u64>,
    /// A round is about to begin, so a member has no need to spend a send on part of it.
    is_gathering: Cell<bool>,
    cursors: RefCell<Slab<Rc<Cursor>>>,
    /// This shard's part of [`Pace::lagging_members`].
    lagging: Cell<usize>,
}

impl Shard {
    /// Starts a shard on this loop. It ends with its last member.
    pub(super) fn start(pace: Arc<Pace>) -> Rc<Self> {
        let (address, mailbox) = ShardAddress::open(event_loop::handle().id());
        let (log, receipts, handed_out, is_gathering, cursors, lagging) = Default::default();
        let shard = Rc::new(Self { address, mailbox, pace, log, receipts, handed_out, is_gathering, cursors, lagging });
        task::spawn_background(Rounds(shard.clone()).run());
        shard
    }

    /// Adds a channel, which gets the broadcasts from now on. `on_end` runs when the channel drops the feed.
    pub(super) fn add(
        self: Rc<Self>,
        control: &Control,
        max_lag_bytes: u64,
        on_end: impl Fn(ChannelId) + 'static,
    ) -> (Arc<MemberAddress>, Box<dyn Feed>) {
        self.collect();
        let cursor = Rc::new(Cursor {
            control: control.clone(),
            position: self.log.borrow().end().into(),
            is_listening: true.into(),
            is_subscribed: true.into(),
            notes: RefCell::default(),
            unsent_bytes: 0.into(),
            max_lag_bytes,
        });
        let index = self.cursors.borrow_mut().insert(cursor.clone());
        self.pace.members.fetch_add(1, Ordering::Relaxed);
        let (shard, control) = (self.address.clone(), control.remote_control());
        let member = Arc::new(MemberAddress { shard, index, control, is_open: true.into() });
        let feed = Subscription { shard: self, cursor, member: Arc::downgrade(&member), on_end };
        (member, Box::new(feed))
    }

    /// Moves the mailbox's broadcasts to the log, and its notes to their members.
    #[inline]
    fn collect(&self) {
        let mut mail = Mail::default();
        if let Some(receipt) = self.mailbox.try_receive(&mut mail) {
            let start = self.log.borrow().end();
            self.log.borrow_mut().append(mail.bytes);
            for Addressed { index, offset, note } in mail.notes {
                self.deliver(index, start + offset as u64, note);
            }
            self.receipts.borrow_mut().push(receipt);
        }
    }

    /// Waits until something has been sent that no round has covered, whether or not a member has collected it.
    async fn has_work(&self) {
        poll_fn(|context| {
            self.mailbox.set_waker(context.waker());
            if self.address.waiting_bytes() > 0 { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }

    fn deliver(&self, index: usize, position: u64, note: Note) {
        let mut cursors = self.cursors.borrow_mut();
        let cursor = if matches!(note, Note::Release) {
            self.pace.members.fetch_sub(1, Ordering::Relaxed);
            cursors.remove(index)
        } else {
            cursors[index].clone()
        };
        if cursor.is_subscribed.get() {
            cursor.notes.borrow_mut().push_back((position, note));
            cursor.control.0.mark_dirty();
        }
    }

    /// Whether half of the whole group lags, some of it on this loop.
    fn most_lag(&self) -> bool {
        let here =
            self.cursors.borrow().iter().filter(|(_, cursor)| cursor.lag() > cursor.max_lag_bytes / LAG_PARTS).count();
        let everywhere = self.report_lagging(here);
        here > 0 && 2 * everywhere >= self.pace.members.load(Ordering::Relaxed)
    }

    /// Returns how many lag on all loops.
    fn report_lagging(&self, here: usize) -> usize {
        let change = here.wrapping_sub(self.lagging.replace(here));
        self.pace.lagging_members.fetch_add(change, Ordering::Relaxed).wrapping_add(change)
    }
}

/// A shard's task. In each round it has every member flushed, and then lets senders go on.
struct Rounds(Rc<Shard>);

impl Rounds {
    async fn run(self) {
        let (shard, mut paced_at, mut lone_rounds) = (&*self.0, 0, 0_u32);
        while !shard.cursors.borrow().is_empty() {
            shard.has_work().await;
            // Where messages come one at a time, waiting for more only adds delay, so it is seldom tried.
            let gained = (lone_rounds < 4 || lone_rounds % 16 == 0) && self.gather().await;
            lone_rounds = if gained { 0 } else { lone_rounds.wrapping_add(1) };
            let mut receipts = self.hand_out().await;
            if shard.handed_out.get() - paced_at >= HIGH_WATER_BYTES as u64 {
                // Members are still served meanwhile. Senders wait, since what they sent stays in the count.
                let deadline = time::recent() + MAX_WAIT_FOR_LAGGING;
                while shard.most_lag() && time::recent() < deadline {
                    time::sleep(Duration::from_millis(1)).await;
                    receipts.extend(self.hand_out().await);
                }
                paced_at = shard.handed_out.get();
            }
            drop(receipts);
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
        let steps = (shard.cursors.borrow().len() / MEMBERS_PER_GATHERING_STEP).min(MAX_GATHERING_STEPS);
        let (first, mut seen) = (latest(), shard.handed_out.get());
        shard.is_gathering.set(true);
        for _ in 0..steps {
            let end = latest();
            if std::mem::replace(&mut seen, end) == end || !shard.address.has_room() {
                break;
            }
            time::sleep(Duration::from_millis(1)).await;
        }
        shard.is_gathering.set(false);
        latest() > first
    }

    /// Has every member take what has been posted. Returns the receipts for it.
    async fn hand_out(&self) -> Vec<Receipt> {
        let shard = &*self.0;
        shard.collect();
        let receipts = shard.receipts.take();
        let end = shard.log.borrow_mut().seal();
        if shard.handed_out.replace(end) < end {
            shard.cursors.borrow().iter().for_each(|(_, cursor)| cursor.control.0.mark_dirty());
        }
        after_flush().await;
        shard.log.borrow_mut().forget_before(end);
        receipts
    }
}

impl Drop for Rounds {
    fn drop(&mut self) {
        let shard = &*self.0;
        shard.mailbox.close();
        shard.report_lagging(0);
        shard.pace.members.fetch_sub(shard.cursors.take().len(), Ordering::Relaxed);
        shard.pace.drained.notify(usize::MAX);
    }
}

/// An immediate runs after this turn's tasks, so the task that it wakes runs after the next turn's flush.
async fn after_flush() {
    // New mail wakes this task too, so a wake-up alone does not show that the immediate has run.
    let has_run = Rc::new(Cell::new(false));
    let mut flag = Some(has_run.clone());
    poll_fn(|context| {
        if let Some(flag) = flag.take() {
            let waker = context.waker().clone();
            event_loop::immediate(move || {
                flag.set(true);
                waker.wake();
            });
        }
        if has_run.get() { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
}

/// One member's place in the broadcasts.
struct Cursor {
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

impl Cursor {
    fn lag(&self) -> u64 {
        self.unsent_bytes.get().min(self.control.backlog())
    }
}

/// A member's cursor as its channel holds it.
struct Subscription<F: Fn(ChannelId)> {
    shard: Rc<Shard>,
    cursor: Rc<Cursor>,
    member: std::sync::Weak<MemberAddress>,
    on_end: F,
}

impl<F: Fn(ChannelId)> Feed for Subscription<F> {
    fn can_wait(&self) -> bool {
        self.shard.is_gathering.get()
    }

    fn drain(&self, write: &mut dyn FnMut(Bytes)) -> bool {
        let (shard, cursor) = (&*self.shard, &*self.cursor);
        shard.collect();
        let end = shard.log.borrow().end();
        let has_news = (cursor.is_listening.get() && cursor.position.get() < end) || !cursor.notes.borrow().is_empty();
        if !has_news {
            return true;
        }
        let drop_member = || {
            cursor.control.abort(Error::Lagging(cursor.max_lag_bytes));
            false
        };
        cursor.unsent_bytes.set(cursor.lag());
        if cursor.lag() > cursor.max_lag_bytes {
            return drop_member();
        }
        let mut write = |bytes: Bytes| {
            cursor.unsent_bytes.set(cursor.unsent_bytes.get() + bytes.len() as u64);
            write(bytes);
        };
        loop {
            let note = cursor.notes.borrow_mut().pop_front();
            let until = note.as_ref().map_or(end, |(position, _)| *position);
            while cursor.is_listening.get() && cursor.position.get() < until {
                let Some(piece) = shard.log.borrow().first_piece(cursor.position.get()..until) else {
                    return drop_member();
                };
                cursor.position.set(cursor.position.get() + piece.len() as u64);
                write(piece);
            }
            match note.map(|(_, note)| note) {
                None => return true,
                Some(Note::Skip(len)) => cursor.position.set(until + len as u64),
                Some(Note::Send(bytes)) => write(bytes),
                Some(Note::Leave) => cursor.is_listening.set(false),
                Some(Note::Release) => return false,
                Some(Note::Close) => {
                    cursor.control.close();
                    return false;
                }
            }
        }
    }
}

impl<F: Fn(ChannelId)> Drop for Subscription<F> {
    fn drop(&mut self) {
        self.cursor.is_subscribed.set(false);
        if let Some(member) = self.member.upgrade() {
            member.is_open.store(false, Ordering::Release);
            (self.on_end)(member.control.id());
        }
    }
}
