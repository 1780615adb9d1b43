//! The hosts whose certificates cannot be obtained or renewed, for an admin page to name.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use eddyline::sync::lock;

/// By the number of the [`FailureNote`].
static FAILURES: Mutex<BTreeMap<u64, CertificateFailure>> = Mutex::new(BTreeMap::new());

/// A host whose certificate is due, and could not be obtained by ACME or stored.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CertificateFailure {
    /// The host's name.
    pub host: String,
    /// Why the last attempt failed.
    pub cause: String,
}

/// The certificates that this process's web servers are failing to obtain or renew.
pub fn certificate_failures() -> Vec<CertificateFailure> {
    lock(&FAILURES).values().cloned().collect()
}

/// One keeper's place in [`certificate_failures`].
pub(super) struct FailureNote(u64);

impl FailureNote {
    pub(super) fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }

    pub(super) fn set(&self, host: &str, cause: impl ToString) {
        lock(&FAILURES).insert(self.0, CertificateFailure { host: host.to_owned(), cause: cause.to_string() });
    }

    pub(super) fn is_set(&self) -> bool {
        lock(&FAILURES).contains_key(&self.0)
    }

    pub(super) fn clear(&self) {
        lock(&FAILURES).remove(&self.0);
    }
}

impl Drop for FailureNote {
    fn drop(&mut self) {
        self.clear();
    }
}
