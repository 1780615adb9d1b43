//! One spelling for each path, so that the router, middleware and services cannot disagree about what is asked for.

use std::borrow::Cow;

use http::Uri;
use http::uri::InvalidUri;
use percent_encoding::{CONTROLS, percent_encode_byte, utf8_percent_encode};

/// A request's path, in its normal form, and its query.
#[derive(Debug)]
pub(crate) struct Target<'a> {
    pub(crate) text: Cow<'a, str>,
    pub(crate) path_len: usize,
    /// Kept only where it differs.
    as_sent: Option<Box<str>>,
}

impl<'a> Target<'a> {
    /// Takes a path and query, or `*`.
    pub(crate) fn new(sent: Cow<'a, str>) -> Self {
        if let Some(path_len) = plain_path_len(&sent) {
            return Self { text: sent, path_len, as_sent: None };
        }
        let path_len = sent.find('?').unwrap_or(sent.len());
        let (path, query) = sent.split_at(path_len);
        match Some(normal(path)).filter(|normal| normal != path && path != "*") {
            Some(path) => Self { path_len: path.len(), text: (path + query).into(), as_sent: Some(sent.into()) },
            None => Self { text: sent, path_len, as_sent: None },
        }
    }

    /// Takes a target as it was sent. Bytes that are not UTF-8, such as a query in Latin-1, are percent-encoded.
    pub(crate) fn from_bytes(sent: &'a [u8]) -> Self {
        Self::new(crate::http1::escape_invalid_utf8(sent))
    }

    /// For a target whose [`plain_path_len`] is known.
    #[inline(always)]
    pub(crate) fn plain(text: &'a str, path_len: usize) -> Self {
        Self { text: Cow::Borrowed(text), path_len, as_sent: None }
    }

    /// Clients leave characters in a query unescaped that a `Uri` refuses. Escaped, they decode to the same values.
    pub(crate) fn to_uri(&self) -> Result<Uri, InvalidUri> {
        const REFUSED: &percent_encoding::AsciiSet = &CONTROLS.add(b'"').add(b'#').add(b'<').add(b'>');
        Cow::from(utf8_percent_encode(&self.text, REFUSED)).parse()
    }

    pub(crate) fn as_sent(&self) -> &str {
        self.as_sent.as_deref().unwrap_or(&self.text)
    }

    pub(crate) fn forget_spelling(&mut self) {
        self.as_sent = None;
    }

    pub(crate) fn into_owned(self) -> Target<'static> {
        Target { text: Cow::Owned(self.text.into_owned()), path_len: self.path_len, as_sent: self.as_sent }
    }
}

/// The length of the path, if one look shows that it is normal: it has nothing that is or needs an escape, and no slash
/// or dot follows a slash.
#[inline(always)]
pub(crate) fn plain_path_len(target: &str) -> Option<usize> {
    const STOPS: u8 = 1;
    const STOPS_AFTER_SLASH: u8 = 2;
    const KINDS: [u8; 256] = {
        let (mut kinds, mut byte) = ([STOPS; 256], 0);
        while byte < 128 {
            if byte == b'/' || byte == b'.' {
                kinds[byte as usize] = STOPS_AFTER_SLASH;
            } else if may_be_unescaped(byte) {
                kinds[byte as usize] = 0;
            }
            byte += 1;
        }
        kinds
    };
    let mut stops = STOPS | STOPS_AFTER_SLASH;
    for (at, &byte) in target.as_bytes().strip_prefix(b"/")?.iter().enumerate() {
        if KINDS[usize::from(byte)] & stops != 0 {
            return (byte == b'?').then_some(at + 1);
        }
        stops = if byte == b'/' { STOPS | STOPS_AFTER_SLASH } else { STOPS };
    }
    Some(target.len())
}

/// The normal form of RFC 3986, with repeated slashes merged. Punctuation keeps its spelling, since a back end may
/// tell `+` from `%2B`.
fn normal(path: &str) -> String {
    resolve(respell(path, is_unreserved).split('/'))
}

/// What the router compares: the same for any two normal paths that decode to the same segments.
#[inline]
pub(crate) fn key(path: &str) -> Cow<'_, str> {
    if path.contains('%') { literal_key(path).into() } else { path.into() }
}

/// The [`key`] of a part of a path that need not be normal, such as a route's.
pub(crate) fn literal_key(text: &str) -> String {
    respell(text, may_be_unescaped)
}

/// What else a service may take a [`key`] for. Many read an escaped slash or a backslash as a separator, and some
/// drop what follows a semicolon in a segment.
pub(crate) fn loose_reading(key: &str) -> Option<String> {
    memchr::memchr2(b'%', b';', key.as_bytes())?;
    let separated = key.replace("%2F", "/").replace("%5C", "/");
    Some(resolve(separated.split('/').filter_map(|segment| segment.split(';').next()))).filter(|loose| loose != key)
}

/// Undoes the escapes of the bytes that `is_bare` names, writes the others in upper case, and adds those that are due.
fn respell(path: &str, is_bare: fn(u8) -> bool) -> String {
    let digit = |byte: &u8| char::from(*byte).to_digit(16);
    let (mut rest, mut spelt) = (path.as_bytes(), String::with_capacity(path.len()));
    while let Some(&first) = rest.split_off_first() {
        let (byte, stays_bare) = match (first, rest.first().and_then(digit), rest.get(1).and_then(digit)) {
            (b'%', Some(high), Some(low)) => {
                rest = &rest[2..];
                let byte = (high << 4 | low) as u8;
                (byte, is_bare(byte))
            }
            _ => (first, first == b'/' || may_be_unescaped(first)),
        };
        if stays_bare { spelt.push(byte.into()) } else { spelt.push_str(percent_encode_byte(byte)) }
    }
    spelt
}

/// Joins segments without the empty ones, `.` and `..`, which cannot climb above the root.
fn resolve<'s>(segments: impl Iterator<Item = &'s str>) -> String {
    let (mut path, mut is_directory) = (String::new(), true);
    for segment in segments {
        is_directory = matches!(segment, "" | "." | "..");
        if segment == ".." {
            path.truncate(path.rfind('/').unwrap_or(0));
        } else if !is_directory {
            path.extend(["/", segment]);
        }
    }
    path.extend(is_directory.then_some('/'));
    path
}

const fn is_unreserved(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'.' | b'_' | b'~')
}

/// Within a segment.
const fn may_be_unescaped(byte: u8) -> bool {
    is_unreserved(byte) || matches!(byte, b'!' | b'$' | b'&'..=b',' | b':' | b';' | b'=' | b'@')
}
