//! Seeded tests of the collections against plain models, packed and unpacked.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use super::{End, Format, Hash, Item, List, Object, Packing, Relocator, Seed, Seeds, Set, SortedSet};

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

/// The same collection, after a survey and a walk that moves whatever of it lies in sparse pages.
fn relocated<T: Object>(collection: T) -> T {
    let (bytes, mut value, mut relocator) = (collection.heap_bytes(), collection.into_value(), Relocator::new(0));
    for _ in 0..2 {
        let mut cursor = Some(0);
        while let Some(from) = cursor {
            cursor = value.relocate(from, &mut relocator);
            relocator.end_slice();
        }
        relocator.start_moving();
    }
    assert_eq!(value.heap_bytes(), bytes);
    std::mem::take(T::within_mut(&mut value).unwrap())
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
                    let limit = [1, 2, usize::MAX][rng.usize(..3)];
                    let count = found.len().min(limit);
                    found.drain(if end == End::Front { count..found.len() } else { 0..found.len() - count });
                    found.iter().rev().for_each(|&at| _ = model.remove(at));
                    assert_eq!(list.remove(&element, end, limit, format), count);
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
        let list = relocated(list);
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
        let (mut hash, mut model) = (Hash::default(), BTreeMap::<Vec<u8>, (Vec<u8>, Option<i64>)>::new());
        let mut has_deadlines = false;
        for step in 0..3000 {
            let (field, value, now) = (member(rng, 3 + step / 4), member(rng, 3 + step / 100), step as i64 + 1);
            let found = hash.get_with_deadline(&field).map(|(value, deadline)| (value.to_vec(), deadline));
            assert_eq!(found.as_ref(), model.get(&field));
            match rng.u8(..20) {
                ..4 => assert_eq!(hash.remove(&field), model.remove(&field).is_some()),
                4..8 if step > 100 => {
                    let deadline = (rng.u8(..4) > 0).then(|| now + rng.i64(0..300));
                    hash.set_deadline(&field, deadline);
                    model.entry(field).and_modify(|(_, old)| *old = deadline);
                    has_deadlines = true;
                }
                8 if has_deadlines => {
                    hash.expire(now, usize::MAX, |field| assert!(model.remove(field).unwrap().1.unwrap() < now));
                    assert!(model.values().all(|(_, deadline)| deadline.is_none_or(|deadline| deadline >= now)));
                }
                _ => {
                    let kept = found.and_then(|(_, deadline)| deadline).filter(|_| rng.bool());
                    assert_eq!(hash.set(&field, &value, kept, format), model.insert(field, (value, kept)).is_none());
                }
            }
            assert_eq!(hash.len(), model.len());
            assert!(hash.random(rng).map_or(model.is_empty(), |(field, value)| model[&*field].0 == *value));
            if let Some(earliest) = model.values().filter_map(|(_, deadline)| *deadline).min() {
                assert!(hash.earliest_deadline().unwrap() <= earliest);
            }
        }
        relocated(hash).for_each(|field, value| assert_eq!(model.remove(field).unwrap().0, value));
        assert!(model.is_empty());
    });
}

#[test]
fn a_set_of_integers_of_any_width_stays_in_order() {
    with_each_format(|rng, format| {
        let (mut set, mut model) = (Set::default(), BTreeSet::new());
        for step in 0..format.packing.set_integers as u32 {
            let integer = rng.i64(..) >> rng.u32(63u32.saturating_sub(step / 4)..64);
            assert_eq!(set.insert(integer.to_string().as_bytes(), format), model.insert(integer));
            if let Some(integer) = rng.choice(&model).copied().filter(|_| rng.u8(..4) == 0) {
                assert!(set.remove(integer.to_string().as_bytes()) && model.remove(&integer));
            }
        }
        set.for_each(|member| assert_eq!(member, model.pop_first().unwrap().to_string().as_bytes()));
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
        relocated(set).for_each(|member| assert!(model.remove(member)));
        assert!(model.is_empty());
    });
}

/// Often one of a few, so that members tie, and otherwise of any kind that has an encoding of its own.
fn score(rng: &mut Rng) -> f64 {
    let wide = (rng.i64(..) >> rng.u8(..64)) as f64;
    match rng.u8(..10) {
        0 => wide,
        1 => wide / 1000.0,
        2 => wide / 7.0,
        3 => [f64::INFINITY, f64::NEG_INFINITY, 1e300, 2f64.powi(63), 231.0, 232.0][rng.usize(..6)],
        _ => rng.i8(-5..5).into(),
    }
}

fn owned(item: Item<'_>) -> (f64, Vec<u8>) {
    (item.score, item.member().to_vec())
}

/// Makes `steps` random changes to members from `pick`, and then removes them all. Returns the largest size.
fn check_sorted_set(rng: &mut Rng, format: Format<'_>, steps: usize, pick: fn(&mut Rng, usize) -> Vec<u8>) -> usize {
    let (mut set, mut model, mut scores) = (SortedSet::default(), Vec::<(f64, Vec<u8>)>::new(), BTreeMap::new());
    for step in 0..steps {
        let (member, score) = (pick(rng, step), score(rng));
        let old = scores.remove(&member);
        assert_eq!(set.score(&member), old);
        assert_eq!(set.count_scores_while(|other| other < score), model.partition_point(|item| item.0 < score));
        if let Some(old) = old {
            let rank = model.partition_point(|item| (item.0, &item.1) < (old, &member));
            assert_eq!(set.rank(&member), Some((rank, old)));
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
    // The copy's tree is built at once, and is used after the original has been freed.
    let copy = set.clone();
    for mut set in [relocated(set), copy] {
        let mut model = model.clone();
        assert!(set.iter().rev().map(owned).eq(model.iter().rev().cloned()));
        while let Some(rank) = rng.choice(0..model.len()) {
            assert_eq!(set.rank(&model[rank].1), Some((rank, model[rank].0)));
            let ranks = rank..model.len().min(rank + 3);
            assert!(set.range(ranks.clone()).rev().map(owned).eq(model.drain(ranks.clone()).rev()));
            set.remove_range(ranks);
            assert_eq!(set.len(), model.len());
        }
        assert!(set.heap_bytes() < 2048);
    }
    model.len()
}

#[test]
fn a_sorted_set_agrees_with_a_sorted_vector() {
    with_each_format(|rng, format| {
        check_sorted_set(rng, format, 2000, |rng, _| member(rng, 49));
        // Enough members for a tree of three levels.
        assert!(check_sorted_set(rng, format, 11_000, |rng, step| member(rng, 3 + step)) > 64 * 64);
    });
}
