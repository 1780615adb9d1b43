//! Child processes. The children are the POSIX shell and its everyday tools, or this test program.

use std::cell::{Cell, RefCell};
use std::io::{ErrorKind, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, Stdio};
use std::rc::Rc;
use std::time::Duration;
use std::{env, thread};

use eddyline::codec::Lines;
use eddyline::driver::simulated::{Faults, Network};
use eddyline::signal::Signal;
use eddyline::testing::simulated_loop;
use eddyline::{Pipeline, process};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::support::{PATIENCE, block_on, event_loop, pattern, read_all, wait_until};

fn shell(script: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", script, "sh"]);
    command
}

/// The running test, as a program in which `IN_CHILD` is set.
pub(crate) fn this_test() -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", thread::current().name().unwrap(), "--nocapture"]).env("IN_CHILD", "1");
    command
}

/// A zombie has not.
fn has_been_reaped(id: u32) -> bool {
    !Path::new(&format!("/proc/{id}")).exists()
}

on_both_drivers! {
    fn a_child_gets_the_descriptor_limit_that_its_parent_started_with(backend) {
        if env::var_os("IN_CHILD").is_none() {
            return assert!(this_test().output().unwrap().status.success());
        }
        let lower_to = |current| setrlimit(Resource::Nofile, Rlimit { current, ..getrlimit(Resource::Nofile) }).unwrap();
        let childs_limit = || {
            block_on(backend, async { process::output(&mut shell("ulimit -Sn"), "", PATIENCE).await.unwrap().stdout })
        };
        lower_to(Some(100));
        assert!(process::raise_descriptor_limit().unwrap() > 200);
        assert_eq!(childs_limit(), b"100\n");
        lower_to(Some(200));
        assert_eq!(childs_limit(), b"200\n");
    }

    fn a_child_gets_its_arguments_environment_and_folder_and_reports_its_status(backend) {
        let output = block_on(backend, async {
            let mut command = shell(r#"echo "$1|$NAME|$(pwd)"; echo trouble >&2; exit 3"#);
            process::output(command.arg("a b; $HOME").env("NAME", "x").current_dir("/"), "", PATIENCE).await.unwrap()
        });
        assert_eq!((&output.stdout[..], &output.stderr[..]), (&b"a b; $HOME|x|/\n"[..], &b"trouble\n"[..]));
        assert_eq!(output.status.code(), Some(3));
    }

    fn input_and_both_outputs_move_at_once_however_large(backend) {
        let input = pattern(5 << 20);
        let sent = input.clone();
        let output = block_on(backend, async { process::output(&mut shell("tee /dev/stderr"), sent, PATIENCE).await });
        let output = output.unwrap();
        assert!(output.stdout == input && output.stderr == input);
    }

    fn input_that_is_left_unread_is_no_error(backend) {
        let output = block_on(backend, async { process::output(&mut shell("echo no"), pattern(1 << 20), PATIENCE).await });
        assert_eq!(output.unwrap().stdout, b"no\n");
    }

    fn output_that_comes_after_the_exit_is_kept(backend) {
        let script = "(sleep 0.1; echo late) & echo early";
        let output = block_on(backend, async { process::output(&mut shell(script), "", PATIENCE).await });
        assert_eq!(output.unwrap().stdout, b"early\nlate\n");
    }

    fn endless_output_ends_at_the_limit(backend) {
        let error = block_on(backend, async { process::output(&mut shell("exec cat /dev/zero"), "", PATIENCE).await });
        assert_eq!(error.unwrap_err().kind(), ErrorKind::FileTooLarge);
    }

    fn streams_are_channels_and_can_join_two_children(backend) {
        block_on(backend, async {
            let mut first = process::spawn(shell("cat").stdin(Stdio::piped()).stdout(Stdio::piped())).unwrap();
            let between = OwnedFd::from(first.stdout.take().unwrap());
            let mut second = process::spawn(shell("cat").stdin(between).stdout(Stdio::piped())).unwrap();
            let lines = || Pipeline::new().then(Lines::new());
            let input = first.stdin.take().unwrap().open(lines()).await.unwrap();
            let mut output = second.stdout.take().unwrap().open(lines()).await.unwrap();
            input.write("ping").await.unwrap();
            assert_eq!(output.read().await.unwrap().unwrap(), "ping");
            drop(input);
            assert_eq!(output.read().await.unwrap(), None);
            assert!(first.wait().await.unwrap().success() && second.wait().await.unwrap().success());
        });
    }

    fn a_signal_ends_a_child_and_is_harmless_afterwards(backend) {
        block_on(backend, async {
            let child = process::spawn(&mut shell("exec sleep 600")).unwrap();
            child.kill(Signal::TERMINATE).unwrap();
            assert_eq!(child.wait().await.unwrap().signal(), Some(Signal::TERMINATE.0));
            child.kill(Signal::KILL).unwrap();
            assert!(has_been_reaped(child.id()));
        });
    }

    fn a_timeout_kills_the_child_and_the_group_that_it_leads(backend) {
        block_on(backend, async {
            let mut command = shell("sleep 600 & echo started; wait");
            let mut child = process::spawn(command.process_group(0).stdout(Stdio::piped())).unwrap();
            let mut output = child.stdout.take().unwrap().open(Pipeline::new().then(Lines::new())).await.unwrap();
            output.read().await.unwrap().unwrap();
            child.set_timeout(Duration::from_millis(10));
            assert_eq!(child.wait().await.unwrap_err().kind(), ErrorKind::TimedOut);
            assert_eq!(output.read().await.unwrap(), None, "the grandchild has let go of the pipe");

            let slow = process::output(&mut shell("exec sleep 600"), pattern(1 << 20), Duration::from_millis(10)).await;
            assert_eq!(slow.unwrap_err().kind(), ErrorKind::TimedOut);
        });
    }

    fn the_loop_lives_until_every_exit_has_been_reported(backend) {
        let (event_loop, codes) = (event_loop(backend), Rc::new(RefCell::new(Vec::new())));
        for code in 0..20 {
            let codes = codes.clone();
            let report = move |status: std::io::Result<std::process::ExitStatus>| codes.borrow_mut().extend(status.unwrap().code());
            event_loop.enter(|| process::spawn(&mut shell(&format!("exit {code}"))).unwrap().on_exit(report));
        }
        event_loop.run().unwrap();
        codes.borrow_mut().sort();
        assert_eq!(*codes.borrow(), (0..20).collect::<Vec<_>>());
    }

    fn a_child_that_outlives_its_handle_and_its_loop_leaves_no_zombie(backend) {
        let (event_loop, exited) = (event_loop(backend), Rc::new(Cell::new(false)));
        let mut child = event_loop.enter(|| process::spawn(shell("cat").stdin(Stdio::piped()))).unwrap();
        let (id, input, seen) = (child.id(), child.stdin.take(), exited.clone());
        event_loop.enter(|| {
            child.keep_loop_alive(false);
            child.on_exit(move |status| seen.set(status.is_ok()));
        });
        event_loop.run().unwrap();
        drop((child, event_loop));
        assert!(!exited.get() && !has_been_reaped(id));
        drop(input);
        wait_until(|| has_been_reaped(id));
    }

    fn a_child_starts_with_no_signal_ignored_or_blocked(backend) {
        if env::var_os("IN_CHILD").is_none() {
            let test = this_test();
            for deafness in ["--ignore-signal=TERM", "--block-signal=TERM", "--ignore-signal=PIPE"] {
                let mut deaf = Command::new("env");
                deaf.args([deafness, "IN_CHILD=1"]).arg(test.get_program()).args(test.get_args());
                assert!(deaf.output().unwrap().status.success(), "{deafness}");
            }
            return;
        }
        let mut status = Command::new("cat");
        let output = block_on(backend, async move { process::output(status.arg("/proc/self/status"), "", PATIENCE).await });
        let status = String::from_utf8(output.unwrap().stdout).unwrap();
        for field in ["SigBlk:\t", "SigIgn:\t"] {
            let set = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
            // The C library keeps the signals just above 31 for itself.
            assert_eq!(u64::from_str_radix(set, 16).unwrap() & 0x7fff_ffff, 0, "{field}");
        }
    }

    fn the_channel_carries_a_socket_and_ends_with_the_child(backend) {
        if env::var_os("IN_CHILD").is_some() {
            return block_on(backend, async {
                let parent = process::parent().unwrap().unwrap();
                assert!(process::parent().unwrap().is_none());
                let (text, mut sockets) = parent.receive().await.unwrap().unwrap();
                UnixStream::from(sockets.remove(0)).write_all(&text).unwrap();
                parent.send(b"done", &[]).await.unwrap();
            });
        }
        let (mut near, far) = UnixStream::pair().unwrap();
        let mut command = this_test();
        block_on(backend, async move {
            assert!(process::parent().unwrap().is_none());
            let (child, channel) = process::spawn_with_channel(command.stdout(Stdio::null())).unwrap();
            channel.send(b"by way of the child", &[far.as_fd()]).await.unwrap();
            assert_eq!(channel.receive().await.unwrap().unwrap().0, b"done");
            assert!(channel.receive().await.unwrap().is_none());
            assert!(child.wait().await.unwrap().success());
        });
        assert_eq!(read_all(&mut near), b"by way of the child");
    }

    fn a_missing_program_is_named(backend) {
        let error = event_loop(backend).enter(|| process::spawn(&mut Command::new("/no/such/program"))).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::NotFound);
        assert!(error.to_string().starts_with("cannot run \"/no/such/program\""), "{error}");
    }
}

#[test]
fn a_simulated_loop_starts_no_process() {
    let error = simulated_loop(&Network::new(1, Faults::none())).enter(|| process::spawn(&mut shell(":"))).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
}
