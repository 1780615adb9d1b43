//! The payloads of `DUMP` and `FUNCTION DUMP`: records as in a file, then the format's version and a checksum.

use super::format::{Version, checksum, opcode};
use super::read::{Begun, Input, begin_value};
use super::write::Output;
use crate::error::{Error, Result};
use crate::keyspace::Keyspace;
use crate::value::Entry;

const WRONG_FOOTER: Error = Error::fixed("ERR DUMP payload version or checksum are wrong");
const MALFORMED_LIBRARIES: Error = Error::fixed("ERR failed loading the given functions payload");

/// An entry's value, in the oldest version that holds it.
pub(crate) fn write_value(entry: &Entry) -> Vec<u8> {
    // Without room for the type, the length and the footer, those few bytes would double a large string's buffer.
    let mut output = Output(Vec::with_capacity(entry.string().map_or(0, <[u8]>::len) + 32));
    let version = output.entry(None, entry);
    seal(output, version)
}

/// An entry with the value of a payload, and with no key or deadline.
pub(crate) fn read_value(payload: &[u8], keyspace: &Keyspace) -> Result<Entry> {
    let (body, version) = unseal(payload).filter(|(_, version)| version.is_known()).ok_or(WRONG_FOOTER)?;
    let mut input = Input::new(body, keyspace.max_string_bytes());
    let mut read = || match begin_value(input.byte().ok()?, version, &mut input).ok()? {
        Begun::String(string) => Some(string.into_entry(&[], None)),
        Begun::Collection(mut reader) => {
            while !reader.is_whole() {
                reader.step(&mut input, keyspace.format()).ok()?;
            }
            Some(Entry::with_object(&[], reader.finish()?, None))
        }
    };
    Ok(read().filter(|_| input.rest.is_empty()).ok_or("ERR Bad data format")?)
}

pub(crate) fn write_libraries<'a>(sources: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
    let mut output = Output::default();
    sources.for_each(|source| output.library(source));
    seal(output, Version::FUNCTIONS)
}

/// The sources, which may take `max_bytes` together once they are decompressed. Every version stores them alike.
pub(crate) fn read_libraries(payload: &[u8], mut max_bytes: usize) -> Result<Vec<Vec<u8>>> {
    let (body, _version) = unseal(payload).ok_or(WRONG_FOOTER)?;
    let (mut input, mut sources) = (Input::new(body, max_bytes), Vec::new());
    while let Ok(record) = input.byte() {
        if record != opcode::LIBRARY {
            return Err("ERR given type is not a function".into());
        }
        let source = input.string().map_err(|_| MALFORMED_LIBRARIES)?.into_vec();
        max_bytes = max_bytes.checked_sub(source.len() + size_of_val(&source)).ok_or(MALFORMED_LIBRARIES)?;
        sources.push(source);
    }
    Ok(sources)
}

pub(super) fn seal(mut output: Output, version: Version) -> Vec<u8> {
    output.bytes(&version.0.to_le_bytes());
    output.bytes(&checksum_of(&output.0));
    output.0
}

fn unseal(payload: &[u8]) -> Option<(&[u8], Version)> {
    let (checked, _) = payload.split_last_chunk().filter(|(checked, sum)| checksum_of(checked) == **sum)?;
    checked.split_last_chunk().map(|(body, version)| (body, Version(u16::from_le_bytes(*version))))
}

fn checksum_of(bytes: &[u8]) -> [u8; 8] {
    let mut checksum = checksum();
    checksum.update(bytes);
    checksum.finalize().to_le_bytes()
}
