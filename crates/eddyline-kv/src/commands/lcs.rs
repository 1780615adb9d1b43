//! `LCS`: the longest common subsequence of two strings.
//!
//! The usual table holds the answer's length for each pair of prefixes. Along a row that grows by zero or one at each
//! step, so a row is kept as one bit for each step, and is computed 64 steps at a time.

use std::ops::Range;

use super::read_keys;
use crate::call::{Arg, Args, Call};
use crate::error::{Error, Result};
use crate::resp::Writer;
use crate::table::{Command, Keys, READ};

pub(super) const COMMANDS: &[Command] = &[Command::new("lcs", -3, READ, Keys::TWO, lcs)];

#[derive(Default)]
struct Options {
    len: bool,
    indexes: bool,
    with_match_len: bool,
    min_match_len: usize,
}

impl Options {
    fn parse(mut words: Args<'_>) -> Result<Self> {
        let mut options = Self::default();
        while let Some(word) = words.split_off_first() {
            match word {
                _ if word.is("len") => options.len = true,
                _ if word.is("idx") => options.indexes = true,
                _ if word.is("withmatchlen") => options.with_match_len = true,
                _ if word.is("minmatchlen") => {
                    options.min_match_len = words.split_off_first().ok_or(Error::SYNTAX)?.integer()?.max(0) as usize;
                }
                _ => return Err(Error::SYNTAX),
            }
        }
        if options.len && options.indexes {
            return Err("ERR If you want both the length and indexes, please just use IDX.".into());
        }
        Ok(options)
    }
}

fn lcs(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let keys = read_keys(call, &args[1..3]);
    let string = |index: usize| {
        let string = call.keyspace.peek(keys[index]).map_or(Some(&[][..]), |entry| entry.string());
        string.ok_or("ERR The specified keys must contain string values")
    };
    let (first, second) = (string(0)?, string(1)?);
    let options = Options::parse(&args[3..])?;
    // This is Redis's limit, for its four bytes a cell. Here it bounds the time more than the memory.
    if (first.len() + 1).saturating_mul(second.len() + 1) > call.keyspace.max_string_bytes() / 4 {
        return Err("ERR Insufficient memory, transient memory for LCS exceeds proto-max-bulk-len".into());
    }
    if options.len {
        call.reply.count(for_each_row(first, second, |_| ()));
    } else if options.indexes {
        reply_with_indexes(call.reply, &matches(first, second), &options);
    } else {
        let pieces = matches(first, second).into_iter().rev().map(|found| &first[found.in_first]);
        call.reply.bulk(pieces.collect::<Vec<_>>().concat());
    }
    Ok(())
}

fn reply_with_indexes(reply: &mut Writer, matches: &[Match], options: &Options) {
    let shown = || matches.iter().filter(|found| found.in_first.len() >= options.min_match_len);
    reply.map(2);
    reply.bulk("matches");
    reply.array(shown().count());
    for Match { in_first, in_second } in shown() {
        reply.array(2 + usize::from(options.with_match_len));
        for range in [in_first, in_second] {
            reply.array(2);
            reply.count(range.start);
            reply.count(range.end - 1);
        }
        if options.with_match_len {
            reply.count(in_first.len());
        }
    }
    reply.bulk("len");
    reply.count(matches.iter().map(|found| found.in_first.len()).sum());
}

/// Visits the row for each byte of `first`, and returns the subsequence's length. A row's bit for a byte of `second`
/// is zero where that byte makes the subsequence longer.
fn for_each_row(first: &[u8], second: &[u8], mut visit: impl FnMut(&[u64])) -> usize {
    let words = second.len().div_ceil(64);
    // Where each byte stands in `second`. Only the bytes of `first` have a list.
    let mut places = vec![Vec::new(); 256];
    first.iter().for_each(|&byte| places[usize::from(byte)].resize(words, 0u64));
    for (at, &byte) in second.iter().enumerate() {
        if let Some(word) = places[usize::from(byte)].get_mut(at / 64) {
            *word |= 1 << (at % 64);
        }
    }
    let mut row = vec![u64::MAX; words];
    for &byte in first {
        let mut carry = false;
        for (word, equal) in row.iter_mut().zip(&places[usize::from(byte)]) {
            let sum;
            (sum, carry) = word.carrying_add(*word & equal, carry);
            *word = sum | (*word & !equal);
        }
        visit(&row);
    }
    row.iter().map(|word| word.count_zeros() as usize).sum()
}

/// A piece of the subsequence that is unbroken in both strings.
struct Match {
    in_first: Range<usize>,
    in_second: Range<usize>,
}

/// The pieces, last first. Of several equally long subsequences it takes the one that Redis does.
fn matches(first: &[u8], second: &[u8]) -> Vec<Match> {
    let row_bytes = second.len().div_ceil(8);
    let mut table = Vec::with_capacity(first.len() * row_bytes + 8);
    for_each_row(first, second, |row| {
        let end = table.len() + row_bytes;
        row.iter().for_each(|word| table.extend(word.to_le_bytes()));
        table.truncate(end);
    });
    let (mut row, mut column, mut matches) = (first.len(), second.len(), Vec::new());
    while row > 0 && column > 0 {
        let pairs = first[..row].iter().rev().zip(second[..column].iter().rev());
        let equal = pairs.take_while(|(ours, theirs)| ours == theirs).count();
        if equal > 0 {
            matches.push(Match { in_first: row - equal..row, in_second: column - equal..column });
            (row, column) = (row - equal, column - equal);
        } else if table[(row - 1) * row_bytes + (column - 1) / 8] >> ((column - 1) % 8) & 1 == 0 {
            row -= 1;
        } else {
            column -= 1;
        }
    }
    matches
}
