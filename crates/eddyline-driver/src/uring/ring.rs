//! One io_uring instance: setting it up, submitting without ever dropping an entry, and reaping.
#![expect(unsafe_code, reason = "entries point at memory that the kernel uses later")]

use std::collections::VecDeque;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::time::Duration;
use std::{io, mem};

use io_uring::types::{CancelBuilder, Fd, SubmitArgs, Timespec};
use io_uring::{EnterFlags, IoUring, cqueue, opcode, squeue};

use super::UringOptions;
use super::buffers::{Buffers, Layout, STREAM_GROUP};
use super::datagrams;

/// Marks cancellations, whose own results prove nothing and are dropped.
const CANCELLATION: u64 = u64::MAX;
/// Multishot operations complete many times for one submission.
const COMPLETIONS_PER_ENTRY: u32 = 8;
const MIN_SHRUNK_ENTRIES: u32 = 32;

pub(super) struct Ring {
    ring: IoUring,
    pub(super) buffers: Rc<Buffers>,
    /// Registered when the first datagram socket needs them.
    pub(super) datagram_buffers: Option<Rc<Buffers>>,
    /// Entries that the submission queue had no room for, in order.
    backlog: VecDeque<squeue::Entry>,
    /// Operations whose last completion has not been reaped.
    in_flight: usize,
}

impl Ring {
    pub(super) fn open(options: &UringOptions) -> io::Result<Self> {
        if !options.buffer_count.is_power_of_two() || options.buffer_bytes == 0 || options.ring_entries == 0 {
            let message = "`buffer_count` must be a power of two, and `buffer_bytes` and `ring_entries` above zero";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        let mut entries = options.ring_entries;
        loop {
            match Self::open_with(entries, options) {
                Err(error) if error.kind() == io::ErrorKind::OutOfMemory && entries > MIN_SHRUNK_ENTRIES => {
                    entries /= 2
                }
                result => return result.map_err(explain),
            }
        }
    }

    fn open_with(entries: u32, options: &UringOptions) -> io::Result<Self> {
        let mut builder = IoUring::builder();
        builder.dontfork().setup_clamp().setup_submit_all().setup_single_issuer();
        builder.setup_cqsize(entries.saturating_mul(COMPLETIONS_PER_ENTRY));
        match options.sqpoll {
            Some(idle) => builder.setup_sqpoll(idle.as_millis().try_into().unwrap_or(u32::MAX)),
            None => builder.setup_defer_taskrun(),
        };
        let ring = builder.build(entries)?;
        let layout = Layout { group: STREAM_GROUP, count: options.buffer_count, buffer_bytes: options.buffer_bytes };
        // SAFETY: the ring keeps the buffers, and leaks them if it is dropped before it is idle.
        let buffers = unsafe { Buffers::register(&ring.submitter(), layout) }?;
        Ok(Self { ring, buffers, datagram_buffers: None, backlog: VecDeque::new(), in_flight: 0 })
    }

    /// Registers the buffers for datagrams if need be. Returns `false` if the kernel refuses, for want of locked memory.
    pub(super) fn prepare_for_datagrams(&mut self) -> bool {
        if self.datagram_buffers.is_none() {
            // SAFETY: as in `open_with`.
            self.datagram_buffers = unsafe { Buffers::register(&self.ring.submitter(), datagrams::LAYOUT) }.ok();
        }
        self.datagram_buffers.is_some()
    }

    pub(super) fn all_buffers(&self) -> impl Iterator<Item = &Rc<Buffers>> {
        [&self.buffers].into_iter().chain(&self.datagram_buffers)
    }

    /// Tries a capped multishot receive on an idle ring. This also shows whether the ring may be entered at all.
    pub(super) fn can_cap_receives(&mut self) -> io::Result<bool> {
        let (socket, _) = UnixStream::pair()?;
        let receive = opcode::RecvMulti::new(Fd(socket.as_raw_fd()), STREAM_GROUP).total_len(1).build();
        // SAFETY: the entry points at no memory, and as the peer is closed it ends at once without using a buffer.
        unsafe { self.push(receive) };
        let mut reaped = Vec::new();
        while !self.is_idle() {
            self.enter(None).map_err(explain)?;
            self.reap(&mut reaped);
        }
        Ok(reaped.iter().all(|completion| completion.result() == 0))
    }

    /// Queues an operation for the next [`enter`](Self::enter).
    ///
    /// # Safety
    ///
    /// The descriptor and the memory that `entry` names must stay valid until its last completion is reaped.
    #[inline]
    pub(super) unsafe fn push(&mut self, entry: squeue::Entry) {
        self.in_flight += 1;
        // SAFETY: the caller's promise.
        if !self.backlog.is_empty() || unsafe { self.ring.submission().push(&entry) }.is_err() {
            self.backlog.push_back(entry);
        }
    }

    /// Entries reach the kernel in order, so this cannot hit a later operation with the same `user_data`.
    pub(super) fn cancel(&mut self, user_data: u64) {
        // SAFETY: a cancellation names no descriptor and no memory.
        unsafe { self.push(opcode::AsyncCancel::new(user_data).build().user_data(CANCELLATION)) };
    }

    pub(super) fn cancel_all(&mut self) {
        // SAFETY: as in `cancel`.
        unsafe { self.push(opcode::AsyncCancel2::new(CancelBuilder::any()).build().user_data(CANCELLATION)) };
    }

    pub(super) fn is_idle(&self) -> bool {
        self.in_flight == 0
    }

    /// Whether the kernel is sure to leave the receive buffers alone until the next `enter`.
    pub(super) fn is_at_rest(&mut self) -> bool {
        !self.ring.params().is_setup_sqpoll()
            && !self.ring.submission().cq_overflow()
            && self.ring.completion().is_empty()
    }

    /// Submits what is queued and waits for a completion. Returns whether a signal or a busy kernel cut that short.
    pub(super) fn enter(&mut self, timeout: Option<Duration>) -> io::Result<bool> {
        match self.submit_backlog().and_then(|()| self.submit_and_wait(timeout)) {
            Ok(_) => Ok(false),
            Err(error) => match error.raw_os_error() {
                Some(libc::ETIME) => Ok(false),
                Some(libc::EINTR | libc::EBUSY | libc::EAGAIN) => Ok(true),
                _ => Err(error),
            },
        }
    }

    /// Appends the completions that have arrived. Returns whether there were any, cancellations included.
    #[inline]
    pub(super) fn reap(&mut self, reaped: &mut Vec<cqueue::Entry>) -> bool {
        let completions = self.ring.completion();
        let any = !completions.is_empty();
        for completion in completions {
            self.in_flight -= usize::from(!cqueue::more(completion.flags()));
            if completion.user_data() != CANCELLATION {
                reaped.push(completion);
            }
        }
        any
    }

    fn submit_backlog(&mut self) -> io::Result<()> {
        while let Some(entry) = self.backlog.front() {
            // SAFETY: promised to `push`.
            if unsafe { self.ring.submission().push(entry) }.is_ok() {
                self.backlog.pop_front();
                continue;
            }
            self.ring.submit()?;
            if self.ring.params().is_setup_sqpoll() {
                self.ring.submitter().squeue_wait()?;
            }
        }
        Ok(())
    }

    fn submit_and_wait(&mut self, timeout: Option<Duration>) -> io::Result<usize> {
        // Otherwise the kernel counts a sleeping loop as blocked on the disk. The flag came with Linux 6.15.
        let flags = if self.ring.params().is_feature_no_iowait() { EnterFlags::NO_IOWAIT } else { EnterFlags::empty() };
        match timeout {
            None => self.ring.submitter().submit_with_args_and_flags(1, &SubmitArgs::new(), flags),
            Some(Duration::ZERO) if self.ring.params().is_setup_sqpoll() => self.ring.submit(),
            Some(Duration::ZERO) => {
                let queued = self.ring.submission().len() as u32;
                // SAFETY: no argument is passed. Deferred completions are posted only under `GETEVENTS`.
                unsafe { self.ring.submitter().enter::<()>(queued, 0, EnterFlags::GETEVENTS.bits(), None) }
            }
            Some(timeout) => {
                let timeout = Timespec::from(timeout.min(Duration::from_secs(u32::MAX.into())));
                self.ring.submitter().submit_with_args_and_flags(1, &SubmitArgs::new().timespec(&timeout), flags)
            }
        }
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // Closing a ring does not wait for its operations, and a receive may still fill a buffer.
        if !self.is_idle() {
            self.all_buffers().cloned().for_each(mem::forget);
        }
    }
}

fn explain(error: io::Error) -> io::Error {
    let cause = match error.raw_os_error() {
        Some(libc::EPERM | libc::EACCES) => "it is blocked, by a seccomp profile or by `kernel.io_uring_disabled`",
        Some(libc::ENOSYS) => "it is blocked by a seccomp profile, or the kernel was built without it",
        Some(libc::EINVAL) => "it needs Linux 6.1 or later",
        Some(libc::ENOMEM) => "locked memory is short; raise RLIMIT_MEMLOCK (`ulimit -l`)",
        _ => "the kernel refused",
    };
    io::Error::new(error.kind(), format!("io_uring cannot start: {cause}: {error}"))
}
