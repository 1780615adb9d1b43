//! The settings of Redis that the server does not act on: which are harmless, and which ask for what it lacks.

use std::collections::BTreeSet;

pub(super) enum Foreign {
    /// It asks for what the server does anyway.
    AlreadySo,
    Harmless,
    Lacking(&'static str),
}

const NO_PERSISTENCE: &str = "this server is a cache and keeps nothing on disk; if that suits you, remove the setting";
const NO_REPLICATION: &str = "this server has no replication or cluster mode; shard in the client or with twemproxy";
const NO_ACCESS_RULES: &str = "this server has no users or access rules, only `requirepass`";
const NO_TLS_TUNING: &str = "this server always offers TLS 1.2 and 1.3, with the modern cipher suites of rustls";

/// Each setting with the values that are true of this server, and the reason to refuse any other.
const FIXED: &[(&str, &[&str], &str)] = &[
    ("save", &[""], NO_PERSISTENCE),
    ("appendonly", &["no"], NO_PERSISTENCE),
    ("shutdown-on-sigint", &["default", "nosave", "now", "force"], NO_PERSISTENCE),
    ("shutdown-on-sigterm", &["default", "nosave", "now", "force"], NO_PERSISTENCE),
    ("replicaof", &["", "no one"], NO_REPLICATION),
    ("min-replicas-to-write", &["0"], NO_REPLICATION),
    ("cluster-enabled", &["no"], NO_REPLICATION),
    ("sentinel", &[], NO_REPLICATION),
    ("aclfile", &[""], NO_ACCESS_RULES),
    ("user", &[], NO_ACCESS_RULES),
    ("rename-command", &[], NO_ACCESS_RULES),
    ("tls-protocols", &["", "TLSv1.2 TLSv1.3"], NO_TLS_TUNING),
    ("tls-ciphers", &[""], NO_TLS_TUNING),
    ("tls-ciphersuites", &[""], NO_TLS_TUNING),
    ("tls-ca-cert-dir", &[""], "put the certificates in one file, and name it with `tls-ca-cert-file`"),
    ("tls-key-file-pass", &[""], "encrypted keys cannot be read; decrypt the key with `openssl pkey`"),
    ("loadmodule", &[], "this server cannot load modules"),
    ("databases", &["16"], "this server has 16 databases"),
    ("daemonize", &["no"], "this server stays in the foreground; start it with `&` or from a service manager"),
    ("supervised", &["no", "auto"], "this server does not notify a supervisor; use Type=simple with systemd"),
];

/// Settings that tune what the server lacks or does in its own way. A final dash stands for a whole family.
const HARMLESS: &str = "\
    acl-pubsub-default acllog-max-len active- activedefrag activerehashing always-show-logo aof- aof_rewrite_cpulist \
    appenddirname appendfilename appendfsync array- auto-aof- bgsave_cpulist bind-source-addr bio_cpulist cluster- \
    commandlog- crash- dbfilename dir disable-thp dynamic-hz enable- extended-redis-compatibility gopher-enabled \
    hide-user-data-from-log hz ignore-warnings io-threads-do-reads jemalloc- latency- lazyfree- \
    list-compress-depth list-max-ziplist-entries list-max-ziplist-value locale-collate logfile \
    lua-replicate-commands masterauth masteruser max-new- maxmemory-eviction-tenacity \
    min-replicas-max-lag min-slaves-max-lag no-appendfsync-on-rewrite oom-score- pidfile prefetch-batch-max-size \
    proc-title-template propagation-error-behavior rdb- rdbchecksum rdbcompression repl- replica- \
    sanitize-dump-payload server_cpulist set-proc-title shutdown-timeout slave- socket-mark-id \
    stop-writes-on-bgsave-error syslog- tcp-backlog tls-client- tls-cluster tls-dh-params-file \
    tls-prefer-server-ciphers tls-replication tls-session- tracking-table-max-keys";

/// `None` if Redis has no such setting either.
pub(super) fn classify(name: &str, value: &str) -> Option<Foreign> {
    let Some((_, allowed, reason)) = FIXED.iter().find(|(fixed, ..)| *fixed == name) else {
        let covers = |known: &str| name == known || (known.ends_with('-') && name.starts_with(known));
        return HARMLESS.split(' ').any(covers).then_some(Foreign::Harmless);
    };
    let is_allowed = |value: &str| allowed.iter().any(|allowed| words(allowed) == words(value));
    let is_so = match name {
        "databases" if matches!(value.parse(), Ok(1..16)) => return Some(Foreign::Harmless),
        "shutdown-on-sigint" | "shutdown-on-sigterm" => value.split(' ').all(is_allowed),
        "user" => value.strip_prefix("default ").is_some_and(allows_everything),
        _ => is_allowed(value),
    };
    Some(if is_so { Foreign::AlreadySo } else { Foreign::Lacking(reason) })
}

/// Whether these are the rules that Redis's `CONFIG REWRITE` saves for a server with no password.
fn allows_everything(rules: &str) -> bool {
    &words(rules) - &words("sanitize-payload &*") == words("on nopass ~* +@all")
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
