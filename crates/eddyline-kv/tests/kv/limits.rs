//! What happens at each limit on clients and memory.

use crate::support::{Running, encode, eventually, everywhere};

#[test]
fn a_client_past_maxclients_is_told_so_and_a_freed_place_is_reused() {
    everywhere(&["--maxclients", "1"], |server| {
        let mut first = server.client();
        assert_eq!(first.call("ping"), "PONG");
        let mut second = server.client();
        assert_eq!([second.read(), second.read()], ["-ERR max number of clients reached", "closed"]);
        drop((first, second));
        eventually(|| server.0.connections() == 0 && server.client().call("ping") == "PONG");
    });
}

#[test]
fn a_subscriber_that_does_not_read_is_dropped_and_evicts_nothing() {
    let limit = ["--client-output-buffer-limit", "pubsub 2mb 0 0"];
    everywhere(&[&limit[..], &["--maxmemory", "1mb", "--maxmemory-policy", "allkeys-lru"]].concat(), |server| {
        let (mut slow, mut publisher, message) = (server.client(), server.client(), "m".repeat(100_000));
        slow.call("set k v\nsubscribe a");
        eventually(|| publisher.call_words(&["publish", "a", &message]) == ":0");
        assert_eq!(publisher.info("client_output_buffer_limit_disconnections"), "1");
        assert_eq!(publisher.call("get k"), "v");
    });
}

#[test]
fn a_client_that_asks_for_more_than_its_output_limit_is_dropped() {
    everywhere(&["--client-output-buffer-limit", "normal 1mb 0 0"], |server| {
        let mut operator = server.client();
        operator.call("setrange k 500000 x");
        for (count, wrap) in [("1", ["", ""]), ("2", ["multi\n", "exec"])] {
            let mut greedy = server.client();
            greedy.send(&format!("{}{}{}", wrap[0], "get k\n".repeat(200), wrap[1]));
            operator.await_info("client_output_buffer_limit_disconnections", count);
        }
    });
}

#[test]
fn one_command_cannot_ask_for_more_than_the_output_limit() {
    everywhere(&["--client-output-buffer-limit", "normal 1mb 0 0"], |server| {
        let (mut client, value) = (server.client(), "v".repeat(500_000));
        assert_eq!(
            [client.call_words(&["set", "k", &value]), client.call_words(&["hset", "h", "k", &value])],
            ["OK", ":1"]
        );
        for command in ["mget", "hmget h"] {
            assert_eq!(client.call(&format!("{command} k k")), format!("[{value} {value}]"));
            for times in [3, 30_000] {
                let reply = client.call(&format!("{command}{}", " k".repeat(times)));
                assert_eq!(reply, "-ERR the reply would exceed client-output-buffer-limit");
            }
        }
    });
}

#[test]
fn an_inline_command_may_take_64_kib_and_no_more() {
    let server = Running::new(&[]);
    let (mut client, text) = (server.client(), "v".repeat((64 << 10) - "echo \r\n".len()));
    assert_eq!(client.call(&format!("echo {text}")), text);
    assert_eq!(client.call(&format!("echo {text}v")), "-ERR Protocol error: too big inline request");
}

#[test]
fn before_the_password_a_command_may_have_ten_words_of_16_kib() {
    let server = Running::new(&["--requirepass", "secret"]);
    let (longest, too_long) = ("v".repeat(16 << 10), "v".repeat((16 << 10) + 1));
    let cases = [
        ([&["del"][..], &[longest.as_str(); 9]].concat(), "-NOAUTH Authentication required."),
        (vec!["del"; 11], "-ERR Protocol error: invalid multibulk length"),
        (vec!["del", &too_long], "-ERR Protocol error: invalid bulk length"),
    ];
    for (words, expected) in cases {
        assert_eq!(server.client().call_words(&words), expected);
    }
}

#[test]
fn a_string_may_be_as_long_as_proto_max_bulk_len_and_no_longer() {
    everywhere(&["--proto-max-bulk-len", "1mb"], |server| {
        let mut client = server.client();
        assert_eq!(client.call_words(&["set", "k", &"v".repeat(1 << 20)]), "OK");
        client.send(&format!("*2\r\n$4\r\necho\r\n${}", (1 << 20) + 1));
        assert_eq!([client.read(), client.read()], ["-ERR Protocol error: invalid bulk length", "closed"]);
    });
}

#[test]
fn commands_that_wait_count_against_the_query_buffer_limit() {
    everywhere(&["--client-query-buffer-limit", "1mb"], |server| {
        for start in ["multi", "blpop k 0"] {
            let mut client = server.client();
            client.send(start);
            client.send_bytes(encode(&["set", "k", &"v".repeat(400_000)]).repeat(3));
            let refusal = std::iter::repeat_with(|| client.read()).find(|reply| reply != "OK" && reply != "QUEUED");
            assert_eq!(refusal.unwrap(), "-ERR the commands that wait to run exceed client-query-buffer-limit");
        }
    });
}

#[test]
fn a_full_cache_without_eviction_refuses_growth_but_reads_and_deletes() {
    let server = Running::new(&["--maxmemory", "1mb"]);
    let mut client = server.client();
    let oom = "-OOM command not allowed when used memory > 'maxmemory'.";
    client.call("setrange big 2000000 x");
    assert_eq!(client.call("set k v\nstrlen big"), format!("{oom}; :2000001"));
    assert!(client.call("eval \"return redis.call('set', 'k', 'v')\" 0").starts_with(oom));
    assert_eq!(client.call("del big\nset k v"), ":1; OK");
}

#[test]
fn a_large_value_is_freed_in_the_background() {
    let server = Running::new(&[]);
    let mut client = server.client();
    client.call("eval \"for i = 1, 5000 do redis.call('sadd', 's', 'm' .. i) end\" 0\ndel s");
    client.await_info("lazyfreed_objects", "1");
}

#[test]
fn a_collection_is_packed_up_to_its_limits() {
    let server = Running::new(&[]);
    let mut client = server.client();
    let (longest, too_long) = (format!("'{}'", "m".repeat(64)), format!("'{}'", "m".repeat(65)));
    let mut encoding = |add: &str, count: usize, member: &str| {
        let fill = format!("for i = 1, {count} do local m = {member} redis.call({add}) end");
        client.call("del k");
        client.call_words(&["eval", &format!("{fill} return redis.call('object', 'encoding', 'k')"), "0"])
    };
    let kinds = [
        ("'hset', 'k', m, m", 512, "hashtable"),
        ("'sadd', 'k', m", 128, "hashtable"),
        ("'zadd', 'k', 0, m", 128, "skiplist"),
    ];
    for (add, most, large) in kinds {
        assert_eq!([encoding(add, most, "'m' .. i"), encoding(add, most + 1, "'m' .. i")], ["listpack", large]);
        assert_eq!([encoding(add, 1, &longest), encoding(add, 1, &too_long)], ["listpack", large]);
    }
    assert_eq!([512, 513].map(|count| encoding("'sadd', 'k', m", count, "i")), ["intset", "hashtable"]);
}

#[test]
fn a_string_may_grow_to_proto_max_bulk_len_and_no_further() {
    let server = Running::new(&["--proto-max-bulk-len", "1mb"]);
    let mut client = server.client();
    assert_eq!(client.call("setrange k 1048574 x\nappend k x\nsetbit k 8388607 1"), ":1048575; :1048576; :0");
    for command in ["append k x", "setrange k 1048576 x", "setbit k 8388608 1", "bitfield k set u8 8388608 1"] {
        assert!(client.call(command).starts_with("-ERR"), "{command}");
    }
    assert_eq!(client.call("strlen k"), ":1048576");
}

#[test]
fn the_slow_log_keeps_32_words_of_128_bytes() {
    let server = Running::new(&["--slowlog-log-slower-than", "0"]);
    let mut client = server.client();
    let mut logged = |count: usize, len: usize| {
        client.call_words(&[vec!["del"], vec![&"k".repeat(len); count - 1]].concat());
        client.call("slowlog get 1")
    };
    assert!(!logged(32, 128).contains("more"));
    assert!(logged(33, 128).contains("2 more arguments"));
    assert!(logged(32, 129).contains("1 more bytes"));
}
