//! From the path of a URL to a path below the root.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;

use super::Site;
use crate::{Error, Result};

/// A relative path of names that the site shows.
pub(super) struct SitePath {
    pub(super) relative: PathBuf,
    pub(super) ends_in_slash: bool,
}

impl SitePath {
    /// Splits first and then decodes each name once, so that no escape can make a separator or a second escape. Gives
    /// `None` for a path that no file of the site can have.
    pub(super) fn decode(url_path: &str, site: &Site) -> Result<Option<Self>> {
        let mut relative = PathBuf::with_capacity(url_path.len() + 1);
        relative.push(".");
        for segment in url_path.split('/') {
            match &*Cow::from(percent_decode_str(segment)) {
                b"" | b"." => {}
                name if name.contains(&0) => return Err(Error::bad_request("the path has a NUL character")),
                name if name.contains(&b'/') || !site.shows(name) => return Ok(None),
                name => relative.push(OsStr::from_bytes(name)),
            }
        }
        Ok(Some(Self { relative, ends_in_slash: url_path.ends_with('/') }))
    }
}

impl Site {
    /// Whether a directory entry of this name may be served and listed.
    pub(super) fn shows(&self, name: &[u8]) -> bool {
        match name {
            b"." | b".." => false,
            // The cache, like Redis, saves all its data under these names in whichever folder it was started in.
            b"dump.rdb" | b"temp-dump.rdb" | b"appendonlydir" => false,
            b".well-known" => true,
            _ => self.shows_dot_files || !name.starts_with(b"."),
        }
    }

    pub(super) fn absolute(&self, relative: &Path) -> PathBuf {
        self.root.join(relative.strip_prefix(".").unwrap_or(relative))
    }
}
