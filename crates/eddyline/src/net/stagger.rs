//! Trying several addresses with a staggered start, so that a dead one costs a moment and not a timeout (RFC 8305).

use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::Poll;
use std::time::Duration;

use super::lookup::no_address;
use crate::time::{self, Sleep};

/// How long an attempt has before the next one starts beside it.
const HEAD_START: Duration = Duration::from_millis(250);

/// The first attempt to succeed. The others are dropped.
pub(super) async fn first_to_connect<T, F: Future<Output = io::Result<T>>>(
    addresses: Vec<SocketAddr>,
    attempt: impl Fn(SocketAddr) -> F,
) -> io::Result<T> {
    let mut untried = alternate_families(addresses).into_iter();
    let (mut attempts, mut failures) = (Vec::new(), Vec::new());
    let mut head_start: Option<Sleep> = None;
    poll_fn(|context| {
        loop {
            let mut index = 0;
            while let Some((address, attempt)) = attempts.get_mut(index) {
                match Pin::<Box<F>>::as_mut(attempt).poll(context) {
                    Poll::Ready(Ok(connected)) => return Poll::Ready(Ok(connected)),
                    Poll::Ready(Err(error)) => {
                        failures.push((*address, error));
                        drop(attempts.remove(index));
                        head_start = None;
                    }
                    Poll::Pending => index += 1,
                }
            }
            if head_start.as_mut().is_some_and(|sleep| Pin::new(sleep).poll(context).is_pending()) {
                return Poll::Pending;
            }
            let Some(address) = untried.next() else {
                return if attempts.is_empty() {
                    Poll::Ready(Err(summary(std::mem::take(&mut failures))))
                } else {
                    Poll::Pending
                };
            };
            attempts.push((address, Box::pin(attempt(address))));
            head_start = Some(time::sleep(HEAD_START));
        }
    })
    .await
}

/// Keeps the resolver's first choice first, and then lets IPv6 and IPv4 take turns.
fn alternate_families(addresses: Vec<SocketAddr>) -> Vec<SocketAddr> {
    let preferred = addresses.first().map(SocketAddr::is_ipv6);
    let mut seen = [0_usize; 2];
    let mut ranked = Vec::new();
    for address in addresses {
        let family = usize::from(Some(address.is_ipv6()) != preferred);
        seen[family] += 1;
        ranked.push((seen[family], family, address));
    }
    ranked.sort();
    ranked.into_iter().map(|(.., address)| address).collect()
}

/// Names every address with its failure. A refusal is the source and gives the kind, since it shows that the host itself
/// was reached.
fn summary(failures: Vec<(SocketAddr, io::Error)>) -> io::Error {
    #[derive(Debug, thiserror::Error)]
    #[error("{each}")]
    struct AllFailed {
        each: String,
        source: io::Error,
    }

    let each = failures.iter().map(|(address, error)| format!("{address}: {error}")).collect::<Vec<_>>().join("; ");
    let errors = failures.into_iter().map(|(_, error)| error);
    match errors.min_by_key(|error| error.kind() != io::ErrorKind::ConnectionRefused) {
        Some(source) => io::Error::new(source.kind(), AllFailed { each, source }),
        None => no_address(),
    }
}
