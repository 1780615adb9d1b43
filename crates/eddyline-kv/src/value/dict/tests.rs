//! Tests of entries, and seeded tests of the table against a plain model.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use super::{Dict, KeptBytes, Seed};
use crate::value::{Entry, Value};

fn name(number: usize) -> Vec<u8> {
    format!("key:{number}").into_bytes()
}

fn dict_of(numbers: impl Iterator<Item = usize>) -> Dict {
    let mut dict = Dict::new(Seed([1, 2]));
    numbers.for_each(|number| assert!(dict.put(&name(number), b"", None)));
    dict
}

#[test]
fn an_entry_keeps_its_parts_in_every_form() {
    for (key_len, string_len) in [(0, 0), (63, 127), (64, 1), (1, 128), (70_000, 70_000)] {
        let (key, string) = (vec![b'k'; key_len], vec![b's'; string_len]);
        for mut entry in
            [Entry::new(&key, &string, None), Entry::with_object(&key, Value::Buffer(string.clone()), None)]
        {
            entry.set_access(0xab_cdef);
            for deadline in [Some(7), Some(i64::MAX), None] {
                entry.set_deadline(deadline);
                assert_eq!(entry.access(), 0xab_cdef);
                for entry in [&entry, &entry.clone()] {
                    assert_eq!(
                        (entry.key(), entry.string(), entry.deadline()),
                        (&key[..], Some(&string[..]), deadline)
                    );
                }
            }
        }
    }
}

#[test]
fn a_table_agrees_with_a_map_as_it_grows_and_shrinks() {
    let mut rng = Rng::with_seed(1);
    let (mut dict, mut model) = (dict_of(0..0), BTreeMap::new());
    let empty_bytes = dict.bytes();
    for put_percent in [90, 5, 70, 30] {
        for _ in 0..30_000 {
            let key = name(rng.usize(..10_000));
            if rng.u8(..100) < put_percent {
                let value = vec![rng.u8(..); rng.usize(..4) * 60];
                assert_eq!(dict.put(&key, &value, None), model.insert(key, value).is_none());
            } else {
                assert_eq!(dict.remove(&key).map(|entry| entry.inline().to_vec()), model.remove(&key));
            }
        }
        assert_eq!(dict.len(), model.len());
        let entries: BTreeMap<_, _> = dict.entries().map(|e| (e.key().to_vec(), e.inline().to_vec())).collect();
        assert_eq!(entries, model);
    }
    model.keys().for_each(|key| assert!(dict.remove(key).is_some()));
    assert_eq!(dict.bytes(), empty_bytes);
}

#[test]
fn a_table_can_be_filled_and_emptied_in_the_order_of_its_scan() {
    let mut keys = Vec::new();
    dict_of(0..5000).scan(0, usize::MAX, |entry| keys.push(entry.key().to_vec()));
    let mut dict = dict_of(0..0);
    let empty_bytes = dict.bytes();
    keys.iter().for_each(|key| assert!(dict.put(key, b"", None)));
    keys.iter().for_each(|key| assert!(dict.remove(key).is_some()));
    assert_eq!((keys.len(), dict.bytes()), (5000, empty_bytes));
}

#[test]
fn a_scan_visits_each_lasting_key_once_while_the_table_is_resized() {
    for seed in 0..4 {
        let mut rng = Rng::with_seed(seed);
        let mut dict = dict_of(0..500);
        let (mut seen, mut cursor, mut len) = (BTreeSet::new(), 0, 500);
        loop {
            cursor = dict.scan(cursor, rng.usize(1..200), |entry| assert!(seen.insert(entry.key().to_vec())));
            if cursor == 0 {
                break;
            }
            let new_len = if rng.bool() { 500 } else { rng.usize(500..8000) };
            (len..new_len).for_each(|number| _ = dict.put(&name(number), b"", None));
            (new_len..len).for_each(|number| _ = dict.remove(&name(number)));
            len = new_len;
        }
        assert!((0..500).all(|number| seen.contains(&name(number))));
    }
}

#[test]
fn random_picks_are_fair() {
    let (dict, mut rng) = (dict_of(0..100), Rng::with_seed(5));
    let mut picks = BTreeMap::<_, usize>::new();
    (0..40_000).for_each(|_| *picks.entry(dict.at(dict.random(&mut rng).unwrap()).key()).or_default() += 1);
    assert!(picks.len() == 100 && picks.values().all(|count| (300..500).contains(count)), "{picks:?}");
}

#[test]
fn a_frozen_table_gives_each_old_entry_once_while_it_splits_and_merges() {
    for seed in 0..4 {
        let (mut rng, kept_bytes, mut len) = (Rng::with_seed(seed), KeptBytes::default(), 4000);
        let (mut dict, mut seen) = (dict_of(0..len), BTreeSet::new());
        dict.freeze(0, &kept_bytes);
        while let Some(entry) = dict.take_kept().or_else(|| dict.claim_next().map(|place| dict.at(place).clone())) {
            assert!(entry.inline().is_empty() && seen.insert(entry.key().to_vec()));
            if rng.u8(..4) == 0 {
                assert!(!dict.put(&name(rng.usize(..len)), b"new", None));
            }
            if rng.u32(..400) == 0 {
                let new_len = if seen.len() > 1000 { rng.usize(1..1000) } else { rng.usize(4000..9000) };
                (len..new_len).for_each(|number| _ = dict.put(&name(number), b"new", None));
                (new_len..len).for_each(|number| _ = dict.remove(&name(number)));
                len = new_len;
            }
        }
        assert_eq!((seen, kept_bytes.get()), ((0..4000).map(name).collect(), 0));
    }
}

#[test]
fn a_table_that_expects_entries_takes_memory_only_as_they_come() {
    for expected_len in [20_000, usize::MAX] {
        let mut dict = dict_of(0..0);
        dict.expect(expected_len);
        for number in 0..20_000 {
            dict.put(&name(number), b"", None);
            assert!(dict.bytes() < 2000 + 300 * dict.len());
        }
        assert!((0..20_000).all(|number| dict.get(&name(number)).is_some()));
        assert!(expected_len > 20_000 || dict.bytes() <= dict_of(0..20_000).bytes());
    }
}
