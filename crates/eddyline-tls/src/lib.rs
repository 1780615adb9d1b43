//! TLS 1.2 and 1.3 for eddyline, on [`rustls`].
//!
//! ```no_run
//! use eddyline::{Pipeline, Server};
//! use eddyline_tls::{Acceptor, Identity};
//!
//! fn main() -> std::io::Result<()> {
//!     let tls = Acceptor::new(Identity::from_files("cert.pem", "key.pem")?)?;
//!     let echo = || Pipeline::new().handle(|input, channel| channel.write(input.take_all()));
//!     Server::bind("127.0.0.1:7443")?.run(tls.secure(echo))
//! }
//! ```
//!
//! An [`Acceptor`] holds a server's settings and a [`Connector`] a client's. Each makes one [`Tls`] handler for each
//! connection, which goes at the bottom of the pipeline. A [`Session`] says what the two sides agreed on.
//!
//! rustls runs the handshake and then hands over its keys. The record layer after that is this crate's own. It encrypts
//! straight into the loop's buffers, so an idle connection holds its keys and no buffer.

mod acceptor;
mod connector;
mod error;
mod handler;
mod handshake;
mod key_exchange;
mod pem;
mod record;
mod sealer;
mod session;
mod settings;
mod store;
mod traffic;
mod verifier;

use std::sync::{Arc, LazyLock};
use std::time::Duration;

pub use rustls;
use rustls::crypto::CryptoProvider;
use rustls::crypto::aws_lc_rs::{self, kx_group};

pub use acceptor::{Acceptor, AcceptorOptions, ClientAuth};
pub use connector::Connector;
pub use error::TlsError;
pub use handler::Tls;
pub use pem::{Identity, Roots};
pub use record::is_tls;
pub use session::{Established, Session};
pub use store::CertificateStore;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| {
    // rustls's own list puts P-384 second, which makes a handshake with an older peer several times as costly.
    let kx_groups = vec![kx_group::X25519MLKEM768, kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1];
    let provider = CryptoProvider { kx_groups, ..aws_lc_rs::default_provider() };
    // The first random bytes take milliseconds of gathering entropy, which the first handshake should not wait for.
    _ = provider.secure_random.fill(&mut [0]);
    Arc::new(provider)
});

#[cfg(doctest)]
#[doc = include_str!("../../../docs/guides/tls.md")]
struct Manual;
