//! Frames that carry their length.

use crate::Error;
use crate::pipeline::{Context, Frames, Handler, Input, Payload, Sink, Stream};

/// The longest varint that fits a `u64`.
const MAX_VARINT_BYTES: usize = 10;

/// Frames that carry their length in a field.
///
/// ```text
/// | offset bytes | length field | length + adjustment bytes |
/// ```
///
/// By default the field comes first, is big-endian and counts the bytes after it, and the application sees and writes
/// only those bytes.
///
/// With an [`offset`](Self::offset), the application sees the whole frame, so that it has the bytes before the field.
/// Whenever nothing is stripped, it also writes whole frames, and their length is filled in. Otherwise it writes frames
/// without the field, which is inserted after `offset` bytes.
#[derive(Clone, Debug)]
pub struct LengthField {
    field: Field,
    offset: usize,
    adjustment: i64,
    strip: Option<usize>,
    max_bytes: usize,
    /// The field's width while every other setting is the default. That layout is common enough for a path of its own.
    plain_width: Option<usize>,
}

#[derive(Clone, Copy, Debug)]
enum Field {
    BigEndian(usize),
    LittleEndian(usize),
    Varint,
}

impl LengthField {
    /// A field of two bytes.
    pub fn u16() -> Self {
        Self::with_width(2)
    }

    /// A field of four bytes.
    pub fn u32() -> Self {
        Self::with_width(4)
    }

    /// A field of `bytes` bytes.
    ///
    /// # Panics
    /// Unless that is from 1 to 8.
    pub fn with_width(bytes: usize) -> Self {
        assert!((1..=8).contains(&bytes), "a length field has from 1 to 8 bytes");
        let (field, plain_width) = (Field::BigEndian(bytes), Some(bytes));
        Self { field, offset: 0, adjustment: 0, strip: None, max_bytes: 8 << 20, plain_width }
    }

    /// A base-128 varint, as in Protocol Buffers and MQTT.
    pub fn varint() -> Self {
        Self { field: Field::Varint, plain_width: None, ..Self::u32() }
    }

    /// Puts the least significant byte first.
    pub fn little_endian(self) -> Self {
        let Field::BigEndian(width) = self.field else { return self };
        Self { field: Field::LittleEndian(width), plain_width: None, ..self }
    }

    /// How many bytes come before the field.
    pub fn offset(self, bytes: usize) -> Self {
        Self { offset: bytes, plain_width: None, ..self }
    }

    /// What to add to the field's value to get the number of bytes after it: -4 for a four-byte field that counts
    /// itself.
    pub fn adjustment(self, bytes: i64) -> Self {
        Self { adjustment: bytes, plain_width: None, ..self }
    }

    /// How many bytes to drop from the front of each frame that is read.
    pub fn strip(self, bytes: usize) -> Self {
        Self { strip: Some(bytes), plain_width: None, ..self }
    }

    /// The longest frame that is read, as the application sees it. 8 MiB by default.
    pub fn max_bytes(mut self, max: usize) -> Self {
        self.max_bytes = max;
        self
    }

    /// How many bytes to drop from a frame whose field ends at `header`.
    #[inline]
    fn stripped(&self, header: usize) -> usize {
        self.strip.unwrap_or(if self.offset == 0 { header } else { 0 })
    }

    /// The range of `bytes` that the application sees, once the field has arrived. Its end is the frame's.
    fn locate(&self, bytes: &[u8]) -> Result<Option<(usize, usize)>, Error> {
        let Some((value, width)) = self.field.read(bytes.get(self.offset..).unwrap_or_default())? else {
            return Ok(None);
        };
        let header = self.offset + width;
        let start = self.stripped(header);
        let end = match value.checked_add_signed(self.adjustment) {
            Some(body) => body.saturating_add(header as u64),
            None if self.adjustment > 0 => u64::MAX,
            None => return Err(Error::Malformed("a frame's length is less than its own header")),
        };
        match end.checked_sub(start as u64) {
            None => Err(Error::Malformed("a frame is shorter than the bytes to strip from it")),
            Some(len) if len > self.max_bytes as u64 => Err(Error::TooLong { len, max: self.max_bytes }),
            Some(len) => Ok(Some((start, start.saturating_add(len as usize)))),
        }
    }

    #[inline(never)]
    fn read_any(&mut self, input: Input<'_>, context: &mut Context<'_, Stream, Self>) {
        match self.locate(input.bytes()) {
            Ok(Some((start, end))) if end <= input.bytes().len() => context.fire(self, &input.take(end)[start..]),
            Ok(_) => {}
            Err(error) => context.fail(error),
        }
    }

    /// Writes the field for a frame with `body` bytes after it. Returns `false` if it does not fit.
    #[inline]
    fn write_header(&self, prefix: &[u8], body: u64, below: &mut dyn Sink<Stream>) -> bool {
        let mut buffer = [0; MAX_VARINT_BYTES];
        let value = body.checked_sub_signed(self.adjustment);
        let Some(field) = value.and_then(|value| self.field.write(value, &mut buffer)) else {
            below.refuse(Error::Malformed("the length of a frame to be written does not fit its field"));
            return false;
        };
        if !prefix.is_empty() {
            below.write(prefix.into());
        }
        below.write(field.into());
        true
    }

    /// Writes a frame whose field does not simply go in front.
    fn write_around_field(&self, frame: &[u8], below: &mut dyn Sink<Stream>) {
        let parts = frame.split_at_checked(self.offset).and_then(|(prefix, rest)| {
            let placeholder = if self.stripped(1) == 0 { self.field.read(rest).ok()??.1 } else { 0 };
            Some((prefix, &rest[placeholder..]))
        });
        match parts {
            Some((prefix, body)) if self.write_header(prefix, body.len() as u64, below) => below.write(body.into()),
            Some(_) => {}
            None => below.refuse(Error::Malformed("a frame to be written is shorter than its header")),
        }
    }

    #[inline(never)]
    fn write_any(&self, frame: Payload<'_>, below: &mut dyn Sink<Stream>) {
        if self.offset == 0 && self.strip != Some(0) {
            if self.write_header(&[], frame.size().total(), below) {
                below.write(frame);
            }
        } else if let Some(frame) = frame.as_slice() {
            self.write_around_field(frame, below);
        } else {
            below.refuse(Error::Malformed("a file cannot be written as a frame that includes its header"));
        }
    }
}

impl Handler<Stream> for LengthField {
    type Above = Frames;

    #[inline(always)]
    fn read(&mut self, input: Input<'_>, context: &mut Context<'_, Stream, Self>) {
        let bytes = input.bytes();
        if let Some(width) = self.plain_width
            && let Some(&word) = bytes.first_chunk()
            && let len = u64::from_be_bytes(word) >> unused_bits(width)
            && len <= self.max_bytes.min(bytes.len() - width) as u64
        {
            return context.fire(self, &input.take(width + len as usize)[width..]);
        }
        self.read_any(input, context);
    }

    #[inline]
    fn write(&mut self, frame: Payload<'_>, below: &mut dyn Sink<Stream>) {
        if let Some(width) = self.plain_width
            && let Some(body) = frame.as_slice().filter(|body| body.len() < Payload::MIN_SHARED_BYTES)
            && body.len() as u64 <= u64::MAX >> unused_bits(width)
        {
            let word = ((body.len() as u64) << unused_bits(width)).to_be_bytes();
            return below.write_with(word.len() + body.len(), |buffer| {
                // Storing the whole word and dropping its unused end is quicker than a copy of varying length.
                let end_of_field = buffer.len() + width;
                buffer.extend_from_slice(&word);
                buffer.truncate(end_of_field);
                buffer.extend_from_slice(body);
            });
        }
        self.write_any(frame, below);
    }
}

impl Field {
    /// The value and the width, once they have arrived.
    #[inline]
    fn read(self, bytes: &[u8]) -> Result<Option<(u64, usize)>, Error> {
        let word = || std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0));
        Ok(match self {
            Self::BigEndian(width) | Self::LittleEndian(width) if bytes.len() < width => None,
            Self::BigEndian(width) => Some((u64::from_be_bytes(word()) >> unused_bits(width), width)),
            Self::LittleEndian(width) => Some((u64::from_le_bytes(word()) & u64::MAX >> unused_bits(width), width)),
            Self::Varint => return read_varint(bytes),
        })
    }

    #[inline]
    fn write(self, value: u64, buffer: &mut [u8; MAX_VARINT_BYTES]) -> Option<&[u8]> {
        let (word, width) = match self {
            Self::BigEndian(width) => ((value << unused_bits(width)).to_be_bytes(), width),
            Self::LittleEndian(width) => (value.to_le_bytes(), width),
            Self::Varint => return Some(write_varint(value, buffer)),
        };
        buffer[..8].copy_from_slice(&word);
        (value <= u64::MAX >> unused_bits(width)).then(|| &buffer[..width])
    }
}

#[inline]
fn unused_bits(width: usize) -> usize {
    64 - 8 * width
}

fn read_varint(bytes: &[u8]) -> Result<Option<(u64, usize)>, Error> {
    let mut value = 0;
    for (index, &byte) in bytes.iter().enumerate() {
        if index == MAX_VARINT_BYTES - 1 && byte > 1 {
            return Err(Error::Malformed("a frame's varint length does not fit 64 bits"));
        }
        value |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            return Ok(Some((value, index + 1)));
        }
    }
    Ok(None)
}

fn write_varint(mut value: u64, buffer: &mut [u8; MAX_VARINT_BYTES]) -> &[u8] {
    let mut len = 0;
    while value >= 0x80 {
        buffer[len] = value as u8 | 0x80;
        (value, len) = (value >> 7, len + 1);
    }
    buffer[len] = value as u8;
    &buffer[..=len]
}
