//! Received bytes, on loan from a driver.

use std::ops::Deref;

/// Bytes that a driver received. Dropping the buffer gives its memory back, so copy out what must be kept.
#[derive(Debug)]
pub struct Buffer(Vec<u8>);

impl From<Vec<u8>> for Buffer {
    fn from(bytes: Vec<u8>) -> Self {
        Self(bytes)
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}
