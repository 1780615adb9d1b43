//! What a command on the connection or the server is given.

use super::index;
use super::node::Node;
use super::node::clients::{Client, Role, State};
use super::node::tracking::{Mode, Tracker};
use super::session::{ClientId, Session};
use super::store::Store;
use crate::call::{Args, Wait};
use crate::error::Result;
use crate::resp::{SharedWords, Writer};
use crate::table::{Command, DataFn, Flags, Keys};

/// The whole command table.
pub(super) type Index = index::Index<Run>;
/// A row of the table, in its place among the others.
pub(super) type Entry = index::Entry<Run>;
/// The function of a command on the connection or the server.
pub(super) type ServerFn = fn(&mut Context<'_>, Args<'_>) -> Result;
pub(super) type ServerCommand = Command<ServerFn>;

/// A command's function, of either kind.
#[derive(Clone, Copy, Debug)]
pub(super) enum Run {
    Data(DataFn),
    Server(ServerFn),
}

/// How a command came to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Origin {
    Client,
    /// From `EXEC`.
    Transaction,
    Script,
    /// The command was blocked, and a key that it waits for has changed.
    Retry,
}

impl Origin {
    /// Whether the command is part of another, so that it may not block and time stands still for it.
    #[inline]
    pub(super) fn is_nested(self) -> bool {
        matches!(self, Self::Transaction | Self::Script)
    }
}

/// One client's view of the server, while its commands run.
pub(super) struct Context<'a> {
    pub(super) session: &'a mut Session,
    pub(super) store: &'a mut Store,
    pub(super) node: &'a mut Node,
    pub(super) reply: &'a mut Writer,
    pub(super) commands: &'static Index,
    pub(super) origin: Origin,
    /// The large arguments that can be kept without a copy.
    pub(super) shared: &'a SharedWords,
    /// Set by a command that has written no reply and wants to block.
    pub(super) wait: Option<Wait>,
}

impl Context<'_> {
    /// The context of commands that this one runs.
    pub(super) fn nested(&mut self, origin: Origin) -> Context<'_> {
        let Self { session, store, node, reply, commands, shared, .. } = self;
        Context { session, store, node, reply, commands, origin, shared, wait: None }
    }

    /// The caller's record in the directory of clients.
    #[inline]
    pub(super) fn client(&mut self) -> &mut Client {
        &mut self.node.clients[self.session.client]
    }

    /// Any client's session, the caller's included.
    pub(super) fn session_of(&self, client: ClientId) -> &Session {
        self.node.clients[client].session.as_deref().unwrap_or(self.session)
    }

    /// A client's line of `CLIENT LIST`.
    ///
    /// Libraries insist on the fields about Redis's fixed buffers, which are 0 since a client here has none.
    pub(super) fn describe_client(&self, id: ClientId) -> String {
        let (client, session, now) = (&self.node.clients[id], self.session_of(id), self.node.now);
        let identity = &client.identity;
        let tracker = self.tracker_of(id);
        let flags = [
            (self.node.monitors.contains(&id), 'O'),
            (client.role == Role::Replica, 'S'),
            (client.role == Role::Primary, 'M'),
            (client.is_subscribed, 'P'),
            (session.transaction.is_some(), 'x'),
            (matches!(client.state, State::Blocked | State::Held | State::Paused), 'b'),
            (self.store.watchers.is_touched(id), 'd'),
            (tracker.is_some(), 't'),
            (tracker.is_some_and(|it| it.is_redirect_broken), 'R'),
            (tracker.is_some_and(|it| it.mode == Mode::Broadcast), 'B'),
            (identity.is_unix, 'U'),
            (client.is_no_evict && client.role == Role::Normal, 'e'),
            (session.is_no_touch, 'T'),
        ];
        let flags: String = flags.iter().filter_map(|(is_set, letter)| is_set.then_some(letter)).collect();
        let [channels, patterns, shards] = client.subscriptions.each_ref().map(|names| names.len());
        let (queued, queued_bytes) = session
            .transaction
            .as_ref()
            .map(|it| &it.commands)
            .map_or((-1, 0), |it| (it.len() as i64, it.memory_bytes()));
        let (input, output) =
            (session.backlog.memory_bytes() + client.buffers.partial_bytes(), client.shown_output_bytes());
        format!(
            "id={} addr={} laddr={} fd=-1 name={} age={} idle={} flags={} db={} sub={channels} psub={patterns} \
             ssub={shards} multi={queued} qbuf={input} qbuf-free=0 argv-mem=0 multi-mem={queued_bytes} rbs=0 rbp=0 obl=0 \
             oll=0 omem={output} tot-mem={} events=r cmd={} user={} redir={} resp={} lib-name={} lib-ver={}\n",
            identity.id,
            identity.address,
            identity.local_address,
            identity.name,
            now.saturating_sub(identity.connected_at).as_secs(),
            now.saturating_sub(client.last_active).as_secs(),
            if flags.is_empty() { "N" } else { &flags },
            session.db,
            size_of::<Client>() + input + queued_bytes + output + client.buffers.registered_bytes,
            session.last_command.unwrap_or("NULL"),
            session.login.user.name,
            self.redirect_of(id),
            client.protocol.number(),
            identity.library_name,
            identity.library_version,
        )
    }

    /// A client's settings for `CLIENT TRACKING`, if that is on.
    pub(super) fn tracker_of(&self, client: ClientId) -> Option<&Tracker> {
        self.node.tracking.get(self.node.clients[client].identity.id)
    }

    /// The id of the client that gets this one's invalidations: 0 if it gets them itself, -1 if it is not tracking.
    pub(super) fn redirect_of(&self, client: ClientId) -> i64 {
        self.tracker_of(client).map_or(-1, |tracker| tracker.redirect.map_or(0, |(_, id)| id as i64))
    }

    pub(super) fn stop_tracking(&mut self) {
        let id = self.client().identity.id;
        self.node.tracking.stop(id);
        self.client().prefix_bytes = 0;
        (self.session.is_tracking, self.session.has_said_caching) = (false, false);
    }

    /// Puts the messages that have been pushed to the caller after its replies so far.
    #[inline]
    pub(super) fn append_pushed(&mut self) {
        let output = &mut self.node.clients[self.session.client].output;
        if !output.is_empty() {
            self.reply.append(&mut std::mem::take(output));
        }
    }

    /// Leaves `MULTI`, and forgets the keys of `WATCH`.
    pub(super) fn discard_transaction(&mut self) {
        self.session.transaction = None;
        self.store.watchers.unwatch(self.session.client);
    }
}

impl ServerCommand {
    /// Declares a command on the connection or the server.
    pub(super) const fn server(name: &'static str, arity: i8, flags: Flags, run: ServerFn) -> Self {
        Self { name, arity, flags, keys: Keys::None, run }
    }
}
