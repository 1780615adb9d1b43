//! Standard input and output. Each test runs again in a child process, whose streams it chooses.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixDatagram;
use std::process::{Child, Command, Stdio};

use eddyline::driver::Backend;
use eddyline::{Pipeline, stdio};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};

use crate::support::*;

/// Separates the child's own output from the test harness's.
const START: &str = "<start>";

fn run_if_child(program: impl FnOnce()) {
    if std::env::var_os("IN_CHILD").is_some() {
        print!("{START}");
        std::io::stdout().flush().unwrap();
        program();
        std::process::exit(0);
    }
}

fn shout_if_child(backend: Backend) {
    run_if_child(|| {
        let event_loop = event_loop(backend);
        let stdio = event_loop.enter(|| stdio::attach(shout())).unwrap();
        event_loop.enter(|| stdio::attach(shout())).unwrap_err();
        event_loop.run().unwrap();
        event_loop.block_on(stdio.finished()).unwrap().unwrap();
    });
}

fn start_child(input: impl Into<Stdio>, output: impl Into<Stdio>) -> Child {
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.args(["--exact", std::thread::current().name().unwrap(), "--nocapture"]).env("IN_CHILD", "1");
    child.stdin(input).stdout(output).spawn().unwrap()
}

fn skip_to(marker: &str, stream: &mut impl Read) {
    let (mut seen, mut byte) = (Vec::new(), [0]);
    while !seen.ends_with(marker.as_bytes()) {
        stream.read_exact(&mut byte).unwrap();
        seen.extend(byte);
    }
}

on_both_drivers! {
    fn pipes_answer_each_line_as_it_comes(backend) {
        shout_if_child(backend);
        let mut child = start_child(Stdio::piped(), Stdio::piped());
        let (mut input, mut output) = (child.stdin.take().unwrap(), child.stdout.take().unwrap());
        skip_to(START, &mut output);
        input.write_all(b"first\n").unwrap();
        assert_eq!(read_line(&mut output), "FIRST");
        input.write_all(b"last\n").unwrap();
        drop(input);
        assert_eq!(read_all(&mut output), b"LAST\n");
        assert!(child.wait().unwrap().success());
    }

    fn a_large_file_is_turned_into_a_file(backend) {
        shout_if_child(backend);
        let directory = tempfile::tempdir().unwrap();
        let (input, output) = (directory.path().join("in"), directory.path().join("out"));
        let text: String = (0..30_000).map(|number| format!("this is line number {number} of a large file\n")).collect();
        std::fs::write(&input, &text).unwrap();
        assert!(start_child(File::open(input).unwrap(), File::create(&output).unwrap()).wait().unwrap().success());
        assert!(std::fs::read_to_string(output).unwrap().split_once(START).unwrap().1 == text.to_uppercase());
    }

    fn a_terminal_is_answered_until_its_end_of_file_key(backend) {
        shout_if_child(backend);
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let mut keyboard = File::from(openpt(flags).unwrap());
        unlockpt(&keyboard).unwrap();
        let terminal = ioctl_tiocgptpeer(&keyboard, flags).unwrap();
        let mut child = start_child(terminal.try_clone().unwrap(), terminal);
        keyboard.write_all(b"typed\n").unwrap();
        skip_to("TYPED", &mut keyboard);
        keyboard.write_all(b"\x04").unwrap();
        assert!(child.wait().unwrap().success());
    }

    fn output_is_complete_when_the_main_future_ends_with_input_still_open(backend) {
        run_if_child(|| {
            block_on(backend, async {
                let (pipeline, connection) = Pipeline::new().into_connection();
                stdio::attach(pipeline).unwrap();
                connection.await.unwrap().write(pattern(2 << 20)).await.unwrap();
            });
        });
        let mut child = start_child(Stdio::piped(), Stdio::piped());
        let (_input, mut output) = (child.stdin.take(), child.stdout.take().unwrap());
        skip_to(START, &mut output);
        assert!(read_all(&mut output) == pattern(2 << 20));
        assert!(child.wait().unwrap().success());
    }

    fn descriptors_that_came_non_blocking_are_waited_for(backend) {
        shout_if_child(backend);
        let ((from_test, mut input), (mut output, to_test)) = (std::io::pipe().unwrap(), std::io::pipe().unwrap());
        rustix::io::ioctl_fionbio(&from_test, true).and(rustix::io::ioctl_fionbio(&to_test, true)).unwrap();
        let probe = to_test.try_clone().unwrap();
        let mut child = start_child(from_test, to_test);
        skip_to(START, &mut output);
        input.write_all(b"first\n").unwrap();
        assert_eq!(read_line(&mut output), "FIRST");
        let text = "a line of some length\n".repeat(50_000);
        let expected = text.to_uppercase();
        std::thread::spawn(move || input.write_all(text.as_bytes()));
        wait_until(|| poll(&mut [PollFd::new(&probe, PollFlags::OUT)], Some(&Default::default())) == Ok(0));
        drop(probe);
        assert!(read_all(&mut output) == expected.as_bytes());
        assert!(child.wait().unwrap().success());
    }

    fn a_write_that_fails_is_an_error_whether_or_not_the_input_has_ended(backend) {
        run_if_child(|| {
            let error = block_on(backend, async { stdio::attach(shout()).unwrap().finished().await }).unwrap_err();
            assert!(error.to_string().starts_with("cannot write standard output"), "{error}");
        });
        for stays_open in [true, false] {
            // A datagram socket whose peer has gone refuses a write, and not as a hang-up.
            let (output, peer) = UnixDatagram::pair().unwrap();
            let mut child = start_child(Stdio::piped(), OwnedFd::from(output));
            let (mut input, mut packet) = (child.stdin.take().unwrap(), [0; 1024]);
            while !peer.recv(&mut packet).map(|len| packet[..len].ends_with(START.as_bytes())).unwrap() {}
            drop(peer);
            input.write_all(b"lost\n").unwrap();
            let _input = stays_open.then_some(input);
            assert!(child.wait().unwrap().success());
        }
    }

    fn a_read_that_fails_does_not_pass_for_the_end_of_the_input(backend) {
        run_if_child(|| {
            let error = block_on(backend, async { stdio::attach(shout()).unwrap().finished().await }).unwrap_err();
            assert_eq!(error.kind(), std::io::ErrorKind::IsADirectory);
        });
        let directory = tempfile::tempdir().unwrap();
        assert!(start_child(File::open(&directory).unwrap(), Stdio::null()).wait().unwrap().success());
    }

    fn the_loop_ends_when_nobody_reads_its_output_any_more(backend) {
        shout_if_child(backend);
        let mut child = start_child(Stdio::piped(), Stdio::piped());
        let mut input = child.stdin.take().unwrap();
        skip_to(START, &mut child.stdout.take().unwrap());
        while input.write_all(b"more\n").is_ok() {}
        assert!(child.wait().unwrap().success());
    }
}
