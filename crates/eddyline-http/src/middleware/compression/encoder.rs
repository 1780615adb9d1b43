//! The three content codings behind one interface.

use std::io::{self, Write};
use std::mem;

/// Brotli and zstd look back at most 2^18 bytes, which keeps an encoder near 2 MiB.
const MAX_WINDOW_BITS: u32 = 18;
const MIN_WINDOW_BITS: u32 = 10;

/// A way to compress a body, as named in `Content-Encoding`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Coding {
    /// `zstd`, the fastest.
    Zstd,
    /// `br`, usually the smallest.
    Brotli,
    /// `gzip`, which every client knows.
    Gzip,
}

pub(super) enum Encoder {
    Zstd(zstd::Encoder<'static, Vec<u8>>),
    Brotli(Box<brotli::CompressorWriter<Vec<u8>>>),
    Gzip(Box<flate2::write::GzEncoder<Vec<u8>>>),
}

impl Coding {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Zstd => "zstd",
            Self::Brotli => "br",
            Self::Gzip => "gzip",
        }
    }

    pub(super) fn compress(self, bytes: &[u8]) -> io::Result<Vec<u8>> {
        Encoder::new(self, Some(bytes.len() as u64))?.finish(bytes)
    }
}

impl Encoder {
    /// A known `len` makes the encoder's tables smaller. The levels are those above which each format takes about twice
    /// the time to save a few percent.
    pub(super) fn new(coding: Coding, len: Option<u64>) -> io::Result<Self> {
        let window_bits = len.map_or(u32::MAX, |len| len.max(1).ilog2() + 1).clamp(MIN_WINDOW_BITS, MAX_WINDOW_BITS);
        Ok(match coding {
            Coding::Zstd => {
                let mut encoder = zstd::Encoder::new(Vec::new(), 3)?;
                encoder.window_log(window_bits)?;
                encoder.set_pledged_src_size(len)?;
                Self::Zstd(encoder)
            }
            Coding::Brotli => Self::Brotli(Box::new(brotli::CompressorWriter::new(Vec::new(), 4096, 4, window_bits))),
            Coding::Gzip => {
                Self::Gzip(Box::new(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::new(3))))
            }
        })
    }

    /// Takes `bytes`, and returns the output that is ready, which may be none.
    pub(super) fn encode(&mut self, bytes: &[u8]) -> io::Result<Vec<u8>> {
        self.writer().write_all(bytes)?;
        Ok(self.take_output())
    }

    /// Returns output from which a client can decode all that the encoder has taken.
    pub(super) fn flush(&mut self) -> io::Result<Vec<u8>> {
        self.writer().flush()?;
        Ok(self.take_output())
    }

    /// Takes the last `bytes`, and returns the rest of the output.
    pub(super) fn finish(mut self, bytes: &[u8]) -> io::Result<Vec<u8>> {
        self.writer().write_all(bytes)?;
        match self {
            Self::Zstd(encoder) => encoder.finish(),
            Self::Brotli(encoder) => Ok(encoder.into_inner()),
            Self::Gzip(encoder) => encoder.finish(),
        }
    }

    fn writer(&mut self) -> &mut dyn Write {
        match self {
            Self::Zstd(encoder) => encoder,
            Self::Brotli(encoder) => encoder,
            Self::Gzip(encoder) => encoder,
        }
    }

    fn take_output(&mut self) -> Vec<u8> {
        mem::take(match self {
            Self::Zstd(encoder) => encoder.get_mut(),
            Self::Brotli(encoder) => encoder.get_mut(),
            Self::Gzip(encoder) => encoder.get_mut(),
        })
    }
}
