//! The handler between a stream and [`Messages`]: frames, pings and the closing handshake.

use std::task::Poll;
use std::time::Duration;

use eddyline::channel::Pause;
use eddyline::memory::pool;
use eddyline::pipeline::{Context, Input, Payload, Sink, Stream};
use eddyline::{Error, Event, Handler, time};
use simdutf8::basic::from_utf8;

use super::assembly::{Assembly, NOT_UTF8};
use super::deflate::{Deflate, Inflation};
use super::frame::{Header, Mask, Opcode, Violation};
use super::handshake::Subprotocol;
use super::ping_scan::PingScan;
use super::reader::Reader;
use super::{Close, Message, Messages, Options, Outgoing, Pong};

/// A frame up to this size is waited for whole, and masked on the stack.
const SMALL_BYTES: usize = 128;

/// A few bytes can take long to decompress, so a connection gives way to others after this many in a turn of the loop.
const INFLATED_BYTES_PER_TURN: u32 = 512 << 10;

/// How long a paused application has for further messages, once the peer's Close has come or the server is stopping.
/// Clients wait 10 s or more.
const CLOSE_GRACE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Server,
    Client,
}

/// What has been heard of the peer in the current ping period.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Liveness {
    Heard,
    Quiet,
    Pinged,
}

/// A Close from the peer that came during a pause, and of which the application has not heard yet.
#[derive(Clone, Copy, PartialEq, Eq)]
enum DeferredClose {
    InGrace,
    /// The channel closes as soon as the application owes no reply, since it may never read again.
    Overdue,
}

/// Why the connection is to end if the application turns out to have stopped reading.
#[derive(Clone, Copy)]
enum Ending {
    /// The peer's Close, with this code, waits behind unread messages.
    CloseBehindMessages(u16),
    Shutdown,
}

pub(super) struct Codec {
    role: Role,
    max_message_bytes: usize,
    deflate: Option<Deflate>,
    assembly: Option<Assembly>,
    /// A message whose decompression goes on in the next turn. Input waits behind it.
    inflating: Option<Box<(Inflation, Pause)>>,
    /// What is left of [`INFLATED_BYTES_PER_TURN`].
    inflation_allowance: u32,
    ping_period: Option<Duration>,
    liveness: Liveness,
    /// The answer to the latest ping, while the peer takes no output. Earlier ones need none.
    owed_pong: Option<Box<[u8]>>,
    ping_scan: PingScan,
    /// A ping of the period has not been answered.
    awaits_pong: bool,
    deferred_close: Option<DeferredClose>,
    ending: Option<Ending>,
    reader: Reader,
    /// The code of our Close frame, once something has decided it.
    close_code: Option<u16>,
    /// Given to the channel when the handler opens.
    subprotocol: Option<Box<str>>,
    /// The server is stopping, and the application is told when the current message is in.
    defers_shutdown: bool,
    input_has_ended: bool,
    output_has_ended: bool,
}

type CodecContext<'a> = Context<'a, Stream, Codec>;

impl Handler<Stream> for Codec {
    type Above = Messages;

    fn opened(&mut self, context: &mut CodecContext<'_>) {
        if let Some(name) = self.subprotocol.take() {
            context.set_state(Subprotocol(name));
        }
        self.start_period(context);
    }

    #[inline]
    fn read(&mut self, input: Input<'_>, context: &mut CodecContext<'_>) {
        self.liveness = Liveness::Heard;
        if self.input_has_ended {
            input.take_all();
        } else if context.is_paused() && !self.starts_with_control_frame(input.bytes()) {
            self.answer_waiting_pings(input.bytes(), context);
        } else {
            let taken = input.lend(|input| {
                if let Err(violation) = self.read_frame(input, context) {
                    self.fail(violation, context);
                }
            });
            self.ping_scan.note_taken(taken);
        }
    }

    fn woken(&mut self, context: &mut CodecContext<'_>) {
        if let Some((inflation, _pause)) = self.inflating.take().filter(|_| !context.is_closing()).map(|boxed| *boxed)
            && let Err(violation) = self.inflate(inflation, context)
        {
            self.fail(violation, context);
        }
    }

    #[inline]
    fn write(&mut self, Outgoing { opcode, payload }: Outgoing<'_>, below: &mut dyn Sink<Stream>) {
        self.prepare_write(below);
        match (&self.deflate, payload.as_slice()) {
            (Some(deflate), Some(message)) if deflate.suits(message) => {
                let mut compressed = pool::take();
                if deflate.compress(message, &mut compressed) {
                    self.write_frame(opcode, true, compressed.as_slice().into(), below);
                } else {
                    self.write_frame(opcode, false, payload, below);
                }
                pool::give_back(compressed);
            }
            _ => self.write_frame(opcode, false, payload, below),
        }
        if opcode == Opcode::Close {
            self.output_has_ended = true;
            below.control().close();
        }
    }

    fn write_encoded(&mut self, frames: Payload<'_>, below: &mut dyn Sink<Stream>) {
        match self.role {
            Role::Client => below.refuse(Error::Malformed("a client masks its frames, so it cannot be in a group")),
            Role::Server if self.output_has_ended => {}
            Role::Server => {
                self.prepare_write(below);
                below.write(frames);
            }
        }
    }

    fn event(&mut self, event: Event, context: &mut CodecContext<'_>) {
        match (event, &self.assembly) {
            (Event::EndOfInput, _) if self.input_has_ended => {}
            (Event::EndOfInput, Some(assembly)) => context.fail(Error::Truncated(assembly.bytes.len())),
            (Event::EndOfInput, None) => self.end_input(Close::ABNORMAL, "", context),
            (Event::Shutdown, assembly) if assembly.is_some() || self.inflating.is_some() => {
                self.defers_shutdown = true
            }
            (Event::Shutdown, _) => {
                self.close_code.get_or_insert(Close::GOING_AWAY);
                context.pass(self, Event::Shutdown);
                // A task that has never read has no request to finish.
                if context.is_paused() && !self.reader.has_ever_read() && !self.ping_scan.has_passed_first_frame() {
                    return context.close();
                }
                self.reader.note_shutdown(context.recent_time());
                self.watch_reader(Ending::Shutdown, context);
            }
            (event, _) => context.pass(self, event),
        }
    }

    fn timer(&mut self, context: &mut CodecContext<'_>) {
        if self.deferred_close == Some(DeferredClose::InGrace) {
            self.deferred_close = Some(DeferredClose::Overdue);
            return self.start_period(context);
        }
        if let Some(ending) = self.ending {
            return self.end_if_reader_has_stopped(ending, context);
        }
        // A pong may be left unread during a pause, and the channel itself drops a peer that takes no output.
        let could_answer = !context.is_paused() && context.backlog() == 0 && !self.input_has_ended;
        self.liveness = match (self.liveness, self.ping_period) {
            (Liveness::Pinged, Some(period)) if could_answer => return context.fail(Error::Idle(2 * period)),
            (Liveness::Heard, _) => Liveness::Quiet,
            _ => {
                self.write_frame(Opcode::Ping, false, Payload::Borrowed(&[]), context.below);
                self.awaits_pong = true;
                if could_answer { Liveness::Pinged } else { Liveness::Quiet }
            }
        };
        self.start_period(context);
    }

    #[inline]
    fn flush(&mut self, context: &mut CodecContext<'_>) {
        self.inflation_allowance = INFLATED_BYTES_PER_TURN;
        self.send_pong(context.below);
        self.ping_scan.follow_pause(context);
        if let Some(close) = self.deferred_close {
            self.pass_on_close(close, context);
        }
    }

    fn close(&mut self, context: &mut CodecContext<'_>) -> Poll<()> {
        let usual = match context.error() {
            None => Close::NORMAL,
            Some(Error::OverBudget(_)) => Close::TRY_AGAIN_LATER,
            Some(_) => Close::INTERNAL_ERROR,
        };
        let close_frame = Outgoing::close(self.close_code.unwrap_or(usual), "");
        self.write_frame(Opcode::Close, false, close_frame.payload, context.below);
        self.output_has_ended = true;
        Poll::Ready(())
    }
}

impl Codec {
    pub(super) fn new(role: Role, options: &Options, deflate: Option<Deflate>, subprotocol: Option<&str>) -> Self {
        Self {
            role,
            max_message_bytes: options.max_message_bytes,
            deflate,
            assembly: None,
            inflating: None,
            inflation_allowance: INFLATED_BYTES_PER_TURN,
            ping_period: options.ping_period,
            liveness: Liveness::Quiet,
            owed_pong: None,
            ping_scan: PingScan::default(),
            awaits_pong: false,
            deferred_close: None,
            ending: None,
            reader: Reader::default(),
            close_code: None,
            subprotocol: subprotocol.map(Box::from),
            defers_shutdown: false,
            input_has_ended: false,
            output_has_ended: false,
        }
    }

    #[inline]
    fn send_pong(&mut self, below: &mut dyn Sink<Stream>) {
        if let Some(data) = self.owed_pong.take_if(|_| below.has_room()) {
            self.write_frame(Opcode::Pong, false, Payload::Borrowed(&data), below);
        }
    }

    /// An owed pong goes first, or an application that fills the backlog whenever there is room would starve it.
    #[inline]
    fn prepare_write(&mut self, below: &mut dyn Sink<Stream>) {
        self.reader.note_write();
        self.send_pong(below);
    }

    /// How many of the unread bytes are the rest of a frame that has begun.
    #[inline]
    fn rest_of_frame(&self) -> u64 {
        self.assembly.as_ref().map_or(0, Assembly::missing)
    }

    /// Whether the next frame can be read during a pause, because it is no message and none waits before it.
    #[cold]
    fn starts_with_control_frame(&self, unread: &[u8]) -> bool {
        self.rest_of_frame() == 0
            && self.inflating.is_none()
            && matches!(Header::parse(unread, self.role == Role::Server), Ok(Some((header, _))) if header.opcode.is_control())
    }

    #[cold]
    fn answer_waiting_pings(&mut self, unread: &[u8], context: &mut CodecContext<'_>) {
        while let Some((opcode, data)) = self.ping_scan.next(unread, self.rest_of_frame(), self.role == Role::Server) {
            if opcode == Opcode::Ping {
                self.owed_pong = Some(data);
                self.send_pong(context.below);
            } else if self.ending.is_none() {
                let code = data.first_chunk().map_or(Close::NO_CODE, |code| u16::from_be_bytes(*code));
                self.watch_reader(Ending::CloseBehindMessages(code), context);
            }
        }
    }

    #[cold]
    fn watch_reader(&mut self, ending: Ending, context: &mut CodecContext<'_>) {
        self.ending = Some(ending);
        self.reader.has_rested();
        context.set_timer(time::later(time::now(), CLOSE_GRACE));
    }

    #[cold]
    fn end_if_reader_has_stopped(&mut self, ending: Ending, context: &mut CodecContext<'_>) {
        match (self.reader.has_rested() && context.is_paused(), ending) {
            (true, Ending::Shutdown) => context.close(),
            // While the channel is unwritable, it may be the peer that keeps the application from reading. Only the output
            // ends, so the application can still read every message.
            (true, Ending::CloseBehindMessages(code)) if context.is_writable() => {
                self.close_code.get_or_insert(code);
                context.close_output();
            }
            _ => context.set_timer(time::later(time::now(), CLOSE_GRACE)),
        }
    }

    /// Tells the application of the peer's Close once its pause has ended, or has lasted too long.
    #[cold]
    fn pass_on_close(&mut self, close: DeferredClose, context: &mut CodecContext<'_>) {
        let is_paused = context.is_paused();
        if !is_paused || (close == DeferredClose::Overdue && !self.reader.may_owe_reply()) {
            self.deferred_close = None;
            context.pass(self, Event::EndOfInput);
            if is_paused {
                context.close();
            }
        }
    }

    #[cold]
    fn fail(&mut self, Violation(violation): Violation, context: &mut CodecContext<'_>) {
        let (code, error) = *violation;
        (self.close_code, self.assembly) = (Some(code), None);
        context.fail(error);
    }

    fn start_period(&self, context: &mut CodecContext<'_>) {
        if let Some(period) = self.ping_period {
            context.set_timer(time::later(time::now(), period));
        }
    }

    #[inline]
    fn read_frame(&mut self, input: Input<'_>, context: &mut CodecContext<'_>) -> Result<(), Violation> {
        if self.rest_of_frame() > 0 {
            return self.assemble(input, 0, context);
        }
        let Some((header, rest)) = Header::parse(input.bytes(), self.role == Role::Server)? else { return Ok(()) };
        let header_len = input.bytes().len() - rest.len();
        let is_whole_message = matches!(header.opcode, Opcode::Text | Opcode::Binary)
            && (header.is_final && !header.is_compressed)
            && (self.assembly.is_none() && header.len <= self.max_message_bytes as u64);
        // The usual case needs no buffer: a plain message in one frame, which is small or else needs no unmasking.
        let is_small = header.len <= SMALL_BYTES as u64;
        let fits = is_small || (header.mask.is_none() && header.len <= rest.len() as u64);
        if !(header.opcode.is_control() || (is_whole_message && fits)) {
            self.begin_frame(header)?;
            return self.assemble(input, header_len, context);
        }
        let Some(body) = rest.get(..header.len as usize) else { return Ok(()) };
        input.take(header_len + body.len());
        let mut room = [0; SMALL_BYTES];
        let body = header.mask.map_or(body, |mask| mask.copy(body, &mut room));
        if is_whole_message {
            self.deliver(header.opcode, body, context)
        } else {
            self.handle_control_frame(header.opcode, body, context)
        }
    }

    fn begin_frame(&mut self, header: Header) -> Result<(), Violation> {
        let continues = header.opcode == Opcode::Continuation;
        if continues != self.assembly.is_some() {
            return Err(Violation::protocol("a WebSocket message's fragments are out of order"));
        }
        if header.is_compressed && (continues || self.deflate.is_none()) {
            return Err(Violation::protocol("a WebSocket frame is marked as compressed where it cannot be"));
        }
        let assembly = self.assembly.get_or_insert_with(|| Assembly::new(header.opcode, header.is_compressed));
        assembly.begin_frame(header, self.max_message_bytes)
    }

    /// Adds the input behind the first `skip` bytes to the message, and delivers that once it is whole.
    fn assemble(&mut self, input: Input<'_>, skip: usize, context: &mut CodecContext<'_>) -> Result<(), Violation> {
        let added = self
            .assembly
            .as_mut()
            .map_or(Ok(0), |assembly| assembly.add(&input.bytes()[skip..], context.input_budget()))?;
        input.take(skip + added);
        let Some(whole) = self.assembly.take_if(|assembly| assembly.is_whole()) else { return Ok(()) };
        if whole.is_compressed {
            return self.inflate(Inflation::new(whole, context.input_budget().reserve()), context);
        }
        self.deliver_assembled(whole.opcode, &whole.bytes, context)
    }

    /// Decompresses as much as this turn allows, and delivers the message once it is whole.
    fn inflate(&mut self, mut inflation: Inflation, context: &mut CodecContext<'_>) -> Result<(), Violation> {
        let deflate = self.deflate.as_mut().expect("a frame is compressed only if that was agreed");
        let mut allowance = self.inflation_allowance as usize;
        let is_whole = deflate.decompress(&mut inflation, self.max_message_bytes, &mut allowance)?;
        self.inflation_allowance = allowance as u32;
        if is_whole {
            return self.deliver_assembled(inflation.compressed.opcode, &inflation.output, context);
        }
        self.inflating = Some(Box::new((inflation, context.pause())));
        context.wake();
        Ok(())
    }

    fn deliver_assembled(
        &mut self,
        opcode: Opcode,
        bytes: &[u8],
        context: &mut CodecContext<'_>,
    ) -> Result<(), Violation> {
        self.deliver(opcode, bytes, context)?;
        if std::mem::take(&mut self.defers_shutdown) {
            self.event(Event::Shutdown, context);
        }
        Ok(())
    }

    #[inline]
    fn deliver(&mut self, opcode: Opcode, bytes: &[u8], context: &mut CodecContext<'_>) -> Result<(), Violation> {
        let message = match opcode {
            Opcode::Text => Message::Text(from_utf8(bytes).map_err(|_| Violation::invalid_data(NOT_UTF8))?),
            _ => Message::Binary(bytes),
        };
        context.fire(self, message);
        // Set afterwards, because a task's replies to earlier messages come down during the call.
        self.reader.note_message(context.recent_time());
        Ok(())
    }

    /// Acts on a control frame.
    #[inline(never)]
    fn handle_control_frame(
        &mut self,
        opcode: Opcode,
        body: &[u8],
        context: &mut CodecContext<'_>,
    ) -> Result<(), Violation> {
        match (opcode, body) {
            (Opcode::Ping, _) if self.ping_scan.has_passed_first_frame() => {}
            (Opcode::Ping, _) => {
                self.owed_pong = Some(body.into());
                self.send_pong(context.below);
            }
            (Opcode::Pong, _) => {
                // Answers to the pings of the period would pile up as events in a task that never reads.
                let is_routine = body.is_empty() && std::mem::take(&mut self.awaits_pong);
                if !(is_routine && context.is_paused()) {
                    context.pass(self, Event::user(Pong(body.to_vec())));
                }
            }
            (_, []) => self.end_input(Close::NO_CODE, "", context),
            (_, &[high, low, ref reason @ ..]) if Close::may_send(u16::from_be_bytes([high, low])) => {
                let reason = from_utf8(reason).map_err(|_| Violation::invalid_data(NOT_UTF8))?;
                self.end_input(u16::from_be_bytes([high, low]), reason, context);
            }
            _ => return Err(Violation::protocol("a WebSocket Close frame has an invalid code")),
        }
        Ok(())
    }

    fn end_input(&mut self, code: u16, reason: &str, context: &mut CodecContext<'_>) {
        (self.input_has_ended, self.assembly) = (true, None);
        self.close_code.get_or_insert(code);
        context.set_state(Close { code, reason: reason.to_owned() });
        if self.ping_scan.is_running() && context.is_paused() {
            self.deferred_close = Some(DeferredClose::InGrace);
            self.ending.take_if(|ending| matches!(ending, Ending::CloseBehindMessages(_)));
            context.set_timer(time::later(time::now(), CLOSE_GRACE));
        } else {
            context.pass(self, Event::EndOfInput);
        }
    }

    #[inline]
    fn write_frame(&self, opcode: Opcode, is_compressed: bool, payload: Payload<'_>, below: &mut dyn Sink<Stream>) {
        if self.output_has_ended {
            return;
        }
        let mask = (self.role == Role::Client).then(Mask::random);
        let mut room = [0; 14];
        let header =
            Header { opcode, is_final: true, is_compressed, mask, len: payload.size().total() }.encode(&mut room);
        match (mask, payload) {
            (None, Payload::Borrowed(body)) => below.write_pair(header, body),
            (None, payload) => {
                below.write(header.into());
                below.write(payload);
            }
            (Some(mask), payload) => {
                let body = payload.as_slice().unwrap_or_default();
                below.write_with(header.len() + body.len(), |buffer| {
                    buffer.extend_from_slice(header);
                    mask.append(body, buffer);
                });
            }
        }
    }
}
