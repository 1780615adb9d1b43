//! What a primary and its workers say to each other. After a restart the two are different builds, so it is plain text.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;

use crate::net::{Address, DescriptorSocket, Endpoint};

#[derive(Debug)]
pub(super) enum Message {
    /// To a new worker, for each listener in order, with the socket if the worker is to accept for itself.
    Listener(Address, Option<Rc<OwnedFd>>),
    /// The same for a further socket of the listener with this index, as when it has inherited several.
    FurtherSocket(usize, Address, Option<Rc<OwnedFd>>),
    /// That was the last listener. The socket takes the worker's reports.
    Start(Option<Rc<OwnedFd>>),
    /// A connection, from the listener with this index.
    Connection(usize, Rc<OwnedFd>),
    /// A successor is serving: take no more connections, and drain.
    Retire,
    /// The cluster is stopping: drain.
    Stop,
    /// From a worker: it is serving, and has taken the last connection if there was one.
    Ready,
    /// From a worker: it could not take the last connection.
    Declined,
}

impl Message {
    pub(super) async fn send(&self, channel: &DescriptorSocket) -> io::Result<()> {
        let (text, socket) = match self {
            Self::Listener(address, socket) => (format!("listener {address}"), socket.as_ref()),
            Self::FurtherSocket(listener, address, socket) => (format!("socket {listener} {address}"), socket.as_ref()),
            Self::Connection(listener, socket) => (format!("connection {listener}"), Some(socket)),
            Self::Start(reports) => ("start".into(), reports.as_ref()),
            Self::Retire => ("retire".into(), None),
            Self::Stop => ("stop".into(), None),
            Self::Ready => ("ready".into(), None),
            Self::Declined => ("declined".into(), None),
        };
        channel.send(text.as_bytes(), socket.map(AsFd::as_fd).as_slice()).await
    }

    /// `None` once the other process has gone.
    pub(super) async fn receive(channel: &DescriptorSocket) -> io::Result<Option<Self>> {
        let Some((bytes, mut sockets)) = channel.receive().await? else { return Ok(None) };
        let text = String::from_utf8_lossy(&bytes);
        let unknown = || io::Error::new(io::ErrorKind::InvalidData, format!("unknown cluster message {text:?}"));
        Self::parse(&text, sockets.pop().map(Rc::new)).map(Some).ok_or_else(unknown)
    }

    fn parse(text: &str, socket: Option<Rc<OwnedFd>>) -> Option<Self> {
        Some(match text.split_once(' ').unwrap_or((text, "")) {
            ("listener", address) => Self::Listener(parse_address(address)?, socket),
            ("socket", rest) => {
                let (listener, address) = rest.split_once(' ')?;
                Self::FurtherSocket(listener.parse().ok()?, parse_address(address)?, socket)
            }
            ("connection", listener) => Self::Connection(listener.parse().ok()?, socket?),
            ("start", _) => Self::Start(socket),
            ("retire", _) => Self::Retire,
            ("stop", _) => Self::Stop,
            ("ready", _) => Self::Ready,
            ("declined", _) => Self::Declined,
            _ => return None,
        })
    }
}

fn parse_address(text: &str) -> Option<Address> {
    match text.into() {
        Endpoint::Address(address) => Some(address),
        Endpoint::Name(_) => None,
    }
}
