//! What clients see while the disk is stalled, full or failing.

use std::io::ErrorKind;
use std::sync::{Arc, Condvar, Mutex};

use eddyline_kv::{Config, Monitor, Server};

use crate::memory_disk::{Contents, MemoryDisk, Step, Verdict};
use crate::support::{Running, encode, eventually};

#[derive(Default)]
struct Switches {
    stalled: Option<Step>,
    failing: Option<Step>,
    /// How many steps are stalled now.
    waiting: usize,
    syncs: usize,
}

struct Rig {
    server: Running,
    monitor: Monitor,
    disk: MemoryDisk,
    switches: Arc<(Mutex<Switches>, Condvar)>,
    settings: &'static str,
}

impl Rig {
    fn new(settings: &'static str) -> Self {
        Self::on(Contents::default(), settings)
    }

    fn on(contents: Contents, settings: &'static str) -> Self {
        let switches = Arc::<(Mutex<Switches>, Condvar)>::default();
        let shared = switches.clone();
        let disk = MemoryDisk::new(contents, move |step, _, _| {
            let mut switches = shared.0.lock().unwrap();
            switches.waiting += 1;
            switches = shared.1.wait_while(switches, |switches| switches.stalled == Some(step)).unwrap();
            switches.waiting -= 1;
            switches.syncs += usize::from(step == Step::Sync);
            if switches.failing == Some(step) { Verdict::Fails(ErrorKind::StorageFull) } else { Verdict::Done }
        });
        let config = Config::from_args(["--dir", "/"].into_iter().chain(settings.split(' '))).unwrap();
        let server = Server::new(config).disk(disk.clone()).bind("127.0.0.1:0");
        Self { monitor: server.monitor(), server: Running(server.start().unwrap()), disk, switches, settings }
    }

    fn with<T>(&self, act: impl FnOnce(&mut Switches) -> T) -> T {
        let result = act(&mut self.switches.0.lock().unwrap());
        self.switches.1.notify_all();
        result
    }

    fn stall(&self, step: Option<Step>) {
        self.with(|switches| switches.stalled = step);
    }

    fn fail(&self, step: Option<Step>) {
        self.with(|switches| switches.failing = step);
    }

    fn await_stall(&self) {
        eventually(|| self.with(|switches| switches.waiting > 0));
    }

    /// The replies of a server that starts after a power cut which keeps nothing unsynced.
    fn after_power_cut(&self, lines: &str) -> String {
        let contents = self.disk.contents().after_power_cut(|bound| usize::from(bound == 2));
        Self::on(contents, self.settings).server.client().call(lines)
    }
}

#[test]
fn a_large_snapshot_is_synced_as_it_grows() {
    let rig = Rig::new("--dbfilename dump.rdb");
    let syncs_of_a_save = |len: usize| {
        rig.with(|switches| switches.syncs = 0);
        rig.server.client().call(&format!("setrange key {len} x"));
        assert_eq!(rig.server.client().call("save"), "OK");
        rig.with(|switches| switches.syncs)
    };
    assert_eq!([syncs_of_a_save(100), syncs_of_a_save(9 << 20)], [1, 3]);
}

#[test]
fn clients_are_served_while_a_snapshot_or_a_sync_is_stalled() {
    let rig = Rig::new("--appendonly yes");
    let (mut saver, mut waiter, mut client) = (rig.server.client(), rig.server.client(), rig.server.client());
    rig.stall(Some(Step::Sync));
    saver.send("save");
    client.await_info("rdb_bgsave_in_progress", "1");
    assert_eq!(waiter.call("incr n"), ":1");
    client.await_info("aof_pending_bio_fsync", "1");
    assert_eq!(waiter.call("incr n\nwaitaof 1 0 1"), ":2; [:0 :0]");
    client.await_info("aof_buffer_length", "0");
    assert_eq!(Rig::on(rig.disk.contents().after_kill(), rig.settings).server.client().call("get n"), "2");
    let replies = client.call("bgsave\nbgrewriteaof");
    assert_eq!(replies, "-ERR Background save already in progress; Background append only file rewriting scheduled");
    rig.stall(None);
    assert_eq!([saver.read(), waiter.call("waitaof 1 0 0"), rig.after_power_cut("get n")], ["OK", "[:1 :0]", "2"]);
}

#[test]
fn one_sync_serves_all_the_writes_that_came_during_the_last() {
    let rig = Rig::new("--appendonly yes --appendfsync always");
    let (mut clients, syncs) = ([(); 20].map(|()| rig.server.client()), rig.with(|switches| switches.syncs));
    rig.stall(Some(Step::Sync));
    clients[0].send("set first 1");
    rig.await_stall();
    clients[1..].iter_mut().enumerate().for_each(|(number, client)| client.send(&format!("set {number} 1")));
    eventually(|| rig.monitor.figures().keys == 20);
    rig.stall(None);
    clients.iter_mut().for_each(|client| assert_eq!(client.read(), "OK"));
    assert_eq!(rig.with(|switches| switches.syncs), syncs + 2);
}

#[test]
fn writes_wait_while_the_disk_is_far_behind_and_reads_do_not() {
    let rig = Rig::new("--appendonly yes --auto-aof-rewrite-percentage 0");
    let (mut first, mut writer, mut reader) = (rig.server.client(), rig.server.client(), rig.server.client());
    rig.stall(Some(Step::Write));
    first.send_bytes(encode(&["set", "large", &"x".repeat(65 << 20)]));
    eventually(|| reader.info("aof_buffer_length") != "0");
    writer.send("incr n");
    eventually(|| reader.call("client list").contains("flags=b"));
    assert_eq!(reader.call("get n"), "nil");
    rig.stall(None);
    assert_eq!([first.read(), writer.read()], ["OK", ":1"]);
}

#[test]
fn a_write_is_acknowledged_only_once_a_kill_could_not_lose_it_and_readers_do_not_wait_for_that() {
    for settings in ["--appendonly yes", "--appendonly yes --appendfsync no", "--appendonly yes --io-threads 2"] {
        let rig = Rig::new(settings);
        let (mut waiter, mut writer, mut reader) =
            (rig.server.blocked("blpop jobs 0"), rig.server.client(), rig.server.client());
        let large = "x".repeat(100_000);
        assert_eq!(writer.call_words(&["set", "large", &large]), "OK");
        rig.stall(Some(Step::Write));
        writer.send("set brief 1 px 1\nrpush jobs a b\nget large");
        eventually(|| reader.call("get brief\nllen jobs") == "nil; :1");
        writer.send("incr n\nquit");
        eventually(|| reader.call("get n") == "1");
        assert!(!writer.has_reply() && !waiter.has_reply(), "{settings}");
        rig.stall(None);
        assert_eq!([(); 6].map(|()| writer.read()), ["OK", ":2", &large, ":1", "OK", "closed"]);
        assert_eq!(waiter.read(), "[jobs a]");
        let restarted = Rig::on(rig.disk.contents().after_kill(), settings);
        assert_eq!(restarted.server.client().call("lrange jobs 0 -1\nget n"), "[b]; 1");
    }
}

#[test]
fn a_full_disk_refuses_writes_until_there_is_room_and_loses_none() {
    let rig = Rig::new("--appendonly yes");
    let mut client = rig.server.client();
    rig.fail(Some(Step::Write));
    assert!(rig.server.client().call("incr n").ends_with("Commands that were not answered may still take effect"));
    client.await_info("aof_last_write_status", "err");
    for lines in ["incr n", "ping", "multi\nincr n\nexec", "eval \"return redis.call('incr', 'n')\" 0"] {
        assert!(client.call(lines).contains("-MISCONF Errors writing to the AOF file: "), "{lines}");
    }
    assert_eq!(client.call("get n\nshutdown"), "1; -ERR Errors trying to SHUTDOWN. Check logs.");
    rig.fail(None);
    client.await_info("aof_last_write_status", "ok");
    assert_eq!([client.call("incr n\nwaitaof 1 0 0"), rig.after_power_cut("get n")], [":2; [:1 :0]", "2"]);
}

#[test]
fn under_always_nobody_sees_a_write_that_could_not_be_synced() {
    let rig = Rig::new("--appendonly yes --appendfsync always");
    let (mut waiter, mut writer, mut client) =
        (rig.server.blocked("blpop jobs 0"), rig.server.client(), rig.server.client());
    assert_eq!(client.call("set safe 1"), "OK");
    rig.fail(Some(Step::Write));
    writer.send("rpush jobs 1 2");
    for told in [&mut writer, &mut waiter] {
        assert!(told.read().ends_with("Commands that were not answered may still take effect"));
        assert_eq!(told.read(), "closed");
    }
    for line in ["llen jobs", "keys *", "set other 1", "eval \"return redis.call('llen', 'jobs')\" 0"] {
        assert!(client.call(line).starts_with("-MISCONF"), "{line}");
    }
    assert_eq!(client.call("get safe"), "1");
    rig.fail(None);
    client.await_info("aof_last_write_status", "ok");
    assert_eq!([client.call("llen jobs"), rig.after_power_cut("llen jobs")], [":1"; 2]);
}

#[test]
fn a_replica_that_is_cut_off_by_a_failed_write_needs_no_full_sync() {
    let rig = Rig::new("--appendonly yes --appendfsync always");
    let replica = Running::new(&["--replicaof", "127.0.0.1", &rig.server.address().port().to_string()]);
    let (mut writer, mut client) = (rig.server.client(), rig.server.client());
    assert_eq!(writer.call("incr n\nwait 1 0"), ":1; :1");
    rig.fail(Some(Step::Write));
    assert!(writer.call("incr n").starts_with("-MISCONF"));
    rig.fail(None);
    client.await_info("aof_last_write_status", "ok");
    assert_eq!(client.call("incr n\nwait 1 0"), ":3; :1");
    assert_eq!([replica.client().call("get n"), client.info("sync_full")], ["3", "1"]);
}

#[test]
fn a_failed_background_save_refuses_writes_and_a_failed_save_refuses_a_shutdown() {
    let rig = Rig::new("--save 900 1");
    let mut client = rig.server.client();
    assert_eq!(client.call("incr n\nsave\nincr n"), ":1; OK; :2");
    rig.fail(Some(Step::Write));
    assert!(client.call("save").starts_with("-ERR cannot write /temp-dump.rdb: "));
    assert_eq!(client.call("ping\nbgsave"), "PONG; Background saving started");
    client.await_info("rdb_last_bgsave_status", "err");
    assert!(client.call("incr n").starts_with("-MISCONF Redis is configured to save RDB snapshots"));
    assert_eq!(client.call("shutdown\nget n"), "-ERR Errors trying to SHUTDOWN. Check logs.; 2");
    assert_eq!([client.info("rdb_last_bgsave_status"), rig.after_power_cut("get n")], ["err", "1"]);
    assert_eq!(client.call("config set stop-writes-on-bgsave-error no\nincr n"), "OK; :3");
    rig.fail(None);
    assert_eq!([client.call("shutdown"), rig.after_power_cut("get n")], ["closed", "3"]);
}

#[test]
fn a_program_learns_that_its_server_stopped_without_saving() {
    let rig = Rig::new("--save 900 1");
    rig.fail(Some(Step::Rename));
    rig.server.0.shutdown();
    rig.server.0.wait();
    assert!(
        rig.server
            .0
            .failure()
            .unwrap()
            .to_string()
            .starts_with("the latest data is not on disk: cannot replace /dump.rdb")
    );
}

#[test]
fn a_shutdown_holds_writes_and_can_be_aborted() {
    let rig = Rig::new("--save 900 1");
    let (mut stopper, mut writer, mut client) = (rig.server.client(), rig.server.client(), rig.server.client());
    rig.stall(Some(Step::Sync));
    stopper.send("shutdown");
    rig.await_stall();
    writer.send("incr n");
    eventually(|| client.call("client list").matches("flags=b").count() == 2);
    assert_eq!(client.call("get n\nshutdown abort"), "nil; OK");
    assert_eq!([stopper.read(), writer.read()], ["-ERR Errors trying to SHUTDOWN. Check logs.", ":1"]);
    rig.stall(None);
}
