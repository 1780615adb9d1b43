//! What a handshake settled, and waiting for it.

use std::rc::Rc;

use eddyline::Error;
use eddyline::channel::Control;
use futures_lite::FutureExt;
use rustls::pki_types::CertificateDer;
use rustls::{CommonState, HandshakeKind, NamedGroup, ProtocolVersion, SupportedCipherSuite};

/// The [`Event::User`](eddyline::Event::User) that goes up when the handshake has finished, before any data.
#[derive(Clone, Copy, Debug)]
pub struct Established;

/// What the two sides of a connection agreed on.
#[derive(Debug)]
pub struct Session {
    suite: SupportedCipherSuite,
    key_exchange: Option<NamedGroup>,
    alpn: Option<Box<[u8]>>,
    server_name: Option<Box<str>>,
    peer_certificates: Box<[CertificateDer<'static>]>,
    is_resumed: bool,
}

/// Kept with a channel while somebody waits for its handshake.
#[derive(Default)]
struct Waiters(event_listener::Event);

impl Session {
    /// The channel's session, from the end of its handshake until it closes.
    pub fn of(channel: &Control) -> Option<Rc<Self>> {
        channel.state()
    }

    /// Waits for the channel's handshake. Nobody has to: what is written meanwhile is sent after it.
    pub async fn established(channel: &Control) -> Result<Rc<Self>, Error> {
        if Self::of(channel).is_none() && channel.error().is_none() {
            let waiters = channel.state().unwrap_or_else(|| channel.set_state(Waiters::default()));
            waiters.0.listen().or(async { _ = channel.closed().await }).await;
        }
        Self::of(channel).ok_or_else(|| channel.error().unwrap_or(Error::Closed))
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

    /// TLS 1.2 or 1.3.
    pub fn version(&self) -> ProtocolVersion {
        self.suite.version().version
    }

    /// The cipher suite.
    pub fn cipher_suite(&self) -> SupportedCipherSuite {
        self.suite
    }

    /// The key exchange, such as the post-quantum `X25519MLKEM768`. A resumed TLS 1.2 session has none.
    pub fn key_exchange(&self) -> Option<NamedGroup> {
        self.key_exchange
    }

    /// Whether an earlier session was resumed.
    pub fn is_resumed(&self) -> bool {
        self.is_resumed
    }

    pub(crate) fn new(state: &CommonState, server_name: Option<Box<str>>) -> Result<Self, rustls::Error> {
        Ok(Self {
            suite: state.negotiated_cipher_suite().ok_or(rustls::Error::HandshakeNotComplete)?,
            key_exchange: state.negotiated_key_exchange_group().map(|group| group.name()),
            alpn: state.alpn_protocol().map(Box::from),
            server_name,
            peer_certificates: state.peer_certificates().unwrap_or_default().into(),
            is_resumed: state.handshake_kind() == Some(HandshakeKind::Resumed),
        })
    }

    /// Tells those who wait that the handshake has ended, well or badly.
    pub(crate) fn wake_waiters(channel: &Control) {
        if let Some(waiters) = channel.state::<Waiters>() {
            waiters.0.notify(usize::MAX);
        }
    }
}
