//! Messages over a Unix stream socket, since macOS has no `SOCK_SEQPACKET` and its datagram sockets do not tell of a
//! peer's end.
//!
//! A stream may take part of a write, but never part of one byte. So a message travels as a single byte with
//! descriptors, of which the last is a nameless file that holds the message's bytes.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;

use rustix::io::{FdFlags, fcntl_setfd};
use socket2::Type;

use crate::sys::passing::{Received, receive_packet, send_packet};

pub(in crate::sys) const SOCKET_TYPE: Type = Type::STREAM;

pub(in crate::sys) fn send(socket: &OwnedFd, bytes: &[u8], descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
    let mut file = tempfile::tempfile()?;
    file.write_all(bytes)?;
    match send_packet(socket, &[], &[descriptors, &[file.as_fd()]].concat()) {
        // This is how macOS says that the socket has no room for the descriptors.
        Err(error) if error.raw_os_error() == Some(libc::EMSGSIZE) => Err(ErrorKind::WouldBlock.into()),
        sent => sent,
    }
}

pub(in crate::sys) fn receive(socket: &OwnedFd, buffer: &mut [u8]) -> io::Result<Option<Received>> {
    let Some((_, mut descriptors)) = receive_packet(socket, &mut [])? else { return Ok(None) };
    // macOS cannot do this as part of the receive.
    descriptors.iter().try_for_each(|descriptor| fcntl_setfd(descriptor, FdFlags::CLOEXEC))?;
    let dropped = || io::Error::other("a message was dropped: it is too long, or came without its bytes");
    let file = File::from(descriptors.pop().ok_or_else(dropped)?);
    let bytes = buffer.get_mut(..file.metadata()?.len() as usize).ok_or_else(dropped)?;
    file.read_exact_at(bytes, 0)?;
    Ok(Some((bytes.len(), descriptors)))
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use socket2::{Domain, Socket};

    use super::*;
    use crate::sys::passing::MAX_MESSAGE_BYTES;

    fn pair() -> (OwnedFd, OwnedFd) {
        let (near, far) = Socket::pair(Domain::UNIX, SOCKET_TYPE, None).unwrap();
        near.set_nonblocking(true).unwrap();
        (near.into(), far.into())
    }

    #[test]
    fn messages_keep_their_boundaries_and_descriptors_and_the_end_comes_after_them() {
        let ((near, far), (mut reader, writer)) = (pair(), io::pipe().unwrap());
        let messages = [(vec![7; MAX_MESSAGE_BYTES], 0), (Vec::new(), 2), (b"last".to_vec(), 1)];
        for (bytes, count) in &messages {
            send(&near, bytes, &vec![writer.as_fd(); *count]).unwrap();
        }
        drop((near, writer));

        let mut buffer = vec![0; MAX_MESSAGE_BYTES];
        for (bytes, count) in &messages {
            let (len, descriptors) = receive(&far, &mut buffer).unwrap().unwrap();
            assert!(buffer[..len] == *bytes && descriptors.len() == *count);
            descriptors.into_iter().for_each(|descriptor| File::from(descriptor).write_all(b"x").unwrap());
        }
        assert!(receive(&far, &mut buffer).unwrap().is_none());
        let mut written = String::new();
        reader.read_to_string(&mut written).unwrap();
        assert_eq!(written, "xxx");
    }

    #[test]
    fn a_full_socket_refuses_a_message_whole() {
        let (near, far) = pair();
        socket2::SockRef::from(&near).set_send_buffer_size(8 << 10).unwrap();
        let (refused, error) = (0..=u8::MAX).find_map(|at| Some((at, send(&near, &[at; 999], &[]).err()?))).unwrap();
        assert_eq!(error.kind(), ErrorKind::WouldBlock);
        drop(near);
        let mut buffer = [0; 999];
        let received = std::iter::from_fn(|| receive(&far, &mut buffer).unwrap().map(|_| buffer[998]));
        assert!(received.eq(0..refused));
    }
}
