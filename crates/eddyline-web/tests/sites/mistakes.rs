//! What a site file's mistakes are answered with, and the ways of writing one that are no mistakes.

use crate::harness::Folder;

const SITE: &str = "[[site]]\n";
const ROUTE: &str = "[[site]]\n[[site.route]]\n";
const FILES: &str = "[[site]]\n[[site.route]]\nfiles = 'www'\n";

#[test]
fn an_error_names_the_line_the_key_and_the_cure() {
    let folder = Folder::new();
    folder.certify("a", &["a"]);
    folder.certify("b", &["b"]);
    std::os::unix::fs::symlink("../a.crt", folder.path("www/link.html")).unwrap();
    let at_top = [
        ("Listen = 80", "1: `Listen`", "did you mean `listen`?"),
        ("listen = ':80'", "1: `listen`", "0.0.0.0:PORT"),
        ("listen = 99999", "1: `listen`", "0.0.0.0:PORT"),
        ("listen = [\n80,\n'127.0.0.1:80']", "3: `listen`", "given twice"),
        ("listen = { address = 80, proxy_protocol = true }", "1: `listen.proxy_protocol`", "`trusted_proxies`"),
        ("listen = 80\nlisten_tls = 443", "2: `listen_tls`", "give one `tls`"),
        ("trusted_proxies = ['10.0.0.0/8',\n'10.*']", "2: `trusted_proxies`", "\"10.0.0.0/8\""),
        ("access_log = { path = 'log', format = 'xml' }", "1: `access_log.format`", "\"json\""),
        ("access_log = { format = 'json' }", "1: `access_log`", "add the key `path`"),
        ("listen = 0.0.0.0:80", "1: ", "straight quotes"),
        ("listen =\u{a0}80", "1: ", "U+00A0"),
        ("[[route]]", "1: `route`", "[[site.route]]"),
    ];
    let in_site = [
        ("listen = 80", "2: `site.listen`", "at the top of the file"),
        ("files = 'www'", "2: `site.files`", "below a [[site.route]]"),
        ("hosts = 'https://a.test'", "2: `site.hosts`", "no scheme"),
        ("hosts = 'a.test b.test'", "2: `site.hosts`", "quotes of its own"),
        ("hosts = 'bücher.test'", "2: `site.hosts`", "xn--"),
        ("hosts = []", "2: `site.hosts`", "at least one"),
        ("tls = true", "2: `site.tls`", "write \"acme\", or"),
        ("tls = { cert = 'a.crt' }", "2: `site.tls`", "add the key `key`"),
        ("tls = { cert = 'a.crt', key = 'a.key' }", "2: `site.tls`", "add `listen_tls"),
        ("error_pages = { 200 = 'www/index.html' }", "2: `site.error_pages.200`", "400 to 599"),
        ("[site.error_pages]\n404 = '404.html'", "3: `site.error_pages.404`", "relative to the site file"),
        ("error_pages = { 404 = 'www/link.html' }", "2: `site.error_pages.404`", "a.crt"),
        ("headers = { Content-Length = 1 }", "2: `site.headers.Content-Length`", "leave it out"),
        ("headers = { a = \"1\\n2\" }", "2: `site.headers.a`", "one line"),
    ];
    let in_route = [
        ("files = 'missing'", "3: `site.route.files`", "relative to the site file"),
        ("files = 'www/index.html'", "3: `site.route.files`", "name the folder"),
        ("files = '.'\nspa = true", "3: `site.route.files`", "needs an index.html"),
        ("proxy = 'localhost:3000'", "3: `site.route.proxy`", "http://"),
        ("path = '/a'", "2: `site.route`", "add `files`, `proxy`"),
        ("max_body = 1\ncors = '*'\n[[site.route]]\npath = '/a'\nfiles = 'www'", "2: `site.route`", "nothing answers"),
        ("listing = true", "3: `site.route.listing`", "needs `files`"),
        ("redirect = '/docs/'", "3: `site.route.redirect`", "exact = true"),
        ("redirect = 'https://a.test$request_uri'", "3: `site.route.redirect`", "leave variables out"),
        ("redirect = { to = 'https://a.test', status = 200 }", "3: `site.route.redirect.status`", "301"),
    ];
    let beside_files = [
        ("rate_limt = '1/s'", "4: `site.route.rate_limt`", "did you mean `rate_limit`?"),
        ("hosts = 'a'", "4: `site.route.hosts`", "directly below a [[site]]"),
        ("zzz = 1", "4: `site.route.zzz`", "the keys here are `path`, "),
        ("files = 'www'", "4: ", "each key once"),
        ("path = '/api/*'", "4: `site.route.path`", "no pattern"),
        ("path = 'api'", "4: `site.route.path`", "slash"),
        ("exact = 'yes'", "4: `site.route.exact`", "true or false"),
        ("respond = 'x'", "4: `site.route.respond`", "a route of its own"),
        ("max_body = 'big'", "4: `site.route.max_body`", "\"10 MiB\""),
        ("max_body = 0", "4: `site.route.max_body`", "`false`"),
        ("rate_limit = 10", "4: `site.route.rate_limit`", "\"10/s\""),
        ("basic_auth = 'users'", "4: `site.route.basic_auth`", "cannot read the passwords"),
        ("cors = 'a.test'", "4: `site.route.cors`", "write a scheme"),
        ("cors = { origins = '*', credentials = true }", "4: `site.route.cors.credentials`", "list the origins"),
        ("request_headers = { x-real-ip = 'x' }", "4: `site.route.request_headers`", "X-Forwarded-For"),
        ("[[site.route]]\npath = '//'", "5: `site.route.path`", "an earlier route"),
        ("[[site]]\nroute.files = 'www'", "4: `site`", "give one `hosts`"),
        ("[[site]]\nhosts = 'a'", "4: `site`", "add a [[site.route]]"),
    ];
    let kinds = [
        ("", &at_top[..], FILES),
        (SITE, &in_site, "[[site.route]]\nfiles = 'www'"),
        (ROUTE, &in_route, ""),
        (FILES, &beside_files, ""),
    ];
    let mut wrong = Vec::new();
    for (before, mistakes, after) in kinds {
        for (mistake, place, cure) in mistakes {
            for line_end in ["\n", "\r\n"] {
                let message =
                    folder.check(format!("{before}{mistake}\n{after}").replace('\n', line_end)).expect_err(mistake);
                if !message.contains(&format!("site.toml:{place}")) || !message.contains(cure) {
                    wrong.push(format!("{mistake}: {message}"));
                }
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));

    let mismatched = folder.check(format!("listen_tls = 443\n{FILES}[site.tls]\ncert = 'a.crt'\nkey = 'b.key'"));
    assert!(mismatched.unwrap_err().contains("site.toml:5: `site.tls`: "));
    assert!(folder.check("").unwrap_err().contains("add a [[site]]"));
    assert!(folder.check(b"\n# caf\xe9").unwrap_err().contains("site.toml:2: the file is not in UTF-8"));
}

#[test]
fn an_error_shows_its_line() {
    let message = Folder::new().check(format!("{FILES}  spa = 1 # on")).unwrap_err();
    assert!(message.ends_with("expected true or false\n  4 | spa = 1 # on"), "{message}");
}

#[test]
fn a_file_as_people_save_and_type_it_is_valid() {
    let folder = Folder::new();
    for text in [
        format!("\u{feff}{FILES}").replace('\n', "\r\n"),
        "[site]\n[site.route]\nfiles = './www/'".into(),
        format!("{ROUTE}allow = '::1'\n[[site.route]]\npath = '/a'\nfiles = 'www'"),
        format!("listen = ['0.0.0.0:80', '[::]:80', 'localhost:81', ' 82 ']\n{FILES}"),
        format!("{FILES}max_body = '10m'\nrate_limit = '10r/s'\nallow = ' 10.0.0.1/8 '"),
        format!("{FILES}max_body = '1.5 GB'\nrate_limit = '100 / Minute'\ncors = '*'"),
    ] {
        folder.check(&text).expect(&text);
    }
}
