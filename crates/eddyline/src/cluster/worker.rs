//! A worker process: an ordinary server whose connections come from the primary, or from its listeners.

use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::Duration;

use eddyline_driver::{Socket, sys};
use futures_lite::FutureExt;

use super::accept::accept;
use super::message::Message;
use super::report;
use crate::net::{Address, DescriptorSocket, Ingress, Protocol, run_until_signalled};
use crate::task::{self, JoinHandle};
use crate::watch::Watch;
use crate::{Server, process, time};

/// How long a retiring worker serves on, so that a client that has only just connected can send its request.
const GRACE: Duration = Duration::from_secs(1);

pub(super) async fn run(server: Server, protocol: impl Protocol) -> io::Result<()> {
    let taken = || io::Error::other("a worker's channel to its primary belongs to the cluster, but has been taken");
    let primary = process::parent()?.ok_or_else(taken)?;
    let (mut addresses, mut listeners, mut endpoint_count) = (Vec::new(), Vec::new(), 0);
    loop {
        let (index, address, socket) = match Message::receive(&primary).await? {
            Some(Message::Listener(address, socket)) => {
                endpoint_count += 1;
                (endpoint_count - 1, address, socket)
            }
            Some(Message::FurtherSocket(index, address, socket)) => (index, address, socket),
            Some(Message::Start(reports)) => break report::keep_for_reporter(reports.and_then(Rc::into_inner)),
            _ => return Ok(()),
        };
        addresses.push(address);
        listeners.extend(socket.map(Watch::new).transpose()?.map(|socket| (index, socket)));
    }
    if endpoint_count != server.endpoint_count() {
        return Err(io::Error::other("this build has another number of listeners than its primary; restart both"));
    }
    let deadline = server.drain_deadline();
    let start = async {
        let ingress = server.serve_admitted(addresses, protocol).await?;
        let server = ingress.server().clone();
        task::spawn(take_connections(primary, listeners, Rc::new(ingress)));
        Ok(server)
    };
    run_until_signalled(start, deadline).await
}

/// The server drains once this has let go of `ingress`.
async fn take_connections(
    primary: DescriptorSocket,
    listeners: Vec<(usize, Watch<Rc<OwnedFd>>)>,
    ingress: Rc<Ingress>,
) {
    let accept_all = |(index, listener)| {
        let ingress = ingress.clone();
        task::spawn(async move {
            loop {
                admit(&ingress, index, accept(&listener).await);
            }
        })
    };
    let acceptors: Vec<JoinHandle<()>> = listeners.into_iter().map(accept_all).collect();
    let retiring = follow_primary(&primary, &ingress).await;
    acceptors.into_iter().for_each(JoinHandle::abort);
    // Closing the channel makes the primary deal elsewhere whatever it has sent meanwhile.
    drop(primary);
    if retiring && ingress.server().connections() > 0 {
        time::sleep(GRACE).or(ingress.server().stopping()).await;
    }
    ingress.server().shutdown();
}

/// Returns when it is time to drain: `true` to make way for a successor.
async fn follow_primary(primary: &DescriptorSocket, ingress: &Ingress) -> bool {
    let mut serving = Message::Ready.send(primary).await.is_ok();
    while serving {
        let stopping = async {
            ingress.server().stopping().await;
            Ok(None)
        };
        match stopping.or(Message::receive(primary)).await {
            Ok(Some(Message::Connection(listener, socket))) => {
                // Acknowledged before a byte is read, so that the primary never deals a used connection again.
                serving = Message::Ready.send(primary).await.is_ok();
                Rc::into_inner(socket).into_iter().for_each(|socket| admit(ingress, listener, socket));
            }
            Ok(order) => return matches!(order, Some(Message::Retire)),
            Err(error) => {
                tracing::debug!(%error, "cannot take a connection from the primary");
                serving = Message::Declined.send(primary).await.is_ok();
            }
        }
    }
    false
}

fn admit(ingress: &Ingress, listener: usize, socket: OwnedFd) {
    let peer = sys::net::peer_address(&socket).unwrap_or(Address::Unnamed);
    ingress.admit(listener, Socket::Os(socket), peer);
}
