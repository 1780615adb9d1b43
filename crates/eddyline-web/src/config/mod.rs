//! The site file: its keys, and reading it.
//!
//! These types check what one value can show by itself. What needs several values, or other files, is checked when the
//! [table](crate::table) is compiled.

mod addresses;
mod error;
mod headers;
mod proxy;
mod route;
mod shapes;
mod values;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Deserializer};

pub(crate) use self::addresses::{AddressSet, HostPattern, ListenAddress};
pub use self::error::ConfigError;
pub(crate) use self::error::{At, Problem, Result};
pub(crate) use self::headers::{Field, Fields};
pub(crate) use self::proxy::{BackEndTls, HealthCheck};
pub(crate) use self::route::{BasicAuth, Cors, Redirect, Respond, Route};
use self::shapes::{FromShape, Shape, deserialize_by_shape};
pub(crate) use self::shapes::{OneOrMany, ShortForm, ShortOr, Switch};
pub(crate) use self::values::{ErrorStatuses, LogFormat, Period, RoutePath};
use crate::acme;
use crate::table::Table;

/// What a site file says, or the flags that are [shorthand](crate::Shorthand) for one.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub(crate) listen: OneOrMany<ShortOr<Listen>>,
    pub(crate) listen_tls: OneOrMany<ShortOr<Listen>>,
    /// `None` is on.
    pub(crate) http3: Option<bool>,
    pub(crate) https_port: Option<std::num::NonZeroU16>,
    pub(crate) trusted_proxies: AddressSet,
    pub(crate) access_log: Option<ShortOr<AccessLog>>,
    pub(crate) acme: acme::Settings,
    pub(crate) site: OneOrMany<Site>,
    #[serde(skip)]
    pub(crate) source: Option<Source>,
}

/// The file that a configuration came from.
#[derive(Debug)]
pub(crate) struct Source {
    pub(crate) path: PathBuf,
    text: String,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Listen {
    pub(crate) address: ListenAddress,
    #[serde(default)]
    pub(crate) proxy_protocol: bool,
}

impl ShortForm for Listen {
    const KEY: &str = "address";
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct AccessLog {
    pub(crate) path: PathBuf,
    #[serde(default)]
    pub(crate) format: LogFormat,
}

impl ShortForm for AccessLog {
    const KEY: &str = "path";
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Site {
    /// `None` takes every host that no other site has.
    pub(crate) hosts: Option<OneOrMany<HostPattern>>,
    pub(crate) tls: Option<Tls>,
    pub(crate) redirect_to_https: Option<bool>,
    pub(crate) headers: Fields,
    pub(crate) error_pages: BTreeMap<ErrorStatuses, PathBuf>,
    pub(crate) route: OneOrMany<Route>,
}

impl Site {
    pub(crate) fn hosts(&self) -> &[HostPattern] {
        self.hosts.as_deref().unwrap_or(&[HostPattern::Any])
    }
}

/// Where a site's certificate comes from.
#[derive(Debug)]
pub(crate) enum Tls {
    Acme,
    Files(CertificateFiles),
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct CertificateFiles {
    pub(crate) cert: PathBuf,
    pub(crate) key: PathBuf,
}

impl<'de> FromShape<'de> for Tls {
    fn from_shape<D: Deserializer<'de>>(shape: Shape, value: D) -> Result<Self, D::Error> {
        if shape == Shape::Table {
            return CertificateFiles::deserialize(value).map(Self::Files);
        }
        let is_acme = String::deserialize(value).is_ok_and(|text| text.eq_ignore_ascii_case("acme"));
        let cure = r#"write "acme", or { cert = "chain.pem", key = "key.pem" }; leave `tls` out for plain HTTP"#;
        is_acme.then_some(Self::Acme).ok_or_else(|| serde::de::Error::custom(cure))
    }
}

deserialize_by_shape!(Tls);

impl Config {
    /// Reads a site file, with blocking calls. The paths in it are relative to its folder.
    ///
    /// # Errors
    /// If it cannot be read, is not TOML, or has an unknown key or a wrong value.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        let path = path.as_ref();
        let bytes = fs::read(path).map_err(|error| ConfigError::new(format!("cannot read {path:?}: {error}")))?;
        let text = String::from_utf8(bytes).map_err(|error| ConfigError::not_utf8(path, &error))?;
        let source = Source { path: path.to_owned(), text };
        match toml::from_str::<Self>(&source.text) {
            Ok(config) => Ok(Self { source: Some(source), ..config }),
            Err(error) => Err(ConfigError::from_toml(&error, &source)),
        }
    }

    /// Does all that starting a server would, short of listening or writing anything. It makes blocking calls.
    ///
    /// # Errors
    /// The first thing that would stop the start, such as a missing folder or two sites for one host, or a storage
    /// for ACME that cannot be written.
    pub fn check(&self) -> Result<(), ConfigError> {
        let check_acme = |table: Table| table.acme.iter().try_for_each(|plan| plan.check_storage_is_writable());
        Table::compile(self, None).and_then(check_acme).map_err(|problem| self.explain(&problem))
    }

    /// A path that the file names, as the process can open it.
    pub(crate) fn resolve(&self, path: &Path) -> PathBuf {
        self.source.as_ref().and_then(|source| source.path.parent()).unwrap_or(Path::new("")).join(path)
    }

    pub(crate) fn explain(&self, problem: &Problem) -> ConfigError {
        ConfigError::from_problem(problem, self.source.as_ref())
    }
}
