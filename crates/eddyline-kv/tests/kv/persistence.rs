//! Snapshots and the append-only file, in real folders.

use std::fs;
use std::path::{Path, PathBuf};

use eddyline_kv::{Config, Server};
use tempfile::TempDir;

use crate::support::{Client, Running, encode, eventually, everywhere};

const INCREMENT: &str = "appendonlydir/appendonly.aof.1.incr.aof";
const MANIFEST: &str = "appendonlydir/appendonly.aof.manifest";

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// `settings` is flags with spaces between them.
    fn try_start(&self, settings: &str) -> Result<Running, String> {
        let dir = self.0.path().to_str().unwrap();
        let config = Config::from_args(["--dir", dir].into_iter().chain(settings.split_whitespace())).unwrap();
        Server::new(config)
            .bind("127.0.0.1:0")
            .start()
            .map(Running)
            .map_err(|error| error.to_string().replace(dir, "DIR"))
    }

    /// Runs a server until `act` has ended, and then shuts it down.
    fn run<T>(&self, settings: &str, act: impl FnOnce(&mut Client) -> T) -> T {
        let server = self.try_start(settings).unwrap();
        let result = act(&mut server.client());
        server.0.shutdown();
        server.0.wait();
        assert!(server.0.failure().is_none(), "{:?}", server.0.failure());
        result
    }

    fn call(&self, settings: &str, lines: &str) -> String {
        self.run(settings, |client| client.call(lines))
    }

    /// Why a server does not start. No file may have changed.
    fn refusal(&self, settings: &str) -> String {
        let before = self.files();
        let error = self.try_start(settings).err().expect("the start should fail");
        assert_eq!(self.files(), before);
        error
    }

    /// The names and contents of all files but the locks.
    fn files(&self) -> Vec<(String, Vec<u8>)> {
        let entries = ["", "appendonlydir"].into_iter().flat_map(|folder| fs::read_dir(self.path(folder))).flatten();
        let paths =
            entries.map(|entry| entry.unwrap().path()).filter(|it| it.is_file() && it.extension().unwrap() != "lock");
        let name = |path: &Path| path.file_name().unwrap().display().to_string();
        let mut files: Vec<_> = paths.map(|path| (name(&path), fs::read(&path).unwrap())).collect();
        files.sort();
        files
    }

    fn names(&self) -> String {
        self.files().into_iter().map(|(name, _)| name).collect::<Vec<_>>().join(" ")
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    fn edit(&self, name: &str, change: impl FnOnce(&mut Vec<u8>)) {
        let mut contents = fs::read(self.path(name)).unwrap();
        change(&mut contents);
        self.write(name, contents);
    }
}

fn log_of(lines: &str) -> Vec<u8> {
    lines.lines().flat_map(|line| encode(&line.split(' ').collect::<Vec<_>>())).collect()
}

fn await_rewrite(client: &mut Client) {
    eventually(|| client.call("info persistence").contains("aof_rewrite_in_progress:0\r\naof_rewrite_scheduled:0"));
    assert_eq!(client.info("aof_last_bgrewrite_status"), "ok");
}

#[test]
fn a_server_in_a_program_keeps_nothing_unless_asked() {
    let replies = Running::new(&[]).client().call("config get save\nsave\nbgsave\nbgrewriteaof\nshutdown save");
    assert_eq!(replies.matches("keeps nothing on disk").count(), 4, "{replies}");
    assert!(replies.starts_with("[save ]"));
    assert_eq!(Config::standalone([""; 0]).unwrap().get("save").unwrap(), "3600 1 300 100 60 10000");

    let folder = Folder::new();
    folder.call("", "set k 1");
    assert_eq!(fs::read_dir(&folder.0).unwrap().count(), 0);
}

#[test]
fn a_shutdown_saves_if_there_are_save_points_or_it_is_told_to() {
    let cases = [("--save 900 1", "", "1"), ("--save 900 1", "nosave", "nil"), ("", "", "nil"), ("", "save now", "1")];
    for (settings, options, value) in cases {
        let folder = Folder::new();
        assert_eq!(folder.call(settings, &format!("set k 1\nshutdown {options}\nset k 2")), "OK; closed; closed");
        assert_eq!(folder.call("", "get k"), value, "{settings}, {options}");
    }
}

#[test]
fn save_answers_once_the_file_is_whole_and_the_pipeline_then_goes_on() {
    let folder = Folder::new();
    folder.run("--dbfilename it's.rdb", |client| {
        assert_eq!(client.call("mset a 1 b 2\ndel absent\nselect 3\nset c 3\nexpire c 1000"), "OK; :0; OK; OK; :1");
        assert_eq!(client.info("rdb_changes_since_last_save"), "4");
        client.send("save\nset d 4");
        client.end_output();
        assert_eq!([client.read(), folder.names(), client.read()], ["OK", "it's.rdb", "OK"]);
    });
    folder.run("--dbfilename it's.rdb", |client| {
        assert_eq!(client.call("mget a b\nselect 3\nmget c d\npersist c"), "[1 2]; OK; [3 nil]; :1");
        assert_eq!([client.info("rdb_last_load_keys_loaded"), client.info("rdb_changes_since_last_save")], ["3", "1"]);
    });
}

#[test]
fn flushall_is_saved_without_waiting_for_a_save_point() {
    let folder = Folder::new();
    folder.call("--save 900 1", "set k 1");
    folder.run("--save 900 1", |client| {
        client.call("flushall");
        client.await_info("rdb_changes_since_last_save", "0");
        assert_eq!(client.call("shutdown nosave"), "closed");
    });
    assert_eq!(folder.call("", "dbsize"), ":0");
}

#[test]
fn a_damaged_snapshot_stops_the_start_and_stays_as_it_is() {
    let folder = Folder::new();
    folder.call("--save 900 1", "set key value");
    for damage in [(|file| _ = file.pop()) as fn(&mut Vec<u8>), |file| file.extend(b"?"), Vec::clear] {
        folder.edit("dump.rdb", damage);
        let refusal = folder.refusal("--save 900 1");
        assert!(refusal.starts_with("cannot load DIR/dump.rdb: ") && refusal.contains("offset"), "{refusal}");
    }
}

#[test]
fn files_have_one_owner_at_a_time_and_need_a_folder() {
    let folder = Folder::new();
    folder.run("--save 900 1 --appendonly yes", |_| {
        assert!(folder.refusal("--save 900 1").starts_with("another running server owns DIR/dump.rdb; "));
        assert!(folder.refusal("--appendonly yes").starts_with("another running server owns DIR/appendonly.aof; "));
        assert_eq!(
            folder.call("", "save"),
            "-ERR another running server owns DIR/dump.rdb".replace("DIR", folder.0.path().to_str().unwrap())
        );
        assert_eq!(folder.call("--save 900 1 --appendonly yes --dbfilename b.rdb --appendfilename b", "save"), "OK");
    });
    assert_eq!(folder.call("--save 900 1 --appendonly yes", "ping"), "PONG");
    let absent = format!("--dir {} --save 900 1", folder.path("absent").display());
    assert!(folder.refusal(&absent).starts_with("cannot write in DIR/absent: "));
}

#[test]
fn every_acknowledged_write_is_in_the_file_under_always_on_each_driver() {
    let folder = Folder::new();
    let dir = folder.0.path().to_str().unwrap();
    everywhere(&["--dir", dir, "--appendonly", "yes", "--appendfsync", "always"], |server| {
        let (mut waiter, mut client) = (server.blocked("blpop queue 0"), server.client());
        let count: usize = client.call("incr n\nrpush queue job").split([':', ';']).nth(1).unwrap().parse().unwrap();
        assert_eq!(waiter.read(), "[queue job]");
        let log = String::from_utf8(fs::read(folder.path(INCREMENT)).unwrap()).unwrap();
        assert_eq!([log.matches("incr").count(), log.matches("LPOP").count()], [count; 2]);
        assert_eq!(client.call("waitaof 1 0 0\nshutdown"), "[:1 :0]; closed");
    });
}

#[test]
fn a_restart_replays_what_happened_and_not_what_would_happen_now() {
    let folder = Folder::new();
    let log = "set gone 1 pxat 1000\nincr gone\nset kept 1 pxat 1000\npersist kept\nincr kept\nrpush big a b c";
    folder.write(INCREMENT, log_of(log));
    folder.write(MANIFEST, "file appendonly.aof.1.incr.aof seq 1 type i\n");
    let settings = "--appendonly yes --maxmemory 1 --requirepass secret";
    assert_eq!(folder.call(settings, "auth secret\ndbsize\nmget gone kept\nllen big"), "OK; :2; [nil 2]; :3");
    assert_eq!(folder.call("--appendonly yes", "setnx gone new"), ":1");
    assert_eq!(folder.call("--appendonly yes", "get gone"), "new");
}

#[test]
fn a_rewrite_replaces_the_old_parts_and_loses_no_write() {
    let folder = Folder::new();
    folder.run("--appendonly yes", |client| {
        client.call("select 2\nincr n\nbgrewriteaof\nincr n");
        await_rewrite(client);
        client.call("incr n");
    });
    assert_eq!(folder.names(), "appendonly.aof.2.base.rdb appendonly.aof.2.incr.aof appendonly.aof.manifest");
    let manifest = "file appendonly.aof.2.base.rdb seq 2 type b\nfile appendonly.aof.2.incr.aof seq 2 type i\n";
    assert_eq!(fs::read_to_string(folder.path(MANIFEST)).unwrap(), manifest);
    folder.run("--appendonly yes --auto-aof-rewrite-min-size 10kb", |client| {
        assert_eq!(client.call("select 2\nget n"), "OK; 3");
        client.call(&["incr n"; 1000].join("\n"));
        eventually(|| client.info("aof_rewrites") != "0");
        await_rewrite(client);
        assert!(client.info("aof_current_size").parse::<usize>().unwrap() <= 30_000);
    });
    assert_eq!(folder.call("--appendonly yes", "select 2\nget n"), "OK; 1003");
}

#[test]
fn switching_the_append_only_file_on_keeps_the_data() {
    let folder = Folder::new();
    folder.call("--save 900 1", "incr n");
    assert_eq!(folder.call("--appendonly yes", "incr n"), ":2");
    // This server loads the snapshot, and its first rewrite replaces the append-only file, even at a shutdown.
    assert_eq!(folder.call("", "incrby n 10\nconfig set appendonly yes\nincr n"), ":11; OK; :12");
    folder.run("--appendonly yes", |client| {
        assert_eq!(client.call("incr n\nconfig set appendonly no"), ":13; OK");
        client.call("incr n");
    });
    assert_eq!(folder.call("--appendonly yes", "get n"), "13");
}

#[test]
fn a_torn_tail_is_dropped_with_its_half_transaction_unless_the_settings_forbid_it() {
    let folder = Folder::new();
    folder.call("--appendonly yes", "incr n");
    let whole = fs::read(folder.path(INCREMENT)).unwrap();
    folder.edit(INCREMENT, |log| log.extend([&log_of("multi\nincr n")[..], b"*2\r\n$4\r\nin"].concat()));
    let refusal = folder.refusal("--appendonly yes --aof-load-truncated no");
    assert!(refusal.contains(&format!("at offset {}, is unfinished", whole.len())), "{refusal}");
    assert_eq!(folder.call("--appendonly yes", "get n"), "1");
    assert_eq!(fs::read(folder.path(INCREMENT)).unwrap(), whole);
}

#[test]
fn damage_to_the_append_only_file_stops_the_start_and_says_where() {
    let two_parts = "file appendonly.aof.1.incr.aof seq 1 type i\nfile second seq 2 type i\n";
    let cases: [(&str, &[u8], &str); 8] = [
        (
            INCREMENT,
            b"*1\r\n$8\r\nflushall\r\nset a b\r\n",
            "incr.aof: a command does not start with `*`, at offset 18",
        ),
        (INCREMENT, &log_of("json.set k . 1"), "`json.set` is not a command of this server, at offset 0"),
        (INCREMENT, &log_of("select 16"), "`select` fails with `ERR DB index is out of range`, at offset 0"),
        (INCREMENT, &log_of("shutdown"), "`shutdown` with these arguments is not a change to the data, at offset 0"),
        (MANIFEST, two_parts.as_bytes(), "incr.aof: it is cut short at offset 0, though later parts follow"),
        (MANIFEST, b"file absent seq 1 type b", "absent: it is missing, though the manifest lists it"),
        (MANIFEST, b"# parts\nfile ../dump.rdb seq 1 type b", "manifest: line 2 names no file in this folder"),
        (MANIFEST, b"", "manifest: it lists no file"),
    ];
    let folder = Folder::new();
    folder.call("--appendonly yes", "ping");
    let manifest = fs::read(folder.path(MANIFEST)).unwrap();
    folder.write("appendonlydir/second.aof", log_of("incr n"));
    for (name, contents, cause) in cases {
        folder.write(INCREMENT, "*2\r\n");
        folder.write(MANIFEST, &manifest);
        folder.write(name, String::from_utf8_lossy(contents).replace("second", "second.aof"));
        let refusal = folder.refusal("--appendonly yes");
        assert!(refusal.starts_with("cannot load DIR/appendonlydir/") && refusal.ends_with(cause), "{refusal}");
    }
    fs::remove_file(folder.path(MANIFEST)).unwrap();
    assert!(folder.refusal("--appendonly yes").ends_with("it is missing, though appendonly.aof.1.base.rdb is there"));
}

#[test]
fn a_command_may_fail_at_a_restart_if_a_script_has_left_writes_out_of_the_file() {
    let folder = Folder::new();
    let rename_unlogged = "eval \"redis.set_repl(redis.REPL_NONE) redis.call('set', 'unlogged', 1)\" 0
        rename unlogged other\nincr n";
    folder.run("--appendonly yes", |client| {
        assert_eq!(client.call(&format!("{rename_unlogged}\ndel other")), "nil; OK; :1; :1");
        client.call("bgrewriteaof");
        await_rewrite(client);
        assert_eq!(client.call(rename_unlogged), "nil; OK; :2");
    });
    assert_eq!(folder.call("--appendonly yes", "mget n other"), "[2 nil]");
}

#[test]
fn the_layouts_that_redis_writes_are_loaded() {
    let folder = Folder::new();
    folder.call("", "set a 1\nsave");
    folder.write("appendonly.aof", [fs::read(folder.path("dump.rdb")).unwrap(), log_of("SELECT 0\nincr a")].concat());
    assert_eq!(folder.call("--appendonly yes", "incr a"), ":3");
    assert_eq!(folder.call("--appendonly yes", "get a"), "3");

    let folder = Folder::new();
    folder.write("appendonlydir/my log.7.base.aof", log_of("SELECT 1\nSET a 1"));
    folder.write("appendonlydir/old.aof", "replaced");
    folder.write(
        "appendonlydir/first.aof",
        [b"#TS:1700000000\r\n", &log_of("SELECT 1\nMULTI\nincr a\nincr a\nEXEC")[..]].concat(),
    );
    folder.write("appendonlydir/second.aof", log_of("SET a zero"));
    folder.write(
        MANIFEST,
        "\u{feff}file \"my log.7.base.aof\" seq 7 type b\r\n\r\nfile old.aof seq 8 type h\r\n\
         seq 9 type i file first.aof startoffset 0 endoffset 80\r\nfile second.aof seq 10 type i",
    );
    for _ in 0..2 {
        assert_eq!(folder.call("--appendonly yes", "get a\nselect 1\nget a"), "zero; OK; 3");
    }
    assert!(!folder.path("appendonlydir/old.aof").exists());
}

#[test]
fn a_replica_s_file_follows_a_full_sync_and_then_the_stream() {
    let (folder, primary) = (Folder::new(), Running::new(&[]));
    let mut writer = primary.client();
    writer.call("set before 1");
    folder.run("--appendonly yes --appendfsync always", |client| {
        client.call(&format!("set own 1\nreplicaof 127.0.0.1 {}", primary.address().port()));
        client.await_info("master_link_status", "up");
        assert_eq!(writer.call("set after 1\nwaitaof 0 1 0"), "OK; [:0 :1]");
    });
    // Redis once logged scripts, and a replica that refuses writes must still run those.
    let increment = folder.names().split(' ').find(|name| name.contains("incr")).unwrap().to_owned();
    folder.edit(&format!("appendonlydir/{increment}"), |log| log.extend(log_of("eval redis.call('incr','after') 0")));
    let silent_primary = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let settings = format!("--appendonly yes --replicaof 127.0.0.1 {}", silent_primary.local_addr().unwrap().port());
    assert_eq!(folder.call(&settings, "mget own before after"), "[nil 1 2]");
}

#[test]
fn a_shutdown_waits_for_a_replica_that_lags_unless_it_is_now() {
    for (command, waits) in [("shutdown", true), ("shutdown now", false)] {
        let primary = Running::new(&["--shutdown-timeout", "1000"]);
        let replica = Running::new(&["--replicaof", "127.0.0.1", &primary.address().port().to_string()]);
        let (mut writer, mut observer, mut reader) = (primary.client(), primary.client(), replica.client());
        assert_eq!(writer.call("incr n\nwait 1 0"), ":1; :1");
        reader.call("client pause 1000000 write");
        assert_eq!(writer.call("incr n"), ":2");
        writer.send(command);
        if waits {
            eventually(|| observer.call("client list").contains("flags=b"));
            reader.call("client unpause");
        }
        assert_eq!([writer.read(), reader.call("get n")], ["closed", if waits { "2" } else { "1" }]);
    }
}

/// Version 0.2.0 wrote this folder. It must never be written again, since every later release has to open it.
#[test]
fn the_append_only_file_of_version_0_2_opens() {
    let folder = Folder::new();
    for entry in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/files/0.2/appendonlydir")).unwrap() {
        let path = entry.unwrap().path();
        folder.write(&format!("appendonlydir/{}", path.file_name().unwrap().display()), fs::read(&path).unwrap());
    }
    folder.run("--appendonly yes", |client| {
        client.converse(
            "mget counter float => [2 1.5]
             pexpiretime session => :4102444800000
             lrange list 0 -1 => [b c]
             smembers set => [7]
             zrange scores 0 -1 withscores => [ann 1 bob 2.5]
             hgetall hash => [field value timed value]
             hpexpiretime hash fields 1 timed => [:4102444800000]
             xrange stream - + => [[1-1 [job one]] [2-1 [job two]]]
             xpending stream workers => [:2 1-1 2-1 [[ann 1] [bob 1]]]
             fcall first 0 => :1
             fcall second 0 => :2
             select 5 => OK
             get elsewhere => there",
        );
    });
}
