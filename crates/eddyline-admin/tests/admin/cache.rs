//! The cache's figures and problems.

use std::net::TcpStream;

use eddyline::net::ServerHandle;
use eddyline_kv::{Config, Server};

use super::*;

/// A cache, and an admin listener for it.
struct Cache {
    server: ServerHandle,
    admin: eddyline_admin::Running,
    client: TcpStream,
}

impl Cache {
    fn start(backend: Backend, settings: &str) -> Self {
        let config = Config::from_args(settings.split_whitespace()).unwrap();
        let server = Server::new(config).bind("127.0.0.1:0").loop_options(options(backend));
        let admin = quick_admin().cache(server.monitor()).start("127.0.0.1:0").unwrap();
        let server = server.start().unwrap();
        Self { client: connect(server.address().as_ip().unwrap()), server, admin }
    }

    fn ask(&mut self, command: &str) -> String {
        ask(&mut self.client, command).trim_end().to_owned()
    }

    fn figures(&self) -> Value {
        state(self.admin.address())["cache"].take()
    }
}

impl Drop for Cache {
    fn drop(&mut self) {
        self.server.shutdown();
    }
}

#[test]
fn the_latency_counts_every_command_though_few_are_timed_and_a_slow_one_counts_once() {
    in_turn_on_each_driver(|backend| {
        let mut cache = Cache::start(backend, "--enable-debug-command yes");
        assert_eq!(["SET a 1", "DEBUG SLEEP 0.011"].map(|command| cache.ask(command)), ["+OK"; 2]);
        cache.client.write_all("EXISTS a\nGET b\n".repeat(500).as_bytes()).unwrap();
        (0..1000).for_each(|_| _ = read_line(&mut cache.client));
        let of = |name: &str| metric(cache.admin.address(), &format!("eddyline_kv_{name}"));
        wait_until(|| of("commands_total") == 1002.0);
        assert_eq!([of("command_duration_seconds_count"), of("calls_total{command=\"get\"}")], [1002.0, 500.0]);
        assert!(of("command_duration_seconds_bucket{le=\"0.01\"") <= 1001.0);
        wait_until(|| cache.figures()["commands"] == 1002);
        assert_eq!([&cache.figures()["hitRate"], &cache.figures()["keys"]].map(Value::as_f64), [Some(0.5), Some(1.0)]);

        // Counts that start again give no negative or enormous rate.
        assert_eq!(cache.ask("CONFIG RESETSTAT"), "+OK");
        wait_until(|| cache.figures()["commands"] == 1);
        let rates = state(cache.admin.address())["charts"]["lines"]["cache.commands"].take();
        assert!(rates.as_array().unwrap().iter().filter_map(Value::as_f64).all(|rate| (0.0..1e6).contains(&rate)));
    });
}

#[test]
fn memory_at_its_limit_and_a_failing_save_are_named() {
    in_turn_on_each_driver(|backend| {
        let parent = tempfile::tempdir().unwrap();
        let folder = parent.path().join("data");
        std::fs::create_dir(&folder).unwrap();
        let mut cache = Cache::start(backend, &format!("--dir {} --save 3600 1", folder.display()));
        let admin = cache.admin.address().clone();
        wait_until(|| cache.figures()["files"]["hasSavePoints"] == true);
        assert_eq!(cache.figures()["files"]["sinceSave"], Value::Null);
        assert_eq!(["SET a 1", "SAVE", "CONFIG SET maxmemory 1"].map(|command| cache.ask(command)), ["+OK"; 3]);
        assert!(cache.ask("SET b 1").starts_with("-OOM"));
        await_problem(&admin, "problems", "memory is at its limit, and it refuses writes");
        assert!(cache.figures()["files"]["sinceSave"].is_number());

        std::fs::remove_dir_all(&folder).unwrap();
        assert!(cache.ask("SAVE").starts_with("-ERR"));
        await_problem(&admin, "problems", "cannot save its snapshot: ");
        assert!(cache.ask("BGSAVE").starts_with('+'));
        await_problem(&admin, "problems", "cannot save its snapshot, so it refuses writes: ");
        assert_eq!(metric(&admin, "eddyline_kv_save_failing"), 1.0);
        assert_eq!(cache.ask("CONFIG SET save \"\""), "+OK");
    });
}

#[test]
fn both_ends_name_a_lost_replica_link() {
    in_turn_on_each_driver(|backend| {
        let mut primary = Cache::start(backend, "--repl-diskless-sync-delay 0");
        let port = primary.server.address().as_ip().unwrap().port();
        let mut replica = Cache::start(backend, &format!("--replicaof 127.0.0.1 {port}"));
        wait_until(|| replica.figures()["primary"]["state"] == "up");
        wait_until(|| primary.figures()["replicas"][0]["state"] == "online");
        assert_eq!(metric(primary.admin.address(), "eddyline_kv_replicas"), 1.0);
        assert_eq!(metric(replica.admin.address(), "eddyline_kv_primary_link_up"), 1.0);

        // The replica's attempts to connect again lack the password.
        assert_eq!(primary.ask("CONFIG SET requirepass secret"), "+OK");
        assert_eq!(replica.ask("CLIENT KILL TYPE master"), ":1");
        await_problem(
            replica.admin.address(),
            "problems",
            &format!("The link to the primary 127.0.0.1:{port} is down"),
        );
        // At this pace a lost replica is soon forgotten.
        let text = format!("The replica {} has disconnected", replica.server.address());
        wait_until(|| get(primary.admin.address(), "/state").1.contains(&text));
    });
}
