//! The commands on whole databases, which concern watchers and blocked clients as well as keys.

use crate::call::{Arg, Args};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::keyspace::{DATABASES, database};
use crate::table::{Command, Flags, WRITE};

pub(in crate::engine) const COMMANDS: &[Command] = &[
    Command::server("select", 2, Flags::FAST, select),
    Command::server("swapdb", 3, WRITE, swap).fast(),
    Command::server("flushdb", -1, WRITE, flush_selected),
    Command::server("flushall", -1, WRITE, flush_all),
];

fn select(engine: &mut Engine, args: Args<'_>) -> Result {
    engine.client().db = database(args[1].integer()?)?;
    engine.reply.ok();
    Ok(())
}

fn swap(engine: &mut Engine, args: Args<'_>) -> Result {
    let first = args[1].integer().map_err(|_| "ERR invalid first DB index")?;
    let second = args[2].integer().map_err(|_| "ERR invalid second DB index")?;
    let (first, second) = (database(first)?, database(second)?);
    if first != second {
        for (db, other) in [(first, second), (second, first)] {
            engine.touch_existing(db, other);
            engine.blocking.signal_all(db);
        }
        engine.keyspace.swap(first, second);
    }
    engine.reply.ok();
    Ok(())
}

fn flush_selected(engine: &mut Engine, args: Args<'_>) -> Result {
    let db = engine.client().db;
    flush(engine, args, db..db + 1)
}

fn flush_all(engine: &mut Engine, args: Args<'_>) -> Result {
    flush(engine, args, 0..DATABASES)
}

pub(in crate::engine) fn is_flush_mode(options: Args<'_>) -> bool {
    options.len() <= 1 && options.iter().all(|mode| mode.is("sync") || mode.is("async"))
}

/// Large tables are freed in the background in either mode.
fn flush(engine: &mut Engine, args: Args<'_>, databases: std::ops::Range<usize>) -> Result {
    if !is_flush_mode(&args[1..]) {
        return Err(Error::SYNTAX);
    }
    for db in databases {
        engine.touch_existing(db, db);
        engine.keyspace.flush(db);
    }
    engine.reply.ok();
    Ok(())
}
