//! `MULTI`, `EXEC` and `WATCH`.

use crate::call::Args;
use crate::engine::context::{Context, Origin, ServerCommand};
use crate::engine::node::clients::Close;
use crate::engine::{dispatch, events};
use crate::error::Result;
use crate::resp::{Batch, Queue};
use crate::table::{Command, Flags, Keys};

const CONTROL: Flags = Flags::NOSCRIPT.union(Flags::NOT_QUEUED).union(Flags::ALLOW_BUSY).union(Flags::FAST);

pub(super) const COMMANDS: &[ServerCommand] = &[
    Command::server("multi", 1, CONTROL, multi),
    Command::server("exec", 1, Flags::NOSCRIPT.union(Flags::NOT_QUEUED).union(Flags::SKIP_SLOWLOG), exec),
    Command::server("discard", 1, CONTROL, discard),
    Command::server("watch", -2, CONTROL, watch).keys(Keys::ALL),
    Command::server("unwatch", 1, CONTROL.difference(Flags::NOT_QUEUED), unwatch),
];

fn multi(context: &mut Context<'_>, _: Args<'_>) -> Result {
    if context.session.transaction.is_some() {
        return Err("ERR MULTI calls can not be nested".into());
    }
    context.session.transaction = Some(Box::default());
    context.reply.ok();
    Ok(())
}

fn exec(context: &mut Context<'_>, _: Args<'_>) -> Result {
    let transaction = context.session.transaction.take().ok_or("ERR EXEC without MULTI")?;
    // Looking at a key that has expired since it was watched records the change.
    for (db, key) in context.store.watchers.keys_of(context.session.client) {
        context.store.keyspace.kind_of(*db, key);
    }
    events::propagate(context.store, context.node, None);
    let watched_key_changed = context.store.watchers.unwatch(context.session.client);
    if transaction.has_failed {
        return Err("EXECABORT Transaction discarded because of previous errors.".into());
    }
    if watched_key_changed {
        context.reply.null_array();
    } else {
        context.reply.array(transaction.commands.len());
        run_transaction(context, transaction.commands);
    }
    Ok(())
}

fn discard(context: &mut Context<'_>, _: Args<'_>) -> Result {
    context.session.transaction.as_ref().ok_or("ERR DISCARD without MULTI")?;
    context.discard_transaction();
    context.reply.ok();
    Ok(())
}

fn watch(context: &mut Context<'_>, args: Args<'_>) -> Result {
    if context.session.transaction.is_some() {
        return Err("ERR WATCH inside MULTI is not allowed".into());
    }
    let (client, db) = (context.session.client, context.session.db);
    // A key that has expired already must go now, or its going would later count as a change.
    if !context.node.scripts.is_busy() {
        args[1..].iter().for_each(|key| _ = context.store.keyspace.kind_of(db, key));
        events::propagate(context.store, context.node, None);
    }
    args[1..].iter().for_each(|key| context.store.watchers.watch(client, db, key));
    events::update_journal(context.store, context.node);
    context.reply.ok();
    Ok(())
}

fn unwatch(context: &mut Context<'_>, _: Args<'_>) -> Result {
    context.store.watchers.unwatch(context.session.client);
    context.reply.ok();
    Ok(())
}

/// Runs commands back to back. If one is a script that becomes overdue, the rest are suspended with it.
pub(super) fn run_transaction(context: &mut Context<'_>, mut commands: Queue) {
    while !commands.is_empty() && context.session.suspended.is_none() {
        let (mut batch, mut done) = (Batch::default(), 0);
        commands.peek(&mut batch);
        let context = &mut Context { shared: batch.shared(), ..context.nested(Origin::Transaction) };
        for args in batch.iter() {
            let entry = context.commands.find(args).expect("only known commands are queued");
            dispatch::dispatch_indirect(context, entry, args);
            dispatch::limit_reply(context);
            // A transaction runs to its end even if its client has been closed, but nobody will read the replies.
            if context.client().closing() == Some(Close::Abort) {
                context.reply.clear();
            }
            done += 1;
            if context.session.suspended.is_some() {
                break;
            }
        }
        drop(batch);
        commands.remove(done);
    }
    if let Some(suspended) = &mut context.session.suspended {
        suspended.rest_of_transaction = commands;
    }
}
