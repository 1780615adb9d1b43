//! Tests of the format, and helpers for every test that loads a snapshot.

mod files;

use std::collections::BTreeMap;
use std::fmt::Write;

use super::read::LoadError;
use super::{Loaded, Loader};
use crate::keyspace::{DATABASES, Entry, Expiry, Keyspace};
use crate::value::Value;
use crate::value::stream::{Id, Stream};

/// Every key, expired or not, with all that is known of it but its use.
pub(crate) fn contents(keyspace: &mut Keyspace) -> BTreeMap<(usize, String), String> {
    let rule = keyspace.set_expiry(Expiry::Ignore);
    let entries = (0..DATABASES).flat_map(|db| keyspace.entries(db).map(move |entry| (db, entry)));
    let contents = entries.map(|(db, entry)| ((db, text(entry.key())), describe(entry))).collect();
    keyspace.set_expiry(rule);
    contents
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

fn describe(entry: &Entry) -> String {
    let mut parts = Vec::new();
    match entry.object() {
        Some(Value::List(list)) => parts.extend(list.iter().map(text)),
        Some(Value::Set(set)) => set.for_each(|member| parts.push(text(member))),
        Some(Value::SortedSet(set)) => parts.extend(set.iter().map(|it| format!("{}={}", text(&it.member), it.score))),
        Some(Value::Hash(hash)) => {
            hash.scan(0, usize::MAX, |name, value, deadline| {
                parts.push(format!("{}={}{}", text(name), text(value), at(deadline)));
            });
        }
        Some(Value::Stream(stream)) => parts.push(describe_stream(stream)),
        _ => parts.extend(entry.string().map(text)),
    }
    if let Some(Value::Set(_) | Value::Hash(_)) = entry.object() {
        parts.sort_unstable();
    }
    format!("{}{} {}", entry.kind().name(), at(entry.deadline()), parts.join(" "))
}

fn at(time: Option<i64>) -> String {
    time.map_or_else(String::new, |time| format!("@{time}"))
}

fn describe_stream(stream: &Stream) -> String {
    let (id, log) = (|id: Id| text(id.text().as_ref()), &stream.log);
    let mut out = format!("last={} deleted={} added={}", id(log.last_id), id(log.max_deleted_id), log.entries_added);
    for entry in log.entries_from(Id::ZERO) {
        let pairs: Vec<_> =
            entry.pairs().1.map(|(field, value)| format!("{}={}", text(&field), text(&value))).collect();
        _ = write!(out, " {}({})", id(entry.id), pairs.join(" "));
    }
    for (name, group) in stream.groups() {
        _ = write!(out, " group {} last={} read={:?}", text(name), id(group.last_id), group.entries_read);
        for consumer in group.consumers() {
            _ = write!(out, " consumer {}@{}{}", text(&consumer.name), consumer.seen_at, at(consumer.active_at));
            for pending in consumer.pending().ids() {
                let delivery = group.pending()[pending];
                _ = write!(out, " {}*{}@{}", id(pending), delivery.count, delivery.at);
            }
        }
    }
    out
}

/// Loads a file that comes in pieces of `piece_len` bytes.
pub(crate) fn load(file: &[u8], piece_len: usize) -> Result<Loaded, LoadError> {
    let mut loader = Loader::new(&Keyspace::new([3, 4]));
    file.chunks(piece_len).try_for_each(|piece| loader.feed(piece).map(drop))?;
    loader.finish()
}
