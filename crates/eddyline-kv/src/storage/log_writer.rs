//! Writes the append-only file, in steps whose order makes a crash at any moment harmless.
//!
//! A rewrite begins with [`LogWriter::cut`], which starts a new increment at the moment of a snapshot. It ends with
//! [`LogWriter::install`], which makes that snapshot the base and drops the earlier parts. Two rules hold throughout:
//! the manifest names only files that are durable, and an increment is synced to its end before the next is written to.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::mem;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use eddyline::Bytes;
use eddyline::sync::lock;

use super::manifest::Part;
use super::{DiskFile, Draft, Extent, Folder, Manifest, cannot, if_present};

pub(crate) struct LogWriter {
    folder: Arc<Folder>,
    manifest: Manifest,
    /// `None` before the first cut of a log that starts afresh.
    increment: Option<Increment>,
    /// The manifest on disk may name the increment. In a log that starts afresh it does not until the first install,
    /// since the parts that it names, if any, are not what the increment continues.
    is_listed: bool,
    /// What has been handed over and not written, because a write failed.
    unwritten: VecDeque<Bytes>,
    state: LogState,
}

/// How far a log has got. Positions are those of the effect log.
#[derive(Clone, Default)]
pub(crate) struct LogState {
    /// Is greater in a later state of the same log.
    pub(crate) serial: u64,
    pub(crate) written: u64,
    pub(crate) synced: u64,
    /// The length of all parts, now and after the last rewrite or load.
    pub(crate) size: u64,
    pub(crate) rewritten_size: u64,
    /// Syncs what has been written.
    pub(crate) syncer: Option<Syncer>,
}

struct Increment {
    part: Part,
    file: Syncer,
    len: u64,
}

/// An increment's file, for the thread that syncs it while another writes.
#[derive(Clone)]
pub(crate) struct Syncer(Arc<SyncedFile>);

struct SyncedFile {
    file: Box<dyn DiskFile>,
    path: PathBuf,
    /// The kernel reports a failed sync once, to one caller, and may then drop the pages. So the failure must stick.
    failure: Mutex<Option<String>>,
}

impl Syncer {
    pub(crate) fn sync(&self) -> io::Result<()> {
        let mut failure = lock(&self.0.failure);
        if failure.is_none() {
            *failure = self.0.file.sync().map_err(cannot("sync", &self.0.path)).err().map(|error| error.to_string());
        }
        failure.clone().map_or(Ok(()), |failure| Err(io::Error::other(failure)))
    }
}

impl LogWriter {
    /// A log that starts afresh at this position, with a cut. It replaces the one on disk when it is installed.
    pub(crate) fn new(folder: Arc<Folder>, position: u64) -> Self {
        let (manifest, unwritten) = Default::default();
        let state = LogState { written: position, synced: position, ..LogState::default() };
        Self { folder, manifest, increment: None, is_listed: false, unwritten, state }
    }

    /// Continues the log that has just been loaded, whose parts have these `extents`. Torn tails are cut off. Gives
    /// `None` if that cannot be done, since the log has no increment or its base is torn.
    pub(crate) fn resume(folder: Arc<Folder>, manifest: Manifest, extents: &[Extent]) -> io::Result<Option<Self>> {
        let (base, lengths) = extents.split_at(extents.len() - manifest.increments.len());
        if lengths.is_empty() || base.iter().any(|base| base.torn_len() > 0) {
            return Ok(None);
        }
        // A process that was killed may have left the manifest or commands unsynced, and clients are about to rely on
        // them.
        folder.sync_log_folder()?;
        let mut writer = Self { manifest, is_listed: true, ..Self::new(folder, 0) };
        for (part, extent) in writer.manifest.increments.iter().zip(lengths) {
            let increment = writer.open_increment(part.clone(), extent.whole_len)?;
            increment.file.sync()?;
            writer.increment = Some(increment);
        }
        writer.state.size = extents.iter().map(|extent| extent.whole_len).sum();
        writer.state.rewritten_size = writer.state.size;
        writer.remove_history();
        Ok(Some(writer))
    }

    pub(crate) fn state(&mut self) -> LogState {
        self.state.serial += 1;
        LogState { syncer: self.increment.as_ref().map(|increment| increment.file.clone()), ..self.state.clone() }
    }

    /// Writes whole units, after any that an earlier call could not.
    pub(crate) fn append(&mut self, units: Bytes) -> io::Result<()> {
        self.unwritten.extend(Some(units).filter(|units| !units.is_empty()));
        while let Some(units) = self.unwritten.front() {
            let increment = self.increment.as_mut().ok_or_else(|| io::Error::other("no increment is open"))?;
            let (SyncedFile { file, path, .. }, len) = (&*increment.file.0, units.len() as u64);
            if let Err(error) = file.write_at(units, increment.len) {
                // If this fails too, the tail is torn until the next attempt writes the same bytes over it.
                _ = file.truncate(increment.len);
                return Err(cannot("write", path)(error));
            }
            increment.len += len;
            (self.state.written, self.state.size) = (self.state.written + len, self.state.size + len);
            self.unwritten.pop_front();
        }
        Ok(())
    }

    /// Syncs what has been written. After a failure the increment is of no more use, and only a new log can recover.
    pub(crate) fn sync(&mut self) -> io::Result<()> {
        self.increment.as_ref().map_or(Ok(()), |increment| increment.file.sync())?;
        self.state.synced = self.state.written;
        Ok(())
    }

    /// Starts a new increment. All that was handed over must have been written and synced. After an error, the old
    /// increment goes on.
    pub(crate) fn cut(&mut self) -> io::Result<()> {
        debug_assert!(self.unwritten.is_empty() && self.state.synced == self.state.written);
        if !self.is_listed {
            self.folder.claim_log()?;
            self.manifest = self.folder.manifest()?.unwrap_or_default();
        }
        let increment = self.open_increment(self.manifest.next_increment(&self.folder.names.log), 0)?;
        increment.file.sync()?;
        if self.is_listed {
            let mut manifest = self.manifest.clone();
            manifest.increments.push(increment.part.clone());
            self.publish_manifest(manifest)?;
        }
        self.increment = Some(increment);
        Ok(())
    }

    /// Makes a synced snapshot, of the moment of the last cut, the base. Returns the files that it has removed, still
    /// open: freeing their blocks takes long, and is left to whoever closes them.
    pub(crate) fn install(&mut self, base: &Draft) -> io::Result<Vec<Box<dyn Read + Send>>> {
        let increment = self.increment.as_ref().ok_or_else(|| io::Error::other("no increment is open"))?;
        let part = self.manifest.next_base(&self.folder.names.log);
        let path = self.folder.part_path(&part.name);
        let manifest = self.manifest.rewritten(part, increment.part.clone());
        let draft = self.folder.draft_manifest(&manifest)?;
        base.publish(&path)?;
        // If the next step fails, either manifest may be the durable one. The parts of both stay until one is certain.
        (self.manifest, self.is_listed) = (manifest, true);
        draft.publish(&self.folder.manifest_path())?;
        self.state.size = base.len() + increment.len;
        self.state.rewritten_size = self.state.size;
        Ok(self.remove_history())
    }

    /// Ends a log that was started afresh and will not be installed, by removing its increment.
    pub(crate) fn discard_if_unlisted(&mut self) {
        if let Some(increment) = self.increment.take_if(|_| !self.is_listed) {
            _ = self.folder.disk.remove(&increment.file.0.path);
        }
    }

    fn open_increment(&self, part: Part, len: u64) -> io::Result<Increment> {
        let path = self.folder.part_path(&part.name);
        let file = self.folder.disk.write(&path).and_then(|file| file.truncate(len).map(|()| file));
        let file = SyncedFile { file: file.map_err(cannot("write", &path))?, path, failure: Mutex::default() };
        Ok(Increment { part, file: Syncer(Arc::new(file)), len })
    }

    fn publish_manifest(&mut self, manifest: Manifest) -> io::Result<()> {
        self.folder.draft_manifest(&manifest)?.publish(&self.folder.manifest_path())?;
        self.manifest = manifest;
        Ok(())
    }

    /// A part that cannot be removed stays in the history, for the next attempt.
    fn remove_history(&mut self) -> Vec<Box<dyn Read + Send>> {
        let (mut removed, mut history) = (Vec::new(), mem::take(&mut self.manifest.history));
        let listed = history.len();
        history.retain(|part| {
            let path = self.folder.part_path(&part.name);
            removed.extend(self.folder.disk.read(&path));
            let outcome = if_present(self.folder.disk.remove(&path)).map_err(cannot("remove", &path));
            outcome.inspect_err(|error| tracing::warn!(%error, "an old part of the append-only file stays")).is_err()
        });
        self.manifest.history = history;
        if self.manifest.history.len() < listed {
            // Nothing is lost if the manifest goes on naming them.
            _ = self.publish_manifest(self.manifest.clone());
        }
        removed
    }
}
