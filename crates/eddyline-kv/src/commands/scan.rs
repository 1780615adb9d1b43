//! `SCAN`, and its like for the members of one collection.

use super::members::{Detail, Members};
use crate::call::{Arg, Args, Call};
use crate::error::{Error, Result};
use crate::glob;
use crate::keyspace::Kind;
use crate::number::FloatBuffer;
use crate::resp::Writer;

struct Options<'a> {
    count: usize,
    pattern: Option<&'a [u8]>,
    type_name: Option<&'a [u8]>,
    no_values: bool,
}

impl<'a> Options<'a> {
    /// `kind` is that of the collection to scan, or `None` for the keys.
    fn parse(mut words: Args<'a>, kind: Option<Kind>) -> Result<Self> {
        let mut options = Self { count: 10, pattern: None, type_name: None, no_values: false };
        while let [name, rest @ ..] = words {
            if name.is("novalues") {
                if kind != Some(Kind::Hash) {
                    return Err("ERR NOVALUES option can only be used in HSCAN".into());
                }
                (options.no_values, words) = (true, rest);
                continue;
            }
            match *rest {
                [count, ..] if name.is("count") && count.integer()? > 0 => options.count = count.count()?,
                [pattern, ..] if name.is("match") => options.pattern = Some(pattern),
                [type_name, ..] if name.is("type") && kind.is_none() => options.type_name = Some(type_name),
                _ => return Err(Error::SYNTAX),
            }
            words = &rest[1..];
        }
        Ok(options)
    }

    fn matches(&self, name: &[u8]) -> bool {
        self.pattern.is_none_or(|pattern| glob::matches(pattern, name))
    }
}

pub(super) fn keys(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let cursor = parse_cursor(args[1])?;
    let options = Options::parse(&args[2..], None)?;
    let (mut page, mut len) = (Writer::default(), 0);
    let next = call.keyspace.scan(call.db, cursor, options.count, |entry| {
        if options.matches(entry.key()) && options.type_name.is_none_or(|name| name.is(entry.kind().name())) {
            page.bulk(entry.key());
            len += 1;
        }
    });
    reply_page(call.reply, next, &page, len);
    Ok(())
}

pub(super) fn members<T: Members>(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let cursor = parse_cursor(args[2])?;
    let (key, now) = (call.key(args, 1), call.keyspace.now());
    let (mut page, mut len, mut next) = (Writer::default(), 0, 0);
    if let Some(collection) = call.keyspace.get::<T>(key)? {
        let options = Options::parse(&args[3..], Some(T::KIND))?;
        next = collection.scan(cursor, options.count, now, |member, detail| {
            let detail = if options.no_values { Detail::None } else { detail };
            if options.matches(member) {
                page.bulk(member);
                match detail {
                    Detail::None => {}
                    Detail::Value(value) => page.bulk(value),
                    Detail::Score(score) => page.bulk(FloatBuffer::new().format(score)),
                }
                len += if matches!(detail, Detail::None) { 1 } else { 2 };
            }
        });
    }
    reply_page(call.reply, next, &page, len);
    Ok(())
}

/// As C's `strtoul`, which Redis uses: an empty cursor is zero, and a negative one wraps.
fn parse_cursor(word: &[u8]) -> Result<u64> {
    let cursor = if word.is_empty() { Some(0) } else { str::from_utf8(word).ok().and_then(|text| text.parse().ok()) };
    cursor
        .filter(|cursor: &i128| cursor.unsigned_abs() <= u64::MAX.into())
        .map(|cursor| cursor as u64)
        .ok_or("ERR invalid cursor".into())
}

fn reply_page(reply: &mut Writer, next: u64, page: &Writer, len: usize) {
    reply.array(2);
    reply.bulk_integer(next);
    reply.array(len);
    reply.encoded(page.as_bytes());
}
