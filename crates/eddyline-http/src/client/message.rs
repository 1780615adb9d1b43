//! A request in the form in which it is sent.

use bytes::Bytes;
use http::Method;

use crate::headers::is_about_transport;
use crate::http1::Framing;
use crate::{Body, Headers, Result};

pub(crate) struct Message {
    pub(super) method: Method,
    pub(super) head: Bytes,
    pub(super) framing: Framing,
    pub(super) body: Body,
    pub(super) asks_to_upgrade: bool,
}

impl Message {
    /// Of `headers`, those that frame a body or describe a connection are replaced by ones that are true of this one.
    /// `target` must hold no space or control character.
    pub(crate) fn new(
        method: Method,
        target: &str,
        headers: &Headers<'_>,
        body: Body,
        upgrade: Option<&str>,
    ) -> Result<Self> {
        let framing = body.exact_len().or_else(|| headers.content_length()).map_or(Framing::Chunked, Framing::Length);
        let mut own = Headers::new();
        match framing {
            Framing::Length(0) if method.is_safe() => {}
            Framing::Length(len) => own.push("content-length", itoa::Buffer::new().format(len).as_bytes()),
            _ => own.push("transfer-encoding", b"chunked"),
        }
        if let Some(protocol) = upgrade {
            own.push("connection", b"upgrade");
            own.append("upgrade", protocol)?;
        }

        let mut head = Vec::with_capacity(target.len() + headers.as_bytes().len() + 128);
        let mut write = |parts: [&[u8]; 4]| parts.into_iter().for_each(|part| head.extend_from_slice(part));
        write([method.as_str().as_bytes(), b" ", target.as_bytes(), b" HTTP/1.1\r\n"]);
        // Request signatures cover the date, so that one stays.
        let given = headers.iter().filter(|(name, _)| !is_about_transport(name) || name.eq_ignore_ascii_case("date"));
        given.chain(own.iter()).for_each(|(name, value)| write([name.as_bytes(), b": ", value, b"\r\n"]));
        head.extend_from_slice(b"\r\n");
        Ok(Self { method, head: head.into(), framing, body, asks_to_upgrade: upgrade.is_some() })
    }

    /// A copy, if the server may get the request twice and its body can be sent twice.
    pub(super) fn copy_for_retry(&mut self) -> Option<Self> {
        (self.method.is_idempotent() && self.body.as_bytes().is_some()).then(|| {
            let bytes = self.body.take_bytes();
            self.body = bytes.clone().into();
            Self { method: self.method.clone(), head: self.head.clone(), body: bytes.into(), ..*self }
        })
    }
}
