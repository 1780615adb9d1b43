//! Reads the commands of an append-only file, and tells a torn tail from damage.
//!
//! A *unit* is one command, or all from `MULTI` to `EXEC`. The tail is *torn* if the file ends within a unit, or goes
//! on with nothing but zeros, as a file system may leave it after a power cut. The parser for clients will not do here:
//! it takes any line for a command, and does not look at the two bytes after a word.

use std::io::{self, Read};

use super::damaged;

const BLOCK_BYTES: usize = 256 << 10;

/// How much of a file is of use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Extent {
    /// Where the last whole unit ends.
    pub(crate) whole_len: u64,
    pub(crate) len: u64,
}

impl Extent {
    pub(crate) fn torn_len(self) -> u64 {
        self.len - self.whole_len
    }
}

/// Has `run` take each command of each whole unit, but for `MULTI` and `EXEC`. `source` starts at `offset` of its file.
/// The commands of a transaction that has no end are only shown to `is_known`, since a damaged `EXEC` may be among
/// them.
pub(crate) fn read_commands(
    mut source: impl Read,
    mut offset: u64,
    is_known: impl Fn(&[&[u8]]) -> bool,
    mut run: impl FnMut(&[&[u8]]) -> Result<(), String>,
) -> io::Result<Extent> {
    let mut buffer = Vec::new();
    loop {
        // A unit is parsed from its start each time, so doubling keeps the cost of a large one linear.
        let wanted = buffer.len().max(BLOCK_BYTES);
        let is_last = source.by_ref().take(wanted as u64).read_to_end(&mut buffer)? < wanted;
        let damage = |at: usize, cause: &str| damaged(format!("{cause}, at offset {}", offset + at as u64));
        let (mut parser, mut whole_len) = (Parser::new(&buffer), 0);
        let stop = loop {
            if let Err(stop) = parser.unit() {
                break stop;
            }
            parser.commands().try_for_each(|(at, words)| run(words).map_err(|cause| damage(at, &cause)))?;
            whole_len = parser.at;
        };
        let unread = match stop {
            Stop::Unfinished if !is_last => None,
            Stop::Unfinished if ends_with_command(&buffer[parser.at..]) => {
                return Err(damage(parser.at, "a word's length reaches past later commands and the end of the file"));
            }
            Stop::Unfinished => Some(0),
            Stop::Malformed(cause) => {
                let zeros = count_zeros(buffer[parser.at..].chain(source.by_ref()))?;
                Some(zeros.ok_or_else(|| damage(parser.at, cause))? - (buffer.len() - parser.at) as u64)
            }
        };
        if let Some(unread) = unread {
            if let Some((at, _)) = parser.commands().find(|(_, words)| !is_known(words)) {
                return Err(damage(at, "a transaction has no end, and holds an unknown command"));
            }
            return Ok(Extent { whole_len: offset + whole_len as u64, len: offset + buffer.len() as u64 + unread });
        }
        buffer.drain(..whole_len);
        offset += whole_len as u64;
    }
}

/// The length of `source`, if it has nothing but zeros.
fn count_zeros(mut source: impl Read) -> io::Result<Option<u64>> {
    let (mut block, mut count) = (Vec::new(), 0);
    while source.by_ref().take(BLOCK_BYTES as u64).read_to_end(&mut block)? > 0 {
        count += block.len() as u64;
        if block.drain(..).any(|byte| byte != 0) {
            return Ok(None);
        }
    }
    Ok(Some(count))
}

/// Whether what seems to be the start of an unfinished word ends just where a command ends. Then its length is more
/// likely wrong than the file torn, and dropping it could drop any amount of data.
fn ends_with_command(bytes: &[u8]) -> bool {
    const MAX_ATTEMPTS: usize = 16;
    memchr::memmem::rfind_iter(bytes, b"\r\n*").take(MAX_ATTEMPTS).any(|at| {
        let mut parser = Parser::new(&bytes[at + 2..]);
        parser.command().is_ok() && parser.at == parser.input.len()
    })
}

/// Why there is no further unit. The parser stays at the byte that is wrong, or at the start of an unfinished word.
enum Stop {
    Unfinished,
    Malformed(&'static str),
}

struct Parser<'a> {
    input: &'a [u8],
    at: usize,
    /// The words of the last unit.
    words: Vec<&'a [u8]>,
    /// For each of its commands, where that starts in the input and where it ends in `words`.
    commands: Vec<(usize, usize)>,
}

impl<'a> Parser<'a> {
    fn new(input: &'a [u8]) -> Self {
        Self { input, at: 0, words: Vec::new(), commands: Vec::new() }
    }

    fn commands(&self) -> impl Iterator<Item = (usize, &[&'a [u8]])> {
        let mut start = 0;
        self.commands.iter().map(move |&(at, end)| (at, &self.words[std::mem::replace(&mut start, end)..end]))
    }

    /// An annotation, such as a timestamp, counts as a unit with no command.
    fn unit(&mut self) -> Result<(), Stop> {
        self.words.clear();
        self.commands.clear();
        let mut is_in_transaction = false;
        loop {
            let (start, first_word) = (self.at, self.words.len());
            if self.input.get(start) == Some(&b'#') {
                self.annotation()?;
            } else {
                self.command()?;
                let is = |name: &[u8]| matches!(self.words[first_word..], [only] if only.eq_ignore_ascii_case(name));
                match (is(b"multi"), is(b"exec")) {
                    (false, false) => self.commands.push((start, self.words.len())),
                    (opens, _) if opens == is_in_transaction => {
                        self.at = start;
                        return Err(Stop::Malformed("MULTI and EXEC do not pair up"));
                    }
                    (opens, _) => {
                        self.words.pop();
                        is_in_transaction = opens;
                    }
                }
            }
            if !is_in_transaction {
                return Ok(());
            }
        }
    }

    fn annotation(&mut self) -> Result<(), Stop> {
        self.at += self.input[self.at..].iter().take_while(|byte| !byte.is_ascii_control()).count();
        self.line_end()
    }

    fn command(&mut self) -> Result<(), Stop> {
        let start = self.at;
        let count = self.length(b'*', "a command does not start with `*`")?;
        if count == 0 {
            self.at = start;
            return Err(Stop::Malformed("a command has no words"));
        }
        for _ in 0..count {
            let len = self.length(b'$', "a word does not start with `$`")?;
            self.words.push(self.input[self.at..].get(..len).ok_or(Stop::Unfinished)?);
            self.at += len;
            self.line_end()?;
        }
        Ok(())
    }

    #[inline]
    fn length(&mut self, marker: u8, cause: &'static str) -> Result<usize, Stop> {
        self.expect(marker, cause)?;
        let (start, mut length) = (self.at, 0u32);
        while let Some(digit) = self.input.get(self.at).filter(|byte| byte.is_ascii_digit()) {
            let longer = length.checked_mul(10).and_then(|tens| tens.checked_add((digit - b'0').into()));
            (length, self.at) = (longer.ok_or(Stop::Malformed("a length is too large"))?, self.at + 1);
        }
        if self.at == start && start < self.input.len() {
            return Err(Stop::Malformed("a length is not a number"));
        }
        self.line_end().map(|()| length as usize)
    }

    #[inline]
    fn line_end(&mut self) -> Result<(), Stop> {
        b"\r\n".iter().try_for_each(|byte| self.expect(*byte, "a line does not end where it should"))
    }

    #[inline]
    fn expect(&mut self, byte: u8, cause: &'static str) -> Result<(), Stop> {
        if *self.input.get(self.at).ok_or(Stop::Unfinished)? != byte {
            return Err(Stop::Malformed(cause));
        }
        self.at += 1;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::resp::Writer;

    /// A log, and for each of its units where it ends and how many commands have run by then.
    fn sample() -> (Vec<u8>, Vec<(usize, usize)>) {
        let (mut log, mut ends, mut count) = (Writer::default(), vec![(0, 0)], 0);
        for unit in ["SELECT 0", "#TS:1", "set a 0123456789ab", "MULTI;incr b;#TS:2;incr c;EXEC", "del a", "set z "] {
            for command in unit.split(';') {
                match command {
                    _ if command.starts_with('#') => log.encoded(format!("{command}\r\n").as_bytes()),
                    _ => log.bulks(command.split(' ').collect::<Vec<_>>()),
                }
                count += usize::from(command.contains(' '));
            }
            ends.push((log.len(), count));
        }
        (log.take(), ends)
    }

    fn read(log: &[u8]) -> Result<(Extent, usize), String> {
        let is_known = |words: &[&[u8]]| [&b"SELECT"[..], b"set", b"incr", b"del"].contains(&words[0]);
        let mut count = 0;
        let run = |words: &[&[u8]]| is_known(words).then(|| count += 1).ok_or_else(|| "unknown".to_owned());
        read_commands(log, 0, is_known, run).map(|extent| (extent, count)).map_err(|error| error.to_string())
    }

    #[test]
    fn a_log_that_is_cut_anywhere_gives_its_whole_units_even_if_zeros_follow() {
        let (log, ends) = sample();
        for (cut, zeros) in (0..=log.len()).flat_map(|cut| [0, 1, 5000].map(|zeros| (cut, zeros))) {
            let &(whole_len, count) = ends.iter().rfind(|(end, _)| *end <= cut).unwrap();
            let extent = Extent { whole_len: whole_len as u64, len: (cut + zeros) as u64 };
            assert_eq!(read(&[&log[..cut], &vec![0; zeros]].concat()), Ok((extent, count)), "cut at {cut}");
        }
    }

    #[test]
    fn a_wrong_byte_before_the_last_unit_is_never_taken_for_a_torn_tail() {
        let (log, ends) = sample();
        for (at, byte) in (0..ends[ends.len() - 2].0).flat_map(|at| b"\09*$#x\n".map(|byte| (at, byte))) {
            let mut damaged = log.clone();
            damaged[at] = byte;
            match read(&damaged) {
                Ok((extent, _)) => assert_eq!(extent.torn_len(), 0, "{}", damaged.escape_ascii()),
                Err(cause) => assert!(cause.contains(", at offset "), "{cause}"),
            }
        }
    }

    #[test]
    fn units_may_span_blocks_and_offsets_count_from_the_start() {
        let mut log = Writer::default();
        (0..5).for_each(|power| log.bulks(["set", "k", &"v".repeat(50_000 << power)]));
        let len = log.len() as u64;
        assert_eq!(read(log.as_bytes()), Ok((Extent { whole_len: len, len }, 5)));
        log.encoded(b"oops");
        assert_eq!(read(log.as_bytes()), Err(format!("a command does not start with `*`, at offset {len}")));
    }
}
