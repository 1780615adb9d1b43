//! What the tests share.

#[path = "../../../eddyline-driver/tests/driver/uring_refusal.rs"]
mod uring_refusal;

use std::fs;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::ops::{Deref, DerefMut};
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant, SystemTime};

use eddyline::codec::Lines;
use eddyline::driver::Backend;
use eddyline::event_loop::LoopOptions;
use eddyline::net::{Protocol, ServerHandle};
use eddyline::{EventLoop, Pipeline, Server, time};

/// Only a test that has already failed waits this long.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

/// Turns each `fn name(backend)` into a test on each real driver.
macro_rules! on_both_drivers {
    ($(fn $name:ident($backend:ident) $body:block)*) => {$(
        mod $name {
            use super::*;

            fn run($backend: eddyline::driver::Backend) $body

            #[test]
            fn epoll() {
                run(eddyline::driver::Backend::Epoll);
            }

            #[test]
            fn uring() {
                if $crate::support::kernel_allows_uring() {
                    run(eddyline::driver::Backend::Uring);
                }
            }
        }
    )*};
}

pub(crate) fn kernel_allows_uring() -> bool {
    uring_refusal::can_test_uring(|| EventLoop::with_options(&options(Backend::Uring)))
}

pub(crate) fn options(backend: Backend) -> LoopOptions {
    LoopOptions { backend: Some(backend), ..LoopOptions::default() }
}

pub(crate) fn event_loop(backend: Backend) -> EventLoop {
    EventLoop::with_options(&options(backend)).unwrap()
}

pub(crate) fn block_on<T: 'static>(backend: Backend, future: impl Future<Output = T> + 'static) -> T {
    event_loop(backend).block_on(async { time::timeout(PATIENCE, future).await.expect("the test is stuck") }).unwrap()
}

/// A server on one loop and a free port.
pub(crate) fn server(backend: Backend) -> Server {
    Server::bind("127.0.0.1:0").unwrap().loops(1).loop_options(options(backend))
}

/// A server that is shut down when the test ends.
pub(crate) struct Running(ServerHandle);

pub(crate) fn start(server: Server, protocol: impl Protocol) -> Running {
    Running(server.start(protocol).unwrap())
}

impl Running {
    pub(crate) fn connect(&self) -> TcpStream {
        connect(self.address().as_ip().unwrap())
    }
}

impl Deref for Running {
    type Target = ServerHandle;

    fn deref(&self) -> &ServerHandle {
        &self.0
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.shutdown();
    }
}

pub(crate) fn connect(address: SocketAddr) -> TcpStream {
    let stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.set_write_timeout(Some(PATIENCE)).unwrap();
    stream.set_nodelay(true).unwrap();
    stream
}

/// A child process that is killed when the test ends.
pub(crate) struct Process(Child);

impl Process {
    pub(crate) fn spawn(command: &mut Command) -> Self {
        Self(command.spawn().unwrap())
    }
}

impl Deref for Process {
    type Target = Child;

    fn deref(&self) -> &Child {
        &self.0
    }
}

impl DerefMut for Process {
    fn deref_mut(&mut self) -> &mut Child {
        &mut self.0
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// Stands in for systemd, and hears what a program notifies it of.
pub(crate) struct ServiceManager(UnixDatagram);

impl ServiceManager {
    /// Listens in `folder`, and tells `command` so.
    pub(crate) fn of(command: &mut Command, folder: &Path) -> Self {
        let socket = UnixDatagram::bind(folder.join("notify")).unwrap();
        command.env("NOTIFY_SOCKET", folder.join("notify"));
        Self(socket)
    }

    pub(crate) fn next_message(&self) -> String {
        self.message_within(PATIENCE).expect("the program has sent nothing")
    }

    pub(crate) fn message_within(&self, wait: Duration) -> Option<String> {
        let mut message = [0; 64];
        let len = self.0.set_read_timeout(Some(wait)).and_then(|()| self.0.recv(&mut message)).ok()?;
        Some(str::from_utf8(&message[..len]).unwrap().trim().to_owned())
    }
}

/// Where `cargo test` has put an example of the crate under test.
///
/// `cargo test --test NAME` builds no examples, so this refuses one that is missing, or whose sources have changed since
/// it was built. Cargo lists those beside it, and rebuilds by the same dates, so a plain `cargo test` always passes.
pub(crate) fn example_path(name: &str) -> PathBuf {
    const ADVICE: &str = "run `cargo build --workspace --all-features --examples`";
    let path = std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join("examples").join(name);
    let modified = |path: &Path| path.metadata().and_then(|metadata| metadata.modified()).ok();
    let built = modified(&path).unwrap_or_else(|| panic!("the example `{name}` is missing: {ADVICE}"));
    // No build can catch up with a date in the future.
    let is_newer = |source: &&str| modified(source.as_ref()).is_some_and(|at| built < at && at <= SystemTime::now());
    if let Some(source) =
        fs::read_to_string(path.with_extension("d")).unwrap_or_default().split_whitespace().find(is_newer)
    {
        panic!("the example `{name}` is older than {source}: {ADVICE}");
    }
    path
}

pub(crate) fn echo() -> Pipeline {
    Pipeline::new().handle(|input, channel| channel.write(input.take_all()))
}

pub(crate) fn shout() -> Pipeline {
    Pipeline::new().then(Lines::new()).handle(|line, channel| channel.write(line.to_uppercase()))
}

/// Sends a line and returns the next one that comes back.
pub(crate) fn ask(stream: &mut (impl Read + Write), line: &str) -> String {
    stream.write_all(format!("{line}\n").as_bytes()).unwrap();
    read_line(stream)
}

pub(crate) fn read_line(stream: &mut impl Read) -> String {
    let (mut line, mut byte) = (Vec::new(), [0]);
    loop {
        stream.read_exact(&mut byte).unwrap();
        if byte == *b"\n" {
            return String::from_utf8(line).unwrap();
        }
        line.extend(byte);
    }
}

pub(crate) fn read_all(stream: &mut impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).unwrap();
    bytes
}

/// Bytes in which any loss, repeat or swap shows.
pub(crate) fn pattern(len: usize) -> Vec<u8> {
    let period: Vec<u8> = (0..len.min(65_521)).map(|at| (at ^ (at >> 8)) as u8).collect();
    let mut bytes = period.repeat(len.div_ceil(65_521));
    bytes.truncate(len);
    bytes
}

#[track_caller]
pub(crate) fn wait_until(mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < PATIENCE, "the condition never came true");
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// A record of what happened, in order, shared within one thread.
#[derive(Clone, Default)]
pub(crate) struct Log(std::rc::Rc<std::cell::RefCell<Vec<String>>>);

impl Log {
    pub(crate) fn add(&self, entry: impl ToString) {
        self.0.borrow_mut().push(entry.to_string());
    }

    /// A callback that adds `entry`.
    pub(crate) fn later<T: ToString>(&self, entry: T) -> impl Fn() + use<T> {
        let log = self.clone();
        move || log.add(entry.to_string())
    }

    /// The entries since the last call, with spaces between.
    pub(crate) fn take(&self) -> String {
        self.0.take().join(" ")
    }
}
