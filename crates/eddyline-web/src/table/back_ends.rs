//! From a route's `proxy` and the keys that go with it to a [`Proxy`].

use eddyline_http::Proxy;
use eddyline_http::client::{Client, Limits, Versions};

use super::compiler::Compiler;
use crate::config::{At, Problem, Result, Route};

/// `None` for a route with no `proxy`.
pub(super) fn compile(route: &Route, compiler: &mut Compiler<'_>) -> Result<Option<Proxy>> {
    let Some(urls) = &route.proxy else { return Ok(None) };
    let [url] = &urls[..] else { return Err(Problem::new("name one back end").at("proxy")) };
    let client = compiler.keep(route.timeout, || {
        let mut limits = Limits::default();
        limits.response_timeout = route.timeout.map_or(limits.response_timeout, |timeout| timeout.0);
        // On a shared HTTP/2 connection, one user's cancellations could make the back end fail the others' requests.
        Ok(Client::new().versions(Versions::Http1).limits(limits))
    })?;
    Ok(Some(Proxy::new(url).at("proxy")?.client(client).trust_forwarded(route.trust_forwarded)))
}
