//! Commands with which tools and tests find out what kind of server this is, or how they cope with it.

use std::time::Duration;

use super::ADMIN;
use crate::REDIS_VERSION;
use crate::call::{Arg, Args};
use crate::config::Availability;
use crate::engine::context::{Context, ServerCommand};
use crate::error::{Error, Result};
use crate::table::{Command, Flags, READ};

pub(super) const COMMANDS: &[ServerCommand] = &[
    Command::server("asking", 1, Flags::FAST, no_cluster),
    Command::server("cluster", -2, Flags::empty(), no_cluster),
    Command::server("debug", -2, ADMIN, debug),
    Command::server("lolwut", -1, READ, version).fast(),
    Command::server("module|list", 2, ADMIN, list_modules),
    Command::server("readonly", 1, Flags::FAST, no_cluster),
    Command::server("readwrite", 1, Flags::FAST, no_cluster),
];

/// Clients that can use a cluster look for these very words.
fn no_cluster(_: &mut Context<'_>, _: Args<'_>) -> Result {
    Err("ERR This instance has cluster support disabled".into())
}

fn version(context: &mut Context<'_>, _: Args<'_>) -> Result {
    context
        .reply
        .verbatim(format!("eddyline {}, which answers as Redis ver. {REDIS_VERSION}\n", env!("CARGO_PKG_VERSION")));
    Ok(())
}

fn list_modules(context: &mut Context<'_>, _: Args<'_>) -> Result {
    context.reply.array(0);
    Ok(())
}

fn debug(context: &mut Context<'_>, args: Args<'_>) -> Result {
    let is_allowed = match context.node.config.debug_command {
        Availability::Nobody => false,
        Availability::Local => context.client().identity.is_local,
        Availability::Everybody => true,
    };
    match args[1..] {
        _ if !is_allowed => {
            return Err(
                "ERR DEBUG command not allowed. Start the server with `enable-debug-command` set to `yes`, or \
                to `local` for clients on the same machine."
                    .into(),
            );
        }
        [action, seconds] if action.is("sleep") => {
            std::thread::sleep(Duration::try_from_secs_f64(seconds.float()?).map_err(|_| Error::NOT_POSITIVE)?);
        }
        _ => return Err("ERR this server has only DEBUG SLEEP <seconds>".into()),
    }
    context.reply.ok();
    Ok(())
}
