//! A certificate authority, and the far end of a connection.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::{Arc, LazyLock};

use eddyline::Pipeline;
use eddyline::testing::TestChannel;
use eddyline_tls::{Acceptor, Connector, Identity, Roots, Session, TlsError};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ClientConnection, RootCertStore, ServerConfig, StreamOwned, SupportedCipherSuite};

use super::{IS_DEFAULT_PROVIDER, provider};
use crate::support::{Running, echo};

pub(crate) static AUTHORITY: LazyLock<Authority> = LazyLock::new(|| Authority::new("trusted"));

pub(crate) struct Authority(pub(crate) CertifiedIssuer<'static, KeyPair>);

pub(crate) struct Issued {
    pub(crate) chain: String,
    pub(crate) key: String,
}

impl Authority {
    pub(crate) fn new(name: &str) -> Self {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    pub(crate) fn issue(&self, name: &str) -> Issued {
        let key = KeyPair::generate().unwrap();
        let certificate = CertificateParams::new([name.to_owned()]).unwrap().signed_by(&key, &self.0).unwrap();
        Issued { chain: certificate.pem() + &self.0.pem(), key: key.serialize_pem() }
    }

    pub(crate) fn pem(&self) -> String {
        self.0.pem()
    }

    pub(crate) fn roots(&self) -> Roots {
        Roots::from_pem(self.pem()).unwrap()
    }
}

impl Issued {
    pub(crate) fn identity(&self) -> Identity {
        Identity::from_pem(&self.chain, &self.key).unwrap()
    }

    pub(crate) fn certificates(&self) -> Vec<CertificateDer<'static>> {
        CertificateDer::pem_slice_iter(self.chain.as_bytes()).map(Result::unwrap).collect()
    }
}

pub(crate) fn acceptor() -> Acceptor {
    if IS_DEFAULT_PROVIDER {
        Acceptor::new(AUTHORITY.issue("localhost").identity()).unwrap()
    } else {
        Acceptor::from_rustls(server_config(&suites()))
    }
}

pub(crate) fn connector() -> Connector {
    if IS_DEFAULT_PROVIDER {
        Connector::trusting(AUTHORITY.roots())
    } else {
        Connector::from_rustls(client_config(&suites()))
    }
}

/// Every suite of both versions that works with the authority's ECDSA keys.
pub(crate) fn suites() -> Vec<SupportedCipherSuite> {
    let fits = |suite: &&SupportedCipherSuite| suite.usable_for_signature_algorithm(rustls::SignatureAlgorithm::ECDSA);
    provider::ALL_CIPHER_SUITES.iter().filter(fits).copied().collect()
}

fn provider(suites: &[SupportedCipherSuite]) -> Arc<CryptoProvider> {
    Arc::new(CryptoProvider { cipher_suites: suites.to_vec(), ..provider::default_provider() })
}

pub(crate) fn client_config(suites: &[SupportedCipherSuite]) -> ClientConfig {
    let mut roots = RootCertStore::empty();
    roots.add(AUTHORITY.0.der().clone()).unwrap();
    let versions: Vec<_> = suites.iter().map(|suite| suite.version()).collect();
    let builder = ClientConfig::builder_with_provider(provider(suites)).with_protocol_versions(&versions).unwrap();
    builder.with_root_certificates(roots).with_no_client_auth()
}

pub(crate) fn server_config(suites: &[SupportedCipherSuite]) -> ServerConfig {
    let issued = AUTHORITY.issue("localhost");
    let key = PrivateKeyDer::from_pem_slice(issued.key.as_bytes()).unwrap();
    let builder = ServerConfig::builder_with_provider(provider(suites)).with_safe_default_protocol_versions().unwrap();
    builder.with_no_client_auth().with_single_cert(issued.certificates(), key).unwrap()
}

pub(crate) fn client(config: impl Into<Arc<ClientConfig>>, name: &'static str) -> ClientConnection {
    let mut client = ClientConnection::new(config.into(), name.try_into().unwrap()).unwrap();
    client.set_buffer_limit(None);
    client
}

pub(crate) fn connect(server: &Running) -> StreamOwned<ClientConnection, TcpStream> {
    StreamOwned::new(client(client_config(&suites()), "localhost"), server.connect())
}

/// A rustls client joined to a channel in memory.
pub(crate) struct Pair {
    pub(crate) client: ClientConnection,
    pub(crate) channel: TestChannel,
    pub(crate) received: Vec<u8>,
    pub(crate) saw_close_notify: bool,
}

impl Pair {
    /// Shakes hands with `plain` behind the usual acceptor.
    pub(crate) fn new(plain: Pipeline) -> Self {
        Self::with(client(client_config(&suites()), "localhost"), plain.on(acceptor().handler())).unwrap()
    }

    pub(crate) fn with(client: ClientConnection, pipeline: Pipeline) -> Result<Self, rustls::Error> {
        let mut pair = Self::unconnected(client, pipeline);
        pair.exchange().map(|()| pair)
    }

    pub(crate) fn unconnected(client: ClientConnection, pipeline: Pipeline) -> Self {
        Self { client, channel: TestChannel::new(pipeline), received: Vec::new(), saw_close_notify: false }
    }

    /// The records that carry `data`, behind any others that the client had to send.
    pub(crate) fn seal(&mut self, data: impl AsRef<[u8]>) -> Vec<u8> {
        self.client.writer().write_all(data.as_ref()).unwrap();
        let mut records = Vec::new();
        while self.client.wants_write() {
            self.client.write_tls(&mut records).unwrap();
        }
        records
    }

    /// Moves records both ways until neither side has more.
    pub(crate) fn exchange(&mut self) -> Result<(), rustls::Error> {
        loop {
            let records = self.seal("");
            if !records.is_empty() {
                self.channel.receive(&records);
            }
            if !self.read_output()? && records.is_empty() {
                return Ok(());
            }
        }
    }

    /// Returns whether the channel had sent anything.
    pub(crate) fn read_output(&mut self) -> Result<bool, rustls::Error> {
        let output = self.channel.take_output();
        let mut rest = output.as_slice();
        while !rest.is_empty() {
            assert!(self.client.read_tls(&mut rest).unwrap() > 0, "bytes follow the close_notify");
            self.client.process_new_packets()?;
            self.saw_close_notify = self.client.reader().read_to_end(&mut self.received).is_ok();
        }
        Ok(!output.is_empty())
    }

    pub(crate) fn ask(&mut self, data: impl AsRef<[u8]>) -> Vec<u8> {
        self.client.writer().write_all(data.as_ref()).unwrap();
        self.exchange().unwrap();
        std::mem::take(&mut self.received)
    }
}

/// Moves bytes between two channels until neither has more.
pub(crate) fn join(one: &TestChannel, other: &TestChannel) {
    let pass = |from: &TestChannel, to: &TestChannel| {
        let bytes = from.take_output();
        (!bytes.is_empty() && !to.control().is_closed()).then(|| to.receive(bytes)).is_some()
    };
    while pass(one, other) | pass(other, one) {}
}

/// The client's channel and the server's, after their handshake.
pub(crate) fn shake_hands(connector: &Connector, host: &str, acceptor: &Acceptor) -> (TestChannel, TestChannel) {
    let client = TestChannel::new(echo().on(connector.handler(host).unwrap()));
    let server = TestChannel::new(echo().on(acceptor.handler()));
    join(&client, &server);
    (client, server)
}

pub(crate) fn served_chain(acceptor: &Acceptor, host: &str) -> Vec<CertificateDer<'static>> {
    Session::of(shake_hands(&connector(), host, acceptor).0.control()).unwrap().peer_certificates().to_vec()
}

pub(crate) fn tls_error(channel: &TestChannel) -> Option<TlsError> {
    TlsError::of(&channel.control().error()?).cloned()
}
