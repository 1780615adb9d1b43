//! `INFO`: the server's state, under the field names that clients and monitoring tools know from Redis.

use std::fmt::{Display, Write};
use std::sync::LazyLock;

use super::replication_info::replication;
use crate::REDIS_VERSION;
use crate::call::{Arg, Args};
use crate::engine::context::{Context, ServerCommand};
use crate::engine::node::TICK;
use crate::engine::node::clients::Role;
use crate::engine::node::pubsub::{CHANNELS, PATTERNS, SHARDS};
use crate::error::Result;
use crate::keyspace::DATABASES;
use crate::table::{Command, Flags};

pub(super) const COMMANDS: &[ServerCommand] = &[Command::server("info", -1, Flags::empty(), info)];

static EXECUTABLE: LazyLock<String> =
    LazyLock::new(|| std::env::current_exe().unwrap_or_default().display().to_string().escape_debug().to_string());
static SYSTEM_BYTES: LazyLock<Option<u64>> = LazyLock::new(|| kernel_size("/proc/meminfo", "MemTotal:"));

type Section = fn(&Context<'_>, &mut Report);

const SECTIONS: &[(&str, Section)] = &[
    ("Server", server),
    ("Clients", clients),
    ("Memory", memory),
    ("Persistence", super::persistence::report),
    ("Stats", stats),
    ("Replication", replication),
    ("CPU", cpu),
    ("Modules", |_, _| {}),
    ("Commandstats", commands),
    ("Errorstats", errors),
    ("Latencystats", latencies),
    ("Cluster", |_, report| report.field("cluster_enabled", 0)),
    ("Keyspace", keyspace),
];

#[derive(Default)]
pub(super) struct Report(String);

impl Report {
    pub(super) fn field(&mut self, name: impl Display, value: impl Display) {
        _ = write!(self.0, "{name}:{value}\r\n");
    }

    /// Counts and flags of things that this server never does.
    fn zeros(&mut self, names: &[&str]) {
        names.iter().for_each(|name| self.field(name, 0));
    }

    fn size(&mut self, name: &str, bytes: u64) {
        self.field(name, bytes);
        let human = match (bytes.max(1).ilog2() / 10).min(4) {
            0 => format!("{bytes}B"),
            power => format!("{:.2}{}", bytes as f64 / 1024f64.powi(power as i32), &" KMGT"[power as usize..][..1]),
        };
        self.field(format_args!("{name}_human"), human);
    }
}

fn info(context: &mut Context<'_>, args: Args<'_>) -> Result {
    let asks_for = |name: &str| args[1..].iter().any(|word| word.is(name));
    let (all, default) = (asks_for("all") || asks_for("everything"), args.len() == 1 || asks_for("default"));
    let mut report = Report::default();
    for (name, write) in SECTIONS {
        if all || asks_for(name) || (default && !matches!(*name, "Commandstats" | "Latencystats")) {
            let gap = if report.0.is_empty() { "" } else { "\r\n" };
            _ = write!(report.0, "{gap}# {name}\r\n");
            write(context, &mut report);
        }
    }
    context.reply.verbatim(report.0);
    Ok(())
}

fn server(context: &Context<'_>, report: &mut Report) {
    let uptime = context.node.now.saturating_sub(context.node.started_at).as_secs();
    report.field("redis_version", REDIS_VERSION);
    report.field("redis_mode", "standalone");
    report.field("server_name", "eddyline");
    report.field("eddyline_version", env!("CARGO_PKG_VERSION"));
    report.field("os", std::env::consts::OS);
    report.field("arch_bits", usize::BITS);
    report.field("process_id", std::process::id());
    report.field("run_id", &context.node.run_id);
    report.field("tcp_port", context.node.config.port);
    report.field("server_time_usec", context.node.now.as_micros());
    report.field("uptime_in_seconds", uptime);
    report.field("uptime_in_days", uptime / 86_400);
    let hertz = 1000 / TICK.as_millis();
    ["hz", "configured_hz"].iter().for_each(|name| report.field(name, hertz));
    report.field("executable", EXECUTABLE.as_str());
    report.field("io_threads_active", u8::from(context.node.config.io_threads > 1));
}

fn clients(context: &Context<'_>, report: &mut Report) {
    report.field("connected_clients", context.node.clients.open().filter(|(_, it)| it.role != Role::Replica).count());
    report.field("maxclients", context.node.config.max_clients);
    report.field("blocked_clients", context.store.waiters.count() + context.node.paused_clients().count());
    let open = || context.node.clients.open().map(|(_, client)| client);
    let input = open().map(|client| client.buffers.partial_bytes() + client.buffers.queued_bytes);
    report.field("client_recent_max_input_buffer", input.max().unwrap_or(0));
    report
        .field("client_recent_max_output_buffer", open().map(|client| client.shown_output_bytes()).max().unwrap_or(0));
    report.field("cluster_connections", 0);
    report.field("tracking_clients", context.node.tracking.counts()[0]);
    report.field("pubsub_clients", open().filter(|client| client.is_subscribed).count());
    let (watching_clients, watched_keys) = context.store.watchers.counts();
    report.field("watching_clients", watching_clients);
    report.field("total_watched_keys", watched_keys);
    report.field("clients_in_timeout_table", context.store.waiters.deadline_count());
    report.field("total_blocking_keys", context.store.waiters.key_count());
}

fn memory(context: &Context<'_>, report: &mut Report) {
    let used = context.store.keyspace.used_memory();
    report.size("used_memory", used as u64);
    if let Some(resident) = context.node.resident_bytes.get(context.node.now, resident_bytes) {
        report.size("used_memory_rss", resident);
        report.field("mem_fragmentation_ratio", format_args!("{:.2}", resident as f64 / used.max(1) as f64));
        report.field("mem_fragmentation_bytes", resident as i64 - used as i64);
    }
    if let Some(total) = *SYSTEM_BYTES {
        report.size("total_system_memory", total);
    }
    report.field("used_memory_dataset", used);
    report.size("used_memory_peak", context.node.stats.peak_memory.max(used) as u64);
    report.size("used_memory_lua", context.node.scripts.used_memory() as u64);
    report.field("number_of_cached_scripts", context.node.scripts.cache.len());
    report.size("maxmemory", context.node.config.keyspace.max_memory);
    report.field("maxmemory_policy", context.node.config.keyspace.policy.name());
    let (clients, replication) = (&context.node.clients, &context.node.replication);
    let replica_bytes: usize = replication.replicas.keys().map(|id| clients[*id].buffers.memory_bytes()).sum();
    report.field("mem_clients_normal", clients.memory_bytes() - replica_bytes);
    let unsent: usize = replication.replicas.keys().map(|id| clients[*id].shown_output_bytes()).sum();
    report.field("mem_clients_slaves", unsent + replication.most_unsent_bytes());
    report.field("mem_replication_backlog", replication.history.backlog.as_ref().map_or(0, |backlog| backlog.len()));
    report.field("mem_aof_buffer", context.node.persistence.log_sizes.unwritten);
    // `used_memory` is the data alone, and all of that counts towards eviction.
    report.field("mem_not_counted_for_evict", 0);
    report.field("lazyfree_pending_objects", context.node.pending_frees.count());
    report.field("lazyfreed_objects", context.node.stats.lazily_freed);
}

pub(in crate::engine) fn resident_bytes() -> Option<u64> {
    kernel_size("/proc/self/status", "VmRSS:")
}

/// A size that the kernel gives in kibibytes after `label`.
fn kernel_size(path: &str, label: &str) -> Option<u64> {
    let status = std::fs::read_to_string(path).ok()?;
    let kibibytes: u64 = status.split_once(label)?.1.split_whitespace().next()?.parse().ok()?;
    Some(kibibytes * 1024)
}

fn cpu(context: &Context<'_>, report: &mut Report) {
    let Some(times) = context.node.cpu_seconds.get(context.node.now, cpu_seconds) else { return };
    let names = ["used_cpu_user", "used_cpu_sys", "used_cpu_user_children", "used_cpu_sys_children"];
    for (name, seconds) in names.into_iter().zip(times) {
        report.field(name, format_args!("{seconds:.6}"));
    }
}

/// The time that the process has spent in its own code and in the kernel, and then the same for its children.
fn cpu_seconds() -> Option<[f64; 4]> {
    let stat = std::fs::read_to_string("/proc/self/stat").ok()?;
    // The four times follow the program's name and eleven other fields, in hundredths of a second.
    let mut fields = stat.rsplit(')').next()?.split_whitespace().skip(11);
    let mut times = [0.0; 4];
    for seconds in &mut times {
        *seconds = fields.next()?.parse::<f64>().ok()? / 100.0;
    }
    Some(times)
}

fn stats(context: &Context<'_>, report: &mut Report) {
    let (stats, keys) = (&context.node.stats, context.store.keyspace.stats);
    report.field("total_connections_received", stats.connections);
    report.field("total_commands_processed", stats.total_commands());
    report.field("instantaneous_ops_per_sec", stats.rates[0] as u64);
    report.field("total_net_input_bytes", stats.input_bytes);
    report.field("total_net_output_bytes", stats.output_bytes);
    report.field("instantaneous_input_kbps", format_args!("{:.2}", stats.rates[1] / 1024.0));
    report.field("instantaneous_output_kbps", format_args!("{:.2}", stats.rates[2] / 1024.0));
    report.field("total_net_repl_input_bytes", stats.replication_input_bytes);
    report.field("sync_full", stats.full_syncs);
    report.field("sync_partial_ok", stats.partial_resyncs);
    report.field("sync_partial_err", stats.refused_resyncs);
    report.field("unexpected_error_replies", stats.stream_errors);
    report.zeros(&["total_forks", "latest_fork_usec"]);
    report.field("rejected_connections", stats.rejected_connections);
    report.field("expired_keys", keys.expired);
    report.field("expired_subkeys", keys.expired_fields);
    report.field("active_defrag_hits", keys.relocated);
    report.field("evicted_keys", keys.evicted);
    report.field("evicted_clients", stats.evicted_clients);
    report.field("keyspace_hits", keys.hits);
    report.field("keyspace_misses", keys.misses);
    report.field("pubsub_channels", context.node.pubsub.subscribers[CHANNELS].len());
    report.field("pubsub_patterns", context.node.pubsub.subscribers[PATTERNS].len());
    report.field("pubsubshard_channels", context.node.pubsub.subscribers[SHARDS].len());
    let [_, tracked_keys, readers, prefixes] = context.node.tracking.counts();
    report.field("tracking_total_keys", tracked_keys);
    report.field("tracking_total_items", readers);
    report.field("tracking_total_prefixes", prefixes);
    report.field("total_error_replies", stats.errors);
    report.field("client_query_buffer_limit_disconnections", stats.query_limit_disconnections);
    report.field("client_output_buffer_limit_disconnections", stats.output_limit_disconnections);
    for (reason, count) in ["auth", "cmd", "key", "channel"].iter().zip(stats.refusals) {
        report.field(format_args!("acl_access_denied_{reason}"), count);
    }
}

fn commands(context: &Context<'_>, report: &mut Report) {
    for (entry, stats) in context.commands.entries.iter().zip(&context.node.stats.commands) {
        let (calls, rejected, failed, each) = (stats.calls, stats.rejected, stats.failed, stats.micros_per_call());
        if calls + rejected + failed > 0 {
            let time = format!("usec={:.0},usec_per_call={each:.2}", each * calls as f64);
            let line = format!("calls={calls},{time},rejected_calls={rejected},failed_calls={failed}");
            report.field(format_args!("cmdstat_{}", entry.command.name), line);
        }
    }
}

fn latencies(context: &Context<'_>, report: &mut Report) {
    let percents = &context.node.config.latency_percentiles;
    for (entry, stats) in context.commands.entries.iter().zip(&context.node.stats.commands) {
        if stats.histogram.total() > 0 && !percents.is_empty() {
            let times =
                percents.iter().map(|&percent| format!("p{percent}={:.3}", stats.histogram.percentile(percent)));
            let name = format_args!("latency_percentiles_usec_{}", entry.command.name);
            report.field(name, times.collect::<Vec<_>>().join(","));
        }
    }
}

fn errors(context: &Context<'_>, report: &mut Report) {
    for (code, count) in &context.node.stats.errors_by_code {
        report.field(format_args!("errorstat_{code}"), format_args!("count={count}"));
    }
}

fn keyspace(context: &Context<'_>, report: &mut Report) {
    for (db, summary) in (0..DATABASES).map(|db| (db, context.store.keyspace.summary(db))).filter(|(_, it)| it.keys > 0)
    {
        let (keys, expires, ttl) = (summary.keys, summary.expires, summary.average_ttl_ms);
        report.field(format_args!("db{db}"), format_args!("keys={keys},expires={expires},avg_ttl={ttl}"));
    }
}
