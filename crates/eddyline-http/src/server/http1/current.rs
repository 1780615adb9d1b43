//! The exchange that a connection is busy with: the framing of its request's body, and what follows its end.

use std::task::Context;

use eddyline::channel::{Control, Pause};
use eddyline::pipeline::Stream;
use eddyline::{Channel, Event};

use super::output::{Mode, Next, Output};
use crate::http1::{BodyDecoder, Framing, Piece};
use crate::server::date;
use crate::server::exchange::{Demand, Exchange, Progress, Scope};

pub(super) struct Current {
    pub(super) exchange: Exchange,
    mode: Mode,
    /// Until the end of the request has been found. Without that, the next request cannot be.
    decoder: Option<BodyDecoder>,
    /// Holds back the next request, or more of a body whose reader is behind.
    pause: Option<Pause>,
    has_seen_end_of_input: bool,
}

impl Current {
    pub(super) fn new(exchange: Exchange, mode: Mode, framing: Option<Framing>) -> Self {
        Self { exchange, mode, decoder: framing.map(BodyDecoder::new), pause: None, has_seen_end_of_input: false }
    }

    /// Takes what belongs to the request's body. Returns whether that was still arriving.
    pub(super) fn read_body(&mut self, input: &mut &[u8]) -> bool {
        let was_arriving = self.exchange.upload().is_some();
        while let (Some(decoder), Some(upload)) = (&mut self.decoder, self.exchange.upload()) {
            match decoder.decode(input) {
                Ok(Piece::Data(data)) => upload.push(data),
                Ok(Piece::Incomplete) => break,
                Ok(Piece::End(trailers)) => {
                    upload.finish(trailers.as_ref());
                    self.decoder = None;
                }
                Err(error) => upload.fail(error),
            }
        }
        was_arriving
    }

    pub(super) fn hold_next_request(&mut self, channel: &Control) {
        self.pause = Some(channel.pause());
    }

    /// The client has sent all that it will.
    pub(super) fn end_input(&mut self) {
        (self.mode.next, self.has_seen_end_of_input) = (Next::Close, true);
        self.exchange.upload().into_iter().for_each(|upload| upload.cut_short());
    }

    /// Does what can be done now. Returns whether the exchange is over.
    pub(super) fn advance(&mut self, scope: &Scope, channel: &mut Channel<'_, Stream>) -> bool {
        if scope.is_draining {
            self.mode.next = Next::Close;
        }
        let (control, date) = (channel.control(), date::line(channel.recent_time()));
        let mut output = Output::new(channel, &date, self.mode);
        let progress = self.exchange.advance(scope, &mut output, &mut Context::from_waker(control.waker()));
        self.mode = output.mode;
        match (progress, self.mode.next) {
            (Progress::Waiting | Progress::NeedsRoom, _) => {
                match self.exchange.upload().map(|upload| upload.demand()) {
                    Some(Demand::Full) => _ = self.pause.get_or_insert_with(|| control.pause()),
                    Some(_) => self.pause = None,
                    None => {}
                }
                return false;
            }
            (Progress::Finished, Next::Request) if self.decoder.is_none() => {}
            // The successor has missed these events.
            (Progress::Finished, Next::OtherProtocol) if self.has_seen_end_of_input => control.close(),
            (Progress::Finished, Next::OtherProtocol) if scope.is_draining => control.fire_event(Event::Shutdown),
            (Progress::Finished, Next::OtherProtocol) => {}
            // An orderly close would pass for the end of this body.
            (Progress::Broken, _) if self.mode.framing == Some(Framing::UntilClose) => {
                control.abort(eddyline::Error::other("a response was cut short"));
            }
            (Progress::Finished | Progress::Broken, _) => control.close(),
        }
        true
    }
}
