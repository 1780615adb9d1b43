//! The commands that set up replication, those that replicas send, and those that wait for replicas.

use super::ADMIN;
use crate::call::{Arg, Args, Demand, Destination, Wait};
use crate::config::{HostAndPort, host_name};
use crate::engine::context::{Context, ServerCommand};
use crate::engine::node::clients::Role;
use crate::engine::node::replication::Link;
use crate::engine::replication::{self, serving, waits};
use crate::engine::session::Replies;
use crate::error::{Error, Result};
use crate::keyspace::Kind;
use crate::table::{Command, Flags};

const SYNC: Flags = ADMIN.union(Flags::NO_MULTI);

pub(super) const COMMANDS: &[ServerCommand] = &[
    Command::server("psync", -3, SYNC, partial_sync),
    Command::server("replconf", -1, ADMIN.union(Flags::ALLOW_BUSY), configure_link),
    Command::server("replicaof", 3, ADMIN, replica_of),
    Command::server("role", 1, Flags::NOSCRIPT, role).fast(),
    Command::server("slaveof", 3, ADMIN, replica_of),
    Command::server("sync", 1, SYNC, sync),
    Command::server("wait", 3, Flags::empty(), wait),
    Command::server("waitaof", 4, Flags::NOSCRIPT, wait_for_files),
];

fn replica_of(context: &mut Context<'_>, args: Args<'_>) -> Result {
    if context.client().role != Role::Normal {
        return Err("ERR Command is not valid when client is a replica.".into());
    }
    if args[1].is("no") && args[2].is("one") {
        if context.node.replication.is_replica() {
            replication::promote(context.store, context.node);
        }
        context.reply.ok();
        return Ok(());
    }
    let port = args[2].integer().ok().and_then(|port| port.try_into().ok()).ok_or("ERR Invalid master port")?;
    let primary = HostAndPort { host: host_name(args[1]).ok_or("ERR Invalid master host")?, port };
    if context.node.config.replication.primary.as_ref() == Some(&primary) {
        context.reply.simple("OK Already connected to specified master");
    } else {
        replication::follow(context.store, context.node, primary);
        context.reply.ok();
    }
    Ok(())
}

fn sync(context: &mut Context<'_>, _: Args<'_>) -> Result {
    context.client().identity.offer.predates_offsets = true;
    attach(context, None)
}

fn partial_sync(context: &mut Context<'_>, args: Args<'_>) -> Result {
    let (id, next_byte) = (args[1], args[2].integer()?);
    // A Redis primary that has been told to `FAILOVER` to this replica asks to swap roles.
    if args.get(3).is_some_and(|option| option.is("failover")) {
        if !context.node.replication.is_replica() {
            return Err("ERR PSYNC FAILOVER can't be sent to a master.".into());
        }
        if context.node.replication.history.id.as_bytes() != id {
            return Err("ERR PSYNC FAILOVER replid must match my replid.".into());
        }
        replication::promote(context.store, context.node);
    }
    // No history is as long as this offset, so a number below 1 gets a full sync.
    let offset = u64::try_from(next_byte).ok().and_then(|next| next.checked_sub(1)).unwrap_or(u64::MAX);
    attach(context, (id != b"?").then_some((id, offset)))
}

fn attach(context: &mut Context<'_>, reached: Option<(&[u8], u64)>) -> Result {
    if context.client().role != Role::Normal {
        return Ok(());
    }
    if context.node.replication.is_cut_off() {
        return Err("NOMASTERLINK Can't SYNC while not connected with my master".into());
    }
    // From now on nothing but the stream may be sent to this client.
    context.session.replies = Replies::Off;
    context.stop_tracking();
    context.node.unsubscribe_all(context.session.client);
    context.node.monitors.remove(&context.session.client);
    serving::attach(context.store, context.node, context.session.client, reached);
    Ok(())
}

fn configure_link(context: &mut Context<'_>, args: Args<'_>) -> Result {
    let (options, []) = args[1..].as_chunks() else { return Err(Error::SYNTAX) };
    let is_primary = context.client().role == Role::Primary;
    for (index, &[name, value]) in options.iter().enumerate() {
        let offer = &mut context.client().identity.offer;
        match name.to_ascii_lowercase().as_slice() {
            b"listening-port" => offer.port = value.integer()?.try_into().map_err(|_| Error::NOT_INTEGER)?,
            b"ip-address" => offer.host = Some(host_name(value).ok_or("ERR REPLCONF ip-address is not a host")?),
            b"capa" => offer.takes_end_mark |= value.is("eof"),
            b"rdb-only" => offer.wants_only_snapshot = value.integer()? != 0,
            // A snapshot has the oldest format that holds the data, whatever the replica could read.
            b"version" => {}
            // These two have no reply.
            b"ack" => {
                let synced = options.get(index + 1).filter(|[name, _]| name.is("fack"));
                if let Ok(applied) = value.count() {
                    let synced = synced.and_then(|[_, offset]| offset.count().ok()).map(|offset| offset as u64);
                    serving::acknowledge(context.node, context.session.client, applied as u64, synced);
                }
                return Ok(());
            }
            b"getack" => {
                context.node.replication.upstream.iter_mut().for_each(|it| it.owes_acknowledgement |= is_primary);
                return Ok(());
            }
            _ => return Err(format!("ERR Unrecognized REPLCONF option: {}", name.quoted()).into()),
        }
    }
    context.reply.ok();
    Ok(())
}

fn role(context: &mut Context<'_>, _: Args<'_>) -> Result {
    let (replication, reply) = (&context.node.replication, &mut *context.reply);
    let offset = replication.history.offset as i64;
    if let (Some(upstream), Some(primary)) = (&replication.upstream, &context.node.config.replication.primary) {
        reply.array(5);
        reply.bulk("slave");
        reply.bulk(&primary.host);
        reply.integer(primary.port.into());
        reply.bulk(match upstream.link {
            Link::Closed { .. } => "connect",
            Link::Connecting => "connecting",
            Link::Greeting { .. } | Link::Asking => "handshake",
            Link::Transferring(_) => "sync",
            Link::Streaming(_) => "connected",
        });
        reply.integer(if replication.is_cut_off() { -1 } else { offset });
        return Ok(());
    }
    let online: Vec<_> = replication.replicas.values().filter(|replica| replica.is_online()).collect();
    reply.array(3);
    reply.bulk("master");
    reply.integer(offset);
    reply.array(online.len());
    for replica in online {
        let HostAndPort { host, port } = &replica.address;
        reply.bulks([host, &port.to_string(), &replica.applied.unwrap_or(0).to_string()]);
    }
    Ok(())
}

fn wait(context: &mut Context<'_>, args: Args<'_>) -> Result {
    if context.node.replication.is_replica() {
        return Err("ERR WAIT cannot be used with replica instances. Please also note that since Redis 4.0 if a \
            replica is configured to be writable (which is not the default) writes to replicas are just local and are \
            not propagated."
            .into());
    }
    let replicas = args[1].integer()?.try_into().unwrap_or(0);
    await_write(context, Destination::Memory, replicas, args[2].whole_timeout_ms()?);
    Ok(())
}

fn wait_for_files(context: &mut Context<'_>, args: Args<'_>) -> Result {
    let needs_local = match args[1].integer()? {
        local @ 0..=1 => local == 1,
        _ => return Err("ERR value is out of range, value must between 0 and 1".into()),
    };
    let (replicas, timeout_ms) = (args[2].count()?, args[3].whole_timeout_ms()?);
    if context.node.replication.is_replica() {
        return Err("ERR WAITAOF cannot be used with replica instances. Please also note that writes to replicas are \
            just local and are not propagated."
            .into());
    }
    if needs_local && !context.node.config.persistence.is_append_only {
        return Err(waits::NO_LOCAL_FILE);
    }
    let position = context.session.last_write.file;
    await_write(context, Destination::Files { position, needs_local }, replicas, timeout_ms);
    Ok(())
}

/// Blocks the client until its last write has reached `destination`, unless it has already or the client may not wait.
fn await_write(context: &mut Context<'_>, destination: Destination, replicas: usize, timeout_ms: u64) {
    let offset = waits::offset_of(context.store, context.node, context.session.last_write);
    let demand = Demand { destination, replicas, offset };
    if context.origin.is_nested() || waits::is_met(context.store, context.node, demand) {
        waits::answer(context.store, context.node, demand, context.reply);
    } else {
        context.node.replication.wants_acknowledgements |= replicas > 0;
        context.wait = Some(Wait { demand: Some(demand), ..Wait::new(0..0, Kind::String, timeout_ms) });
    }
}
