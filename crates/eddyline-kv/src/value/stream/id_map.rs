//! A map from IDs, in order, for the entries that a group has pending.
//!
//! It is a deque of sorted *runs*. IDs mostly come at the back and leave at the front, which both cost a move within one
//! run. A snapshot shares the runs, so a change while it is being taken copies one run and not the whole map.

use std::collections::VecDeque;
use std::ops::Index;

use super::Id;
use crate::value::Shareable;

const MAX_RUN_LEN: usize = 128;

#[derive(Clone, Debug)]
pub(crate) struct IdMap<V> {
    /// None is empty.
    runs: VecDeque<Shareable<Vec<(Id, V)>>>,
    len: usize,
}

impl<V> Default for IdMap<V> {
    fn default() -> Self {
        Self { runs: VecDeque::new(), len: 0 }
    }
}

impl<V: Clone> IdMap<V> {
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub(crate) fn get(&self, id: Id) -> Option<&V> {
        let (run, place) = self.find(id);
        Some(&self.runs.get(run)?[place.ok()?].1)
    }

    /// The entries from `first` on.
    pub(crate) fn iter_from(&self, first: Id) -> impl Iterator<Item = (Id, &V)> {
        let (run, Ok(place) | Err(place)) = self.find(first);
        self.runs.range(run..).flat_map(|run| run.iter()).skip(place).map(|(id, value)| (*id, value))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (Id, &V)> {
        self.iter_from(Id::ZERO)
    }

    /// The IDs from `first` on.
    pub(crate) fn ids_from(&self, first: Id) -> impl Iterator<Item = Id> {
        self.iter_from(first).map(|(id, _)| id)
    }

    pub(crate) fn ids(&self) -> impl Iterator<Item = Id> {
        self.ids_from(Id::ZERO)
    }

    pub(crate) fn last_id(&self) -> Option<Id> {
        Some(self.runs.back()?.last()?.0)
    }

    /// Returns the value that `id` had.
    pub(super) fn insert(&mut self, id: Id, value: V) -> Option<V> {
        let (index, place) = match self.find(id) {
            (index, Ok(place)) => return Some(std::mem::replace(&mut self.runs[index][place].1, value)),
            (index, Err(place)) => (index, place),
        };
        self.len += 1;
        match self.runs.get_mut(index) {
            Some(run) if run.len() < MAX_RUN_LEN => run.insert(place, (id, value)),
            Some(run) if place < MAX_RUN_LEN => {
                let mut upper = run.split_off(MAX_RUN_LEN / 2);
                match place.checked_sub(MAX_RUN_LEN / 2) {
                    Some(place) => upper.insert(place, (id, value)),
                    None => run.insert(place, (id, value)),
                }
                self.runs.insert(index + 1, Shareable::Owned(upper));
            }
            _ => self.runs.push_back(Shareable::Owned(vec![(id, value)])),
        }
        None
    }

    pub(super) fn remove(&mut self, id: Id) -> Option<V> {
        let (index, Ok(place)) = self.find(id) else { return None };
        let run = &mut *self.runs[index];
        let (_, value) = run.remove(place);
        self.len -= 1;
        if run.is_empty() {
            self.runs.remove(index);
            if self.runs.len() < self.runs.capacity() / 8 {
                self.runs.shrink_to(self.runs.len() * 2);
            }
        } else if run.len() < run.capacity() / 3 {
            run.shrink_to_fit();
        }
        Some(value)
    }

    /// Has clones share the runs.
    pub(super) fn make_shared(&mut self) {
        self.runs.iter_mut().for_each(Shareable::make_shared);
    }

    /// The run where `id` is or belongs, and its place there. An ID above all others belongs at the end of the last.
    fn find(&self, id: Id) -> (usize, Result<usize, usize>) {
        let Some(last) = self.runs.len().checked_sub(1) else { return (0, Err(0)) };
        let index = self.runs.partition_point(|run| run[run.len() - 1].0 < id).min(last);
        (index, self.runs[index].binary_search_by_key(&id, |(id, _)| *id))
    }
}

impl<V: Clone> Index<Id> for IdMap<V> {
    type Output = V;

    fn index(&self, id: Id) -> &V {
        self.get(id).expect("the ID is in the map")
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn it_acts_as_an_ordered_map_and_a_shared_copy_keeps_its_moment() {
        let (mut rng, mut map, mut model) = (fastrand::Rng::with_seed(1), IdMap::default(), BTreeMap::new());
        for round in 0..12 {
            map.make_shared();
            let (copy, copied_model) = (map.clone(), model.clone());
            for step in 0..1000 {
                let id = Id { ms: if round % 4 == 0 { round * 100 + step } else { rng.u64(..2000) }, seq: 0 };
                match round % 4 {
                    0 | 1 => assert_eq!(map.insert(id, step), model.insert(id, step)),
                    _ => assert_eq!(map.remove(id), model.remove(&id)),
                }
                let from = Id { ms: rng.u64(..2100), seq: 0 };
                assert!(map.ids_from(from).take(3).eq(model.range(from..).take(3).map(|(id, _)| *id)));
                assert_eq!((map.len(), map.get(from)), (model.len(), model.get(&from)));
                assert_eq!(map.last_id(), model.keys().next_back().copied());
            }
            assert!(copy.iter().eq(copied_model.iter().map(|(id, value)| (*id, value))));
        }
    }

    #[test]
    fn a_change_copies_one_run_of_a_shared_map() {
        let mut map = IdMap::default();
        (0..10_000).for_each(|ms| _ = map.insert(Id { ms, seq: 0 }, ()));
        map.make_shared();
        let copy = map.clone();
        map.remove(Id { ms: 5000, seq: 0 });
        assert_eq!(map.runs.iter().zip(&copy.runs).filter(|(ours, its)| ours.as_ptr() != its.as_ptr()).count(), 1);
    }
}
