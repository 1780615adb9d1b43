//! Bytes that wait for the next delivery to one client.

use std::mem;

use eddyline::Bytes;

use crate::resp::Writer;

/// Large messages that other clients get too, and then the client's own bytes.
#[derive(Debug, Default)]
pub(crate) struct Outbox {
    shared: Vec<Bytes>,
    shared_len: usize,
    pub(super) own: Writer,
}

impl Outbox {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.shared_len + self.own.len()
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Adds a message, without a copy if it is large.
    #[inline]
    pub(super) fn push(&mut self, message: &Bytes) {
        const MIN_SHARED_BYTES: usize = 4096;
        if message.len() < MIN_SHARED_BYTES {
            return self.own.encoded(message);
        }
        self.shared_len = self.len() + message.len();
        self.shared.extend((!self.own.is_empty()).then(|| self.own.take().into()));
        self.shared.push(message.clone());
    }

    /// Takes everything as one buffer, to which replies can be added.
    pub(super) fn take_joined(&mut self) -> Writer {
        if self.shared.is_empty() {
            return mem::take(&mut self.own);
        }
        let mut joined = Writer::default();
        mem::take(self).into_pieces().for_each(|piece| joined.encoded(&piece));
        joined
    }

    pub(crate) fn into_pieces(mut self) -> impl Iterator<Item = Bytes> {
        self.shared.into_iter().chain((!self.own.is_empty()).then(|| self.own.take().into()))
    }
}
