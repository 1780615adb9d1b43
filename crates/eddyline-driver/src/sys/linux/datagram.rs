//! Sending and receiving datagrams, many to a system call.
#![expect(
    unsafe_code,
    reason = "`recvmmsg`, `sendmmsg` and these options have no safe interface that does not allocate"
)]

use std::mem::{self, MaybeUninit};
use std::net::{SocketAddr, SocketAddrV6, UdpSocket};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::{fmt, io, ptr};

use libc::{IPPROTO_IP, IPPROTO_IPV6, SOL_UDP, c_int};
use socket2::{SockAddr, SockRef};

pub(crate) use super::control::CONTROL_BYTES;
use super::control::{Control, Details};
use crate::datagram::split;
use crate::{Datagram, Route, Transmit};

/// The most messages in one call.
const BATCH: usize = 64;
/// Room for an address of either family, rounded up so that what follows it is aligned.
pub(crate) const ADDRESS_BYTES: usize = 32;
/// Room for the largest datagram, and for the most that the kernel joins, so that nothing is ever cut short.
pub(crate) const PAYLOAD_BYTES: usize = 64 << 10;
/// A message's address, control messages and payload. It is an odd number of cache lines, to spread over the cache.
const SLOT_BYTES: usize = ADDRESS_BYTES + CONTROL_BYTES + PAYLOAD_BYTES;

/// Has the kernel say each datagram's mark and, if the socket is for every local address, which one it came to.
/// It notes those as a datagram arrives, so this is best done before the bind.
pub(crate) fn ask_for_details(socket: &impl AsFd, address: SocketAddr) -> io::Result<()> {
    let is_wildcard = address.ip().is_unspecified();
    set_option(socket, IPPROTO_IP, libc::IP_RECVTOS, 1)?;
    set_option(socket, IPPROTO_IP, libc::IP_PKTINFO, is_wildcard.into())?;
    if address.is_ipv6() {
        set_option(socket, IPPROTO_IPV6, libc::IPV6_RECVTCLASS, 1)?;
        set_option(socket, IPPROTO_IPV6, libc::IPV6_RECVPKTINFO, is_wildcard.into())?;
    }
    // Before Linux 5.0 this fails, and datagrams simply come one by one.
    let _ = set_option(socket, SOL_UDP, libc::UDP_GRO, 1);
    Ok(())
}

/// Makes a datagram that is too large for its path get lost instead of fragmented, and ignores what routers say about
/// the path's size.
pub fn forbid_fragmentation(socket: &UdpSocket) -> io::Result<()> {
    if socket.local_addr()?.is_ipv6() {
        set_option(socket, IPPROTO_IPV6, libc::IPV6_MTU_DISCOVER, libc::IPV6_PMTUDISC_PROBE)?;
        set_option(socket, IPPROTO_IPV6, libc::IPV6_DONTFRAG, 1)?;
    }
    set_option(socket, IPPROTO_IP, libc::IP_MTU_DISCOVER, libc::IP_PMTUDISC_PROBE)
}

fn set_option(socket: &impl AsFd, level: c_int, name: c_int, value: c_int) -> io::Result<()> {
    // SAFETY: the pointer and the length are those of `value`.
    let result = unsafe {
        libc::setsockopt(socket.as_fd().as_raw_fd(), level, name, (&raw const value).cast(), size_of::<c_int>() as _)
    };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Calls `deliver` with each datagram of one received message.
#[inline]
pub(crate) fn unpack(address: &[u8], control: &[u8], payload: &[u8], mut deliver: impl FnMut(Datagram<'_>)) {
    let Some(peer) = parse_address(address) else { return };
    let Details { local, ecn, segment_bytes } = Details::parse(control);
    split(payload, segment_bytes).for_each(|bytes| deliver(Datagram { bytes, route: Route { peer, local }, ecn }));
}

/// Reads a `sockaddr_in` or a `sockaddr_in6`.
#[inline]
fn parse_address(address: &[u8]) -> Option<SocketAddr> {
    fn field<const N: usize>(address: &[u8], offset: usize) -> Option<[u8; N]> {
        address.get(offset..)?.first_chunk().copied()
    }
    let port = u16::from_be_bytes(field(address, 2)?);
    match u16::from_ne_bytes(field(address, 0)?).into() {
        libc::AF_INET => Some((field::<4>(address, 4)?, port).into()),
        libc::AF_INET6 => {
            let scope = u32::from_ne_bytes(field(address, 24)?);
            Some(SocketAddrV6::new(field::<16>(address, 8)?.into(), port, 0, scope).into())
        }
        _ => None,
    }
}

/// The memory that one driver's datagrams are received into. It becomes resident only as they fill it.
#[derive(Default)]
pub(crate) struct Receiver {
    slots: Box<[u8]>,
}

impl Receiver {
    /// Makes one call, and gives `deliver` each datagram. Returns whether more may be waiting.
    pub(crate) fn receive(&mut self, socket: &OwnedFd, mut deliver: impl FnMut(Datagram<'_>)) -> io::Result<bool> {
        if self.slots.is_empty() {
            self.slots = vec![0; BATCH * SLOT_BYTES].into();
        }
        // SAFETY: both are integers and raw pointers, for which zero is valid.
        let (mut headers, mut slices): ([libc::mmsghdr; BATCH], [libc::iovec; BATCH]) = unsafe { mem::zeroed() };
        for ((header, slice), slot) in headers.iter_mut().zip(&mut slices).zip(self.slots.chunks_mut(SLOT_BYTES)) {
            let (header, (address, rest)) = (&mut header.msg_hdr, slot.split_at_mut(ADDRESS_BYTES));
            let (control, payload) = rest.split_at_mut(CONTROL_BYTES);
            *slice = libc::iovec { iov_base: payload.as_mut_ptr().cast(), iov_len: payload.len() };
            (header.msg_iov, header.msg_iovlen) = (slice, 1);
            (header.msg_name, header.msg_namelen) = (address.as_mut_ptr().cast(), ADDRESS_BYTES as _);
            (header.msg_control, header.msg_controllen) = (control.as_mut_ptr().cast(), CONTROL_BYTES as _);
        }
        // SAFETY: every header points at live memory of the lengths that it states.
        let count = unsafe { libc::recvmmsg(socket.as_raw_fd(), headers.as_mut_ptr(), BATCH as _, 0, ptr::null_mut()) };
        let count = usize::try_from(count).map_err(|_| io::Error::last_os_error())?;
        for (header, slot) in headers[..count].iter().zip(self.slots.chunks(SLOT_BYTES)) {
            let (address, rest) = slot.split_at(ADDRESS_BYTES);
            let (control, payload) = rest.split_at(CONTROL_BYTES);
            let control = &control[..header.msg_hdr.msg_controllen as _];
            unpack(address, control, &payload[..header.msg_len as usize], &mut deliver);
        }
        Ok(count == BATCH)
    }
}

impl fmt::Debug for Receiver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Receiver").finish_non_exhaustive()
    }
}

/// What sending needs to know about one socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Sender {
    /// A congestion mark shares its byte with the socket's traffic class, which it must not replace.
    traffic_class: u8,
    /// Before Linux 4.18 a segment size is ignored, and the segments would leave as one datagram.
    can_segment: bool,
}

/// What one message's header points at.
struct Message {
    address: Option<SockAddr>,
    control: Control,
    slice: libc::iovec,
}

impl Sender {
    /// Also prepares a socket that was bound elsewhere.
    pub(crate) fn new(socket: &OwnedFd) -> io::Result<Self> {
        let options = SockRef::from(socket);
        let address = options.local_addr()?.as_socket().ok_or(io::ErrorKind::InvalidInput)?;
        ask_for_details(socket, address)?;
        let traffic_class = if address.is_ipv6() { options.tclass_v6() } else { options.tos_v4() }? as u8 & !0b11;
        Ok(Self { traffic_class, can_segment: set_option(socket, SOL_UDP, libc::UDP_SEGMENT, 0).is_ok() })
    }

    /// Makes one call, and returns how many transmits it sent.
    pub(crate) fn send(self, socket: &OwnedFd, transmits: &[Transmit<'_>]) -> io::Result<usize> {
        let mut messages = [const { MaybeUninit::<Message>::uninit() }; BATCH];
        let mut headers = [const { MaybeUninit::<libc::mmsghdr>::uninit() }; BATCH];
        let mut count = 0;
        for ((transmit, message), header) in transmits.iter().zip(&mut messages).zip(&mut headers) {
            let Some(prepared) = self.prepare(transmit) else { break };
            let Message { address, control, slice } = message.write(prepared);
            // SAFETY: a header is integers and raw pointers, for which zero is valid.
            let header = &mut header.write(unsafe { mem::zeroed() }).msg_hdr;
            (header.msg_iov, header.msg_iovlen) = (slice, 1);
            let control = control.as_bytes();
            (header.msg_control, header.msg_controllen) = (control.as_ptr().cast_mut().cast(), control.len() as _);
            if let Some(address) = address {
                (header.msg_name, header.msg_namelen) = (address.as_ptr().cast_mut().cast(), address.len());
            }
            count += 1;
        }
        if count == 0 {
            return Err(io::ErrorKind::Unsupported.into());
        }
        // SAFETY: the first `count` headers are initialised, and point at live memory of the lengths that they state.
        let sent = unsafe { libc::sendmmsg(socket.as_raw_fd(), headers.as_mut_ptr().cast(), count, 0) };
        usize::try_from(sent).map_err(|_| io::Error::last_os_error())
    }

    /// `None` if the kernel cannot cut the transmit into its segments.
    #[inline]
    fn prepare(self, &Transmit { bytes, route, ecn, segment_bytes }: &Transmit<'_>) -> Option<Message> {
        let mut control = Control::new();
        if let Some(len) = segment_bytes.filter(|len| len.get() < bytes.len()) {
            control.set_segment_bytes(len.get().try_into().ok().filter(|_| self.can_segment)?);
        }
        if let Some(source) = route.and_then(|route| route.local) {
            control.set_source(source);
        }
        if let Some(ecn) = ecn {
            control.set_traffic_class(self.traffic_class | ecn as u8);
        }
        let slice = libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
        Some(Message { address: route.map(|route| route.peer.into()), control, slice })
    }
}
