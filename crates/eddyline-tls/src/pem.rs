//! Certificates and keys from PEM text.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, fs, io};

use eddyline::while_doing;
use rustls::RootCertStore;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

use crate::PROVIDER;

/// A certificate chain with its private key: who a server is, or a client that has to say.
#[derive(Clone)]
pub struct Identity {
    pub(crate) key: Arc<CertifiedKey>,
    names: Arc<[String]>,
    /// Where the chain and the key can be read again.
    files: Option<Arc<(PathBuf, PathBuf)>>,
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
        Ok(Self { files: Some(Arc::new((chain.into(), key.into()))), ..identity })
    }

    /// Like [`from_files`](Self::from_files), for PEM text in memory.
    pub fn from_pem(chain: impl AsRef<[u8]>, key: impl AsRef<[u8]>) -> io::Result<Self> {
        Self::parse(&Pem::new("the given chain", chain.as_ref()), &Pem::new("the given key", key.as_ref()))
    }

    /// The DNS names and wildcards that the certificate is for, in lower case.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// The chain, with the key's own certificate first.
    pub fn certificates(&self) -> &[CertificateDer<'static>] {
        &self.key.cert
    }

    pub(crate) fn has_files(&self) -> bool {
        self.files.is_some()
    }

    /// What the files hold now, if the chain has changed. Only then is the key read, since checking one is slow.
    pub(crate) fn renewed(&self) -> io::Result<Option<Self>> {
        let Some((chain, key)) = self.files.as_deref() else { return Ok(None) };
        if Pem::read(chain)?.certificates()? == self.key.cert {
            return Ok(None);
        }
        let renewed = Self::from_files(chain, key)?;
        tracing::info!(file = %chain.display(), "reloaded a TLS certificate");
        Ok(Some(renewed))
    }

    fn parse(chain: &Pem, key: &Pem) -> io::Result<Self> {
        let certificates = chain.certificates()?;
        // The parser for roots also takes version 1, which has no names. Whether that will do is for the peer to say.
        let own =
            webpki::anchor_from_trusted_cert(&certificates[0]).map_err(|error| chain.bad_certificate(0, error))?;
        let parsed = webpki::EndEntityCert::try_from(&certificates[0]).ok();
        let names = parsed.iter().flat_map(|own| own.valid_dns_names()).map(str::to_ascii_lowercase).collect();
        let signer = PROVIDER.key_provider.load_private_key(key.private_key()?).map_err(|_| {
            key.problem("its key is damaged, or is not RSA of 2048 to 8192 bits, P-256, P-384, P-521 or Ed25519")
        })?;
        if signer.public_key().is_some_and(|public| public != webpki::spki_for_anchor(&own)) {
            return Err(key.problem(format_args!("it is not the key of the first certificate in {}", chain.origin)));
        }
        Ok(Self { key: Arc::new(CertifiedKey::new(certificates, signer)), names, files: None })
    }
}

/// The certificates to trust: those of authorities, and any that a peer has signed for itself.
#[derive(Clone, Debug)]
pub struct Roots {
    pub(crate) store: Arc<RootCertStore>,
    pub(crate) certificates: Arc<[CertificateDer<'static>]>,
    file: Option<Arc<Path>>,
}

impl Roots {
    /// Reads the system's store, or what `SSL_CERT_FILE` and `SSL_CERT_DIR` name. It takes milliseconds: keep the result.
    pub fn system() -> io::Result<Self> {
        let (found, mut store) = (rustls_native_certs::load_native_certs(), RootCertStore::empty());
        store.add_parsable_certificates(found.certs.iter().cloned());
        if store.is_empty() {
            let advice = "install the ca-certificates package, or set SSL_CERT_FILE";
            let cause = found.errors.first().map_or_else(|| advice.to_owned(), ToString::to_string);
            return Err(io::Error::new(io::ErrorKind::NotFound, format!("no root certificates were found: {cause}")));
        }
        Ok(Self { store: store.into(), certificates: found.certs.into(), file: None })
    }

    /// Reads a PEM file of one or more certificates.
    pub fn from_file(path: impl AsRef<Path>) -> io::Result<Self> {
        Ok(Self { file: Some(path.as_ref().into()), ..Self::parse(&Pem::read(path.as_ref())?)? })
    }

    /// Like [`from_file`](Self::from_file), for PEM text in memory.
    pub fn from_pem(text: impl AsRef<[u8]>) -> io::Result<Self> {
        Self::parse(&Pem::new("the given roots", text.as_ref()))
    }

    pub(crate) fn has_file(&self) -> bool {
        self.file.is_some()
    }

    /// What the file holds now, if that has changed.
    pub(crate) fn renewed(&self) -> io::Result<Option<Self>> {
        let Some(file) = &self.file else { return Ok(None) };
        let renewed = Some(Self::from_file(file)?).filter(|read| read.certificates != self.certificates);
        Ok(renewed.inspect(|_| tracing::info!(file = %file.display(), "reloaded the trusted TLS certificates")))
    }

    fn parse(pem: &Pem) -> io::Result<Self> {
        let (certificates, mut store) = (pem.certificates()?, RootCertStore::empty());
        for (index, certificate) in certificates.iter().enumerate() {
            store.add(certificate.clone()).map_err(|error| pem.bad_certificate(index, error))?;
        }
        Ok(Self { store: store.into(), certificates: certificates.into(), file: None })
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
        self.problem(format_args!("certificate {} is not valid X.509 ({error})", index + 1))
    }

    fn problem(&self, cause: impl fmt::Display) -> io::Error {
        io::Error::new(io::ErrorKind::InvalidData, format!("cannot use {}: {cause}", self.origin))
    }
}
