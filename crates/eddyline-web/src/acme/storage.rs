//! What ACME keeps on the disk. Every later release must open it, so change it only by adding files or keys.
//!
//! Each authority has a folder, named after its directory's URL:
//!
//! | File | Holds |
//! |---|---|
//! | `account.key` | The account's P-256 key, as PKCS #8 in PEM |
//! | `HOST.pem` | The host's P-256 key and then its chain, in PEM. One file, so that one rename replaces both |
//! | `HOST.retry` | TOML with `attempts`, the orders since the last success, and `not_before`, the time of the next |
//!
//! All calls here block.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use eddyline::while_doing;
use eddyline_tls::Identity;
use eddyline_tls::rustls::pki_types::pem::PemObject;
use eddyline_tls::rustls::pki_types::{PrivateKeyDer, PrivatePkcs8KeyDer};
use instant_acme::Key;
use rcgen::KeyPair;
use serde::Deserialize;
use tempfile::NamedTempFile;

/// One authority's folder.
#[derive(Clone)]
pub(super) struct Storage(PathBuf);

pub(super) struct Certificate {
    pub(super) identity: Identity,
    /// When two thirds of its lifetime have passed, which leaves 30 of 90 days for failed attempts.
    pub(super) renew_at: SystemTime,
}

/// The orders for a host since its last success, and when the next may be placed.
#[derive(Clone, Copy)]
pub(super) struct Retry {
    pub(super) attempts: u32,
    pub(super) not_before: SystemTime,
}

impl Storage {
    /// `https://ca.example:14000/dir` has the folder `ca.example_14000_dir` below `root`.
    pub(super) fn new(root: &Path, directory_url: &str) -> Self {
        let place = directory_url.split_once("://").map_or(directory_url, |(_, place)| place);
        Self(root.join(place.replace(|it: char| !it.is_ascii_alphanumeric() && !matches!(it, '.' | '-'), "_")))
    }

    /// Tries whether files can be made, with one that has no name and so leaves nothing behind.
    pub(super) fn check_writable(&self) -> io::Result<()> {
        let nearest = self.0.ancestors().find(|folder| folder.exists()).unwrap_or(Path::new("."));
        let made = tempfile::tempfile_in(nearest).map_err(|error| io::Error::from(error.kind()));
        made.map(drop).map_err(|error| while_doing(format_args!("write in {nearest:?}"), error))
    }

    /// The account's key, which is made at the first call and never replaced.
    pub(super) fn account_key(&self) -> io::Result<(Key, PrivateKeyDer<'static>)> {
        let path = self.0.join("account.key");
        let pem = match read(&path)? {
            Some(pem) => pem,
            None => {
                let pem = new_key().map_err(io::Error::other)?.serialize_pem();
                self.write(&path, &pem)?;
                pem.into_bytes()
            }
        };
        let der = PrivatePkcs8KeyDer::from_pem_slice(&pem).ok();
        der.and_then(|der| Some((Key::from_pkcs8_der(der.clone_key()).ok()?, der.into()))).ok_or_else(|| {
            io::Error::other(format!("{path:?} is not a P-256 key as PKCS #8 in PEM; remove it to get a new account"))
        })
    }

    /// `None` if there is none, or a damaged one that only a new order can replace.
    pub(super) fn certificate(&self, host: &str) -> io::Result<Option<Certificate>> {
        let path = self.certificate_path(host);
        let warn =
            |error: &io::Error| tracing::warn!(file = %path.display(), %error, "a stored certificate is unusable");
        Ok(read(&path)?.and_then(|pem| Certificate::parse(&pem, host).inspect_err(warn).ok()))
    }

    pub(super) fn save_certificate(&self, host: &str, pem: &str) -> io::Result<()> {
        self.write(&self.certificate_path(host), pem)
    }

    /// A damaged file counts as none, since the next order rewrites it.
    pub(super) fn retry(&self, host: &str) -> io::Result<Option<Retry>> {
        #[derive(Deserialize)]
        struct Text {
            attempts: u32,
            not_before: String,
        }
        Ok(read(&self.retry_path(host))?.and_then(|bytes| {
            let Text { attempts, not_before } = toml::from_slice(&bytes).ok()?;
            Some(Retry { attempts, not_before: humantime::parse_rfc3339(&not_before).ok()? })
        }))
    }

    pub(super) fn save_retry(&self, host: &str, Retry { attempts, not_before }: Retry) -> io::Result<()> {
        let not_before = humantime::format_rfc3339_seconds(not_before);
        self.write(&self.retry_path(host), &format!("attempts = {attempts}\nnot_before = \"{not_before}\"\n"))
    }

    pub(super) fn clear_retry(&self, host: &str) -> io::Result<()> {
        let path = self.retry_path(host);
        unless_absent(fs::remove_file(&path), "remove", &path).map(drop)
    }

    pub(super) fn retry_path(&self, host: &str) -> PathBuf {
        self.0.join(format!("{host}.retry"))
    }

    fn certificate_path(&self, host: &str) -> PathBuf {
        self.0.join(format!("{host}.pem"))
    }

    /// Only this user can read the file, and a crash at any moment leaves all of the old text or all of the new.
    fn write(&self, path: &Path, text: &str) -> io::Result<()> {
        let write = || {
            DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
            let mut file = NamedTempFile::new_in(&self.0)?;
            file.write_all(text.as_bytes())?;
            file.as_file().sync_all()?;
            file.persist(path)?;
            File::open(&self.0)?.sync_all()
        };
        write().map_err(|error| while_doing(format_args!("write {}", path.display()), error))
    }
}

impl Certificate {
    /// Takes the PEM of a key and its chain, which must be for `host`.
    pub(super) fn parse(pem: &[u8], host: &str) -> io::Result<Self> {
        let identity = Identity::from_pem(pem, pem)?;
        if !identity.names().iter().any(|name| name == host) {
            return Err(io::Error::other(format!("the certificate is for {:?}, and not for {host}", identity.names())));
        }
        let (_, own) = x509_parser::parse_x509_certificate(&identity.certificates()[0]).map_err(io::Error::other)?;
        let [start, end] = [own.validity.not_before, own.validity.not_after].map(|time| time.timestamp());
        let renew_at = UNIX_EPOCH + Duration::from_secs((end - (end - start) / 3).try_into().unwrap_or(0));
        Ok(Self { identity, renew_at })
    }
}

/// A P-256 key: the only kind that instant-acme takes for an account, and the quickest in a handshake.
pub(super) fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

fn read(path: &Path) -> io::Result<Option<Vec<u8>>> {
    unless_absent(fs::read(path), "read", path)
}

fn unless_absent<T>(result: io::Result<T>, action: &str, path: &Path) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some).map_err(|error| while_doing(format_args!("{action} {}", path.display()), error)),
    }
}
