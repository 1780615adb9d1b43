//! The `struct` library: C's numbers and strings, laid out as a format says. Alignment (`!`) is not supported.

use mlua::{Error, Lua, LuaString, MultiValue, Result, Table, Value};

use super::library::limit_result;

#[derive(Clone, Copy)]
enum Field {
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

pub(super) fn library(lua: &Lua, max_len: usize) -> Result<Table> {
    let library = lua.create_table()?;
    library.set("pack", lua.create_function(move |lua, arguments| pack(lua, arguments, max_len))?)?;
    library.set("unpack", lua.create_function(unpack)?)?;
    let size = |_: &Lua, format: LuaString| {
        let sizes = fields(&format)?.into_iter().map(|(field, _)| field.size());
        sizes.sum::<Option<usize>>().ok_or_else(|| Error::runtime("the format has no fixed size"))
    };
    library.set("size", lua.create_function(size)?)?;
    Ok(library)
}

impl Field {
    fn size(self) -> Option<usize> {
        match self {
            Self::Integer { size, .. } | Self::Bytes(size @ 1..) => Some(size),
            Self::Float => Some(4),
            Self::Double => Some(8),
            Self::Padding => Some(1),
            Self::Bytes(0) | Self::ZeroTerminated => None,
        }
    }
}

/// Each field, and whether it is big-endian.
fn fields(format: &LuaString) -> Result<Vec<(Field, bool)>> {
    let (format, mut is_big_endian, mut fields) = (format.to_str()?, cfg!(target_endian = "big"), Vec::new());
    for item in format.as_bytes().chunk_by(|_, next| next.is_ascii_digit()) {
        let count = String::from_utf8_lossy(&item[1..]).parse::<u32>().ok().map(|count| count as usize);
        let integer = |size| Field::Integer { size, is_signed: item[0].is_ascii_lowercase() };
        let field = match (item[0], count) {
            (b'<' | b'>' | b' ', None) => {
                is_big_endian = item == b">" || (is_big_endian && item == b" ");
                continue;
            }
            (b'b' | b'B', None) => integer(1),
            (b'h' | b'H', None) => integer(2),
            (b'l' | b'L' | b'T', None) => integer(8),
            (b'i' | b'I', None | Some(1..=8)) => integer(count.unwrap_or(4)),
            (b'f', None) => Field::Float,
            (b'd', None) => Field::Double,
            (b'x', None) => Field::Padding,
            (b'c', _) => Field::Bytes(count.unwrap_or(1)),
            (b's', None) => Field::ZeroTerminated,
            _ => return Err(Error::runtime(format!("invalid format option '{}'", item.escape_ascii()))),
        };
        fields.push((field, is_big_endian));
    }
    Ok(fields)
}

fn pack(lua: &Lua, (format, mut values): (LuaString, MultiValue), max_len: usize) -> Result<LuaString> {
    let mut packed = Vec::new();
    for (field, is_big_endian) in fields(&format)? {
        let mut next = || values.pop_front().unwrap_or(Value::Nil);
        let start = packed.len();
        match field {
            Field::Integer { size, .. } => packed.extend(&(lua.unpack::<f64>(next())? as i128).to_le_bytes()[..size]),
            Field::Float => packed.extend(lua.unpack::<f32>(next())?.to_le_bytes()),
            Field::Double => packed.extend(lua.unpack::<f64>(next())?.to_le_bytes()),
            Field::Padding => packed.push(0),
            Field::Bytes(_) | Field::ZeroTerminated => {
                let text = lua.unpack::<LuaString>(next())?;
                let text =
                    if matches!(field, Field::ZeroTerminated) { text.as_bytes_with_nul() } else { text.as_bytes() };
                packed.extend(text.get(..field.size().unwrap_or(text.len())).ok_or_else(|| too_short("string"))?);
                limit_result(packed.len(), max_len)?;
                continue;
            }
        }
        if is_big_endian {
            packed[start..].reverse();
        }
    }
    lua.create_string(packed)
}

/// The values, and then the position after them. Positions count from 1.
fn unpack(lua: &Lua, (format, data, position): (LuaString, LuaString, Option<usize>)) -> Result<MultiValue> {
    let (data, mut values) = (data.as_bytes(), MultiValue::new());
    let mut rest = data.get(position.unwrap_or(1).wrapping_sub(1)..).ok_or_else(|| too_short("data string"))?;
    for (field, is_big_endian) in fields(&format)? {
        let size = match field {
            Field::Bytes(0) => Some(lua.unpack(values.pop_back().unwrap_or(Value::Nil))?),
            Field::ZeroTerminated => memchr::memchr(0, rest).map(|end| end + 1),
            _ => field.size(),
        };
        let bytes = size.and_then(|size| rest.split_off(..size)).ok_or_else(|| too_short("data string"))?;
        let append = |bits: u64, byte: &u8| bits << 8 | u64::from(*byte);
        let bits = || if is_big_endian { bytes.iter().fold(0, append) } else { bytes.iter().rfold(0, append) };
        values.push_back(match field {
            Field::Integer { is_signed: false, .. } => Value::Number(bits() as f64),
            Field::Integer { size, .. } => {
                Value::Number(((bits() as i64) << (64 - size * 8) >> (64 - size * 8)) as f64)
            }
            Field::Float => Value::Number(f32::from_bits(bits() as u32).into()),
            Field::Double => Value::Number(f64::from_bits(bits())),
            Field::Bytes(_) => Value::String(lua.create_string(bytes)?),
            Field::ZeroTerminated => Value::String(lua.create_string(&bytes[..bytes.len() - 1])?),
            Field::Padding => continue,
        });
    }
    values.push_back(Value::Number((data.len() - rest.len() + 1) as f64));
    Ok(values)
}

fn too_short(what: &str) -> Error {
    Error::runtime(format!("{what} too short"))
}
