//! Where a command's keys stand and how it uses them, in the form that `COMMAND INFO` gives.

use super::introspection::write_statuses;
use crate::catalog::KeyUse;
use crate::engine::context::Entry;
use crate::resp::Writer;
use crate::table::Keys;

/// How a client can find some of a command's keys.
pub(super) struct KeySpecification(KeyUse, Start, Extent);

enum Start {
    Index(u8),
    /// After a keyword, which is looked for from a position on.
    Keyword(&'static str, i8),
    /// Only `COMMAND GETKEYS` can tell.
    Unknown,
}

enum Extent {
    /// The last key, counted from the first or back from the end; the step; and what the words left are divided by.
    Range(i8, u8, u8),
    /// A count, and then that many keys at this step.
    Counted(i64),
    Unknown,
}

pub(super) fn key_specifications(entry: &Entry) -> Vec<KeySpecification> {
    use KeySpecification as Spec;
    const ONE: Extent = Extent::Range(0, 1, 0);
    let ([usage, others], arity) = (entry.profile.key_uses, entry.command.arity.abs());
    let range = |usage, first: u8, last: i8, step| {
        Spec(usage, Start::Index(first), Extent::Range(if last < 0 { last } else { last - first as i8 }, step, 0))
    };
    let stored = |keyword| Spec(others, Start::Keyword(keyword, arity), ONE);
    let unknown = |usage| Spec(usage, Start::Unknown, Extent::Unknown);
    let first = |position| Spec(usage, Start::Index(position), ONE);
    match entry.command.keys {
        Keys::None => Vec::new(),
        _ if entry.command.name == "sort" => vec![first(1), unknown(usage), unknown(others)],
        _ if entry.command.name == "sort_ro" => vec![first(1), unknown(usage)],
        Keys::Range { first, last, step } if usage == others => vec![range(usage, first, last, step)],
        Keys::Range { first: at, last, step } => vec![first(at), range(others, at + 1, last, step)],
        Keys::Counted(at) => vec![Spec(usage, Start::Index(at), Extent::Counted(1))],
        Keys::CountedPairs => vec![Spec(usage, Start::Index(1), Extent::Counted(2))],
        Keys::DestinationAndCounted => vec![first(1), Spec(others, Start::Index(2), Extent::Counted(1))],
        Keys::SourceAndStore(_) => vec![first(1), stored("STORE"), stored("STOREDIST")],
        Keys::Migrated => vec![first(3), Spec(others, Start::Keyword("KEYS", -2), Extent::Range(-1, 1, 0))],
        Keys::Streams => vec![Spec(usage, Start::Keyword("STREAMS", arity - 3), Extent::Range(-1, 1, 2))],
    }
}

impl KeySpecification {
    pub(super) fn write(self, reply: &mut Writer) {
        let Self(usage, start, extent) = self;
        reply.map(3);
        reply.bulk("flags");
        write_statuses(reply, usage.names());
        let mut part = |name: &str, kind: &str, keyword: Option<&str>, numbers: &[(&str, i64)]| {
            reply.bulk(name);
            reply.map(2);
            ["type", kind, "spec"].iter().for_each(|word| reply.bulk(word));
            reply.map(numbers.len() + usize::from(keyword.is_some()));
            keyword.iter().flat_map(|keyword| ["keyword", keyword]).for_each(|word| reply.bulk(word));
            for (name, number) in numbers {
                reply.bulk(name);
                reply.integer(*number);
            }
        };
        match start {
            Start::Index(index) => part("begin_search", "index", None, &[("index", index.into())]),
            Start::Keyword(word, from) => part("begin_search", "keyword", Some(word), &[("startfrom", from.into())]),
            Start::Unknown => part("begin_search", "unknown", None, &[]),
        }
        match extent {
            Extent::Range(last, step, limit) => {
                let numbers = [("lastkey", last.into()), ("keystep", step.into()), ("limit", limit.into())];
                part("find_keys", "range", None, &numbers);
            }
            Extent::Counted(step) => {
                part("find_keys", "keynum", None, &[("keynumidx", 0), ("firstkey", 1), ("keystep", step)])
            }
            Extent::Unknown => part("find_keys", "unknown", None, &[]),
        }
    }
}
