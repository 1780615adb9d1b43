//! Watching a file or a directory for changes.

use std::collections::VecDeque;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use eddyline_driver::sys::notify::ChangeKind;
use eddyline_driver::sys::notify::{Notice, Notifier};

use super::resolution::{Resolution, Target};
use super::{Boxed, Request, at_path};
use crate::task::{self, JoinHandle};
use crate::watch::Watch;

/// Starts watching a directory's entries, though not those of its subdirectories, or one file. Needs Linux.
///
/// The watch follows the path, not the file that it now leads to. A file need not exist yet, and is still watched after
/// an editor has replaced it. If a directory or a symbolic link on the way is replaced, so that the path leads to
/// another file, that is reported as [`ChangeKind::Created`] and the new file is watched.
///
/// # Errors
///
/// If the directory that holds `path` does not exist, or cannot be watched.
pub fn watch(path: impl AsRef<Path>) -> Request<Watcher> {
    let path = path.as_ref().to_owned();
    let opening = at_path("watch", &path, |path| {
        let (notifier, absolute) = (Arc::new(Notifier::new()?), std::path::absolute(path)?);
        absolute.parent().map(Path::read_dir).filter(|_| !absolute.is_dir()).transpose()?;
        Ok((Resolution::of(&absolute, &notifier)?, notifier, absolute))
    });
    Request::reading(async {
        let (resolution, notifier, absolute) = opening.await?;
        let (readiness, reported) = (Watch::new(notifier.clone())?, resolution.target);
        let notices = VecDeque::new();
        Ok(Watcher { notifier, readiness, path, absolute, resolution, reported, notices, resolving: None })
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
pub struct Watcher {
    notifier: Arc<Notifier>,
    readiness: Watch<Arc<Notifier>>,
    path: PathBuf,
    absolute: PathBuf,
    resolution: Resolution,
    /// What the path leads to, as far as the caller has been told.
    reported: Option<Target>,
    notices: VecDeque<Notice>,
    /// It is kept here so that dropping the future of `next` loses nothing.
    resolving: Option<Resolving>,
}

crate::opaque_debug!(Watcher);

/// A change that is reported only once the path has been followed again, so that the watches are in place by the time
/// that the caller reads the file.
struct Resolving {
    resolution: Boxed<Resolution>,
    /// `None` if the change was on the way to the target, and may have left that the same.
    kind: Option<ChangeKind>,
}

impl Watcher {
    /// Waits for the next change.
    pub async fn next(&mut self) -> io::Result<Change> {
        loop {
            let change = if let Some(Resolving { resolution, kind }) = &mut self.resolving {
                let (resolution, kind) = (resolution.await, *kind);
                self.resolving = None;
                self.adopt(resolution?, kind)
            } else if let Some(notice) = self.notices.pop_front() {
                self.interpret(notice)
            } else {
                self.notices = self.readiness.read_with(|notifier| notifier.read()).await?.into();
                None
            };
            if let Some(change) = change {
                return Ok(change);
            }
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

    /// Gives the change that a notice means, or starts to follow the path again.
    fn interpret(&mut self, Notice { directory, name, kind }: Notice) -> Option<Change> {
        let entries = self.resolution.target.and_then(|target| target.entries);
        let Some(name) = name else {
            match kind {
                ChangeKind::Overflow => self.resolve(Some(kind)),
                // The directory's parent reports this too, unless it could not be watched.
                ChangeKind::Removed if entries == Some(directory) => self.resolve(None),
                _ => {}
            }
            return None;
        };
        let is_last = self.resolution.step(directory, &name).map(|step| step.is_last);
        match (is_last, kind) {
            (Some(true), ChangeKind::Modified) if entries.is_none() => {
                return Some(Change { path: self.path.clone(), kind });
            }
            (None, _) | (_, ChangeKind::Modified) => {}
            (Some(is_last), _) => self.resolve((is_last && entries.is_none()).then_some(kind)),
        }
        (entries == Some(directory)).then(|| Change { path: self.path.join(name), kind })
    }

    fn resolve(&mut self, kind: Option<ChangeKind>) {
        let (notifier, absolute) = (self.notifier.clone(), self.absolute.clone());
        let resolution = at_path("watch", &self.path, move |_| Resolution::of(&absolute, &notifier));
        self.resolving = Some(Resolving { resolution, kind });
    }

    fn adopt(&mut self, resolution: Resolution, kind: Option<ChangeKind>) -> Option<Change> {
        self.resolution.release(&resolution, &self.notifier);
        self.resolution = resolution;
        let target = self.resolution.target;
        let kind = match kind {
            // The old target is gone, but the path already leads to a new one.
            Some(ChangeKind::Removed) if target.is_some() && target != self.reported => ChangeKind::Created,
            Some(kind) => kind,
            None if target == self.reported => return None,
            None if target.is_some() => ChangeKind::Created,
            None => ChangeKind::Removed,
        };
        self.reported = target.filter(|_| kind != ChangeKind::Removed);
        Some(Change { path: self.path.clone(), kind })
    }
}
