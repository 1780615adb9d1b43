//! Passing descriptors between processes.

use std::cell::RefCell;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::rc::Rc;

use eddyline_driver::sys::passing;

use crate::task::{self, JoinHandle};
use crate::watch::Watch;

/// One end of a Unix socket whose messages can carry descriptors. Clones share it.
///
/// A message has at most 128 KiB and 253 descriptors, and arrives whole or not at all.
#[derive(Clone)]
pub struct DescriptorSocket(Rc<Shared>);

crate::opaque_debug!(DescriptorSocket);

struct Shared {
    socket: Watch<OwnedFd>,
    buffer: RefCell<Box<[u8]>>,
}

impl DescriptorSocket {
    /// Two connected ends, each to be given to [`new`](Self::new) in whichever process or loop it ends up.
    pub fn pair() -> io::Result<(OwnedFd, OwnedFd)> {
        passing::pair()
    }

    /// Puts one end of a [`pair`](Self::pair) on the current loop.
    pub fn new(end: OwnedFd) -> io::Result<Self> {
        let buffer = RefCell::new(vec![0; passing::MAX_MESSAGE_BYTES].into());
        Ok(Self(Rc::new(Shared { socket: Watch::new(end)?, buffer })))
    }

    /// Sends a message, waiting for room. The peer gets duplicates of the descriptors.
    pub async fn send(&self, bytes: &[u8], descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
        self.0.socket.write_with(|socket| passing::send(socket, bytes, descriptors)).await
    }

    /// Sends a message now, or fails with [`WouldBlock`](io::ErrorKind::WouldBlock) if the peer is too far behind.
    pub fn try_send(&self, bytes: &[u8], descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
        passing::send(self.0.socket.get_ref(), bytes, descriptors)
    }

    /// The next message, or `None` once the peer has gone.
    pub async fn receive(&self) -> io::Result<Option<(Vec<u8>, Vec<OwnedFd>)>> {
        let receive = |socket: &OwnedFd| {
            let mut buffer = self.0.buffer.borrow_mut();
            Ok(passing::receive(socket, &mut buffer)?.map(|(len, descriptors)| (buffer[..len].to_vec(), descriptors)))
        };
        self.0.socket.read_with(receive).await
    }

    /// Calls `callback` with each message. The returned task ends when the peer has gone.
    pub fn on_message(&self, mut callback: impl FnMut(Vec<u8>, Vec<OwnedFd>) + 'static) -> JoinHandle<io::Result<()>> {
        let socket = self.clone();
        task::spawn(async move {
            while let Some((bytes, descriptors)) = socket.receive().await? {
                callback(bytes, descriptors);
            }
            Ok(())
        })
    }
}
