//! The `cmsgpack` library: MessagePack for Lua values.

use mlua::{Error, Lua, LuaString, MultiValue, Result, Table, Value};
use rmp::encode;
use rmpv::ValueRef;

use super::library::limit_result;

/// As in Redis, tables deeper than this are packed as nil.
const MAX_PACKED_DEPTH: usize = 16;

pub(super) fn library(lua: &Lua, max_len: usize) -> Result<Table> {
    let pack = move |lua: &Lua, values: MultiValue| {
        let mut packer = Packer { bytes: Vec::new(), max_len };
        values.iter().try_for_each(|value| packer.value(value, 0))?;
        lua.create_string(packer.bytes)
    };
    let library = lua.create_table()?;
    library.set("pack", lua.create_function(pack)?)?;
    let all = |lua: &Lua, bytes: LuaString| unpack(lua, &bytes, usize::MAX, None).map(|(_, values)| values);
    library.set("unpack", lua.create_function(all)?)?;
    library.set("unpack_one", lua.create_function(|lua, (bytes, offset)| unpack(lua, &bytes, 1, offset))?)?;
    library
        .set("unpack_limit", lua.create_function(|lua, (bytes, limit, offset)| unpack(lua, &bytes, limit, offset))?)?;
    Ok(library)
}

struct Packer {
    bytes: Vec<u8>,
    max_len: usize,
}

impl Packer {
    fn value(&mut self, value: &Value, depth: usize) -> Result<()> {
        let bytes = &mut self.bytes;
        // Writing to a vector cannot fail.
        match value {
            Value::Boolean(value) => _ = encode::write_bool(bytes, *value),
            Value::Integer(number) => _ = encode::write_sint(bytes, *number),
            Value::Number(number) if f64::from(*number as f32) == *number => {
                _ = encode::write_f32(bytes, *number as f32)
            }
            Value::Number(number) => _ = encode::write_f64(bytes, *number),
            Value::String(text) => {
                _ = encode::write_str_len(bytes, text.as_bytes().len() as u32);
                bytes.extend(&*text.as_bytes());
            }
            Value::Table(table) if depth < MAX_PACKED_DEPTH => self.table(table, depth + 1)?,
            _ => _ = encode::write_nil(bytes),
        }
        limit_result(self.bytes.len(), self.max_len)
    }

    fn table(&mut self, table: &Table, depth: usize) -> Result<()> {
        let len = table.pairs::<Value, Value>().count();
        if table.sequence_values::<Value>().count() == len {
            _ = encode::write_array_len(&mut self.bytes, len as u32);
            table.for_each_value(|value: Value| self.value(&value, depth))
        } else {
            _ = encode::write_map_len(&mut self.bytes, len as u32);
            table.for_each(|key: Value, value: Value| [key, value].iter().try_for_each(|it| self.value(it, depth)))
        }
    }
}

/// The offset of what follows, or -1 at the end, and up to `limit` values.
fn unpack(lua: &Lua, bytes: &LuaString, limit: usize, offset: Option<usize>) -> Result<(i64, MultiValue)> {
    let bytes = bytes.as_bytes();
    let mut rest = bytes.get(offset.unwrap_or(0)..).ok_or_else(|| Error::runtime("the offset is past the input"))?;
    let mut values = MultiValue::new();
    while !rest.is_empty() && values.len() < limit {
        let value = rmpv::decode::read_value_ref(&mut rest).map_err(|_| Error::runtime("Bad data format in input."))?;
        values.push_back(to_lua(lua, &value)?);
    }
    Ok((if rest.is_empty() { -1 } else { (bytes.len() - rest.len()) as i64 }, values))
}

fn to_lua(lua: &Lua, value: &ValueRef<'_>) -> Result<Value> {
    Ok(match value {
        ValueRef::Nil => Value::Nil,
        ValueRef::Boolean(value) => Value::Boolean(*value),
        ValueRef::Integer(number) => number.as_f64().map_or(Value::Nil, Value::Number),
        ValueRef::F32(number) => Value::Number((*number).into()),
        ValueRef::F64(number) => Value::Number(*number),
        ValueRef::String(text) => Value::String(lua.create_string(text.as_bytes())?),
        ValueRef::Binary(bytes) => Value::String(lua.create_string(bytes)?),
        ValueRef::Array(values) => {
            let table = lua.create_table()?;
            values.iter().enumerate().try_for_each(|(index, value)| table.raw_seti(index + 1, to_lua(lua, value)?))?;
            Value::Table(table)
        }
        ValueRef::Map(pairs) => {
            let table = lua.create_table()?;
            pairs.iter().try_for_each(|(key, value)| table.raw_set(to_lua(lua, key)?, to_lua(lua, value)?))?;
            Value::Table(table)
        }
        ValueRef::Ext(..) => return Err(Error::runtime("Bad data format in input.")),
    })
}
