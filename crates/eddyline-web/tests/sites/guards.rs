//! Allowed addresses, rate limits, body limits and CORS, and that no spelling of a path gets past a guard.

use percent_encoding::percent_decode_str;

use crate::harness::*;

/// The segments that a back end might find in a target. Each bit of `habits` turns one liberty on.
fn read_loosely(target: &str, habits: u8) -> Vec<String> {
    let has = |habit: u8| habits >> habit & 1 == 1;
    let mut path = target.split(if has(0) { &['?', '#'][..] } else { &['?'] }).next().unwrap().to_owned();
    let strip = |path: &str| Vec::from_iter(path.split('/').map(|name| name.split(';').next().unwrap())).join("/");
    let decode = |path: &str| percent_decode_str(path).decode_utf8_lossy().into_owned();
    let without_host = |path: &str| {
        let rest = path.replace('\\', "/").strip_prefix("//").map(|rest| rest.trim_start_matches('/').to_owned());
        rest.map_or(path.to_owned(), |rest| rest.split_once('/').map_or("", |(_, path)| path).to_owned())
    };
    let steps: [&dyn Fn(&str) -> String; 6] =
        [&without_host, &strip, &decode, &decode, &|path| path.replace('\\', "/"), &str::to_lowercase];
    for (step, _) in steps.iter().zip(1..).filter(|&(_, habit)| has(habit)) {
        path = step(&path);
    }
    let mut names = Vec::new();
    for name in path.split('/').filter(|name| !matches!(*name, "" | ".")) {
        if name == ".." && has(7) { drop(names.pop()) } else { names.push(name.to_owned()) }
    }
    names
}

#[test]
fn whatever_reaches_a_back_end_is_open_however_it_is_read() {
    const PIECES: &str =
        r"/ / / / / admin admin admin open open ADMIN %61dmin %2561dmin x . .. %2e %252e ; %3B %2F %252F \ %5C #";
    let backend = eddyline::driver::Backend::Epoll;
    let (folder, (_app, app)) = (Folder::new(), back_end(backend));
    let closed_inside = "{ path = '/admin', allow = [] }, { path = '/x/admin', allow = [] }";
    let open_inside = "{ path = '/open', allow = false }";
    type IsOpen = fn(&[&str]) -> bool;
    let sites: [(String, IsOpen); 2] = [
        (format!("{{ proxy = '{app}' }}, {closed_inside}"), |names| {
            !matches!(names, ["admin", ..] | ["x", "admin", ..])
        }),
        (format!("{{ proxy = '{app}', allow = [] }}, {open_inside}"), |names| matches!(names, ["open", ..])),
    ];
    let (pieces, mut random) = (Vec::from_iter(PIECES.split(' ')), fastrand::Rng::with_seed(1));
    for (routes, is_open) in sites {
        let server = folder.serve_site(backend, &format!("route = [{routes}]"));
        let (mut peer, mut relayed) = (server.connect(), 0);
        for _ in 0..1000 {
            let start = random.choice(["/", "/", "//", "/open/", "//open/", "/x/"]).unwrap();
            let rest: String = (0..random.u8(1..6)).map(|_| *random.choice(&pieces).unwrap()).collect();
            let answer = peer.ask(&format!("GET {start}{rest}"), &[], "");
            let Some(target) = answer.body.strip_prefix("app ") else {
                peer = server.connect();
                continue;
            };
            relayed += 1;
            for habits in 0..=u8::MAX {
                let names = read_loosely(target, habits);
                let names = Vec::from_iter(names.iter().map(String::as_str));
                assert!(is_open(&names), "{start}{rest} arrived as {target}, which can be read as {names:?}");
            }
        }
        assert!(relayed > 50, "only {relayed} requests were relayed");
    }
}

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
            {{ path = "/café", allow = [] }},
            {{ path = "/secrets", respond = {{ status = 404 }} }},
        ]"#));
        let spellings = r"/admin /admin/ /admin?x //admin /./admin /x/../admin /x/%2e%2E/admin /%61dmin /ADMIN/users
            /%41dmin /%2561dmin /%252561dmin /admin%2Fusers /admin%5cusers /admin\users /%2Fadmin /admin;x/users /admin%3Bx
            /;/admin /x/..;/admin /x/..%2Fadmin /x/%252e%252e/admin /admin. /admin%20 /%20admin /admin%09 /admin%C2%A0
            /admin%A0 /admin%00 /admin#x /admin%23x /admin%3Fx http://test/admin /adm%C4%B1n
            /ADMIN/public /admin/public/..;/users /admin/public/%252e%252e/users /admin/publicity
            /api/Metrics /api/metrics /api/Metrics/ /api//Metrics /api;v=%2F1/Metrics /api/Metrics;x
            /secrets /Secrets/x /%C5%BFecrets /cafe%CC%81 /CAF%C3%89 /%EF%BD%81dmin";
        for target in spellings.split_whitespace() {
            let answer = server.get(target);
            assert!(matches!(answer.status, 400 | 403 | 404) && !answer.body.starts_with("app"), "{target}: {answer:?}");
        }
        // A back end that resolves no dots would take this one for a path below /admin.
        assert_eq!(server.get("/admin/../open").body, "app /open");
        // One that merges no slashes would take the first for a path outside /admin/public.
        assert_eq!(server.get("/admin//public/a").body, "app /admin/public/a");
        assert_eq!(server.get("/admin/public/a//b").body, "app /admin/public/a//b");
        // One that parses it as a URL would take these for /admin on another host.
        assert_eq!(server.get("//host/admin").body, "app /host/admin");
        assert_eq!(server.get(r"/\host/admin").body, "app /%5Chost/admin");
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

    fn a_client_that_ends_its_input_is_answered_once_its_password_is_checked(backend) {
        let folder = Folder::new();
        folder.write("users", format!("ann:{}", bcrypt::hash("secret", 4).unwrap()));
        let server = folder.serve_site(backend, r#"route = { respond = "data", basic_auth = "users" }"#);
        let mut client = server.connect();
        client.send("GET / HTTP/1.1\r\nHost: test\r\nAuthorization: Basic YW5uOnNlY3JldA==\r\n\r\n");
        client.end_output();
        assert_eq!(client.answer().summary(), (200, "data"));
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
