//! Certificates and keys from PEM text.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, fs, io};

use eddyline::while_doing;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use rustls::{InconsistentKeys, RootCertStore};

use crate::PROVIDER;

/// A certificate chain with its private key: who a server is, or a client that has to say.
#[derive(Clone)]
pub struct Identity {
    pub(crate) key: Arc<CertifiedKey>,
    /// The DNS names that the certificate is for, in lower case.
    pub(crate) names: Vec<String>,
    /// Where the chain and the key can be read again.
    pub(crate) files: Option<(PathBuf, PathBuf)>,
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Identity").field("names", &self.names).field("files", &self.files).finish_non_exhaustive()
    }
}

impl Identity {
    /// Reads PEM files, which may be one and the same. The chain starts with the key's own certificate. The key is
    /// RSA, ECDSA or Ed25519, in PKCS #1, PKCS #8 or SEC1 form, and not encrypted.
    pub fn from_files(chain: impl AsRef<Path>, key: impl AsRef<Path>) -> io::Result<Self> {
        let (chain, key) = (chain.as_ref(), key.as_ref());
        let identity = Self::parse(&Pem::read(chain)?, &Pem::read(key)?)?;
        Ok(Self { files: Some((chain.into(), key.into())), ..identity })
    }

    /// Like [`from_files`](Self::from_files), for PEM text in memory.
    pub fn from_pem(chain: impl AsRef<[u8]>, key: impl AsRef<[u8]>) -> io::Result<Self> {
        Self::parse(&Pem::new("the given chain", chain.as_ref()), &Pem::new("the given key", key.as_ref()))
    }

    fn parse(chain: &Pem, key: &Pem) -> io::Result<Self> {
        let certificates = chain.certificates()?;
        let own = webpki::EndEntityCert::try_from(&certificates[0]).map_err(|error| chain.bad_certificate(0, error))?;
        let names = own.valid_dns_names().map(str::to_ascii_lowercase).collect();
        let certified =
            CertifiedKey::from_der(certificates, key.private_key()?, &PROVIDER).map_err(|error| match error {
                rustls::Error::InconsistentKeys(InconsistentKeys::KeyMismatch) => {
                    key.problem(format_args!("it is not the key of the first certificate in {}", chain.origin))
                }
                _ => key.problem("its key is damaged, or is not RSA of 2048 to 4096 bits, P-256, P-384 or Ed25519"),
            })?;
        Ok(Self { key: Arc::new(certified), names, files: None })
    }
}

/// The certificate authorities to trust.
#[derive(Clone, Debug)]
pub struct Roots(pub(crate) Arc<RootCertStore>);

impl Roots {
    /// Reads the system's store, or what `SSL_CERT_FILE` and `SSL_CERT_DIR` name. It takes milliseconds: keep the result.
    pub fn system() -> io::Result<Self> {
        let (found, mut store) = (rustls_native_certs::load_native_certs(), RootCertStore::empty());
        store.add_parsable_certificates(found.certs);
        if store.is_empty() {
            let advice = "install the ca-certificates package, or set SSL_CERT_FILE";
            let cause = found.errors.first().map_or_else(|| advice.to_owned(), ToString::to_string);
            return Err(io::Error::new(io::ErrorKind::NotFound, format!("no root certificates were found: {cause}")));
        }
        Ok(Self(Arc::new(store)))
    }

    /// Reads a PEM file of one or more certificates.
    pub fn from_file(path: impl AsRef<Path>) -> io::Result<Self> {
        Self::parse(&Pem::read(path.as_ref())?)
    }

    /// Like [`from_file`](Self::from_file), for PEM text in memory.
    pub fn from_pem(text: impl AsRef<[u8]>) -> io::Result<Self> {
        Self::parse(&Pem::new("the given roots", text.as_ref()))
    }

    fn parse(pem: &Pem) -> io::Result<Self> {
        let mut store = RootCertStore::empty();
        for (index, certificate) in pem.certificates()?.into_iter().enumerate() {
            store.add(certificate).map_err(|error| pem.bad_certificate(index, error))?;
        }
        Ok(Self(Arc::new(store)))
    }
}

/// PEM text, and what to call it in an error.
struct Pem {
    origin: String,
    text: String,
}

impl Pem {
    fn read(path: &Path) -> io::Result<Self> {
        let origin = path.display().to_string();
        match fs::read(path) {
            Ok(bytes) => Ok(Self::new(&origin, &bytes)),
            Err(error) => Err(while_doing(format_args!("read {origin}"), error)),
        }
    }

    /// The parser skips a block whose first line is indented or follows a byte order mark, which would silently
    /// shorten a chain; so those go.
    fn new(origin: &str, bytes: &[u8]) -> Self {
        let text = String::from_utf8_lossy(bytes);
        let lines = text.split(['\r', '\n', '\u{feff}']).map(str::trim).filter(|line| !line.is_empty());
        Self { origin: origin.to_owned(), text: lines.flat_map(|line| [line, "\n"]).collect() }
    }

    /// At least one.
    fn certificates(&self) -> io::Result<Vec<CertificateDer<'static>>> {
        let certificates: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(self.text.as_bytes()).collect();
        match certificates.map_err(|error| self.malformed(&error))? {
            none if none.is_empty() => Err(self.lacks("CERTIFICATE")),
            some if some.len() < self.text.matches("END CERTIFICATE-").count() => {
                Err(self.problem("a certificate's BEGIN line is damaged, or does not start its line"))
            }
            certificates => Ok(certificates),
        }
    }

    fn private_key(&self) -> io::Result<PrivateKeyDer<'static>> {
        if self.text.contains("BEGIN ENCRYPTED PRIVATE KEY") || self.text.contains("Proc-Type: 4,ENCRYPTED") {
            return Err(self.problem("the key is encrypted; decrypt it with `openssl pkey`"));
        }
        PrivateKeyDer::from_pem_slice(self.text.as_bytes()).map_err(|error| match error {
            pem::Error::NoItemsFound => self.lacks("PRIVATE KEY"),
            error => self.malformed(&error),
        })
    }

    fn lacks(&self, label: &str) -> io::Error {
        match self.text.lines().find(|line| line.starts_with("-----BEGIN")) {
            Some(found) => self.problem(format_args!("it has no {label} block, and begins with {found:?}")),
            None => self.problem(format_args!("it has no line `-----BEGIN {label}-----`; it must be PEM, in UTF-8")),
        }
    }

    fn malformed(&self, error: &pem::Error) -> io::Error {
        self.problem(match error {
            pem::Error::MissingSectionEnd { .. } => "a block has no END line",
            pem::Error::IllegalSectionStart { .. } => "a BEGIN line does not end with five dashes",
            _ => "a block is not valid base64",
        })
    }

    fn bad_certificate(&self, index: usize, error: impl fmt::Display) -> io::Error {
        self.problem(format_args!("certificate {} is not valid X.509 version 3 ({error})", index + 1))
    }

    fn problem(&self, cause: impl fmt::Display) -> io::Error {
        io::Error::new(io::ErrorKind::InvalidData, format!("cannot use {}: {cause}", self.origin))
    }
}
