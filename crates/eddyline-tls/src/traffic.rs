//! The records after the handshake: data, alerts, key updates and session tickets.
//!
//! The key schedule and decryption are rustls's own. This module numbers the records, and changes keys in time.

use eddyline::pipeline::{Sink, Stream};
use rustls::client::ClientConnectionData;
use rustls::crypto::cipher::{InboundOpaqueMessage, MessageDecrypter};
use rustls::kernel::KernelConnection;
use rustls::server::ServerConnectionData;
use rustls::{
    AlertDescription, ConnectionTrafficSecrets, ContentType, ExtractedSecrets, HandshakeType, InvalidMessage,
    SupportedCipherSuite,
};

use crate::TlsError;
use crate::record::{MAX_PLAINTEXT_BYTES, Record};
use crate::sealer::{self, Sealer};

/// How many records without data may follow each other. Each costs work, and none shows up as activity.
const MAX_RECORDS_WITHOUT_DATA: u8 = 32;
/// The longest session ticket that a client takes.
const MAX_TICKET_BYTES: usize = 128 << 10;
/// A server is sent only key updates, so it never has to buffer much.
const MAX_BYTES_TO_SERVER: usize = 512;

const WARNING: u8 = 1;
const FATAL: u8 = 2;
/// The message that announces new keys, and does not ask the peer to change its own.
const KEY_UPDATE: [u8; 5] = [24, 0, 0, 1, 0];

/// What rustls keeps after a handshake, from which TLS 1.3 gets new keys.
pub(crate) enum Schedule {
    Server(KernelConnection<ServerConnectionData>),
    Client(KernelConnection<ClientConnectionData>),
}

/// What a record held.
pub(crate) enum Content<'a> {
    Data(&'a [u8]),
    /// The peer will send no more.
    End,
    /// Nothing for the application.
    Housekeeping,
}

pub(crate) struct Traffic {
    suite: SupportedCipherSuite,
    sealer: Box<Sealer>,
    decrypter: Box<dyn MessageDecrypter>,
    next_out: u64,
    next_in: u64,
    /// The number at which the outgoing key is changed. It is 0 once the peer has asked for that.
    change_key_at: u64,
    records_without_data: u8,
    /// `None` for TLS 1.2.
    tls13: Option<Box<Tls13>>,
}

struct Tls13 {
    schedule: Schedule,
    /// The start of a ticket or key update whose rest is in the next record.
    unfinished: Vec<u8>,
}

impl Traffic {
    pub(crate) fn new(
        suite: SupportedCipherSuite,
        secrets: ExtractedSecrets,
        schedule: Schedule,
    ) -> Result<Self, TlsError> {
        Ok(Self {
            suite,
            sealer: Sealer::new(suite, secrets.tx.1)?,
            decrypter: decrypter(suite, secrets.rx.1)?,
            next_out: secrets.tx.0,
            next_in: secrets.rx.0,
            change_key_at: records_per_key(suite),
            records_without_data: 0,
            tls13: suite.tls13().map(|_| Box::new(Tls13 { schedule, unfinished: Vec::new() })),
        })
    }

    /// Writes `data` as records.
    pub(crate) fn seal(&mut self, data: &[u8], below: &mut dyn Sink<Stream>) -> Result<(), TlsError> {
        for piece in data.chunks(MAX_PLAINTEXT_BYTES) {
            if self.next_out >= self.change_key_at {
                self.change_outgoing_key(below)?;
            }
            self.write_record(ContentType::ApplicationData, piece, below)?;
        }
        Ok(())
    }

    /// Writes the last record: a close_notify, or a fatal alert.
    pub(crate) fn alert(&mut self, alert: AlertDescription, below: &mut dyn Sink<Stream>) -> Result<(), TlsError> {
        let level = if alert == AlertDescription::CloseNotify { WARNING } else { FATAL };
        self.write_record(ContentType::Alert, &[level, alert.into()], below)
    }

    /// Decrypts a record in `scratch`.
    pub(crate) fn open<'a>(&mut self, record: Record<'_>, scratch: &'a mut Vec<u8>) -> Result<Content<'a>, TlsError> {
        // TLS 1.3 does not authenticate the outer type, and allows only this one.
        if self.tls13.is_some() && record.content_type() != ContentType::ApplicationData {
            return Err(TlsError::Unexpected("a record that is not encrypted"));
        }
        scratch.extend_from_slice(record.body());
        let sealed = InboundOpaqueMessage::new(record.content_type(), record.version(), scratch);
        let message = self.decrypter.decrypt(sealed, self.next_in)?;
        self.next_in += 1;

        let is_mid_message = self.tls13.as_ref().is_some_and(|tls13| !tls13.unfinished.is_empty());
        let content = match (message.typ, message.payload) {
            (ContentType::Handshake, messages @ [_, ..]) => self.read_messages(messages)?,
            _ if is_mid_message => return Err(TlsError::Unexpected("a record in the middle of a handshake message")),
            (ContentType::ApplicationData, []) => Content::Housekeeping,
            (ContentType::ApplicationData, data) => {
                self.records_without_data = 0;
                return Ok(Content::Data(data));
            }
            (ContentType::Alert, &[level, alert]) => self.read_alert(level, alert.into())?,
            (ContentType::Alert, [_, ..]) => return Err(malformed(InvalidMessage::MissingData("Alert"))),
            _ => return Err(TlsError::Unexpected("a record that is neither data nor an alert")),
        };
        self.records_without_data += 1;
        if self.records_without_data > MAX_RECORDS_WITHOUT_DATA {
            return Err(TlsError::Unexpected("too many records without data"));
        }
        Ok(content)
    }

    fn read_alert(&self, level: u8, alert: AlertDescription) -> Result<Content<'static>, TlsError> {
        match alert {
            AlertDescription::CloseNotify => Ok(Content::End),
            AlertDescription::UserCanceled if level == WARNING => Ok(Content::Housekeeping),
            _ if level == WARNING && self.tls13.is_none() => Ok(Content::Housekeeping),
            _ => Err(rustls::Error::AlertReceived(alert).into()),
        }
    }

    fn read_messages(&mut self, fragment: &[u8]) -> Result<Content<'static>, TlsError> {
        let tls13 = self.tls13.as_mut().ok_or(TlsError::Unexpected("a request to renegotiate"))?;
        let max_bytes =
            if matches!(tls13.schedule, Schedule::Client(_)) { MAX_TICKET_BYTES } else { MAX_BYTES_TO_SERVER };
        let mut messages = std::mem::take(&mut tls13.unfinished);
        messages.extend_from_slice(fragment);
        let mut rest = messages.as_slice();
        while let Some((&[kind, high, middle, low], after_header)) = rest.split_first_chunk() {
            let len = u32::from_be_bytes([0, high, middle, low]) as usize;
            if len > max_bytes {
                return Err(TlsError::Unexpected("a handshake message that is too long"));
            }
            let Some((body, after)) = after_header.split_at_checked(len) else { break };
            match (HandshakeType::from(kind), body, &mut tls13.schedule) {
                (HandshakeType::NewSessionTicket, _, Schedule::Client(client)) => {
                    client.handle_new_session_ticket(body)?;
                }
                // What follows a key update is under the new key, so it cannot be in the same record.
                (HandshakeType::KeyUpdate, &[asks_for_ours @ (0 | 1)], schedule) if after.is_empty() => {
                    let (next, secrets) = match schedule {
                        Schedule::Server(server) => server.update_rx_secret(),
                        Schedule::Client(client) => client.update_rx_secret(),
                    }?;
                    (self.next_in, self.decrypter) = (next, decrypter(self.suite, secrets)?);
                    // One answer before the next data serves any number of requests, so they cannot pile up output.
                    if asks_for_ours == 1 {
                        self.change_key_at = 0;
                    }
                }
                (HandshakeType::KeyUpdate, [2..=u8::MAX], _) => {
                    return Err(malformed(InvalidMessage::InvalidKeyUpdate));
                }
                (HandshakeType::KeyUpdate, [] | [_, _, ..], _) => {
                    return Err(malformed(InvalidMessage::MissingData("KeyUpdate")));
                }
                _ => return Err(TlsError::Unexpected("a handshake message after the handshake")),
            }
            rest = after;
        }
        tls13.unfinished = rest.to_vec();
        Ok(Content::Housekeeping)
    }

    #[cold]
    fn change_outgoing_key(&mut self, below: &mut dyn Sink<Stream>) -> Result<(), TlsError> {
        let (next, secrets) = match &mut self.tls13.as_mut().ok_or(TlsError::KeysExhausted)?.schedule {
            Schedule::Server(server) => server.update_tx_secret(),
            Schedule::Client(client) => client.update_tx_secret(),
        }?;
        self.write_record(ContentType::Handshake, &KEY_UPDATE, below)?;
        (self.next_out, self.sealer) = (next, Sealer::new(self.suite, secrets)?);
        self.change_key_at = records_per_key(self.suite);
        Ok(())
    }

    fn write_record(&mut self, typ: ContentType, data: &[u8], below: &mut dyn Sink<Stream>) -> Result<(), TlsError> {
        // Counted first, so that not even a failure can lead to a number being used twice.
        self.next_out += 1;
        Ok(self.sealer.seal(self.next_out - 1, typ, data, below)?)
    }
}

fn malformed(how: InvalidMessage) -> TlsError {
    rustls::Error::InvalidMessage(how).into()
}

/// The suite's limit, less room for the key update or alert that is sealed last.
fn records_per_key(suite: SupportedCipherSuite) -> u64 {
    let common = match suite {
        SupportedCipherSuite::Tls12(suite) => &suite.common,
        SupportedCipherSuite::Tls13(suite) => &suite.common,
    };
    common.confidentiality_limit.saturating_sub(2)
}

fn decrypter(
    suite: SupportedCipherSuite,
    keys: ConnectionTrafficSecrets,
) -> Result<Box<dyn MessageDecrypter>, TlsError> {
    let (_, key, iv) = sealer::unpack(keys)?;
    Ok(match suite {
        SupportedCipherSuite::Tls13(suite) => suite.aead_alg.decrypter(key, iv),
        SupportedCipherSuite::Tls12(suite) => {
            suite.aead_alg.decrypter(key, &iv.as_ref()[..suite.aead_alg.key_block_shape().fixed_iv_len])
        }
    })
}
