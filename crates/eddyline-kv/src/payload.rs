//! The payload of `FUNCTION DUMP`, in Redis's format: records as in an RDB file, the format's version, and a checksum.

use crc::{CRC_64_REDIS, Crc};

use crate::error::{Error, Result};

/// That of Redis 7.2. Later versions store libraries in the same way, so any is read.
const VERSION: u16 = 11;
/// Starts a record that holds a library's source.
const LIBRARY: u8 = 245;
const CHECKSUM: Crc<u64> = Crc::<u64>::new(&CRC_64_REDIS);
const MALFORMED: Error = Error::fixed("ERR failed loading the given functions payload");

// The first byte of a string whose length is not in that byte's low six bits, or in those and the next byte.
const LENGTH_32: u8 = 0x80;
const LENGTH_64: u8 = 0x81;
const COMPRESSED: u8 = 0xc3;

pub(crate) fn write_libraries<'a>(sources: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
    let mut payload = Vec::new();
    for source in sources {
        payload.push(LIBRARY);
        match source.len() {
            len @ ..0x40 => payload.push(len as u8),
            len @ ..0x4000 => payload.extend((0x4000 | len as u16).to_be_bytes()),
            len => payload.extend([LENGTH_32].into_iter().chain((len as u32).to_be_bytes())),
        }
        payload.extend_from_slice(source);
    }
    payload.extend(VERSION.to_le_bytes());
    payload.extend(CHECKSUM.checksum(&payload).to_le_bytes());
    payload
}

/// The sources, which may take `max_bytes` together once they are decompressed.
pub(crate) fn read_libraries(payload: &[u8], mut max_bytes: usize) -> Result<Vec<Vec<u8>>> {
    let checked = payload.split_last_chunk().filter(|(rest, sum)| CHECKSUM.checksum(rest).to_le_bytes() == **sum);
    let records = checked.and_then(|(rest, _)| rest.split_last_chunk::<2>());
    let (mut records, _version) = records.ok_or("ERR DUMP payload version or checksum are wrong")?;
    let mut sources = Vec::new();
    while let Some(&kind) = records.split_off_first() {
        if kind != LIBRARY {
            return Err("ERR given type is not a function".into());
        }
        let source = read_string(&mut records, max_bytes).ok_or(MALFORMED)?;
        max_bytes = max_bytes.checked_sub(source.len() + size_of_val(&source)).ok_or(MALFORMED)?;
        sources.push(source);
    }
    Ok(sources)
}

fn read_string(input: &mut &[u8], max_bytes: usize) -> Option<Vec<u8>> {
    let Some(rest) = input.strip_prefix(&[COMPRESSED]) else {
        let len = read_length(input)?;
        return input.split_off(..len).map(<[u8]>::to_vec);
    };
    *input = rest;
    let (compressed_len, len) = (read_length(input)?, read_length(input).filter(|len| *len <= max_bytes)?);
    decompress(input.split_off(..compressed_len)?, len)
}

fn read_length(input: &mut &[u8]) -> Option<usize> {
    let (high, more_bytes) = match *input.split_off_first()? {
        first @ ..LENGTH_32 => (first & 0x3f, usize::from(first >> 6)),
        LENGTH_32 => (0, 4),
        LENGTH_64 => (0, 8),
        _ => return None,
    };
    Some(input.split_off(..more_bytes)?.iter().fold(high.into(), |len, &byte| len << 8 | usize::from(byte)))
}

/// LZF: a control byte's top three bits are zero for a run of literal bytes, or else the length of a repeat.
fn decompress(mut input: &[u8], len: usize) -> Option<Vec<u8>> {
    let mut output = Vec::new();
    while let Some(&control) = input.split_off_first()
        && output.len() < len
    {
        let low = usize::from(control & 0x1f);
        let count = match usize::from(control >> 5) {
            0 => {
                output.extend_from_slice(input.split_off(..=low)?);
                continue;
            }
            7 => 9 + usize::from(*input.split_off_first()?),
            short => 2 + short,
        };
        let start = output.len().checked_sub((low << 8 | usize::from(*input.split_off_first()?)) + 1)?;
        // A repeat may overlap what it adds.
        (start..start + count).for_each(|at| output.push(output[at]));
    }
    (input.is_empty() && output.len() == len).then_some(output)
}
