//! From a session's events to exchanges.

use eddyline::Channel;
use eddyline::pipeline::Stream;

use super::Connection;
use crate::http2::{Code, Event, Head, HeadBuffer, StreamId, Violation, has_room_for_replies};
use crate::server::multiplex::StreamState;

/// Requests stop waiting for their bodies when their heads take this much.
const MAX_WAITING_HEAD_BYTES: usize = 128 << 10;

impl Connection {
    /// Acts on the whole frames at the front of `input`.
    #[inline]
    pub(super) fn receive(&mut self, input: &mut &[u8], channel: &mut Channel<'_, Stream>) -> Result<(), Violation> {
        let mut heads = HeadBuffer::default();
        while let Some(event) =
            self.link.session.receive(input, &mut heads).inspect_err(|_| self.expecting_body.clear())?
        {
            match event {
                Event::Head { id, head, is_end: true } => {
                    self.requests.begin(id, &head, Some(&[]), &heads, &mut self.link.on(channel))
                }
                // A short body usually follows in the same read, though perhaps behind other heads. If the request
                // waits for it, it can be served from the input like one that has no body.
                Event::Head { id, head, is_end: false } => self.expecting_body.push_back((id, head)),
                event => self.continue_request(event, &heads, channel),
            }
            if heads.len() > MAX_WAITING_HEAD_BYTES {
                self.begin_streaming(&heads, channel);
            }
            if self.expecting_body.is_empty() {
                heads.clear();
            }
            if !has_room_for_replies(channel) {
                self.pause = Some(channel.pause());
                break;
            }
        }
        self.begin_streaming(&heads, channel);
        if !self.requests.hold_partial_heads(self.link.session.partial_block_bytes(), channel) {
            return Err(Violation::new(Code::ENHANCE_YOUR_CALM, "the server has no room for a header block"));
        }
        Ok(())
    }

    #[inline(never)]
    fn continue_request(
        &mut self,
        event: Event<'_, StreamState>,
        heads: &HeadBuffer,
        channel: &mut Channel<'_, Stream>,
    ) {
        let (Event::Data { id, .. } | Event::Trailers { id, .. } | Event::Reset { id, .. }) = event else { return };
        let place = self.expecting_body.iter().position(|(waiting, _)| *waiting == id);
        match (place.and_then(|place| self.expecting_body.remove(place)), &event) {
            (_, Event::Reset { .. }) => return self.requests.note_closed(&mut self.link.on(channel)),
            (Some((_, head)), Event::Data { data, is_end: true, .. }) => {
                self.requests.free_memory_soon(&mut self.link.on(channel));
                return self.begin_with_body(id, &head, Some(data), heads, channel);
            }
            (Some((_, head)), _) => self.begin_with_body(id, &head, None, heads, channel),
            (None, _) => {}
        }
        let wire = &mut self.link.on(channel);
        match event {
            Event::Data { data, is_end, .. } => self.requests.receive_body(id, data, is_end.then_some(None), wire),
            Event::Trailers { trailers, .. } => {
                self.requests.receive_body(id, &[], Some(Some(&heads.headers(&trailers))), wire)
            }
            _ => {}
        }
    }

    /// Begins the requests whose bodies are not here yet.
    #[inline]
    fn begin_streaming(&mut self, heads: &HeadBuffer, channel: &mut Channel<'_, Stream>) {
        while let Some((id, head)) = self.expecting_body.pop_front() {
            self.begin_with_body(id, &head, None, heads, channel);
        }
    }

    #[inline(never)]
    fn begin_with_body(
        &mut self,
        id: StreamId,
        head: &Head,
        whole_body: Option<&[u8]>,
        heads: &HeadBuffer,
        channel: &mut Channel<'_, Stream>,
    ) {
        self.requests.begin(id, head, whole_body, heads, &mut self.link.on(channel));
    }
}
