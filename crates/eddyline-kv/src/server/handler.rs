//! The end of each connection's pipeline: parses what arrives, and passes the commands on.

use std::rc::Rc;

use eddyline::channel::Backpressure;
use eddyline::pipeline::{Input, Stream};
use eddyline::{Application, Channel, Error, Event};
use eddyline_tls::TlsError;

use super::connection::{Connection, OVER_BUDGET};
use super::io_loop::IoLoop;
use super::messages::Request;
use crate::engine::Peer;
use crate::resp::{Assembler, Batch, CommandParser, ProtocolError};

pub(super) struct CommandHandler {
    io_loop: Rc<IoLoop>,
    /// Set while the channel is open.
    connection: Option<Rc<Connection>>,
    parser: CommandParser,
    /// A large command of which a part has arrived.
    assembler: Option<Box<Assembler>>,
}

impl CommandHandler {
    pub(super) fn new(io_loop: Rc<IoLoop>) -> Self {
        Self { io_loop, connection: None, parser: CommandParser::default(), assembler: None }
    }

    /// Returns how much of `input` it took.
    #[inline]
    fn parse(&mut self, input: &[u8], channel: &mut Channel<'_, Stream>) -> Result<usize, ProtocolError> {
        let Some(connection) = &self.connection else { return Ok(input.len()) };
        if connection.has_input_ended() {
            self.assembler = None;
            return Ok(input.len());
        }
        self.parser.limits = connection.policy().input;
        if self.assembler.is_none() {
            let mut batch = Batch::default();
            let len = self.parser.parse(input, &mut batch)?;
            if !batch.is_empty() {
                self.io_loop.submit(connection, &batch, len, channel);
            } else if len > 0 {
                // Empty lines are how a replica that is loading shows that it is alive.
                connection.request(Request::Report(connection.take_report()));
            }
            if len > 0 || !Assembler::suits(input) {
                return Ok(len);
            }
            drop(batch);
            self.parser.restart();
        }
        let assembler = self.assembler.get_or_insert_default();
        let len = assembler.feed(&mut self.parser, input)?;
        let Some(command) = assembler.finish() else {
            connection.set_partial(assembler.taken_bytes());
            return Ok(len);
        };
        let mut batch = Batch::default();
        command.peek(&mut batch);
        connection.set_partial(0);
        self.io_loop.submit(connection, &batch, assembler.taken_bytes(), channel);
        self.assembler = None;
        Ok(len)
    }
}

/// A channel's two ends, unless it has failed already.
pub(super) fn peer_of(channel: &Channel<'_, Stream>) -> Option<Peer> {
    let local = channel.local_address().ok()?;
    Some(match channel.peer_address().as_ip() {
        Some(remote) => Peer::Tcp { remote, local: local.as_ip().unwrap_or(remote) },
        None => Peer::Unix,
    })
}

impl Application<Stream> for CommandHandler {
    fn opened(&mut self, channel: &mut Channel<'_, Stream>) {
        // Clients write a whole pipeline before they read, so pausing would deadlock them.
        channel.set_backpressure(Backpressure::KeepReading);
        let Some(peer) = peer_of(channel) else { return channel.close() };
        self.connection = Some(self.io_loop.open(channel.handle(), peer));
    }

    #[inline]
    fn read(&mut self, input: Input<'_>, channel: &mut Channel<'_, Stream>) {
        match (self.parse(input.bytes(), channel), &self.connection) {
            (Ok(0), _) if !input.is_last() => {}
            (Ok(len @ 1..), _) => _ = input.take(len),
            // A command that has not run yet may be the `AUTH` that raises the limits.
            (Err(_), Some(connection)) if connection.await_policy() => {}
            (Err(error), Some(connection)) => {
                input.take_all();
                connection.end_input(Some(format!("ERR {error}")));
            }
            // The input has ended in the middle of a command.
            _ => _ = input.take_all(),
        }
    }

    fn event(&mut self, event: Event, channel: &mut Channel<'_, Stream>) {
        let Some(connection) = &self.connection else { return channel.pass(event) };
        match &event {
            Event::EndOfInput => connection.end_input(None),
            // Many clients end TLS without saying so. Commands have their own framing, so nothing is cut short.
            Event::Error(error) if matches!(error.cause(), Some(TlsError::Truncated)) => {
                connection.end_input(None);
            }
            Event::Error(Error::OverBudget(_)) => {
                channel.write(format!("-{OVER_BUDGET}\r\n"));
                channel.pass(event);
            }
            Event::Disconnected(_) => connection.disconnect(),
            Event::Writability(true) => connection.report_progress(),
            _ => channel.pass(event),
        }
    }

    fn closed(&mut self, _: &mut Channel<'_, Stream>) {
        if let Some(connection) = self.connection.take() {
            connection.request(Request::Closed);
        }
    }
}
