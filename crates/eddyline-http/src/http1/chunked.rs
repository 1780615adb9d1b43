//! The chunked transfer coding.
//!
//! The decoder looks at each byte of framing once and accepts nothing but the grammar: a proxy in front that reads a
//! sloppy size or line end differently would see other requests than this server does. For responses it can be lenient.

use http::StatusCode;

use super::framing::{Piece, take_data};
use super::scanner::{MAX_FIELDS, Scanner, Stop};
use crate::headers::is_about_transport;
use crate::{Error, Headers, Result};

/// By how much extensions may outweigh the data that came before them.
const MAX_EXTENSION_BYTES: u64 = 16 << 10;
const MAX_TRAILER_BYTES: usize = 16 << 10;
/// Enough for any `u64`, so the size cannot overflow.
const MAX_SIZE_DIGITS: u8 = 16;

#[derive(Debug, Default)]
pub(super) struct ChunkedDecoder {
    expecting: Expecting,
    /// The size being read, and then what is left of the chunk.
    size: u64,
    extension_bytes: u64,
    trailers: Vec<u8>,
    is_lenient: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Expecting {
    #[default]
    FirstDigit,
    Digit {
        seen: u8,
    },
    Semicolon,
    Extension,
    SizeLf,
    Data,
    DataLf,
    Trailers,
}

impl ChunkedDecoder {
    pub(super) fn lenient() -> Self {
        Self { is_lenient: true, ..Self::default() }
    }

    #[inline]
    pub(super) fn decode<'a>(&mut self, input: &mut &'a [u8]) -> Result<Piece<'a>> {
        loop {
            if self.expecting == Expecting::Data && self.size > 0 {
                let before = self.size;
                let piece = take_data(input, &mut self.size);
                self.extension_bytes = self.extension_bytes.saturating_sub(before - self.size);
                return Ok(piece);
            }
            let Some(&byte) = input.split_off_first() else { return Ok(Piece::Incomplete) };
            if self.expecting != Expecting::Trailers {
                self.expecting = self.after(byte)?;
            } else if self.trailers_end_with(byte)? {
                return self.parse_trailers().map(Piece::End);
            }
        }
    }

    #[inline(always)]
    fn after(&mut self, byte: u8) -> Result<Expecting> {
        use Expecting::*;
        let after_size_line = if self.size == 0 { Trailers } else { Data };
        Ok(match (self.expecting, byte, char::from(byte).to_digit(16)) {
            (FirstDigit, _, Some(digit)) => {
                self.size = digit.into();
                Digit { seen: 1 }
            }
            (Digit { seen }, _, Some(digit)) if seen < MAX_SIZE_DIGITS => {
                self.size = self.size << 4 | u64::from(digit);
                Digit { seen: seen + 1 }
            }
            (Digit { .. } | Extension, b'\r', _) => SizeLf,
            (Semicolon, b'\r', _) if self.is_lenient => SizeLf,
            (Digit { .. } | Semicolon | Extension, b'\n', _) if self.is_lenient => after_size_line,
            (Data, b'\n', _) if self.is_lenient => FirstDigit,
            (Digit { .. } | Semicolon, b' ' | b'\t', _) => self.count_extension_byte(Semicolon)?,
            (Digit { .. } | Semicolon, b';', _) | (Extension, b'\t' | b' '..=b'~' | 0x80.., _) => {
                self.count_extension_byte(Extension)?
            }
            (SizeLf, b'\n', _) => after_size_line,
            (Data, b'\r', _) => DataLf,
            (DataLf, b'\n', _) => FirstDigit,
            (Data | DataLf, ..) => return Err(Error::bad_request("a chunk does not end in CRLF")),
            _ => return Err(Error::bad_request("a chunk's size line is malformed")),
        })
    }

    #[cold]
    fn count_extension_byte(&mut self, next: Expecting) -> Result<Expecting> {
        self.extension_bytes += 1;
        if self.extension_bytes > MAX_EXTENSION_BYTES {
            let message = format!("the chunk extensions exceed the {MAX_EXTENSION_BYTES}-byte limit");
            return Err(Error::new(StatusCode::PAYLOAD_TOO_LARGE, message));
        }
        Ok(next)
    }

    #[inline(never)]
    fn trailers_end_with(&mut self, byte: u8) -> Result<bool> {
        if byte == b'\n' && self.trailers.last() != Some(&b'\r') {
            if !self.is_lenient {
                return Err(Error::bad_request("lines must end in CRLF"));
            }
            self.trailers_end_with(b'\r')?;
        }
        if self.trailers.len() == MAX_TRAILER_BYTES {
            let message = format!("the trailers exceed the {MAX_TRAILER_BYTES}-byte limit");
            return Err(Error::new(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, message));
        }
        self.trailers.push(byte);
        Ok(self.trailers == b"\r\n" || self.trailers.ends_with(b"\r\n\r\n"))
    }

    #[inline(never)]
    fn parse_trailers(&self) -> Result<Option<Headers<'static>>> {
        if self.trailers == b"\r\n" {
            return Ok(None);
        }
        let mut trailers = match Scanner(&self.trailers).fields(MAX_FIELDS, |_, _| Ok(())) {
            Ok(lines) => Headers::parsed(lines),
            Err(Stop::Invalid(error)) => return Err(error),
            Err(Stop::Incomplete) => unreachable!("the trailers end in a blank line"),
        };
        // Fields about framing or routing are kept out of trailers, since a recipient may merge trailers into the head.
        trailers.retain(|name, _| !is_about_transport(name) && !name.eq_ignore_ascii_case("host"));
        Ok(Some(trailers.into_owned()))
    }
}
