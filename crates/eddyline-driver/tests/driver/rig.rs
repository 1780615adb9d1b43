//! A driver, with a record of what it has reported for each token.

use std::io::{self, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use eddyline_driver::simulated::{Faults, Network};
use eddyline_driver::*;

/// Runs each function as a test on every kind of real driver, and after `simulated:` on the simulated one too.
macro_rules! suite {
    (simulated: $($test:ident),* $(,)?) => {
        suite!($($test),*);
        suite!(@on simulated $($test)*);
    };
    ($($test:ident),* $(,)?) => {
        suite!(@on uring $($test)*);
        suite!(@on tiny_uring $($test)*);
        suite!(@on single_shot_uring $($test)*);
        suite!(@on sqpoll_uring $($test)*);
        suite!(@on epoll $($test)*);
    };
    (@on $kind:ident $($test:ident)*) => {
        mod $kind {
            $(#[test] fn $test() {
                if !stringify!($kind).ends_with("uring") || crate::rig::kernel_allows_uring() {
                    super::$test(crate::rig::Rig::$kind())
                }
            })*
        }
    };
}

pub(crate) fn kernel_allows_uring() -> bool {
    // Asked of the kernel directly, so that a fault in the driver cannot pass for a refusal.
    crate::uring_refusal::can_test_uring(|| {
        io_uring::IoUring::<io_uring::squeue::Entry>::builder().setup_single_issuer().setup_defer_taskrun().build(1)
    })
}

#[derive(Default)]
pub(crate) struct Record {
    pub(crate) accepted: Vec<(Socket, Address)>,
    pub(crate) connected: bool,
    pub(crate) received: Vec<u8>,
    pub(crate) datagrams: Vec<Vec<u8>>,
    pub(crate) ended: bool,
    pub(crate) sent: u64,
    pub(crate) ready: Vec<Interest>,
    pub(crate) failure: Option<io::Error>,
    pub(crate) closed: bool,
}

pub(crate) struct Rig {
    pub(crate) driver: Box<dyn Driver>,
    records: Vec<Record>,
}

impl Rig {
    pub(crate) fn uring() -> Self {
        Self::uring_with(UringOptions::default())
    }

    /// Overflows its submission queue, its completion queue and its buffers all the time.
    pub(crate) fn tiny_uring() -> Self {
        Self::uring_with(UringOptions { ring_entries: 1, buffer_count: 2, buffer_bytes: 4096, ..Default::default() })
    }

    pub(crate) fn single_shot_uring() -> Self {
        Self::uring_with(UringOptions { multishot_receive: false, ..Default::default() })
    }

    pub(crate) fn sqpoll_uring() -> Self {
        Self::uring_with(UringOptions {
            sqpoll: Some(Duration::from_millis(1)),
            ring_entries: 16,
            ..Default::default()
        })
    }

    pub(crate) fn epoll() -> Self {
        Self::new(open(Some(Backend::Epoll), &UringOptions::default()).unwrap())
    }

    pub(crate) fn simulated() -> Self {
        let faults =
            Faults { lost_datagrams: 0.0, duplicated_datagrams: 0.0, reordered_datagrams: 0.0, ..Faults::default() };
        Self::new(Box::new(Network::new(1, faults).driver()))
    }

    /// The real drivers that run here.
    pub(crate) fn real() -> impl Iterator<Item = fn() -> Self> {
        [Self::epoll as fn() -> Self].into_iter().chain(kernel_allows_uring().then_some(Self::uring as _))
    }

    pub(crate) fn new(driver: Box<dyn Driver>) -> Self {
        Self { driver, records: Vec::new() }
    }

    fn uring_with(options: UringOptions) -> Self {
        Self::new(open(Some(Backend::Uring), &options).unwrap())
    }

    pub(crate) fn token(&mut self) -> Token {
        self.records.push(Record::default());
        Token(self.records.len() as u32 - 1)
    }

    pub(crate) fn turn(&mut self, timeout: Duration) -> bool {
        let mut completions = Vec::new();
        let happened = self.driver.poll(Some(timeout), &mut completions).unwrap();
        for Completion { token, outcome } in completions {
            let record = &mut self[token];
            assert!(!record.closed, "{outcome:?} came after Closed");
            match outcome {
                Outcome::Accepted(socket, peer) => record.accepted.push((socket, peer)),
                Outcome::Connected => record.connected = true,
                Outcome::Received(bytes) => {
                    assert!(!bytes.is_empty() && !record.ended);
                    record.received.extend_from_slice(&bytes);
                }
                Outcome::Datagrams(datagrams) => {
                    assert!(!datagrams.is_empty());
                    record.datagrams.extend(datagrams.iter().map(|(bytes, _)| bytes.to_vec()));
                }
                Outcome::EndOfInput => assert!(!std::mem::replace(&mut record.ended, true), "input ended twice"),
                Outcome::Sent(count) => record.sent += count,
                Outcome::Ready(interest) => record.ready.push(interest),
                Outcome::Failed(error) | Outcome::Undelivered(error) => record.failure = Some(error),
                Outcome::Closed => record.closed = true,
                other => panic!("unexpected {other:?}"),
            }
        }
        while self.driver.pop_spent().is_some() {}
        happened
    }

    #[track_caller]
    pub(crate) fn until(&mut self, mut done: impl FnMut(&mut Self) -> bool) {
        let give_up = Instant::now() + Duration::from_secs(60);
        while !done(self) {
            assert!(Instant::now() < give_up, "the driver has stalled");
            self.turn(Duration::from_millis(20));
        }
    }

    /// Turns until nothing happens any more, which a spinning driver never reaches.
    #[track_caller]
    pub(crate) fn settle(&mut self) {
        self.until(|rig| (0..3).all(|_| !rig.turn(Duration::from_millis(5))));
    }

    pub(crate) fn listen_at(&mut self, address: &Address) -> (Token, Address) {
        let (socket, address) = self.driver.listen(address, &SocketOptions::default()).unwrap();
        let token = self.token();
        self.driver.accept(token, socket);
        (token, address)
    }

    pub(crate) fn listen(&mut self) -> (Token, Address) {
        self.listen_at(&ip("127.0.0.1:0"))
    }

    pub(crate) fn connect(&mut self, address: &Address) -> Token {
        let token = self.token();
        self.driver.connect(token, address, &SocketOptions::default());
        token
    }

    pub(crate) fn attach(&mut self, socket: Socket) -> Token {
        let token = self.token();
        self.driver.attach(token, socket);
        token
    }

    pub(crate) fn accept(&mut self, listener: Token) -> Token {
        self.until(|rig| !rig[listener].accepted.is_empty());
        let (socket, _) = self[listener].accepted.remove(0);
        self.attach(socket)
    }

    /// A client and a server, both on the driver.
    pub(crate) fn pair(&mut self) -> (Token, Token) {
        let (listener, address) = self.listen();
        let client = self.connect(&address);
        let server = self.accept(listener);
        self.until(|rig| rig[client].connected);
        self.close(listener);
        (client, server)
    }

    /// A blocking client, and its server on the driver.
    pub(crate) fn pair_with_std(&mut self) -> (TcpStream, Token) {
        let (listener, address) = self.listen();
        let client = TcpStream::connect(address.as_ip().unwrap()).unwrap();
        let server = self.accept(listener);
        self.close(listener);
        (client, server)
    }

    pub(crate) fn send_output(&mut self, token: Token, output: Output) {
        self[token].sent += self.driver.send(token, output);
    }

    pub(crate) fn send(&mut self, token: Token, bytes: &[u8]) {
        let mut output = Output::default();
        output.copy(bytes);
        self.send_output(token, output);
    }

    /// Waits until `to` has received exactly `bytes`, and `from` has accounted for them.
    #[track_caller]
    pub(crate) fn expect_delivery(&mut self, from: Token, to: Token, bytes: &[u8]) {
        self.until(|rig| rig[to].received.len() >= bytes.len() && rig[from].sent >= bytes.len() as u64);
        assert!(std::mem::take(&mut self[to].received) == bytes, "the bytes differ");
        assert_eq!(std::mem::take(&mut self[from].sent), bytes.len() as u64);
    }

    #[track_caller]
    pub(crate) fn transfer(&mut self, from: Token, to: Token, bytes: &[u8]) {
        self.send(from, bytes);
        self.expect_delivery(from, to, bytes);
    }

    #[track_caller]
    pub(crate) fn failure(&mut self, token: Token) -> io::Error {
        self.until(|rig| rig[token].failure.is_some());
        self[token].failure.take().unwrap()
    }

    pub(crate) fn close(&mut self, token: Token) {
        self.driver.close(token, Close::Orderly);
        self.until(|rig| rig[token].closed);
    }
}

impl std::ops::Index<Token> for Rig {
    type Output = Record;

    fn index(&self, token: Token) -> &Record {
        &self.records[token.0 as usize]
    }
}

impl std::ops::IndexMut<Token> for Rig {
    fn index_mut(&mut self, token: Token) -> &mut Record {
        &mut self.records[token.0 as usize]
    }
}

pub(crate) fn ip(address: &str) -> Address {
    address.parse::<SocketAddr>().unwrap().into()
}

/// Bytes whose period is a prime, so that a lost or swapped block shows.
pub(crate) fn pattern(len: usize) -> Vec<u8> {
    let period: Vec<u8> = (0..4099u32).map(|index| (index.wrapping_mul(2_654_435_761) >> 24) as u8).collect();
    let mut bytes = period.repeat(len / period.len() + 1);
    bytes.truncate(len);
    bytes
}

pub(crate) fn file_with(bytes: &[u8]) -> Arc<std::fs::File> {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).unwrap();
    Arc::new(file)
}

/// More than the socket buffers of a loopback connection hold.
pub(crate) const FLOOD_BYTES: usize = 16 << 20;
