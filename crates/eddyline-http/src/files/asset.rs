//! A file that is ready to send: its content, its validators and its header fields.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Range;
use std::path::PathBuf;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use eddyline::fs::{Revision, Stamp};

use super::media_type::MediaType;
use crate::coding::Coding;
use crate::{Body, Headers};

/// Some file systems keep times this coarsely, so a file that changed more recently can change again unnoticed.
const TIMESTAMP_GRAIN: Duration = Duration::from_secs(2);
/// How old a date must be to name one version of a file, by the rule of RFC 7232 section 2.2.2.
const STRONG_DATE_AGE: Duration = Duration::from_secs(60);

/// One form of a file, plain or compressed, as a lookup has found it.
pub(super) struct Representation {
    pub(super) content: Content,
    pub(super) media_type: MediaType,
    pub(super) coding: Option<Coding>,
    /// That of the file which `content` comes from, which may be a precompressed variant.
    pub(super) stamp: Stamp,
    /// That of the file which was asked for.
    pub(super) modified: SystemTime,
    /// When the lookup began.
    pub(super) found_at: SystemTime,
    /// Every path that decided the lookup. While none of them changes, another lookup would find the same.
    pub(super) origins: Vec<Origin>,
}

#[derive(Clone)]
pub(super) enum Content {
    Memory(Bytes),
    File(Revision),
}

pub(super) struct Origin {
    /// Relative to the root.
    pub(super) path: PathBuf,
    /// `None` if there was nothing at the path.
    pub(super) stamp: Option<Stamp>,
}

pub(super) struct Asset {
    pub(super) content: Content,
    /// With its quotes.
    pub(super) etag: String,
    /// In whole seconds, as HTTP has it.
    pub(super) modified: SystemTime,
    /// Whether a request may resume a download on the strength of `modified` alone.
    pub(super) has_strong_date: bool,
    pub(super) headers: Headers<'static>,
}

impl Representation {
    /// Whether any later change is sure to show in a [`Stamp`].
    pub(super) fn is_settled(&self) -> bool {
        self.origins.iter().flat_map(|origin| origin.stamp).all(|stamp| self.is_older(stamp.changed, TIMESTAMP_GRAIN))
    }

    pub(super) fn to_asset(&self) -> Asset {
        let version = (self.stamp, self.coding.map(Coding::name));
        let etag = format!("\"{:016x}\"", BuildHasherDefault::<DefaultHasher>::default().hash_one(version));
        let seconds = self.modified.min(self.found_at).duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        let modified = UNIX_EPOCH + Duration::from_secs(seconds);

        // Without `no-cache` a browser guesses how long its copy is good for, and shows it after the file has changed.
        let mut headers = Headers::constant(
            "cache-control: no-cache\r\nvary: accept-encoding\r\nx-content-type-options: nosniff\r\n",
        );
        headers.push("content-type", self.media_type.field_value().as_bytes());
        match self.coding {
            Some(coding) => headers.push("content-encoding", coding.name().as_bytes()),
            None => headers.push("accept-ranges", b"bytes"),
        }
        headers.push("etag", etag.as_bytes());
        headers.push("last-modified", httpdate::fmt_http_date(modified).as_bytes());
        let has_strong_date = self.is_older(modified, STRONG_DATE_AGE);
        Asset { content: self.content.clone(), etag, modified, has_strong_date, headers }
    }

    fn is_older(&self, time: SystemTime, than: Duration) -> bool {
        self.found_at.duration_since(time).is_ok_and(|age| age > than)
    }
}

impl Content {
    #[inline]
    pub(super) fn len(&self) -> u64 {
        match self {
            Self::Memory(bytes) => bytes.len() as u64,
            Self::File(revision) => revision.stamp().len,
        }
    }

    #[inline]
    pub(super) fn body(&self, range: Range<u64>) -> Body {
        match self {
            Self::Memory(bytes) => bytes.slice(range.start as usize..range.end as usize).into(),
            Self::File(revision) => revision.reader(range).into(),
        }
    }
}
