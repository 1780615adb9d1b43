//! Greetings, passwords, `CLIENT`, introspection and stopping.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;

use eddyline_kv::{Config, Server};

use crate::support::{Client, Running, encode, everywhere};

#[test]
fn a_pipeline_of_both_syntaxes_is_answered_in_order() {
    everywhere(&[], |server| {
        let mut client = server.client();
        client.send_bytes([b"SET k \"a b\\x21\"\r\n\r\n*0\r\n", &*encode(&["get", "k"]), b"pInG\n"].concat());
        assert_eq!([client.read(), client.read(), client.read()], ["OK", "a b!", "PONG"]);
    });
}

#[test]
fn a_client_may_write_a_long_pipeline_before_it_reads() {
    everywhere(&[], |server| {
        let (mut client, value) = (server.client(), "v".repeat(20_000));
        client.send_bytes(encode(&["echo", &value]).repeat(1000));
        assert!((0..1000).all(|_| client.read() == value));
    });
}

#[test]
fn commands_sent_before_a_half_close_are_answered() {
    everywhere(&[], |server| {
        let mut client = server.client();
        client.send_bytes("incr n\r\nincr n\r\n*2\r\n$4\r\nincr");
        client.end_output();
        assert_eq!([client.read(), client.read(), client.read()], [":1", ":2", "closed"]);
    });
}

#[test]
fn unknown_commands_and_wrong_arities_keep_the_connection() {
    let server = Running::new(&[]);
    let mut client = server.client();
    assert_eq!(client.call("vadd s *"), "-ERR unknown command 'vadd', with args beginning with: 's' '*' ");
    assert_eq!(client.call("client import-source on"), "-ERR unknown subcommand 'import-source'. Try CLIENT HELP.");
    assert_eq!(client.call("config get"), "-ERR wrong number of arguments for 'config|get' command");
    assert_eq!(client.call_words(&["a\r\n+OK"]), "-ERR unknown command 'a  +OK', with args beginning with: ");
    assert_eq!(client.call("ping"), "PONG");
}

#[test]
fn a_protocol_error_follows_earlier_replies_and_closes_only_its_connection() {
    everywhere(&[], |server| {
        let (mut client, mut other) = (server.client(), server.client());
        client.send("incr n\r\n*1\r\nfoo\r\nincr n");
        let error = "-ERR Protocol error: expected '$', got 'f'";
        assert_eq!([client.read(), client.read(), client.read()], [":1", error, "closed"]);
        assert_eq!(other.call("get n"), "1");
    });
}

#[test]
fn the_body_of_an_http_request_is_not_run() {
    everywhere(&[], |server| {
        let mut client = server.client();
        client.send("POST / HTTP/1.1\r\nHost: localhost\r\n\r\nset k v");
        while client.read() != "closed" {}
        assert_eq!(server.client().call("get k"), "nil");
    });
}

#[test]
fn hello_switches_the_protocol_within_a_pipeline_and_reset_switches_it_back() {
    everywhere(&[], |server| {
        let hello = "{server=redis version=7.2.0 proto=:3 id=:1 mode=standalone role=master modules=[]}";
        let replies = server.client().call("hset h f v\nhello 3\nhgetall h\nreset\nhgetall h\nhello 4");
        assert_eq!(replies, format!(":1; {hello}; {{f=v}}; RESET; [f v]; -NOPROTO unsupported protocol version"));
    });
}

#[test]
fn nothing_runs_before_the_right_password() {
    everywhere(&["--requirepass", "secret"], |server| {
        let mut client = server.client();
        assert_eq!(client.call("get k"), "-NOAUTH Authentication required.");
        for attempt in ["auth secre", "auth admin secret", "hello 3 auth default wrong"] {
            assert!(client.call(attempt).starts_with("-WRONGPASS"));
        }
        assert!(client.call("hello 3").starts_with("-NOAUTH"));
        assert_eq!(client.call("auth secret\nget k\nreset\nping"), "OK; nil; RESET; -NOAUTH Authentication required.");
    });
}

#[test]
fn large_commands_need_the_password_which_may_be_in_the_same_packet() {
    everywhere(&["--requirepass", "secret"], |server| {
        let mut stranger = server.client();
        assert_eq!(
            stranger.call("*2\r\n$3\r\nget\r\n$20000").split("; ").next(),
            Some("-ERR Protocol error: invalid bulk length")
        );
        let mut client = server.client();
        client.send_bytes([encode(&["auth", "secret"]), encode(&["append", "k", &"v".repeat(20_000)])].concat());
        assert_eq!([client.read(), client.read()], ["OK", ":20000"]);
    });
}

#[test]
fn databases_are_separate_until_swapped() {
    let server = Running::new(&[]);
    let replies = server.client().call("set k 0\nselect 15\nget k\nswapdb 0 15\nget k\nflushdb\nget k\nselect 16");
    assert_eq!(replies, "OK; OK; nil; OK; 0; OK; nil; -ERR DB index is out of range");
}

#[test]
fn client_reply_withholds_replies_but_runs_the_commands() {
    everywhere(&[], |server| {
        let mut client = server.client();
        client.send("client reply skip\nincr n\nincr n\nclient reply off\nincr n\nnonsense\nclient reply on\nget n");
        assert_eq!([client.read(), client.read(), client.read()], [":2", "OK", "3"]);
    });
}

#[test]
fn clients_can_be_named_listed_and_killed() {
    everywhere(&[], |server| {
        let (mut victim, mut operator) = (server.client(), server.client());
        assert_eq!(victim.call("client setname worker\nclient setinfo lib-name x\nclient getname"), "OK; OK; worker");
        assert!(victim.call("client setname 'a b'").starts_with("-ERR Client names cannot"));
        let id = victim.call("client id").split_off(1);
        let line = operator.call(&format!("client list id {id}"));
        assert!(line.contains(" name=worker ") && line.ends_with(" lib-name=x lib-ver=\n"), "{line}");
        assert_eq!(operator.call(&format!("client kill id {id}")), ":1");
        assert_eq!(victim.read(), "closed");
    });
}

#[test]
fn a_write_pause_holds_writers_in_order_and_lets_readers_through() {
    everywhere(&[], |server| {
        let mut operator = server.client();
        assert_eq!(operator.call("client pause 600000 write"), "OK");
        let mut writer = server.blocked("incr n\nget n");
        assert_eq!(operator.call("get n\nclient unpause"), "nil; OK");
        assert_eq!([writer.read(), writer.read()], [":1", "1"]);
    });
}

#[test]
fn a_write_pause_holds_only_the_scripts_that_may_write() {
    let server = Running::new(&[]);
    let (mut client, reader) = (server.client(), r##""#!lua flags=no-writes\nreturn 1""##);
    let sha = client.call(&format!("script load {reader}"));
    let replies = client.call(&format!("client pause 600000 write\neval {reader} 0\nmulti\nevalsha {sha} 0\nexec"));
    assert_eq!(replies, "OK; :1; OK; QUEUED; [:1]");
    let mut writer = server.blocked("eval 'return 2' 0");
    client.call("client unpause");
    assert_eq!(writer.read(), ":2");
}

#[test]
fn the_slow_log_keeps_the_latest_commands_without_their_passwords() {
    let server = Running::new(&["--slowlog-log-slower-than", "0", "--slowlog-max-len", "3"]);
    let mut client = server.client();
    client.call("ping\nget k\nauth default hunter2\nconfig set requirepass hunter2");
    let log = client.call("slowlog get");
    assert!(log.contains("[get k]") && log.contains("[config set requirepass (redacted)]"), "{log}");
    assert!(!log.contains("ping") && !log.contains("hunter2"), "{log}");
}

#[test]
fn command_finds_the_keys() {
    let server = Running::new(&[]);
    let mut client = server.client();
    let keys = client.call("command getkeys mset a 1 b 2\ncommand getkeys zunionstore d 2 a b weights 1 2");
    assert_eq!(keys, "[a b]; [d a b]");
    assert_eq!(client.call("command getkeys eval s 9 a"), "-ERR Invalid arguments specified for command");
}

#[test]
fn info_counts_calls_and_errors() {
    let server = Running::new(&[]);
    let mut client = server.client();
    client.call("set k v\nincr k\nincr");
    assert_eq!(client.info("redis_version"), "7.2.0");
    assert_eq!(client.info("db0"), "keys=1,expires=0,avg_ttl=0");
    assert_eq!(client.info("errorstat_ERR"), "count=2");
    let incr = client.info("cmdstat_incr");
    assert!(incr.starts_with("calls=1,") && incr.ends_with("rejected_calls=1,failed_calls=1"), "{incr}");
}

#[test]
fn shutdown_closes_every_client_and_stops_the_server() {
    everywhere(&[], |server| {
        let (mut waiting, mut operator) = (server.blocked("blpop k 0"), server.client());
        assert!(operator.call("shutdown save").contains("keeps nothing on disk"));
        assert_eq!([operator.call("shutdown"), waiting.read()], ["closed", "closed"]);
        drop((waiting, operator));
        server.0.wait();
    });
}

#[test]
fn a_unix_socket_is_served_with_the_mode_that_was_asked_for() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("kv.sock");
    let config = Config::from_args(["--port", "0", "--unixsocket", path.to_str().unwrap(), "--unixsocketperm", "770"]);
    let _server = Running(Server::new(config.unwrap()).start().unwrap());
    assert_eq!(Client::new(UnixStream::connect(&path).unwrap()).call("ping"), "PONG");
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o770);
}
