//! A descriptor that a real driver has taken over, and the non-blocking calls on it.
//!
//! The readiness driver does all its I/O through these calls. The io_uring driver uses them for what the ring does
//! badly: files, pipes and terminals.

use std::io::{self, ErrorKind, IoSlice};
use std::os::fd::OwnedFd;

use crate::arena::Arena;
use crate::outgoing::{MAX_SLICES, Outgoing, file_ended_early};
use crate::output::Piece;
use crate::report::Report;
use crate::sys::datagram::Sender;
use crate::sys::{errors, net, stream};
use crate::{Address, Close, Outcome, Socket, SocketOptions, Transmit};

/// How much one socket may write before the others get a turn.
const WRITE_BUDGET_BYTES: u64 = 2 << 20;
/// The most connections that one listener accepts in a turn. It bounds how far a burst overshoots a pause.
const ACCEPT_BUDGET: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Listener,
    Connecting,
    Stream,
    /// A terminal, the read end of a pipe, or anything else that is not a socket.
    Device,
    /// The write end of a pipe.
    PipeWriter,
    Watched,
    Datagram(Sender),
}

#[derive(Debug)]
pub(crate) struct Endpoint {
    pub(crate) fd: OwnedFd,
    pub(crate) role: Role,
    /// Whether the loop wants input. For a watched descriptor, whether it awaits readability.
    pub(crate) reading: bool,
    /// Whether the loop awaits the writability of a watched descriptor or a datagram socket.
    pub(crate) awaits_writable: bool,
    input_ended: bool,
    pub(crate) failed: bool,
    /// Why a write failed, while what the peer sent before its reset is still being read.
    write_error: Option<i32>,
    pub(crate) outgoing: Outgoing,
}

/// Whether a descriptor is worth another call before the kernel says so.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Readiness {
    Ready,
    /// A read came back short, so there is no more data, though the end of input may still be waiting.
    Drained,
    Blocked,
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
            Role::PipeWriter
        } else {
            Role::Device
        };
        Ok(Self::new(fd, role))
    }

    pub(crate) fn connecting(address: &Address, options: &SocketOptions) -> io::Result<Self> {
        Ok(Self::new(net::start_connecting(address, options)?, Role::Connecting))
    }

    pub(crate) fn datagram(socket: Socket) -> io::Result<Self> {
        let fd = non_blocking(socket)?;
        let role = Role::Datagram(Sender::new(&fd)?);
        Ok(Self { reading: false, ..Self::new(fd, role) })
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
        self.reading && !self.input_ended && !self.failed && !matches!(self.role, Role::Connecting | Role::PipeWriter)
    }

    pub(crate) fn wants_output(&self) -> bool {
        !self.failed
            && self.write_error.is_none()
            && (!self.outgoing.is_empty() || self.role == Role::Connecting || self.awaits_writable)
    }

    /// A listener stops until it is told to read again, and a datagram socket outlives its peers. Anything else is finished.
    pub(crate) fn fail(&mut self, error: io::Error, report: &mut Report<'_>) {
        if matches!(self.role, Role::Datagram(_)) && errors::is_about_a_peer(&error) {
            return report.push(Outcome::Undelivered(error));
        } else if self.role == Role::Listener {
            self.reading = false;
        } else if std::mem::replace(&mut self.failed, true) {
            return;
        }
        report.push(Outcome::Failed(error));
    }

    /// Holds back the error of a write until the input has been read, if the connection was reset: a peer that refuses
    /// an upload often says why just before its reset. Any other error is returned.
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

    /// Does what a readable descriptor calls for, with one read or one batch of accepts.
    pub(crate) fn on_readable(&mut self, arena: &mut Arena, report: &mut Report<'_>) -> Readiness {
        let result = match self.role {
            Role::Listener => self.accept(report),
            Role::Watched => {
                self.reading = false;
                report.push(Outcome::Ready(crate::Interest::Read));
                Ok(Readiness::Blocked)
            }
            Role::Datagram(_) => {
                let has_more = arena.datagrams.receive(&self.fd, |datagram| report.push_datagram(datagram));
                has_more.map(|has_more| if has_more { Readiness::Ready } else { Readiness::Drained })
            }
            _ => self.read(arena, report),
        };
        self.handle_error(result, report)
    }

    /// Does what a writable descriptor calls for.
    pub(crate) fn on_writable(&mut self, report: &mut Report<'_>) -> Readiness {
        match self.role {
            Role::Watched | Role::Datagram(_) => {
                self.awaits_writable = false;
                report.push(Outcome::Ready(crate::Interest::Write));
                Readiness::Blocked
            }
            Role::Connecting => {
                let result = self.finish_connecting(report);
                self.handle_error(result, report)
            }
            _ => {
                let (sent, result) = self.write(report);
                if sent > 0 {
                    report.push(Outcome::Sent(sent));
                }
                self.handle_error(result, report)
            }
        }
    }

    /// Writes what the kernel takes at once, and returns how much that was.
    pub(crate) fn send_now(&mut self, report: &mut Report<'_>) -> (u64, Readiness) {
        if self.failed || self.role == Role::Connecting {
            return (0, Readiness::Blocked);
        }
        let (sent, result) = self.write(report);
        (sent, self.handle_error(result, report))
    }

    /// After `WouldBlock` the endpoint wants output.
    pub(crate) fn send_datagrams(&mut self, transmits: &[Transmit<'_>]) -> io::Result<usize> {
        let Role::Datagram(sender) = self.role else { return Err(ErrorKind::InvalidInput.into()) };
        let sent = sender.send(&self.fd, transmits);
        self.awaits_writable |= sent.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
        sent
    }

    pub(crate) fn shutdown(&mut self, report: &mut Report<'_>) {
        match self.role {
            Role::PipeWriter => self.end_input(report),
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
            Role::Device | Role::PipeWriter => Ok(Address::Unnamed),
            _ => net::local_address(&self.fd),
        }
    }

    pub(crate) fn undelivered_bytes(&self) -> Option<u32> {
        stream::undelivered_bytes(&self.fd)
    }

    #[inline]
    fn handle_error(&mut self, result: io::Result<Readiness>, report: &mut Report<'_>) -> Readiness {
        result.unwrap_or_else(|error| match error.kind() {
            ErrorKind::WouldBlock => Readiness::Blocked,
            ErrorKind::Interrupted => Readiness::Ready,
            _ => {
                self.fail(error, report);
                // A socket that outlives the error may have input waiting behind it, and no new event will say so.
                if self.failed { Readiness::Blocked } else { Readiness::Ready }
            }
        })
    }

    fn accept(&mut self, report: &mut Report<'_>) -> io::Result<Readiness> {
        for _ in 0..ACCEPT_BUDGET {
            match net::accept(&self.fd) {
                Ok((socket, peer)) => report.push(Outcome::Accepted(Socket::Os(socket), peer)),
                Err(error) if errors::concerns_one_connection(&error) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(Readiness::Ready)
    }

    fn finish_connecting(&mut self, report: &mut Report<'_>) -> io::Result<Readiness> {
        net::finish_connecting(&self.fd)?;
        self.role = Role::Stream;
        report.push(Outcome::Connected);
        Ok(Readiness::Ready)
    }

    fn read(&mut self, arena: &mut Arena, report: &mut Report<'_>) -> io::Result<Readiness> {
        let (buffer, filled) = arena.read(&self.fd, self.role)?;
        if buffer.is_empty() {
            self.end_input(report);
            return Ok(Readiness::Blocked);
        }
        report.push(Outcome::Received(buffer));
        // A terminal gives one line a call, so only a socket's short read proves anything.
        Ok(if filled || self.role != Role::Stream { Readiness::Ready } else { Readiness::Drained })
    }

    fn write(&mut self, report: &mut Report<'_>) -> (u64, io::Result<Readiness>) {
        let mut sent = 0;
        while !self.outgoing.is_empty() && sent < WRITE_BUDGET_BYTES {
            match self.write_once() {
                Ok(count) => {
                    self.outgoing.advance(count as u64, report.spent());
                    sent += count as u64;
                }
                Err(error) => return (sent, self.postpone(error).map(|()| Readiness::Blocked)),
            }
        }
        (sent, Ok(Readiness::Ready))
    }

    fn write_once(&self) -> io::Result<usize> {
        let (mut pieces, is_last) = (self.outgoing.pieces(), self.outgoing.is_last());
        match (pieces.next(), pieces.next()) {
            (Some(Piece::File { file, offset, len }), _) => {
                match stream::send_file(&self.fd, file, offset, len.min(WRITE_BUDGET_BYTES) as usize)? {
                    0 => Err(file_ended_early()),
                    count => Ok(count),
                }
            }
            (Some(Piece::Memory(bytes)), None) if self.role == Role::Stream && !is_last => {
                stream::send(&self.fd, bytes)
            }
            _ => {
                let mut slices = [IoSlice::new(&[]); MAX_SLICES];
                let count =
                    slices.iter_mut().zip(self.outgoing.slices()).map(|(to, from)| *to = IoSlice::new(from)).count();
                if self.role != Role::Stream {
                    return stream::write_vectored(&self.fd, &slices[..count]);
                }
                // A response's head then shares a packet with the start of its file, and its end with the stream's.
                let more_follows = is_last || self.outgoing.pieces().nth(count).is_some();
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
