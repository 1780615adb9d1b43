//! A replica runs its primary's commands, counts their bytes, and passes those on unchanged.

use std::mem;
use std::time::Duration;

use super::{Fault, Taken};
use crate::engine::node::clients::Role;
use crate::engine::node::replication::Link;
use crate::engine::session::{ClientId, Login, Replies};
use crate::engine::{Engine, events};
use crate::keyspace::Expiry;
use crate::resp::{Batch, CommandParser, Limits, ProtocolError, Writer};

/// The primary has taken these commands, so only what the keyspace cannot hold is refused.
const LIMITS: Limits = Limits { bulk_bytes: u32::MAX as usize - 1, array_len: usize::MAX, message_bytes: usize::MAX };

impl Engine {
    /// Adds the client that stands for the primary.
    pub(super) fn start_stream(&mut self) {
        let (peer, db) = (self.upstream().peer.expect("the link has opened"), self.upstream().db);
        let id = self.node.register(peer);
        self.node.clients.set_no_evict(id, true);
        let client = &mut self.node.clients[id];
        (client.role, client.is_disconnected) = (Role::Primary, true);
        let session = client.session.as_mut().expect("it has run no command");
        (session.db, session.replies) = (db, Replies::Off);
        session.login = Login { is_authenticated: true, is_unrestricted: true, ..Login::default() };
        let upstream = self.upstream();
        (upstream.link, upstream.parser, upstream.owes_acknowledgement) = (Link::Streaming(id), parser(), true);
        upstream.last_problem.clear();
    }

    pub(super) fn read_stream(&mut self, client: ClientId, input: &[u8]) -> Taken {
        let (mut parser, mut batch) = (mem::take(&mut self.upstream().parser), Batch::default());
        let len = parser.parse(input, &mut batch).map_err(malformed)?;
        let (count, queued) = (batch.len(), self.run_for_primary(client, &batch)?);
        drop(batch);
        // If the link breaks inside a transaction, the primary must be asked for all of that again.
        let applied_len = match count.checked_sub(queued) {
            _ if queued == 0 => len,
            Some(applied @ 1..) => {
                self::parser().parse_up_to(applied, input, &mut Batch::default()).map_err(malformed)?
            }
            _ => 0,
        };
        let (applied, rest) = input[..len].split_at(applied_len);
        if !applied.is_empty() {
            let earlier = mem::take(&mut self.upstream().open_transaction);
            [&earlier, applied].into_iter().filter(|it| !it.is_empty()).for_each(|it| self.node.extend_stream(it));
        }
        self.upstream().open_transaction.extend_from_slice(rest);
        self.upstream().parser = parser;
        Ok(len)
    }

    /// Runs a whole batch. Returns how many of the stream's last commands are those of an unfinished transaction.
    fn run_for_primary(&mut self, client: ClientId, batch: &Batch<'_>) -> Result<usize, Fault> {
        let attempt = self.node.replication.attempt;
        let session = self.node.clients[client].session.as_mut().expect("no command is running");
        (session.last_turn, session.slice_ends) = (self.node.turn, Duration::MAX);
        self.store.keyspace.set_expiry(Expiry::Ignore);
        self.scheduler().execute(client, batch, &mut Writer::default());
        events::update_expiry(&mut self.store, &self.node);
        if !self.node.replication.is_replica() {
            self.node.forget_history();
            return Err(Fault::Data("the stream has changed this server's role".into()));
        }
        let state = self.node.clients.get(client).filter(|_| self.node.replication.attempt == attempt);
        let session = state.filter(|client| client.is_ready()).and_then(|client| client.session.as_ref());
        let Some(session) = session.filter(|session| session.backlog.is_empty()) else {
            // To go on would be to serve other data than the primary has, with nothing to show it.
            self.node.forget_history();
            let cause = self.upstream().failure.take().unwrap_or_else(|| "it did not run to its end".to_owned());
            return Err(Fault::Data(format!("a command from the primary has failed: {cause}")));
        };
        let queued = session.transaction.as_ref().map_or(0, |transaction| 1 + transaction.commands.len());
        self.upstream().db = session.db;
        Ok(queued)
    }
}

fn parser() -> CommandParser {
    let mut parser = CommandParser::default();
    parser.limits = LIMITS;
    parser
}

fn malformed(error: ProtocolError) -> Fault {
    Fault::Data(format!("the primary's stream is malformed: {error}"))
}
