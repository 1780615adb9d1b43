//! Making P-384 a server's last choice of key exchange.
//!
//! A rustls server ignores the order of its provider's groups, and prefers P-384 to X25519 and P-256. Clients send their
//! first key for one of those two, so each that lacks the post-quantum exchange would pay another round trip and several
//! times the CPU. No setting changes that, so P-384 withdraws from a hello that offers a cheaper group.

use std::cell::Cell;
use std::sync::{Arc, LazyLock};

use rustls::crypto::aws_lc_rs::kx_group::SECP384R1;
use rustls::crypto::{ActiveKeyExchange, CryptoProvider, SupportedKxGroup};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::{NamedGroup, ProtocolVersion};

use crate::{CertificateStore, PROVIDER};

/// Use it together with [`GroupRecorder`].
pub(crate) static SERVER_PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| {
    let mut provider = CryptoProvider::clone(&PROVIDER);
    provider.kx_groups.retain(|group| group.name() != NamedGroup::secp384r1);
    provider.kx_groups.push(&LastResort);
    Arc::new(provider)
});

thread_local! {
    /// A group is static and is not shown the hello. The resolver is, just before rustls chooses a group in the same call.
    static OFFERS_CHEAPER_GROUP: Cell<bool> = const { Cell::new(false) };
}

/// Chooses a certificate from the store, and notes which groups the hello offers.
#[derive(Debug)]
pub(crate) struct GroupRecorder(pub(crate) CertificateStore);

/// P-384, for a client that has nothing cheaper.
#[derive(Debug)]
struct LastResort;

impl ResolvesServerCert for GroupRecorder {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let is_cheaper = |group: &NamedGroup| matches!(group, NamedGroup::X25519 | NamedGroup::secp256r1);
        OFFERS_CHEAPER_GROUP.set(hello.named_groups().unwrap_or_default().iter().any(is_cheaper));
        self.0.resolve(hello)
    }
}

impl SupportedKxGroup for LastResort {
    fn start(&self) -> Result<Box<dyn ActiveKeyExchange>, rustls::Error> {
        SECP384R1.start()
    }

    fn name(&self) -> NamedGroup {
        SECP384R1.name()
    }

    fn fips(&self) -> bool {
        SECP384R1.fips()
    }

    fn usable_for_version(&self, _: ProtocolVersion) -> bool {
        !OFFERS_CHEAPER_GROUP.get()
    }
}
