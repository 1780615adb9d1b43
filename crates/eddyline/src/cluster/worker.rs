//! A worker process: an ordinary server whose connections come from the primary, or from its listeners.

use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::Duration;

use eddyline_driver::{Socket, sys};
use futures_lite::FutureExt;

use super::accept::accept;
use super::message::Message;
use crate::net::{Address, DescriptorSocket, Inlet, Protocol, run_until_signalled};
use crate::task::{self, JoinHandle};
use crate::watch::Watch;
use crate::{Server, process, time};

/// How long a retiring worker serves on, so that a client that has only just connected can send its request.
const GRACE: Duration = Duration::from_secs(1);

pub(super) async fn run(server: Server, protocol: impl Protocol) -> io::Result<()> {
    let taken = || io::Error::other("a worker's channel to its primary belongs to the cluster, but has been taken");
    let primary = process::parent()?.ok_or_else(taken)?;
    let (mut addresses, mut listeners) = (Vec::new(), Vec::new());
    loop {
        match Message::receive(&primary).await? {
            Some(Message::Listener(address, socket)) => {
                addresses.push(address);
                listeners.extend(socket.map(Watch::new).transpose()?);
            }
            Some(Message::Start) => break,
            _ => return Ok(()),
        }
    }
    let deadline = server.drain_deadline();
    let start = async {
        let inlet = server.listen_fed(addresses, protocol).await?;
        let server = inlet.server().clone();
        task::spawn(take_connections(primary, listeners, Rc::new(inlet)));
        Ok(server)
    };
    run_until_signalled(start, deadline).await
}

/// The server drains once this has let go of `inlet`.
async fn take_connections(primary: DescriptorSocket, listeners: Vec<Watch<Rc<OwnedFd>>>, inlet: Rc<Inlet>) {
    let accept_all = |(index, listener)| {
        let inlet = inlet.clone();
        task::spawn(async move {
            loop {
                admit(&inlet, index, accept(&listener).await);
            }
        })
    };
    let acceptors: Vec<JoinHandle<()>> = listeners.into_iter().enumerate().map(accept_all).collect();
    let retiring = obey(&primary, &inlet).await;
    acceptors.into_iter().for_each(JoinHandle::abort);
    // Closing the channel makes the primary deal elsewhere whatever it has sent meanwhile.
    drop(primary);
    if retiring && inlet.server().connections() > 0 {
        time::sleep(GRACE).or(inlet.server().stopping()).await;
    }
    inlet.server().shutdown();
}

/// Returns when it is time to drain: `true` to make way for a successor.
async fn obey(primary: &DescriptorSocket, inlet: &Inlet) -> bool {
    let mut serving = Message::Ready.send(primary).await.is_ok();
    while serving {
        let stopping = async {
            inlet.server().stopping().await;
            Ok(None)
        };
        match stopping.or(Message::receive(primary)).await {
            Ok(Some(Message::Connection(listener, socket))) => {
                // Acknowledged before a byte is read, so that the primary never deals a used connection again.
                serving = Message::Ready.send(primary).await.is_ok();
                Rc::into_inner(socket).into_iter().for_each(|socket| admit(inlet, listener, socket));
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

fn admit(inlet: &Inlet, listener: usize, socket: OwnedFd) {
    let peer = sys::net::peer_address(&socket).unwrap_or(Address::Unnamed);
    inlet.admit(listener, Socket::Os(socket), peer);
}
