//! Finding what a path names: a file, its precompressed variant, an index file or a directory.

use std::fs::{File, FileType};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use eddyline::fs::{self, Revision, Stamp};
use eddyline::pipeline::FileRegion;
use rustix::io::Errno;

use super::Site;
use super::asset::{Content, Origin, Representation};
use super::media_type::{self, MediaType, SNIFFED_BYTES};
use super::path::SitePath;
use crate::coding::{Coding, Codings};

pub(super) const INDEX_FILES: [&str; 2] = ["index.html", "index.htm"];
/// A file up to this size is read into memory; a larger one is sent from its descriptor.
const MAX_SMALL_BYTES: u64 = 64 << 10;

/// One attempt to find a path.
pub(super) struct Lookup<'l> {
    site: &'l Site,
    mode: Mode,
    codings: Codings,
    now: SystemTime,
    origins: Vec<Origin>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    /// For the loop: whatever would wait for the disk fails with `WouldBlock`.
    CachesOnly,
    Blocking,
}

pub(super) enum Found {
    File(Representation),
    /// The path names a directory that has an index or a listing, but lacks its slash.
    Directory,
    /// The path names a directory that is to be listed, here below the root.
    Listing(PathBuf),
    Nothing,
}

/// An open file. Its stamp comes from the descriptor, so it describes this file even if the name is replaced.
pub(super) struct Opened {
    path: PathBuf,
    file: Arc<File>,
    pub(super) kind: FileType,
    pub(super) stamp: Stamp,
}

impl<'l> Lookup<'l> {
    pub(super) fn new(site: &'l Site, mode: Mode, codings: Codings, now: SystemTime) -> Self {
        Self { site, mode, codings, now, origins: Vec::new() }
    }

    pub(super) fn run(self, path: &SitePath) -> io::Result<Found> {
        if path.ends_in_slash { self.find_in_directory(&path.relative) } else { self.find_named(&path.relative) }
    }

    fn find_named(mut self, path: &Path) -> io::Result<Found> {
        let is_directory = match self.open(path.to_owned())? {
            Some(opened) if opened.kind.is_file() => return self.load(opened),
            other => other.is_some_and(|opened| opened.kind.is_dir()),
        };
        if self.site.adds_html_extension
            && path.file_name().is_some()
            && let Some(page) = self.open_file(path.with_added_extension("html"))?
        {
            return self.load(page);
        }
        let has_page = is_directory && (self.site.lists_directories || self.open_index(path)?.is_some());
        Ok(if has_page { Found::Directory } else { Found::Nothing })
    }

    fn find_in_directory(mut self, path: &Path) -> io::Result<Found> {
        if let Some(index) = self.open_index(path)? {
            return self.load(index);
        }
        let directory = if self.site.lists_directories { self.open(path.to_owned())? } else { None };
        Ok(directory.filter(|opened| opened.kind.is_dir()).map_or(Found::Nothing, |opened| Found::Listing(opened.path)))
    }

    fn open_index(&mut self, directory: &Path) -> io::Result<Option<Opened>> {
        INDEX_FILES.iter().find_map(|name| self.open_file(directory.join(name)).transpose()).transpose()
    }

    fn open_file(&mut self, path: PathBuf) -> io::Result<Option<Opened>> {
        Ok(self.open(path)?.filter(|opened| opened.kind.is_file()))
    }

    /// Opens a path, and notes that the result depends on it.
    fn open(&mut self, path: PathBuf) -> io::Result<Option<Opened>> {
        let opened = self.site.open(&path, self.mode)?;
        self.origins.push(Origin { path, stamp: opened.as_ref().map(|opened| opened.stamp) });
        Ok(opened)
    }

    fn load(mut self, plain: Opened) -> io::Result<Found> {
        let is_svgz = media_type::is_svgz(&plain.path);
        let variant = if is_svgz { None } else { self.open_variant(&plain)? };
        let (coding, chosen) = match &variant {
            Some((coding, variant)) => (Some(*coding), variant),
            None => (is_svgz.then_some(Coding::Gzip), &plain),
        };
        let content = self.content(chosen)?;
        let media_type = match (MediaType::of(&plain.path), &content) {
            (media_type, _) if !media_type.is_text() => media_type,
            (text, Content::Memory(bytes)) if coding.is_none() => text.with_charset_of(bytes),
            (text, _) => text.with_charset_of(&self.read_start(&plain, SNIFFED_BYTES as u64)?),
        };
        let (stamp, modified, found_at) = (chosen.stamp, plain.stamp.modified, self.now);
        Ok(Found::File(Representation {
            content,
            media_type,
            coding,
            stamp,
            modified,
            found_at,
            origins: self.origins,
        }))
    }

    /// The best precompressed variant of `plain` that the client accepts. One that is missing is no origin, since it
    /// would bring nothing newer.
    fn open_variant(&mut self, plain: &Opened) -> io::Result<Option<(Coding, Opened)>> {
        for coding in self.codings.iter() {
            let path = plain.path.with_added_extension(coding.extension());
            match self.site.open(&path, self.mode) {
                Ok(Some(variant)) if variant.kind.is_file() && !variant.is_older_than(plain) => {
                    self.origins.push(Origin { path, stamp: Some(variant.stamp) });
                    return Ok(Some((coding, variant)));
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Err(error),
                _ => {}
            }
        }
        Ok(None)
    }

    fn content(&self, opened: &Opened) -> io::Result<Content> {
        let Opened { file, stamp, .. } = opened;
        match self.mode {
            _ if stamp.len <= MAX_SMALL_BYTES => Ok(Content::Memory(self.read_start(opened, stamp.len)?.into())),
            Mode::CachesOnly => Revision::record_cached(file.clone(), *stamp).map(Content::File),
            Mode::Blocking => Revision::record(file.clone(), *stamp).map(Content::File),
        }
    }

    fn read_start(&self, opened: &Opened, max_len: u64) -> io::Result<Vec<u8>> {
        let start = FileRegion { file: opened.file.clone(), offset: 0, len: opened.stamp.len.min(max_len) };
        match self.mode {
            Mode::CachesOnly => fs::read_region_cached(start),
            Mode::Blocking => fs::read_region(start),
        }
    }
}

impl Site {
    /// Gives `None` if `path` names nothing below the root, or a secret.
    pub(super) fn open(&self, path: &Path, mode: Mode) -> io::Result<Option<Opened>> {
        // The last two are what a socket and a device without a driver give.
        const ABSENT: [Errno; 5] = [Errno::NOTDIR, Errno::NAMETOOLONG, Errno::LOOP, Errno::NXIO, Errno::NODEV];
        let opened = match mode {
            Mode::CachesOnly => fs::open_beneath_cached(&self.root, path),
            Mode::Blocking => fs::open_beneath(&self.root, path),
        };
        match opened {
            Ok(file) => {
                let metadata = file.metadata()?;
                let (kind, stamp) = (metadata.file_type(), Stamp::from(&metadata));
                let opened = || Opened { path: path.to_owned(), file: Arc::new(file), kind, stamp };
                Ok((!self.is_secret(path, stamp.identity)).then(opened))
            }
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) if Errno::from_io_error(&error).is_some_and(|errno| ABSENT.contains(&errno)) => Ok(None),
            Err(error) => Err(error),
        }
    }
}

impl Opened {
    /// Some compressors copy the original's time, but only its whole seconds.
    fn is_older_than(&self, original: &Self) -> bool {
        let [ours, theirs] =
            [self, original].map(|opened| opened.stamp.modified.duration_since(UNIX_EPOCH).unwrap_or_default());
        if ours.subsec_nanos() == 0 { ours.as_secs() < theirs.as_secs() } else { ours < theirs }
    }
}
