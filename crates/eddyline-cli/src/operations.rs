//! What both servers take for running in production: the log, the admin listener and the drain delay.

use std::io::{self, IsTerminal};
use std::time::Duration;

use eddyline_admin::{Admin, Running};
use tracing::level_filters::LevelFilter;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Operations")]
pub(crate) struct Operations {
    /// Serve metrics, health, readiness and a live page here, with no password; a bare port means 127.0.0.1
    #[arg(long, value_name = "ADDRESS", value_parser = address)]
    admin: Option<String>,

    /// After SIGTERM, fail readiness but keep serving for this long
    #[arg(long, value_name = "SECONDS", default_value = "0", value_parser = seconds)]
    pub(crate) drain_delay: Duration,

    /// The form of the log, which goes to standard error
    #[arg(long, value_name = "FORMAT", default_value = "text", ignore_case = true)]
    log_format: LogFormat,

    /// The least important messages to log: error, warn, info or debug
    #[arg(long, value_name = "LEVEL")]
    log_level: Option<LevelFilter>,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

impl Operations {
    pub(crate) fn start_log(&self, default_level: LevelFilter) -> io::Result<()> {
        let log = tracing_subscriber::fmt().with_max_level(self.log_level.unwrap_or(default_level));
        let log = log.with_target(false).with_writer(|| crate::log::Writer);
        match self.log_format {
            LogFormat::Text if io::stderr().is_terminal() => log.init(),
            LogFormat::Text => log.with_ansi(false).init(),
            LogFormat::Json => log.json().flatten_event(true).init(),
        }
        crate::log::start()
    }

    pub(crate) fn start_admin(&self, extend: impl FnOnce(Admin) -> Admin) -> io::Result<Option<Running>> {
        let admin = self.admin.as_ref().map(|address| extend(Admin::new()).start(address)).transpose()?;
        Ok(admin.inspect(|admin| tracing::info!("the admin listener is on {}", admin.address())))
    }
}

/// An address, or a bare port on loopback.
fn address(text: &str) -> Result<String, String> {
    if text.contains("://") || text.starts_with(':') {
        return Err("write it as 127.0.0.1:PORT, or as 0.0.0.0:PORT to let other machines in".into());
    }
    Ok(text.parse::<u16>().map_or_else(|_| text.to_owned(), |port| format!("127.0.0.1:{port}")))
}

pub(crate) fn seconds(text: &str) -> Result<Duration, Box<dyn std::error::Error + Send + Sync>> {
    Ok(Duration::try_from_secs_f64(text.strip_suffix('s').unwrap_or(text).parse()?)?)
}
