//! Lua's patterns, which the server matches itself, against Lua's own library.

use fastrand::Rng;
use mlua::{Function, Lua};

use crate::support::Running;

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
    let (server, lua, mut rng) = (Running::new(&[]), Lua::new(), Rng::with_seed(1));
    let (mut client, theirs) = (server.client(), lua.load(OBSERVER).eval::<Function>().unwrap());
    let ours = format!("return (function() {OBSERVER} end)()(ARGV[1], ARGV[2], tonumber(ARGV[3]))");
    let ours = client.call_words(&["script", "load", &ours]);
    for _ in 0..3000 {
        let text: String = (0..rng.usize(..9))
            .filter_map(|_| rng.choice(b"aaabb1 ().^]\0\x0b"))
            .map(|&byte| char::from(byte))
            .collect();
        let pattern: String = (0..rng.usize(..6)).map(|_| items[rng.usize(..items.len())]).collect();
        let case = (text.as_str(), pattern.as_str(), rng.i32(-4..10));
        let seen = client.call_words(&["evalsha", &ours, "0", &text, &pattern, &case.2.to_string()]);
        assert_eq!(seen, theirs.call::<String>(case).unwrap(), "{case:?}");
    }
}
