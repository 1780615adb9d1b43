//! What any thread sends to a shard: the part of a group that is on one loop.

use std::sync::atomic::{AtomicBool, AtomicUsize};

use bytes::Bytes;
use event_listener::Event;

use crate::control::RemoteControl;
use crate::mailbox::{self, Batch, Receiver, Sender};

/// Senders that can wait do so while a shard's mailbox holds more than this.
pub(super) const HIGH_WATER_BYTES: usize = 256 << 10;
/// The others are refused when it holds more than this.
const MAX_BYTES: usize = 64 << 20;

/// What all the shards of a group know of how well it keeps up.
#[derive(Default)]
pub(super) struct Pace {
    /// Tells waiting senders to look again.
    pub(super) drained: Event,
    pub(super) members: AtomicUsize,
    pub(super) lagging_members: AtomicUsize,
}

/// A batch of a shard's mailbox.
#[derive(Default)]
pub(super) struct Mail {
    /// Broadcasts, end to end.
    pub(super) bytes: Vec<u8>,
    pub(super) notes: Vec<Addressed>,
}

impl Batch for Mail {
    fn clear(&mut self) {
        *self = Self::default();
    }
}

/// A note, with the member that it is for and its place among the broadcasts.
pub(super) struct Addressed {
    /// The member's index in its shard.
    pub(super) index: usize,
    /// How many of the batch's bytes come before it.
    pub(super) offset: usize,
    pub(super) note: Note,
}

/// Something that concerns one member.
pub(super) enum Note {
    /// The next bytes are the member's own broadcasts.
    Skip(usize),
    Send(Bytes),
    Close,
    /// Later broadcasts are not for it.
    Leave,
    /// Its [`MemberAddress`] has been dropped, so no more notes will come.
    Release,
}

/// Reaches one shard. Callers check [`is_full`](Self::is_full) first, since a broadcast goes to every shard or to none.
#[derive(Clone)]
pub(super) struct ShardAddress {
    /// Tells the shard from the group's others.
    id: u64,
    sender: Sender<Mail>,
}

impl ShardAddress {
    pub(super) fn open(id: u64) -> (Self, Receiver<Mail>) {
        let (sender, receiver) = mailbox::bounded(MAX_BYTES + 1);
        (Self { id, sender }, receiver)
    }

    pub(super) fn broadcast(&self, bytes: &[u8], except: Option<&MemberAddress>) {
        self.send(bytes.len().max(1), |mail| {
            let offset = mail.bytes.len();
            if let Some(&MemberAddress { index, .. }) = except.filter(|member| member.shard.id == self.id) {
                match mail.notes.last_mut() {
                    Some(Addressed { index: last, offset: from, note: Note::Skip(skipped) })
                        if *last == index && *from + *skipped == offset =>
                    {
                        *skipped += bytes.len();
                    }
                    _ => mail.notes.push(Addressed { index, offset, note: Note::Skip(bytes.len()) }),
                }
            }
            mail.bytes.extend_from_slice(bytes);
        });
    }

    /// The bytes that have been sent, and not yet handed to every member.
    pub(super) fn waiting_bytes(&self) -> usize {
        if self.is_open() { self.sender.load() } else { 0 }
    }

    pub(super) fn has_room(&self) -> bool {
        self.waiting_bytes() <= HIGH_WATER_BYTES
    }

    pub(super) fn is_full(&self) -> bool {
        self.is_open() && self.sender.is_full()
    }

    pub(super) fn is_open(&self) -> bool {
        !self.sender.is_closed()
    }

    fn send(&self, weight: usize, add: impl FnOnce(&mut Mail)) {
        // A shard that has ended has no members left to tell.
        if self.is_open() {
            _ = self.sender.force_with(weight, add);
        }
    }
}

/// Reaches one member. Its index is not reused while this exists, so a note never goes to a later member.
pub(super) struct MemberAddress {
    pub(super) shard: ShardAddress,
    pub(super) index: usize,
    pub(super) control: RemoteControl,
    pub(super) is_open: AtomicBool,
}

impl MemberAddress {
    pub(super) fn send(&self, note: Note) {
        let weight = size_of::<Addressed>() + if let Note::Send(bytes) = &note { bytes.len() } else { 0 };
        self.shard
            .send(weight, |mail| mail.notes.push(Addressed { index: self.index, offset: mail.bytes.len(), note }));
    }
}

impl Drop for MemberAddress {
    fn drop(&mut self) {
        self.send(Note::Release);
    }
}
