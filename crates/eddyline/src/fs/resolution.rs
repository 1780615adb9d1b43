//! Following a path name by name, and watching every directory entry that it depends on.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};

use eddyline_driver::sys::disk;
use eddyline_driver::sys::notify::{Notifier, Scope};

/// The kernel's limit on the symbolic links in one path.
const MAX_LINKS: usize = 40;

/// Where a path led at one moment.
#[derive(Debug, Default)]
pub(super) struct Resolution {
    steps: Vec<Step>,
    /// `None` if the path led to nothing.
    pub(super) target: Option<Target>,
}

/// One name that was looked up.
#[derive(Debug)]
pub(super) struct Step {
    /// The notifier's number for the directory.
    directory: i32,
    name: OsString,
    /// Whether the name stands for the target: it is the target's own, or that of a link to it.
    pub(super) is_last: bool,
}

/// Tells one file or directory from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Target {
    /// The notifier's number for the target's entries, if it is a directory.
    pub(super) entries: Option<i32>,
    /// The notifier's number for its directory, if it is a file. An inode's number alone can be reused at once.
    parent: Option<i32>,
    inode: u64,
}

impl Resolution {
    /// Follows an absolute path as far as it goes. Each directory is watched before its entry is read, so any later
    /// change makes a notice.
    pub(super) fn of(path: &Path, notifier: &Notifier) -> io::Result<Self> {
        let (mut steps, mut links) = (Vec::new(), 0);
        let (mut reached, mut rest) = (PathBuf::new(), path.to_owned());
        loop {
            let mut components = rest.components();
            let Some(component) = components.next() else { break };
            let mut after = components.as_path().to_owned();
            match component {
                Component::Prefix(_) | Component::RootDir => reached.push(component),
                Component::CurDir => {}
                Component::ParentDir => _ = reached.pop(),
                Component::Normal(name) => {
                    let is_last = components.next().is_none();
                    match notifier.add(&reached, if is_last { Scope::Contents } else { Scope::Names }) {
                        Ok(directory) => steps.push(Step { directory, name: name.to_owned(), is_last }),
                        // A directory may allow lookups but not watches. Only a file's own directory is essential.
                        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                            if is_last && !reached.join(name).is_dir() {
                                return Err(error);
                            }
                        }
                        Err(error) if is_absent(&error) => return Ok(Self { steps, target: None }),
                        Err(error) => return Err(error),
                    }
                    match reached.join(name).read_link() {
                        Ok(_) if links == MAX_LINKS => return Ok(Self { steps, target: None }),
                        Ok(link) => (after, links) = (link.join(after), links + 1),
                        Err(_) => reached.push(name),
                    }
                }
            }
            rest = after;
        }
        let target = Target::at(&reached, notifier)?;
        Ok(Self { steps, target })
    }

    /// The lookup that a change to this entry would affect.
    pub(super) fn step(&self, directory: i32, name: &OsStr) -> Option<&Step> {
        self.steps.iter().rfind(|step| step.directory == directory && step.name == name)
    }

    /// Stops watching the directories that only `self` needs.
    pub(super) fn release(&self, successor: &Self, notifier: &Notifier) {
        self.directories().difference(&successor.directories()).for_each(|&directory| notifier.remove(directory));
    }

    fn directories(&self) -> HashSet<i32> {
        self.steps.iter().map(|step| step.directory).chain(self.target.and_then(|target| target.entries)).collect()
    }
}

impl Target {
    fn at(path: &Path, notifier: &Notifier) -> io::Result<Option<Self>> {
        let watch = || {
            let metadata = path.metadata()?;
            let (entries, parent) = match path.parent().filter(|_| !metadata.is_dir()) {
                Some(parent) => (None, Some(notifier.add(parent, Scope::Contents)?)),
                None => (Some(notifier.add(path, Scope::Contents)?), None),
            };
            Ok(Self { entries, parent, inode: disk::inode(&metadata) })
        };
        match watch() {
            Err(error) if is_absent(&error) => Ok(None),
            target => target.map(Some),
        }
    }
}

fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}
