//! Finding what a path names: a file, its precompressed variant, an index file or a directory.

use std::fs::{File, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use eddyline::fs;
use eddyline::pipeline::FileRegion;
use rustix::io::Errno;

use super::Site;
use super::asset::{Asset, Coding, Codings, Content, MAX_SMALL_BYTES, Origin, Stamp};
use super::listing::{self, Listing};
use super::path::SitePath;

const INDEX_FILES: [&str; 2] = ["index.html", "index.htm"];

pub(super) struct Lookup {
    pub(super) site: Arc<Site>,
    pub(super) path: SitePath,
    pub(super) codings: Codings,
    pub(super) now: SystemTime,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    /// For the loop: whatever would wait for the disk fails with `WouldBlock`.
    CachesOnly,
    Blocking,
}

pub(super) enum Found {
    Asset(Asset),
    /// The path names a directory, but lacks its slash.
    Directory,
    Listing(Listing),
    Nothing,
}

/// An open file. Its metadata comes from the descriptor, so it describes this file even if the name is replaced.
pub(super) struct Opened {
    path: PathBuf,
    pub(super) file: File,
    pub(super) metadata: Metadata,
}

impl Lookup {
    pub(super) fn run(&self, mode: Mode) -> io::Result<Found> {
        let path = &self.path.relative;
        if self.path.ends_in_slash {
            for name in INDEX_FILES {
                if let Some(index) = self.site.open(path.join(name), mode)?.filter(Opened::is_file) {
                    return self.load(index, mode);
                }
            }
            if !self.site.lists_directories {
                return Ok(Found::Nothing);
            }
        }
        let Some(opened) = self.site.open(path.clone(), mode)? else { return Ok(Found::Nothing) };
        match (self.path.ends_in_slash, opened.metadata.is_dir()) {
            (false, false) if opened.is_file() => self.load(opened, mode),
            (false, true) => Ok(Found::Directory),
            (true, true) if mode == Mode::CachesOnly => Err(ErrorKind::WouldBlock.into()),
            (true, true) => listing::read(&self.site, path, &opened.file).map(Found::Listing),
            (_, false) => Ok(Found::Nothing),
        }
    }

    fn load(&self, plain: Opened, mode: Mode) -> io::Result<Found> {
        let mut origins = vec![self.origin(&plain)];
        let media_type = mime_guess::from_path(&plain.path).first_raw();
        let (coding, chosen) = match self.variant(&plain, mode)? {
            Some((coding, variant)) => {
                origins.push(self.origin(&variant));
                (Some(coding), variant)
            }
            None => (None, plain),
        };
        let content = read(chosen.file, chosen.metadata.len(), mode)?;
        Ok(Found::Asset(Asset::new(content, origins, media_type, coding, self.now)))
    }

    fn origin(&self, opened: &Opened) -> Origin {
        Origin { path: self.site.root.join(&opened.path).components().collect(), stamp: Stamp::of(&opened.metadata) }
    }

    /// The best precompressed variant of `plain` that the client accepts.
    fn variant(&self, plain: &Opened, mode: Mode) -> io::Result<Option<(Coding, Opened)>> {
        for coding in self.codings.iter() {
            match self.site.open(plain.path.with_added_extension(coding.extension), mode) {
                Ok(Some(variant)) if variant.is_file() && !variant.is_older_than(plain) => {
                    return Ok(Some((coding, variant)));
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Err(error),
                _ => {}
            }
        }
        Ok(None)
    }
}

impl Site {
    /// Gives `None` if `path` names nothing below the root.
    pub(super) fn open(&self, path: PathBuf, mode: Mode) -> io::Result<Option<Opened>> {
        // The last two are what a socket and a device without a driver give.
        const ABSENT: [Errno; 5] = [Errno::NOTDIR, Errno::NAMETOOLONG, Errno::LOOP, Errno::NXIO, Errno::NODEV];
        let opened = match mode {
            Mode::CachesOnly => fs::open_beneath_cached(&self.root, &path),
            Mode::Blocking => fs::open_beneath(&self.root, &path),
        };
        match opened {
            Ok(file) => {
                let metadata = file.metadata()?;
                Ok((!self.is_secret(metadata.dev(), metadata.ino())).then_some(Opened { path, file, metadata }))
            }
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) if Errno::from_io_error(&error).is_some_and(|errno| ABSENT.contains(&errno)) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Each secret's path is looked up anew, because renewing a key or rotating a log gives it another inode.
    pub(super) fn is_secret(&self, device: u64, inode: u64) -> bool {
        self.secrets
            .iter()
            .flat_map(|path| path.metadata())
            .any(|secret| (secret.dev(), secret.ino()) == (device, inode))
    }
}

impl Opened {
    fn is_file(&self) -> bool {
        self.metadata.is_file()
    }

    /// Some compressors copy the original's time, but only its whole seconds.
    fn is_older_than(&self, original: &Self) -> bool {
        let (ours, theirs) = (&self.metadata, &original.metadata);
        let our_nanos = if ours.mtime_nsec() == 0 { theirs.mtime_nsec() } else { ours.mtime_nsec() };
        (ours.mtime(), our_nanos) < (theirs.mtime(), theirs.mtime_nsec())
    }
}

fn read(file: File, len: u64, mode: Mode) -> io::Result<Content> {
    if len > MAX_SMALL_BYTES {
        return Ok(Content::File(Arc::new(file), len));
    }
    let whole = FileRegion { file: Arc::new(file), offset: 0, len };
    let bytes = match mode {
        Mode::CachesOnly => fs::read_region_cached(whole),
        Mode::Blocking => fs::read_region(whole),
    };
    Ok(Content::Memory(bytes?.into()))
}
