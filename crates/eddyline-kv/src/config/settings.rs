//! The table of the settings that the server acts on.

use super::Config;
use super::persistence::file_name;
use super::values::{Text, bytes, integer};

pub(super) struct Setting {
    pub(super) name: &'static str,
    pub(super) only_at_start: bool,
    pub(super) get: fn(&Config) -> String,
    pub(super) set: fn(&mut Config, &str) -> Result<(), String>,
}

impl Setting {
    pub(super) fn named(name: &str) -> Option<&'static Self> {
        SETTINGS.iter().find(|setting| setting.name == name)
    }

    const fn only_at_start(self) -> Self {
        Self { only_at_start: true, ..self }
    }
}

/// A row for one field: a value with its parser and that parser's second argument, or any [`Text`].
macro_rules! setting {
    ($name:literal, $($field:ident).+, $parse:ident($range:expr)) => {
        Setting {
            name: $name,
            only_at_start: false,
            get: |config| config.$($field).+.to_string(),
            set: |config, text| $parse(text, $range).map(|value| config.$($field).+ = value),
        }
    };
    ($name:literal, $($field:ident).+) => {
        Setting {
            name: $name,
            only_at_start: false,
            get: |config| config.$($field).+.show(),
            set: |config, text| config.$($field).+.read(text),
        }
    };
}

const MAX_I32: i64 = i32::MAX as i64;

pub(super) const SETTINGS: &[Setting] = &[
    setting!("bind", bind).only_at_start(),
    setting!("port", port, integer(0..=65535)).only_at_start(),
    setting!("unixsocket", unix_socket).only_at_start(),
    Setting {
        name: "unixsocketperm",
        only_at_start: true,
        get: |config| format!("{:o}", config.unix_socket_mode),
        set: |config, text| {
            let mode = u32::from_str_radix(text, 8).ok().filter(|mode| *mode <= 0o777);
            mode.map(|mode| config.unix_socket_mode = mode).ok_or("argument must be an octal mode, such as 770".into())
        },
    },
    setting!("tls-port", tls_port, integer(0..=65535)).only_at_start(),
    setting!("tls-cert-file", tls_cert_file).only_at_start(),
    setting!("tls-key-file", tls_key_file).only_at_start(),
    setting!("tls-ca-cert-file", tls_ca_cert_file).only_at_start(),
    setting!("tls-auth-clients", tls_auth_clients).only_at_start(),
    setting!("io-threads", io_threads, integer(1..=128)).only_at_start(),
    setting!("tcp-keepalive", tcp_keepalive_seconds, integer(0..=32767)).only_at_start(),
    setting!("loglevel", log_level).only_at_start(),
    Setting { get: |config| config.directory().display().to_string(), ..setting!("dir", directory).only_at_start() },
    setting!("dbfilename", persistence.names.snapshot, file_name("dbfilename")).only_at_start(),
    setting!("appenddirname", persistence.names.log_folder, file_name("appenddirname")).only_at_start(),
    setting!("appendfilename", persistence.names.log, file_name("appendfilename")).only_at_start(),
    setting!("save", persistence.save_points),
    setting!("stop-writes-on-bgsave-error", persistence.stops_writes_on_save_error),
    setting!("appendonly", persistence.is_append_only),
    setting!("appendfsync", persistence.sync_policy),
    setting!("aof-load-truncated", persistence.loads_torn_log),
    setting!("auto-aof-rewrite-percentage", persistence.rewrite_growth_percent, integer(0..=MAX_I32)),
    setting!("auto-aof-rewrite-min-size", persistence.rewrite_min_bytes, bytes(0..=i64::MAX)),
    setting!("shutdown-timeout", persistence.shutdown_timeout_seconds, integer(0..=MAX_I32)),
    setting!("shutdown-on-sigint", persistence.on_sigint),
    setting!("shutdown-on-sigterm", persistence.on_sigterm),
    setting!("logfile", log_file).only_at_start(),
    setting!("pidfile", pid_file).only_at_start(),
    setting!("daemonize", daemonize).only_at_start(),
    setting!("supervised", supervisor).only_at_start(),
    setting!("protected-mode", protected_mode),
    Setting {
        set: |config, text| match (integer(text, 1..=MAX_I32)?, config.client_descriptors) {
            (wanted, room) if wanted > room => Err(format!(
                "The operating system is not able to handle the specified number of clients, try with {room}"
            )),
            (wanted, _) => {
                config.max_clients = wanted;
                Ok(())
            }
        },
        ..setting!("maxclients", max_clients, integer(1..=MAX_I32))
    },
    setting!("maxmemory-clients", client_memory),
    setting!("total-query-buffer-limit", total_query_buffer_bytes, bytes(0..=i64::MAX)).only_at_start(),
    Setting {
        name: "requirepass",
        only_at_start: false,
        get: |config| config.password.clone(),
        set: |config, text| config.password.read(text).map(|()| config.users.set_default_password(text)),
    },
    setting!("aclfile", acl_file).only_at_start(),
    setting!("acllog-max-len", acl_log_len, integer(0..=i64::MAX)),
    setting!("acl-pubsub-default", default_channels),
    setting!("enable-debug-command", debug_command).only_at_start(),
    setting!("timeout", idle_timeout_seconds, integer(0..=MAX_I32)),
    setting!("client-query-buffer-limit", query_buffer_bytes, bytes(1 << 20..=i64::MAX)),
    setting!("client-output-buffer-limit", output_limits),
    setting!("proto-max-bulk-len", keyspace.max_string_bytes, bytes(1 << 20..=i64::MAX)),
    setting!("maxmemory", keyspace.max_memory, bytes(0..=i64::MAX)),
    setting!("maxmemory-policy", keyspace.policy),
    setting!("maxmemory-samples", keyspace.samples, integer(1..=64)),
    setting!("lfu-log-factor", keyspace.lfu_log_factor, integer(0..=MAX_I32)),
    setting!("lfu-decay-time", keyspace.lfu_decay_minutes, integer(0..=MAX_I32)),
    setting!("activedefrag", keyspace.defragments),
    setting!("active-defrag-ignore-bytes", keyspace.defrag_ignore_bytes, bytes(1..=i64::MAX)),
    setting!("active-defrag-threshold-lower", keyspace.defrag_threshold_percent, integer(0..=1000)),
    setting!("hash-max-listpack-entries", keyspace.packing.hash_entries, integer(0..=i64::MAX)),
    setting!("hash-max-listpack-value", keyspace.packing.hash_value, bytes(0..=i64::MAX)),
    setting!("list-max-listpack-size", keyspace.packing.list_size, integer(-MAX_I32..=MAX_I32)),
    setting!("set-max-intset-entries", keyspace.packing.set_integers, integer(0..=i64::MAX)),
    setting!("set-max-listpack-entries", keyspace.packing.set_entries, integer(0..=i64::MAX)),
    setting!("set-max-listpack-value", keyspace.packing.set_value, bytes(0..=i64::MAX)),
    setting!("stream-node-max-bytes", keyspace.packing.stream_bytes, bytes(0..=i64::MAX)),
    setting!("stream-node-max-entries", keyspace.packing.stream_entries, integer(0..=i64::MAX)),
    setting!("zset-max-listpack-entries", keyspace.packing.zset_entries, integer(0..=i64::MAX)),
    setting!("zset-max-listpack-value", keyspace.packing.zset_value, bytes(0..=i64::MAX)),
    setting!("hll-sparse-max-bytes", keyspace.hll_sparse_bytes, bytes(0..=i64::MAX)),
    setting!("replicaof", replication.primary).only_at_start(),
    setting!("masteruser", replication.user),
    setting!("masterauth", replication.password),
    setting!("tls-replication", replication.uses_tls),
    setting!("tls-client-cert-file", replication.tls_cert_file),
    setting!("tls-client-key-file", replication.tls_key_file),
    setting!("replica-read-only", replication.is_read_only),
    setting!("replica-serve-stale-data", replication.serves_stale_data),
    setting!("replica-priority", replication.priority, integer(0..=MAX_I32)),
    setting!("replica-announced", replication.is_announced),
    setting!("replica-announce-ip", replication.announced_host),
    setting!("replica-announce-port", replication.announced_port, integer(0..=65535)),
    setting!("repl-backlog-size", replication.backlog_bytes, bytes(1..=i64::MAX)),
    setting!("repl-backlog-ttl", replication.backlog_ttl_seconds, integer(0..=i64::MAX)),
    setting!("repl-timeout", replication.timeout_seconds, integer(1..=MAX_I32)),
    setting!("repl-ping-replica-period", replication.ping_period_seconds, integer(1..=MAX_I32)),
    setting!("min-replicas-to-write", replication.min_replicas, integer(0..=MAX_I32)),
    setting!("min-replicas-max-lag", replication.max_lag_seconds, integer(0..=MAX_I32)),
    setting!("notify-keyspace-events", notifications),
    setting!("tracking-table-max-keys", tracking_max_keys, integer(0..=i64::MAX)),
    setting!("slowlog-log-slower-than", slowlog_micros, integer(-1..=i64::MAX)),
    setting!("slowlog-max-len", slowlog_max_len, integer(0..=i64::MAX)),
    setting!("latency-monitor-threshold", latency_threshold_ms, integer(0..=i64::MAX)),
    setting!("latency-tracking", tracks_latency),
    setting!("latency-tracking-info-percentiles", latency_percentiles),
    setting!("busy-reply-threshold", busy_threshold_ms, integer(0..=i64::MAX)),
    setting!("lua-memory-limit", lua_memory_bytes, bytes(1 << 20..=i64::MAX)).only_at_start(),
];

/// Older names and those of Valkey, each with its present one.
pub(super) const ALIASES: &[(&str, &str)] = &[
    ("hash-max-ziplist-entries", "hash-max-listpack-entries"),
    ("hash-max-ziplist-value", "hash-max-listpack-value"),
    ("list-max-ziplist-size", "list-max-listpack-size"),
    ("lua-time-limit", "busy-reply-threshold"),
    ("min-slaves-max-lag", "min-replicas-max-lag"),
    ("min-slaves-to-write", "min-replicas-to-write"),
    ("primaryauth", "masterauth"),
    ("primaryuser", "masteruser"),
    ("repl-ping-slave-period", "repl-ping-replica-period"),
    ("slave-announce-ip", "replica-announce-ip"),
    ("slave-announce-port", "replica-announce-port"),
    ("slave-priority", "replica-priority"),
    ("slave-read-only", "replica-read-only"),
    ("slave-serve-stale-data", "replica-serve-stale-data"),
    ("slaveof", "replicaof"),
    ("zset-max-ziplist-entries", "zset-max-listpack-entries"),
    ("zset-max-ziplist-value", "zset-max-listpack-value"),
];

/// Whether a setting's value is a list of words. Any other that the server acts on takes exactly one.
pub(super) fn is_list(name: &str) -> bool {
    matches!(
        name,
        "bind"
            | "replicaof"
            | "client-output-buffer-limit"
            | "latency-tracking-info-percentiles"
            | "oom-score-adj-values"
            | "save"
            | "shutdown-on-sigint"
            | "shutdown-on-sigterm"
    )
}
