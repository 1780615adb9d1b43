//! From a route's `proxy` and the keys that go with it to a [`Proxy`].
//!
//! Routes that name a back end with the same settings share it, in one table and from one table to the next. So a reload
//! keeps its connections, its health and what shedding has found out.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;

use eddyline_http::client::{Client, Limits, Versions};
use eddyline_http::proxy::{BackEnd, HealthCheck, Proxy};
use eddyline_tls::{Connector, Identity, Roots};

use super::compiler::Compiler;
use crate::config::{self, At, BackEndTls, Config, Problem, Result, Route};

/// `None` for a route with no `proxy`.
pub(super) fn compile(route: &Route, compiler: &mut Compiler<'_>) -> Result<Option<Proxy>> {
    let Some(urls) = &route.proxy else { return Ok(None) };
    let config = compiler.config;
    let mut limits = Limits::for_proxy();
    limits.response_timeout = route.timeout.map_or(limits.response_timeout, |timeout| timeout.0);
    limits.connect_timeout = route.connect_timeout.map_or(limits.connect_timeout, |timeout| timeout.0);
    let client_settings = (limits, route.back_end_tls.as_ref().map(|tls| fingerprint(tls, config)));
    let client = compiler.keep(client_settings, || {
        // A back end whose URL asks for HTTP/2 gets it all the same.
        let client = Client::new().versions(Versions::Http1).limits(limits);
        let Some(tls) = &route.back_end_tls else { return Ok(client) };
        Ok(client.tls(connector(tls, config).at("back_end_tls")?))
    })?;
    let check = route.health_check.as_deref().map(health_check).transpose().at("health_check")?;

    let mut back_ends = Vec::<BackEnd>::new();
    for (index, url) in urls.iter().enumerate() {
        let url = with_socket_resolved(url.trim(), config);
        if back_ends.iter().any(|earlier| earlier.url() == url) {
            return Err(Problem::new("this back end is named twice; remove one").at(index).at("proxy"));
        }
        let back_end = compiler.keep((&url, client_settings, &check), || {
            Ok(check.iter().cloned().fold(BackEnd::new(&url)?.client(client.clone()), BackEnd::health_check))
        });
        back_ends.push(back_end.at(index).at("proxy")?);
    }
    let proxy = Proxy::balanced(back_ends).at("proxy")?.shed(route.shed).trust_forwarded(route.trust_forwarded);
    let proxy = route.balance.iter().fold(proxy, |proxy, balance| proxy.balance(balance.0.clone()));
    let proxy = route.request_bodies.iter().fold(proxy, |proxy, bodies| proxy.request_bodies(bodies.0));
    Ok(Some(route.keep_host.into_iter().fold(proxy, Proxy::keep_host)))
}

/// Like every path in a site file, that of a socket starts from the file's folder.
fn with_socket_resolved(url: &str, config: &Config) -> String {
    match url.split_once(':') {
        Some((scheme, path)) if scheme.to_ascii_lowercase().ends_with("unix") && !path.is_empty() => {
            format!("{scheme}:{}", config.resolve(Path::new(path)).display())
        }
        _ => url.to_owned(),
    }
}

fn health_check(settings: &config::HealthCheck) -> Result<HealthCheck> {
    let check = HealthCheck::new(&settings.path).at("path")?;
    let check = settings.host.iter().try_fold(check, |check, host| check.host(host)).at("host")?;
    let check = settings.interval.iter().fold(check, |check, interval| check.interval(interval.0));
    Ok(settings.timeout.iter().fold(check, |check, timeout| check.timeout(timeout.0)))
}

fn connector(tls: &BackEndTls, config: &Config) -> Result<Connector> {
    let roots =
        tls.roots.as_ref().map_or_else(Roots::system, |path| Roots::from_file(config.resolve(path))).at("roots")?;
    match (&tls.cert, &tls.key) {
        (Some(cert), Some(key)) => {
            Ok(Connector::with_identity(roots, Identity::from_files(config.resolve(cert), config.resolve(key))?))
        }
        (None, None) => Ok(Connector::trusting(roots)),
        _ => Err(Problem::new("a client certificate needs both `cert` and `key`; add the other")),
    }
}

/// It changes with the files' contents, so that a reload takes up renewed ones.
fn fingerprint(BackEndTls { roots, cert, key }: &BackEndTls, config: &Config) -> u64 {
    let mut hasher = DefaultHasher::new();
    [roots, cert, key].map(|path| path.as_ref().map(|path| fs::read(config.resolve(path)).ok())).hash(&mut hasher);
    hasher.finish()
}
