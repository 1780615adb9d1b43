//! Decides whose commands run next: a batch as it arrives, the waiters that it wakes, and clients' backlogs.
//!
//! A client's commands run as they arrive until it has had its *slice* of the loop's turn, or has too much output
//! unsent. The rest wait in its backlog. Before the loop sleeps, the clients with a backlog get further slices, in rotation.

use std::mem;
use std::time::Duration;

use eddyline::event_loop::contain_panic;
use smallvec::SmallVec;

use super::context::{Context, Index, Origin};
use super::node::Node;
use super::node::clients::{Close, State};
use super::replication::waits;
use super::session::ClientId;
use super::store::{Interruption, Store, Waiter};
use super::{commands, dispatch, events, prefetch};
use crate::effects::Readers;
use crate::keyspace::Room;
use crate::resp::{Batch, SharedWords, Writer};

/// How long one client's commands run before others get a chance. A command is never interrupted.
const SLICE: Duration = Duration::from_micros(250);
/// The most batches in a slice of a backlog, which ends it even on a clock that stands still or steps back.
const SLICE_BATCHES: usize = 64;
/// How long all backlogs together run in one turn.
const BACKLOG_TIME: Duration = Duration::from_millis(1);
/// Backlogs get this much more time for each client that has output waiting, which is about what a send to it costs.
/// Each turn ends in a send to every subscriber that was written to, so a publisher's batch should be spread over few
/// turns. Other clients wait for those sends in any case, and this at most doubles their wait.
const TIME_PER_DELIVERY: Duration = Duration::from_micros(3);
/// The bound on both together.
const MAX_BACKLOG_TIME: Duration = Duration::from_millis(4);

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
        events::read_clock(self.store, self.node);
        self.run_as(client, reply, |context| {
            if mem::replace(&mut context.session.last_turn, context.node.turn) != context.node.turn {
                context.session.slice_ends = context.node.now + SLICE;
            }
            // Clients are closed for their total only between turns, and one turn could bring thousands of large replies.
            let has_room = context.node.exceeded_client_limit().is_none() || context.client().is_no_evict;
            let done = if context.session.backlog.is_empty() && has_room { run_batch(context, batch) } else { 0 };
            if done < batch.len() && context.client().closing().is_none() {
                context.session.backlog.push(batch, done);
                context.node.limit_queued_input(context.session);
                context.node.clients.schedule(client);
            }
        });
        self.settle();
    }

    /// Gives slices to the clients whose backlogs can run, in rotation, as far as there is time.
    pub(super) fn run_backlogs(&mut self) {
        let deliveries = u32::try_from(self.node.clients.deliveries().len()).unwrap_or(u32::MAX);
        let time = (BACKLOG_TIME + TIME_PER_DELIVERY * deliveries).min(MAX_BACKLOG_TIME);
        let (ends, slices_each) = (self.node.now + time, (time.as_micros() / SLICE.as_micros()) as usize);
        for _ in 0..self.node.clients.scheduled_count() * slices_each {
            let Some(client) = self.node.clients.next_scheduled() else { return };
            self.run_late(client, run_backlog);
            self.node.clients.schedule(client);
            self.settle();
            if self.node.now > ends || self.node.scripts.is_busy() {
                return;
            }
        }
    }

    /// Gives an overdue script its next slice.
    pub(super) fn continue_script(&mut self) {
        if let Some(client) = self.node.scripts.busy_client() {
            self.run_late(client, commands::continue_script);
            // A client that was closed meanwhile could not be released while its script needed its session.
            if let Some(how) = self.node.clients[client].closing() {
                self.node.clients.close(client, how);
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
                self.end_wait(client, |context| answer_interrupted(context, &waiter, why));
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
        if self.node.clients.get(id).is_none_or(|client| client.closing().is_none()) {
            return;
        }
        self.store.waiters.remove(id);
        self.store.watchers.unwatch(id);
        self.node.unsubscribe_all(id);
        self.node.monitors.remove(&id);
        self.node.end_replication_with(id);
        self.node.tracking.stop(self.node.clients[id].identity.id);
        self.node.clients.account(id, |buffers| (buffers.queued_bytes, buffers.registered_bytes) = (0, 0));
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
        events::propagate(self.store, self.node, None);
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
                events::count_registered(context.store, context.node, client);
                context.node.clients.resume(client, context.node.now);
            }
        });
    }

    /// Like [`Self::run_as`], with the replies left in the client's output for the next delivery.
    fn run_late(&mut self, client: ClientId, work: impl FnOnce(&mut Context<'_>)) {
        let mut reply = mem::take(&mut self.node.clients[client].output);
        self.run_as(client, &mut reply, work);
        if !self.node.clients[client].is_disconnected {
            self.node.clients[client].output = reply;
        }
        self.node.clients.close_if_finished(client);
        self.node.clients.list_for_delivery(client);
    }

    /// Lends a client's session to `work`. A panic ends that client alone, though others' work may be on the stack,
    /// unless it comes in the middle of a write. That stops the server.
    #[inline]
    fn run_as(&mut self, client: ClientId, reply: &mut Writer, work: impl FnOnce(&mut Context<'_>)) {
        let Self { store, node, commands } = self;
        let mut session = node.clients[client].session.take().expect("a client runs one command at a time");
        reply.set_protocol(node.clients[client].protocol);
        let (origin, shared) = (Origin::Client, SharedWords::NONE);
        let mut context = Context { session: &mut session, store, node, reply, commands, origin, shared, wait: None };
        context.append_pushed();
        if contain_panic(|| work(&mut context)).is_none() {
            context.node.scripts.recover();
            context.node.clients.close(client, Close::Abort);
            context.store.effects.discard_stated();
            if context.node.persistence.is_writing {
                context.store.effects.discard_unit();
                context.node.poison();
            }
            context.store.effects.readers = Readers::all();
            events::update_journal(context.store, context.node);
        }
        end_command(&mut context);
        if session.queued_bytes() != node.clients[client].buffers.queued_bytes {
            node.clients.account(client, |buffers| buffers.queued_bytes = session.queued_bytes());
        }
        node.clients[client].session = Some(session);
    }
}

fn answer_interrupted(context: &mut Context<'_>, waiter: &Waiter, why: Interruption) {
    if matches!(why, Interruption::Dismissal(_)) {
        context.node.clients.close(context.session.client, Close::Graceful);
    }
    match (why, waiter.demand) {
        (Interruption::Timeout, None) => (waiter.on_timeout)(context.reply),
        (Interruption::Timeout, Some(demand)) => waits::answer(context.store, context.node, demand, context.reply),
        (Interruption::Error(error) | Interruption::Dismissal(error), _) => {
            let entry = context.commands.find(&waiter.command.words(0).collect::<Vec<_>>());
            dispatch::fail(context, entry.expect("only known commands block"), context.reply.len(), error);
        }
    }
}

#[inline]
fn is_unsettled(store: &Store, node: &Node) -> bool {
    store.waiters.has_news() || !node.clients.closed.is_empty()
}

/// Returns how many commands were taken before the client had to stop.
#[inline]
fn run_batch(context: &mut Context<'_>, batch: &Batch<'_>) -> usize {
    let context = &mut Context { shared: batch.shared(), ..context.nested(Origin::Client) };
    context.client().last_active = context.node.now;
    let mut planned = SmallVec::new();
    prefetch::plan(&context.store.keyspace, context.commands, context.session.db, batch, &mut planned);
    for (done, (args, &(entry, hash))) in batch.iter().zip(planned.iter()).enumerate() {
        let must_wait = !may_go_on(context)
            || (context.node.room == Room::Evicting
                && entry.is_some_and(|entry| dispatch::must_await_eviction(context, entry, args)));
        if must_wait || !dispatch::dispatch(context, entry, args, hash) {
            return done;
        }
        end_command(context);
        dispatch::limit_reply(context);
        // A client that is no longer ready may be among those to settle, which needs its session back first.
        if is_unsettled(context.store, context.node) && context.client().is_ready() {
            Scheduler { store: context.store, node: context.node, commands: context.commands }.settle_all();
            context.append_pushed();
        }
    }
    batch.len()
}

#[inline]
fn may_go_on(context: &Context<'_>) -> bool {
    let client = &context.node.clients[context.session.client];
    client.is_ready()
        && client.takes_more_than(client.buffers.unsent_bytes() + context.reply.total_len())
        && context.node.now <= context.session.slice_ends
}

fn run_backlog(context: &mut Context<'_>) {
    context.session.slice_ends = context.node.now + SLICE;
    for _ in 0..SLICE_BATCHES {
        let Some(mut commands) = context.session.backlog.pop() else { return };
        let mut batch = Batch::default();
        commands.peek(&mut batch);
        let done = run_batch(context, &batch);
        drop(batch);
        events::read_clock(context.store, context.node);
        commands.remove(done);
        if !commands.is_empty() {
            return context.session.backlog.put_back(commands);
        }
    }
}

#[inline]
fn end_command(context: &mut Context<'_>) {
    // An overdue script's effects so far belong in one unit with the rest.
    if !context.node.scripts.is_busy() {
        let was_writing = mem::take(&mut context.node.persistence.is_writing);
        if let Some(positions) = context.store.effects.end_unit() {
            context.session.last_write = positions;
            if was_writing {
                context.session.awaited_position = positions.file;
            }
        }
    }
    // As in Redis, no subcommand of `CLIENT` uses up `CLIENT CACHING`.
    if context.session.has_said_caching && !context.session.last_command.is_some_and(|it| it.starts_with("client|")) {
        context.session.has_said_caching = context.session.transaction.is_some() || !context.client().is_ready();
    }
    context.append_pushed();
}
