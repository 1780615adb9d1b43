//! Listening sockets that the process was started with, as systemd passes them.
#![expect(unsafe_code, reason = "an inherited descriptor has no safe interface")]

use std::os::fd::{BorrowedFd, OwnedFd, RawFd};
use std::sync::{LazyLock, OnceLock};
use std::{env, io};

use rustix::io::{FdFlags, fcntl_setfd};
use socket2::{SockRef, Type};

use super::net::from_os;
use crate::Address;

const FIRST_DESCRIPTOR: RawFd = 3;

/// They stay open for the life of the process, and each listener gets a duplicate.
struct Inherited {
    descriptor: OwnedFd,
    name: String,
    address: Address,
    claim: OnceLock<Claim>,
}

/// How a socket was first asked for. One that two servers accepted on would give each a share of the other's clients.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Claim {
    ByNameOrAddress,
    AmongTheRest,
}

impl Inherited {
    fn claim(&self, how: Claim) -> bool {
        *self.claim.get_or_init(|| how) == how
    }

    fn claim_singly(&self) -> io::Result<Address> {
        let taken = "a server that listens on plain `systemd` has taken the socket; give that server `systemd:NAME`";
        match self.claim(Claim::ByNameOrAddress) {
            true => Ok(self.address.clone()),
            false => Err(io::Error::new(io::ErrorKind::ResourceBusy, taken)),
        }
    }
}

static INHERITED: LazyLock<Vec<Inherited>> = LazyLock::new(|| {
    let number = |name| env::var(name).ok()?.parse::<RawFd>().ok();
    // Children inherit the variables but not the sockets, and the process id tells them so.
    let is_ours = number("LISTEN_PID").is_some_and(|id| id.cast_unsigned() == std::process::id());
    let count = number("LISTEN_FDS").filter(|_| is_ours).unwrap_or(0);
    let names = env::var("LISTEN_FDNAMES").unwrap_or_default();
    let mut names = names.split(':');
    let adopt = |descriptor| {
        // SAFETY: by these variables the parent says that the descriptor is open and is this process's to use. It
        // is borrowed only until it has been duplicated, so other code that closes it later does no harm.
        let descriptor = unsafe { BorrowedFd::borrow_raw(descriptor) };
        let (name, socket) = (names.next().unwrap_or_default().to_owned(), SockRef::from(&descriptor));
        fcntl_setfd(descriptor, FdFlags::CLOEXEC).ok()?;
        let is_listener = socket.r#type().ok()? == Type::STREAM && socket.peer_addr().is_err();
        let address = from_os(&socket.local_addr().ok().filter(|_| is_listener)?);
        Some(Inherited { descriptor: descriptor.try_clone_to_owned().ok()?, name, address, claim: OnceLock::new() })
    };
    (FIRST_DESCRIPTOR..FIRST_DESCRIPTOR.saturating_add(count)).filter_map(adopt).collect()
});

/// Duplicates the inherited sockets, if that has not been done. The sooner this is called, the less chance other code has
/// had to close one and reuse its number.
pub fn adopt() {
    LazyLock::force(&INHERITED);
}

/// The addresses of the inherited listeners called `name`. Listening on one of them uses that socket.
pub fn claim_name(name: &str) -> io::Result<Vec<Address>> {
    let named = INHERITED.iter().filter(|inherited| inherited.name == name);
    at_least_one(named.map(Inherited::claim_singly).collect::<io::Result<_>>()?)
}

/// Keeps the inherited listener on `address`, if there is one, from [`claim_rest`].
pub fn claim_address(address: &Address) -> io::Result<()> {
    find(address).map(Inherited::claim_singly).transpose().map(drop)
}

/// The addresses of the inherited listeners that have not been claimed by name or address.
pub fn claim_rest() -> io::Result<Vec<Address>> {
    let rest = INHERITED.iter().filter(|inherited| inherited.claim(Claim::AmongTheRest));
    at_least_one(rest.map(|inherited| inherited.address.clone()).collect())
}

fn at_least_one(addresses: Vec<Address>) -> io::Result<Vec<Address>> {
    let none = "the process was passed no such socket in LISTEN_FDS and LISTEN_FDNAMES";
    if addresses.is_empty() { Err(io::Error::new(io::ErrorKind::NotFound, none)) } else { Ok(addresses) }
}

/// A duplicate of the inherited socket that listens on `wanted`, if there is one.
pub(crate) fn listener_for(wanted: &Address) -> io::Result<Option<socket2::Socket>> {
    find(wanted).map(|inherited| Ok(inherited.descriptor.try_clone()?.into())).transpose()
}

fn find(wanted: &Address) -> Option<&'static Inherited> {
    // `ListenStream=80` makes one socket on `[::]` for both families.
    let any_port = |address: &Address| address.as_ip().filter(|ip| ip.ip().is_unspecified()).map(|ip| ip.port());
    let exact = INHERITED.iter().find(|inherited| inherited.address == *wanted);
    let wildcard = || {
        INHERITED
            .iter()
            .find(|inherited| any_port(&inherited.address).is_some_and(|port| any_port(wanted) == Some(port)))
    };
    exact.or_else(wildcard)
}
