//! Running codecs without a channel.

use std::sync::Arc;

use super::GroupError;
use crate::Error;
use crate::control::Control;
use crate::memory::pool::with_scratch;
use crate::pipeline::{Handler, Link, Payload, Sink, Stream, Tail};

type Encode<L> = dyn Fn(<L as Link>::Write<'_>, &mut Capture<'_>) + Send + Sync;

/// The way down through a chain of codecs, from the link `L` to bytes.
pub(super) struct Encoder<L: Link> {
    write: Arc<Encode<L>>,
    /// The chain is empty.
    is_raw: bool,
}

impl Encoder<Stream> {
    pub(super) fn raw() -> Self {
        let write = Arc::new(|payload: Payload<'_>, capture: &mut Capture<'_>| match payload.as_slice() {
            Some(bytes) => capture.bytes.extend_from_slice(bytes),
            None => capture.refusal = Some(Error::Malformed("a file cannot be sent through a group")),
        });
        Self { write, is_raw: true }
    }
}

impl<L: Link> Encoder<L> {
    pub(super) fn then<H: Handler<L> + Clone + Send + Sync>(self, codec: H) -> Encoder<H::Above> {
        let write: Arc<Encode<H::Above>> =
            Arc::new(move |message, capture| codec.clone().write(message, &mut Below(&self, capture)));
        Encoder { write, is_raw: false }
    }

    /// Lends the encoded message to `send`.
    pub(super) fn encode<T>(
        &self,
        message: L::Write<'_>,
        send: impl FnOnce(&[u8]) -> Result<T, GroupError>,
    ) -> Result<T, GroupError> {
        with_scratch(0, |bytes| {
            let mut capture = Capture { bytes, refusal: None };
            (self.write)(message, &mut capture);
            capture.refusal.map_or_else(|| send(capture.bytes), |error| Err(GroupError::Unencodable(error)))
        })
    }
}

impl<L: Link> Clone for Encoder<L> {
    fn clone(&self) -> Self {
        Self { write: self.write.clone(), ..*self }
    }
}

struct Capture<'a> {
    bytes: &'a mut Vec<u8>,
    refusal: Option<Error>,
}

struct Below<'a, 'b, L: Link>(&'a Encoder<L>, &'a mut Capture<'b>);

impl<L: Link> Sink<L> for Below<'_, '_, L> {
    fn write(&mut self, message: L::Write<'_>) {
        (self.0.write)(message, self.1);
    }

    fn refuse(&mut self, error: Error) {
        self.1.refusal.get_or_insert(error);
    }

    fn control(&self) -> &Control {
        panic!("a group's codec encodes for many channels, so it cannot ask for one")
    }

    fn has_room(&self) -> bool {
        true
    }

    fn tail(&mut self, size_hint: usize) -> Option<Tail<'_>> {
        // Only the lowest codec can write into the captured bytes.
        self.0.is_raw.then(|| {
            self.1.bytes.reserve(size_hint);
            Tail::uncounted(self.1.bytes)
        })
    }

    fn write_encoded(&mut self, bytes: Payload<'_>) {
        (Encoder::raw().write)(bytes, self.1);
    }
}
