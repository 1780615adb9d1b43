//! Echoes bytes over TLS.
//!
//! ```text
//! cargo run --release --example tls-echo 127.0.0.1:7443 cert.pem key.pem
//! openssl s_client -quiet -connect 127.0.0.1:7443
//! ```

use std::io;

use eddyline::{Pipeline, Server};
use eddyline_tls::{Acceptor, Identity};

fn main() -> io::Result<()> {
    let [address, certificate, key] = &std::env::args().skip(1).collect::<Vec<_>>()[..] else {
        return Err(io::Error::other("usage: tls-echo ADDRESS CERTIFICATE KEY"));
    };
    let tls = Acceptor::new(Identity::from_files(certificate, key)?)?;
    let echo = || Pipeline::new().handle(|input, channel| channel.write(input.take_all()));
    Server::bind(address)?.run(tls.secure(echo))
}
