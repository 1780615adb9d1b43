//! Strings as arrays of bits, numbered from the high bit of the first byte.

use std::ops::Range;

use super::{bitfield, bitop, popcount, string_range};
use crate::call::{Arg, Args, Call};
use crate::error::{Error, Result};
use crate::keyspace::Class;
use crate::number::parse_integer;
use crate::table::{Command, GROW, Keys, READ};

pub(super) const COMMANDS: &[Command] = &[
    Command::new("bitcount", -2, READ, Keys::ONE, bitcount),
    Command::new("bitfield", -2, GROW, Keys::ONE, |call, args| bitfield::run(call, args, true)),
    Command::new("bitfield_ro", -2, READ, Keys::ONE, |call, args| bitfield::run(call, args, false)).fast(),
    Command::new("bitop", -4, GROW, Keys::range(2, -1, 1), bitop::run),
    Command::new("bitpos", -3, READ, Keys::ONE, bitpos),
    Command::new("getbit", 3, READ, Keys::ONE, getbit).fast(),
    Command::new("setbit", 4, GROW, Keys::ONE, setbit),
];

/// Reads an offset given in units of `unit_bits`, which must fall within the longest string allowed.
pub(super) fn parse_offset(word: &[u8], unit_bits: usize, call: &Call<'_>) -> Result<usize> {
    let offset = parse_integer(word).and_then(|offset| usize::try_from(offset).ok()?.checked_mul(unit_bits));
    let offset = offset.filter(|offset| offset / 8 < call.keyspace.max_string_bytes());
    offset.ok_or("ERR bit offset is not an integer or out of range".into())
}

/// Bits past the end are clear.
pub(super) fn bit_at(bytes: &[u8], offset: usize) -> bool {
    bytes.get(offset / 8).is_some_and(|byte| byte & (0x80 >> (offset % 8)) != 0)
}

pub(super) fn set_bit_at(bytes: &mut [u8], offset: usize, bit: bool) {
    let (byte, mask) = (&mut bytes[offset / 8], 0x80 >> (offset % 8));
    *byte = if bit { *byte | mask } else { *byte & !mask };
}

fn getbit(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let (offset, key) = (parse_offset(args[2], 1, call)?, call.key(args, 1));
    call.reply.count(bit_at(call.keyspace.string(key)?.unwrap_or_default(), offset).into());
    Ok(())
}

fn setbit(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let offset = parse_offset(args[2], 1, call)?;
    let bit = match args[3] {
        b"0" => false,
        b"1" => true,
        _ => return Err("ERR bit is not an integer or out of range".into()),
    };
    let mut slot = call.slot(args, 1);
    let grows = slot.string()?.is_none_or(|bytes| bytes.len() <= offset / 8);
    let bytes = slot.bytes_mut_within(offset / 8 + 1, std::iter::once(offset / 8..offset / 8 + 1))?;
    let old = bit_at(bytes, offset);
    set_bit_at(bytes, offset, bit);
    if grows || old != bit {
        slot.changed(Class::String, "setbit");
    }
    call.reply.count(old.into());
    Ok(())
}

/// The bits in one unit of a range.
fn parse_unit(word: Option<&&[u8]>) -> Result<usize> {
    match word {
        Some(word) if word.is("bit") => Ok(1),
        Some(word) if !word.is("byte") => Err(Error::SYNTAX),
        _ => Ok(8),
    }
}

fn bit_range(first: i64, last: i64, unit_bits: usize, bytes: &[u8]) -> Range<usize> {
    let units = string_range(first, last, bytes.len() * 8 / unit_bits);
    units.start * unit_bits..units.end * unit_bits
}

/// Splits a range into the bits before its whole words, those words, and the bits after.
fn split_words(bytes: &[u8], bits: Range<usize>) -> (Range<usize>, &[[u8; 8]], Range<usize>) {
    let start = bits.start.next_multiple_of(8).min(bits.end);
    let (words, _) = bytes[start / 8..bits.end / 8].as_chunks();
    (bits.start..start, words, start + words.len() * 64..bits.end)
}

fn bitcount(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let key = call.key(args, 1);
    let mut count = 0;
    if let Some(bytes) = call.keyspace.string(key)? {
        let bits = match args[2..] {
            [] => 0..bytes.len() * 8,
            [first, last] | [first, last, _] => match (first.integer()?, last.integer()?) {
                (first @ ..0, last) if last < first => 0..0,
                (first, last) => bit_range(first, last, parse_unit(args.get(4))?, bytes),
            },
            _ => return Err(Error::SYNTAX),
        };
        let (before, words, after) = split_words(bytes, bits);
        count += before.chain(after).filter(|&offset| bit_at(bytes, offset)).count();
        count += popcount::count_ones(words);
    }
    call.reply.count(count);
    Ok(())
}

fn bitpos(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let wanted = match args[2].integer()? {
        bit @ (0 | 1) => bit == 1,
        _ => return Err("ERR The bit argument must be 1 or 0.".into()),
    };
    let key = call.key(args, 1);
    let Some(bytes) = call.keyspace.string(key)? else {
        call.reply.integer(if wanted { -1 } else { 0 });
        return Ok(());
    };
    if args.len() > 6 {
        return Err(Error::SYNTAX);
    }
    let first = args.get(3).map_or(Ok(0), |word| word.integer())?;
    let unit_bits = parse_unit(args.get(5))?;
    let last = args.get(4).map(|word| word.integer()).transpose()?;
    let bits = bit_range(first, last.unwrap_or(-1), unit_bits, bytes);

    let (before, words, _) = split_words(bytes, bits.clone());
    let skipped = words.iter().take_while(|&&word| word == [if wanted { 0 } else { 0xff }; 8]).count();
    let found = before.clone().chain(before.end + skipped * 64..bits.end).find(|&at| bit_at(bytes, at) == wanted);
    // With no end given, the string counts as followed by clear bits.
    let beyond = (!wanted && last.is_none() && !bits.is_empty()).then_some(bits.end);
    call.reply.integer(found.or(beyond).map_or(-1, |offset| offset as i64));
    Ok(())
}
