//! The list of an append-only file's parts, in the format of Redis 7.
//!
//! The *base* holds the data as it was at the last rewrite. Each *increment* holds the commands of a later period.

use std::path::Path;
use std::{fmt, io};

use super::damaged;
use crate::resp::{join_words, split_words};

#[derive(Clone, Debug, Default)]
pub(crate) struct Manifest {
    pub(super) base: Option<Part>,
    /// Oldest first.
    pub(super) increments: Vec<Part>,
    /// Parts that a rewrite has replaced, and that have yet to be removed.
    pub(super) history: Vec<Part>,
}

#[derive(Clone, Debug)]
pub(super) struct Part {
    pub(super) name: String,
    pub(super) sequence: u64,
}

impl Manifest {
    pub(super) fn parse(text: &[u8]) -> io::Result<Self> {
        let mut manifest = Self::default();
        let lines = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text).split(|byte| *byte == b'\n');
        for (line, number) in lines.map(<[u8]>::trim_ascii).zip(1..) {
            if !line.is_empty() && !line.starts_with(b"#") {
                manifest.add_line(line).map_err(|cause| damaged(format!("line {number} {cause}")))?;
            }
        }
        if manifest.names().next().is_none() { Err(damaged("it lists no file")) } else { Ok(manifest) }
    }

    /// The names of the parts that hold the data, in the order of loading.
    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.base.iter().chain(&self.increments).map(|part| &*part.name)
    }

    /// The base to follow this one. `prefix` is `appendfilename`.
    pub(super) fn next_base(&self, prefix: &str) -> Part {
        self.unused_part(self.base.as_ref(), |sequence| format!("{prefix}.{sequence}.base.rdb"))
    }

    /// The increment to follow these.
    pub(super) fn next_increment(&self, prefix: &str) -> Part {
        self.unused_part(self.increments.last(), |sequence| format!("{prefix}.{sequence}.incr.aof"))
    }

    /// The manifest after a rewrite, in which all parts but these two are history.
    pub(super) fn rewritten(&self, base: Part, increment: Part) -> Self {
        let old = self.history.iter().chain(&self.base).chain(&self.increments);
        let history = old.filter(|part| part.name != increment.name).cloned().collect();
        Self { base: Some(base), increments: vec![increment], history }
    }

    fn lists(&self, name: &str) -> bool {
        self.names().chain(self.history.iter().map(|part| &*part.name)).any(|listed| listed == name)
    }

    /// In a manifest that someone has edited, names need not follow sequence numbers.
    fn unused_part(&self, last: Option<&Part>, name: impl Fn(u64) -> String) -> Part {
        let parts =
            (last.map_or(1, |last| last.sequence + 1)..).map(|sequence| Part { name: name(sequence), sequence });
        { parts }.find(|part| !self.lists(&part.name)).expect("a manifest is finite")
    }

    /// A line is pairs of a key and a value. Later versions of Redis have added keys, which mean nothing here.
    fn add_line(&mut self, line: &[u8]) -> Result<(), &'static str> {
        let words = split_words(line).map_err(|_| "has unbalanced quotes")?;
        let (pairs, []) = words.as_chunks() else { return Err("has a key without a value") };
        let value = |key: &str| {
            let [_, value] = pairs.iter().find(|[found, _]| found.eq_ignore_ascii_case(key.as_bytes()))?;
            str::from_utf8(value).ok()
        };
        let name = value("file").filter(|name| Path::new(name).file_name().is_some_and(|bare| bare == *name));
        let name = name.ok_or("names no file in this folder")?.to_owned();
        let sequence = value("seq").and_then(|text| text.parse::<i64>().ok()?.try_into().ok());
        let part = Part { name, sequence: sequence.ok_or("has no sequence number")? };
        match value("type") {
            _ if self.lists(&part.name) => return Err("names a file for the second time"),
            Some("b") if self.base.is_some() => return Err("names a second base"),
            Some("b") => self.base = Some(part),
            Some("i") if self.increments.last().is_some_and(|last| last.sequence >= part.sequence) => {
                return Err("is out of sequence");
            }
            Some("i") => self.increments.push(part),
            Some("h") => self.history.push(part),
            _ => return Err("has no type `b`, `i` or `h`"),
        }
        Ok(())
    }
}

impl fmt::Display for Manifest {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (kind, parts) in [('b', self.base.as_slice()), ('h', &self.history), ('i', &self.increments)] {
            for Part { name, sequence } in parts {
                writeln!(formatter, "file {} seq {sequence} type {kind}", join_words([name.as_str()]))?;
            }
        }
        Ok(())
    }
}
