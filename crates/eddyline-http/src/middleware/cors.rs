//! Cross-origin resource sharing, by the rules of the Fetch standard.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use http::{HeaderName, Method, StatusCode, Uri};

use super::vary_by;
use crate::{IntoReply, Middleware, Next, Reply, Request, Response};

const ALLOW_ORIGIN: &str = "access-control-allow-origin";
const ALLOW_CREDENTIALS: &str = "access-control-allow-credentials";
const REQUEST_METHOD: &str = "access-control-request-method";
const REQUEST_HEADERS: &str = "access-control-request-headers";

/// Lets scripts on other sites read the responses. An *origin* is such a site's scheme, host and port.
///
/// A browser asks permission for most requests with a *preflight*, an `OPTIONS` request that carries no credentials.
/// This middleware answers it, so add it before authentication. An allowed origin may use any method and any header
/// field unless you list them. CORS is no access control: only browsers obey it.
#[derive(Clone)]
#[must_use]
pub struct Cors(Arc<Settings>);

type OriginTest = dyn Fn(&str) -> bool + Send + Sync;

#[derive(Clone, Default)]
struct Settings {
    /// `None` allows every origin.
    is_allowed: Option<Arc<OriginTest>>,
    allows_credentials: bool,
    methods: Option<String>,
    headers: Option<String>,
    exposed_headers: Option<String>,
    max_age: Duration,
}

impl Cors {
    /// Allows every origin, for public data.
    pub fn any_origin() -> Self {
        Self(Arc::default()).max_age(Duration::from_secs(600))
    }

    /// Allows these origins, such as `https://app.example.org` or `http://localhost:5173`.
    ///
    /// # Errors
    /// If one lacks its scheme, or has a path or a wildcard, so that it could never match.
    pub fn origins(origins: impl IntoIterator<Item = impl AsRef<str>>) -> io::Result<Self> {
        let origins =
            origins.into_iter().map(|origin| normal_origin(origin.as_ref())).collect::<io::Result<Vec<_>>>()?;
        Ok(Self::origins_where(move |origin| origins.iter().any(|allowed| allowed == origin)))
    }

    /// Allows the origins for which `is_allowed` is true. Browsers send them in lower case, without a final slash.
    pub fn origins_where(is_allowed: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
        Self::any_origin().with(|settings| settings.is_allowed = Some(Arc::new(is_allowed)))
    }

    /// Lets the allowed origins send cookies, and so act as the user.
    ///
    /// # Panics
    /// After [`any_origin`](Self::any_origin), since every site could then act as the user.
    #[track_caller]
    pub fn allow_credentials(self) -> Self {
        assert!(self.0.is_allowed.is_some(), "credentials need a list of origins; start with `Cors::origins`");
        self.with(|settings| settings.allows_credentials = true)
    }

    /// Allows only these methods, besides `GET`, `HEAD` and `POST`, which browsers always allow.
    pub fn allow_methods(self, methods: impl IntoIterator<Item = Method>) -> Self {
        self.with(|settings| settings.methods = Some(join(methods)))
    }

    /// Allows only these request fields, besides the few that browsers always allow.
    pub fn allow_headers(self, names: impl IntoIterator<Item = HeaderName>) -> Self {
        self.with(|settings| settings.headers = Some(join(names)))
    }

    /// Lets scripts read these response fields, besides the few that browsers always show.
    pub fn expose_headers(self, names: impl IntoIterator<Item = HeaderName>) -> Self {
        self.with(|settings| settings.exposed_headers = Some(join(names)))
    }

    /// How long a browser may remember the answer to a preflight. 10 minutes by default.
    pub fn max_age(self, max_age: Duration) -> Self {
        self.with(|settings| settings.max_age = max_age)
    }

    fn with(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }
}

impl Middleware for Cors {
    fn call(&self, request: Request<'_>, next: Next<'_>) -> Reply {
        let origin = match &self.0.is_allowed {
            None => Some("*"),
            Some(is_allowed) => request.header("origin").filter(|origin| is_allowed(origin)),
        };
        if request.method() == Method::OPTIONS
            && request.headers().contains("origin")
            && let Some(method) = request.header(REQUEST_METHOD)
        {
            return self.0.answer_preflight(origin, method, &request).into_reply();
        }
        let (settings, origin) = (self.0.clone(), origin.map(str::to_owned));
        next.call(request).map(move |mut response| {
            settings.name_origin(origin.as_deref(), &mut response);
            if let Some(names) = settings.exposed_headers.as_ref().filter(|_| origin.is_some()) {
                response.headers.push("access-control-expose-headers", names.as_bytes());
            }
            response
        })
    }
}

impl Settings {
    fn answer_preflight(&self, origin: Option<&str>, method: &str, request: &Request<'_>) -> Response {
        let mut response = Response::from(StatusCode::NO_CONTENT);
        self.name_origin(origin, &mut response);
        vary_by(&mut response, REQUEST_METHOD);
        vary_by(&mut response, REQUEST_HEADERS);
        if origin.is_some() {
            let names = self.headers.clone().unwrap_or_else(|| join(request.headers().list(REQUEST_HEADERS)));
            let headers = &mut response.headers;
            headers.push("access-control-allow-methods", self.methods.as_deref().unwrap_or(method).as_bytes());
            if !names.is_empty() {
                headers.push("access-control-allow-headers", names.as_bytes());
            }
            headers.push("access-control-max-age", self.max_age.as_secs().to_string().as_bytes());
        }
        response
    }

    /// Replaces what a handler or a back end has said, since a browser refuses two answers.
    fn name_origin(&self, origin: Option<&str>, response: &mut Response) {
        response.headers.remove(ALLOW_ORIGIN);
        response.headers.remove(ALLOW_CREDENTIALS);
        // A response without the permission varies too, or a cache would give it to the origins that have it.
        if self.is_allowed.is_some() {
            vary_by(response, "origin");
        }
        let Some(origin) = origin else { return };
        response.headers.push(ALLOW_ORIGIN, origin.as_bytes());
        if self.allows_credentials {
            response.headers.push(ALLOW_CREDENTIALS, b"true");
        }
    }
}

/// An origin as a browser spells it.
fn normal_origin(text: &str) -> io::Result<String> {
    let uri = text.trim().to_ascii_lowercase().parse::<Uri>().ok();
    let bare = uri.filter(|uri| uri.path() == "/" && uri.query().is_none() && !text.contains(['*', '@']));
    let origin = bare.and_then(|uri| {
        let (scheme, host) = (uri.scheme_str()?, uri.host()?);
        Some(match (scheme, uri.port_u16()) {
            (_, None) | ("http", Some(80)) | ("https", Some(443)) => format!("{scheme}://{host}"),
            (_, Some(port)) => format!("{scheme}://{host}:{port}"),
        })
    });
    origin.ok_or_else(|| {
        let advice = "write a scheme and a whole host name, such as `https://app.example.org`";
        io::Error::new(io::ErrorKind::InvalidInput, format!("{text:?} is not an origin; {advice}"))
    })
}

fn join(items: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    items.into_iter().map(|item| item.as_ref().to_owned()).collect::<Vec<_>>().join(", ")
}

impl fmt::Debug for Cors {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Cors").finish_non_exhaustive()
    }
}
