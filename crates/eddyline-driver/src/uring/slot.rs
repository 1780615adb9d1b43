//! One socket's operations on the ring: at most one for input and one for output.
//!
//! A slot, with its descriptor and the bytes being sent, lives until the last completion of both. Its token is not
//! free before then either, so no completion can reach a later socket.
#![expect(unsafe_code, reason = "entries point at memory that the kernel uses later")]

use std::io;
use std::mem;
use std::os::fd::{AsRawFd, OwnedFd};

use io_uring::types::Fd;
use io_uring::{cqueue, opcode, squeue};

use super::buffers::STREAM_GROUP;
use super::datagrams;
use super::listener::readiness_of;
use super::ring::Ring;
use super::starved::Starvation;
use crate::arena::Arena;
use crate::endpoint::{Endpoint, Role};
use crate::outgoing::{MAX_SLICES, Outgoing};
use crate::output::Piece;
use crate::report::Report;
use crate::{Outcome, Output, Token};

/// How much one multishot receive may deliver before it must be armed again. This bounds what arrives after a pause.
const RECEIVE_CAP_BYTES: u32 = 256 << 10;
const MAX_SPARE_MESSAGES: usize = 256;

/// The kinds of operation. With a token, one makes an entry's `user_data`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operation {
    Receive,
    ReceiveDatagrams,
    Send,
    AwaitReadable,
    AwaitWritable,
    Wake,
    Transfer,
}

impl Operation {
    const ALL: [Self; 7] = [
        Self::Receive,
        Self::ReceiveDatagrams,
        Self::Send,
        Self::AwaitReadable,
        Self::AwaitWritable,
        Self::Wake,
        Self::Transfer,
    ];

    pub(super) fn pack(self, token: Token) -> u64 {
        (self as u64) << 32 | u64::from(token.0)
    }

    pub(super) fn unpack(user_data: u64) -> (Self, Token) {
        (Self::ALL[(user_data >> 32) as usize], Token(user_data as u32))
    }
}

/// What the slots of one driver share.
pub(super) struct Shared {
    pub(super) ring: Ring,
    pub(super) multishot_receive: bool,
    /// Datagrams need no cap on a multishot receive, since a turn takes no more of them than there are buffers.
    pub(super) multishot_datagrams: bool,
    pub(super) arena: Arena,
    #[expect(clippy::vec_box, reason = "a message must not move while the kernel reads it")]
    pub(super) spare_messages: Vec<Box<Message>>,
}

/// The header and slices of a vectored send.
pub(super) struct Message {
    header: libc::msghdr,
    slices: [libc::iovec; MAX_SLICES],
}

pub(super) struct Slot {
    pub(super) endpoint: Endpoint,
    /// What the ring polls in place of a listener.
    listener_readiness: Option<OwnedFd>,
    input: Option<Operation>,
    output: Option<Operation>,
    message: Option<Box<Message>>,
    /// The input operation has been told to stop.
    cancelling: bool,
    pub(super) starvation: Starvation,
    /// The send under way is made by plain calls, because the ring would hand files and pipes to kernel threads. So is
    /// a socket's last send, whose shutdown can then follow in the same turn.
    sends_directly: bool,
    closing: bool,
}

impl Slot {
    pub(super) fn new(endpoint: Endpoint) -> io::Result<Self> {
        Ok(Self {
            listener_readiness: (endpoint.role == Role::Listener).then(|| readiness_of(&endpoint.fd)).transpose()?,
            endpoint,
            input: None,
            output: None,
            message: None,
            cancelling: false,
            starvation: Starvation::None,
            sends_directly: false,
            closing: false,
        })
    }

    pub(super) fn is_closing(&self) -> bool {
        self.closing
    }

    /// Whether the slot was closed and the kernel has let go of it.
    pub(super) fn is_finished(&self) -> bool {
        self.closing && self.input.is_none() && self.output.is_none()
    }

    pub(super) fn close(&mut self, token: Token, ring: &mut Ring) {
        self.closing = true;
        [self.input, self.output].into_iter().flatten().for_each(|operation| ring.cancel(operation.pack(token)));
    }

    /// Starts sending `output`. Returns how much of it went at once.
    #[inline]
    pub(super) fn start_send(&mut self, output: Output, report: &mut Report<'_>) -> u64 {
        if self.endpoint.failed || self.closing {
            Outgoing::new(output).abandon(report.spent());
            return 0;
        }
        assert!(self.endpoint.outgoing.is_empty(), "a send is already under way");
        self.sends_directly = matches!(self.endpoint.role, Role::Device | Role::PipeWriter)
            || output.is_last()
            || output.pieces().any(|piece| matches!(piece, Piece::File { .. }));
        self.endpoint.outgoing = Outgoing::new(output);
        if self.sends_directly { self.endpoint.send_now(report).0 } else { 0 }
    }

    /// Starts or cancels operations until they match what the endpoint wants.
    #[inline]
    pub(super) fn arm(&mut self, token: Token, shared: &mut Shared) {
        if self.closing {
            return;
        }
        match (self.input, self.endpoint.wants_input()) {
            (None, true) if self.starvation != Starvation::Queued => self.arm_input(token, shared),
            (Some(operation), false) if !self.cancelling => {
                self.cancelling = true;
                shared.ring.cancel(operation.pack(token));
            }
            _ => {}
        }
        if self.output.is_none() && self.endpoint.wants_output() {
            self.arm_output(token, shared);
        }
    }

    fn arm_input(&mut self, token: Token, shared: &mut Shared) {
        let fd = Fd(self.listener_readiness.as_ref().unwrap_or(&self.endpoint.fd).as_raw_fd());
        let (operation, entry) = match self.endpoint.role {
            Role::Stream if shared.multishot_receive => {
                (Operation::Receive, opcode::RecvMulti::new(fd, STREAM_GROUP).total_len(RECEIVE_CAP_BYTES).build())
            }
            Role::Stream => {
                let receive = opcode::Recv::new(fd, std::ptr::null_mut(), 0).buf_group(STREAM_GROUP);
                (Operation::Receive, receive.build().flags(squeue::Flags::BUFFER_SELECT))
            }
            Role::Datagram(_) if shared.multishot_datagrams && shared.ring.prepare_for_datagrams() => {
                (Operation::ReceiveDatagrams, datagrams::receive_entry(fd))
            }
            _ => (Operation::AwaitReadable, opcode::PollAdd::new(fd, libc::POLLIN as u32).build()),
        };
        self.input = Some(operation);
        // SAFETY: the entry names no memory that can be freed, and the descriptor stays open while `input` is set.
        unsafe { shared.ring.push(entry.user_data(operation.pack(token))) };
    }

    #[inline]
    fn arm_output(&mut self, token: Token, shared: &mut Shared) {
        let fd = Fd(self.endpoint.fd.as_raw_fd());
        let (operation, entry) = if self.endpoint.role != Role::Stream || self.sends_directly {
            (Operation::AwaitWritable, opcode::PollAdd::new(fd, libc::POLLOUT as u32).build())
        } else {
            (Operation::Send, self.send_entry(fd, shared))
        };
        self.output = Some(operation);
        // SAFETY: the descriptor, the boxed message and the heap bytes of `outgoing` are neither freed nor changed
        // while `output` is set: `start_send` refuses to replace them, and the slot is not finished.
        unsafe { shared.ring.push(entry.user_data(operation.pack(token))) };
    }

    #[inline]
    fn send_entry(&mut self, fd: Fd, shared: &mut Shared) -> squeue::Entry {
        let mut slices = self.endpoint.outgoing.slices();
        if let (Some(only), None) = (slices.next(), slices.next()) {
            let len = only.len().min(i32::MAX as usize) as u32;
            return opcode::Send::new(fd, only.as_ptr(), len).flags(libc::MSG_NOSIGNAL).build();
        }
        // SAFETY: a message is integers and raw pointers, for which zero is valid.
        let message = shared.spare_messages.pop().unwrap_or_else(|| Box::new(unsafe { mem::zeroed() }));
        let message = self.message.insert(message);
        message.header.msg_iovlen = 0;
        for (to, from) in message.slices.iter_mut().zip(self.endpoint.outgoing.slices()) {
            *to = libc::iovec { iov_base: from.as_ptr().cast_mut().cast(), iov_len: from.len() };
            message.header.msg_iovlen += 1;
        }
        message.header.msg_iov = message.slices.as_mut_ptr();
        opcode::SendMsg::new(fd, &message.header).flags(libc::MSG_NOSIGNAL as u32).build()
    }

    /// Handles a completion that the ring has just given for this slot. An operation that finished before its
    /// cancellation arrived has moved bytes, so its result is used like any other.
    #[inline]
    pub(super) fn complete(
        &mut self,
        operation: Operation,
        entry: &cqueue::Entry,
        shared: &mut Shared,
        report: &mut Report<'_>,
    ) {
        if matches!(operation, Operation::Send | Operation::AwaitWritable) {
            self.output = None;
            if let Some(message) = self.message.take()
                && shared.spare_messages.len() < MAX_SPARE_MESSAGES
            {
                shared.spare_messages.push(message);
            }
        } else if !cqueue::more(entry.flags()) {
            (self.input, self.cancelling) = (None, false);
        }
        let result = entry.result();
        let buffers = match &shared.ring.datagram_buffers {
            Some(buffers) if operation == Operation::ReceiveDatagrams => buffers,
            _ => &shared.ring.buffers,
        };
        // SAFETY: this completion hands the buffer over, holding `result` bytes.
        let filled =
            cqueue::buffer_select(entry.flags()).map(|id| unsafe { buffers.take_filled(id, result.max(0) as u32) });
        match operation {
            // A plain call gives this socket its share, however many buffers a flood at another one takes.
            Operation::ReceiveDatagrams if result == -libc::ENOBUFS => self.read_directly(shared, report),
            _ if result < 0 => self.on_error(operation, -result, report),
            _ if self.closing || self.endpoint.failed => {}
            Operation::Receive => match filled {
                Some(filled) if result > 0 => report.push(Outcome::Received(filled.into())),
                _ => self.endpoint.end_input(report),
            },
            Operation::ReceiveDatagrams => {
                filled.inspect(|filled| datagrams::report_received(filled.bytes(), report));
            }
            Operation::Send => {
                self.endpoint.outgoing.advance(result as u64, report.spent());
                report.push(Outcome::Sent(result as u64));
            }
            Operation::AwaitReadable => self.read_directly(shared, report),
            Operation::AwaitWritable => _ = self.endpoint.on_writable(report),
            Operation::Wake | Operation::Transfer => {}
        }
    }

    fn read_directly(&mut self, shared: &mut Shared, report: &mut Report<'_>) {
        if self.endpoint.wants_input() && !self.closing {
            shared.arena.rewind();
            self.endpoint.on_readable(&mut shared.arena, report);
        }
    }

    #[cold]
    fn on_error(&mut self, operation: Operation, code: i32, report: &mut Report<'_>) {
        let error = io::Error::from_raw_os_error(code);
        match (operation, code) {
            _ if self.closing => {}
            (_, libc::ECANCELED | libc::EINTR | libc::EAGAIN) | (Operation::Receive, libc::ENOBUFS) => {}
            (Operation::Send, _) => {
                self.endpoint.postpone(error).unwrap_or_else(|error| self.endpoint.fail(error, report))
            }
            _ => self.endpoint.fail(error, report),
        }
    }
}
