//! Fairness when there are too few receive buffers for all the sockets that have input.
//!
//! A receive that finds no buffer ends with `ENOBUFS`. Restarted at once, the same sockets would win the buffers every
//! turn, so they wait in a queue and are restarted in order.

use std::collections::VecDeque;

use io_uring::cqueue;

use crate::Token;

/// A socket's place in the [`StarvedQueue`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Starvation {
    /// It is not in the queue, and receives whenever it can.
    None,
    /// It is in the queue, and starts no receive.
    Queued,
    /// It has left the queue, and has received nothing since.
    Retrying,
}

#[derive(Default)]
pub(super) struct StarvedQueue {
    tokens: VecDeque<Token>,
    /// How many sockets the current batch of completions has put back at the front.
    put_back: usize,
}

impl StarvedQueue {
    pub(super) fn is_empty(&self) -> bool {
        self.tokens.is_empty()
    }

    pub(super) fn pop(&mut self) -> Option<Token> {
        self.tokens.pop_front()
    }

    pub(super) fn begin_batch(&mut self) {
        self.put_back = 0;
    }

    /// Queues the socket if the completion of its receive calls for that, and returns its new place.
    #[inline]
    pub(super) fn after_receive(&mut self, token: Token, place: Starvation, entry: &cqueue::Entry) -> Starvation {
        let (found_no_buffer, has_ended) = (entry.result() == -libc::ENOBUFS, !cqueue::more(entry.flags()));
        if found_no_buffer && place == Starvation::Retrying {
            // Those ahead of it took every buffer, so it has not had its turn, and keeps its place in the order.
            self.tokens.insert(self.put_back, token);
            self.put_back += 1;
        } else if found_no_buffer || (has_ended && !self.is_empty()) {
            // A socket that has had its share must not go ahead of those that wait.
            self.tokens.push_back(token);
        } else {
            return Starvation::None;
        }
        Starvation::Queued
    }
}
