//! A request in the form in which it is sent.

use bytes::Bytes;
use http::Method;

use super::shares::Caller;
use crate::headers::is_about_transport;
use crate::http1::Framing;
use crate::{Body, Headers, Result};

const END_OF_REQUEST_LINE: &[u8] = b" HTTP/1.1\r\n";

pub(crate) struct Message {
    pub(super) method: Method,
    /// As HTTP/1.1 sends it.
    pub(super) head: Bytes,
    pub(super) framing: Framing,
    pub(super) body: Body,
    pub(super) asks_to_upgrade: bool,
    /// Who it is sent for, if that is a client which can have many requests open.
    pub(crate) caller: Option<Caller>,
    target_len: usize,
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
        write([method.as_str().as_bytes(), b" ", target.as_bytes(), END_OF_REQUEST_LINE]);
        // Request signatures cover the date, so that one stays.
        let given = headers.iter().filter(|(name, _)| !is_about_transport(name) || name.eq_ignore_ascii_case("date"));
        given.chain(own.iter()).for_each(|(name, value)| write([name.as_bytes(), b": ", value, b"\r\n"]));
        head.extend_from_slice(b"\r\n");
        Ok(Self {
            method,
            head: head.into(),
            framing,
            body,
            asks_to_upgrade: upgrade.is_some(),
            caller: None,
            target_len: target.len(),
        })
    }

    pub(super) fn target(&self) -> &[u8] {
        &self.head[self.method.as_str().len() + 1..][..self.target_len]
    }

    pub(super) fn headers(&self) -> Headers<'_> {
        let start = self.method.as_str().len() + 1 + self.target_len + END_OF_REQUEST_LINE.len();
        Headers::parsed(&self.head[start..self.head.len() - 2])
    }

    /// A copy, if the server may get the request twice and its body can be sent twice.
    pub(super) fn copy_for_retry(&mut self) -> Option<Self> {
        if self.method.is_idempotent() { self.copy() } else { None }
    }

    /// A copy, if its body can be sent twice.
    pub(super) fn copy(&mut self) -> Option<Self> {
        self.body.as_bytes().is_some().then(|| {
            let bytes = self.body.take_bytes();
            self.body = bytes.clone().into();
            Self { method: self.method.clone(), head: self.head.clone(), body: bytes.into(), ..*self }
        })
    }
}
