//! Runs commands for many clients, on one thread and without I/O.
//!
//! The server tells the engine who connects and what they send. Replies to a batch come back at once. Everything
//! else, such as published messages and the ends of blocking commands, waits in the clients' outboxes until the
//! server asks for deliveries, just before its loop sleeps.

mod admin;
mod blocking;
mod client;
mod dispatch;
mod events;
#[cfg(test)]
pub(crate) mod harness;
mod housekeeping;
mod index;
mod monitor;
mod outbox;
mod prefetch;
mod pubsub;
mod registry;
mod scripting;
mod stats;
#[cfg(test)]
mod tests;
mod transaction;

use std::collections::VecDeque;
use std::mem;
use std::time::Duration;

use eddyline::Bytes;

use self::client::{Client, Clients, Identity, State};
pub(crate) use self::client::{Fate, Peer, Seat, Terms};
pub(crate) use self::housekeeping::TICK;
pub use self::monitor::{Figures, Monitor};
pub(crate) use self::outbox::Outbox;
pub(crate) use self::prefetch::LookAhead;
use self::registry::Registry;
use crate::call::Loan;
use crate::config::Config;
use crate::keyspace::{DATABASES, Keyspace, Settings};
use crate::resp::{Batch, Limits, ProtocolError, Writer};
use crate::table::Command;

/// The rows of the commands that are not on data, under the category that `COMMAND` reports for them.
const FAMILIES: &[(&str, &[Command])] = &[
    ("connection", admin::connection::COMMANDS),
    ("connection", admin::clients::COMMANDS),
    ("connection", admin::introspection::COMMANDS),
    ("keyspace", admin::databases::COMMANDS),
    ("admin", admin::configure::COMMANDS),
    ("admin", admin::slowlog::COMMANDS),
    ("dangerous", admin::info::COMMANDS),
    ("pubsub", pubsub::COMMANDS),
    ("scripting", scripting::COMMANDS),
    ("transaction", transaction::COMMANDS),
    #[cfg(test)]
    ("admin", tests::COMMANDS),
];

/// What a client may send before it has given the password.
const UNAUTHENTICATED: Limits = Limits { bulk_bytes: 16 << 10, array_len: 10, message_bytes: 1 << 20 };

const DENIED: &str = "DENIED This server is in protected mode: it has no password, so it serves only clients on the \
    same machine. Set a password with `requirepass`, or, if the network is trusted, set `protected-mode no`.";

/// The time since the Unix epoch.
pub(crate) type Clock = Box<dyn Fn() -> Duration>;

/// The keyspace, the clients and all that they share.
pub(crate) struct Engine {
    config: Config,
    clock: Clock,
    /// The clock, as last read.
    now: Duration,
    keyspace: Keyspace,
    clients: Clients,
    /// The client whose command is running, and its replies so far.
    current: Seat,
    reply: Writer,
    /// It is sent as soon as the command that made it has ended.
    loan: Option<Loan>,
    /// Clients that have become ready and have a backlog.
    resumed: VecDeque<Seat>,
    blocking: blocking::Blocking,
    watchers: [Registry<Seat>; DATABASES],
    pubsub: pubsub::PubSub,
    scripting: scripting::Scripting,
    pause: Option<admin::clients::Pause>,
    slowlog: admin::slowlog::SlowLog,
    stats: stats::Stats,
    chores: housekeeping::Chores,
    started_at: Duration,
    run_id: String,
    last_client_id: u64,
    wants_shutdown: bool,
}

impl Engine {
    /// `seed` gives secret random numbers.
    pub(crate) fn new(config: Config, clock: Clock, mut seed: impl FnMut() -> u64) -> Self {
        let now = clock();
        let mut engine = Self {
            config,
            clock,
            now,
            keyspace: Keyspace::new([seed(), seed()]),
            clients: Clients::default(),
            current: 0,
            reply: Writer::default(),
            loan: None,
            resumed: VecDeque::new(),
            blocking: Default::default(),
            watchers: Default::default(),
            pubsub: Default::default(),
            scripting: Default::default(),
            pause: None,
            slowlog: Default::default(),
            stats: Default::default(),
            chores: Default::default(),
            started_at: now,
            run_id: format!("{:016x}{:016x}{:08x}", seed(), seed(), seed() as u32),
            last_client_id: 0,
            wants_shutdown: false,
        };
        engine.apply_config();
        engine
    }

    /// Seats a new client. One that is refused gets the reason as its first delivery, and is closed.
    pub(crate) fn connect(&mut self, peer: Peer) -> Seat {
        self.read_clock();
        self.last_client_id += 1;
        let unix_address = || format!("{}:0", self.config.unix_socket);
        let (address, local_address, is_local) = match peer {
            Peer::Tcp { remote, local } => {
                (remote.to_string(), local.to_string(), remote.ip().to_canonical().is_loopback())
            }
            Peer::Unix => (unix_address(), unix_address(), true),
        };
        let (id, connected_at) = (self.last_client_id, self.now);
        let identity = Box::new(Identity { id, address, local_address, connected_at, ..Identity::default() });
        let authenticated = self.config.password.is_empty();
        let seat = self.clients.seats.insert(Client::new(identity, authenticated));
        if self.clients.seats.len() > self.config.max_clients {
            self.stats.rejected_connections += 1;
            self.dismiss(seat, "ERR max number of clients reached");
        } else if self.config.protected_mode && authenticated && !is_local {
            self.stats.rejected_connections += 1;
            self.dismiss(seat, DENIED);
        } else {
            self.stats.connections += 1;
        }
        seat
    }

    /// Frees the seat of a connection that has closed, perhaps for passing its output limit.
    pub(crate) fn disconnect(&mut self, seat: Seat, has_overflowed: bool) {
        if has_overflowed {
            self.overflow(seat);
        }
        self.end(seat, Fate::Abort);
        if !self.scripting.keep_seat(seat) {
            self.clients.seats.remove(seat);
        }
    }

    /// Runs a client's commands, or keeps them until it is ready. `send` must empty the writer that it is given, and
    /// then send the string.
    #[inline]
    pub(crate) fn execute(&mut self, seat: Seat, batch: &Batch<'_>, mut send: impl FnMut(&mut Writer, Option<Bytes>)) {
        self.current = seat;
        let client = &mut self.clients[seat];
        if !client.outbox.is_empty() {
            self.reply = client.outbox.take_joined();
        }
        self.reply.set_protocol(client.protocol);
        self.run_or_keep(batch, &mut send);
        send(&mut self.reply, None);
    }

    /// Like [`Self::execute`], but leaves the replies for the next delivery.
    pub(crate) fn execute_for_delivery(&mut self, seat: Seat, batch: &Batch<'_>) {
        self.as_client(seat, |engine| engine.run_or_keep(batch, &mut dispatch::keep_replies));
    }

    /// Ends a client whose input has ended, or cannot be read further.
    pub(crate) fn end_input(&mut self, seat: Seat, error: Option<ProtocolError>) {
        match error {
            Some(error) => self.dismiss(seat, &format!("ERR {error}")),
            None => self.end(seat, Fate::Close),
        }
    }

    /// Ends a client that does not read its replies.
    fn overflow(&mut self, seat: Seat) {
        if self.clients[seat].fate() == Fate::Open {
            let address = &self.clients[seat].identity.address;
            tracing::warn!(address, "closing a client that has passed client-output-buffer-limit");
            self.stats.output_limit_disconnections += 1;
        }
        self.end(seat, Fate::Abort);
    }

    #[inline]
    pub(crate) fn terms(&self, seat: Seat) -> Terms {
        let client = &self.clients[seat];
        let input = if self.needs_password(client) {
            UNAUTHENTICATED
        } else {
            // The keyspace counts a string's bytes in 32 bits.
            let bulk_bytes = self.config.keyspace.max_string_bytes.min(u32::MAX as usize - 1);
            Limits { bulk_bytes, message_bytes: self.config.query_buffer_bytes, ..Limits::default() }
        };
        Terms { input, output: client.output_limit(&self.config.output_limits), fate: client.fate() }
    }

    /// Takes the outbox of a client that has something to be told. It may be only that its terms have changed.
    pub(crate) fn next_delivery(&mut self) -> Option<(Seat, Outbox)> {
        self.clients.next_delivery().map(|seat| (seat, mem::take(&mut self.clients[seat].outbox)))
    }

    /// Has a client among the next deliveries, even if it has nothing to be told.
    pub(crate) fn request_delivery(&mut self, seat: Seat) {
        self.clients.list_for_delivery(seat);
    }

    pub(crate) fn wants_shutdown(&self) -> bool {
        self.wants_shutdown
    }

    #[inline]
    fn client(&mut self) -> &mut Client {
        &mut self.clients[self.current]
    }

    #[inline]
    fn needs_password(&self, client: &Client) -> bool {
        !client.authenticated && !self.config.password.is_empty()
    }

    /// Keys do not age while a script is set aside.
    fn read_clock(&mut self) {
        self.now = (self.clock)();
        if !self.scripting.is_busy() {
            self.keyspace.set_time(self.now.as_millis() as i64);
        }
    }

    fn apply_config(&mut self) {
        let max_reply_bytes = match self.config.output_limits.normal.hard_bytes {
            0 => usize::MAX,
            limit => limit,
        };
        self.keyspace.settings = Settings { max_reply_bytes, ..self.config.keyspace };
        self.update_journal();
    }

    /// Acts for another client than the current one. What is written to the reply goes to its outbox.
    fn as_client(&mut self, seat: Seat, act: impl FnOnce(&mut Self)) {
        let mut reply = self.clients[seat].outbox.take_joined();
        reply.set_protocol(self.clients[seat].protocol);
        let outer_seat = mem::replace(&mut self.current, seat);
        let (outer_reply, outer_loan) = (mem::replace(&mut self.reply, reply), self.loan.take());
        self.contain(act);
        self.append_outbox();
        (self.current, self.loan) = (outer_seat, outer_loan);
        self.clients[seat].outbox.own = mem::replace(&mut self.reply, outer_reply);
        self.clients.list_for_delivery(seat);
    }

    /// Acts for the current client. A panic ends that client alone, though the work of many may be on the same stack.
    #[inline]
    fn contain<T>(&mut self, act: impl FnOnce(&mut Self) -> T) -> Option<T> {
        let seat = self.current;
        let outcome = eddyline::event_loop::contain_panic(|| act(self));
        if outcome.is_none() {
            self.current = seat;
            self.scripting.recover();
            self.retract_reply(0);
            self.end(seat, Fate::Abort);
            self.update_journal();
        }
        outcome
    }

    /// Puts what was pushed to the current client during a command after that command's reply.
    #[inline]
    fn append_outbox(&mut self) {
        let outbox = &mut self.clients[self.current].outbox;
        if !outbox.is_empty() {
            self.reply.encoded(outbox.take_joined().as_bytes());
        }
    }

    fn dismiss(&mut self, seat: Seat, reason: &str) {
        if self.clients[seat].fate() == Fate::Open {
            self.clients[seat].outbox.own.error(reason);
            self.end(seat, Fate::Close);
        }
    }

    /// Runs no more of a client's commands, and has its connection closed.
    fn end(&mut self, seat: Seat, fate: Fate) {
        self.unblock(seat);
        self.unwatch(seat);
        self.unsubscribe_all(seat);
        let client = &mut self.clients[seat];
        if client.fate() != Fate::Abort {
            client.state = State::Ended(fate);
        }
        client.backlog = Default::default();
        self.clients.list_for_delivery(seat);
    }

    /// Lets a client that was held go on with its backlog.
    fn resume(&mut self, seat: Seat) {
        let client = &mut self.clients[seat];
        if client.fate() == Fate::Open {
            client.state = State::Ready;
            client.last_active = self.now;
            if !client.backlog.is_empty() {
                self.resumed.push_back(seat);
            }
        }
    }
}
