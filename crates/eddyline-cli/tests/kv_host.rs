//! `eddyline kv` where redis-server ran before: under an init script or a unit, and in `ps`.

#[path = "../../eddyline/tests/suite/support.rs"]
#[allow(dead_code, unused_macros, reason = "it is shared with the core's suite")]
mod support;

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::process::Command;

use tempfile::TempDir;

use self::support::*;

/// The program, in a folder whose settings file has what Debian adds to Redis's.
fn program(folder: &TempDir) -> Command {
    let settings = "port 0\nunixsocket socket\ndaemonize yes\npidfile pid\nlogfile log\ndir ./\n";
    fs::write(folder.path().join("redis.conf"), settings).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_eddyline"));
    command.current_dir(folder).env_remove("NOTIFY_SOCKET").args(["kv", "redis.conf"]);
    command
}

fn call(folder: &TempDir, command: &str) -> String {
    let mut socket = UnixStream::connect(folder.path().join("socket")).unwrap();
    socket.write_all(format!("{command}\r\n").as_bytes()).unwrap();
    BufReader::new(socket).lines().next().transpose().unwrap_or_default().unwrap_or_default()
}

#[test]
fn a_daemon_is_listening_when_its_starter_returns_or_else_that_says_why() {
    let folder = TempDir::new().unwrap();
    let failed = program(&folder).args(["--unixsocket", "absent/socket"]).output().unwrap();
    assert!(
        !failed.status.success() && String::from_utf8_lossy(&failed.stderr).contains("absent/socket"),
        "{failed:?}"
    );

    assert!(program(&folder).status().unwrap().success());
    let (reply, had_pid_file) = (call(&folder, "ping"), folder.path().join("pid").exists());
    call(&folder, "shutdown");
    assert!(reply == "+PONG" && had_pid_file);
    wait_until(|| !folder.path().join("pid").exists());
    wait_until(|| fs::read_to_string(folder.path().join("log")).is_ok_and(|log| log.contains("Ready to accept")));
}

#[test]
#[cfg(target_os = "linux")]
fn under_a_unit_it_stays_in_the_foreground_and_shows_no_password() {
    let folder = TempDir::new().unwrap();
    let flags = [
        "--supervised",
        "systemd",
        "--requirepass",
        "--one",
        "--user",
        "app",
        ">two",
        "--masterauth=three",
        "--hz",
        "7",
    ];
    let server = Process::spawn(program(&folder).args(flags));
    wait_until(|| fs::read_to_string(folder.path().join("pid")).is_ok_and(|pid| pid == format!("{}\n", server.id())));
    let shown = fs::read_to_string(format!("/proc/{}/cmdline", server.id())).unwrap().replace('\0', " ");
    assert!(shown.ends_with("--requirepass ***** --user *** **** --masterauth=***** --hz 7 "), "{shown}");
    assert_eq!(call(&folder, "auth --one"), "+OK");
}
