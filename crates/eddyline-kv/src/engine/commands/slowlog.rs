//! `SLOWLOG`: the latest commands that took long.

use crate::call::{Arg, Args};
use crate::engine::context::{Context, ServerCommand};
use crate::error::{Error, Result};
use crate::table::{Command, Flags};

pub(super) const COMMANDS: &[ServerCommand] = &[
    Command::server("slowlog|get", -2, Flags::ADMIN, get),
    Command::server("slowlog|len", 2, Flags::ADMIN, len),
    Command::server("slowlog|reset", 2, Flags::ADMIN, reset),
];

fn get(context: &mut Context<'_>, args: Args<'_>) -> Result {
    let count = match args {
        [_, _] => 10,
        [_, _, b"-1"] => usize::MAX,
        [_, _, count] => count.count().map_err(|_| "ERR count should be greater than or equal to -1")?,
        _ => return Err(Error::Arity),
    };
    let (records, reply) = (context.node.slowlog.records.iter().take(count), &mut *context.reply);
    reply.array(records.len());
    for record in records {
        reply.array(6);
        [record.id, record.at.as_secs() as i64, record.micros].into_iter().for_each(|number| reply.integer(number));
        reply.bulks(&record.words);
        reply.bulk(&record.address);
        reply.bulk(&record.client_name);
    }
    Ok(())
}

fn len(context: &mut Context<'_>, _: Args<'_>) -> Result {
    context.reply.count(context.node.slowlog.records.len());
    Ok(())
}

fn reset(context: &mut Context<'_>, _: Args<'_>) -> Result {
    context.node.slowlog.records.clear();
    context.reply.ok();
    Ok(())
}
