//! `string.find`, `match`, `gmatch` and `gsub`, on a matcher that `SCRIPT KILL` can stop.

use std::ops::Range;

use mlua::{Error, Lua, LuaString, MultiValue, Result, Table, Value};

use super::pattern::{Capture, Matcher};
use super::{tick, with_room};

/// A text, a pattern, and where to start.
type Query = (LuaString, LuaString, Option<f64>);

/// What a search returns.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Wanted {
    /// The match's first and last positions, and its captures.
    Place,
    /// Its captures, or its text if it has none.
    Contents,
    Both,
}

/// Replaces Lua's own four functions.
pub(super) fn install(lua: &Lua) -> Result<()> {
    let string: Table = lua.globals().get("string")?;
    string.set("find", lua.create_function(find)?)?;
    string.set("match", lua.create_function(|lua, query| search(lua, &query, Wanted::Contents))?)?;
    let search = lua.create_function(|lua, query| search(lua, &query, Wanted::Both))?;
    lua.load(include_str!("strings.lua")).set_name("=string").call(search)
}

fn find(lua: &Lua, (text, pattern, start, is_plain): (LuaString, LuaString, Option<f64>, bool)) -> Result<MultiValue> {
    if !is_plain && before_zero(&pattern.as_bytes()).iter().any(|byte| b"^$*+?.([%-".contains(byte)) {
        return search(lua, &(text, pattern, start), Wanted::Place);
    }
    let (text, pattern) = (text.as_bytes(), pattern.as_bytes());
    let from = offset(start, text.len());
    Ok(match memchr::memmem::find(&text[from..], &pattern) {
        Some(skipped) => positions(&(from + skipped..from + skipped + pattern.len())).into_iter().collect(),
        None => not_found(),
    })
}

fn search(lua: &Lua, (text, pattern, start): &Query, wanted: Wanted) -> Result<MultiValue> {
    let (text, pause) = (text.as_bytes(), || tick(lua));
    let mut matcher = Matcher::new(&text, &pause);
    let Some(found) = matcher.search(before_zero(&pattern.as_bytes()), offset(*start, text.len()))? else {
        return Ok(not_found());
    };
    if matcher.captures.is_empty() && wanted != Wanted::Place {
        matcher.captures.push(Capture::Text(found.clone()));
    }
    let place = positions(&found).into_iter().filter(|_| wanted != Wanted::Contents);
    let captures = matcher.captures.iter().map(|capture| match capture {
        Capture::Text(range) => {
            with_room(lua, range.len(), || lua.create_string(&text[range.clone()])).map(Value::String)
        }
        Capture::Position(at) => Ok(Value::Number((at + 1) as f64)),
        Capture::Open(_) => Err(Error::runtime("unfinished capture")),
    });
    place.map(Ok).chain(captures).collect()
}

/// In Lua 5.1 a zero byte ends a pattern.
fn before_zero(pattern: &[u8]) -> &[u8] {
    &pattern[..memchr::memchr(0, pattern).unwrap_or(pattern.len())]
}

/// Positions count from 1, or back from the end.
fn offset(position: Option<f64>, len: usize) -> usize {
    let position = position.unwrap_or(1.0) as i64;
    (if position < 0 { position + len as i64 } else { position - 1 }).clamp(0, len as i64) as usize
}

fn positions(found: &Range<usize>) -> [Value; 2] {
    [found.start + 1, found.end].map(|position| Value::Number(position as f64))
}

fn not_found() -> MultiValue {
    MultiValue::from_iter([Value::Nil])
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use mlua::{Function, Lua};

    /// Returns a function that describes all that the string library makes of a text and a pattern.
    const OBSERVER: &str = r#"
        local function show(succeeded, ...)
          local values = { ... }
          for index = 1, select('#', ...) do values[index] = type(values[index]) .. tostring(values[index]) end
          return succeeded and table.concat(values, ',') or 'error'
        end
        local function all(text, pattern)
          local found = {}
          for first, second in string.gmatch(text, pattern) do found[#found + 1] = show(true, first, second) end
          return unpack(found)
        end
        return function(text, pattern, number)
          local seen = {
            show(pcall(string.find, text, pattern, number)), show(pcall(string.find, text, pattern, number, true)),
            show(pcall(string.match, text, pattern)), show(pcall(all, text, pattern)),
            show(pcall(string.gsub, text, pattern, function(_, second) return second end, number)),
          }
          -- Lua's own `gsub` overlooks an unfinished capture that the replacement does not use.
          if not tostring(select(2, pcall(string.gsub, text, pattern, type))):find('unfinished') then
            seen[#seen + 1] = show(pcall(string.gsub, text, pattern, '<%0%%%1%x>'))
            seen[#seen + 1] = show(pcall(string.gsub, text, pattern, '%1%2'))
            seen[#seen + 1] = show(pcall(string.gsub, text, pattern, { a = 7, b = false, ab = {} }))
            seen[#seen + 1] = show(pcall(string.gsub, text, pattern, 5, number))
          end
          return table.concat(seen, ' ')
        end"#;

    #[test]
    fn random_patterns_do_what_they_do_in_luas_own_library() {
        let items = "a a b b . . * * + - ? ^ $ ( ) () (a) (.-) (%w+) [ab] [^a] []a] [a-c] [%d-] [ ] % %a %S %s %d %p %z \
                     %. %1 %b() %bab %f[a] %f[%W] \0";
        let items: Vec<_> = items.split(' ').collect();
        let (theirs, ours, mut rng) = (Lua::new(), Lua::new(), Rng::with_seed(1));
        super::install(&ours).unwrap();
        let observers = [&theirs, &ours].map(|lua| lua.load(OBSERVER).eval::<Function>().unwrap());
        for _ in 0..3000 {
            let text: String = (0..rng.usize(..9))
                .filter_map(|_| rng.choice("aaabb1 ().^]\0\x0b".as_bytes()))
                .map(|&byte| char::from(byte))
                .collect();
            let pattern: String = (0..rng.usize(..6)).map(|_| items[rng.usize(..items.len())]).collect();
            let case = (text.as_str(), pattern.as_str(), rng.i32(-4..10));
            let [expected, seen] = observers.each_ref().map(|observer| observer.call::<String>(case).unwrap());
            assert_eq!(seen, expected, "{case:?}");
        }
    }
}
