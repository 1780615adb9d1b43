//! A client's TLS settings.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use rustls::client::WantsClientCert;
use rustls::pki_types::ServerName;
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, ConfigBuilder};

use crate::handshake::Role;
use crate::{HANDSHAKE_TIMEOUT, Identity, PROVIDER, Roots, Tls, verifier};

/// A client's TLS settings. It always verifies the server. Clones share their resumable sessions.
#[derive(Clone, Debug)]
pub struct Connector {
    config: Arc<ClientConfig>,
    handshake_timeout: Duration,
}

impl Connector {
    /// Trusts the [system's roots](Roots::system).
    pub fn new() -> io::Result<Self> {
        Roots::system().map(Self::trusting)
    }

    /// Trusts `roots` and no others.
    pub fn trusting(roots: Roots) -> Self {
        Self::from_rustls(builder(roots).with_no_client_auth())
    }

    /// Trusts `roots`, and presents `identity` to a server that asks for a certificate.
    pub fn with_identity(roots: Roots, identity: Identity) -> Self {
        Self::from_rustls(builder(roots).with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity.key))))
    }

    /// Uses a configuration of your own, for pinning, other ciphers or another provider. Early data is turned off, and
    /// `max_fragment_size` applies to the handshake alone.
    ///
    /// Whatever the provider, outgoing records are encrypted by aws-lc-rs.
    pub fn from_rustls(mut config: ClientConfig) -> Self {
        (config.enable_secret_extraction, config.enable_early_data) = (true, false);
        Self { config: Arc::new(config), handshake_timeout: HANDSHAKE_TIMEOUT }
    }

    /// The application protocols to offer by ALPN.
    pub fn alpn(mut self, protocols: impl IntoIterator<Item = impl Into<Vec<u8>>>) -> Self {
        Arc::make_mut(&mut self.config).alpn_protocols = protocols.into_iter().map(Into::into).collect();
        self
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

    /// The rustls configuration, for another transport such as QUIC.
    pub fn to_rustls(&self) -> Arc<ClientConfig> {
        self.config.clone()
    }

    /// The handler for one connection to `host`, the DNS name or IP address that the server's certificate must have.
    /// Start a pipeline with it, or put it under one with [`Pipeline::on`](eddyline::Pipeline::on).
    pub fn handler(&self, host: &str) -> io::Result<Tls> {
        let bare = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
        let name = ServerName::try_from(bare).map_err(|_| {
            io::Error::new(io::ErrorKind::InvalidInput, format!("{host:?} is not a DNS name or an IP address"))
        })?;
        Ok(Tls::new(Role::Client(self.config.clone(), name.to_owned()), self.handshake_timeout))
    }
}

fn builder(roots: Roots) -> ConfigBuilder<ClientConfig, WantsClientCert> {
    ClientConfig::builder_with_provider(PROVIDER.clone())
        .with_safe_default_protocol_versions()
        .expect("the provider has cipher suites for both versions")
        .dangerous()
        .with_custom_certificate_verifier(verifier::for_servers(roots))
}
