//! `SLOWLOG`: the latest commands that took long.

use std::collections::VecDeque;
use std::time::Duration;

use crate::call::{Arg, Args};
use crate::engine::Engine;
use crate::engine::index::Entry;
use crate::error::{Error, Result};
use crate::table::{Command, Flags};

const MAX_WORDS: usize = 32;
const MAX_WORD_BYTES: usize = 128;

pub(in crate::engine) const COMMANDS: &[Command] = &[
    Command::server("slowlog|get", -2, Flags::ADMIN, get),
    Command::server("slowlog|len", 2, Flags::ADMIN, len),
    Command::server("slowlog|reset", 2, Flags::ADMIN, reset),
];

#[derive(Debug, Default)]
pub(in crate::engine) struct SlowLog {
    /// The newest is first.
    records: VecDeque<Record>,
    next_id: i64,
}

#[derive(Debug)]
struct Record {
    id: i64,
    at: Duration,
    micros: i64,
    words: Vec<Vec<u8>>,
    address: String,
    client_name: String,
}

fn get(engine: &mut Engine, args: Args<'_>) -> Result {
    let count = match args {
        [_, _] => 10,
        [_, _, b"-1"] => usize::MAX,
        [_, _, count] => count.count().map_err(|_| "ERR count should be greater than or equal to -1")?,
        _ => return Err(Error::Arity),
    };
    let (records, reply) = (engine.slowlog.records.iter().take(count), &mut engine.reply);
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

fn len(engine: &mut Engine, _: Args<'_>) -> Result {
    engine.reply.count(engine.slowlog.records.len());
    Ok(())
}

fn reset(engine: &mut Engine, _: Args<'_>) -> Result {
    engine.slowlog.records.clear();
    engine.reply.ok();
    Ok(())
}

impl Engine {
    pub(in crate::engine) fn log_if_slow(&mut self, entry: &Entry, args: Args<'_>, elapsed: Duration) {
        let micros = elapsed.as_micros() as i64;
        if !(0..=micros).contains(&self.config.slowlog_micros) || entry.command.flags.contains(Flags::SKIP_SLOWLOG) {
            return;
        }
        let (log, identity) = (&mut self.slowlog, &self.clients[self.current].identity);
        let (address, client_name) = (identity.address.clone(), identity.name.clone());
        let words = abridge(entry.command.name, args);
        log.records.push_front(Record { id: log.next_id, at: self.now, micros, words, address, client_name });
        log.records.truncate(self.config.slowlog_max_len);
        log.next_id += 1;
    }
}

/// Leaves out passwords, and the most of what is long.
fn abridge(command: &str, args: Args<'_>) -> Vec<Vec<u8>> {
    let is_secret = |position: usize| match command {
        "auth" => position > 0,
        "hello" => args[position.saturating_sub(2)..position].iter().any(|word| word.is("auth")),
        "config|set" => position > 2 && ["requirepass", "masterauth"].iter().any(|name| args[position - 1].is(name)),
        _ => false,
    };
    let word = |position: usize| match args[position].split_at_checked(MAX_WORD_BYTES) {
        _ if position == MAX_WORDS - 1 && args.len() > MAX_WORDS => {
            format!("... ({} more arguments)", args.len() - position).into_bytes()
        }
        _ if is_secret(position) => b"(redacted)".to_vec(),
        Some((start, rest @ [_, ..])) => [start, format!("... ({} more bytes)", rest.len()).as_bytes()].concat(),
        _ => args[position].to_vec(),
    };
    (0..args.len().min(MAX_WORDS)).map(word).collect()
}
