//! The server's settings, under the names and in the syntax of redis-server.

mod buffers;
mod foreign;
mod persistence;
mod replication;
mod rewrite;
mod settings;
mod source;
mod users;
mod values;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

pub(crate) use self::buffers::{ClientMemory, OutputLimit, OutputLimits};
use self::foreign::Foreign;
use self::persistence::Persistence;
pub(crate) use self::persistence::{ShutdownOptions, SyncPolicy};
use self::replication::Replication;
pub(crate) use self::replication::{HostAndPort, host_name};
use self::settings::{SETTINGS, Setting};
pub(crate) use self::values::{Address, Availability, ClientCertificates, Notifications};
use self::values::{DefaultChannels, Supervisor};
use crate::acl::Users;
use crate::keyspace::Settings;

/// Why the server will not start with a setting.
#[derive(Debug, thiserror::Error)]
#[error("{place}: {reason}")]
pub struct ConfigError {
    /// A flag, or a file and line.
    place: String,
    reason: String,
}

/// Every setting. The defaults are those of the redis.conf that Redis ships, but with limits on every buffer, and with
/// nothing kept on disk unless the settings are [`standalone`](Self::standalone).
///
/// ```
/// let config = eddyline_kv::Config::from_args(["--maxmemory", "100mb", "--save", ""])?;
/// assert_eq!(config.get("maxmemory").unwrap(), "104857600");
/// # Ok::<(), eddyline_kv::ConfigError>(())
/// ```
#[derive(Clone)]
pub struct Config {
    pub(crate) bind: Vec<Address>,
    pub(crate) port: u16,
    pub(crate) unix_socket: String,
    pub(crate) unix_socket_mode: u32,
    pub(crate) tls_port: u16,
    pub(crate) tls_cert_file: String,
    pub(crate) tls_key_file: String,
    pub(crate) tls_ca_cert_file: String,
    pub(crate) tls_auth_clients: ClientCertificates,
    pub(crate) io_threads: usize,
    pub(crate) tcp_keepalive_seconds: u32,
    pub(crate) protected_mode: bool,
    /// `requirepass`, which only sets the default user's password.
    password: String,
    pub(crate) users: Users,
    pub(crate) acl_file: String,
    pub(crate) acl_log_len: usize,
    default_channels: DefaultChannels,
    pub(crate) debug_command: Availability,
    pub(crate) max_clients: usize,
    /// How many clients the limit on open files has room for. The server finds out when it starts.
    pub(crate) client_descriptors: usize,
    pub(crate) client_memory: ClientMemory,
    /// Zero leaves the choice to the server.
    pub(crate) total_query_buffer_bytes: usize,
    pub(crate) idle_timeout_seconds: u32,
    pub(crate) query_buffer_bytes: usize,
    pub(crate) output_limits: OutputLimits,
    pub(crate) keyspace: Settings,
    pub(crate) persistence: Persistence,
    pub(crate) replication: Replication,
    pub(crate) notifications: Notifications,
    pub(crate) tracking_max_keys: usize,
    pub(crate) slowlog_micros: i64,
    pub(crate) slowlog_max_len: usize,
    pub(crate) busy_threshold_ms: u64,
    pub(crate) lua_memory_bytes: usize,
    pub(crate) latency_threshold_ms: u64,
    pub(crate) tracks_latency: bool,
    pub(crate) latency_percentiles: Vec<f64>,
    log_level: tracing::level_filters::LevelFilter,
    /// What relative paths start from.
    directory: String,
    log_file: String,
    pid_file: String,
    daemonize: bool,
    supervisor: Supervisor,
    /// The file that the settings came from, if it was named first on the command line.
    pub(crate) file: Option<PathBuf>,
    is_standalone: bool,
    /// While the first settings are read: whether the last `save` came from a flag, or else from a file.
    was_save_a_flag: Option<bool>,
    /// Settings of Redis that change nothing here.
    ignored: BTreeMap<String, String>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            bind: Address::LOOPBACK.to_vec(),
            port: 6379,
            unix_socket: String::new(),
            unix_socket_mode: 0,
            tls_port: 0,
            tls_cert_file: String::new(),
            tls_key_file: String::new(),
            tls_ca_cert_file: String::new(),
            tls_auth_clients: ClientCertificates::Required,
            io_threads: 1,
            tcp_keepalive_seconds: 300,
            protected_mode: true,
            password: String::new(),
            users: Users::new(""),
            acl_file: String::new(),
            acl_log_len: 128,
            default_channels: DefaultChannels::None,
            debug_command: Availability::Nobody,
            max_clients: 10_000,
            client_descriptors: usize::MAX,
            client_memory: ClientMemory::Automatic,
            total_query_buffer_bytes: 0,
            idle_timeout_seconds: 0,
            query_buffer_bytes: 1 << 30,
            output_limits: OutputLimits {
                normal: OutputLimit::default(),
                replica: OutputLimit { hard_bytes: 256 << 20, soft_bytes: 64 << 20, soft_seconds: 60 },
                pubsub: OutputLimit { hard_bytes: 32 << 20, soft_bytes: 8 << 20, soft_seconds: 60 },
            },
            keyspace: Settings::default(),
            persistence: Persistence::default(),
            replication: Replication::default(),
            notifications: Notifications::default(),
            tracking_max_keys: 1_000_000,
            slowlog_micros: 10_000,
            slowlog_max_len: 128,
            busy_threshold_ms: 5000,
            lua_memory_bytes: 256 << 20,
            latency_threshold_ms: 0,
            tracks_latency: true,
            latency_percentiles: vec![50.0, 99.0, 99.9],
            log_level: tracing::level_filters::LevelFilter::INFO,
            directory: ".".to_owned(),
            log_file: String::new(),
            pid_file: String::new(),
            daemonize: false,
            supervisor: Supervisor::None,
            file: None,
            is_standalone: false,
            was_save_a_flag: None,
            ignored: BTreeMap::new(),
        }
    }
}

/// Leaves out the passwords.
impl std::fmt::Debug for Config {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let shown = SETTINGS.iter().filter(|setting| !Self::SECRETS.contains(&setting.name));
        formatter.debug_map().entries(shown.map(|setting| (setting.name, (setting.get)(self)))).finish()
    }
}

/// Why one setting was not changed.
#[derive(Debug)]
pub(crate) enum Refusal {
    Unknown,
    Because(String),
}

impl Config {
    /// The settings whose values no log and no list of processes should show.
    pub const SECRETS: [&str; 8] = [
        "requirepass",
        "user",
        "masterauth",
        "masteruser",
        "primaryauth",
        "primaryuser",
        "tls-key-file-pass",
        "tls-client-key-file-pass",
    ];

    /// A setting's value, as `CONFIG GET` gives it.
    pub fn get(&self, name: &str) -> Option<String> {
        let name = Self::canonical_name(name);
        let foreign = || foreign::fixed_value(&name).map(str::to_owned).or_else(|| self.ignored.get(&name).cloned());
        Setting::named(&name).map(|setting| (setting.get)(self)).or_else(foreign)
    }

    fn with_defaults(is_standalone: bool) -> Self {
        let persistence = if is_standalone { Persistence::of_redis() } else { Persistence::default() };
        Self { persistence, is_standalone, ..Self::default() }
    }

    /// `dir`, as an absolute path. Backup tools ask for it to find the snapshot.
    pub(crate) fn directory(&self) -> PathBuf {
        std::path::absolute(&self.directory).unwrap_or_else(|_| self.directory.clone().into()).components().collect()
    }

    /// Redis moves into `dir` before it opens any file. A library cannot do that to its process.
    fn resolve_paths(&mut self) {
        let Self {
            directory,
            unix_socket,
            tls_cert_file,
            tls_key_file,
            tls_ca_cert_file,
            acl_file,
            log_file,
            pid_file,
            replication,
            ..
        } = self;
        let own = [unix_socket, tls_cert_file, tls_key_file, tls_ca_cert_file, acl_file, log_file, pid_file];
        for path in own.into_iter().chain([&mut replication.tls_cert_file, &mut replication.tls_key_file]) {
            if !path.is_empty() && Path::new(directory) != Path::new(".") {
                let joined = Path::new(directory).join(&path);
                *path = std::path::absolute(&joined).unwrap_or(joined).display().to_string();
            }
        }
    }

    pub(crate) fn new_users_have_all_channels(&self) -> bool {
        self.default_channels == DefaultChannels::All
    }

    /// What `loglevel` asks for. The program that starts the server sets up logging. It is also the one to act on
    /// `logfile`, `pidfile`, `daemonize` and `supervised`.
    pub fn log_level(&self) -> tracing::level_filters::LevelFilter {
        self.log_level
    }

    /// The names of the settings that were given but change nothing here.
    pub(crate) fn ignored(&self) -> impl Iterator<Item = &str> {
        self.ignored.keys().map(String::as_str)
    }

    /// The name of every setting that has a value.
    pub(crate) fn names(&self) -> Vec<&str> {
        let own = SETTINGS.iter().map(|setting| setting.name).chain(settings::ALIASES.iter().map(|(alias, _)| *alias));
        let tuning = self.ignored().filter(|name| foreign::fixed_value(name).is_none());
        own.chain(foreign::fixed_names()).chain(tuning).collect()
    }

    pub(crate) fn canonical_name(name: &str) -> String {
        let name = name.to_ascii_lowercase();
        settings::ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name, |(_, name)| (*name).to_owned())
    }

    /// Changes a setting of a running server.
    pub(crate) fn change(&mut self, name: &str, value: &str) -> Result<(), Refusal> {
        let name = Self::canonical_name(name);
        let is_fixed = Setting::named(&name).is_some_and(|setting| setting.only_at_start) || name == "databases";
        if is_fixed && self.get(&name).as_deref() != Some(value) {
            return Err(Refusal::Because("can't set immutable config".to_owned()));
        }
        self.set(&name, value)?;
        if self.persistence.keeps_data() && !self.persistence.uses_files {
            return Err(Refusal::Because("this server keeps nothing on disk; start it with `dir` set".to_owned()));
        }
        Ok(())
    }

    fn set(&mut self, name: &str, value: &str) -> Result<(), Refusal> {
        if let Some(setting) = Setting::named(name) {
            return (setting.set)(self, value).map_err(Refusal::Because);
        }
        match foreign::classify(name, value).ok_or(Refusal::Unknown)? {
            Foreign::Malformed(reason) => return Err(Refusal::Because(reason)),
            Foreign::AlreadySo => {}
            Foreign::Harmless => drop(self.ignored.insert(name.to_owned(), value.to_owned())),
            Foreign::Lacking(reason) => return Err(Refusal::Because(reason.to_owned())),
        }
        Ok(())
    }
}
