//! Header fields, kept as HTTP/1.1 writes them.
//!
//! A request's fields stay in the receive buffer and a response's are sent with one copy. Looking one up is a scan,
//! which for the dozen fields of a real message costs less than building a map.

use std::borrow::Cow;
use std::fmt;

use http::{HeaderMap, HeaderName, HeaderValue};

use crate::{Error, Result};

/// The header fields of a message, in order. Names are compared without regard to case.
#[derive(Clone, Default)]
pub struct Headers<'a> {
    /// Valid `name: value` lines, each ended by CRLF.
    lines: Cow<'a, [u8]>,
    /// False only if no line [is about transport](is_about_transport), so that the lines can be sent unread.
    needs_review: bool,
}

impl<'a> Headers<'a> {
    /// No fields.
    pub const fn new() -> Self {
        Self::constant("")
    }

    /// Valid lines, none of which is about transport.
    #[inline]
    pub(crate) const fn constant(lines: &'static str) -> Self {
        Self { lines: Cow::Borrowed(lines.as_bytes()), needs_review: false }
    }

    /// Lines that a parser has found valid.
    #[inline]
    pub(crate) fn parsed(lines: &'a [u8]) -> Self {
        Self { lines: Cow::Borrowed(lines), needs_review: true }
    }

    /// The first value of `name`, if it is there and is UTF-8.
    pub fn get(&self, name: impl AsRef<str>) -> Option<&str> {
        str::from_utf8(self.get_all(name).next()?).ok()
    }

    /// Every value of `name`.
    pub fn get_all(&self, name: impl AsRef<str>) -> impl Iterator<Item = &[u8]> {
        self.lines().filter_map(move |line| value_if_named(line, name.as_ref()))
    }

    /// Whether `name` is there.
    pub fn contains(&self, name: impl AsRef<str>) -> bool {
        self.get_all(name).next().is_some()
    }

    /// The items of a comma-separated field such as `Connection`, over all of its lines.
    pub fn list(&self, name: impl AsRef<str>) -> impl Iterator<Item = &str> {
        self.get_all(name).flat_map(items).filter_map(|item| str::from_utf8(item).ok())
    }

    /// Whether the comma-separated field `name` has `item`, in any case.
    pub fn lists(&self, name: impl AsRef<str>, item: &str) -> bool {
        self.list(name).any(|listed| listed.eq_ignore_ascii_case(item))
    }

    /// Every field, as a name and a value.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.lines().map(split)
    }

    /// Adds a field, beside any others of that name.
    ///
    /// # Errors
    /// If the name is not a token, or the value has a line break or another control character.
    pub fn append(&mut self, name: impl AsRef<str>, value: impl AsRef<[u8]>) -> Result<()> {
        let (name, value) = (name.as_ref(), value.as_ref());
        if name.is_empty() || !name.bytes().all(is_token_byte) {
            return Err(Error::internal(format!("{name:?} is not a header name")));
        }
        if value.iter().any(|&byte| byte.is_ascii_control() && byte != b'\t') {
            return Err(Error::internal(format!("the value of the header {name:?} has a control character")));
        }
        self.push(name, value);
        Ok(())
    }

    /// Adds a field in place of any others of that name.
    ///
    /// # Errors
    /// As for [`append`](Self::append).
    pub fn insert(&mut self, name: impl AsRef<str>, value: impl AsRef<[u8]>) -> Result<()> {
        self.remove(&name);
        self.append(name, value)
    }

    /// Removes every field called `name`.
    pub fn remove(&mut self, name: impl AsRef<str>) {
        if self.contains(&name) {
            self.retain(|other, _| !other.eq_ignore_ascii_case(name.as_ref()));
        }
    }

    /// Keeps the fields for which `keep` is true.
    pub fn retain(&mut self, mut keep: impl FnMut(&str, &[u8]) -> bool) {
        let mut kept = Headers::new();
        self.iter().filter(|(name, value)| keep(name, value)).for_each(|(name, value)| kept.push(name, value));
        *self = kept;
    }

    /// A copy of the fields whose names `keep` accepts.
    pub(crate) fn filtered(&self, keep: impl Fn(&[u8]) -> bool) -> Headers<'static> {
        let mut kept = Vec::with_capacity(self.lines.len());
        for line in self.lines().filter(|line| keep(split_bytes(line).0)) {
            kept.extend_from_slice(line);
            kept.push(b'\n');
        }
        Headers { lines: kept.into(), needs_review: self.needs_review }
    }

    /// Copies the fields if they are borrowed.
    pub fn into_owned(self) -> Headers<'static> {
        Headers { lines: Cow::Owned(self.lines.into_owned()), needs_review: self.needs_review }
    }

    /// The fields as HTTP/1.1 sends them, without the blank line that ends a head.
    pub fn as_bytes(&self) -> &[u8] {
        &self.lines
    }

    pub(crate) fn content_length(&self) -> Option<u64> {
        crate::http1::parse_length(self.get_all("content-length").next()?).ok()
    }

    #[inline]
    pub(crate) fn needs_review(&self) -> bool {
        self.needs_review
    }

    /// The `Content-Type` without its parameters; empty if there is none.
    pub(crate) fn media_type(&self) -> &str {
        self.get("content-type").and_then(|value| value.split(';').next()).unwrap_or_default().trim_ascii()
    }

    /// Whether a response with these fields is a stream of events or of gRPC messages, which may be quiet for any time.
    #[cfg(feature = "client")]
    pub(crate) fn may_be_quiet(&self) -> bool {
        let media_type = self.media_type();
        media_type.eq_ignore_ascii_case("text/event-stream") || media_type.starts_with("application/grpc")
    }

    /// Adds a field that is known to be valid.
    pub(crate) fn push(&mut self, name: &str, value: &[u8]) {
        const USUAL_BYTES: usize = 256;
        if let Cow::Borrowed(lines) = self.lines {
            let mut owned = Vec::with_capacity(lines.len() + USUAL_BYTES);
            owned.extend_from_slice(lines);
            self.lines = Cow::Owned(owned);
        }
        let lines = self.lines.to_mut();
        for part in [name.as_bytes(), b": ", value, b"\r\n"] {
            lines.extend_from_slice(part);
        }
        self.needs_review |= is_about_transport(name);
    }

    /// Each line, with its CR but without its LF.
    pub(crate) fn lines(&self) -> impl Iterator<Item = &[u8]> {
        let mut start = 0;
        memchr::memchr_iter(b'\n', &self.lines).map(move |end| &self.lines[std::mem::replace(&mut start, end + 1)..end])
    }
}

/// Whether a field is one that the server writes itself or that describes one HTTP/1.1 connection.
pub(crate) fn is_about_transport(name: impl AsRef<[u8]>) -> bool {
    ["connection", "content-length", "date", "keep-alive", "proxy-connection", "transfer-encoding", "upgrade"]
        .iter()
        .any(|known| name.as_ref().eq_ignore_ascii_case(known.as_bytes()))
}

/// The non-empty items of one comma-separated value.
pub(crate) fn items(value: &[u8]) -> impl Iterator<Item = &[u8]> {
    value.split(|&byte| byte == b',').map(<[u8]>::trim_ascii).filter(|item| !item.is_empty())
}

#[inline(always)]
pub(crate) fn is_token_byte(byte: u8) -> bool {
    const IS_TOKEN: [bool; 256] = {
        let (mut table, mut byte) = ([false; 256], b'!');
        while byte <= b'~' {
            table[byte as usize] =
                !matches!(byte, b'"' | b'(' | b')' | b',' | b'/' | b':'..=b'@' | b'['..=b']' | b'{' | b'}');
            byte += 1;
        }
        table
    };
    IS_TOKEN[usize::from(byte)]
}

#[inline]
pub(crate) fn value_if_named<'l>(line: &'l [u8], name: &str) -> Option<&'l [u8]> {
    let (found, [b':', value @ ..]) = line.split_at_checked(name.len())? else { return None };
    found.eq_ignore_ascii_case(name.as_bytes()).then(|| value.trim_ascii())
}

fn split(line: &[u8]) -> (&str, &[u8]) {
    let (name, value) = split_bytes(line);
    (str::from_utf8(name).expect("names are ASCII"), value)
}

pub(crate) fn split_bytes(line: &[u8]) -> (&[u8], &[u8]) {
    let colon = line.iter().position(|&byte| byte == b':').expect("every line has a colon");
    (&line[..colon], line[colon + 1..].trim_ascii())
}

/// The values that nearly every request of some kind carries need no allocation.
fn to_value(bytes: &[u8]) -> Result<HeaderValue> {
    Ok(match bytes {
        b"*/*" => const { HeaderValue::from_static("*/*") },
        b"application/grpc" => const { HeaderValue::from_static("application/grpc") },
        b"application/json" => const { HeaderValue::from_static("application/json") },
        b"trailers" => const { HeaderValue::from_static("trailers") },
        _ => HeaderValue::from_bytes(bytes).map_err(Error::internal)?,
    })
}

impl From<&HeaderMap> for Headers<'static> {
    fn from(map: &HeaderMap) -> Self {
        let mut headers = Self::new();
        map.iter().for_each(|(name, value)| headers.push(name.as_str(), value.as_bytes()));
        headers
    }
}

impl TryFrom<&Headers<'_>> for HeaderMap {
    type Error = Error;

    /// Fails if there are more fields, or a longer name, than a map can hold.
    fn try_from(headers: &Headers<'_>) -> Result<Self> {
        let mut map = Self::new();
        for (name, value) in headers.lines().map(split_bytes) {
            let name = HeaderName::from_bytes(name).map_err(Error::internal)?;
            map.try_append(name, to_value(value)?).map_err(Error::internal)?;
        }
        Ok(map)
    }
}

impl fmt::Debug for Headers<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_map().entries(self.iter().map(|(name, value)| (name, String::from_utf8_lossy(value)))).finish()
    }
}
