//! `EVAL` and `SCRIPT`.
//!
//! A script holds the thread until it ends or passes `busy-reply-threshold`. After that it runs a slice a turn, and
//! other clients get `BUSY`, so that nothing but the script touches the keyspace and `SCRIPT KILL` can be heard.

use std::mem;
use std::rc::Rc;
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::admin::databases::is_flush_mode;
use super::client::State;
use super::dispatch::{OUT_OF_MEMORY, Origin};
use super::index::{Entry, INDEX};
use super::{Engine, Seat};
use crate::call::{Arg, Args};
use crate::error::{Error, Result};
use crate::keyspace::Room;
use crate::resp::{Queue, Writer};
use crate::script::{Cache, Interpreter, Script, Step, read_shebang};
use crate::table::{Command, Flags, Keys};

const SLICE: Duration = Duration::from_millis(5);
const EVAL: Flags = Flags::NOSCRIPT.union(Flags::MAY_REPLICATE);
const EVAL_RO: Flags = Flags::NOSCRIPT.union(Flags::READONLY);

pub(super) const COMMANDS: &[Command] = &[
    Command::server("eval", -3, EVAL, eval::<false>).keys(Keys::Counted(2)),
    Command::server("eval_ro", -3, EVAL_RO, eval::<true>).keys(Keys::Counted(2)),
    Command::server("evalsha", -3, EVAL, eval_sha::<false>).keys(Keys::Counted(2)),
    Command::server("evalsha_ro", -3, EVAL_RO, eval_sha::<true>).keys(Keys::Counted(2)),
    Command::server("script|load", 3, Flags::NOSCRIPT, load),
    Command::server("script|exists", -3, Flags::NOSCRIPT, exists),
    Command::server("script|flush", -2, Flags::NOSCRIPT, flush),
    Command::server("script|kill", 2, Flags::NOSCRIPT.union(Flags::ALLOW_BUSY), kill),
];

#[derive(Default)]
pub(super) struct Scripting {
    pub(super) cache: Cache,
    /// Made for the first script.
    interpreter: Option<Interpreter>,
    overdue: Option<Box<Overdue>>,
    /// A command is running for a script.
    pub(super) is_calling: bool,
}

/// One run of a script.
struct Run {
    script: Rc<Script>,
    /// The script's own choice of database, which its client does not see.
    db: usize,
    is_read_only: bool,
    /// Memory was full at the start. A script that has written all the same must be able to finish.
    is_out_of_memory: bool,
    has_written: bool,
}

/// A run that has been set aside, with all that its client was doing.
struct Overdue {
    run: Run,
    seat: Seat,
    has_disconnected: bool,
    /// Earlier replies. They may end in the middle of a transaction's array, where no message may be pushed.
    reply: Writer,
    rest_of_transaction: Queue,
}

impl Scripting {
    #[inline]
    pub(super) fn is_busy(&self) -> bool {
        self.overdue.is_some()
    }

    pub(super) fn used_memory(&self) -> usize {
        self.interpreter.as_ref().map_or(0, Interpreter::used_memory)
    }

    pub(super) fn follow_with(&mut self, rest_of_transaction: Queue) {
        if let Some(overdue) = &mut self.overdue {
            overdue.rest_of_transaction = rest_of_transaction;
        }
    }

    /// Whether an overdue script still needs the seat of a client that has gone. If so, it will free it.
    pub(super) fn keep_seat(&mut self, seat: Seat) -> bool {
        let overdue = self.overdue.as_mut().filter(|overdue| overdue.seat == seat);
        overdue.map(|overdue| overdue.has_disconnected = true).is_some()
    }

    /// A command's flags. A script that declares `no-writes` has those of `EVAL_RO`.
    pub(super) fn flags_of(&self, entry: &Entry, args: Args<'_>) -> Flags {
        let declared = match entry.command.name {
            "eval" => read_shebang(args[1]).ok().and_then(|(declared, _)| declared),
            "evalsha" => self.cache.find(args[1]).and_then(|script| script.declared),
            _ => None,
        };
        if declared.is_some_and(|declared| declared.no_writes) { EVAL_RO } else { entry.command.flags }
    }

    /// Ends a script that a panic has left in the middle of its run. Other clients' scripts stay loaded, unless the
    /// panic was the interpreter's own.
    pub(super) fn recover(&mut self) {
        self.is_calling = false;
        if !self.is_busy() && self.interpreter.as_mut().is_some_and(|interpreter| !interpreter.abandon_script()) {
            *self = Self::default();
        }
    }

    fn interpreter(&mut self) -> &mut Interpreter {
        self.interpreter.as_mut().expect("a script has been compiled")
    }

    fn load(&mut self, source: &[u8], pinned: bool, memory_limit: usize) -> Result<Rc<Script>> {
        let interpreter = match &mut self.interpreter {
            Some(interpreter) => interpreter,
            none => none.insert(Interpreter::new(memory_limit)?),
        };
        self.cache.load(interpreter, source, pinned)
    }
}

fn eval<const READ_ONLY: bool>(engine: &mut Engine, args: Args<'_>) -> Result {
    let operands = operands(args)?;
    let script = engine.scripting.load(args[1], false, engine.config.lua_memory_bytes)?;
    engine.start_script(script, operands, READ_ONLY)
}

fn eval_sha<const READ_ONLY: bool>(engine: &mut Engine, args: Args<'_>) -> Result {
    let operands = operands(args)?;
    let script = engine.scripting.cache.find(args[1]).ok_or("NOSCRIPT No matching script. Please use EVAL.")?;
    engine.start_script(script, operands, READ_ONLY)
}

/// The keys and the other arguments.
fn operands(args: Args<'_>) -> Result<(Args<'_>, Args<'_>)> {
    let keys = args[2].integer()?.try_into().map_err(|_| "ERR Number of keys can't be negative")?;
    Ok(args[3..].split_at_checked(keys).ok_or("ERR Number of keys can't be greater than number of args")?)
}

fn load(engine: &mut Engine, args: Args<'_>) -> Result {
    let script = engine.scripting.load(args[2], true, engine.config.lua_memory_bytes)?;
    engine.reply.bulk(&script.sha);
    Ok(())
}

fn exists(engine: &mut Engine, args: Args<'_>) -> Result {
    engine.reply.array(args[2..].len());
    args[2..].iter().for_each(|sha| engine.reply.count(engine.scripting.cache.find(sha).is_some().into()));
    Ok(())
}

fn flush(engine: &mut Engine, args: Args<'_>) -> Result {
    if !is_flush_mode(&args[2..]) {
        return Err("ERR SCRIPT FLUSH only support SYNC|ASYNC option".into());
    }
    engine.scripting = Scripting::default();
    engine.reply.ok();
    Ok(())
}

fn kill(engine: &mut Engine, _: Args<'_>) -> Result {
    let overdue = engine.scripting.overdue.as_ref().ok_or("NOTBUSY No scripts in execution right now.")?;
    if overdue.run.has_written {
        return Err("UNKILLABLE Sorry the script already executed write commands against the dataset. You can either \
            wait the script termination or kill the server in a hard way using the SHUTDOWN NOSAVE command."
            .into());
    }
    engine.scripting.interpreter().exchange().killed = true;
    engine.reply.ok();
    Ok(())
}

impl Engine {
    fn start_script(&mut self, script: Rc<Script>, (keys, arguments): (Args<'_>, Args<'_>), read_only: bool) -> Result {
        let declared = script.declared.unwrap_or_default();
        let is_out_of_memory = self.chores.room == Room::Full && !declared.allow_oom;
        if script.declared.is_some() && !declared.no_writes {
            if read_only {
                return Err("ERR Can not execute a script with write flag using *_ro command.".into());
            }
            if is_out_of_memory {
                return Err(OUT_OF_MEMORY);
            }
        }
        self.scripting.interpreter().start(&script, keys, arguments)?;
        let is_read_only = read_only || declared.no_writes;
        let run = Run { script, db: self.client().db, is_read_only, is_out_of_memory, has_written: false };
        let patience = match self.config.busy_threshold_ms {
            0 => Duration::MAX,
            threshold => Duration::from_millis(threshold),
        };
        let result = self.advance_script(run, patience);
        if let Some(overdue) = &self.scripting.overdue {
            tracing::warn!(
                sha = overdue.run.script.sha,
                "a script has passed busy-reply-threshold; SCRIPT KILL ends it"
            );
        }
        result
    }

    /// Runs the script until it ends and has replied, or sets it aside.
    fn advance_script(&mut self, mut run: Run, patience: Duration) -> Result {
        // Most scripts end before the clock is first read.
        let mut started = None;
        for steps in 1u64.. {
            match self.scripting.interpreter().step() {
                Step::Done(outcome) => {
                    return self.scripting.interpreter().finish(&run.script, outcome, &mut self.reply);
                }
                Step::Call => {
                    self.answer_script(&mut run);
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
        if self.client().is_ready() {
            self.client().state = State::Scripting;
        }
        let reply = mem::take(&mut self.reply);
        let overdue =
            Overdue { run, seat: self.current, has_disconnected: false, reply, rest_of_transaction: Queue::default() };
        self.scripting.overdue = Some(Box::new(overdue));
        Ok(())
    }

    /// Gives an overdue script its next slice.
    pub(super) fn continue_script(&mut self) {
        let Some(overdue) = self.scripting.overdue.take() else { return };
        let Overdue { run, seat, has_disconnected, reply, rest_of_transaction } = *overdue;
        self.as_client(seat, |engine| {
            let pushed = mem::replace(&mut engine.reply, reply);
            let start = engine.reply.len();
            if let Err(error) = engine.advance_script(run, SLICE) {
                engine.reply.truncate(start);
                engine.write_error(&error);
            }
            if engine.scripting.is_busy() {
                engine.scripting.follow_with(rest_of_transaction);
            } else {
                engine.run_transaction(rest_of_transaction);
            }
            if !engine.scripting.is_busy() {
                engine.withhold_reply(start);
                engine.resume(seat);
            }
            engine.reply.encoded(pushed.as_bytes());
        });
        if has_disconnected {
            self.disconnect(seat, false);
        }
    }

    /// Runs the command that the script has asked for, as its client but with the script's database and reply.
    fn answer_script(&mut self, run: &mut Run) {
        let mut exchange = mem::take(&mut *self.scripting.interpreter().exchange());
        self.trade_places(run, &mut exchange.reply);
        let args: SmallVec<[&[u8]; 8]> = exchange.command.words(0).collect();
        if let Err(error) = self.call_from_script(run, &args) {
            self.write_error(&error);
        }
        drop(args);
        self.trade_places(run, &mut exchange.reply);
        *self.scripting.interpreter().exchange() = exchange;
    }

    fn trade_places(&mut self, run: &mut Run, reply: &mut Writer) {
        mem::swap(&mut self.client().db, &mut run.db);
        mem::swap(&mut self.reply, reply);
        self.scripting.is_calling ^= true;
    }

    fn call_from_script(&mut self, run: &mut Run, args: Args<'_>) -> Result {
        let entry = INDEX.find(args).ok_or("ERR Unknown Redis command called from script")?;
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
            self.invoke(entry, args, Origin::Nested);
            return Ok(());
        };
        self.stats.commands[entry.id].rejected += 1;
        Err(refusal)
    }
}
