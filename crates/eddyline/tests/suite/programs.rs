//! The examples as whole processes: signals, descriptor limits and idleness.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::unix::process::ExitStatusExt;
use std::process::{ChildStderr, Command, Stdio};
use std::time::Duration;

use eddyline::driver::Backend;
use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process, prlimit};

use crate::support::*;

pub(crate) struct Program {
    child: Process,
    log: BufReader<ChildStderr>,
    address: SocketAddr,
}

/// A command that starts an example, which `cargo test` has built, after a line of shell.
pub(crate) fn example(name: &str, prelude: &str) -> Command {
    let path = example_path(name);
    let mut command = Command::new("sh");
    command.arg("-c").arg(format!("{prelude}\nexec \"$0\" 127.0.0.1:0 \"$@\"")).arg(path).stderr(Stdio::piped());
    command
}

impl Program {
    pub(crate) fn start(mut command: Command, backend: Backend, loops: usize) -> Self {
        command.env("EDDYLINE_DRIVER", backend.to_string()).env("EDDYLINE_LOOPS", loops.to_string());
        let mut child = Process::spawn(&mut command);
        let log = BufReader::new(child.stderr.take().unwrap());
        let mut program = Self { child, log, address: ([0; 4], 0).into() };
        program.address = program.await_log("listening on ").split_whitespace().next().unwrap().parse().unwrap();
        program
    }

    /// Waits for a line of the log that contains `text`, and returns what follows it.
    fn await_log(&mut self, text: &str) -> String {
        let mut lines = (&mut self.log).lines().map(Result::unwrap);
        lines.find_map(|line| Some(line.split_once(text)?.1.to_owned())).expect("the program ended")
    }

    pub(crate) fn connect(&self) -> TcpStream {
        connect(self.address)
    }

    fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    fn proc(&self, file: &str) -> String {
        fs::read_to_string(format!("/proc/{}/{file}", self.child.id())).unwrap()
    }

    /// How often its threads have been given a CPU.
    fn time_slices(&self) -> u64 {
        let slices = |task: fs::DirEntry| self.proc(&format!("task/{}/schedstat", task.file_name().display()));
        let tasks = fs::read_dir(format!("/proc/{}/task", self.child.id())).unwrap();
        tasks.map(|task| slices(task.unwrap()).split_whitespace().nth(2).unwrap().parse::<u64>().unwrap()).sum()
    }

    fn is_asleep(&self) -> bool {
        self.proc("status").contains("S (sleeping)")
    }
}

fn expect_echo(stream: &mut TcpStream, bytes: &[u8]) {
    let mut reply = vec![0; bytes.len()];
    stream.write_all(bytes).and_then(|()| stream.read_exact(&mut reply)).unwrap();
    assert_eq!(reply, bytes);
}

const FRAME: &[u8] = b"\0\0\0\x02hi";

on_both_drivers! {
    fn each_example_answers_and_drains_on_either_signal(backend) {
        let signals = [Signal::TERM, Signal::INT].into_iter().cycle();
        for (name, signal) in ["echo", "echo-async", "frames", "frames-async"].into_iter().zip(signals) {
            let mut program = Program::start(example(name, ""), backend, 2);
            let mut stream = program.connect();
            expect_echo(&mut stream, FRAME);
            kill_process(program.pid(), signal).unwrap();
            assert_eq!(read_all(&mut stream), b"");
            drop(stream);
            assert!(program.child.wait().unwrap().success(), "{name}");
        }
    }

    fn chat_sends_each_line_to_every_other_client(backend) {
        let program = Program::start(example("chat", ""), backend, 1);
        let [mut ann, mut bob, mut cid] = [(); 3].map(|()| program.connect());
        cid.write_all(b"hello\r\n").unwrap();
        assert_eq!([read_line(&mut ann), read_line(&mut bob)], ["hello"; 2]);
        ann.write_all(b"hi\n").unwrap();
        assert_eq!([read_line(&mut bob), read_line(&mut cid)], ["hi"; 2]);
    }

    fn proxy_relays_both_ways_and_passes_on_the_end(backend) {
        let upstream = start(server(backend), shout);
        let mut command = example("proxy", "");
        command.arg(upstream.address().to_string());
        let program = Program::start(command, backend, 2);
        let mut stream = program.connect();
        stream.write_all(b"one\ntwo").and_then(|()| stream.shutdown(std::net::Shutdown::Write)).unwrap();
        assert_eq!(read_all(&mut stream), b"ONE\nTWO\n");
    }

    fn cluster_answers_with_the_id_of_one_of_two_workers_and_ends_on_sigterm(backend) {
        let mut program = Program::start(example("cluster", ""), backend, 1);
        let mut workers = std::collections::BTreeSet::new();
        wait_until(|| {
            workers.insert(ask(&mut program.connect(), "who"));
            workers.len() == 2
        });
        for _ in 0..4 {
            assert!(workers.contains(&ask(&mut program.connect(), "who")));
        }
        for worker in &workers {
            let status = fs::read_to_string(format!("/proc/{worker}/status")).unwrap();
            assert!(status.contains(&format!("PPid:\t{}\n", program.child.id())));
        }
        kill_process(program.pid(), Signal::TERM).unwrap();
        assert!(program.child.wait().unwrap().success());
        assert!(workers.iter().all(|worker| !fs::exists(format!("/proc/{worker}")).unwrap()));
    }

    fn a_second_signal_ends_a_draining_server_at_once(backend) {
        let mut program = Program::start(example("frames", ""), backend, 1);
        let (mut idle, mut busy) = (program.connect(), program.connect());
        expect_echo(&mut idle, FRAME);
        busy.write_all(b"\0\0\0\0\0\0").and_then(|()| busy.read_exact(&mut [0; 4])).unwrap();
        kill_process(program.pid(), Signal::TERM).unwrap();
        assert_eq!(read_all(&mut idle), b"");
        kill_process(program.pid(), Signal::TERM).unwrap();
        assert_eq!(program.child.wait().unwrap().signal(), Some(Signal::TERM.as_raw()));
    }

    fn a_second_signal_ends_even_process_1_or_one_that_was_started_with_it_ignored(backend) {
        let as_process_1 = || {
            let mut command = Command::new("unshare");
            command.args(["--user", "--map-root-user", "--pid", "--kill-child"]).stderr(Stdio::piped());
            command
        };
        let mut commands = vec![example("frames", "trap '' TERM")];
        match as_process_1().arg("true").output() {
            Ok(output) if output.status.success() => {
                commands.push(as_process_1());
                commands[1].arg(example_path("frames")).arg("127.0.0.1:0");
            }
            refusal => _ = writeln!(std::io::stderr(), "the test as process 1 cannot run here: {refusal:?}"),
        }
        for command in commands {
            let mut program = Program::start(command, backend, 1);
            let inner = program.proc(&format!("task/{}/children", program.child.id())).trim().parse().ok();
            let server = inner.and_then(Pid::from_raw).unwrap_or(program.pid());
            let (mut idle, mut busy) = (program.connect(), program.connect());
            expect_echo(&mut idle, FRAME);
            busy.write_all(b"\0\0\0\0\0\0").and_then(|()| busy.read_exact(&mut [0; 4])).unwrap();
            kill_process(server, Signal::TERM).unwrap();
            assert_eq!(read_all(&mut idle), b"");
            kill_process(server, Signal::TERM).unwrap();
            assert_eq!(program.child.wait().unwrap().code(), Some(128 + Signal::TERM.as_raw()));
        }
    }

    fn run_raises_the_soft_descriptor_limit(backend) {
        let program = Program::start(example("echo", "ulimit -S -n 32"), backend, 1);
        let mut streams: Vec<_> = (0..64).map(|_| program.connect()).collect();
        streams.iter_mut().for_each(|stream| expect_echo(stream, b"x"));
        let limit = prlimit(Some(program.pid()), Resource::Nofile, Rlimit { current: Some(0), maximum: Some(0) }).unwrap();
        assert_eq!(limit.current, limit.maximum);
    }

    fn running_out_of_descriptors_neither_spins_nor_ends_the_listener(backend) {
        let mut program = Program::start(example("echo", "ulimit -n 32"), backend, 1);
        let mut streams: Vec<_> = (0..40).map(|_| program.connect()).collect();
        program.await_log("cannot accept for now");
        wait_until(|| program.is_asleep());
        expect_echo(&mut streams[0], b"served meanwhile");
        let mut last = streams.pop().unwrap();
        drop(streams);
        expect_echo(&mut last, b"served in the end");
    }

    fn a_connection_whose_loop_cannot_be_started_is_served_by_a_running_one(backend) {
        for started_workers in [0, 1] {
            let program = Program::start(example("echo", ""), backend, 2);
            let mut earlier: Vec<_> = (0..started_workers).map(|_| program.connect()).collect();
            earlier.iter_mut().for_each(|stream| expect_echo(stream, b"x"));
            let one_more = Some(fs::read_dir(format!("/proc/{}/fd", program.child.id())).unwrap().count() as u64 + 1);
            prlimit(Some(program.pid()), Resource::Nofile, Rlimit { current: one_more, maximum: one_more }).unwrap();
            expect_echo(&mut program.connect(), b"served");
        }
    }

    fn an_idle_server_is_never_scheduled(backend) {
        let program = Program::start(example("echo", ""), backend, 2);
        let mut streams = [program.connect(), program.connect()];
        streams.iter_mut().for_each(|stream| expect_echo(stream, b"x"));
        wait_until(|| {
            let before = program.time_slices();
            std::thread::sleep(Duration::from_millis(1100));
            program.time_slices() == before && program.is_asleep()
        });
    }
}

#[test]
fn a_bad_setting_in_the_environment_is_named() {
    for (variable, value) in [("EDDYLINE_LOOPS", "0"), ("EDDYLINE_DRIVER", "select")] {
        let output = example("echo", "").env(variable, value).output().unwrap();
        assert!(!output.status.success());
        assert!(String::from_utf8_lossy(&output.stderr).contains(variable));
    }
}
