//! Received bytes, on loan from a driver.

use std::ops::Deref;

use bytes::Bytes;

/// Bytes that a driver received. Dropping the buffer gives its memory back, so copy out what must be kept.
#[derive(Debug)]
pub struct Buffer(pub(crate) Storage);

#[derive(Debug)]
pub(crate) enum Storage {
    Heap(Bytes),
    #[cfg(target_os = "linux")]
    Ring(crate::uring::Loan),
}

impl From<Vec<u8>> for Buffer {
    fn from(bytes: Vec<u8>) -> Self {
        Self(Storage::Heap(bytes.into()))
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &self.0 {
            Storage::Heap(bytes) => bytes,
            #[cfg(target_os = "linux")]
            Storage::Ring(loan) => loan.bytes(),
        }
    }
}
