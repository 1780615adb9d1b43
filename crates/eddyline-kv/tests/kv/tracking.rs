//! Client-side caching.

use crate::support::{Client, Running, everywhere};

fn tracking(server: &Running, options: &str) -> Client {
    let mut client = server.client();
    client.call("hello 3");
    assert_eq!(client.call(&format!("client tracking on {options}")), "OK");
    client
}

/// The keys of the messages that the client has been sent so far.
fn invalidated(client: &mut Client) -> String {
    // The second round trip comes after the end of the turn, when broadcasts are sent.
    let mut round_trip = || {
        client.send("ping");
        std::iter::repeat_with(|| client.read()).take_while(|reply| reply != "PONG").collect::<String>()
    };
    (round_trip() + &round_trip()).replace(">[invalidate ", "").replace("]]", "]")
}

#[test]
fn a_reader_is_told_once_of_each_key_that_changes_however_it_changes() {
    everywhere(&[], |server| {
        let (mut reader, mut writer) = (tracking(server, ""), server.client());
        writer.call("mset a 1 b 1 c 1 unread 1");
        reader.call("mget a b missing\neval \"return redis.call('get', 'c')\" 1 declared");
        writer.call("incr a\nincr a\ndel b unread\nset missing 1\nrename c declared");
        assert_eq!(invalidated(&mut reader), "[a][b][missing][c]");
        writer.call("set brief 1");
        reader.call("get brief");
        writer.call("pexpire brief 200");
        assert_eq!(reader.read(), ">[invalidate [brief]]");
        for command in ["swapdb 0 1", "flushall"] {
            writer.call(command);
            assert_eq!(reader.read(), ">[invalidate nil]");
        }
    });
}

#[test]
fn a_client_hears_of_its_own_writes_after_their_replies_unless_it_says_noloop() {
    let server = Running::new(&[]);
    let mut client = tracking(&server, "");
    assert_eq!(client.call("multi\nget a\nset a 1\nget b\nexec"), "OK; QUEUED; QUEUED; QUEUED; [nil OK nil]");
    assert_eq!(invalidated(&mut client), "[a]");
    for options in ["noloop", "noloop bcast"] {
        let mut client = tracking(&server, options);
        client.call("mget c d\nset c 1");
        server.client().call("set d 1");
        assert_eq!(invalidated(&mut client), "[d]");
    }
}

#[test]
fn caching_applies_to_the_next_command_or_transaction() {
    let server = Running::new(&[]);
    for (mode, word, expected) in [("optin", "yes", "[b][d][e]"), ("optout", "no", "[a][c][f]")] {
        let mut client = tracking(&server, mode);
        client.call(&format!(
            "get a\nclient caching {word}\nclient id\nget b\nget c\nclient caching {word}\nmulti\nget d\nget e\nexec\nget f"
        ));
        server.client().call("mset a 1 b 1 c 1 d 1 e 1 f 1");
        assert_eq!(invalidated(&mut client), expected);
    }
}

#[test]
fn broadcasts_follow_prefixes_and_gather_a_turn_s_keys() {
    let server = Running::new(&[]);
    let options = ["bcast", "bcast prefix ab prefix b", "bcast prefix a", "bcast prefix abd prefix aa"];
    let mut clients = options.map(|options| tracking(&server, options));
    server.client().call("mset abc 1 a 1 ba 1 c 1");
    assert_eq!(clients.each_mut().map(invalidated), ["[a abc ba c]", "[abc][ba]", "[a abc]", ""]);
    assert_eq!(clients[1].call("client trackinginfo"), "{flags=~[on bcast] redirect=:0 prefixes=[ab b]}");
    assert!(clients[1].call("client tracking on bcast prefix a").contains("'a' overlaps with an existing prefix 'ab'"));
    assert!(clients[1].call("client tracking on").contains("can't switch BCAST"));
    assert_eq!(clients[1].call("reset\nclient getredir"), "RESET; :-1");
    drop(clients);
    server.client().await_info("tracking_total_prefixes", "0");
}

#[test]
fn messages_can_be_redirected_to_a_resp2_subscriber_whose_end_is_reported() {
    let server = Running::new(&[]);
    let (mut subscriber, mut writer) = (server.client(), server.client());
    let id = subscriber.call("client id");
    subscriber.call("subscribe __redis__:invalidate");
    let mut reader = tracking(&server, &format!("redirect {}", &id[1..]));
    assert_eq!(reader.call("client getredir\nmget a b"), format!("{id}; [nil nil]"));
    writer.call("set a 1");
    assert_eq!(subscriber.read(), "[message __redis__:invalidate [a]]");
    assert_eq!(subscriber.call("quit"), "OK");
    writer.call("set b 1");
    assert_eq!(reader.read(), format!(">[tracking-redir-broken {id}]"));
}

#[test]
fn the_table_stays_within_its_limit_by_invalidating_keys() {
    let server = Running::new(&["--tracking-table-max-keys", "3"]);
    let (mut reader, mut operator) = (tracking(&server, ""), server.client());
    reader.call("mget a b c d e");
    assert_eq!([invalidated(&mut reader), operator.info("tracking_total_keys")], ["[a][b]", "3"]);
    operator.call("config set tracking-table-max-keys 1");
    assert_eq!(invalidated(&mut reader), "[c][d]");
    (0..20).for_each(|_| assert_eq!(tracking(&server, "").call("get e\nclient tracking off"), "nil; OK"));
    assert!(operator.info("tracking_total_items").parse::<usize>().unwrap() <= 5);
}
