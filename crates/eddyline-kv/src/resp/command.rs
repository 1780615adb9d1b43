//! Reads what clients send: arrays of strings, or inline commands as typed into a terminal.

use super::line::{LineFinder, is_quote, split_words};
use super::{Batch, Limits, ProtocolError};
use crate::number::parse_integer;

/// Finds commands in a stream, in place. It does no I/O and keeps none of the input.
///
/// ```
/// use eddyline_kv::resp::{Batch, CommandParser};
///
/// let mut parser = CommandParser::default();
/// let mut batch = Batch::default();
/// let used = parser.parse(b"*1\r\n$4\r\nPING\r\nGET key\r\n*2\r\n$3", &mut batch)?;
/// assert_eq!((used, batch.len()), (23, 2));
/// # Ok::<(), eddyline_kv::resp::ProtocolError>(())
/// ```
#[derive(Debug, Default)]
pub struct CommandParser {
    /// What one command may hold. They can be changed between calls.
    pub limits: Limits,
    lines: LineFinder,
    /// How far an incomplete command has been checked, so that a long one is not read again for every packet.
    partial: Option<Partial>,
    unquoted: Vec<Vec<u8>>,
}

#[derive(Clone, Copy, Debug)]
struct Partial {
    offset: usize,
    words_left: usize,
}

type Parsed<T = usize> = Result<Option<T>, ProtocolError>;

impl CommandParser {
    /// Fills an empty `batch` with the whole commands at the start of `input`, and says how many bytes they took.
    /// The next call's input must start with the bytes that were not taken.
    ///
    /// # Errors
    ///
    /// If the first command is malformed. A later one only ends the batch, so that those before it can be served.
    pub fn parse<'a>(&'a mut self, input: &'a [u8], batch: &mut Batch<'a>) -> Result<usize, ProtocolError> {
        self.parse_up_to(Batch::MAX_COMMANDS, input, batch)
    }

    /// Forgets how far an unfinished command has been checked, since an [`Assembler`](super::Assembler) takes it over.
    pub(crate) fn restart(&mut self) {
        (self.lines, self.partial) = Default::default();
    }

    #[inline]
    pub(crate) fn parse_up_to<'a>(
        &'a mut self,
        max_commands: usize,
        input: &'a [u8],
        batch: &mut Batch<'a>,
    ) -> Result<usize, ProtocolError> {
        if let Some(partial) = self.partial.take()
            && self.words(input, partial, |_| ())?.is_none()
        {
            return Ok(0);
        }
        let mut used = 0;
        while let rest @ [first, ..] = &input[used..]
            && batch.len() < max_commands
        {
            let parsed = if *first == b'*' {
                self.array(rest, batch)
            } else {
                match self.lines.find(rest, "inline request") {
                    Ok(Some((line, len))) if !line.iter().any(is_quote) => {
                        batch.words.extend(line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()));
                        Ok(Some(len))
                    }
                    // Its words are not in the input, so it makes a batch of its own.
                    Ok(Some((line, len))) if used == 0 => {
                        self.unquoted = split_words(line)?;
                        batch.words.extend(self.unquoted.iter().map(Vec::as_slice));
                        batch.end_command();
                        return Ok(len);
                    }
                    other => other.map(|_| None),
                }
            };
            match parsed {
                Ok(Some(len)) => used += len,
                Err(error) if used == 0 => return Err(error),
                Ok(None) | Err(_) => break,
            }
            batch.end_command();
        }
        Ok(used)
    }

    #[inline(always)]
    fn array<'a>(&mut self, input: &'a [u8], batch: &mut Batch<'a>) -> Parsed {
        let Some((words_left, offset)) = self.array_header(input)? else { return Ok(None) };
        self.words(input, Partial { offset, words_left }, |word| batch.words.push(word))
    }

    /// The number of words in the array that starts `input`, and the length of its header.
    #[inline(always)]
    pub(super) fn array_header(&mut self, input: &[u8]) -> Parsed<(usize, usize)> {
        let Some((len, offset)) = self.length(input, "mbulk count string", ProtocolError::ArrayLength)? else {
            return Ok(None);
        };
        // A negative length makes an empty command, which is skipped.
        let words = usize::try_from(len).unwrap_or(0);
        if words > self.limits.array_len { Err(ProtocolError::ArrayLength) } else { Ok(Some((words, offset))) }
    }

    #[inline(always)]
    fn words<'a>(&mut self, input: &'a [u8], mut at: Partial, mut found: impl FnMut(&'a [u8])) -> Parsed {
        while at.words_left > 0 {
            let Some((word, len)) = self.word(&input[at.offset..])? else {
                // Even before an error, after which a call may come again: the line finder's place is within this word.
                self.partial = Some(at);
                self.limits.check_message(input.len())?;
                return Ok(None);
            };
            found(word);
            at = Partial { offset: at.offset + len, words_left: at.words_left - 1 };
        }
        self.limits.check_message(at.offset)?;
        Ok(Some(at.offset))
    }

    #[inline(always)]
    fn word<'a>(&mut self, input: &'a [u8]) -> Parsed<(&'a [u8], usize)> {
        let Some((len, start)) = self.word_header(input)? else { return Ok(None) };
        let end = start + len;
        Ok((end + 2 <= input.len()).then(|| (&input[start..end], end + 2)))
    }

    /// The length of the word that starts `input`, and that of its header.
    #[inline(always)]
    pub(super) fn word_header(&mut self, input: &[u8]) -> Parsed<(usize, usize)> {
        match input.first() {
            Some(b'$') => {}
            Some(other) => return Err(ProtocolError::ExpectedBulk(*other)),
            None => return Ok(None),
        }
        let Some((len, start)) = self.length(input, "bulk count string", ProtocolError::BulkLength)? else {
            return Ok(None);
        };
        let len = usize::try_from(len).ok().filter(|len| *len <= self.limits.bulk_bytes);
        Ok(Some((len.ok_or(ProtocolError::BulkLength)?, start)))
    }

    /// The number on the line that starts `input`, and the line's length.
    #[inline(always)]
    fn length(&mut self, input: &[u8], kind: &'static str, invalid: ProtocolError) -> Parsed<(i64, usize)> {
        let digit = |byte: &u8| i64::from(byte - b'0');
        let found = match input {
            [_, ones @ b'0'..=b'9', b'\r', b'\n', ..] => (digit(ones), 4),
            [_, tens @ b'1'..=b'9', ones @ b'0'..=b'9', b'\r', b'\n', ..] => (digit(tens) * 10 + digit(ones), 5),
            // Too short for the finder to need to remember, which the cases above would have to undo.
            [_] | [_, _] | [_, _, _] | [_, _, _, _] if !input.contains(&b'\n') => return Ok(None),
            _ => match self.lines.find(input, kind)? {
                Some((line, len)) => (parse_integer(&line[1..]).ok_or(invalid)?, len),
                None => return Ok(None),
            },
        };
        Ok(Some(found))
    }
}
