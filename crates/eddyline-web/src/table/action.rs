//! What answers a route's requests: files, back ends, a redirect or a fixed response.

use eddyline::Bytes;
use eddyline_http::middleware::Compression;
use eddyline_http::{Error, Files, IntoReply, Proxy, Reply, Request, Response, Router, Service, StatusCode};
use percent_encoding::{CONTROLS, NON_ALPHANUMERIC, utf8_percent_encode};

use super::compiler::Compiler;
use super::{back_ends, folder};
use crate::config::{self, At, Problem, Result, Route};

#[derive(Clone)]
pub(super) struct Action {
    /// The start of a request's path that the answer does not see, with escapes.
    prefix: String,
    answer: Answer,
}

#[derive(Clone)]
enum Answer {
    Files(Files),
    Proxy { proxy: Proxy, compresses: bool },
    Redirect(Redirect),
    Fixed(Fixed),
}

impl Action {
    /// `None` for a route that leaves the answer to the one around it.
    pub(super) fn compile(route: &Route, compiler: &mut Compiler<'_>) -> Result<Option<Self>> {
        let compresses = route.compression.unwrap_or(true);
        let proxy = back_ends::compile(route, compiler)?.map(|proxy| Answer::Proxy { proxy, compresses });
        let answer = match (folder::compile(route, compiler).at("files")?, proxy, &route.redirect, &route.respond) {
            (Some(files), None, ..) => Answer::Files(files),
            (Some(files), Some(proxy), ..) => Answer::Files(files.otherwise(proxy.mount_in(Router::new(), "/"))),
            (None, Some(proxy), ..) => proxy,
            (None, None, Some(redirect), _) => Answer::Redirect(Redirect::compile(redirect, route).at("redirect")?),
            (None, None, None, Some(respond)) => Answer::Fixed(Fixed::from(&**respond)),
            (None, None, None, None) => return Ok(None),
        };
        // An exact route finds the file with its own name in the folder, so that name is not a part of the prefix.
        let is_one_file = route.exact && route.files.is_some() && !route.path.ends_in_slash;
        let names = &route.path.names[..route.path.names.len().saturating_sub(is_one_file.into())];
        let names: Vec<_> = names.iter().map(|name| utf8_percent_encode(name, NON_ALPHANUMERIC).to_string()).collect();
        Ok(Some(Self { prefix: format!("/{}", names.join("/")), answer }))
    }

    /// Puts the action behind a router's `layers`, if there are any.
    pub(super) fn into_service(self, layers: Option<Router>) -> Box<dyn Service> {
        match (self.answer, layers) {
            // The commonest route of all has no use for a router.
            (Answer::Files(files), None) if self.prefix == "/" => Box::new(files),
            (answer, layers) => Box::new(answer.mount_in(layers.unwrap_or_default(), &self.prefix)),
        }
    }
}

impl Default for Action {
    fn default() -> Self {
        Self { prefix: "/".into(), answer: Answer::Fixed(Fixed { status: StatusCode::NOT_FOUND, body: Bytes::new() }) }
    }
}

impl Answer {
    fn mount_in(self, router: Router, prefix: &str) -> Router {
        match self {
            Self::Files(files) => router.mount(prefix, files),
            Self::Proxy { proxy, compresses: true } => router.layer(Compression::new()).mount(prefix, proxy),
            Self::Proxy { proxy, compresses: false } => router.mount(prefix, proxy),
            Self::Redirect(redirect) => router.mount(prefix, redirect),
            Self::Fixed(fixed) => router.mount(prefix, fixed),
        }
    }
}

#[derive(Clone)]
struct Redirect {
    status: StatusCode,
    /// The target up to the end of its path, and then its own query and fragment.
    base: String,
    suffix: String,
    keeps_path: bool,
}

impl Redirect {
    fn compile(settings: &config::Redirect, route: &Route) -> Result<Self> {
        let to = settings.to.trim();
        let cure = if to.contains(['$', '{']) {
            "leave variables out, since the rest of the path and the query are added anyway"
        } else if !(to.starts_with('/') || to.contains("://")) || to.contains(char::is_control) {
            "write a path such as \"/new\", or a whole URL such as \"https://example.org\""
        } else {
            ""
        };
        if !cure.is_empty() {
            return Err(Problem::new(format!("{to:?} cannot be redirected to; {cure}")).at("to"));
        }
        let status = settings.status.map_or(StatusCode::PERMANENT_REDIRECT, |status| status.0);
        if !matches!(status.as_u16(), 301..=303 | 307 | 308) {
            return Err(Problem::new("a redirect's status is 301, 302, 303, 307 or 308").at("status"));
        }
        let mut base = utf8_percent_encode(to, &const { CONTROLS.add(b' ') }).collect::<String>();
        let suffix = base.split_off(base.find(['?', '#']).unwrap_or(base.len()));
        Ok(Self { status, base, suffix, keeps_path: settings.keep_path.unwrap_or(true) && !route.exact })
    }
}

impl Service for Redirect {
    fn call(&self, request: Request<'_>) -> Reply {
        let rest = if self.keeps_path { request.relative_path() } else { "" };
        let base = if rest.is_empty() { &self.base } else { self.base.trim_end_matches('/') };
        let query = if self.suffix.starts_with('?') { "" } else { &request.target()[request.path().len()..] };
        Response::from(self.status).with_header("location", [base, rest, query, &self.suffix].concat()).into_reply()
    }
}

#[derive(Clone)]
struct Fixed {
    status: StatusCode,
    body: Bytes,
}

impl From<&config::Respond> for Fixed {
    fn from(settings: &config::Respond) -> Self {
        Self { status: settings.status.map_or(StatusCode::OK, |status| status.0), body: settings.body.clone().into() }
    }
}

impl Service for Fixed {
    fn call(&self, _: Request<'_>) -> Reply {
        // As an error, it gets the site's error page.
        if self.body.is_empty() && self.status.as_u16() >= 400 {
            return Error::from(self.status).into_reply();
        }
        Response::text(self.body.clone()).with_status(self.status).into_reply()
    }
}
