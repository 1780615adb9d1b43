//! Which of several routes and mounts gets a request, and which paths a router refuses.

use std::cell::Cell;

use eddyline_http::testing::TestClient;
use eddyline_http::{IntoReply, Method, Next, Reply, Request, Router, StatusCode};
use proptest::prelude::*;

use crate::support::summary;

fn named(name: &'static str) -> impl Fn(Request<'_>) -> Reply + Send + Sync {
    move |request| format!("{name} {}", request.relative_path()).into_reply()
}

fn show_pattern(request: Request<'_>, next: Next<'_>) -> Reply {
    let pattern = next.pattern(&request).unwrap_or_else(|| "none".to_owned());
    next.call(request).map(|response| response.with_header("pattern", pattern))
}

#[test]
fn the_most_specific_of_routes_and_mounts_wins() {
    let client = TestClient::new(
        Router::new()
            .get("/{*path}", |_| "rest")
            .get("/{a}", |_| "parameter")
            .get("/{a}/b", |_| "parameter, b")
            .get("/page-{n}.html", |request| request.param::<String>("n"))
            .mount("/api", named("api"))
            .get("/api/{id}/x", |_| "route in api")
            .mount("/", named("root")),
    );
    for (target, answer) in [
        ("/api/b", "api /b"),
        ("/api", "api"),
        ("/api/1/x", "route in api"),
        ("/api/1/y", "api /1/y"),
        ("/apis", "parameter"),
        ("/page-7.html", "7"),
        ("/page-.html", "parameter"),
        ("/a/b", "parameter, b"),
        ("/a/c", "rest"),
        ("/", "root /"),
    ] {
        assert_eq!(client.get(target).wait().text().trim_end(), answer, "{target}");
    }
}

#[test]
fn a_route_for_another_method_hides_nothing() {
    let private = Router::new().post("/items", |_| "created");
    let client = TestClient::new(
        Router::new()
            .get("/api/items", |_| "list")
            .get("/api/health", |_| "up")
            .mount("/api", private)
            .get("/users/me", |_| "me")
            .delete("/users/{name}", |request| request.param::<String>("name"))
            .get("/exact", |_| "got")
            .on_any("/exact", named("any")),
    );
    assert_eq!(summary(client.post("/api/items")), "200 created");
    assert_eq!(summary(client.delete("/users/me")), "200 me");
    assert_eq!([summary(client.get("/exact")), summary(client.put("/exact"))], ["200 got", "200 any /exact"]);
    assert_eq!(summary(client.put("/exact/below")), "404 Not Found");
    for (target, allowed) in [
        ("/api/items", "GET, HEAD, OPTIONS, POST"),
        ("/api/health", "GET, HEAD, OPTIONS"),
        ("/users/me", "DELETE, GET, HEAD, OPTIONS"),
    ] {
        for (method, status) in [(Method::PUT, 405), (Method::OPTIONS, 204)] {
            let response = client.request(method, target).wait();
            assert_eq!((response.status.as_u16(), response.header("allow")), (status, Some(allowed)), "{target}");
        }
    }
}

#[test]
fn a_mounts_prefix_may_have_parameters() {
    let show = |request: &Request| {
        Ok::<_, eddyline_http::Error>(request.param::<String>("org")? + &request.param::<String>("id")?)
    };
    let projects = Router::new().get("/{id}", show).get("/", show);
    let orgs = Router::new().mount("/projects", projects).mount("/files", named("files"));
    let client = TestClient::new(Router::new().mount("/{id}/orgs/{org}", orgs).mount("/t/{tenant}", named("t")));
    assert_eq!(summary(client.get("/1/orgs/a%20b/projects/2")), "200 a b2");
    assert_eq!(summary(client.get("/1/orgs/a/projects")), "200 a1");
    assert_eq!(summary(client.get("/1/orgs/%40/files/x")), "200 files /x");
    // A service that drops `;` would read this as a path of the tenant `b`.
    assert_eq!(client.get("/t/a/..;/b/x").wait().status, 400);
}

#[test]
fn merged_middleware_and_state_cover_only_their_own_routes() {
    let guarded = Router::new()
        .state("secret")
        .middleware(|request, next| match request.param::<u8>("id") {
            Ok(1) => next.call(request),
            _ => StatusCode::FORBIDDEN.into_reply(),
        })
        .delete("/notes/{id}", |request| *request.state::<&str>())
        .mount("/files/{id}", named("files"));
    let open = Router::new().get("/notes/{id}", |request| *request.state::<&str>());
    let client = TestClient::new(Router::new().state("public").merge(open).merge(guarded));
    assert_eq!(summary(client.get("/notes/2")), "200 public");
    assert_eq!([summary(client.delete("/notes/1")), summary(client.delete("/notes/2"))], ["200 secret", "403"]);
    assert_eq!([summary(client.get("/files/1/a")), summary(client.get("/files/2/a"))], ["200 files /a", "403"]);
    assert_eq!(summary(client.get("/unknown")), "404 Not Found");
}

#[test]
fn middleware_sees_the_whole_pattern_from_any_depth() {
    for depth in 0..3 {
        let at = |level, router: Router| if level == depth { router.middleware(show_pattern) } else { router };
        let users = at(2, Router::new()).get("/", |_| ()).get("/{id}", |_| ()).mount("/{id}/files", named("files"));
        let org = at(1, Router::new()).merge(Router::new().state(()).mount("/users", users));
        let client = TestClient::new(at(0, Router::new()).mount("/orgs/{org}", org));
        for (target, pattern) in [
            ("/orgs/a/users", "/orgs/{org}/users"),
            ("/orgs/a/users/%37", "/orgs/{org}/users/{id}"),
            ("/orgs/a/users/7/files/x/y", "/orgs/{org}/users/{id}/files"),
            ("/orgs/a/users/7/unknown", "none"),
        ] {
            assert_eq!(client.get(target).wait().header("pattern"), Some(pattern), "{target} at depth {depth}");
        }
    }
}

#[test]
fn a_path_that_cannot_work_is_an_error_that_names_the_cure() {
    for (path, cure) in [
        ("/users/:id", "write `{id}` for a parameter, or `%3A` for a `:`"),
        ("/users/<id>", "write `{id}`"),
        ("/files/*path", "write `{*path}`"),
        ("/files/*", "write `{*rest}`"),
        ("/users/{id:[0-9]+}", "a parameter is only a name"),
        ("/users/{}", "a parameter is only a name"),
        ("/users/{id", "at most one `{name}`"),
        ("/{a}-{b}", "at most one `{name}`"),
        ("/{a}/{a}", "two parameters called `a`"),
        ("/{*a}/b", "must end with `{*a}`"),
        ("/search?q={q}", "`Request::query`"),
        ("users", "must start with a slash"),
        ("/taken/{other}", "`GET /taken/{id}` has two handlers"),
    ] {
        let built = Router::try_build(|router| router.get("/taken/{id}", |_| ()).get(path, |_| ()).get("bad", |_| ()));
        let error = built.unwrap_err().to_string();
        assert!(error.contains(cure), "{path}: {error}");
    }
    let twice =
        Router::try_build(|router| router.mount("/a", named("a")).merge(Router::new().mount("/a/", named("b"))));
    assert_eq!(twice.unwrap_err().to_string(), "two services are mounted at `/a/`");

    let literal = Router::try_build(|router| router.get("/%3Aid", |_| "colon").get("/items:batch", |_| "verb"));
    let client = TestClient::new(literal.unwrap());
    assert_eq!([summary(client.get("/:id")), summary(client.get("/items:batch"))], ["200 colon", "200 verb"]);
}

#[test]
fn each_loop_has_its_own_local_state() {
    let router = Router::new().local_state(|| Cell::new(0)).get_async("/", async |request| {
        let count = request.local_state::<Cell<i32>>();
        count.replace(count.get() + 1).to_string()
    });
    let (first, second) = (TestClient::new(router.clone()), TestClient::new(router));
    assert_eq!([&first, &first, &second].map(|client| summary(client.get("/"))), ["200 0", "200 1", "200 0"]);
}

/// The rank of each segment if the pattern matches, so that the greatest list is the most specific.
fn ranks(pattern: &[&str], path: &[&str]) -> Option<Vec<u8>> {
    let (rank, is_last) = match (pattern.first(), path.first()) {
        (Some(&"mount"), _) => (0, true),
        (Some(&"rest"), Some(_)) => (1, true),
        (Some(&"parameter"), Some(_)) => (2, false),
        (wanted, found) if wanted == found => (3, found.is_none()),
        _ => return None,
    };
    let rest = if is_last { Vec::new() } else { ranks(&pattern[1..], &path[1..])? };
    Some([vec![rank], rest].concat())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn the_router_agrees_with_ranking_every_pattern(
        routes in prop::collection::vec(
            (prop::collection::vec(prop::sample::select(&["a", "b", "parameter"][..]), 0..3),
             prop::sample::select(&["a", "parameter", "rest", "mount"][..]), any::<bool>()),
            1..12,
        ),
        path in prop::collection::vec(prop::sample::select(&["a", "b", "c"][..]), 1..4),
    ) {
        let (mut router, mut best) = (Router::new(), None);
        for (index, (start, last, is_get)) in routes.into_iter().enumerate() {
            let pattern = [start, vec![last]].concat();
            let text: String = pattern.iter().enumerate().map(|(at, &segment)| match segment {
                "parameter" => format!("/{{p{at}}}"),
                "rest" => "/{*rest}".to_owned(),
                "mount" => "/".to_owned(),
                literal => format!("/{literal}"),
            }).collect();
            let one = match last {
                "mount" => Router::new().mount(&text, move |_: Request<'_>| index.to_string().into_reply()),
                _ => Router::new().on(if is_get { Method::GET } else { Method::PUT }, &text, move |_| index.to_string()),
            };
            let Ok(grown) = Router::try_build(|empty| empty.merge(router.clone()).merge(one)) else { continue };
            router = grown;
            best = best.max(ranks(&pattern, &path).filter(|_| is_get || last == "mount").map(|ranks| (ranks, index)));
        }
        let answer = crate::router::get(&router, &format!("/{}", path.join("/")));
        prop_assert_eq!(answer.strip_prefix("200 ").map(str::to_owned), best.map(|(_, index)| index.to_string()));
    }
}
