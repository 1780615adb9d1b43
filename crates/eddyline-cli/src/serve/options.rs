//! The flags of `eddyline serve`.

use std::path::PathBuf;
use std::time::Duration;

use eddyline_http::{Headers, Proxy};

use crate::operations::{Operations, address, seconds};

const EXAMPLES: &str = "\
Examples:
  eddyline serve public
  eddyline serve dist --spa --proxy /api=http://127.0.0.1:3000
  eddyline serve public --listen 0.0.0.0:443 --tls-cert chain.pem --tls-key key.pem --redirect-from 0.0.0.0:80";

/// Serves a directory over HTTP/1.1 and HTTP/2, and relays chosen paths to back ends.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Options {
    /// The directory to serve
    #[arg(value_name = "DIR", default_value = ".")]
    pub(super) directory: PathBuf,

    /// HOST:PORT, unix:PATH, or a port on 127.0.0.1; 0.0.0.0:PORT lets other machines in
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8080", value_parser = address)]
    pub(super) listen: String,

    /// List directories that have no index file
    #[arg(long)]
    pub(super) listing: bool,

    /// Answer missing pages with /index.html, for a single-page application
    #[arg(long)]
    pub(super) spa: bool,

    /// Also serve names that start with a dot
    #[arg(long)]
    pub(super) dot_files: bool,

    /// Add a field to responses; may be repeated
    #[arg(long = "header", value_name = "NAME: VALUE", value_parser = field)]
    pub(super) headers: Vec<Field>,

    /// Append a line for each request to FILE, or with - print it
    #[arg(long, value_name = "FILE")]
    pub(super) access_log: Option<PathBuf>,

    /// Serve HTTPS with this PEM certificate chain
    #[arg(long, value_name = "FILE", requires = "tls_key", help_heading = "HTTPS")]
    pub(super) tls_cert: Option<PathBuf>,

    /// The certificate's PEM private key
    #[arg(long, value_name = "FILE", requires = "tls_cert", help_heading = "HTTPS")]
    pub(super) tls_key: Option<PathBuf>,

    /// Also listen for plain HTTP here, and redirect it to HTTPS
    #[arg(long, value_name = "ADDRESS", requires = "tls_cert", value_parser = address, help_heading = "HTTPS")]
    pub(super) redirect_from: Option<String>,

    /// Relay paths below PREFIX to URL, whose own path, if it has one, replaces PREFIX; may be repeated
    #[arg(long = "proxy", value_name = "PREFIX=URL", value_parser = relay, help_heading = "Proxy")]
    pub(super) relays: Vec<Relay>,

    /// How long a back end may be silent
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = timeout, help_heading = "Proxy")]
    pub(super) proxy_timeout: Duration,

    /// Keep the X-Forwarded fields of requests; only for behind a proxy of your own
    #[arg(long, help_heading = "Proxy")]
    pub(super) trust_forwarded: bool,

    #[command(flatten)]
    pub(super) operations: Operations,
}

#[derive(Clone, Debug)]
pub(super) struct Field {
    /// In lower case.
    pub(super) name: String,
    pub(super) value: String,
}

#[derive(Clone, Debug)]
pub(super) struct Relay {
    /// With no slash at its end, unless it is the root.
    pub(super) prefix: String,
    pub(super) proxy: Proxy,
}

fn timeout(text: &str) -> Result<Duration, Box<dyn std::error::Error + Send + Sync>> {
    Ok(Some(seconds(text)?).filter(|timeout| !timeout.is_zero()).ok_or("it must be more than 0")?)
}

fn field(text: &str) -> Result<Field, String> {
    let (name, value) = text.split_once(':').ok_or("write it as 'Name: value'")?;
    let (name, value) = (name.trim().to_ascii_lowercase(), value.trim().to_owned());
    if ["connection", "content-length", "content-range", "transfer-encoding", "upgrade"].contains(&&*name) {
        return Err(format!("the server sets {name} itself"));
    }
    Headers::new().append(&name, &value).map_err(|_| "a name is one word, and a value has no control character")?;
    Ok(Field { name, value })
}

fn relay(text: &str) -> Result<Relay, String> {
    let (prefix, url) = text.split_once('=').ok_or("write it as PREFIX=URL, such as /api=http://127.0.0.1:3000")?;
    let segments: Vec<_> = prefix.split('/').filter(|segment| !segment.is_empty()).collect();
    let is_plain =
        |name: &&str| !matches!(*name, "." | "..") && !name.contains(['*', '?', '#', '{', '}', '%', ';', '\\']);
    if !prefix.starts_with('/') || !segments.iter().all(is_plain) {
        return Err("PREFIX is a plain path with no pattern and no escape, such as /api".into());
    }
    let proxy = Proxy::new(url).map_err(|error| error.to_string())?;
    Ok(Relay { prefix: format!("/{}", segments.join("/")), proxy })
}
