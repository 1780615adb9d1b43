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
use crate::engine::context::{Context, Origin, ServerCommand};
use crate::engine::dispatch::{self, OUT_OF_MEMORY};
use crate::engine::node::clients::State;
use crate::engine::node::scripts::{READ_ONLY_SCRIPT as EVAL_RO, ScriptRun, Scripts};
use crate::error::{Error, Result};
use crate::keyspace::Room;
use crate::script::{Script, Step};
use crate::table::{Command, Flags, Keys};

const SLICE: Duration = Duration::from_millis(5);
const EVAL: Flags = Flags::NOSCRIPT.union(Flags::MAY_REPLICATE);

pub(super) const COMMANDS: &[ServerCommand] = &[
    Command::server("eval", -3, EVAL, eval::<false>).keys(Keys::Counted(2)),
    Command::server("eval_ro", -3, EVAL_RO, eval::<true>).keys(Keys::Counted(2)),
    Command::server("evalsha", -3, EVAL, eval_sha::<false>).keys(Keys::Counted(2)),
    Command::server("evalsha_ro", -3, EVAL_RO, eval_sha::<true>).keys(Keys::Counted(2)),
    Command::server("script|load", 3, Flags::NOSCRIPT, load),
    Command::server("script|exists", -3, Flags::NOSCRIPT, exists),
    Command::server("script|flush", -2, Flags::NOSCRIPT, flush),
    Command::server("script|kill", 2, Flags::NOSCRIPT.union(Flags::ALLOW_BUSY), kill),
];

fn eval<const READ_ONLY: bool>(context: &mut Context<'_>, args: Args<'_>) -> Result {
    let operands = operands(args)?;
    let script = context.node.scripts.load(args[1], false, context.node.config.lua_memory_bytes)?;
    start_script(context, script, operands, READ_ONLY)
}

fn eval_sha<const READ_ONLY: bool>(context: &mut Context<'_>, args: Args<'_>) -> Result {
    let operands = operands(args)?;
    let script = context.node.scripts.cache.find(args[1]).ok_or("NOSCRIPT No matching script. Please use EVAL.")?;
    start_script(context, script, operands, READ_ONLY)
}

/// The keys and the other arguments.
fn operands(args: Args<'_>) -> Result<(Args<'_>, Args<'_>)> {
    let keys = args[2].integer()?.try_into().map_err(|_| "ERR Number of keys can't be negative")?;
    Ok(args[3..].split_at_checked(keys).ok_or("ERR Number of keys can't be greater than number of args")?)
}

fn load(context: &mut Context<'_>, args: Args<'_>) -> Result {
    let script = context.node.scripts.load(args[2], true, context.node.config.lua_memory_bytes)?;
    context.reply.bulk(&script.sha);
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
    context.node.scripts = Scripts::default();
    context.reply.ok();
    Ok(())
}

fn kill(context: &mut Context<'_>, _: Args<'_>) -> Result {
    let overdue = context.node.scripts.overdue.as_ref().ok_or("NOTBUSY No scripts in execution right now.")?;
    if overdue.has_written {
        return Err("UNKILLABLE Sorry the script already executed write commands against the dataset. You can either \
            wait the script termination or kill the server in a hard way using the SHUTDOWN NOSAVE command."
            .into());
    }
    context.node.scripts.interpreter().exchange().killed = true;
    context.reply.ok();
    Ok(())
}

fn start_script(
    context: &mut Context<'_>,
    script: Rc<Script>,
    (keys, arguments): (Args<'_>, Args<'_>),
    read_only: bool,
) -> Result {
    let declared = script.declared.unwrap_or_default();
    let is_out_of_memory = context.node.room == Room::Full && !declared.allow_oom;
    if script.declared.is_some() && !declared.no_writes {
        if read_only {
            return Err("ERR Can not execute a script with write flag using *_ro command.".into());
        }
        if is_out_of_memory {
            return Err(OUT_OF_MEMORY);
        }
    }
    context.node.scripts.interpreter().start(&script, keys, arguments)?;
    let (client, db, is_read_only) = (context.session.client, context.session.db, read_only || declared.no_writes);
    let run = ScriptRun { script, client, db, is_read_only, is_out_of_memory, has_written: false };
    let patience = match context.node.config.busy_threshold_ms {
        0 => Duration::MAX,
        threshold => Duration::from_millis(threshold),
    };
    let result = advance_script(context, run, patience);
    if let Some(overdue) = &context.node.scripts.overdue {
        tracing::warn!(sha = overdue.script.sha, "a script has passed busy-reply-threshold; SCRIPT KILL ends it");
    }
    result
}

/// Runs the script until it ends and has replied, or suspends it once `patience` has run out.
fn advance_script(context: &mut Context<'_>, mut run: ScriptRun, patience: Duration) -> Result {
    // Most scripts end before the clock is first read.
    let mut started = None;
    for steps in 1u64.. {
        match context.node.scripts.interpreter().step() {
            Step::Done(outcome) => {
                return context.node.scripts.interpreter().finish(&run.script, outcome, context.reply);
            }
            Step::Call => {
                answer_script(context, &mut run);
                if steps <= 4 {
                    continue;
                }
            }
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

/// Runs the command that the script has asked for, as its client but with the script's database and reply.
fn answer_script(context: &mut Context<'_>, run: &mut ScriptRun) {
    let mut exchange = mem::take(&mut *context.node.scripts.interpreter().exchange());
    let clients_db = mem::replace(&mut context.session.db, run.db);
    let inner = &mut Context { reply: &mut exchange.reply, ..context.nested(Origin::Script) };
    let args: SmallVec<[&[u8]; 8]> = exchange.command.words(0).collect();
    if let Err(error) = call_from_script(inner, run, &args) {
        dispatch::write_error(inner, &error);
    }
    drop(args);
    run.db = mem::replace(&mut context.session.db, clients_db);
    *context.node.scripts.interpreter().exchange() = exchange;
}

fn call_from_script(context: &mut Context<'_>, run: &mut ScriptRun, args: Args<'_>) -> Result {
    let entry = context.commands.find(args).ok_or("ERR Unknown Redis command called from script")?;
    let flags = entry.command.flags;
    let refusal = if !entry.command.accepts(args.len()) {
        Error::fixed("ERR Wrong number of args calling Redis command from script")
    } else if flags.contains(Flags::NOSCRIPT) {
        Error::fixed("ERR This Redis command is not allowed from script")
    } else if run.is_read_only && flags.intersects(Flags::WRITE | Flags::MAY_REPLICATE) {
        Error::fixed("ERR Write commands are not allowed from read-only scripts.")
    } else if run.is_out_of_memory && !run.has_written && flags.contains(Flags::DENYOOM) {
        OUT_OF_MEMORY
    } else {
        run.has_written |= flags.contains(Flags::WRITE);
        dispatch::dispatch_indirect(context, entry, args);
        return Ok(());
    };
    context.node.stats.commands[entry.id].rejected += 1;
    Err(refusal)
}
