//! Files below the root that are never served, such as the server's own key and its logs.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use eddyline::fs::Stamp;
use memchr::memmem;

use super::Site;

impl Site {
    /// Whether what is at `path` below the root, and has the device and inode `identity`, is a secret, a rotated copy
    /// of one, or inside a secret directory.
    ///
    /// Each secret's path is looked up anew, because renewing a key or rotating a log gives it another inode.
    pub(super) fn is_secret(&self, path: &Path, identity: (u64, u64)) -> bool {
        if self.secrets.is_empty() {
            return false;
        }
        let Ok(real) = self.root.join(path).canonicalize() else { return true };
        self.secrets.iter().any(|secret| match secret.metadata() {
            Ok(metadata) if metadata.is_dir() => secret.canonicalize().is_ok_and(|secret| real.starts_with(secret)),
            Ok(metadata) if Stamp::from(&metadata).identity == identity => true,
            _ => {
                real.file_name().zip(secret.file_name()).is_some_and(|(name, original)| is_copy(name, original))
                    && secret.parent().and_then(|parent| parent.canonicalize().ok()).as_deref() == real.parent()
            }
        })
    }
}

/// Whether the absolute `path`, or its directory, is inside `root`. It need not exist yet.
pub(super) fn is_below(path: &Path, root: &Path) -> io::Result<bool> {
    let root = root.canonicalize()?;
    let mut has_found_directory = false;
    for ancestor in path.ancestors() {
        match ancestor.canonicalize() {
            Ok(real) if real.starts_with(&root) => return Ok(true),
            // `path` itself may be a link that leads out, and still have copies beside it.
            Ok(_) => has_found_directory = ancestor != path,
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(error),
        }
        if has_found_directory {
            break;
        }
    }
    Ok(false)
}

/// Whether `name` is one that log rotation or an editor gives to a copy of `original`. For `access.log` those are such
/// as `access.log.2.gz`, `access.log~`, `.access.log.swp` and `access-2027-01-31.log`.
fn is_copy(name: &OsStr, original: &OsStr) -> bool {
    let [name, original] = [name, original].map(|name| {
        let marks = name.as_bytes().iter().take_while(|byte| b".#".contains(byte)).count();
        name.as_bytes()[marks..].to_ascii_lowercase()
    });
    let (stem, extension) = original.split_at(memchr::memrchr(b'.', &original).unwrap_or(original.len()));
    let Some(rest) = name.strip_prefix(stem) else { return false };
    let is_numbered = matches!(rest, [b'.' | b'-' | b'_', b'0'..=b'9', ..]);
    match rest.strip_prefix(extension) {
        // A bare name such as `log` must not hide `log-in.html`.
        _ if extension.is_empty() => is_numbered || matches!(rest, b"" | b"~"),
        Some(suffix) => !suffix.first().is_some_and(u8::is_ascii_alphabetic),
        None => is_numbered && memmem::find(rest, extension).is_some(),
    }
}
