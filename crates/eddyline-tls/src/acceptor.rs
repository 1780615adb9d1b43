//! A server's TLS settings.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use eddyline::net::{Protocol, per_loop};
use rustls::ServerConfig;

use crate::handshake::Role;
use crate::settings::Settings;
use crate::{CertificateStore, HANDSHAKE_TIMEOUT, Identity, Roots, Tls};

/// A server's TLS settings. Clones share their certificates and resumable sessions.
#[derive(Clone, Debug)]
pub struct Acceptor {
    settings: Arc<Settings>,
    /// In place of the configuration's own.
    alpn: Option<Arc<[Vec<u8>]>>,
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
    /// How often identities and clients' roots that came from files are read again; `None` leaves it to
    /// [`Acceptor::reload`]. 10 s by default.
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

impl Acceptor {
    /// Accepts TLS 1.2 and 1.3 as `identity`, resumes sessions, and picks up a renewed certificate from its files.
    pub fn new(identity: Identity) -> io::Result<Self> {
        Self::with_options(identity, AcceptorOptions::default())
    }

    /// Like [`new`](Self::new), with more identities or with client certificates.
    pub fn with_options(identity: Identity, mut options: AcceptorOptions) -> io::Result<Self> {
        let store = CertificateStore::new();
        store.set_default(Some(identity.clone()));
        options.other_identities.drain(..).rev().chain([identity]).for_each(|identity| store.insert(identity));
        let roots_have_file = matches!(
            &options.client_auth,
            ClientAuth::Optional(roots) | ClientAuth::Required(roots) if roots.has_file()
        );
        options.reload_period = options.reload_period.filter(|_| roots_have_file || store.has_files());
        Self::with_store(store, options)
    }

    /// Presents whatever `store` holds at each handshake. Keep a clone of the store to change that. It may start empty,
    /// and it gets any `other_identities` of the options.
    pub fn with_store(store: CertificateStore, options: AcceptorOptions) -> io::Result<Self> {
        options.other_identities.into_iter().rev().for_each(|identity| store.insert(identity));
        let settings = Settings::new(store, options.client_auth)?;
        if let Some(period) = options.reload_period {
            settings.reload_every(period)?;
        }
        Ok(Self { settings, alpn: None, handshake_timeout: HANDSHAKE_TIMEOUT })
    }

    /// Uses a configuration of your own, for revocation lists, other ciphers or another provider. Early data is turned
    /// off, and `max_fragment_size` applies to the handshake alone.
    ///
    /// Whatever the provider, outgoing records are encrypted by aws-lc-rs.
    pub fn from_rustls(config: ServerConfig) -> Self {
        Self { settings: Settings::fixed(config), alpn: None, handshake_timeout: HANDSHAKE_TIMEOUT }
    }

    /// The application protocols to choose from by ALPN, best first. A client that offers only others is refused.
    ///
    /// `http/1.1` implies `http/1.0`, as the last choice, since such a server speaks both.
    pub fn alpn(mut self, protocols: impl IntoIterator<Item = impl Into<Vec<u8>>>) -> Self {
        let mut protocols: Vec<Vec<u8>> = protocols.into_iter().map(Into::into).collect();
        if protocols.iter().any(|name| name == b"http/1.1") {
            protocols.push(b"http/1.0".into());
        }
        self.alpn = Some(protocols.into());
        self
    }

    /// The rustls configuration as it is now, for another transport such as QUIC. The copy follows changes to the
    /// certificates, but not to the clients' roots.
    pub fn to_rustls(&self) -> ServerConfig {
        let mut config = self.settings.config();
        if let Some(protocols) = &self.alpn {
            config.alpn_protocols = protocols.to_vec();
        }
        config
    }

    /// How long a handshake may take. 10 s by default.
    pub fn handshake_timeout(mut self, timeout: Duration) -> Self {
        self.handshake_timeout = timeout;
        self
    }

    /// What [`handshake_timeout`](Self::handshake_timeout) has set, for another transport.
    pub fn time_for_handshake(&self) -> Duration {
        self.handshake_timeout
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
        Tls::new(Role::Server(self.clone()), self.handshake_timeout)
    }

    /// Reads the files of the identities and of the clients' roots again now, with blocking calls. Open connections are
    /// not touched. Whatever cannot be read or used stays as it was, and the first such problem is returned.
    pub fn reload(&self) -> io::Result<()> {
        self.settings.reload()
    }
}
