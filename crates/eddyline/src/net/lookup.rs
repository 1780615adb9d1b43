//! Name lookup, on a stage of its own so that a slow resolver holds up nothing else.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::LazyLock;

use crate::error::while_doing;
use crate::stage::{self, Closures};

/// How many lookups may be in progress. Further ones wait their turn.
const MAX_LOOKUPS: usize = 32;

/// The addresses of `host:port`, in the system resolver's order of preference. Nothing is cached.
pub async fn lookup(name: impl Into<String>) -> io::Result<Vec<SocketAddr>> {
    static LOOKUPS: LazyLock<Closures> = LazyLock::new(|| stage::service("lookup").threads(1..=MAX_LOOKUPS).closures());
    let name = name.into();
    match name.parse() {
        Ok(address) => Ok(vec![address]),
        Err(_) => LOOKUPS.run(move || lookup_blocking(&name)).reply_only().await?,
    }
}

pub(super) fn lookup_blocking(name: &str) -> io::Result<Vec<SocketAddr>> {
    let addresses = name.to_socket_addrs();
    addresses.map(Iterator::collect).map_err(|error| while_doing(format_args!("resolve {name:?} as HOST:PORT"), error))
}

pub(super) fn no_address() -> io::Error {
    io::Error::new(io::ErrorKind::NotFound, "the name has no address")
}
