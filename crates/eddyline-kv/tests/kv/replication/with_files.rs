//! Replication beside snapshots and the append-only file. The network is simulated, so a server can have its port again.

use std::path::Path;
use std::time::Duration;

use eddyline::net::ServerHandle;
use eddyline::testing::{Faults, simulate};
use eddyline::time::sleep;
use eddyline_kv::{Config, Server};
use tempfile::TempDir;

use crate::simulated::Peer;

const PRIMARY: &str = "127.0.0.1:6379";
const REPLICA: &str = "127.0.0.1:6380";

struct Node {
    server: ServerHandle,
    client: Peer,
}

impl Node {
    /// `settings` is flags with spaces between them.
    async fn start(address: &str, folder: &Path, settings: &str) -> Self {
        let role = if address == REPLICA { "--replicaof 127.0.0.1 6379" } else { "" };
        let flags = ["--dir", folder.to_str().unwrap(), "--repl-ping-replica-period", "1000"];
        let config =
            Config::from_args(flags.into_iter().chain([settings, role].into_iter().flat_map(str::split_whitespace)));
        let server = Server::new(config.unwrap()).bind(address).listen().await.unwrap();
        Self { server, client: Peer::to(address).await }
    }

    async fn call(&mut self, lines: &str) -> String {
        let mut replies = Vec::new();
        for line in lines.lines() {
            replies.push(self.client.call(line).await);
        }
        replies.join("; ")
    }

    async fn has_served(&mut self, full: usize, partial: usize) -> bool {
        self.call("info stats").await.contains(&format!("sync_full:{full}\r\nsync_partial_ok:{partial}\r\n"))
    }

    async fn stop(mut self, how: &str) {
        assert_eq!(self.call(&format!("shutdown {how}")).await, "closed");
        self.server.stopped().await;
    }
}

#[test]
fn either_side_goes_on_by_a_partial_resync_after_a_restart_from_its_snapshot() {
    simulate(1, Faults::default(), async |_| {
        let [own, replicas] = [(); 2].map(|()| TempDir::new().unwrap());
        let start_primary = async || Node::start(PRIMARY, own.path(), "--save 3600 1").await;
        let start_replica = async || Node::start(REPLICA, replicas.path(), "--save 3600 1").await;
        let (mut primary, replica) = (start_primary().await, start_replica().await);
        assert_eq!(primary.call("wait 1 0\nselect 4\nincr n\nwait 1 0").await, ":1; OK; :1; :1");

        replica.stop("save").await;
        primary.call("incr n").await;
        let mut replica = start_replica().await;
        assert_eq!(primary.call("set brief v px 5000\nwait 1 0").await, "OK; :1");
        assert_eq!(replica.call("select 4\nget n").await, "OK; 2");
        assert!(primary.has_served(1, 1).await);

        // The replica must hear of the key that expires while the primary is down.
        primary.stop("save").await;
        sleep(Duration::from_secs(10)).await;
        let mut primary = start_primary().await;
        assert_eq!(primary.call("select 4\nincr n\nwait 1 0").await, "OK; :3; :1");
        assert_eq!(replica.call("get n\ndbsize").await, "3; :1");
        assert!(primary.has_served(0, 1).await);

        // This time the snapshot lacks a write that the replica has.
        primary.stop("nosave").await;
        let mut primary = start_primary().await;
        assert_eq!(primary.call("select 4\nset other v\nwait 1 0").await, "OK; OK; :1");
        assert_eq!(replica.call("mget n other").await, "[2 v]");
        assert!(primary.has_served(1, 0).await);
        replica.stop("nosave").await;
        primary.stop("nosave").await;
    });
}

#[test]
fn waitaof_counts_a_replica_once_its_own_file_has_the_write() {
    simulate(1, Faults::default(), async |_| {
        let [own, replicas] = [(); 2].map(|()| TempDir::new().unwrap());
        let mut primary = Node::start(PRIMARY, own.path(), "--appendonly yes").await;
        primary.call("set before v").await;
        let mut replica = Node::start(REPLICA, replicas.path(), "--appendonly yes").await;
        assert_eq!(primary.call("waitaof 1 1 0\nset after v\nwaitaof 1 1 0").await, "[:1 :1]; OK; [:1 :1]");
        replica.call("config set appendonly no").await;
        assert_eq!(primary.call("set unlogged v\nwait 1 0\nwaitaof 1 1 5000").await, "OK; :1; [:1 :0]");
        replica.stop("nosave").await;
        primary.stop("nosave").await;

        let mut alone = Node::start(PRIMARY, replicas.path(), "--appendonly yes").await;
        assert_eq!(alone.call("mget before after unlogged").await, "[v v nil]");
        alone.stop("nosave").await;
    });
}
