//! What the parts of a table share while it is being compiled.

use std::any::{Any, TypeId};
use std::collections::{BTreeSet, HashMap};
use std::fmt::Debug;
use std::path::{Path, PathBuf};

use crate::config::{Config, Result, Tls};

pub(super) struct Compiler<'c> {
    pub(super) config: &'c Config,
    /// The server's own files, each as the place where it really is and the path by which it was named.
    secrets: BTreeSet<(PathBuf, PathBuf)>,
    previous: Option<&'c Kept>,
    kept: Kept,
}

/// The values that the next table may take over, by their type and a description of their settings.
#[derive(Default)]
pub(super) struct Kept(HashMap<(TypeId, String), Box<dyn Any + Send + Sync>>);

impl Kept {
    /// Every value of type `T`.
    pub(super) fn all<T: 'static>(&self) -> impl Iterator<Item = &T> {
        self.0.values().filter_map(|value| value.downcast_ref())
    }
}

impl<'c> Compiler<'c> {
    pub(super) fn new(config: &'c Config, previous: Option<&'c Kept>) -> Self {
        let secrets = own_files(config).into_iter().flat_map(|path| {
            // A link is a secret where it stands and where it leads, and a log may not exist yet.
            let beside = path.with_file_name(".").canonicalize().ok().zip(path.file_name());
            let places = [path.canonicalize().ok(), beside.map(|(folder, name)| folder.join(name))];
            places.into_iter().flatten().map(move |place| (place, path.clone()))
        });
        Self { config, secrets: secrets.collect(), previous, kept: Kept::default() }
    }

    /// The value that this table or the previous one has for the same `settings`, or else a new one.
    pub(super) fn keep<T>(&mut self, settings: impl Debug, make: impl FnOnce() -> Result<T>) -> Result<T>
    where
        T: Clone + Send + Sync + 'static,
    {
        let key = (TypeId::of::<T>(), format!("{settings:?}"));
        let known = [Some(&self.kept), self.previous].into_iter().find_map(|kept| kept?.0.get(&key)?.downcast_ref());
        let value: T = known.cloned().map_or_else(make, Ok)?;
        self.kept.0.insert(key, Box::new(value.clone()));
        Ok(value)
    }

    /// The server's own files that lie below `folder`, and that it must therefore not serve.
    pub(super) fn secrets_below(&self, folder: &Path) -> Result<BTreeSet<PathBuf>> {
        let folder = folder.canonicalize()?;
        let from_there = self.secrets.range((folder.clone(), PathBuf::new())..);
        Ok(from_there.take_while(|(place, _)| place.starts_with(&folder)).map(|(_, path)| path.clone()).collect())
    }

    pub(super) fn finish(self) -> Kept {
        self.kept
    }
}

/// The site file, the access log, private keys, password files and the storage of ACME.
fn own_files(config: &Config) -> BTreeSet<PathBuf> {
    let mut named: Vec<&Path> = config.access_log.iter().map(|log| &*log.path).collect();
    for site in config.site.iter() {
        if let Some(Tls::Files(files)) = &site.tls {
            named.push(&files.key);
        }
        named.extend(site.route.iter().filter_map(|route| route.back_end_tls.as_ref()?.key.as_deref()));
        named.extend(site.route.iter().filter_map(|route| Some(&*route.basic_auth.as_ref()?.0.as_ref()?.file)));
    }
    // The keys are still there after the last site has stopped using them.
    named.extend(config.source.is_some().then_some(&*config.acme.storage));
    let site_file = config.source.as_ref().map(|source| source.path.clone());
    named.into_iter().map(|path| config.resolve(path)).chain(site_file).collect()
}
