//! Conditional and range requests, as RFC 9110 orders them in section 13.2.2.

use std::ops::Range;
use std::time::SystemTime;

use http::{Method, StatusCode};

use super::asset::Asset;
use crate::coding::Codings;
use crate::{Error, Headers, Request, Response};

/// What a request says about the version and the part that it wants.
pub(super) struct Conditions<'r> {
    headers: &'r Headers<'r>,
    /// Whether any field's name starts with `If-`.
    is_conditional: bool,
    range: Option<&'r str>,
    /// None for a range request, since a slice of a compressed file cannot be decoded.
    pub(super) codings: Codings,
}

enum Part {
    Whole,
    Slice(Range<u64>),
    Unsatisfiable,
}

impl<'r> Conditions<'r> {
    /// Passes over the fields once.
    #[inline]
    pub(super) fn of(request: &'r Request<'_>) -> Self {
        let headers = request.headers();
        let mut conditions = Self { headers, is_conditional: false, range: None, codings: Codings::default() };
        let mut has_codings = false;
        for line in headers.lines() {
            let starts = |name: &[u8]| line.get(..name.len()).is_some_and(|start| start.eq_ignore_ascii_case(name));
            conditions.is_conditional |= starts(b"if-");
            has_codings |= starts(b"accept-encoding:");
            if starts(b"range:") && request.method() == Method::GET {
                conditions.range = headers.get("range");
            }
        }
        if has_codings && conditions.range.is_none() {
            conditions.codings = Codings::accepted_by(headers);
        }
        conditions
    }

    #[inline]
    pub(super) fn answer(&self, asset: &Asset) -> Response {
        if self.is_conditional && self.has_failed(asset) {
            return Error::from(StatusCode::PRECONDITION_FAILED).into();
        }
        let (len, mut headers) = (asset.content.len(), asset.headers.clone());
        if self.is_conditional && self.is_unmodified(asset) {
            headers.retain(|name, _| matches!(name, "cache-control" | "etag" | "last-modified" | "vary"));
            return Response::from_parts(StatusCode::NOT_MODIFIED, headers, crate::Body::empty());
        }
        match self.range.filter(|_| self.may_resume(asset)).and_then(|range| part(range, len)).unwrap_or(Part::Whole) {
            Part::Whole => Response::from_parts(StatusCode::OK, headers, asset.content.body(0..len)),
            Part::Slice(range) => {
                headers.push("content-range", format!("bytes {}-{}/{len}", range.start, range.end - 1).as_bytes());
                Response::from_parts(StatusCode::PARTIAL_CONTENT, headers, asset.content.body(range))
            }
            Part::Unsatisfiable => Response::from(Error::from(StatusCode::RANGE_NOT_SATISFIABLE))
                .with_header("content-range", format!("bytes */{len}")),
        }
    }

    fn has_failed(&self, asset: &Asset) -> bool {
        match self.any_tag("if-match", |tag| tag == asset.etag) {
            Some(matches) => !matches,
            None => self.date("if-unmodified-since").is_some_and(|date| asset.modified > date),
        }
    }

    /// A date has to be the very one that was sent. A later one may be that of a version which has been rolled back.
    fn is_unmodified(&self, asset: &Asset) -> bool {
        self.any_tag("if-none-match", |tag| tag.strip_prefix("W/").unwrap_or(tag) == asset.etag)
            .unwrap_or_else(|| self.date("if-modified-since") == Some(asset.modified))
    }

    /// Whether the client can be trusted to hold other parts of this same version. If not, it gets the whole file.
    fn may_resume(&self, asset: &Asset) -> bool {
        let is_strong_date = |name| asset.has_strong_date && self.date(name) == Some(asset.modified);
        if self.headers.contains("if-range") {
            return self.headers.get("if-range") == Some(&asset.etag) || is_strong_date("if-range");
        }
        self.headers.contains("if-match")
            || !self.headers.contains("if-unmodified-since")
            || is_strong_date("if-unmodified-since")
    }

    /// `None` if the field is absent.
    fn any_tag(&self, name: &str, matches: impl Fn(&str) -> bool) -> Option<bool> {
        self.headers.list(name).map(|tag| tag == "*" || matches(tag)).reduce(|a, b| a || b)
    }

    fn date(&self, name: &str) -> Option<SystemTime> {
        httpdate::parse_http_date(self.headers.get(name)?).ok()
    }
}

/// The part of `len` bytes that a `Range` field asks for. `None` if the field is to be ignored: it is malformed, or
/// it has several ranges, for which the whole file is a right answer and a bounded one.
fn part(field: &str, len: u64) -> Option<Part> {
    let (_, range) = field.split_once('=').filter(|(unit, _)| unit.eq_ignore_ascii_case("bytes"))?;
    let (start, end) = match range.trim_ascii().split_once('-')? {
        ("", _) if len == 0 => return Some(Part::Whole),
        ("", count) => (len.saturating_sub(position(count)?), len),
        (first, "") => (position(first)?, len),
        (first, last) if position(last)? < position(first)? => return None,
        (first, last) => (position(first)?, position(last)?.saturating_add(1).min(len)),
    };
    Some(if start < end { Part::Slice(start..end) } else { Part::Unsatisfiable })
}

/// A number too large to hold is simply past the end of any file.
fn position(digits: &str) -> Option<u64> {
    let is_number = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
    is_number.then(|| digits.parse().unwrap_or(u64::MAX))
}
