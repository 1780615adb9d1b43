//! The commands on whole databases, which concern watchers and blocked clients as well as keys.

use crate::call::{Arg, Args};
use crate::engine::context::{Context, ServerCommand};
use crate::error::{Error, Result};
use crate::keyspace::{DATABASES, database};
use crate::table::{Command, Flags, WRITE};

pub(super) const COMMANDS: &[ServerCommand] = &[
    Command::server("select", 2, Flags::FAST, select),
    Command::server("swapdb", 3, WRITE, swap).fast(),
    Command::server("flushdb", -1, WRITE, flush_selected),
    Command::server("flushall", -1, WRITE, flush_all),
];

fn select(context: &mut Context<'_>, args: Args<'_>) -> Result {
    context.session.db = database(args[1].integer()?)?;
    context.reply.ok();
    Ok(())
}

fn swap(context: &mut Context<'_>, args: Args<'_>) -> Result {
    let first = args[1].integer().map_err(|_| "ERR invalid first DB index")?;
    let second = args[2].integer().map_err(|_| "ERR invalid second DB index")?;
    let (first, second) = (database(first)?, database(second)?);
    if first != second {
        context.store.swap(first, second);
        context.node.invalidate_all();
        context.store.effects.stating().count_change().command("SWAPDB").integer(first).integer(second);
    }
    context.reply.ok();
    Ok(())
}

fn flush_selected(context: &mut Context<'_>, args: Args<'_>) -> Result {
    let db = context.session.db;
    flush(context, args, "FLUSHDB", db..db + 1)
}

fn flush_all(context: &mut Context<'_>, args: Args<'_>) -> Result {
    flush(context, args, "FLUSHALL", 0..DATABASES)?;
    context.node.persistence.is_snapshot_obsolete = context.node.config.persistence.saves();
    Ok(())
}

pub(super) fn is_flush_mode(options: Args<'_>) -> bool {
    options.len() <= 1 && options.iter().all(|mode| mode.is("sync") || mode.is("async"))
}

/// Large tables are freed in the background in either mode.
fn flush(context: &mut Context<'_>, args: Args<'_>, name: &str, databases: std::ops::Range<usize>) -> Result {
    if !is_flush_mode(&args[1..]) {
        return Err(Error::SYNTAX);
    }
    databases.for_each(|db| context.store.flush(db));
    context.node.invalidate_all();
    context.store.effects.stating().count_change().command(name);
    context.reply.ok();
    Ok(())
}
