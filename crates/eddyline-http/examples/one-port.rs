//! One port that speaks HTTP and lines, each plain or over TLS.
//!
//! ```text
//! cargo run --release --example one-port 127.0.0.1:8443 cert.pem key.pem
//! curl http://127.0.0.1:8443/
//! curl --cacert cert.pem https://localhost:8443/
//! echo hello | nc -N 127.0.0.1 8443
//! echo hello | openssl s_client -quiet -connect 127.0.0.1:8443
//! ```

use std::io;

use eddyline::codec::Lines;
use eddyline::handler::Detect;
use eddyline::{Pipeline, Server};
use eddyline_http::{Http, Router, is_http};
use eddyline_tls::{Acceptor, Identity, is_tls};

fn main() -> io::Result<()> {
    let [address, certificate, key] = &std::env::args().skip(1).collect::<Vec<_>>()[..] else {
        return Err(io::Error::other("usage: one-port ADDRESS CERTIFICATE KEY"));
    };
    let tls = Acceptor::new(Identity::from_files(certificate, key)?)?.alpn(["h2", "http/1.1"]);
    let http = Http::new(Router::new().get("/", |request| format!("secure: {}\n", request.connection().secure)));
    let shout = || Pipeline::new().then(Lines::new()).handle(|line, channel| channel.write(line.to_uppercase()));
    let plain = || Detect::new().when(is_http, http.clone()).otherwise(shout);

    Server::bind(address)?.run(Detect::new().when(is_tls, tls.secure(plain())).otherwise(plain()))
}
