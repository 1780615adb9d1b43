//! The state of one connection, for either role. This file has its streams' lives and its own.

mod control;
mod receive;
mod send;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use eddyline::memory::pool;

use self::receive::PartialBlock;
pub(crate) use self::send::{RequestHead, ResponseHead};
use super::frame::{self, FIRST_WINDOW_BYTES, MAX_U31, kind, setting};
use super::hpack::{Decoder, Encoder};
use super::stream::{Inbound, Stream};
use super::{Allowance, Code, Head, PREFACE, PeerProgress, StreamId, StreamTable, Violation};

/// The connection's receive window. It is refilled as data arrives, read or not, so that no stream can take it from the
/// others. It is the streams' windows that bound memory.
const CONNECTION_WINDOW_BYTES: u32 = 32 << 20;
/// By how much the receive windows of a connection's streams may grow together.
const WINDOW_GROWTH_BYTES: u32 = 16 << 20;
/// How many frames that achieve nothing may come in a row, and at least how many resets.
const BURST: u32 = 1000;
/// How many streams a peer is taken to allow until its settings say.
const PRESUMED_MAX_STREAMS: u32 = 100;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Server { max_streams: u32 },
    Client,
}

/// What a frame means to the server or the client, which keeps a `T` with each stream.
pub(crate) enum Event<'i, T> {
    /// A request, which opens a stream, or a final response.
    Head {
        id: StreamId,
        head: Head,
        is_end: bool,
    },
    Data {
        id: StreamId,
        data: &'i [u8],
        is_end: bool,
    },
    Trailers {
        id: StreamId,
        trailers: Head,
    },
    /// The peer has reset a stream, or broken a rule for which the session has. The stream is gone.
    Reset {
        id: StreamId,
        code: Code,
        state: Option<T>,
    },
    /// The peer takes no new stream, and has not acted on any after `last_id`.
    GoAway {
        last_id: StreamId,
        code: Code,
    },
}

/// What the peer has to send next.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Expecting {
    Preface,
    Settings,
    AnyFrame,
    Continuation,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Shutdown {
    NotBegun,
    /// The peer has been told, and may not have heard yet.
    Announced,
    /// The peer has been told which stream is the last to be served.
    After(StreamId),
}

pub(crate) struct Session<T> {
    role: Role,
    max_head_bytes: usize,
    now: Instant,
    expecting: Expecting,
    partial_block: Option<Box<PartialBlock>>,
    decoder: Decoder,
    encoder: Encoder,
    /// Frames other than heads and data, which wait to be transmitted.
    control: Vec<u8>,
    streams: StreamTable<Stream<T>>,
    /// The streams that have something to send and a window of their own for it, in the order of their turns.
    queue: VecDeque<StreamId>,
    /// The highest id that has been used.
    last_id: StreamId,
    /// The highest id of a stream that this side has reset or ignored. Frames may still be on their way for any up to it.
    last_reset_id: StreamId,
    shutdown: Shutdown,
    send_window: i64,
    progress: PeerProgress,
    /// How much of the connection's receive window has been used since it was refilled.
    received_bytes: u32,
    spare_window_bytes: u32,
    peer_initial_window: i64,
    peer_max_streams: u32,
    overhead: Allowance,
    resets: Allowance,
}

impl<T> Session<T> {
    /// A new connection, whose greeting waits to be transmitted.
    pub(crate) fn new(role: Role, max_head_bytes: usize, now: Instant) -> Self {
        let (expecting, max_resets) = match role {
            Role::Server { max_streams } => (Expecting::Preface, BURST.max(max_streams.saturating_mul(2))),
            Role::Client => (Expecting::Settings, u32::MAX),
        };
        let mut session = Self {
            role,
            // Parts of heads are found by 32-bit offsets.
            max_head_bytes: max_head_bytes.min(1 << 30),
            now,
            expecting,
            partial_block: None,
            decoder: Decoder::new(),
            encoder: Encoder::new(),
            control: Vec::new(),
            streams: StreamTable::new(),
            queue: VecDeque::new(),
            last_id: 0,
            last_reset_id: 0,
            shutdown: Shutdown::NotBegun,
            send_window: FIRST_WINDOW_BYTES.into(),
            progress: PeerProgress::new(now),
            received_bytes: 0,
            spare_window_bytes: WINDOW_GROWTH_BYTES,
            peer_initial_window: FIRST_WINDOW_BYTES.into(),
            peer_max_streams: PRESUMED_MAX_STREAMS,
            overhead: Allowance::new(BURST, now),
            resets: Allowance::new(max_resets, now),
        };
        session.greet();
        session
    }

    fn greet(&mut self) {
        let mut settings = vec![(setting::MAX_HEADER_LIST_SIZE, self.max_head_bytes as u32)];
        match self.role {
            Role::Server { max_streams } => {
                settings
                    .extend([(setting::MAX_CONCURRENT_STREAMS, max_streams), (setting::ENABLE_CONNECT_PROTOCOL, 1)]);
            }
            Role::Client => {
                self.control.extend_from_slice(PREFACE);
                settings.push((setting::ENABLE_PUSH, 0));
            }
        }
        let encode = |(name, value): (u16, u32)| name.to_be_bytes().into_iter().chain(value.to_be_bytes());
        self.queue_frame(kind::SETTINGS, 0, 0, &Vec::from_iter(settings.into_iter().flat_map(encode)));
        self.queue_frame(kind::WINDOW_UPDATE, 0, 0, &(CONNECTION_WINDOW_BYTES - FIRST_WINDOW_BYTES).to_be_bytes());
    }

    /// Sets the time at which the calls that follow happen.
    #[inline]
    pub(crate) fn set_time(&mut self, now: Instant) {
        self.now = now;
    }

    pub(crate) fn stream_count(&self) -> usize {
        self.streams.len()
    }

    /// The ids of the open streams, lowest first.
    pub(crate) fn ids(&self) -> Vec<StreamId> {
        self.streams.iter().map(|stream| stream.id).collect()
    }

    /// Where the state of an open stream is kept.
    #[inline]
    pub(crate) fn state(&mut self, id: StreamId) -> Option<&mut Option<T>> {
        self.streams.get(id).map(|stream| &mut stream.state)
    }

    /// How many more streams a client may open now.
    pub(crate) fn streams_left(&self) -> usize {
        let ids_left = (MAX_U31 - self.last_id) / 2;
        (self.peer_max_streams as usize).saturating_sub(self.streams.len()).min(ids_left as usize)
    }

    /// Opens a client's stream, whose head must be sent before the next is opened.
    pub(crate) fn open(&mut self, is_head_request: bool) -> StreamId {
        self.last_id = (self.last_id + 1) | 1;
        self.streams.push(Stream { is_head_request, ..Stream::new(self.last_id) });
        self.last_id
    }

    /// Forgets a stream. Unless both sides have ended it, it is reset with `code`.
    #[inline]
    pub(crate) fn close(&mut self, id: StreamId, code: Code) -> Option<T> {
        let stream = self.remove(id)?;
        if !stream.has_sent_end || stream.inbound != Inbound::Nothing {
            self.queue_reset(id, code);
        }
        stream.state
    }

    #[inline]
    fn remove(&mut self, id: StreamId) -> Option<Stream<T>> {
        let stream = self.streams.remove(id)?;
        self.spare_window_bytes += stream.receive_window.growth();
        if stream.is_queued {
            self.queue.retain(|&queued| queued != id);
        }
        Some(stream)
    }

    /// Forgets every stream without a word to the peer, since the connection is ending.
    pub(crate) fn drop_streams(&mut self) -> impl Iterator<Item = T> {
        self.queue.clear();
        self.streams.drain().filter_map(|stream| stream.state)
    }

    /// Whether the peer has yet to end its side of a stream.
    pub(crate) fn is_receiving(&mut self, id: StreamId) -> bool {
        self.streams.get(id).is_some_and(|stream| stream.inbound != Inbound::Nothing)
    }

    /// Says that the reader of a stream's body has room, so that the peer may send more.
    pub(crate) fn refill_window(&mut self, id: StreamId) {
        let stream = self.streams.get(id).filter(|stream| stream.inbound == Inbound::Body);
        if let Some(by) = stream.and_then(|stream| stream.receive_window.refill(self.now, &mut self.spare_window_bytes))
        {
            self.queue_frame(kind::WINDOW_UPDATE, 0, id, &by.to_be_bytes());
        }
    }

    /// When a blocked stream will have been behind for `timeout`, in which the peer has made no progress.
    pub(crate) fn stalls_at(&mut self, id: StreamId, timeout: Duration) -> Option<Instant> {
        let behind_since = self.streams.get(id).filter(|stream| stream.is_blocked)?.behind_since?;
        Some(self.progress.stalls_at(behind_since, timeout))
    }

    /// Whether [`shrink`](Self::shrink) would free anything once the streams have closed.
    #[inline]
    pub(crate) fn has_grown(&self) -> bool {
        self.streams.has_grown()
    }

    /// Frees memory that only a busy connection needs.
    pub(crate) fn shrink(&mut self) {
        self.streams.shrink();
        self.queue.shrink_to_fit();
    }

    /// Tells the client to open no more streams. Those that it opens before it hears are still served, and its answer
    /// to a PING shows when it has heard.
    pub(crate) fn announce_shutdown(&mut self) {
        if self.shutdown == Shutdown::NotBegun {
            self.shutdown = Shutdown::Announced;
            self.queue_goaway(MAX_U31, Code::NO_ERROR, "");
            self.queue_frame(kind::PING, 0, 0, b"shutdown");
        }
    }

    /// Tells the peer that no stream which it opens from now on will be served.
    pub(crate) fn refuse_new_streams(&mut self) {
        if self.takes_new_streams() {
            self.shutdown = Shutdown::After(self.last_served_id());
            self.queue_goaway(self.last_served_id(), Code::NO_ERROR, "");
        }
    }

    #[inline]
    pub(crate) fn takes_new_streams(&self) -> bool {
        !matches!(self.shutdown, Shutdown::After(_))
    }

    /// Tells the peer why the connection is about to close.
    pub(crate) fn fail(&mut self, violation: Violation) {
        self.shutdown = Shutdown::After(self.last_served_id());
        self.queue_goaway(self.last_served_id(), violation.code, violation.reason);
    }

    fn last_served_id(&self) -> StreamId {
        match (self.role, self.shutdown) {
            (Role::Client, _) => 0,
            (_, Shutdown::After(id)) => id,
            _ => self.last_id,
        }
    }

    fn queue_goaway(&mut self, last_id: StreamId, code: Code, reason: &str) {
        self.queue_frame(
            kind::GOAWAY,
            0,
            0,
            &[&last_id.to_be_bytes(), &code.0.to_be_bytes(), reason.as_bytes()].concat(),
        );
    }

    fn queue_reset(&mut self, id: StreamId, code: Code) {
        self.last_reset_id = self.last_reset_id.max(id);
        self.queue_frame(kind::RST_STREAM, 0, id, &code.0.to_be_bytes());
    }

    fn queue_frame(&mut self, kind: u8, flags: u8, id: StreamId, payload: &[u8]) {
        pool::reserve(&mut self.control, frame::HEADER_BYTES + payload.len());
        self.control.extend_from_slice(&frame::header(kind, flags, id, payload.len()));
        self.control.extend_from_slice(payload);
    }
}
