//! Builds a keyspace from the bytes of an RDB file, however they are split.

use std::collections::BTreeMap;
use std::mem;

use crc_fast::Digest;

use super::error::{Cause, LoadError, Result, Stop};
use super::input::Input;
use super::value::{Begun, ValueReader, begin_value, of_module};
use crate::keyspace::{Admitted, DATABASES, Keyspace, Usage};
use crate::rdb::format::{Version, checksum, opcode};
use crate::value::Entry;

/// The first version whose files end with a checksum.
const CHECKSUMS: Version = Version(5);
/// The room that is kept for a step that is split between two inputs.
const RETAINED_BYTES: usize = 64 << 10;
/// Keys are put in their tables this many at a time, so that their misses in the processor's cache overlap.
const BATCH_LEN: usize = 16;

/// What a whole file held.
#[derive(Debug)]
pub(crate) struct Loaded {
    pub(crate) keyspace: Keyspace,
    /// The sources of the libraries of functions.
    pub(crate) libraries: Vec<Vec<u8>>,
    aux: BTreeMap<Vec<u8>, Vec<u8>>,
}

impl Loaded {
    /// The value of a field of the file's header.
    pub(crate) fn aux(&self, name: &str) -> Option<&[u8]> {
        self.aux.get(name.as_bytes()).map(Vec::as_slice)
    }
}

/// Reads one file. It needs nothing else, so it can work on any thread. After an error it is of no further use.
///
/// Keys whose time is up are loaded too. Commands that are replayed afterwards ran while those keys existed, and replicas
/// must hear of their removal.
#[derive(Debug)]
pub(crate) struct Loader {
    records: Records,
    /// The start of a step whose end has not come, and the least that it lacks.
    partial: Vec<u8>,
    lacking: usize,
    /// The bytes of the steps that have been read.
    offset: u64,
    /// Of all that has been taken. Over a whole file, with the checksum at its end, it comes to zero.
    checksum: Digest,
}

/// The state between two steps.
#[derive(Debug)]
struct Records {
    loaded: Loaded,
    next: Next,
    version: Version,
    db: usize,
    /// These three describe the key that is being read, or the next one.
    key: Vec<u8>,
    deadline: Option<i64>,
    usage: Option<Usage>,
    batch: Vec<Admitted>,
}

#[derive(Debug)]
enum Next {
    Header,
    Record,
    Value(ValueReader),
    /// The file has ended. A writer may leave out the checksum.
    Nothing {
        has_checksum: bool,
    },
}

impl Loader {
    /// Starts to read data that can take the place of that of `keyspace`.
    pub(crate) fn new(keyspace: &Keyspace) -> Self {
        let loaded = Loaded { keyspace: keyspace.blank(), libraries: Vec::new(), aux: BTreeMap::new() };
        let (next, version, key, batch) = (Next::Header, Version::BASE, Vec::new(), Vec::new());
        let records = Records { loaded, next, version, db: 0, key, deadline: None, usage: None, batch };
        Self { records, partial: Vec::new(), lacking: 0, offset: 0, checksum: checksum() }
    }

    /// Reads the next bytes. If the file ends within them, returns how many of them belong to it.
    pub(crate) fn feed(&mut self, bytes: &[u8]) -> Result<Option<usize>, LoadError> {
        let mut rest = bytes;
        // A step that was split takes only what it is known to lack, so that the steps after it are read in place.
        while !self.partial.is_empty() && !rest.is_empty() {
            let more = rest.split_off(..self.lacking.min(rest.len())).unwrap_or_default();
            self.partial.extend_from_slice(more);
            self.lacking -= more.len();
            if self.lacking == 0 {
                let mut partial = mem::take(&mut self.partial);
                partial.drain(..self.read_steps(&partial)?);
                partial.shrink_to(RETAINED_BYTES.max(partial.len() * 2));
                self.partial = partial;
            }
        }
        if self.partial.is_empty() {
            rest = &rest[self.read_steps(rest)?..];
        }
        let Next::Nothing { has_checksum } = self.records.next else {
            self.partial.extend_from_slice(rest);
            self.checksum.update(bytes);
            return Ok(None);
        };
        let taken = bytes.len() - rest.len();
        self.checksum.update(&bytes[..taken]);
        if has_checksum && self.checksum.finalize() != 0 {
            return Err(LoadError { offset: self.offset - 8, ..self.error(Cause::Checksum) });
        }
        Ok(Some(taken))
    }

    /// How many bytes have been taken.
    pub(crate) fn offset(&self) -> u64 {
        self.offset + self.partial.len() as u64
    }

    /// The data, once there are no more bytes.
    pub(crate) fn finish(self) -> Result<Loaded, LoadError> {
        match self.records.next {
            Next::Nothing { .. } => Ok(self.records.loaded),
            _ => Err(self.error(Cause::CutShort)),
        }
    }

    /// Reads as many whole steps as there are. Returns their size.
    fn read_steps(&mut self, bytes: &[u8]) -> Result<usize, LoadError> {
        let (mut input, mut size) = (Input::new(bytes, usize::MAX), 0);
        let stop = loop {
            match self.records.step(&mut input) {
                Ok(()) => size = bytes.len() - input.rest.len(),
                Err(stop) => break stop,
            }
        };
        self.offset += size as u64;
        match stop {
            Stop::Short(lacking) => self.lacking = lacking,
            Stop::Failed(cause) => return Err(self.error(*cause)),
        }
        Ok(size)
    }

    fn error(&self, cause: Cause) -> LoadError {
        let key = &self.records.key;
        let key = (!key.is_empty()).then(|| key[..key.len().min(128)].escape_ascii().to_string());
        LoadError { cause, offset: self.offset, key }
    }
}

impl Records {
    #[inline]
    fn step(&mut self, input: &mut Input<'_>) -> Result {
        match &mut self.next {
            Next::Record => self.record(input),
            Next::Value(reader) if !reader.is_whole() => reader.step(input, self.loaded.keyspace.format()),
            Next::Value(_) => self.end_value(),
            Next::Header => self.header(input),
            Next::Nothing { .. } => Err(Stop::Short(0)),
        }
    }

    fn header(&mut self, input: &mut Input<'_>) -> Result {
        let header = input.array::<9>()?;
        let digits = header.strip_prefix(b"REDIS").or(header.strip_prefix(b"VALKEY"));
        let number = digits.and_then(|digits| str::from_utf8(digits).ok()?.parse().ok());
        self.version = Version(number.ok_or(Cause::NotRdb)?);
        self.next = Next::Record;
        if self.version.is_known() { Ok(()) } else { Err(Cause::Version(self.version.0).into()) }
    }

    #[inline]
    fn record(&mut self, input: &mut Input<'_>) -> Result {
        match input.byte()? {
            type_byte @ ..opcode::KEY_METADATA => return self.key(type_byte, input),
            opcode::DEADLINE_MS => self.deadline = Some(input.time()?),
            opcode::DEADLINE_SECONDS => self.deadline = Some(i64::from(i32::from_le_bytes(input.array()?)) * 1000),
            opcode::IDLE_SECONDS => self.usage = Some(Usage::IdleSeconds(input.number()?)),
            opcode::FREQUENCY => self.usage = Some(Usage::Frequency(input.byte()?)),
            opcode::SELECT => match input.number()? {
                db if db < DATABASES as u64 => self.db = db as usize,
                db => return Err(Cause::Database(db).into()),
            },
            opcode::DATABASE_SIZES => {
                let (keys, _with_deadlines) = (input.number()?, input.number()?);
                self.loaded.keyspace.expect(self.db, keys as usize);
            }
            opcode::SLOT_SIZES => input.skip_numbers(3)?,
            opcode::AUX => {
                let (name, value) = (input.string()?, input.string()?);
                self.loaded.aux.insert(name.into_vec(), value.into_vec());
            }
            opcode::LIBRARY => self.loaded.libraries.push(input.string()?.into_vec()),
            opcode::END => {
                self.load_batch()?;
                self.next = Next::Nothing { has_checksum: self.version >= CHECKSUMS && input.array()? != [0; 8] }
            }
            opcode::MODULE_DATA => return Err(of_module("data", input.number()?).into()),
            opcode::KEY_METADATA => {
                let what =
                    if self.version.is_valkey() { "a migration between shards" } else { "a module's data on a key" };
                return Err(Cause::Unsupported(what.into()).into());
            }
            other => return Err(Cause::UnknownType(other).into()),
        }
        Ok(())
    }

    #[inline]
    fn key(&mut self, type_byte: u8, input: &mut Input<'_>) -> Result {
        let key = input.string()?;
        match begin_value(type_byte, self.version, input) {
            Ok(Begun::String(string)) => self.add(string.into_entry(&key, self.deadline)),
            Ok(Begun::Collection(reader)) => {
                key[..].clone_into(&mut self.key);
                self.next = Next::Value(reader);
                Ok(())
            }
            Err(stop) => {
                if let Stop::Failed(_) = stop {
                    self.key = key.into_vec();
                }
                Err(stop)
            }
        }
    }

    fn end_value(&mut self) -> Result {
        let Next::Value(reader) = mem::replace(&mut self.next, Next::Record) else { return Ok(()) };
        let entry = reader.finish().map(|value| Entry::with_object(&self.key, value, self.deadline));
        self.key.clear();
        match entry {
            Some(entry) => return self.add(entry),
            None => (self.deadline, self.usage) = (None, None),
        }
        Ok(())
    }

    #[inline]
    fn add(&mut self, entry: Entry) -> Result {
        self.deadline = None;
        self.batch.push(self.loaded.keyspace.admit(self.db, entry, self.usage.take()));
        if self.batch.len() < BATCH_LEN { Ok(()) } else { self.load_batch() }
    }

    fn load_batch(&mut self) -> Result {
        self.batch.drain(..).try_for_each(|entry| self.loaded.keyspace.load(entry)).map_err(|entry| {
            self.key = entry.key().to_vec();
            "a key comes twice".into()
        })
    }
}
