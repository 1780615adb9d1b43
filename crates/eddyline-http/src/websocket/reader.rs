//! Telling a task that is busy with a message from one that has stopped reading.
//!
//! A task hears of the peer's Close, or of a shutdown, when it reads. A feed of updates reads a subscription at most, and
//! would keep its connection open.

use std::time::{Duration, Instant};

/// A message that has had no reply for this long at a shutdown is taken to need none, like a subscription.
const LONGEST_WORK: Duration = Duration::from_secs(30);

/// What the application has done with the messages that were passed up.
#[derive(Default)]
pub(super) struct Reader {
    last_message_at: Option<Instant>,
    /// Nothing has been written since the last message.
    may_owe_reply: bool,
    /// It owed no reply at the last check, and has taken no message since.
    is_resting: bool,
}

impl Reader {
    #[inline]
    pub(super) fn note_message(&mut self, now: Instant) {
        *self = Self { last_message_at: Some(now), may_owe_reply: true, is_resting: false };
    }

    #[inline]
    pub(super) fn note_write(&mut self) {
        self.may_owe_reply = false;
    }

    pub(super) fn note_shutdown(&mut self, now: Instant) {
        self.may_owe_reply &= self.last_message_at.is_some_and(|then| now - then < LONGEST_WORK);
    }

    pub(super) fn has_ever_read(&self) -> bool {
        self.last_message_at.is_some()
    }

    pub(super) fn may_owe_reply(&self) -> bool {
        self.may_owe_reply
    }

    /// Whether it has owed no reply, and taken no message, since the last call.
    pub(super) fn has_rested(&mut self) -> bool {
        std::mem::replace(&mut self.is_resting, !self.may_owe_reply)
    }
}
