//! Decides whose commands run next: a batch as it arrives, the waiters that it wakes, and clients' backlogs.

use std::mem;

use eddyline::event_loop::contain_panic;
use smallvec::SmallVec;

use super::context::{Context, Index, Origin};
use super::node::Node;
use super::node::clients::{Close, State};
use super::session::ClientId;
use super::store::{Interruption, Store};
use super::{commands, dispatch, events, prefetch};
use crate::resp::{Batch, Writer};

/// How many batches of their backlogs clients may run in one turn, together.
const BACKLOG_BATCHES: usize = 64;

/// The parts of the server between two clients' commands.
pub(super) struct Scheduler<'a> {
    pub(super) store: &'a mut Store,
    pub(super) node: &'a mut Node,
    pub(super) commands: &'static Index,
}

impl Scheduler<'_> {
    /// Runs as much of a batch as the client is ready for, and adds the rest to its backlog.
    #[inline]
    pub(super) fn execute(&mut self, client: ClientId, batch: &Batch<'_>, reply: &mut Writer) {
        self.run_as(client, reply, |context| {
            let done = if context.session.backlog.is_empty() { run_batch(context, batch) } else { 0 };
            if done < batch.len() && context.client().closing().is_none() {
                batch.iter().skip(done).for_each(|args| context.session.backlog.push(args));
                context.node.limit_queued_input(context.session);
            }
        });
        self.settle();
    }

    /// Gives each client that is ready and has a backlog a batch.
    pub(super) fn run_backlogs(&mut self) {
        for _ in 0..BACKLOG_BATCHES.max(self.node.clients.runnable.len()) {
            let Some(id) = self.node.clients.runnable.pop_front() else { return };
            let client = self.node.clients.get(id).filter(|client| client.is_ready());
            if client.and_then(|client| client.session.as_ref()).is_some_and(|session| !session.backlog.is_empty()) {
                self.run_late(id, run_backlog);
                self.settle();
            }
        }
    }

    /// Gives an overdue script its next slice.
    pub(super) fn continue_script(&mut self) {
        if let Some(client) = self.node.scripts.busy_client() {
            self.run_late(client, commands::continue_script);
            if self.node.clients[client].is_disconnected {
                self.node.clients.close(client, Close::Abort);
            }
        }
    }

    /// Finishes what commands have left to do for other clients. This runs between commands, so that waiters never see
    /// the middle of a transaction or a script.
    #[inline]
    pub(super) fn settle(&mut self) {
        if is_unsettled(self.store, self.node) {
            self.settle_all();
        }
    }

    #[inline(never)]
    fn settle_all(&mut self) {
        loop {
            if let Some(client) = self.node.clients.closed.pop() {
                self.release(client);
            } else if let Some((client, waiter, why)) = self.store.waiters.next_interrupted() {
                self.end_wait(client, |context| match why {
                    Interruption::Timeout => (waiter.on_timeout)(context.reply),
                    Interruption::Error(error) => {
                        let entry = context.commands.find(&waiter.command.words(0).collect::<Vec<_>>());
                        dispatch::fail(context, entry.expect("only known commands block"), context.reply.len(), error);
                    }
                });
            } else if !self.node.scripts.is_busy()
                && let Some((db, key)) = self.store.waiters.next_signalled()
            {
                self.serve_waiters(db, &key);
            } else {
                return;
            }
        }
    }

    /// Takes a closed client off every list, and forgets it if its connection has gone too.
    fn release(&mut self, id: ClientId) {
        if self.node.clients.get(id).is_none() {
            return;
        }
        self.store.waiters.remove(id);
        self.store.watchers.unwatch(id);
        self.node.unsubscribe_all(id);
        let client = &mut self.node.clients[id];
        if let Some(session) = &mut client.session {
            (session.backlog, session.transaction) = Default::default();
        }
        if client.is_disconnected && self.node.scripts.busy_client() != Some(id) {
            self.node.clients.remove(id);
        }
    }

    fn serve_waiters(&mut self, db: usize, key: &[u8]) {
        let mut served = None;
        loop {
            let kind = self.store.keyspace.kind_of(db, key);
            served = self.store.waiters.next_due((db, key), kind, served);
            let Some(client) = served.map(|ticket| ticket.client) else { break };
            let command = self.store.waiters.get(client).expect("each ticket has its waiter").command.clone();
            self.end_wait(client, |context| {
                let args: SmallVec<[_; 8]> = command.words(0).collect();
                let entry = context.commands.find(&args).expect("only known commands block");
                dispatch::dispatch_indirect(context, entry, &args);
            });
        }
        events::propagate(self.store, self.node);
    }

    /// Has `answer` reply to a blocked client, which is then ready again, unless `answer` asks to wait on.
    fn end_wait(&mut self, client: ClientId, answer: impl FnOnce(&mut Context<'_>)) {
        if self.node.clients.get(client).is_none_or(|client| client.state != State::Blocked) {
            return;
        }
        self.run_late(client, |context| {
            let start = context.reply.len();
            context.origin = Origin::Retry;
            answer(context);
            if context.wait.is_none() {
                context.session.withhold_reply(context.reply, start);
                context.store.waiters.remove(client);
                context.node.clients.resume(client, context.node.now);
            }
        });
    }

    /// Like [`Self::run_as`], with the replies left in the client's output for the next delivery.
    pub(super) fn run_late(&mut self, client: ClientId, work: impl FnOnce(&mut Context<'_>)) {
        let mut reply = mem::take(&mut self.node.clients[client].output);
        self.run_as(client, &mut reply, work);
        self.node.clients[client].output = reply;
        self.node.clients.list_for_delivery(client);
    }

    /// Lends a client's session to `work`. A panic ends that client alone, though others' work may be on the stack.
    #[inline]
    fn run_as(&mut self, client: ClientId, reply: &mut Writer, work: impl FnOnce(&mut Context<'_>)) {
        let Self { store, node, commands } = self;
        let mut session = node.clients[client].session.take().expect("a client runs one command at a time");
        reply.set_protocol(node.clients[client].protocol);
        let mut context =
            Context { session: &mut session, store, node, reply, commands, origin: Origin::Client, wait: None };
        append_pushed(&mut context);
        if contain_panic(|| work(&mut context)).is_none() {
            context.node.scripts.recover();
            context.node.clients.close(client, Close::Abort);
            context.store.effects.discard_stated();
            events::update_journal(context.store, context.node);
        }
        end_command(&mut context);
        node.clients[client].session = Some(session);
    }
}

#[inline]
fn is_unsettled(store: &Store, node: &Node) -> bool {
    store.waiters.has_news() || !node.clients.closed.is_empty()
}

/// Returns how many commands were taken before the client ceased to be ready.
#[inline]
fn run_batch(context: &mut Context<'_>, batch: &Batch<'_>) -> usize {
    events::read_clock(context.store, context.node);
    context.client().last_active = context.node.now;
    let mut planned = SmallVec::new();
    prefetch::plan(&context.store.keyspace, context.commands, context.session.db, batch, &mut planned);
    for (done, (args, &(entry, hash))) in batch.iter().zip(planned.iter()).enumerate() {
        if !context.client().is_ready() || !dispatch::dispatch(context, entry, args, hash) {
            return done;
        }
        end_command(context);
        dispatch::limit_reply(context);
        // A client that is no longer ready may be among those to settle, which needs its session back first.
        if is_unsettled(context.store, context.node) && context.client().is_ready() {
            Scheduler { store: context.store, node: context.node, commands: context.commands }.settle_all();
            append_pushed(context);
        }
    }
    batch.len()
}

fn run_backlog(context: &mut Context<'_>) {
    let mut backlog = mem::take(&mut context.session.backlog);
    let mut batch = Batch::default();
    backlog.peek(&mut batch);
    let done = run_batch(context, &batch);
    drop(batch);
    backlog.remove(done);
    if !backlog.is_empty() && context.client().is_ready() {
        context.node.clients.runnable.push_back(context.session.client);
    }
    context.session.backlog = backlog;
}

#[inline]
fn end_command(context: &mut Context<'_>) {
    // An overdue script's effects so far belong in one unit with the rest.
    if !context.node.scripts.is_busy() {
        context.store.effects.end_unit();
    }
    append_pushed(context);
}

/// Puts what was pushed to a client during its own command after that command's reply.
#[inline]
fn append_pushed(context: &mut Context<'_>) {
    let output = &mut context.node.clients[context.session.client].output;
    if !output.is_empty() {
        context.reply.append(&mut mem::take(output));
    }
}
