//! The driver under a [`TestChannel`](super::TestChannel): one connection whose peer and clock the test works by hand.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::task::Waker;
use std::time::{Duration, Instant};

use eddyline_driver::{
    Address, Clock, Close, Completion, Driver, Interest, Outcome, Output, Segment, Socket, SocketOptions, Token,
};

pub(super) const PEER_ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 50_000);
const LOCAL_ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 7000);

#[derive(Debug)]
pub(super) struct Peer {
    pub(super) now: Instant,
    pub(super) received: Vec<u8>,
    pub(super) window: Option<u64>,
    pub(super) saw_end: bool,
    /// The channel's token, until it is closed.
    token: Option<Token>,
    is_read: bool,
    input: VecDeque<Outcome>,
    unsent: VecDeque<u8>,
    reports: Vec<Completion>,
    spent: Vec<Segment>,
}

impl Default for Peer {
    fn default() -> Self {
        Self {
            now: Instant::now(),
            received: Vec::new(),
            window: None,
            saw_end: false,
            token: None,
            is_read: true,
            input: VecDeque::new(),
            unsent: VecDeque::new(),
            reports: Vec::new(),
            spent: Vec::new(),
        }
    }
}

impl Peer {
    pub(super) fn send(&mut self, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.input.push_back(Outcome::Received(bytes.to_vec().into()));
        }
    }

    pub(super) fn end(&mut self) {
        self.input.push_back(Outcome::EndOfInput);
    }

    pub(super) fn fail(&mut self, error: io::Error) {
        self.report(Outcome::Failed(error));
    }

    pub(super) fn has_news(&self) -> bool {
        let can_move = self.acceptable() > 0 || (self.is_read && !self.input.is_empty());
        !self.reports.is_empty() || (self.token.is_some() && can_move)
    }

    fn acceptable(&self) -> u64 {
        self.window.unwrap_or(u64::MAX).min(self.unsent.len() as u64)
    }

    fn report(&mut self, outcome: Outcome) {
        self.reports.extend(self.token.map(|token| Completion { token, outcome }));
    }
}

pub(super) struct MemoryDriver(pub(super) Rc<RefCell<Peer>>);

impl MemoryDriver {
    fn refuse(&self, token: Token) {
        self.0.borrow_mut().reports.push(Completion { token, outcome: Outcome::Failed(no_network()) });
    }
}

fn no_network() -> io::Error {
    io::Error::new(io::ErrorKind::Unsupported, "a test channel has no network; use a simulated loop")
}

impl Driver for MemoryDriver {
    fn name(&self) -> &'static str {
        "memory"
    }

    fn clock(&self) -> Clock {
        let peer = self.0.clone();
        Box::new(move || peer.borrow().now)
    }

    fn is_simulated(&self) -> bool {
        true
    }

    fn waker(&self) -> Waker {
        Waker::noop().clone()
    }

    fn listen(&mut self, _: &Address, _: &SocketOptions) -> io::Result<(Socket, Address)> {
        Err(no_network())
    }

    fn accept(&mut self, token: Token, _: Socket) {
        self.refuse(token);
    }

    fn attach(&mut self, token: Token, socket: Socket) {
        match socket {
            Socket::Virtual(_) => self.0.borrow_mut().token = Some(token),
            Socket::Os(_) => self.refuse(token),
        }
    }

    fn connect(&mut self, token: Token, _: &Address, _: &SocketOptions) {
        self.refuse(token);
    }

    fn watch(&mut self, token: Token, _: OwnedFd) {
        self.refuse(token);
    }

    fn await_ready(&mut self, _: Token, _: Interest) {}

    fn local_address(&self, _: Token) -> io::Result<Address> {
        Ok(Address::Ip(LOCAL_ADDRESS))
    }

    fn set_reading(&mut self, _: Token, reading: bool) {
        self.0.borrow_mut().is_read = reading;
    }

    fn send(&mut self, _: Token, mut output: Output) -> u64 {
        let mut peer = self.0.borrow_mut();
        while let Some(segment) = output.pop() {
            match &segment {
                Segment::Chunk(bytes) => peer.unsent.extend(&bytes[..]),
                Segment::Shared(bytes) => peer.unsent.extend(&bytes[..]),
                Segment::File(region) => match crate::fs::read_region(region.clone()) {
                    Ok(bytes) if bytes.len() as u64 == region.len => peer.unsent.extend(bytes),
                    Ok(_) => peer.fail(io::ErrorKind::UnexpectedEof.into()),
                    Err(error) => peer.fail(error),
                },
            }
            peer.spent.push(segment);
        }
        0
    }

    fn shutdown(&mut self, _: Token) {
        self.0.borrow_mut().saw_end = true;
    }

    fn close(&mut self, token: Token, how: Close) {
        let mut peer = self.0.borrow_mut();
        peer.saw_end |= peer.token.take_if(|own| *own == token).is_some() && how == Close::Orderly;
        peer.reports.push(Completion { token, outcome: Outcome::Closed });
    }

    fn close_all(&mut self) {}

    fn pop_spent(&mut self) -> Option<Segment> {
        self.0.borrow_mut().spent.pop()
    }

    fn poll(&mut self, _: Option<Duration>, completions: &mut Vec<Completion>) -> io::Result<bool> {
        let peer = &mut *self.0.borrow_mut();
        let taken = peer.acceptable();
        if taken > 0 && peer.token.is_some() {
            peer.received.extend(peer.unsent.drain(..taken as usize));
            peer.window = peer.window.map(|window| window - taken);
            peer.report(Outcome::Sent(taken));
        }
        if let Some(outcome) = peer.input.pop_front_if(|_| peer.is_read) {
            peer.report(outcome);
        }
        completions.append(&mut peer.reports);
        Ok(true)
    }

    fn rebuild(&mut self) -> io::Result<()> {
        Ok(())
    }
}
