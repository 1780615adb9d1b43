//! Both programs as an operator runs them: JSON logs, the admin listener, the drain delay and inherited sockets.

#[path = "../../eddyline/tests/suite/support.rs"]
#[allow(dead_code, unused_macros, reason = "it is shared with the core's suite")]
mod support;

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener};
use std::os::fd::OwnedFd;
use std::process::{ChildStderr, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use self::support::*;

struct Program {
    child: Process,
    log: BufReader<ChildStderr>,
}

impl Program {
    /// Starts the program as systemd would, with `listener` as descriptor 3.
    fn start(listener: &TcpListener, arguments: &str) -> Self {
        let script = format!("LISTEN_PID=$$ LISTEN_FDS=1 LISTEN_FDNAMES=main exec \"$0\" {arguments} 3<&0 </dev/null");
        let mut command = Command::new("sh");
        command.args(["-c", &script, env!("CARGO_BIN_EXE_eddyline")]).current_dir(env!("CARGO_MANIFEST_DIR"));
        command.stdin(OwnedFd::from(listener.try_clone().unwrap())).stdout(Stdio::null()).stderr(Stdio::piped());
        let mut child = Process::spawn(&mut command);
        Self { log: BufReader::new(child.stderr.take().unwrap()), child }
    }

    /// Waits for a JSON line whose message starts with `text`, and returns the rest of the message.
    fn await_log(&mut self, text: &str) -> String {
        let mut entries =
            (&mut self.log).lines().map(|line| serde_json::from_str::<serde_json::Value>(&line.unwrap()).unwrap());
        entries
            .find_map(|entry| Some(entry["message"].as_str()?.strip_prefix(text)?.to_owned()))
            .expect("the program ended")
    }

    /// Waits for a line that has `text`. Where io_uring is refused, a warning about that comes first.
    fn line_with(&mut self, text: &str) -> String {
        (&mut self.log).lines().map(Result::unwrap).find(|line| line.contains(text)).expect("the program ended")
    }

    fn admin(&mut self) -> SocketAddr {
        let admin = self.await_log("the admin listener is on ").parse().unwrap();
        wait_until(|| get(admin, "/ready").starts_with("HTTP/1.1 200"));
        admin
    }

    fn terminate(&self) {
        kill_process(Pid::from_child(&self.child), Signal::TERM).unwrap();
    }
}

fn get(address: SocketAddr, path: &str) -> String {
    let mut stream = connect(address);
    write!(stream, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
    String::from_utf8(read_all(&mut stream)).unwrap()
}

fn listener() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

#[test]
fn during_the_drain_delay_readiness_fails_and_new_connections_are_served() {
    let (listener, address) = listener();
    let flags = "serve --listen systemd:main --admin 0 --drain-delay 600 --log-format JSON --log-level info";
    let mut program = Program::start(&listener, flags);
    let admin = program.admin();
    program.terminate();
    program.await_log("no longer ready");
    assert!(get(admin, "/ready").starts_with("HTTP/1.1 503"));
    assert!(get(admin, "/health").starts_with("HTTP/1.1 200"));
    assert!(get(address, "/Cargo.toml").contains("eddyline-cli"));
}

#[test]
fn a_connection_that_comes_between_two_processes_waits_on_the_inherited_socket() {
    let (listener, address) = listener();
    for _ in 0..2 {
        let early = std::thread::spawn(move || get(address, "/Cargo.toml"));
        let mut program = Program::start(&listener, "serve --listen systemd --drain-delay 0.01");
        assert!(early.join().unwrap().contains("eddyline-cli"));
        program.terminate();
        assert!(program.child.wait().unwrap().success());
    }
}

#[test]
fn a_log_that_goes_to_no_terminal_has_no_colours() {
    let line = Program::start(&listener().0, "serve --listen systemd --log-level info").line_with("listening on");
    assert!(line.contains(" INFO listening on ") && !line.contains('\x1b'), "{line:?}");
}

#[test]
fn a_socket_that_was_not_passed_is_named() {
    let mut program = Program::start(&listener().0, "serve --listen systemd:other");
    assert!(program.line_with("cannot listen").starts_with("eddyline: cannot listen on systemd:other: "));
}

#[test]
fn the_cache_takes_the_flags_among_redis_settings_adopts_its_port_and_has_metrics() {
    let (listener, address) = listener();
    let flags =
        format!("kv --save --log-format json --bind 127.0.0.1 --admin 0 --port {} --drain-delay=1", address.port());

    let (mut program, mut stream) = (Program::start(&listener, &flags), connect(address));
    let admin = program.admin();
    assert_eq!(["SET a 1", "GET b"].map(|command| ask(&mut stream, command)), ["+OK\r", "$-1\r"]);
    let expected = ["eddyline_kv_keys 1", "eddyline_kv_misses_total 1", "eddyline_kv_commands_total 2"];
    wait_until(|| expected.iter().all(|line| get(admin, "/metrics").replace("{}", "").contains(line)));
}

#[test]
fn a_quiet_cache_gives_back_the_memory_of_deleted_keys() {
    const MIB: usize = 1 << 20;
    for flush in ["FLUSHALL SYNC", "FLUSHALL ASYNC"] {
        let (listener, address) = listener();
        let program = Program::start(&listener, &format!("kv --save --bind 127.0.0.1 --port {}", address.port()));
        let resident = || {
            let status = std::fs::read_to_string(format!("/proc/{}/status", program.child.id())).unwrap();
            status.split_once("VmRSS:").unwrap().1.split_whitespace().next().unwrap().parse::<usize>().unwrap() * 1024
        };
        let mut stream = connect(address);
        let fill = "EVAL \"for key = 1, 2000 do redis.call('SET', key, string.rep('x', 50000)) end\" 0";
        assert_eq!(ask(&mut stream, fill), "$-1\r");
        let full = resident();
        assert_eq!(ask(&mut stream, flush), "+OK\r");
        wait_until(|| resident() + 64 * MIB < full);
    }
}

#[test]
fn the_cache_prints_its_help_wherever_that_is_asked_for() {
    for arguments in ["--help", "--port 1 --help", "--port 1 -h", "missing.conf --help --port 1"] {
        let output =
            Command::new(env!("CARGO_BIN_EXE_eddyline")).arg("kv").args(arguments.split(' ')).output().unwrap();
        let help = String::from_utf8(output.stdout).unwrap();
        assert!(output.status.success() && help.contains("Usage: eddyline kv [redis.conf]"), "{arguments}");
    }
}

#[test]
fn a_log_that_nobody_reads_holds_up_no_request_and_is_complete_at_exit() {
    const REQUESTS: usize = 1000;
    let ((front, address), (back_end, back_address)) = (listener(), listener());
    std::thread::spawn(move || back_end.incoming().for_each(drop));
    let mut program = Program::start(&front, &format!("serve --listen systemd --proxy /=http://{back_address}"));
    for _ in 0..REQUESTS {
        assert!(get(address, "/").starts_with("HTTP/1.1 502"));
    }
    program.terminate();
    let log = String::from_utf8(read_all(&mut program.log)).unwrap();
    assert!(log.len() > 64 << 10, "the pipe was never full");
    assert_eq!(log.matches("a request failed").count(), REQUESTS);
}
