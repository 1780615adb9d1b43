//! Passing datagrams between the loops that share a UDP port, for a protocol whose peers may change their addresses.

use std::io;
use std::sync::Arc;

use futures_lite::FutureExt;

use super::{Datagram, Datagrams, UdpListener};
use crate::mailbox::{self, Batch, Receiver, Sender};

/// The most that waits for one loop. Further datagrams are dropped, as by a full socket.
const MAX_FORWARDED_BYTES: usize = 4 << 20;
/// What a datagram counts for besides its payload.
const OVERHEAD_BYTES: usize = 64;

/// One loop's mailbox, and the way to each loop's.
#[derive(Debug)]
pub(super) struct Siblings {
    own: Receiver<Datagrams>,
    all: Arc<[Sender<Datagrams>]>,
}

impl Siblings {
    pub(super) fn of(loops: usize) -> impl Iterator<Item = Self> {
        let (senders, receivers): (Vec<_>, Vec<_>) = (0..loops).map(|_| mailbox::bounded(MAX_FORWARDED_BYTES)).unzip();
        let all = Arc::<[_]>::from(senders);
        receivers.into_iter().map(move |own| Self { own, all: all.clone() })
    }
}

impl Batch for Datagrams {
    fn clear(&mut self) {
        Datagrams::clear(self);
    }
}

impl UdpListener {
    /// Gives a copy of `datagram` to the loop with this [`index`](Self::index). It is lost if that loop has stopped
    /// serving, or if 4 MiB already wait for it.
    ///
    /// # Panics
    /// If there is no such loop.
    pub fn forward(&self, index: usize, datagram: Datagram<'_>) {
        _ = self.siblings.all[index].send_with(datagram.bytes.len() + OVERHEAD_BYTES, |batch| batch.push(datagram));
    }

    /// Like [`UdpSocket::receive`](super::UdpSocket::receive), for the datagrams of this loop's socket and those that were
    /// [forwarded](Self::forward) to it. News of datagrams that were not delivered is skipped.
    pub async fn receive(&self, datagrams: &mut Datagrams) -> io::Result<()> {
        datagrams.clear();
        let mut forwarded = Datagrams::default();
        while datagrams.is_empty() {
            let from_socket = async { self.socket.0.state.receive(datagrams).await.map(drop) };
            let from_siblings = async {
                self.siblings.own.receive(&mut forwarded).await;
                Ok(())
            };
            from_socket.or(from_siblings).await?;
            // A busy socket must not keep the mailbox waiting.
            if forwarded.is_empty() {
                self.siblings.own.try_receive(&mut forwarded);
            }
            datagrams.append(std::mem::take(&mut forwarded));
        }
        Ok(())
    }
}
