//! Commands that wait for a key.

use crate::support::everywhere;

#[test]
fn waiters_are_served_in_order_of_arrival_before_the_pushers_next_command() {
    everywhere(&[], |server| {
        let mut waiters = [server.blocked("blpop a k 0"), server.blocked("blpop k k 0")];
        assert_eq!(server.client().call("rpush k 1 2 3\nlrange k 0 -1"), ":3; [3]");
        assert_eq!(waiters.each_mut().map(|waiter| waiter.read()), ["[k 1]", "[k 2]"]);
    });
}

#[test]
fn commands_behind_a_blocked_one_run_after_it_even_when_split() {
    everywhere(&[], |server| {
        let mut waiter = server.blocked(&format!("blpop k 0\n{}blpop k 0", "incr n\n".repeat(5000)));
        waiter.send_bytes("*2\r\n$3\r\nget");
        assert_eq!(server.client().call("get n\nrpush k 1 2"), "nil; :2");
        waiter.send_bytes("\r\n$1\r\nn\r\n");
        assert_eq!(waiter.read(), "[k 1]");
        assert!((1..=5000).all(|count| waiter.read() == format!(":{count}")));
        assert_eq!([waiter.read(), waiter.read()], ["[k 2]", "5000"]);
    });
}

#[test]
fn a_waiter_that_has_gone_takes_nothing() {
    everywhere(&[], |server| {
        drop(server.blocked("blpop k 0\nping"));
        let mut client = server.client();
        client.await_info("blocked_clients", "0");
        assert_eq!(client.call("rpush k 1\nllen k"), ":1; :1");
    });
}

#[test]
fn a_waiter_sees_neither_the_middle_of_a_transaction_nor_a_key_of_another_type() {
    everywhere(&[], |server| {
        let mut waiter = server.blocked("blpop k 0");
        server.client().call("multi\nrpush k gone\ndel k\nexec\nset k text\ndel k\nrpush k kept");
        assert_eq!(waiter.read(), "[k kept]");
    });
}

#[test]
fn a_served_move_wakes_the_next_waiter_and_so_does_swapdb() {
    everywhere(&[], |server| {
        let (mut mover, mut popper) = (server.blocked("blmove a b left left 0"), server.blocked("blpop b 0"));
        server.client().call("select 1\nrpush a 1\nswapdb 0 1");
        assert_eq!([mover.read(), popper.read()], ["1", "[b 1]"]);
    });
}

#[test]
fn a_wait_ends_at_its_timeout_or_by_client_unblock() {
    everywhere(&[], |server| {
        let mut client = server.client();
        assert_eq!(client.call("bzpopmin k 0.01\nmulti\nblpop k 0\nexec"), "nil; OK; QUEUED; [nil]");
        let mut waiter = server.blocked("client id\nblpop k 0");
        assert_eq!(client.call(&format!("client unblock {} error", &waiter.read()[1..])), ":1");
        assert_eq!(waiter.read(), "-UNBLOCKED client unblocked via CLIENT UNBLOCK");
    });
}

#[test]
fn every_reader_of_a_stream_gets_a_new_entry_but_only_one_consumer_of_a_group() {
    everywhere(&[], |server| {
        let mut client = server.client();
        client.call("xadd s 1 n old\nxgroup create s g $");
        let mut readers = ["$", "1"].map(|id| server.blocked(&format!("xread block 0 streams none s $ {id}")));
        let mut consumers =
            ["a", "b"].map(|name| server.blocked(&format!("xreadgroup group g {name} block 0 streams s >")));
        client.call("xadd s 2 n new\nxadd s 3 n newer");
        assert_eq!(readers.each_mut().map(|reader| reader.read()), ["[[s [[2-0 [n new]]]]]"; 2]);
        assert_eq!(consumers.each_mut().map(|it| it.read()), ["[[s [[2-0 [n new]]]]]", "[[s [[3-0 [n newer]]]]]"]);
    });
}

#[test]
fn a_consumer_hears_when_its_group_goes_and_a_plain_reader_waits_on() {
    everywhere(&[], |server| {
        let (mut client, mut reader) = (server.client(), server.blocked("xread block 0 streams s $"));
        for (removal, error) in [
            ("xgroup destroy s g", "-NOGROUP"),
            ("del s", "-NOGROUP"),
            ("flushall", "-NOGROUP"),
            ("set s text", "-WRONGTYPE"),
        ] {
            client.call("xgroup create s g $ mkstream");
            let mut consumer = server.blocked("xreadgroup group g a block 0 streams s >");
            client.call(removal);
            assert!(consumer.read().starts_with(error), "{removal}");
        }
        client.call("del s\nxadd s 1 n v");
        assert_eq!(reader.read(), "[[s [[1-0 [n v]]]]]");
    });
}
