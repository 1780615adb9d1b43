//! Compressing a stream in both directions.

use std::task::Poll;

use flate2::{Compress, Decompress, FlushCompress, FlushDecompress, Status};

use crate::pipeline::{Context, Input, Outbox, Payload, Sink, Stream, Tail};
use crate::{Error, Event, Handler};

/// How much comes out of one step. A pause takes effect between steps, however well the input was compressed.
const STEP_BYTES: usize = 16 << 10;
const WINDOW_BITS: u8 = 15;

/// Compresses what is written and decompresses what is read. Each turn's output can be decompressed as it arrives.
///
/// A direction takes its memory when it is first used: about 350 KiB to compress, and 50 KiB to decompress. Input that
/// ends early is an error, unless a codec above has seen whole messages. Sizes leak through TLS, so do not compress
/// secrets together with text that others choose.
#[derive(Debug)]
pub struct Compression {
    format: Format,
    level: u32,
    outbox: Outbox,
    deflater: Option<Compress>,
    /// `None` between streams, of which several may follow each other.
    inflater: Option<Decompress>,
    /// The deflater has taken bytes since it was last flushed.
    is_dirty: bool,
    has_finished_output: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Format {
    Gzip,
    Zlib,
    Deflate,
}

impl Compression {
    /// The gzip format, of RFC 1952.
    pub fn gzip() -> Self {
        Self::new(Format::Gzip)
    }

    /// The zlib format, of RFC 1950.
    pub fn zlib() -> Self {
        Self::new(Format::Zlib)
    }

    /// Raw DEFLATE, of RFC 1951, which has no checksum.
    pub fn deflate() -> Self {
        Self::new(Format::Deflate)
    }

    /// From 0, which only stores, to 9, the smallest and slowest. 2 by default, since the work is done on the loop.
    #[must_use]
    pub fn level(self, level: u32) -> Self {
        Self { level: level.min(9), ..self }
    }

    fn new(format: Format) -> Self {
        let outbox = Outbox::default();
        Self { format, level: 2, outbox, deflater: None, inflater: None, is_dirty: false, has_finished_output: false }
    }

    fn compress(&mut self, mut bytes: &[u8], flush: FlushCompress, below: &mut dyn Sink<Stream>) -> Result<(), Error> {
        let level = flate2::Compression::new(self.level);
        let deflater = self.deflater.get_or_insert_with(|| match self.format {
            Format::Gzip => Compress::new_gzip(level, WINDOW_BITS),
            format => Compress::new(level, format == Format::Zlib),
        });
        self.is_dirty = flush == FlushCompress::None;
        loop {
            let taken = deflater.total_in();
            let (status, is_full) = below.try_write_with(STEP_BYTES, |buffer| {
                let status = deflater.compress_vec(bytes, buffer, flush).map_err(Error::other)?;
                Ok::<_, Error>((status, buffer.len() == buffer.capacity()))
            })?;
            bytes = &bytes[(deflater.total_in() - taken) as usize..];
            if status == Status::StreamEnd || (bytes.is_empty() && !is_full) {
                return Ok(());
            }
        }
    }

    /// Compresses what there is room for, within a budget: zeros shrink so well that room alone would never stop it.
    fn release(&mut self, below: &mut dyn Sink<Stream>) -> Result<(), Error> {
        let mut budget = 16 * STEP_BYTES;
        while let Some(slice) = self.outbox.pull(below)? {
            self.compress(&slice, FlushCompress::None, below)?;
            budget = budget.saturating_sub(slice.len());
            if budget == 0 {
                below.control().wake();
                break;
            }
        }
        if self.is_dirty && self.outbox.is_empty() { self.compress(&[], FlushCompress::Sync, below) } else { Ok(()) }
    }

    /// Fills `step` from `bytes`, and returns how many bytes it used and how many it made.
    fn decompress(&mut self, bytes: &[u8], step: &mut [u8]) -> Result<(usize, usize), Error> {
        let inflater = self.inflater.get_or_insert_with(|| match self.format {
            Format::Gzip => Decompress::new_gzip(WINDOW_BITS),
            format => Decompress::new(format == Format::Zlib),
        });
        let (taken, given) = (inflater.total_in(), inflater.total_out());
        let status = inflater.decompress(bytes, step, FlushDecompress::None);
        let counts = ((inflater.total_in() - taken) as usize, (inflater.total_out() - given) as usize);
        if status.map_err(|_| Error::Malformed("the compressed input is corrupt"))? == Status::StreamEnd {
            self.inflater = None;
        }
        Ok(counts)
    }
}

impl Handler<Stream> for Compression {
    type Above = Stream;

    fn read(&mut self, input: Input<'_>, context: &mut Context<'_, Stream, Self>) {
        let (bytes, mut used, mut step) = (input.bytes(), 0, [0; STEP_BYTES]);
        loop {
            let (taken, made) = match self.decompress(&bytes[used..], &mut step) {
                Ok(counts) => counts,
                Err(error) => return context.fail(error),
            };
            used += taken;
            context.feed(self, &step[..made]);
            // Only unread input brings another call, so what the inflater still holds at the end must come out now.
            let holds_more = made == STEP_BYTES && self.inflater.is_some();
            if used > 0 && (used < bytes.len() || !holds_more) {
                input.take(used);
                return;
            }
        }
    }

    fn write(&mut self, payload: Payload<'_>, below: &mut dyn Sink<Stream>) {
        if !self.has_finished_output {
            self.outbox.push(payload, below.control());
        }
    }

    fn tail<'a>(&'a mut self, size_hint: usize, below: &'a mut dyn Sink<Stream>) -> Option<Tail<'a>> {
        (!self.has_finished_output).then(|| self.outbox.tail(size_hint, below.control()))
    }

    fn has_room(&self, below: &dyn Sink<Stream>) -> bool {
        self.outbox.has_room(below)
    }

    fn event(&mut self, event: Event, context: &mut Context<'_, Stream, Self>) {
        match event {
            Event::EndOfInput if self.inflater.is_some() && !context.is_between_messages() => {
                context.fail(Error::Malformed("the compressed input ended early"));
            }
            event => context.pass(self, event),
        }
    }

    fn flush(&mut self, context: &mut Context<'_, Stream, Self>) {
        if let Err(error) = self.release(context.below) {
            context.abort(error);
        }
    }

    fn close(&mut self, context: &mut Context<'_, Stream, Self>) -> Poll<()> {
        if !self.outbox.is_empty() {
            return Poll::Pending;
        }
        self.has_finished_output = true;
        if let Err(error) = self.compress(&[], FlushCompress::Finish, context.below) {
            context.abort(error);
        }
        self.deflater = None;
        Poll::Ready(())
    }
}
