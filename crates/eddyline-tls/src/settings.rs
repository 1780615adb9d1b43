//! What the clones of an acceptor share, and reading its files again.

use std::sync::{Arc, Mutex, PoisonError, RwLock};
use std::time::Duration;
use std::{io, thread};

use eddyline::sync::lock;
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs::Ticketer;
use rustls::server::WebPkiClientVerifier;

use crate::key_exchange::{GroupRecorder, SERVER_PROVIDER};
use crate::{CertificateStore, ClientAuth, verifier};

#[derive(Debug)]
pub(crate) struct Settings {
    config: RwLock<ServerConfig>,
    /// `None` for a configuration of the user's own. The lock keeps two reloads from overtaking each other.
    sources: Option<Mutex<Sources>>,
}

#[derive(Debug)]
struct Sources {
    store: CertificateStore,
    client_auth: ClientAuth,
}

impl Settings {
    pub(crate) fn new(store: CertificateStore, client_auth: ClientAuth) -> io::Result<Arc<Self>> {
        let config = configure(&store, &client_auth)?.into();
        Ok(Arc::new(Self { config, sources: Some(Sources { store, client_auth }.into()) }))
    }

    pub(crate) fn fixed(config: ServerConfig) -> Arc<Self> {
        Arc::new(Self { config: config.into(), sources: None })
    }

    pub(crate) fn config(&self) -> ServerConfig {
        self.config.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(crate) fn reload(&self) -> io::Result<()> {
        let Some(sources) = &self.sources else { return Ok(()) };
        let mut sources = lock(sources);
        sources.store.reload().and(self.reload_client_roots(&mut sources))
    }

    /// Reloads on a thread of its own, for as long as the settings are in use. Reading the files, rather than
    /// watching them, also sees the swapped links with which certbot and Kubernetes renew them.
    pub(crate) fn reload_every(self: &Arc<Self>, period: Duration) -> io::Result<()> {
        let (settings, mut last_problem) = (Arc::downgrade(self), None);
        let reload = move || {
            loop {
                thread::sleep(period);
                let Some(settings) = settings.upgrade() else { return };
                let problem = settings.reload().err().map(|error| error.to_string());
                if let Some(error) = problem.as_ref().filter(|_| problem != last_problem) {
                    tracing::warn!(%error, "a TLS certificate was not reloaded; the former one stays in use");
                }
                last_problem = problem;
            }
        };
        thread::Builder::new().name("eddyline-certs".to_owned()).spawn(reload).map(drop)
    }

    /// A resumed session is not verified again. So new roots get a whole new configuration, whose ticket keys and
    /// session cache know nothing of the clients that the old roots let in.
    fn reload_client_roots(&self, sources: &mut Sources) -> io::Result<()> {
        let mut client_auth = sources.client_auth.clone();
        if let ClientAuth::Optional(roots) | ClientAuth::Required(roots) = &mut client_auth
            && let Some(renewed) = roots.renewed()?
        {
            *roots = renewed;
            let config = configure(&sources.store, &client_auth)?;
            *self.config.write().unwrap_or_else(PoisonError::into_inner) = config;
            sources.client_auth = client_auth;
        }
        Ok(())
    }
}

fn configure(store: &CertificateStore, client_auth: &ClientAuth) -> io::Result<ServerConfig> {
    let verifier = match client_auth {
        ClientAuth::None => WebPkiClientVerifier::no_client_auth(),
        ClientAuth::Optional(roots) => verifier::for_clients(roots.clone(), false)?,
        ClientAuth::Required(roots) => verifier::for_clients(roots.clone(), true)?,
    };
    let mut config = ServerConfig::builder_with_provider(SERVER_PROVIDER.clone())
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?
        .with_client_cert_verifier(verifier)
        .with_cert_resolver(Arc::new(GroupRecorder(store.clone())));
    config.ticketer = Ticketer::new().map_err(io::Error::other)?;
    Ok(config)
}
