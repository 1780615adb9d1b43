//! The `struct` library: C's numbers and strings, laid out as a format says.

use super::fault::{Fault, Result};
use super::library::Library;
use super::stack::{Item, Stack};

pub(super) const LIBRARY: Library = &[("pack", pack), ("unpack", unpack), ("size", size)];

#[derive(Clone, Copy)]
enum Kind {
    Integer {
        size: usize,
        is_signed: bool,
    },
    Float,
    Double,
    Padding,
    /// With length 0 it packs a whole string, and unpacks as many bytes as the number before it says.
    Bytes(usize),
    ZeroTerminated,
}

#[derive(Clone, Copy)]
struct Field {
    kind: Kind,
    is_big_endian: bool,
    /// What `!` last asked for.
    max_alignment: usize,
}

impl Field {
    fn size(self) -> Option<usize> {
        match self.kind {
            Kind::Integer { size, .. } | Kind::Bytes(size @ 1..) => Some(size),
            Kind::Float => Some(4),
            Kind::Double => Some(8),
            Kind::Padding => Some(1),
            Kind::Bytes(0) | Kind::ZeroTerminated => None,
        }
    }

    /// Where the field starts, if what precedes it ends at `offset`.
    fn start(self, offset: usize) -> usize {
        let size = if matches!(self.kind, Kind::Bytes(_)) { None } else { self.size() };
        let mask = size.unwrap_or(1).min(self.max_alignment) - 1;
        offset + ((mask + 1 - (offset & mask)) & mask)
    }
}

/// The fields of the format, which is the first argument. They are read as they are needed.
fn fields<'a>(stack: &mut Stack<'a>) -> Result<impl Iterator<Item = Result<Field>> + use<'a>> {
    let (mut is_big_endian, mut max_alignment) = (cfg!(target_endian = "big"), 1);
    Ok(stack.text_argument(1)?.chunk_by(|_, next| next.is_ascii_digit()).filter_map(move |item| {
        let append = |count: i32, digit: &u8| count.checked_mul(10)?.checked_add((digit - b'0').into());
        let Some(count) = item[1..].iter().try_fold(0, append) else {
            return Some(Err(Fault::message("integral size overflow")));
        };
        let integer = |size| Kind::Integer { size, is_signed: item[0].is_ascii_lowercase() };
        let kind = match (item[0], (item.len() > 1).then_some(count as usize)) {
            (b'<' | b'>' | b' ', None) => {
                is_big_endian = item == b">" || (is_big_endian && item == b" ");
                return None;
            }
            (b'!', count) if count.is_none_or(usize::is_power_of_two) => {
                max_alignment = count.unwrap_or(8);
                return None;
            }
            (b'b' | b'B', None) => integer(1),
            (b'h' | b'H', None) => integer(2),
            (b'l' | b'L' | b'T', None) => integer(8),
            (b'i' | b'I', count @ (None | Some(1..=8))) => integer(count.unwrap_or(4)),
            (b'f', None) => Kind::Float,
            (b'd', None) => Kind::Double,
            (b'x', None) => Kind::Padding,
            (b'c', count) => Kind::Bytes(count.unwrap_or(1)),
            (b's', None) => Kind::ZeroTerminated,
            _ => return Some(Err(Fault::argument(1, format!("invalid format option '{}'", item.escape_ascii())))),
        };
        Some(Ok(Field { kind, is_big_endian, max_alignment }))
    }))
}

fn size(stack: &mut Stack<'_>) -> Result<usize> {
    let size = fields(stack)?.try_fold(0, |offset, field| {
        let field = field?;
        field.size().map(|size| field.start(offset) + size).ok_or_else(|| Fault::argument(1, "it has no fixed size"))
    })?;
    stack.push_number(size as f64).map(|()| 1)
}

fn pack(stack: &mut Stack<'_>) -> Result<usize> {
    let (mut packed, mut argument) = (Vec::with_capacity(64), 1);
    for field in fields(stack)? {
        let field = field?;
        let start = field.start(packed.len());
        packed.resize(start, 0);
        argument += usize::from(!matches!(field.kind, Kind::Padding));
        match field.kind {
            Kind::Integer { size, .. } => {
                let number = stack.number_argument(argument)?;
                let bits = if number < 0.0 { number as i64 as u64 } else { number as u64 };
                packed.extend_from_slice(&bits.to_le_bytes()[..size]);
            }
            Kind::Float => packed.extend((stack.number_argument(argument)? as f32).to_le_bytes()),
            Kind::Double => packed.extend(stack.number_argument(argument)?.to_le_bytes()),
            Kind::Padding => packed.push(0),
            Kind::Bytes(_) | Kind::ZeroTerminated => {
                let text = stack.text_argument(argument)?;
                let wanted = text.get(..field.size().unwrap_or(text.len()));
                packed.extend(wanted.ok_or_else(|| Fault::argument(argument, "string too short"))?);
                packed.extend(matches!(field.kind, Kind::ZeroTerminated).then_some(0));
                stack.host().limit_result(packed.len())?;
                continue;
            }
        }
        if field.is_big_endian {
            packed[start..].reverse();
        }
    }
    stack.push_text(packed).map(|()| 1)
}

/// Returns the values, and then the position after them. Positions count from 1.
fn unpack(stack: &mut Stack<'_>) -> Result<usize> {
    let too_short = || Fault::argument(2, "data string too short");
    let data = stack.text_argument(2)?;
    let offset = usize::try_from(stack.optional_integer(3)?.unwrap_or(1).saturating_sub(1));
    let mut offset = offset.map_err(|_| Fault::argument(3, "offset must be 1 or greater"))?;
    for field in fields(stack)? {
        let field = field?;
        offset = field.start(offset);
        let rest = data.get(offset..).ok_or_else(too_short)?;
        let size = match (field.kind, stack.last()) {
            (Kind::Bytes(0), Item::Number(size)) if stack.top() > stack.arguments() => {
                stack.pop();
                Some(size as usize)
            }
            (Kind::Bytes(0), _) => return Err(Fault::message("format 'c0' needs a previous size")),
            (Kind::ZeroTerminated, _) => memchr::memchr(0, rest).map(|end| end + 1),
            _ => field.size(),
        };
        let bytes = size.and_then(|size| rest.get(..size)).ok_or_else(too_short)?;
        offset += bytes.len();
        let append = |bits: u64, byte: &u8| bits << 8 | u64::from(*byte);
        let bits = || if field.is_big_endian { bytes.iter().fold(0, append) } else { bytes.iter().rfold(0, append) };
        match field.kind {
            Kind::Integer { is_signed: false, .. } => stack.push_number(bits() as f64),
            Kind::Integer { size, .. } => {
                stack.push_number(((bits() as i64) << (64 - size * 8) >> (64 - size * 8)) as f64)
            }
            Kind::Float => stack.push_number(f32::from_bits(bits() as u32).into()),
            Kind::Double => stack.push_number(f64::from_bits(bits())),
            Kind::Bytes(_) => stack.push_text(bytes),
            Kind::ZeroTerminated => stack.push_text(&bytes[..bytes.len() - 1]),
            Kind::Padding => Ok(()),
        }?;
    }
    stack.push_number((offset + 1) as f64)?;
    Ok(stack.top() - stack.arguments())
}
