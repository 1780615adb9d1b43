//! A file that is ready to send: its content, its validators and its header fields.

use std::fs::{File, Metadata};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use eddyline::pipeline::FileRegion;

use crate::{Body, Headers};

/// A file up to this size is read into memory; a larger one is sent from its descriptor.
pub(super) const MAX_SMALL_BYTES: u64 = 16 << 10;
/// Some file systems keep times this coarsely, so a file that changed more recently can change again unnoticed.
const TIMESTAMP_GRAIN: Duration = Duration::from_secs(2);

pub(super) struct Asset {
    pub(super) content: Content,
    /// The file that was asked for, and then the variant that stands in for it, if one does.
    pub(super) origins: Vec<Origin>,
    /// With its quotes.
    pub(super) etag: String,
    /// In whole seconds, as HTTP has it.
    pub(super) modified: SystemTime,
    pub(super) headers: Headers<'static>,
    /// Whether any later change is sure to show in a [`Stamp`].
    pub(super) is_settled: bool,
}

pub(super) enum Content {
    Memory(Bytes),
    File(Arc<File>, u64),
}

pub(super) struct Origin {
    pub(super) path: PathBuf,
    pub(super) stamp: Stamp,
}

/// One version of one file. The time of the last status change is what catches a copy that keeps size and date.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Stamp {
    device: u64,
    inode: u64,
    len: u64,
    modified: SystemTime,
    changed: SystemTime,
}

/// A content coding for which a precompressed file may exist.
#[derive(Clone, Copy)]
pub(super) struct Coding {
    name: &'static str,
    pub(super) extension: &'static str,
}

/// A set of [`Coding`]s.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Codings([bool; CODINGS.len()]);

/// The most compact comes first.
const CODINGS: [Coding; 3] = [
    Coding { name: "br", extension: "br" },
    Coding { name: "zstd", extension: "zst" },
    Coding { name: "gzip", extension: "gz" },
];

impl Asset {
    pub(super) fn new(
        content: Content,
        origins: Vec<Origin>,
        media_type: Option<&str>,
        coding: Option<Coding>,
        now: SystemTime,
    ) -> Self {
        let stamps = || origins.iter().map(|origin| origin.stamp);
        let version = (stamps().next_back(), coding.map(|coding| coding.name));
        let etag = format!("\"{:016x}\"", BuildHasherDefault::<DefaultHasher>::default().hash_one(version));
        let seconds = origins[0].stamp.modified.min(now).duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        let modified = UNIX_EPOCH + Duration::from_secs(seconds);
        let is_settled = stamps().all(|stamp| now.duration_since(stamp.changed).is_ok_and(|age| age > TIMESTAMP_GRAIN));

        // Without `no-cache` a browser guesses how long its copy is good for, and shows it after the file has changed.
        let mut headers = Headers::constant(
            "accept-ranges: bytes\r\ncache-control: no-cache\r\nvary: accept-encoding\r\n\
             x-content-type-options: nosniff\r\n",
        );
        let media_type = media_type.unwrap_or("application/octet-stream");
        let charset = if media_type.starts_with("text/") { "; charset=utf-8" } else { "" };
        headers.push("content-type", [media_type, charset].concat().as_bytes());
        coding.inspect(|coding| headers.push("content-encoding", coding.name.as_bytes()));
        headers.push("etag", etag.as_bytes());
        headers.push("last-modified", httpdate::fmt_http_date(modified).as_bytes());
        Self { content, origins, etag, modified, headers, is_settled }
    }

    pub(super) fn len(&self) -> u64 {
        match &self.content {
            Content::Memory(bytes) => bytes.len() as u64,
            Content::File(_, len) => *len,
        }
    }

    #[inline]
    pub(super) fn body(&self, Range { start, end }: Range<u64>) -> Body {
        match &self.content {
            Content::Memory(bytes) => bytes.slice(start as usize..end as usize).into(),
            Content::File(file, _) => FileRegion { file: file.clone(), offset: start, len: end - start }.into(),
        }
    }
}

impl Stamp {
    pub(super) fn of(metadata: &Metadata) -> Self {
        let time = |seconds: i64, nanos: i64| UNIX_EPOCH + Duration::new(seconds.max(0) as u64, nanos as u32);
        Self {
            device: metadata.dev(),
            inode: metadata.ino(),
            len: metadata.len(),
            modified: time(metadata.mtime(), metadata.mtime_nsec()),
            changed: time(metadata.ctime(), metadata.ctime_nsec()),
        }
    }
}

impl Codings {
    pub(super) fn accepted_by(headers: &Headers<'_>) -> Self {
        Self(CODINGS.map(|coding| headers.accepts_encoding(coding.name)))
    }

    pub(super) fn iter(self) -> impl Iterator<Item = Coding> {
        CODINGS.into_iter().zip(self.0).filter_map(|(coding, is_in)| is_in.then_some(coding))
    }
}
