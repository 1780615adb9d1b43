//! A server's certificates: choosing one by SNI, and reading their files again.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;
use std::{io, thread};

use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;

use crate::Identity;

thread_local! {
    /// rustls's unbuffered connections show the SNI name to the resolver alone, which leaves it here for its caller.
    static REQUESTED_NAME: Cell<Option<Box<str>>> = const { Cell::new(None) };
}

/// The name in the hello that this thread has just read, if any.
pub(crate) fn take_requested_name() -> Option<Box<str>> {
    REQUESTED_NAME.take()
}

#[derive(Debug)]
pub(crate) struct Certificates(RwLock<Arc<Index>>);

#[derive(Debug)]
struct Index {
    /// At least one. The first is the default.
    identities: Vec<Identity>,
    by_name: HashMap<String, Vec<Arc<CertifiedKey>>>,
}

impl Index {
    fn new(identities: Vec<Identity>) -> Arc<Self> {
        let mut by_name = HashMap::<_, Vec<_>>::new();
        for identity in &identities {
            for name in &identity.names {
                by_name.entry(name.clone()).or_default().push(identity.key.clone());
            }
        }
        Arc::new(Self { identities, by_name })
    }

    /// The keys for the name itself, or else for the wildcard that covers it.
    fn keys_for(&self, name: &str) -> Option<&Vec<Arc<CertifiedKey>>> {
        let name = name.trim_end_matches('.');
        self.by_name.get(name).or_else(|| self.by_name.get(&format!("*.{}", name.split_once('.')?.1)))
    }
}

impl Certificates {
    pub(crate) fn new(identities: Vec<Identity>) -> Arc<Self> {
        Arc::new(Self(RwLock::new(Index::new(identities))))
    }

    /// Reads every identity's files again. One that cannot be used stays as it was, and holds up no other.
    pub(crate) fn reload(&self) -> io::Result<()> {
        let (mut identities, mut outcome, mut has_changed) = (self.current().identities.clone(), Ok(()), false);
        for identity in &mut identities {
            let Some((chain, key)) = &identity.files else { continue };
            match Identity::from_files(chain, key) {
                Ok(renewed) if renewed.key.cert == identity.key.cert => {}
                Ok(renewed) => {
                    tracing::info!(file = %chain.display(), "reloaded a TLS certificate");
                    (*identity, has_changed) = (renewed, true);
                }
                Err(error) => outcome = outcome.and(Err(error)),
            }
        }
        if has_changed {
            *self.0.write().unwrap_or_else(PoisonError::into_inner) = Index::new(identities);
        }
        outcome
    }

    /// Reloads on a thread of its own, for as long as the certificates are in use. Reading the files, rather than
    /// watching them, also sees the swapped links with which certbot and Kubernetes renew them.
    pub(crate) fn reload_every(self: &Arc<Self>, period: Duration) -> io::Result<()> {
        if self.current().identities.iter().all(|identity| identity.files.is_none()) {
            return Ok(());
        }
        let (certificates, mut last_problem) = (Arc::downgrade(self), None);
        let reload = move || {
            loop {
                thread::sleep(period);
                let Some(certificates) = certificates.upgrade() else { return };
                let problem = certificates.reload().err().map(|error| error.to_string());
                if let Some(error) = problem.as_ref().filter(|_| problem != last_problem) {
                    tracing::warn!(%error, "a TLS certificate was not reloaded; the former one stays in use");
                }
                last_problem = problem;
            }
        };
        thread::Builder::new().name("eddyline-certs".to_owned()).spawn(reload).map(drop)
    }

    fn current(&self) -> Arc<Index> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

impl ResolvesServerCert for Certificates {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        REQUESTED_NAME.set(hello.server_name().map(Box::from));
        let index = self.current();
        let named = hello.server_name().and_then(|name| index.keys_for(name));
        let usable = named.into_iter().flatten().find(|key| key.key.choose_scheme(hello.signature_schemes()).is_some());
        Some(usable.unwrap_or(&index.identities[0].key).clone())
    }
}
