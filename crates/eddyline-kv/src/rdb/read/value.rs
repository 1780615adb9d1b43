//! A value of any type, in any encoding.

use eddyline::pipeline::Payload;

use super::collection::{Collection, Member};
use super::error::{Cause, Result};
use super::input::{Decoded, Input};
use super::packed::{Elements, Packing};
use super::stream::StreamReader;
use crate::number::parse_float;
use crate::rdb::format::{Version, type_byte};
use crate::value::{Element, Entry, Format, Kind, Value};

/// What the first step of a value has read.
#[derive(Debug)]
pub(in crate::rdb) enum Begun<'a> {
    String(Decoded<'a>),
    Collection(ValueReader),
}

/// A collection or a stream that has more steps to be read.
#[derive(Debug)]
pub(in crate::rdb) enum ValueReader {
    Collection(CollectionReader),
    Stream(Box<StreamReader>),
}

#[derive(Debug)]
pub(in crate::rdb) struct CollectionReader {
    kind: Kind,
    collection: Collection,
    layout: Layout,
    steps_left: u64,
}

/// What each step of a collection reads.
#[derive(Clone, Copy, Debug)]
enum Layout {
    /// An element of a list, or a member of a set.
    Plain,
    Scored,
    ScoredInText,
    Field,
    /// A field after its deadline, which is zero for none, or else counts from one at this time.
    TimedField(i64),
    /// A field before its deadline, which is -1 for none.
    ValkeyTimedField,
    /// A string of members.
    Packed(Packing),
    /// A string of fields, each followed by its deadline, which is zero for none.
    PackedTimedFields,
    /// A number, and then either one element of a list (1) or a listpack of them (2).
    ListNode,
}

impl Decoded<'_> {
    /// The entry that holds this string.
    #[inline]
    pub(in crate::rdb) fn into_entry(self, key: &[u8], deadline: Option<i64>) -> Entry {
        if self.len() < Payload::MIN_SHARED_BYTES {
            Entry::new(key, &self, deadline)
        } else {
            Entry::with_object(key, Value::Shared(Box::new(self.into_vec().into())), deadline)
        }
    }
}

/// Reads the first step of a value.
#[inline]
pub(in crate::rdb) fn begin_value<'a>(type_byte: u8, version: Version, input: &mut Input<'a>) -> Result<Begun<'a>> {
    match type_byte {
        type_byte::STRING => input.string().map(Begun::String),
        _ => ValueReader::begin(type_byte, version, input).map(Begun::Collection),
    }
}

impl ValueReader {
    fn begin(byte: u8, version: Version, input: &mut Input<'_>) -> Result<Self> {
        use Packing::{Intset, Listpack, Ziplist};
        use type_byte::*;
        let (kind, layout) = match byte {
            VALKEY_TIMED_HASH if version.is_valkey() => (Kind::Hash, Layout::ValkeyTimedField),
            VALKEY_TIMED_HASH.. if version.is_valkey() => return Err(Cause::UnknownType(byte).into()),
            LIST | LIST_ZIPLIST | LIST_OF_ZIPLISTS => {
                (Kind::List, if byte == LIST { Layout::Plain } else { Layout::Packed(Ziplist) })
            }
            LIST_OF_LISTPACKS => (Kind::List, Layout::ListNode),
            SET => (Kind::Set, Layout::Plain),
            SET_INTSET => (Kind::Set, Layout::Packed(Intset)),
            SET_LISTPACK => (Kind::Set, Layout::Packed(Listpack)),
            SORTED_SET => (Kind::SortedSet, Layout::Scored),
            SORTED_SET_TEXT_SCORES => (Kind::SortedSet, Layout::ScoredInText),
            SORTED_SET_ZIPLIST => (Kind::SortedSet, Layout::Packed(Ziplist)),
            SORTED_SET_LISTPACK => (Kind::SortedSet, Layout::Packed(Listpack)),
            HASH => (Kind::Hash, Layout::Field),
            HASH_ZIPLIST => (Kind::Hash, Layout::Packed(Ziplist)),
            HASH_LISTPACK => (Kind::Hash, Layout::Packed(Listpack)),
            TIMED_HASH => (Kind::Hash, Layout::TimedField(input.time()?)),
            TIMED_HASH_LISTPACK => input.time().map(|_earliest| (Kind::Hash, Layout::PackedTimedFields))?,
            STREAM_1 | STREAM_2 | STREAM_3 | STREAM_4 | STREAM_5 => {
                return Ok(Self::Stream(Box::new(StreamReader::new(byte, input.number()?))));
            }
            MODULE => return Err(of_module("a value", input.number()?).into()),
            ARRAY => return Err(Cause::Unsupported("a value of the type array".into()).into()),
            _ => return Err(Cause::UnknownType(byte).into()),
        };
        let is_one_string = matches!(layout, Layout::Packed(_) | Layout::PackedTimedFields) && byte != LIST_OF_ZIPLISTS;
        let steps_left = if is_one_string { 1 } else { input.number()? };
        Ok(Self::Collection(CollectionReader { kind, collection: Collection::new(kind), layout, steps_left }))
    }

    #[inline]
    pub(in crate::rdb) fn is_whole(&self) -> bool {
        match self {
            Self::Collection(reader) => reader.steps_left == 0,
            Self::Stream(reader) => reader.is_whole(),
        }
    }

    /// Reads one step of a value that is not whole.
    #[inline]
    pub(in crate::rdb) fn step(&mut self, input: &mut Input<'_>, format: Format<'_>) -> Result {
        match self {
            Self::Collection(reader) => reader.step(input, format).map(|()| {
                reader.steps_left -= 1;
                reader.collection.expect(reader.steps_left as usize);
            }),
            Self::Stream(reader) => reader.step(input),
        }
    }

    /// The whole value, unless it is a collection with no members.
    pub(in crate::rdb) fn finish(self) -> Option<Value> {
        match self {
            Self::Collection(reader) => reader.collection.finish(),
            Self::Stream(reader) => Some(reader.finish()),
        }
    }
}

impl CollectionReader {
    #[inline]
    fn step(&mut self, input: &mut Input<'_>, format: Format<'_>) -> Result {
        let collection = &mut self.collection;
        match self.layout {
            Layout::Plain => collection.add(Member::Plain(&input.string()?), format),
            Layout::Scored => {
                collection.add(Member::Scored(&input.string()?, f64::from_le_bytes(input.array()?)), format)
            }
            Layout::ScoredInText => collection.add(Member::Scored(&input.string()?, text_score(input)?), format),
            Layout::Field => collection.add(Member::Field(&input.string()?, &input.string()?, None), format),
            Layout::TimedField(earliest) => {
                let deadline = input.number()?.checked_sub(1).map(|later| earliest.saturating_add_unsigned(later));
                collection.add(Member::Field(&input.string()?, &input.string()?, deadline), format)
            }
            Layout::ValkeyTimedField => {
                let (name, value, deadline) = (input.string()?, input.string()?, input.time()?);
                collection.add(Member::Field(&name, &value, (deadline != -1).then_some(deadline)), format)
            }
            Layout::Packed(packing) => self.unpack(packing, &input.string()?, format),
            Layout::PackedTimedFields => self.unpack(Packing::Listpack, &input.string()?, format),
            Layout::ListNode => match (input.number()?, input.string()?) {
                (1, element) => collection.add(Member::Plain(&element), format),
                (2, listpack) => self.unpack(Packing::Listpack, &listpack, format),
                _ => Err("a node of a list has an unknown encoding".into()),
            },
        }
    }

    fn unpack(&mut self, packing: Packing, bytes: &[u8], format: Format<'_>) -> Result {
        let (mut elements, collection) = (Elements::new(packing, bytes)?, &mut self.collection);
        while !elements.is_over()? {
            let first = elements.text()?;
            match self.kind {
                Kind::SortedSet => {
                    let score = match elements.element()? {
                        Element::Integer(score) => score as f64,
                        Element::String(score) => parse_float(score).unwrap_or(f64::NAN),
                    };
                    collection.add(Member::Scored(&first, score), format)?;
                }
                Kind::Hash => {
                    let value = elements.text()?;
                    let deadline = if let Layout::PackedTimedFields = self.layout { elements.integer()? } else { 0 };
                    collection.add(Member::Field(&first, &value, (deadline != 0).then_some(deadline)), format)?;
                }
                _ => collection.add(Member::Plain(&first), format)?,
            }
        }
        Ok(())
    }
}

fn text_score(input: &mut Input<'_>) -> Result<f64> {
    Ok(match input.byte()? {
        253 => f64::NAN,
        254 => f64::INFINITY,
        255 => f64::NEG_INFINITY,
        len => parse_float(input.bytes(len.into())?).unwrap_or(f64::NAN),
    })
}

/// The refusal of `what`, which belongs to a module. Its `id` holds a name of nine letters, and a version in ten bits.
pub(super) fn of_module(what: &str, id: u64) -> Cause {
    const LETTERS: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
    let name: String = (0..9).map(|at| char::from(LETTERS[(id >> (58 - 6 * at)) as usize % 64])).collect();
    Cause::Unsupported(format!("{what} of the module type {name}"))
}
