//! The page that lists a directory.

use std::ffi::OsStr;
use std::fmt::Write;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use rustix::fs::{AtFlags, Dir, FileType, fstat, statat};

use super::Site;
use super::lookup::Mode;
use crate::{Html, Response};

const MAX_ENTRIES: usize = 100_000;
/// With the colon escaped too, no name can pass for a scheme such as `javascript:`.
const ESCAPED_IN_LINKS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const STYLE: &str = ":root{color-scheme:light dark}body{font:16px/1.6 system-ui;max-width:50em;margin:2em auto;\
                     padding:0 1em}table{width:100%}td+td{text-align:right;white-space:nowrap}";

/// The rows of the page's table.
pub(super) struct Listing(String);

/// Lists what a request could get from `directory`, which is at `path` below the root. It waits for the disk.
pub(super) fn read(site: &Site, path: &Path, directory: &File) -> io::Result<Listing> {
    let mut entries = Vec::new();
    for entry in Dir::read_from(directory)? {
        let name = entry?.file_name().to_bytes().to_vec();
        if site.shows(&name)
            && let Some(kind) = kind_of(site, path, directory, OsStr::from_bytes(&name))
        {
            entries.push((kind, name));
        }
        if entries.len() > MAX_ENTRIES {
            break;
        }
    }
    entries.sort_by_cached_key(|(kind, name)| (matches!(kind, Kind::File { .. }), name.to_ascii_lowercase()));

    let mut rows = String::new();
    for (kind, name) in entries.iter().take(MAX_ENTRIES) {
        let (link, text) = (percent_encode(name, ESCAPED_IN_LINKS), escape(&String::from_utf8_lossy(name)));
        _ = match kind {
            Kind::Directory => writeln!(rows, "<tr><td><a href=\"{link}/\">{text}/</a><td>"),
            Kind::File { len } => writeln!(rows, "<tr><td><a href=\"{link}\">{text}</a><td>{len} B"),
        };
    }
    if entries.len() > MAX_ENTRIES {
        _ = writeln!(rows, "<tr><td>There are more entries than the {MAX_ENTRIES} listed here.<td>");
    }
    Ok(Listing(rows))
}

pub(super) fn page(Listing(rows): Listing, is_root: bool, url_path: &str) -> Response {
    let title = escape(&percent_decode_str(url_path).decode_utf8_lossy());
    let up = if is_root { "" } else { "<tr><td><a href=\"../\">../</a><td>\n" };
    let page = format!(
        "<!doctype html>\n<meta name=\"viewport\" content=\"width=device-width\">\n<title>{title}</title>\n\
         <style>{STYLE}</style>\n<h1>{title}</h1>\n<table>\n{up}{rows}</table>\n"
    );
    Response::from(Html(page)).with_header("cache-control", "no-cache")
}

enum Kind {
    Directory,
    File { len: u64 },
}

/// `None` for whatever would not be served: special files, and links that dangle or lead out of the root.
fn kind_of(site: &Site, path: &Path, directory: &File, name: &OsStr) -> Option<Kind> {
    let mut status = statat(directory, name, AtFlags::SYMLINK_NOFOLLOW).ok()?;
    if FileType::from_raw_mode(status.st_mode) == FileType::Symlink {
        status = fstat(site.open(path.join(name), Mode::Blocking).ok()??.file).ok()?;
    }
    match FileType::from_raw_mode(status.st_mode) {
        FileType::Directory => Some(Kind::Directory),
        FileType::RegularFile if !site.is_secret(status.st_dev as _, status.st_ino) => {
            Some(Kind::File { len: status.st_size as u64 })
        }
        _ => None,
    }
}

/// For text between tags.
fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
