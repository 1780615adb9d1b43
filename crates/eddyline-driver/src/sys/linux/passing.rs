//! Messages over a Unix socket that keeps their boundaries.

use socket2::Type;

pub(in crate::sys) use crate::sys::passing::{receive_packet as receive, send_packet as send};

pub(in crate::sys) const SOCKET_TYPE: Type = Type::SEQPACKET;
