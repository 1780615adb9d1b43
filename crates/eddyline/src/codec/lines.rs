//! Lines of text.

use std::borrow::Cow;

use super::DEFAULT_MAX_SEARCH_BYTES;
use crate::Error;
use crate::pipeline::{Context, Handler, Input, Sink, Stream, Text};

/// Lines of UTF-8 that end in LF or CRLF. The application sees and writes them without their endings.
///
/// Writing a line that contains LF is an error, so that a user's text cannot become two messages.
#[derive(Clone, Debug)]
pub struct Lines {
    max_bytes: usize,
    ending: &'static str,
}

impl Default for Lines {
    fn default() -> Self {
        Self { max_bytes: DEFAULT_MAX_SEARCH_BYTES, ending: "\n" }
    }
}

impl Lines {
    /// Lines of up to 1 MiB, written with LF.
    pub fn new() -> Self {
        Self::default()
    }

    /// The longest line that is read, without its ending.
    pub fn max_bytes(mut self, max: usize) -> Self {
        self.max_bytes = max;
        self
    }

    /// Ends written lines with CRLF.
    pub fn crlf(mut self) -> Self {
        self.ending = "\r\n";
        self
    }
}

impl Handler<Stream> for Lines {
    type Above = Text;

    #[inline]
    fn read(&mut self, input: Input<'_>, context: &mut Context<'_, Stream, Self>) {
        let (bytes, scanned) = (input.bytes(), input.scanned());
        let end = memchr::memchr(b'\n', &bytes[scanned..]).map(|at| scanned + at);
        let line = &bytes[..end.unwrap_or(bytes.len())];
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        if line.len() > self.max_bytes {
            return context.fail(Error::TooLong { len: line.len() as u64, max: self.max_bytes });
        }
        match end {
            Some(end) => input.take(end + 1),
            None if input.is_last() => input.take_all(),
            None => return input.wait_after(bytes.len()),
        };
        match str::from_utf8(line) {
            Ok(line) => context.fire(self, line),
            Err(_) => context.fail(Error::Malformed("a line is not valid UTF-8")),
        }
    }

    #[inline]
    fn write(&mut self, line: Cow<'_, str>, below: &mut dyn Sink<Stream>) {
        if memchr::memchr(b'\n', line.as_bytes()).is_some() {
            return below.refuse(Error::Malformed("a line to be written contains a line break"));
        }
        below.write_pair(line.as_bytes(), self.ending.as_bytes());
    }
}
