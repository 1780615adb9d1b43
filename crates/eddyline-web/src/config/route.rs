//! The keys of a route.

use std::num::NonZeroU32;
use std::path::PathBuf;

use serde::Deserialize;

use super::proxy::{BackEndTls, Balance, HealthCheck, RequestBodies};
use super::values::{Rate, Size, Status};
use super::{AddressSet, Fields, OneOrMany, Period, Problem, Result, RoutePath, ShortForm, ShortOr, Switch};

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Route {
    pub(crate) path: RoutePath,
    pub(crate) exact: bool,

    // What answers. A route with none of these leaves that to the route around it.
    pub(crate) files: Option<PathBuf>,
    pub(crate) proxy: Option<OneOrMany<String>>,
    pub(crate) redirect: Option<ShortOr<Redirect>>,
    pub(crate) respond: Option<ShortOr<Respond>>,

    // With `files`.
    pub(crate) listing: bool,
    pub(crate) spa: bool,
    pub(crate) dot_files: bool,
    pub(crate) html_extension: bool,

    // With `proxy`.
    pub(crate) balance: Option<Balance>,
    pub(crate) health_check: Option<ShortOr<HealthCheck>>,
    pub(crate) shed: bool,
    pub(crate) request_bodies: Option<RequestBodies>,
    pub(crate) keep_host: Option<bool>,
    pub(crate) back_end_tls: Option<BackEndTls>,
    pub(crate) connect_timeout: Option<Period>,
    pub(crate) timeout: Option<Period>,
    pub(crate) trust_forwarded: bool,

    pub(crate) compression: Option<bool>,
    pub(crate) headers: Fields,
    pub(crate) request_headers: Fields,
    pub(crate) cors: Option<Switch<ShortOr<Cors>>>,

    // Guards. One that is left out is taken from the routes around this one.
    pub(crate) allow: Option<Switch<AddressSet>>,
    pub(crate) rate_limit: Option<Switch<ShortOr<RateLimit>>>,
    pub(crate) max_body: Option<Switch<Size>>,
    pub(crate) basic_auth: Option<Switch<ShortOr<BasicAuth>>>,
}

impl Route {
    /// The names between the slashes of the path. For an exact path, a final slash counts as an empty name.
    pub(crate) fn segments(&self) -> impl Iterator<Item = &str> {
        let has_empty_name = self.exact && (self.path.ends_in_slash || self.path.names.is_empty());
        self.path.names.iter().map(String::as_str).chain(has_empty_name.then_some(""))
    }

    /// Whether the route says what answers its requests.
    pub(crate) fn has_action(&self) -> bool {
        self.files.is_some() || self.proxy.is_some() || self.redirect.is_some() || self.respond.is_some()
    }

    /// Whether it has a guard, and nothing that would change a request or a response.
    pub(crate) fn only_guards(&self) -> bool {
        let has_guard =
            self.allow.is_some() || self.rate_limit.is_some() || self.max_body.is_some() || self.basic_auth.is_some();
        has_guard && self.headers.0.is_empty() && self.request_headers.0.is_empty() && self.cors.is_none()
    }

    /// Refuses keys that contradict each other, or that would silently do nothing.
    pub(crate) fn check_keys(&self) -> Result<()> {
        let (has_files, has_proxy) = (self.files.is_some(), self.proxy.is_some());
        for (key, is_given, has_other) in [
            ("redirect", self.redirect.is_some(), has_files || has_proxy),
            ("respond", self.respond.is_some(), has_files || has_proxy || self.redirect.is_some()),
        ] {
            if is_given && has_other {
                let cure = "give it a route of its own; only `files` and `proxy` can share one";
                return Err(Problem::new(format!("the route already has another answer; {cure}")).at(key));
            }
        }
        if self.spa && has_proxy {
            let cure = "give the back end a route of its own, such as /api";
            return Err(Problem::new(format!("`spa` and `proxy` would both take the missing pages; {cure}")).at("spa"));
        }
        for (key, is_given, needed, has_needed) in [
            ("listing", self.listing, "`files`", has_files),
            ("spa", self.spa, "`files`", has_files),
            ("dot_files", self.dot_files, "`files`", has_files),
            ("html_extension", self.html_extension, "`files`", has_files),
            ("balance", self.balance.is_some(), "`proxy`", has_proxy),
            ("health_check", self.health_check.is_some(), "`proxy`", has_proxy),
            ("shed", self.shed, "`proxy`", has_proxy),
            ("request_bodies", self.request_bodies.is_some(), "`proxy`", has_proxy),
            ("keep_host", self.keep_host.is_some(), "`proxy`", has_proxy),
            ("back_end_tls", self.back_end_tls.is_some(), "`proxy`", has_proxy),
            ("connect_timeout", self.connect_timeout.is_some(), "`proxy`", has_proxy),
            ("timeout", self.timeout.is_some(), "`proxy`", has_proxy),
            ("trust_forwarded", self.trust_forwarded, "`proxy`", has_proxy),
            ("compression", self.compression.is_some(), "`files` or `proxy`", has_files || has_proxy),
        ] {
            if is_given && !has_needed {
                return Err(
                    Problem::new(format!("it needs {needed} in the same route; add that, or remove it")).at(key)
                );
            }
        }
        Ok(())
    }
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Redirect {
    pub(crate) to: String,
    pub(crate) status: Option<Status>,
    pub(crate) keep_path: Option<bool>,
}

impl ShortForm for Redirect {
    const KEY: &str = "to";
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Respond {
    #[serde(default)]
    pub(crate) body: String,
    pub(crate) status: Option<Status>,
}

impl ShortForm for Respond {
    const KEY: &str = "body";
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Cors {
    pub(crate) origins: OneOrMany<String>,
    #[serde(default)]
    pub(crate) credentials: bool,
    pub(crate) methods: Option<OneOrMany<String>>,
    pub(crate) headers: Option<OneOrMany<String>>,
    pub(crate) expose_headers: Option<OneOrMany<String>>,
    pub(crate) max_age: Option<Period>,
}

impl ShortForm for Cors {
    const KEY: &str = "origins";
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct RateLimit {
    pub(crate) rate: Rate,
    pub(crate) burst: Option<NonZeroU32>,
}

impl ShortForm for RateLimit {
    const KEY: &str = "rate";
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct BasicAuth {
    pub(crate) file: PathBuf,
    pub(crate) realm: Option<String>,
}

impl ShortForm for BasicAuth {
    const KEY: &str = "file";
}
