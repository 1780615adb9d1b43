//! The header fields that sites and routes set on responses and requests.

use std::sync::Arc;

use eddyline_http::{Author, Headers, Middleware, Next, Reply, Request, Response};

use crate::config::{Field, Fields, Problem, Result, Route, Site};

pub(super) struct ResponseHeaders(Arc<[Rule]>);

struct Rule {
    field: Field,
    scope: Scope,
}

/// Which responses a field goes on.
///
/// A long life that is meant for files must not make caches keep an error, or a page that a back end made for one user.
/// So `Cache-Control` and `Expires` have narrower scopes than other fields.
#[derive(Clone, Copy)]
enum Scope {
    All,
    /// All but those whose back end has set the field, since it knows them best.
    UnlessFromBackEnd,
    Successes,
    OwnContent,
}

impl ResponseHeaders {
    /// `routes` go from the outside in. Returns `None` if nobody names a field.
    pub(super) fn new(site: &Site, routes: &[&Route]) -> Option<Self> {
        let has_files = routes.iter().any(|route| route.files.is_some());
        let of_routes = routes.iter().flat_map(|route| &route.headers.0).map(|field| (field, true));
        let mut rules: Vec<Rule> = Vec::new();
        for (field, is_of_route) in site.headers.0.iter().map(|field| (field, false)).chain(of_routes) {
            let is_about_caching =
                field.name.ends_with("cache-control") || matches!(&*field.name, "expires" | "surrogate-control");
            let scope = match (is_about_caching, is_of_route) {
                _ if field.values.is_empty() => Scope::All,
                (true, true) if !has_files => Scope::Successes,
                (true, _) => Scope::OwnContent,
                (false, true) => Scope::All,
                (false, false) => Scope::UnlessFromBackEnd,
            };
            rules.retain(|rule| rule.field.name != field.name);
            rules.push(Rule { field: field.clone(), scope });
        }
        (!rules.is_empty()).then(|| Self(rules.into()))
    }
}

impl Middleware for ResponseHeaders {
    fn call(&self, request: Request<'_>, next: Next<'_>) -> Reply {
        let rules = self.0.clone();
        next.call(request).map(move |mut response| {
            rules.iter().for_each(|rule| rule.apply(&mut response));
            response
        })
    }
}

impl Rule {
    fn apply(&self, response: &mut Response) {
        let (name, is_relayed) = (&self.field.name, response.author() == Author::BackEnd);
        let applies = match self.scope {
            Scope::All => true,
            Scope::UnlessFromBackEnd => !is_relayed || !response.headers.contains(name),
            Scope::Successes => response.status.as_u16() < 400,
            Scope::OwnContent => !is_relayed && matches!(response.status.as_u16(), 200 | 206 | 304),
        };
        // An error's text may quote the client, and is not the content that these fields describe.
        let would_mislabel = response.author() == Author::Error
            && matches!(&**name, "content-type" | "content-encoding" | "content-disposition");
        if applies && !would_mislabel {
            // These two are lists, to which the server or a back end may have added what it depends on.
            if self.field.values.is_empty() || !matches!(&**name, "vary" | "set-cookie") {
                response.headers.remove(name);
            }
            append(&self.field, &mut response.headers);
        }
    }
}

pub(super) struct RequestHeaders(Fields);

impl RequestHeaders {
    /// `routes` go from the outside in. Returns `None` if none of them names a field.
    pub(super) fn new(routes: &[&Route]) -> Result<Option<Self>> {
        let fields: Vec<_> = routes.iter().flat_map(|route| route.request_headers.0.clone()).collect();
        for Field { name, values } in &fields {
            let cure = if matches!(&**name, "forwarded" | "x-real-ip") || name.starts_with("x-forwarded-") {
                "the back end gets X-Forwarded-For, -Host and -Proto anyway; remove it"
            } else if values.iter().any(|value| value.starts_with('$')) {
                "there are no variables, and the client's own fields are passed on anyway; remove it"
            } else {
                continue;
            };
            return Err(Problem::new(format!("{name} cannot be set so: {cure}")));
        }
        Ok((!fields.is_empty()).then_some(Self(Fields(fields))))
    }
}

impl Middleware for RequestHeaders {
    fn call(&self, mut request: Request<'_>, next: Next<'_>) -> Reply {
        // CGI and its heirs read an underscore as a dash, so a client could bring its own value under such a name.
        let fold = |byte: u8| if byte == b'_' { b'-' } else { byte.to_ascii_lowercase() };
        for field in &self.0.0 {
            request.headers_mut().retain(|name, _| name.bytes().map(fold).ne(field.name.bytes().map(fold)));
            append(field, request.headers_mut());
            keep_across_proxy(&field.name, request.headers_mut());
        }
        next.call(request)
    }
}

/// A proxy drops the fields that `Connection` names, which would let a client remove one that the site file sets.
fn keep_across_proxy(name: &str, headers: &mut Headers<'_>) {
    if headers.lists("connection", name) {
        let others = Vec::from_iter(headers.list("connection").filter(|other| !other.eq_ignore_ascii_case(name)));
        headers.insert("connection", others.join(", ")).expect("the items come from a valid field");
    }
}

fn append(field: &Field, headers: &mut Headers<'_>) {
    for value in &field.values {
        headers.append(&field.name, value).expect("the field was checked when it was read");
    }
}
