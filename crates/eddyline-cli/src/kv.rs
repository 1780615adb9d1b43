//! `eddyline kv`: the cache server.

mod daemon;
mod secrets;

use std::ffi::OsString;

use clap::{Args, FromArgMatches, Parser};
use eddyline::signal::{self, Signal};
use eddyline_kv::{Config, Server};

use self::daemon::PidFile;
use crate::operations::Operations;

const EXAMPLES: &str = "\
Examples:
  eddyline kv
  eddyline kv --dir /var/lib/eddyline --appendonly yes
  eddyline kv --port 6380 --save '' --maxmemory 1gb --maxmemory-policy allkeys-lru
  eddyline kv --bind 0.0.0.0 --requirepass SECRET --io-threads 4
  eddyline kv /etc/redis/redis.conf --supervised systemd";

/// Runs a Redis-compatible cache, on 127.0.0.1:6379 unless told otherwise. It saves snapshots to ./dump.rdb.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES, override_usage = "eddyline kv [redis.conf] [--SETTING VALUE]...")]
pub(crate) struct Options {
    /// What redis-server takes: a file of settings, then any setting as a flag
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    settings: Vec<String>,

    #[command(flatten)]
    operations: Operations,
}

pub(crate) fn run(mut options: Options) -> crate::Result {
    if options.asks_for_help() {
        crate::Command::parse_from(["eddyline", "kv", "--help"]);
    }
    if matches!(options.settings.first().map(String::as_str), Some("-v" | "--version")) {
        crate::Command::parse_from(["eddyline", "--version"]);
    }
    options.reclaim_operations().unwrap_or_else(|error| error.exit());
    let arguments: Vec<_> = std::env::args_os().collect();
    let config = Config::standalone(&options.settings)?;
    if daemon::should_detach(&config) {
        return daemon::detach(&arguments);
    }
    let pid_file = PidFile::of(&config);
    let outcome = serve(config, &options.operations, &arguments, pid_file.clone());
    pid_file.inspect(PidFile::remove);
    outcome.inspect_err(|error| daemon::report(Some(&**error)))
}

fn serve(config: Config, operations: &Operations, arguments: &[OsString], pid_file: Option<PidFile>) -> crate::Result {
    let log_file = config.get("logfile").filter(|path| !path.is_empty()).map(|path| crate::log::write_to(path.into()));
    operations.start_log(config.log_level())?;
    if let Some(Err(error)) = log_file {
        tracing::warn!(%error, "cannot write to `logfile`, so the log goes to standard error");
    }
    secrets::hide(arguments);
    // A write beyond `ulimit -f` must fail as on a full disk, and not end the process.
    signal::survive(&[Signal(rustix::process::Signal::XFSZ.as_raw())])?;
    let server = Server::new(config).drain_delay(operations.drain_delay).on_listening(move || {
        pid_file.inspect(PidFile::write);
        daemon::report(None);
    });
    let _admin = operations.start_admin(|admin| admin.cache(server.monitor()))?;
    Ok(server.run()?)
}

impl Options {
    /// Straight after a setting's name, `-h` is its value.
    fn asks_for_help(&self) -> bool {
        let is_value = |at: usize| at > 0 && self.settings[at - 1].starts_with("--");
        self.settings.iter().enumerate().any(|(at, word)| word == "--help" || (word == "-h" && !is_value(at)))
    }

    /// Everything after the first of Redis's settings is parsed as a setting, this program's own flags included.
    fn reclaim_operations(&mut self) -> Result<(), clap::Error> {
        let command = Operations::augment_args(clap::Command::new("eddyline kv").no_binary_name(true));
        let is_ours = |word: &String| {
            let name = word.strip_prefix("--").and_then(|flag| flag.split('=').next());
            command.get_arguments().any(|argument| argument.get_long() == name)
        };
        let mut ours = Vec::new();
        while let Some(at) = self.settings.iter().position(is_ours) {
            let end = if self.settings[at].contains('=') { at + 1 } else { self.settings.len().min(at + 2) };
            ours.extend(self.settings.drain(at..end));
        }
        // Without defaults, so that only the flags that were given here replace those given earlier.
        let matches =
            command.mut_args(|argument| argument.default_value(None).required(false)).try_get_matches_from(ours)?;
        self.operations.update_from_arg_matches(&matches)
    }
}
