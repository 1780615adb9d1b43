//! Received bytes, on loan from a driver.

use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::Deref;
use std::rc::Rc;

use bytes::Bytes;

use crate::uring::FilledBuffer;

/// Bytes that a driver received. Dropping the buffer gives its memory back, so copy out what must be kept.
///
/// It stays on its driver's thread:
///
/// ```compile_fail
/// let buffer = eddyline_driver::Buffer::from(vec![1]);
/// std::thread::spawn(move || drop(buffer));
/// ```
#[derive(Debug)]
pub struct Buffer {
    storage: Storage,
    /// Gives the type the auto traits of a [`FilledBuffer`] on systems that have no io_uring too.
    _local: PhantomData<Rc<Cell<()>>>,
}

#[derive(Debug)]
enum Storage {
    Heap(Bytes),
    Ring(FilledBuffer),
}

impl From<Vec<u8>> for Buffer {
    fn from(bytes: Vec<u8>) -> Self {
        Bytes::from(bytes).into()
    }
}

/// A driver lends memory of its own with [`Bytes::from_owner`], or with slices of one `BytesMut`.
impl From<Bytes> for Buffer {
    #[inline]
    fn from(bytes: Bytes) -> Self {
        Self { storage: Storage::Heap(bytes), _local: PhantomData }
    }
}

impl From<FilledBuffer> for Buffer {
    #[inline]
    fn from(filled: FilledBuffer) -> Self {
        Self { storage: Storage::Ring(filled), _local: PhantomData }
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &self.storage {
            Storage::Heap(bytes) => bytes,
            Storage::Ring(filled) => filled.bytes(),
        }
    }
}
