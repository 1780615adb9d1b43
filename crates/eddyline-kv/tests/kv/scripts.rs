//! Lua: conversions, the sandbox, and scripts that run too long or grow too large.

use crate::support::{Client, Running, eventually, everywhere};

fn eval(client: &mut Client, script: &str) -> String {
    client.call_words(&["eval", script, "1", "key", "argument"])
}

fn assert_replies(cases: &[(&str, &str)]) {
    let server = Running::new(&[]);
    let mut client = server.client();
    for (script, expected) in cases {
        assert_eq!(eval(&mut client, script), *expected, "{script}");
    }
}

fn assert_errors(settings: &[&str], cases: &[(&str, &str)]) {
    let server = Running::new(settings);
    let mut client = server.client();
    for (script, expected) in cases {
        let reply = eval(&mut client, script);
        assert!(reply.starts_with('-') && reply.contains(expected), "{script} gave {reply:.200}");
        assert_eq!(eval(&mut client, "return redis.call('echo', string.upper('ok'))"), "OK", "after {script}");
    }
}

#[test]
fn values_cross_between_lua_and_resp_as_in_redis() {
    assert_replies(&[
        ("return {KEYS[1], ARGV[1], 3.9, true, false, {ok='fine'}, nil, 1}", "[key argument :3 :1 nil fine]"),
        ("redis.call('set', KEYS[1], 2^53 - 1) return redis.call('get', KEYS[1])", "9007199254740991"),
        ("return redis.call('echo', 0.1)", "0.1"),
        ("return redis.call('get', 'missing') == false", ":1"),
        ("return redis.pcall('lpush', KEYS[1], 1).err:sub(1, 9)", "WRONGTYPE"),
        ("return select(2, pcall(redis.call, 'nothing'))", "ERR Unknown Redis command called from script: 'nothing'"),
        ("redis.setresp(3) redis.call('hset', 'h', 'f', 'v') return redis.call('hgetall', 'h').map.f", "v"),
        ("redis.call('select', 1) return redis.call('exists', KEYS[1])", ":0"),
        ("return redis.call('exists', KEYS[1])", ":1"),
        ("return redis.call('blpop', 'missing', 0)", "nil"),
        ("return redis.error_reply('MINE went wrong')", "-MINE went wrong"),
        ("return {bit.band(12, 10), bit.tohex(bit.lshift(1, 31))}", "[:8 80000000]"),
    ]);
}

#[test]
fn unpack_refuses_a_range_whose_size_overflows() {
    let scripts = ["unpack({}, 0, 2^31 - 1)", "unpack({}, -2^31, 2^31 - 1)", "unpack({1}, -2^30, 2^30)"];
    assert_errors(&[], &scripts.map(|script| (script, "too many results to unpack")));
    assert_replies(&[
        ("return {unpack({1, 2, 3}, 2)}", "[:2 :3]"),
        ("return {unpack({[-1] = 7, [0] = 8, 9}, -1, 0)}", "[:7 :8]"),
        ("return {unpack({[2^31 - 1] = 5}, 2^31 - 1, 2^31 - 1)}", "[:5]"),
        ("return select('#', unpack({1}, 2^31 - 1, -2^31))", ":0"),
    ]);
}

#[test]
fn a_command_may_have_nearly_as_many_words_as_lua_can_unpack() {
    assert_replies(&[(
        "local t = {} for i = 1, 7997 do t[i] = 'm' .. i end return redis.call('rpush', 'l', unpack(t))",
        ":7997",
    )]);
}

#[test]
fn a_script_or_a_protected_call_may_return_many_values() {
    let many = "local function many() return string.rep('a', 500):byte(1, -1) end";
    assert_replies(&[
        (&format!("{many} return many()"), ":97"),
        (&format!("{many} return select('#', pcall(many))"), ":501"),
        (&format!("{many} return select('#', xpcall(many, error))"), ":501"),
        ("return select('#', pcall(function() return nil, nil end))", ":3"),
        ("return select(2, pcall(error, 'plain'))", "plain"),
    ]);
}

#[test]
fn an_error_names_its_script_and_line() {
    let server = Running::new(&[]);
    let mut client = server.client();
    let sha = client.call_words(&["script", "load", "redis.call('set', 'k', 'v')\nreturn redis.call('incr', 'k')"]);
    let error = format!("-ERR value is not an integer or out of range script: {sha}, on @user_script:2.");
    assert_eq!(client.call(&format!("evalsha {} 0", sha.to_uppercase())), error);
    let replies = client.call(&format!("script exists {sha}\nscript flush\nevalsha {sha} 0"));
    assert_eq!(replies, "[:1]; OK; -NOSCRIPT No matching script. Please use EVAL.");
    assert!(client.call("eval_ro \"redis.call('del', 'k')\" 0").starts_with("-ERR Write commands are not allowed"));
}

#[test]
fn cjson_round_trips_any_bytes() {
    assert_replies(&[
        ("return cjson.encode({1, 0.5, 'a/\\n', {}, {k = cjson.null}, true})", r#"[1,0.5,"a\/\n",{},{"k":null},true]"#),
        (r#"return cjson.decode([[ {"a": [1e2, "\u00e9\ud83d\ude00\t"]} ]]).a"#, "[:100 é😀\t]"),
        ("return cjson.decode(cjson.encode('\\255\\0')) == '\\255\\0'", ":1"),
        ("return cjson.decode('[null]')[1] == cjson.null", ":1"),
    ]);
    let cases = [
        ("cjson.decode('[1,]')", "Expected value"),
        ("cjson.decode('\"\\\\')", "Expected value but found invalid escape code"),
        ("local t = {} t[1] = t cjson.encode(t)", "excessive nesting"),
        ("cjson.encode({[1e9] = 1})", "excessively sparse"),
        ("cjson.encode(0/0)", "must not be NaN"),
    ];
    assert_errors(&[], &cases);
}

#[test]
fn nesting_is_allowed_up_to_its_limits() {
    let nested = |depth| format!("local t = 7 for i = 1, {depth} do t = {{t}} end");
    let wrapped = |inside| format!("{}{inside}{}", "[".repeat(100), "]".repeat(100));
    let optional = |items| format!("return #string.match(string.rep('a', {items}), string.rep('a?', {items}) .. '$')");
    assert_replies(&[
        (&format!("{} return t", nested(100)), &wrapped(":7")),
        (&format!("{} return t", nested(101)), &wrapped("-ERR reached lua stack limit")),
        (&format!("{} return #cjson.decode(cjson.encode(t))", nested(1000)), ":1"),
        (&optional(5000), ":5000"),
    ]);
    let cases = [
        (&*format!("{} cjson.encode(t)", nested(1001)), "excessive nesting"),
        ("cjson.decode(string.rep('[', 1001) .. string.rep(']', 1001))", "too many nested"),
        (&optional(5001), "pattern too complex"),
    ];
    assert_errors(&[], &cases);
}

#[test]
fn cmsgpack_and_struct_lay_out_bytes_as_in_redis() {
    assert_replies(&[
        ("return {cmsgpack.pack({1, 'a'}, -1):byte(1, -1)}", "[:146 :1 :161 :97 :255]"),
        ("return cmsgpack.unpack(cmsgpack.pack({k = {2^40, '\\255' == 'x', true}})).k", "[:1099511627776 nil :1]"),
        ("return {struct.pack('>hI3<H', -2, 1, 1):byte(1, -1)}", "[:255 :254 :0 :0 :1 :1 :0]"),
        ("return {struct.unpack('Bc0i2sd', struct.pack('Bc0i2sd', 2, 'id', -5, 'z', 8))}", "[id :-5 z :8 :16]"),
    ]);
    let cases = [
        ("cmsgpack.unpack(string.rep('\\145', 1e5))", "Bad data format"),
        ("cmsgpack.unpack('\\221\\255\\255\\255\\255')", "Missing bytes"),
        ("struct.unpack('d', 'short')", "data string too short"),
        ("struct.pack('i9', 1)", "invalid format option 'i9'"),
    ];
    assert_errors(&[], &cases);
}

#[test]
fn a_script_reaches_nothing_outside_and_leaves_nothing_behind() {
    let absent = ["os", "io", "require", "dofile", "loadfile", "debug", "getfenv", "setfenv", "newproxy", "print"];
    let absent = absent.map(|name| format!("return {name}"));
    let mut cases: Vec<_> = absent.iter().map(|script| (script.as_str(), "nonexistent global variable")).collect();
    let changes = [
        "x = 1",
        "string.upper = nil",
        "rawset(redis, 'call', 1)",
        "table.insert(_G, 1)",
        "setmetatable(_G, nil)",
        "getmetatable('').__index.upper = nil",
        "loadstring('x = 1')()",
    ];
    cases.extend(changes.map(|script| (script, "Attempt to modify a readonly table")));
    cases.extend([
        ("assert(loadstring(string.dump(function() end)))", "binary chunks"),
        ("redis.call('config', 'set', 'requirepass', 'x')", "not allowed from script"),
        ("\x1bLua", "Error compiling script"),
    ]);
    assert_errors(&[], &cases);
}

#[test]
fn a_script_that_outgrows_its_memory_or_stack_fails_alone() {
    let doubled = "local t = {string.rep('x', 10000)} for i = 1, 50 do t = {t, t} end";
    let repeated = "local t = {string.rep('x', 1e6)} for i = 2, 7000 do t[i] = t[1] end";
    let cases = [
        ("local t = {} for i = 1, 1e9 do t[i] = {} end", "lua-memory-limit"),
        ("return string.rep('x', 1e8)", "lua-memory-limit"),
        (&format!("{doubled} return t"), "lua-memory-limit"),
        (&format!("{doubled} return cjson.encode(t)"), "lua-memory-limit"),
        (&format!("{repeated} redis.call('rpush', 'k', unpack(t))"), "lua-memory-limit"),
        (&format!("{repeated} struct.pack(string.rep('s', #t), unpack(t))"), "lua-memory-limit"),
        (
            "redis.call('setrange', 'k', 1e6, 'x') local t = {} for i = 1, 99 do redis.call('append', 'k', 'x') t[i] = redis.call('get', 'k') end",
            "memory",
        ),
        ("local function f() return 1 + f() end f()", "stack overflow"),
    ];
    assert_errors(&["--lua-memory-limit", "16mb"], &cases);
}

#[test]
fn what_one_script_leaves_behind_does_not_starve_the_next() {
    let server = Running::new(&["--lua-memory-limit", "16mb"]);
    let (mut client, script) = (server.client(), "local t = {} for i = 1, 150000 do t[i] = {} end return #t");
    assert_eq!([(); 4].map(|()| eval(&mut client, script)), [":150000"; 4]);
}

fn await_busy(client: &mut Client) {
    eventually(|| client.call("ping").starts_with("-BUSY"));
}

#[test]
fn script_kill_ends_an_endless_script_however_it_resists() {
    let spin = "function() while true do end end";
    let scripts = [
        "while true do redis.call('ping') end".to_owned(),
        format!("while true do pcall({spin}) end"),
        format!("while true do xpcall({spin}, {spin}) end"),
        format!("while true do coroutine.resume(coroutine.create({spin})) end"),
        format!("string.gsub('a', '.', {spin})"),
        "while true do pcall(string.find, string.rep('a', 99), string.rep('a*', 99) .. 'b') end".to_owned(),
        "table.insert({}, -2147483647, 1)".to_owned(),
        "local t = {} for i = 1, 40 do t = {t, t} end cjson.encode(t)".to_owned(),
        "local t = {} for i = 1, 9 do t[i] = t end cmsgpack.pack(t)".to_owned(),
    ];
    everywhere(&["--busy-reply-threshold", "1"], |server| {
        let (mut caller, mut operator) = (server.client(), server.client());
        assert!(operator.call("script kill").starts_with("-NOTBUSY"));
        for script in &scripts {
            caller.send(&format!("eval \"{script}\" 0\nping"));
            await_busy(&mut operator);
            assert_eq!(operator.call("script kill"), "OK");
            let reply = caller.read();
            assert!(reply.starts_with("-ERR Script killed by user"), "{script} gave {reply}");
            assert_eq!(caller.read(), "PONG");
        }
    });
}

#[test]
fn library_functions_are_right_at_the_ends_of_their_ranges() {
    crate::support::Running::new(&[]).client().converse(
        r#"eval "return {#string.rep('', 2^53), #string.rep('a', -1), ('ab'):rep(2.9)}" 0 => [:0 :0 abab]
           eval "return {select(2, pcall(string.rep, 'ab', 2147483647))}" 0 => [not enough memory]
           eval "local t = {1, 2} table.insert(t, 1, 3) table.insert(t, 4) return {table.remove(t, 2), t}" 0 => [:1 [:3 :2 :4]]
           eval "local t = {1} table.insert(t, -1, 2) return {t[-1], t[2], select('#', table.remove({}))}" 0 => [:2 :1 :0]
           eval "local t = {} for i = 1, 40000 do t[i] = i end return {table.remove(t, 1), #t, t[20000]}" 0 => [:1 :39999 :20001]
           eval "math.randomseed(0) return {math.random(0, 2147483646), math.random(100)}" 0 => [:366850414 :75]
           eval "for i = 1, 99 do if math.random(0, 2147483647) < 0 then return i end end return 0" 0 => :0"#,
    );
}

#[test]
fn a_transaction_goes_on_after_its_script_is_killed_even_if_its_client_has_gone() {
    everywhere(&["--busy-reply-threshold", "1"], |server| {
        let (mut caller, mut operator) = (server.client(), server.client());
        let transaction = "multi\nincr n\neval 'while true do end' 0\nincr n\nexec";
        caller.send(transaction);
        await_busy(&mut operator);
        operator.call("script kill");
        let replies: Vec<_> = (0..5).map(|_| caller.read()).collect();
        assert!(replies[4].starts_with("[:1 -ERR Script killed") && replies[4].ends_with(" :2]"), "{replies:?}");
        caller.send(transaction);
        await_busy(&mut operator);
        caller.reset();
        eventually(|| server.0.connections() == 1);
        operator.call("script kill");
        eventually(|| operator.call("get n") == "4");
    });
}

#[test]
fn a_script_that_has_written_yields_only_to_shutdown() {
    everywhere(&["--busy-reply-threshold", "1"], |server| {
        let (mut caller, mut operator) = (server.client(), server.client());
        caller.send("eval \"redis.call('set', 'k', 'v') while true do end\" 0");
        await_busy(&mut operator);
        assert!(operator.call("script kill").starts_with("-UNKILLABLE"));
        assert_eq!([operator.call("shutdown nosave"), caller.read()], ["closed", "closed"]);
        drop((caller, operator));
        server.0.wait();
    });
}

#[test]
fn evaluated_scripts_make_way_unless_they_are_in_use_and_loaded_ones_stay() {
    let server = Running::new(&[]);
    let mut client = server.client();
    let loaded = client.call("script load 'return 0'");
    let hot = client.call("eval 'return redis.sha1hex(ARGV[1])' 0 'return redis.sha1hex(ARGV[1])'");
    for thousand in 0..12 {
        client.call(&(0..1000).map(|number| format!("eval 'return {thousand}, {number}' 0\n")).collect::<String>());
        assert_eq!(client.call(&format!("evalsha {hot} 0 x")).len(), 40);
    }
    assert_eq!(client.info("number_of_cached_scripts"), "10001");
    assert_eq!(client.call(&format!("evalsha {loaded} 0")), ":0");
}

#[test]
fn large_scripts_never_fill_luas_memory() {
    let server = Running::new(&["--lua-memory-limit", "8mb"]);
    let mut client = server.client();
    let script = |number: usize| format!("return #'{number:03}{}'", "x".repeat(200_000));
    (0..100).for_each(|number| assert_eq!(eval(&mut client, &script(number)), ":200003"));
    let loads: Vec<_> = (0..100).map(|number| client.call_words(&["script", "load", &script(number)])).collect();
    assert!(loads[99].starts_with("-ERR loaded scripts would take over half of lua-memory-limit"), "{}", loads[99]);
    assert_eq!(client.call(&format!("evalsha {} 0", loads[0])), ":200003");
    assert_eq!(eval(&mut client, "return #string.rep('x', 500000)"), ":500000");
}

#[test]
fn scripts_find_what_they_find_in_redis() {
    assert_replies(&[
        ("redis.log(redis.LOG_DEBUG, 'a', nil, false, {}, 1) redis.debug('x') return redis.breakpoint()", "nil"),
        ("local n = 0 for name in pairs(redis) do n = n + 1 end return n", ":23"),
        ("return {next(cjson) ~= nil, rawget(_G, 'redis') == redis, rawget(_G, 'absent') == nil}", "[:1 :1 :1]"),
        (
            "return select(2, xpcall(function() redis.call('incr') end, function(it) return it.err:sub(1, 9) end))",
            "ERR Wrong",
        ),
        ("local piece = 'return 7' return load(function() local it = piece piece = nil return it end)()", ":7"),
        (
            "local own = cjson.new() own.encode_number_precision(3) return own.encode(1/3) .. cjson.encode(1/3)",
            "0.3330.33333333333333",
        ),
        ("local own = cjson.new() own.encode_sparse_array(true) return own.encode({[99] = 1})", r#"{"99":1}"#),
        ("local own = cjson.new() own.encode_invalid_numbers('null') return own.encode({1/0})", "[null]"),
        ("return cjson.decode('[0x10, +1, -0.5e1]')", "[:16 :1 :-5]"),
        ("return {struct.size('!4bi'), struct.unpack('!4bi', struct.pack('!4bi', 1, 2))}", "[:8 :1 :2 :9]"),
        ("return {cmsgpack.unpack_one(cmsgpack.pack(5, 6))}", "[:1 :5]"),
        ("return (('ab'):gsub('.', setmetatable({}, {__index = function(_, it) return it:upper() end})))", "AB"),
    ]);
    let cases = [
        ("error({})", "unknown error"),
        ("string.gsub('a', '.', function() redis.call('incr') end)", "Wrong number of args"),
        ("string.gsub()", "user_script:1: bad argument #1 to 'gsub' (string expected, got no value)"),
        ("redis.call('object', 'nothing')", "called from script: 'object nothing'"),
        ("cmsgpack.unpack('\\129\\192\\1')", "table index is nil"),
    ];
    assert_errors(&[], &cases);
}

#[test]
fn cjson_prints_numbers_as_c_does() {
    let script = "local own = cjson.new()
        for round = 1, 3000 do
          local digits, number = round % 14 + 1, math.random(-99999, 99999) / (round % 7 + 1) * 10 ^ math.random(-20, 20)
          own.encode_number_precision(digits)
          if own.encode(number) ~= string.format('%.' .. digits .. 'g', number) then return {digits, own.encode(number)} end
        end
        return 'same'";
    assert_replies(&[(script, "same")]);
}

#[test]
fn scripts_that_fail_or_succeed_leave_nothing_in_luas_heap() {
    let server = Running::new(&[]);
    let mut client = server.client();
    let scripts =
        "eval 'return {KEYS, ARGV}' 1 a b\neval 'error({})' 0\neval \"redis.call('nothing')\" 0\neval '(' 0\n";
    (0..10).for_each(|_| _ = client.call(&scripts.repeat(500)));
    assert!(client.info("used_memory_lua").parse::<usize>().unwrap() < 300_000);
}
