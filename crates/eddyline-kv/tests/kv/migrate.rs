//! `DUMP`, `RESTORE` and `MIGRATE`.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};

use eddyline_kv::resp::Writer;

use crate::support::{Client, Running, everywhere};

fn restore(client: &mut Client, key_and_ttl: &str, payload: &[u8], options: &str) -> String {
    let words = |text| str::split_whitespace(text).map(str::as_bytes);
    let mut command = Writer::default();
    command
        .bulks(words("restore").chain(words(key_and_ttl)).chain([payload]).chain(words(options)).collect::<Vec<_>>());
    client.send_bytes(command.take());
    client.read()
}

#[test]
fn restore_takes_a_deadline_and_a_past_and_refuses_what_is_damaged() {
    everywhere(&[], |server| {
        let mut client = server.client();
        client.call("zadd z 1.5 a -inf b\nset taken 1");
        let mut payload = client.call_for_bytes("dump z");
        assert_eq!(restore(&mut client, "copy 4102444800000", &payload, "absttl idletime 5000"), "OK");
        assert!(client.call("object idletime copy")[1..].parse::<u32>().unwrap() >= 5000);
        assert_eq!(client.call("zrange copy 0 -1 withscores\npexpiretime copy"), "[b -inf a 1.5]; :4102444800000");
        assert!(restore(&mut client, "taken 0", &payload, "").starts_with("-BUSYKEY"));
        assert_eq!(restore(&mut client, "taken 1", &payload, "replace absttl"), "OK");
        assert_eq!(restore(&mut client, "k -1", &payload, ""), "-ERR Invalid TTL value, must be >= 0");
        assert_eq!(restore(&mut client, "k 0", &payload, "freq 1 idletime 1"), "-ERR syntax error");
        payload[3] ^= 1;
        assert_eq!(
            restore(&mut client, "copy 0", &payload, "replace"),
            "-ERR DUMP payload version or checksum are wrong"
        );
        assert_eq!(client.call("exists taken k\nzcard copy\ndump k"), ":0; :2; nil");
    });
}

#[test]
fn migrate_deletes_only_the_keys_that_the_target_has_taken() {
    everywhere(&[], |source| {
        let target = Running::new(&["--requirepass", "secret"]);
        let (mut here, mut there) = (source.client(), target.client());
        let to = format!("migrate 127.0.0.1 {}", target.address().port());
        let refused = "-ERR Target instance replied with error:";
        here.call("set a 1 ex 9000\nrpush b 1 2\nset taken new\nsetrange large 3000000 x");
        there.call("auth secret\nselect 3\nset taken old");
        assert!(here.call(&format!("{to} a 3 100000")).starts_with(&format!("{refused} NOAUTH")));
        here.converse(&format!(
            "{to} absent 3 100000 => NOKEY
            {to} a 16 100000 auth secret => {refused} ERR DB index is out of range
            {to} \"\" 3 100000 auth2 default secret keys a taken a absent b => {refused} BUSYKEY Target key name already exists.
            {to} large 3 100000 copy auth secret => OK
            exists a b => :0
            exists large taken => :2
            {to} taken 3 100000 replace auth secret => OK
            dbsize => :1"
        ));
        assert_eq!(there.call("lrange b 0 -1\nget taken\nstrlen large\npersist a"), "[1 2]; new; :3000001; :1");
        assert_eq!(there.call("select 0\ndbsize"), "OK; :0");
        // The connection that was kept for the next transfer is no longer there.
        there.call("client kill type normal");
        assert_eq!(here.call(&format!("{to} large 0 100000 auth secret\ndbsize")), "OK; :0");
        assert!(here.call(&format!("multi\n{to} a 0 1\nexec")).contains("[-ERR MIGRATE waits for another server"));
    });
}

/// Has `client` send `key` to a target that the test plays. Returns when the target has been sent `RESTORE`.
fn migrate_to_test(client: &mut Client, key: &str) -> TcpStream {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    client.send(&format!("migrate 127.0.0.1 {} {key} 0 100000", listener.local_addr().unwrap().port()));
    let (mut target, _) = listener.accept().unwrap();
    let mut lines = BufReader::new(target.try_clone().unwrap()).split(b'\n').map(Result::unwrap);
    assert!(lines.any(|line| line == b"SELECT\r"));
    target.write_all(b"+OK\r\n").unwrap();
    assert!(lines.any(|line| line == b"RESTORE\r"));
    target
}

#[test]
fn while_a_key_is_on_its_way_only_those_who_could_change_it_wait() {
    everywhere(&[], |server| {
        let (mut mover, mut other) = (server.client(), server.client());
        other.call("set k 10");
        let mut target = migrate_to_test(&mut mover, "k");
        let mut writer = server.blocked("incr k");
        assert_eq!(other.call("get k\nincr unrelated"), "10; :1");
        target.write_all(b"+OK\r\n").unwrap();
        assert_eq!([mover.read(), writer.read()], ["OK", ":1"]);

        let target = migrate_to_test(&mut mover, "k");
        let mut writer = server.blocked("eval \"return redis.call('incr', 'k')\" 0");
        drop(target);
        assert_eq!([mover.read(), writer.read()], ["-IOERR error or timeout reading to target instance", ":2"]);
    });
}

#[test]
fn a_key_that_a_blocked_client_changes_on_its_way_is_kept() {
    everywhere(&[], |server| {
        let (mut mover, mut waiter) = (server.client(), server.blocked("blmove jobs done left right 0"));
        mover.call("rpush done 1");
        let mut target = migrate_to_test(&mut mover, "done");
        assert_eq!([server.client().call("rpush jobs 2"), waiter.read()], [":1", "2"]);
        target.write_all(b"+OK\r\n").unwrap();
        assert!(mover.read().starts_with("-ERR a key changed while it was sent"));
        assert_eq!(mover.call("lrange done 0 -1"), "[1 2]");
    });
}

#[test]
fn a_target_that_never_answers_costs_only_the_timeout() {
    everywhere(&[], |server| {
        let (mut client, silent) = (server.client(), TcpListener::bind("127.0.0.1:0").unwrap());
        let replies =
            client.call(&format!("set k 1\nmigrate 127.0.0.1 {} k 0 20\nincr k", silent.local_addr().unwrap().port()));
        assert!(replies.starts_with("OK; -IOERR error or timeout") && replies.ends_with("; :2"), "{replies}");
    });
}
