//! A disk in memory that knows what has been synced, and so what a power cut could leave. The simulation shares it.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io::{self, Cursor, ErrorKind, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use eddyline_kv::{Disk, DiskFile};

/// A call that changes the disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    Create,
    Write,
    Truncate,
    Sync,
    Rename,
    Remove,
    SyncFolder,
}

/// What becomes of a step.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Verdict {
    Done,
    /// A write that fails has written half. After a sync that fails, no later one writes the same bytes, as in Linux.
    Fails(ErrorKind),
    /// The step is left out, and reported as done.
    Pretended,
}

/// Is asked before each step, with the path and the disk as it is. It may block.
type Judge = dyn Fn(Step, &Path, &MemoryDisk) -> Verdict + Send + Sync;

#[derive(Clone)]
pub(crate) struct MemoryDisk {
    contents: Arc<Mutex<Contents>>,
    locks: Arc<Mutex<BTreeSet<PathBuf>>>,
    judge: Arc<Judge>,
}

#[derive(Clone, Default)]
pub(crate) struct Contents {
    /// A folder has a name and a file too, which stays empty.
    names: BTreeMap<PathBuf, usize>,
    synced_names: BTreeMap<PathBuf, usize>,
    unsynced_changes: Vec<NameChange>,
    files: Vec<File>,
}

/// Removes one name and adds another, in one step.
#[derive(Clone)]
struct NameChange {
    removed: Option<PathBuf>,
    added: Option<(PathBuf, usize)>,
}

#[derive(Clone, Default)]
struct File {
    bytes: Vec<u8>,
    synced: Vec<u8>,
    /// What a failed sync has given up on.
    abandoned: Option<Range<usize>>,
}

impl NameChange {
    fn apply(&self, names: &mut BTreeMap<PathBuf, usize>) {
        self.removed.iter().for_each(|path| _ = names.remove(path));
        names.extend(self.added.clone());
    }

    fn folder(&self) -> Option<&Path> {
        self.removed.as_ref().or(self.added.as_ref().map(|(path, _)| path))?.parent()
    }
}

impl File {
    /// The bytes that the disk has, or may yet get.
    fn writable(&self) -> &[u8] {
        &self.bytes[..self.abandoned.as_ref().map_or(self.bytes.len(), |range| range.start.min(self.bytes.len()))]
    }

    fn synced_prefix_len(&self) -> usize {
        self.bytes.iter().zip(&self.synced).take_while(|(now, then)| now == then).count()
    }
}

impl Contents {
    /// What the next process finds after this one is killed.
    pub(crate) fn after_kill(mut self) -> Self {
        for file in &mut self.files {
            (file.bytes, file.abandoned) = (file.writable().to_vec(), None);
        }
        self
    }

    /// Keeps any of the unsynced changes to names. A file is as it was synced, or has some of what followed, and then
    /// perhaps zeros. `below` gives a random number under its argument.
    pub(crate) fn after_power_cut(mut self, below: impl Fn(usize) -> usize) -> Self {
        self.unsynced_changes
            .drain(..)
            .filter(|_| below(2) == 0)
            .for_each(|change| change.apply(&mut self.synced_names));
        self.names = self.synced_names.clone();
        self.names.retain(|path, _| {
            path.parent().is_some_and(|it| it.parent().is_none() || self.synced_names.contains_key(it))
        });
        self.synced_names = self.names.clone();
        for file in &mut self.files {
            if file.bytes != file.synced && below(3) > 0 {
                let (written, start) = (file.writable(), file.synced_prefix_len().min(file.writable().len()));
                let mut kept = written[..start + below(written.len() - start + 1)].to_vec();
                kept.resize(if below(3) == 0 { written.len() } else { kept.len() }, 0);
                file.synced = kept;
            }
            (file.bytes, file.abandoned) = (file.synced.clone(), None);
        }
        self
    }

    fn change(&mut self, removed: Option<&Path>, added: Option<(&Path, usize)>) {
        let change =
            NameChange { removed: removed.map(Into::into), added: added.map(|(path, file)| (path.into(), file)) };
        change.apply(&mut self.names);
        self.unsynced_changes.push(change);
    }

    fn find(&self, path: &Path) -> io::Result<usize> {
        Ok(*self.names.get(path).ok_or(ErrorKind::NotFound)?)
    }
}

impl MemoryDisk {
    /// Its one folder is `/`.
    pub(crate) fn new(
        contents: Contents,
        judge: impl Fn(Step, &Path, &Self) -> Verdict + Send + Sync + 'static,
    ) -> Self {
        Self { contents: Arc::new(contents.into()), locks: Arc::default(), judge: Arc::new(judge) }
    }

    pub(crate) fn contents(&self) -> Contents {
        self.contents.lock().unwrap().clone()
    }

    fn step(&self, step: Step, path: &Path, act: impl FnOnce(&mut Contents) -> io::Result<()>) -> io::Result<()> {
        match (self.judge)(step, path, self) {
            Verdict::Done => act(&mut self.contents.lock().unwrap()),
            Verdict::Fails(kind) => Err(kind.into()),
            Verdict::Pretended => Ok(()),
        }
    }

    fn find_or_create(&self, path: &Path) -> io::Result<usize> {
        if self.contents.lock().unwrap().find(path).is_err() {
            self.step(Step::Create, path, |contents| {
                if contents.find(path).is_err() {
                    contents.files.push(File::default());
                    contents.change(None, Some((path, contents.files.len() - 1)));
                }
                Ok(())
            })?;
        }
        self.contents.lock().unwrap().find(path)
    }
}

impl Disk for MemoryDisk {
    fn read(&self, path: &Path) -> io::Result<Box<dyn Read + Send>> {
        let contents = self.contents.lock().unwrap();
        Ok(Box::new(Cursor::new(contents.files[contents.find(path)?].bytes.clone())))
    }

    fn write(&self, path: &Path) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(OpenFile { number: self.find_or_create(path)?, disk: self.clone(), path: path.into() }))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.step(Step::Rename, to, |contents| {
            contents.find(from).map(|file| contents.change(Some(from), Some((to, file))))
        })
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.step(Step::Remove, path, |contents| contents.find(path).map(|_| contents.change(Some(path), None)))
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<OsString>> {
        let contents = self.contents.lock().unwrap();
        let paths = contents.names.keys().filter(|path| path.parent() == Some(folder));
        Ok(paths.filter_map(|path| Some(path.file_name()?.into())).collect())
    }

    fn create_folder(&self, folder: &Path) -> io::Result<()> {
        self.find_or_create(folder).map(drop)
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        self.step(Step::SyncFolder, folder, |Contents { unsynced_changes, synced_names, .. }| {
            unsynced_changes.extract_if(.., |it| it.folder() == Some(folder)).for_each(|it| it.apply(synced_names));
            Ok(())
        })
    }

    fn lock(&self, path: &Path) -> io::Result<Box<dyn Send>> {
        if !self.locks.lock().unwrap().insert(path.into()) {
            return Err(ErrorKind::WouldBlock.into());
        }
        Ok(Box::new(Lock(self.locks.clone(), path.into())))
    }
}

struct Lock(Arc<Mutex<BTreeSet<PathBuf>>>, PathBuf);

impl Drop for Lock {
    fn drop(&mut self) {
        self.0.lock().unwrap().remove(&self.1);
    }
}

struct OpenFile {
    disk: MemoryDisk,
    path: PathBuf,
    number: usize,
}

impl OpenFile {
    /// `act` is told whether the step succeeds.
    fn step(&self, step: Step, act: impl FnOnce(&mut File, bool)) -> io::Result<()> {
        let outcome = match (self.disk.judge)(step, &self.path, &self.disk) {
            Verdict::Done => Ok(()),
            Verdict::Fails(kind) => Err(kind.into()),
            Verdict::Pretended => return Ok(()),
        };
        act(&mut self.disk.contents.lock().unwrap().files[self.number], outcome.is_ok());
        outcome
    }
}

impl DiskFile for OpenFile {
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.step(Step::Write, |file, succeeds| {
            let (bytes, start) = (if succeeds { bytes } else { &bytes[..bytes.len() / 2] }, offset as usize);
            file.bytes.resize(file.bytes.len().max(start + bytes.len()), 0);
            file.bytes[start..][..bytes.len()].copy_from_slice(bytes);
        })
    }

    fn truncate(&self, len: u64) -> io::Result<()> {
        self.step(Step::Truncate, |file, succeeds| {
            if succeeds {
                file.bytes.resize(len as usize, 0);
                file.abandoned.take_if(|range| range.start >= len as usize);
            }
        })
    }

    fn sync(&self) -> io::Result<()> {
        self.step(Step::Sync, |file, succeeds| {
            if succeeds {
                file.synced = file.bytes.clone();
                let abandoned = file.abandoned.clone().unwrap_or_default();
                file.synced.iter_mut().take(abandoned.end).skip(abandoned.start).for_each(|byte| *byte = 0);
            } else if file.bytes != file.synced {
                let start = file.abandoned.as_ref().map_or(file.synced_prefix_len(), |range| range.start);
                file.abandoned = Some(start..file.bytes.len());
            }
        })
    }
}
