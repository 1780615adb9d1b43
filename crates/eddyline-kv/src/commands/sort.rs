//! `SORT` and `SORT_RO`. Text is ordered by its bytes, as Redis orders it in the C locale.

use std::cmp::Ordering;
use std::ops::Range;

use super::store;
use crate::call::{Arg, Args, Call};
use crate::error::{Error, Result};
use crate::keyspace::{Entry, Keyspace, Kind};
use crate::number::parse_float;
use crate::table::{Command, GROW, Keys, READ};
use crate::value::{End, Hash, List, Object, Set, SortedSet, Text};

pub(super) const COMMANDS: &[Command] = &[
    Command::new("sort", -2, GROW, Keys::SourceAndStore(destination), |call, args| sort(call, args, true)),
    Command::new("sort_ro", -2, READ, Keys::SourceAndStore(|_| None), |call, args| sort(call, args, false)),
];

fn destination(args: Args<'_>) -> Option<usize> {
    Options::parse(args, true).ok()?.store
}

/// The option with which a command reads keys that it does not name, if it is a `SORT` that does so.
pub(crate) fn sort_lookup(command: &str, args: Args<'_>) -> Option<&'static str> {
    let options = matches!(command, "sort" | "sort_ro").then(|| Options::parse(args, true).ok())??;
    let looks_up = |pattern: &Pattern<'_>| matches!(pattern, Pattern::Key { .. });
    looks_up(&options.by).then_some("BY").or(options.get.iter().any(looks_up).then_some("GET"))
}

/// What the argument of `BY` or `GET` names for each element.
#[derive(Clone, Copy, Default)]
enum Pattern<'a> {
    #[default]
    Element,
    /// The pattern has no `*`.
    Nothing,
    /// A string, or a hash's field, under a key that has the element between a prefix and a suffix.
    Key { prefix: &'a [u8], suffix: &'a [u8], field: Option<&'a [u8]> },
}

impl<'a> Pattern<'a> {
    fn parse(text: &'a [u8]) -> Self {
        let Some(star) = memchr::memchr(b'*', text) else { return Self::Nothing };
        let (prefix, rest) = (&text[..star], &text[star + 1..]);
        match memchr::memmem::find(rest, b"->").filter(|arrow| arrow + 2 < rest.len()) {
            Some(arrow) => Self::Key { prefix, suffix: &rest[..arrow], field: Some(&rest[arrow + 2..]) },
            None => Self::Key { prefix, suffix: rest, field: None },
        }
    }

    /// The value for an element. `look_up` finds the key that it is given.
    fn value<'v>(
        self,
        element: &'v [u8],
        name: &mut Vec<u8>,
        now: i64,
        look_up: impl FnOnce(&[u8]) -> Option<&'v Entry>,
    ) -> Option<Text<'v>> {
        let (prefix, suffix, field) = match self {
            Self::Element => return Some(element.into()),
            Self::Nothing => return None,
            Self::Key { prefix, suffix, field } => (prefix, suffix, field),
        };
        name.clear();
        [prefix, element, suffix].iter().for_each(|part| name.extend_from_slice(part));
        let entry = look_up(name)?;
        match field {
            Some(field) => {
                let (value, deadline) = Hash::of(entry).ok()?.get_with_deadline(field)?;
                deadline.is_none_or(|deadline| deadline >= now).then_some(value)
            }
            None => entry.string().map(Text::from),
        }
    }

    fn read<'v>(
        self,
        keyspace: &'v mut Keyspace,
        db: usize,
        element: &'v [u8],
        name: &mut Vec<u8>,
    ) -> Option<Text<'v>> {
        self.value(element, name, keyspace.expiry_time(), |name| keyspace.read(keyspace.key(db, name)))
    }
}

#[derive(Default)]
struct Options<'a> {
    by: Pattern<'a>,
    keeps_order: bool,
    get: Vec<Pattern<'a>>,
    is_descending: bool,
    is_alphabetic: bool,
    /// An offset and a count.
    limit: Option<(i64, i64)>,
    /// The position of the destination among the arguments.
    store: Option<usize>,
}

impl<'a> Options<'a> {
    fn parse(args: Args<'a>, may_store: bool) -> Result<Self> {
        let (mut options, mut at) = (Self::default(), 2);
        loop {
            at += match args[at..] {
                [] => return Ok(options),
                [word, ..] if word.is("asc") || word.is("desc") => {
                    options.is_descending = word.is("desc");
                    1
                }
                [word, ..] if word.is("alpha") => {
                    options.is_alphabetic = true;
                    1
                }
                [word, offset, count, ..] if word.is("limit") => {
                    options.limit = Some((offset.integer()?, count.integer()?));
                    3
                }
                [word, _, ..] if word.is("store") && may_store => {
                    options.store = Some(at + 1);
                    2
                }
                [word, pattern, ..] if word.is("by") => {
                    options.by = Pattern::parse(pattern);
                    options.keeps_order |= matches!(options.by, Pattern::Nothing);
                    2
                }
                [word, pattern, ..] if word.is("get") => {
                    options.get.push(if pattern == b"#" { Pattern::Element } else { Pattern::parse(pattern) });
                    2
                }
                _ => return Err(Error::SYNTAX),
            };
        }
    }

    /// The positions in the sorted order that are wanted.
    fn window(&self, len: usize) -> Range<usize> {
        let (offset, count) = self.limit.unwrap_or((0, -1));
        let start = (offset.max(0) as usize).min(len);
        start..start + usize::try_from(count).unwrap_or(len).min(len - start)
    }
}

/// A copy of some elements, in one buffer, so that other keys can be read meanwhile.
#[derive(Default)]
struct Elements {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Elements {
    /// The elements at `positions`, in the collection's own order.
    fn copy(entry: &Entry, positions: Range<usize>) -> Result<Self> {
        let mut elements = Self::default();
        let mut push = |element: &[u8]| {
            elements.bytes.extend_from_slice(element);
            elements.ends.push(elements.bytes.len());
        };
        match entry.kind() {
            _ if positions.is_empty() => {}
            Kind::List => List::of(entry)?.iter_from(positions.start).take(positions.len()).for_each(push),
            Kind::SortedSet => SortedSet::of(entry)?.range(positions).for_each(|item| push(item.member())),
            _ => {
                let mut position = 0;
                Set::of(entry)?.for_each(|member| {
                    if positions.contains(&position) {
                        push(member);
                    }
                    position += 1;
                });
            }
        }
        Ok(elements)
    }

    fn len(&self) -> usize {
        self.ends.len()
    }

    fn get(&self, index: usize) -> &[u8] {
        &self.bytes[index.checked_sub(1).map_or(0, |previous| self.ends[previous])..self.ends[index]]
    }
}

fn sort(call: &mut Call<'_>, args: Args<'_>, may_store: bool) -> Result {
    let mut options = Options::parse(args, may_store)?;
    let key = call.key(args, 1);
    let Some(entry) = call.keyspace.read(key) else { return output(call, args, &options, [].into_iter()) };
    let (kind, len) = match entry.kind() {
        Kind::List => (Kind::List, List::of(entry)?.len()),
        Kind::SortedSet => (Kind::SortedSet, SortedSet::of(entry)?.len()),
        _ => (Kind::Set, Set::of(entry)?.len()),
    };
    // A set's own order differs from one server to the next, so nothing that is stored may depend on it.
    if options.keeps_order && kind == Kind::Set && (options.store.is_some() || call.is_nested) {
        options = Options { keeps_order: false, is_alphabetic: true, by: Pattern::Element, ..options };
    }
    let window = options.window(len);
    if options.keeps_order && options.is_descending && kind != Kind::Set {
        let elements = Elements::copy(entry, len - window.end..len - window.start)?;
        output(call, args, &options, (0..elements.len()).rev().map(|index| elements.get(index)))
    } else if options.keeps_order {
        let elements = Elements::copy(entry, window)?;
        output(call, args, &options, (0..elements.len()).map(|index| elements.get(index)))
    } else {
        let elements = Elements::copy(entry, 0..len)?;
        let order = order(call, &elements, kind, &options)?;
        output(call, args, &options, order.into_iter().map(|index| elements.get(index)))
    }
}

/// The indexes of the wanted elements, in order.
fn order(call: &mut Call<'_>, elements: &Elements, kind: Kind, options: &Options<'_>) -> Result<Vec<usize>> {
    let (db, by, mut name) = (call.db, options.by, Vec::new());
    let by_element = |first: usize, second: usize| elements.get(first).cmp(elements.get(second));
    if !options.is_alphabetic {
        let weigh =
            |index| by.read(call.keyspace, db, elements.get(index), &mut name).map_or(Ok(0.0), |text| number(&text));
        let weights = (0..elements.len()).map(weigh).collect::<Result<Vec<_>>>()?;
        return Ok(select(weights, options, |first, second| {
            first.0.total_cmp(&second.0).then_with(|| by_element(first.1, second.1))
        }));
    }
    // The texts are counted as read first and borrowed afterwards, since one large text may stand for every element.
    (0..elements.len()).for_each(|index| _ = by.read(call.keyspace, db, elements.get(index), &mut name));
    let keyspace = &*call.keyspace;
    let weigh = |index| {
        by.value(elements.get(index), &mut name, keyspace.expiry_time(), |name| keyspace.peek(keyspace.key(db, name)))
    };
    Ok(select((0..elements.len()).map(weigh).collect(), options, |first, second| {
        let tie = || if kind == Kind::List { Ordering::Equal } else { by_element(first.1, second.1) };
        first.0.as_deref().cmp(&second.0.as_deref()).then_with(tie)
    }))
}

/// As C's `strtod` does, this skips leading space, stops at a zero byte, and reads nothing as zero.
fn number(text: &[u8]) -> Result<f64> {
    let text = &text[..memchr::memchr(0, text).unwrap_or(text.len())];
    let number = if text.is_empty() { Some(0.0) } else { parse_float(text.trim_ascii_start()) };
    Ok(number.ok_or("ERR One or more scores can't be converted into double")? + 0.0)
}

/// Sorts only as much as the limit needs. Elements that compare equal keep their order.
fn select<W>(
    weights: Vec<W>,
    options: &Options<'_>,
    compare: impl Fn(&(W, usize), &(W, usize)) -> Ordering,
) -> Vec<usize> {
    let mut items: Vec<_> = weights.into_iter().zip(0..).collect();
    let window = options.window(items.len());
    let compare = |first: &(W, usize), second: &(W, usize)| {
        let order = compare(first, second);
        (if options.is_descending { order.reverse() } else { order }).then(first.1.cmp(&second.1))
    };
    if window.end < items.len() {
        items.select_nth_unstable_by(window.end, compare);
        items.truncate(window.end);
    }
    items.sort_unstable_by(compare);
    items[window].iter().map(|(_, index)| *index).collect()
}

/// Replies with what the `GET` patterns name for each element, or stores that as a list.
fn output<'e>(
    call: &mut Call<'_>,
    args: Args<'_>,
    options: &Options<'_>,
    elements: impl ExactSizeIterator<Item = &'e [u8]>,
) -> Result {
    let patterns = if options.get.is_empty() { &[Pattern::Element][..] } else { &options.get };
    let (len, mut name) = (elements.len() * patterns.len(), Vec::new());
    let mut wanted = elements.flat_map(|element| patterns.iter().map(move |pattern| (pattern, element)));
    let Some(destination) = options.store else {
        let allowance = call.allowance();
        call.reply.array(len);
        return wanted.try_for_each(|(pattern, element)| {
            call.reply.optional_bulk(pattern.read(call.keyspace, call.db, element, &mut name));
            allowance.check(call.reply)
        });
    };
    let (mut list, mut value) = (List::default(), Vec::new());
    for (pattern, element) in wanted {
        pattern.read(call.keyspace, call.db, element, &mut name).as_deref().unwrap_or_default().clone_into(&mut value);
        list.push(End::Back, &value, call.keyspace.format());
        if list.heap_bytes() > call.keyspace.max_reply_bytes() {
            return Err("ERR the list to store would exceed client-output-buffer-limit".into());
        }
    }
    // Run again, it could find fields that have expired here but have not been removed.
    if call.effects.is_on() {
        call.effects.command("DEL").word(args[destination]);
        if len > 0 {
            let effect = call.effects.command("RPUSH").word(args[destination]);
            list.iter_from(0).for_each(|element| _ = effect.word(element));
        }
    }
    call.first_key_hash = None;
    store(call, &args[destination - 1..], list, "sortstore");
    call.reply.count(len);
    Ok(())
}
