//! `MIGRATE`: sends keys to another server as `RESTORE` commands, and deletes those that it has accepted.

use std::collections::HashSet;
use std::time::Duration;

use crate::call::{Arg, Args};
use crate::engine::context::{Context, ServerCommand};
use crate::engine::events;
use crate::engine::node::Node;
use crate::engine::node::migrations::{Migration, Outcome, Target, Transfer};
use crate::engine::store::Store;
use crate::error::{Error, Result};
use crate::rdb::payload;
use crate::resp::Value;
use crate::table::{Command, Keys, WRITE};

pub(super) const COMMANDS: &[ServerCommand] = &[Command::server("migrate", -6, WRITE, migrate).keys(Keys::Migrated)];

const DEFAULT_TIMEOUT_MS: u32 = 1000;
const MAX_WAITING_BYTES: usize = 256 << 20;
const CHANGED: Error =
    Error::fixed("ERR a key changed while it was sent, so it was kept. The target has its old value");

#[derive(Debug, Default)]
struct Options<'a> {
    copies: bool,
    replaces: bool,
    credentials: Args<'a>,
    keys: Args<'a>,
}

impl<'a> Options<'a> {
    fn parse(args: Args<'a>) -> Result<Self> {
        let (mut options, mut words) = (Self { keys: &args[3..4], ..Self::default() }, &args[6..]);
        while let Some(word) = words.split_off_first() {
            match word {
                _ if word.is("copy") => options.copies = true,
                _ if word.is("replace") => options.replaces = true,
                _ if word.is("auth") => options.credentials = words.split_off(..1).ok_or(Error::SYNTAX)?,
                _ if word.is("auth2") => options.credentials = words.split_off(..2).ok_or(Error::SYNTAX)?,
                _ if !word.is("keys") => return Err(Error::SYNTAX),
                _ if args[3].is_empty() => options.keys = std::mem::take(&mut words),
                _ => {
                    return Err(
                        "ERR When using MIGRATE KEYS option, the key argument must be set to the empty string".into()
                    );
                }
            }
        }
        Ok(options)
    }
}

fn migrate(context: &mut Context<'_>, args: Args<'_>) -> Result {
    let options = Options::parse(args)?;
    let (timeout_ms, target_db) = (args[5].integer()?, args[4].integer()?);
    let timeout_ms = if timeout_ms > 0 { timeout_ms.try_into().unwrap_or(u32::MAX) } else { DEFAULT_TIMEOUT_MS };
    if context.origin.is_nested() {
        return Err("ERR MIGRATE waits for another server, so it cannot be part of a transaction or a script".into());
    }
    if context.node.migrations.payload_bytes() >= MAX_WAITING_BYTES {
        return Err(
            "ERR 256 MiB of values are waiting for the targets of MIGRATE. Try again once they have answered".into()
        );
    }
    let mut payload_bytes = 0;
    let (keyspace, db) = (&mut context.store.keyspace, context.session.db);
    let (mut keys, mut commands, mut seen, now) = (Vec::new(), Vec::new(), HashSet::new(), keyspace.now());
    for &name in options.keys.iter().filter(|name| seen.insert(**name)) {
        let Some(entry) = keyspace.read(keyspace.key(db, name)) else { continue };
        // The target's clock may differ, so it is told how long the key has left.
        let ttl = entry.deadline().map_or(0, |deadline| (deadline - now).max(1));
        let words = [b"RESTORE".into(), name.into(), ttl.to_string().into(), payload::write_value(entry)];
        payload_bytes += words.iter().map(Vec::len).sum::<usize>();
        let words = words.into_iter().chain(options.replaces.then(|| b"REPLACE".into()));
        commands.push(Value::Array(words.map(|word: Vec<u8>| Value::Bulk(word.into())).collect()));
        keys.extend((!options.copies).then(|| name.to_vec()));
    }
    if commands.is_empty() {
        context.reply.simple("NOKEY");
        return Ok(());
    }
    let [host, port] = [args[1], args[2]].map(String::from_utf8_lossy);
    let address = if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") };
    let target = Target { address, credentials: options.credentials.iter().map(|word| word.to_vec()).collect() };
    let node = &mut *context.node;
    let number =
        node.migrations.start(Migration { reply: node.clients.hold(context.session), db, keys, payload_bytes });
    let timeout = Duration::from_millis(timeout_ms.into());
    node.migrations.unsent.push_back(Transfer { number, target, db: target_db, timeout, commands });
    events::update_journal(context.store, node);
    Ok(())
}

/// Ends the migrations whose targets have answered, unless `CLIENT PAUSE` forbids it. It must run between commands.
pub(in crate::engine) fn finish_migrations(store: &mut Store, node: &mut Node) {
    while node.pause.is_none()
        && let Some((Migration { reply, db, keys, .. }, Outcome { accepted, mut error })) =
            node.migrations.answered.pop_front()
    {
        let mut deleted = vec![&b"DEL"[..]];
        for (index, key) in keys.iter().enumerate() {
            match (accepted.get(index) == Some(&true), node.migrations.unlock(key)) {
                (true, true) => {
                    deleted.extend(store.keyspace.slot(store.keyspace.key(db, key)).delete().then_some(&key[..]))
                }
                (true, false) => _ = error.get_or_insert(CHANGED),
                (false, _) => {}
            }
        }
        events::propagate(store, node, None);
        if deleted.len() > 1 && store.effects.is_on() {
            store.effects.append(db, &deleted);
        }
        if let Some(positions) = store.effects.end_unit()
            && node.clients.get(reply.client).is_some()
            && let Some(session) = &mut node.clients[reply.client].session
        {
            (session.last_write, session.awaited_position) = (positions, positions.file);
        }
        if let Some(Error::Text(text)) = &error {
            node.stats.count_error(text);
        }
        node.clients.answer(reply, node.now, |reply| match &error {
            Some(Error::Text(text)) => reply.error(text.as_bytes()),
            _ => reply.ok(),
        });
        node.end_pause();
    }
}
