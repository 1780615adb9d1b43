//! A file's `Content-Type`: the media type from its extension, and for text the character set from its first bytes.

use std::borrow::Cow;
use std::path::Path;

use memchr::memmem;

/// How much of a text is searched for its character set.
pub(super) const SNIFFED_BYTES: usize = 4 << 10;

/// The extensions that mime_guess lacks, or for which it gives a type that browsers and players refuse.
const CORRECTIONS: [(&str, &str); 13] = [
    ("cjs", "text/javascript"),
    ("jsonl", "application/x-ndjson"),
    ("m3u8", "application/vnd.apple.mpegurl"),
    ("m4a", "audio/mp4"),
    ("m4s", "video/iso.segment"),
    ("map", "application/json"),
    ("mjs", "text/javascript"),
    ("ndjson", "application/x-ndjson"),
    ("otf", "font/otf"),
    ("ts", "video/mp2t"),
    ("woff", "font/woff"),
    ("xsl", "text/xsl"),
    ("zst", "application/zstd"),
];

#[derive(Clone, Copy)]
pub(super) struct MediaType {
    /// The type without parameters, such as `text/html`.
    pub(super) essence: &'static str,
    is_utf8: bool,
}

impl MediaType {
    /// The type of the file at `path`, with no character set yet.
    pub(super) fn of(path: &Path) -> Self {
        let essence = path.extension().and_then(|extension| extension.to_str()).and_then(|extension| {
            let correction = CORRECTIONS.iter().find(|(known, _)| extension.eq_ignore_ascii_case(known));
            correction.map(|&(_, essence)| essence).or_else(|| mime_guess::from_ext(extension).first_raw())
        });
        Self { essence: essence.unwrap_or("application/octet-stream"), is_utf8: false }
    }

    pub(super) fn is_text(self) -> bool {
        self.essence.starts_with("text/")
    }

    /// Labels a text as UTF-8, unless its `start` shows or declares something else. A browser believes the label over
    /// the text's own declaration, and without either it may guess at a legacy character set.
    pub(super) fn with_charset_of(self, start: &[u8]) -> Self {
        let start = &start[..start.len().min(SNIFFED_BYTES)];
        // An error with no length is a character that the end of `start` has cut.
        let is_valid = str::from_utf8(start).err().is_none_or(|error| error.error_len().is_none());
        let declared = match self.essence {
            "text/html" => declared_charset(start, b"<meta", b"charset", b'>'),
            "text/css" => declared_charset(start, b"@", b"charset", b';'),
            _ if start.starts_with(b"<?xml") => declared_charset(start, b"<?xml", b"encoding", b'>'),
            _ => None,
        };
        Self { is_utf8: is_valid && declared.is_none_or(|name| name == b"utf-8" || name == b"utf8"), ..self }
    }

    pub(super) fn field_value(self) -> Cow<'static, str> {
        if self.is_utf8 { [self.essence, "; charset=utf-8"].concat().into() } else { self.essence.into() }
    }
}

/// Whether the file is an image that is stored in gzip, which a browser undoes only if it is named as the coding.
pub(super) fn is_svgz(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("svgz"))
}

/// The name, in lower case, that follows `keyword` in the first statement from `opening` to `closing` that has one.
fn declared_charset(text: &[u8], opening: &[u8], keyword: &[u8], closing: u8) -> Option<Vec<u8>> {
    let text = text.to_ascii_lowercase();
    memmem::find_iter(&text, opening).find_map(|start| {
        let statement = text[start..].split(|&byte| byte == closing).next()?;
        let rest = &statement[memmem::find(statement, keyword)? + keyword.len()..];
        let mut words = rest.split(|byte| !byte.is_ascii_alphanumeric() && *byte != b'-');
        words.find(|word| !word.is_empty()).map(<[u8]>::to_vec)
    })
}
