//! A server's TLS settings.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use eddyline::net::{Protocol, per_loop};
use rustls::ServerConfig;
use rustls::crypto::ring::Ticketer;
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;

use crate::certificates::Certificates;
use crate::handshake::Role;
use crate::{HANDSHAKE_TIMEOUT, Identity, PROVIDER, Roots, Tls};

/// A server's TLS settings. Clones share their certificates and resumable sessions.
#[derive(Clone, Debug)]
pub struct Acceptor {
    config: Arc<ServerConfig>,
    certificates: Option<Arc<Certificates>>,
    handshake_timeout: Duration,
}

/// What [`Acceptor::with_options`] takes. Change some and take the rest with `..AcceptorOptions::default()`.
#[derive(Clone, Debug)]
pub struct AcceptorOptions {
    /// More identities. A client gets the first whose certificate has the name that it asks for by SNI, and otherwise
    /// the main one.
    pub other_identities: Vec<Identity>,
    /// Whether clients present certificates. By default they do not.
    pub client_auth: ClientAuth,
    /// How often identities that came from files are read again; `None` leaves it to [`Acceptor::reload`].
    /// 10 s by default.
    pub reload_period: Option<Duration>,
}

impl Default for AcceptorOptions {
    fn default() -> Self {
        let reload_period = Some(Duration::from_secs(10));
        Self { other_identities: Vec::new(), client_auth: ClientAuth::None, reload_period }
    }
}

/// Whether clients present certificates, and who must have issued them.
#[derive(Clone, Debug)]
pub enum ClientAuth {
    /// They are not asked.
    None,
    /// A client may present none. One that it does present must be valid.
    Optional(Roots),
    /// A client must present a valid one.
    Required(Roots),
}

impl ClientAuth {
    fn into_verifier(self) -> io::Result<Arc<dyn ClientCertVerifier>> {
        let trusting = |roots: Roots| WebPkiClientVerifier::builder_with_provider(roots.0, PROVIDER.clone());
        match self {
            Self::None => Ok(WebPkiClientVerifier::no_client_auth()),
            Self::Optional(roots) => trusting(roots).allow_unauthenticated().build().map_err(io::Error::other),
            Self::Required(roots) => trusting(roots).build().map_err(io::Error::other),
        }
    }
}

impl Acceptor {
    /// Accepts TLS 1.2 and 1.3 as `identity`, resumes sessions, and picks up a renewed certificate from its files.
    pub fn new(identity: Identity) -> io::Result<Self> {
        Self::with_options(identity, AcceptorOptions::default())
    }

    /// Like [`new`](Self::new), with more identities or with client certificates.
    pub fn with_options(identity: Identity, options: AcceptorOptions) -> io::Result<Self> {
        let certificates = Certificates::new([identity].into_iter().chain(options.other_identities).collect());
        let mut config = ServerConfig::builder_with_provider(PROVIDER.clone())
            .with_safe_default_protocol_versions()
            .map_err(io::Error::other)?
            .with_client_cert_verifier(options.client_auth.into_verifier()?)
            .with_cert_resolver(certificates.clone());
        config.ticketer = Ticketer::new().map_err(io::Error::other)?;
        if let Some(period) = options.reload_period {
            certificates.reload_every(period)?;
        }
        Ok(Self { certificates: Some(certificates), ..Self::from_rustls(config) })
    }

    /// Uses a configuration of your own, for revocation lists, other ciphers or another provider. Early data is turned
    /// off, and `max_fragment_size` applies to the handshake alone.
    ///
    /// Whatever the provider, outgoing records are encrypted by ring.
    pub fn from_rustls(mut config: ServerConfig) -> Self {
        (config.enable_secret_extraction, config.max_early_data_size) = (true, 0);
        Self { config: Arc::new(config), certificates: None, handshake_timeout: HANDSHAKE_TIMEOUT }
    }

    /// The application protocols to choose from by ALPN, best first. A client that offers only others is refused.
    pub fn alpn(mut self, protocols: impl IntoIterator<Item = impl Into<Vec<u8>>>) -> Self {
        Arc::make_mut(&mut self.config).alpn_protocols = protocols.into_iter().map(Into::into).collect();
        self
    }

    /// How long a handshake may take. 10 s by default.
    pub fn handshake_timeout(mut self, timeout: Duration) -> Self {
        self.handshake_timeout = timeout;
        self
    }

    /// `protocol` over TLS.
    pub fn secure<P: Protocol>(&self, protocol: P) -> impl Protocol + use<P> {
        let (acceptor, protocol) = (self.clone(), Arc::new(protocol));
        per_loop(move || {
            let (acceptor, mut plain) = (acceptor.clone(), protocol.clone().on_loop());
            move || plain().on(acceptor.handler())
        })
    }

    /// The handler for one connection. For STARTTLS, give it to
    /// [`insert_first`](eddyline::channel::Control::insert_first).
    pub fn handler(&self) -> Tls {
        Tls::new(Role::Server(self.config.clone()), self.handshake_timeout)
    }

    /// Reads the identities' files again now, with blocking calls. Open connections are not touched. An identity whose
    /// files cannot be used stays as it was, and the first such problem is returned.
    pub fn reload(&self) -> io::Result<()> {
        self.certificates.as_ref().map_or(Ok(()), |certificates| certificates.reload())
    }
}
