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
