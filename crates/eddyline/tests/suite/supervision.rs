//! What a server tells its program: that it has lost a loop or has a stuck one, and why each connection ended.

use std::error::Error as _;
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use eddyline::codec::Lines;
use eddyline::event_loop::{self, LoopHandle, LoopOptions, Outlook, SelectStrategy};
use eddyline::group::{Group, GroupOptions};
use eddyline::net::{ConnectionEnd, EndReason, ServerHandle, Shape, per_loop};
use eddyline::{Client, Error, Pipeline, Server};

use crate::process::this_test;
use crate::support::*;

fn group(loops: LoopOptions, name: &str, size: usize) -> Group {
    Group::with_options(size, GroupOptions { name: name.into(), loops, ..GroupOptions::default() })
}

/// Panics in the loop's own code, where no callback's containment reaches.
#[derive(Debug, Default)]
struct PanicOnRequest(AtomicBool);

impl SelectStrategy for PanicOnRequest {
    fn wait(&self, _: Outlook) -> Option<Duration> {
        assert!(!self.0.load(Ordering::Relaxed), "planted fault");
        Some(Duration::from_millis(5))
    }
}

/// Waits until the server has stopped by itself, and says why it did.
fn failure_of(server: &ServerHandle) -> String {
    wait_until(|| server.is_stopping());
    server.wait();
    assert!(!server.is_ready());
    server.failure().expect("the server has failed").to_string()
}

fn with_hook(server: Server) -> (Server, impl Fn() -> ConnectionEnd) {
    let (report, ends) = mpsc::channel();
    (server.on_connection_end(move |end| _ = report.send(end)), move || ends.recv_timeout(PATIENCE).unwrap())
}

fn tell_id() -> Pipeline {
    Pipeline::new().then(Lines::new().max_bytes(8)).handle(|_, channel| channel.write(channel.id().to_string()))
}

/// The error at the end of the chain of sources.
fn root_cause(error: &io::Error) -> &io::Error {
    std::iter::successors(error.source(), |&cause| cause.source()).last().unwrap().downcast_ref().unwrap()
}

on_both_drivers! {
    fn a_stopped_loop_fails_its_server_in_every_shape(backend) {
        type MakeShape = fn(Group, Group) -> Shape;
        let shapes: [MakeShape; 3] = [
            |doomed, _| Shape::Dealt { acceptors: None, workers: doomed },
            |doomed, workers| Shape::Dealt { acceptors: Some(doomed), workers },
            |doomed, _| Shape::ReusePort(doomed),
        ];
        for shape in shapes {
            let doomed = group(options(backend), "doomed", 2);
            let server = start(server(backend).shape(shape(doomed.clone(), group(options(backend), "other", 1))), shout);
            assert_eq!(ask(&mut server.connect(), "a"), "A");
            doomed.get(0).unwrap().stop();
            assert_eq!(failure_of(&server), r#"the server has lost its loop "doomed-0": it was stopped"#);
        }
    }

    fn a_loop_that_ended_before_its_first_connection_fails_the_server_when_it_is_chosen(backend) {
        let workers = group(options(backend), "early", 1);
        let server = start(server(backend).shape(Shape::Dealt { acceptors: None, workers: workers.clone() }), shout);
        let worker = workers.get(0).unwrap();
        worker.stop();
        wait_until(|| worker.is_stopped());
        let _stream = server.connect();
        assert!(failure_of(&server).contains("early-0"));
    }

    fn a_panic_in_a_loop_is_the_cause_of_its_servers_failure(backend) {
        for is_own_loop in [true, false] {
            let fault = Arc::new(PanicOnRequest::default());
            let faulty = LoopOptions { select_strategy: fault.clone(), ..options(backend) };
            let server = match is_own_loop {
                true => server(backend).loop_options(faulty),
                false => server(backend).shape(Shape::Dealt { acceptors: None, workers: group(faulty, "faulty", 1) }),
            };
            let server = start(server, shout);
            assert_eq!(ask(&mut server.connect(), "a"), "A");
            fault.0.store(true, Ordering::Relaxed);
            assert!(failure_of(&server).contains("planted fault"));
        }
    }

    fn a_protocol_that_cannot_be_set_up_on_a_worker_fails_the_server(backend) {
        let server = start(server(backend).loops(2), per_loop(|| -> fn() -> Pipeline { panic!("no state") }));
        let _stream = server.connect();
        assert!(failure_of(&server).contains("panicked"));
    }

    fn run_returns_an_error_when_a_worker_or_its_own_loop_is_stopped(backend) {
        for loops in [1, 2] {
            let (report, address) = mpsc::channel();
            let server = server(backend).loops(loops).on_listening(move |server| report.send(server.clone()).unwrap());
            let stop_the_loop = || Pipeline::new().handle(|_, _| LoopHandle::stop(&event_loop::handle()));
            let running = thread::spawn(move || server.run(stop_the_loop));
            let handle = address.recv().unwrap();
            connect(handle.address().as_ip().unwrap()).write_all(b"x").unwrap();
            assert!(running.join().unwrap().unwrap_err().to_string().contains("was stopped"));
            assert!(handle.failure().is_some());
        }
    }

    fn a_shutdown_is_no_failure_even_if_a_loop_is_stopped_during_it(backend) {
        let workers = group(options(backend), "late", 1);
        let server = start(server(backend).shape(Shape::Dealt { acceptors: None, workers: workers.clone() }), shout);
        let mut stream = server.connect();
        assert_eq!(ask(&mut stream, "a"), "A");
        stream.write_all(b"unfinished").unwrap();
        server.shutdown();
        workers.get(0).unwrap().stop();
        server.wait();
        assert!(server.failure().is_none());
    }

    fn the_service_managers_watchdog_is_not_fed_while_a_worker_is_stuck(backend) {
        if std::env::var_os("IN_CHILD").is_some() {
            let server = server(backend).loops(2).on_listening(|server| eprintln!("{}", server.address()));
            let read_stdin = || Pipeline::new().handle(|input, _| drop((input.take_all(), io::stdin().lines().next())));
            return server.run(read_stdin).unwrap();
        }
        let (mut command, folder) = (this_test(), tempfile::tempdir().unwrap());
        command.env("WATCHDOG_USEC", "40000").stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
        let manager = ServiceManager::of(&mut command, folder.path());
        let mut child = Process::spawn(&mut command);
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
        let mut stream = connect(lines.find_map(|line| line.unwrap().parse().ok()).unwrap());
        assert_eq!([manager.next_message(), manager.next_message()], ["READY=1", "WATCHDOG=1"]);
        stream.write_all(b"x").unwrap();
        wait_until(|| manager.message_within(Duration::from_millis(500)).is_none());
        drop(child.stdin.take());
        assert_eq!(manager.next_message(), "WATCHDOG=1");
    }

    fn the_hook_hears_of_a_refusal_an_error_and_a_clean_end(backend) {
        let (server, next_end) = with_hook(server(backend).loops(2).max_connections(2));
        let server = start(server, tell_id);
        let (mut polite, mut rude) = (server.connect(), server.connect());
        let ids = [&mut polite, &mut rude].map(|stream| ask(stream, "id"));
        let describe = |end: &ConnectionEnd| (end.id.map(|id| id.to_string()), end.peer.as_ip());

        let (extra, end) = (server.connect(), next_end());
        assert!(matches!(end.reason, EndReason::Refused));
        assert_eq!(describe(&end), (None, extra.local_addr().ok()));

        let expected = (Some(ids[1].clone()), rude.local_addr().ok());
        rude.write_all(b"a line that is too long\n").unwrap();
        read_all(&mut rude);
        drop(rude);
        let end = next_end();
        assert!(matches!(end.reason, EndReason::Failed(Error::TooLong { .. })), "{end:?}");
        assert_eq!(describe(&end), expected);

        let expected = (Some(ids[0].clone()), polite.local_addr().ok());
        drop(polite);
        let end = next_end();
        assert!(matches!(end.reason, EndReason::Clean), "{end:?}");
        assert_eq!(describe(&end), expected);
    }

    fn the_hook_hears_of_a_pipeline_that_could_not_be_made(backend) {
        let (server, next_end) = with_hook(server(backend));
        let server = start(server, || -> Pipeline { panic!("no pipeline") });
        let _stream = server.connect();
        assert!(matches!(next_end().reason, EndReason::Failed(Error::Panicked(_))));
    }

    fn a_hook_that_panics_harms_nothing(backend) {
        let server = start(server(backend).on_connection_end(|_| panic!("in the hook")), shout);
        for _ in 0..2 {
            assert_eq!(ask(&mut server.connect(), "a"), "A");
            wait_until(|| server.connections() == 0);
        }
        server.shutdown();
        server.wait();
        assert!(server.failure().is_none());
    }

    fn errors_of_listening_and_connecting_keep_the_systems_error_as_their_source(backend) {
        let first = start(server(backend), shout);
        let error = Server::bind(first.address()).unwrap().loop_options(options(backend)).start(shout).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::AddrInUse);
        assert!(root_cause(&error).raw_os_error().is_some());

        let address = first.address().as_ip().unwrap();
        first.shutdown();
        first.wait();
        let client = Client::new().resolver(move |_| async move { Ok(vec![address]) });
        let error = block_on(backend, async move { client.connect("name:1", shout()).await.unwrap_err() });
        assert_eq!(root_cause(&error).kind(), ErrorKind::ConnectionRefused);
        assert!(root_cause(&error).raw_os_error().is_some());
    }
}

on_both_drivers! {
    fn an_error_after_binding_fails_the_start(backend) {
        let failed = server(backend).on_bound(|_| Err(io::Error::other("nothing to serve"))).start(echo);
        assert_eq!(failed.unwrap_err().to_string(), "nothing to serve");
    }

    fn a_delayed_stop_waits_for_its_work_and_reports_that_it_failed(backend) {
        let server = start(server(backend), echo);
        let (delay, mut client) = (server.delay_stop().unwrap(), server.connect());
        ask(&mut client, "hello");
        server.shutdown();
        assert_eq!(read_all(&mut client), b"");
        assert!(server.delay_stop().is_some());
        delay.fail(Error::other("not saved"));
        assert_eq!(failure_of(&server), "not saved");
        assert!(server.delay_stop().is_none());
    }
}
