//! Values too large to free between two commands.

use crate::value::{Dict, Entry, Kind, Value};

/// A collection of this size may be a thousand allocations.
const LARGE_COLLECTION_BYTES: usize = 32 << 10;
/// A string is one allocation, but a large one goes back to the kernel page by page.
const LARGE_STRING_BYTES: usize = 4 << 20;

/// Removed values. Dropping this frees them, which is a job for another thread.
#[derive(Debug, Default)]
pub(crate) struct Garbage {
    entries: Vec<Entry>,
    dicts: Vec<Dict>,
    /// Old forms of entries, which a snapshot that was cancelled had kept.
    leftovers: Vec<Vec<Entry>>,
    /// Values that a snapshot has yet to read, with their tickets. It takes them before the garbage is handed out.
    pub(super) frozen: Vec<(usize, Entry)>,
}

impl Garbage {
    /// The number of keys whose values are here.
    pub(crate) fn objects(&self) -> usize {
        self.entries.len() + self.dicts.iter().map(Dict::len).sum::<usize>()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.dicts.is_empty() && self.leftovers.is_empty()
    }

    /// Frees a small entry now, and keeps a large one.
    #[inline]
    pub(super) fn discard(&mut self, entry: Entry) {
        let large = if entry.kind() == Kind::String { LARGE_STRING_BYTES } else { LARGE_COLLECTION_BYTES };
        if let Some(ticket) = entry.object().and_then(Value::ticket) {
            self.frozen.push((ticket, entry));
        } else if entry.footprint() >= large {
            self.entries.push(entry);
        }
    }

    pub(super) fn discard_all(&mut self, entries: Vec<Entry>) {
        if !entries.is_empty() {
            self.leftovers.push(entries);
        }
    }

    pub(super) fn discard_dict(&mut self, mut dict: Dict) {
        self.discard_all(dict.thaw());
        if dict.bytes() >= LARGE_COLLECTION_BYTES {
            self.dicts.push(dict);
        }
    }
}
