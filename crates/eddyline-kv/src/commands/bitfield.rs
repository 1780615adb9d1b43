//! `BITFIELD`: integers of any width up to 64 bits, at any offset in a string.

use super::bitmaps::{bit_at, parse_offset, set_bit_at};
use crate::call::{Arg, Args, Call};
use crate::error::{Error, Result};
use crate::keyspace::Class;
use crate::number::parse_integer;

#[derive(Clone, Copy)]
struct Field {
    signed: bool,
    width: usize,
    offset: usize,
}

#[derive(Clone, Copy)]
enum Overflow {
    Wrap,
    Saturate,
    Fail,
}

#[derive(Clone, Copy)]
enum Action {
    Get,
    Set(i64, Overflow),
    Increment(i64, Overflow),
}

impl Field {
    fn parse(kind: &[u8], offset: &[u8], call: &Call<'_>) -> Result<Self> {
        let (signed, width) = match kind.split_first().map(|(&sign, width)| (sign, parse_integer(width))) {
            Some((b'i', Some(width @ 1..=64))) => (true, width as usize),
            Some((b'u', Some(width @ 1..=63))) => (false, width as usize),
            _ => {
                return Err("ERR Invalid bitfield type. Use something like i16 u8. \
                            Note that u64 is not supported but i64 is."
                    .into());
            }
        };
        let offset = match offset {
            [b'#', index @ ..] => parse_offset(index, width, call)?,
            _ => parse_offset(offset, 1, call)?,
        };
        Ok(Self { signed, width, offset })
    }

    fn end(self) -> usize {
        self.offset + self.width
    }

    fn read(self, bytes: &[u8]) -> i64 {
        self.wrap((self.offset..self.end()).fold(0, |value, offset| value << 1 | i128::from(bit_at(bytes, offset))))
    }

    fn write(self, bytes: &mut [u8], value: i64) {
        (0..self.width).for_each(|place| set_bit_at(bytes, self.end() - 1 - place, value >> place & 1 == 1));
    }

    fn min(self) -> i128 {
        if self.signed { -1 << (self.width - 1) } else { 0 }
    }

    fn wrap(self, value: i128) -> i64 {
        ((value - self.min()).rem_euclid(1 << self.width) + self.min()) as i64
    }

    fn fit(self, value: i128, overflow: Overflow) -> Option<i64> {
        let clamped = value.clamp(self.min(), self.min() + (1 << self.width) - 1);
        match overflow {
            Overflow::Wrap => Some(self.wrap(value)),
            Overflow::Saturate => Some(clamped as i64),
            Overflow::Fail => (clamped == value).then_some(clamped as i64),
        }
    }
}

fn parse(call: &Call<'_>, mut words: Args<'_>) -> Result<Vec<(Field, Action)>> {
    let (mut steps, mut overflow) = (Vec::new(), Overflow::Wrap);
    loop {
        words = match words {
            [] => return Ok(steps),
            [name, kind, offset, rest @ ..] if name.is("get") => {
                steps.push((Field::parse(kind, offset, call)?, Action::Get));
                rest
            }
            [name, kind, offset, amount, rest @ ..] if name.is("set") || name.is("incrby") => {
                let action = if name.is("set") { Action::Set } else { Action::Increment };
                steps.push((Field::parse(kind, offset, call)?, action(amount.integer()?, overflow)));
                rest
            }
            [name, mode, rest @ ..] if name.is("overflow") => {
                overflow = match mode {
                    _ if mode.is("wrap") => Overflow::Wrap,
                    _ if mode.is("sat") => Overflow::Saturate,
                    _ if mode.is("fail") => Overflow::Fail,
                    _ => return Err("ERR Invalid OVERFLOW type specified".into()),
                };
                rest
            }
            _ => return Err(Error::SYNTAX),
        };
    }
}

pub(super) fn run(call: &mut Call<'_>, args: Args<'_>, may_write: bool) -> Result {
    let steps = parse(call, &args[2..])?;
    let key = call.key(args, 1);
    call.reply.array(steps.len());
    let writes = steps.iter().filter(|(_, action)| !matches!(action, Action::Get));
    let Some(len) = writes.map(|(field, _)| field.end().div_ceil(8)).max() else {
        let bytes = call.keyspace.string(key)?.unwrap_or_default();
        steps.iter().for_each(|(field, _)| call.reply.integer(field.read(bytes)));
        return Ok(());
    };
    if !may_write {
        return Err("ERR BITFIELD_RO only supports the GET subcommand".into());
    }
    let mut slot = call.keyspace.slot(key);
    let mut changed = slot.string()?.is_none_or(|bytes| bytes.len() < len);
    let bytes = slot.bytes_mut_within(len, steps.iter().map(|(field, _)| field.offset / 8..field.offset / 8 + 9))?;
    for (field, action) in steps {
        let old = field.read(bytes);
        let new = match action {
            Action::Get => Some(old),
            Action::Set(value, overflow) if field.signed => field.fit(value.into(), overflow),
            Action::Set(value, overflow) => field.fit(value.cast_unsigned().into(), overflow),
            Action::Increment(amount, overflow) => field.fit(i128::from(old) + i128::from(amount), overflow),
        };
        let Some(new) = new else {
            call.reply.null();
            continue;
        };
        if new != old {
            field.write(bytes, new);
            changed = true;
        }
        call.reply.integer(if let Action::Set(..) = action { old } else { new });
    }
    if changed {
        slot.changed(Class::String, "setbit");
    }
    Ok(())
}
