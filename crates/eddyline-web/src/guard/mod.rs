//! Guards: the checks that a request has to pass before its route answers it.

mod basic_auth;
mod body_limit;
mod htpasswd;
mod password_hash;
mod spelling;

use std::borrow::Cow;
use std::sync::Arc;

use eddyline_http::middleware::RateLimit;
use eddyline_http::{Error, IntoReply, Middleware, Next, Reply, Request, Response, StatusCode, despite_half_close};

pub(crate) use self::basic_auth::{BasicAuth, VerifiedUser};
pub(crate) use self::htpasswd::PasswordFile;
pub(crate) use self::spelling::Spellings;
use crate::config::AddressSet;

#[derive(Clone)]
pub(crate) enum Guard {
    /// Stands for a route that answers every request with this error.
    Refuse(StatusCode),
    Allow(AddressSet),
    RateLimit(RateLimit),
    MaxBody(u64),
    BasicAuth(Arc<BasicAuth>),
}

/// The guards of one route.
pub(crate) struct Guards {
    /// Its own, and those that it inherits.
    pub(crate) guards: Vec<Guard>,
    /// The indices of this route and of those around it.
    pub(crate) enclosing: Vec<usize>,
    pub(crate) spellings: Arc<Spellings>,
    /// How many segments of a path the route's own path fixes.
    pub(crate) depth: usize,
}

impl Middleware for Guards {
    fn call(&self, request: Request<'_>, next: Next<'_>) -> Reply {
        self.admit(request, next).into_reply()
    }
}

impl Guards {
    fn admit(&self, mut request: Request<'_>, next: Next<'_>) -> Result<Reply, Error> {
        // A path that is another spelling of a guarded one has to pass that route's guards as well.
        let mut guards = Cow::from(&self.guards);
        for route in self.spellings.find(&request, &self.enclosing)? {
            guards.to_mut().extend_from_slice(&route.guards);
        }

        // A back end that keeps `//` or `%61` would take the path for one outside this route, where more guards may apply.
        let names = |target| str::split(target, ['/', '?']).skip(1).take(self.depth);
        if !names(request.target_as_sent()).eq(names(request.target())) {
            request.forget_spelling();
        }

        // Passwords come last, so that a client that is refused anyway costs no hashing.
        let mut logins = Vec::new();
        for guard in guards.iter() {
            match guard {
                Guard::Refuse(status) => return Err((*status).into()),
                Guard::Allow(allowed) if allowed.contains(request.connection().peer.map(|peer| peer.ip())) => {}
                Guard::Allow(_) => return Err(StatusCode::FORBIDDEN.into()),
                Guard::RateLimit(limit) => limit.check(&request)?,
                Guard::MaxBody(max_bytes) => body_limit::apply(&mut request, *max_bytes)?,
                Guard::BasicAuth(login) if login.remembers(&request) => {}
                Guard::BasicAuth(login) => logins.push(login.clone()),
            }
        }
        match logins.first() {
            None => Ok(next.call(request)),
            Some(login) if !request.headers().contains("authorization") => Ok(login.challenge().into_reply()),
            Some(_) => Ok(Reply::later(log_in(logins, request.into_owned(), next.into_owned()))),
        }
    }
}

async fn log_in(
    logins: Vec<Arc<BasicAuth>>,
    request: Request<'static>,
    next: Next<'static>,
) -> Result<Reply, Response> {
    for login in logins {
        if !despite_half_close(login.verify(&request)).await? {
            return Err(login.challenge());
        }
    }
    Ok(next.call(request))
}
