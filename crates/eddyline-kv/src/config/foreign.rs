//! The settings of Redis that the server does not act on: which are harmless, and which ask for what it lacks.

use std::collections::BTreeSet;

use super::values::{Text, bytes, integer};

pub(super) enum Foreign {
    /// It asks for what the server does anyway.
    AlreadySo,
    Harmless,
    /// Redis would refuse the value too.
    Malformed(String),
    Lacking(&'static str),
}

const NO_TLS_TUNING: &str = "this server always offers TLS 1.2 and 1.3, with the modern cipher suites of rustls";

/// Each setting with the values that are true of this server, and the reason to refuse any other.
const FIXED: &[(&str, &[&str], &str)] = &[
    ("cluster-enabled", &["no"], "this server has no cluster mode; shard in the client or with twemproxy"),
    ("sentinel", &[], "this server is no Sentinel; run `redis-sentinel` to watch it"),
    ("rename-command", &[], "commands keep their names; forbid one with a rule, as in `user default ... -flushall`"),
    ("tls-protocols", &["", "TLSv1.2 TLSv1.3"], NO_TLS_TUNING),
    ("tls-ciphers", &[""], NO_TLS_TUNING),
    ("tls-ciphersuites", &[""], NO_TLS_TUNING),
    ("tls-ca-cert-dir", &[""], "put the certificates in one file, and name it with `tls-ca-cert-file`"),
    ("tls-key-file-pass", &[""], "encrypted keys cannot be read; decrypt the key with `openssl pkey`"),
    ("loadmodule", &[], "this server cannot load modules"),
    ("databases", &["16"], "this server has 16 databases"),
];

/// The values that a setting takes.
#[derive(Clone, Copy)]
enum Kind {
    Switch,
    Integer,
    Size,
    OneOf(&'static str),
    Any,
}

/// Settings that tune what the server lacks or does in its own way. A final dash stands for the rest of a family, to
/// which later versions of Redis and Valkey have added.
const HARMLESS: &[(Kind, &str)] = &[
    (
        Kind::Switch,
        "activerehashing always-show-logo aof-rewrite-incremental-fsync \
         aof-timestamp-enabled aof-use-rdb-preamble cluster-allow-pubsubshard-when-down cluster-allow-reads-when-down \
         cluster-allow-replica-migration cluster-replica-no-failover cluster-require-full-coverage crash-log-enabled \
         crash-memcheck-enabled disable-thp dual-channel-replication-enabled dynamic-hz extended-redis-compatibility \
         gopher-enabled hide-user-data-from-log io-threads-do-reads jemalloc-bg-thread lazyfree- lua-replicate-commands \
         no-appendfsync-on-rewrite rdb-del-sync-files rdb-save-incremental-fsync rdbchecksum rdbcompression \
         repl-disable-tcp-nodelay repl-diskless-sync replica-ignore-disk-write-errors \
         replica-ignore-maxmemory replica-lazy-flush set-proc-title \
         syslog-enabled tls-cluster tls-prefer-server-ciphers \
         tls-session-caching",
    ),
    (Kind::Size, "cluster-link-sendbuf-limit"),
    (
        Kind::Integer,
        "active-defrag- active-expire-effort cluster-announce-bus-port \
         cluster-announce-port cluster-announce-tls-port cluster-migration-barrier cluster-node-timeout cluster-port \
         cluster-replica-validity-factor hz list-compress-depth list-max-ziplist-entries list-max-ziplist-value \
         max-new- maxmemory-eviction-tenacity prefetch-batch-max-size \
         repl-diskless-sync-delay repl-diskless-sync-max-replicas \
         socket-mark-id \
         tcp-backlog tls-session-cache-size tls-session-cache-timeout",
    ),
    (Kind::OneOf("ip, hostname, unknown-endpoint"), "cluster-preferred-endpoint-type"),
    (Kind::OneOf("no, yes, local"), "enable-module-command enable-protected-configs"),
    (Kind::OneOf("no, yes, relative, absolute"), "oom-score-adj"),
    (Kind::OneOf("ignore, panic, panic-on-replicas"), "propagation-error-behavior"),
    (Kind::OneOf("disabled, on-empty-db, swapdb, flush-before-load, flushdb"), "repl-diskless-load"),
    (Kind::OneOf("no, yes, clients"), "sanitize-dump-payload"),
    (Kind::OneOf("user, local0, local1, local2, local3, local4, local5, local6, local7"), "syslog-facility"),
    (
        Kind::Any,
        "aof- aof_rewrite_cpulist array- bgsave_cpulist bind-source-addr bio_cpulist \
         cluster- commandlog- ignore-warnings locale-collate \
         oom-score-adj-values proc-title-template rdb- repl- replica- server_cpulist syslog-ident tls-client- \
         tls-dh-params-file",
    ),
];

impl Kind {
    fn of(name: &str) -> Option<Self> {
        let name = name.replace("slave-", "replica-");
        let covers = |known: &str| name == known || (known.ends_with('-') && name.starts_with(known));
        HARMLESS.iter().find(|(_, names)| names.split(' ').any(covers)).map(|(kind, _)| *kind)
    }

    fn check(self, value: &str) -> Result<(), String> {
        match self {
            Self::Switch => false.read(value),
            Self::Integer => integer::<i64>(value, 0..=i64::MAX).map(drop),
            Self::Size => bytes::<i64>(value, 0..=i64::MAX).map(drop),
            Self::OneOf(words) if !words.split(", ").any(|word| word.eq_ignore_ascii_case(value)) => {
                Err(format!("argument(s) must be one of the following: {words}"))
            }
            Self::OneOf(_) | Self::Any => Ok(()),
        }
    }
}

/// `None` if Redis has no such setting either.
pub(super) fn classify(name: &str, value: &str) -> Option<Foreign> {
    let Some((_, allowed, reason)) = FIXED.iter().find(|(fixed, ..)| *fixed == name) else {
        return Some(Kind::of(name)?.check(value).map_or_else(Foreign::Malformed, |()| Foreign::Harmless));
    };
    if name == "databases" && matches!(value.parse(), Ok(1..16)) {
        return Some(Foreign::Harmless);
    }
    let is_so = allowed.iter().any(|allowed| words(allowed) == words(value));
    Some(if is_so { Foreign::AlreadySo } else { Foreign::Lacking(reason) })
}

fn words(text: &str) -> BTreeSet<String> {
    text.split_whitespace().map(str::to_ascii_lowercase).collect()
}

pub(super) fn fixed_value(name: &str) -> Option<&'static str> {
    FIXED.iter().find(|(fixed, ..)| *fixed == name)?.1.first().copied()
}

pub(super) fn fixed_names<'a>() -> impl Iterator<Item = &'a str> {
    FIXED.iter().filter(|(_, allowed, _)| !allowed.is_empty()).map(|(name, ..)| *name)
}
