//! The state of one connection. This file has its streams' lives and its own.
//!
//! A request is known by its stream's number among the client's two-way streams, counted from 0.

mod receive;
mod send;

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::time::Instant;

use eddyline::channel::Control;
use eddyline_quic::raw::{self, Dir, Side, Streams};

pub(crate) use self::receive::Event;
use self::receive::Input;
use self::send::Output;
use super::control::ControlStreams;
use super::{Violation, code};
use crate::http2::{Allowance, Numbered, PeerProgress, StreamId, StreamTable};

/// How many requests may be cancelled or refused in a row, at least.
const BURST: u32 = 1000;
/// An idle connection keeps no more of the input budget than this.
const MAX_IDLE_WINDOW_BYTES: usize = 8 << 20;
/// The highest id that QUIC has for a request.
const LAST_QUIC_ID: u64 = (1 << 62) - 4;

pub(crate) struct Session<T> {
    quic: Streams,
    control: ControlStreams,
    max_head_bytes: usize,
    now: Instant,
    streams: StreamTable<Stream<T>>,
    /// The number of the next request.
    next_id: StreamId,
    takes_new_streams: bool,
    /// The streams that may have input left, though QUIC will not say so again.
    unread: VecDeque<StreamId>,
    /// What the streams keep of heads and trailers that cannot be used yet.
    partial_bytes: usize,
    /// The streams that may have room, each with when it last sent. The one that has waited longest goes first.
    ready: BinaryHeap<Reverse<(u64, StreamId)>>,
    /// How many times any stream has sent.
    turns: u64,
    progress: PeerProgress,
    resets: Allowance,
}

struct Stream<T> {
    id: StreamId,
    input: Input,
    output: Output,
    /// What the server keeps with the stream.
    state: Option<T>,
}

impl<T> Numbered for Stream<T> {
    #[inline]
    fn id(&self) -> StreamId {
        self.id
    }
}

#[inline]
fn quic_id(id: StreamId) -> raw::StreamId {
    raw::StreamId::new(Side::Client, Dir::Bi, id.into())
}

impl<T> Session<T> {
    /// Greets the client, unless that allows no stream for it.
    pub(crate) fn new(quic: &Streams, max_streams: u32, max_head_bytes: usize) -> Option<Self> {
        // Parts of heads are found by 32-bit offsets.
        let (max_head_bytes, now) = (max_head_bytes.min(1 << 30), quic.control().recent_time());
        Some(Self {
            control: ControlStreams::open(quic, max_head_bytes)?,
            quic: quic.clone(),
            max_head_bytes,
            now,
            streams: StreamTable::new(),
            next_id: 0,
            takes_new_streams: true,
            unread: VecDeque::new(),
            partial_bytes: 0,
            ready: BinaryHeap::new(),
            turns: 0,
            progress: PeerProgress::new(now),
            resets: Allowance::new(BURST.max(max_streams.saturating_mul(2)), now),
        })
    }

    #[inline]
    pub(crate) fn channel(&self) -> &Control {
        self.quic.control()
    }

    /// Sets the time at which the calls that follow happen.
    pub(crate) fn set_time(&mut self, now: Instant) {
        self.now = now;
    }

    pub(crate) fn stream_count(&self) -> usize {
        self.streams.len()
    }

    /// Whether the client has yet to acknowledge a response. The control stream is always being sent.
    pub(crate) fn is_delivering(&self) -> bool {
        self.quic.sending() > 1
    }

    /// The open streams, lowest first.
    pub(crate) fn ids(&self) -> Vec<StreamId> {
        self.streams.iter().map(Stream::id).collect()
    }

    /// Where the state of an open stream is kept.
    pub(crate) fn state(&mut self, id: StreamId) -> Option<&mut Option<T>> {
        self.streams.get(id).map(|stream| &mut stream.state)
    }

    /// Forgets a stream. Whichever of its directions has not ended is abandoned with `code`.
    #[inline]
    pub(crate) fn close(&mut self, id: StreamId, code: u32) {
        let Some(Stream { input, output, .. }) = self.streams.remove(id) else { return };
        self.partial_bytes -= input.reader.held_bytes();
        if !input.reader.has_ended() {
            self.quic.stop(quic_id(id), code);
        }
        if !output.has_finished() {
            self.quic.reset(quic_id(id), if code == code::NO_ERROR { code::REQUEST_INCOMPLETE } else { code });
        }
    }

    /// Closes a stream that the client has cancelled or got wrong. It may do that only so often without asking for
    /// anything, since each such stream is replaced at once and may have started a handler.
    #[cold]
    fn reject(&mut self, id: StreamId, code: u32) -> Result<(), Violation> {
        self.close(id, code);
        let spent = self.resets.spend(self.now, "too many requests were cancelled or refused");
        spent.map_err(|violation| Violation::new(code::EXCESSIVE_LOAD, violation.reason))
    }

    /// Whether there would be memory to free once the streams have closed.
    pub(crate) fn has_grown(&self) -> bool {
        self.streams.has_grown() || self.has_outsized_window()
    }

    /// Whether uploads that stalled have left a large window. QUIC cannot take that back, so only closing frees it.
    pub(crate) fn has_outsized_window(&self) -> bool {
        self.quic.receive_window_bytes() > MAX_IDLE_WINDOW_BYTES
    }

    /// Frees memory that only a busy connection needs.
    pub(crate) fn shrink(&mut self) {
        self.streams.shrink();
        self.unread.shrink_to_fit();
        self.ready.shrink_to_fit();
    }

    /// Whether the connection should be closed in good order, before the numbers for requests run out.
    pub(crate) fn is_worn_out(&self) -> bool {
        self.next_id > StreamId::MAX / 2
    }

    /// Tells the client to open no more streams. Those that it opens before it hears are still served.
    pub(crate) fn announce_shutdown(&mut self) {
        self.control.go_away(LAST_QUIC_ID, &self.quic);
    }

    /// Tells the client that no stream which it opens from now on will be served.
    pub(crate) fn refuse_new_streams(&mut self) {
        self.takes_new_streams = false;
        self.control.go_away(quic_id(self.next_id).into(), &self.quic);
    }

    pub(crate) fn takes_new_streams(&self) -> bool {
        self.takes_new_streams
    }
}
