//! Seeded tests of the collections against plain models, packed and unpacked.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use super::{End, Format, Hash, List, Object, Packing, Seed, Seeds, Set, SortedSet};

/// Runs a test with the default packing limits, tiny ones and huge ones, each with two seeds.
fn with_each_format(test: impl Fn(&mut Rng, Format<'_>)) {
    let limits = |entries, value, list_size| Packing {
        hash_entries: entries,
        hash_value: value,
        set_integers: entries,
        set_entries: entries,
        set_value: value,
        zset_entries: entries,
        zset_value: value,
        list_size,
        ..Packing::default()
    };
    for packing in [Packing::default(), limits(4, 8, 3), limits(300, 1000, -1)] {
        for seed in 0..2 {
            test(&mut Rng::with_seed(seed), Format { packing: &packing, seeds: &Seeds::new(Seed([seed, 9])) });
        }
    }
}

/// One of `choices` strings: integers at first, then short names, and now and then a long one.
fn member(rng: &mut Rng, choices: usize) -> Vec<u8> {
    match rng.usize(..choices) {
        number @ ..10 => (number as i64 - 3).to_string(),
        number if number % 50 == 0 => format!("{number:>width$}", width = 250 + number % 7),
        number => format!("m{number}"),
    }
    .into_bytes()
}

#[test]
fn a_list_agrees_with_a_vector() {
    with_each_format(|rng, format| {
        let (mut list, mut model) = (List::default(), Vec::<Vec<u8>>::new());
        for _ in 0..3000 {
            let element = if rng.u8(..) == 0 { vec![b'x'; 9000] } else { member(rng, 110) };
            let (end, index) = (if rng.bool() { End::Front } else { End::Back }, rng.usize(..=model.len()));
            match rng.u8(..20) {
                ..10 => {
                    list.push(end, &element, format);
                    model.insert(if end == End::Front { 0 } else { model.len() }, element);
                }
                10..13 if !model.is_empty() => {
                    let expected = model.remove(if end == End::Front { 0 } else { model.len() - 1 });
                    assert_eq!(list.pop(end, <[u8]>::to_vec), Some(expected));
                }
                13..15 if index < model.len() => {
                    list.set(index, &element, format);
                    model[index] = element;
                }
                15..17 => {
                    let mut found: Vec<_> = (0..model.len()).filter(|&at| model[at] == element).collect();
                    let count = found.len().min(2);
                    found.drain(if end == End::Front { count..found.len() } else { 0..found.len() - count });
                    found.iter().rev().for_each(|&at| _ = model.remove(at));
                    assert_eq!(list.remove(&element, end, 2, format), count);
                }
                17 if rng.u8(..10) == 0 => {
                    let kept = index / 4..model.len() - index / 3;
                    list.trim(kept.clone());
                    model = model[kept].to_vec();
                }
                _ => {
                    list.insert(index, &element, format);
                    model.insert(index, element);
                }
            }
            assert_eq!(list.len(), model.len());
            if let Some(index) = rng.choice(0..model.len()) {
                assert!(list.iter_from(index).take(5).eq(model[index..].iter().take(5)));
            }
        }
        assert!(list.iter().rev().eq(model.iter().rev()));
        for mut list in [list.clone(), list] {
            assert!(list.heap_bytes() > model.concat().len());
            list.trim(0..0);
            assert!(list.is_empty_collection());
        }
    });
}

#[test]
fn a_hash_agrees_with_a_map() {
    with_each_format(|rng, format| {
        let (mut hash, mut model) = (Hash::default(), BTreeMap::new());
        for step in 0..2000 {
            let (field, value) = (member(rng, 3 + step / 4), member(rng, 3 + step / 4));
            assert_eq!(hash.get(&field), model.get(&field).map(Vec::as_slice));
            if rng.u8(..3) == 0 {
                assert_eq!(hash.remove(&field), model.remove(&field).is_some());
            } else {
                assert_eq!(hash.set(&field, &value, format), model.insert(field, value).is_none());
            }
            assert_eq!(hash.len(), model.len());
            assert!(hash.random(rng).map_or(model.is_empty(), |(field, value)| model[field] == value));
        }
        hash.for_each(|field, value| assert_eq!(model.remove(field).unwrap(), value));
        assert!(model.is_empty());
    });
}

#[test]
fn a_set_agrees_with_a_tree_set() {
    with_each_format(|rng, format| {
        let (mut set, mut model) = (Set::default(), BTreeSet::new());
        for step in 0..2000 {
            let member = member(rng, 3 + step / 4);
            assert_eq!(set.contains(&member), model.contains(&member));
            match rng.u8(..8) {
                0 => assert_eq!(model.is_empty(), set.pop(rng, |member| assert!(model.remove(member))).is_none()),
                1 => assert_eq!(set.remove(&member), model.remove(&member)),
                _ => assert_eq!(set.insert(&member, format), model.insert(member)),
            }
            assert_eq!(set.len(), model.len());
        }
        set.for_each(|member| assert!(model.remove(member)));
        assert!(model.is_empty());
    });
}

#[test]
fn a_sorted_set_agrees_with_a_sorted_vector() {
    with_each_format(|rng, format| {
        let (mut set, mut model) = (SortedSet::default(), Vec::<(f64, Vec<u8>)>::new());
        let mut scores = BTreeMap::new();
        // Enough members for three levels, and then none.
        for step in 0..11_000 {
            let (member, score) = (member(rng, 3 + step), f64::from(rng.i8(-5..5)));
            let old = scores.remove(&member);
            assert_eq!(set.score(&member), old);
            if let Some(old) = old {
                let rank = model.partition_point(|item| (item.0, &item.1) < (old, &member));
                assert_eq!(set.rank(old, &member), rank);
                model.remove(rank);
            }
            if rng.u8(..5) == 0 {
                assert_eq!(set.remove(&member), old.is_some());
            } else {
                set.set(&member, old, score, format);
                let rank = model.partition_point(|item| (item.0, &item.1) < (score, &member));
                scores.insert(member.clone(), score);
                model.insert(rank, (score, member));
            }
        }
        assert!(model.len() > 64 * 64);
        assert!(set.iter().rev().map(|item| item.member()).eq(model.iter().rev().map(|item| &item.1)));
        while let Some(rank) = rng.choice(0..model.len()) {
            let ranks = rank..model.len().min(rank + 3);
            assert!(set.range(ranks.clone()).map(|item| item.member()).eq(model[ranks].iter().map(|item| &item.1)));
            let item = set.remove_at(rank);
            assert_eq!((item.score, item.member().to_vec()), model.remove(rank));
            assert_eq!(set.len(), model.len());
        }
        assert!(set.heap_bytes() < 4096);
    });
}
