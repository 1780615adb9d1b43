//! A stream: its listpacks, its counters, and each group with its pending entries and its consumers.
//!
//! `write::stream` describes a listpack. Each of the five types of stream adds to the one before:
//!
//! 2. the counters of entries that were added, deleted and read;
//! 3. when each consumer was last given an entry;
//! 4. what `XADD IDMP` remembers of its producers. This server lacks that option, so it is passed over;
//! 5. pending entries that `XNACK` has taken from their consumers. Here they go to a consumer with an empty name.

use std::collections::BTreeMap;
use std::mem;

use smallvec::SmallVec;

use super::error::{Result, ensure};
use super::input::Input;
use super::packed::{Elements, Packing};
use crate::rdb::format::{entry_flag, type_byte};
use crate::value::stream::{ConsumerId, Delivery, Group, Id, Stream};
use crate::value::{Object, Text, Value};

#[derive(Debug)]
pub(in crate::rdb) struct StreamReader {
    type_byte: u8,
    stream: Stream,
    next: Step,
    groups_left: u64,
    group_name: Vec<u8>,
    group: Group,
    /// The group's pending entries that no consumer has named yet, each with the time and the count of its deliveries.
    unowned: BTreeMap<Id, (i64, i64)>,
    consumers_left: u64,
    producers_left: u64,
}

/// What comes next. A count is of the items that are left, and at zero the step reads what follows them.
#[derive(Clone, Copy, Debug)]
enum Step {
    Listpacks(u64),
    Group,
    Pending(u64),
    Consumer,
    Owned(ConsumerId, u64),
    Released(u64),
    Producer,
    Produced(u64),
    End,
}

impl StreamReader {
    pub(super) fn new(type_byte: u8, listpacks: u64) -> Self {
        let (stream, group_name, group, unowned) = Default::default();
        let next = Step::Listpacks(listpacks);
        Self {
            type_byte,
            stream,
            next,
            groups_left: 0,
            group_name,
            group,
            unowned,
            consumers_left: 0,
            producers_left: 0,
        }
    }

    pub(super) fn is_whole(&self) -> bool {
        matches!(self.next, Step::End)
    }

    pub(super) fn finish(self) -> Value {
        self.stream.into_value()
    }

    pub(super) fn step(&mut self, input: &mut Input<'_>) -> Result {
        self.next = match self.next {
            Step::Listpacks(0) => self.counters(input).map(|()| Step::Group)?,
            Step::Listpacks(left) => self.listpack(input).map(|()| Step::Listpacks(left - 1))?,
            Step::Group if self.groups_left > 0 => self.group(input)?,
            Step::Group if self.type_byte < type_byte::STREAM_4 => Step::End,
            Step::Group => {
                self.producers_left = input.skip_numbers(2).and_then(|()| input.number())?;
                Step::Producer
            }
            Step::Pending(0) => {
                self.consumers_left = input.number()?;
                Step::Consumer
            }
            Step::Pending(left) => {
                let (id, at, count) = (raw_id(input.array()?), input.time()?, input.number()?);
                let is_new = self.unowned.insert(id, (at, count.min(i64::MAX as u64) as i64)).is_none();
                ensure(is_new, "an entry is pending twice in a group").map(|()| Step::Pending(left - 1))?
            }
            Step::Consumer if self.consumers_left > 0 => self.consumer(input)?,
            Step::Consumer => Step::Released(if self.type_byte < type_byte::STREAM_5 { 0 } else { input.number()? }),
            Step::Owned(_, 0) => Step::Consumer,
            Step::Owned(consumer, left) => {
                self.assign(input.array()?, consumer).map(|()| Step::Owned(consumer, left - 1))?
            }
            Step::Released(0) => self.end_group().map(|()| Step::Group)?,
            Step::Released(left) => {
                let id = input.array()?;
                let nobody = self.group.find_consumer(b"").unwrap_or_else(|| self.group.add_consumer(b"", 0));
                self.assign(id, nobody).map(|()| Step::Released(left - 1))?
            }
            Step::Producer if self.producers_left == 0 => input.skip_numbers(2).map(|()| Step::End)?,
            Step::Producer => {
                let (_name, count) = (input.string()?, input.number()?);
                self.producers_left -= 1;
                Step::Produced(count)
            }
            Step::Produced(0) => Step::Producer,
            Step::Produced(left) => {
                input.string().and_then(|_| input.skip_numbers(2)).map(|()| Step::Produced(left - 1))?
            }
            Step::End => Step::End,
        };
        Ok(())
    }

    /// Each listpack becomes one chunk, so that trimming by whole chunks removes what it would have before.
    fn listpack(&mut self, input: &mut Input<'_>) -> Result {
        let (base, bytes) = (input.string()?, input.string()?);
        let base = raw_id(base[..].try_into().map_err(|_| "the ID of a stream's listpack is malformed")?);
        let (mut elements, log) = (Elements::new(Packing::Listpack, &bytes)?, &mut self.stream.log);
        let (live, _deleted, count) = (elements.integer()?, elements.integer()?, elements.integer()?);
        let shared_fields = (0..count).map(|_| elements.text()).collect::<Result<Vec<_>>>()?;
        ensure(elements.integer()? == 0, "the fields of a stream's listpack are malformed")?;
        let (mut words, old_len) = (Vec::<[Text<'_>; 2]>::new(), log.len());
        while !elements.is_over()? {
            let (flags, ms, seq) = (elements.integer()?, elements.integer()?, elements.integer()?);
            let id = Id { ms: base.ms.wrapping_add_signed(ms), seq: base.seq.wrapping_add_signed(seq) };
            words.clear();
            if flags & entry_flag::SHARED_FIELDS == 0 {
                for _ in 0..elements.integer()? {
                    words.push([elements.text()?, elements.text()?]);
                }
            } else {
                for &field in &shared_fields {
                    words.push([field, elements.text()?]);
                }
            }
            let _element_count = elements.integer()?;
            if flags & entry_flag::DELETED != 0 {
                continue;
            }
            ensure(id > log.last_id, "the entries of a stream are out of order")?;
            ensure(!words.is_empty(), "an entry of a stream has no fields")?;
            if log.len() == old_len {
                log.start_chunk(id, &shared_fields.iter().map(|field| [&**field, &[]]).collect::<Vec<_>>());
            }
            let pairs: SmallVec<[_; 8]> = words.iter().map(|[field, value]| [&**field, &**value]).collect();
            log.append_to_chunk(id, &pairs);
        }
        ensure(live == (log.len() - old_len) as i64, "a stream's listpack has the wrong count of entries")
    }

    fn counters(&mut self, input: &mut Input<'_>) -> Result {
        let (len, last_id) = (input.number()?, id(input)?);
        let (_first_id, max_deleted_id, entries_added) = match self.type_byte {
            type_byte::STREAM_1 => (Id::ZERO, Id::ZERO, len),
            _ => (id(input)?, id(input)?, input.number()?),
        };
        self.groups_left = input.number()?;
        let log = &mut self.stream.log;
        ensure(len == log.len() as u64, "a stream has the wrong length")?;
        ensure(last_id >= log.last_id, "a stream has an entry beyond its last ID")?;
        (log.last_id, log.max_deleted_id, log.entries_added) = (last_id, max_deleted_id, entries_added);
        Ok(())
    }

    fn group(&mut self, input: &mut Input<'_>) -> Result<Step> {
        let (name, last_id) = (input.string()?, id(input)?);
        let entries_read = match self.type_byte {
            type_byte::STREAM_1 => self.stream.log.position_of(last_id),
            _ => Some(input.number()?).filter(|&read| read != u64::MAX),
        };
        let pending = input.number()?;
        (self.group_name, self.group.last_id, self.group.entries_read) = (name.into_vec(), last_id, entries_read);
        self.groups_left -= 1;
        Ok(Step::Pending(pending))
    }

    fn consumer(&mut self, input: &mut Input<'_>) -> Result<Step> {
        let (name, seen_at) = (input.string()?, input.time()?);
        let active_at = if self.type_byte < type_byte::STREAM_3 { seen_at } else { input.time()? };
        let pending = input.number()?;
        ensure(self.group.find_consumer(&name).is_none(), "a group has the same consumer twice")?;
        let consumer = self.group.add_consumer(&name, seen_at);
        self.group.consumer_mut(consumer).active_at = (active_at != -1).then_some(active_at);
        self.consumers_left -= 1;
        Ok(Step::Owned(consumer, pending))
    }

    fn assign(&mut self, id: [u8; 16], consumer: ConsumerId) -> Result {
        let id = raw_id(id);
        let (at, count) = self.unowned.remove(&id).ok_or("a consumer has an entry that is not pending with it")?;
        self.group.assign(id, Delivery { consumer, at, count });
        Ok(())
    }

    fn end_group(&mut self) -> Result {
        ensure(self.unowned.is_empty(), "a pending entry has no consumer")?;
        ensure(self.stream.add_group(&self.group_name, Id::ZERO, None), "a stream has the same group twice")?;
        self.stream.edit_group(&self.group_name, |group, _| *group = mem::take(&mut self.group));
        Ok(())
    }
}

fn id(input: &mut Input<'_>) -> Result<Id> {
    Ok(Id { ms: input.number()?, seq: input.number()? })
}

fn raw_id(bytes: [u8; 16]) -> Id {
    let number = u128::from_be_bytes(bytes);
    Id { ms: (number >> 64) as u64, seq: number as u64 }
}
