//! The values of the keys that go with a route's `proxy`.

use std::path::PathBuf;
use std::str::FromStr;

use eddyline_http::header::HeaderName;
use eddyline_http::proxy;
use serde::Deserialize;

use super::shapes::deserialize_from_text;
use super::{Period, ShortForm};

#[derive(Clone, Debug)]
pub(crate) struct Balance(pub(crate) proxy::Balance);

impl FromStr for Balance {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (kind, name) = text.split_once(':').map_or((text, ""), |(kind, name)| (kind.trim(), name.trim()));
        let is_name = name.parse::<HeaderName>().is_ok();
        Ok(Self(match &*kind.to_ascii_lowercase() {
            "fewest_requests" if name.is_empty() => proxy::Balance::FewestRequests,
            "client_address" if name.is_empty() => proxy::Balance::ClientAddress,
            "path" if name.is_empty() => proxy::Balance::Path,
            "header" if is_name => proxy::Balance::Header(name.into()),
            "cookie" if is_name => proxy::Balance::Cookie(name.into()),
            _ => {
                let choices = r#""fewest_requests", "client_address", "path", "header:NAME" or "cookie:NAME""#;
                return Err(format!("{text:?} is no way to choose a back end; write {choices}"));
            }
        }))
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct RequestBodies(pub(crate) proxy::RequestBodies);

impl FromStr for RequestBodies {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(Self(match &*text.to_ascii_lowercase() {
            "gather_unknown_lengths" => proxy::RequestBodies::GatherUnknownLengths,
            "gather_all" => proxy::RequestBodies::GatherAll,
            "stream" => proxy::RequestBodies::Stream,
            _ => {
                let choices = r#""gather_unknown_lengths", "gather_all" or "stream""#;
                return Err(format!("{text:?} is no way to relay bodies; write {choices}"));
            }
        }))
    }
}

deserialize_from_text!(Balance: "client_address", RequestBodies: "gather_all");

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct HealthCheck {
    pub(crate) path: String,
    pub(crate) host: Option<String>,
    pub(crate) interval: Option<Period>,
    pub(crate) timeout: Option<Period>,
}

impl ShortForm for HealthCheck {
    const KEY: &str = "path";
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct BackEndTls {
    pub(crate) roots: Option<PathBuf>,
    pub(crate) cert: Option<PathBuf>,
    pub(crate) key: Option<PathBuf>,
}
