//! Each loop's cache of assets, which never answers with a version older than the request.
//!
//! An entry counts only after a check that began later than the loop last received anything, so the requests of one
//! turn share a single `stat`. A file that has only just changed may change again with the same stamp, so its entry
//! serves that one turn alone.
//!
//! The whole cache is emptied a second after its first entry, because a write through a memory map changes no
//! timestamp. That also keeps its paths hot in the kernel, and leaves an idle server holding nothing. A file is kept
//! only when it is asked for twice in that second, so that a crawler does not fill the cache.

use std::cell::RefCell;
use std::hash::BuildHasher;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use eddyline::event_loop::{self, PerLoop};
use eddyline::fs::Stamp;
use eddyline::time;
use foldhash::{HashMap, HashSet};

use super::Site;
use super::asset::{Asset, Content, Representation};
use crate::coding::Codings;

const LIFETIME: Duration = Duration::from_secs(1);
const MAX_BYTES: usize = 32 << 20;
/// What an entry is charged besides its content and its key.
const OVERHEAD_BYTES: usize = 1 << 10;
/// What an open file is charged, which allows a loop about 128 of them.
const DESCRIPTOR_BYTES: usize = MAX_BYTES / 128;
/// How many keys are remembered as asked for once. Past that they are all forgotten.
const MAX_SEEN: usize = 1 << 16;

static CACHE: LazyLock<PerLoop<RefCell<Cache>>> = LazyLock::new(PerLoop::default);

/// All that a lookup's result depends on, besides the disk.
#[derive(Clone, Copy)]
pub(super) struct Key<'k> {
    pub(super) site: &'k Site,
    pub(super) url_path: &'k str,
    pub(super) codings: Codings,
}

#[derive(Default)]
struct Cache {
    /// By the site's id and the codings, and then by path.
    entries: HashMap<(u64, Codings), HashMap<Box<str>, Entry>>,
    /// The hashes of the keys that have been looked up.
    seen: HashSet<u64>,
    bytes: usize,
}

struct Entry {
    asset: Asset,
    /// The absolute paths to check, with what each led to. `None` if a check would prove nothing.
    origins: Option<Vec<(PathBuf, Option<Stamp>)>>,
    /// When the last check, or else the lookup, began.
    checked: Instant,
    bytes: usize,
}

/// Calls `answer` with the asset for `key`, if a current one is cached.
#[inline]
pub(super) fn with<T>(key: Key<'_>, answer: impl FnOnce(&Asset) -> T) -> Option<T> {
    let cache = CACHE.try_get()?;
    let cache = &mut *cache.borrow_mut();
    let by_path = cache.entries.get_mut(&key.group())?;
    let entry = by_path.get_mut(key.url_path)?;
    if entry.is_current() {
        return Some(answer(&entry.asset));
    }
    cache.bytes -= by_path.remove(key.url_path)?.bytes;
    None
}

/// Offers the `asset` made from `found`, whose lookup began at `started`.
pub(super) fn offer(key: Key<'_>, found: &Representation, asset: Asset, started: Instant) {
    // A simulated loop's clock cannot tell whether a real `stat` came after a request.
    if event_loop::is_simulated() {
        return;
    }
    let cache = CACHE.get();
    let cache = &mut *cache.borrow_mut();
    match cache.seen.len() {
        0 => time::after(LIFETIME, || drop(CACHE.get().take())).keep_loop_alive(false),
        MAX_SEEN => cache.seen.clear(),
        _ => {}
    }
    let is_first_request = cache.seen.insert(cache.seen.hasher().hash_one((key.group(), key.url_path)));
    let content_bytes = if let Content::Memory(bytes) = &asset.content { bytes.len() } else { DESCRIPTOR_BYTES };
    let bytes = content_bytes + key.url_path.len() + OVERHEAD_BYTES;
    if is_first_request || cache.bytes + bytes > MAX_BYTES {
        return;
    }
    let origins = found.origins.iter().map(|origin| (key.site.absolute(&origin.path), origin.stamp));
    let entry = Entry { asset, origins: found.is_settled().then(|| origins.collect()), checked: started, bytes };
    let replaced = cache.entries.entry(key.group()).or_default().insert(key.url_path.into(), entry);
    cache.bytes = cache.bytes + bytes - replaced.map_or(0, |entry| entry.bytes);
}

impl Key<'_> {
    #[inline]
    fn group(self) -> (u64, Codings) {
        (self.site.id, self.codings)
    }
}

impl Entry {
    #[inline]
    fn is_current(&mut self) -> bool {
        self.checked > time::recent() || self.check()
    }

    fn check(&mut self) -> bool {
        self.checked = Instant::now();
        let is_same = |(path, stamp): &(PathBuf, _)| path.metadata().ok().as_ref().map(Stamp::from) == *stamp;
        self.origins.as_ref().is_some_and(|origins| origins.iter().all(is_same))
    }
}
