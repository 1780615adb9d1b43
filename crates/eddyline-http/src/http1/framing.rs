//! Finding the end of a body.

use super::chunked::ChunkedDecoder;
use crate::{Error, Headers, Result};

/// How a message marks the end of its body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    /// It has this many bytes.
    Length(u64),
    /// It comes in chunks, the last of them empty.
    Chunked,
    /// It lasts until the connection closes. Only a response can.
    UntilClose,
}

/// Takes one body from the front of a stream.
#[derive(Debug)]
pub struct BodyDecoder(State);

#[derive(Debug)]
enum State {
    Remaining(u64),
    Chunked(ChunkedDecoder),
    UntilClose,
}

/// One step of a body.
#[derive(Debug)]
pub enum Piece<'a> {
    /// Some of its bytes; never none.
    Data(&'a [u8]),
    /// All of the input has been taken, and the body goes on.
    Incomplete,
    /// The body has ended, with these trailer fields if it had any.
    End(Option<Headers<'static>>),
}

impl Framing {
    /// The length of the body, if it is declared.
    pub fn exact_len(self) -> Option<u64> {
        if let Self::Length(len) = self { Some(len) } else { None }
    }
}

impl BodyDecoder {
    /// A decoder for one body.
    pub fn new(framing: Framing) -> Self {
        Self(match framing {
            Framing::Length(len) => State::Remaining(len),
            Framing::Chunked => State::Chunked(ChunkedDecoder::default()),
            Framing::UntilClose => State::UntilClose,
        })
    }

    /// A decoder for the body of a response, in whose chunks a size may be followed by spaces and a line may end in LF
    /// alone. Nobody else reads those same bytes, so nobody can take them otherwise.
    pub fn lenient(framing: Framing) -> Self {
        if framing == Framing::Chunked { Self(State::Chunked(ChunkedDecoder::lenient())) } else { Self::new(framing) }
    }

    /// Takes the next piece from the front of `input`. Call it until the piece is not [`Piece::Data`].
    ///
    /// # Errors
    /// If the chunks are malformed, or their extensions or trailers too long. The connection cannot be used again.
    #[inline]
    pub fn decode<'a>(&mut self, input: &mut &'a [u8]) -> Result<Piece<'a>> {
        Ok(match &mut self.0 {
            State::Remaining(0) => Piece::End(None),
            State::Remaining(remaining) => take_data(input, remaining),
            State::Chunked(chunked) => chunked.decode(input)?,
            State::UntilClose => take_data(input, &mut { u64::MAX }),
        })
    }

    /// Says that the stream has ended before [`Piece::End`].
    ///
    /// # Errors
    /// Unless that is how this body ends.
    pub fn end_of_input(&self) -> Result<()> {
        match self.0 {
            State::UntilClose | State::Remaining(0) => Ok(()),
            _ => Err(Error::bad_request("the connection closed in the middle of the body")),
        }
    }
}

pub(super) fn take_data<'a>(input: &mut &'a [u8], remaining: &mut u64) -> Piece<'a> {
    let (data, rest) = input.split_at((input.len() as u64).min(*remaining) as usize);
    *input = rest;
    *remaining -= data.len() as u64;
    if data.is_empty() { Piece::Incomplete } else { Piece::Data(data) }
}
