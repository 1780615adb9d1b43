//! What a handshake settled.

use std::rc::Rc;

use eddyline::channel::Control;
use eddyline_tls::rustls::pki_types::CertificateDer;
use quinn_proto::crypto::{self, rustls::HandshakeData};

/// What the two sides of a QUIC connection agreed on.
#[derive(Clone, Debug)]
pub struct Session {
    alpn: Option<Box<[u8]>>,
    server_name: Option<Box<str>>,
    peer_certificates: Box<[CertificateDer<'static>]>,
}

impl Session {
    /// The session of a connection's channel, or of one of its streams'.
    pub fn of(channel: &Control) -> Option<Rc<Self>> {
        channel.state()
    }

    /// The application protocol that was chosen by ALPN.
    pub fn alpn(&self) -> Option<&[u8]> {
        self.alpn.as_deref()
    }

    /// The name that the client asked for by SNI, in lower case. Only the server knows it.
    pub fn server_name(&self) -> Option<&str> {
        self.server_name.as_deref()
    }

    /// The peer's verified chain, its own certificate first. It is empty for a client that presented none.
    pub fn peer_certificates(&self) -> &[CertificateDer<'static>] {
        &self.peer_certificates
    }

    pub(crate) fn new(tls: &dyn crypto::Session) -> Self {
        let agreed = tls.handshake_data().and_then(|data| data.downcast::<HandshakeData>().ok());
        let (alpn, server_name) = agreed.map_or((None, None), |agreed| (agreed.protocol, agreed.server_name));
        let chain = tls.peer_identity().and_then(|chain| chain.downcast::<Vec<CertificateDer<'static>>>().ok());
        Self {
            alpn: alpn.map(Into::into),
            server_name: server_name.map(Into::into),
            peer_certificates: chain.map(|chain| chain.into_boxed_slice()).unwrap_or_default(),
        }
    }
}
