//! Encoding the response on one stream.

use eddyline::channel::Control;
use http::{StatusCode, Version};

use crate::http2::{ResponseHead, StreamOutput};
use crate::response::Successor;
use crate::server::date::DateLine;
use crate::server::exchange::{Length, Responder};
use crate::server::multiplex::{StreamState, response_head};
use crate::{Headers, Response};

pub(super) struct Output<'o, 'c> {
    pub(super) stream: StreamOutput<'o, 'c, StreamState>,
    pub(super) date: &'o DateLine,
}

impl<'o, 'c> Responder for Output<'o, 'c> {
    type Sink = StreamOutput<'o, 'c, StreamState>;

    const VERSION: Version = Version::HTTP_2;
    const MUST_READ_WHOLE_REQUESTS: bool = false;

    #[inline]
    fn channel(&self) -> &Control {
        self.stream.channel
    }

    fn interim(&mut self, status: StatusCode, headers: &Headers<'_>) {
        self.stream.response(ResponseHead { status, headers, date: None, len: None }, None);
    }

    #[inline(always)]
    fn head(&mut self, response: &Response, length: Length, whole_body: Option<&[u8]>, _: bool) -> bool {
        self.stream.response(response_head(response, length, self.date), whole_body)
    }

    fn body(&mut self) -> &mut Self::Sink {
        &mut self.stream
    }

    fn switch_protocols(&mut self, _: &Headers<'_>, _: Successor) -> bool {
        false
    }
}
