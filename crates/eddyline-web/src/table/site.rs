//! One site's routes, and the choice among them.

use std::borrow::Cow;
use std::sync::Arc;

use eddyline_http::{Reply, Request, Router, Service};
use percent_encoding::percent_decode_str;

use super::action::Action;
use super::compiler::Compiler;
use super::cors;
use super::error_pages::ErrorPages;
use super::guards::OwnGuards;
use super::headers::{RequestHeaders, ResponseHeaders};
use crate::config::{self, At, Problem, Result, Route, Switch};
use crate::guard::{Guards, Spellings};
use crate::path_tree::PathTree;

pub(super) struct Site {
    pub(super) has_tls: bool,
    pub(super) redirects_to_https: bool,
    /// The index of each path's service.
    paths: PathTree<usize>,
    /// One for each route, and then one for the paths that no route covers.
    services: Vec<Box<dyn Service>>,
}

/// The parts of a site that its routes' services are put together from. The lists have an item for each route.
struct Parts<'c> {
    site: &'c config::Site,
    actions: Vec<Option<Action>>,
    guards: Vec<OwnGuards>,
    /// `None` if no route has a guard.
    spellings: Option<Arc<Spellings>>,
    error_pages: Option<ErrorPages>,
}

impl Site {
    pub(super) fn compile(site: &config::Site, compiler: &mut Compiler<'_>) -> Result<Self> {
        if site.route.is_empty() {
            return Err(Problem::new("the site has no route; add a [[site.route]] with `files` or `proxy` below it"));
        }
        let mut paths = PathTree::default();
        let each_route = || site.route.iter().enumerate();
        for (index, route) in each_route() {
            route.check_keys().at(index).at("route")?;
            if paths.slot(route.segments(), route.exact).replace(index).is_some() {
                let message = format!("an earlier route also has the path {}; put their keys in one", route.path);
                return Err(Problem::new(message).at("path").at(index).at("route"));
            }
        }
        let parts = Parts::compile(site, compiler)?;
        let mut services = Vec::new();
        for (index, route) in each_route() {
            let mut enclosing = Vec::new();
            paths.walk(route.segments(), |&other| enclosing.push(other));
            enclosing.retain(|&other| other == index || !site.route[other].exact);
            check_is_answered(site, &enclosing).at(index).at("route")?;
            check_redirect(route, index, &paths).at("redirect").at(index).at("route")?;
            services.push(parts.service(enclosing).at(index).at("route")?);
        }
        services.push(parts.service(Vec::new())?);
        let has_tls = site.tls.is_some();
        Ok(Self { has_tls, redirects_to_https: site.redirect_to_https.unwrap_or(has_tls), paths, services })
    }

    #[inline]
    pub(super) fn call(&self, request: Request<'_>) -> Reply {
        let route = route_for(&self.paths, request.path()).unwrap_or(self.services.len() - 1);
        self.services[route].call(request)
    }
}

/// The index of the most specific route for a path.
#[inline]
fn route_for(paths: &PathTree<usize>, path: &str) -> Option<usize> {
    let mut found = None;
    paths.walk(path.split('/').skip(1).map(|name| Cow::from(percent_decode_str(name))), |&index| found = Some(index));
    found
}

/// A route that nothing answers has one use: to guard the routes inside it.
fn check_is_answered(site: &config::Site, enclosing: &[usize]) -> Result<()> {
    let mut routes = enclosing.iter().rev().map(|&index| &site.route[index]).peekable();
    if routes.peek().is_some_and(|route| route.only_guards()) || routes.any(Route::has_action) {
        return Ok(());
    }
    let cure = "add `files`, `proxy`, `redirect` or `respond`; headers for all routes go below [[site]]";
    Err(Problem::new(format!("nothing answers this route's requests; {cure}")))
}

fn check_redirect(route: &Route, index: usize, paths: &PathTree<usize>) -> Result<()> {
    let target = route.redirect.as_ref().and_then(|redirect| redirect.to.split(['?', '#']).next());
    if target.is_some_and(|path| path.starts_with('/') && route_for(paths, path) == Some(index)) {
        return Err(Problem::new(
            "it leads back to this route for ever; add `exact = true`, or a route for the target",
        ));
    }
    Ok(())
}

impl<'c> Parts<'c> {
    fn compile(site: &'c config::Site, compiler: &mut Compiler<'_>) -> Result<Self> {
        let (mut actions, mut guards, mut spellings) = (Vec::new(), Vec::new(), None::<Spellings>);
        let finds_html = site.route.iter().any(|route| route.html_extension);
        for (index, route) in site.route.iter().enumerate() {
            actions.push(Action::compile(route, compiler).at(index).at("route")?);
            let own = OwnGuards::compile(site, route, compiler).at(index).at("route")?;
            if let Some(listed) = Some(own.for_other_spellings()).filter(|listed| !listed.is_empty()) {
                spellings.get_or_insert_default().add(index, route, listed, finds_html);
            }
            guards.push(own);
        }
        let error_pages = ErrorPages::compile(site, compiler.config).at("error_pages")?;
        Ok(Self { site, actions, guards, spellings: spellings.map(Arc::new), error_pages })
    }

    /// The service of the last of the `enclosing` routes, which go from the outside in. With none, it answers 404.
    fn service(&self, enclosing: Vec<usize>) -> Result<Box<dyn Service>> {
        // A route with no action of its own takes that of the nearest one around it, with its headers and CORS.
        let answering = enclosing.iter().rposition(|&index| self.site.route[index].has_action());
        let routes: Vec<_> = enclosing[answering.unwrap_or(0)..].iter().map(|&index| &self.site.route[index]).collect();
        let action = answering.and_then(|place| self.actions[enclosing[place]].clone()).unwrap_or_default();

        // The layers go from the outside in, so that a refusal gets its error page, CORS and headers.
        let mut layers = None::<Router>;
        if let Some(headers) = ResponseHeaders::new(self.site, &routes) {
            layers = Some(layers.unwrap_or_default().layer(headers));
        }
        if let Some(Switch(Some(settings))) = routes.iter().rev().find_map(|route| route.cors.as_ref()) {
            layers = Some(layers.unwrap_or_default().layer(cors::compile(settings).at("cors")?));
        }
        if let Some(pages) = self.error_pages.clone() {
            layers = Some(layers.unwrap_or_default().layer(pages));
        }
        if let Some(spellings) = self.spellings.clone() {
            let guards = OwnGuards::inherited(enclosing.iter().map(|&index| &self.guards[index]));
            let depth = routes.last().map_or(0, |route| if route.exact { usize::MAX } else { route.path.names.len() });
            layers = Some(layers.unwrap_or_default().layer(Guards { guards, enclosing, spellings, depth }));
        }
        if let Some(headers) = RequestHeaders::new(&routes).at("request_headers")? {
            layers = Some(layers.unwrap_or_default().layer(headers));
        }
        Ok(action.into_service(layers))
    }
}
