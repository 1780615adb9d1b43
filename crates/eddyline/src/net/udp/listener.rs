//! A server's UDP listeners: a socket and a task on each of its loops.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;

use eddyline_driver::Socket;
use futures_lite::FutureExt;

use super::UdpSocket;
use super::siblings::Siblings;
use crate::error::while_doing;
use crate::event_loop::current;
use crate::net::endpoint::ListenAddress;
use crate::net::listener::bind_with;
use crate::net::server::Settings;
use crate::net::supervision::ServerLoop;
use crate::net::{Address, ServerHandle};
use crate::time;

/// What a [`Server`](crate::Server) speaks on a UDP port: [`handle_datagrams`](super::handle_datagrams), or any function
/// from a [`UdpListener`] to a future.
pub trait UdpProtocol: Send + Sync + 'static {
    /// Called once on each loop. The future should finish its work and end once the server is
    /// [stopping](ServerHandle::stopping); an error shuts the server down.
    ///
    /// The listener has drained when the future has ended, every clone of its socket has been dropped and its queue has
    /// been sent. At the server's deadline the future is dropped and the socket closed.
    fn serve(self: Arc<Self>, listener: UdpListener) -> Pin<Box<dyn Future<Output = io::Result<()>>>>;
}

impl<F, Serving> UdpProtocol for F
where
    F: Fn(UdpListener) -> Serving + Send + Sync + 'static,
    Serving: Future<Output = io::Result<()>> + 'static,
{
    fn serve(self: Arc<Self>, listener: UdpListener) -> Pin<Box<dyn Future<Output = io::Result<()>>>> {
        Box::pin(self(listener))
    }
}

/// One loop's share of a server's UDP port. All that a peer sends from one address and port comes to the same loop.
#[derive(Debug)]
#[non_exhaustive]
pub struct UdpListener {
    /// This loop's socket.
    pub socket: UdpSocket,
    /// The server.
    pub server: ServerHandle,
    /// This loop's place among those that share the port, from 0.
    pub index: usize,
    /// How many loops share the port.
    pub loops: usize,
    pub(super) siblings: Siblings,
}

/// A UDP port that a server is to listen on.
pub(in crate::net) struct UdpPlan {
    pub(in crate::net) address: ListenAddress,
    pub(in crate::net) protocol: Arc<dyn UdpProtocol>,
}

/// A UDP port that has a socket for each loop, and is not receiving yet.
pub(in crate::net) struct BoundPort {
    pub(in crate::net) address: SocketAddr,
    sockets: Vec<Socket>,
    protocol: Arc<dyn UdpProtocol>,
}

impl UdpPlan {
    /// `streams` has the address that each of the server's stream listeners was given, and the one that it got.
    pub(in crate::net) async fn bind(
        self,
        streams: &[(&ListenAddress, &Address)],
        settings: &Settings,
        loops: usize,
    ) -> io::Result<BoundPort> {
        let twin = streams.iter().find(|(given, _)| **given == self.address);
        let wanted = match (twin, &self.address) {
            (Some((_, Address::Ip(wanted))), _) | (None, ListenAddress::Given(Address::Ip(wanted))) => *wanted,
            _ => {
                return Err(io::Error::new(
                    io::ErrorKind::InvalidInput,
                    "a UDP listener needs an IP address and a port",
                ));
            }
        };
        let open = |address: &Address| {
            current().driver().bind_datagram(address.as_ip().unwrap_or(wanted), &settings.socket, loops)
        };
        let (sockets, address) = bind_with("listen for UDP on", &wanted.into(), settings.when_taken, open).await?;
        Ok(BoundPort { address, sockets, protocol: self.protocol })
    }
}

impl BoundPort {
    /// Gives each socket to the loop that `loop_at` names for its index.
    pub(in crate::net) fn start(self, loop_at: impl Fn(usize) -> io::Result<ServerLoop>) -> io::Result<()> {
        let (address, loops) = (self.address, self.sockets.len());
        for (index, (socket, siblings)) in self.sockets.into_iter().zip(Siblings::of(loops)).enumerate() {
            let server_loop = loop_at(index)?;
            let (protocol, server) = (self.protocol.clone(), server_loop.server().clone());
            server_loop.spawn(move || async move {
                let served = match UdpSocket::attach(socket, address) {
                    Ok(socket) => {
                        run(protocol, UdpListener { socket, server: server.clone(), index, loops, siblings }).await
                    }
                    Err(error) => Err(error),
                };
                if let Err(error) = served.map_err(|error| while_doing(format_args!("serve UDP on {address}"), error)) {
                    tracing::error!(%error, "the server is shutting down");
                    server.fail(error.into());
                }
            })?;
        }
        Ok(())
    }
}

/// Serves until the listener has drained, or until the shutdown's deadline.
async fn run(protocol: Arc<dyn UdpProtocol>, listener: UdpListener) -> io::Result<()> {
    let (state, server) = (listener.socket.0.state.clone(), listener.server.clone());
    let serve = async {
        protocol.serve(listener).await?;
        state.until_closed().await;
        server.stopping().await;
        Ok(())
    };
    let deadline = async {
        server.stopping().await;
        time::sleep(server.settings().shutdown_deadline).await;
        tracing::warn!("the shutdown deadline has passed; closing a UDP listener that still has work");
        Ok(())
    };
    let served = serve.or(deadline).await;
    // The protocol may have queued a farewell as it was dropped.
    state.finish();
    state.close();
    state.until_closed().await;
    served
}
