//! Three caches replicate one another over links that are cut at any byte, and fail over at any moment. They must end
//! with the same data, and keep what both replicas had acknowledged.

use std::panic::catch_unwind;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use eddyline::net::ServerHandle;
use eddyline::pipeline::Stream;
use eddyline::testing::{Faults, for_each_seed, simulate};
use eddyline::time::{self, sleep};
use eddyline::{Client, Connection, Error, Pipeline, Server};
use eddyline_kv::Config;
use eddyline_kv::resp::{ClientCodec, Replies, Value};
use futures_lite::future::or;

use crate::memory::take_turn;
use crate::run::{below, dawdle, one_in, one_of, text};

/// Server `n` listens on the first port plus `n`, and its replicas reach it through a relay on the second plus `n`.
const SERVER_PORT: usize = 7000;
const RELAY_PORT: usize = 7100;
const KEYS: usize = 4;
/// `K` is a key and `V` a value. Most of these give another result if they are lost, repeated or run in another database.
const WRITES: &[&str] = &[
    "incr nK",
    "incr nK",
    "append sK V",
    "set sK V px 40",
    "set sK V ex 100000",
    "rpush lK V",
    "lpop lK",
    "sadd tK 1 2 3 4;spop tK 2",
    "hincrbyfloat hK f 0.1;hset hK g V;hpexpire hK 40 fields 1 g",
    "xadd xK * f V",
    "pexpire nK 40",
    "select 0",
    "select 1",
    "multi;incr nK;append sK V;select 1;incr nK;exec",
];
const READS: &[&str] =
    &["get nK", "get sK", "pexpiretime sK", "lrange lK 0 -1", "sort_ro tK", "hmget hK f g", "xrange xK - +", "dbsize"];

/// What the relays do.
#[derive(Clone, Copy, PartialEq)]
enum Links {
    Sound,
    /// The planted fault: after a partial resync, a write arrives as another.
    GarbleAfterResync,
}

struct Node {
    server: ServerHandle,
    relay: ServerHandle,
    client: Connection<Replies>,
}

impl Node {
    async fn start(number: usize, links: Links, is_cutting: Arc<AtomicBool>) -> Self {
        let settings = [
            ["--io-threads", one_of(["1", "2"])],
            ["--repl-backlog-size", one_of(["1", "1mb", "1mb"])],
            ["--repl-ping-replica-period", one_of(["1", "1000"])],
        ];
        let address = format!("127.0.0.1:{}", SERVER_PORT + number);
        let server = eddyline_kv::Server::new(Config::from_args(settings.as_flattened()).unwrap());
        let server = server.bind(&address).listen().await.unwrap();
        let client = Client::new().open(&address, Pipeline::new().then(ClientCodec::new())).await.unwrap();
        let relay = Server::bind(format!("127.0.0.1:{}", RELAY_PORT + number)).unwrap().listen(move || {
            let (address, is_cutting) = (address.clone(), is_cutting.clone());
            Pipeline::new().spawn(async move |replica| {
                _ = relay(replica, address, links, &is_cutting).await;
                Ok::<_, Error>(())
            })
        });
        Self { server, relay: relay.await.unwrap(), client }
    }

    /// Sends commands that are separated by semicolons, and gives the last reply.
    async fn call(&mut self, lines: &str) -> Value<'static> {
        for line in lines.split(';') {
            self.client.write(Value::command(line.split(' ')).into_owned()).await.unwrap();
        }
        let mut reply = Value::Null;
        for line in lines.split(';') {
            reply = self.client.read().await.unwrap().unwrap();
            if let Value::Error(text) = &reply {
                panic!("{line}: {}", text.escape_ascii());
            }
        }
        reply
    }

    async fn info(&mut self, field: &str) -> String {
        let Value::Bulk(report) = self.call("info").await else { panic!("INFO gives a string") };
        let mut lines = str::from_utf8(&report).unwrap().lines();
        lines.find_map(|line| line.strip_prefix(field)?.strip_prefix(':')).unwrap().to_owned()
    }

    async fn place_in_history(&mut self) -> [String; 2] {
        [self.info("master_replid").await, self.info("master_repl_offset").await]
    }

    async fn contents(&mut self) -> Vec<(String, Value<'static>)> {
        let mut contents = Vec::new();
        for (db, key) in (0..2).flat_map(|db| (0..KEYS).map(move |key| (db, key.to_string()))) {
            for read in READS {
                let read = format!("select {db};{}", read.replace('K', &key));
                contents.push((read.clone(), self.call(&read).await));
            }
        }
        contents
    }
}

/// Passes bytes both ways, and cuts the link after a random number of them.
async fn relay(
    mut replica: Connection<Stream>,
    to: String,
    links: Links,
    is_cutting: &AtomicBool,
) -> Result<(), Error> {
    let mut primary = Client::new().open(to, Pipeline::new()).await?;
    let (to_primary, to_replica) = (primary.handle(), replica.handle());
    let upward = async {
        while let Some(bytes) = replica.read().await? {
            to_primary.write(bytes)?;
        }
        Ok(())
    };
    let downward = async {
        let (mut left, mut has_resynced) = (below(one_of([300, 3000, 30_000])), false);
        while let Some(bytes) = primary.read().await? {
            dawdle().await;
            let mut bytes = bytes.to_vec();
            has_resynced |= bytes.windows(9).any(|window| window == b"+CONTINUE");
            if let Some(at) = bytes.windows(6).position(|window| window == b"\nincr\r")
                && has_resynced
                && links == Links::GarbleAfterResync
            {
                bytes[at + 1..at + 3].copy_from_slice(b"de");
            }
            if is_cutting.load(Relaxed) && bytes.len() > left {
                bytes.truncate(left);
                return Ok(to_replica.write(bytes)?);
            }
            left = left.saturating_sub(bytes.len());
            to_replica.write(bytes)?;
        }
        Ok(())
    };
    or(upward, downward).await
}

/// Makes one server the primary, and has the others follow it, side by side or in a chain.
async fn promote(nodes: &mut [Node], primary: usize) {
    let (second, third) = ((primary + 1) % 3, (primary + 2) % 3);
    nodes[primary].call("replicaof no one").await;
    for (replica, followed) in [(second, primary), (third, one_of([primary, primary, second]))] {
        dawdle().await;
        nodes[replica].call(&format!("replicaof 127.0.0.1 {}", RELAY_PORT + followed)).await;
    }
}

async fn write_at_random(primary: &mut Node) {
    for _ in 0..below(20) {
        let writes = (0..=below(4)).map(|_| {
            let value = text(0..1 + below(one_of([10, 10, 10, 9000])));
            WRITES[below(WRITES.len())].replace('K', &below(KEYS).to_string()).replace('V', value)
        });
        primary.call(&writes.collect::<Vec<_>>().join(";")).await;
        sleep(Duration::from_millis(below(one_of([1, 20, 400])) as u64)).await;
    }
}

async fn assert_convergence(nodes: &mut [Node], primary: usize) {
    // By then every key with a short life has gone.
    sleep(Duration::from_millis(300)).await;
    let (expected, deadline) = (nodes[primary].contents().await, time::now() + Duration::from_secs(15));
    for replica in (0..3).filter(|number| *number != primary) {
        while nodes[replica].place_in_history().await != nodes[primary].place_in_history().await {
            assert!(time::now() < deadline, "a replica does not catch up");
            sleep(Duration::from_millis(270)).await;
        }
        for (found, expected) in nodes[replica].contents().await.iter().zip(&expected) {
            assert_eq!(found, expected, "a replica has other data");
        }
        assert_eq!(nodes[replica].info("unexpected_error_replies").await, "0");
    }
}

/// Returns how many full syncs and partial resyncs there were.
async fn scenario(links: Links) -> [u64; 2] {
    let (is_cutting, mut nodes) = (Arc::new(AtomicBool::new(true)), Vec::new());
    for number in 0..3 {
        nodes.push(Node::start(number, links, is_cutting.clone()).await);
    }
    let (mut primary, mut acknowledged) = (0, None);
    promote(&mut nodes, primary).await;
    for round in 0..4 {
        is_cutting.store(true, Relaxed);
        write_at_random(&mut nodes[primary]).await;
        if nodes[primary].call(&format!("select 2;set round{round} kept;wait 2 1500")).await == Value::Integer(2) {
            acknowledged = Some(round);
        }
        nodes[primary].call("select 0").await;
        write_at_random(&mut nodes[primary]).await;
        if round == 3 || one_in(2) {
            is_cutting.store(false, Relaxed);
            assert_convergence(&mut nodes, primary).await;
        }
        if round < 3 && one_in(2) {
            primary = (primary + 1 + below(2)) % 3;
            promote(&mut nodes, primary).await;
        }
        if let Some(round) = acknowledged {
            let found = nodes[primary].call(&format!("select 2;exists round{round}")).await;
            assert_eq!(found, Value::Integer(1), "an acknowledged write is lost");
            nodes[primary].call("select 0").await;
        }
    }
    let mut syncs = [0, 0];
    for mut node in nodes {
        for (count, field) in syncs.iter_mut().zip(["sync_full", "sync_partial_ok"]) {
            *count += node.info(field).await.parse::<u64>().unwrap();
        }
        drop(node.client);
        for server in [node.server, node.relay] {
            server.shutdown();
            server.stopped().await;
        }
    }
    syncs
}

fn run(seed: u64, links: Links) -> [u64; 2] {
    let _turn = take_turn();
    simulate(seed, Faults::default(), async move |_| scenario(links).await)
}

#[test]
fn replicas_converge_through_cut_links_and_failovers() {
    for_each_seed(0..16, |seed| _ = run(seed, Links::Sound));
    assert_eq!(run(1, Links::Sound), run(1, Links::Sound), "the seed does not replay");
}

#[test]
fn a_write_that_is_garbled_after_a_partial_resync_is_caught() {
    let is_caught = |seed| {
        let complaint = catch_unwind(|| run(seed, Links::GarbleAfterResync)).err();
        complaint.is_some_and(|panic| panic.downcast::<String>().unwrap().contains("a replica has other data"))
    };
    assert!((0..100).any(is_caught));
}
