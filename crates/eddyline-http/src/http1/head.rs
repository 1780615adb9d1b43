//! Request and response heads: the syntax, the limits, and what the fields say about framing.

use std::borrow::Cow;
use std::mem::MaybeUninit;

use http::{Method, StatusCode, Version};
use httparse::{Header, Status};

use super::Framing;
use crate::headers::items;
use crate::{Error, Headers, Result};

/// The most fields in a head or in trailers.
pub(crate) const MAX_FIELDS: usize = 128;

/// Parses heads from the front of a stream, one after another.
///
/// Offer it the same bytes again, with more behind them, until it returns a head.
#[derive(Clone, Copy, Debug)]
pub struct HeadParser {
    max_bytes: u32,
    /// How many bytes were last found incomplete.
    seen: u32,
}

/// The head of a request.
#[derive(Debug)]
pub struct RequestHead<'a> {
    /// How many bytes it took, with the blank line.
    pub len: usize,
    /// The method.
    pub method: Method,
    /// The path and query, or `*`. An absolute target's authority has become the `Host` field.
    pub target: Cow<'a, str>,
    /// HTTP/1.0 or HTTP/1.1.
    pub version: Version,
    /// The header fields.
    pub headers: Headers<'a>,
    /// Where the body ends.
    pub framing: Framing,
    /// Whether another request may follow.
    pub keep_alive: bool,
    /// Whether the client waits for `100 Continue` before it sends the body.
    pub expects_continue: bool,
}

/// The head of a response.
#[derive(Debug)]
pub struct ResponseHead<'a> {
    /// How many bytes it took, with the blank line.
    pub len: usize,
    /// The status. After an informational one, other than 101, another head follows.
    pub status: StatusCode,
    /// HTTP/1.0 or HTTP/1.1.
    pub version: Version,
    /// The header fields.
    pub headers: Headers<'a>,
    /// Where the body ends.
    pub framing: Framing,
    /// Whether the connection may be used again.
    pub keep_alive: bool,
}

impl HeadParser {
    /// A parser that refuses heads longer than `max_bytes`.
    pub fn new(max_bytes: usize) -> Self {
        Self { max_bytes: max_bytes.try_into().unwrap_or(u32::MAX), seen: 0 }
    }

    /// Parses a request head, or returns `None` until all of it is there.
    ///
    /// # Errors
    /// With the status to answer before closing: 400, 414, 417, 431 or 501.
    #[inline]
    pub fn request<'a>(&mut self, input: &'a [u8]) -> Result<Option<RequestHead<'a>>> {
        let Some(bytes) = self.worth_parsing(input) else { return Ok(None) };
        let mut fields = [const { MaybeUninit::uninit() }; MAX_FIELDS];
        let mut parsed = httparse::Request::new(&mut []);
        let len = match parsed.parse_with_uninit_headers(bytes, &mut fields) {
            Ok(Status::Complete(len)) => len,
            Ok(Status::Partial) if parsed.path.is_none() => return self.incomplete(bytes, StatusCode::URI_TOO_LONG),
            Ok(Status::Partial) => return self.incomplete(bytes, StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE),
            Err(error) => return Err(syntax_error(error)),
        };
        self.seen = 0;
        let version = version(parsed.version);
        let (mut headers, facts) = review(&bytes[..len], parsed.headers, version)?;
        if facts.hosts > 1 || (facts.hosts == 0 && version == Version::HTTP_11) {
            return Err(Error::bad_request("a request needs exactly one Host field"));
        }
        let method = Method::from_bytes(parsed.method.unwrap_or_default().as_bytes())
            .map_err(|_| syntax_error(httparse::Error::Token))?;
        let target = match parsed.path.unwrap_or_default() {
            target if target.starts_with('/') => Cow::Borrowed(target),
            target => unusual_target(&method, target, &mut headers)?,
        };
        let expects_continue = facts.has_expect && version == Version::HTTP_11;
        if expects_continue && !headers.list("expect").all(|item| item.eq_ignore_ascii_case("100-continue")) {
            return Err(Error::new(StatusCode::EXPECTATION_FAILED, "only 100-continue can be expected"));
        }
        let (framing, keep_alive) = (facts.framing.unwrap_or(Framing::Length(0)), facts.keeps_alive(version));
        Ok(Some(RequestHead { len, method, target, version, headers, framing, keep_alive, expects_continue }))
    }

    /// Parses the head of the response to a `method` request, or returns `None` until all of it is there.
    ///
    /// # Errors
    /// If it is malformed, too long or ambiguous about where its body ends.
    pub fn response<'a>(&mut self, input: &'a [u8], method: &Method) -> Result<Option<ResponseHead<'a>>> {
        let Some(bytes) = self.worth_parsing(input) else { return Ok(None) };
        let mut fields = [const { MaybeUninit::uninit() }; MAX_FIELDS];
        let mut parsed = httparse::Response::new(&mut []);
        let config = httparse::ParserConfig::default();
        let Status::Complete(len) =
            config.parse_response_with_uninit_headers(&mut parsed, bytes, &mut fields).map_err(syntax_error)?
        else {
            return self.incomplete(bytes, StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE);
        };
        self.seen = 0;
        let version = version(parsed.version);
        let status =
            StatusCode::from_u16(parsed.code.unwrap_or_default()).map_err(|_| syntax_error(httparse::Error::Status))?;
        let (headers, facts) = review(&bytes[..len], parsed.headers, version)?;
        let has_body = method != Method::HEAD && status_allows_body(status);
        let framing = if has_body { facts.framing.unwrap_or(Framing::UntilClose) } else { Framing::Length(0) };
        let keep_alive = facts.keeps_alive(version) && framing != Framing::UntilClose;
        Ok(Some(ResponseHead { len, status, version, headers, framing, keep_alive }))
    }

    /// The bytes within the limit, unless no line has ended since the last try. So a head that trickles in is parsed
    /// once a line, not once a byte.
    #[inline]
    fn worth_parsing<'a>(&mut self, input: &'a [u8]) -> Option<&'a [u8]> {
        let bytes = &input[..input.len().min(self.max_bytes as usize)];
        let fresh = bytes.get(self.seen as usize..).unwrap_or(bytes);
        if self.seen == 0 || bytes.len() == self.max_bytes as usize || memchr::memchr(b'\n', fresh).is_some() {
            return Some(bytes);
        }
        self.seen = bytes.len() as u32;
        None
    }

    fn incomplete<T>(&mut self, bytes: &[u8], status_if_full: StatusCode) -> Result<Option<T>> {
        self.seen = bytes.len() as u32;
        if self.seen < self.max_bytes {
            return Ok(None);
        }
        Err(Error::new(status_if_full, format!("the head exceeds the {}-byte limit", self.max_bytes)))
    }
}

pub(crate) fn status_allows_body(status: StatusCode) -> bool {
    !matches!(status.as_u16(), 100..200 | 204 | 304)
}

/// What the fields of a head say about the connection.
#[derive(Default)]
struct Facts {
    framing: Option<Framing>,
    hosts: u8,
    has_expect: bool,
    says_close: bool,
    says_keep_alive: bool,
}

impl Facts {
    fn keeps_alive(&self, version: Version) -> bool {
        !self.says_close && (version == Version::HTTP_11 || self.says_keep_alive)
    }

    #[inline]
    fn note(&mut self, Header { name, value }: &Header<'_>, version: Version) -> Result<()> {
        match name.len() {
            4 if name.eq_ignore_ascii_case("host") => {
                self.hosts += 1;
                check_host(value)?;
            }
            6 if name.eq_ignore_ascii_case("expect") => self.has_expect = true,
            10 if name.eq_ignore_ascii_case("connection") => {
                for item in items(value) {
                    self.says_close |= item.eq_ignore_ascii_case(b"close");
                    self.says_keep_alive |= item.eq_ignore_ascii_case(b"keep-alive");
                }
            }
            14 if name.eq_ignore_ascii_case("content-length") => self.frame(Framing::Length(parse_length(value)?))?,
            17 if name.eq_ignore_ascii_case("transfer-encoding") => self.frame(parse_coding(value, version)?)?,
            _ => {}
        }
        Ok(())
    }

    fn frame(&mut self, framing: Framing) -> Result<()> {
        match self.framing.replace(framing) {
            Some(earlier) if earlier != framing || earlier == Framing::Chunked => {
                Err(Error::bad_request("the Content-Length and Transfer-Encoding fields conflict"))
            }
            _ => Ok(()),
        }
    }
}

#[inline]
fn review<'a>(head: &'a [u8], fields: &[Header<'_>], version: Version) -> Result<(Headers<'a>, Facts)> {
    let mut facts = Facts::default();
    fields.iter().try_for_each(|field| facts.note(field, version))?;
    Ok((field_lines(head, fields)?, facts))
}

/// The lines of `head` that hold `fields`. httparse also ends a line at a bare LF, where other parsers do not.
#[inline]
pub(super) fn field_lines<'a>(head: &'a [u8], fields: &[Header<'_>]) -> Result<Headers<'a>> {
    let start = |field: &Header<'_>| field.name.as_ptr().addr() - head.as_ptr().addr();
    let follows_crlf = |field| start(field) == 0 || head[..start(field)].ends_with(b"\r\n");
    if !head.ends_with(b"\r\n\r\n") || !fields.iter().all(follows_crlf) {
        return Err(syntax_error(httparse::Error::NewLine));
    }
    let end = head.len() - 2;
    Ok(Headers::parsed(&head[fields.first().map_or(end, start)..end]))
}

pub(crate) fn parse_length(value: &[u8]) -> Result<u64> {
    let digit = |byte: u8| byte.is_ascii_digit().then(|| u64::from(byte - b'0'));
    let length = value.iter().try_fold(0_u64, |length, &byte| length.checked_mul(10)?.checked_add(digit(byte)?));
    length.filter(|_| !value.is_empty()).ok_or_else(|| Error::bad_request("the Content-Length is not a decimal number"))
}

fn parse_coding(value: &[u8], version: Version) -> Result<Framing> {
    if version == Version::HTTP_10 {
        Err(Error::bad_request("HTTP/1.0 has no Transfer-Encoding"))
    } else if value.eq_ignore_ascii_case(b"chunked") {
        Ok(Framing::Chunked)
    } else if items(value).last().is_some_and(|last| last.eq_ignore_ascii_case(b"chunked")) {
        Err(Error::new(StatusCode::NOT_IMPLEMENTED, "the only Transfer-Encoding supported is chunked"))
    } else {
        Err(Error::bad_request("the last Transfer-Encoding must be chunked"))
    }
}

/// A host ends up in links and redirects, so it may hold nothing that ends an authority or leaves a quoted string.
#[inline]
pub(crate) fn check_host(host: &[u8]) -> Result<()> {
    const ALLOWED: [bool; 256] = {
        let (mut allowed, mut byte) = ([false; 256], b'!');
        while byte <= b'~' {
            allowed[byte as usize] =
                !matches!(byte, b'"' | b'#' | b'/' | b'<' | b'>' | b'?' | b'@' | b'\\' | b'^' | b'`' | b'{'..=b'}');
            byte += 1;
        }
        allowed
    };
    let is_valid = host.iter().all(|&byte| ALLOWED[usize::from(byte)]);
    if is_valid { Ok(()) } else { Err(Error::bad_request("the Host field is invalid")) }
}

/// Reduces `http://host/path` to its path, and lets `OPTIONS *` through.
#[cold]
fn unusual_target(method: &Method, target: &str, headers: &mut Headers<'_>) -> Result<Cow<'static, str>> {
    if method == Method::OPTIONS && target == "*" {
        return Ok(Cow::Borrowed("*"));
    }
    if method == Method::CONNECT {
        return Err(Error::new(StatusCode::NOT_IMPLEMENTED, "CONNECT is not supported"));
    }
    let uri = target.parse::<http::Uri>().ok().filter(|uri| uri.scheme().is_some());
    let uri = uri.ok_or_else(|| Error::bad_request("the target must start with a slash"))?;
    let host = uri.authority().map_or("", |authority| authority.as_str());
    check_host(host.as_bytes())?;
    headers.insert("host", host)?;
    Ok(uri.query().map_or_else(|| uri.path().to_owned(), |query| format!("{}?{query}", uri.path())).into())
}

fn version(minor: Option<u8>) -> Version {
    if minor == Some(0) { Version::HTTP_10 } else { Version::HTTP_11 }
}

#[cold]
pub(super) fn syntax_error(error: httparse::Error) -> Error {
    match error {
        httparse::Error::TooManyHeaders => Error::new(
            StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
            format!("there are over {MAX_FIELDS} header fields"),
        ),
        httparse::Error::NewLine => Error::bad_request("lines must end in CRLF"),
        httparse::Error::Token => Error::bad_request("the method or the target has an invalid character"),
        error => Error::bad_request(format!("the head is malformed: {error}")),
    }
}
