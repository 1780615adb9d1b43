//! Encrypting records straight into the buffer in which the channel's output gathers.
//!
//! rustls's encrypters return a new vector for each record, so this module lays records out itself and calls the
//! ciphers of aws-lc-rs. The layouts are those of RFC 8446 section 5.2, RFC 5288 section 3 and RFC 7905 section 2.

use aws_lc_rs::aead::{self, Aad, LessSafeKey, MAX_TAG_LEN, UnboundKey};
use eddyline::pipeline::{Sink, Stream};
use rustls::crypto::cipher::{AeadKey, Iv, Nonce, make_tls12_aad, make_tls13_aad};
use rustls::{ConnectionTrafficSecrets, ContentType, ProtocolVersion, SupportedCipherSuite};

use crate::record::HEADER_BYTES;

/// The outgoing key of a connection.
pub(crate) struct Sealer {
    key: LessSafeKey,
    iv: Iv,
    layout: Layout,
}

#[derive(Clone, Copy)]
enum Layout {
    /// The true content type is encrypted, behind the data.
    Tls13,
    /// The end of the nonce goes before the data, in the clear.
    Tls12 { explicit_nonce_bytes: usize },
}

impl Sealer {
    pub(crate) fn new(suite: SupportedCipherSuite, keys: ConnectionTrafficSecrets) -> Result<Box<Self>, rustls::Error> {
        let (algorithm, key, iv) = unpack(keys)?;
        let key = LessSafeKey::new(UnboundKey::new(algorithm, key.as_ref()).map_err(|_| rustls::Error::EncryptError)?);
        let layout = match suite {
            SupportedCipherSuite::Tls13(_) => Layout::Tls13,
            SupportedCipherSuite::Tls12(suite) => {
                Layout::Tls12 { explicit_nonce_bytes: suite.aead_alg.key_block_shape().explicit_nonce_len }
            }
        };
        Ok(Box::new(Self { key, iv, layout }))
    }

    /// Writes one record. `data` must fit in it, and no `number` may be used twice.
    pub(crate) fn seal(
        &self,
        number: u64,
        content_type: ContentType,
        data: &[u8],
        below: &mut dyn Sink<Stream>,
    ) -> Result<(), rustls::Error> {
        let Nonce(nonce) = Nonce::new(&self.iv, number);
        let (outer_type, before, behind, aad): (_, &[u8], &[u8], &[u8]) = match self.layout {
            Layout::Tls13 => (
                ContentType::ApplicationData,
                &[],
                &[content_type.into()],
                &make_tls13_aad(data.len() + 1 + MAX_TAG_LEN),
            ),
            Layout::Tls12 { explicit_nonce_bytes } => (
                content_type,
                &nonce[nonce.len() - explicit_nonce_bytes..],
                &[],
                &make_tls12_aad(number, content_type, ProtocolVersion::TLSv1_2, data.len()),
            ),
        };
        // All three ciphers have tags of the full length.
        let body_len = before.len() + data.len() + behind.len() + MAX_TAG_LEN;
        let [high, low] = u16::try_from(body_len).map_err(|_| rustls::Error::EncryptError)?.to_be_bytes();
        // A failure takes the header back out of the buffer.
        below.try_write_with(HEADER_BYTES + body_len, |buffer| {
            buffer.extend_from_slice(&[outer_type.into(), 3, 3, high, low]);
            buffer.extend_from_slice(before);
            let nonce = aead::Nonce::assume_unique_for_key(nonce);
            let sealed = self.key.seal_out_of_place_append(nonce, Aad::from(aad), data, behind, buffer);
            sealed.map_err(|_| rustls::Error::EncryptError)
        })
    }
}

/// The cipher, the key and the IV.
pub(crate) fn unpack(keys: ConnectionTrafficSecrets) -> Result<(&'static aead::Algorithm, AeadKey, Iv), rustls::Error> {
    match keys {
        ConnectionTrafficSecrets::Aes128Gcm { key, iv } => Ok((&aead::AES_128_GCM, key, iv)),
        ConnectionTrafficSecrets::Aes256Gcm { key, iv } => Ok((&aead::AES_256_GCM, key, iv)),
        ConnectionTrafficSecrets::Chacha20Poly1305 { key, iv } => Ok((&aead::CHACHA20_POLY1305, key, iv)),
        _ => Err(rustls::Error::General("the cipher is neither AES-GCM nor ChaCha20-Poly1305".to_owned())),
    }
}
