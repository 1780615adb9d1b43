//! Files that change: between two requests, and during a download.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::FileExt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use eddyline_http::{Http, Method, Version};

use super::{NOT_FOUND, Site, Visitor};
use crate::peer::{Answer, End, Peer, on_each_version};
use crate::sockets::half_closed_exchange;
use crate::support::{get, pattern, responses};

#[test]
fn validators_decide_conditional_requests() {
    let site = Site::with(&[("a", "abc")]);
    site.date("a", UNIX_EPOCH + Duration::new(1_000_000_000, 5));
    let (date, earlier) = ("Sun, 09 Sep 2001 01:46:40 GMT", "Sun, 09 Sep 2001 01:46:39 GMT");
    let later = "Sun, 09 Sep 2001 01:46:41 GMT";
    site.serve(|visitor| {
        let tag = visitor.field("/a", &[], "etag");
        assert_eq!(visitor.field("/a", &[], "last-modified"), date);
        assert_eq!(visitor.field("/a", &["If-None-Match: *"], "etag"), tag);
        for (fields, status) in [
            (format!("If-None-Match: \"other\", W/{tag}"), 304),
            (format!("If-None-Match: \"other\"\r\nIf-Modified-Since: {date}"), 200),
            (format!("If-Modified-Since: {date}"), 304),
            (format!("If-Modified-Since: {earlier}"), 200),
            // The client has a newer version, which has since been rolled back.
            (format!("If-Modified-Since: {later}"), 200),
            (format!("Range: bytes=1-\r\nIf-Range: {later}"), 200),
            (format!("Range: bytes=1-\r\nIf-Unmodified-Since: {later}"), 200),
            (format!("Range: bytes=1-\r\nIf-Unmodified-Since: {date}"), 206),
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
fn a_recent_date_does_not_resume_a_download() {
    let site = Site::with(&[("a", "abc")]);
    // A date in the future stays recent however long the test takes.
    site.date("a", SystemTime::now() + Duration::from_secs(3600));
    site.serve(|visitor| {
        let date = visitor.field("/a", &[], "last-modified");
        assert_eq!(visitor.see("/a", &["Range: bytes=1-", &format!("If-Range: {date}")]), "200 abc");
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
fn the_cache_is_short_lived_and_hides_no_change_from_the_next_request() {
    let names = [
        "rewritten",
        "backdated",
        "replaced",
        "removed",
        "packed",
        "packed.gz",
        "large",
        "root",
        "page.html",
        "docs/index.htm",
    ];
    let site = Site::with(&names.map(|name| (name, "old")));
    site.write("large", "old".repeat(30_000));
    site.write("kept open", "old".repeat(30_000));
    site.date("backdated", UNIX_EPOCH);
    site.write("text.txt", "old".repeat(1000));
    // Only a file that has been left alone for two seconds is cached for more than a turn.
    std::thread::sleep(Duration::from_millis(2100));

    let http = Http::new(site.files().html_extension(true));
    let server = eddyline::Server::bind("127.0.0.1:0").unwrap().loops(1).start(http).unwrap();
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
    check("text.txt", "200 new", &|| site.write("text.txt", "new"));
    check("page", "200 new", &|| site.write("page", "new"));
    check("docs/", "200 new", &|| site.write("docs/index.html", "new"));
    assert_eq!([(); 2].map(|()| visitor.fetch("/kept%20open", &[]).0), [200; 2]);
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

#[test]
fn a_new_file_is_shared_by_the_requests_of_a_turn_and_still_seen_to_change() {
    let site = Site::with(&[]);
    site.serve(|visitor| {
        for text in ["one", "two", "six"] {
            site.write("a", text);
            let answers = responses(&half_closed_exchange(visitor.0, get("/a").repeat(4).as_bytes()));
            assert_eq!(answers.into_iter().map(|(_, _, body)| body).collect::<Vec<_>>(), [text.as_bytes(); 4]);
        }
    });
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
fn a_download_survives_a_replacement_and_is_cut_short_by_a_truncation_or_an_overwrite() {
    let (site, content) = (Site::with(&[]), pattern(24 << 20));
    let other = vec![b'x'; content.len()];
    site.serve(|visitor| {
        site.write("large", &content);
        site.write("next", "new");
        let wire = download_during(&visitor, || fs::rename(site.path("next"), site.path("large")).unwrap());
        assert!(responses(&wire)[0].2 == content);

        site.write("large", &content);
        assert!(download_during(&visitor, || site.write("large", "short")).len() < content.len());
        assert_eq!(visitor.see("/large", &[]), "200 short");

        site.write("large", &content);
        let overwrite = || File::options().write(true).open(site.path("large")).unwrap().write_all(&other).unwrap();
        assert!(download_during(&visitor, overwrite).len() < content.len());
    });
}

/// Downloads a file of `len` bytes, and makes a change while the client has taken only the first few.
fn download_with_pause(version: Version, len: usize, fields: &[(&str, &str)], change: impl Fn(&Site, &File)) -> Answer {
    let site = Site::with(&[]);
    site.write("file", pattern(len));
    site.date("file", UNIX_EPOCH);
    let mut peer = Peer::new(version, &Http::new(site.files()));
    peer.set_window(Some(1000));
    assert_eq!(peer.ask(Method::GET, "/file", fields).end, End::NotYet);
    change(&site, &File::options().write(true).open(site.path("file")).unwrap());
    peer.set_window(None);
    peer.answer()
}

/// A response whose file is larger than all that the server reads ahead.
const LEN: usize = 1_500_000;

on_each_version! {
    fn an_overwritten_file_never_arrives_as_a_whole_mixture(version) {
        let changes: [fn(&Site, &File); 3] = [
            |_, file| file.write_all_at(b"in the middle", 500_000).unwrap(),
            |site, _| site.write("file", vec![b'x'; LEN]),
            |site, _| site.write("file", vec![b'x'; 2 * LEN]),
        ];
        for change in changes {
            for fields in [&[][..], &[("range", "bytes=5-900000")]] {
                assert_eq!(download_with_pause(version, LEN, fields, change).end, End::Broken);
            }
        }
    }

    fn a_download_survives_what_leaves_its_bytes_alone(version) {
        let changes: [fn(&Site, &File); 3] = [
            |_, file| file.write_all_at(b"a line of a log", LEN as u64).unwrap(),
            |site, _| fs::rename(site.path("file"), site.path("moved")).unwrap(),
            |site, _| fs::remove_file(site.path("file")).unwrap(),
        ];
        for change in changes {
            let answer = download_with_pause(version, LEN, &[], change);
            assert!(answer.end == End::Complete && answer.body == pattern(LEN));
        }
    }
}

#[test]
fn an_overwrite_is_noticed_while_the_last_region_waits_to_be_sent() {
    let answer = download_with_pause(Version::HTTP_11, 70_000, &[], |_, file| file.write_all_at(b"x", 50_000).unwrap());
    assert_eq!(answer.end, End::Broken);
}
