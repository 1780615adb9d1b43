//! The three content codings behind one interface.

use std::io::{self, Write};
use std::mem;

use crate::coding::Coding;

const MIN_WINDOW_BITS: u32 = 10;

/// How hard an encoder tries: its level in each format, and how far back brotli and zstd look for a repetition.
#[derive(Clone, Copy)]
pub(crate) struct Effort {
    zstd: i32,
    brotli: u32,
    gzip: u32,
    max_window_bits: u32,
}

pub(super) enum Encoder {
    Zstd(zstd::Encoder<'static, Vec<u8>>),
    Brotli(Box<brotli::CompressorWriter<Vec<u8>>>),
    Gzip(Box<flate2::write::GzEncoder<Vec<u8>>>),
}

impl Effort {
    /// For a result that is sent once. Above these levels each format takes about twice the time to save a few percent,
    /// and the window keeps an encoder near 2 MiB.
    pub(super) const QUICK: Self = Self { zstd: 3, brotli: 4, gzip: 3, max_window_bits: 18 };
    /// For a result that is kept. The first request still waits for it, which rules out the highest levels.
    pub(crate) const THOROUGH: Self = Self { zstd: 9, brotli: 6, gzip: 6, max_window_bits: 22 };
}

impl Coding {
    pub(crate) fn compress(self, bytes: &[u8], effort: Effort) -> io::Result<Vec<u8>> {
        Encoder::new(self, Some(bytes.len() as u64), effort)?.finish(bytes)
    }
}

impl Encoder {
    /// A known `len` makes the encoder's tables smaller.
    pub(super) fn new(coding: Coding, len: Option<u64>, effort: Effort) -> io::Result<Self> {
        let window_bits = len.map_or(u32::MAX, |len| len.max(1).ilog2() + 1);
        let window_bits = window_bits.clamp(MIN_WINDOW_BITS, effort.max_window_bits);
        Ok(match coding {
            Coding::Zstd => {
                let mut encoder = zstd::Encoder::new(Vec::new(), effort.zstd)?;
                encoder.window_log(window_bits)?;
                encoder.set_pledged_src_size(len)?;
                Self::Zstd(encoder)
            }
            Coding::Brotli => {
                Self::Brotli(Box::new(brotli::CompressorWriter::new(Vec::new(), 4096, effort.brotli, window_bits)))
            }
            Coding::Gzip => {
                Self::Gzip(Box::new(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::new(effort.gzip))))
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
