//! The real client of a request that came through trusted proxies.

use std::net::{IpAddr, SocketAddr};

use eddyline_http::{ConnectionInfo, Request};

use crate::config::AddressSet;

/// The client's address and scheme as the proxies report them, if the request came from one that is `trusted`.
///
/// Each proxy appends the address that it saw to `X-Forwarded-For`. So the client is the last entry that is not itself
/// a trusted proxy, and whatever stands before that is the client's own claim.
pub(crate) fn original_connection(request: &Request<'_>, trusted: &AddressSet) -> Option<ConnectionInfo> {
    let is_trusted = |peer: Option<SocketAddr>| trusted.contains(peer.map(|peer| peer.ip()));
    if !is_trusted(request.connection().peer) {
        return None;
    }
    let mut original = request.connection().clone();
    let lines: Vec<_> = request.headers().get_all("x-forwarded-for").collect();
    for entry in lines.iter().rev().flat_map(|line| line.rsplit(|&byte| byte == b',')) {
        let Some(peer) = parse_address(entry) else { break };
        original.peer = Some(peer);
        if !is_trusted(original.peer) {
            break;
        }
    }
    if let Some(scheme) = request.headers().list("x-forwarded-proto").last() {
        original.secure = ["https", "wss"].iter().any(|secure| scheme.eq_ignore_ascii_case(secure));
    }
    Some(original)
}

/// Some proxies add the client's port.
fn parse_address(entry: &[u8]) -> Option<SocketAddr> {
    let text = str::from_utf8(entry).ok()?.trim();
    text.trim_matches(['[', ']']).parse::<IpAddr>().map(|address| (address, 0).into()).or_else(|_| text.parse()).ok()
}
