//! Each loop's cache of assets, which never answers with a version older than the request.
//!
//! An entry counts only after a `stat` that began later than the loop last received anything, so the requests of one
//! turn share a single call. The whole cache is emptied a second after its first entry, because a write through a memory
//! map changes no timestamp. That also keeps its paths hot in the kernel, and leaves an idle server holding nothing.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use eddyline::event_loop::{self, PerLoop};
use eddyline::time;

use super::asset::{Asset, Codings, Content, Stamp};

const LIFETIME: Duration = Duration::from_secs(1);
const MAX_BYTES: usize = 32 << 20;
/// What an entry is charged besides its content and its key.
const OVERHEAD_BYTES: usize = 1 << 10;
/// What an open file is charged, which allows a loop about 128 of them.
const DESCRIPTOR_BYTES: usize = MAX_BYTES / 128;

static CACHE: LazyLock<PerLoop<RefCell<Cache>>> = LazyLock::new(PerLoop::default);

#[derive(Default)]
struct Cache {
    by_path: HashMap<Box<str>, Vec<Entry>>,
    /// Replaced entries stay charged until the cache is emptied.
    bytes: usize,
}

struct Entry {
    site: u64,
    codings: Codings,
    asset: Rc<Asset>,
    checked: Cell<Option<Instant>>,
}

#[inline]
pub(super) fn get(site: u64, url_path: &str, codings: Codings) -> Option<Rc<Asset>> {
    let cache = CACHE.try_get()?;
    let cache = &mut cache.borrow_mut();
    let entries = cache.by_path.get_mut(url_path)?;
    let place = entries.iter().position(|entry| entry.is_for(site, codings))?;
    if entries[place].is_current() {
        return Some(entries[place].asset.clone());
    }
    entries.swap_remove(place);
    None
}

pub(super) fn put(site: u64, url_path: &str, codings: Codings, asset: Asset) {
    // A simulated loop's clock cannot tell whether a real `stat` came after a request.
    if !asset.is_settled || event_loop::is_simulated() {
        return;
    }
    let cache = CACHE.get();
    let cache = &mut cache.borrow_mut();
    let content_bytes = if let Content::Memory(bytes) = &asset.content { bytes.len() } else { DESCRIPTOR_BYTES };
    let bytes = cache.bytes + content_bytes + url_path.len() + OVERHEAD_BYTES;
    if bytes <= MAX_BYTES {
        if cache.bytes == 0 {
            time::after(LIFETIME, || drop(CACHE.get().take())).keep_loop_alive(false);
        }
        cache.bytes = bytes;
        let entries = cache.by_path.entry(url_path.into()).or_default();
        entries.retain(|entry| !entry.is_for(site, codings));
        entries.push(Entry { site, codings, asset: Rc::new(asset), checked: Cell::new(None) });
    }
}

impl Entry {
    fn is_for(&self, site: u64, codings: Codings) -> bool {
        self.site == site && self.codings == codings
    }

    fn is_current(&self) -> bool {
        if self.checked.get().is_some_and(|checked| checked > time::recent()) {
            return true;
        }
        self.checked.set(Some(Instant::now()));
        self.asset.origins.iter().all(|origin| origin.path.metadata().is_ok_and(|now| Stamp::of(&now) == origin.stamp))
    }
}
