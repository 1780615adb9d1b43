//! What a command on the connection or the server is given.

use super::index;
use super::node::Node;
use super::node::clients::Client;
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
