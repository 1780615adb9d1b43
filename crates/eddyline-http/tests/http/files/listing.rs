//! The page that lists a directory.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::time::{Duration, UNIX_EPOCH};

use eddyline_http::testing::TestClient;

use super::{Site, serve};

/// The cells of each row of the root's listing: the link's text, the size and the date.
fn rows(site: &Site) -> Vec<Vec<String>> {
    let page = TestClient::new(site.files().listing(true)).get("/").wait();
    let rows = page.text().lines().filter_map(|line| line.strip_prefix("<tr><td><a href=")?.split_once('>'));
    rows.map(|(_, row)| row.replace("</a>", "").split("<td>").map(str::to_owned).collect()).collect()
}

fn column(site: &Site, index: usize) -> Vec<String> {
    rows(site).into_iter().map(|mut row| row.remove(index)).collect()
}

#[test]
fn only_what_is_served_is_shown_and_names_stay_text() {
    let site = Site::with(&[("<i>/B.txt", "bb"), ("<i>/a\"<&.txt", "a"), ("<i>/javascript:x/y", ""), ("<i>/.env", "")]);
    symlink("../../secret.txt", site.path("<i>/out")).unwrap();
    symlink("B.txt", site.path("<i>/in")).unwrap();
    serve(&site.files().listing(true), |visitor| {
        let page = visitor.see("/%3Ci%3E/", &[]);
        assert!(page.contains("<h1>/&lt;i&gt;/</h1>"), "{page}");
        let rows = page.lines().filter_map(|line| line.strip_prefix("<tr><td><a href=")?.rsplit_once("<td>"));
        let expected = [
            r#""../">../</a><td>"#,
            r#""javascript%3Ax/">javascript:x/</a><td>"#,
            r#""a%22%3C%26.txt">a"&lt;&amp;.txt</a><td>1 B"#,
            r#""B.txt">B.txt</a><td>2 B"#,
            r#""in">in</a><td>2 B"#,
        ];
        assert_eq!(rows.map(|(before_date, _)| before_date).collect::<Vec<_>>(), expected);
    });
}

#[test]
fn directories_come_first_and_numbers_are_ordered_by_value() {
    let huge = format!("file{}", "9".repeat(40));
    let files = ["1.9", "1.10", "File1", "file02", "file2", "file10", &huge, "filet", "École", "écoles"];
    let site = Site::with(&files.map(|name| (name, "")));
    site.write("z/a", "");
    assert_eq!(column(&site, 0), [&["z/"][..], &files].concat());
}

#[test]
fn sizes_are_rounded_and_dates_are_in_utc() {
    let site = Site::with(&[("0", "")]);
    site.date("0", UNIX_EPOCH - Duration::from_secs(1000));
    for len in [1023, 1536, 10_239, 1_048_575, 5 << 30] {
        File::create(site.path(&len.to_string())).unwrap().set_len(len).unwrap();
    }
    site.date("1023", UNIX_EPOCH + Duration::from_secs(1_000_000_000));
    assert_eq!(column(&site, 1), ["0 B", "1023 B", "1.5 KiB", "10 KiB", "1.0 MiB", "5.0 GiB"]);
    assert_eq!(column(&site, 2)[..2], ["01 Jan 1970 00:00", "09 Sep 2001 01:46"]);
}

#[test]
fn nothing_in_a_name_is_invisible_or_rearranges_the_rest() {
    let names = [
        (" a", "<mark>␣</mark>a"),
        ("b c.txt", "b c.txt"),
        ("c.pdf \u{a0}.exe", "c.pdf<mark>␣</mark><mark>␣</mark>.exe"),
        ("d\u{202e}fdp.exe", "d<mark>U+202E</mark>fdp.exe"),
        ("e\n\u{200b}", "e<mark>U+000A</mark><mark>U+200B</mark>"),
        ("fe\u{301} 日本語", "fe\u{301} 日本語"),
    ];
    let site = Site::with(&names);
    fs::write(site.path("").join(OsStr::from_bytes(b"g\xff")), "").unwrap();
    assert_eq!(column(&site, 0), [&names.map(|(_, shown)| shown)[..], &["g<mark>\\xFF</mark>"]].concat());
}
