//! The syntax of heads and trailers.
//!
//! One pass checks the bytes and shows each field to the caller, so no table of fields is built. It takes the grammar
//! and nothing else: no bare CR or LF, no space before a colon, no folded line.

use http::{StatusCode, Version};

use crate::headers::is_token_byte;
use crate::{Error, Result};

/// The most fields in the head of a request, or in trailers.
pub(crate) const MAX_FIELDS: u32 = 128;

/// Why a scan did not get to the end.
pub(super) enum Stop {
    /// The bytes so far are valid.
    Incomplete,
    Invalid(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Invalid(error)
    }
}

/// The bytes that have not been scanned yet.
pub(super) struct Scanner<'a>(pub(super) &'a [u8]);

impl<'a> Scanner<'a> {
    /// The method, the target and the version.
    #[inline(always)]
    pub(super) fn request_line(&mut self) -> Result<(&'a [u8], &'a [u8], Version), Stop> {
        while let Some(rest) = self.0.strip_prefix(b"\r\n") {
            self.0 = rest;
        }
        let method = self.token();
        if method.is_empty() {
            return Err(mismatch(self.0, b"\r\n", "the request does not start with a method"));
        }
        self.expect(b" ", "the method is malformed")?;
        let target = self.until_control_or_below(b'!');
        self.expect(b" ", "the target has a control character, or no version follows it")?;
        let version = self.version()?;
        self.expect(b"\r\n", "lines must end in CRLF")?;
        Ok((method, target, version))
    }

    pub(super) fn status_line(&mut self) -> Result<(Version, StatusCode), Stop> {
        let version = self.version()?;
        self.expect(b" ", "the status line is malformed")?;
        let code = self.until_control_or_below(b'!');
        self.rest_of_line()?;
        Ok((version, StatusCode::from_bytes(code).map_err(|_| Error::bad_request("the status is malformed"))?))
    }

    /// Shows `note` each name and untrimmed value. Returns their lines, without the blank one that it takes last.
    #[inline(always)]
    pub(super) fn fields(
        &mut self,
        max_fields: u32,
        mut note: impl FnMut(&[u8], &[u8]) -> Result<()>,
    ) -> Result<&'a [u8], Stop> {
        let start = self.0;
        for _ in 0..=max_fields {
            let lines = &start[..start.len() - self.0.len()];
            let name = self.token();
            if name.is_empty() {
                self.expect(b"\r\n", "a line is folded, has no field name, or does not end in CRLF")?;
                return Ok(lines);
            }
            self.expect(b":", "a field name must be followed by a colon")?;
            note(name, self.rest_of_line()?)?;
        }
        Err(too_many_fields().into())
    }

    #[inline(always)]
    fn version(&mut self) -> Result<Version, Stop> {
        if let Some(rest) = self.0.strip_prefix(b"HTTP/1.1") {
            self.0 = rest;
            return Ok(Version::HTTP_11);
        }
        self.expect(b"HTTP/1.0", "the version must be HTTP/1.1 or HTTP/1.0").map(|()| Version::HTTP_10)
    }

    #[inline(always)]
    fn rest_of_line(&mut self) -> Result<&'a [u8], Stop> {
        let start = self.0;
        self.until_control_or_below(b' ');
        while let [b'\t', rest @ ..] = self.0 {
            self.0 = rest;
            self.until_control_or_below(b' ');
        }
        let text = &start[..start.len() - self.0.len()];
        self.expect(b"\r\n", "lines must end in CRLF and hold no control character")?;
        Ok(text)
    }

    #[inline(always)]
    fn token(&mut self) -> &'a [u8] {
        self.take(self.0.iter().position(|&byte| !is_token_byte(byte)).unwrap_or(self.0.len()))
    }

    /// Takes bytes up to the first that is DEL or less than `lowest`, looking at eight at a time.
    #[inline(always)]
    fn until_control_or_below(&mut self, lowest: u8) -> &'a [u8] {
        const DEL: u8 = 0x7f;
        let repeat = |byte: u8| u64::from_le_bytes([byte; 8]);
        // Marks the top bit of each byte under `limit`. A borrow can mark later bytes too, but never an earlier one.
        let below = |word: u64, limit: u8| word.wrapping_sub(repeat(limit)) & !word & repeat(0x80);
        let mut rest = self.0;
        while let Some((word, later)) = rest.split_first_chunk() {
            let word = u64::from_le_bytes(*word);
            let marks = below(word, lowest) | below(word ^ repeat(DEL), 1);
            if marks != 0 {
                return self.take(self.0.len() - rest.len() + marks.trailing_zeros() as usize / 8);
            }
            rest = later;
        }
        let tail = rest.iter().position(|&byte| byte < lowest || byte == DEL).unwrap_or(rest.len());
        self.take(self.0.len() - rest.len() + tail)
    }

    #[inline(always)]
    fn expect<const LEN: usize>(&mut self, text: &[u8; LEN], complaint: &'static str) -> Result<(), Stop> {
        self.0 = self.0.strip_prefix(text).ok_or_else(|| mismatch(self.0, text, complaint))?;
        Ok(())
    }

    #[inline(always)]
    fn take(&mut self, len: usize) -> &'a [u8] {
        let taken;
        (taken, self.0) = self.0.split_at(len);
        taken
    }
}

#[cold]
pub(crate) fn too_many_fields() -> Error {
    Error::new(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, format!("there are over {MAX_FIELDS} header fields"))
}

#[cold]
fn mismatch(found: &[u8], expected: &[u8], complaint: &'static str) -> Stop {
    if expected.starts_with(found) { Stop::Incomplete } else { Error::bad_request(complaint).into() }
}
