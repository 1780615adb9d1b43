//! Watching a file or a directory for changes.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

pub use eddyline_driver::sys::notify::ChangeKind;
use eddyline_driver::sys::notify::{Notice, Notifier};

use super::{Request, at_path};
use crate::task::{self, JoinHandle};
use crate::watch::Watch;

/// Starts watching a directory's entries, though not those of its subdirectories, or one file. Needs Linux.
///
/// A file is watched by its name, so it need not exist yet, and is still watched after an editor has replaced it.
/// For a symbolic link, the file that it now leads to is watched as well.
pub fn watch(path: impl AsRef<Path>) -> Request<Watcher> {
    let path = path.as_ref().to_owned();
    let opening = at_path("watch", &path, |path| {
        let notifier = Notifier::new()?;
        let targets = if path.is_dir() {
            vec![Target { directory: notifier.add(path)?, name: None }]
        } else {
            let names = [std::path::absolute(path)?].into_iter().chain(path.canonicalize());
            names.map(|name| Target::file(&notifier, &name)).collect::<io::Result<_>>()?
        };
        Ok((notifier, targets))
    });
    Request::reading(async {
        let (notifier, targets) = opening.await?;
        Ok(Watcher { notifier: Watch::new(notifier)?, path, targets, changes: VecDeque::new() })
    })
}

/// One change. A single save often makes several.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    /// The watched path, or an entry under it.
    pub path: PathBuf,
    /// What happened.
    pub kind: ChangeKind,
}

/// Reports the changes since [`watch`] finished.
#[derive(Debug)]
pub struct Watcher {
    notifier: Watch<Notifier>,
    path: PathBuf,
    targets: Vec<Target>,
    changes: VecDeque<Change>,
}

#[derive(Debug)]
struct Target {
    directory: i32,
    /// The one entry of interest, or `None` for all.
    name: Option<OsString>,
}

impl Target {
    fn file(notifier: &Notifier, path: &Path) -> io::Result<Self> {
        let (directory, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::NotFound)?;
        Ok(Self { directory: notifier.add(directory)?, name: Some(name.into()) })
    }
}

impl Watcher {
    /// Waits for the next change.
    pub async fn next(&mut self) -> io::Result<Change> {
        loop {
            if let Some(change) = self.changes.pop_front() {
                return Ok(change);
            }
            let notices = self.notifier.read_with(Notifier::read).await?;
            self.changes = notices.iter().filter_map(|notice| self.change_for(notice)).collect();
        }
    }

    /// Calls `callback` with each change, until the returned task is aborted.
    pub fn on_change(mut self, mut callback: impl FnMut(Change) + 'static) -> JoinHandle<io::Result<()>> {
        task::spawn(async move {
            loop {
                callback(self.next().await?);
            }
        })
    }

    fn change_for(&self, notice: &Notice) -> Option<Change> {
        let mut targets = self.targets.iter().filter(|target| target.directory == notice.directory);
        let path = match &notice.name {
            None if notice.kind == ChangeKind::Modified => None,
            None => Some(self.path.clone()),
            Some(name) => targets.find_map(|target| match &target.name {
                None => Some(self.path.join(name)),
                Some(wanted) => (wanted == name).then(|| self.path.clone()),
            }),
        };
        Some(Change { path: path?, kind: notice.kind })
    }
}
