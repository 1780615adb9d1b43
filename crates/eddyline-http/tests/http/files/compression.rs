//! Files that are compressed: beforehand, by the server, or by middleware.

use std::io::Read;
use std::thread;
use std::time::UNIX_EPOCH;

use eddyline_http::{Router, gzip};

use super::{Site, Visitor, serve};
use crate::compression::{CODINGS, decoder};
use crate::sockets::on_each_driver;

fn text(len: usize) -> String {
    (0..).flat_map(|number: u32| format!("line {number}\n").into_bytes()).take(len).map(char::from).collect()
}

fn decoded(coding: &str, body: &[u8]) -> String {
    let mut text = String::new();
    decoder(coding, body).read_to_string(&mut text).unwrap();
    text
}

#[test]
fn text_is_compressed_in_each_coding_with_a_tag_of_its_own() {
    let (small, large) = (text(2000), text(100_000));
    Site::with(&[("small.css", &small), ("large.js", &large)]).serve(|visitor| {
        for (target, text) in [("/small.css", &small), ("/large.js", &large)] {
            let mut tags = vec![visitor.field(target, &[], "etag")];
            for coding in CODINGS {
                let accept = format!("Accept-Encoding: {coding}");
                let (_, headers, body) = visitor.fetch(target, &[&accept]);
                assert_eq!(headers.get("content-encoding"), Some(coding));
                assert_eq!(headers.get("content-length"), Some(&*body.len().to_string()));
                assert!(body.len() < text.len() / 2 && decoded(coding, &body) == *text);
                let tag = headers.get("etag").unwrap().to_owned();
                assert_eq!(visitor.fetch(target, &[&accept, &format!("If-None-Match: {tag}")]).0, 304);
                assert!(!tags.contains(&tag));
                tags.push(tag);
            }
            let accept = "Accept-Encoding: gzip, deflate, br, zstd";
            assert_eq!(visitor.field(target, &[accept], "content-encoding"), "br");
            assert_eq!(visitor.see(target, &[accept, "Range: bytes=0-5"]), "206 line 0");
        }
    });
}

#[test]
fn many_clients_at_once_get_one_copy_and_then_that_of_the_changed_file() {
    let site = Site::with(&[]);
    site.serve(|visitor| {
        for text in [text(60_000), text(60_000).replace("line", "LINE")] {
            site.write("a.txt", &text);
            let fetch = || decoded("zstd", &visitor.fetch("/a.txt", &["Accept-Encoding: zstd"]).2);
            thread::scope(|scope| (0..16).for_each(|_| _ = scope.spawn(|| assert!(fetch() == text))));
        }
    });
}

#[test]
fn what_would_not_shrink_is_sent_as_it_is() {
    let site = Site::with(&[("short.txt", &text(1000)), ("image.png", &text(5000)), ("long.txt", &text(5000))]);
    let mut random = fastrand::Rng::with_seed(1);
    site.write("noise.txt", (0..5000).map(|_| random.u8(..)).collect::<Vec<_>>());
    let coding = |visitor: &Visitor, target| visitor.field(target, &["Accept-Encoding: *"], "content-encoding");
    site.serve(|visitor| {
        assert_eq!(["/short.txt", "/image.png", "/noise.txt"].map(|target| coding(&visitor, target)), ["absent"; 3]);
    });
    serve(&site.files().compression(false), |visitor| assert_eq!(coding(&visitor, "/long.txt"), "absent"));
}

#[test]
fn an_svgz_file_is_sent_as_svg_in_gzip_and_never_compressed_again() {
    let stored = text(5000);
    Site::with(&[("a.svgz", &stored), ("a.svgz.br", "twice")]).serve(|visitor| {
        let (_, headers, body) = visitor.fetch("/a.svgz", &["Accept-Encoding: br, gzip"]);
        assert_eq!([headers.get("content-type"), headers.get("content-encoding")], ["image/svg+xml", "gzip"].map(Some));
        assert!(body == stored.as_bytes());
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
        || Router::new().middleware(gzip).mount("/", site.files().compression(false)),
        |address| {
            let coding = |fields| Visitor(address).field("/a.txt", fields, "content-encoding");
            assert_eq!(coding(&["Accept-Encoding: gzip"]), "gzip");
            assert_eq!(coding(&["Accept-Encoding: gzip", "Range: bytes=0-8999"]), "absent");
        },
    );
}
