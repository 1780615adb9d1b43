//! Seeded tests of streams against plain models.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::{Delivery, Id, Retention, Stream, StreamEntry};
use crate::value::Packing;

type Pairs = Vec<[Vec<u8>; 2]>;

fn word(rng: &mut Rng) -> Vec<u8> {
    match rng.u8(..200) {
        0 => vec![b'x'; [127, 128, 5000, 65_535, 65_536][rng.usize(..5)]],
        1..100 => (rng.i64(..) >> rng.u8(..64)).to_string().into_bytes(),
        _ => [&b""[..], b"007", b"-0", b"text"][rng.usize(..4)].to_vec(),
    }
}

/// Usually the same fields, and now and then others.
fn pairs(rng: &mut Rng) -> Pairs {
    if rng.u8(..5) == 0 {
        return (0..rng.usize(1..4)).map(|_| [word(rng), word(rng)]).collect();
    }
    vec![[b"kind".to_vec(), word(rng)], [b"7".to_vec(), word(rng)]]
}

fn append(stream: &mut Stream, id: Id, pairs: &Pairs, packing: &Packing) {
    let pairs: Vec<_> = pairs.iter().map(|[field, value]| [&field[..], &value[..]]).collect();
    stream.log.append(id, &pairs, packing);
}

fn unpack(entry: StreamEntry<'_>) -> (Id, Pairs) {
    let (count, pairs) = entry.pairs();
    let pairs: Pairs = pairs.map(|(field, value)| [field.to_vec(), value.to_vec()]).collect();
    assert_eq!(count, pairs.len());
    (entry.id, pairs)
}

fn owned((id, pairs): (&Id, &Pairs)) -> (Id, Pairs) {
    (*id, pairs.clone())
}

#[test]
fn a_log_agrees_with_a_map() {
    for (seed, (stream_entries, stream_bytes)) in [(100, 4096), (3, 0), (0, 200), (0, 0)].into_iter().enumerate() {
        let (rng, packing) =
            (&mut Rng::with_seed(seed as u64), Packing { stream_entries, stream_bytes, ..Packing::default() });
        let (mut stream, mut model) = (Stream::default(), BTreeMap::new());
        for _ in 0..2000 {
            let last = stream.log.last_id;
            let id = rng.choice(model.keys()).copied().unwrap_or(last);
            let id = if rng.bool() { id } else { id.next().unwrap() };
            match rng.u8(..100) {
                ..75 => {
                    let later = Id { ms: last.ms + (1 << rng.u8(..40)), seq: rng.u64(..) >> rng.u8(1..64) };
                    let (id, pairs) = (if rng.bool() { last.next().unwrap() } else { later }, pairs(rng));
                    append(&mut stream, id, &pairs, &packing);
                    model.insert(id, pairs);
                }
                75..96 => assert_eq!(stream.log.remove(id), model.remove(&id).is_some()),
                choice => {
                    let kept = model.range(id..).count();
                    let retention = if rng.bool() { Retention::MinId(id) } else { Retention::MaxLen(kept) };
                    let (excess, limit) = (model.len() - kept, rng.usize(..200));
                    let removed = if choice == 96 {
                        stream.log.trim(retention)
                    } else {
                        stream.log.trim_chunks(retention, limit)
                    };
                    assert!(if choice == 96 { removed == excess } else { removed <= excess.min(limit) });
                    (0..removed).for_each(|_| _ = model.pop_first());
                }
            }
            let log = &stream.log;
            assert_eq!((log.len(), log.first_id()), (model.len(), model.keys().next().copied().unwrap_or_default()));
            assert!(log.entries_from(id).take(3).map(unpack).eq(model.range(id..).take(3).map(owned)));
            assert!(log.entries_back_from(id).take(3).map(unpack).eq(model.range(..=id).rev().take(3).map(owned)));
        }
        for mut stream in [stream.clone(), stream] {
            assert!(stream.log.entries_from(Id::ZERO).map(unpack).eq(model.iter().map(owned)));
            stream.log.trim(Retention::MaxLen(0));
            assert!(stream.bytes() < 1024);
        }
    }
}

#[test]
fn a_lag_that_is_known_is_the_number_of_unread_entries() {
    let mut known = 0;
    for seed in 0..50 {
        let (rng, mut stream) = (&mut Rng::with_seed(seed), Stream::default());
        stream.add_group(b"g", Id::ZERO, None);
        for _ in 0..200 {
            let last = stream.log.last_id;
            match rng.u8(..20) {
                ..9 => append(&mut stream, Id { ms: last.ms + 1, seq: 0 }, &pairs(rng), &Packing::default()),
                9 => _ = stream.log.remove(Id { ms: rng.u64(..=last.ms), seq: 0 }),
                10 => _ = stream.log.trim(Retention::MaxLen(rng.usize(..10))),
                _ => {
                    stream.edit_group(b"g", |group, log| {
                        log.entries_from(group.last_id.next().unwrap())
                            .take(1)
                            .for_each(|entry| group.advance(entry.id, log));
                    });
                }
            }
            let group = stream.group(b"g").unwrap();
            if let Some(lag) = group.lag(&stream.log) {
                assert_eq!(lag as usize, stream.log.entries_from(group.last_id.next().unwrap()).count(), "seed {seed}");
                known += 1;
            }
        }
    }
    assert!(known > 5000);
}

#[test]
fn a_group_and_its_consumers_agree_on_what_is_pending() {
    let (rng, mut stream, mut model) = (&mut Rng::with_seed(1), Stream::default(), BTreeMap::new());
    let empty = stream.bytes();
    assert!(stream.add_group(b"g", Id::ZERO, None) && !stream.add_group(b"g", Id::ZERO, None));
    for _ in 0..3000 {
        let (id, name) = (Id { ms: rng.u64(..100), seq: 0 }, [rng.u8(..5)]);
        stream.edit_group(b"g", |group, _| match rng.u8(..30) {
            0 => {
                let held = model.extract_if(.., |_, owner| *owner == name).count();
                assert_eq!(group.remove_consumer(&name).unwrap_or(0), held);
            }
            1..10 => assert_eq!(group.acknowledge(id), model.remove(&id).is_some()),
            _ => {
                let consumer = group.find_consumer(&name).unwrap_or_else(|| group.add_consumer(&name, 0));
                group.assign(id, Delivery { consumer, at: 0, count: 1 });
                model.insert(id, name);
            }
        });
        let group = stream.group(b"g").unwrap();
        let owners = group.pending().iter().map(|(id, delivery)| (id, &*group.consumer(delivery.consumer).name));
        assert!(owners.eq(model.iter().map(|(id, name)| (*id, &name[..]))));
        for consumer in group.consumers() {
            assert!(consumer.pending().ids().eq(model.keys().copied().filter(|id| model[id] == *consumer.name)));
        }
    }
    assert!(stream.remove_group(b"g"));
    assert_eq!(stream.bytes(), empty);
}
