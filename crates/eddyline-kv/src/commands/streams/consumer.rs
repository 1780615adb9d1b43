//! One consumer's changes to its group. Each states an effect that does not depend on the time when it is replayed.

use crate::effects::Effects;
use crate::keyspace::Edit;
use crate::value::stream::{ConsumerId, Delivery, Group, Id, Log, Stream};

/// A group, open for one command of one of its consumers.
pub(super) struct Consuming<'a> {
    pub(super) group: &'a mut Group,
    pub(super) log: &'a Log,
    pub(super) consumer: ConsumerId,
    names: Names<'a>,
    now: i64,
    effects: &'a mut Effects,
}

#[derive(Clone, Copy)]
pub(super) struct Names<'a> {
    pub(super) key: &'a [u8],
    pub(super) group: &'a [u8],
    pub(super) consumer: &'a [u8],
}

impl Consuming<'_> {
    /// Runs `act` as the named consumer, which is created if it is new. Returns `None` if there is no such group.
    pub(super) fn run<R>(
        stream: &mut Edit<'_, Stream>,
        names: Names<'_>,
        now: i64,
        effects: &mut Effects,
        act: impl FnOnce(&mut Consuming<'_>) -> R,
    ) -> Option<R> {
        let (result, is_new) = stream.edit_group(names.group, |group, log| {
            let known = group.find_consumer(names.consumer);
            let consumer = known.unwrap_or_else(|| {
                effects.command("XGROUP").word("CREATECONSUMER").words(&[names.key, names.group, names.consumer]);
                group.add_consumer(names.consumer, now)
            });
            group.consumer_mut(consumer).seen_at = now;
            (act(&mut Consuming { group, log, consumer, names, now, effects }), known.is_none())
        })?;
        if is_new {
            stream.changed("xgroup-createconsumer");
        }
        Some(result)
    }

    /// Makes an entry pending with this consumer, as delivered `count` times, the last of them at `at`.
    pub(super) fn assign(&mut self, id: Id, at: i64, count: i64) {
        self.group.assign(id, Delivery { consumer: self.consumer, at, count });
        if self.effects.count_change().is_on() {
            let Names { key, group, consumer } = self.names;
            let claim = self.effects.command("XCLAIM").words(&[key, group, consumer]).integer(0).word(id.text());
            claim.word("TIME").integer(at).word("RETRYCOUNT").integer(count).word("FORCE").word("JUSTID");
        }
    }

    /// Notes that the consumer has been given an entry that it did not have.
    pub(super) fn mark_active(&mut self) {
        self.group.consumer_mut(self.consumer).active_at = Some(self.now);
    }

    /// Stops an entry that has left the stream from being pending.
    pub(super) fn forget(&mut self, id: Id) {
        if self.group.acknowledge(id) {
            self.effects.count_change().command("XACK").words(&[self.names.key, self.names.group]).word(id.text());
        }
    }

    /// States how far the group has read, after that has changed.
    pub(super) fn state_position(&mut self) {
        if self.effects.count_change().is_on() {
            let set_id = self.effects.command("XGROUP").word("SETID").words(&[self.names.key, self.names.group]);
            let entries_read = self.group.entries_read.map_or(-1, |read| read as i64);
            set_id.word(self.group.last_id.text()).word("ENTRIESREAD").integer(entries_read);
        }
    }
}
