//! TLS as a step of a pipeline.

use std::task::Poll;
use std::time::Duration;
use std::{fmt, mem};

use eddyline::channel::KeepReading;
use eddyline::memory::pool;
use eddyline::pipeline::{Context, Input, Outbox, Payload, Sink, Stream, Tail};
use eddyline::{Error, Event, Handler, time};
use rustls::AlertDescription;

use crate::handshake::{Handshake, Role};
use crate::record::Record;
use crate::traffic::{Content, Traffic};
use crate::{Established, Session, TlsError};

/// Encrypts one connection. It comes from [`Acceptor::handler`](crate::Acceptor::handler) or
/// [`Connector::handler`](crate::Connector::handler), and goes next to the socket.
///
/// What is written during the handshake is sent after it, and never to a peer that failed it.
pub struct Tls {
    phase: Phase,
    outbox: Outbox,
    handshake_timeout: Duration,
    /// The peer has sent its close_notify, or hung up.
    input_has_ended: bool,
    /// Our close_notify is written, and nothing may follow it.
    output_has_ended: bool,
}

enum Phase {
    New(Role),
    /// The guard lets the handshake go on while the application is paused, or is closing with output still to send.
    Handshaking(Box<Handshake>, KeepReading),
    Open(Traffic),
    Failed,
}

type TlsContext<'a> = Context<'a, Stream, Tls>;

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tls").finish_non_exhaustive()
    }
}

impl Handler<Stream> for Tls {
    type Above = Stream;

    fn opened(&mut self, context: &mut TlsContext<'_>) {
        let Phase::New(role) = mem::replace(&mut self.phase, Phase::Failed) else { return };
        match Handshake::begin(role, context.below) {
            Ok(handshake) => {
                self.phase = Phase::Handshaking(Box::new(handshake), context.keep_reading());
                if let Some(deadline) = time::now().checked_add(self.handshake_timeout) {
                    context.set_timer(deadline);
                }
            }
            Err(error) => self.fail(error, context.below),
        }
    }

    fn read(&mut self, input: Input<'_>, context: &mut TlsContext<'_>) {
        if self.input_has_ended {
            input.take_all();
        } else if let Err(error) = self.read_record(input, context) {
            self.fail(error, context.below);
        }
    }

    #[inline]
    fn write(&mut self, payload: Payload<'_>, below: &mut dyn Sink<Stream>) {
        match payload {
            _ if self.output_has_ended => {}
            // A large write fills records by itself, so gathering it would only add a copy.
            Payload::Borrowed(bytes) if bytes.len() >= Payload::MIN_SHARED_BYTES => self.write_large(bytes, below),
            payload => self.outbox.push(payload, below.control()),
        }
    }

    #[inline]
    fn tail<'a>(&'a mut self, size_hint: usize, below: &'a mut dyn Sink<Stream>) -> Option<Tail<'a>> {
        (!self.output_has_ended).then(|| self.outbox.tail(size_hint, below.control()))
    }

    fn has_room(&self, below: &dyn Sink<Stream>) -> bool {
        self.outbox.has_room(below)
    }

    fn event(&mut self, event: Event, context: &mut TlsContext<'_>) {
        if matches!(event, Event::EndOfInput) {
            if mem::replace(&mut self.input_has_ended, true) {
                return;
            }
            match self.phase {
                Phase::Handshaking(..) => return self.fail(TlsError::HandshakeAbandoned, context.below),
                Phase::Open(_) if !context.is_between_messages() => return context.fail(TlsError::Truncated.into()),
                _ => {}
            }
        }
        context.pass(self, event);
    }

    fn timer(&mut self, context: &mut TlsContext<'_>) {
        self.fail(TlsError::HandshakeTimedOut(self.handshake_timeout), context.below);
    }

    #[inline]
    fn flush(&mut self, context: &mut TlsContext<'_>) {
        self.release(context.below);
    }

    fn close(&mut self, context: &mut TlsContext<'_>) -> Poll<()> {
        match &mut self.phase {
            Phase::Open(traffic) if self.outbox.is_empty() => {
                self.output_has_ended = true;
                if let Err(error) = traffic.alert(AlertDescription::CloseNotify, context.below) {
                    context.abort(error.into());
                }
                return Poll::Ready(());
            }
            Phase::Open(_) => return Poll::Pending,
            // The handshake is finished for the sake of waiting output, or of a reply to a half-close.
            Phase::Handshaking(..)
                if context.error().is_none() && !(self.outbox.is_empty() && context.is_closing()) =>
            {
                return Poll::Pending;
            }
            _ => {}
        }
        self.phase = Phase::Failed;
        context.cancel_timer();
        if self.outbox.is_empty() {
            return Poll::Ready(());
        }
        // The waiting output can never be sealed, and an orderly close would hide that loss, so the channel is aborted.
        // That waits until the outbox is the whole backlog, which means that any alert has been sent.
        if context.backlog() == self.outbox.len() {
            context.abort(Error::Closed);
        }
        Poll::Pending
    }
}

impl Tls {
    pub(crate) fn new(role: Role, handshake_timeout: Duration) -> Self {
        let (phase, outbox) = (Phase::New(role), Outbox::default());
        Self { phase, outbox, handshake_timeout, input_has_ended: false, output_has_ended: false }
    }

    /// Takes one record a call, so that a pause leaves the rest undecrypted and TCP pushes back.
    fn read_record(&mut self, input: Input<'_>, context: &mut TlsContext<'_>) -> Result<(), TlsError> {
        let Some(record) = Record::first(input.bytes())? else { return Ok(()) };
        input.take(record.bytes().len());
        match &mut self.phase {
            Phase::Open(traffic) => {
                let mut scratch = pool::take();
                match traffic.open(record, &mut scratch)? {
                    Content::Data(data) => context.feed(self, data),
                    Content::End => {
                        self.input_has_ended = true;
                        context.pass(self, Event::EndOfInput);
                    }
                    Content::Housekeeping => {}
                }
                pool::give_back(scratch);
            }
            Phase::Handshaking(handshake, _) => {
                handshake.read(record, context.below)?;
                if handshake.is_finished() {
                    self.finish_handshake(context)?;
                } else if let Err(error) = handshake.count_unfinished() {
                    self.phase = Phase::Failed;
                    context.fail(error.into());
                    Session::wake_waiters(context);
                }
            }
            Phase::New(_) | Phase::Failed => {}
        }
        Ok(())
    }

    fn finish_handshake(&mut self, context: &mut TlsContext<'_>) -> Result<(), TlsError> {
        if let Phase::Handshaking(handshake, _keep_reading) = mem::replace(&mut self.phase, Phase::Failed) {
            let (session, traffic) = handshake.finish()?;
            self.phase = Phase::Open(traffic);
            context.cancel_timer();
            context.set_state(session);
            Session::wake_waiters(context);
            context.pass(self, Event::user(Established));
        }
        Ok(())
    }

    fn write_large(&mut self, bytes: &[u8], below: &mut dyn Sink<Stream>) {
        self.release(below);
        match &mut self.phase {
            Phase::Open(traffic) if self.outbox.is_empty() => {
                if let Err(error) = traffic.seal(bytes, below) {
                    self.lose_output(error.into(), below);
                }
            }
            _ => self.outbox.push(bytes.into(), below.control()),
        }
    }

    #[inline]
    fn release(&mut self, below: &mut dyn Sink<Stream>) {
        if let Err(error) = self.seal_waiting(below) {
            self.lose_output(error, below);
        }
    }

    fn seal_waiting(&mut self, below: &mut dyn Sink<Stream>) -> Result<(), Error> {
        while let Phase::Open(traffic) = &mut self.phase
            && let Some(slice) = self.outbox.pull(below)?
        {
            traffic.seal(&slice, below)?;
        }
        Ok(())
    }

    /// The stream has a gap, so the peer must not see a clean end.
    #[cold]
    fn lose_output(&mut self, error: Error, below: &mut dyn Sink<Stream>) {
        self.phase = Phase::Failed;
        below.control().abort(error);
    }

    #[cold]
    fn fail(&mut self, error: TlsError, below: &mut dyn Sink<Stream>) {
        if error.alert().is_some() {
            // Replies to the records before the bad one are still owed.
            self.release(below);
        }
        if let Phase::Open(mut traffic) = mem::replace(&mut self.phase, Phase::Failed)
            && let Some(alert) = error.alert().filter(|_| !self.output_has_ended)
        {
            // The first error is the one to report.
            _ = traffic.alert(alert, below);
        }
        below.control().fail(error.into());
        Session::wake_waiters(below.control());
    }
}
