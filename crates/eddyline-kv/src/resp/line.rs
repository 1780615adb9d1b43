//! Lines: finding their ends, and splitting them into words as inline commands and redis.conf do.

use std::fmt::Write;

use super::ProtocolError;

const MAX_LINE_BYTES: usize = 64 << 10;

/// Finds the end of a line that may arrive in pieces, without searching any byte twice.
#[derive(Debug, Default)]
pub(super) struct LineFinder {
    searched: usize,
}

impl LineFinder {
    /// The line that starts `input`, without its ending, and its length with it. `kind` names it in the error.
    pub(super) fn find<'a>(
        &mut self,
        input: &'a [u8],
        kind: &'static str,
    ) -> Result<Option<(&'a [u8], usize)>, ProtocolError> {
        let window = &input[..input.len().min(MAX_LINE_BYTES)];
        let searched = std::mem::take(&mut self.searched).min(window.len());
        match memchr::memchr(b'\n', &window[searched..]) {
            Some(offset) => {
                let line = &input[..searched + offset];
                Ok(Some((line.strip_suffix(b"\r").unwrap_or(line), line.len() + 1)))
            }
            None if window.len() == MAX_LINE_BYTES => Err(ProtocolError::LineTooLong(kind)),
            None => {
                self.searched = window.len();
                Ok(None)
            }
        }
    }
}

/// Splits at white space. Double quotes allow `\n`, `\x41` and the like; single quotes allow only `\'`.
pub(crate) fn split_words(line: &[u8]) -> Result<Vec<Vec<u8>>, ProtocolError> {
    let mut words = Vec::new();
    let mut rest = line.trim_ascii_start();
    while !rest.is_empty() {
        let bare = rest.iter().take_while(|byte| !byte.is_ascii_whitespace() && !is_quote(byte)).count();
        let mut word = rest[..bare].to_vec();
        rest = match &rest[bare..] {
            [quote, quoted @ ..] if is_quote(quote) => unquote(*quote, quoted, &mut word)?,
            after => after,
        }
        .trim_ascii_start();
        words.push(word);
    }
    Ok(words)
}

/// Joins words so that [`split_words`] reads them back the same, whatever they hold.
pub(crate) fn join_words<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    let quoted = words.into_iter().map(|word| {
        if !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_graphic() && !b"\"'\\".contains(&byte)) {
            return word.to_owned();
        }
        let mut quoted = String::from('"');
        for letter in word.chars() {
            match letter {
                '"' | '\\' => quoted.extend(['\\', letter]),
                _ if letter.is_ascii_control() => _ = write!(quoted, "\\x{:02x}", letter as u8),
                _ => quoted.push(letter),
            }
        }
        quoted + "\""
    });
    quoted.collect::<Vec<_>>().join(" ")
}

pub(super) fn is_quote(byte: &u8) -> bool {
    matches!(byte, b'"' | b'\'')
}

/// Appends the quoted text to `word`, and returns what follows the closing quote.
fn unquote<'a>(quote: u8, mut rest: &'a [u8], word: &mut Vec<u8>) -> Result<&'a [u8], ProtocolError> {
    let hex = |digit: &u8| char::from(*digit).to_digit(16);
    loop {
        let (byte, after) = match (quote, rest) {
            (b'"', [b'\\', b'x', high, low, after @ ..]) if let (Some(high), Some(low)) = (hex(high), hex(low)) => {
                ((high * 16 + low) as u8, after)
            }
            (b'"', [b'\\', letter, after @ ..]) => (unescape(*letter), after),
            (b'\'', [b'\\', b'\'', after @ ..]) => (b'\'', after),
            (_, [byte, after @ ..]) if *byte != quote => (*byte, after),
            (_, [_, after @ ..]) if after.first().is_none_or(u8::is_ascii_whitespace) => return Ok(after),
            _ => return Err(ProtocolError::UnbalancedQuotes),
        };
        word.push(byte);
        rest = after;
    }
}

fn unescape(letter: u8) -> u8 {
    match letter {
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        b'b' => 0x08,
        b'a' => 0x07,
        other => other,
    }
}
