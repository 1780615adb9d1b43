//! What the system's error codes mean to us, and the codes that the simulation reports.

use std::io;

use libc::{
    EACCES, ECONNABORTED, EHOSTDOWN, EHOSTUNREACH, EINTR, EMFILE, EMSGSIZE, ENETDOWN, ENETUNREACH, ENFILE, ENOBUFS,
    ENOMEM, ENOPROTOOPT, EPROTO, ETIMEDOUT,
};
pub(crate) use libc::{EADDRINUSE, EAFNOSUPPORT, ECONNREFUSED, ECONNRESET, EDESTADDRREQ, EPIPE};

/// Whether the process or the system is out of descriptors or memory, so that the same call may work later.
pub fn is_shortage(error: &io::Error) -> bool {
    is_any_of(error, &[EMFILE, ENFILE, ENOBUFS, ENOMEM])
}

/// Whether an error from a datagram socket says that an earlier datagram was not delivered. The socket is sound.
pub(crate) fn is_about_a_peer(error: &io::Error) -> bool {
    is_any_of(error, &[EACCES, ECONNREFUSED, EHOSTDOWN, EHOSTUNREACH, EMSGSIZE, ENETUNREACH, ENOPROTOOPT, EPROTO])
}

/// Whether an error from `accept` concerns one connection and leaves the listener sound.
pub(crate) fn concerns_one_connection(error: &io::Error) -> bool {
    is_any_of(
        error,
        &[ECONNABORTED, ECONNRESET, EHOSTDOWN, EHOSTUNREACH, EINTR, ENETDOWN, ENETUNREACH, EPROTO, ETIMEDOUT],
    )
}

fn is_any_of(error: &io::Error, codes: &[i32]) -> bool {
    error.raw_os_error().is_some_and(|code| codes.contains(&code))
}
