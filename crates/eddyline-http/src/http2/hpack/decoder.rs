//! From a header block to its fields.

use std::fmt;

use eddyline::memory::pool;

use super::field::STATIC_TABLE;
use super::table::{MAX_TABLE_BYTES, Table};
use super::{Field, Kind, huffman};

/// Decodes the header blocks of one connection, in order, with a table of up to 4,096 bytes.
#[derive(Debug)]
pub struct Decoder {
    table: Table,
}

/// A header block breaks the rules of HPACK or QPACK. The decoder's table may be wrong from then on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DecodeError(pub(crate) &'static str);

const CUT_SHORT: DecodeError = DecodeError("a header block ends in the middle of a field");
pub(crate) const UNKNOWN_INDEX: DecodeError = DecodeError("a header block refers to a field that is not in the table");

impl Decoder {
    /// A decoder for a new connection.
    pub fn new() -> Self {
        Self { table: Table::new() }
    }

    /// Shows `visit` each field of a whole block.
    ///
    /// # Errors
    /// If the block is malformed.
    #[inline(always)]
    pub fn decode(&mut self, mut block: &[u8], mut visit: impl FnMut(Field<'_>)) -> Result<(), DecodeError> {
        while let [0x20..0x40, ..] = block {
            self.resize(&mut block)?;
        }
        let mut line = Vec::new();
        while let Some(&first) = block.first() {
            let field = if first & 0x80 != 0 {
                self.get(take_integer(&mut block, 7)?)?
            } else {
                self.take_literal(&mut block, &mut line)?
            };
            visit(field);
        }
        pool::give_back(line);
        Ok(())
    }

    #[cold]
    fn resize(&mut self, block: &mut &[u8]) -> Result<(), DecodeError> {
        let size = Some(take_integer(block, 5)?).filter(|&size| size <= MAX_TABLE_BYTES);
        self.table.resize(size.ok_or(DecodeError("a header block asks for a larger table than was allowed"))?);
        Ok(())
    }

    #[inline(always)]
    fn get(&self, index: usize) -> Result<Field<'_>, DecodeError> {
        let place = index.wrapping_sub(1);
        STATIC_TABLE.get(place).copied().or_else(|| self.table.get(place - STATIC_TABLE.len())).ok_or(UNKNOWN_INDEX)
    }

    fn take_literal<'l>(&mut self, block: &mut &[u8], line: &'l mut Vec<u8>) -> Result<Field<'l>, DecodeError> {
        let (is_indexed, index) = match block[0] {
            0x40.. => (true, take_integer(block, 6)?),
            0x20.. => return Err(DecodeError("a header block resizes the table after its first field")),
            _ => (false, take_integer(block, 4)?),
        };
        let name = if index == 0 { Name::Spelt { prefix_bits: 7 } } else { Name::Of(self.get(index)?) };
        let field = take_field(name, block, line)?;
        if is_indexed {
            self.table.insert(field, field.size());
        }
        Ok(field)
    }
}

/// Where the name of a field whose value is spelt out comes from.
pub(crate) enum Name<'t> {
    Of(Field<'t>),
    /// It is next in the block, and its length starts in this many bits.
    Spelt {
        prefix_bits: u32,
    },
}

/// Decodes a field whose value is spelt out into `line`.
#[inline(always)]
pub(crate) fn take_field<'l>(
    name: Name<'_>,
    block: &mut &[u8],
    line: &'l mut Vec<u8>,
) -> Result<Field<'l>, DecodeError> {
    line.clear();
    if line.capacity() == 0 {
        *line = pool::take();
    }
    let name_kind = match name {
        Name::Spelt { prefix_bits } => {
            take_string(block, prefix_bits, line)?;
            Kind::of_name(line)
        }
        Name::Of(named) => {
            line.extend_from_slice(named.name());
            // It may be only its value that made the earlier field forbidden.
            if named.kind == Kind::Forbidden { Kind::of_name(line) } else { named.kind }
        }
    };
    let name_len = line.len();
    line.extend_from_slice(b": ");
    take_string(block, 7, line)?;
    let kind = name_kind.with_value(&line[name_len + 2..]);
    line.extend_from_slice(b"\r\n");
    Ok(Field { line, name_len, kind })
}

/// Takes an integer that starts in the low `prefix_bits` of the first byte.
#[inline(always)]
pub(crate) fn take_integer(block: &mut &[u8], prefix_bits: u32) -> Result<usize, DecodeError> {
    let mask = (1 << prefix_bits) - 1;
    let mut number = usize::from(*block.split_off_first().ok_or(CUT_SHORT)?) & mask;
    if number < mask {
        return Ok(number);
    }
    for shift in [0, 7, 14, 21] {
        let byte = *block.split_off_first().ok_or(CUT_SHORT)?;
        number += usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(number);
        }
    }
    Err(DecodeError("a header block has a number that is too large"))
}

#[inline]
fn take_string(block: &mut &[u8], prefix_bits: u32, line: &mut Vec<u8>) -> Result<(), DecodeError> {
    let is_huffman = block.first().is_some_and(|first| first & (1 << prefix_bits) != 0);
    let len = take_integer(block, prefix_bits)?;
    let bytes = block.split_off(..len).ok_or(CUT_SHORT)?;
    if is_huffman {
        return huffman::decode(bytes, line).ok_or(DecodeError("a header block has an invalid Huffman code"));
    }
    line.extend_from_slice(bytes);
    Ok(())
}

impl Default for Decoder {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Display for DecodeError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.0)
    }
}

impl std::error::Error for DecodeError {}
