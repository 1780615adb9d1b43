//! Standard input and output. Each test runs again in a child process, whose streams it chooses.

use std::fs::File;
use std::io::{Read, Write};
use std::process::{Child, Command, Stdio};

use eddyline::driver::Backend;
use eddyline::{Pipeline, stdio};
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
        event_loop.enter(|| stdio::open(shout())).unwrap();
        event_loop.enter(|| stdio::open(shout())).unwrap_err();
        event_loop.run().unwrap();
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
                stdio::open(pipeline).unwrap();
                connection.await.unwrap().write(pattern(2 << 20)).await.unwrap();
            });
        });
        let mut child = start_child(Stdio::piped(), Stdio::piped());
        let (_input, mut output) = (child.stdin.take(), child.stdout.take().unwrap());
        skip_to(START, &mut output);
        assert!(read_all(&mut output) == pattern(2 << 20));
        assert!(child.wait().unwrap().success());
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
