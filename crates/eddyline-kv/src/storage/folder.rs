//! Where the files are, and the locks that keep two servers from writing the same ones.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use eddyline::sync::lock;

use super::{Disk, Draft, Manifest, cannot, damaged, if_present};

/// The settings that name files.
#[derive(Clone, Debug)]
pub(crate) struct Names {
    /// `dbfilename`.
    pub(crate) snapshot: String,
    /// `appenddirname`.
    pub(crate) log_folder: String,
    /// `appendfilename`, with which the name of each file in that folder starts.
    pub(crate) log: String,
}

/// The folder that `dir` names. Servers may share it if their files have different names.
pub(crate) struct Folder {
    pub(super) disk: Arc<dyn Disk>,
    path: PathBuf,
    pub(super) names: Names,
    locks: Mutex<BTreeMap<PathBuf, Box<dyn Send>>>,
}

impl Folder {
    pub(crate) fn new(disk: Arc<dyn Disk>, path: PathBuf, names: Names) -> Self {
        Self { disk, path, names, locks: Mutex::default() }
    }

    pub(crate) fn snapshot_path(&self) -> PathBuf {
        self.path.join(&self.names.snapshot)
    }

    /// The append-only file as Redis kept it before version 7, in one piece.
    pub(crate) fn single_log_path(&self) -> PathBuf {
        self.path.join(&self.names.log)
    }

    /// The path of one part of the append-only file.
    pub(crate) fn part_path(&self, name: &str) -> PathBuf {
        self.log_folder().join(name)
    }

    pub(crate) fn manifest_path(&self) -> PathBuf {
        self.part_path(&format!("{}.manifest", self.names.log))
    }

    /// `None` if there is no such file.
    pub(crate) fn open(&self, path: &Path) -> io::Result<Option<Box<dyn Read + Send>>> {
        if_present(self.disk.read(path)).map_err(cannot("read", path))
    }

    /// Takes the snapshot's lock, if it is not held yet, and starts a new snapshot.
    pub(crate) fn draft_snapshot(&self) -> io::Result<Draft> {
        self.lock(&self.snapshot_path())?;
        Draft::create(&self.disk, beside(&self.snapshot_path(), "temp-", ""))
    }

    /// Starts a new base for the append-only file.
    pub(crate) fn draft_base(&self) -> io::Result<Draft> {
        self.claim_log()?;
        Draft::create(&self.disk, beside(&self.part_path(&self.names.log), "temp-", ".base"))
    }

    /// Makes the append-only file's folder and takes its lock, unless that has been done.
    pub(super) fn claim_log(&self) -> io::Result<()> {
        let folder = self.log_folder();
        self.disk.create_folder(&folder).map_err(cannot("create", &folder))?;
        self.disk.sync_folder(&self.path).map_err(cannot("sync", &self.path))?;
        self.lock(&self.single_log_path())
    }

    /// `None` if there is no append-only file.
    pub(crate) fn manifest(&self) -> io::Result<Option<Manifest>> {
        let (path, mut text) = (self.manifest_path(), Vec::new());
        let Some(mut file) = self.open(&path)? else { return self.check_for_lost_manifest().map(|()| None) };
        file.read_to_end(&mut text).and_then(|_| Manifest::parse(&text)).map(Some).map_err(cannot("load", &path))
    }

    /// Lets another server have the files.
    pub(crate) fn unlock(&self) {
        lock(&self.locks).clear();
    }

    /// Writes and syncs a manifest under its temporary name.
    pub(super) fn draft_manifest(&self, manifest: &Manifest) -> io::Result<Draft> {
        let mut draft = Draft::create(&self.disk, self.manifest_draft_path())?;
        draft.append(manifest.to_string().as_bytes())?;
        draft.sync()?;
        // This also makes the names of the parts that it lists durable, before the manifest can take effect.
        self.sync_log_folder().map(|()| draft)
    }

    pub(super) fn sync_log_folder(&self) -> io::Result<()> {
        self.disk.sync_folder(&self.log_folder()).map_err(cannot("sync", &self.log_folder()))
    }

    fn log_folder(&self) -> PathBuf {
        self.path.join(&self.names.log_folder)
    }

    fn manifest_draft_path(&self) -> PathBuf {
        beside(&self.manifest_path(), "temp-", "")
    }

    /// A base is published only once its manifest has been drafted. So a base with neither a manifest nor a draft of
    /// one was not left by a crash, and starting afresh would overwrite someone's data.
    fn check_for_lost_manifest(&self) -> io::Result<()> {
        let folder = self.log_folder();
        let names = if_present(self.disk.list(&folder)).map_err(cannot("read", &folder))?.unwrap_or_default();
        let base = names.iter().filter_map(|name| name.to_str()).find(|name| {
            let numbered = name.strip_prefix(&self.names.log).and_then(|rest| rest.strip_prefix('.')?.split_once('.'));
            numbered.is_some_and(|(number, kind)| number.parse::<u64>().is_ok() && kind.starts_with("base."))
        });
        match base {
            Some(base) if self.open(&self.manifest_draft_path())?.is_none() => {
                Err(cannot("load", &self.manifest_path())(damaged(format!("it is missing, though {base} is there"))))
            }
            _ => Ok(()),
        }
    }

    /// The lock is on a file of its own, since those that it guards are replaced.
    fn lock(&self, guarded: &Path) -> io::Result<()> {
        let mut locks = lock(&self.locks);
        let Entry::Vacant(vacant) = locks.entry(beside(guarded, ".", ".lock")) else { return Ok(()) };
        let lock = self.disk.lock(vacant.key()).map_err(|error| match error.kind() {
            io::ErrorKind::WouldBlock => io::Error::new(
                io::ErrorKind::ResourceBusy,
                format!("another running server owns {}", guarded.display()),
            ),
            _ => cannot("write in", guarded.parent().unwrap_or(guarded))(error),
        })?;
        vacant.insert(lock);
        Ok(())
    }
}

/// A path in the same folder, whose name has a prefix and a suffix added.
fn beside(path: &Path, prefix: &str, suffix: &str) -> PathBuf {
    path.with_file_name(format!("{prefix}{}{suffix}", path.file_name().unwrap_or_default().display()))
}
