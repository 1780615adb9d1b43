//! The section of `INFO` on replication. Sentinel learns all that it knows of a server from here.

use super::info::Report;
use crate::config::HostAndPort;
use crate::engine::context::Context;
use crate::engine::node::Node;
use crate::engine::node::replication::{Blocks, Framing, History, Link, Phase, Upstream};

pub(super) fn replication(context: &Context<'_>, report: &mut Report) {
    let (node, replication) = (&*context.node, &context.node.replication);
    report.field("role", if replication.is_replica() { "slave" } else { "master" });
    if let (Some(upstream), Some(primary)) = (&replication.upstream, &node.config.replication.primary) {
        link(node, upstream, primary, report);
    }
    report.field("connected_slaves", replication.replicas.len());
    if node.needs_replicas() {
        report.field("min_slaves_good_slaves", node.good_replicas());
    }
    let mut replicas: Vec<_> = replication.replicas.iter().collect();
    replicas.sort_by_key(|(client, _)| node.clients[**client].identity.id);
    for (number, (_, replica)) in replicas.into_iter().enumerate() {
        let state = match replica.phase {
            Phase::Waiting | Phase::Gathering { .. } => "wait_bgsave",
            Phase::Receiving { .. } | Phase::Loading => "send_bulk",
            Phase::Online => "online",
        };
        let (HostAndPort { host, port }, offset) = (&replica.address, replica.applied.unwrap_or(0));
        let lag = if replica.is_online() { replica.lag_seconds(node.now) } else { 0 };
        let line = format_args!("ip={host},port={port},state={state},offset={offset},lag={lag}");
        report.field(format_args!("slave{number}"), line);
    }
    report.field("master_failover_state", "no-failover");
    history(context, &replication.history, report);
}

fn link(node: &Node, upstream: &Upstream, primary: &HostAndPort, report: &mut Report) {
    let (settings, offset) = (&node.config.replication, node.replication.history.offset);
    let is_up = upstream.client().is_some();
    let seconds_since = |time| node.now.saturating_sub(time).as_secs() as i64;
    report.field("master_host", &primary.host);
    report.field("master_port", primary.port);
    report.field("master_link_status", if is_up { "up" } else { "down" });
    report.field("master_last_io_seconds_ago", if is_up { seconds_since(upstream.last_heard) } else { -1 });
    report.field("master_sync_in_progress", u8::from(matches!(upstream.link, Link::Transferring(_))));
    report.field("slave_read_repl_offset", offset + upstream.open_transaction.len() as u64);
    report.field("slave_repl_offset", offset);
    if let Link::Transferring(transfer) = &upstream.link {
        let total_bytes = if let Some(Framing::Length(len)) = transfer.framing { len as i64 } else { -1 };
        report.field("master_sync_total_bytes", total_bytes);
        report.field("master_sync_read_bytes", transfer.loader.offset());
        report.field("master_sync_last_io_seconds_ago", seconds_since(upstream.last_heard));
    }
    if !is_up {
        report.field("master_link_down_since_seconds", upstream.down_since.map_or(-1, seconds_since));
        report.field("master_link_down_reason", upstream.last_problem.replace(char::is_control, " "));
    }
    report.field("slave_priority", settings.priority);
    report.field("slave_read_only", u8::from(settings.is_read_only));
    report.field("replica_announced", u8::from(settings.is_announced));
}

/// The protocol numbers the stream's bytes from 1.
fn history(context: &Context<'_>, history: &History, report: &mut Report) {
    let kept_bytes = history.backlog.as_ref().map(Blocks::len);
    report.field("master_replid", &history.id);
    report.field("master_replid2", history.former.as_ref().map_or("0".repeat(40), |(id, _)| id.clone()));
    // The effects of this turn's commands join the stream only at its end.
    report.field("master_repl_offset", history.offset + context.store.effects.replicas.untaken_len() as u64);
    report.field("second_repl_offset", history.former.as_ref().map_or(-1, |(_, end)| *end as i64 + 1));
    report.field("repl_backlog_active", u8::from(history.is_recorded()));
    report.field("repl_backlog_size", context.node.config.replication.backlog_bytes);
    report.field("repl_backlog_first_byte_offset", kept_bytes.map_or(0, |kept| history.offset - kept as u64 + 1));
    report.field("repl_backlog_histlen", kept_bytes.unwrap_or(0));
}
