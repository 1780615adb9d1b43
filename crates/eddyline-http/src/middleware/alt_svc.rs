//! Telling clients that HTTP/3 is there.

use http::Version;

use crate::{ConnectionInfo, Middleware, Next, Reply, Request};

/// Once for a connection would nearly do, but a response may be cancelled, and one connection may serve several hosts.
const PERIOD: u8 = 32;

/// Adds `Alt-Svc`, which tells browsers for a day that HTTP/3 is served on the same port number, to the first response of
/// each TLS connection and to every 32nd after it.
///
/// The number is the one that the client asked for, so it is right behind a mapped port too, if UDP is mapped like TCP.
/// A client that cannot reach that port stays with TCP. A response that has the field already keeps its own.
#[derive(Clone, Copy, Debug)]
pub struct AltSvc;

impl AltSvc {
    /// What the middleware does, around a call to any service. `is_served` says whether the connection's address has
    /// HTTP/3, and is asked only when the field is due.
    #[inline]
    pub fn around<'r>(
        request: Request<'r>,
        is_served: impl FnOnce(&ConnectionInfo) -> bool,
        call: impl FnOnce(Request<'r>) -> Reply,
    ) -> Reply {
        let connection = request.connection();
        let is_due = || connection.seen_by_alt_svc.next().is_multiple_of(PERIOD);
        if !connection.secure || request.version() == Version::HTTP_3 || !is_due() || !is_served(connection) {
            return call(request);
        }
        let port = request.header("host").and_then(|host| host.rsplit_once(':')?.1.parse().ok()).unwrap_or(443_u16);
        call(request).map(move |mut response| {
            if !response.headers.contains("alt-svc") {
                let (mut value, mut len) = ([0; 24], 0);
                for part in ["h3=\":", itoa::Buffer::new().format(port), "\"; ma=86400"] {
                    value[len..][..part.len()].copy_from_slice(part.as_bytes());
                    len += part.len();
                }
                response.headers.push("alt-svc", &value[..len]);
            }
            response
        })
    }
}

impl Middleware for AltSvc {
    fn call(&self, request: Request<'_>, next: Next<'_>) -> Reply {
        Self::around(request, |_| true, |request| next.call(request))
    }
}
