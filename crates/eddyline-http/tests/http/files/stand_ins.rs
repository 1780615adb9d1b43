//! What answers a path that names no file: an index, a page with an extension, an application or another service.

use eddyline_http::testing::TestClient;
use eddyline_http::{IntoReply, Reply, Request, Result, Router, StatusCode};

use super::{NOT_FOUND, Site, Visitor, serve};
use crate::sockets::{half_closed_exchange, on_each_driver};
use crate::support::{post, responses};

#[test]
fn a_directory_gets_its_slash_and_then_its_index() {
    let site = Site::with(&[("index.html", "home"), ("docs/index.htm", "docs"), ("bare/a.txt", "a")]);
    ["\\b", "javascript:x", "docs/deep"].iter().for_each(|name| site.write(&format!("{name}/index.html"), ""));
    site.serve(|visitor| {
        assert_eq!([visitor.see("/", &[]), visitor.see("/docs/?x", &[])], ["200 home", "200 docs"]);
        for (target, location) in [
            ("/docs?a=1", "./docs/?a=1"),
            ("//docs", "./docs/"),
            ("/docs/deep", "./deep/"),
            ("/\\b", "./%5Cb/"),
            ("/javascript:x", "./javascript:x/"),
        ] {
            assert_eq!(visitor.field(target, &[], "location"), location);
        }
        assert_eq!(["/bare", "/bare/", "/bare/a.txt/"].map(|target| visitor.see(target, &[])), [NOT_FOUND; 3]);
    });
    on_each_driver(
        || Router::new().mount("/static", site.files().listing(true)),
        |address| {
            assert_eq!(Visitor(address).field("/static", &[], "location"), "./static/");
            assert_eq!(Visitor(address).field("/static/bare", &[], "location"), "./bare/");
            assert_eq!(Visitor(address).see("/static/bare/a.txt", &[]), "200 a");
        },
    );
}

#[test]
fn a_page_is_found_without_its_extension_after_a_file_and_before_a_directory() {
    let pages = ["about.html", "v1.2.html", "blog.html", "blog/index.html", "plain", "plain.html", "../www.html"];
    let site = Site::with(&pages.map(|name| (name, name)));
    on_each_driver(
        || Router::new().mount("/site", site.files().html_extension(true)),
        |address| {
            let see = |path| Visitor(address).see(&format!("/site{path}"), &[]);
            let expected = ["200 about.html", "200 v1.2.html", "200 blog.html", "200 blog/index.html", "200 plain"];
            assert_eq!(["/about", "/v1.2", "/blog", "/blog/", "/plain"].map(see), expected);
            assert_eq!(["/about/", ""].map(see), [NOT_FOUND; 2]);
            assert_eq!(Visitor(address).field("/site/about", &[], "content-type"), "text/html; charset=utf-8");
        },
    );
    site.serve(|visitor| assert_eq!(visitor.see("/about", &[]), NOT_FOUND));
}

#[test]
fn a_single_page_stands_in_for_pages_but_not_for_assets() {
    let site = Site::with(&[("index.html", "app"), ("app.js", "code"), (".git/HEAD", "key"), ("users/a.png", "")]);
    assert!(site.files().has_index());
    serve(&site.files().single_page(true), |visitor| {
        assert_eq!(["/users/7", "/users", "/view/a%2Fb"].map(|target| visitor.see(target, &[])), ["200 app"; 3]);
        for target in ["/users/a.b", "/tags/.net", "/.git/HEAD"] {
            assert_eq!(visitor.see(target, &["Accept: text/html,*/*;q=0.8"]), "200 app");
            assert_eq!(visitor.see(target, &["Accept: */*"]), NOT_FOUND);
        }
        assert_eq!(visitor.see("/app.js", &["Accept: text/html"]), "200 code");
    });
    let empty = Site::with(&[]);
    assert!(!empty.files().has_index());
    serve(&empty.files().single_page(true).listing(true), |visitor| assert_eq!(visitor.see("/a", &[]), NOT_FOUND));
}

#[test]
fn another_service_gets_whatever_no_file_answers() {
    fn application(request: Request<'_>) -> Reply {
        let request = request.buffered();
        Reply::later(async {
            let request = request.await?;
            let body = String::from_utf8_lossy(request.body());
            Result::<_>::Ok(format!("{} {} {body}", request.method(), request.target_as_sent()))
        })
    }
    let site = Site::with(&[("a.txt", "file"), ("bare/b", ""), (".env", "key")]);
    serve(&site.files().otherwise(application), |visitor| {
        assert_eq!(visitor.see("/a.txt", &[]), "200 file");
        for target in ["/", "/gone.js?a=1", "/bare", "/bare/", "/.env", "/a%2Fb//c", "/a.txt/edit"] {
            assert_eq!(visitor.see(target, &[]), format!("200 GET {target}"));
        }
        assert_eq!(visitor.see("/a.txt", &["Upgrade: websocket"]), "200 GET /a.txt");
        let request = post("/a.txt", "Content-Length: 4") + "form";
        assert_eq!(responses(&half_closed_exchange(visitor.0, request.as_bytes()))[0].2, b"POST /a.txt form");
    });
}

#[test]
fn a_page_for_another_response_has_no_validators_and_no_stand_in() {
    let site = Site::with(&[("404.html", "lost"), ("index.html", "app")]);
    let files = site.files().single_page(true).otherwise(|_: Request<'_>| StatusCode::GONE.into_reply());
    let client = TestClient::new(move |request: Request<'_>| files.page(request.path()));
    let page = client.get("/404.html").header("range", "bytes=0-1").wait();
    assert_eq!((page.text(), page.header("etag")), ("lost", None));
    assert_eq!(page.header("content-type"), Some("text/html; charset=utf-8"));
    assert_eq!(client.get("/missing").wait().status, 404);
}
