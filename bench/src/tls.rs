//! The TLS settings of every load generator.

use quinn::rustls::crypto::{CryptoProvider, aws_lc_rs};
use quinn::rustls::pki_types::{CertificateDer, pem::PemObject};
use quinn::rustls::{ClientConfig, RootCertStore, version};

/// TLS 1.3 for one application protocol. It trusts `cert.pem` in the current folder.
pub fn client_config(protocol: &str) -> ClientConfig {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file("cert.pem").expect("cert.pem is needed")).unwrap();
    // Browsers ask for this suite first, and every server then has the same one.
    let cipher_suites = vec![aws_lc_rs::cipher_suite::TLS13_AES_128_GCM_SHA256];
    let provider = CryptoProvider { cipher_suites, ..aws_lc_rs::default_provider() };
    let builder = ClientConfig::builder_with_provider(provider.into());
    let builder = builder.with_protocol_versions(&[&version::TLS13]).unwrap();
    let mut config = builder.with_root_certificates(roots).with_no_client_auth();
    config.alpn_protocols = vec![protocol.into()];
    config
}
