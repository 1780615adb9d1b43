//! `BITOP`: combines whole strings bit by bit. A source counts as having clear bits past its end.

use super::read_keys;
use crate::call::{Arg, Args, Call};
use crate::error::{Error, Result};
use crate::keyspace::Class;
use crate::value::Value;

#[derive(Clone, Copy)]
enum Operation {
    /// Merges each further source into a copy of the longest.
    Merge(fn(&mut [u8], &[u8])),
    Not,
    /// One of those that Redis 8.2 added. It is given a byte of the first source, and the bits that at least one and at
    /// least two of the others have there.
    Select(fn(u8, u8, u8) -> u8),
}

impl Operation {
    fn parse(name: &[u8], sources: usize) -> Result<Self> {
        Ok(match name {
            _ if name.is("and") => Self::Merge(|result, source| {
                result.iter_mut().zip(source).for_each(|(byte, other)| *byte &= other);
                result[source.len()..].fill(0);
            }),
            _ if name.is("or") => {
                Self::Merge(|result, source| result.iter_mut().zip(source).for_each(|(byte, other)| *byte |= other))
            }
            _ if name.is("xor") => {
                Self::Merge(|result, source| result.iter_mut().zip(source).for_each(|(byte, other)| *byte ^= other))
            }
            _ if name.is("not") && sources == 1 => Self::Not,
            _ if name.is("not") => return Err("ERR BITOP NOT must be called with a single source key.".into()),
            _ if name.is("one") => Self::Select(|first, once, twice| (first ^ once) & !twice),
            _ if sources == 1 && ["diff", "diff1", "andor"].iter().any(|known| name.is(known)) => {
                let name = name.quoted().to_uppercase();
                return Err(format!("ERR BITOP {name} must be called with at least two source keys.").into());
            }
            _ if name.is("diff") => Self::Select(|first, once, _| first & !once),
            _ if name.is("diff1") => Self::Select(|first, once, _| !first & once),
            _ if name.is("andor") => Self::Select(|first, once, _| first & once),
            _ => return Err(Error::SYNTAX),
        })
    }

    fn apply(self, mut sources: Vec<&[u8]>) -> Vec<u8> {
        match self {
            Self::Merge(merge) => {
                sources.sort_unstable_by_key(|source| source.len());
                let mut result = sources.pop().unwrap_or_default().to_vec();
                sources.iter().for_each(|source| merge(&mut result, source));
                result
            }
            Self::Not => sources[0].iter().map(|byte| !byte).collect(),
            Self::Select(select) => {
                let len = sources.iter().map(|source| source.len()).max().unwrap_or(0);
                let (mut once, mut twice) = (vec![0; len], vec![0; len]);
                for source in &sources[1..] {
                    for ((once, twice), byte) in once.iter_mut().zip(&mut twice).zip(*source) {
                        (*once, *twice) = (*once | byte, *twice | (*once & byte));
                    }
                }
                let first = sources[0].iter().copied().chain(std::iter::repeat(0));
                once.into_iter()
                    .zip(twice)
                    .zip(first)
                    .map(|((once, twice), first)| select(first, once, twice))
                    .collect()
            }
        }
    }
}

pub(super) fn run(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let operation = Operation::parse(args[1], args.len() - 3)?;
    let keys = read_keys(call, &args[3..]);
    let string_at = |&key| call.keyspace.peek(key).map_or(Some(&[][..]), |entry| entry.string());
    let result = operation.apply(keys.iter().map(string_at).collect::<Option<_>>().ok_or(Error::WRONG_TYPE)?);
    // A replica may be an older Redis, which lacks the operation.
    let is_stated = matches!(operation, Operation::Select(_));
    call.reply.count(result.len());
    if result.is_empty() {
        if call.slot(args, 2).delete() && is_stated {
            call.effects.command("DEL").word(args[2]);
        }
        return Ok(());
    }
    if is_stated {
        call.effects.command("SET").word(args[2]).word(&result);
    }
    let mut slot = call.slot(args, 2);
    slot.set_object(Value::Buffer(result), None);
    slot.changed(Class::String, "set");
    Ok(())
}
