//! The loop and its driver: a driver of the program's own, the destructors of sent bytes, and memory after a burst.

use std::cell::Cell;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::rc::Rc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::task::Waker;
use std::thread;
use std::time::Duration;

use eddyline::driver::simulated::{Faults, Network};
use eddyline::driver::{self, *};
use eddyline::event_loop::{self, DriverFactory, LoopOptions};
use eddyline::memory::pool;
use eddyline::{Bytes, Client, EventLoop, Pipeline, Server, fs, time};

use crate::support::*;

thread_local! {
    static POLLS_FAIL: Cell<bool> = const { Cell::new(false) };
}

/// A real driver whose poller, once broken, returns at once with nothing until it is rebuilt. It does files itself.
/// Its polls fail on a thread that has set [`POLLS_FAIL`].
struct Breakable {
    real: Box<dyn Driver>,
    is_broken: Rc<Cell<bool>>,
    empty_polls: Rc<Cell<u32>>,
    finished: Vec<Completion>,
}

impl Breakable {
    fn new(backend: Backend) -> Self {
        let real = driver::open(Some(backend), &UringOptions::default()).unwrap();
        Self { real, is_broken: Rc::default(), empty_polls: Rc::default(), finished: Vec::new() }
    }
}

/// Bytes whose destructor uses the loop and its driver, and then panics.
struct Troublesome(Vec<u8>, Arc<AtomicUsize>);

impl AsRef<[u8]> for Troublesome {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Troublesome {
    fn drop(&mut self) {
        time::after(Duration::from_millis(1), || ());
        _ = (time::now(), event_loop::seed());
        self.1.fetch_add(1, Ordering::SeqCst);
        panic!("the destructor");
    }
}

/// Sends such bytes whole, to a peer that leaves, and to one that is still there when the loop is dropped.
fn check_troublesome_destructors(event_loop: EventLoop) {
    let (dropped, handle) = (Arc::new(AtomicUsize::new(0)), event_loop.handle());
    let count = dropped.clone();
    let stalled = event_loop.block_on(async move {
        let drops = count.clone();
        let server = Server::bind("127.0.0.1:0").unwrap().listen_local(move || {
            let drops = drops.clone();
            Pipeline::new().handle(move |input, channel| {
                let len = usize::from(input.take_all()[0]) << 16;
                channel.write(Bytes::from_owner(Troublesome(vec![0; len], drops.clone())));
            })
        });
        let address = server.await.unwrap().address().clone();
        let ask = async |blocks: u8| {
            let mut connection = Client::new().open(address.clone(), Pipeline::new()).await.unwrap();
            connection.write(vec![blocks]).await.unwrap();
            let first = connection.read().await.unwrap().unwrap().len();
            (connection, first)
        };
        for blocks in [1, 200] {
            let (mut connection, mut received) = ask(blocks).await;
            while received < usize::from(blocks) << 16 {
                received += connection.read().await.unwrap().unwrap().len();
            }
        }
        ask(255).await.0.abort(eddyline::Error::other("leaving"));
        while count.load(Ordering::SeqCst) < 3 {
            time::sleep(Duration::from_millis(1)).await;
        }
        ask(255).await
    });
    let _stalled = stalled.unwrap();
    drop(event_loop);
    assert_eq!((dropped.load(Ordering::SeqCst), handle.stats().panics), (4, 4));
}

#[test]
fn destructors_of_sent_bytes_may_use_a_simulated_loop_and_panic() {
    let driver = Network::new(1, Faults::none()).driver();
    check_troublesome_destructors(EventLoop::with_driver(Box::new(driver), &LoopOptions::default()).unwrap());
}

macro_rules! forward {
    ($($name:ident(&$($mutable:ident)?; $($argument:ident: $type:ty),*) $(-> $result:ty)?;)*) => {$(
        fn $name(&$($mutable)? self, $($argument: $type),*) $(-> $result)? {
            self.real.$name($($argument),*)
        }
    )*};
}

impl Driver for Breakable {
    forward! {
        waker(&;) -> Waker;
        listen(&mut; address: &Address, options: &SocketOptions) -> io::Result<(Socket, Address)>;
        accept(&mut; token: Token, listener: Socket);
        attach(&mut; token: Token, socket: Socket);
        connect(&mut; token: Token, address: &Address, options: &SocketOptions);
        watch(&mut; token: Token, descriptor: OwnedFd);
        await_ready(&mut; token: Token, interest: Interest);
        local_address(&; token: Token) -> io::Result<Address>;
        set_reading(&mut; token: Token, reading: bool);
        send(&mut; token: Token, output: Output) -> u64;
        shutdown(&mut; token: Token);
        close(&mut; token: Token, how: Close);
        close_all(&mut;);
        pop_spent(&mut;) -> Option<Segment>;
    }

    fn name(&self) -> &'static str {
        "breakable"
    }

    fn transfers_files(&self) -> bool {
        true
    }

    fn transfer(&mut self, token: Token, mut transfer: Transfer) {
        while !transfer.is_finished() {
            let (file, offset) = (transfer.file(), transfer.offset().unwrap());
            let mut step = transfer.unwritten().map_or_else(|| vec![0; transfer.remaining()], Vec::from);
            let len = if transfer.unwritten().is_some() {
                file.write_at(&step, offset)
            } else {
                file.read_at(&mut step, offset)
            };
            transfer.record(&step[..len.unwrap()]).unwrap();
        }
        let outcomes = [Outcome::Transferred(Box::new(transfer)), Outcome::Closed];
        self.finished.extend(outcomes.map(|outcome| Completion { token, outcome }));
    }

    fn poll(&mut self, timeout: Option<Duration>, completions: &mut Vec<Completion>) -> io::Result<bool> {
        if POLLS_FAIL.get() {
            return Err(io::Error::new(io::ErrorKind::OutOfMemory, "planted fault"));
        }
        if !self.finished.is_empty() {
            completions.append(&mut self.finished);
            return Ok(true);
        }
        if !self.is_broken.get() {
            return self.real.poll(timeout, completions);
        }
        self.empty_polls.set(self.empty_polls.get() + u32::from(timeout != Some(Duration::ZERO)));
        Ok(false)
    }

    fn rebuild(&mut self) -> io::Result<()> {
        self.is_broken.set(false);
        self.real.rebuild()
    }
}

on_both_drivers! {
    fn a_spinning_poller_is_replaced_mid_transfer_and_no_byte_is_lost(backend) {
        for options in [options(backend), LoopOptions { spin_limit: 7, ..options(backend) }] {
            let driver = Breakable::new(backend);
            let (is_broken, empty_polls) = (driver.is_broken.clone(), driver.empty_polls.clone());
            let event_loop = EventLoop::with_driver(Box::new(driver), &options).unwrap();
            let bytes = pattern(8 << 20);
            let expected = bytes.clone();
            let client = event_loop.block_on(async move {
                let received = Rc::new(Cell::new(0));
                let server = server(backend).listen_local(move || {
                    let (received, is_broken) = (received.clone(), is_broken.clone());
                    eddyline::Pipeline::new().handle(move |input, channel| {
                        let before = received.replace(received.get() + input.bytes().len());
                        is_broken.set(is_broken.get() || (before < 4 << 20 && received.get() >= 4 << 20));
                        channel.write(input.take_all());
                    })
                });
                let server = server.await.unwrap();
                let (address, running) = (server.address().as_ip().unwrap(), server.clone());
                let client = thread::spawn(move || {
                    let mut stream = connect(address);
                    let mut writer = stream.try_clone().unwrap();
                    thread::spawn(move || writer.write_all(&bytes).and_then(|()| writer.shutdown(std::net::Shutdown::Write)));
                    let outcome = (read_all(&mut stream), ask(&mut connect(address), "still listening"));
                    running.shutdown();
                    outcome
                });
                server.stopped().await;
                client
            });
            assert!(client.unwrap().join().unwrap() == (expected, "still listening".to_owned()));
            assert_eq!((event_loop.handle().stats().rebuilds, empty_polls.get()), (1, options.spin_limit));
        }
    }

    fn destructors_of_sent_bytes_may_use_the_loop_and_panic(backend) {
        check_troublesome_destructors(event_loop(backend));
    }

    fn every_loop_of_a_server_runs_on_a_custom_driver(backend) {
        let custom_driver = Some(DriverFactory::new(move || Ok(Box::new(Breakable::new(backend)))));
        let options = LoopOptions { custom_driver, ..LoopOptions::default() };
        let (sender, names) = mpsc::channel();
        let server = start(server(backend).loops(2).loop_options(options), move || {
            sender.send(event_loop::handle().driver_name()).unwrap();
            shout()
        });
        let mut clients = [server.connect(), server.connect()];
        for client in &mut clients {
            assert_eq!((ask(client, "hi").as_str(), names.recv().unwrap()), ("HI", "breakable"));
        }
    }

    fn a_failed_poll_is_the_cause_of_its_servers_failure(backend) {
        for loops in [1, 2] {
            let custom_driver = Some(DriverFactory::new(move || Ok(Box::new(Breakable::new(backend)))));
            let server = server(backend).loops(loops).loop_options(LoopOptions { custom_driver, ..LoopOptions::default() });
            let server = start(server, || Pipeline::new().handle(|_, _| POLLS_FAIL.set(true)));
            server.connect().write_all(b"x").unwrap();
            server.wait();
            assert!(server.failure().unwrap().to_string().ends_with("planted fault"));
        }
    }

    fn a_custom_driver_can_read_and_write_files(backend) {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("file");
        let event_loop = EventLoop::with_driver(Box::new(Breakable::new(backend)), &LoopOptions::default()).unwrap();
        let read = event_loop.block_on(async move {
            fs::File::create(&path).await?.write_at(0, pattern(1 << 20)).await?;
            fs::File::open(&path).await?.read_at(0, 2 << 20).await
        });
        assert!(read.unwrap().unwrap() == pattern(1 << 20));
    }

    fn an_idle_loop_wakes_to_empty_its_pool_and_then_tells_the_allocator(backend) {
        let options = LoopOptions { after_burst: || event_loop::handle().stop(), ..options(backend) };
        let event_loop = EventLoop::with_options(&options).unwrap();
        let _alive = event_loop.enter(event_loop::keep_alive);
        pool::give_back(Vec::with_capacity(8 << 20));
        event_loop.run().unwrap();
        assert_eq!(pool::spare_bytes(), 0);
    }

    fn the_allocator_is_told_when_a_crowd_has_left(backend) {
        let options = LoopOptions { after_burst: || event_loop::handle().stop(), ..options(backend) };
        let event_loop = EventLoop::with_options(&options).unwrap();
        let server = event_loop.block_on(server(backend).listen_local(shout)).unwrap().unwrap();
        let crowd: Vec<_> = (0..50).map(|_| connect(server.address().as_ip().unwrap())).collect();
        while server.connections() < crowd.len() {
            event_loop.run_once().unwrap();
        }
        event_loop.run_nowait().unwrap();
        drop(crowd);
        event_loop.run().unwrap();
        assert_eq!(server.connections(), 0);
    }
}
