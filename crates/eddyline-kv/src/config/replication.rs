//! The settings of replication.

use std::fmt;

use super::values::{Text, integer};

#[derive(Clone)]
pub(crate) struct Replication {
    /// `replicaof`. The command of that name changes it, so that `CONFIG REWRITE` keeps a server's role.
    pub(crate) primary: Option<HostAndPort>,
    /// Who a replica logs in to its primary as.
    pub(crate) user: String,
    pub(crate) password: String,
    pub(crate) uses_tls: bool,
    /// The identity that a replica shows its primary, if that is not the one that it shows its clients.
    pub(crate) tls_cert_file: String,
    pub(crate) tls_key_file: String,
    pub(crate) is_read_only: bool,
    pub(crate) serves_stale_data: bool,
    pub(crate) backlog_bytes: usize,
    /// Zero means for ever.
    pub(crate) backlog_ttl_seconds: u64,
    pub(crate) timeout_seconds: u64,
    pub(crate) ping_period_seconds: u64,
    pub(crate) min_replicas: usize,
    pub(crate) max_lag_seconds: u64,
    /// These two are only reported, for Sentinel to act on.
    pub(crate) priority: u32,
    pub(crate) is_announced: bool,
    /// Where others can reach this replica, if that is not where its primary sees it.
    pub(crate) announced_host: String,
    pub(crate) announced_port: u16,
}

impl Default for Replication {
    fn default() -> Self {
        Self {
            primary: None,
            user: String::new(),
            password: String::new(),
            uses_tls: false,
            tls_cert_file: String::new(),
            tls_key_file: String::new(),
            is_read_only: true,
            serves_stale_data: true,
            backlog_bytes: 10 << 20,
            backlog_ttl_seconds: 3600,
            timeout_seconds: 60,
            ping_period_seconds: 10,
            min_replicas: 0,
            max_lag_seconds: 10,
            priority: 100,
            is_announced: true,
            announced_host: String::new(),
            announced_port: 0,
        }
    }
}

/// Where a server listens.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct HostAndPort {
    pub(crate) host: String,
    pub(crate) port: u16,
}

/// A host's name or address. `INFO` shows it, so it may hold nothing that ends a field there.
pub(crate) fn host_name(text: &[u8]) -> Option<String> {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b".-_:%".contains(byte);
    ((1..=255).contains(&text.len()) && text.iter().all(is_plain)).then(|| String::from_utf8_lossy(text).into())
}

/// In the form that a client connects to.
impl fmt::Display for HostAndPort {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(formatter, "[{host}]:{port}") } else { write!(formatter, "{host}:{port}") }
    }
}

impl Text for Option<HostAndPort> {
    fn read(&mut self, text: &str) -> Result<(), String> {
        *self = match text.split_whitespace().collect::<Vec<_>>()[..] {
            [] => None,
            [no, one] if no.eq_ignore_ascii_case("no") && one.eq_ignore_ascii_case("one") => None,
            [host, port] => Some(HostAndPort {
                host: host_name(host.as_bytes()).ok_or("the first argument must be a host's name or address")?,
                port: integer(port, 0..=65535)?,
            }),
            _ => return Err("takes a host and a port, with a space between them, as in `10.0.0.1 6379`".to_owned()),
        };
        Ok(())
    }

    fn show(&self) -> String {
        self.as_ref().map(|HostAndPort { host, port }| format!("{host} {port}")).unwrap_or_default()
    }
}
