//! The commands about replicas, answered as by a primary that has none.

use crate::call::{Arg, Args, Wait};
use crate::engine::context::{Context, ServerCommand};
use crate::error::Result;
use crate::keyspace::Kind;
use crate::resp::Writer;
use crate::table::{Command, Flags};

pub(super) const COMMANDS: &[ServerCommand] = &[
    Command::server("role", 1, Flags::NOSCRIPT, role).fast(),
    Command::server("wait", 3, Flags::empty(), wait),
    Command::server("waitaof", 4, Flags::NOSCRIPT, wait_for_files),
];

fn role(context: &mut Context<'_>, _: Args<'_>) -> Result {
    context.reply.array(3);
    context.reply.bulk("master");
    context.reply.integer(0);
    context.reply.array(0);
    Ok(())
}

fn wait(context: &mut Context<'_>, args: Args<'_>) -> Result {
    let replicas = args[1].integer()?;
    await_replicas(context, replicas > 0, args[2].whole_timeout_ms()?, |reply| reply.integer(0));
    Ok(())
}

fn wait_for_files(context: &mut Context<'_>, args: Args<'_>) -> Result {
    let local = args[1].integer()?;
    if !(0..=1).contains(&local) {
        return Err("ERR value is out of range, value must between 0 and 1".into());
    }
    let (replicas, timeout_ms) = (args[2].count()?, args[3].whole_timeout_ms()?);
    if local == 1 {
        return Err("ERR WAITAOF cannot be used when numlocal is set but appendonly is disabled.".into());
    }
    await_replicas(context, replicas > 0, timeout_ms, |reply| reply.encoded(b"*2\r\n:0\r\n:0\r\n"));
    Ok(())
}

/// A client that asks for any replica waits out its timeout before it hears that there is none.
fn await_replicas(context: &mut Context<'_>, wants_any: bool, timeout_ms: u64, answer: fn(&mut Writer)) {
    if wants_any && !context.origin.is_nested() {
        context.wait = Some(Wait { on_timeout: answer, ..Wait::new(0..0, Kind::String, timeout_ms) });
    } else {
        answer(context.reply);
    }
}
