//! `MULTI`, `EXEC` and `WATCH`.

use super::dispatch::Origin;
use super::index::{Entry, INDEX};
use super::{Engine, Seat};
use crate::call::Args;
use crate::error::Result;
use crate::resp::{Batch, Queue};
use crate::table::{Command, Flags, Keys};

const CONTROL: Flags = Flags::NOSCRIPT.union(Flags::NOT_QUEUED).union(Flags::ALLOW_BUSY).union(Flags::FAST);

pub(super) const COMMANDS: &[Command] = &[
    Command::server("multi", 1, CONTROL, multi),
    Command::server("exec", 1, Flags::NOSCRIPT.union(Flags::NOT_QUEUED).union(Flags::SKIP_SLOWLOG), exec),
    Command::server("discard", 1, CONTROL, discard),
    Command::server("watch", -2, CONTROL, watch).keys(Keys::ALL),
    Command::server("unwatch", 1, CONTROL.difference(Flags::NOT_QUEUED), unwatch),
];

/// The commands since `MULTI`.
#[derive(Debug, Default)]
pub(super) struct Transaction {
    commands: Queue,
    /// Those of all the commands together.
    pub(super) flags: Flags,
    /// A command was refused, so `EXEC` will run none.
    pub(super) has_failed: bool,
}

impl Transaction {
    pub(super) fn len(&self) -> usize {
        self.commands.len()
    }

    pub(super) fn memory_bytes(&self) -> usize {
        self.commands.memory_bytes()
    }
}

fn multi(engine: &mut Engine, _: Args<'_>) -> Result {
    if engine.client().transaction.is_some() {
        return Err("ERR MULTI calls can not be nested".into());
    }
    engine.client().transaction = Some(Box::default());
    engine.reply.ok();
    Ok(())
}

fn exec(engine: &mut Engine, _: Args<'_>) -> Result {
    let transaction = engine.client().transaction.take().ok_or("ERR EXEC without MULTI")?;
    // Looking at a key that has expired since it was watched records the change.
    for (db, key) in &engine.clients[engine.current].watched {
        engine.keyspace.kind_of(*db, key);
    }
    engine.act_on_events();
    let watched_key_changed = engine.client().watched_key_changed;
    engine.unwatch(engine.current);
    if transaction.has_failed {
        return Err("EXECABORT Transaction discarded because of previous errors.".into());
    }
    if watched_key_changed {
        engine.reply.null_array();
    } else {
        engine.reply.array(transaction.len());
        engine.run_transaction(transaction.commands);
    }
    Ok(())
}

fn discard(engine: &mut Engine, _: Args<'_>) -> Result {
    engine.client().transaction.as_ref().ok_or("ERR DISCARD without MULTI")?;
    engine.discard_transaction();
    engine.reply.ok();
    Ok(())
}

fn watch(engine: &mut Engine, args: Args<'_>) -> Result {
    if engine.client().transaction.is_some() {
        return Err("ERR WATCH inside MULTI is not allowed".into());
    }
    let (seat, db) = (engine.current, engine.client().db);
    // A key that has expired already must go now, or its going would later count as a change.
    if !engine.scripting.is_busy() {
        args[1..].iter().for_each(|key| _ = engine.keyspace.kind_of(db, key));
        engine.act_on_events();
    }
    for &key in &args[1..] {
        if engine.watchers[db].add(key, seat) {
            engine.client().watched.push((db, key.into()));
        }
    }
    engine.update_journal();
    engine.reply.ok();
    Ok(())
}

fn unwatch(engine: &mut Engine, _: Args<'_>) -> Result {
    engine.unwatch(engine.current);
    engine.reply.ok();
    Ok(())
}

impl Engine {
    pub(super) fn queue(&mut self, entry: &Entry, args: Args<'_>) {
        if let Some(transaction) = &mut self.clients[self.current].transaction {
            transaction.commands.push(args);
            transaction.flags |= self.scripting.flags_of(entry, args);
        }
        self.reply.encoded(b"+QUEUED\r\n");
        self.limit_queued_input();
    }

    /// Runs commands back to back. If one is a script that becomes overdue, the rest go with it.
    pub(super) fn run_transaction(&mut self, mut commands: Queue) {
        while !commands.is_empty() {
            let (mut batch, mut done) = (Batch::default(), 0);
            commands.peek(&mut batch);
            for args in batch.iter() {
                self.invoke(INDEX.find(args).expect("only known commands are queued"), args, Origin::Nested);
                self.limit_reply();
                done += 1;
                if self.scripting.is_busy() {
                    break;
                }
            }
            drop(batch);
            commands.remove(done);
            if self.scripting.is_busy() {
                return self.scripting.follow_with(commands);
            }
        }
    }

    pub(super) fn discard_transaction(&mut self) {
        self.client().transaction = None;
        self.unwatch(self.current);
    }

    pub(super) fn unwatch(&mut self, seat: Seat) {
        let client = &mut self.clients[seat];
        client.watched_key_changed = false;
        if !client.watched.is_empty() {
            std::mem::take(&mut client.watched).iter().for_each(|(db, key)| self.watchers[*db].remove(key, seat));
            self.update_journal();
        }
    }

    pub(super) fn touch_watchers(&mut self, db: usize, key: &[u8]) {
        for seat in self.watchers[db].get(key).into_iter().flatten() {
            self.clients[*seat].watched_key_changed = true;
        }
    }

    /// Fails the transactions that watch a key of `db` which exists in `db` or in `other`.
    pub(super) fn touch_existing(&mut self, db: usize, other: usize) {
        for (key, seats) in self.watchers[db].iter() {
            if self.keyspace.kind_of(db, key).or(self.keyspace.kind_of(other, key)).is_some() {
                seats.iter().for_each(|seat| self.clients[*seat].watched_key_changed = true);
            }
        }
    }
}
