//! An engine with a clock that moves only when told to, for tests.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use super::{BufferReport, ClientId, Engine, Peer};
use crate::config::Config;
use crate::keyspace::Keyspace;
use crate::resp::{Batch, Queue, Writer, split_words};

pub(crate) struct Harness {
    pub(super) engine: Engine,
    /// The client that commands come from.
    pub(super) client: ClientId,
    now: Rc<Cell<Duration>>,
}

impl Harness {
    /// The clock starts at 1,700,000,000 seconds.
    pub(crate) fn new() -> Self {
        Self::with(Config::default())
    }

    pub(super) fn with(config: Config) -> Self {
        let now = Rc::new(Cell::new(Duration::from_secs(1_700_000_000)));
        let clock = now.clone();
        let mut engine = Engine::new(config, Box::new(move || clock.get()), || 0x5eed);
        Self { client: engine.connect(Peer::Unix), engine, now }
    }

    /// Runs an inline command, and returns its reply as RESP.
    pub(crate) fn run(&mut self, line: &str) -> String {
        let words = split_words(line.as_bytes()).unwrap();
        String::from_utf8_lossy(&self.run_args(&words.iter().map(Vec::as_slice).collect::<Vec<_>>())).into_owned()
    }

    pub(crate) fn run_args(&mut self, args: &[&[u8]]) -> Vec<u8> {
        let (queue, mut batch, mut reply) = (Queue::of(args), Batch::default(), Writer::default());
        queue.peek(&mut batch);
        // Each command comes in a turn of its own, from a client that has read all that it was sent.
        self.engine.node.turn += 1;
        let report = BufferReport { sent_bytes: u64::MAX, ..BufferReport::default() };
        self.engine.execute(self.client, report, &batch, &mut reply);
        let mut bytes = Vec::new();
        reply.drain(|piece| bytes.extend_from_slice(piece.as_slice().unwrap()));
        bytes
    }

    pub(crate) fn keyspace(&mut self) -> &mut Keyspace {
        &mut self.engine.store.keyspace
    }

    /// Moves the clock, and runs nothing.
    pub(crate) fn skip(&mut self, milliseconds: u64) {
        self.now.set(self.now.get() + Duration::from_millis(milliseconds));
    }

    /// Moves the clock, and runs the periodic job and all the work that follows from it.
    pub(crate) fn advance(&mut self, milliseconds: u64) {
        self.skip(milliseconds);
        self.engine.tick();
        while self.engine.before_sleep() == Some(Duration::ZERO) {}
    }
}

/// Gives the engine one batch from a client that has read nothing. Returns the replies.
pub(super) fn send(engine: &mut Engine, client: ClientId, commands: &Queue) -> Writer {
    let (mut batch, mut reply) = (Batch::default(), Writer::default());
    commands.peek(&mut batch);
    engine.execute(client, BufferReport::default(), &batch, &mut reply);
    reply
}
