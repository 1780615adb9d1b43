//! Tells watchers, blocked clients and subscribers what has happened to keys.

use super::Engine;
use super::registry::Registry;
use crate::keyspace::{Class, Event};

impl Engine {
    /// Keeps the keyspace's journal on only while anyone listens.
    pub(super) fn update_journal(&mut self) {
        let is_watched = !self.watchers.iter().all(Registry::is_empty);
        self.keyspace.journal.set_enabled(is_watched || self.blocking.count() > 0 || self.config.notifications.is_on());
    }

    #[inline]
    pub(super) fn act_on_events(&mut self) {
        if !self.keyspace.journal.is_empty() {
            self.drain_journal();
        }
    }

    #[inline(never)]
    fn drain_journal(&mut self) {
        let mut journal = std::mem::take(&mut self.keyspace.journal);
        journal.drain(|event| {
            if event.class != Class::Miss {
                self.touch_watchers(event.db, event.key);
                self.blocking.signal(event.db, event.key);
            }
            self.notify(event);
        });
        self.keyspace.journal = journal;
        self.update_journal();
    }

    fn notify(&mut self, Event { db, class, name, key }: Event<'_>) {
        let wanted = self.config.notifications;
        if !wanted.has(letter(class)) {
            return;
        }
        if wanted.has('K') {
            self.publish(&[format!("__keyspace@{db}__:").as_bytes(), key].concat(), name.as_bytes());
        }
        if wanted.has('E') {
            self.publish(format!("__keyevent@{db}__:{name}").as_bytes(), key);
        }
    }
}

fn letter(class: Class) -> char {
    match class {
        Class::Generic => 'g',
        Class::String => '$',
        Class::List => 'l',
        Class::Set => 's',
        Class::Hash => 'h',
        Class::SortedSet => 'z',
        Class::Expired => 'x',
        Class::Evicted => 'e',
        Class::Miss => 'm',
        Class::New => 'n',
    }
}
