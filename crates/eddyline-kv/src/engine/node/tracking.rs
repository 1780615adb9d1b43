//! Client-side caching: remembers which clients have read which keys, and tells them when those change.
//!
//! A client is told once about each key that it has read, or, in *broadcast* mode, about every key with one of its
//! prefixes. As in Redis, a name stands for the key in every database.

use std::collections::{BTreeMap, BTreeSet, btree_map};
use std::mem;
use std::ops::Bound;

use eddyline::Bytes;
use smallvec::SmallVec;

use super::Node;
use super::clients::Client;
use crate::engine::session::ClientId;
use crate::resp::{Protocol, Writer};

/// The table forgets keys past this size too, unless `tracking-table-max-keys` is 0.
const MAX_TABLE_BYTES: usize = 256 << 20;
/// About what the table takes for a key, beside its name and its readers.
const ENTRY_BYTES: usize = 64;
/// How many keys are forgotten or freed in one go.
const SLICE_KEYS: usize = 1000;

/// A client's number from `CLIENT ID`. The table keeps these, since it is not told when a client leaves.
type Id = u64;
type Readers = SmallVec<[Id; 2]>;
/// Keys that have changed, each with its writer if there was only one.
type Changes = BTreeMap<Box<[u8]>, Option<ClientId>>;

#[derive(Debug, Default)]
pub(in crate::engine) struct Tracking {
    trackers: BTreeMap<Id, Tracker>,
    /// Each key's readers, in order.
    table: BTreeMap<Box<[u8]>, Readers>,
    reader_count: usize,
    key_bytes: usize,
    /// The key that was last forgotten for lack of room. The next follows it, so that all keys take turns.
    last_forgotten: Box<[u8]>,
    /// Former tables, which are freed in slices.
    retired: Vec<btree_map::IntoIter<Box<[u8]>, Readers>>,
    /// The clients in broadcast mode, by prefix.
    listeners: BTreeMap<Box<[u8]>, BTreeSet<Id>>,
    /// For each prefix, what has changed in this turn.
    changed: BTreeMap<Box<[u8]>, Changes>,
}

/// One client's choices in `CLIENT TRACKING`.
#[derive(Clone, Debug, Default)]
pub(in crate::engine) struct Tracker {
    pub(in crate::engine) client: ClientId,
    pub(in crate::engine) mode: Mode,
    /// It is not told of its own writes.
    pub(in crate::engine) is_no_loop: bool,
    /// The client that gets the messages in its place.
    pub(in crate::engine) redirect: Option<(ClientId, Id)>,
    /// That client has been found gone.
    pub(in crate::engine) is_redirect_broken: bool,
    pub(in crate::engine) prefixes: BTreeSet<Box<[u8]>>,
}

/// Which keys a client is told about.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::engine) enum Mode {
    /// Those that it reads.
    #[default]
    Reads,
    /// Those that it reads straight after `CLIENT CACHING YES`.
    OptIn,
    /// Those that it reads, except straight after `CLIENT CACHING NO`.
    OptOut,
    /// All that have one of its prefixes.
    Broadcast,
}

impl Tracking {
    #[inline]
    pub(in crate::engine) fn is_on(&self) -> bool {
        !self.trackers.is_empty()
    }

    /// How many clients, keys, readers of keys and prefixes there are.
    pub(in crate::engine) fn counts(&self) -> [usize; 4] {
        [self.trackers.len(), self.table.len(), self.reader_count, self.listeners.len()]
    }

    pub(in crate::engine) fn get(&self, id: Id) -> Option<&Tracker> {
        self.trackers.get(&id)
    }

    /// `tracker` must have every prefix that the client had before.
    pub(in crate::engine) fn start(&mut self, id: Id, tracker: Tracker) {
        tracker.prefixes.iter().for_each(|prefix| _ = self.listeners.entry(prefix.clone()).or_default().insert(id));
        self.trackers.insert(id, tracker);
    }

    pub(in crate::engine) fn stop(&mut self, id: Id) {
        let Some(tracker) = self.trackers.remove(&id) else { return };
        for prefix in tracker.prefixes {
            if self.listeners.get_mut(&prefix).is_some_and(|ids| ids.remove(&id) && ids.is_empty()) {
                self.listeners.remove(&prefix);
            }
        }
        if self.trackers.is_empty() {
            self.retire_table();
        }
    }

    fn remember(&mut self, id: Id, key: &[u8]) {
        if !self.table.contains_key(key) {
            self.key_bytes += key.len();
            self.table.insert(key.into(), SmallVec::new());
        }
        let readers = self.table.get_mut(key).expect("the key has just been added");
        let Err(place) = readers.binary_search(&id) else { return };
        self.reader_count -= readers.len();
        readers.insert(place, id);
        // A key that never changes would otherwise gather every client that has ever read it.
        if readers.len() > 2 * self.trackers.len() {
            readers.retain(|reader| self.trackers.contains_key(reader));
        }
        self.reader_count += readers.len();
    }

    fn is_over(&self, max_keys: usize) -> bool {
        let bytes = self.key_bytes + self.table.len() * ENTRY_BYTES + self.reader_count * size_of::<Id>();
        max_keys > 0 && (self.table.len() > max_keys || bytes > MAX_TABLE_BYTES)
    }

    fn retire_table(&mut self) {
        self.retired.push(mem::take(&mut self.table).into_iter());
        (self.reader_count, self.key_bytes) = (0, 0);
    }

    /// Notes a change under each prefix of `key` that has listeners. It looks at few prefixes but those.
    fn note_for_broadcast(&mut self, key: &[u8], writer: Option<ClientId>) {
        let mut bound = key;
        while let Some((prefix, _)) =
            self.listeners.range::<[u8], _>((Bound::Unbounded, Bound::Included(bound))).next_back()
        {
            let common = prefix.iter().zip(key).take_while(|(ours, its)| ours == its).count();
            if common < prefix.len() {
                bound = &key[..common];
                continue;
            }
            let only_writer = self.changed.entry(prefix.clone()).or_default().entry(key.into()).or_insert(writer);
            only_writer.take_if(|only| Some(*only) != writer);
            let Some(shorter) = common.checked_sub(1) else { return };
            bound = &key[..shorter];
        }
    }
}

impl Node {
    /// Notes that a client has read keys. `has_said_caching` is whether `CLIENT CACHING` came just before.
    pub(in crate::engine) fn track_reads(&mut self, client: ClientId, keys: &[&[u8]], has_said_caching: bool) {
        let id = self.clients[client].identity.id;
        let is_wanted = self.tracking.get(id).is_some_and(|tracker| match tracker.mode {
            Mode::Reads => true,
            Mode::OptIn => has_said_caching,
            Mode::OptOut => !has_said_caching,
            Mode::Broadcast => false,
        });
        if is_wanted {
            keys.iter().for_each(|key| self.tracking.remember(id, key));
            self.forget_excess_keys(2 * keys.len());
        }
    }

    /// Tells of a change to a key, which `writer` made unless it was expiry or eviction.
    pub(in crate::engine) fn invalidate(&mut self, key: &[u8], writer: Option<ClientId>) {
        self.tracking.note_for_broadcast(key, writer);
        self.tell_readers(key, writer);
    }

    /// Tells every tracking client that any key may have changed.
    pub(in crate::engine) fn invalidate_all(&mut self) {
        if self.tracking.is_on() {
            self.tracking.retire_table();
            self.tracking.trackers.keys().copied().collect::<Vec<_>>().into_iter().for_each(|id| self.tell(id, None));
        }
    }

    #[inline]
    pub(in crate::engine) fn has_tracking_chores(&self) -> bool {
        let tracking = &self.tracking;
        !tracking.changed.is_empty() || !tracking.retired.is_empty() || tracking.is_over(self.config.tracking_max_keys)
    }

    /// Sends this turn's broadcasts, one message for each prefix, and does a slice of the work on the table.
    pub(in crate::engine) fn do_tracking_chores(&mut self) {
        for (prefix, changes) in mem::take(&mut self.tracking.changed) {
            for id in self.tracking.listeners.get(&prefix).cloned().unwrap_or_default() {
                let tracker = &self.tracking.trackers[&id];
                let wanted = changes.iter().filter(|(_, writer)| tracker.hears_of(**writer));
                let keys: Vec<_> = wanted.map(|(key, _)| &**key).collect();
                if !keys.is_empty() {
                    self.tell(id, Some(&keys));
                }
            }
        }
        self.forget_excess_keys(SLICE_KEYS);
        self.tracking.retired.pop_if(|table| table.nth(SLICE_KEYS).is_none());
    }

    /// Forgets up to `count` keys while the table is too large. Their readers are told, as if they had changed.
    fn forget_excess_keys(&mut self, count: usize) {
        for _ in 0..count {
            let Tracking { table, last_forgotten, .. } = &self.tracking;
            if !self.tracking.is_over(self.config.tracking_max_keys) {
                return;
            }
            let following = table.range::<[u8], _>((Bound::Excluded(&**last_forgotten), Bound::Unbounded));
            let key = following.chain(table).next().expect("a table that is too large has a key").0.clone();
            self.tell_readers(&key, None);
            self.tracking.last_forgotten = key;
        }
    }

    fn tell_readers(&mut self, key: &[u8], writer: Option<ClientId>) {
        let Some(readers) = self.tracking.table.remove(key) else { return };
        self.tracking.key_bytes -= key.len();
        self.tracking.reader_count -= readers.len();
        for id in readers {
            if self.tracking.get(id).is_some_and(|tracker| tracker.mode != Mode::Broadcast && tracker.hears_of(writer))
            {
                self.tell(id, Some(&[key]));
            }
        }
    }

    /// Sends a tracking client the names of keys that have changed, or `None` for all keys.
    fn tell(&mut self, id: Id, keys: Option<&[&[u8]]>) {
        let tracker = self.tracking.trackers.get_mut(&id).expect("only tracking clients are told");
        let (to, to_id) = tracker.redirect.unwrap_or((tracker.client, id));
        let is_there = |it: &&Client| it.identity.id == to_id && it.closing().is_none() && !it.is_disconnected;
        let Some(receiver) = self.clients.get(to).filter(is_there) else {
            tracker.is_redirect_broken = true;
            let (client, mut message) = (tracker.client, Writer::new(Protocol::Resp3));
            message.push(2);
            message.bulk("tracking-redir-broken");
            message.integer(to_id as i64);
            if self.clients[client].protocol == Protocol::Resp3 {
                self.push(client, &message.take().into());
            }
            return;
        };
        let heading: &[&str] = match receiver.protocol {
            Protocol::Resp3 => &["invalidate"],
            Protocol::Resp2 if tracker.redirect.is_some() && receiver.is_subscribed => {
                &["message", "__redis__:invalidate"]
            }
            // RESP2 has no way to push a message to a connection that takes commands.
            Protocol::Resp2 => return,
        };
        let mut message = Writer::new(receiver.protocol);
        message.push(heading.len() + 1);
        heading.iter().for_each(|word| message.bulk(word));
        match keys {
            Some(keys) => message.bulks(keys),
            None => message.null(),
        }
        self.push(to, &Bytes::from(message.take()));
    }
}

impl Tracker {
    fn hears_of(&self, writer: Option<ClientId>) -> bool {
        !self.is_no_loop || writer != Some(self.client)
    }
}
