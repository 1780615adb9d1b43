//! Channels, patterns and keyspace notifications.

use crate::support::{Running, everywhere};

#[test]
fn each_subscriber_gets_a_message_in_its_own_protocol() {
    everywhere(&[], |server| {
        let (mut old, mut new, mut publisher) = (server.client(), server.client(), server.client());
        assert_eq!(old.call("subscribe news.a"), "[subscribe news.a :1]");
        assert!(new.call("hello 3\npsubscribe news.*").ends_with(">[psubscribe news.* :1]"));
        assert_eq!(publisher.call("publish news.a 1\npublish news.b 2\npublish sport 3"), ":2; :1; :0");
        assert_eq!(old.read(), "[message news.a 1]");
        assert_eq!([new.read(), new.read()], [">[pmessage news.* news.a 1]", ">[pmessage news.* news.b 2]"]);
        assert_eq!(publisher.call("pubsub channels\npubsub numsub news.a\npubsub numpat"), "[news.a]; [news.a :1]; :1");
        drop(old);
        publisher.await_info("pubsub_channels", "0");
    });
}

#[test]
fn large_and_small_messages_keep_their_order() {
    everywhere(&[], |server| {
        let (mut subscriber, mut publisher) = (server.client(), server.client());
        subscriber.call("subscribe a");
        publisher.call("hello 3\nsubscribe a");
        let messages = [1, 5000, 6000, 2, 7000, 3].map(|len| "m".repeat(len));
        let commands: String = messages.iter().map(|message| format!("publish a {message}\n")).collect();
        assert!(publisher.call(&format!("multi\n{commands}exec")).ends_with("[:2 :2 :2 :2 :2 :2]"));
        for message in &messages {
            assert_eq!(subscriber.read(), format!("[message a {message}]"));
            assert_eq!(publisher.read(), format!(">[message a {message}]"));
        }
    });
}

#[test]
fn a_resp2_subscriber_may_only_ping_and_change_its_subscriptions() {
    let server = Running::new(&[]);
    let mut client = server.client();
    assert_eq!(client.call("subscribe a\nping"), "[subscribe a :1]; [pong ]");
    assert!(client.call("get k").starts_with("-ERR Can't execute 'get'"));
    assert_eq!(client.call("unsubscribe\nunsubscribe\nget k"), "[unsubscribe a :0]; [unsubscribe nil :0]; nil");
}

#[test]
fn a_message_to_oneself_never_lands_inside_a_reply() {
    everywhere(&[], |server| {
        let mut client = server.client();
        client.call("hello 3\nsubscribe a");
        assert_eq!(client.call("multi\npublish a 1\nping\nexec"), "OK; QUEUED; QUEUED; [:1 PONG]");
        assert_eq!(client.read(), ">[message a 1]");
    });
}

#[test]
fn keyspace_notifications_report_the_chosen_events() {
    everywhere(&["--notify-keyspace-events", "Elx"], |server| {
        let mut listener = server.client();
        listener.call("psubscribe *");
        server.client().call("set ignored 1\nrpush k 1\npexpire k 1");
        assert_eq!(listener.read(), "[pmessage * __keyevent@0__:rpush k]");
        assert_eq!(listener.read(), "[pmessage * __keyevent@0__:expired k]");
    });
}
