//! What a replica knows of its primary and of the *link*, which is its connection to it.

use std::collections::VecDeque;
use std::mem;
use std::time::Duration;

use crate::config::Config;
use crate::engine::node::Node;
use crate::engine::node::clients::{Close, Peer};
use crate::engine::session::ClientId;
use crate::rdb;
use crate::resp::{CommandParser, Writer};

/// The longest wait, in seconds, before another full sync with a primary whose data could not be used.
const MAX_BACK_OFF_SECONDS: u32 = 64;

/// What the engine wants done with the link.
pub(crate) enum LinkOrder {
    /// Connect to the primary that these settings name.
    Open {
        attempt: u64,
        config: Box<Config>,
    },
    Send(Vec<u8>),
    Close,
    /// Free the keys of an unfinished full sync, off the loop.
    Discard(Box<rdb::Loader>),
}

#[derive(Default)]
pub(in crate::engine) struct Upstream {
    pub(in crate::engine) link: Link,
    /// The link's two ends, once it has opened.
    pub(in crate::engine) peer: Option<Peer>,
    /// The database that the stream has selected at the history's offset.
    pub(in crate::engine) db: usize,
    pub(in crate::engine) parser: CommandParser,
    /// The bytes of a transaction whose `EXEC` has not arrived. They join the history only with it.
    pub(in crate::engine) open_transaction: Vec<u8>,
    /// The error of a command from the stream.
    pub(in crate::engine) failure: Option<String>,
    pub(in crate::engine) owes_acknowledgement: bool,
    pub(in crate::engine) durability: Durability,
    pub(in crate::engine) last_heard: Duration,
    /// When the stream was last broken off, if it ever flowed.
    pub(in crate::engine) down_since: Option<Duration>,
    /// Why the link last closed. The log does not repeat it.
    pub(in crate::engine) last_problem: String,
    back_off_seconds: u32,
}

pub(in crate::engine) enum Link {
    /// The next attempt is due after this many seconds.
    Closed {
        seconds_left: u32,
    },
    Connecting,
    /// `PSYNC` follows once this many commands have been answered.
    Greeting {
        replies_due: usize,
    },
    /// `PSYNC` has not been answered.
    Asking,
    Transferring(Box<Transfer>),
    /// The stream's commands run as those of this client.
    Streaming(ClientId),
}

impl Default for Link {
    fn default() -> Self {
        Self::Closed { seconds_left: 0 }
    }
}

/// A full sync, as its receiver sees it.
pub(in crate::engine) struct Transfer {
    /// The point in the primary's history that the snapshot shows.
    pub(in crate::engine) id: String,
    pub(in crate::engine) offset: u64,
    /// `None` until the snapshot's first line has arrived.
    pub(in crate::engine) framing: Option<Framing>,
    pub(in crate::engine) loader: rdb::Loader,
    /// The loader has reached the snapshot's end.
    pub(in crate::engine) is_loaded: bool,
}

/// How a snapshot's end is shown.
pub(in crate::engine) enum Framing {
    /// By its length, when it comes from a file.
    Length(u64),
    /// By these bytes after it, when it is sent as it is made.
    EndMark(Vec<u8>),
}

/// Works out up to which offset of the stream a replica's append-only file is synced.
#[derive(Debug, Default)]
pub(in crate::engine) struct Durability {
    /// Positions in the effect log that are not synced yet, each with the offset at that time.
    marks: VecDeque<(u64, u64)>,
    pub(in crate::engine) offset: Option<u64>,
}

impl Durability {
    const MAX_MARKS: usize = 1024;

    /// The log has reached `position` with the stream at `offset`, and is `synced` so far. Returns whether more of the
    /// stream is synced than before.
    pub(in crate::engine) fn advance(&mut self, position: u64, offset: u64, synced: Option<u64>) -> bool {
        let is_full = self.marks.len() == Self::MAX_MARKS;
        self.marks.pop_back_if(|last| last.0 == position || is_full);
        self.marks.push_back((position, offset));
        let before = self.offset;
        self.offset = synced.and(before);
        while let Some((_, offset)) = self.marks.pop_front_if(|first| Some(first.0) <= synced) {
            self.offset = Some(offset);
        }
        self.offset > before
    }
}

impl Upstream {
    /// For a stream that has `db` selected.
    pub(in crate::engine) fn starting_in(db: usize) -> Self {
        Self { db, ..Self::default() }
    }

    /// The client that stands for the primary, while the stream flows.
    #[inline]
    pub(in crate::engine) fn client(&self) -> Option<ClientId> {
        if let Link::Streaming(client) = self.link { Some(client) } else { None }
    }
}

impl Node {
    pub(in crate::engine) fn send_to_primary(&mut self, words: &[&str]) {
        let mut command = Writer::default();
        command.bulks(words);
        self.replication.orders.push_back(LinkOrder::Send(command.take()));
    }

    /// Closes the link because of a `problem`, and has it opened again: at once if the stream had been flowing.
    pub(in crate::engine) fn drop_link(&mut self, problem: &str) {
        let (Some(upstream), Some(primary)) = (&mut self.replication.upstream, &self.config.replication.primary) else {
            return;
        };
        if mem::replace(&mut upstream.last_problem, problem.to_owned()) != problem {
            tracing::warn!(%primary, problem, "the link to the primary is down");
        }
        // Links that keep failing as soon as they flow are opened only once a second.
        let was_steady = upstream.down_since.is_none_or(|since| since.abs_diff(self.now).as_secs() > 0);
        let seconds_left = u32::from(upstream.client().is_none() || !was_steady);
        self.close_link(seconds_left);
    }

    /// Closes the link because the primary's data cannot be used. Each full sync costs the primary dearly, so the wait
    /// before the next one doubles.
    pub(in crate::engine) fn reject_primary_data(&mut self, problem: &str) {
        let Some(upstream) = &mut self.replication.upstream else { return };
        let seconds = (upstream.back_off_seconds * 2).clamp(1, MAX_BACK_OFF_SECONDS);
        (upstream.back_off_seconds, upstream.last_problem) = (seconds, problem.to_owned());
        tracing::error!(problem, "cannot follow the primary; asking for a full sync in {seconds} s");
        self.close_link(seconds);
    }

    /// Closes the link, and has it opened again after `seconds_left`.
    pub(in crate::engine) fn close_link(&mut self, seconds_left: u32) {
        let Some(upstream) = &mut self.replication.upstream else { return };
        self.replication.attempt += 1;
        self.replication.orders.push_back(LinkOrder::Close);
        upstream.open_transaction = Vec::new();
        match mem::replace(&mut upstream.link, Link::Closed { seconds_left }) {
            Link::Streaming(client) => {
                upstream.down_since = Some(self.now);
                self.clients.close(client, Close::Abort);
            }
            Link::Transferring(transfer) => {
                self.replication.orders.push_back(LinkOrder::Discard(Box::new(transfer.loader)));
            }
            Link::Closed { .. } | Link::Connecting | Link::Greeting { .. } | Link::Asking => {}
        }
    }
}
