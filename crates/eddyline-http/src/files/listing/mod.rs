//! The page that lists a directory.

mod names;

use std::borrow::Cow;
use std::ffi::OsStr;
use std::fmt::Write;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, UNIX_EPOCH};

use eddyline::fs;
use eddyline::stage::{self, Admission, Call, Closures};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use rustix::fs::{AtFlags, Dir, FileType, statat};

use self::names::{as_html, as_text, natural_order};
use super::Site;
use super::lookup::Mode;
use crate::{Html, Response};

const MAX_ENTRIES: usize = 100_000;
/// With the colon escaped too, no name can pass for a scheme such as `javascript:`.
const ESCAPED_IN_LINKS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const STYLE: &str = include_str!("style.css");
/// The last second of the year 9999, which ends the dates that HTTP can write.
const MAX_DATE_SECONDS: i64 = 253_402_300_799;

/// A long listing takes many megabytes while it is made, so few are made at once, and none holds up a file.
static STAGE: LazyLock<Closures> = LazyLock::new(|| {
    stage::request("listings").admission(Admission::PredictedWait(Duration::from_secs(5))).threads(1..=2).closures()
});

/// The rows of the page's table.
pub(super) struct Listing(String);

struct Entry {
    name: Vec<u8>,
    /// `None` for a directory.
    len: Option<u64>,
    modified_seconds: i64,
}

/// Lists what a request could get from the directory at `path` below the root.
pub(super) fn make(site: Arc<Site>, path: PathBuf) -> Call<io::Result<Listing>> {
    STAGE.run(move || read(&site, &path)).reply_only()
}

fn read(site: &Site, path: &Path) -> io::Result<Listing> {
    let directory = &fs::open_beneath(&site.root, path)?;
    let mut entries = Vec::new();
    for entry in Dir::read_from(directory)? {
        entries.extend(Entry::read(site, path, directory, entry?.file_name().to_bytes()));
        if entries.len() > MAX_ENTRIES {
            break;
        }
    }
    entries.sort_by_cached_key(|entry| (entry.len.is_some(), natural_order(&entry.name), entry.name.clone()));

    let mut rows = String::new();
    for Entry { name, len, modified_seconds } in entries.iter().take(MAX_ENTRIES) {
        let (link, text, date) = (percent_encode(name, ESCAPED_IN_LINKS), as_html(name), date(*modified_seconds));
        let (slash, size) = len.map_or(("/", String::new()), |len| ("", size(len)));
        _ = writeln!(rows, "<tr><td><a href=\"{link}{slash}\">{text}{slash}</a><td>{size}<td>{date}");
    }
    if entries.len() > MAX_ENTRIES {
        _ = writeln!(rows, "<tr><td colspan=3>There are more entries than the {MAX_ENTRIES} listed here.");
    }
    Ok(Listing(rows))
}

pub(super) fn page(Listing(rows): Listing, is_root: bool, url_path: &str) -> Response {
    let path = Cow::from(percent_decode_str(url_path));
    let (title, heading) = (as_text(&path), as_html(&path));
    let up = if is_root { "" } else { "<tr><td><a href=\"../\">../</a><td><td>\n" };
    let page = format!(
        "<!doctype html>\n<meta name=\"viewport\" content=\"width=device-width\">\n<title>{title}</title>\n\
         <style>\n{STYLE}</style>\n<h1>{heading}</h1>\n<table>\n\
         <thead><tr><th>Name<th>Size<th>Modified (UTC)<tbody>\n{up}{rows}</table>\n"
    );
    Response::from(Html(page)).with_header("cache-control", "no-cache")
}

impl Entry {
    /// `None` for whatever would not be served: hidden and special files, and links that dangle or lead out of the root.
    fn read(site: &Site, parent: &Path, directory: &File, name: &[u8]) -> Option<Self> {
        let status = statat(directory, name, AtFlags::SYMLINK_NOFOLLOW).ok().filter(|_| site.shows(name))?;
        let path = parent.join(OsStr::from_bytes(name));
        let (is_file, len, modified_seconds) = match FileType::from_raw_mode(status.st_mode) {
            FileType::Symlink => {
                let target = site.open(&path, Mode::Blocking).ok()??;
                let seconds = target.stamp.modified.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
                let kind = Some(target.kind).filter(|kind| kind.is_file() || kind.is_dir())?;
                (kind.is_file(), target.stamp.len, seconds as i64)
            }
            _ if site.is_secret(&path, (status.st_dev as _, status.st_ino)) => return None,
            FileType::RegularFile => (true, status.st_size as u64, status.st_mtime),
            FileType::Directory => (false, 0, status.st_mtime),
            _ => return None,
        };
        Some(Self { name: name.to_vec(), len: is_file.then_some(len), modified_seconds })
    }
}

/// Such as `999 B`, `1.5 KiB` or `250 MiB`.
fn size(len: u64) -> String {
    let (mut amount, mut unit) = (len as f64, "B");
    for larger in ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"] {
        if amount >= 1023.5 {
            (amount, unit) = (amount / 1024.0, larger);
        }
    }
    let decimals = usize::from(unit != "B" && amount < 9.95);
    format!("{amount:.decimals$} {unit}")
}

/// Such as `09 Sep 2001 01:46`, which is the middle of an HTTP date.
fn date(seconds: i64) -> String {
    let time = UNIX_EPOCH + Duration::from_secs(seconds.clamp(0, MAX_DATE_SECONDS) as u64);
    httpdate::fmt_http_date(time)["Sun, ".len().."Sun, 09 Sep 2001 01:46".len()].to_owned()
}
