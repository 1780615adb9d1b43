//! The link of bytes without boundaries, which every pipeline starts from.

use std::borrow::Cow;

use bytes::Bytes;
pub use eddyline_driver::FileRegion;
use eddyline_driver::Output;

use super::{Link, OwnedLink, Size, to_shared};

/// Bytes without boundaries: at the socket, and above a handler such as TLS.
#[derive(Debug)]
pub enum Stream {}

impl Link for Stream {
    type Read<'a> = Input<'a>;
    type Write<'a> = Payload<'a>;

    #[inline]
    fn size(message: &Payload<'_>) -> Size {
        message.size()
    }

    #[inline]
    fn carry_bytes(bytes: Payload<'_>) -> Result<Payload<'_>, Payload<'_>> {
        Ok(bytes)
    }

    #[inline]
    fn carry_input(input: Input<'_>) -> Option<Input<'_>> {
        Some(input)
    }
}

impl OwnedLink for Stream {
    type Owned = Bytes;

    #[inline]
    fn own(input: Input<'_>) -> Bytes {
        to_shared(input.take_all())
    }
}

/// The unread bytes of a stream; never none.
///
/// A decoder takes one message and is then called again with the rest. If it takes nothing, it is called again when
/// more has arrived. What it leaves belongs to the stream, and goes to whoever stands in its place after an edit.
#[derive(Debug)]
pub struct Input<'a> {
    pub(crate) bytes: &'a [u8],
    pub(crate) cursor: &'a mut Cursor,
}

/// What a stream and its decoder tell each other.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Cursor {
    pub(crate) taken: usize,
    pub(crate) scanned: usize,
    pub(crate) is_last: bool,
}

impl<'a> Input<'a> {
    /// The bytes, without taking them.
    #[inline]
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// Takes the first `len` bytes.
    ///
    /// # Panics
    /// If there are fewer.
    #[inline]
    pub fn take(self, len: usize) -> &'a [u8] {
        let taken = &self.bytes[..len];
        (self.cursor.taken, self.cursor.scanned) = (len, 0);
        taken
    }

    /// Takes every byte.
    #[inline]
    pub fn take_all(self) -> &'a [u8] {
        let len = self.bytes.len();
        self.take(len)
    }

    /// Takes nothing, and notes that the first `len` bytes need not be searched again. Without this, a long message
    /// that arrives in many pieces would cost the square of its length.
    #[inline]
    pub fn wait_after(self, len: usize) {
        self.cursor.scanned = len;
    }

    /// Takes `len` bytes and does [`wait_after`](Self::wait_after) for the rest, in a decoder that has looked ahead.
    pub fn take_and_wait_after(self, len: usize, scanned: usize) -> &'a [u8] {
        (self.cursor.taken, self.cursor.scanned) = (len, scanned);
        &self.bytes[..len]
    }

    /// What was last given to [`wait_after`](Self::wait_after) for these bytes, or 0.
    #[inline]
    pub fn scanned(&self) -> usize {
        self.cursor.scanned.min(self.bytes.len())
    }

    /// Whether the stream has ended, so that no more will arrive.
    #[inline]
    pub fn is_last(&self) -> bool {
        self.cursor.is_last
    }

    /// Gives the input to `read`, and returns how many bytes that took: for a handler that passes its input up and
    /// has to know what will be offered again.
    #[inline]
    pub fn lend(self, read: impl FnOnce(Input<'_>)) -> usize {
        read(Input { bytes: self.bytes, cursor: self.cursor });
        self.cursor.taken
    }

    /// The first `len` bytes at most, for a handler that passes on part of its input.
    #[inline]
    pub fn limit(self, len: usize) -> Self {
        self.cursor.is_last &= len >= self.bytes.len();
        Self { bytes: &self.bytes[..len.min(self.bytes.len())], cursor: self.cursor }
    }
}

/// Bytes to write. It converts from slices, strings, vectors, [`Bytes`] and file regions.
#[derive(Clone, Debug)]
pub enum Payload<'a> {
    /// Bytes that are copied to the output.
    Borrowed(&'a [u8]),
    /// Bytes that are sent from where they are, unless they are few.
    Shared(Bytes),
    /// A range of a file, which goes to a socket without passing through the program.
    File(FileRegion),
}

impl Payload<'_> {
    /// Fewer bytes than this are cheaper to copy than to share. Every part of a pipeline decides by this one size.
    pub const MIN_SHARED_BYTES: usize = Output::MIN_SHARED_BYTES;

    /// How many bytes there are, and where.
    #[inline]
    pub fn size(&self) -> Size {
        match self {
            Self::Borrowed(bytes) => Size::memory(bytes.len()),
            Self::Shared(bytes) => Size::memory(bytes.len()),
            Self::File(region) => Size { memory: 0, file: region.len },
        }
    }

    /// The bytes, unless they are in a file.
    #[inline]
    pub fn as_slice(&self) -> Option<&[u8]> {
        match self {
            Self::Borrowed(bytes) => Some(bytes),
            Self::Shared(bytes) => Some(bytes),
            Self::File(_) => None,
        }
    }

    /// The bytes, if they are going to be copied anyway: they are borrowed, or too few to be worth sharing.
    #[inline]
    pub fn to_be_copied(&self) -> Option<&[u8]> {
        match self {
            Self::Borrowed(bytes) => Some(bytes),
            Self::Shared(bytes) if bytes.len() < Self::MIN_SHARED_BYTES => Some(bytes),
            Self::Shared(_) | Self::File(_) => None,
        }
    }

    /// Copies borrowed bytes, so that the payload can wait in a queue.
    pub fn into_owned(self) -> Payload<'static> {
        match self {
            Self::Borrowed(bytes) => Payload::Shared(to_shared(bytes)),
            Self::Shared(bytes) => Payload::Shared(bytes),
            Self::File(region) => Payload::File(region),
        }
    }
}

impl<'a, T: AsRef<[u8]> + ?Sized> From<&'a T> for Payload<'a> {
    #[inline]
    fn from(bytes: &'a T) -> Self {
        Self::Borrowed(bytes.as_ref())
    }
}

impl From<Bytes> for Payload<'_> {
    #[inline]
    fn from(bytes: Bytes) -> Self {
        Self::Shared(bytes)
    }
}

impl From<Vec<u8>> for Payload<'_> {
    fn from(bytes: Vec<u8>) -> Self {
        Self::Shared(bytes.into())
    }
}

impl From<String> for Payload<'_> {
    fn from(text: String) -> Self {
        Self::Shared(text.into())
    }
}

impl<'a> From<Cow<'a, str>> for Payload<'a> {
    #[inline]
    fn from(text: Cow<'a, str>) -> Self {
        match text {
            Cow::Borrowed(text) => text.into(),
            Cow::Owned(text) => text.into(),
        }
    }
}

impl From<FileRegion> for Payload<'_> {
    fn from(region: FileRegion) -> Self {
        Self::File(region)
    }
}
