//! Clusters of real processes. Each test starts itself as the primary, which starts it again as the workers.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Lines as Printed, Write};
use std::net::SocketAddr;
use std::path::Path;
use std::process::{self, Child, ChildStdout, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use eddyline::cluster::{Cluster, Sharing, worker_index};
use eddyline::codec::Lines;
use eddyline::driver::Backend;
use eddyline::{Pipeline, stage};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::process::this_test;
use crate::support::{ask, connect, read_all, read_line, server, wait_until};

/// Workers fail to start while a file of this name is in the test's folder.
const BROKEN: &str = "broken";

fn serve(backend: Backend, sharing: Sharing) -> ! {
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
    let server = server(backend).on_listening(|server| println!("\nserving {} {}", process::id(), server.address()));
    let outcome = Cluster::new(2).sharing(sharing).run(server, move || {
        Pipeline::new().then(Lines::new()).offload(&slow, str::to_owned, |id, channel| channel.write(id.unwrap()))
    });
    process::exit(i32::from(outcome.inspect_err(|error| println!("\nerror {error}")).is_err()));
}

struct Primary {
    child: Child,
    printed: Printed<BufReader<ChildStdout>>,
    folder: TempDir,
}

impl Primary {
    fn spawn(backend: Backend, sharing: Sharing, broken: bool) -> Self {
        if env::var_os("IN_CHILD").is_some() {
            serve(backend, sharing);
        }
        let folder = tempfile::tempdir().unwrap();
        if broken {
            fs::write(folder.path().join(BROKEN), "").unwrap();
        }
        let mut child = this_test().current_dir(&folder).stdout(Stdio::piped()).spawn().unwrap();
        Self { printed: BufReader::new(child.stdout.take().unwrap()).lines(), child, folder }
    }

    fn start(backend: Backend, sharing: Sharing) -> (Self, SocketAddr, [u32; 2]) {
        let mut primary = Self::spawn(backend, sharing, false);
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

impl Drop for Primary {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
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
        let mut primary = Primary::spawn(backend, Sharing::RoundRobin, true);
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

    fn workers_exit_when_the_primary_is_killed(backend) {
        let (mut primary, address, workers) = Primary::start(backend, Sharing::Listener);
        assert!(workers.contains(&who(address)));
        primary.child.kill().unwrap();
        wait_until(|| workers.into_iter().all(has_exited));
    }
}
