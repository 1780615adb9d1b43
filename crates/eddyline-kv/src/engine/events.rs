//! Keeps the store and the node in step: the time and the settings go one way, and changes to keys go the other.

use std::mem;
use std::time::Duration;

use super::node::Node;
use super::node::limits::ClientLimits;
use super::session::ClientId;
use super::store::Store;
use crate::keyspace::{Class, Event, Expiry, Room, Settings};

/// Reads the clock. Keys do not age while a script is overdue, since a script sees one moment.
pub(super) fn read_clock(store: &mut Store, node: &mut Node) {
    (node.now, node.timed_since_now) = ((node.clock)(), Duration::ZERO);
    if !node.scripts.is_busy() {
        store.keyspace.set_time(node.now.as_millis() as i64);
    }
}

/// Puts the node's settings into effect.
pub(super) fn apply_config(store: &mut Store, node: &mut Node) {
    node.limits = ClientLimits::of(&node.config);
    let max_reply_bytes = node.limits.normal_output.hard_bytes;
    store.keyspace.settings = Settings { max_reply_bytes, ..node.config.keyspace };
    update_journal(store, node);
    // The limits that connections enforce may have changed.
    node.clients.list_all_for_delivery();
}

/// Has keys expire and be evicted only where that may change the data: not on a replica, and not during `CLIENT PAUSE`,
/// which is how an operator lets replicas reach the very same offset.
pub(super) fn update_expiry(store: &mut Store, node: &Node) {
    let is_held = node.replication.is_replica() || node.pause.is_some();
    store.keyspace.set_expiry(if is_held { Expiry::Hide } else { Expiry::Remove });
}

/// Keeps the keyspace's journal on only while anyone listens. Whatever adds a listener must call this.
pub(super) fn update_journal(store: &mut Store, node: &Node) {
    let is_heard = node.config.notifications.is_on() || node.tracking.is_on() || node.migrations.has_locks();
    store.keyspace.journal.set_enabled(store.needs_events() || is_heard);
}

/// Brings up to date what a client's subscriptions, prefixes, watched keys and wait count against `maxmemory-clients`.
#[inline]
pub(super) fn count_registered(store: &Store, node: &mut Node, client: ClientId) {
    let names = node.clients[client].subscription_bytes + node.clients[client].prefix_bytes;
    let bytes = names + store.watchers.bytes_of(client) + store.waiters.bytes_of(client);
    node.clients.account(client, |buffers| buffers.registered_bytes = bytes);
}

/// Evicts a slice of keys if memory is over its limit.
#[inline]
pub(super) fn make_room(store: &mut Store, node: &mut Node) -> Room {
    node.room = store.keyspace.make_room();
    propagate(store, node, None);
    node.room
}

/// Tells watchers, waiters, subscribers, tracking clients and the effect log what has happened to keys since the last
/// call. Returns whether a command, which is that of `writer`, changed a key, as opposed to expiry or eviction.
#[inline]
pub(super) fn propagate(store: &mut Store, node: &mut Node, writer: Option<ClientId>) -> bool {
    !store.keyspace.journal.is_empty() && drain_journal(store, node, writer)
}

#[inline(never)]
fn drain_journal(store: &mut Store, node: &mut Node, writer: Option<ClientId>) -> bool {
    let (mut journal, mut was_written) = (mem::take(&mut store.keyspace.journal), false);
    journal.drain(|event| {
        match event.class {
            Class::Miss => return notify(node, event),
            Class::Expired | Class::Evicted if store.effects.is_on() => {
                store.effects.append(event.db, &[b"DEL", event.key]);
            }
            Class::ExpiredFields if store.effects.is_on() => {
                let words = [b"HDEL", event.key].into_iter().chain(event.fields.iter().map(|field| &**field));
                store.effects.append(event.db, &words.collect::<Vec<_>>());
            }
            Class::Expired | Class::Evicted | Class::ExpiredFields => {}
            _ => {
                node.migrations.note_write(event.db, event.key);
                was_written = true;
            }
        }
        store.watchers.touch(event.db, event.key);
        store.waiters.signal(event.db, event.key);
        if node.tracking.is_on() {
            let is_own_doing = !matches!(event.class, Class::Expired | Class::Evicted | Class::ExpiredFields);
            node.invalidate(event.key, writer.filter(|_| is_own_doing));
        }
        notify(node, event);
    });
    store.keyspace.journal = journal;
    update_journal(store, node);
    was_written
}

fn notify(node: &mut Node, Event { db, class, name, key, .. }: Event<'_>) {
    let wanted = node.config.notifications;
    if !wanted.has(letter(class)) {
        return;
    }
    if wanted.has('K') {
        node.publish(&[format!("__keyspace@{db}__:").as_bytes(), key].concat(), name.as_bytes());
    }
    if wanted.has('E') {
        node.publish(format!("__keyevent@{db}__:{name}").as_bytes(), key);
    }
}

fn letter(class: Class) -> char {
    match class {
        Class::Generic => 'g',
        Class::String => '$',
        Class::List => 'l',
        Class::Set => 's',
        Class::Hash | Class::ExpiredFields => 'h',
        Class::SortedSet => 'z',
        Class::Stream => 't',
        Class::Expired => 'x',
        Class::Evicted => 'e',
        Class::Miss => 'm',
        Class::New => 'n',
    }
}
