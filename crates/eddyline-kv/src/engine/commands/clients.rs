//! `CLIENT`: naming, listing, pausing and ending connections; and `MONITOR`.

use std::collections::BTreeSet;
use std::time::Duration;

use super::ADMIN;
use crate::call::{Arg, Args};
use crate::engine::context::{Context, ServerCommand};
use crate::engine::events;
use crate::engine::node::Pause;
use crate::engine::node::clients::{Client, Close, Role};
use crate::engine::session::{ClientId, Replies};
use crate::engine::store::Interruption;
use crate::error::{Error, Result};
use crate::table::{Command, Flags};

pub(super) const COMMANDS: &[ServerCommand] = &[
    Command::server("client|id", 2, Flags::NOSCRIPT, id),
    Command::server("client|getname", 2, Flags::NOSCRIPT, get_name),
    Command::server("client|setname", 3, Flags::NOSCRIPT, set_name),
    Command::server("client|setinfo", 4, Flags::NOSCRIPT, set_info),
    Command::server("client|reply", 3, Flags::NOSCRIPT, set_replies),
    Command::server("client|info", 2, Flags::NOSCRIPT, info),
    Command::server("client|list", -2, ADMIN, list),
    Command::server("client|kill", -3, ADMIN, kill),
    Command::server("client|unblock", -3, ADMIN, unblock),
    Command::server("client|pause", -3, ADMIN, pause),
    Command::server("client|unpause", 2, ADMIN, unpause),
    Command::server("client|no-evict", 3, ADMIN, no_evict),
    Command::server("client|no-touch", 3, Flags::NOSCRIPT, no_touch),
    Command::server("monitor", 1, ADMIN, monitor),
];

/// Keeps the lines of `CLIENT LIST` readable by splitting at spaces.
pub(super) fn checked_name(what: &str, text: &[u8]) -> Result<String> {
    // Each record in the slow log and the log of refusals keeps a copy.
    const MAX_BYTES: usize = 4 << 10;
    if text.len() > MAX_BYTES {
        return Err(format!("ERR {what} cannot be longer than {MAX_BYTES} bytes.").into());
    }
    if !text.iter().all(u8::is_ascii_graphic) {
        return Err(format!("ERR {what} cannot contain spaces, newlines or special characters.").into());
    }
    Ok(String::from_utf8_lossy(text).into_owned())
}

fn id(context: &mut Context<'_>, _: Args<'_>) -> Result {
    context.reply.integer(context.node.clients[context.session.client].identity.id as i64);
    Ok(())
}

fn get_name(context: &mut Context<'_>, _: Args<'_>) -> Result {
    context.reply.optional_bulk(
        Some(&context.node.clients[context.session.client].identity.name).filter(|name| !name.is_empty()),
    );
    Ok(())
}

fn set_name(context: &mut Context<'_>, args: Args<'_>) -> Result {
    context.client().identity.name = checked_name("Client names", args[2])?;
    context.reply.ok();
    Ok(())
}

fn set_info(context: &mut Context<'_>, args: Args<'_>) -> Result {
    let identity = &mut context.client().identity;
    let field = match args[2] {
        name if name.is("lib-name") => &mut identity.library_name,
        name if name.is("lib-ver") => &mut identity.library_version,
        name => return Err(format!("ERR Unrecognized option '{}'", name.quoted()).into()),
    };
    *field = checked_name(&args[2].quoted(), args[3])?;
    context.reply.ok();
    Ok(())
}

fn set_replies(context: &mut Context<'_>, args: Args<'_>) -> Result {
    context.session.replies = match args[2] {
        mode if mode.is("on") => Replies::On,
        mode if mode.is("off") || (mode.is("skip") && context.session.replies == Replies::Off) => Replies::Off,
        mode if mode.is("skip") => Replies::SkipNext,
        _ => return Err(Error::SYNTAX),
    };
    context.reply.ok();
    Ok(())
}

fn no_evict(context: &mut Context<'_>, args: Args<'_>) -> Result {
    context.node.clients.set_no_evict(context.session.client, is_on(args[2])?);
    context.reply.ok();
    Ok(())
}

fn no_touch(context: &mut Context<'_>, args: Args<'_>) -> Result {
    context.session.is_no_touch = is_on(args[2])?;
    context.reply.ok();
    Ok(())
}

fn monitor(context: &mut Context<'_>, _: Args<'_>) -> Result {
    if context.origin.is_nested() {
        return Err("ERR MONITOR isn't allowed for DENY BLOCKING client".into());
    }
    // As in Redis, a client that is a monitor already gets no reply.
    if context.node.monitors.insert(context.session.client) {
        context.reply.ok();
    }
    Ok(())
}

fn is_on(word: &[u8]) -> Result<bool> {
    if word.is("on") || word.is("off") { Ok(word.is("on")) } else { Err(Error::SYNTAX) }
}

fn info(context: &mut Context<'_>, _: Args<'_>) -> Result {
    context.reply.verbatim(context.describe_client(context.session.client));
    Ok(())
}

fn list(context: &mut Context<'_>, args: Args<'_>) -> Result {
    let mut clients: Vec<_> = context.node.clients.open().collect();
    match &args[2..] {
        [] => {}
        [option, name] if option.is("type") => {
            let wanted = client_type(name)?;
            clients.retain(|(_, client)| wanted(client));
        }
        [option, ids @ ..] if option.is("id") && !ids.is_empty() => {
            let ids: Result<BTreeSet<_>> = ids.iter().map(|id| id.integer()).collect();
            let ids = ids.map_err(|_| "ERR Invalid client ID")?;
            clients.retain(|(_, client)| ids.contains(&(client.identity.id as i64)));
        }
        _ => return Err(Error::SYNTAX),
    }
    clients.sort_by_key(|(_, client)| client.identity.id);
    context.reply.verbatim(clients.iter().map(|(client, _)| context.describe_client(*client)).collect::<String>());
    Ok(())
}

fn client_type(name: &[u8]) -> Result<fn(&Client) -> bool> {
    match name.to_ascii_lowercase().as_slice() {
        b"normal" => Ok(|client| !client.is_subscribed && client.role == Role::Normal),
        b"pubsub" => Ok(|client| client.is_subscribed),
        b"master" | b"primary" => Ok(|client| client.role == Role::Primary),
        b"replica" | b"slave" => Ok(|client| client.role == Role::Replica),
        _ => Err(format!("ERR Unknown client type '{}'", name.quoted()).into()),
    }
}

fn kill(context: &mut Context<'_>, args: Args<'_>) -> Result {
    let is_old_form = args.len() == 3;
    let old_form = [b"addr", args[2], b"skipme", b"no"];
    let victims = select_victims(context, if is_old_form { &old_form } else { &args[2..] })?;
    match (is_old_form, victims.len()) {
        (true, 0) => return Err("ERR No such client".into()),
        (true, _) => context.reply.ok(),
        (false, count) => context.reply.count(count),
    }
    for client in victims {
        context
            .node
            .clients
            .close(client, if client == context.session.client { Close::Graceful } else { Close::Abort });
    }
    Ok(())
}

fn select_victims(context: &Context<'_>, filters: Args<'_>) -> Result<Vec<ClientId>> {
    let mut victims: Vec<_> = context.node.clients.open().collect();
    let mut spares_caller = true;
    for filter in filters.chunks(2) {
        let &[name, value] = filter else { return Err(Error::SYNTAX) };
        let mut keep = |wanted: &dyn Fn(&Client) -> bool| victims.retain(|(_, client)| wanted(client));
        match name.to_ascii_lowercase().as_slice() {
            b"id" => {
                let id = value.count().ok().filter(|id| *id > 0).ok_or("ERR client-id should be greater than 0")?;
                keep(&|client| client.identity.id == id as u64);
            }
            b"type" => keep(&client_type(value)?),
            b"addr" => keep(&|client| client.identity.address.as_bytes() == value),
            b"laddr" => keep(&|client| client.identity.local_address.as_bytes() == value),
            b"user" if context.node.config.users.get(value).is_some() => {
                victims.retain(|(client, _)| context.session_of(*client).login.user.name.as_bytes() == value);
            }
            b"user" => return Err(format!("ERR No such user '{}'", value.quoted()).into()),
            b"skipme" if value.is("yes") || value.is("no") => spares_caller = value.is("yes"),
            _ => return Err(Error::SYNTAX),
        }
    }
    Ok(victims
        .into_iter()
        .map(|(client, _)| client)
        .filter(|client| !spares_caller || *client != context.session.client)
        .collect())
}

fn unblock(context: &mut Context<'_>, args: Args<'_>) -> Result {
    let why = match &args[3..] {
        [] => Interruption::Timeout,
        [reason] if reason.is("timeout") => Interruption::Timeout,
        [reason] if reason.is("error") => Interruption::Error("UNBLOCKED client unblocked via CLIENT UNBLOCK".into()),
        [_] => return Err("ERR CLIENT UNBLOCK reason should be TIMEOUT or ERROR".into()),
        _ => return Err(Error::Arity),
    };
    let client = context.node.clients.with_id(args[2].integer()?);
    let was_blocked = client.is_some_and(|client| context.store.waiters.interrupt(client, why));
    context.reply.count(was_blocked.into());
    Ok(())
}

fn pause(context: &mut Context<'_>, args: Args<'_>) -> Result {
    let writes_only = match &args[3..] {
        [] => false,
        [mode] if mode.is("write") || mode.is("all") => mode.is("write"),
        [_] => return Err("ERR CLIENT PAUSE mode must be WRITE or ALL".into()),
        _ => return Err(Error::Arity),
    };
    let until = context.node.now + Duration::from_millis(args[2].whole_timeout_ms()?);
    let earlier = context.node.pause.unwrap_or(Pause { until, writes_only });
    context.node.pause =
        Some(Pause { until: until.max(earlier.until), writes_only: writes_only && earlier.writes_only });
    context.reply.ok();
    Ok(())
}

fn unpause(context: &mut Context<'_>, _: Args<'_>) -> Result {
    context.node.end_pause();
    events::update_expiry(context.store, context.node);
    context.reply.ok();
    Ok(())
}
