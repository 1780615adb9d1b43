//! A server's certificates, chosen by SNI and changed while it runs.

use std::collections::HashMap;
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::{io, mem};

use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;

use crate::Identity;

/// The identities that a server presents, by host name. Clones share them, and any thread may change them at any time.
/// A change applies from the next handshake on.
///
/// A client gets the identity for the name that it asks for by SNI, or else the one for the wildcard that covers that
/// name, or else the default. With none of those, its handshake fails. Letter case does not matter.
///
/// Give the store to [`Acceptor::with_store`](crate::Acceptor::with_store). It is also a rustls
/// [resolver](ResolvesServerCert), for a configuration of your own.
#[derive(Clone, Debug, Default)]
pub struct CertificateStore(Arc<RwLock<Index>>);

#[derive(Clone, Debug, Default)]
struct Index {
    default: Option<Identity>,
    /// At most one entry for each key algorithm, the latest first.
    by_name: HashMap<String, Vec<Entry>>,
}

#[derive(Clone, Debug)]
struct Entry {
    identity: Identity,
    /// The name came from the certificate, so it goes if a renewed one lacks it.
    follows_certificate: bool,
}

impl CertificateStore {
    /// An empty store.
    pub fn new() -> Self {
        Self::default()
    }

    /// Presents `identity` for the [names](Identity::names) in its certificate.
    ///
    /// It replaces an identity with the same kind of key for those names. One with another kind stays, so that a name
    /// can have both ECDSA and RSA; a client then gets the latest that it can verify.
    pub fn insert(&self, identity: Identity) {
        let mut index = self.write();
        for name in identity.names() {
            index.insert(name, Entry { identity: identity.clone(), follows_certificate: true });
        }
    }

    /// Like [`insert`](Self::insert), for one `name` whatever the certificate says. It may be a wildcard, `*.example.org`.
    pub fn insert_for(&self, name: &str, identity: Identity) {
        self.write().insert(name, Entry { identity, follows_certificate: false });
    }

    /// Removes the identities for exactly this name or wildcard. Returns whether there were any.
    pub fn remove(&self, name: &str) -> bool {
        self.write().by_name.remove(&normal(name)).is_some()
    }

    /// Sets the identity for clients that ask for an unknown name, or for none.
    pub fn set_default(&self, identity: Option<Identity>) {
        self.write().default = identity;
    }

    /// Takes a copy of all that `other` holds in place of its own, in one step, as for a new configuration.
    pub fn replace_with(&self, other: &Self) {
        let copy = other.read().clone();
        // The old identities are dropped after the lock has been released.
        let _old = mem::replace(&mut *self.write(), copy);
    }

    /// The latest identity for `name` or for the wildcard that covers it. The default does not count.
    pub fn get(&self, name: &str) -> Option<Identity> {
        self.read().entries(&normal(name)).first().map(|entry| entry.identity.clone())
    }

    /// Reads the files of each identity that came from files again, with blocking calls.
    ///
    /// # Errors
    /// The first problem. An identity whose files cannot be used stays as it was, and holds up no other.
    pub fn reload(&self) -> io::Result<()> {
        let distinct: HashMap<_, _> =
            self.read().identities().map(|identity| (Arc::as_ptr(&identity.key), identity.clone())).collect();
        let mut outcome = Ok(());
        for old in distinct.values() {
            match old.renewed() {
                Ok(Some(new)) => self.write().renew(old, &new),
                Ok(None) => {}
                Err(error) => outcome = outcome.and(Err(error)),
            }
        }
        outcome
    }

    pub(crate) fn has_files(&self) -> bool {
        self.read().identities().any(Identity::has_files)
    }

    fn read(&self) -> RwLockReadGuard<'_, Index> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self) -> RwLockWriteGuard<'_, Index> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }
}

impl ResolvesServerCert for CertificateStore {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let index = self.read();
        let entries = hello.server_name().map_or(&[][..], |name| index.entries(name.trim_end_matches('.')));
        let mut named = entries.iter().map(|entry| &entry.identity);
        let usable = named.find(|identity| identity.key.key.choose_scheme(hello.signature_schemes()).is_some());
        usable.or(index.default.as_ref()).map(|identity| identity.key.clone())
    }
}

impl Index {
    fn insert(&mut self, name: &str, entry: Entry) {
        let entries = self.by_name.entry(normal(name)).or_default();
        entries.retain(|other| other.identity.key.key.algorithm() != entry.identity.key.key.algorithm());
        entries.insert(0, entry);
    }

    /// The entries for the name itself, or else for the wildcard that covers it.
    fn entries(&self, name: &str) -> &[Entry] {
        let wildcard = || self.by_name.get(&format!("*.{}", name.split_once('.')?.1));
        self.by_name.get(name).or_else(wildcard).map_or(&[], Vec::as_slice)
    }

    fn identities(&self) -> impl Iterator<Item = &Identity> {
        self.by_name.values().flatten().map(|entry| &entry.identity).chain(&self.default)
    }

    /// Puts `new` wherever `old` still is. The files were read without the lock, so it may be nowhere by now.
    fn renew(&mut self, old: &Identity, new: &Identity) {
        let is_old = |identity: &Identity| Arc::ptr_eq(&identity.key, &old.key);
        if self.default.as_ref().is_some_and(is_old) {
            self.default = Some(new.clone());
        }
        let mut follows_certificate = false;
        self.by_name.retain(|name, entries| {
            entries.retain_mut(|entry| {
                if !is_old(&entry.identity) {
                    return true;
                }
                entry.identity = new.clone();
                follows_certificate |= entry.follows_certificate;
                !entry.follows_certificate || new.names().contains(name)
            });
            !entries.is_empty()
        });
        for name in new.names().iter().filter(|name| follows_certificate && !old.names().contains(name)) {
            self.insert(name, Entry { identity: new.clone(), follows_certificate });
        }
    }
}

fn normal(name: &str) -> String {
    name.trim_end_matches('.').to_ascii_lowercase()
}
