//! Request and response heads: the syntax, the limits, and what the fields say about framing.

use std::borrow::Cow;
use std::str::Utf8Chunk;

use http::{Method, StatusCode, Version};
use percent_encoding::{CONTROLS, percent_encode};

use super::scanner::{MAX_FIELDS, Scanner, Stop};
use super::{Framing, lenient};
use crate::headers::items;
use crate::{Error, Headers, Result};

/// Parses heads from the front of a stream, one after another.
///
/// Offer it the same bytes again, with more behind them, until it returns a head.
#[derive(Clone, Copy, Debug)]
pub struct HeadParser {
    max_bytes: u32,
    /// How many bytes were last found incomplete.
    seen: u32,
}

/// The head of a request. It owns nothing, which lets the server keep it in registers.
#[derive(Clone, Copy, Debug)]
pub struct RequestHead<'a> {
    /// How many bytes it took, with the blank line.
    pub len: usize,
    pub(crate) method: &'a [u8],
    pub(crate) target: &'a [u8],
    pub(crate) field_lines: &'a [u8],
    /// HTTP/1.0 or HTTP/1.1.
    pub version: Version,
    /// Where the body ends.
    pub framing: Framing,
    /// Whether another request may follow.
    pub keep_alive: bool,
    /// Whether the client waits for `100 Continue` before it sends the body.
    pub expects_continue: bool,
}

impl<'a> RequestHead<'a> {
    /// The method.
    pub fn method(&self) -> Method {
        Method::from_bytes(self.method).expect("a method is any token")
    }

    /// The path and query, or `*`. Bytes that are not UTF-8 are percent-encoded.
    pub fn target(&self) -> Cow<'a, str> {
        match split_absolute(self.target) {
            None => escape_invalid_utf8(self.target),
            Some((_, target)) if target.starts_with(b"/") => escape_invalid_utf8(target),
            Some((_, query)) => format!("/{}", escape_invalid_utf8(query)).into(),
        }
    }

    /// The header fields. If the target was a whole URL, its authority has become the `Host`.
    pub fn headers(&self) -> Headers<'a> {
        let mut headers = Headers::parsed(self.field_lines);
        if let Some((authority, _)) = split_absolute(self.target) {
            headers.remove("host");
            headers.push("host", authority);
        }
        headers
    }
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
    #[inline(always)]
    pub fn request<'a>(&mut self, input: &'a [u8]) -> Result<Option<RequestHead<'a>>> {
        let Some(bytes) = self.worth_parsing(input) else { return Ok(None) };
        let (mut scanner, mut found) = (Scanner(bytes), ConnectionFields::default());
        let (method, target, version) = match scanner.request_line() {
            Ok(line) => line,
            Err(stop) => return self.stop(stop, bytes, StatusCode::URI_TOO_LONG).map(|()| None),
        };
        let field_lines = match scanner.fields(MAX_FIELDS, |name, value| found.note(name, value, version)) {
            Ok(lines) => lines,
            Err(stop) => return self.stop(stop, bytes, StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE).map(|()| None),
        };
        self.seen = 0;
        if found.hosts > 1 || (found.hosts == 0 && version == Version::HTTP_11) {
            return Err(Error::bad_request("a request needs exactly one Host field"));
        }
        if !target.starts_with(b"/") || method == b"CONNECT" {
            check_unusual_target(method, target)?;
        }
        let expects_continue = found.has_expect && version == Version::HTTP_11;
        if expects_continue {
            check_expectation(field_lines)?;
        }
        let (len, keep_alive) = (bytes.len() - scanner.0.len(), found.keeps_alive(version));
        let framing = found.framing.unwrap_or(Framing::Length(0));
        Ok(Some(RequestHead { len, method, target, field_lines, version, framing, keep_alive, expects_continue }))
    }

    /// Parses the head of the response to a `method` request, or returns `None` until all of it is there.
    ///
    /// A sloppy head, such as one with folded lines or with lines that end in LF alone, is repaired. Its connection may
    /// not be used again.
    ///
    /// # Errors
    /// If it is not HTTP, too long or ambiguous about where its body ends.
    pub fn response<'a>(&mut self, input: &'a [u8], method: &Method) -> Result<Option<ResponseHead<'a>>> {
        let Some(bytes) = self.worth_parsing(input) else { return Ok(None) };
        let (mut scanner, mut found) = (Scanner(bytes), ConnectionFields::default());
        let scanned = scanner.status_line().and_then(|(version, status)| {
            let lines = scanner.fields(u32::MAX, |name, value| found.note(name, value, version))?;
            let (len, headers) = (bytes.len() - scanner.0.len(), Headers::parsed(lines));
            let (framing, keep_alive) = (found.framing.unwrap_or(Framing::UntilClose), found.keeps_alive(version));
            Ok(ResponseHead { len, status, version, headers, framing, keep_alive })
        });
        let repair = |stop| if let Stop::Invalid(_) = stop { lenient::repair(bytes) } else { Err(stop) };
        let mut head = match scanned.or_else(repair) {
            Ok(head) => head,
            Err(stop) => return self.stop(stop, bytes, StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE).map(|()| None),
        };
        self.seen = 0;
        if method == Method::HEAD || !status_allows_body(head.status) {
            head.framing = Framing::Length(0);
        }
        head.keep_alive &= head.framing != Framing::UntilClose;
        Ok(Some(head))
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

    #[cold]
    fn stop(&mut self, stop: Stop, bytes: &[u8], status_if_full: StatusCode) -> Result<()> {
        self.seen = bytes.len() as u32;
        match stop {
            Stop::Invalid(error) => Err(error),
            Stop::Incomplete if self.seen < self.max_bytes => Ok(()),
            Stop::Incomplete => Err(too_long(status_if_full, self.max_bytes as usize)),
        }
    }
}

#[inline]
pub(crate) fn status_allows_body(status: StatusCode) -> bool {
    !matches!(status.as_u16(), 100..200 | 204 | 304)
}

/// What the fields of a head say about the connection.
#[derive(Default)]
struct ConnectionFields {
    framing: Option<Framing>,
    hosts: u8,
    has_expect: bool,
    says_close: bool,
    says_keep_alive: bool,
}

impl ConnectionFields {
    fn keeps_alive(&self, version: Version) -> bool {
        !self.says_close && (version == Version::HTTP_11 || self.says_keep_alive)
    }

    #[inline(always)]
    fn note(&mut self, name: &[u8], value: &[u8], version: Version) -> Result<()> {
        // Setting this bit lowers a letter, and makes a letter or a hyphen of no other byte that a name can have.
        let is = |known: &[u8]| {
            name.iter().zip(known).fold(0, |differ, (byte, known)| differ | ((byte | 0x20) ^ known)) == 0
        };
        match name.len() {
            4 if is(b"host") => {
                self.hosts = self.hosts.saturating_add(1);
                check_host(value.trim_ascii())?;
            }
            6 if is(b"expect") => self.has_expect = true,
            10 if is(b"connection") => {
                for item in items(value) {
                    self.says_close |= item.eq_ignore_ascii_case(b"close");
                    self.says_keep_alive |= item.eq_ignore_ascii_case(b"keep-alive");
                }
            }
            14 if is(b"content-length") => self.frame(Framing::Length(parse_length(value.trim_ascii())?))?,
            17 if is(b"transfer-encoding") => self.frame(parse_coding(value.trim_ascii(), version)?)?,
            _ => {}
        }
        Ok(())
    }

    #[inline]
    fn frame(&mut self, framing: Framing) -> Result<()> {
        match self.framing.replace(framing) {
            Some(earlier) if earlier != framing || earlier == Framing::Chunked => {
                Err(Error::bad_request("the Content-Length and Transfer-Encoding fields conflict"))
            }
            _ => Ok(()),
        }
    }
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

/// Lets through a whole URL and `OPTIONS *`.
#[cold]
fn check_unusual_target(method: &[u8], target: &[u8]) -> Result<()> {
    match split_absolute(target) {
        _ if method == b"CONNECT" => Err(Error::new(StatusCode::NOT_IMPLEMENTED, "CONNECT is not supported")),
        Some((authority, _)) if !authority.is_empty() => check_host(authority),
        _ if method == b"OPTIONS" && target == b"*" => Ok(()),
        _ => Err(Error::bad_request("the target must start with a slash")),
    }
}

/// Old clients leave a query in their own encoding, unescaped. Escaped, it stands for the same bytes.
pub(crate) fn escape_invalid_utf8(target: &[u8]) -> Cow<'_, str> {
    let escape = |chunk: Utf8Chunk<'_>| format!("{}{}", chunk.valid(), percent_encode(chunk.invalid(), CONTROLS));
    str::from_utf8(target).map_or_else(|_| target.utf8_chunks().map(escape).collect(), Cow::Borrowed)
}

/// The authority of a target that is a whole URL, and what follows it.
fn split_absolute(target: &[u8]) -> Option<(&[u8], &[u8])> {
    let after =
        |scheme: &[u8]| target.split_at_checked(scheme.len()).filter(|(start, _)| start.eq_ignore_ascii_case(scheme));
    let (_, rest) = after(b"http://").or_else(|| after(b"https://"))?;
    Some(rest.split_at(memchr::memchr2(b'/', b'?', rest).unwrap_or(rest.len())))
}

#[cold]
pub(crate) fn too_long(status: StatusCode, max_bytes: usize) -> Error {
    Error::new(status, format!("the head exceeds the {max_bytes}-byte limit"))
}

#[cold]
pub(crate) fn check_expectation(field_lines: &[u8]) -> Result<()> {
    if Headers::parsed(field_lines).list("expect").all(|item| item.eq_ignore_ascii_case("100-continue")) {
        return Ok(());
    }
    Err(Error::new(StatusCode::EXPECTATION_FAILED, "only 100-continue can be expected"))
}
