//! `EVAL` and `SCRIPT`.
//!
//! A script holds the thread until it ends or passes `busy-reply-threshold`. After that it runs a slice a turn, and
//! other clients get `BUSY`, so that nothing but the script touches the keyspace and `SCRIPT KILL` can be heard.

use std::mem;
use std::rc::Rc;
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::databases::is_flush_mode;
use super::transaction::run_transaction;
use crate::call::{Arg, Args};
use crate::effects::Readers;
use crate::engine::context::{Context, Entry, Origin, ServerCommand};
use crate::engine::dispatch::{self, OUT_OF_MEMORY};
use crate::engine::node::clients::State;
use crate::engine::node::scripts::{READ_ONLY_SCRIPT, ScriptRun};
use crate::error::{Error, Result};
use crate::keyspace::Room;
use crate::script::{Dialect, KILLED, Script, ScriptFlags, Step};
use crate::table::{Command, Flags, Keys};

const SLICE: Duration = Duration::from_millis(5);
pub(super) const RUNS_SCRIPT: Flags = Flags::NOSCRIPT.union(Flags::MAY_REPLICATE);

pub(super) const COMMANDS: &[ServerCommand] = &[
    Command::server("eval", -3, RUNS_SCRIPT, eval::<false>).keys(Keys::Counted(2)),
    Command::server("eval_ro", -3, READ_ONLY_SCRIPT, eval::<true>).keys(Keys::Counted(2)),
    Command::server("evalsha", -3, RUNS_SCRIPT, eval_sha::<false>).keys(Keys::Counted(2)),
    Command::server("evalsha_ro", -3, READ_ONLY_SCRIPT, eval_sha::<true>).keys(Keys::Counted(2)),
    Command::server("script|load", 3, Flags::NOSCRIPT, load),
    Command::server("script|exists", -3, Flags::NOSCRIPT, exists),
    Command::server("script|flush", -2, Flags::NOSCRIPT, flush),
    Command::server("script|kill", 2, Flags::NOSCRIPT.union(Flags::ALLOW_BUSY), |context, _| {
        kill(context, Dialect::Scripts)
    }),
];

fn eval<const READ_ONLY: bool>(context: &mut Context<'_>, args: Args<'_>) -> Result {
    let operands = operands(args)?;
    let script = context.node.scripts.load(args[1], false, context.node.config.lua_memory_bytes)?;
    start_script(context, Dialect::Scripts, script, args, operands, READ_ONLY)
}

fn eval_sha<const READ_ONLY: bool>(context: &mut Context<'_>, args: Args<'_>) -> Result {
    let operands = operands(args)?;
    let script = context.node.scripts.cache.find(args[1]).ok_or("NOSCRIPT No matching script. Please use EVAL.")?;
    start_script(context, Dialect::Scripts, script, args, operands, READ_ONLY)
}

/// The keys and the other arguments.
pub(super) fn operands(args: Args<'_>) -> Result<(Args<'_>, Args<'_>)> {
    let keys = args[2].integer()?.try_into().map_err(|_| "ERR Number of keys can't be negative")?;
    Ok(args[3..].split_at_checked(keys).ok_or("ERR Number of keys can't be greater than number of args")?)
}

fn load(context: &mut Context<'_>, args: Args<'_>) -> Result {
    let script = context.node.scripts.load(args[2], true, context.node.config.lua_memory_bytes)?;
    context.reply.bulk(&script.name);
    Ok(())
}

fn exists(context: &mut Context<'_>, args: Args<'_>) -> Result {
    context.reply.array(args[2..].len());
    args[2..].iter().for_each(|sha| context.reply.count(context.node.scripts.cache.find(sha).is_some().into()));
    Ok(())
}

fn flush(context: &mut Context<'_>, args: Args<'_>) -> Result {
    if !is_flush_mode(&args[2..]) {
        return Err("ERR SCRIPT FLUSH only support SYNC|ASYNC option".into());
    }
    context.node.scripts.flush(Dialect::Scripts);
    context.reply.ok();
    Ok(())
}

pub(super) fn kill(context: &mut Context<'_>, dialect: Dialect) -> Result {
    let overdue = context.node.scripts.overdue.as_ref().ok_or("NOTBUSY No scripts in execution right now.")?;
    if overdue.has_written {
        return Err("UNKILLABLE Sorry the script already executed write commands against the dataset. You can either \
            wait the script termination or kill the server in a hard way using the SHUTDOWN NOSAVE command."
            .into());
    }
    if overdue.dialect != dialect {
        return Err(context.node.scripts.busy_error());
    }
    context.node.scripts.interpreter(dialect).exchange().kill = Some(KILLED);
    context.reply.ok();
    Ok(())
}

pub(super) fn start_script(
    context: &mut Context<'_>,
    dialect: Dialect,
    script: Rc<Script>,
    args: Args<'_>,
    (keys, arguments): (Args<'_>, Args<'_>),
    read_only: bool,
) -> Result {
    let declares = |flag| script.flags.is_some_and(|flags| flags.contains(flag));
    let is_out_of_memory = context.node.room == Room::Full && !declares(ScriptFlags::ALLOW_OOM);
    if script.flags.is_some() && !declares(ScriptFlags::NO_WRITES) {
        if read_only {
            return Err("ERR Can not execute a script with write flag using *_ro command.".into());
        }
        dispatch::allow_write(context)?;
        if is_out_of_memory {
            return Err(OUT_OF_MEMORY);
        }
    }
    if !declares(ScriptFlags::ALLOW_STALE) {
        dispatch::allow_read(context)?;
    }
    context.node.scripts.interpreter(dialect).start(&script, keys, arguments, context.reply.protocol());
    let run = ScriptRun {
        is_read_only: read_only || declares(ScriptFlags::NO_WRITES),
        script,
        dialect,
        client: context.session.client,
        started_at: context.node.now,
        command: Vec::new(),
        db: context.session.db,
        is_out_of_memory,
        has_written: false,
    };
    let patience = match context.node.config.busy_threshold_ms {
        0 => Duration::MAX,
        _ if dispatch::is_primary(context) => Duration::MAX,
        threshold => Duration::from_millis(threshold),
    };
    let result = advance_script(context, run, patience);
    if let Some(overdue) = &mut context.node.scripts.overdue {
        tracing::warn!(name = overdue.script.name, "a script has passed busy-reply-threshold, and can now be killed");
        if dialect == Dialect::Functions {
            overdue.command = args.iter().map(|word| word.to_vec()).collect();
        }
    }
    result
}

/// Runs the script until it ends and has replied, or suspends it once `patience` has run out.
fn advance_script(context: &mut Context<'_>, mut run: ScriptRun, patience: Duration) -> Result {
    /// The clock is read once for this many quick commands, and most scripts end before that.
    const CALLS_PER_READING: u64 = 16;
    let mut started = None;
    for steps in 1u64.. {
        let interpreter = context.node.scripts.interpreter(run.dialect);
        match interpreter.step() {
            Step::Done(outcome) => return interpreter.finish(&run.script, outcome, context.reply),
            Step::Call => {
                let is_quick = answer_script(context, &mut run, call_from_script);
                if steps % CALLS_PER_READING != 0 && (is_quick || steps <= 4) {
                    continue;
                }
            }
            Step::CheckAccess => _ = answer_script(context, &mut run, check_access),
            Step::Tick => {}
        }
        if started.get_or_insert_with(Instant::now).elapsed() >= patience {
            break;
        }
    }
    if context.client().is_ready() {
        context.client().state = State::Scripting;
    }
    context.session.suspended = Some(Box::default());
    context.node.scripts.overdue = Some(Box::new(run));
    Ok(())
}

/// Gives the caller's overdue script its next slice, and then runs the rest of its transaction.
pub(in crate::engine) fn continue_script(context: &mut Context<'_>) {
    let Some((run, mut held)) = context.node.scripts.overdue.take().zip(context.session.suspended.take()) else {
        return;
    };
    let inner = &mut Context { reply: &mut held.reply, ..context.nested(Origin::Client) };
    let start = inner.reply.len();
    if let Err(error) = advance_script(inner, *run, SLICE) {
        inner.reply.truncate(start);
        dispatch::write_error(inner, &error);
    }
    run_transaction(inner, held.rest_of_transaction);
    if let Some(suspended) = &mut context.session.suspended {
        suspended.reply = held.reply;
    } else {
        context.session.withhold_reply(&mut held.reply, 0);
        context.reply.append(&mut held.reply);
        context.node.clients.resume(context.session.client, context.node.now);
    }
}

/// Lets `answer` reply to the script's command, as its client but with the script's database and reply. Returns whether
/// the command is one that cannot be slow.
#[inline]
fn answer_script(
    context: &mut Context<'_>,
    run: &mut ScriptRun,
    answer: fn(&mut Context<'_>, &mut ScriptRun, Option<&Entry>, Args<'_>) -> Result,
) -> bool {
    let (command, mut reply) = {
        let exchange = &mut *context.node.scripts.interpreter(run.dialect).exchange();
        context.store.effects.readers = exchange.readers;
        (mem::take(&mut exchange.command), mem::take(&mut exchange.reply))
    };
    let clients_db = mem::replace(&mut context.session.db, run.db);
    let inner = &mut Context { reply: &mut reply, ..context.nested(Origin::Script) };
    let args: SmallVec<[&[u8]; 16]> = command.words(0).collect();
    let entry = inner.commands.find(&args);
    if let Err(error) = answer(inner, run, entry, &args) {
        dispatch::write_error(inner, &error);
    }
    drop(args);
    context.store.effects.readers = Readers::all();
    run.db = mem::replace(&mut context.session.db, clients_db);
    let exchange = &mut *context.node.scripts.interpreter(run.dialect).exchange();
    (exchange.command, exchange.reply) = (command, reply);
    entry.is_some_and(|entry| entry.is_quick)
}

/// `redis.acl_check_cmd`.
fn check_access(context: &mut Context<'_>, _: &mut ScriptRun, entry: Option<&Entry>, args: Args<'_>) -> Result {
    let entry = entry.ok_or("ERR Invalid command passed to redis.acl_check_cmd()")?;
    if !entry.command.accepts(args.len()) {
        return Err("ERR Wrong number of args for redis.acl_check_cmd()".into());
    }
    context.reply.count(context.session.login.user.check(&entry.profile, args).is_ok().into());
    Ok(())
}

fn call_from_script(context: &mut Context<'_>, run: &mut ScriptRun, entry: Option<&Entry>, args: Args<'_>) -> Result {
    let entry = entry.ok_or_else(|| {
        let words = if context.commands.top_level(args[0]).is_some() { 2 } else { 1 };
        format!("ERR Unknown Redis command called from script: '{}'", args[..words].join(&b' ').quoted())
    })?;
    let flags = entry.command.flags;
    let refusal = if !entry.command.accepts(args.len()) {
        Error::fixed("ERR Wrong number of args calling Redis command from script")
    } else if flags.contains(Flags::NOSCRIPT) {
        Error::fixed("ERR This Redis command is not allowed from script")
    } else if run.is_read_only && flags.intersects(Flags::WRITE | Flags::MAY_REPLICATE) {
        // As in Redis, a lack of permission is reported first, and so reaches `ACL LOG`.
        let refusal = Error::fixed("ERR Write commands are not allowed from read-only scripts.");
        dispatch::authorize(context, entry, args).err().unwrap_or(refusal)
    } else if !run.has_written
        && flags.contains(Flags::WRITE)
        && let Err(refusal) = dispatch::allow_write(context)
    {
        dispatch::authorize(context, entry, args).err().unwrap_or(refusal)
    } else if run.is_out_of_memory && !run.has_written && flags.contains(Flags::DENYOOM) {
        dispatch::authorize(context, entry, args).err().unwrap_or(OUT_OF_MEMORY)
    } else {
        run.has_written |= dispatch::dispatch_indirect(context, entry, args) && flags.contains(Flags::WRITE);
        return Ok(());
    };
    context.node.stats.commands[entry.id].rejected += 1;
    Err(refusal)
}
