//! File reads and writes on the ring.
#![expect(unsafe_code, reason = "entries point at memory that the kernel uses later")]

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::io;
use std::os::fd::AsRawFd;

use io_uring::types::Fd;
use io_uring::{opcode, squeue};

use super::ring::Ring;
use super::slot::Operation;
use crate::report::Report;
use crate::transfer::{Data, make_room};
use crate::{Outcome, Segment, Token, Transfer};

/// The most that are with the kernel at once. Each may occupy one of its worker threads.
const MAX_IN_FLIGHT: usize = 64;
const MAX_STEP_BYTES: usize = 1 << 30;

#[derive(Default)]
pub(super) struct Transfers {
    waiting: VecDeque<(Token, Box<Transfer>)>,
    in_flight: HashMap<Token, Box<Transfer>>,
}

impl Transfers {
    pub(super) fn add(&mut self, token: Token, transfer: Box<Transfer>, report: &mut Report<'_>) {
        if transfer.offset.is_some_and(|offset| i64::try_from(offset).is_err()) {
            // The ring would take the largest offset for "the file's own position".
            fail(*transfer, io::Error::from_raw_os_error(libc::EINVAL), report);
        } else if transfer.is_finished() {
            finish(Outcome::Transferred(transfer), report);
        } else {
            self.waiting.push_back((token, transfer));
        }
    }

    #[inline]
    pub(super) fn submit(&mut self, ring: &mut Ring) {
        while self.in_flight.len() < MAX_IN_FLIGHT
            && let Some((token, transfer)) = self.waiting.pop_front()
        {
            // Replacing a transfer would free memory that the kernel is using.
            let Entry::Vacant(place) = self.in_flight.entry(token) else { panic!("{token:?} is still in use") };
            let transfer = place.insert(transfer);
            let (fd, offset) = (Fd(transfer.file.as_raw_fd()), transfer.offset);
            // The ring would copy cached pages on the loop's own thread, however many there are.
            let flags = if transfer.remaining() > Transfer::MAX_INLINE_BYTES {
                squeue::Flags::ASYNC
            } else {
                squeue::Flags::empty()
            };
            let entry = match &mut transfer.data {
                Data::Read { filled, wanted } => {
                    let room = make_room(filled, *wanted);
                    let len = room.len().min(MAX_STEP_BYTES) as u32;
                    opcode::Read::new(fd, room.as_mut_ptr().cast(), len).offset(offset.unwrap_or(0)).build()
                }
                Data::Write(bytes) => opcode::Write::new(fd, bytes.as_ptr(), bytes.len().min(MAX_STEP_BYTES) as u32)
                    .offset(offset.unwrap_or(0))
                    .rw_flags(if offset.is_none() { libc::RWF_APPEND } else { 0 })
                    .build(),
            };
            // SAFETY: the transfer owns the file and the bytes, and stays untouched in `in_flight` until its completion.
            unsafe { ring.push(entry.flags(flags).user_data(Operation::Transfer.pack(token))) };
        }
    }

    /// Handles the result that the ring has just given for this token. What is left of a transfer waits its turn again.
    pub(super) fn complete(&mut self, token: Token, result: i32, report: &mut Report<'_>) {
        let mut transfer = self.in_flight.remove(&token).expect("a transfer outlives its operation");
        let step = match -result {
            libc::ECANCELED | libc::EINTR => Ok(()),
            // SAFETY: the kernel has moved this many bytes.
            ..=0 => unsafe { transfer.advance(result as usize) },
            code => Err(io::Error::from_raw_os_error(code)),
        };
        match step {
            Ok(()) => self.add(token, transfer, report),
            Err(error) => fail(*transfer, error, report),
        }
    }

    /// Ends the transfers that are not with the kernel.
    pub(super) fn abandon_waiting(&mut self, spent: &mut Vec<Segment>) {
        spent.extend(self.waiting.drain(..).filter_map(|(_, transfer)| transfer.into_spent()));
    }
}

fn fail(transfer: Transfer, error: io::Error, report: &mut Report<'_>) {
    report.spent().extend(transfer.into_spent());
    finish(Outcome::Failed(error), report);
}

fn finish(outcome: Outcome, report: &mut Report<'_>) {
    report.push(outcome);
    report.push(Outcome::Closed);
}
