//! A replica's side of the link to its primary, without the I/O.
//!
//! The server carries out the engine's [`LinkOrder`]s, and tells it what happens on the connection. The link goes
//! through a `handshake`, then a `transfer` of a snapshot if a partial resync is refused, and then the `stream`.

mod handshake;
mod stream;
mod transfer;

use std::time::Duration;

use super::node::clients::Peer;
use super::node::replication::{Link, LinkOrder, Upstream};
use super::{Engine, events};

/// The longest line that a primary may send before the stream starts.
const MAX_LINE_BYTES: usize = 4096;

/// Why the link must close.
enum Fault {
    /// The same request may work the next time.
    Link(String),
    /// This server cannot use what the primary holds.
    Data(String),
}

/// How much of the input has been taken.
type Taken = Result<usize, Fault>;

impl Engine {
    #[inline]
    pub(crate) fn next_link_order(&mut self) -> Option<LinkOrder> {
        self.node.replication.orders.pop_front()
    }

    /// Notes that the link has opened. `port` is the one that this server listens on.
    pub(crate) fn link_opened(&mut self, attempt: u64, peer: Peer, port: u16) {
        if attempt == self.node.replication.attempt {
            self.upstream().peer = Some(peer);
            self.greet_primary(port);
        }
    }

    /// Notes that the link has closed, or could not be opened.
    pub(crate) fn link_closed(&mut self, attempt: u64, problem: &str) {
        if attempt == self.node.replication.attempt {
            events::read_clock(&mut self.store, &mut self.node);
            self.node.drop_link(problem);
            self.scheduler().settle();
        }
    }

    /// Whether the link must be left unread, since the data may not change for now.
    #[inline]
    pub(crate) fn pauses_link(&self) -> bool {
        self.node.scripts.is_busy() || self.node.pause.is_some() || self.node.persistence.holds_writes
    }

    /// Takes what it can from the start of `input`, and says how much that was.
    pub(crate) fn receive_from_primary(&mut self, attempt: u64, input: &[u8]) -> usize {
        if attempt != self.node.replication.attempt {
            return input.len();
        }
        let taken = match self.upstream().link {
            Link::Closed { .. } | Link::Connecting => Ok(input.len()),
            Link::Greeting { .. } | Link::Asking => self.read_handshake(input),
            Link::Transferring(_) => self.read_transfer(input),
            Link::Streaming(client) => self.read_stream(client, input),
        };
        match &taken {
            Ok(len) => self.node.stats.replication_input_bytes += *len as u64,
            Err(Fault::Link(problem)) => self.node.drop_link(problem),
            Err(Fault::Data(problem)) => self.node.reject_primary_data(problem),
        }
        if let Some(upstream) = &mut self.node.replication.upstream {
            upstream.last_heard = self.node.now;
        }
        self.scheduler().settle();
        taken.unwrap_or(input.len())
    }

    /// Opens the link if that is due, and tells the primary how far this replica has got if it wants to know.
    pub(super) fn tend_link(&mut self) {
        let (replication, effects) = (&mut self.node.replication, &self.store.effects);
        let Some(upstream) = &mut replication.upstream else { return };
        match upstream.link {
            Link::Closed { seconds_left: 0 } => {
                (upstream.link, upstream.last_heard) = (Link::Connecting, self.node.now);
                let config = Box::new(self.node.config.clone());
                replication.orders.push_back(LinkOrder::Open { attempt: replication.attempt, config });
            }
            Link::Streaming(_) => {
                let offset = replication.history.offset;
                let has_synced = upstream.durability.advance(effects.file.position(), offset, effects.synced);
                if std::mem::take(&mut upstream.owes_acknowledgement) || has_synced {
                    let (applied, synced) = (offset.to_string(), upstream.durability.offset.map(|it| it.to_string()));
                    let mut words = vec!["REPLCONF", "ACK", &applied];
                    words.extend(synced.iter().flat_map(|synced| ["FACK", synced]));
                    self.node.send_to_primary(&words);
                }
            }
            _ => {}
        }
    }

    /// Keeps the primary from timing out, and closes the link if it has. It is called once a second.
    pub(super) fn keep_link_alive(&mut self) {
        let (is_paused, node) = (self.pauses_link(), &mut self.node);
        let Some(upstream) = &mut node.replication.upstream else { return };
        if is_paused {
            upstream.last_heard = node.now;
        }
        let timeout = Duration::from_secs(node.config.replication.timeout_seconds);
        match &mut upstream.link {
            Link::Closed { seconds_left } => *seconds_left = seconds_left.saturating_sub(1),
            _ if node.now.saturating_sub(upstream.last_heard) > timeout => {
                node.drop_link("the primary has been silent for repl-timeout");
            }
            Link::Transferring(_) => node.replication.orders.push_back(LinkOrder::Send(b"\n".to_vec())),
            Link::Streaming(_) => upstream.owes_acknowledgement = true,
            Link::Connecting | Link::Greeting { .. } | Link::Asking => {}
        }
    }

    fn upstream(&mut self) -> &mut Upstream {
        self.node.replication.upstream.as_mut().expect("a change of role ends the link's attempt")
    }
}

/// The line that starts `input`, without its ending, and its length with it.
fn line_of(input: &[u8]) -> Result<Option<(&[u8], usize)>, Fault> {
    match memchr::memchr(b'\n', &input[..input.len().min(MAX_LINE_BYTES)]) {
        Some(end) => Ok(Some((input[..end].trim_ascii_end(), end + 1))),
        None if input.len() < MAX_LINE_BYTES => Ok(None),
        None => Err(unexpected(input)),
    }
}

fn unexpected(line: &[u8]) -> Fault {
    let shown = &line[..line.len().min(200)];
    Fault::Link(match shown.strip_prefix(b"-") {
        Some(error) => format!("the primary answered: {}", String::from_utf8_lossy(error)),
        None => format!("the primary does not answer as a Redis server would: {}", shown.escape_ascii()),
    })
}
