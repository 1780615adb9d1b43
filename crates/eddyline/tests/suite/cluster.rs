//! Clusters of real processes. Each test starts itself as the primary, which starts it again as the workers.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Lines as Printed, Write};
use std::net::{SocketAddr, TcpListener};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{self, ChildStdout, Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use eddyline::cluster::{Cluster, Sharing, worker_count, worker_index};
use eddyline::codec::Lines;
use eddyline::driver::Backend;
use eddyline::net::servers;
use eddyline::{Pipeline, Server, stage};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::process::this_test;
use crate::support::{Process, ServiceManager, ask, connect, options, read_all, read_line, server, wait_until};

/// Workers fail to start while a file of this name is in the test's folder.
const BROKEN: &str = "broken";

fn serve(backend: Backend, sharing: Sharing) -> ! {
    assert_eq!(worker_count(), worker_index().and(Some(2)));
    if worker_index().is_some() && Path::new(BROKEN).exists() {
        println!("\nfailed");
        process::exit(7);
    }
    let slow = stage::service("slow").handle(|line: String| {
        if line == "slowly" {
            println!("\nworking");
            thread::sleep(Duration::from_millis(300));
        }
        process::id().to_string()
    });
    let mut server = server(backend);
    if env::var_os("LISTEN_FDS").is_some() {
        server = Server::bind("systemd").unwrap().loop_options(options(backend));
    }
    if env::var_os("DRAIN_DELAY").is_some() && worker_index().is_none() {
        server = server.drain_delay(Duration::from_secs(600));
        thread::spawn(report_readiness);
    }
    let server = server.on_listening(|server| println!("\nserving {} {}", process::id(), server.address()));
    let outcome = Cluster::new(2).sharing(sharing).run(server, move || {
        Pipeline::new().then(Lines::new()).offload(&slow, str::to_owned, |id, channel| channel.write(id.unwrap()))
    });
    process::exit(i32::from(outcome.inspect_err(|error| println!("\nerror {error}")).is_err()));
}

fn report_readiness() {
    for (is_ready, word) in [(true, "ready"), (false, "leaving")] {
        wait_until(|| servers().first().is_some_and(|server| server.is_ready() == is_ready));
        println!("\n{word}");
    }
}

struct Primary {
    child: Process,
    printed: Printed<BufReader<ChildStdout>>,
    folder: TempDir,
}

impl Primary {
    /// `prepare` is given the folder, and the command that it may change.
    fn spawn(backend: Backend, sharing: Sharing, prepare: impl FnOnce(&Path, &mut Command)) -> Self {
        if env::var_os("IN_CHILD").is_some() {
            serve(backend, sharing);
        }
        let folder = tempfile::tempdir().unwrap();
        let mut command = this_test();
        prepare(folder.path(), &mut command);
        let mut child = Process::spawn(command.current_dir(&folder).stdout(Stdio::piped()));
        Self { printed: BufReader::new(child.stdout.take().unwrap()).lines(), child, folder }
    }

    fn start(backend: Backend, sharing: Sharing) -> (Self, SocketAddr, [u32; 2]) {
        let mut primary = Self::spawn(backend, sharing, |_, _| {});
        let ((first, address), (second, _)) = (primary.next_worker(), primary.next_worker());
        (primary, address, [first, second])
    }

    /// The rest of the next line that begins with `word`.
    fn next(&mut self, word: &str) -> String {
        self.printed.find_map(|line| Some(line.unwrap().strip_prefix(word)?.trim().to_owned())).unwrap()
    }

    fn next_worker(&mut self) -> (u32, SocketAddr) {
        let line = self.next("serving");
        let (id, address) = line.split_once(' ').unwrap();
        (id.parse().unwrap(), address.parse().unwrap())
    }
}

fn signal(id: u32, signal: Signal) {
    kill_process(Pid::from_raw(id.cast_signed()).unwrap(), signal).unwrap();
}

fn state(id: u32) -> Option<char> {
    fs::read_to_string(format!("/proc/{id}/stat")).ok()?.rsplit_once(") ")?.1.chars().next()
}

fn has_exited(id: u32) -> bool {
    state(id).is_none_or(|state| state == 'Z')
}

fn who(address: SocketAddr) -> u32 {
    ask(&mut connect(address), "who").parse().unwrap()
}

fn restart_under_load(backend: Backend, sharing: Sharing) {
    let (mut primary, address, old) = Primary::start(backend, sharing);
    thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| wait_until(|| who(address) > 0 && old.into_iter().all(has_exited)));
        }
        signal(primary.child.id(), Signal::HUP);
    });
    let new = [primary.next_worker().0, primary.next_worker().0];
    assert!(new.contains(&who(address)));
}

on_both_drivers! {
    fn signals_for_log_rotation_end_no_process_and_only_the_primary_notifies(backend) {
        let mut manager = None;
        let mut primary = Primary::spawn(backend, Sharing::RoundRobin, |folder, command| {
            manager = Some(ServiceManager::of(command, folder));
        });
        let (manager, (first, address), (second, _)) = (manager.unwrap(), primary.next_worker(), primary.next_worker());
        assert_eq!(manager.next_message(), "READY=1");
        signal(primary.child.id(), Signal::USR1);
        signal(first, Signal::USR1);
        signal(second, Signal::HUP);
        assert_eq!((0..8).map(|_| who(address)).collect::<BTreeSet<_>>(), BTreeSet::from([first, second]));
        signal(primary.child.id(), Signal::TERM);
        assert_eq!(manager.next_message(), "STOPPING=1");
        assert!(primary.child.wait().unwrap().success());
    }

    fn workers_serve_every_socket_that_the_primary_inherited(backend) {
        for sharing in [Sharing::RoundRobin, Sharing::Listener] {
            let sharing = if env::var_os("SHARE_LISTENER").is_some() { Sharing::Listener } else { sharing };
            let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
            let _primary = Primary::spawn(backend, sharing, |_, command| {
                let mut shell = Command::new("sh");
                shell.args(["-c", r#"LISTEN_PID=$$ LISTEN_FDS=2 exec "$@" 3<&0 4<&2 </dev/null 2>&1"#, "sh"]);
                shell.arg(command.get_program()).args(command.get_args()).env("IN_CHILD", "1");
                shell.envs((sharing == Sharing::Listener).then_some(("SHARE_LISTENER", "1")));
                let [first, second] = listeners.each_ref().map(|listener| OwnedFd::from(listener.try_clone().unwrap()));
                shell.stdin(first).stderr(second);
                *command = shell;
            });
            assert!(listeners.iter().all(|listener| who(listener.local_addr().unwrap()) > 0));
        }
    }

    fn connections_are_dealt_in_turn_and_a_dead_worker_is_replaced(backend) {
        let (mut primary, address, workers) = Primary::start(backend, Sharing::RoundRobin);
        let answers: Vec<_> = (0..20).map(|_| who(address)).collect();
        assert!(answers.windows(2).all(|pair| pair[0] != pair[1]), "{answers:?}");
        assert_eq!(BTreeSet::from_iter(answers), workers.into());

        signal(workers[0], Signal::KILL);
        let (successor, _) = primary.next_worker();
        wait_until(|| who(address) == successor);
        wait_until(|| who(address) == workers[1]);
    }

    fn a_hung_worker_is_passed_over_and_its_connection_survives_its_death(backend) {
        let (_primary, address, [hung, healthy]) = Primary::start(backend, Sharing::RoundRobin);
        wait_until(|| who(address) == healthy);
        signal(hung, Signal::STOP);
        wait_until(|| state(hung) == Some('T'));
        let mut waiting = connect(address);
        assert!((0..5).all(|_| who(address) == healthy));
        signal(hung, Signal::KILL);
        assert_ne!(ask(&mut waiting, "who"), hung.to_string());
    }

    fn a_rolling_restart_fails_no_dealt_connection(backend) {
        restart_under_load(backend, Sharing::RoundRobin);
    }

    fn a_rolling_restart_fails_no_connection_to_a_shared_listener(backend) {
        restart_under_load(backend, Sharing::Listener);
    }

    fn a_build_that_cannot_start_replaces_nobody_and_is_retried_for_the_dead(backend) {
        let (mut primary, address, workers) = Primary::start(backend, Sharing::RoundRobin);
        let broken = primary.folder.path().join(BROKEN);
        fs::write(&broken, "").unwrap();
        signal(primary.child.id(), Signal::HUP);
        primary.next("failed");
        assert_eq!(BTreeSet::from([who(address), who(address)]), workers.into());

        signal(workers[1], Signal::KILL);
        primary.next("failed");
        assert_eq!(who(address), workers[0]);
        fs::remove_file(broken).unwrap();
        let (successor, _) = primary.next_worker();
        wait_until(|| who(address) == successor);
    }

    fn a_first_worker_that_cannot_start_fails_the_cluster(backend) {
        let mut primary = Primary::spawn(backend, Sharing::RoundRobin, |folder, _| fs::write(folder.join(BROKEN), "").unwrap());
        assert!(primary.next("error").ends_with("ended before it was serving (exit status: 7)"));
        assert_eq!(primary.child.wait().unwrap().code(), Some(1));
    }

    fn terminating_the_primary_drains_the_workers(backend) {
        let (mut primary, address, workers) = Primary::start(backend, Sharing::RoundRobin);
        let mut client = connect(address);
        client.write_all(b"slowly\n").unwrap();
        primary.next("working");
        signal(primary.child.id(), Signal::TERM);
        assert!(workers.contains(&read_line(&mut client).parse().unwrap()));
        assert_eq!(read_all(&mut client), b"");
        drop(client);
        assert!(primary.child.wait().unwrap().success());
        assert!(workers.into_iter().all(has_exited));
    }

    fn the_primary_serves_on_through_the_drain_delay_but_is_not_ready(backend) {
        let mut primary = Primary::spawn(backend, Sharing::RoundRobin, |_, command| _ = command.env("DRAIN_DELAY", "1"));
        let ((first, address), (second, _)) = (primary.next_worker(), primary.next_worker());
        primary.next("ready");
        signal(primary.child.id(), Signal::TERM);
        primary.next("leaving");
        assert_eq!(BTreeSet::from([who(address), who(address)]), [first, second].into());
        signal(primary.child.id(), Signal::TERM);
        wait_until(|| has_exited(first) && has_exited(second));
    }

    fn workers_serve_a_socket_that_the_primary_inherited(backend) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let inherited = listener.local_addr().unwrap();
        let mut primary = Primary::spawn(backend, Sharing::RoundRobin, |_, command| {
            let test = std::mem::replace(command, Command::new("sh"));
            command.args(["-c", r#"IN_CHILD=1 LISTEN_PID=$$ LISTEN_FDS=1 exec "$0" "$@" 3<&0 </dev/null"#]);
            command.arg(test.get_program()).args(test.get_args()).stdin(OwnedFd::from(listener));
        });
        let ((first, address), (second, _)) = (primary.next_worker(), primary.next_worker());
        assert_eq!(address, inherited);
        assert!([first, second].contains(&who(address)));
    }

    fn a_restart_runs_the_build_that_the_programs_link_now_leads_to(backend) {
        for name in ["./current", "current"] {
            let mut primary = Primary::spawn(backend, Sharing::RoundRobin, |folder, command| {
                symlink(command.get_program(), folder.join("current")).unwrap();
                fs::write(folder.join("new"), "#!/bin/sh\necho; echo serving the new build").unwrap();
                fs::set_permissions(folder.join("new"), fs::Permissions::from_mode(0o755)).unwrap();
                command.arg0(name).env("PATH", folder);
            });
            _ = (primary.next_worker(), primary.next_worker());
            let link = primary.folder.path().join("current");
            fs::remove_file(&link).and_then(|()| symlink("new", &link)).unwrap();
            signal(primary.child.id(), Signal::HUP);
            assert_eq!(primary.next("serving"), "the new build");
        }
    }

    fn a_successor_that_dies_is_replaced_while_the_former_worker_still_drains(backend) {
        let (mut primary, address, old) = Primary::start(backend, Sharing::RoundRobin);
        assert!(old.contains(&who(address)));
        old.into_iter().for_each(|id| signal(id, Signal::STOP));
        wait_until(|| old.into_iter().all(|id| state(id) == Some('T')));
        signal(primary.child.id(), Signal::HUP);
        let (successor, _) = primary.next_worker();
        // Each stopped worker is offered one connection before the successor gets any.
        let _stuck = [connect(address), connect(address)];
        assert_eq!(who(address), successor);
        signal(successor, Signal::KILL);
        primary.next_worker();
        let were_draining = !old.into_iter().any(has_exited);
        old.into_iter().filter(|&id| !has_exited(id)).for_each(|id| signal(id, Signal::CONT));
        assert!(were_draining);
    }

    fn workers_exit_when_the_primary_is_killed(backend) {
        let (mut primary, address, workers) = Primary::start(backend, Sharing::Listener);
        assert!(workers.contains(&who(address)));
        primary.child.kill().unwrap();
        wait_until(|| workers.into_iter().all(has_exited));
    }
}
