//! What a replica reads from its primary. An input is a letter, a split and bytes. After `s` they are the stream that
//! follows a full sync, and otherwise all that the primary says, from the handshake on.

#![no_main]

#[path = "../../crates/eddyline-kv/tests/kv/memory_disk.rs"]
#[allow(dead_code, reason = "it is shared with the cache's tests")]
mod memory_disk;

use eddyline::{Client, Connection, Pipeline};
use eddyline_fuzz::network::{BACK_END, run, scripted_server, settle};
use eddyline_kv::resp::{ClientCodec, Replies, Value};
use eddyline_kv::{Config, Server};

use self::memory_disk::{Contents, MemoryDisk, Verdict};

const HISTORY: &str = "0123456789012345678901234567890123456789";
const EMPTY_SNAPSHOT: &[u8] = b"$18\r\nREDIS0009\xff\0\0\0\0\0\0\0\0";
/// A primary may use these to take any time or memory, to name other servers, or to shut the test's own client out.
const LEFT_OUT: &str = "eval fcall function randmember setbit setrange bitfield debug replicaof slaveof migrate failover \
                        config shutdown client acl";

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let &[letter, split, ref bytes @ ..] = input else { return };
    // Quotes and escapes are other ways to spell a command.
    let spelled = String::from_utf8_lossy(bytes).replace(['"', '\''], "").to_ascii_lowercase();
    if spelled.contains('\\') || LEFT_OUT.split(' ').any(|name| spelled.contains(name)) {
        return;
    }
    if letter != b's' {
        let (before, after) = run(split, follow(bytes.to_vec()));
        return assert!(after.history != before.history || after.offset > 0 || after.values == before.values);
    }
    let sync = format!("+OK\r\n+OK\r\n+OK\r\n+FULLRESYNC {HISTORY} 0\r\n");
    let after_stream = |split, stream| run(split, follow([sync.as_bytes(), EMPTY_SNAPSHOT, stream].concat())).1;
    // A partial resync goes on from the offset, so the data must be what the stream makes up to there.
    let state = after_stream(split, bytes);
    if state.history == HISTORY {
        assert_eq!(after_stream(0, &bytes[..state.offset]), state);
    }
});

#[derive(Debug, PartialEq)]
struct State {
    history: String,
    offset: usize,
    /// Each key of the first database, with its value if that is a string.
    values: Vec<String>,
}

/// A server's state before and after it has followed a primary that says `script`.
async fn follow(script: Vec<u8>) -> (State, State) {
    let _primary = scripted_server(BACK_END, script, false).await;
    let disk = MemoryDisk::new(Contents::default(), |_, _, _| Verdict::Done);
    let config = Config::from_args(["--dir", "/"]).unwrap();
    let server = Server::new(config).disk(disk).bind("127.0.0.1:6379").listen().await.unwrap();
    let mut client =
        Peer(Client::new().open(server.address(), Pipeline::new().then(ClientCodec::new())).await.unwrap());
    client.call(&[b"set", b"old", b"value"]).await;
    let before = client.state().await;
    client.call(&[b"replicaof", b"127.0.0.1", b"3000"]).await;
    settle().await;
    (before, client.state().await)
}

struct Peer(Connection<Replies>);

impl Peer {
    async fn call(&mut self, words: &[&[u8]]) -> Value<'static> {
        self.0.write(Value::command(words).into_owned()).await.unwrap();
        self.0.read().await.unwrap().expect("the server keeps the connection")
    }

    async fn state(&mut self) -> State {
        let Value::Bulk(report) = self.call(&[b"info", b"replication"]).await else { panic!("INFO gives a string") };
        let report = String::from_utf8_lossy(&report);
        let field = |name| report.lines().find_map(|line| line.strip_prefix(name)).unwrap();
        let Value::Array(keys) = self.call(&[b"keys", b"*"]).await else { panic!("KEYS gives an array") };
        let mut values = Vec::new();
        for key in &keys {
            let Value::Bulk(key) = key else { panic!("a key is a string") };
            values.push(format!("{} {:?}", key.escape_ascii(), self.call(&[b"get", key]).await));
        }
        values.sort();
        State { history: field("master_replid:").into(), offset: field("master_repl_offset:").parse().unwrap(), values }
    }
}
