//! Strings that are large enough for replies to share them with the keyspace.

use crate::support::{encode, everywhere};

#[test]
fn a_reply_holds_the_string_as_it_was_whatever_follows() {
    everywhere(&[], |server| {
        for len in [8191, 8192, 3 << 20] {
            let (mut client, old, new) = (server.client(), "o".repeat(len), "n".repeat(len));
            let (old, new, changed) = (&*old, &*new, format!("X{}!", &new[1..]));
            let steps: &[(&[&str], &str)] = &[
                (&["set", "k", old], "OK"),
                (&["get", "k"], old),
                (&["set", "k", new, "get", "ex", "1000"], old),
                (&["copy", "k", "twin", "replace"], ":1"),
                (&["getex", "k", "persist"], new),
                (&["setrange", "k", "0", "X"], &format!(":{len}")),
                (&["append", "k", "!"], &format!(":{}", len + 1)),
                (&["get", "k"], &changed),
                (&["rename", "twin", "k"], "OK"),
                (&["eval", "return redis.call('get', 'k')", "0"], new),
                (&["getdel", "k"], new),
                (&["get", "k"], "nil"),
            ];
            steps.iter().for_each(|(words, _)| client.send_bytes(encode(words)));
            steps.iter().for_each(|(words, reply)| assert!(client.read() == *reply, "{} of {len}", words[0]));
        }
    });
}

#[test]
fn a_string_keeps_its_place_among_skipped_replies_transactions_and_pushes() {
    everywhere(&["--notify-keyspace-events", "Eg"], |server| {
        let (mut client, value) = (server.client(), "v".repeat(10_000));
        client.call_words(&["set", "k", &value]);
        client.send("client reply skip\r\nget k\r\nping");
        assert_eq!(client.read(), "PONG");
        assert_eq!(client.call("multi\r\nget k\r\nget k\r\nexec"), format!("OK; QUEUED; QUEUED; [{value} {value}]"));
        client.call("hello 3\r\nsubscribe __keyevent@0__:del");
        assert_eq!(client.call("getdel k"), value);
        assert!(client.read().contains("__keyevent@0__:del"));
        assert_eq!(client.call("ping"), "PONG");
    });
}
