//! All the data at once, which is the keys and the libraries of functions: taking a snapshot of it, and replacing it.

use super::node::Node;
use super::store::Store;
use crate::REDIS_VERSION;
use crate::error::Result;
use crate::rdb::{Feed, Loaded, Loader, Snapshot};
use crate::script::Libraries;

/// Starts a snapshot of this moment, which must lie between two units of the effect log, unless one is running.
/// `aux` is further fields for its header. The engine writes it in slices, as fast as the feed is emptied.
pub(super) fn start_snapshot(store: &mut Store, node: &Node, aux: &[(&str, &str)]) -> Option<Feed> {
    if store.is_snapshotting() {
        return None;
    }
    // This ends a snapshot that has been cancelled.
    store.advance_snapshot();
    let [bits, time, memory] =
        [usize::BITS.into(), node.now.as_secs(), store.keyspace.used_memory() as u64].map(|number| number.to_string());
    let usual = [("redis-ver", REDIS_VERSION), ("redis-bits", &bits), ("ctime", &time), ("used-mem", &memory)];
    let libraries = node.scripts.libraries.iter().map(|library| &library.source[..]);
    let (snapshot, feed) = Snapshot::start(&mut store.keyspace, &[&usual, aux].concat(), libraries);
    store.snapshot = Some(Box::new(snapshot));
    Some(feed)
}

/// A reader of data for [`replace`].
pub(super) fn loader(store: &Store) -> Loader {
    Loader::new(&store.keyspace)
}

/// Puts loaded data in the place of all that there is, and logs no effect. If a library fails, nothing has changed.
pub(super) fn replace(store: &mut Store, node: &mut Node, loaded: Loaded) -> Result {
    let (mut libraries, limit) = (Libraries::default(), node.config.lua_memory_bytes);
    for source in &loaded.libraries {
        libraries.insert(node.scripts.load_library(source, limit)?, limit)?;
    }
    node.scripts.libraries = libraries;
    store.replace(loaded.keyspace);
    node.invalidate_all();
    node.migrations.note_new_data();
    Ok(())
}
