//! A replica logs in, introduces itself, and asks for what it lacks.

use super::{Taken, line_of, unexpected};
use crate::engine::node::replication::{Link, Transfer};
use crate::engine::replication::history_id;
use crate::engine::{Engine, dataset, events};
use crate::number::parse_integer;

/// The Valkey whose snapshots this server can read. Unless it is told, Valkey sends an older format, and fails every
/// full sync while a field of a hash has a deadline.
const VALKEY_VERSION: &str = "9.0.0";

impl Engine {
    pub(super) fn greet_primary(&mut self, own_port: u16) {
        let settings = self.node.config.replication.clone();
        let port = if settings.announced_port == 0 { own_port } else { settings.announced_port }.to_string();
        let mut greetings = Vec::new();
        match (&*settings.user, &*settings.password) {
            (_, "") => {}
            ("", password) => greetings.push(vec!["AUTH", password]),
            (user, password) => greetings.push(vec!["AUTH", user, password]),
        }
        greetings.push(vec!["REPLCONF", "listening-port", &port]);
        if !settings.announced_host.is_empty() {
            greetings.push(vec!["REPLCONF", "ip-address", &settings.announced_host]);
        }
        greetings.push(vec!["REPLCONF", "capa", "eof", "capa", "psync2"]);
        greetings.push(vec!["REPLCONF", "version", VALKEY_VERSION]);
        greetings.iter().for_each(|greeting| self.node.send_to_primary(greeting));
        self.upstream().link = Link::Greeting { replies_due: greetings.len() };
    }

    pub(super) fn read_handshake(&mut self, input: &[u8]) -> Taken {
        events::read_clock(&mut self.store, &mut self.node);
        let Some((line, len)) = line_of(input)? else { return Ok(0) };
        let words: Vec<_> = line.split(|byte| *byte == b' ').collect();
        let is_resumable = self.node.replication.history.is_recorded();
        match (&mut self.upstream().link, &words[..]) {
            // A primary sends empty lines while it is busy with another snapshot.
            (_, [b""]) => {}
            // Redis does not know the last greeting, and refuses `PSYNC` from a client that has replies waiting.
            (Link::Greeting { replies_due: 1 }, [b"+OK"] | [b"-ERR", ..]) => self.ask_for_stream(),
            (Link::Greeting { replies_due }, [b"+OK"]) => *replies_due -= 1,
            (Link::Asking, [b"+CONTINUE", id @ ..]) if is_resumable => {
                let id = id.first().map(|id| history_id(id).ok_or_else(|| unexpected(line))).transpose()?;
                if let Some(id) = id.filter(|id| *id != self.node.replication.history.id) {
                    self.node.replication.history.branch(id);
                    self.node.drop_replicas();
                }
                tracing::info!("going on with the primary's stream by a partial resync");
                self.start_stream();
            }
            (Link::Asking, [b"+FULLRESYNC", id, offset]) => {
                let offset = parse_integer(offset).and_then(|offset| offset.try_into().ok());
                let (id, offset) = history_id(id).zip(offset).ok_or_else(|| unexpected(line))?;
                tracing::info!("starting a full sync from the primary");
                let loader = dataset::loader(&self.store);
                let transfer = Transfer { id, offset, framing: None, loader, is_loaded: false };
                self.upstream().link = Link::Transferring(Box::new(transfer));
            }
            _ => return Err(unexpected(line)),
        }
        Ok(len)
    }

    fn ask_for_stream(&mut self) {
        let history = &self.node.replication.history;
        if history.is_recorded() {
            // The protocol numbers the stream's bytes from 1, and asks for the first that is missing.
            let (id, next_byte) = (history.id.clone(), (history.offset + 1).to_string());
            self.node.send_to_primary(&["PSYNC", &id, &next_byte]);
        } else {
            self.node.send_to_primary(&["PSYNC", "?", "-1"]);
        }
        self.upstream().link = Link::Asking;
    }
}
