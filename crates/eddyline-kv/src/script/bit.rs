//! The `bit` library: operations on 32-bit integers, since Lua 5.1 has none.

use mlua::{Lua, Result, Table, Variadic};

pub(super) fn library(lua: &Lua) -> Result<Table> {
    let library = lua.create_table()?;
    let unary = |name: &str, apply: fn(i32) -> i32| {
        library.set(name, lua.create_function(move |_, value: f64| Ok(apply(to_bits(value))))?)
    };
    unary("tobit", |value| value)?;
    unary("bnot", |value| !value)?;
    unary("bswap", i32::swap_bytes)?;

    let folding = |name: &str, apply: fn(i32, i32) -> i32| {
        let fold = move |_: &Lua, (first, rest): (f64, Variadic<f64>)| {
            Ok(rest.iter().copied().map(to_bits).fold(to_bits(first), apply))
        };
        library.set(name, lua.create_function(fold)?)
    };
    folding("band", |left, right| left & right)?;
    folding("bor", |left, right| left | right)?;
    folding("bxor", |left, right| left ^ right)?;
    folding("lshift", |value, by| value.wrapping_shl(by as u32))?;
    folding("rshift", |value, by| (value as u32).wrapping_shr(by as u32) as i32)?;
    folding("arshift", |value, by| value.wrapping_shr(by as u32))?;
    folding("rol", |value, by| value.rotate_left(by as u32))?;
    folding("ror", |value, by| value.rotate_right(by as u32))?;

    // A negative number of digits asks for capitals.
    let tohex = |_: &Lua, (value, digits): (f64, Option<f64>)| {
        let digits = digits.map_or(8, to_bits);
        let text = format!("{:08x}", to_bits(value)).split_off(8 - digits.unsigned_abs().min(8) as usize);
        Ok(if digits < 0 { text.to_uppercase() } else { text })
    };
    library.set("tohex", lua.create_function(tohex)?)?;
    Ok(library)
}

fn to_bits(value: f64) -> i32 {
    value.round_ties_even() as i64 as i32
}
