//! Response heads that break the grammar in ways that browsers and other proxies put up with.
//!
//! Such a head is rewritten in the proper form, and its connection is not used again. So if the server meant its body to
//! end elsewhere, no other request can get the rest.

use super::scanner::{Scanner, Stop};
use super::{Framing, ResponseHead, parse_length};
use crate::headers::{is_token_byte, items};
use crate::{Error, Headers, Result};

/// Takes lines that end in LF alone, blank lines before the head, folded lines, space before a colon and control
/// characters in a value. A line that is no field is left out.
#[cold]
pub(super) fn repair(bytes: &[u8]) -> Result<ResponseHead<'static>, Stop> {
    let mut rest = bytes.trim_ascii_start();
    let Some(status_line) = take_line(&mut rest) else {
        return Err(Scanner(rest).status_line().err().unwrap_or(Stop::Incomplete));
    };
    let (version, status) = Scanner(&[status_line, b"\r\n"].concat()).status_line()?;
    let mut lines = Vec::new();
    while let line @ [_, ..] = take_line(&mut rest).ok_or(Stop::Incomplete)? {
        lines.push(line);
    }
    let mut headers = Headers::new();
    for folded in lines.chunk_by(|_, next| matches!(next[0], b' ' | b'\t')) {
        let mut field = folded.iter().map(|line| line.trim_ascii()).collect::<Vec<_>>().join(&b' ');
        field.iter_mut().filter(|byte| byte.is_ascii_control() && **byte != b'\t').for_each(|byte| *byte = b' ');
        let Some(colon) = memchr::memchr(b':', &field) else { continue };
        let (name, value) = (field[..colon].trim_ascii(), field[colon + 1..].trim_ascii());
        if !name.is_empty() && name.iter().copied().all(is_token_byte) {
            headers.push(str::from_utf8(name).expect("a token is ASCII"), value);
        }
    }
    let framing = settle_framing(&mut headers)?;
    Ok(ResponseHead { len: bytes.len() - rest.len(), version, status, headers, framing, keep_alive: false })
}

/// Where the body ends, if the fields agree on it. They may repeat themselves, and chunks override a length, even on
/// HTTP/1.0. `headers` keeps at most one true `Content-Length`.
fn settle_framing(headers: &mut Headers<'_>) -> Result<Framing> {
    let mut is_chunked = false;
    for coding in headers.get_all("transfer-encoding").flat_map(items) {
        if coding.eq_ignore_ascii_case(b"chunked") {
            is_chunked = true;
        } else if !coding.eq_ignore_ascii_case(b"identity") {
            return Err(Error::bad_request("the only Transfer-Encoding supported is chunked"));
        }
    }
    let lengths = headers.get_all("content-length").flat_map(items).map(parse_length).collect::<Result<Vec<_>>>();
    headers.remove("content-length");
    if is_chunked {
        return Ok(Framing::Chunked);
    }
    let lengths = lengths?;
    let Some(&len) = lengths.first() else { return Ok(Framing::UntilClose) };
    if lengths.iter().any(|&other| other != len) {
        return Err(Error::bad_request("the Content-Length fields conflict"));
    }
    headers.push("content-length", itoa::Buffer::new().format(len).as_bytes());
    Ok(Framing::Length(len))
}

/// Takes a whole line, and returns it without its ending.
fn take_line<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let line = rest.split_off(..=memchr::memchr(b'\n', rest)?)?;
    line.strip_suffix(b"\r\n").or_else(|| line.strip_suffix(b"\n"))
}
