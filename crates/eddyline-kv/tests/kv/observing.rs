//! What operators and monitoring tools see: `MONITOR`, `INFO`, `ROLE` and `WAIT`.

use crate::support::{Running, everywhere};

#[test]
fn monitor_shows_each_command_in_order_with_its_words_quoted_and_no_secret() {
    everywhere(&[], |server| {
        let (mut monitor, mut client) = (server.client(), server.client());
        assert_eq!(monitor.call("monitor"), "OK");
        client.call_words(&["set", "k", "a\"\r\n+é\u{7}"]);
        client.call("auth secret\nconfig get port\nselect 1\nmulti\neval \"redis.call('get','k')\" 0\nexec");
        let expected = [
            r#""set" "k" "a\"\r\n+\xc3\xa9\a""#,
            r#""auth" "(redacted)""#,
            r#""select" "1""#,
            r#""multi""#,
            r#""eval" "redis.call('get','k')" "0""#,
            r#"[1 lua] "get" "k""#,
            r#""exec""#,
        ];
        for ending in expected {
            let line = monitor.read();
            assert!(line.ends_with(ending) && line.split(' ').next().unwrap().parse::<f64>().is_ok(), "{line}");
        }
        assert_eq!(monitor.call("get k"), "-ERR Replica can't interact with the keyspace");
        assert!(client.call("client list").contains("flags=O"));
        assert_eq!(monitor.call("reset\nget k2"), "RESET; nil");
    });
}

#[test]
fn there_are_no_replicas_to_wait_for() {
    let server = Running::new(&[]);
    let mut client = server.client();
    assert_eq!(client.call("role\nwait 0 0\nwait 1 1\nwaitaof 0 1 1"), "[master :0 []]; :0; :0; [:0 :0]");
    assert_eq!(client.call("multi\nwait 1 0\nexec\nwait 1 -1"), "OK; QUEUED; [:0]; -ERR timeout is negative");
    let mut waiter = server.blocked("wait 1 0");
    let list = client.call("client list");
    let id = list.lines().find(|line| line.contains("cmd=wait")).unwrap().split([' ', '=']).nth(1).unwrap();
    assert_eq!([client.call(&format!("client unblock {id}")), waiter.read()], [":1", ":0"]);
}

#[test]
fn info_counts_traffic_and_each_kind_of_client() {
    everywhere(&[], |server| {
        let (mut operator, mut busy) = (server.client(), server.client());
        busy.call("hello 3\nwatch a b\nclient tracking on\nget a\nsubscribe news");
        let _waiter = server.blocked("blpop list 1000");
        let fields = [
            "pubsub_clients",
            "watching_clients",
            "total_watched_keys",
            "tracking_clients",
            "clients_in_timeout_table",
        ];
        assert_eq!(fields.map(|field| operator.info(field)), ["1", "1", "2", "1", "1"]);
        operator.call("config resetstat");
        operator.call_words(&["echo", &"v".repeat(1_000_000)]);
        for field in ["total_net_input_bytes", "total_net_output_bytes"] {
            assert!((1_000_000..1_020_000).contains(&operator.info(field).parse::<u64>().unwrap()), "{field}");
        }
    });
}
