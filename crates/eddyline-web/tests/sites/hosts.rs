//! Sites by host and by SNI, the way to HTTPS, and the client behind a proxy.

use crate::harness::*;

const ROUTED_BY_HOST: &str = r#"
    listen = 0
    site = [
        { hosts = ["Example.org.", "::1", "127.0.0.1"], route = { respond = "main" } },
        { hosts = "*.example.org", route = { respond = "wildcard" } },
        { hosts = "api.example.org", route = { respond = "api" } },
"#;

const WITH_TLS: &str = r#"
    listen = 0
    listen_tls = 0
    [[site]]
    hosts = "a.test"
    tls = { cert = "a.crt", key = "a.key" }
    route = { respond = "a" }
    [[site]]
    hosts = "*.b.test"
    tls = { cert = "b.crt", key = "b.key" }
    redirect_to_https = false
    route = { respond = "b" }
    [[site]]
    hosts = "plain.test"
    route = { respond = "plain" }
"#;

on_both_drivers! {
    fn a_name_beats_a_wildcard_which_beats_the_site_for_all(backend) {
        let folder = Folder::new();
        let mut server = folder.serve(backend, &format!("{ROUTED_BY_HOST}]"));
        let site_of = |server: &Running, host| server.get_with("/", &[&format!("Host: {host}")]);
        for (host, site) in [
            ("example.org", "main"),
            ("EXAMPLE.org.:8080", "main"),
            ("[::1]:80", "main"),
            ("127.0.0.1", "main"),
            ("www.example.org", "wildcard"),
            ("api.example.org:", "api"),
        ] {
            assert_eq!(site_of(&server, host).summary(), (200, site), "{host}");
        }
        assert_eq!(server.get("http://api.example.org/").body, "api");
        let unknown = ["a.b.example.org", ".example.org", "notexample.org", "example.org.evil", ""];
        assert_eq!(unknown.map(|host| site_of(&server, host).status), [404; 5]);
        server.reload(&folder, &format!("{ROUTED_BY_HOST} {{ route = {{ respond = 'rest' }} }}]")).unwrap();
        assert_eq!(unknown.map(|host| site_of(&server, host).body), ["rest"; 5]);
    }

    fn each_site_presents_its_certificate_and_others_are_misdirected(backend) {
        let folder = Folder::new();
        let (a, b) = (folder.certify("a", &["a.test"]), folder.certify("b", &["*.b.test"]));
        let server = folder.serve(backend, WITH_TLS);
        assert_eq!(server.connect_tls("X.b.test", &b).ask("GET /", &["Host: x.b.test"], "").body, "b");
        let mut peer = server.connect_tls("a.test", &a);
        assert_eq!(peer.ask("GET /", &["Host: a.test"], "").body, "a");
        for host in ["Host: plain.test", "Host: unknown.test"] {
            assert_eq!(peer.ask("GET /", &[host], "").status, 421, "{host}");
        }
        peer.send("GET / HTTP/1.0\r\n\r\n");
        assert_eq!(peer.answer().body, "a");
    }

    fn the_redirect_to_https_names_the_port_that_the_client_can_reach(backend) {
        let folder = Folder::new();
        folder.certify("a", &["a.test"]);
        folder.certify("b", &["*.b.test"]);
        let mut server = folder.serve(backend, WITH_TLS);
        let direct = format!("Host: a.test:{}", server.address(false).port());
        let location = format!("https://a.test:{}/a//b?c", server.address(true).port());
        assert_eq!(server.get_with("/a//b?c", &[&direct]).summary(), (308, &*location));
        assert_eq!(server.get_with("/x", &["Host: a.test"]).summary(), (308, "https://a.test/x"));
        assert_eq!(server.get_with("/x", &["Host: a.test", "X-Forwarded-Proto: https"]).status, 308);
        assert_eq!(server.get_with("/", &["Host: x.b.test"]).summary(), (200, "b"));

        server.reload(&folder, &format!("https_port = 8443\ntrusted_proxies = '127.0.0.1'\n{WITH_TLS}")).unwrap();
        assert_eq!(server.get_with("/x", &[&direct]).summary(), (308, "https://a.test:8443/x"));
        assert_eq!(server.get_with("/x", &["Host: a.test", "X-Forwarded-Proto: https"]).summary(), (200, "a"));
    }

    fn only_trusted_proxies_can_name_the_client(backend) {
        let (folder, (_app, app)) = (Folder::new(), back_end(backend));
        let text = |trusted| format!("listen = 0\ntrusted_proxies = [{trusted}]\nsite.route.proxy = '{app}'");
        let mut server = folder.serve(backend, &text("'127.0.0.0/8', '10.0.0.0/8'"));
        let client_of = |server: &Running, fields: &[&str]| {
            server.get_with("/", fields).headers.get("got-x-forwarded-for").unwrap().to_owned()
        };
        for (fields, client) in [
            (&[][..], "127.0.0.1"),
            (&["X-Forwarded-For: 10.9.9.9, 192.0.2.1, 10.0.0.1"], "192.0.2.1"),
            (&["X-Forwarded-For: 198.51.100.1", "X-Forwarded-For: 192.0.2.1:4711"], "192.0.2.1"),
            (&["X-Forwarded-For: [2001:db8::1]:4711,::ffff:10.0.0.1"], "2001:db8::1"),
            (&["X-Forwarded-For: 192.0.2.1, unknown, 10.0.0.1"], "10.0.0.1"),
        ] {
            assert_eq!(client_of(&server, fields), client, "{fields:?}");
        }
        server.reload(&folder, &text("'10.0.0.0/8'")).unwrap();
        assert_eq!(client_of(&server, &["X-Forwarded-For: 192.0.2.1"]), "127.0.0.1");
    }

    fn a_proxy_header_is_required_and_taken_only_from_trusted_proxies(backend) {
        let (folder, (_app, app)) = (Folder::new(), back_end(backend));
        let text = |trusted| {
            let listen = "listen = { address = 0, proxy_protocol = true }";
            format!("{listen}\ntrusted_proxies = '{trusted}'\nsite.route.proxy = '{app}'")
        };
        let mut server = folder.serve(backend, &text("127.0.0.1"));
        let mut peer = server.connect();
        peer.send("PROXY TCP4 192.0.2.1 192.0.2.2 1234 80\r\n");
        let answer = peer.ask("GET /", &["X-Forwarded-For: 198.51.100.1"], "");
        assert_eq!(answer.headers.get("got-x-forwarded-for"), Some("192.0.2.1"));

        let mut without_header = server.connect();
        without_header.send("GET / HTTP/1.0\r\n\r\n");
        assert!(without_header.is_closed());
        server.reload(&folder, &text("10.0.0.0/8")).unwrap();
        assert!(server.connect().is_closed());
    }
}
