//! Tests of expiry, eviction and the count of memory.

use super::{Class, Keyspace, Policy, Room};
use crate::value::{End, Hash, List, Object, Set};

const START_MS: i64 = 1_800_000_000_000;

fn name(number: usize) -> Vec<u8> {
    format!("key:{number}").into_bytes()
}

fn keyspace() -> Keyspace {
    let mut keyspace = Keyspace::new([3, 4]);
    keyspace.set_time(START_MS);
    keyspace
}

fn put(keyspace: &mut Keyspace, number: usize, deadline: Option<i64>) {
    keyspace.slot(keyspace.key(0, &name(number))).set_string(&[b'x'; 32], deadline);
}

fn survivors(keyspace: &Keyspace, numbers: std::ops::Range<usize>) -> usize {
    numbers.filter(|&number| keyspace.peek(keyspace.key(0, &name(number))).is_some()).count()
}

/// Halves the memory limit, and evicts until that is met or cannot be.
fn squeeze(keyspace: &mut Keyspace, policy: Policy) -> Room {
    keyspace.settings.policy = policy;
    keyspace.settings.max_memory = keyspace.used_memory() as u64 / 2;
    std::iter::repeat_with(|| keyspace.make_room()).find(|&room| room != Room::Evicting).unwrap()
}

#[test]
fn a_short_key_and_value_cost_about_60_bytes() {
    let mut keyspace = keyspace();
    (1_000_000..1_016_384).for_each(|number| put(&mut keyspace, number, None));
    assert!(keyspace.used_memory() / 16_384 <= 61);
}

#[test]
fn a_key_lives_through_its_deadline_and_is_gone_after() {
    let mut keyspace = keyspace();
    put(&mut keyspace, 0, Some(START_MS + 10));
    keyspace.journal.set_enabled(true);
    keyspace.set_time(START_MS + 10);
    assert!(keyspace.kind_of(0, &name(0)).is_some());
    keyspace.set_time(START_MS + 11);
    assert!(keyspace.kind_of(0, &name(0)).is_none());
    let mut events = Vec::new();
    keyspace.journal.drain(|event| events.push((event.class, event.key.to_vec())));
    assert_eq!(events, [(Class::Expired, name(0))]);
}

#[test]
fn active_expiry_removes_what_is_due_in_bounded_slices() {
    let mut keyspace = keyspace();
    (0..30_000).for_each(|number| put(&mut keyspace, number, [None, Some(START_MS + 5), Some(i64::MAX)][number % 3]));
    keyspace.set_time(START_MS + 1000);
    let mut unfinished = true;
    while unfinished {
        let before = keyspace.stats.expired;
        unfinished = keyspace.expire_slice();
        assert!(keyspace.stats.expired - before < 2500);
    }
    let summary = keyspace.summary(0);
    assert_eq!((keyspace.stats.expired, summary.keys, summary.expires), (10_000, 20_000, 10_000));
}

#[test]
fn each_policy_takes_only_the_keys_that_it_may() {
    for policy in Policy::ALL {
        let mut keyspace = keyspace();
        (0..2000).for_each(|number| put(&mut keyspace, number, (number >= 1900).then_some(i64::MAX)));
        let outcome = (squeeze(&mut keyspace, policy), survivors(&keyspace, 0..1900), survivors(&keyspace, 1900..2000));
        match policy {
            Policy::NoEviction => assert_eq!(outcome, (Room::Full, 1900, 100)),
            _ if policy.is_volatile() => assert_eq!(outcome, (Room::Full, 1900, 0)),
            _ => assert!(matches!(outcome, (Room::Enough, 600..1000, _)), "{policy:?}: {outcome:?}"),
        }
    }
}

#[test]
fn eviction_spares_the_keys_that_the_policy_values() {
    use Policy::{AllKeysLfu, AllKeysLru, VolatileLfu, VolatileLru, VolatileTtl};
    for policy in [AllKeysLru, AllKeysLfu, VolatileLru, VolatileLfu, VolatileTtl] {
        let mut keyspace = keyspace();
        keyspace.settings.policy = policy;
        (0..4000).for_each(|number| put(&mut keyspace, number, Some(i64::MAX - number as i64)));
        if policy != VolatileTtl {
            keyspace.set_time(START_MS + 5000);
            (0..1000).for_each(|number| assert!(keyspace.read(keyspace.key(0, &name(number))).is_some()));
        }
        assert_eq!(squeeze(&mut keyspace, policy), Room::Enough);
        assert!(survivors(&keyspace, 0..1000) >= 990, "{policy:?}: {}", survivors(&keyspace, 0..1000));
    }
}

#[test]
fn large_values_are_handed_off_however_they_go() {
    let ways: [fn(&mut Keyspace); 5] = [
        |keyspace| _ = keyspace.slot(keyspace.key(0, b"big")).delete(),
        |keyspace| keyspace.slot(keyspace.key(0, b"big")).set_string(b"small", None),
        |keyspace| keyspace.flush(0),
        |keyspace| _ = squeeze(keyspace, Policy::AllKeysLru),
        |keyspace| {
            keyspace.set_time(START_MS + 1000);
            keyspace.expire_slice();
        },
    ];
    for (members, handed_off) in [(10, None), (2000, Some(1))] {
        for remove in ways {
            let (mut keyspace, mut set) = (keyspace(), Set::default());
            (0..members).for_each(|number| _ = set.insert(&name(number), keyspace.format()));
            keyspace.slot(keyspace.key(0, b"big")).set_object(set.into_value(), Some(START_MS + 1));
            remove(&mut keyspace);
            assert!(!matches!(keyspace.get::<Set>(keyspace.key(0, b"big")), Ok(Some(_))));
            assert_eq!(keyspace.take_garbage().map(|garbage| garbage.objects()), handed_off);
        }
    }
}

#[test]
fn memory_follows_an_edit_and_an_emptied_collection_is_deleted() {
    let mut keyspace = keyspace();
    let (key, empty) = (keyspace.key(0, b"list"), keyspace.used_memory());
    for _ in 0..100 {
        let mut edit = keyspace.slot(key).edit_or_create::<List>().unwrap();
        let (list, format) = edit.parts();
        list.push(End::Back, &[0; 1000], format);
    }
    assert!((100_000..115_000).contains(&(keyspace.used_memory() - empty)));
    keyspace.slot(key).edit::<List>().unwrap().unwrap().trim(0..0);
    assert_eq!((keyspace.summary(0).keys, keyspace.used_memory()), (0, empty));
}

#[test]
fn one_pass_removes_every_key_though_segments_merge_as_it_goes() {
    let mut keyspace = keyspace();
    (0..30_000).for_each(|number| put(&mut keyspace, number, Some(START_MS)));
    keyspace.set_time(START_MS + 1);
    while keyspace.expire_slice() {}
    assert_eq!(keyspace.summary(0).keys, 0);
}

#[test]
fn a_sweep_looks_at_few_entries_besides_those_that_are_due() {
    let mut keyspace = keyspace();
    (0..50_000).for_each(|number| put(&mut keyspace, number, Some(START_MS + number as i64)));
    keyspace.set_time(START_MS + 100);
    assert!(!keyspace.expire_slice(), "one slice is enough");
    assert_eq!(keyspace.stats.expired, 100);
}

#[test]
fn the_fields_of_a_large_hash_expire_in_bounded_slices_after_it_has_moved() {
    let mut keyspace = keyspace();
    let (from, to, empty) = (keyspace.key(0, b"hash"), keyspace.key(3, b"moved"), keyspace.used_memory());
    let mut edit = keyspace.slot(from).edit_or_create::<Hash>().unwrap();
    for number in 0..20_000 {
        let (hash, format) = edit.parts();
        hash.set(&name(number), b"value", None, format);
        edit.set_field_deadline(&name(number), START_MS + 1 + 1000 * (number as i64 % 2));
    }
    drop(edit);
    let entry = keyspace.slot(from).take().unwrap();
    keyspace.slot(to).adopt(entry);
    for (elapsed, expired) in [(1, 0), (2, 10_000), (1002, 20_000)] {
        keyspace.set_time(START_MS + elapsed);
        let mut unfinished = true;
        while unfinished {
            let before = keyspace.stats.expired_fields;
            unfinished = keyspace.expire_slice();
            assert!(keyspace.stats.expired_fields - before < 6000);
        }
        assert_eq!(keyspace.stats.expired_fields, expired);
    }
    assert!(keyspace.peek(to).is_none() && keyspace.used_memory() < empty + 100);
}

/// Runs a tick at which resident memory is far above the data, and any pass that follows. Returns its slices.
fn defragment(keyspace: &mut Keyspace) -> usize {
    keyspace.check_fragmentation(|| Some(1 << 30));
    std::iter::from_fn(|| keyspace.is_defragmenting().then(|| keyspace.defragment_slice())).count()
}

#[test]
fn defragmentation_moves_scattered_keys_in_slices_and_loses_none() {
    let mut keyspace = keyspace();
    (0..40_000).for_each(|number| put(&mut keyspace, number, (number % 3 == 0).then_some(i64::MAX)));
    (0..40_000).filter(|number| number % 8 > 0).for_each(|n| _ = keyspace.slot(keyspace.key(0, &name(n))).delete());
    let used = keyspace.used_memory();
    keyspace.settings.defrag_ignore_bytes = 64 << 10;
    assert!(defragment(&mut keyspace) > 4);
    assert!(keyspace.stats.relocated > 1000);
    assert_eq!((survivors(&keyspace, 0..40_000), keyspace.used_memory()), (5000, used));
}

#[test]
fn defragmentation_waits_for_data_to_be_freed_backs_off_while_it_gains_nothing_and_can_be_turned_off() {
    let (mut keyspace, large) = (keyspace(), vec![0; 1 << 20]);
    keyspace.settings.defrag_ignore_bytes = 1 << 20;
    (0..30_000).for_each(|number| put(&mut keyspace, number, None));
    assert_eq!(defragment(&mut keyspace), 0);
    keyspace.flush(0);
    let passes = |keyspace: &mut Keyspace| {
        let tick = |_: &usize| {
            keyspace.slot(keyspace.key(0, b"large")).set_string(&large, None);
            keyspace.slot(keyspace.key(0, b"large")).delete();
            defragment(keyspace) > 0
        };
        (0..300).filter(tick).count()
    };
    assert!((5..20).contains(&passes(&mut keyspace)));
    keyspace.settings.defragments = false;
    assert_eq!(passes(&mut keyspace), 0);
}
