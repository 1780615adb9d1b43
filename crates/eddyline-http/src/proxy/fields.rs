//! Which header fields cross a proxy, and what it adds to them.

use super::BackEnd;
use crate::{Headers, Request};

/// Fields about one connection, besides those that its `Connection` field names.
const HOP_BY_HOP: [&str; 8] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
];

/// The fields that are meant for the far end and that `keep` accepts.
pub(super) fn end_to_end(headers: &Headers<'_>, keep: impl Fn(&str) -> bool) -> Headers<'static> {
    let named: Vec<_> = headers.list("connection").collect();
    let mut kept = Headers::new();
    for (name, value) in headers.iter() {
        if !is_among(name, &HOP_BY_HOP) && !is_among(name, &named) && keep(name) {
            kept.push(name, value);
        }
    }
    kept
}

pub(super) fn for_back_end(request: &Request<'_>, back_end: &BackEnd) -> Headers<'static> {
    let (given, connection) = (request.headers(), request.connection());
    // This hop answers `Expect` itself, and CGI would turn `Proxy` into the variable `HTTP_PROXY`.
    let mut fields = end_to_end(given, |name| {
        !is_among(name, &["expect", "host", "proxy", "x-forwarded-for"])
            && (back_end.trusts_forwarded || !is_claim(name))
    });

    // An application makes its links from the host. But over TLS the host has to be the name in the certificate.
    let host = given.get("host");
    let name = host.filter(|_| !back_end.origin.is_secure()).unwrap_or(back_end.origin.authority());
    fields.push("host", name.as_bytes());

    let peer = connection.peer.map(|peer| peer.ip().to_canonical().to_string());
    let earlier = back_end.trusts_forwarded.then(|| given.list("x-forwarded-for")).into_iter().flatten();
    let chain = earlier.chain(peer.as_deref()).collect::<Vec<_>>().join(", ");
    let scheme = if connection.secure { "https" } else { "http" };
    for (name, value) in
        [("x-forwarded-for", &*chain), ("x-forwarded-host", host.unwrap_or_default()), ("x-forwarded-proto", scheme)]
    {
        let is_given = back_end.trusts_forwarded && fields.contains(name);
        if !value.is_empty() && !is_given {
            fields.push(name, value.as_bytes());
        }
    }
    fields
}

/// Whether a field says where a request came from. CGI and its heirs read an underscore as a dash.
fn is_claim(name: &str) -> bool {
    let starts_with = |start: &str| {
        let fold = |byte: u8| if byte == b'_' { b'-' } else { byte.to_ascii_lowercase() };
        name.bytes().map(fold).take(start.len()).eq(start.bytes())
    };
    name.eq_ignore_ascii_case("forwarded") || starts_with("x-forwarded-") || starts_with("x-real-ip")
}

fn is_among(name: &str, names: &[&str]) -> bool {
    names.iter().any(|other| name.eq_ignore_ascii_case(other))
}
