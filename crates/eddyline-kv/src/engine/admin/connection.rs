//! The commands with which a client sets up, tests and ends its own connection.

use super::clients::checked_name;
use crate::REDIS_VERSION;
use crate::call::{Arg, Args};
use crate::engine::client::Replies;
use crate::engine::{Engine, Fate};
use crate::error::{Error, Result};
use crate::resp::Protocol;
use crate::table::{Command, Flags};

/// A command that works before the client has given the password.
const GREETING: Flags = Flags::NO_AUTH.union(Flags::NOSCRIPT).union(Flags::ALLOW_BUSY).union(Flags::FAST);
const LEAVING: Flags = GREETING.union(Flags::ALLOW_SUBSCRIBED).union(Flags::NOT_QUEUED);

pub(in crate::engine) const COMMANDS: &[Command] = &[
    Command::server("ping", -1, Flags::ALLOW_SUBSCRIBED, ping).fast(),
    Command::server("echo", 2, Flags::FAST, echo),
    Command::server("time", 1, Flags::FAST, time),
    Command::server("auth", -2, GREETING, auth),
    Command::server("hello", -1, GREETING, hello),
    Command::server("reset", 1, LEAVING, reset),
    Command::server("quit", -1, LEAVING, quit),
];

fn ping(engine: &mut Engine, args: Args<'_>) -> Result {
    let as_message = engine.client().is_subscribed && !engine.reply.is_resp3();
    match args {
        [_] if as_message => engine.reply.bulks(["pong", ""]),
        [_] => engine.reply.encoded(b"+PONG\r\n"),
        [_, text] if as_message => engine.reply.bulks([b"pong", *text]),
        [_, text] => engine.reply.bulk(text),
        _ => return Err(Error::Arity),
    }
    Ok(())
}

fn echo(engine: &mut Engine, args: Args<'_>) -> Result {
    engine.reply.bulk(args[1]);
    Ok(())
}

fn time(engine: &mut Engine, _: Args<'_>) -> Result {
    let now = (engine.clock)();
    engine.reply.array(2);
    engine.reply.bulk_integer(now.as_secs());
    engine.reply.bulk_integer(now.subsec_micros());
    Ok(())
}

fn auth(engine: &mut Engine, args: Args<'_>) -> Result {
    match args {
        [_, _] if engine.config.password.is_empty() => {
            return Err("ERR AUTH <password> called without any password configured for the default user. Are you \
                sure your configuration is correct?"
                .into());
        }
        [_, password] => authenticate(engine, b"default", password)?,
        [_, user, password] => authenticate(engine, user, password)?,
        _ => return Err(Error::SYNTAX),
    }
    engine.reply.ok();
    Ok(())
}

fn authenticate(engine: &mut Engine, user: &[u8], password: &[u8]) -> Result {
    let expected = engine.config.password.as_bytes();
    if user != b"default" || !(expected.is_empty() || constant_time_eq::constant_time_eq(password, expected)) {
        return Err("WRONGPASS invalid username-password pair or user is disabled.".into());
    }
    engine.client().authenticated = true;
    Ok(())
}

fn hello(engine: &mut Engine, args: Args<'_>) -> Result {
    let protocol = match args.get(1) {
        Some(version) => {
            let version = version.integer().map_err(|_| "ERR Protocol version is not an integer or out of range")?;
            Protocol::numbered(version).ok_or("NOPROTO unsupported protocol version")?
        }
        None => engine.client().protocol,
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
        authenticate(engine, user, password)?;
    }
    if engine.needs_password(&engine.clients[engine.current]) {
        return Err("NOAUTH HELLO must be called with the client already authenticated, otherwise the HELLO <proto> \
            AUTH <user> <pass> option can be used to authenticate the client and select the RESP protocol version at \
            the same time"
            .into());
    }
    if let Some(name) = name {
        engine.client().identity.name = name;
    }
    set_protocol(engine, protocol);
    describe_server(engine);
    Ok(())
}

fn describe_server(engine: &mut Engine) {
    let (id, reply) = (engine.client().identity.id, &mut engine.reply);
    reply.map(7);
    ["server", "redis", "version", REDIS_VERSION, "proto"].iter().for_each(|word| reply.bulk(word));
    reply.integer(reply.protocol().number());
    reply.bulk("id");
    reply.integer(id as i64);
    ["mode", "standalone", "role", "master", "modules"].iter().for_each(|word| reply.bulk(word));
    reply.array(0);
}

fn set_protocol(engine: &mut Engine, protocol: Protocol) {
    engine.client().protocol = protocol;
    engine.reply.set_protocol(protocol);
}

fn reset(engine: &mut Engine, _: Args<'_>) -> Result {
    engine.discard_transaction();
    engine.unsubscribe_all(engine.current);
    set_protocol(engine, Protocol::Resp2);
    let authenticated = engine.config.password.is_empty();
    let client = engine.client();
    (client.db, client.replies, client.authenticated) = (0, Replies::On, authenticated);
    client.is_no_touch = false;
    client.identity.name.clear();
    engine.reply.simple("RESET");
    Ok(())
}

fn quit(engine: &mut Engine, _: Args<'_>) -> Result {
    engine.reply.ok();
    engine.end(engine.current, Fate::Close);
    Ok(())
}
