//! The commands with which a client sets up, tests and ends its own connection.

use super::acl::authenticate;
use super::clients::checked_name;
use crate::REDIS_VERSION;
use crate::acl::DEFAULT_USER;
use crate::call::{Arg, Args};
use crate::engine::context::{Context, ServerCommand};
use crate::engine::node::clients::{Close, Role};
use crate::engine::session::Replies;
use crate::error::{Error, Result};
use crate::resp::Protocol;
use crate::table::{Command, Flags};

/// A command that works before the client has given the password.
const GREETING: Flags = Flags::NO_AUTH.union(Flags::NOSCRIPT).union(Flags::ALLOW_BUSY).union(Flags::FAST);
const LEAVING: Flags = GREETING.union(Flags::ALLOW_SUBSCRIBED).union(Flags::NOT_QUEUED);

pub(super) const COMMANDS: &[ServerCommand] = &[
    Command::server("ping", -1, Flags::ALLOW_SUBSCRIBED, ping).fast(),
    Command::server("echo", 2, Flags::FAST, echo),
    Command::server("time", 1, Flags::FAST, time),
    Command::server("auth", -2, GREETING, auth),
    Command::server("hello", -1, GREETING, hello),
    Command::server("reset", 1, LEAVING, reset),
    Command::server("quit", -1, LEAVING, quit),
];

fn ping(context: &mut Context<'_>, args: Args<'_>) -> Result {
    let as_message = context.client().is_subscribed && !context.reply.is_resp3();
    match args {
        [_] if as_message => context.reply.bulks(["pong", ""]),
        [_] => context.reply.encoded(b"+PONG\r\n"),
        [_, text] if as_message => context.reply.bulks([b"pong", *text]),
        [_, text] => context.reply.bulk(text),
        _ => return Err(Error::Arity),
    }
    Ok(())
}

fn echo(context: &mut Context<'_>, args: Args<'_>) -> Result {
    context.reply.bulk(args[1]);
    Ok(())
}

fn time(context: &mut Context<'_>, _: Args<'_>) -> Result {
    let now = (context.node.clock)();
    context.reply.array(2);
    context.reply.bulk_integer(now.as_secs());
    context.reply.bulk_integer(now.subsec_micros());
    Ok(())
}

fn auth(context: &mut Context<'_>, args: Args<'_>) -> Result {
    match args {
        [_, _] if context.node.config.users.default_user().needs_no_password() => {
            return Err("ERR AUTH <password> called without any password configured for the default user. Are you \
                sure your configuration is correct?"
                .into());
        }
        [_, password] => authenticate(context, args[0], DEFAULT_USER.as_bytes(), password)?,
        [_, user, password] => authenticate(context, args[0], user, password)?,
        _ => return Err(Error::SYNTAX),
    }
    context.reply.ok();
    Ok(())
}

fn hello(context: &mut Context<'_>, args: Args<'_>) -> Result {
    let protocol = match args.get(1) {
        Some(version) => {
            let version = version.integer().map_err(|_| "ERR Protocol version is not an integer or out of range")?;
            Protocol::numbered(version).ok_or("NOPROTO unsupported protocol version")?
        }
        None => context.client().protocol,
    };
    let (mut options, mut credentials, mut name) = (args.get(2..).unwrap_or_default(), None, None);
    loop {
        match options {
            [] => break,
            [option, user, password, rest @ ..] if option.is("auth") => {
                (credentials, options) = (Some((user, password)), rest);
            }
            [option, text, rest @ ..] if option.is("setname") => {
                (name, options) = (Some(checked_name("Client names", text)?), rest);
            }
            [option, ..] => return Err(format!("ERR Syntax error in HELLO option '{}'", option.quoted()).into()),
        }
    }
    if let Some((user, password)) = credentials {
        authenticate(context, args[0], user, password)?;
    }
    if !context.session.login.is_authenticated {
        return Err("NOAUTH HELLO must be called with the client already authenticated, otherwise the HELLO <proto> \
            AUTH <user> <pass> option can be used to authenticate the client and select the RESP protocol version at \
            the same time"
            .into());
    }
    if let Some(name) = name {
        context.client().identity.name = name;
    }
    set_protocol(context, protocol);
    describe_server(context);
    Ok(())
}

fn describe_server(context: &mut Context<'_>) {
    let role = if context.node.replication.is_replica() { "replica" } else { "master" };
    let (id, reply) = (context.client().identity.id, &mut *context.reply);
    reply.map(7);
    ["server", "redis", "version", REDIS_VERSION, "proto"].iter().for_each(|word| reply.bulk(word));
    reply.integer(reply.protocol().number());
    reply.bulk("id");
    reply.integer(id as i64);
    ["mode", "standalone", "role", role, "modules"].iter().for_each(|word| reply.bulk(word));
    reply.array(0);
}

fn set_protocol(context: &mut Context<'_>, protocol: Protocol) {
    context.client().protocol = protocol;
    context.reply.set_protocol(protocol);
}

fn reset(context: &mut Context<'_>, _: Args<'_>) -> Result {
    if context.client().role != Role::Normal {
        return Err("ERR can only reset normal client connections".into());
    }
    context.discard_transaction();
    context.stop_tracking();
    context.node.monitors.remove(&context.session.client);
    context.node.unsubscribe_all(context.session.client);
    set_protocol(context, Protocol::Resp2);
    let session = &mut *context.session;
    (session.db, session.replies, session.is_no_touch) = (0, Replies::On, false);
    session.login = context.node.first_login();
    context.node.clients.set_no_evict(context.session.client, false);
    context.client().identity.name.clear();
    context.reply.simple("RESET");
    Ok(())
}

fn quit(context: &mut Context<'_>, _: Args<'_>) -> Result {
    context.reply.ok();
    context.node.clients.close(context.session.client, Close::Graceful);
    Ok(())
}
