//! Listening sockets that the process was started with, as systemd passes them.
#![expect(unsafe_code, reason = "an inherited descriptor has no safe interface")]

use std::os::fd::{BorrowedFd, OwnedFd, RawFd};
use std::sync::LazyLock;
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
        Some(Inherited { descriptor: descriptor.try_clone_to_owned().ok()?, name, address })
    };
    (FIRST_DESCRIPTOR..FIRST_DESCRIPTOR.saturating_add(count)).filter_map(adopt).collect()
});

/// The address of the inherited listener called `name`, or else of the first. Listening on it uses that socket.
pub fn inherited_address(name: Option<&str>) -> io::Result<Address> {
    let found = INHERITED.iter().find(|inherited| name.is_none_or(|name| inherited.name == name));
    found.map(|inherited| inherited.address.clone()).ok_or_else(|| {
        io::Error::new(
            io::ErrorKind::NotFound,
            "the process was passed no such socket in LISTEN_FDS and LISTEN_FDNAMES",
        )
    })
}

/// A duplicate of the inherited socket that listens on `wanted`, if there is one.
pub(crate) fn listener_for(wanted: &Address) -> io::Result<Option<socket2::Socket>> {
    // `ListenStream=80` makes one socket on `[::]` for both families.
    let any_port = |address: &Address| address.as_ip().filter(|ip| ip.ip().is_unspecified()).map(|ip| ip.port());
    let exact = INHERITED.iter().find(|inherited| inherited.address == *wanted);
    let wildcard = || {
        INHERITED
            .iter()
            .find(|inherited| any_port(&inherited.address).is_some_and(|port| any_port(wanted) == Some(port)))
    };
    exact.or_else(wildcard).map(|inherited| Ok(inherited.descriptor.try_clone()?.into())).transpose()
}
