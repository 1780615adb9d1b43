//! Self-signed certificates.

use std::sync::LazyLock;

use eddyline_tls::{Acceptor, AcceptorOptions, Connector, Identity, Roots};
use rcgen::{CertificateParams, KeyPair, PKCS_ED25519, SerialNumber};

pub(crate) static LOCALHOST: LazyLock<Keys> = LazyLock::new(|| Keys::new("localhost"));

pub(crate) struct Keys {
    pub(crate) certificate: String,
    pub(crate) key: String,
}

impl Keys {
    /// Ed25519 signatures all have one length, so every handshake has the same packets and a simulation replays.
    pub(crate) fn new(name: &str) -> Self {
        let key = KeyPair::generate_for(&PKCS_ED25519).unwrap();
        let mut params = CertificateParams::new([name.to_owned()]).unwrap();
        params.serial_number = Some(SerialNumber::from(1));
        Self { certificate: params.self_signed(&key).unwrap().pem(), key: key.serialize_pem() }
    }

    pub(crate) fn identity(&self) -> Identity {
        Identity::from_pem(&self.certificate, &self.key).unwrap()
    }

    pub(crate) fn roots(&self) -> Roots {
        Roots::from_pem(&self.certificate).unwrap()
    }

    pub(crate) fn acceptor(&self) -> Acceptor {
        Acceptor::with_options(self.identity(), AcceptorOptions::default()).unwrap()
    }

    pub(crate) fn connector(&self) -> Connector {
        Connector::trusting(self.roots())
    }
}
