//! A request in the form in which it is sent.

use std::mem;
use std::sync::Arc;

use http::Method;

use super::shares::Caller;
use crate::body::Source;
use crate::http1::Framing;
use crate::{Body, Headers};

const END_OF_REQUEST_LINE: &[u8] = b" HTTP/1.1\r\n";
/// Room for the fields that frame the body and that a proxy adds.
const ADDED_BYTES: usize = 224;

pub(crate) struct Message {
    pub(super) method: Method,
    /// As HTTP/1.1 sends it, without the blank line.
    pub(super) head: Vec<u8>,
    target_len: usize,
    pub(super) framing: Framing,
    pub(super) body: Body,
    /// The body is a stream that has been started, so the request cannot be sent again.
    pub(super) is_spent: bool,
    /// Without a `Host` field of its own, it names the server that it is sent to.
    pub(crate) has_host: bool,
    pub(crate) asks_to_upgrade: bool,
    /// The body waits for the server's `100 Continue`.
    pub(crate) expects_continue: bool,
    /// It does no harm if the server gets it twice.
    pub(crate) is_harmless: bool,
    /// It means something only on the connection that was used last, however long ago.
    pub(crate) continues_handshake: bool,
    /// Who it is sent for, if that is a client which can have many requests open.
    pub(crate) caller: Option<Caller>,
    pub(crate) in_progress: Option<InProgress>,
}

/// Held until a response has ended, so that its clones count the requests that a server is busy with.
pub(crate) type InProgress = Arc<()>;

impl Message {
    /// A request with no field or body yet, and room for `field_bytes`. `target` must hold no space or control character.
    pub(crate) fn new(method: &Method, target: &str, field_bytes: usize) -> Box<Self> {
        let mut head = Vec::with_capacity(target.len() + field_bytes + ADDED_BYTES);
        for part in [method.as_str().as_bytes(), b" ", target.as_bytes(), END_OF_REQUEST_LINE] {
            head.extend_from_slice(part);
        }
        Box::new(Self {
            method: method.clone(),
            head,
            target_len: target.len(),
            framing: Framing::Length(0),
            body: Body::empty(),
            is_spent: false,
            has_host: false,
            asks_to_upgrade: false,
            expects_continue: false,
            is_harmless: method.is_idempotent(),
            continues_handshake: false,
            caller: None,
            in_progress: None,
        })
    }

    /// Adds a field that is known to be valid, and that does not frame the body.
    #[inline(always)]
    pub(crate) fn push(&mut self, name: &str, value: &[u8]) {
        self.head.extend_from_slice(name.as_bytes());
        self.head.extend_from_slice(b": ");
        self.head.extend_from_slice(value);
        self.head.extend_from_slice(b"\r\n");
    }

    /// Like [`push`](Self::push), for one of the [`Headers::lines`].
    #[inline]
    pub(crate) fn push_line(&mut self, line: &[u8]) {
        self.head.extend_from_slice(line);
        self.head.push(b'\n');
    }

    /// Asks to switch to one of `protocols`, which must be a valid value.
    pub(crate) fn ask_to_upgrade(&mut self, protocols: &str) {
        self.push("connection", b"upgrade");
        self.push("upgrade", protocols.as_bytes());
        self.asks_to_upgrade = true;
    }

    /// Sets the body, once, with the field that frames it. It is sent in chunks if it has no `len`.
    pub(crate) fn set_body(&mut self, body: Body, len: Option<u64>) {
        (self.body, self.framing) = (body, len.map_or(Framing::Chunked, Framing::Length));
        match len {
            Some(0) if self.method.is_safe() => {}
            Some(len) => self.push("content-length", itoa::Buffer::new().format(len).as_bytes()),
            None => self.push("transfer-encoding", b"chunked"),
        }
    }

    pub(crate) fn target(&self) -> &[u8] {
        &self.head[self.method.as_str().len() + 1..][..self.target_len]
    }

    pub(super) fn headers(&self) -> Headers<'_> {
        Headers::parsed(&self.head[self.method.as_str().len() + 1 + self.target_len + END_OF_REQUEST_LINE.len()..])
    }

    /// Whether the body is a stream, which can be sent only once and only as fast as it is produced.
    pub(crate) fn streams(&self) -> bool {
        matches!(self.body.0, Source::Channel(_) | Source::Stream(_))
    }

    /// Whether it may be sent again even if the server has acted on it.
    pub(super) fn is_repeatable(&self) -> bool {
        self.is_harmless && !self.streams()
    }

    /// The body for one attempt. The message keeps a copy, unless it is a stream.
    pub(super) fn body_to_send(&mut self) -> Body {
        match &mut self.body.0 {
            Source::Plain(_) | Source::Shared(_) => {
                let bytes = self.body.take_bytes();
                self.body = bytes.clone().into();
                bytes.into()
            }
            Source::File(file) => {
                let region = file.take_region(u64::MAX);
                self.body = region.clone().into();
                region.into()
            }
            Source::Channel(_) | Source::Stream(_) => {
                self.is_spent = true;
                mem::take(&mut self.body)
            }
        }
    }
}
