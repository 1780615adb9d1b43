//! One router's routes and mounts, and the choice among them.

use http::{Method, StatusCode};

use super::endpoint::Endpoint;
use super::pattern::{Pattern, RouteError};
use super::trie::{Node, Slot};
use crate::{Error, IntoReply, Reply, Request, Response, target};

#[derive(Clone, Default)]
pub(super) struct Table {
    pub(super) routes: Vec<Route>,
    trie: Node,
    /// The paths without parameters, sorted, at the index of their length. They are found faster than by the trie.
    literals: Vec<Vec<(String, Handlers)>>,
}

type Handlers = Vec<(Method, Endpoint)>;

#[derive(Clone)]
pub(super) struct Route {
    pub(super) pattern: Pattern,
    /// `None` takes every method.
    pub(super) method: Option<Method>,
    pub(super) endpoint: Endpoint,
}

/// Attached to a request that has passed a mount with parameters, whose pattern the path no longer shows.
#[derive(Clone)]
struct MountPattern {
    text: String,
    /// How much of the path it stands for.
    path_len: usize,
}

impl Table {
    pub(super) fn add(&mut self, route: Route) -> Result<(), RouteError> {
        let slot = self.trie.slot(&route.pattern);
        if let Some(other) = slot.iter().map(|&index| &self.routes[index]).find(|other| other.method == route.method) {
            let path = &other.pattern.text;
            return Err(RouteError(match &route.method {
                Some(method) => format!("`{method} {path}` has two handlers"),
                None if route.pattern.is_mount => format!("two services are mounted at `{path}/`"),
                None => format!("two services take every method at `{path}`"),
            }));
        }
        slot.push(self.routes.len());
        if let Some((key, method)) = route.pattern.literal_key().zip(route.method.clone()) {
            self.literals.resize_with(self.literals.len().max(key.len() + 1), Vec::new);
            let paths = &mut self.literals[key.len()];
            let place = paths.binary_search_by(|(other, _)| other.cmp(&key)).unwrap_or_else(|place| {
                paths.insert(place, (key, Vec::new()));
                place
            });
            paths[place].1.push((method, route.endpoint.clone()));
        }
        self.routes.push(route);
        Ok(())
    }

    #[inline(always)]
    pub(super) fn call(&self, request: Request<'_>) -> Reply {
        // A literal path is the commonest case. It is handled here because passing the request on would copy it.
        match self.find_literal(&request) {
            Some(Endpoint::Plain(handler)) if request.is_buffered() => handler(&request),
            Some(endpoint) => endpoint.call(request),
            None => self.search(request),
        }
    }

    /// The pattern of the route that takes the request, with the prefixes of all mounts on the way to it.
    pub(super) fn pattern(&self, request: &Request<'_>) -> Option<String> {
        let mut pattern = mount_pattern(request);
        self.append_pattern(&key(request.relative_path()), request.method(), &mut pattern)?;
        Some(if pattern.is_empty() { "/".to_owned() } else { pattern })
    }

    fn append_pattern(&self, key: &str, method: &Method, pattern: &mut String) -> Option<()> {
        let route = &self.routes[self.locate(key, method).0?];
        if let Endpoint::Merged(router) = &route.endpoint {
            return router.table().append_pattern(key, method, pattern);
        }
        if route.pattern.text != "/" {
            pattern.push_str(&route.pattern.text);
        }
        let Endpoint::Mounted(router) = &route.endpoint else { return Some(()) };
        router.table().append_pattern(or_root(route.pattern.split_at_prefix(key).1), method, pattern)
    }

    #[inline(always)]
    fn find_literal(&self, request: &Request<'_>) -> Option<&Endpoint> {
        let path = &request.target.text.as_bytes()[request.mount_len..request.target.path_len];
        let candidates = self.literals.get(path.len())?;
        let place = candidates.binary_search_by(|(other, _)| other.as_bytes().cmp(path)).ok()?;
        candidates[place].1.iter().find(|(method, _)| method == request.method()).map(|(_, endpoint)| endpoint)
    }

    #[inline(never)]
    fn search(&self, mut request: Request<'_>) -> Reply {
        let path = &request.target.text[request.mount_len..request.target.path_len];
        let key = key(path);
        let (Some(index), has_other_methods) = self.locate(&key, request.method()) else {
            let key = key.into_owned();
            return self.refuse(&key, request);
        };
        let Route { pattern, endpoint, .. } = &self.routes[index];
        if pattern.passes_rest_on() && self.is_ambiguous(&key, request.method(), index) {
            return Error::bad_request("an escaped slash, a backslash or a semicolon makes the path ambiguous")
                .into_reply();
        }
        if pattern.is_mount
            && has_other_methods
            && let Some(merged) = self.preflight_endpoint(&key, &request)
        {
            return merged.call(request);
        }
        pattern.capture(&key, &mut request.params);
        if !pattern.is_mount {
            return endpoint.call(request);
        }

        let other_methods = has_other_methods.then(|| self.methods(&key));
        if let (Some(methods), Endpoint::Mounted(router)) = (&other_methods, endpoint)
            && !router.table().has_path(or_root(pattern.split_at_prefix(&key).1))
        {
            return list_methods(methods, request.method()).into_reply();
        }
        if !matches!(endpoint, Endpoint::Merged(_)) {
            let path_len = request.mount_len + pattern.split_at_prefix(path).0.len();
            if pattern.has_parameters() {
                let text = mount_pattern(&request) + &pattern.text;
                request.extensions.insert(MountPattern { text, path_len });
            }
            request.mount_len = path_len;
        }
        match other_methods {
            None => endpoint.call(request),
            Some(methods) => endpoint.call(request).map(move |response| {
                if response.headers.contains("allow") { allow_too(response, &methods) } else { response }
            }),
        }
    }

    /// The most specific route for the method, and whether a more specific one has only other methods.
    #[inline]
    fn locate(&self, key: &str, method: &Method) -> (Option<usize>, bool) {
        let mut has_other_methods = false;
        let found = self.find(key, |slot| {
            let with =
                |method: Option<&Method>| slot.iter().copied().find(|&at| self.routes[at].method.as_ref() == method);
            let for_head = || if method == Method::HEAD { with(Some(&Method::GET)) } else { None };
            let found = with(Some(method)).or_else(for_head).or_else(|| with(None));
            has_other_methods |= found.is_none() && !slot.is_empty();
            found
        });
        (found, has_other_methods)
    }

    #[inline]
    fn find<T>(&self, key: &str, mut accept: impl FnMut(&Slot) -> Option<T>) -> Option<T> {
        self.trie.find(Some(key.strip_prefix('/')?), &mut accept)
    }

    fn has_path(&self, key: &str) -> bool {
        self.find(key, |slot| slot.first().copied()).is_some()
    }

    /// The methods that routes name for this path.
    fn methods(&self, key: &str) -> Vec<Method> {
        let mut methods = Vec::new();
        self.find(key, |slot| {
            methods.extend(slot.iter().filter_map(|&index| self.routes[index].method.clone()));
            None::<()>
        });
        methods
    }

    /// A service that gets the rest of a path may read `%2F`, `%5C` or `;` more loosely than the router does. If that
    /// reading belongs to another route, or to other parameters of a mount, the request would get past their guards.
    fn is_ambiguous(&self, key: &str, method: &Method, index: usize) -> bool {
        let pattern = &self.routes[index].pattern;
        target::loose_reading(key).is_some_and(|loose| {
            self.locate(&loose, method).0 != Some(index)
                || (pattern.is_mount && pattern.split_at_prefix(&loose).0 != pattern.split_at_prefix(key).0)
        })
    }

    /// A CORS preflight asks about another method, and that method's middleware has to answer it.
    fn preflight_endpoint(&self, key: &str, request: &Request<'_>) -> Option<&Endpoint> {
        if request.method() != Method::OPTIONS {
            return None;
        }
        let asked = request.header("access-control-request-method")?.parse().ok()?;
        let endpoint = &self.routes[self.locate(key, &asked).0?].endpoint;
        matches!(endpoint, Endpoint::Merged(_)).then_some(endpoint)
    }

    #[cold]
    fn refuse(&self, key: &str, request: Request<'_>) -> Reply {
        if let Some(merged) = self.preflight_endpoint(key, &request) {
            return merged.call(request);
        }
        match self.methods(key).as_slice() {
            [] => Error::from(StatusCode::NOT_FOUND).into_reply(),
            methods => list_methods(methods, request.method()).into_reply(),
        }
    }
}

fn key(path: &str) -> std::borrow::Cow<'_, str> {
    target::key(or_root(path))
}

fn or_root(path: &str) -> &str {
    if path.is_empty() { "/" } else { path }
}

/// The prefixes of the mounts that the request has passed.
fn mount_pattern(request: &Request<'_>) -> String {
    // A request that has been through another framework keeps its extensions, and is routed from the start again.
    let known = request.extensions.get::<MountPattern>().filter(|known| known.path_len <= request.mount_len);
    let (text, path_len) = known.map_or(("", 0), |known| (known.text.as_str(), known.path_len));
    text.to_owned() + &target::key(&request.path()[path_len..request.mount_len])
}

fn list_methods(methods: &[Method], asked: &Method) -> Response {
    let response =
        if asked == Method::OPTIONS { ().into() } else { Error::from(StatusCode::METHOD_NOT_ALLOWED).into() };
    allow_too(response, methods)
}

fn allow_too(response: Response, methods: &[Method]) -> Response {
    let mut allowed: Vec<_> = methods.iter().map(Method::as_str).chain(response.headers.list("allow")).collect();
    allowed.extend(allowed.contains(&"GET").then_some("HEAD"));
    allowed.push("OPTIONS");
    allowed.sort_unstable();
    allowed.dedup();
    let allowed = allowed.join(", ");
    response.with_header("allow", allowed)
}
