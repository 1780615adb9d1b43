//! The commands on whole databases, which concern watchers and blocked clients as well as keys.

use crate::call::{Arg, Args};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::keyspace::DATABASES;
use crate::table::{Command, Flags, WRITE};

pub(in crate::engine) const COMMANDS: &[Command] = &[
    Command::server("select", 2, Flags::FAST, select),
    Command::server("swapdb", 3, WRITE, swap).fast(),
    Command::server("flushdb", -1, WRITE, flush_selected),
    Command::server("flushall", -1, WRITE, flush_all),
];

fn database(number: i64) -> Result<usize> {
    usize::try_from(number).ok().filter(|db| *db < DATABASES).ok_or(Error::NO_SUCH_DATABASE)
}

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

/// Large tables are freed in the background in either mode.
fn flush(engine: &mut Engine, args: Args<'_>, databases: std::ops::Range<usize>) -> Result {
    if args.len() > 2 || args.get(1).is_some_and(|mode| !mode.is("sync") && !mode.is("async")) {
        return Err(Error::SYNTAX);
    }
    for db in databases {
        engine.touch_existing(db, db);
        engine.keyspace.flush(db);
    }
    engine.reply.ok();
    Ok(())
}
