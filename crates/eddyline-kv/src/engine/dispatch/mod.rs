//! The path of one command: check that it may run, run it, and pass on what it did.

mod authorize;
mod disk;
mod observe;
mod role;

use std::fmt::Write;

pub(super) use self::authorize::{authorize, explain, log_refusal};
pub(super) use self::role::{allow_read, is_primary};
use super::context::{Context, Entry, Origin, Run};
use super::events;
use super::node::clients::{Close, Role, State};
use super::session::Replies;
use crate::call::{Arg, Args, Call};
use crate::error::{Error, Result};
use crate::keyspace::{Room, SLICE_BYTES};
use crate::resp::Protocol;
use crate::table::Flags;

pub(super) const OUT_OF_MEMORY: Error = Error::fixed("OOM command not allowed when used memory > 'maxmemory'.");

/// Takes a command from a client. `hash` is that of its first key. Returns false if the command must wait for the end
/// of `CLIENT PAUSE`, or of a `MIGRATE`, or for the disk.
#[inline(always)]
pub(super) fn dispatch(context: &mut Context<'_>, entry: Option<&Entry>, args: Args<'_>, hash: Option<u64>) -> bool {
    context.session.last_command = entry.map(|entry| entry.command.name);
    let known = entry.ok_or_else(|| unknown_command(context, args));
    let admitted = known.and_then(|entry| admit(context, entry, args).map(|()| entry));
    // What is said of keys that were evicted to make room comes before the reply, which may have their new values.
    if context.session.is_tracking {
        context.append_pushed();
    }
    let start = context.reply.len();
    match admitted {
        Err(error) => reject(context, entry, &error),
        Ok(entry) if context.node.may_pause() && must_pause(context, entry, args) => {
            context.client().state = State::Paused;
            return false;
        }
        Ok(entry) if context.node.persistence.holds_writes && disk::hold_if_write(context, entry, args) => {
            return false;
        }
        Ok(entry) if context.session.transaction.is_some() && !entry.command.flags.contains(Flags::NOT_QUEUED) => {
            queue(context, entry, args);
        }
        Ok(entry) => {
            invoke(context, entry, args, hash);
            if context.wait.is_some() || context.session.suspended.is_some() {
                set_aside(context, args, start);
                return true;
            }
        }
    }
    // Confirmations of subscriptions are pushed messages, not replies.
    let is_push = |entry: &Entry| entry.command.flags.contains(Flags::PUBSUB | Flags::ALLOW_SUBSCRIBED);
    if context.session.replies != Replies::On && !entry.is_some_and(is_push) {
        context.session.withhold_reply(context.reply, start);
    }
    true
}

/// Runs a command that comes from `EXEC`, from a script, or from a wait, and writes its error if it fails. Returns
/// false if the client may not run it.
pub(super) fn dispatch_indirect(context: &mut Context<'_>, entry: &Entry, args: Args<'_>) -> bool {
    let permission = authorize(context, entry, args)
        .and_then(|()| role::admit_again(context, entry))
        .and_then(|()| disk::admit_again(context, entry, args));
    match &permission {
        Ok(()) => invoke(context, entry, args, None),
        Err(error) => {
            context.node.stats.commands[entry.id].rejected += 1;
            write_error(context, error);
        }
    }
    permission.is_ok()
}

/// Runs a command of the append-only file, which nothing may refuse.
pub(super) fn replay(context: &mut Context<'_>, entry: &Entry, args: Args<'_>) {
    invoke(context, entry, args, None);
}

/// Whether a script may start to change the data.
pub(super) fn allow_write(context: &Context<'_>) -> Result {
    role::allow_write(context)?;
    if context.node.persistence.has_failure() { disk::allow_write(context) } else { Ok(()) }
}

#[inline(always)]
fn admit(context: &mut Context<'_>, entry: &Entry, args: Args<'_>) -> Result {
    let flags = entry.command.flags;
    if !entry.command.accepts(args.len()) {
        return Err(arity_error(entry));
    }
    authorize(context, entry, args)?;
    let client = context.client();
    if client.is_subscribed && client.protocol == Protocol::Resp2 && !flags.contains(Flags::ALLOW_SUBSCRIBED) {
        return Err(not_while_subscribed(entry));
    }
    if !context.node.monitors.is_empty()
        && context.node.monitors.contains(&context.session.client)
        && flags.intersects(Flags::READONLY | Flags::WRITE | Flags::MAY_REPLICATE)
    {
        return Err("ERR Replica can't interact with the keyspace".into());
    }
    if context.node.scripts.is_busy() {
        return if flags.contains(Flags::ALLOW_BUSY) { Ok(()) } else { Err(context.node.scripts.busy_error()) };
    }
    role::admit(context, entry)?;
    disk::admit(context, entry, args)?;
    let may_grow = match &context.session.transaction {
        Some(_) if flags.contains(Flags::NO_MULTI) => return Err("ERR Command not allowed inside a transaction".into()),
        Some(transaction) if entry.command.name == "exec" => transaction.flags.contains(Flags::DENYOOM),
        Some(_) => !flags.contains(Flags::NOT_QUEUED),
        None => flags.contains(Flags::DENYOOM),
    };
    if events::make_room(context.store, context.node) == Room::Full && may_grow { Err(OUT_OF_MEMORY) } else { Ok(()) }
}

/// Runs a command that has been admitted. This is the only caller of commands' functions, so every write is logged here.
#[inline(always)]
fn invoke(context: &mut Context<'_>, entry: &Entry, args: Args<'_>, first_key_hash: Option<u64>) {
    let (start, db) = (context.reply.len(), context.session.db);
    let started = observe::begin(context, entry, args);
    context.node.persistence.is_writing |= entry.command.flags.contains(Flags::WRITE);
    let result = match entry.command.run {
        Run::Data(run) => {
            context.store.keyspace.records_uses = !context.session.is_no_touch;
            let mut call = Call {
                keyspace: &mut context.store.keyspace,
                reply: context.reply,
                db,
                first_key_hash,
                is_nested: context.origin.is_nested(),
                can_lend: context.origin != Origin::Script,
                effects: context.store.effects.stating(),
                shared: context.shared,
                wait: &mut context.wait,
            };
            run(&mut call, args)
        }
        Run::Server(run) => {
            let result = run(context, args);
            events::count_registered(context.store, context.node, context.session.client);
            result
        }
    };
    let was_written = events::propagate(context.store, context.node, Some(context.session.client));
    match result {
        Ok(()) if context.store.effects.is_on() => {
            let is_write = was_written && entry.command.flags.contains(Flags::WRITE);
            context.store.effects.commit(db, is_write.then_some(args));
        }
        Ok(()) => {}
        Err(error) => fail(context, entry, start, error),
    }
    observe::observe(context, entry, args, started, context.reply.len().saturating_sub(start));
}

/// Holds a client whose command has not ended: it has blocked, or its script is overdue.
#[inline(never)]
fn set_aside(context: &mut Context<'_>, args: Args<'_>, start: usize) {
    if let Some(suspended) = &mut context.session.suspended {
        suspended.reply = context.reply.split_off(start);
    }
    if let Some(wait) = context.wait.take() {
        context.client().state = State::Blocked;
        context.store.waiters.add(context.session.client, context.session.db, args, wait, context.node.now);
        events::count_registered(context.store, context.node, context.session.client);
        events::update_journal(context.store, context.node);
    }
}

fn queue(context: &mut Context<'_>, entry: &Entry, args: Args<'_>) {
    if let Some(transaction) = &mut context.session.transaction {
        transaction.commands.push(args, context.shared);
        transaction.flags |= context.node.scripts.flags_of(entry.command.name, entry.command.flags, args);
    }
    context.reply.encoded(b"+QUEUED\r\n");
    context.node.limit_queued_input(context.session);
}

fn must_pause(context: &Context<'_>, entry: &Entry, args: Args<'_>) -> bool {
    let may_write = flags_at_run(context, entry, args).intersects(Flags::WRITE | Flags::MAY_REPLICATE);
    // Replicas' acknowledgements go on, so that an operator can see them catch up.
    let is_replica = context.node.clients[context.session.client].role == Role::Replica;
    (!is_replica && context.node.pause.is_some_and(|pause| !pause.writes_only || may_write))
        || may_change_locked_key(context, entry, args)
}

/// Whether a command could change a key that `MIGRATE` is sending.
fn may_change_locked_key(context: &Context<'_>, entry: &Entry, args: Args<'_>) -> bool {
    let (flags, migrations) = (flags_at_run(context, entry, args), &context.node.migrations);
    let is_script = flags.contains(Flags::MAY_REPLICATE | Flags::NOSCRIPT);
    // A script need not name its keys, and neither a transaction nor `FLUSHALL` does.
    let keys = entry.command.keys.find(args).filter(|keys| !keys.is_empty() && !is_script);
    migrations.has_locks()
        && !is_primary(context)
        && (flags.contains(Flags::WRITE) || is_script)
        && keys.is_none_or(|keys| keys.iter().any(|key| migrations.is_locked(key)))
}

/// Whether a command that could store much must wait for eviction to catch up. If so, this evicts a slice.
#[cold]
pub(super) fn must_await_eviction(context: &mut Context<'_>, entry: &Entry, args: Args<'_>) -> bool {
    let stores_little = entry.is_quick && args.iter().map(|word| word.len()).sum::<usize>() < SLICE_BYTES;
    !stores_little
        && !context.node.scripts.is_busy()
        && context.store.keyspace.is_eviction_behind()
        && entry.command.accepts(args.len())
        && !entry.command.flags.contains(Flags::PUBSUB)
        && flags_at_run(context, entry, args).intersects(Flags::DENYOOM | Flags::MAY_REPLICATE)
        && events::make_room(context.store, context.node) == Room::Evicting
}

/// A command's flags, or those of the transaction or script that it runs. `args` has the command's arity.
fn flags_at_run(context: &Context<'_>, entry: &Entry, args: Args<'_>) -> Flags {
    match &context.session.transaction {
        Some(transaction) if entry.command.name == "exec" => transaction.flags,
        _ => context.node.scripts.flags_of(entry.command.name, entry.command.flags, args),
    }
}

/// Ends the client, and drops its replies, if it has more output than it may have waiting.
#[inline]
pub(super) fn limit_reply(context: &mut Context<'_>) {
    let client = &context.node.clients[context.session.client];
    if context.node.output_limit(client).is_exceeded_by(client.unsent_bytes() + context.reply.total_len()) {
        context.reply.clear();
        context.node.close_for_output(context.session.client);
    }
}

#[cold]
fn reject(context: &mut Context<'_>, entry: Option<&Entry>, error: &Error) {
    if let Some(entry) = entry {
        context.node.stats.commands[entry.id].rejected += 1;
    }
    if let (Some(entry), Error::Text(text)) = (entry, error)
        && entry.command.name == "exec"
    {
        context.discard_transaction();
        let reason = text.strip_prefix("ERR ").unwrap_or(text);
        return write_error(context, &format!("EXECABORT Transaction discarded because of: {reason}").into());
    }
    if let Some(transaction) = &mut context.session.transaction {
        transaction.has_failed = true;
    }
    write_error(context, error);
}

/// Replaces the reply that begins at `start` with an error.
#[cold]
pub(super) fn fail(context: &mut Context<'_>, entry: &Entry, start: usize, error: Error) {
    context.node.stats.commands[entry.id].failed += 1;
    context.store.effects.discard_stated();
    context.reply.truncate(start);
    write_error(context, &if error == Error::Arity { arity_error(entry) } else { error });
}

pub(super) fn write_error(context: &mut Context<'_>, error: &Error) {
    let Error::Text(text) = error else { unreachable!("arity errors are given their command's name first") };
    // A command's error inside a script is no reply to a client. If the script passes it on, it counts then.
    if context.origin != Origin::Script {
        context.node.stats.count_error(text);
        if is_primary(context) {
            role::fail_stream(context, text);
        }
    }
    context.reply.error(text.as_bytes());
}

#[cold]
fn unknown_command(context: &mut Context<'_>, args: Args<'_>) -> Error {
    let name = args[0].quoted();
    let is_any = |names: &[&str]| names.iter().any(|name| args[0].is(name));
    if is_any(&["post", "host:"]) {
        // A web page can make a browser send this, with commands in its body.
        tracing::warn!("closing a connection that sent an HTTP request");
        context.node.clients.close(context.session.client, Close::Abort);
    }
    if context.commands.top_level(args[0]).is_some() {
        return format!("ERR unknown subcommand '{}'. Try {} HELP.", args[1].quoted(), name.to_uppercase()).into();
    }
    let mut shown = String::new();
    for word in args[1..].iter().take(128) {
        if let Some(room @ 1..) = 128usize.checked_sub(shown.len()) {
            _ = write!(shown, "'{}' ", word[..word.len().min(room)].quoted());
        }
    }
    format!("ERR unknown command '{name}', with args beginning with: {shown}").into()
}

#[cold]
fn arity_error(entry: &Entry) -> Error {
    format!("ERR wrong number of arguments for '{}' command", entry.command.name).into()
}

#[cold]
fn not_while_subscribed(entry: &Entry) -> Error {
    let allowed = "only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET are allowed in this context";
    format!("ERR Can't execute '{}': {allowed}", entry.command.name).into()
}
