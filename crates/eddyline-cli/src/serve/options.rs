//! The flags of `eddyline serve`.

use std::num::NonZeroU16;
use std::path::PathBuf;
use std::time::Duration;

use eddyline_web::{Config, ConfigError, Shorthand};

use crate::operations::{Operations, seconds};

const EXAMPLES: &str = "\
Examples:
  eddyline serve public
  eddyline serve dist --spa --proxy /api=http://127.0.0.1:3000
  eddyline serve public --listen 0.0.0.0:443 --tls-cert chain.pem --tls-key key.pem --redirect-from 0.0.0.0:80
  eddyline serve --config site.toml";

/// Serves files and relays requests to back ends: one directory by flags, or many sites from a file.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Options {
    /// Serve what this site file describes, in place of DIR and its flags; SIGHUP reloads it
    #[arg(long, value_name = "FILE", conflicts_with = "OneSite")]
    pub(super) config: Option<PathBuf>,

    /// Check the configuration and the files that it names, and exit
    #[arg(long)]
    pub(super) check: bool,

    #[command(flatten)]
    one_site: OneSite,

    #[command(flatten)]
    pub(super) operations: Operations,
}

#[derive(Clone, Debug, clap::Args)]
struct OneSite {
    /// The directory to serve
    #[arg(value_name = "DIR", default_value = ".")]
    directory: PathBuf,

    /// HOST:PORT, unix:PATH, or a port on 127.0.0.1; 0.0.0.0:PORT lets other machines in [default: 127.0.0.1:8080]
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<String>,

    /// List directories that have no index file
    #[arg(long)]
    listing: bool,

    /// Answer missing pages with /index.html, for a single-page application
    #[arg(long)]
    spa: bool,

    /// Also serve names that start with a dot
    #[arg(long)]
    dot_files: bool,

    /// Do not compress text
    #[arg(long)]
    no_compression: bool,

    /// Add a field to responses; may be repeated
    #[arg(long = "header", value_name = "NAME: VALUE")]
    headers: Vec<String>,

    /// Append a line for each request to FILE, or with - print it
    #[arg(long, value_name = "FILE")]
    access_log: Option<PathBuf>,

    /// combined, extended (which adds the host, the duration and the back end) or json [default: combined]
    #[arg(long, value_name = "FORMAT", requires = "access_log")]
    access_log_format: Option<String>,

    /// Serve HTTPS with this PEM certificate chain
    #[arg(long, value_name = "FILE", requires = "tls_key", help_heading = "HTTPS")]
    tls_cert: Option<PathBuf>,

    /// The certificate's PEM private key
    #[arg(long, value_name = "FILE", requires = "tls_cert", help_heading = "HTTPS")]
    tls_key: Option<PathBuf>,

    /// Also listen for plain HTTP here, and redirect it to HTTPS
    #[arg(long, value_name = "ADDRESS", requires = "tls_cert", help_heading = "HTTPS")]
    redirect_from: Option<String>,

    /// The port at which clients reach HTTPS, if a container or a router maps it
    #[arg(long, value_name = "PORT", requires = "tls_cert", help_heading = "HTTPS")]
    https_port: Option<NonZeroU16>,

    /// Do not also serve HTTP/3, on the UDP port with the same number
    #[arg(long, requires = "tls_cert", help_heading = "HTTPS")]
    no_http3: bool,

    /// Relay paths below PREFIX to URL, whose own path, if it has one, replaces PREFIX; may be repeated
    #[arg(long = "proxy", value_name = "PREFIX=URL", help_heading = "Proxy")]
    proxies: Vec<String>,

    /// How long a back end may be silent [default: 60]
    #[arg(long, value_name = "SECONDS", value_parser = timeout, help_heading = "Proxy")]
    proxy_timeout: Option<Duration>,

    /// Keep the X-Forwarded fields of requests; only for behind a proxy of your own
    #[arg(long, help_heading = "Proxy")]
    trust_forwarded: bool,
}

impl Options {
    /// Reads the site file as it is now, with blocking calls, or else converts the flags.
    pub(super) fn read_config(&self) -> Result<Config, ConfigError> {
        self.config.as_ref().map_or_else(|| Shorthand::from(self.one_site.clone()).try_into(), Config::read)
    }
}

impl From<OneSite> for Shorthand {
    fn from(flags: OneSite) -> Self {
        Self {
            directory: flags.directory,
            listen: flags.listen,
            listing: flags.listing,
            spa: flags.spa,
            dot_files: flags.dot_files,
            no_compression: flags.no_compression,
            headers: flags.headers,
            access_log: flags.access_log,
            access_log_format: flags.access_log_format,
            tls: flags.tls_cert.zip(flags.tls_key),
            redirect_from: flags.redirect_from,
            https_port: flags.https_port,
            no_http3: flags.no_http3,
            proxies: flags.proxies,
            proxy_timeout: flags.proxy_timeout,
            trust_forwarded: flags.trust_forwarded,
        }
    }
}

fn timeout(text: &str) -> Result<Duration, Box<dyn std::error::Error + Send + Sync>> {
    Ok(Some(seconds(text)?).filter(|timeout| !timeout.is_zero()).ok_or("it must be more than 0")?)
}
