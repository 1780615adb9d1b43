//! Allowed addresses, rate limits, body limits and CORS, and that no spelling of a path gets past a guard.

use crate::harness::*;

on_both_drivers! {
    fn a_guard_covers_the_routes_inside_it_until_one_changes_it(backend) {
        let server = Folder::new().serve(backend, r#"
            listen = 0
            trusted_proxies = "127.0.0.1"
            site.route = [
                { path = "/", respond = "open" },
                { path = "/office", allow = ["192.0.2.0/24", "2001:db8::/32"] },
                { path = "/office/printer", respond = "printer" },
                { path = "/office/lobby", allow = false },
                { path = "/office/safe", allow = "192.0.2.7" },
            ]"#);
        let paths = ["/", "/office", "/office/printer/x", "/office/lobby", "/office/safe"];
        for (client, statuses) in [
            ("198.51.100.1", [200, 403, 403, 200, 403]),
            ("::ffff:192.0.2.1", [200, 200, 200, 200, 403]),
            ("2001:db8::1", [200, 200, 200, 200, 403]),
            ("192.0.2.7", [200; 5]),
        ] {
            let from = format!("X-Forwarded-For: {client}");
            assert_eq!(paths.map(|path| server.get_with(path, &[&from]).status), statuses, "{client}");
        }
    }

    fn no_spelling_of_a_path_reaches_a_back_end_past_a_guard(backend) {
        let (folder, (_app, app)) = (Folder::new(), back_end(backend));
        let server = folder.serve_site(backend, &format!(r#"route = [
            {{ path = "/", proxy = "{app}" }},
            {{ path = "/admin", allow = [] }},
            {{ path = "/admin/public", allow = false }},
            {{ path = "/api/Metrics", exact = true, allow = [] }},
            {{ path = "/secrets", respond = {{ status = 404 }} }},
        ]"#));
        let spellings = r"/admin /admin/ /admin?x //admin /./admin /x/../admin /x/%2e%2E/admin /%61dmin /ADMIN/users
            /%41dmin /%2561dmin /%252561dmin /admin%2Fusers /admin%5cusers /admin\users /%2Fadmin /admin;x/users /admin%3Bx
            /;/admin /x/..;/admin /x/..%2Fadmin /x/%252e%252e/admin /admin. /admin%20 /%20admin /admin%09 /admin%C2%A0
            /admin%A0 /admin%00 /admin#x /admin%23x /admin%3Fx //host/admin /\host/admin http://test/admin /adm%C4%B1n
            /ADMIN/public /admin/public/..;/users /admin/public/%252e%252e/users /admin/publicity
            /api/Metrics /api/metrics /api/Metrics/ /api//Metrics /api;v=%2F1/Metrics /api/Metrics;x
            /secrets /Secrets/x /%C5%BFecrets";
        for target in spellings.split_whitespace() {
            let answer = server.get(target);
            assert!(matches!(answer.status, 400 | 403 | 404) && !answer.body.starts_with("app"), "{target}: {answer:?}");
        }
        // A back end that resolves no dots would take this one for a path below /admin.
        assert_eq!(server.get("/admin/../open").body, "app /open");
        for target in ["/administrator", "/x/admin", "/admin/public/x", "/api/Metrics/x", "/a..b", "/x%2Fy;z", "/admin.js"] {
            assert_eq!(server.get(target).summary(), (200, &*format!("app {target}")));
        }
    }

    fn no_other_path_to_a_guarded_file_gets_past(backend) {
        let folder = Folder::new();
        for name in ["a/index.html", "b/index.html", "c.html", "d.html", "e.txt", "e.txt.gz", "open.html"] {
            folder.write(&format!("www/{name}"), "content");
        }
        let server = folder.serve_site(backend, r#"route = [
            { path = "/", files = "www", html_extension = true },
            { path = "/a/index.html", allow = [] },
            { path = "/b/", exact = true, allow = [] },
            { path = "/c.html", allow = [] },
            { path = "/d", allow = [] },
            { path = "/e.txt", exact = true, allow = [] },
        ]"#);
        for target in ["/a/", "/b/index.html", "/c", "/d.html", "/e.txt.gz", "/e%2Etxt"] {
            assert_eq!(server.get(target).status, 403, "{target}");
        }
        assert_eq!((server.get("/").body, server.get("/open").body), ("home".into(), "content".into()));
    }

    fn each_client_has_one_allowance_for_all_spellings_and_over_reloads(backend) {
        let folder = Folder::new();
        let text = r#"
            listen = 0
            trusted_proxies = "127.0.0.1"
            site.route = [{ respond = "ok" }, { path = "/login", rate_limit = { rate = "1/day", burst = 3 } }]"#;
        let mut server = folder.serve(backend, text);
        let paths = ["/login", "/LOGIN/", "/", "/login/x", "/login", "/Login"];
        assert_eq!(paths.map(|path| server.get(path).status), [200, 200, 200, 200, 429, 429]);
        assert_eq!(server.get_with("/login", &["X-Forwarded-For: 192.0.2.1"]).status, 200);
        server.reload(&folder, text).unwrap();
        assert!(server.get("/login").headers.contains("retry-after"));
    }

    fn a_body_over_the_limit_gets_413_however_it_is_framed(backend) {
        let (folder, (_app, app)) = (Folder::new(), back_end(backend));
        let server = folder.serve_site(backend, &format!(r#"route = [
            {{ proxy = "{app}", max_body = 10 }},
            {{ path = "/upload", max_body = "1 KiB" }},
        ]"#));
        for (path, len, status) in [("/", 10, 200), ("/", 11, 413), ("/upload", 1024, 200), ("/upload", 1025, 413)] {
            let body = "x".repeat(len);
            assert_eq!(server.connect().ask(&format!("POST {path}"), &[], &body).status, status, "{len}");
            let mut peer = server.connect();
            let chunks = format!("1\r\nx\r\n{:x}\r\n{}\r\n0\r\n\r\n", len - 1, &body[1..]);
            peer.send(format!("POST {path} HTTP/1.1\r\nHost: test\r\nTransfer-Encoding: chunked\r\n\r\n{chunks}"));
            assert_eq!(peer.answer().status, status, "{len} in chunks");
        }
        let announced = ["Content-Length: 1000000000", "Expect: 100-continue"];
        assert_eq!(server.connect().ask("POST /upload", &announced, "").status, 413);
    }

    fn a_preflight_needs_no_password_and_a_refusal_can_be_read(backend) {
        let folder = Folder::new();
        folder.write("users", "");
        let server = folder.serve_site(backend, r#"[[site.route]]
            respond = "data"
            basic_auth = "users"
            cors = { origins = "https://App.test/", credentials = true, methods = ["put"], max_age = "1h" }"#);
        let preflight = |origin| server.connect().ask("OPTIONS /", &[origin, "Access-Control-Request-Method: PUT"], "");
        let allowed = preflight("Origin: https://app.test");
        let said = ["allow-origin", "allow-credentials", "allow-methods", "max-age"]
            .map(|name| allowed.headers.get(format!("access-control-{name}")).unwrap());
        assert_eq!((allowed.status, said), (204, ["https://app.test", "true", "PUT", "3600"]));
        assert!(!preflight("Origin: https://other.test").headers.contains("access-control-allow-origin"));
        let refused = server.get_with("/", &["Origin: https://app.test"]);
        assert_eq!((refused.status, refused.headers.get("access-control-allow-origin")), (401, Some("https://app.test")));
        assert_eq!(server.connect().ask("OPTIONS /", &[], "").status, 401);
    }
}
