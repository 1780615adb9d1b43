//! Clients whose command is answered later, by something other than a key: the disk, say.

use std::time::Duration;

use super::clients::{Clients, Close, State};
use crate::engine::session::{ClientId, Replies, Session};
use crate::resp::Writer;

/// The right to answer a held client's command.
#[derive(Debug)]
#[must_use = "the client waits until it is answered"]
pub(in crate::engine) struct HeldReply {
    pub(in crate::engine) client: ClientId,
    /// Tells the client from a later one that has its place.
    id: u64,
    /// `CLIENT REPLY` has switched this reply off.
    is_silent: bool,
}

impl Clients {
    /// Holds the client whose command is running. That command writes no reply, and must not be part of a transaction
    /// or a script. The client's later commands wait.
    pub(in crate::engine) fn hold(&mut self, session: &Session) -> HeldReply {
        let client = &mut self[session.client];
        client.state = State::Held;
        HeldReply { client: session.client, id: client.identity.id, is_silent: session.replies != Replies::On }
    }

    /// Has `write` give a held client its reply, and lets the client go on. Does nothing if it has been closed.
    pub(in crate::engine) fn answer(&mut self, held: HeldReply, now: Duration, write: impl FnOnce(&mut Writer)) {
        if !self.is_waiting(&held) {
            return;
        }
        let client = &mut self[held.client];
        if !held.is_silent && !client.is_disconnected {
            client.output.set_protocol(client.protocol);
            write(&mut client.output);
        }
        self.resume(held.client, now);
        self.close_if_finished(held.client);
        self.list_for_delivery(held.client);
    }

    /// Closes a held client with no reply.
    pub(in crate::engine) fn close_held(&mut self, held: HeldReply) {
        if self.is_waiting(&held) {
            self.close(held.client, Close::Graceful);
        }
    }

    fn is_waiting(&self, held: &HeldReply) -> bool {
        self.get(held.client).is_some_and(|client| client.identity.id == held.id && client.state == State::Held)
    }
}
