//! Which route answers, and what it adds to the answer.

use crate::harness::*;

on_both_drivers! {
    fn the_most_specific_route_answers_whatever_the_order(backend) {
        let (folder, (_app, app)) = (Folder::new(), back_end(backend));
        folder.write("www/robots.txt", "robots");
        folder.write("dist/app.js", "script");
        let server = folder.serve_site(backend, &format!(r#"route = [
            {{ path = "/", proxy = "{app}" }},
            {{ path = "/", exact = true, respond = "front" }},
            {{ path = "/assets/", files = "dist" }},
            {{ path = "/assets/live", proxy = "{app}/v2" }},
            {{ path = "/robots.txt", exact = true, files = "www" }},
            {{ path = "/health", exact = true, proxy = "{app}/status" }},
            {{ path = "/tea/", exact = true, respond = {{ status = 201, body = "brewed" }} }},
            {{ path = "/cafe\u0301 & co+", respond = "open" }},
        ]"#));
        for (target, status, body) in [
            ("/", 200, "front"),
            ("/page?a=1", 200, "app /page?a=1"),
            ("/assets/app.js", 200, "script"),
            ("/%61ssets//./app.js", 200, "script"),
            ("/assets2", 200, "app /assets2"),
            ("/assets/live/x", 200, "app /v2/x"),
            ("/robots.txt", 200, "robots"),
            ("/robots.txt/x", 200, "app /robots.txt/x"),
            ("/health?full", 200, "app /status?full"),
            ("/tea/", 201, "brewed"),
            ("/tea", 200, "app /tea"),
            ("/caf%C3%A9%20&%20co%2B/menu", 200, "open"),
        ] {
            assert_eq!(server.get(target).summary(), (status, body), "{target}");
        }
    }

    fn files_come_first_and_the_back_end_otherwise(backend) {
        let (folder, (_app, app)) = (Folder::new(), back_end(backend));
        folder.write("www/about.html", "about");
        let server = folder.serve_site(backend, &format!(r#"[[site.route]]
            files = "www"
            html_extension = true
            proxy = "{app}"
            headers = {{ cache-control = "max-age=60" }}"#));
        let (file, page) = (server.get("/about"), server.get("/account"));
        assert_eq!((file.summary(), file.headers.get("cache-control")), ((200, "about"), Some("max-age=60")));
        assert_eq!((page.summary(), page.headers.get("cache-control")), ((200, "app /account"), None));
        assert_eq!(server.connect().ask("POST /about", &[], "!").body, "app /about!");
    }

    fn a_redirect_keeps_the_rest_of_the_path_and_stays_on_its_host(backend) {
        let server = Folder::new().serve_site(backend, r#"route = [
            { path = "/", redirect = "https://example.org" },
            { path = "/old", redirect = { to = "/", status = 301 } },
            { path = "/blog", redirect = { to = "/news/?from=blog", keep_path = false, status = 302 } },
            { path = "/", exact = true, redirect = "/a b#top" },
        ]"#);
        for (target, status, location) in [
            ("/x/y?z", 308, "https://example.org/x/y?z"),
            ("/old", 301, "/"),
            ("/old//evil.example", 301, "/evil.example"),
            ("/old/\\evil.example", 301, "/%5Cevil.example"),
            ("/blog/post?a", 302, "/news/?from=blog"),
            ("/?q", 308, "/a%20b?q#top"),
        ] {
            assert_eq!(server.get(target).summary(), (status, location), "{target}");
        }
    }

    fn error_pages_replace_only_the_servers_own_errors(backend) {
        let (folder, (_app, app)) = (Folder::new(), back_end(backend));
        folder.write("pages/not found.html", "lost");
        folder.write("pages/4xx.html", "refused");
        folder.write("pages/5xx.html", "down");
        let server = folder.serve_site(backend, &format!(r#"
            error_pages = {{ 404 = "pages/not found.html", 4xx = "pages/4xx.html", 5XX = "pages/5xx.html" }}
            route = [
                {{ path = "/files", files = "www" }},
                {{ path = "/api", proxy = "{app}" }},
                {{ path = "/closed", respond = {{ status = 503 }} }},
                {{ path = "/once", respond = "ok", rate_limit = "1/h" }},
            ]"#));
        for (target, status, body) in [
            ("/files/x", 404, "lost"),
            ("/nowhere", 404, "lost"),
            ("/api/missing", 404, "app /api/missing"),
            ("/closed", 503, "down"),
            ("/once", 200, "ok"),
        ] {
            assert_eq!(server.get(target).summary(), (status, body), "{target}");
        }
        let limited = server.get_with("/once", &["Range: bytes=0-1", "If-None-Match: *"]);
        assert_eq!(limited.summary(), (429, "refused"));
        assert!(limited.headers.contains("retry-after") && limited.headers.get("content-type").unwrap().contains("html"));
        std::fs::remove_file(folder.path("pages/5xx.html")).unwrap();
        assert_eq!(server.get("/closed").summary(), (503, "Service Unavailable\n"));
    }

    fn a_sites_headers_are_defaults_and_a_routes_override(backend) {
        let (folder, (_app, app)) = (Folder::new(), back_end(backend));
        let server = folder.serve_site(backend, &format!(r#"
            headers = {{ X-Powered-By = "site", Cache-Control = "max-age=1", link = ["<a>", "<b>"] }}
            route = [
                {{ path = "/", files = "www", headers = {{ x-route = 1 }} }},
                {{ path = "/index.html", headers = {{ cache-control = "no-store" }} }},
                {{ path = "/api", proxy = "{app}" }},
                {{ path = "/api/hidden", headers = {{ x-powered-by = false }} }},
                {{ path = "/api/cached", headers = {{ x-powered-by = "route", cache-control = "max-age=2" }} }},
            ]"#));
        for (target, expected) in [
            ("/", [Some("site"), Some("max-age=1"), Some("1")]),
            ("/index.html", [Some("site"), Some("no-store"), Some("1")]),
            ("/missing", [Some("site"), None, Some("1")]),
            ("/api", [Some("app"), None, None]),
            ("/api/hidden", [None, None, None]),
            ("/api/cached", [Some("route"), Some("max-age=2"), None]),
            ("/api/cached/missing", [Some("route"), None, None]),
        ] {
            let headers = server.get(target).headers;
            assert_eq!(["x-powered-by", "cache-control", "x-route"].map(|name| headers.get(name)), expected, "{target}");
            assert_eq!(Vec::from_iter(headers.list("link")), ["<a>", "<b>"]);
        }
    }

    fn an_error_is_not_labelled_as_the_routes_content(backend) {
        let headers = "{ content-type = 'text/html', content-disposition = 'attachment', cdn-cache-control = 'max-age=9' }";
        let folder = Folder::new();
        let server = folder.serve_site(backend, &format!("route = {{ files = 'www', headers = {headers} }}"));
        let labels = |target| {
            let headers = server.get(target).headers;
            let values = ["content-type", "content-disposition", "cdn-cache-control"].map(|name| headers.get(name));
            values.into_iter().flatten().collect::<Vec<_>>().join(", ")
        };
        assert_eq!(labels("/"), "text/html, attachment, max-age=9");
        assert_eq!(labels("/missing"), "text/plain; charset=utf-8");
    }

    fn request_headers_replace_what_the_client_sent(backend) {
        let (folder, (_app, app)) = (Folder::new(), back_end(backend));
        let route = format!(r#"proxy = "{app}", request_headers = {{ host = "inner", x-role = "guest", cookie = false }}"#);
        let server = folder.serve_site(backend, &format!("route = {{ {route} }}"));
        let got = server.get_with("/", &["X-Role: admin", "X_Role: admin", "Cookie: a=1"]).headers;
        assert_eq!(["got-host", "got-x_role", "got-cookie"].map(|name| got.get(name)), [Some("inner"), None, None]);
        assert_eq!(Vec::from_iter(got.list("got-x-role")), ["guest"]);
        let got = server.get_with("/", &["Connection: x-hop, X-Role", "X-Hop: 1"]).headers;
        assert_eq!(["got-x-role", "got-x-hop"].map(|name| got.get(name)), [Some("guest"), None]);
    }

    fn a_back_ends_text_is_compressed_unless_that_is_turned_off(backend) {
        let (folder, (_app, app)) = (Folder::new(), back_end(backend));
        let server = folder.serve_site(backend, &format!(r#"route = [
            {{ proxy = "{app}" }},
            {{ path = "/mixed", files = "www", proxy = "{app}" }},
            {{ path = "/plain", proxy = "{app}", compression = false }},
        ]"#));
        for (path, coding) in [("/", Some("gzip")), ("/mixed/x", Some("gzip")), ("/plain", None)] {
            let answer = server.connect().ask(&format!("POST {path}"), &["Accept-Encoding: gzip"], &"text".repeat(500));
            assert_eq!(answer.headers.get("content-encoding"), coding, "{path}");
        }
    }

    fn the_servers_own_files_are_never_served(backend) {
        let folder = Folder::new();
        folder.certify("tls", &["test"]);
        for name in ["users", "access.log.1", "open.txt"] {
            folder.write(name, "");
        }
        let server = folder.serve(backend, r#"
            listen = 0
            listen_tls = 0
            access_log = "access.log"
            [[site]]
            route = { files = "." }
            [[site]]
            hosts = "other"
            tls = { cert = "tls.crt", key = "tls.key" }
            route = { respond = "", basic_auth = "users" }"#);
        for name in ["site.toml", "users", "tls.key", "access.log", "access.log.1"] {
            assert_eq!(server.get(&format!("/{name}")).status, 404, "{name}");
        }
        assert_eq!(server.get("/open.txt").status, 200);
    }
}
