//! Where any thread leaves a group's messages for one loop.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use async_channel::Sender;
use bytes::Bytes;
use event_listener::Event;

use super::lock;
use crate::channel::ChannelId;
use crate::event_loop::{self, LoopHandle};

/// Senders that can wait do so while an inbox holds more than this.
pub(super) const HIGH_WATER_BYTES: usize = 256 << 10;
/// The others are refused when it holds more than this.
const MAX_BYTES: usize = 64 << 20;

/// What all the loops of a group know of how well it keeps up.
#[derive(Default)]
pub(super) struct Pace {
    /// Tells waiting senders to look again.
    pub(super) drained: Event,
    pub(super) seats: AtomicUsize,
    pub(super) laggards: AtomicUsize,
}

pub(super) struct Inbox {
    pub(super) event_loop: LoopHandle,
    mail: Mutex<Mail>,
    /// Spares each of a member's own writes the lock.
    has_mail: AtomicBool,
    /// What has been posted, and not yet handed to every member.
    waiting_bytes: AtomicUsize,
    bell: Sender<()>,
}

#[derive(Default)]
pub(super) struct Mail {
    /// Broadcasts, end to end.
    pub(super) bytes: Vec<u8>,
    pub(super) notes: Vec<Posted>,
    /// The position after the last broadcast, counted from the first ever.
    end: u64,
}

/// A note, its seat, and its position among the broadcasts.
pub(super) struct Posted {
    pub(super) seat: usize,
    pub(super) position: u64,
    pub(super) note: Note,
}

/// Something that concerns one member.
pub(super) enum Note {
    /// The next bytes are the member's own broadcasts.
    Skip(u64),
    Send(Bytes),
    Close,
    /// Later broadcasts are not for it.
    Leave,
    /// Its ticket is gone, so no more notes will come.
    Release,
}

impl Inbox {
    pub(super) fn new(bell: Sender<()>) -> Self {
        let (mail, has_mail, waiting_bytes) = Default::default();
        Self { event_loop: event_loop::handle(), mail, has_mail, waiting_bytes, bell }
    }

    pub(super) fn broadcast(&self, bytes: &[u8], except: Option<&Ticket>) {
        self.post(bytes.len(), |mail| {
            let (position, len) = (mail.end, bytes.len() as u64);
            if let Some(&Ticket { seat, .. }) = except.filter(|ticket| std::ptr::eq(&*ticket.inbox, self)) {
                match mail.notes.last_mut() {
                    Some(Posted { seat: last, position: from, note: Note::Skip(skipped) })
                        if *last == seat && *from + *skipped == position =>
                    {
                        *skipped += len;
                    }
                    _ => mail.notes.push(Posted { seat, position, note: Note::Skip(len) }),
                }
            }
            mail.bytes.extend_from_slice(bytes);
            mail.end += len;
        });
    }

    fn post(&self, len: usize, add: impl FnOnce(&mut Mail)) {
        let mut mail = lock(&self.mail);
        if self.is_open() {
            add(&mut mail);
            self.has_mail.store(true, Ordering::Release);
            self.waiting_bytes.fetch_add(len.max(1), Ordering::AcqRel);
            _ = self.bell.try_send(());
        }
    }

    /// Takes the mail, if there is any.
    #[inline]
    pub(super) fn collect(&self) -> Option<Mail> {
        self.has_mail.load(Ordering::Acquire).then(|| {
            let mut mail = lock(&self.mail);
            self.has_mail.store(false, Ordering::Release);
            let end = mail.end;
            std::mem::replace(&mut *mail, Mail { end, ..Mail::default() })
        })
    }

    pub(super) fn waiting_bytes(&self) -> usize {
        self.waiting_bytes.load(Ordering::Acquire)
    }

    /// Takes mail that every member has had out of the count.
    pub(super) fn settle(&self, bytes: usize) {
        self.waiting_bytes.fetch_sub(bytes, Ordering::AcqRel);
    }

    pub(super) fn has_room(&self) -> bool {
        self.waiting_bytes() <= HIGH_WATER_BYTES
    }

    pub(super) fn is_full(&self) -> bool {
        self.waiting_bytes() > MAX_BYTES
    }

    pub(super) fn is_open(&self) -> bool {
        !self.bell.is_closed()
    }

    pub(super) fn close(&self) {
        let mut mail = lock(&self.mail);
        self.bell.close();
        *mail = Mail::default();
        self.waiting_bytes.store(0, Ordering::Release);
    }
}

/// A member's address. Its seat is kept for as long as the ticket exists, so a note never reaches a successor.
pub(super) struct Ticket {
    pub(super) inbox: Arc<Inbox>,
    pub(super) seat: usize,
    pub(super) channel: ChannelId,
    pub(super) is_open: AtomicBool,
}

impl Ticket {
    pub(super) fn post(&self, note: Note) {
        let len = size_of::<Posted>() + if let Note::Send(bytes) = &note { bytes.len() } else { 0 };
        self.inbox.post(len, |mail| mail.notes.push(Posted { seat: self.seat, position: mail.end, note }));
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.post(Note::Release);
    }
}
