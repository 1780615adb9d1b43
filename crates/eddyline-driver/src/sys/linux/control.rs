//! Control messages, which carry a datagram's details beside its payload.
#![expect(unsafe_code, reason = "the messages are C structures in a byte buffer")]

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::num::NonZero;
use std::{mem, ptr};

use libc::{IP_PKTINFO, IP_TOS, IPPROTO_IP, IPPROTO_IPV6, IPV6_PKTINFO, IPV6_TCLASS, SOL_UDP, c_int, cmsghdr};

use crate::Ecn;

/// Room for all that one datagram needs: both families' addresses and classes, and a segment size.
pub(crate) const CONTROL_BYTES: usize = 160;
const HEADER_BYTES: usize = size_of::<cmsghdr>();

/// A structure of integers, for which any bytes are valid and which has no padding.
trait Plain: Copy {}
impl Plain for u8 {}
impl Plain for u16 {}
impl Plain for c_int {}
impl Plain for cmsghdr {}
impl Plain for libc::in_pktinfo {}
impl Plain for libc::in6_pktinfo {}

fn read<T: Plain>(bytes: &[u8]) -> Option<T> {
    // SAFETY: there are enough bytes, and any are valid for a `Plain` type.
    (bytes.len() >= size_of::<T>()).then(|| unsafe { ptr::read_unaligned(bytes.as_ptr().cast()) })
}

fn write<T: Plain>(room: &mut [u8], value: T) {
    // SAFETY: the slice has exactly the value's size, and a `Plain` value leaves no byte uninitialised.
    unsafe { ptr::write_unaligned(room[..size_of::<T>()].as_mut_ptr().cast(), value) }
}

/// What the kernel says about received bytes.
#[derive(Default)]
pub(super) struct Details {
    pub(super) local: Option<IpAddr>,
    pub(super) ecn: Option<Ecn>,
    /// The kernel has joined several datagrams of this length (GRO).
    pub(super) segment_bytes: Option<NonZero<usize>>,
}

impl Details {
    #[inline]
    pub(super) fn parse(mut messages: &[u8]) -> Self {
        let (mut details, mut v4, mut v6) = (Self::default(), None, None);
        while let Some(header) = read::<cmsghdr>(messages)
            && let Some(data) = messages.get(HEADER_BYTES..header.cmsg_len as _)
        {
            match (header.cmsg_level, header.cmsg_type) {
                // For a broadcast this is the interface's own address, which a reply can leave from.
                (IPPROTO_IP, IP_PKTINFO) => v4 = read(data).map(|info: libc::in_pktinfo| info.ipi_spec_dst.s_addr),
                (IPPROTO_IPV6, IPV6_PKTINFO) => v6 = read(data).map(|info: libc::in6_pktinfo| info.ipi6_addr.s6_addr),
                (IPPROTO_IP, IP_TOS) => details.ecn = read(data).and_then(Ecn::from_bits),
                (IPPROTO_IPV6, IPV6_TCLASS) => {
                    details.ecn = read(data).and_then(|class: c_int| Ecn::from_bits(class as u8))
                }
                (SOL_UDP, libc::UDP_GRO) => {
                    details.segment_bytes = read(data).and_then(|len: c_int| NonZero::new(len as usize))
                }
                _ => {}
            }
            messages = messages.get(space_for(data.len())..).unwrap_or_default();
        }
        let local = match (v4.map(|bits| Ipv4Addr::from(bits.to_ne_bytes())), v6.map(Ipv6Addr::from)) {
            // An IPv6 socket gets both for an IPv4 datagram, and shows every address in the mapped form.
            (Some(v4), Some(_)) => Some(v4.to_ipv6_mapped().into()),
            (Some(v4), None) => Some(IpAddr::from(v4)),
            (None, v6) => v6.map(IpAddr::from),
        };
        details.local = local.filter(|ip| !ip.to_canonical().is_unspecified() && !ip.is_multicast());
        details
    }
}

/// The control messages of one send.
#[repr(C, align(8))]
pub(super) struct Control {
    bytes: [u8; CONTROL_BYTES],
    len: usize,
}

impl Control {
    pub(super) fn new() -> Self {
        Self { bytes: [0; CONTROL_BYTES], len: 0 }
    }

    pub(super) fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }

    pub(super) fn set_source(&mut self, source: IpAddr) {
        match source.to_canonical() {
            IpAddr::V4(ip) => {
                let address = libc::in_addr { s_addr: u32::from_ne_bytes(ip.octets()) };
                let info = libc::in_pktinfo { ipi_ifindex: 0, ipi_spec_dst: address, ipi_addr: address };
                self.push(IPPROTO_IP, IP_PKTINFO, info);
            }
            IpAddr::V6(ip) => {
                let info = libc::in6_pktinfo { ipi6_addr: libc::in6_addr { s6_addr: ip.octets() }, ipi6_ifindex: 0 };
                self.push(IPPROTO_IPV6, IPV6_PKTINFO, info);
            }
        }
    }

    /// It is set for both families, since an IPv6 socket also sends IPv4. Each ignores the other's message.
    pub(super) fn set_traffic_class(&mut self, class: u8) {
        self.push(IPPROTO_IP, IP_TOS, c_int::from(class));
        self.push(IPPROTO_IPV6, IPV6_TCLASS, c_int::from(class));
    }

    /// Has the kernel cut the payload into datagrams (GSO).
    pub(super) fn set_segment_bytes(&mut self, len: u16) {
        self.push(SOL_UDP, libc::UDP_SEGMENT, len);
    }

    fn push<T: Plain>(&mut self, level: c_int, kind: c_int, value: T) {
        // SAFETY: the header is integers, for which zero is valid.
        let mut header: cmsghdr = unsafe { mem::zeroed() };
        (header.cmsg_len, header.cmsg_level, header.cmsg_type) = ((HEADER_BYTES + size_of::<T>()) as _, level, kind);
        write(&mut self.bytes[self.len..], header);
        write(&mut self.bytes[self.len + HEADER_BYTES..], value);
        self.len += space_for(size_of::<T>());
    }
}

fn space_for(data_bytes: usize) -> usize {
    HEADER_BYTES + data_bytes.next_multiple_of(size_of::<usize>())
}
