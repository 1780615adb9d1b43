//! From the keys of routes to their guards.

use std::sync::Arc;

use eddyline_http::middleware::RateLimit;

use super::compiler::Compiler;
use crate::config::{self, At, Problem, Result, Route, Site, Switch};
use crate::guard::{BasicAuth, Guard, PasswordFile};

/// The guards that one route names itself.
pub(super) struct OwnGuards {
    /// One place for each kind, in the order that they run. `None` leaves that kind to the routes around.
    by_kind: [Option<Switch<Guard>>; KINDS],
    /// A route that answers with an error shuts off its path, so it guards that path's other spellings too.
    refusal: Option<Guard>,
}

const KINDS: usize = 4;

impl OwnGuards {
    pub(super) fn compile(site: &Site, route: &Route, compiler: &mut Compiler<'_>) -> Result<Self> {
        let by_kind = [
            convert(&route.allow, |allowed| Ok(Guard::Allow(allowed.clone())))?,
            convert(&route.rate_limit, |settings| {
                // What clients have used up outlasts a reload.
                let limit = compiler.keep((site.hosts(), &route.path, route.exact, settings), || {
                    let (rate, burst) = (settings.rate, settings.burst.unwrap_or(settings.rate.requests));
                    Ok(RateLimit::new(rate.requests.get(), rate.period).burst(burst.get()))
                });
                limit.map(Guard::RateLimit)
            })?,
            convert(&route.max_body, |size| match size.0 {
                // To nginx, 0 means no limit.
                0 => Err(Problem::new("write `false` for no limit").at("max_body")),
                max_bytes => Ok(Guard::MaxBody(max_bytes)),
            })?,
            convert(&route.basic_auth, |settings| basic_auth(settings, compiler).at("basic_auth"))?,
        ];
        let status = route.respond.as_ref().and_then(|respond| respond.status).map(|status| status.0);
        Ok(Self { by_kind, refusal: status.filter(|status| status.as_u16() >= 400).map(Guard::Refuse) })
    }

    pub(super) fn for_other_spellings(&self) -> Vec<Guard> {
        Self::inherited([self].into_iter()).into_iter().chain(self.refusal.clone()).collect()
    }

    /// The guards that apply inside `routes`, which go from the outside in. For each kind, the innermost setting counts.
    pub(super) fn inherited<'g>(routes: impl Iterator<Item = &'g Self> + Clone) -> Vec<Guard> {
        let innermost = |kind: usize| routes.clone().filter_map(|route| route.by_kind[kind].clone()).last();
        (0..KINDS).filter_map(|kind| innermost(kind)?.0).collect()
    }
}

fn convert<T>(setting: &Option<Switch<T>>, make: impl FnOnce(&T) -> Result<Guard>) -> Result<Option<Switch<Guard>>> {
    setting.as_ref().map(|Switch(value)| value.as_ref().map(make).transpose().map(Switch)).transpose()
}

fn basic_auth(settings: &config::BasicAuth, compiler: &mut Compiler<'_>) -> Result<Guard> {
    let realm = settings.realm.as_deref().unwrap_or("Restricted");
    if realm.contains(char::is_control) {
        return Err(Problem::new("write the realm on one line").at("realm"));
    }
    let path = compiler.config.resolve(&settings.file);
    // The file is checked at every reload. The one in use is kept all the same, since it knows who has logged in.
    let checked = PasswordFile::open(path.clone()).at("file")?;
    let passwords = compiler.keep(&path, || Ok(Arc::new(checked)))?;
    passwords.expire();
    Ok(Guard::BasicAuth(Arc::new(BasicAuth::new(passwords, realm))))
}
