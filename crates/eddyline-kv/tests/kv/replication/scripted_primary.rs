//! Our replica, with a primary that the tests play.

use std::net::TcpListener;

use super::scripted_replica::{Peer, snapshot_after};
use crate::support::{Client, Running, encode, eventually};

const ID: &str = "0123456789012345678901234567890123456789";

struct Primary {
    listener: TcpListener,
    reader: Client,
    replica: Running,
}

impl Primary {
    /// A primary that has given its replica a snapshot at offset 100, as one does that writes it to disk first.
    fn synced(settings: &[&str], commands: &str) -> (Self, Peer) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port().to_string();
        let replica = Running::new(&[settings, &["--replicaof", "127.0.0.1", &port]].concat());
        let (mut primary, snapshot) = (Self { listener, reader: replica.client(), replica }, snapshot_after(commands));
        let mut link = primary.accept("PSYNC ? -1");
        link.send([format!("\n+FULLRESYNC {ID} 100\r\n\n\n${}\r\n", snapshot.len()).as_bytes(), &snapshot].concat());
        primary.reader.await_info("master_link_status", "up");
        (primary, link)
    }

    /// Answers the replica's greetings as Redis does, up to its `request`. The last is meant for Valkey.
    fn accept(&self, request: &str) -> Peer {
        let mut link = Peer::new(self.listener.accept().unwrap().0);
        loop {
            match link.command().as_str() {
                "REPLCONF version 9.0.0" => break link.send("-ERR Unrecognized REPLCONF option: version\r\n"),
                greeting => assert!(greeting.starts_with("REPLCONF"), "{greeting}"),
            }
            link.send("+OK\r\n");
        }
        assert_eq!(link.command(), request);
        link
    }

    /// Sends commands, and waits until they have been applied.
    fn stream(&mut self, link: &mut Peer, lines: &str) {
        let (offset, bytes): (usize, _) = (self.reader.info("slave_repl_offset").parse().unwrap(), stream_of(lines));
        link.send(&bytes);
        self.reader.await_info("slave_repl_offset", &(offset + bytes.len()).to_string());
    }
}

fn stream_of(lines: &str) -> Vec<u8> {
    lines.lines().flat_map(|line| encode(&line.split_whitespace().collect::<Vec<_>>())).collect()
}

#[test]
fn expired_keys_and_fields_are_hidden_but_stay_until_the_primary_removes_them() {
    let (mut primary, mut link) = Primary::synced(&["--maxmemory", "1", "--maxmemory-policy", "allkeys-lru"], "ping");
    let writes = "set n 1 pxat 1\nincr n\npfadd sketch a\npexpireat sketch 1
        hset some gone 1 kept 2\nhpexpireat some 1 fields 1 gone\nhincrby some gone 1
        hset all gone 1\nhpexpireat all 1 fields 1 gone";
    primary.stream(&mut link, writes);
    primary.reader.converse(
        "get n => nil
         exists n => :0
         ttl n => :-2
         keys n => []
         pfcount sketch => :0
         hmget some gone kept => [nil 2]
         hgetall some => [kept 2]
         hrandfield some -2 => [kept kept]
         httl some fields 2 gone kept => [:-2 :-1]
         hgetall all => []
         dbsize => :4",
    );
    // A wait that times out has let the periodic job run.
    assert_eq!(primary.reader.call("xread block 250 streams none $"), "nil");
    primary.stream(&mut link, "persist n\nhpersist some fields 1 gone");
    assert_eq!(primary.reader.call("get n\nhget some gone\ndbsize"), "2; 2; :4");
    primary.stream(&mut link, "del n some all");
    assert_eq!(primary.reader.call("randomkey\nconfig set maxmemory 0\nreplicaof no one"), "nil; OK; OK");
    eventually(|| primary.reader.call("dbsize") == ":0");
}

#[test]
fn a_transaction_that_is_cut_short_is_asked_for_again_from_its_start() {
    let (mut primary, mut link) = Primary::synced(&[], "set n 1");
    let (whole, open) = (stream_of("select 0\nincr n"), stream_of("multi\nincr n"));
    link.send([&whole[..], &open, b"*2\r\n$4\r\nin"].concat());
    primary.reader.await_info("slave_read_repl_offset", &(100 + whole.len() + open.len()).to_string());
    drop(link);
    let mut link = primary.accept(&format!("PSYNC {ID} {}", 101 + whole.len()));
    assert_eq!(primary.reader.call("get n"), "2");
    link.send("+CONTINUE\r\n");
    primary.stream(&mut link, "multi\nincr n\nincr n\nexec");
    assert_eq!(primary.reader.call("get n"), "4");
}

#[test]
fn a_command_that_fails_stops_the_stream_and_leads_to_a_full_sync() {
    for failing in ["vadd vectors 1", "select 16", "multi\nlpush n a\nexec"] {
        let (mut primary, mut link) = Primary::synced(&[], "set n 1");
        link.send(stream_of(&format!("{failing}\nincr n")));
        let _link = primary.accept("PSYNC ? -1");
        assert!(primary.reader.info("master_link_down_reason").contains("a command from the primary has failed"));
        assert_eq!([primary.reader.call("get n"), primary.reader.info("unexpected_error_replies")], ["1", "1"]);
    }
}

#[test]
fn the_old_data_stays_until_a_whole_and_sound_snapshot_has_arrived() {
    let (mut primary, link) = Primary::synced(&[], "set k old");
    let (snapshot, request) = (snapshot_after("set k new"), format!("PSYNC {ID} 101"));
    let (opening, mut watcher) = (format!("+FULLRESYNC {ID} 500\r\n$EOF:{ID}\r\n"), primary.replica.client());
    watcher.call("watch k");
    drop(link);

    let (mut damaged, mut link) = (snapshot.clone(), primary.accept(&request));
    damaged[snapshot.len() - 10] ^= 1;
    link.send([opening.as_bytes(), &damaged, ID.as_bytes()].concat());
    let mut link = primary.accept(&request);
    assert!(primary.reader.info("master_link_down_reason").contains("snapshot cannot be loaded"));

    link.send([opening.as_bytes(), &snapshot].concat());
    eventually(|| primary.reader.call("info").contains(&format!("master_sync_read_bytes:{}", snapshot.len())));
    assert_eq!(primary.reader.call("get k"), "old");
    link.send(ID);
    assert_eq!([link.command(), primary.reader.call("get k")], ["REPLCONF ACK 500", "new"]);
    assert_eq!(watcher.call("multi\nexec"), "OK; nil");
}

#[test]
fn the_primary_s_commands_are_not_held_to_the_rules_for_clients() {
    let (mut primary, mut link) = Primary::synced(&["--proto-max-bulk-len", "1mb"], "xadd s 1 f v\nxadd s 2 f v");
    primary.stream(&mut link, "xtrim s maxlen = 1 limit 5\nsetrange long 2000000 x");
    assert_eq!(primary.reader.call("xlen s\nstrlen long"), ":1; :2000001");

    let limits = ["client-query-buffer-limit", "1mb", "client-output-buffer-limit", "normal 1mb 0 0"];
    assert_eq!(primary.reader.call_words(&[&["config", "set"], &limits[..]].concat()), "OK");
    let pushes = format!("rpush list {}\n", "v".repeat(100_000)).repeat(20);
    primary.stream(&mut link, &format!("multi\n{pushes}sort list alpha store sorted\nlpop list 19\nexec"));
    assert_eq!(primary.reader.call("llen list\nllen sorted"), ":1; :20");
}

#[test]
fn a_pause_holds_the_stream_back() {
    let (mut primary, mut link) = Primary::synced(&[], "set n 1");
    assert_eq!(primary.reader.call("client pause 1000000 write"), "OK");
    link.send(stream_of("incr n"));
    assert_eq!(primary.reader.call("xread block 20 streams none $\nget n\nclient unpause"), "nil; 1; OK");
    eventually(|| primary.reader.call("get n") == "2");
}
