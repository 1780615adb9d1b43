//! Our primary, with replicas that the tests play.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use crate::support::{PATIENCE, Running, encode, eventually, everywhere};

pub(super) struct Peer(pub(super) BufReader<TcpStream>);

impl Peer {
    pub(super) fn new(socket: TcpStream) -> Self {
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(BufReader::new(socket))
    }

    fn asking(server: &Running, commands: &str) -> Self {
        let mut peer = Self::new(TcpStream::connect(server.address()).unwrap());
        peer.send(format!("{commands}\r\n"));
        peer
    }

    pub(super) fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.0.get_mut().write_all(bytes.as_ref()).unwrap();
    }

    /// The next line that is not empty.
    pub(super) fn line(&mut self) -> String {
        (&mut self.0).lines().map(Result::unwrap).find(|line| !line.is_empty()).expect("the server has closed")
    }

    /// The words of the next command.
    pub(super) fn command(&mut self) -> String {
        let words: usize = self.line()[1..].parse().unwrap();
        (0..2 * words).map(|_| self.line()).skip(1).step_by(2).collect::<Vec<_>>().join(" ")
    }

    /// A snapshot that comes with its length.
    fn snapshot(&mut self) -> Vec<u8> {
        let mut snapshot = vec![0; self.line()[1..].parse().unwrap()];
        self.0.read_exact(&mut snapshot).unwrap();
        snapshot
    }
}

/// The snapshot of a server that has run `commands`.
pub(super) fn snapshot_after(commands: &str) -> Vec<u8> {
    let server = Running::new(&[]);
    server.client().call(commands);
    Peer::asking(&server, "sync").snapshot()
}

#[test]
fn a_client_that_wants_only_a_snapshot_gets_it_between_two_marks_and_starts_no_backlog() {
    let server = Running::new(&[]);
    let mut peer = Peer::asking(&server, "replconf capa eof rdb-only 1\r\nsync");
    assert_eq!(peer.line(), "+OK");
    let (opening, mut rest) = (peer.line(), Vec::new());
    peer.0.read_to_end(&mut rest).unwrap();
    assert!(rest.starts_with(b"REDIS") && rest.ends_with(opening.strip_prefix("$EOF:").unwrap().as_bytes()));
    assert_eq!(server.client().info("repl_backlog_active"), "0");
}

#[test]
fn wait_counts_the_replicas_that_have_acknowledged_the_client_s_own_last_write() {
    let server = Running::new(&["--repl-ping-replica-period", "1000000", "--repl-timeout", "1000"]);
    let (mut peer, mut writer) = (Peer::asking(&server, "psync ? -1"), server.client());
    assert!(peer.line().starts_with("+FULLRESYNC "));
    peer.snapshot();
    writer.call("set k v");
    let offset: u64 = writer.info("master_repl_offset").parse().unwrap();
    server.client().call("set other v");
    peer.send(format!("replconf ack {}\r\n", offset - 1));
    eventually(|| writer.info("slave0").contains(&format!("offset={},", offset - 1)));
    assert_eq!(writer.call("wait 1 1"), ":0");
    writer.send("wait 1 0");
    let stream = [(); 4].map(|()| peer.command());
    assert_eq!(stream, ["SELECT 0", "set k v", "set other v", "REPLCONF GETACK *"]);
    peer.send(format!("replconf ack {offset}\r\n"));
    assert_eq!([writer.read(), writer.call("wait 2 1\nwaitaof 0 1 1")], [":1", ":1; [:0 :0]"]);
    writer.send("waitaof 0 1 0");
    peer.send(format!("replconf ack {offset} fack {offset}\r\n"));
    assert_eq!(writer.read(), "[:0 :1]");
}

#[test]
fn a_replica_that_does_not_read_is_dropped_at_its_limit_while_writes_go_on() {
    let settings = ["--client-output-buffer-limit", "replica 2mb 0 0", "--repl-backlog-size", "1mb"];
    everywhere(&settings, |server| {
        let (mut writer, write) = (server.client(), encode(&["set", "k", &"v".repeat(256 << 10)]));
        // One stops once it is online, and the other before it has acknowledged its snapshot.
        let mut peers = ["psync ? -1", "replconf capa eof\r\npsync ? -1"].map(|asking| Peer::asking(server, asking));
        peers.iter_mut().for_each(|peer| while !peer.line().starts_with('$') {});
        let mut writes = 0..1000;
        while writer.info("connected_slaves") != "0" {
            writes.next().expect("the replicas are dropped");
            writer.send_bytes(&write);
            assert_eq!(writer.read(), "OK");
        }
        assert_eq!(writer.info("client_output_buffer_limit_disconnections"), "2");
    });
}

#[test]
fn a_replica_that_does_not_read_is_dropped_once_small_writes_have_made_its_snapshot_keep_much() {
    everywhere(&["--client-output-buffer-limit", "replica 2mb 0 0", "--repl-backlog-size", "1mb"], |server| {
        let mut writer = server.client();
        let writes: String = (0..2000).map(|key| format!("setrange {key} 30000 x\n")).collect();
        writer.call(writes.trim_end());
        let mut peer = Peer::asking(server, "replconf capa eof\r\npsync ? -1");
        while !peer.line().starts_with('$') {}
        writer.call(writes.trim_end());
        writer.await_info("client_output_buffer_limit_disconnections", "1");
    });
}

#[test]
fn replicas_that_are_behind_get_all_of_the_stream_in_the_end_and_the_backlog_shrinks_again() {
    const WRITES: usize = 3000;
    everywhere(
        &["--repl-backlog-size", "1mb", "--repl-ping-replica-period", "1000000", "--repl-timeout", "1000"],
        |server| {
            let mut peers = [(); 2].map(|()| Peer::asking(server, "psync ? -1"));
            for peer in &mut peers {
                peer.line();
                peer.snapshot();
            }
            let (mut writer, value) = (server.client(), "v".repeat(6000));
            let stream: Vec<_> =
                (0..WRITES).flat_map(|number| encode(&["set", &(number % 7).to_string(), &value])).collect();
            writer.send_bytes(&stream);
            (0..WRITES).for_each(|_| assert_eq!(writer.read(), "OK"));
            for peer in &mut peers {
                let mut received = vec![0; stream.len()];
                assert_eq!(peer.command(), "SELECT 0");
                peer.0.read_exact(&mut received).unwrap();
                assert!(received == stream);
            }
            // This fills the backlog alone, so all earlier blocks can go, however large a fast machine has made them.
            writer.call_words(&["set", "k", &"v".repeat(1 << 20)]);
            eventually(|| writer.info("repl_backlog_histlen").parse::<usize>().unwrap() < 4 << 20);
        },
    );
}
