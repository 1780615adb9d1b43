//! Loads the files when the server starts. This blocks, since there is no client yet.

use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::sync::Arc;

use super::Keeper;
use super::jobs::Workers;
use super::log::Log;
use crate::call::{Arg, Args};
use crate::effects::GAP;
use crate::engine::context::{Context, Origin, Run};
use crate::engine::node::clients::Role;
use crate::engine::node::stats::Stats;
use crate::engine::replication::Bookmark;
use crate::engine::session::{Login, Session};
use crate::engine::{Engine, Peer, dataset, dispatch, events};
use crate::keyspace::Expiry;
use crate::resp::{SharedWords, Writer};
use crate::storage::{Disk, Extent, Folder, LogWriter, Manifest, cannot, damaged, read_commands};
use crate::table::Flags;

const BLOCK_BYTES: usize = 256 << 10;

impl Engine {
    /// Claims the files and loads them, as far as the settings ask. After an error, none has been changed but for the
    /// removal of a torn tail.
    pub(crate) fn open_files(&mut self, disk: Arc<dyn Disk>, workers: Workers) -> io::Result<()> {
        let settings = &self.node.config.persistence;
        let folder = Arc::new(Folder::new(disk, self.node.config.directory(), settings.names.clone()));
        let (uses_files, (log, dump, closing, save_failure, stop_failure)) = (settings.uses_files, Default::default());
        self.keeper = Some(Keeper {
            folder: folder.clone(),
            workers: Workers::inline(),
            log,
            dump,
            closing,
            save_failure,
            stop_failure,
        });
        if uses_files {
            self.claim(&folder)?;
            self.load(&folder)?;
            self.remove_expired();
        }
        (self.node.persistence.saved_at, self.node.persistence.saved_changes) = (self.node.now, self.store.changes());
        self.node.persistence.is_snapshot_obsolete = false;
        self.keeper.as_mut().expect("it has just been made").workers = workers;
        Ok(())
    }

    /// Starting a draft takes the lock, shows that the folder can be written, and clears away what a crash has left.
    fn claim(&self, folder: &Folder) -> io::Result<()> {
        let settings = &self.node.config.persistence;
        let advise = |advice| move |error: io::Error| io::Error::new(error.kind(), format!("{error}; {advice}"));
        if settings.saves() {
            folder
                .draft_snapshot()
                .map_err(advise("set `dir` to another folder, or keep nothing with --save \"\""))?
                .discard();
        }
        if settings.is_append_only {
            folder.draft_base().map_err(advise("set `dir` to another folder"))?.discard();
        }
        Ok(())
    }

    fn load(&mut self, folder: &Arc<Folder>) -> io::Result<()> {
        let (is_append_only, started_at) = (self.node.config.persistence.is_append_only, self.node.now);
        let (snapshot, single_log) = (folder.snapshot_path(), folder.single_log_path());
        let mut writer = None;
        let source = if let Some(manifest) = is_append_only.then(|| folder.manifest()).transpose()?.flatten() {
            writer = self.load_parts(folder, manifest)?;
            Some(folder.manifest_path())
        } else if let Some(file) = is_append_only.then(|| folder.open(&single_log)).transpose()?.flatten() {
            let extent = self.load_part(file, true).map_err(cannot("load", &single_log))?;
            self.accept_torn_tail(&single_log, extent)?;
            Some(single_log)
        } else if let Some(file) = folder.open(&snapshot)? {
            // Redis would start empty if `appendonly` is on, and so lose the data of whoever has just switched it on.
            let mut source = BufReader::with_capacity(BLOCK_BYTES, file);
            let (_, bookmark) = self.load_snapshot(&mut source).map_err(cannot("load", &snapshot))?;
            bookmark.into_iter().for_each(|bookmark| bookmark.resume(&mut self.store, &mut self.node));
            Some(snapshot)
        } else {
            None
        };
        events::read_clock(&mut self.store, &mut self.node);
        if let Some(path) = source {
            let keys = self.store.keyspace.key_count();
            tracing::info!(
                "loaded {keys} keys from {} in {:.1?}",
                path.display(),
                self.node.now.saturating_sub(started_at)
            );
        }
        if is_append_only {
            return self.start_log(writer);
        }
        if folder.open(&folder.manifest_path()).is_ok_and(|manifest| manifest.is_some()) {
            tracing::warn!("{} is not loaded, since `appendonly` is off", folder.manifest_path().display());
        }
        Ok(())
    }

    /// Removes the keys whose time came while the server was down. The append-only file and replicas are told, as ever.
    fn remove_expired(&mut self) {
        let Self { store, node, .. } = self;
        let mut is_unfinished = true;
        while is_unfinished {
            is_unfinished = store.keyspace.expire_slice();
            events::propagate(store, node, None);
            store.effects.end_unit();
        }
        node.persistence.loaded_keys = store.keyspace.key_count();
        node.persistence.expired_at_load = std::mem::take(&mut store.keyspace.stats).expired;
    }

    /// Returns a writer that continues the parts, unless they must be rewritten first.
    fn load_parts(&mut self, folder: &Arc<Folder>, manifest: Manifest) -> io::Result<Option<LogWriter>> {
        let (paths, mut extents): (Vec<_>, _) =
            (manifest.names().map(|name| folder.part_path(name)).collect(), Vec::new());
        for path in &paths {
            let file = folder.open(path)?.ok_or_else(|| damaged("it is missing, though the manifest lists it"));
            extents.push(file.and_then(|file| self.load_part(file, extents.is_empty())).map_err(cannot("load", path))?);
        }
        for (index, (path, extent)) in paths.iter().zip(&extents).enumerate() {
            // A part is synced before the next gets any command, so only the last that has any can be torn.
            if extent.torn_len() > 0 && extents[index + 1..].iter().any(|later| later.len > 0) {
                let cause = format!("it is cut short at offset {}, though later parts follow", extent.whole_len);
                return Err(cannot("load", path)(damaged(cause)));
            }
            self.accept_torn_tail(path, *extent)?;
        }
        LogWriter::resume(folder.clone(), manifest, &extents)
    }

    fn accept_torn_tail(&self, path: &Path, extent: Extent) -> io::Result<()> {
        let (offset, bytes) = (extent.whole_len, extent.torn_len());
        if bytes > 0 && !self.node.config.persistence.loads_torn_log {
            let cause =
                format!("its last write, at offset {offset}, is unfinished; `aof-load-truncated yes` drops that");
            return Err(cannot("load", path)(damaged(cause)));
        }
        if bytes > 0 {
            tracing::warn!("{} has a torn tail: dropping {bytes} bytes at offset {offset}", path.display());
        }
        Ok(())
    }

    /// A part is commands. The first may start with a snapshot.
    fn load_part(&mut self, mut file: impl Read, is_first: bool) -> io::Result<Extent> {
        let mut start = Vec::new();
        file.by_ref().take(6).read_to_end(&mut start)?;
        let has_snapshot = is_first && (start.starts_with(b"REDIS") || start.starts_with(b"VALKEY"));
        let mut source = BufReader::with_capacity(BLOCK_BYTES, start.as_slice().chain(file));
        let offset = if has_snapshot { self.load_snapshot(&mut source)?.0 } else { 0 };
        self.replay(source, offset)
    }

    /// Reads `source` to the end of a snapshot, and returns that offset, and the snapshot's place in the replicas'
    /// stream.
    fn load_snapshot(&mut self, source: &mut impl BufRead) -> io::Result<(u64, Option<Bookmark>)> {
        let (mut loader, mut offset) = (dataset::loader(&self.store), 0);
        loop {
            let block = source.fill_buf()?;
            let end = if block.is_empty() { Some(0) } else { loader.feed(block).map_err(damaged)? };
            let taken = end.unwrap_or(block.len());
            source.consume(taken);
            offset += taken as u64;
            if end.is_some() {
                break;
            }
        }
        let loaded = loader.finish().map_err(damaged)?;
        let bookmark = Bookmark::of(&loaded);
        dataset::replace(&mut self.store, &mut self.node, loaded).map_err(damaged)?;
        Ok((offset, bookmark))
    }

    /// Runs the commands in `source` as a client with every right, for whom nothing expires and memory has no limit.
    fn replay(&mut self, source: impl Read, offset: u64) -> io::Result<Extent> {
        let client = self.node.register(Peer::Unix);
        // A primary's scripts may write even on a replica, and take as long as they need.
        self.node.clients[client].role = Role::Primary;
        let Self { store, node, commands, .. } = self;
        let mut session = Session {
            client,
            login: Login { is_authenticated: true, is_unrestricted: true, ..Login::default() },
            ..Session::default()
        };
        let (expiry, mut reply) = (store.keyspace.set_expiry(Expiry::Ignore), Writer::default());
        let (origin, shared) = (Origin::Transaction, SharedWords::NONE);
        let mut context =
            Context { session: &mut session, store, node, reply: &mut reply, commands, origin, shared, wait: None };
        let extent = read_commands(
            source,
            offset,
            |words| commands.find(words).is_some(),
            |words| replay_command(&mut context, words),
        );
        store.keyspace.set_expiry(expiry);
        node.clients.remove(client);
        (node.stats, node.persistence.is_writing) = (Stats::new(commands.entries.len()), false);
        (node.slowlog, store.keyspace.stats) = Default::default();
        extent
    }

    /// Continues the append-only file with `writer`, or else writes its first base.
    fn start_log(&mut self, writer: Option<LogWriter>) -> io::Result<()> {
        let mut turn = self.turn().expect("the keeper has been made");
        if let Some(writer) = writer {
            turn.keeper.log = Some(Log::new(writer, true));
            turn.store.effects.file.turn_on();
            events::update_journal(turn.store, turn.node);
        }
        while !turn.is_log_installed() && turn.node.persistence.rewrite.failure.is_none() {
            turn.advance();
            turn.store.advance_snapshot();
            turn.collect();
        }
        turn.publish_state();
        turn.node.persistence.rewrite.count = 0;
        turn.node.persistence.rewrite.failure.take().map_or(Ok(()), |cause| Err(io::Error::other(cause)))
    }
}

/// A command that fails did not fail when it was logged, so going on would give other data than there was. After a
/// [`GAP`], that is what a script has asked for.
fn replay_command(context: &mut Context<'_>, words: Args<'_>) -> Result<(), String> {
    if words == GAP {
        context.node.persistence.has_loaded_gap = true;
        return Ok(());
    }
    let name = || format!("`{}`", words[0].quoted().escape_debug());
    let entry = context.commands.find(words).ok_or_else(|| format!("{} is not a command of this server", name()))?;
    let command = &entry.command;
    // Redis before version 7 may have logged scripts in place of their effects.
    let is_effect = matches!(command.run, Run::Data(_))
        || command.flags.intersects(Flags::WRITE | Flags::MAY_REPLICATE)
        || matches!(command.name, "select" | "script|load" | "script|flush");
    if !is_effect || !command.accepts(words.len()) {
        return Err(format!("{} with these arguments is not a change to the data", name()));
    }
    context.reply.clear();
    dispatch::replay(context, entry, words);
    drop(context.store.keyspace.take_garbage());
    let Some(error) = context.reply.as_bytes().strip_prefix(b"-") else { return Ok(()) };
    let failure = format!("{} fails with `{}`", name(), error.trim_ascii_end().escape_ascii());
    if !context.node.persistence.has_loaded_gap {
        return Err(failure);
    }
    tracing::warn!("a script has left writes out of the append-only file, and a later {failure}");
    Ok(())
}
