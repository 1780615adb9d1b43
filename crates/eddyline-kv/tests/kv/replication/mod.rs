//! Primaries and replicas: between two of our servers here, and against a scripted peer in the submodules.

mod scripted_primary;
mod scripted_replica;
mod with_files;

use eddyline_kv::{Config, Server};

use crate::support::{Client, Running, eventually, everywhere};

/// Makes `replica` follow `primary`, and waits until the stream flows.
fn follow(replica: &Running, primary: &Running) -> Client {
    let mut client = replica.client();
    assert_eq!(client.call(&format!("replicaof 127.0.0.1 {}", primary.address().port())), "OK");
    client.await_info("master_link_status", "up");
    client
}

/// Waits until `replica` has all that `primary` has.
fn catch_up(replica: &mut Client, primary: &mut Client) {
    let place = |client: &mut Client| (client.info("master_replid"), client.info("master_repl_offset"));
    eventually(|| place(replica) == place(primary));
}

/// How many full syncs and partial resyncs a server has served.
fn syncs(primary: &mut Client) -> [String; 2] {
    ["sync_full", "sync_partial_ok"].map(|field| primary.info(field))
}

fn copies_data_and_then_writes(primary: &Running, replica: &Running) {
    let (mut writer, large) = (primary.client(), "v".repeat(3 << 20));
    let library = "#!lua name=lib\nredis.register_function{function_name='one', callback=function() return 1 end, \
        flags={'no-writes'}}";
    assert_eq!(writer.call_words(&["function", "load", library]), "lib");
    writer.call_words(&["set", "large", &large]);
    writer.call("select 3\nrpush list a b\nset timed v pxat 9000000000000");
    replica.client().call("set own 1");

    let mut reader = follow(replica, primary);
    let mut subscriber = replica.client();
    subscriber.call("subscribe news");
    writer.call_words(&["set", "later", &large]);
    assert_eq!(writer.call("sadd set x\nspop set\nlpop list\npublish news hello\nwait 1 0"), ":1; x; a; :0; :1");
    assert_eq!(subscriber.read(), "[message news hello]");
    reader.converse(
        "exists own => :0
         strlen large => :3145728
         fcall one 0 => :1
         select 3 => OK
         strlen later => :3145728
         lrange list 0 -1 => [b]
         exists set => :0
         pexpiretime timed => :9000000000000",
    );
    assert!(reader.call("role").starts_with(&format!("[slave 127.0.0.1 :{} connected :", primary.address().port())));
    assert!(writer.info("slave0").starts_with(&format!("ip=127.0.0.1,port={},state=online", replica.address().port())));
    assert!(reader.call("hello").contains("role replica"));
}

#[test]
fn a_replica_gets_the_data_and_then_each_write() {
    everywhere(&[], |primary| copies_data_and_then_writes(primary, &Running::new(&[])));
    everywhere(&[], |replica| copies_data_and_then_writes(&Running::new(&[]), replica));
}

#[test]
fn a_replica_refuses_writes_however_they_come() {
    const READ_ONLY: &str = "READONLY You can't write against a read only replica.";
    let (primary, replica) = (Running::new(&[]), Running::new(&[]));
    let (mut waiter, mut early) = (replica.blocked("blpop list 0"), replica.client());
    early.call("multi\nset k v");
    let mut client = follow(&replica, &primary);
    assert!(waiter.read().starts_with("-UNBLOCKED") && waiter.read() == "closed");
    assert_eq!(early.call("exec"), format!("-EXECABORT Transaction discarded because of: {READ_ONLY}"));
    for command in
        ["set k v", "flushall", "eval \"return redis.call('set', 'k', 'v')\" 0", "eval \"#!lua\\nreturn 1\" 0"]
    {
        assert!(client.call(command).starts_with(&format!("-{READ_ONLY}")), "{command}");
    }
    assert_eq!(client.call("eval \"return redis.call('exists', 'k')\" 0"), ":0");
    assert!(client.call("wait 0 0").starts_with("-ERR WAIT cannot be used with replica"));
    assert_eq!(client.call("config set replica-read-only no\nset k v\nreplicaof no one"), "OK; OK; OK");
    let demotion = format!("multi\nconfig set replica-read-only yes\nreplicaof 127.0.0.1 {}", primary.address().port());
    assert!(client.call(&format!("{demotion}\nset k w\nexec")).ends_with(&format!("[OK OK -{READ_ONLY}]")));
}

#[test]
fn a_replica_that_comes_back_gets_only_what_it_missed_if_the_backlog_has_that() {
    let (primary, replica) = (Running::new(&["--repl-backlog-size", "16kb"]), Running::new(&[]));
    let (mut writer, mut reader) = (primary.client(), follow(&replica, &primary));
    assert_eq!(writer.call("select 5\nincr n\nwait 1 0"), "OK; :1; :1");
    assert_eq!(writer.call("multi\nclient kill type replica\nincr n\nexec"), "OK; QUEUED; QUEUED; [:1 :2]");
    catch_up(&mut reader, &mut writer);
    assert_eq!(reader.call("client kill type master\nselect 5\nget n"), ":1; OK; 2");
    assert_eq!(writer.call("incr n\nwait 1 0"), ":3; :1");
    eventually(|| writer.info("connected_slaves") == "1");
    assert_eq!((reader.call("get n"), syncs(&mut writer)), ("3".to_owned(), ["1", "2"].map(String::from)));

    writer.call("multi\nclient kill type replica\nincr n");
    writer.call_words(&["set", "filler", &"f".repeat(200_000)]);
    assert_eq!(writer.call("exec\nwait 1 0"), "[:1 :4 OK]; :1");
    assert_eq!((reader.call("get n"), syncs(&mut writer)), ("4".to_owned(), ["2", "2"].map(String::from)));
}

#[test]
fn after_a_promotion_only_a_server_that_went_its_own_way_needs_a_full_sync() {
    // A ping after the promotion would be enough to put the others ahead.
    let [old, new, other] = [(); 3].map(|()| Running::new(&["--repl-ping-replica-period", "1000000"]));
    let (mut at_old, mut at_new, mut at_other) = (old.client(), follow(&new, &old), follow(&other, &old));
    assert_eq!(at_old.call("incr n"), ":1");
    catch_up(&mut at_new, &mut at_old);
    assert_eq!(at_new.call("replicaof no one\nincr n"), "OK; :2");
    follow(&other, &new);
    assert_eq!(at_old.call("set lost 1"), "OK");
    follow(&old, &new);
    assert_eq!(at_new.call("incr n\nwait 2 0"), ":3; :2");
    assert_eq!([at_old.call("mget n lost"), at_other.call("mget n lost")], ["[3 nil]", "[3 nil]"]);
    assert_eq!(syncs(&mut at_new), ["1", "1"]);
}

#[test]
fn a_replica_passes_the_stream_on_from_the_database_that_it_has_selected() {
    let [first, second, third] = [(); 3].map(|()| Running::new(&[]));
    let (mut writer, mut middle) = (first.client(), follow(&second, &first));
    assert_eq!(writer.call("select 7\nincr n\nwait 1 0"), "OK; :1; :1");
    let mut last = follow(&third, &second);
    writer.call("incr n");
    catch_up(&mut last, &mut writer);
    assert_eq!(last.call("select 7\nget n"), "OK; 2");
    assert_eq!(middle.call("replicaof no one\nselect 7\nincr n\nwait 1 0"), "OK; OK; :3; :1");
    assert_eq!((last.call("get n"), syncs(&mut middle)), ("3".to_owned(), ["1", "1"].map(String::from)));
}

#[test]
fn writes_need_as_many_replicas_as_the_settings_ask_for() {
    const REFUSAL: &str = "-NOREPLICAS Not enough good replicas to write.";
    let (primary, replica) = (Running::new(&["--min-replicas-to-write", "1"]), Running::new(&[]));
    let mut writer = primary.client();
    assert_eq!(writer.call("config set min-replicas-max-lag 1000\nset k v\nget k"), format!("OK; {REFUSAL}; nil"));
    assert!(writer.call("eval \"redis.call('set', 'k', 'v')\" 0").starts_with(REFUSAL));
    let mut reader = follow(&replica, &primary);
    writer.await_info("min_slaves_good_slaves", "1");
    assert_eq!(writer.call("set k v"), "OK");
    reader.call("replicaof no one");
    writer.await_info("min_slaves_good_slaves", "0");
    assert_eq!(writer.call("set k w"), REFUSAL);
}

#[test]
fn a_replica_logs_in_and_says_why_it_cannot() {
    let (primary, replica) = (Running::new(&["--requirepass", "secret"]), Running::new(&[]));
    let (mut writer, mut reader) = (primary.client(), replica.client());
    writer.call("auth secret\nacl setuser copier on >word +psync +replconf\nset k v");
    reader.call(&format!("config set replica-serve-stale-data no\nreplicaof 127.0.0.1 {}", primary.address().port()));
    eventually(|| reader.info("master_link_down_reason").contains("NOAUTH"));
    for command in ["get k", "ping", "eval \"return 1\" 0"] {
        assert!(reader.call(command).starts_with("-MASTERDOWN"), "{command}");
    }
    assert!(replica.client().call("psync ? -1").starts_with("-NOMASTERLINK"));
    // The rules for the replica's own clients do not hold its primary back.
    reader.call("config set masteruser copier masterauth word");
    reader.await_info("master_link_status", "up");
    reader.call("acl setuser default -set");
    assert_eq!([writer.call("set k w\nwait 1 0"), reader.call("get k")], ["OK; :1", "w"]);
}

#[test]
fn the_link_can_use_tls_with_certificates_on_both_sides() {
    let directory = tempfile::tempdir().unwrap();
    let [cert, key] = ["cert.pem", "key.pem"].map(|name| directory.path().join(name).to_str().unwrap().to_owned());
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    std::fs::write(&cert, made.cert.pem()).unwrap();
    std::fs::write(&key, made.signing_key.serialize_pem()).unwrap();
    let files = ["--tls-cert-file", &cert, "--tls-key-file", &key, "--tls-ca-cert-file", &cert];
    let [primary, replica] = [(); 2].map(|()| {
        let config = Config::from_args([&files[..], &["--tls-replication", "yes"]].concat()).unwrap();
        Running(Server::new(config).bind("127.0.0.1:0").bind_tls("127.0.0.1:0").start().unwrap())
    });
    let tls_port = |server: &Running| server.0.addresses()[1].as_ip().unwrap().port();
    let (mut writer, mut reader) = (primary.client(), replica.client());
    reader.call(&format!("replicaof 127.0.0.1 {}", tls_port(&primary)));
    assert_eq!([writer.call("set k v\nwait 1 0"), reader.call("get k")], ["OK; :1", "v"]);
    assert!(writer.info("slave0").contains(&format!("port={},", tls_port(&replica))));
}

#[test]
fn the_transaction_with_which_sentinel_changes_a_role_reaches_the_settings_file() {
    let (primary, file) = (Running::new(&[]), tempfile::NamedTempFile::new().unwrap());
    let (path, port) = (file.path().to_str().unwrap(), primary.address().port());
    let replica = Running::new(&[path]);
    let (mut sentinel, mut application) = (replica.client(), replica.client());
    application.call("ping");
    let mut change = |role: &str| {
        sentinel.call(&format!("multi\nslaveof {role}\nconfig rewrite\nclient kill type normal"));
        (sentinel.call("exec"), std::fs::read_to_string(path).unwrap())
    };
    let (reply, text) = change(&format!("127.0.0.1 {port}"));
    assert_eq!((&*reply, &*application.read()), ("[OK OK :1]", "closed"));
    assert!(text.ends_with(&format!("\nreplicaof 127.0.0.1 {port}\n")), "{text}");
    let restarted = Running::new(&[path]);
    restarted.client().await_info("master_link_status", "up");
    assert!(!change("no one").1.contains("replicaof"));
}

#[test]
fn a_paused_primary_s_offset_stands_still_though_keys_expire() {
    let (primary, replica) = (Running::new(&[]), Running::new(&[]));
    let (mut writer, mut reader) = (primary.client(), follow(&replica, &primary));
    writer.call("multi\nset k v px 1\nclient pause 1000000 write\nexec");
    let offset = writer.info("master_repl_offset");
    eventually(|| writer.call("get k") == "nil");
    assert_eq!([writer.call("dbsize"), writer.info("master_repl_offset")], [":1", &offset]);
    reader.await_info("master_repl_offset", &offset);
    writer.call("client unpause");
    eventually(|| reader.call("dbsize") == ":0");
}

#[test]
fn a_malformed_address_is_refused() {
    Running::new(&[]).client().converse(
        "replicaof 127.0.0.1 70000 => -ERR Invalid master port
         replicaof \"a\\r\\nrole:master\" 1 => -ERR Invalid master host
         replconf ip-address a,port=1 => -ERR REPLCONF ip-address is not a host
         role => [master :0 []]",
    );
    assert!(Config::from_args(["--replicaof", "10.0.0.1:6379"]).unwrap_err().to_string().contains("a space between"));
}
