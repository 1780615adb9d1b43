//! The contract between a loop and whatever does its I/O.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::task::Waker;
use std::time::{Duration, Instant};

use crate::{Address, Buffer, Datagrams, Output, Segment, Socket, SocketOptions, Transfer, Transmit};

/// Does one loop's I/O, on that loop's thread.
///
/// The loop names each socket with a [`Token`]. A token is in use from [`accept`](Self::accept),
/// [`attach`](Self::attach), [`attach_datagram`](Self::attach_datagram), [`connect`](Self::connect) or
/// [`watch`](Self::watch) until its [`Outcome::Closed`], which comes exactly once and only after
/// [`close`](Self::close). Operations that return no result report their errors as [`Outcome::Failed`].
///
/// A driver never drops shared bytes that it was given, because their owner's destructor is the program's code, which
/// may panic or call the driver. It hands them back through [`pop_spent`](Self::pop_spent).
pub trait Driver {
    /// A short name for logs and metrics, such as `uring`.
    fn name(&self) -> &'static str;

    /// The loop's source of monotonic time. The loop asks for it once.
    fn clock(&self) -> Clock {
        Box::new(Instant::now)
    }

    /// A fresh value to seed a hash or a generator with.
    fn seed(&mut self) -> u64 {
        RandomState::new().hash_one(())
    }

    /// Whether the clock and the network are virtual, so that no work may leave the loop's thread.
    fn is_simulated(&self) -> bool {
        false
    }

    /// Makes the current or the next [`poll`](Self::poll) return. It stays valid across
    /// [`rebuild`](Self::rebuild), and is harmless once the driver has gone.
    fn waker(&self) -> Waker;

    /// Opens a listening socket. Returns it with the address that it got.
    fn listen(&mut self, address: &Address, options: &SocketOptions) -> io::Result<(Socket, Address)>;

    /// Takes over a listening socket and reports each connection as [`Outcome::Accepted`].
    ///
    /// An error that concerns one connection is skipped. Any other is reported and stops the accepting until
    /// [`set_reading`](Self::set_reading) turns it on again.
    fn accept(&mut self, token: Token, listener: Socket);

    /// Takes over a connected socket, a pipe or a terminal, makes it non-blocking and starts receiving.
    ///
    /// A pipe's write end receives nothing, and reports [`Outcome::EndOfInput`] after [`shutdown`](Self::shutdown).
    fn attach(&mut self, token: Token, socket: Socket);

    /// Connects, reports [`Outcome::Connected`] and starts receiving.
    fn connect(&mut self, token: Token, address: &Address, options: &SocketOptions);

    /// Opens `count` UDP sockets that share one port, each peer's datagrams going to one of them. Returns them with the
    /// address that they got. The port must be free, unless `options` says that it may be shared.
    fn bind_datagram(
        &mut self,
        _address: SocketAddr,
        _options: &SocketOptions,
        _count: usize,
    ) -> io::Result<(Vec<Socket>, SocketAddr)> {
        Err(no_datagrams(self.name()))
    }

    /// Opens a UDP socket on a free port that hears from `peer` alone. Returns it with the address that it got.
    fn connect_datagram(&mut self, _peer: SocketAddr, _options: &SocketOptions) -> io::Result<(Socket, SocketAddr)> {
        Err(no_datagrams(self.name()))
    }

    /// Takes over a UDP socket. It reports [`Outcome::Datagrams`] once [`set_reading`](Self::set_reading) has turned it on.
    fn attach_datagram(&mut self, _token: Token, _socket: Socket) -> io::Result<()> {
        Err(no_datagrams(self.name()))
    }

    /// Sends from the front of `transmits` without waiting, and returns how many it sent: at least one.
    ///
    /// # Errors
    ///
    /// An error concerns the first transmit, of which nothing was sent. After `WouldBlock`, [`Outcome::Ready`] says when
    /// to try again. A driver may refuse a transmit that has segments, and yet take them one at a time.
    fn send_datagrams(&mut self, _token: Token, _transmits: &[Transmit<'_>]) -> io::Result<usize> {
        Err(no_datagrams(self.name()))
    }

    /// Takes over a descriptor that the caller reads and writes itself, through a duplicate.
    fn watch(&mut self, token: Token, descriptor: OwnedFd);

    /// Reports [`Outcome::Ready`] once, as soon as a watched descriptor is ready, has hung up or has failed.
    fn await_ready(&mut self, token: Token, interest: Interest);

    /// Whether [`transfer`](Self::transfer) works. If not, the caller has to use a thread.
    fn transfers_files(&self) -> bool {
        false
    }

    /// Reads or writes a file. Reports [`Outcome::Transferred`] or [`Outcome::Failed`] and then, unasked,
    /// [`Outcome::Closed`].
    fn transfer(&mut self, _token: Token, _transfer: Transfer) {
        unreachable!("the {} driver does not transfer files", self.name())
    }

    /// The near end of a socket.
    fn local_address(&self, token: Token) -> io::Result<Address>;

    /// How many sent bytes the kernel still holds for the peer, if it says. A slow peer lowers this long before there
    /// is room for another [`Outcome::Sent`].
    fn undelivered_bytes(&self, _token: Token) -> Option<u32> {
        None
    }

    /// Stops or restarts receiving or accepting. A bounded amount that was under way is still reported.
    fn set_reading(&mut self, token: Token, reading: bool);

    /// Sends all of `output`. Returns how many bytes the kernel took at once; [`Outcome::Sent`] reports the rest
    /// as it goes. The caller waits until every byte is accounted for before it sends on this token again.
    fn send(&mut self, token: Token, output: Output) -> u64;

    /// Ends the outgoing half of a connection. No send may be under way.
    fn shutdown(&mut self, token: Token);

    /// Abandons what is under way and closes the socket. The caller ignores what else comes before
    /// [`Outcome::Closed`], except that connections already accepted are still its to serve.
    fn close(&mut self, token: Token, how: Close);

    /// Completes the closes that are under way without waiting, so that their ports are free and their output is spent.
    /// The next [`poll`](Self::poll) reports them. This may use up a wake-up that was meant for that poll.
    /// A driver whose closes take no time need not implement it.
    fn finish_closing(&mut self) -> io::Result<()> {
        Ok(())
    }

    /// Closes every socket and ends every transfer, reporting nothing. All that was being sent is then spent.
    /// The loop calls this before it drops the driver.
    fn close_all(&mut self);

    /// Takes one of the shared or file segments that have been sent or abandoned, for the caller to drop.
    fn pop_spent(&mut self) -> Option<Segment>;

    /// Waits until something completes, the waker is used or `timeout` has passed, and appends the completions.
    ///
    /// Returns whether anything happened at all, a wake-up or the driver's own business included. `false` before the
    /// timeout is an empty wake-up, which the loop counts to detect a spinning poller.
    fn poll(&mut self, timeout: Option<Duration>, completions: &mut Vec<Completion>) -> io::Result<bool>;

    /// Replaces the kernel's poller with a new one. Every socket and every byte under way carries over.
    fn rebuild(&mut self) -> io::Result<()>;

    /// Whether a burst has left memory behind that [`trim`](Self::trim) will free.
    fn holds_spare_memory(&self) -> bool {
        false
    }

    /// Frees the memory that has gone unused since the last call. The loop calls this every second for as long as the
    /// driver [holds spare memory](Self::holds_spare_memory).
    fn trim(&mut self) {}
}

fn no_datagrams(driver: &str) -> io::Error {
    io::Error::new(io::ErrorKind::Unsupported, format!("the {driver} driver has no datagrams"))
}

/// Reads the monotonic time.
pub type Clock = Box<dyn Fn() -> Instant>;

/// The loop's name for a socket. Tokens are small and reused, so a driver can index a table with them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Token(pub u32);

/// Something that happened to one socket.
#[derive(Debug)]
pub struct Completion {
    /// The socket.
    pub token: Token,
    /// What happened.
    pub outcome: Outcome,
}

/// What a driver reports.
#[derive(Debug)]
#[non_exhaustive]
pub enum Outcome {
    /// A listener has a new connection, from this peer.
    Accepted(Socket, Address),
    /// An outgoing connection is established.
    Connected,
    /// Bytes arrived; never none.
    Received(Buffer),
    /// Datagrams arrived; never none.
    Datagrams(Datagrams),
    /// A UDP socket has heard that a datagram which it sent was not delivered. It is still of use.
    Undelivered(io::Error),
    /// The peer ended its half of the connection, and all that it sent has been reported.
    EndOfInput,
    /// The kernel took this many more bytes.
    Sent(u64),
    /// A call on a watched descriptor, or a send of datagrams, is worth trying.
    Ready(Interest),
    /// A read or write of a file is finished.
    Transferred(Box<Transfer>),
    /// An operation failed. A connection is of no further use.
    Failed(io::Error),
    /// The socket is closed and the token is free.
    Closed,
}

/// What a watched descriptor should be ready for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interest {
    /// Reading.
    Read,
    /// Writing.
    Write,
}

/// How the peer sees a close.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Close {
    /// What the kernel has taken is delivered, then the stream ends.
    Orderly,
    /// The connection is reset, so that a cut-off stream cannot pass for a whole one.
    Reset,
}
