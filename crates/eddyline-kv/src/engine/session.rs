//! The state that only a client's own commands change.

use std::sync::Arc;

use std::time::Duration;

use super::backlog::Backlog;
use crate::acl::User;
use crate::effects::Positions;
use crate::resp::{Queue, Writer};
use crate::table::Flags;

/// Numbers the clients that are connected. A number is reused once its client has gone, unlike that of `CLIENT ID`.
pub(crate) type ClientId = usize;

/// What one client has set up, and the commands that it has waiting.
#[derive(Debug, Default)]
pub(super) struct Session {
    pub(super) client: ClientId,
    pub(super) db: usize,
    pub(super) login: Login,
    pub(super) replies: Replies,
    /// `CLIENT NO-TOUCH` is on.
    pub(super) is_no_touch: bool,
    /// `CLIENT TRACKING` is on. The node has its settings.
    pub(super) is_tracking: bool,
    /// `CLIENT CACHING` applies to the command or transaction that is under way, or else to the next.
    pub(super) has_said_caching: bool,
    pub(super) transaction: Option<Box<Transaction>>,
    /// Commands that have arrived and cannot run yet.
    pub(super) backlog: Backlog,
    /// The turn in which commands last arrived, and when the client's slice of it ends.
    pub(super) last_turn: u64,
    pub(super) slice_ends: Duration,
    /// What was under way when the client's script became overdue.
    pub(super) suspended: Option<Box<Suspended>>,
    /// Where the client's last write ends in the effect log, which is what `WAIT` and `WAITAOF` wait for.
    pub(super) last_write: Positions,
    /// The position in the append-only file that the client's replies wait for. Unlike `last_write`, it is not moved by
    /// a read that makes a key expire.
    pub(super) awaited_position: u64,
    pub(super) last_command: Option<&'static str>,
}

/// Who a client is. The default has no rights.
#[derive(Debug, Default)]
pub(super) struct Login {
    pub(super) user: Arc<User>,
    pub(super) is_authenticated: bool,
    /// The client may run anything, so its commands need no check.
    pub(super) is_unrestricted: bool,
}

impl Login {
    pub(super) fn new(user: Arc<User>, is_authenticated: bool) -> Self {
        Self { is_unrestricted: is_authenticated && user.allows_everything(), user, is_authenticated }
    }
}

/// The setting of `CLIENT REPLY`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Replies {
    #[default]
    On,
    Off,
    /// The command that is running asked to skip the next one's reply.
    SkipNext,
    Skip,
}

/// The commands since `MULTI`.
#[derive(Debug, Default)]
pub(super) struct Transaction {
    pub(super) commands: Queue,
    /// The flags of all the commands together.
    pub(super) flags: Flags,
    /// A command was refused, so `EXEC` will run none.
    pub(super) has_failed: bool,
}

/// The rest of a command whose script is overdue.
#[derive(Debug, Default)]
pub(super) struct Suspended {
    /// The reply so far. It is held back, since no message may be pushed in the middle of a transaction's array.
    pub(super) reply: Writer,
    pub(super) rest_of_transaction: Queue,
}

impl Session {
    /// The memory of the commands that wait in the backlog or for `EXEC`.
    #[inline]
    pub(super) fn queued_bytes(&self) -> usize {
        self.backlog.memory_bytes() + self.transaction.as_ref().map_or(0, |it| it.commands.memory_bytes())
    }

    /// Applies `CLIENT REPLY` to the reply that begins at `start`.
    pub(super) fn withhold_reply(&mut self, reply: &mut Writer, start: usize) {
        self.replies = match self.replies {
            Replies::On => return,
            Replies::Off => Replies::Off,
            Replies::SkipNext => Replies::Skip,
            Replies::Skip => Replies::On,
        };
        reply.truncate(start);
    }
}
