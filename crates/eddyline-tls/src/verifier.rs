//! Verifying a peer's certificate: by rustls's rules, or because it is itself one of the trusted roots.
//!
//! rustls refuses a self-signed certificate that is marked as an authority, as `openssl req -x509` marks it, even if
//! that very certificate is trusted. Other TLS libraries accept it, and its holder could issue any other anyway.

use std::io;
use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, Error, OtherError, SignatureScheme};
use webpki::EndEntityCert;

use crate::{PROVIDER, Roots};

#[derive(Debug)]
pub(crate) struct Verifier<V: ?Sized> {
    roots: Roots,
    usual: Arc<V>,
}

pub(crate) fn for_servers(roots: Roots) -> Arc<dyn ServerCertVerifier> {
    let usual = WebPkiServerVerifier::builder_with_provider(roots.store.clone(), PROVIDER.clone()).build();
    Arc::new(Verifier { roots, usual: usual.expect("`Roots` is never empty") })
}

pub(crate) fn for_clients(roots: Roots, is_required: bool) -> io::Result<Arc<dyn ClientCertVerifier>> {
    let builder = WebPkiClientVerifier::builder_with_provider(roots.store.clone(), PROVIDER.clone());
    let builder = if is_required { builder } else { builder.allow_unauthenticated() };
    Ok(Arc::new(Verifier { roots, usual: builder.build().map_err(io::Error::other)? }))
}

impl<V: ?Sized> Verifier<V> {
    /// Accepts a certificate that rustls has refused with `error`, if it is trusted itself. Only the two errors that
    /// concern its place in a chain are overruled, and rustls reports those only after it has checked the dates.
    fn overrule(&self, error: Error, certificate: &CertificateDer<'_>) -> Result<(), Error> {
        let is_about_chain = match &error {
            Error::InvalidCertificate(CertificateError::UnknownIssuer) => true,
            Error::InvalidCertificate(CertificateError::Other(cause)) => match cause.0.downcast_ref() {
                Some(webpki::Error::UnsupportedCertVersion) => return Err(version_1()),
                cause => matches!(cause, Some(webpki::Error::CaUsedAsEndEntity)),
            },
            _ => false,
        };
        if is_about_chain && self.roots.certificates.contains(certificate) { Ok(()) } else { Err(error) }
    }
}

/// The methods that both traits have, which check that the peer holds the certificate's key.
macro_rules! usual_signature_checks {
    ($($method:ident),*) => {
        $(fn $method(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            self.usual.$method(message, certificate, signature)
        })*

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.usual.supported_verify_schemes()
        }
    };
}

impl ServerCertVerifier for Verifier<WebPkiServerVerifier> {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        use CertificateError::{NotValidForName, NotValidForNameContext};

        let Err(error) = self.usual.verify_server_cert(certificate, intermediates, name, ocsp_response, now) else {
            return Ok(ServerCertVerified::assertion());
        };
        // The name is checked last, so such an error means that all else is in order.
        if !matches!(error, Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. })) {
            self.overrule(error, certificate)?;
        }
        if !(self.roots.certificates.contains(certificate) && has_only_common_name(certificate, name)) {
            rustls::client::verify_server_name(&certificate.try_into()?, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    usual_signature_checks!(verify_tls12_signature, verify_tls13_signature);
}

impl ClientCertVerifier for Verifier<dyn ClientCertVerifier> {
    fn verify_client_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        let usual = self.usual.verify_client_cert(certificate, intermediates, now);
        usual.or_else(|error| self.overrule(error, certificate).map(|()| ClientCertVerified::assertion()))
    }

    fn client_auth_mandatory(&self) -> bool {
        self.usual.client_auth_mandatory()
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.usual.root_hint_subjects()
    }

    usual_signature_checks!(verify_tls12_signature, verify_tls13_signature);
}

/// Whether the certificate lists no DNS names and has `name` as its subject's common name, as `-subj /CN=name` gives.
fn has_only_common_name(certificate: &CertificateDer<'_>, name: &ServerName<'_>) -> bool {
    /// The object identifier of a common name, in DER. The tag and the length of its string follow.
    const COMMON_NAME: [u8; 5] = [6, 3, 0x55, 4, 3];
    let (Ok(parsed), ServerName::DnsName(name)) = (EndEntityCert::try_from(certificate), name) else { return false };
    let name = name.as_ref().as_bytes();
    let is_name = |attribute: &[u8]| match attribute.strip_prefix(&COMMON_NAME) {
        Some([_tag, len, text @ ..]) => usize::from(*len) == name.len() && text.eq_ignore_ascii_case(name),
        _ => false,
    };
    parsed.valid_dns_names().next().is_none()
        && parsed.subject().windows(COMMON_NAME.len() + 2 + name.len()).any(is_name)
}

fn version_1() -> Error {
    let advice = "it is X.509 version 1; issue it again with an extension, such as subjectAltName";
    CertificateError::Other(OtherError(Arc::new(io::Error::other(advice)))).into()
}
