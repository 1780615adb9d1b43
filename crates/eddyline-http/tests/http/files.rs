//! Static files, served from real directories over real sockets.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use eddyline::EventLoop;
use eddyline::pipeline::FileRegion;
use eddyline_http::{Body, Files, Headers, Http, Router, gzip};
use rustix::fs::{Advice, CWD, FileType, Mode, fadvise, mknodat};
use tempfile::TempDir;

use crate::sockets::{half_closed_exchange, on_each_driver};
use crate::support::{get, pattern, responses};

/// A root, `www`, with a secret beside it.
struct Site(TempDir);

impl Site {
    fn with(files: &[(&str, &str)]) -> Self {
        let site = Self(TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
        site.write("../secret.txt", "secret");
        files.iter().for_each(|(name, content)| site.write(name, content));
        site
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join("www").join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path("")).and_then(|()| fs::create_dir_all(self.path(name).parent().unwrap())).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    fn date(&self, name: &str, time: SystemTime) {
        File::open(self.path(name)).unwrap().set_modified(time).unwrap();
    }

    fn files(&self) -> Files {
        Files::new(self.path("")).unwrap()
    }

    fn serve(&self, test: impl Fn(Visitor)) {
        serve(&self.files(), test);
    }
}

fn serve(files: &Files, test: impl Fn(Visitor)) {
    on_each_driver(|| Router::new().mount("/", files.clone()), |address| test(Visitor(address)));
}

struct Visitor(SocketAddr);

impl Visitor {
    fn fetch(&self, target: &str, fields: &[&str]) -> (u16, Headers<'static>, Vec<u8>) {
        let fields: String = fields.iter().map(|field| format!("{field}\r\n")).collect();
        let request = format!("GET {target} HTTP/1.1\r\nHost: x\r\n{fields}\r\n");
        responses(&half_closed_exchange(self.0, request.as_bytes())).remove(0)
    }

    /// The status and the text.
    fn see(&self, target: &str, fields: &[&str]) -> String {
        let (status, _, body) = self.fetch(target, fields);
        format!("{status} {}", String::from_utf8_lossy(&body)).trim_end().to_owned()
    }

    fn field(&self, target: &str, fields: &[&str], name: &str) -> String {
        self.fetch(target, fields).1.get(name).unwrap_or("absent").to_owned()
    }
}

const NOT_FOUND: &str = "404 Not Found";

#[test]
fn files_of_every_size_arrive_whole() {
    let (site, sizes) = (Site::with(&[]), [0, 1, 4097, 16 << 10, (16 << 10) + 1, 1 << 20, (3 << 20) + 5]);
    sizes.iter().for_each(|&len| site.write(&len.to_string(), pattern(len)));
    site.serve(|visitor| {
        let requests = sizes.map(|len| get(&format!("/{len}"))).concat();
        let bodies =
            responses(&half_closed_exchange(visitor.0, requests.as_bytes())).into_iter().map(|(_, _, body)| body);
        assert!(bodies.eq(sizes.map(pattern)));
    });
}

#[test]
fn the_type_follows_the_extension_in_any_case() {
    let types = [
        ("a.html", "text/html; charset=utf-8"),
        ("A.CSS", "text/css; charset=utf-8"),
        ("a.js", "text/javascript; charset=utf-8"),
        ("a.wasm", "application/wasm"),
        ("a.svg", "image/svg+xml"),
        ("a", "application/octet-stream"),
    ];
    Site::with(&types).serve(|visitor| {
        for (name, expected) in types {
            assert_eq!(visitor.field(&format!("/{name}"), &[], "content-type"), expected);
        }
    });
}

#[test]
fn head_gives_the_length_and_other_methods_are_refused() {
    Site::with(&[("a.txt", "hello")]).serve(|visitor| {
        let ask = |method| half_closed_exchange(visitor.0, get("/a.txt").replace("GET", method).as_bytes());
        assert!(ask("HEAD").ends_with(b"content-length: 5\r\n\r\n"));
        let (status, headers, _) = responses(&ask("DELETE")).remove(0);
        assert_eq!((status, headers.get("allow")), (405, Some("GET, HEAD")));
    });
}

#[test]
fn a_directory_gets_its_slash_and_then_its_index() {
    let site = Site::with(&[("index.html", "home"), ("docs/index.htm", "docs"), ("\\b/a", ""), ("bare/a.txt", "a")]);
    site.serve(|visitor| {
        assert_eq!([visitor.see("/", &[]), visitor.see("/docs/?x", &[])], ["200 home", "200 docs"]);
        for (target, location) in [("/docs?a=1", "/docs/?a=1"), ("//docs", "/docs/"), ("/\\b", "/%5Cb/")] {
            assert_eq!(visitor.field(target, &[], "location"), location);
        }
        assert_eq!([visitor.see("/bare/", &[]), visitor.see("/bare/a.txt/", &[])], [NOT_FOUND; 2]);
    });
    on_each_driver(
        || Router::new().mount("/static", site.files()),
        |address| {
            assert_eq!(Visitor(address).field("/static", &[], "location"), "/static/");
            assert_eq!(Visitor(address).see("/static/bare/a.txt", &[]), "200 a");
        },
    );
}

#[test]
fn paths_are_decoded_once_and_never_leave_the_root() {
    let site = Site::with(&[("é +%41.txt", "odd"), ("sub/a.txt", "a")]);
    let absolute = format!("/{}", site.path("../secret.txt").canonicalize().unwrap().display());
    for files in [site.files(), site.files().dot_files(true)] {
        serve(&files, |visitor| {
            assert_eq!(visitor.see("/%C3%A9%20+%2541.txt", &[]), "200 odd");
            assert_eq!(visitor.see("/sub//./a.txt", &[]), "200 a");
            assert_eq!(visitor.see("/sub/a.txt%00.png", &[]), "400 the path has a NUL character");
            let climbs = ["/..", "/sub/../..", "/%2e%2E", "/%252e%252e", "/sub%2f..%2f..", "/sub/..%5c.."];
            for target in climbs.map(|climb| format!("{climb}/secret.txt")) {
                assert_eq!(visitor.see(&target, &[]), NOT_FOUND, "{target}");
            }
            assert_eq!([visitor.see(&absolute, &[]), visitor.see(&"/x".repeat(3000), &[])], [NOT_FOUND; 2]);
        });
    }
}

#[test]
fn no_spelling_gets_past_a_guarded_mount_to_the_files_behind_it() {
    let site = Site::with(&[("admin/x", "private"), ("x/y", "")]);
    let guarded = || Router::new().middleware(|_, _| eddyline_http::StatusCode::FORBIDDEN);
    on_each_driver(
        || Router::new().mount("/admin", guarded()).mount("/", site.files()),
        |address| {
            for target in ["/admin/x", "/%61dmin/x", "//admin/x", "/./admin/x", "/x/../admin/x", "http://x//admin/x"] {
                assert_eq!(Visitor(address).see(target, &[]), "403", "{target}");
            }
        },
    );
}

#[test]
fn links_are_followed_only_while_they_end_inside_the_root() {
    let site = Site::with(&[("sub/a.txt", "a"), ("dir/b", "")]);
    let inside = [("relative", "sub/a.txt".into()), ("absolute", site.path("sub/a.txt"))];
    let outside = [("out", "../secret.txt".into()), ("far", site.path("../secret.txt")), ("up", "..".into())];
    let indirect = [("dir/index.html", "../../secret.txt"), ("sub/a.txt.gz", "../../secret.txt"), ("loop", "loop")];
    for (name, target) in inside.into_iter().chain(outside).chain(indirect.map(|(name, to)| (name, to.into()))) {
        symlink(target, site.path(name)).unwrap();
    }
    site.date("sub/a.txt", UNIX_EPOCH);
    site.serve(|visitor| {
        for target in ["/relative", "/absolute", "/sub/a.txt"] {
            assert_eq!(visitor.see(target, &["Accept-Encoding: gzip"]), "200 a");
        }
        for target in ["/out", "/far", "/up", "/up/secret.txt", "/dir/", "/loop"] {
            assert_eq!(visitor.see(target, &[]), NOT_FOUND, "{target}");
        }
    });
}

#[test]
fn dot_files_are_hidden_except_well_known() {
    let site = Site::with(&[(".env", "key"), (".git/config", ""), (".well-known/a", "a"), (".well-known/.b", "")]);
    site.serve(|visitor| {
        assert_eq!(visitor.see("/.well-known/a", &[]), "200 a");
        for target in ["/.env", "/%2eenv", "/.git", "/.git/config", "/.well-known/.b", "/.well-known/../.env"] {
            assert_eq!(visitor.see(target, &[]), NOT_FOUND, "{target}");
        }
    });
    serve(&site.files().dot_files(true), |visitor| assert_eq!(visitor.see("/.env", &[]), "200 key"));
}

#[test]
fn an_excepted_file_is_neither_served_nor_listed_under_any_name() {
    let site = Site::with(&[("key.pem", "key"), ("a.txt", "a")]);
    symlink("key.pem", site.path("alias")).unwrap();
    let files = site.files().listing(true).except(site.path("key.pem")).unwrap();
    site.write("renewed", "key");
    fs::rename(site.path("renewed"), site.path("key.pem")).unwrap();
    serve(&files, |visitor| {
        assert_eq!([visitor.see("/key.pem", &[]), visitor.see("/alias", &[])], [NOT_FOUND; 2]);
        assert_eq!(visitor.see("/", &[]).matches("<a ").count(), 1);
    });
}

#[test]
fn a_fifo_or_a_socket_is_not_served_and_blocks_nothing() {
    let site = Site(TempDir::new().unwrap());
    site.write("a", "a");
    mknodat(CWD, site.path("fifo"), FileType::Fifo, Mode::RWXU, 0).unwrap();
    let _socket = UnixListener::bind(site.path("socket")).unwrap();
    site.serve(|visitor| assert_eq!([visitor.see("/fifo", &[]), visitor.see("/socket", &[])], [NOT_FOUND; 2]));
}

#[test]
fn ranges_are_clamped_refused_or_ignored() {
    let site = Site::with(&[("ten", "0123456789"), ("empty", "")]);
    site.write("large", pattern(3 << 20));
    let unsatisfiable = ("416 Range Not Satisfiable", "bytes */10");
    let whole = ("200 0123456789", "absent");
    let cases = [
        ("bytes=2-4", ("206 234", "bytes 2-4/10")),
        ("Bytes=7-", ("206 789", "bytes 7-9/10")),
        ("bytes=9-99999999999999999999999", ("206 9", "bytes 9-9/10")),
        ("bytes=-3", ("206 789", "bytes 7-9/10")),
        ("bytes=-50", ("206 0123456789", "bytes 0-9/10")),
        ("bytes=10-", unsatisfiable),
        ("bytes=-0", unsatisfiable),
        ("bytes=4-2", whole),
        ("bytes=+1-2", whole),
        ("bytes=-", whole),
        ("bytes=0-1,5-6", whole),
        ("lines=1-2", whole),
    ];
    site.serve(|visitor| {
        for (range, expected) in cases {
            let field = format!("Range: {range}");
            let seen = (visitor.see("/ten", &[&field]), visitor.field("/ten", &[&field], "content-range"));
            assert_eq!((&*seen.0, &*seen.1), expected, "{range}");
        }
        assert_eq!(visitor.field("/empty", &["Range: bytes=0-"], "content-range"), "bytes */0");
        assert!(visitor.fetch("/large", &["Range: bytes=7-2500000"]).2 == pattern(2_500_001)[7..]);
    });
}

#[test]
fn validators_decide_conditional_requests() {
    let site = Site::with(&[("a", "abc")]);
    site.date("a", UNIX_EPOCH + Duration::new(1_000_000_000, 5));
    let (date, earlier) = ("Sun, 09 Sep 2001 01:46:40 GMT", "Sun, 09 Sep 2001 01:46:39 GMT");
    site.serve(|visitor| {
        let tag = visitor.field("/a", &[], "etag");
        assert_eq!(visitor.field("/a", &[], "last-modified"), date);
        assert_eq!(visitor.field("/a", &["If-None-Match: *"], "etag"), tag);
        for (fields, status) in [
            (format!("If-None-Match: \"other\", W/{tag}"), 304),
            (format!("If-None-Match: \"other\"\r\nIf-Modified-Since: {date}"), 200),
            (format!("If-Modified-Since: {date}"), 304),
            (format!("If-Modified-Since: {earlier}"), 200),
            ("If-Modified-Since: yesterday".into(), 200),
            (format!("If-Match: {tag}\r\nIf-Unmodified-Since: {earlier}"), 200),
            (format!("If-Match: W/{tag}"), 412),
            (format!("If-Unmodified-Since: {earlier}"), 412),
            (format!("Range: bytes=1-\r\nIf-Range: {tag}"), 206),
            (format!("Range: bytes=1-\r\nIf-Range: {date}"), 206),
            (format!("Range: bytes=1-\r\nIf-Range: W/{tag}"), 200),
            (format!("Range: bytes=9-\r\nIf-Range: {earlier}"), 200),
        ] {
            assert_eq!(visitor.fetch("/a", &[&fields]).0, status, "{fields}");
        }
    });
}

#[test]
fn dates_outside_the_calendar_are_brought_within_it() {
    let site = Site::with(&[("old", ""), ("new", "")]);
    site.date("old", UNIX_EPOCH - Duration::from_secs(1000));
    site.date("new", SystemTime::now() + Duration::from_secs(1 << 30));
    site.serve(|visitor| {
        assert_eq!(visitor.field("/old", &[], "last-modified"), "Thu, 01 Jan 1970 00:00:00 GMT");
        assert!(httpdate::parse_http_date(&visitor.field("/new", &[], "last-modified")).unwrap() <= SystemTime::now());
    });
}

#[test]
fn precompressed_variants_have_their_own_tags_and_are_never_sliced_or_stale() {
    let site = Site::with(&[("a.css", "plain"), ("a.css.gz", "gzip"), ("a.css.br", "br"), ("a.css.zst", "stale")]);
    site.date("a.css.zst", UNIX_EPOCH);
    site.serve(|visitor| {
        let mut tags = Vec::new();
        for (accepted, text) in [("gzip, BR", "br"), ("br;q=0, *", "gzip"), ("zstd, deflate", "plain")] {
            let (_, headers, body) = visitor.fetch("/a.css", &[&format!("Accept-Encoding: {accepted}")]);
            assert_eq!((headers.get("content-encoding").unwrap_or("plain"), &*body), (text, text.as_bytes()));
            assert_eq!(headers.get("content-type"), Some("text/css; charset=utf-8"));
            assert_eq!(headers.get("vary"), Some("accept-encoding"));
            assert!(!tags.contains(&headers.get("etag").map(str::to_owned)));
            tags.push(headers.get("etag").map(str::to_owned));
        }
        assert_eq!(visitor.see("/a.css", &["Accept-Encoding: gzip", "Range: bytes=1-2"]), "206 la");
    });
}

#[test]
fn the_gzip_middleware_leaves_a_slice_alone() {
    let site = Site::with(&[("a.txt", &"a".repeat(10_000))]);
    on_each_driver(
        || Router::new().middleware(gzip).mount("/", site.files()),
        |address| {
            let coding = |fields| Visitor(address).field("/a.txt", fields, "content-encoding");
            assert_eq!(coding(&["Accept-Encoding: gzip"]), "gzip");
            assert_eq!(coding(&["Accept-Encoding: gzip", "Range: bytes=0-8999"]), "absent");
        },
    );
}

#[test]
fn the_cache_is_short_lived_and_hides_no_change_from_the_next_request() {
    let names = ["rewritten", "backdated", "replaced", "removed", "packed", "packed.gz", "large", "root"];
    let site = Site::with(&names.map(|name| (name, "old")));
    site.write("large", "old".repeat(20_000));
    site.write("kept open", "old".repeat(20_000));
    site.date("backdated", UNIX_EPOCH);
    // Only a file that has been left alone for two seconds is cached.
    std::thread::sleep(Duration::from_millis(2100));

    let server = eddyline::Server::bind("127.0.0.1:0").unwrap().loops(1).start(Http::new(site.files())).unwrap();
    let visitor = Visitor(server.address().as_ip().unwrap());
    let check = |name: &str, expected: &str, change: &dyn Fn()| {
        let target = format!("/{name}");
        let [_, tag] = [(); 2].map(|()| visitor.field(&target, &["Accept-Encoding: gzip"], "etag"));
        change();
        assert_eq!(visitor.see(&target, &["Accept-Encoding: gzip", &format!("If-None-Match: {tag}")]), expected);
    };
    let replace = |name| {
        site.write("next", "new");
        fs::rename(site.path("next"), site.path(name)).unwrap();
    };
    check("rewritten", "200 new", &|| site.write("rewritten", "new"));
    check("backdated", "200 new", &|| {
        site.write("backdated", "new");
        site.date("backdated", UNIX_EPOCH);
    });
    check("replaced", "200 new", &|| replace("replaced"));
    check("large", "200 new", &|| replace("large"));
    check("removed", NOT_FOUND, &|| fs::remove_file(site.path("removed")).unwrap());
    check("packed", "200 new", &|| site.write("packed", "new"));
    assert_eq!(visitor.fetch("/kept%20open", &[]).0, 200);
    let descriptors = || fs::read_dir("/proc/self/fd").unwrap().flatten().flat_map(|entry| entry.path().read_link());
    let is_forgotten = |_| {
        std::thread::sleep(Duration::from_millis(100));
        !descriptors().any(|path| path.ends_with("kept open"))
    };
    assert!((0..600).any(is_forgotten), "the cache holds a file for ever");
    check("root", "200 new", &|| {
        fs::rename(site.path(""), site.0.path().join("former")).unwrap();
        site.write("root", "new");
    });
    server.shutdown();
}

/// Starts a download that is too long for the socket's buffers, makes a change, and gives the rest of the stream.
fn download_during(visitor: &Visitor, change: impl Fn()) -> Vec<u8> {
    let (mut socket, mut wire) = (TcpStream::connect(visitor.0).unwrap(), vec![0]);
    socket.write_all(b"GET /large HTTP/1.1\r\nHost: x\r\nConnection: close\r\n\r\n").unwrap();
    socket.read_exact(&mut wire).unwrap();
    change();
    _ = socket.read_to_end(&mut wire);
    wire
}

#[test]
fn a_download_survives_a_replacement_and_is_cut_short_by_a_truncation() {
    let (site, content) = (Site::with(&[]), pattern(24 << 20));
    site.serve(|visitor| {
        site.write("large", &content);
        site.write("next", "new");
        let wire = download_during(&visitor, || fs::rename(site.path("next"), site.path("large")).unwrap());
        assert!(responses(&wire)[0].2 == content);

        site.write("large", &content);
        assert!(download_during(&visitor, || site.write("large", "short")).len() < content.len());
        assert_eq!(visitor.see("/large", &[]), "200 short");
    });
}

fn evict(file: &File) {
    file.sync_all().unwrap();
    fadvise(file, 0, None, Advice::DontNeed).unwrap();
}

#[test]
fn cold_files_arrive_whole() {
    let site = Site::with(&[]);
    site.serve(|visitor| {
        for len in [1000, 5 << 20] {
            site.write("cold", pattern(len));
            evict(&File::open(site.path("cold")).unwrap());
            assert!(visitor.fetch("/cold", &[]).2 == pattern(len));
        }
    });
    let file = Arc::new(File::open(site.path("cold")).unwrap());
    evict(&file);
    let body = Body::from(FileRegion { file, offset: 0, len: 1 << 20 });
    assert!(EventLoop::new().unwrap().block_on(body.collect(1 << 20)).unwrap().unwrap() == pattern(1 << 20));
}

#[test]
fn a_listing_shows_only_what_is_served_and_keeps_names_as_text() {
    let site = Site::with(&[("<i>/B.txt", "bb"), ("<i>/a\"<&.txt", "a"), ("<i>/javascript:x/y", ""), ("<i>/.env", "")]);
    symlink("../../secret.txt", site.path("<i>/out")).unwrap();
    serve(&site.files().listing(true), |visitor| {
        let page = visitor.see("/%3Ci%3E/", &[]);
        assert!(page.contains("<h1>/&lt;i&gt;/</h1>"), "{page}");
        let rows: Vec<_> = page.lines().filter_map(|line| line.strip_prefix("<tr><td><a href=")).collect();
        let expected = [
            r#""../">../</a><td>"#,
            r#""javascript%3Ax/">javascript:x/</a><td>"#,
            r#""a%22%3C%26.txt">a"&lt;&amp;.txt</a><td>1 B"#,
            r#""B.txt">B.txt</a><td>2 B"#,
        ];
        assert_eq!(rows, expected);
    });
}

#[test]
fn a_single_page_stands_in_for_pages_but_not_for_assets() {
    let site = Site::with(&[("index.html", "app"), ("app.js", "code"), (".env", "key")]);
    serve(&site.files().single_page(true), |visitor| {
        assert_eq!(visitor.see("/users/7", &[]), "200 app");
        assert_eq!(visitor.see("/users/a.b", &["Accept: text/html,*/*;q=0.8"]), "200 app");
        assert_eq!(visitor.see("/app.js", &["Accept: text/html"]), "200 code");
        assert_eq!([visitor.see("/gone.js", &["Accept: */*"]), visitor.see("/.env", &[])], [NOT_FOUND; 2]);
    });
    serve(&Site::with(&[]).files().single_page(true).listing(true), |visitor| {
        assert_eq!(visitor.see("/a", &[]), NOT_FOUND)
    });
}

#[test]
fn a_root_that_is_no_directory_is_named_in_the_error() {
    let site = Site::with(&[("file", "")]);
    for (name, cause) in [("file", "Not a directory"), ("missing", "No such file")] {
        let message = Files::new(site.path(name)).unwrap_err().to_string();
        assert!(message.contains(name) && message.contains(cause), "{message}");
    }
}
