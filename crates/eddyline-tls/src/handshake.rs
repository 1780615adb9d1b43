//! Driving rustls through a handshake.
//!
//! It is given one record at a time, so that it never sees the data that follows.

use std::sync::{Arc, OnceLock};

use eddyline::channel::{OverBudget, Reservation};
use eddyline::pipeline::{Sink, Stream};
use rustls::client::UnbufferedClientConnection;
use rustls::pki_types::ServerName;
use rustls::server::{ClientHello, ResolvesServerCert, UnbufferedServerConnection};
use rustls::sign::CertifiedKey;
use rustls::unbuffered::{ConnectionState, EncodeError, EncodeTlsData, UnbufferedStatus};
use rustls::{ClientConfig, CommonState};

use crate::record::Record;
use crate::traffic::{Schedule, Traffic};
use crate::{Acceptor, Session, TlsError};

/// rustls takes messages of up to 64 KiB; this leaves room for the headers of their records.
const MAX_UNFINISHED_BYTES: usize = 128 << 10;

/// Which side a connection is, with its settings.
pub(crate) enum Role {
    Server(Acceptor),
    Client(Arc<ClientConfig>, ServerName<'static>),
}

pub(crate) struct Handshake {
    side: Side,
    /// The records of a message that is not whole yet.
    unfinished: Vec<u8>,
    /// Their share of the input budget.
    reservation: Reservation,
}

enum Side {
    Server(UnbufferedServerConnection, Arc<NameRecorder>),
    Client(UnbufferedClientConnection),
}

/// rustls's unbuffered connections show the SNI name only to their resolver, so each gets a resolver that keeps it.
#[derive(Debug)]
struct NameRecorder {
    resolver: Arc<dyn ResolvesServerCert>,
    name: OnceLock<Box<str>>,
}

impl ResolvesServerCert for NameRecorder {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        if let Some(name) = hello.server_name() {
            self.name.get_or_init(|| name.into());
        }
        self.resolver.resolve(hello)
    }

    fn only_raw_public_keys(&self) -> bool {
        self.resolver.only_raw_public_keys()
    }
}

impl Handshake {
    /// A client writes its hello.
    pub(crate) fn begin(role: Role, below: &mut dyn Sink<Stream>) -> Result<Self, TlsError> {
        let side = match role {
            Role::Server(acceptor) => {
                let mut config = acceptor.to_rustls();
                let recorder = Arc::new(NameRecorder { resolver: config.cert_resolver, name: OnceLock::new() });
                config.cert_resolver = recorder.clone();
                (config.enable_secret_extraction, config.max_early_data_size) = (true, 0);
                Side::Server(UnbufferedServerConnection::new(Arc::new(config))?, recorder)
            }
            Role::Client(config, name) => Side::Client(UnbufferedClientConnection::new(config, name)?),
        };
        let reservation = below.control().input_budget().reserve();
        let mut handshake = Self { side, unfinished: Vec::new(), reservation };
        handshake.advance(below)?;
        Ok(handshake)
    }

    /// Reads a record, and writes the answer or the alert.
    pub(crate) fn read(&mut self, record: Record<'_>, below: &mut dyn Sink<Stream>) -> Result<(), TlsError> {
        if self.unfinished.len() > MAX_UNFINISHED_BYTES {
            return Err(TlsError::Unexpected("a handshake message that is too long"));
        }
        self.unfinished.extend_from_slice(record.bytes());
        let outcome = self.advance(below);
        if let (Side::Server(..), Err(TlsError::Protocol(error))) = (&self.side, &outcome)
            && matches!(error, rustls::Error::InvalidCertificate(_) | rustls::Error::NoCertificatesPresented)
        {
            tracing::warn!(peer = %below.control().peer_address(), %error, "refused a TLS client");
        }
        while outcome.is_err() && self.state().wants_write() && self.step(below).is_ok() {}
        outcome
    }

    /// Counts what is kept until the next record against the input budget.
    pub(crate) fn count_unfinished(&mut self) -> Result<(), OverBudget> {
        self.reservation.resize(self.unfinished.len())
    }

    pub(crate) fn is_finished(&self) -> bool {
        !self.state().is_handshaking()
    }

    pub(crate) fn finish(self) -> Result<(Session, Traffic), TlsError> {
        if !self.unfinished.is_empty() {
            return Err(TlsError::Unexpected("part of a message behind its handshake"));
        }
        let server_name = if let Side::Server(_, recorder) = &self.side { recorder.name.get().cloned() } else { None };
        let session = Session::new(self.state(), server_name)?;
        // "Dangerous" because the caller must then count records and change keys in time, which `Traffic` does.
        let (secrets, schedule) = match self.side {
            Side::Server(server, _) => {
                server.dangerous_into_kernel_connection().map(|(secrets, rest)| (secrets, Schedule::Server(rest)))
            }
            Side::Client(client) => {
                client.dangerous_into_kernel_connection().map(|(secrets, rest)| (secrets, Schedule::Client(rest)))
            }
        }?;
        let traffic = Traffic::new(session.cipher_suite(), secrets, schedule)?;
        Ok((session, traffic))
    }

    fn state(&self) -> &CommonState {
        match &self.side {
            Side::Server(server, _) => server,
            Side::Client(client) => client,
        }
    }

    fn advance(&mut self, below: &mut dyn Sink<Stream>) -> Result<(), TlsError> {
        while self.step(below)? {}
        Ok(())
    }

    /// Returns whether rustls has more to do without further input.
    fn step(&mut self, below: &mut dyn Sink<Stream>) -> Result<bool, TlsError> {
        let (used, outcome) = match &mut self.side {
            Side::Server(server, _) => act_on(server.process_tls_records(&mut self.unfinished), below),
            Side::Client(client) => act_on(client.process_tls_records(&mut self.unfinished), below),
        };
        self.unfinished.drain(..used);
        outcome
    }
}

fn act_on<Data>(
    status: UnbufferedStatus<'_, '_, Data>,
    below: &mut dyn Sink<Stream>,
) -> (usize, Result<bool, TlsError>) {
    let outcome = status.state.map_err(TlsError::from).and_then(|state| match state {
        ConnectionState::EncodeTlsData(data) => write(data, below).map(|()| true),
        ConnectionState::TransmitTlsData(data) => {
            data.done();
            Ok(true)
        }
        ConnectionState::BlockedHandshake | ConnectionState::WriteTraffic(_) => Ok(false),
        _ => Err(TlsError::Unexpected("data before the end of its handshake")),
    });
    (status.discard, outcome)
}

fn write<Data>(mut data: EncodeTlsData<'_, Data>, below: &mut dyn Sink<Stream>) -> Result<(), TlsError> {
    // rustls tells the size only by refusing a buffer that is too small.
    let mut record = match data.encode(&mut []) {
        Err(EncodeError::InsufficientSize(size)) => vec![0; size.required_size],
        _ => return Ok(()),
    };
    data.encode(&mut record).map_err(|_| rustls::Error::EncryptError)?;
    below.write(record.as_slice().into());
    Ok(())
}
