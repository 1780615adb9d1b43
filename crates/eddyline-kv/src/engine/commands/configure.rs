//! `CONFIG`.

use std::collections::BTreeSet;
use std::time::Duration;

use super::ADMIN;
use crate::call::{Arg, Args};
use crate::config::{Config, Refusal};
use crate::engine::context::{Context, ServerCommand};
use crate::engine::events;
use crate::engine::node::stats::Stats;
use crate::error::{Error, Result};
use crate::glob;
use crate::table::Command;

pub(super) const COMMANDS: &[ServerCommand] = &[
    Command::server("config|get", -3, ADMIN, get),
    Command::server("config|set", -4, ADMIN, set),
    Command::server("config|rewrite", 2, ADMIN, rewrite),
    Command::server("config|resetstat", 2, ADMIN, reset_stats),
];

fn get(context: &mut Context<'_>, args: Args<'_>) -> Result {
    let patterns: Vec<_> = args[2..].iter().map(|pattern| pattern.to_ascii_lowercase()).collect();
    let mut names = context.node.config.names();
    names.retain(|name| patterns.iter().any(|pattern| glob::matches(pattern, name.as_bytes())));
    context.reply.map(names.len());
    for name in names {
        context.reply.bulk(name);
        context.reply.bulk(context.node.config.get(name).unwrap_or_default());
    }
    Ok(())
}

/// Changes all the settings or none.
fn set(context: &mut Context<'_>, args: Args<'_>) -> Result {
    let (mut config, mut seen) = (context.node.config.clone(), BTreeSet::new());
    let (pairs, []) = args[2..].as_chunks() else { return Err(Error::SYNTAX) };
    for [name, value] in pairs {
        let name = name.quoted();
        let changed = match str::from_utf8(value) {
            _ if !seen.insert(Config::canonical_name(&name)) => Err(Refusal::Because("duplicate parameter".into())),
            Ok(value) => config.change(&name, value),
            Err(_) => Err(Refusal::Because("the value is not UTF-8".into())),
        };
        changed.map_err(|refusal| match refusal {
            Refusal::Unknown => format!("ERR Unknown option or number of arguments for CONFIG SET - '{name}'"),
            Refusal::Because(reason) => {
                format!("ERR CONFIG SET failed (possibly related to argument '{name}') - {reason}")
            }
        })?;
    }
    for setting in config.ignored().filter(|name| seen.contains(*name)) {
        tracing::warn!(?setting, "CONFIG SET of a setting that has no effect on this server");
    }
    if seen.contains("appendfsync") || seen.contains("appendonly") {
        // The replies to the rest of the batch may have to wait for the disk, so they cannot be written in place.
        context.session.slice_ends = Duration::ZERO;
    }
    context.node.config = config;
    context.node.refresh_logins(context.session);
    events::apply_config(context.store, context.node);
    context.reply.ok();
    Ok(())
}

fn rewrite(context: &mut Context<'_>, _: Args<'_>) -> Result {
    context.node.config.rewrite().map_err(|problem| format!("ERR {problem}"))?;
    context.reply.ok();
    Ok(())
}

fn reset_stats(context: &mut Context<'_>, _: Args<'_>) -> Result {
    context.node.stats = Stats::new(context.commands.entries.len());
    context.store.keyspace.stats = Default::default();
    context.reply.ok();
    Ok(())
}
