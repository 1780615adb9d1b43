//! Frames that end in a delimiter.

use memchr::memmem;

use super::DEFAULT_MAX_SEARCH_BYTES;
use crate::Error;
use crate::memory::pool::with_scratch;
use crate::pipeline::{Context, Frames, Handler, Input, Payload, Sink, Stream};

/// Frames that end in one of some delimiters. The application sees and writes them without it.
///
/// The delimiter that is complete first ends the frame; of two that end together, the longer. Written frames end in the
/// first delimiter, and one that would be read back as more than one frame is an error.
#[derive(Clone, Debug)]
pub struct Delimited {
    delimiters: Vec<Box<[u8]>>,
    max_bytes: usize,
}

impl Delimited {
    /// Frames of up to 1 MiB that end in `delimiter`.
    ///
    /// # Panics
    /// If it is empty.
    pub fn new(delimiter: impl AsRef<[u8]>) -> Self {
        Self { delimiters: Vec::new(), max_bytes: DEFAULT_MAX_SEARCH_BYTES }.or(delimiter)
    }

    /// Accepts another delimiter as well.
    ///
    /// # Panics
    /// If it is empty.
    pub fn or(mut self, delimiter: impl AsRef<[u8]>) -> Self {
        assert!(!delimiter.as_ref().is_empty(), "a delimiter cannot be empty");
        self.delimiters.push(delimiter.as_ref().into());
        self
    }

    /// The longest frame that is read, without its delimiter.
    pub fn max_bytes(mut self, max: usize) -> Self {
        self.max_bytes = max;
        self
    }

    fn longest(&self) -> usize {
        self.delimiters.iter().map(|delimiter| delimiter.len()).max().unwrap_or(0)
    }

    /// Where the first delimiter that ends after `from` starts and ends.
    fn find(&self, bytes: &[u8], mut from: usize) -> Option<(usize, usize)> {
        // A window at a time, so that a delimiter that never occurs is not sought through all the input for each frame.
        let mut window = 256;
        while from < bytes.len() {
            let to = bytes.len().min(from + window);
            let places = self.delimiters.iter().filter_map(|delimiter| {
                let start = from.saturating_sub(delimiter.len() - 1);
                memmem::find(&bytes[start..to], delimiter).map(|at| (start + at, start + at + delimiter.len()))
            });
            if let Some(first) = places.min_by_key(|&(start, end)| (end, start)) {
                return Some(first);
            }
            (from, window) = (to, window * 2);
        }
        None
    }

    /// Whether `frame` and the first delimiter read back as just that frame.
    fn can_carry(&self, frame: &[u8]) -> bool {
        let tail = &frame[frame.len().saturating_sub(self.longest())..];
        self.find(frame, 0).is_none()
            && with_scratch(0, |seam| {
                seam.extend_from_slice(tail);
                seam.extend_from_slice(&self.delimiters[0]);
                self.find(seam, 0) == Some((tail.len(), seam.len()))
            })
    }
}

impl Handler<Stream> for Delimited {
    type Above = Frames;

    fn read(&mut self, input: Input<'_>, context: &mut Context<'_, Stream, Self>) {
        let bytes = input.bytes();
        let found = self.find(bytes, input.scanned());
        let len = found.map_or(bytes.len().saturating_sub(self.longest() - 1), |(start, _)| start);
        match found {
            _ if len > self.max_bytes => context.fail(Error::TooLong { len: len as u64, max: self.max_bytes }),
            Some((start, end)) => context.fire(self, &input.take(end)[..start]),
            None => input.wait_after(bytes.len()),
        }
    }

    fn write(&mut self, frame: Payload<'_>, below: &mut dyn Sink<Stream>) {
        if !frame.as_slice().is_some_and(|frame| self.can_carry(frame)) {
            return below.refuse(Error::Malformed("a frame to be written is a file, or contains a delimiter"));
        }
        match frame.to_be_copied() {
            Some(bytes) => below.write_pair(bytes, &self.delimiters[0]),
            None => {
                below.write(frame);
                below.write(Payload::Borrowed(&self.delimiters[0]));
            }
        }
    }
}
