//! Running codecs without a channel.

use std::sync::Arc;

use eddyline_driver::pool;

use super::GroupError;
use crate::Error;
use crate::channel::Control;
use crate::pipeline::{Handler, Link, Payload, Sink, Stream};

type Encode<L> = dyn Fn(<L as Link>::Write<'_>, &mut Capture) + Send + Sync;

/// The way down through a chain of codecs, from the link `L` to bytes.
pub(super) struct Encoder<L: Link>(Arc<Encode<L>>);

impl Encoder<Stream> {
    pub(super) fn raw() -> Self {
        Self(Arc::new(|payload: Payload<'_>, capture: &mut Capture| match payload.as_slice() {
            Some(bytes) => capture.bytes.extend_from_slice(bytes),
            None => capture.refusal = Some(Error::Malformed("a file cannot be sent through a group")),
        }))
    }
}

impl<L: Link> Encoder<L> {
    pub(super) fn then<H: Handler<L> + Clone + Send + Sync>(self, codec: H) -> Encoder<H::Above> {
        Encoder(Arc::new(move |message, capture| codec.clone().write(message, &mut Below(&self, capture))))
    }

    /// Lends the encoded message to `send`.
    pub(super) fn encode<T>(
        &self,
        message: L::Write<'_>,
        send: impl FnOnce(&[u8]) -> Result<T, GroupError>,
    ) -> Result<T, GroupError> {
        let mut capture = Capture { bytes: pool::take(), refusal: None };
        self.0(message, &mut capture);
        let outcome = capture.refusal.map_or_else(|| send(&capture.bytes), |error| Err(GroupError::Unencodable(error)));
        pool::give_back(capture.bytes);
        outcome
    }
}

impl<L: Link> Clone for Encoder<L> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

struct Capture {
    bytes: Vec<u8>,
    refusal: Option<Error>,
}

struct Below<'a, L: Link>(&'a Encoder<L>, &'a mut Capture);

impl<L: Link> Sink<L> for Below<'_, L> {
    fn write(&mut self, message: L::Write<'_>) {
        self.0.0(message, self.1);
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

    fn write_encoded(&mut self, bytes: Payload<'_>) {
        Encoder::raw().0(bytes, self.1);
    }
}
