//! Reading and writing the streams of one connection, without waiting.

use std::cell::{Cell, OnceCell, RefCell, RefMut};
use std::fmt;
use std::io::{self, ErrorKind};
use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use eddyline::channel::{Budget, Control};
use eddyline::memory::pool;
use quinn_proto::{ConnectionError, Event, ReadError, SendDatagramError, StreamEvent as QuinnEvent, WriteError};

use super::pieces::Pieces;
use super::windows::{ReceiveWindow, SendWindow};
use super::{Dir, StreamId};
use crate::QuicError;

/// The streams of one connection. Clones share them, and may be used anywhere on the connection's loop.
///
/// A stream is over once its input has been read to the end or [stopped](Self::stop), and its output has been
/// [finished](Self::finish) or [reset](Self::reset). Only then may the peer open another in its place.
///
/// # Panics
/// Its methods panic if they are used on a direction that a one-way stream does not have.
#[derive(Clone)]
pub struct Streams(Rc<Shared>);

struct Shared {
    /// Set as soon as the channel exists, before any of its handlers runs.
    control: OnceCell<Control>,
    /// The connection is about to send anyway, so it needs no wake-up.
    is_advancing: Cell<bool>,
    /// Each [`Paused`] is a clone.
    pauses: Rc<()>,
    state: RefCell<State>,
}

pub(super) struct State {
    pub(super) quinn: quinn_proto::Connection,
    pub(super) receive_window: ReceiveWindow,
    pub(super) send_window: SendWindow,
    pub(super) pieces: Pieces,
    pub(super) last_heard: Instant,
    ending: Option<Box<QuicError>>,
}

/// News of a connection's streams.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StreamEvent {
    /// The peer has opened a stream, which may be readable already.
    Opened(StreamId),
    /// More has arrived on a stream, or its end has, or a reset.
    Readable(StreamId),
    /// A stream that took less than it was offered has room again.
    Writable(StreamId),
    /// The peer wants no more on a stream, with this code. The stream's output has been reset.
    Stopped(StreamId, u64),
    /// The peer has acknowledged all of a finished stream.
    Delivered(StreamId),
    /// The peer allows more streams to be opened.
    MayOpen,
    /// An unreliable datagram has arrived.
    Datagram,
}

/// Why [`Streams::read`] gave no more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadEnd {
    /// It gave as much as was asked for. No event will tell of what is left.
    Limit,
    /// No more has arrived.
    Blocked,
    /// The stream's input has ended.
    Finished,
    /// The peer has abandoned the stream, with this code.
    Reset(u64),
}

/// Says that one stream is being left unread, until this is dropped. See [`Streams::pause`].
#[derive(Debug)]
#[must_use = "the pause ends when the guard is dropped"]
pub struct Paused {
    _counted: Rc<()>,
}

/// The connection.
impl Streams {
    /// The connection's channel. Its peer's address is the one that the handshake proved, wherever the peer has moved.
    #[inline]
    pub fn control(&self) -> &Control {
        self.0.control.get().expect("a connection has a channel before it is handed out")
    }

    /// The smoothed round-trip time.
    pub fn round_trip_time(&self) -> Duration {
        self.state().quinn.rtt()
    }

    /// How many streams have output that is still open, or that the peer has not acknowledged.
    pub fn sending(&self) -> usize {
        self.state().quinn.streams().send_streams()
    }

    /// Closes the connection at once. What the peer has not acknowledged may be lost.
    pub fn close(&self, code: u32, reason: &str) {
        let mut state = self.change();
        if !state.quinn.is_closed() {
            state.quinn.close(self.control().recent_time(), code.into(), Bytes::copy_from_slice(reason.as_bytes()));
            state.ending = Some(Box::new(QuicError::Closed { code: code.into(), reason: reason.to_owned() }));
        }
    }

    /// Why the connection has ended, if it has. What had arrived on its streams can still be read.
    pub fn ending(&self) -> Option<QuicError> {
        self.state().ending.as_deref().cloned()
    }

    /// The next piece of news, for the connection's [`Multiplexer`](super::Multiplexer).
    pub fn next_event(&self) -> Option<StreamEvent> {
        let state = &mut *self.state();
        loop {
            if let Some(id) = state.quinn.streams().accept(Dir::Uni).or_else(|| state.quinn.streams().accept(Dir::Bi)) {
                return Some(StreamEvent::Opened(id));
            }
            return Some(match state.quinn.poll()? {
                Event::Stream(QuinnEvent::Readable { id }) => StreamEvent::Readable(id),
                Event::Stream(QuinnEvent::Writable { id }) => StreamEvent::Writable(id),
                Event::Stream(QuinnEvent::Finished { id }) => StreamEvent::Delivered(id),
                Event::Stream(QuinnEvent::Available { .. }) => StreamEvent::MayOpen,
                Event::Stream(QuinnEvent::Stopped { id, error_code }) => {
                    _ = state.quinn.send_stream(id).reset(error_code);
                    StreamEvent::Stopped(id, error_code.into())
                }
                Event::DatagramReceived => StreamEvent::Datagram,
                Event::ConnectionLost { reason } => {
                    self.log_refused_certificate(&reason, state);
                    state.ending.get_or_insert(Box::new(QuicError::of_connection(reason)));
                    continue;
                }
                _ => continue,
            });
        }
    }

    /// Opens a stream, unless the peer allows no more for now. The peer hears of it when something is sent on it.
    pub fn open(&self, direction: Dir) -> Option<StreamId> {
        self.state().quinn.streams().open(direction)
    }
}

/// Input.
impl Streams {
    /// Appends up to `max_bytes` of a stream to `buffer`.
    pub fn read(&self, id: StreamId, buffer: &mut Vec<u8>, max_bytes: usize) -> ReadEnd {
        let State { quinn, receive_window, pieces, .. } = &mut *self.state();
        pieces.note_arrived(quinn);
        let mut stream = quinn.recv_stream(id);
        let Ok(mut chunks) = stream.read(true) else { return ReadEnd::Finished };
        let mut room = max_bytes;
        let end = loop {
            match chunks.next(room) {
                Ok(Some(_)) if room == 0 => break ReadEnd::Limit,
                Ok(Some(chunk)) => {
                    room -= chunk.bytes.len();
                    pieces.note_read();
                    pool::reserve(buffer, chunk.bytes.len());
                    buffer.extend_from_slice(&chunk.bytes);
                }
                Ok(None) => {
                    // The end may have come in a frame of its own, which was counted as a piece.
                    pieces.note_read();
                    break ReadEnd::Finished;
                }
                Err(ReadError::Blocked) => break ReadEnd::Blocked,
                Err(ReadError::Reset(code)) => break ReadEnd::Reset(code.into()),
            }
        };
        receive_window.note_read(max_bytes - room);
        if chunks.finalize().should_transmit() {
            self.wake();
        }
        end
    }

    /// How much the peer may send on all streams together, ahead of their readers. It grows with what paused streams hold,
    /// counts against the input budget, and shrinks only as fast as further input is read.
    pub fn receive_window_bytes(&self) -> usize {
        self.state().receive_window.bytes()
    }

    /// Keep the guard while a stream is left unread, so that what piles up there does not hold up the others.
    pub fn pause(&self) -> Paused {
        self.wake();
        Paused { _counted: self.0.pauses.clone() }
    }

    /// Drops the rest of a stream's input, and asks the peer to send no more. It does nothing once that has ended.
    pub fn stop(&self, id: StreamId, code: u32) {
        let quinn = &mut self.change().quinn;
        let mut stream = quinn.recv_stream(id);
        // quinn gives the peer credit for unread bytes at a reset, and would give it again here, outside the budget.
        if stream.received_reset() == Ok(None) {
            _ = stream.stop(code.into());
        }
    }
}

/// Output.
impl Streams {
    /// Writes as much of `bytes` as there is room for, and leaves the rest in it. If there is a rest,
    /// [`StreamEvent::Writable`] follows.
    ///
    /// # Errors
    /// If the stream's output has ended.
    pub fn write(&self, id: StreamId, bytes: &mut Bytes) -> Result<(), QuicError> {
        let state = &mut *self.change();
        // Only a write that takes nothing asks for the event, so one that takes a part is followed by another.
        while !bytes.is_empty() {
            match state.quinn.send_stream(id).write_chunks(std::slice::from_mut(bytes)) {
                Ok(_) => {}
                Err(WriteError::Blocked) => {
                    state.send_window.note_full();
                    return state.ending.as_deref().cloned().map_or(Ok(()), Err);
                }
                Err(WriteError::Stopped(code)) => return Err(QuicError::StreamReset(code.into())),
                Err(WriteError::ClosedStream) => return Err(QuicError::StreamReset(0)),
            }
        }
        Ok(())
    }

    /// Ends a stream's output, after all that has been written.
    pub fn finish(&self, id: StreamId) {
        _ = self.change().quinn.send_stream(id).finish();
    }

    /// Abandons a stream's output. What the peer has not read may be lost.
    pub fn reset(&self, id: StreamId, code: u32) {
        _ = self.change().quinn.send_stream(id).reset(code.into());
    }
}

/// Unreliable datagrams (RFC 9221).
impl Streams {
    /// Queues a datagram. If too many wait, the oldest are dropped.
    ///
    /// # Errors
    /// `InvalidInput` if it is longer than [`max_datagram_bytes`](Self::max_datagram_bytes), and `Unsupported` if either
    /// side has no datagrams.
    pub fn send_datagram(&self, datagram: Bytes) -> io::Result<()> {
        let (len, quinn) = (datagram.len(), &mut self.change().quinn);
        quinn.datagrams().send(datagram, true).map_err(|error| match (error, quinn.datagrams().max_size()) {
            (SendDatagramError::TooLarge, Some(max)) => {
                io::Error::new(ErrorKind::InvalidInput, format!("a datagram of {len} bytes exceeds the path's {max}"))
            }
            (error, _) => io::Error::new(ErrorKind::Unsupported, error),
        })
    }

    /// The oldest datagram that has arrived and not been taken.
    pub fn take_datagram(&self) -> Option<Bytes> {
        self.state().quinn.datagrams().recv()
    }

    /// The longest datagram that can be sent now, unless the peer takes none. It is about 1,150 bytes or more.
    pub fn max_datagram_bytes(&self) -> Option<usize> {
        self.state().quinn.datagrams().max_size()
    }
}

/// For the connection's driver.
impl Streams {
    pub(super) fn new(quinn: quinn_proto::Connection, budget: &Budget, now: Instant) -> Self {
        let (receive_window, send_window) = (ReceiveWindow::new(budget, now), SendWindow::new(budget));
        let state =
            State { quinn, receive_window, send_window, pieces: Pieces::new(budget), last_heard: now, ending: None }
                .into();
        Self(Rc::new(Shared { control: OnceCell::new(), is_advancing: Cell::new(false), pauses: Rc::default(), state }))
    }

    pub(super) fn set_control(&self, control: Control) {
        self.0.control.get_or_init(|| control);
    }

    pub(super) fn set_advancing(&self, is_advancing: bool) {
        self.0.is_advancing.set(is_advancing);
    }

    pub(super) fn paused_streams(&self) -> usize {
        Rc::strong_count(&self.0.pauses) - 1
    }

    #[inline]
    pub(super) fn state(&self) -> RefMut<'_, State> {
        self.0.state.borrow_mut()
    }

    /// The state, for a change after which there may be something to send.
    #[inline]
    pub(super) fn change(&self) -> RefMut<'_, State> {
        self.wake();
        self.state()
    }

    #[inline]
    fn wake(&self) {
        if !self.0.is_advancing.get() {
            self.control().wake();
        }
    }

    fn log_refused_certificate(&self, reason: &ConnectionError, state: &State) {
        /// The TLS alerts about certificates, as QUIC's error codes.
        const CODES: [u64; 7] = [0x12a, 0x12b, 0x12c, 0x12d, 0x12e, 0x130, 0x174];
        if let ConnectionError::TransportError(error) = reason
            && state.quinn.side().is_server()
            && CODES.contains(&error.code.into())
        {
            tracing::warn!(peer = %self.control().peer_address(), error = ?error.reason, "refused a QUIC client");
        }
    }
}

impl fmt::Debug for Streams {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Streams").field(self.control()).finish()
    }
}
