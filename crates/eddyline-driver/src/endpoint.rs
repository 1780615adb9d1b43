//! A descriptor that a real driver has taken over, and the non-blocking calls on it.
//!
//! The readiness driver does all its I/O through these calls. The io_uring driver uses them for what the ring does
//! badly: files, pipes and terminals.

use std::io::{self, ErrorKind, IoSlice};
use std::os::fd::OwnedFd;

use bytes::BytesMut;

use crate::outgoing::{MAX_SLICES, Outgoing, file_ended_early};
use crate::output::Piece;
use crate::sys::{errors, net, stream};
use crate::{Address, Buffer, Close, Completion, Outcome, Socket, SocketOptions, Token};

/// How much one socket may write before the others get a turn.
const WRITE_BUDGET_BYTES: u64 = 2 << 20;
/// The most that one read takes, and the least that it asks for.
const MAX_READ_BYTES: usize = 256 << 10;
const MIN_READ_BYTES: usize = 64 << 10;
const ARENA_BYTES: usize = 320 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Listener,
    Connecting,
    Stream,
    /// A terminal, the read end of a pipe, or anything else that is not a socket.
    Device,
    /// The write end of a pipe.
    Sink,
    Watched,
}

#[derive(Debug)]
pub(crate) struct Endpoint {
    pub(crate) fd: OwnedFd,
    pub(crate) role: Role,
    /// Whether the loop wants input. For a watched descriptor, whether it awaits readability.
    pub(crate) reading: bool,
    /// Whether the loop awaits a watched descriptor's writability.
    pub(crate) awaits_writable: bool,
    input_ended: bool,
    pub(crate) failed: bool,
    /// Why a write failed, while what the peer sent before its reset is still being read.
    write_error: Option<i32>,
    pub(crate) outgoing: Outgoing,
}

/// Whether a descriptor is worth another call before the kernel says so.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Left {
    More,
    /// A read came back short, so there is no more data, though the end of input may still be waiting.
    NoData,
    Nothing,
}

impl Endpoint {
    pub(crate) fn listener(socket: Socket) -> io::Result<Self> {
        Ok(Self::new(non_blocking(socket)?, Role::Listener))
    }

    pub(crate) fn attached(socket: Socket) -> io::Result<Self> {
        let fd = non_blocking(socket)?;
        let role = if stream::is_socket(&fd) {
            Role::Stream
        } else if stream::is_write_only(&fd)? {
            Role::Sink
        } else {
            Role::Device
        };
        Ok(Self::new(fd, role))
    }

    pub(crate) fn connecting(address: &Address, options: &SocketOptions) -> io::Result<Self> {
        Ok(Self::new(net::start_connecting(address, options)?, Role::Connecting))
    }

    pub(crate) fn watched(fd: OwnedFd) -> Self {
        Self { reading: false, ..Self::new(fd, Role::Watched) }
    }

    fn new(fd: OwnedFd, role: Role) -> Self {
        let outgoing = Outgoing::default();
        Self {
            fd,
            role,
            reading: true,
            awaits_writable: false,
            input_ended: false,
            failed: false,
            write_error: None,
            outgoing,
        }
    }

    pub(crate) fn wants_input(&self) -> bool {
        self.reading && !self.input_ended && !self.failed && !matches!(self.role, Role::Connecting | Role::Sink)
    }

    pub(crate) fn wants_output(&self) -> bool {
        !self.failed
            && self.write_error.is_none()
            && (!self.outgoing.is_empty() || self.role == Role::Connecting || self.awaits_writable)
    }

    /// A listener stops until it is told to read again; anything else is finished.
    pub(crate) fn fail(&mut self, error: io::Error, report: &mut Report<'_>) {
        if self.role == Role::Listener {
            self.reading = false;
        } else if std::mem::replace(&mut self.failed, true) {
            return;
        }
        report.push(Outcome::Failed(error));
    }

    /// Takes on the error of a write if the connection was reset, and otherwise gives it back. A peer that refuses an
    /// upload often says why just before its reset, so the error is reported after the input, which must now end.
    pub(crate) fn postpone(&mut self, error: io::Error) -> io::Result<()> {
        let code = if self.wants_input() { stream::reset_code(&self.fd, &error) } else { None };
        self.write_error = Some(code.ok_or(error)?);
        Ok(())
    }

    pub(crate) fn set_reading(&mut self, reading: bool, report: &mut Report<'_>) {
        self.reading = reading;
        if let Some(code) = self.write_error.filter(|_| !reading) {
            self.fail(io::Error::from_raw_os_error(code), report);
        }
    }

    pub(crate) fn end_input(&mut self, report: &mut Report<'_>) {
        if let Some(code) = self.write_error {
            return self.fail(io::Error::from_raw_os_error(code), report);
        }
        self.input_ended = true;
        report.push(Outcome::EndOfInput);
    }

    /// Does what a readable descriptor calls for, with one system call at most.
    pub(crate) fn on_readable(&mut self, arena: &mut Arena, report: &mut Report<'_>) -> Left {
        let result = match self.role {
            Role::Listener => self.accept(report),
            Role::Watched => {
                self.reading = false;
                report.push(Outcome::Ready(crate::Interest::Read));
                Ok(Left::Nothing)
            }
            _ => self.read(arena, report),
        };
        self.settle(result, report)
    }

    /// Does what a writable descriptor calls for.
    pub(crate) fn on_writable(&mut self, report: &mut Report<'_>) -> Left {
        match self.role {
            Role::Watched => {
                self.awaits_writable = false;
                report.push(Outcome::Ready(crate::Interest::Write));
                Left::Nothing
            }
            Role::Connecting => {
                let result = self.finish_connecting(report);
                self.settle(result, report)
            }
            _ => {
                let (sent, result) = self.write();
                if sent > 0 {
                    report.push(Outcome::Sent(sent));
                }
                self.settle(result, report)
            }
        }
    }

    /// Writes what the kernel takes at once, and returns how much that was.
    pub(crate) fn send_now(&mut self, report: &mut Report<'_>) -> (u64, Left) {
        if self.failed || self.role == Role::Connecting {
            return (0, Left::Nothing);
        }
        let (sent, result) = self.write();
        (sent, self.settle(result, report))
    }

    pub(crate) fn shutdown(&mut self, report: &mut Report<'_>) {
        match self.role {
            Role::Sink => self.end_input(report),
            // This fails only if the connection is gone, which the next receive reports with its true cause.
            _ => drop(stream::end_output(&self.fd)),
        }
    }

    pub(crate) fn prepare_close(&self, how: Close) {
        if how == Close::Reset && self.role == Role::Stream {
            // If this fails the connection is gone already.
            let _ = stream::reset_on_close(&self.fd);
        }
    }

    pub(crate) fn local_address(&self) -> io::Result<Address> {
        match self.role {
            Role::Device | Role::Sink => Ok(Address::Unnamed),
            _ => net::local_address(&self.fd),
        }
    }

    pub(crate) fn undelivered_bytes(&self) -> Option<u32> {
        stream::undelivered_bytes(&self.fd)
    }

    #[inline]
    fn settle(&mut self, result: io::Result<Left>, report: &mut Report<'_>) -> Left {
        result.unwrap_or_else(|error| match error.kind() {
            ErrorKind::WouldBlock => Left::Nothing,
            ErrorKind::Interrupted => Left::More,
            _ => {
                self.fail(error, report);
                // Connections still wait in a failed listener's queue, and no new event will say so.
                if self.role == Role::Listener { Left::More } else { Left::Nothing }
            }
        })
    }

    fn accept(&mut self, report: &mut Report<'_>) -> io::Result<Left> {
        match net::accept(&self.fd) {
            Ok((socket, peer)) => report.push(Outcome::Accepted(Socket::Os(socket), peer)),
            Err(error) if errors::concerns_one_connection(&error) => {}
            Err(error) => return Err(error),
        }
        Ok(Left::More)
    }

    fn finish_connecting(&mut self, report: &mut Report<'_>) -> io::Result<Left> {
        net::finish_connecting(&self.fd)?;
        self.role = Role::Stream;
        report.push(Outcome::Connected);
        Ok(Left::More)
    }

    fn read(&mut self, arena: &mut Arena, report: &mut Report<'_>) -> io::Result<Left> {
        let (buffer, filled) = arena.read(&self.fd, self.role)?;
        if buffer.is_empty() {
            self.end_input(report);
            return Ok(Left::Nothing);
        }
        report.push(Outcome::Received(buffer));
        // A terminal gives one line a call, so only a socket's short read proves anything.
        Ok(if filled || self.role != Role::Stream { Left::More } else { Left::NoData })
    }

    fn write(&mut self) -> (u64, io::Result<Left>) {
        let mut sent = 0;
        while !self.outgoing.is_empty() && sent < WRITE_BUDGET_BYTES {
            match self.write_once() {
                Ok(count) => {
                    self.outgoing.advance(count as u64);
                    sent += count as u64;
                }
                Err(error) => return (sent, self.postpone(error).map(|()| Left::Nothing)),
            }
        }
        (sent, Ok(Left::More))
    }

    fn write_once(&self) -> io::Result<usize> {
        let mut pieces = self.outgoing.pieces();
        match (pieces.next(), pieces.next()) {
            (Some(Piece::File { file, offset, len }), _) => {
                match stream::send_file(&self.fd, file, offset, len.min(WRITE_BUDGET_BYTES) as usize)? {
                    0 => Err(file_ended_early()),
                    count => Ok(count),
                }
            }
            (Some(Piece::Memory(bytes)), None) if self.role == Role::Stream => stream::send(&self.fd, bytes),
            _ => {
                let mut slices = [IoSlice::new(&[]); MAX_SLICES];
                let count =
                    slices.iter_mut().zip(self.outgoing.slices()).map(|(to, from)| *to = IoSlice::new(from)).count();
                if self.role != Role::Stream {
                    return stream::write_vectored(&self.fd, &slices[..count]);
                }
                // A response's head then shares a packet with the start of its file.
                let more_follows = self.outgoing.pieces().nth(count).is_some();
                stream::send_vectored(&self.fd, &slices[..count], more_follows)
            }
        }
    }
}

fn non_blocking(socket: Socket) -> io::Result<OwnedFd> {
    let Socket::Os(fd) = socket else {
        return Err(io::Error::new(ErrorKind::InvalidInput, "this socket belongs to a simulated network"));
    };
    stream::set_non_blocking(&fd)?;
    Ok(fd)
}

/// Where one socket's outcomes go.
pub(crate) struct Report<'a> {
    token: Token,
    completions: &'a mut Vec<Completion>,
}

impl<'a> Report<'a> {
    pub(crate) fn new(token: Token, completions: &'a mut Vec<Completion>) -> Self {
        Self { token, completions }
    }

    #[inline]
    pub(crate) fn push(&mut self, outcome: Outcome) {
        self.completions.push(Completion { token: self.token, outcome });
    }
}

/// One block that a poll's reads fill end to end, so that small messages share cache lines and pages.
#[derive(Debug, Default)]
pub(crate) struct Arena(BytesMut);

impl Arena {
    /// Goes back to the start of the block, or to a new one if buffers from it are still held and it is full.
    pub(crate) fn rewind(&mut self) {
        if !self.0.try_reclaim(ARENA_BYTES) && self.is_full() {
            self.0 = BytesMut::with_capacity(ARENA_BYTES);
        }
    }

    pub(crate) fn is_full(&self) -> bool {
        self.0.capacity() < MIN_READ_BYTES
    }

    /// Returns the bytes, and whether they filled the room offered.
    #[expect(unsafe_code, reason = "reads into memory that is not initialised")]
    fn read(&mut self, fd: &OwnedFd, role: Role) -> io::Result<(Buffer, bool)> {
        let room = self.0.capacity().min(MAX_READ_BYTES);
        let spare = &mut self.0.spare_capacity_mut()[..room];
        let len = match role {
            Role::Stream => stream::receive(fd, spare)?,
            _ => stream::read(fd, spare)?,
        };
        // SAFETY: the block was empty, and the kernel has just written its first `len` bytes.
        unsafe { self.0.set_len(len) };
        Ok((self.0.split().freeze().into(), len == room))
    }
}
