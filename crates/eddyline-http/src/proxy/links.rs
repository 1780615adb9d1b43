//! Rewriting the fields of a response that point at the back end, so that they point at the proxy.

use crate::Headers;
use crate::client::Origin;

/// How a client knows a back end whose base path replaces a prefix.
pub(super) struct PublicName {
    pub(super) prefix: String,
    /// The `Host` that the client asked for.
    pub(super) host: String,
    /// Whether the back end was asked for a path that starts like the prefix. If not, and it links to one, then it knows
    /// its prefix and has added it.
    pub(super) has_paths_like_prefix: bool,
}

pub(super) struct Links<'a> {
    pub(super) origin: &'a Origin,
    pub(super) base: &'a str,
    pub(super) public: Option<&'a PublicName>,
}

impl Links<'_> {
    #[cold]
    pub(super) fn rewrite(&self, headers: &Headers<'_>) -> Headers<'static> {
        let mut rewritten = Headers::new();
        for (name, value) in headers.iter() {
            let changed = str::from_utf8(value).ok().and_then(|value| match &*name.to_ascii_lowercase() {
                "location" | "content-location" => self.url(value),
                "refresh" => replace_after(value, "url=", |url| self.url(url)),
                "set-cookie" => self.cookie(value),
                _ => None,
            });
            rewritten.push(name, changed.as_ref().map_or(value, String::as_bytes));
        }
        rewritten
    }

    fn url(&self, url: &str) -> Option<String> {
        let Some((scheme, rest)) = url.split_once("://").filter(|(scheme, _)| !scheme.contains(['/', '?', '#'])) else {
            return self.path(url);
        };
        let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        let path = if path.starts_with('/') { path.to_owned() } else { format!("/{path}") };
        if self.public.is_some_and(|public| authority.eq_ignore_ascii_case(&public.host)) {
            // The scheme stays, since the back end may be sending the client to HTTPS.
            Some(format!("{scheme}://{authority}{}", self.path(&path)?))
        } else if self.is_back_end(scheme, authority) {
            if self.public.is_some() { self.path(&path) } else { Some(path).filter(|path| is_local(path)) }
        } else {
            None
        }
    }

    fn is_back_end(&self, scheme: &str, authority: &str) -> bool {
        let (own_scheme, usual_port) = if self.origin.is_secure() { ("https", 443) } else { ("http", 80) };
        let (host, port) = (self.origin.host(), self.origin.port());
        scheme.eq_ignore_ascii_case(own_scheme)
            && (authority.eq_ignore_ascii_case(&format!("{host}:{port}"))
                || (port == usual_port && authority.eq_ignore_ascii_case(host)))
    }

    /// The path by which a client reaches `path` on the back end, if that lies below the base.
    fn path(&self, path: &str) -> Option<String> {
        let PublicName { prefix, has_paths_like_prefix, .. } = self.public.filter(|_| is_local(path))?;
        let base = self.base.trim_end_matches('/');
        if base.is_empty() && !has_paths_like_prefix && strip_segments(path, prefix).is_some() {
            return Some(path.to_owned());
        }
        let public = format!("{prefix}{}", strip_segments(path, base)?);
        Some(if public.starts_with('/') { public } else { format!("/{public}") }).filter(|public| is_local(public))
    }

    /// A cookie for the whole site stays so, as one named `__Host-` must.
    fn cookie(&self, cookie: &str) -> Option<String> {
        let (pair, attributes) = cookie.split_once(';').filter(|_| self.public.is_some())?;
        let rewrite = |attribute: &str| {
            let (name, path) = attribute.split_once('=')?;
            (name.trim().eq_ignore_ascii_case("path") && path.trim() != "/").then_some(())?;
            Some(format!("{name}={}", self.path(path.trim())?))
        };
        let attributes = attributes.split(';').map(|attribute| rewrite(attribute).unwrap_or_else(|| attribute.into()));
        Some([pair.to_owned()].into_iter().chain(attributes).collect::<Vec<_>>().join(";"))
    }
}

/// What follows `prefix` in `path`, if the prefix ends where a segment does.
pub(super) fn strip_segments<'p>(path: &'p str, prefix: &str) -> Option<&'p str> {
    path.strip_prefix(prefix).filter(|rest| rest.is_empty() || rest.starts_with(['/', '?', '#']))
}

/// Whether `path` starts at the root. With a second slash, or what a browser reads as one, it would name another host.
fn is_local(path: &str) -> bool {
    path.strip_prefix('/').is_some_and(|rest| !rest.starts_with(['/', '\\', '\t']))
}

fn replace_after(text: &str, marker: &str, replace: impl Fn(&str) -> Option<String>) -> Option<String> {
    let (before, after) = text.split_at(text.to_ascii_lowercase().find(marker)? + marker.len());
    Some(format!("{before}{}", replace(after)?))
}
