//! Servers over real sockets: shapes, binding, limits and shutdown.

use std::collections::HashSet;
use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use eddyline::channel::Limits;
use eddyline::codec::{LengthField, Lines};
use eddyline::driver::Backend;
use eddyline::group::{FewestConnections, Group, GroupOptions};
use eddyline::net::{Shape, WhenTaken};
use eddyline::pipeline::Text;
use eddyline::{Application, Channel, Client, Error, Event, Pipeline, Server, time};

use crate::support::*;

fn group(backend: Backend, name: &str, size: usize) -> Group {
    Group::with_options(size, GroupOptions { name: name.into(), loops: options(backend), ..GroupOptions::default() })
}

fn name_the_thread() -> Pipeline {
    Pipeline::new().then(Lines::new()).handle(|_, channel| channel.write(thread::current().name().unwrap()))
}

/// Sends `bytes` from another thread, ends the input, and returns all that comes back.
fn round_trip(server: &Running, bytes: &[u8]) -> Vec<u8> {
    let mut stream = server.connect();
    let mut writer = stream.try_clone().unwrap();
    thread::scope(|scope| {
        scope.spawn(move || writer.write_all(bytes).and_then(|()| writer.shutdown(Shutdown::Write)).unwrap());
        read_all(&mut stream)
    })
}

/// A client whose kernel takes only a couple of KiB ahead of its reads.
fn connect_narrowly(server: &Running) -> TcpStream {
    let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    socket.set_recv_buffer_size(2048).and_then(|()| socket.set_read_timeout(Some(PATIENCE))).unwrap();
    socket.connect(&server.address().as_ip().unwrap().into()).unwrap();
    socket.into()
}

/// More than a narrow client's kernel takes, and less than the server's does.
const LAST_REPLY_BYTES: usize = 12 << 10;

fn last_reply() -> Pipeline {
    Pipeline::new().then(Lines::new()).handle(|_, channel| {
        channel.write("x".repeat(LAST_REPLY_BYTES - 1));
        channel.close();
    })
}

/// Wraps a protocol so that the test hears why each channel closed.
fn reporting(protocol: fn() -> Pipeline) -> (impl Fn() -> Pipeline + Send + Sync, mpsc::Receiver<Option<Error>>) {
    struct Report(mpsc::Sender<Option<Error>>, Option<Pipeline>);
    impl Application<eddyline::pipeline::Stream> for Report {
        fn opened(&mut self, channel: &mut Channel<'_, eddyline::pipeline::Stream>) {
            let (report, control) = (self.0.clone(), channel.control().clone());
            channel.on_closed(move || _ = report.send(control.error()));
            channel.switch_application(self.1.take().unwrap());
        }
        fn read(&mut self, _: eddyline::pipeline::Input<'_>, _: &mut Channel<'_, eddyline::pipeline::Stream>) {}
    }
    let (report, causes) = mpsc::channel();
    (move || Pipeline::new().finish(Report(report.clone(), Some(protocol()))), causes)
}

on_both_drivers! {
    fn a_large_stream_is_echoed_whole_and_then_ended(backend) {
        let bytes = pattern(16 << 20);
        assert!(round_trip(&start(server(backend), echo), &bytes) == bytes);
    }

    fn frames_of_every_size_come_back_from_a_closure_and_from_a_task(backend) {
        let sizes = [0, 1, 16, 4096, 65_536, 1 << 20, 8 << 20, 60];
        let frames = sizes.map(|len| [&(len as u32).to_be_bytes()[..], &pattern(len)].concat()).concat();
        let closure = || Pipeline::new().then(LengthField::u32()).handle(|frame, channel| channel.write(frame));
        let task = || Pipeline::new().then(LengthField::u32()).spawn(async |mut connection| {
            while let Some(frame) = connection.read().await? {
                connection.write(frame).await?;
            }
            Ok(())
        });
        assert!(round_trip(&start(server(backend), closure), &frames) == frames);
        assert!(round_trip(&start(server(backend), task), &frames) == frames);
    }

    fn one_server_listens_on_ipv4_and_ipv6_with_a_protocol_for_each(backend) {
        let server = server(backend).also_bind("[::1]:0").unwrap().also_serve("localhost:0", echo).unwrap();
        let server = start(server, shout);
        let replies: Vec<_> = server.addresses().iter().map(|at| ask(&mut connect(at.as_ip().unwrap()), "hi")).collect();
        assert_eq!(replies, ["HI", "HI", "hi"]);
        assert!(server.addresses()[1].as_ip().unwrap().is_ipv6());
    }

    fn an_acceptor_group_deals_round_robin_to_workers_that_start_lazily(backend) {
        let (acceptors, workers) = (group(backend, "boss", 1), group(backend, "worker", 3));
        let shape = Shape::Dealt { acceptors: Some(acceptors.clone()), workers: workers.clone() };
        let server = start(server(backend).shape(shape), name_the_thread);
        assert_eq!((acceptors.started().count(), workers.started().count()), (1, 0));
        let names = [(); 4].map(|()| ask(&mut server.connect(), ""));
        assert_eq!(names, ["worker-0", "worker-1", "worker-2", "worker-0"]);
    }

    fn the_fewest_connections_chooser_fills_the_gap(backend) {
        let options = GroupOptions { chooser: Arc::new(FewestConnections), loops: options(backend), ..Default::default() };
        let workers = Group::with_options(2, options);
        let server = start(server(backend).shape(Shape::Dealt { acceptors: None, workers: workers.clone() }), name_the_thread);
        let mut streams = Vec::new();
        for expected in ["eddyline-0", "eddyline-1"] {
            streams.push(server.connect());
            assert_eq!(ask(streams.last_mut().unwrap(), ""), expected);
            wait_until(|| workers.connections(0) + workers.connections(1) == streams.len());
        }
        streams.pop();
        wait_until(|| workers.connections(1) == 0);
        assert_eq!(ask(&mut server.connect(), ""), "eddyline-1");
    }

    fn with_reuse_port_every_loop_accepts(backend) {
        let server = start(server(backend).shape(Shape::ReusePort(group(backend, "shared", 2))), name_the_thread);
        let mut names = HashSet::new();
        wait_until(|| {
            names.insert(ask(&mut server.connect(), ""));
            names.len() == 2
        });
    }

    fn a_bind_error_names_the_address_and_the_cause(backend) {
        let taken = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = taken.local_addr().unwrap();
        let error = server(backend).also_bind(address).unwrap().start(echo).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::AddrInUse);
        assert!(error.to_string().starts_with(&format!("cannot listen on {address}: Address already in use")), "{error}");
        let error = Server::bind("7000").unwrap_err().to_string();
        assert!(error.starts_with("cannot resolve \"7000\" as HOST:PORT"), "{error}");
    }

    fn a_taken_port_can_give_way_to_the_next(backend) {
        let taken = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = taken.local_addr().unwrap();
        let server = Server::bind(address).unwrap().loop_options(options(backend)).when_taken(WhenTaken::TryNextPorts(500));
        let server = start(server, shout);
        assert!(server.address().as_ip().unwrap().port() > address.port());
        assert_eq!(ask(&mut server.connect(), "hi"), "HI");
    }

    fn a_connection_past_the_cap_is_closed_and_a_freed_place_is_used(backend) {
        let server = start(server(backend).max_connections(1), shout);
        let mut first = server.connect();
        assert_eq!(ask(&mut first, "a"), "A");
        assert_eq!(read_all(&mut server.connect()), b"");
        assert_eq!(ask(&mut first, "b"), "B");
        drop(first);
        wait_until(|| server.connections() == 0);
        assert_eq!(ask(&mut server.connect(), "c"), "C");
    }

    fn a_panic_closes_its_own_channel_only(backend) {
        let (protocol, causes) = reporting(|| Pipeline::new().then(Lines::new()).handle(|line, channel| {
            assert_ne!(line, "boom", "as planned");
            channel.write(line);
        }));
        let server = start(server(backend), protocol);
        let (mut bystander, mut victim) = (server.connect(), server.connect());
        victim.write_all(b"before\nboom\nafter\n").unwrap();
        assert_eq!(read_all(&mut victim), b"before\n");
        drop(victim);
        assert!(matches!(causes.recv().unwrap(), Some(Error::Panicked(message)) if message.contains("as planned")));
        assert_eq!(ask(&mut bystander, "still here"), "still here");
    }

    fn a_client_that_does_not_read_is_pushed_back_on_and_loses_nothing(backend) {
        let server = start(server(backend), echo);
        let (mut stream, bytes) = (server.connect(), pattern(64 << 20));
        stream.set_write_timeout(Some(Duration::from_millis(200))).unwrap();
        let mut sent = 0;
        while let Ok(len) = stream.write(&bytes[sent..]) {
            sent += len;
            assert!(sent < bytes.len(), "the server took everything");
        }
        assert_eq!(ask(&mut server.connect(), "another"), "another");
        stream.shutdown(Shutdown::Write).unwrap();
        assert!(read_all(&mut stream) == bytes[..sent]);
    }

    fn a_peer_that_takes_nothing_is_reset(backend) {
        let (protocol, causes) = reporting(|| Pipeline::new().then(Lines::new()).handle(|_, channel| {
            channel.write("x".repeat(32 << 20));
            channel.close();
        }));
        let limits = Limits { stall_timeout: Duration::from_millis(50), ..Limits::default() };
        let server = start(server(backend).limits(limits), protocol);
        let mut stream = server.connect();
        stream.write_all(b"\n").unwrap();
        assert!(matches!(causes.recv().unwrap(), Some(Error::Stalled(_))));
        assert_eq!(stream.read_to_end(&mut Vec::new()).unwrap_err().kind(), ErrorKind::ConnectionReset);
    }

    fn a_reader_too_slow_to_make_room_in_the_kernel_is_not_cut(backend) {
        let limits = Limits { stall_timeout: Duration::from_secs(1), ..Limits::default() };
        let options = eddyline::net::SocketOptions { send_buffer_bytes: Some(4 << 20), ..Default::default() };
        let download = || Pipeline::new().then(Lines::new()).handle(|_, channel| channel.write("x".repeat(16 << 20)));
        let server = start(server(backend).limits(limits).socket_options(options), download);
        let socket = connect_narrowly(&server);
        (&socket).write_all(b"\n").unwrap();
        for _ in 0..80 {
            (&socket).read_exact(&mut [0; 1024]).unwrap();
            std::thread::sleep(Duration::from_millis(20));
        }
        assert_eq!(server.connections(), 1);
    }

    fn closing_over_unread_input_still_delivers_the_last_reply(backend) {
        let limits = Limits { linger: PATIENCE, ..Limits::default() };
        let server = start(server(backend).limits(limits), || Pipeline::new().then(Lines::new()).handle(|_, channel| {
            channel.write("x".repeat(1 << 20));
            channel.close();
        }));
        let mut stream = server.connect();
        stream.write_all(&b"go\n".repeat(4 << 20)).unwrap();
        assert_eq!(read_all(&mut stream).len(), (1 << 20) + 1);
    }

    fn lingering_lasts_until_a_slow_reader_has_the_last_reply(backend) {
        let limits = Limits { linger: Duration::from_millis(1), ..Limits::default() };
        let server = start(server(backend).limits(limits), last_reply);
        let mut slow = connect_narrowly(&server);
        slow.write_all(b"\n").and_then(|()| slow.read_exact(&mut [0])).unwrap();
        // This channel begins to linger later, so its close shows that the first one's time is up as well.
        let mut prompt = server.connect();
        prompt.write_all(b"\n").unwrap();
        assert_eq!(read_all(&mut prompt).len(), LAST_REPLY_BYTES);
        wait_until(|| server.connections() < 2);
        slow.write_all(b"a closed socket would answer this with a reset").unwrap();
        assert_eq!(read_all(&mut slow).len(), LAST_REPLY_BYTES - 1);
        wait_until(|| server.connections() == 0);
    }

    fn lingering_for_a_peer_that_takes_nothing_ends_at_the_stall_timeout(backend) {
        let limits = Limits { linger: Duration::ZERO, stall_timeout: Duration::from_millis(50), ..Limits::default() };
        let (protocol, causes) = reporting(last_reply);
        let server = start(server(backend).limits(limits), protocol);
        let mut stream = connect_narrowly(&server);
        stream.write_all(b"\n").unwrap();
        causes.recv_timeout(PATIENCE).expect("the channel is still open");
    }

    fn shutdown_stops_accepting_tells_handlers_and_finishes_work_in_hand(backend) {
        struct Slow(Option<eddyline::channel::Pause>);
        impl Application<Text> for Slow {
            fn read(&mut self, _: &str, channel: &mut Channel<'_, Text>) {
                self.0 = Some(channel.pause());
                channel.write("working");
            }
            fn event(&mut self, event: Event, channel: &mut Channel<'_, Text>) {
                if let Event::Shutdown = event {
                    channel.write("stopping");
                    let (handle, pause) = (channel.handle(), self.0.take());
                    time::after(Duration::from_millis(20), move || drop((handle.write("done"), pause)));
                }
                channel.pass(event);
            }
        }
        let server = start(server(backend).loops(2), || Pipeline::new().then(Lines::new()).finish(Slow(None)));
        let mut stream = server.connect();
        assert_eq!(ask(&mut stream, "work"), "working");
        server.shutdown();
        assert_eq!(read_all(&mut stream), b"stopping\ndone\n");
        drop(stream);
        server.wait();
        assert_eq!(server.connections(), 0);
    }

    fn shutdown_lets_a_half_sent_message_finish_and_closes_idle_connections(backend) {
        let server = start(server(backend), shout);
        let (mut idle, mut busy) = (server.connect(), server.connect());
        assert_eq!(ask(&mut idle, "a"), "A");
        busy.write_all(b"b\nhal").unwrap();
        assert_eq!(read_line(&mut busy), "B");
        server.shutdown();
        assert_eq!(read_all(&mut idle), b"");
        busy.write_all(b"f\n").unwrap();
        assert_eq!(read_all(&mut busy), b"HALF\n");
    }

    fn the_shutdown_deadline_resets_what_remains(backend) {
        let (protocol, causes) = reporting(shout);
        let server = start(server(backend).shutdown_deadline(Duration::from_millis(30)), protocol);
        let mut stream = server.connect();
        stream.write_all(b"a\nnever finished").unwrap();
        assert_eq!(read_line(&mut stream), "A");
        server.shutdown();
        server.wait();
        assert!(matches!(causes.recv().unwrap(), Some(Error::Stopped)));
    }

    fn a_client_talks_to_a_server_and_both_know_the_addresses(backend) {
        let server = start(server(backend), || Pipeline::new().then(Lines::new()).handle(|_, channel| {
            channel.write(format!("{} {}", channel.peer_address(), channel.local_address().unwrap()));
        }));
        let address = server.address().clone();
        block_on(backend, async move {
            let mut connection = Client::new().open(&address, Pipeline::new().then(Lines::new())).await.unwrap();
            connection.write("who").await.unwrap();
            let expected = format!("{} {address}", connection.local_address().unwrap());
            assert_eq!(connection.read().await.unwrap(), Some(expected));
            assert_eq!(connection.peer_address(), address);
            connection.close_output();
            assert_eq!(connection.read().await.unwrap(), None);
            connection.closed().await.unwrap();
        });
    }

    fn a_refused_connection_names_the_address(backend) {
        // Bound but not listening, so that no other test can be given the port.
        let unused = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
        unused.bind(&"127.0.0.1:0".parse::<std::net::SocketAddr>().unwrap().into()).unwrap();
        let address = unused.local_addr().unwrap().as_socket().unwrap();
        let error = block_on(backend, async move { Client::new().connect(address, echo()).await.unwrap_err() });
        assert_eq!(error.kind(), ErrorKind::ConnectionRefused);
        assert!(error.to_string().starts_with(&format!("cannot connect to {address}: ")), "{error}");
    }

    fn what_a_program_writes_just_before_it_ends_is_delivered(backend) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let reader = thread::spawn(move || read_all(&mut listener.accept().unwrap().0));
        block_on(backend, async move {
            let connection = Client::new().open(address, Pipeline::new()).await.unwrap();
            connection.handle().write(pattern(16 << 20)).unwrap();
        });
        assert!(reader.join().unwrap() == pattern(16 << 20));
    }

    fn two_peers_that_both_write_before_they_read_do_not_deadlock(backend) {
        let server = start(server(backend), echo);
        let address = server.address().clone();
        let received = block_on(backend, async move {
            let received = std::rc::Rc::new(std::cell::Cell::new(0));
            let count = received.clone();
            let client = Pipeline::new().handle(move |input, channel| {
                if count.replace(count.get() + input.take_all().len()) == 0 {
                    channel.write(pattern(32 << 20));
                    channel.close_output();
                }
            });
            struct Greet(Option<Pipeline>);
            impl Application<eddyline::pipeline::Stream> for Greet {
                fn opened(&mut self, channel: &mut Channel<'_, eddyline::pipeline::Stream>) {
                    channel.write("!");
                    channel.switch::<Self>(self.0.take().unwrap());
                }
                fn read(&mut self, _: eddyline::pipeline::Input<'_>, _: &mut Channel<'_, eddyline::pipeline::Stream>) {}
            }
            let channel = Client::new().connect(address, Pipeline::new().finish(Greet(Some(client)))).await.unwrap();
            channel.closed().await.unwrap();
            received.get()
        });
        assert_eq!(received, (32 << 20) + 1);
    }

    fn other_threads_write_through_a_remote_handle_until_the_channel_closes(backend) {
        let (report, handles) = mpsc::channel();
        let server = start(server(backend), move || {
            let report = report.clone();
            Pipeline::new().then(Lines::new()).handle(move |_, channel| report.send(channel.handle().remote()).unwrap())
        });
        let mut stream = server.connect();
        stream.write_all(b"\n").unwrap();
        let remote = handles.recv().unwrap();
        let writer = thread::spawn(move || {
            for number in 0..50_000 {
                futures_lite::future::block_on(remote.writable()).unwrap();
                remote.write(number.to_string()).unwrap();
            }
            remote.close();
            remote.write("late")
        });
        let expected: String = (0..50_000).map(|number| format!("{number}\n")).collect();
        assert!(read_all(&mut stream) == expected.as_bytes());
        assert_eq!(writer.join().unwrap(), Err(eddyline::channel::WriteError::Closed));
    }
}
