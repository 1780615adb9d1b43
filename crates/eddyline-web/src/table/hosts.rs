//! Finding a request's site by its host.

use std::borrow::Cow;

use eddyline_http::Request;
use rustc_hash::FxHashMap;

use crate::config::{HostPattern, Problem, Result};

/// The index of the site for each host. Clients add no keys, so a fast hash is safe.
#[derive(Default)]
pub(super) struct Hosts {
    exact: FxHashMap<Box<[u8]>, usize>,
    /// By what follows the first label.
    wildcards: FxHashMap<Box<[u8]>, usize>,
    fallback: Option<usize>,
}

impl Hosts {
    pub(super) fn add(&mut self, hosts: &[HostPattern], site: usize) -> Result<()> {
        if hosts.is_empty() {
            return Err(Problem::new("name at least one host, or leave `hosts` out to take every other host"));
        }
        for (index, host) in hosts.iter().enumerate() {
            let earlier = match host {
                HostPattern::Exact(name) => self.exact.insert(name.as_bytes().into(), site),
                HostPattern::Below(name) => self.wildcards.insert(name.as_bytes().into(), site),
                HostPattern::Any => self.fallback.replace(site),
            };
            let message = match (earlier.filter(|&earlier| earlier != site), host) {
                (None, _) => continue,
                (Some(_), HostPattern::Any) => "an earlier site also takes every other host; give one `hosts`".into(),
                (Some(_), _) => format!("an earlier site also has the host {host}; put its routes in one site"),
            };
            return Err(Problem::new(message).at(index));
        }
        Ok(())
    }

    #[inline]
    pub(super) fn find(&self, request: &Request<'_>) -> Option<usize> {
        if self.exact.is_empty() && self.wildcards.is_empty() {
            return self.fallback;
        }
        // HTTP/1.0 needs no `Host`.
        let host = request.header("host").or(request.connection().server_name.as_deref()).unwrap_or_default();
        let name = split_port(host).0;
        let mut name = Cow::from(name.strip_suffix('.').unwrap_or(name).as_bytes());
        if name.iter().any(u8::is_ascii_uppercase) {
            name.to_mut().make_ascii_lowercase();
        }
        let by_wildcard = || {
            let dot = name.iter().position(|&byte| byte == b'.').filter(|&dot| dot > 0)?;
            self.wildcards.get(&name[dot + 1..])
        };
        self.exact.get(&*name).or_else(by_wildcard).copied().or(self.fallback)
    }
}

/// The name and the port of a `Host` field. The port is empty if there is none.
#[inline]
pub(super) fn split_port(host: &str) -> (&str, &str) {
    match host.bytes().rposition(|byte| !byte.is_ascii_digit()) {
        Some(colon) if host.as_bytes()[colon] == b':' => (&host[..colon], &host[colon + 1..]),
        _ => (host, ""),
    }
}
