//! `eddyline kv`: the cache server.

use eddyline_kv::{Config, Server};

const EXAMPLES: &str = "\
Examples:
  eddyline kv
  eddyline kv --port 6380 --maxmemory 1gb --maxmemory-policy allkeys-lru
  eddyline kv --bind 0.0.0.0 --requirepass SECRET --io-threads 4
  eddyline kv /etc/redis/redis.conf --save ''";

/// Runs a Redis-compatible cache, on 127.0.0.1:6379 unless told otherwise. It keeps nothing on disk.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES, override_usage = "eddyline kv [redis.conf] [--SETTING VALUE]...")]
pub(crate) struct Options {
    /// What redis-server takes: a file of settings, then any setting as a flag
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    settings: Vec<String>,
}

pub(crate) fn run(options: &Options) -> crate::Result {
    let config = Config::from_args(&options.settings)?;
    crate::logging::start(config.log_level());
    Ok(Server::new(config).run()?)
}
