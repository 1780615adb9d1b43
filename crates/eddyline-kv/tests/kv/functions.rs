//! Libraries of functions.

use crate::support::{Client, Running, eventually, everywhere};

const COUNTERS: &str = "#!lua name=counters
    local function add(keys, arguments) return redis.call('incrby', keys[1], arguments[1]) end
    redis.register_function('add', add)
    redis.register_function{function_name = 'peek', description = 'Reads', flags = {'no-writes'},
        callback = function(keys) return redis.call('get', keys[1]) end}";

fn load(client: &mut Client, name: &str, body: &str) -> String {
    client.call_words(&["function", "load", "replace", &format!("#!lua name={name}\n{body}")])
}

#[test]
fn functions_are_loaded_called_listed_and_deleted() {
    let server = Running::new(&[]);
    let mut client = server.client();
    assert_eq!(client.call_words(&["function", "load", COUNTERS]), "counters");
    assert_eq!(client.call_words(&["function", "load", COUNTERS]), "-ERR Library 'counters' already exists");
    client.converse(
        "fcall ADD 1 n 5 => :5
         fcall_ro peek 1 n => 5
         fcall_ro add 1 n 5 => -ERR Can not execute a script with write flag using *_ro command.
         fcall add 1 n x => -ERR value is not an integer or out of range script: add, on @user_function:2.
         script flush => OK
         flushall => OK
         function list libraryname c* => [[library_name counters engine LUA functions [\
             [name add description nil flags []] [name peek description Reads flags [no-writes]]]]]
         function stats => [running_script nil engines [LUA [libraries_count :1 functions_count :2]]]
         function delete counters => OK
         fcall add 1 n 5 => -ERR Function not found",
    );
}

#[test]
fn a_library_that_fails_to_load_changes_nothing() {
    let server = Running::new(&[]);
    let mut client = server.client();
    client.call_words(&["function", "load", COUNTERS]);
    let cases = [
        ("other", "redis.register_function('Add', function() end)", "Function Add already exists"),
        ("counters", "redis.register_function('add', function() end) error()", "nonexistent global variable 'error'"),
        ("counters", "redis.call('set', 'k', 'v')", "nonexistent global variable 'call'"),
        ("counters", "redis.register_function('a b', function() end)", "can only contain letters"),
        ("counters", "while true do end", "FUNCTION LOAD timeout"),
        ("counters", "return", "No functions registered"),
        ("counters", "(", "Error compiling function: user_function:2"),
    ];
    for (name, body, problem) in cases {
        let reply = load(&mut client, name, body);
        assert!(reply.starts_with("-ERR") && reply.contains(problem), "{body} gave {reply}");
        assert_eq!(client.call("fcall add 1 n 0"), ":0");
    }
}

#[test]
fn a_dump_from_redis_is_restored_and_so_is_ones_own() {
    let from_redis = r#""\xf5\xc3@I@o\x1f#!lua name=old\nredis.register_fu\anction(' \x1c\x02', \xe0\x00\x0f\n) return 'a\xe0\x1e\x00\x05' end)\x0b\x0022\x86\xe5O\xc9<\x16""#;
    let (first, second) = (Running::new(&[]), Running::new(&[]));
    let (mut first, mut second) = (first.client(), second.client());
    first.call_words(&["function", "load", COUNTERS]);
    assert_eq!(first.call(&format!("function restore {from_redis}\nfcall old 0")), format!("OK; {}", "a".repeat(40)));
    assert_eq!(first.call(&format!("function restore {from_redis}")), "-ERR Library old already exists");
    let damaged = first.call(&format!("function restore {} flush", from_redis.replace("old", "odd")));
    assert_eq!(damaged, "-ERR DUMP payload version or checksum are wrong");

    let dump = first.call_for_bytes("function dump").escape_ascii().to_string();
    load(&mut second, "old", "redis.register_function('add', function() end)");
    assert_eq!(second.call(&format!("function restore \"{dump}\" replace")), "OK");
    assert_eq!(second.call("function list withcode"), first.call("function list withcode"));
}

#[test]
fn an_endless_function_is_shown_and_killed() {
    everywhere(&["--busy-reply-threshold", "1"], |server| {
        let (mut caller, mut operator) = (server.client(), server.client());
        load(&mut caller, "endless", "redis.register_function('spin', function() while true do end end)");
        caller.send("fcall spin 0 now");
        eventually(|| operator.call("ping").contains("You can only call FUNCTION KILL"));
        assert!(operator.call("function stats").starts_with("[running_script [name spin command [fcall spin 0 now]"));
        assert!(operator.call("script kill").starts_with("-BUSY"));
        assert_eq!(operator.call("function kill"), "OK");
        assert!(caller.read().starts_with("-ERR Script killed by user"));
    });
}

#[test]
fn flags_decide_what_runs_when_memory_is_full() {
    let server = Running::new(&[]);
    let mut client = server.client();
    client.call_words(&["function", "load", COUNTERS]);
    let body = "redis.register_function{function_name = 'force', flags = {'allow-oom'},
        callback = function() return redis.call('incr', 'n') end}";
    load(&mut client, "urgent", body);
    client.converse(
        "set n 1 => OK
         config set maxmemory 1 => OK
         fcall add 1 n 1 => -OOM command not allowed when used memory > 'maxmemory'.
         fcall force 0 => :2
         fcall peek 1 n => 2",
    );
}
