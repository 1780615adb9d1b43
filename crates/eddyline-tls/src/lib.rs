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
//! rustls runs the handshake and then hands over its ciphers. Records go straight between those and the loop's buffers,
//! so an idle connection holds its keys and no buffer.

mod acceptor;
mod certificates;
mod connector;
mod error;
mod handler;
mod handshake;
mod pem;
mod record;
mod sealer;
mod session;
mod traffic;

use std::sync::{Arc, LazyLock};
use std::time::Duration;

pub use rustls;
use rustls::crypto::CryptoProvider;
use rustls::crypto::ring::{self, kx_group};

pub use acceptor::{Acceptor, AcceptorOptions, ClientAuth};
pub use connector::Connector;
pub use error::TlsError;
pub use handler::Tls;
pub use pem::{Identity, Roots};
pub use record::is_tls;
pub use session::{Established, Session};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but it builds with a C compiler alone")]
static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| {
    // ring's own list starts with P-384, which makes a client's handshake several times as costly for both sides.
    let kx_groups = vec![kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1];
    Arc::new(CryptoProvider { kx_groups, ..ring::default_provider() })
});

#[cfg(doctest)]
#[doc = include_str!("../../../docs/tls.md")]
struct Manual;
