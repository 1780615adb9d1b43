//! A UDP protocol made of a codec and a closure.

use std::io;
use std::net::SocketAddr;
use std::rc::Rc;

use eddyline_driver::pool;
use futures_lite::FutureExt;

use super::{Route, Transmit, UdpListener, UdpProtocol, UdpSocket};
use crate::net::worker::TIME_TO_READ;
use crate::{Error, time};

/// Turns each datagram into a message, and each reply into a datagram.
pub trait DatagramCodec: 'static {
    /// What arrives. It may borrow from the datagram.
    type Read<'a>;
    /// What is sent.
    type Write<'a>;

    /// An error drops the datagram.
    fn decode<'a>(&self, datagram: &'a [u8]) -> Result<Self::Read<'a>, Error>;

    /// Writes the payload to `datagram`, which is empty.
    fn encode(&self, message: Self::Write<'_>, datagram: &mut Vec<u8>) -> Result<(), Error>;
}

/// The codec whose messages are the datagrams' own bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct RawDatagrams;

impl DatagramCodec for RawDatagrams {
    type Read<'a> = &'a [u8];
    type Write<'a> = &'a [u8];

    fn decode<'a>(&self, datagram: &'a [u8]) -> Result<&'a [u8], Error> {
        Ok(datagram)
    }

    fn encode(&self, message: &[u8], datagram: &mut Vec<u8>) -> Result<(), Error> {
        datagram.extend_from_slice(message);
        Ok(())
    }
}

#[cfg(feature = "json")]
impl<In, Out> DatagramCodec for crate::codec::Json<In, Out>
where
    In: serde::de::DeserializeOwned + 'static,
    Out: serde::Serialize + 'static,
{
    type Read<'a> = In;
    type Write<'a> = Out;

    fn decode(&self, datagram: &[u8]) -> Result<In, Error> {
        serde_json::from_slice(datagram).map_err(Error::other)
    }

    fn encode(&self, message: Out, datagram: &mut Vec<u8>) -> Result<(), Error> {
        serde_json::to_writer(datagram, &message).map_err(Error::other)
    }
}

#[cfg(feature = "protobuf")]
impl<In, Out> DatagramCodec for crate::codec::Protobuf<In, Out>
where
    In: prost::Message + Default + 'static,
    Out: prost::Message + 'static,
{
    type Read<'a> = In;
    type Write<'a> = Out;

    fn decode(&self, datagram: &[u8]) -> Result<In, Error> {
        In::decode(datagram).map_err(Error::other)
    }

    fn encode(&self, message: Out, datagram: &mut Vec<u8>) -> Result<(), Error> {
        message.encode(datagram).map_err(Error::other)
    }
}

/// Answers the sender of one datagram, from the address that it was sent to.
///
/// To answer later, move a clone into a task. A shutdown waits for such clones, up to the server's deadline.
pub struct Responder<C> {
    socket: UdpSocket,
    codec: Rc<C>,
    route: Route,
}

crate::opaque_debug!(Responder<C>);

impl<C> Clone for Responder<C> {
    fn clone(&self) -> Self {
        Self { socket: self.socket.clone(), codec: self.codec.clone(), route: self.route }
    }
}

impl<C: DatagramCodec> Responder<C> {
    /// Who sent the datagram. Nothing in UDP proves it.
    pub fn peer(&self) -> SocketAddr {
        self.route.peer
    }

    /// Queues a datagram for the sender.
    ///
    /// # Errors
    ///
    /// If the message cannot be encoded, and as for [`UdpSocket::send_to`].
    pub fn send(&self, message: C::Write<'_>) -> io::Result<()> {
        self.send_by(message, self.route)
    }

    /// Like [`send`](Self::send), to somebody else.
    pub fn send_to(&self, message: C::Write<'_>, target: SocketAddr) -> io::Result<()> {
        self.send_by(message, if target == self.route.peer { self.route } else { target.into() })
    }

    fn send_by(&self, message: C::Write<'_>, route: Route) -> io::Result<()> {
        pool::with_scratch(0, |bytes| {
            self.codec.encode(message, bytes)?;
            self.socket.transmit(&Transmit { bytes, route: Some(route), ..Transmit::default() })
        })
    }
}

/// A protocol that decodes each datagram with `codec` and gives the message to `handler`. Each loop has its own clone of both.
///
/// A datagram that cannot be decoded is dropped, and a panic costs only the datagram that caused it.
pub fn handle_datagrams<C, H>(codec: C, handler: H) -> impl UdpProtocol
where
    C: DatagramCodec + Clone + Send + Sync,
    H: FnMut(C::Read<'_>, &Responder<C>) + Clone + Send + Sync + 'static,
{
    move |UdpListener { socket, server, .. }| {
        let (codec, mut handler) = (Rc::new(codec.clone()), handler.clone());
        async move {
            let serve = socket.for_each(|datagram| match codec.decode(datagram.bytes) {
                Ok(message) => {
                    handler(
                        message,
                        &Responder { socket: socket.clone(), codec: codec.clone(), route: datagram.route },
                    );
                }
                // The message may quote the peer, so it is logged with its control characters escaped.
                Err(error) => {
                    tracing::debug!(error = ?error.to_string(), peer = %datagram.route.peer, "dropped a datagram")
                }
            });
            let stop = async {
                server.stopping().await;
                time::sleep(TIME_TO_READ).await;
                Ok(())
            };
            async { Err(serve.await) }.or(stop).await
        }
    }
}
