//! The flags of `eddyline serve`, which are short for a site file with one site.

use std::num::NonZeroU16;
use std::path::PathBuf;
use std::time::Duration;

use crate::config::{
    AccessLog, CertificateFiles, Config, ConfigError, Listen, LogFormat, OneOrMany, Period, Route, ShortOr, Site, Tls,
};

/// One site for every host: a folder, and paths that go to back ends. It converts into a [`Config`].
///
/// Each field is the flag of `eddyline serve` with that name. Paths are relative to the current folder.
#[derive(Clone, Debug, Default)]
pub struct Shorthand {
    /// The folder to serve.
    pub directory: PathBuf,
    /// The address to listen on; `127.0.0.1:8080` by default.
    pub listen: Option<String>,
    /// Lists folders that have no index file.
    pub listing: bool,
    /// Answers missing pages with the root's index file.
    pub spa: bool,
    /// Also serves names that start with a dot.
    pub dot_files: bool,
    /// Compresses nothing.
    pub no_compression: bool,
    /// Fields for responses, each as `Name: value`.
    pub headers: Vec<String>,
    /// The access log's file, or `-`.
    pub access_log: Option<PathBuf>,
    /// `combined`, which is the default, `extended` or `json`.
    pub access_log_format: Option<String>,
    /// The files of the certificate chain and of its key. With them, `listen` is for HTTPS.
    pub tls: Option<(PathBuf, PathBuf)>,
    /// An address for plain HTTP, which redirects to HTTPS.
    pub redirect_from: Option<String>,
    /// The port that those redirects name.
    pub https_port: Option<NonZeroU16>,
    /// Serves no HTTP/3 beside HTTPS.
    pub no_http3: bool,
    /// The paths that go to back ends, each as `PREFIX=URL`.
    pub proxies: Vec<String>,
    /// How long a back end may be silent.
    pub proxy_timeout: Option<Duration>,
    /// Keeps the forwarding fields of requests.
    pub trust_forwarded: bool,
}

impl TryFrom<Shorthand> for Config {
    type Error = ConfigError;

    fn try_from(flags: Shorthand) -> Result<Self, ConfigError> {
        let mut site = Site { route: OneOrMany(flags.routes()?), ..Site::default() };
        for line in &flags.headers {
            site.headers.add_line(line).map_err(in_flag("--header"))?;
        }
        let mut config = Self { http3: Some(!flags.no_http3), https_port: flags.https_port, ..Self::default() };
        config.listen = listener(flags.listen.as_deref().unwrap_or("8080")).map_err(in_flag("--listen"))?;
        if let Some((cert, key)) = flags.tls {
            site.tls = Some(Tls::Files(CertificateFiles { cert, key }));
            let redirecting = flags.redirect_from.as_deref().map(listener).transpose();
            config.listen_tls = config.listen;
            config.listen = redirecting.map_err(in_flag("--redirect-from"))?.unwrap_or_default();
        }
        let format = flags.access_log_format.map_or(Ok(LogFormat::Combined), |name| name.parse());
        let format = format.map_err(in_flag("--access-log-format"))?;
        config.access_log = flags.access_log.map(|path| ShortOr(AccessLog { path, format }));
        Ok(Self { site: site.into(), ..config })
    }
}

impl Shorthand {
    fn routes(&self) -> Result<Vec<Route>, ConfigError> {
        let mut routes: Vec<Route> = Vec::new();
        for text in &self.proxies {
            let route = self.proxy_route(text).map_err(in_flag("--proxy"))?;
            if routes.iter().any(|other| other.path.names == route.path.names) {
                return Err(ConfigError::new(format!("--proxy is given twice for {}", route.path)));
            }
            routes.push(route);
        }
        if routes.iter().all(|route| !route.path.names.is_empty()) {
            let Self { listing, spa, dot_files, .. } = *self;
            routes.push(Route { files: Some(self.directory.clone()), listing, spa, dot_files, ..self.any_route() });
        }
        Ok(routes)
    }

    fn proxy_route(&self, text: &str) -> Result<Route, String> {
        let (prefix, url) = text.split_once('=').ok_or("write it as PREFIX=URL, such as /api=http://127.0.0.1:3000")?;
        Ok(Route {
            path: prefix.parse()?,
            proxy: Some(url.to_owned().into()),
            timeout: self.proxy_timeout.map(Period),
            trust_forwarded: self.trust_forwarded,
            ..self.any_route()
        })
    }

    fn any_route(&self) -> Route {
        Route { compression: Some(!self.no_compression), ..Route::default() }
    }
}

fn listener(address: &str) -> Result<OneOrMany<ShortOr<Listen>>, String> {
    Ok(ShortOr(Listen { address: address.parse()?, proxy_protocol: false }).into())
}

fn in_flag(flag: &str) -> impl Fn(String) -> ConfigError {
    move |message| ConfigError::new(format!("{flag}: {message}"))
}
