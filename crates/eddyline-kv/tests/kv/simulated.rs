//! The unchanged server on a simulated network, where time is virtual and peers can be remote.

use std::time::Duration;

use eddyline::net::SocketOptions;
use eddyline::testing::{self, Faults};
use eddyline::time::{self, sleep};
use eddyline::{Client, Connection, Pipeline};
use eddyline_kv::resp::{ClientCodec, Replies, Value};
use eddyline_kv::{Config, Server};

use crate::support::show;

const ADDRESS: &str = "127.0.0.1:6379";

/// Runs `test` beside a server, which must then stop and leave nothing behind.
fn simulate<T: 'static>(seed: u64, settings: &[&str], test: impl Future<Output = T> + 'static) -> T {
    let config = Config::from_args(settings).unwrap();
    testing::simulate(seed, Faults::default(), async |_| {
        let server = Server::new(config).bind(ADDRESS).listen().await.unwrap();
        let outcome = test.await;
        server.shutdown();
        server.stopped().await;
        outcome
    })
}

pub(crate) struct Peer(Connection<Replies>);

impl Peer {
    async fn from(source: &str) -> Self {
        let options = SocketOptions { source: source.parse().ok(), ..SocketOptions::default() };
        let handlers = Pipeline::new().then(ClientCodec::new());
        Self(Client::new().socket_options(options).open(ADDRESS, handlers).await.unwrap())
    }

    pub(crate) async fn to(address: &str) -> Self {
        Self(Client::new().open(address, Pipeline::new().then(ClientCodec::new())).await.unwrap())
    }

    async fn local() -> Self {
        Self::to(ADDRESS).await
    }

    async fn read(&mut self) -> String {
        self.0.read().await.ok().flatten().map_or("closed".to_owned(), |reply| show(&reply))
    }

    pub(crate) async fn call(&mut self, line: &str) -> String {
        _ = self.0.write(Value::command(line.split(' ')).into_owned()).await;
        self.read().await
    }
}

async fn mixed_traffic() -> Vec<String> {
    let consumer = eddyline::spawn(async {
        let (mut peer, mut replies) = (Peer::local().await, Vec::new());
        for _ in 0..20 {
            replies.push(peer.call("blpop queue 0").await);
        }
        replies
    });
    let (mut peer, mut random) = (Peer::local().await, Vec::new());
    for number in 0..20 {
        peer.call(&format!("rpush queue {number}")).await;
        peer.call(&format!("set key{number} v")).await;
        random.push(peer.call("randomkey").await + &peer.call("time").await);
    }
    assert_eq!(consumer.await.unwrap(), (0..20).map(|number| format!("[queue {number}]")).collect::<Vec<_>>());
    random
}

#[test]
fn a_run_replays_from_its_seed() {
    for threads in ["1", "2"] {
        let run = |seed| simulate(seed, &["--io-threads", threads], mixed_traffic());
        (0..10).for_each(|seed| assert_eq!(run(seed), run(seed)));
        assert_ne!(run(1), run(2));
    }
}

#[test]
fn a_blocking_timeout_is_neither_early_nor_a_tick_late() {
    simulate(1, &[], async {
        let mut peer = Peer::local().await;
        for (seconds, milliseconds) in [("0.02", 20), ("3600.03", 3_600_030)] {
            let started = time::now();
            assert_eq!(peer.call(&format!("blpop k {seconds}")).await, "nil");
            assert!((milliseconds..milliseconds + 15).contains(&(time::now() - started).as_millis()));
        }
    });
}

#[test]
fn a_watched_key_that_expires_fails_the_transaction_and_keys_expire_untouched() {
    simulate(1, &[], async {
        let mut peer = Peer::local().await;
        for command in ["set watched v px 50", "set untouched v ex 60", "watch watched", "multi"] {
            assert_eq!(peer.call(command).await, "OK");
        }
        sleep(Duration::from_millis(51)).await;
        assert_eq!(peer.call("exec").await, "nil");
        sleep(Duration::from_secs(61)).await;
        assert_eq!(peer.call("dbsize").await, ":0");
    });
}

#[test]
fn the_idle_timeout_spares_subscribers_and_blocked_clients() {
    simulate(1, &["--timeout", "10"], async {
        let (mut idle, mut subscriber, mut waiter) = (Peer::local().await, Peer::local().await, Peer::local().await);
        subscriber.call("subscribe a").await;
        assert_eq!(waiter.call("blpop k 30").await, "nil");
        assert_eq!([idle.read().await, subscriber.call("ping").await], ["closed", "[pong ]"]);
    });
}

#[test]
fn protected_mode_turns_away_remote_clients_until_there_is_a_password() {
    simulate(1, &[], async {
        let mut remote = Peer::from("192.0.2.1:1000").await;
        assert!(remote.call("set k v").await.starts_with("-DENIED"));
        assert_eq!(remote.read().await, "closed");
        let mut local = Peer::local().await;
        assert_eq!([local.call("get k").await, local.call("config set requirepass secret").await], ["nil", "OK"]);
        assert_eq!(Peer::from("192.0.2.1:1001").await.call("auth secret").await, "OK");
    });
}

#[test]
fn a_silent_replica_is_dropped_after_the_timeout_and_the_backlog_after_its_time_to_live() {
    simulate(1, &["--repl-timeout", "20", "--repl-backlog-ttl", "100"], async {
        let (mut observer, replica) =
            (Peer::local().await, Client::new().open(ADDRESS, Pipeline::new()).await.unwrap());
        replica.write("psync ? -1\r\n").await.unwrap();
        // Empty lines show that it is still loading.
        for _ in 0..3 {
            sleep(Duration::from_secs(15)).await;
            replica.write("\n").await.unwrap();
        }
        for (seconds, expected) in
            [(18, "connected_slaves:1"), (5, "connected_slaves:0"), (90, "backlog_active:1"), (15, "backlog_active:0")]
        {
            sleep(Duration::from_secs(seconds)).await;
            assert!(observer.call("info replication").await.contains(expected), "{expected}");
        }
    });
}

#[test]
fn a_replica_that_shows_signs_of_life_but_does_not_read_its_snapshot_is_dropped() {
    simulate(1, &["--repl-timeout", "20"], async {
        let (mut observer, replica) =
            (Peer::local().await, Client::new().open(ADDRESS, Pipeline::new()).await.unwrap());
        observer.call("setrange large 20000000 x").await;
        replica.write("replconf capa eof\r\npsync ? -1\r\n").await.unwrap();
        for expected in ["state=send_bulk", "connected_slaves:0"] {
            for _ in 0..15 {
                sleep(Duration::from_secs(1)).await;
                _ = replica.write("\n").await;
            }
            assert!(observer.call("info replication").await.contains(expected), "{expected}");
        }
    });
}

#[test]
fn pings_keep_an_idle_link_up_and_a_replica_gives_up_on_a_silent_primary() {
    simulate(1, &["--repl-ping-replica-period", "5", "--timeout", "3"], async {
        let settings = ["--replicaof", "127.0.0.1", "6379", "--repl-timeout", "20", "--timeout", "3"];
        let replica = Server::new(Config::from_args(settings).unwrap()).bind("127.0.0.1:6380").listen().await.unwrap();
        for (period, seconds, resyncs) in [(5, 100, 0), (1_000_000, 30, 1)] {
            Peer::local().await.call(&format!("config set repl-ping-replica-period {period}")).await;
            sleep(Duration::from_secs(seconds)).await;
            let stats = Peer::local().await.call("info stats").await;
            assert!(stats.contains(&format!("sync_full:1\r\nsync_partial_ok:{resyncs}\r\n")), "{stats}");
        }
        replica.shutdown();
        replica.stopped().await;
    });
}

#[test]
fn a_subscriber_may_pass_the_soft_limit_only_for_a_while() {
    simulate(1, &["--client-output-buffer-limit", "pubsub 0 100kb 60"], async {
        let (mut slow, mut publisher) = (Peer::local().await, Peer::local().await);
        slow.call("subscribe a").await;
        publisher.call(&format!("publish a {}", "m".repeat(2_000_000))).await;
        for (seconds, expected) in [(0, ":1"), (50, ":1"), (20, ":0")] {
            sleep(Duration::from_secs(seconds)).await;
            assert_eq!(publisher.call(&format!("publish a {}", "m".repeat(500_000))).await, expected);
        }
    });
}
