//! Echoes the bytes of each stream, and each datagram, over QUIC. The pipeline is the one that `tls-echo` has.
//!
//! ```text
//! cargo run --release --example quic-echo 127.0.0.1:7443 cert.pem key.pem
//! ```

use std::io;

use eddyline::{Pipeline, Server};
use eddyline_quic::{Connection, Quic};
use eddyline_tls::{Acceptor, Identity};

fn main() -> io::Result<()> {
    let [address, certificate, key] = &std::env::args().skip(1).collect::<Vec<_>>()[..] else {
        return Err(io::Error::other("usage: quic-echo ADDRESS CERTIFICATE KEY"));
    };
    let tls = Acceptor::new(Identity::from_files(certificate, key)?)?.alpn(["echo"]);
    let echo = || Pipeline::new().handle(|input, channel| channel.write(input.take_all()));
    Server::bind(address)?.run_udp(Quic::new(&tls, echo)?.on_connection(echo_datagrams))
}

async fn echo_datagrams(connection: Connection) {
    while let Ok(datagram) = connection.receive_datagram().await {
        // One that is too long for the way back is lost, as any datagram may be.
        _ = connection.send_datagram(datagram);
    }
}
