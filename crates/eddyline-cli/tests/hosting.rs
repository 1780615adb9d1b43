//! Both programs as guests of a host: signals, the service manager, and several inherited sockets.

#[path = "../../eddyline/tests/suite/support.rs"]
#[macro_use]
#[allow(dead_code, reason = "it is shared with the core's suite")]
mod support;

use std::fs;
use std::io::Write;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::OwnedFd;
use std::process::{Command, Stdio};

use eddyline::driver::Backend;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use self::support::*;

/// A folder to run in, and two listeners for the program to inherit.
struct Host {
    folder: TempDir,
    listeners: [TcpListener; 2],
}

impl Host {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("index.html"), "home").unwrap();
        Self { folder, listeners: [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap()) }
    }

    fn address(&self, index: usize) -> SocketAddr {
        self.listeners[index].local_addr().unwrap()
    }

    /// The program, with the listeners as descriptors 3 and 4 under `names`.
    fn command(&self, backend: Backend, names: &str, arguments: &str) -> Command {
        let variables = format!("LISTEN_PID=$$ LISTEN_FDS=2 LISTEN_FDNAMES={names} EDDYLINE_DRIVER={backend}");
        let script = format!("{variables} exec \"$0\" {arguments} 3<&0 4<&1 </dev/null >/dev/null");
        let [first, second] = self.listeners.each_ref().map(|listener| OwnedFd::from(listener.try_clone().unwrap()));
        let mut command = Command::new("sh");
        command.args(["-c", &script, env!("CARGO_BIN_EXE_eddyline")]).current_dir(&self.folder);
        command.stdin(first).stdout(second).stderr(Stdio::piped());
        command
    }

    /// The arguments of each program, a request, and how the reply to it begins.
    fn programs(&self) -> [(String, &'static str, &'static str); 2] {
        let cache = format!("kv --save --bind 127.0.0.1 --port {}", self.address(0).port());
        [("serve --listen systemd".into(), "GET / HTTP/1.0\r\n\r", "HTTP/1.1 200"), (cache, "PING", "+PONG")]
    }
}

fn get(address: SocketAddr, path: &str) -> String {
    let mut stream = connect(address);
    write!(stream, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
    String::from_utf8(read_all(&mut stream)).unwrap()
}

fn signal(program: &Process, signal: Signal) {
    kill_process(Pid::from_child(program), signal).unwrap();
}

on_both_drivers! {
    fn both_programs_outlive_hang_ups_and_keep_the_service_manager_informed(backend) {
        for index in 0..2 {
            let host = Host::new();
            let (arguments, request, reply) = &host.programs()[index];
            let mut command = host.command(backend, "a:b", arguments);
            let manager = ServiceManager::of(command.env("WATCHDOG_USEC", "200000"), host.folder.path());
            let mut program = Process::spawn(&mut command);
            assert_eq!([(); 3].map(|()| manager.next_message()), ["READY=1", "WATCHDOG=1", "WATCHDOG=1"]);
            for harmless in [Signal::HUP, Signal::USR1] {
                signal(&program, harmless);
                assert!(ask(&mut connect(host.address(0)), request).starts_with(reply));
            }
            signal(&program, Signal::TERM);
            let message = std::iter::repeat_with(|| manager.next_message()).find(|message| message != "WATCHDOG=1");
            assert_eq!(message.unwrap(), "STOPPING=1");
            drop(manager);
            assert!(program.wait().unwrap().success());
        }
    }

    fn either_signal_reopens_a_rotated_access_log_with_no_request_needed(backend) {
        let host = Host::new();
        let program = Process::spawn(&mut host.command(backend, "a:b", "serve --listen systemd --access-log log"));
        let log = host.folder.path().join("log");
        for rotation in [Signal::HUP, Signal::USR1] {
            get(host.address(0), "/page");
            wait_until(|| fs::read_to_string(&log).unwrap().contains("/page"));
            fs::rename(&log, log.with_extension("1")).unwrap();
            signal(&program, rotation);
            wait_until(|| log.exists());
        }
    }

    fn every_inherited_socket_of_a_name_or_of_none_is_served(backend) {
        for (names, listen) in [("a:b", "systemd"), ("web:web", "systemd:web")] {
            let host = Host::new();
            let _program = Process::spawn(&mut host.command(backend, names, &format!("serve --listen {listen}")));
            assert!((0..2).all(|index| get(host.address(index), "/").ends_with("home")));
        }
    }

    fn an_inherited_socket_is_never_shared_by_two_servers(backend) {
        let host = Host::new();
        let program = Process::spawn(&mut host.command(backend, "admin:web", "serve --listen systemd --admin systemd:admin"));
        assert!(get(host.address(1), "/").ends_with("home"));
        assert!((0..20).all(|_| get(host.address(0), "/health").ends_with("healthy\n")));
        drop(program);

        let output = host.command(backend, "admin:web", "serve --listen systemd:web --admin systemd").output().unwrap();
        assert!(!output.status.success() && String::from_utf8(output.stderr).unwrap().contains("has taken the socket"));
    }
}
