//! Binding an address, and accepting on it for as long as the server runs.

use std::io;
use std::rc::Rc;
use std::time::Duration;

use async_channel::{Receiver, Sender};
use eddyline_driver::sys::errors::is_shortage;
use eddyline_driver::sys::inherited;
use eddyline_driver::{Close, Outcome, Socket, Token};
use futures_lite::FutureExt;

use super::endpoint::ListenAddress;
use super::{Address, Ingress, Server, ServerHandle, SocketOptions};
use crate::error::while_doing;
use crate::event_loop::{Core, Source, current};
use crate::time::{self, BackOff};

const FIRST_RETRY: Duration = Duration::from_millis(10);
const LONGEST_RETRY: Duration = Duration::from_secs(1);
/// How long accepting rests when the process is out of descriptors or memory. The connection waits in the kernel.
const REST_WHEN_EXHAUSTED: Duration = Duration::from_millis(50);

/// What a server does when an address cannot be had as it starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WhenTaken {
    /// Fail at once.
    Fail,
    /// Try again for this long, backing off from 10 ms to 1 s. It also waits for an address that the machine does not
    /// have yet.
    RetryFor(Duration),
    /// Try up to this many of the following ports.
    TryNextPorts(u16),
}

/// A bound socket that is not accepting yet.
pub(super) struct Listener {
    /// Which of the server's endpoints it is for.
    pub(super) index: usize,
    pub(super) address: Address,
    pub(super) socket: Socket,
}

/// Binds the server's endpoints in order. The further sockets of an endpoint that stands for several come last.
pub(super) async fn bind_all(server: &Server) -> io::Result<Vec<Listener>> {
    let mut wanted = Vec::new();
    // Plain `systemd` takes the sockets that are left, so it has to choose last.
    let mut plans: Vec<_> = server.listeners.iter().map(|plan| &plan.address).enumerate().collect();
    plans.sort_by_key(|(_, address)| matches!(address, ListenAddress::Inherited(None)));
    for (index, address) in plans {
        wanted.extend(claim(address)?.into_iter().enumerate().map(|(rank, address)| (rank, index, address)));
    }
    wanted.sort_by_key(|&(rank, index, _)| (rank, index));

    let (settings, mut listeners) = (&server.settings, Vec::new());
    for (_, index, address) in wanted {
        listeners.push(bind(index, &address, &settings.socket, settings.when_taken).await?);
    }
    Ok(listeners)
}

/// The addresses that `wanted` stands for. Any inherited sockets among them are now spoken for.
fn claim(wanted: &ListenAddress) -> io::Result<Vec<Address>> {
    let (claimed, name) = match wanted {
        ListenAddress::Given(address) => {
            (inherited::claim_address(address).map(|()| vec![address.clone()]), address.to_string())
        }
        ListenAddress::Inherited(Some(name)) => (inherited::claim_name(name), format!("systemd:{name}")),
        ListenAddress::Inherited(None) => (inherited::claim_rest(), "systemd".to_owned()),
    };
    claimed.map_err(|error| while_doing(format_args!("listen on {name}"), error))
}

pub(super) async fn bind(
    index: usize,
    wanted: &Address,
    options: &SocketOptions,
    policy: WhenTaken,
) -> io::Result<Listener> {
    let (socket, address) =
        bind_with("listen on", wanted, policy, |address| current().driver().listen(address, options)).await?;
    Ok(Listener { index, address, socket })
}

/// Calls `open` with `wanted`, and again as `policy` says while the address is taken. An error names the `action`.
pub(super) async fn bind_with<T>(
    action: &str,
    wanted: &Address,
    mut policy: WhenTaken,
    open: impl Fn(&Address) -> io::Result<T>,
) -> io::Result<T> {
    let (began, mut address, mut back_off) = (time::now(), wanted.clone(), BackOff::new(FIRST_RETRY, LONGEST_RETRY));
    loop {
        let error = match open(&address) {
            Ok(opened) => return Ok(opened),
            Err(error) => error,
        };
        let is_taken = error.kind() == io::ErrorKind::AddrInUse;
        let may_come = is_taken || error.kind() == io::ErrorKind::AddrNotAvailable;
        match (&mut policy, &mut address) {
            (WhenTaken::RetryFor(patience), _) if may_come && time::now() - began < *patience => {
                time::sleep(back_off.next_delay()).await;
            }
            (WhenTaken::TryNextPorts(left @ 1..), Address::Ip(next)) if is_taken && next.port() < u16::MAX => {
                *left -= 1;
                next.set_port(next.port() + 1);
            }
            (_, last) if last == wanted => return Err(while_doing(format_args!("{action} {wanted}"), error)),
            (_, last) => return Err(while_doing(format_args!("{action} any of {wanted} to {last}"), error)),
        }
    }
}

impl Listener {
    /// Accepts until the server shuts down. If the socket fails, the address is bound again.
    ///
    /// The driver gets the socket in this call, not at the first poll. It may open a descriptor for it, and a server
    /// must hold all that it needs by the time it reports that it listens.
    pub(super) fn run(self, ingress: Ingress) -> impl Future<Output = ()> {
        let Self { index, address, socket } = self;
        let mut accepting = Acceptor::start(index, socket, &ingress);
        async move {
            let mut back_off = BackOff::new(FIRST_RETRY, LONGEST_RETRY);
            while let Some(error) = until_closed(accepting, &address, ingress.server()).await {
                tracing::error!(%address, %error, "a listener failed; binding its address again");
                let Some(socket) = rebind(&address, ingress.server(), &mut back_off).await else { return };
                accepting = Acceptor::start(index, socket, &ingress);
            }
        }
    }
}

/// A socket that the driver accepts on.
struct Accepting {
    token: Token,
    failures: Receiver<io::Error>,
}

/// Closes the socket when the server shuts down, or when the socket fails, in which case the error is returned.
async fn until_closed(accepting: Accepting, address: &Address, server: &ServerHandle) -> Option<io::Error> {
    let Accepting { token, failures } = accepting;
    let stopping = async {
        server.stopping().await;
        None
    };
    let failure = stopping.or(retry_until_failure(token, address, &failures)).await;
    current().driver().close(token, Close::Orderly);
    // The queue ends when the socket has closed, after any connections that were accepted meanwhile.
    while failures.recv().await.is_ok() {}
    failure
}

/// Tries until the address is bound or the server shuts down.
async fn rebind(address: &Address, server: &ServerHandle, back_off: &mut BackOff) -> Option<Socket> {
    loop {
        time::sleep(back_off.next_delay()).or(server.stopping()).await;
        if server.is_stopping() {
            return None;
        }
        match current().driver().listen(address, &server.settings().socket) {
            Ok((socket, _)) => return Some(socket),
            Err(error) => tracing::warn!(%address, %error, "cannot bind the address yet"),
        }
    }
}

/// Keeps the listener going through shortages. Returns an error that means that the socket itself has failed.
async fn retry_until_failure(token: Token, address: &Address, failures: &Receiver<io::Error>) -> Option<io::Error> {
    const WARNING_INTERVAL: Duration = Duration::from_secs(10);
    let mut warned = None;
    loop {
        let error = failures.recv().await.ok()?;
        if !is_shortage(&error) {
            return Some(error);
        }
        if warned.is_none_or(|warned| time::recent() - warned >= WARNING_INTERVAL) {
            warned = Some(time::recent());
            tracing::warn!(%address, %error, "cannot accept for now; new connections wait until others close");
        }
        time::sleep(REST_WHEN_EXHAUSTED).await;
        current().driver().set_reading(token, true);
    }
}

struct Acceptor {
    token: Token,
    index: usize,
    ingress: Ingress,
    /// Accepting stops at each error, so at most one waits here.
    report: Sender<io::Error>,
}

impl Acceptor {
    fn start(index: usize, socket: Socket, ingress: &Ingress) -> Accepting {
        let (core, (report, failures)) = (current(), async_channel::unbounded());
        let token = core.sources.insert(|token| Rc::new(Self { token, index, ingress: ingress.clone(), report })).token;
        core.driver().accept(token, socket);
        Accepting { token, failures }
    }
}

impl Source for Acceptor {
    fn complete(&self, _: &Core, outcome: Outcome) {
        match outcome {
            Outcome::Accepted(socket, peer) => self.ingress.admit(self.index, socket, peer),
            Outcome::Failed(error) => _ = self.report.try_send(error),
            _ => {}
        }
    }
}
