//! What a driver has for its loop: completions, and segments that it has finished with.

use std::mem;

use crate::outgoing::Outgoing;
use crate::{Completion, Datagram, Datagrams, Outcome, Output, Segment, Token};

#[derive(Debug, Default)]
pub(crate) struct Reports {
    completions: Vec<Completion>,
    /// See [`Driver::pop_spent`](crate::Driver::pop_spent).
    pub(crate) spent: Vec<Segment>,
}

impl Reports {
    #[inline]
    pub(crate) fn about(&mut self, token: Token) -> Report<'_> {
        Report { token, reports: self }
    }

    pub(crate) fn has_completions(&self) -> bool {
        !self.completions.is_empty()
    }

    /// Moves the completions to the end of `to`.
    #[inline]
    pub(crate) fn deliver(&mut self, to: &mut Vec<Completion>) {
        if to.is_empty() { mem::swap(to, &mut self.completions) } else { to.append(&mut self.completions) }
    }

    /// Drops the completions. The bytes of a file's write among them become spent.
    pub(crate) fn discard_completions(&mut self) {
        for completion in self.completions.drain(..) {
            if let Outcome::Transferred(transfer) = completion.outcome {
                self.spent.extend(transfer.into_spent());
            }
        }
    }

    /// Gives up on output that will not be sent.
    pub(crate) fn abandon(&mut self, output: Output) {
        Outgoing::new(output).abandon(&mut self.spent);
    }
}

/// Where one socket's outcomes go.
pub(crate) struct Report<'a> {
    token: Token,
    reports: &'a mut Reports,
}

impl Report<'_> {
    #[inline]
    pub(crate) fn push(&mut self, outcome: Outcome) {
        self.reports.completions.push(Completion { token: self.token, outcome });
    }

    /// Datagrams that arrive in a row share one completion.
    #[inline]
    pub(crate) fn push_datagram(&mut self, datagram: Datagram<'_>) {
        match self.reports.completions.last_mut() {
            Some(Completion { token, outcome: Outcome::Datagrams(batch) }) if *token == self.token => {
                batch.push(datagram)
            }
            _ => {
                let mut batch = Datagrams::default();
                batch.push(datagram);
                self.push(Outcome::Datagrams(batch));
            }
        }
    }

    #[inline]
    pub(crate) fn spent(&mut self) -> &mut Vec<Segment> {
        &mut self.reports.spent
    }
}
