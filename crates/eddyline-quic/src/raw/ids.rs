//! Connection ids that name their loop.
//!
//! The kernel deals datagrams to loops by the sender's address, which may change. So an id is a nonce, and the loop's
//! index under a keyed hash of that nonce. An observer cannot link two ids, and nearly no stray id names any loop.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use quinn_proto::{ConnectionId, ConnectionIdGenerator};

const NONCE_BYTES: usize = 6;
const ID_BYTES: usize = NONCE_BYTES + size_of::<u32>();
/// Set in the first byte of the packets of a handshake.
pub(super) const LONG_HEADER: u8 = 0x80;

/// The secret that the loops of a server share.
#[derive(Clone, Default)]
pub(super) struct IdKey(RandomState);

/// Which loop a datagram is for.
pub(super) enum Addressee {
    Loop(usize),
    /// It may open a connection, which whatever loop it came to can take.
    Any,
    Nobody,
}

impl IdKey {
    pub(super) fn addressee(&self, datagram: &[u8], loops: usize) -> Addressee {
        let named = |bytes: &[u8]| {
            let (nonce, rest) = bytes.split_first_chunk()?;
            let index = (u32::from_be_bytes(*rest.first_chunk()?) ^ self.mask(nonce)) as usize;
            (index < loops).then_some(Addressee::Loop(index))
        };
        match datagram {
            [first, id @ ..] if first & LONG_HEADER == 0 => named(id).unwrap_or(Addressee::Nobody),
            // The four bytes after the first are the version.
            [_, _, _, _, _, len, id @ ..] if usize::from(*len) == ID_BYTES => named(id).unwrap_or(Addressee::Any),
            _ => Addressee::Any,
        }
    }

    pub(super) fn generator(&self, index: usize) -> Box<dyn ConnectionIdGenerator> {
        Box::new(Generator { key: self.clone(), index: index as u32, nonces: RandomState::new(), count: 0 })
    }

    fn mask(&self, nonce: &[u8; NONCE_BYTES]) -> u32 {
        self.0.hash_one(nonce) as u32
    }
}

struct Generator {
    key: IdKey,
    index: u32,
    /// A keyed hash of `count` is a nonce that nobody can predict.
    nonces: RandomState,
    count: u64,
}

impl ConnectionIdGenerator for Generator {
    fn generate_cid(&mut self) -> ConnectionId {
        self.count += 1;
        let [nonce @ .., _, _] = self.nonces.hash_one(self.count).to_be_bytes();
        ConnectionId::new(&[&nonce[..], &(self.index ^ self.key.mask(&nonce)).to_be_bytes()].concat())
    }

    fn cid_len(&self) -> usize {
        ID_BYTES
    }

    fn cid_lifetime(&self) -> Option<Duration> {
        None
    }
}
