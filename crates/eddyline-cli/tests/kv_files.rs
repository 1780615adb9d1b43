//! `eddyline kv` keeps its data as redis-server does: by default, at a signal, and when the disk fills.

#[path = "../../eddyline/tests/suite/support.rs"]
#[allow(dead_code, unused_macros, reason = "it is shared with the core's suite")]
mod support;

use std::fs;
use std::io::Write;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use self::support::*;

fn program(folder: &TempDir, settings: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_eddyline"));
    command
        .current_dir(folder)
        .args(["kv", "--port", "0", "--unixsocket", "socket", "--loglevel", "nothing"])
        .args(settings);
    command
}

fn start(folder: &TempDir, settings: &[&str]) -> Process {
    let server = Process::spawn(&mut program(folder, settings));
    wait_until(|| UnixStream::connect(folder.path().join("socket")).is_ok());
    assert_eq!(call(folder, "ping"), "+PONG");
    server
}

fn call(folder: &TempDir, command: &str) -> String {
    let mut socket = UnixStream::connect(folder.path().join("socket")).unwrap();
    socket.write_all(format!("{command}\r\n").as_bytes()).unwrap();
    socket.shutdown(Shutdown::Write).unwrap();
    String::from_utf8(read_all(&mut socket)).unwrap().trim_end().to_owned()
}

fn send(server: &Process, signal: Signal) {
    kill_process(Pid::from_child(server), signal).unwrap();
}

#[test]
fn it_saves_in_its_working_directory_at_a_signal_unless_told_not_to() {
    let folder = TempDir::new().unwrap();
    let cases: [(&[&str], _, _); 5] = [
        (&[], Signal::TERM, ":1"),
        (&["--shutdown-on-sigterm", "nosave"], Signal::INT, ":2"),
        (&["--shutdown-on-sigterm", "nosave"], Signal::TERM, ":3"),
        (&["--save", ""], Signal::TERM, ":3"),
        (&[], Signal::TERM, ":3"),
    ];
    for (settings, signal, count) in cases {
        let mut server = start(&folder, settings);
        assert_eq!(call(&folder, "incr n"), count, "{settings:?}");
        send(&server, signal);
        assert!(server.wait().unwrap().success());
    }
}

#[test]
fn a_second_server_is_refused_the_files_until_the_first_has_died() {
    let folder = TempDir::new().unwrap();
    let first = start(&folder, &[]);
    let refused = program(&folder, &["--unixsocket", "other"]).output().unwrap();
    let message = String::from_utf8_lossy(&refused.stderr);
    assert!(
        !refused.status.success() && message.contains("another running server owns") && message.contains("--save \"\"")
    );
    drop(first);
    start(&folder, &[]);
}

#[test]
fn a_signal_does_not_stop_a_server_that_cannot_save() {
    let folder = TempDir::new().unwrap();
    let mut server = start(&folder, &[]);
    assert_eq!(call(&folder, "incr n"), ":1");
    fs::create_dir(folder.path().join("dump.rdb")).unwrap();
    send(&server, Signal::TERM);
    wait_until(|| !call(&folder, "info persistence").contains("rdb_saves:0"));
    assert_eq!(call(&folder, "incr n"), ":2");
    fs::remove_dir(folder.path().join("dump.rdb")).unwrap();
    // It tries again by itself.
    assert!(server.wait().unwrap().success());
    let _server = start(&folder, &[]);
    assert_eq!(call(&folder, "incr n"), ":3");
}

#[test]
#[cfg(target_os = "linux")]
fn a_limit_on_the_size_of_files_refuses_writes_until_it_is_raised() {
    use rustix::process::{Resource, Rlimit, getrlimit, prlimit};
    let (folder, settings) = (TempDir::new().unwrap(), ["--appendonly", "yes"]);
    let server = start(&folder, &settings);
    let limit = |current| {
        prlimit(Some(Pid::from_child(&server)), Resource::Fsize, Rlimit { current, ..getrlimit(Resource::Fsize) })
    };
    let former = limit(Some(200)).unwrap();
    let mut acknowledged = 0;
    wait_until(|| {
        let reply = call(&folder, "incr n");
        assert!(!reply.is_empty(), "a client that has ended its input was closed with no answer");
        acknowledged += usize::from(reply.starts_with(':'));
        reply.starts_with("-MISCONF Errors writing to the AOF file")
    });
    limit(former.current).unwrap();
    wait_until(|| call(&folder, "ping") == "+PONG");
    drop(server);
    let _server = start(&folder, &settings);
    // The write that met the limit was not acknowledged, but it had been made, and was written once there was room.
    assert_eq!(call(&folder, "incrby n 0"), format!(":{}", acknowledged + 1));
}
