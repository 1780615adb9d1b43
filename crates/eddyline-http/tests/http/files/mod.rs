//! Static files, served from real directories over real sockets.

mod changes;
mod compression;
mod listing;
mod stand_ins;

use std::fs::{self, File};
use std::net::SocketAddr;
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use eddyline::EventLoop;
use eddyline::pipeline::FileRegion;
use eddyline_http::{Body, Files, Headers, Router};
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
    let (site, sizes) = (Site::with(&[]), [0, 1, 4097, 64 << 10, (64 << 10) + 1, 1 << 20, (3 << 20) + 5]);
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
        ("a.umd.CJS", "text/javascript; charset=utf-8"),
        ("a.mjs", "text/javascript; charset=utf-8"),
        ("a.m3u8", "application/vnd.apple.mpegurl"),
        ("a.m4s", "video/iso.segment"),
        ("a.ts", "video/mp2t"),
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
fn text_is_labelled_as_utf8_unless_it_shows_or_declares_otherwise() {
    let cut_character = [b" ".repeat(4095), "é".into()].concat();
    let texts: [(&str, &[u8], bool); 10] = [
        ("html", b"<META CharSet = 'EUC-KR'>", false),
        ("html", b"<meta name=a><meta http-equiv=Content-Type content=\"text/html; charset=windows-1252\">", false),
        ("html", b"<meta charset=\"UTF-8\"/><p>charset=latin1", true),
        ("html", b"<meta name=a><p>charset=latin1", true),
        ("css", b"@charset \"iso-8859-15\";", false),
        ("xml", b"<?xml version=\"1.0\" encoding=\"Shift_JIS\"?>", false),
        ("xml", b"<?xml version=\"1.0\"?><a encoding=\"base64\"/>", true),
        ("txt", b"\xff\xfea\0", false),
        ("txt", b"caf\xe9 au lait", false),
        ("txt", &cut_character, true),
    ];
    let site = Site::with(&[]);
    for (number, (extension, start, _)) in texts.iter().enumerate() {
        site.write(&format!("{number}.{extension}"), start);
        site.write(&format!("{number}-large.{extension}"), [*start, &[b' '; 70_000]].concat());
        site.write(&format!("{number}-packed.{extension}"), start);
        site.write(&format!("{number}-packed.{extension}.gz"), b"\x1f\x8b\xff");
    }
    site.serve(|visitor| {
        for (number, (extension, _, is_utf8)) in texts.iter().enumerate() {
            for target in ["", "-large", "-packed"].map(|form| format!("/{number}{form}.{extension}")) {
                let field = visitor.field(&target, &["Accept-Encoding: gzip"], "content-type");
                assert_eq!(field.ends_with("; charset=utf-8"), *is_utf8, "{target}");
            }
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
    symlink("www", site.path("../current")).unwrap();
    let check = |visitor: Visitor| {
        for target in ["/relative", "/absolute", "/sub/a.txt"] {
            assert_eq!(visitor.see(target, &["Accept-Encoding: gzip"]), "200 a");
        }
        for target in ["/out", "/far", "/up", "/up/secret.txt", "/dir/", "/loop"] {
            assert_eq!(visitor.see(target, &[]), NOT_FOUND, "{target}");
        }
    };
    site.serve(check);
    serve(&Files::new(site.path("../current")).unwrap(), check);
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
    let site = Site::with(&[("key.pem", "key"), ("a.txt", "a"), ("keys/deep/b", "key")]);
    symlink("key.pem", site.path("alias")).unwrap();
    symlink("keys/deep", site.path("deep")).unwrap();
    let files = site.files().listing(true).except(site.path("key.pem")).unwrap().except(site.path("keys")).unwrap();
    site.write("renewed", "key");
    fs::rename(site.path("renewed"), site.path("key.pem")).unwrap();
    fs::hard_link(site.path("key.pem"), site.path("twin")).unwrap();
    serve(&files, |visitor| {
        for target in ["/key.pem", "/alias", "/twin", "/keys", "/keys/", "/keys/deep/b", "/deep/b"] {
            assert_eq!(visitor.see(target, &[]), NOT_FOUND, "{target}");
        }
        assert_eq!(visitor.see("/", &[]).matches("<a ").count(), 1);
    });
}

#[test]
fn the_rotations_of_an_excepted_file_are_hidden_even_if_it_came_later() {
    let site = Site::with(&[("index.html", "")]);
    let files = site.files().dot_files(true).except(site.path("logs/access.log")).unwrap();
    let files = files.except(site.path("logs/log")).unwrap();
    let copies = "access.log access.log.1 access.log.2.gz access.log-20270131 access.log.old access.log~ access.1.log \
                  .access.log.swp access-2027-01-31.log.gz log log.1 log~";
    let others = "access.html access.logo.png access-2027.html access-rules.log log-in.html log.html ../access.log.1";
    copies.split(' ').chain(others.split(' ')).for_each(|name| site.write(&format!("logs/{name}"), ""));
    symlink("logs/access.log.1", site.path("alias")).unwrap();
    serve(&files, |visitor| {
        for (names, status) in [(copies, 404), ("../alias", 404), (others, 200)] {
            names
                .split(' ')
                .for_each(|name| assert_eq!(visitor.fetch(&format!("/logs/{name}"), &[]).0, status, "{name}"));
        }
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
        // A short range is copied, and a longer one goes by `sendfile`.
        for end in [8, 7 + (48 << 10), 8 + (48 << 10), 2_500_001] {
            assert!(visitor.fetch("/large", &[&format!("Range: bytes=7-{}", end - 1)]).2 == pattern(end)[7..], "{end}");
        }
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
fn a_root_that_is_no_directory_is_named_in_the_error() {
    let site = Site::with(&[("file", "")]);
    for (name, cause) in [("file", "Not a directory"), ("missing", "No such file")] {
        let message = Files::new(site.path(name)).unwrap_err().to_string();
        assert!(message.contains(name) && message.contains(cause), "{message}");
    }
}

#[test]
fn what_the_cache_has_saved_in_the_folder_is_neither_served_nor_listed() {
    let saved = ["dump.rdb", "temp-dump.rdb", "appendonlydir/appendonly.aof.1.incr.aof", "app/dump.rdb"];
    let site = Site::with(&saved.map(|name| (name, "data")));
    site.write("library.rdb", "public");
    serve(&site.files().listing(true).dot_files(true), |visitor| {
        assert_eq!(saved.map(|name| visitor.fetch(&format!("/{name}"), &[]).0), [404; 4]);
        let listing = visitor.see("/", &[]);
        assert!(listing.contains("library.rdb") && !listing.contains("dump") && !listing.contains("appendonly"));
    });
}
