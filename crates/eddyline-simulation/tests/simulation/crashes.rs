//! The cache crashes before every step that it takes on its disk, while it appends, syncs, rewrites, saves, starts and
//! stops. From what each crash leaves, a server must start with a prefix of the history that has every durable write.
//!
//! One run of a server, a *life*, gives all its crashes: the disk is copied at each step. The next life starts from one
//! of those copies, so a kill can be followed by a power cut.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::panic::catch_unwind;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use eddyline::net::ServerHandle;
use eddyline::testing::{Faults, for_each_seed, simulate};
use eddyline::time::{self, sleep};
use eddyline::{Client, Connection, Pipeline, spawn};
use eddyline_kv::resp::{ClientCodec, Replies, Value};
use eddyline_kv::{Config, Server};

use crate::memory::take_turn;
use crate::memory_disk::{Contents, MemoryDisk, Step, Verdict};
use crate::run::{ADDRESS, below, dawdle, one_in, one_of};

/// The settings, and so what a client may take to be durable.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Mode {
    /// Whatever any reply has shown.
    Always,
    /// What `WAITAOF` has confirmed.
    EverySecond,
    /// The same, and `appendonly` is off until a client switches it on.
    SwitchedOn,
    /// What a clean shutdown has found.
    NeverSynced,
    /// What `SAVE` has confirmed.
    Snapshots,
}

/// A fault that the checks must catch.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Planted {
    Nothing,
    /// A step is left out for the paths that contain this text.
    LeavesOut(Step, &'static str),
    /// The disk does not report that a sync has failed.
    HidesFailedSyncs,
    RepliesBeforeTheSync,
}

/// What the clients and the disk have seen in one life.
#[derive(Default)]
struct Record {
    /// The entries of the history whose places are known, which count from 1.
    entries: BTreeMap<usize, String>,
    /// How long a history must survive.
    durable_len: usize,
    /// The disk before each step, and `durable_len` at that time.
    crashes: Vec<(Contents, usize)>,
    trouble: Option<Trouble>,
    next_entry: usize,
}

#[derive(Clone, Copy)]
enum Trouble {
    Full,
    /// One step in so many fails.
    Failing(usize),
}

#[derive(Clone)]
struct Life {
    mode: Mode,
    planted: Planted,
    record: Arc<Mutex<Record>>,
}

impl Life {
    fn with<T>(&self, act: impl FnOnce(&mut Record) -> T) -> T {
        act(&mut self.record.lock().unwrap())
    }

    fn confirm(&self, len: usize) {
        self.with(|record| record.durable_len = record.durable_len.max(len));
    }

    async fn start(&self, disk: MemoryDisk, is_first: bool) -> ServerHandle {
        let (is_on, policy) = match self.mode {
            Mode::Always if self.planted != Planted::RepliesBeforeTheSync => (true, "always"),
            Mode::Always | Mode::EverySecond => (true, "everysec"),
            Mode::SwitchedOn => (!is_first, one_of(["always", "everysec"])),
            Mode::NeverSynced => (true, "no"),
            Mode::Snapshots => (false, "no"),
        };
        let settings = [
            ["--dir", "/"],
            ["--appendonly", if is_on { "yes" } else { "no" }],
            ["--appendfsync", policy],
            ["--save", if self.mode == Mode::Snapshots { "1 3" } else { "" }],
            ["--auto-aof-rewrite-min-size", one_of(["1000", "1mb"])],
            ["--io-threads", one_of(["1", "2"])],
        ];
        let server = Server::new(Config::from_args(settings.as_flattened()).unwrap()).disk(disk).bind(ADDRESS);
        server.listen().await.unwrap_or_else(|error| panic!("the server does not start: {error}"))
    }

    fn judge(&self, step: Step, path: &Path, disk: &MemoryDisk) -> Verdict {
        let trouble = self.with(|record| {
            record.crashes.push((disk.contents(), record.durable_len));
            record.trouble
        });
        match (self.planted, trouble) {
            (Planted::LeavesOut(left_out, name), _) if left_out == step && path.to_str().unwrap().contains(name) => {
                Verdict::Pretended
            }
            (Planted::HidesFailedSyncs, Some(Trouble::Failing(_))) if step == Step::Sync => Verdict::Pretended,
            (_, Some(Trouble::Full)) if matches!(step, Step::Write | Step::Create) => {
                Verdict::Fails(ErrorKind::StorageFull)
            }
            (_, Some(Trouble::Failing(odds))) if one_in(odds) => Verdict::Fails(ErrorKind::Other),
            _ => Verdict::Done,
        }
    }

    /// Checks the data of the server that has just started, and returns the length of its history.
    async fn audit(&self, durable_len: usize) -> usize {
        let replies =
            call(&mut None, "lrange history 0 -1;get count;select 1;get text").await.expect("the server answers");
        let [Value::Array(history), count, _, text] = &replies[..] else { panic!("{replies:?}") };
        let history: Vec<_> = history.iter().map(string).collect();
        assert!(history.len() >= durable_len, "durable writes were lost: {} of {durable_len} are left", history.len());
        let is_whole = string(count).parse().unwrap_or(0) == history.len() && string(text) == history.concat();
        assert!(is_whole, "a transaction was applied in part, or twice");
        let is_prefix =
            self.with(|record| record.entries.range(..=history.len()).all(|(at, it)| history[at - 1] == *it));
        assert!(is_prefix, "this is no prefix of the history: {history:?}");
        history.len()
    }

    /// Adds an entry to the history, in a transaction over two databases. Returns its place, if that was acknowledged.
    async fn write(&self, connection: &mut Option<Connection<Replies>>) -> Option<usize> {
        let entry = self.with(|record| {
            record.next_entry += 1;
            format!("<{}>", record.next_entry)
        });
        let lines = format!("multi;rpush history {entry};select 1;append text {entry};select 0;incr count;exec");
        let Value::Array(replies) = call(connection, &lines).await?.pop()? else { return None };
        let Value::Integer(place) = replies[0] else { panic!("{replies:?}") };
        assert!(self.with(|record| record.entries.insert(place as usize, entry)).is_none(), "a place was given twice");
        self.confirm(if self.mode == Mode::Always { place as usize } else { 0 });
        Some(place as usize)
    }

    async fn client(self) {
        let (mut connection, mut written) = (None, 0);
        for _ in 0..8 {
            dawdle().await;
            let line = match (below(8), self.mode) {
                (0, Mode::Snapshots) => "bgsave",
                (0, _) => "bgrewriteaof",
                (1, Mode::SwitchedOn) => "config set appendonly yes",
                (1, Mode::NeverSynced) => "bgsave",
                (1 | 2, Mode::Always) => "llen history",
                (2, Mode::Snapshots) => "save",
                (2, Mode::EverySecond | Mode::SwitchedOn) if connection.is_some() => "waitaof 1 0 1500",
                _ => {
                    written = self.write(&mut connection).await.unwrap_or(written);
                    continue;
                }
            };
            match (line, call(&mut connection, line).await.as_deref()) {
                ("llen history", Some([Value::Integer(len)])) => self.confirm(*len as usize),
                ("save", Some([Value::Simple(_)])) => self.confirm(written),
                (_, Some([Value::Array(counts)])) if counts[0] == Value::Integer(1) => self.confirm(written),
                _ => {}
            }
        }
    }

    /// Lets the disk misbehave for a while. Afterwards the server must take writes again by itself.
    async fn cause_trouble(self) {
        sleep(Duration::from_millis(below(40) as u64)).await;
        self.with(|record| record.trouble = Some(one_of([Trouble::Full, Trouble::Failing(2), Trouble::Failing(8)])));
        sleep(Duration::from_millis(one_of([10, 50, 1200]))).await;
        self.with(|record| record.trouble = None);
        let deadline = time::now() + Duration::from_secs(12);
        while self.write(&mut None).await.is_none() {
            assert!(time::now() < deadline, "the server does not recover");
            sleep(Duration::from_secs(1)).await;
        }
    }

    /// Runs a server from its start to a clean shutdown.
    async fn live(&self, contents: Contents, is_first: bool) {
        let judge = self.clone();
        let disk = MemoryDisk::new(contents, move |step, path, disk| judge.judge(step, path, disk));
        let server = self.start(disk.clone(), is_first).await;
        let len = self.audit(self.with(|record| record.durable_len)).await;
        self.with(|record| record.entries.retain(|place, _| *place <= len));
        self.confirm(if self.mode == Mode::Always { len } else { 0 });
        let mut tasks = vec![spawn(self.clone().client()), spawn(self.clone().client())];
        tasks.extend(one_in(2).then(|| spawn(self.clone().cause_trouble())));
        for task in tasks {
            task.await.unwrap_or_else(|panic| panic!("{panic}"));
        }
        if self.mode == Mode::SwitchedOn {
            call(&mut None, "config set appendonly yes").await.expect("the server answers");
        }
        // This client's writes meet the shutdown.
        let last_client = spawn(self.clone().client());
        dawdle().await;
        server.shutdown();
        server.stopped().await;
        last_client.await.unwrap_or_else(|panic| panic!("{panic}"));
        // A sync that failed during the trouble may be found out only now.
        if server.failure().is_none() {
            self.confirm(self.with(|record| record.entries.keys().last().copied().unwrap_or(0)));
        }
        self.with(|record| record.crashes.push((disk.contents(), record.durable_len)));
    }
}

/// Sends commands that are separated by semicolons, on a new connection if there is none. `None` if that fails.
async fn call(connection: &mut Option<Connection<Replies>>, lines: &str) -> Option<Vec<Value<'static>>> {
    let mut open = match connection.take() {
        Some(open) => open,
        None => Client::new().open(ADDRESS, Pipeline::new().then(ClientCodec::new())).await.ok()?,
    };
    for line in lines.split(';') {
        open.write(Value::command(line.split(' ')).into_owned()).await.ok()?;
    }
    let mut replies = Vec::new();
    for _ in lines.split(';') {
        let reply =
            time::timeout(Duration::from_secs(9), open.read()).await.expect("a client was neither answered nor closed");
        replies.push(reply.ok()??);
    }
    // The server may be about to close a connection that it has sent an error.
    *connection = (!replies.iter().any(|reply| matches!(reply, Value::Error(_)))).then_some(open);
    Some(replies)
}

fn string(value: &Value<'_>) -> String {
    match value {
        Value::Bulk(bytes) => String::from_utf8_lossy(bytes).into_owned(),
        Value::Null => String::new(),
        _ => panic!("{value:?} is not a string"),
    }
}

/// Returns how many crashes were checked.
fn check(seed: u64, mode: Mode, planted: Planted) -> usize {
    let _turn = take_turn();
    simulate(seed, Faults::none(), async move |_| {
        let (life, mut contents, mut count) = (Life { mode, planted, record: Arc::default() }, Contents::default(), 0);
        for number in 0..2 {
            life.live(contents, number == 0).await;
            let mut crashes = life.with(|record| std::mem::take(&mut record.crashes));
            for (contents, durable_len) in &crashes {
                let disk = MemoryDisk::new(contents.clone().after_power_cut(below), |_, _, _| Verdict::Done);
                let server = life.start(disk, false).await;
                life.audit(*durable_len).await;
                server.shutdown();
                server.stopped().await;
            }
            count += crashes.len();
            let (crashed, durable_len) = crashes.swap_remove(below(crashes.len()));
            life.with(|record| record.durable_len = durable_len);
            contents = if one_in(3) { crashed.after_power_cut(below) } else { crashed.after_kill() };
        }
        count
    })
}

#[test]
fn every_crash_leaves_a_prefix_of_the_history_with_every_durable_write() {
    let modes = [Mode::Always, Mode::EverySecond, Mode::SwitchedOn, Mode::Always, Mode::NeverSynced, Mode::Snapshots];
    for_each_seed(0..12, |seed| assert!(check(seed, modes[seed as usize % modes.len()], Planted::Nothing) > 10));
}

#[track_caller]
fn assert_caught(mode: Mode, planted: Planted, complaint: &str) {
    let failure =
        |seed| catch_unwind(|| check(seed, mode, planted)).err().map(|panic| *panic.downcast::<String>().unwrap());
    let is_caught = (0..40).any(|seed| failure(seed).is_some_and(|message| message.contains(complaint)));
    assert!(is_caught, "no seed said `{complaint}`");
}

#[test]
fn a_reply_before_the_sync_is_caught() {
    assert_caught(Mode::Always, Planted::RepliesBeforeTheSync, "durable writes were lost");
}

#[test]
fn an_increment_that_is_not_synced_is_caught() {
    assert_caught(Mode::EverySecond, Planted::LeavesOut(Step::Sync, ".incr."), "durable writes were lost");
}

#[test]
fn a_failed_sync_that_goes_unnoticed_is_caught() {
    assert_caught(Mode::Always, Planted::HidesFailedSyncs, "durable writes were lost");
}

#[test]
fn a_manifest_that_is_renamed_before_it_is_synced_is_caught() {
    assert_caught(Mode::Always, Planted::LeavesOut(Step::Sync, ".manifest"), "does not start");
}

#[test]
fn a_snapshot_that_is_renamed_before_it_is_synced_is_caught() {
    assert_caught(Mode::Snapshots, Planted::LeavesOut(Step::Sync, "dump.rdb"), "does not start");
}

#[test]
fn a_rename_that_is_not_synced_is_caught() {
    assert_caught(Mode::Snapshots, Planted::LeavesOut(Step::SyncFolder, ""), "durable writes were lost");
}
