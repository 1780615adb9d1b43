//! The bottom of the way down: where output gathers, and from where it goes to the driver.

use std::io;
use std::task::{Context, Poll};

use bytes::Bytes;
use eddyline_driver::{Output as Queue, Segment, pool};

use crate::control::{Account, Claim, Control, OutputState, Sink, Tail};
use crate::fs::{RegionReader, SEND_WINDOW_BYTES};
use crate::link::{Payload, Size, Stream};

pub(super) struct Wire {
    account: Account,
    gathered: Queue,
    /// The rest of a file region that the driver has been given only part of, or none. It precedes `gathered`.
    region: Option<Box<RegionReader>>,
    /// The bytes of `region` and of the regions in `gathered`.
    gathered_in_files: u64,
    /// What the driver has been given and has not reported as sent.
    in_flight: Size,
    /// The memory that waited at the socket when the last flush ended.
    left_by_last_flush: u64,
    /// The backlog's share of the output budget.
    claim: Option<Box<Claim>>,
}

impl Wire {
    pub(super) fn new(control: Control) -> Self {
        let (gathered, in_flight) = (Queue::default(), Size::default());
        let account = Account::at_socket(control);
        Self { account, gathered, region: None, gathered_in_files: 0, in_flight, left_by_last_flush: 0, claim: None }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.account.control.0.queued_at_socket() == 0
    }

    /// Counts output that is about to be gathered. Returns `false` if the stream has ended, and it is to be dropped.
    #[inline]
    fn admit(&mut self, size: Size) -> bool {
        let is_welcome = self.account.control.0.output() < OutputState::Draining;
        if is_welcome {
            self.account.add(size);
        }
        is_welcome
    }

    #[inline]
    pub(super) fn has_gathered(&self) -> bool {
        !self.gathered.is_empty() || self.region.is_some()
    }

    /// Takes the next piece of a child channel's output, which counts as sent. There must be some.
    pub(super) fn poll_take(&mut self, context: &mut Context<'_>) -> Poll<io::Result<Bytes>> {
        let mut region = match self.region.take().ok_or_else(|| self.gathered.pop().expect("output has gathered")) {
            Ok(region) => region,
            Err(Segment::File(region)) => Box::new(RegionReader::new(region)),
            Err(Segment::Chunk(chunk)) => return Poll::Ready(Ok(self.taken(pool::share(chunk), false))),
            Err(Segment::Shared(bytes)) => return Poll::Ready(Ok(self.taken(bytes, false))),
        };
        let read = region.poll_read(context, usize::MAX);
        self.region = (region.remaining() > 0).then_some(region);
        read.map_ok(|bytes| self.taken(bytes, true))
    }

    fn taken(&mut self, bytes: Bytes, is_from_file: bool) -> Bytes {
        let len = bytes.len() as u64;
        self.in_flight = if is_from_file { Size { memory: 0, file: len } } else { Size::memory(bytes.len()) };
        self.gathered_in_files -= self.in_flight.file;
        self.note_sent(len);
        bytes
    }

    /// Hands what has gathered to the driver, unless a send is still under way.
    #[inline]
    pub(super) fn send(&mut self) {
        if self.in_flight.total() > 0 || !self.has_gathered() || self.account.control.0.driver().is_none() {
            return;
        }
        let mut output = if self.gathered_in_files == 0 {
            self.in_flight = Size { memory: self.account.control.0.queued_at_socket(), file: 0 };
            std::mem::take(&mut self.gathered)
        } else {
            match self.take_sendable() {
                Ok(output) => output,
                Err(error) => return self.account.control.abort(error.into()),
            }
        };
        if !output.is_empty() {
            let state = &*self.account.control.0;
            if state.output() == OutputState::Draining && !self.has_gathered() {
                output.mark_as_last();
            }
            state.last_sent.set(state.core.phase_start.get());
            let sent = state.core.driver().send(state.token, output);
            if sent > 0 {
                self.note_sent(sent);
            }
        }
    }

    /// Takes the output up to the first byte that sendfile would wait for, and counts it as in flight. That byte is
    /// then being fetched off the loop, and another flush follows when it has come.
    fn take_sendable(&mut self) -> io::Result<Queue> {
        let (mut sendable, mut region) = (Queue::default(), self.region.take().map(|region| *region));
        let context = &mut Context::from_waker(self.account.control.waker());
        loop {
            let segment = match region.as_mut().filter(|region| region.remaining() > 0) {
                Some(_) if self.in_flight.file >= SEND_WINDOW_BYTES => break,
                Some(region) => {
                    let Poll::Ready(segment) = region.poll_sendable(context)? else { break };
                    self.in_flight.file += segment.size();
                    self.gathered_in_files -= segment.size();
                    segment
                }
                None => match self.gathered.pop() {
                    None => return Ok(sendable),
                    Some(Segment::File(next)) => {
                        region = Some(RegionReader::new(next));
                        continue;
                    }
                    Some(segment) => {
                        self.in_flight.memory += segment.size();
                        segment
                    }
                },
            };
            sendable.push(segment);
        }
        self.region = region.map(Box::new);
        Ok(sendable)
    }

    /// The hard limit, for what handlers write of their own accord. The application's writes are checked one by one;
    /// here a message may be several writes, so the check waits for a flush at which the backlog has grown.
    #[inline]
    pub(super) fn check_limit(&mut self) {
        let in_files = self.gathered_in_files + self.in_flight.file;
        let waiting = self.account.control.0.queued_at_socket() - in_files;
        let before = std::mem::replace(&mut self.left_by_last_flush, waiting);
        if waiting > before && before > self.account.control.0.high_water.get() {
            self.account.control.abort_if_past_limit(before);
        }
    }

    #[inline]
    pub(super) fn claim_backlog(&mut self) {
        self.account.control.claim_backlog(&mut self.claim);
    }

    #[inline]
    pub(super) fn note_sent(&mut self, bytes: u64) {
        // Which bytes left is not known. Taking them from files first errs towards a fuller memory.
        let file = bytes.min(self.in_flight.file);
        let size = Size { memory: bytes - file, file };
        self.in_flight -= size;
        self.left_by_last_flush = self.left_by_last_flush.saturating_sub(size.memory);

        let state = &*self.account.control.0;
        state.note_sent(size);
        // Whoever holds more output or waits to close gets another flush.
        let more_waits = state.backlog.get() > self.in_flight.total();
        if more_waits || state.output() != OutputState::Open {
            state.mark_dirty();
        }
        if self.claim.is_some() {
            self.claim_backlog();
        }
    }
}

impl Sink<Stream> for Wire {
    fn write(&mut self, payload: Payload<'_>) {
        match payload {
            Payload::Borrowed(bytes) if self.admit(Size::memory(bytes.len())) => self.gathered.copy(bytes),
            Payload::Shared(bytes) if self.admit(Size::memory(bytes.len())) => self.gathered.share(bytes),
            Payload::File(region) if self.admit(Size { memory: 0, file: region.len }) => {
                self.gathered_in_files += region.len;
                self.gathered.file(region);
            }
            _ => {}
        }
    }

    fn write_encoded(&mut self, bytes: Payload<'_>) {
        self.write(bytes);
    }

    fn tail(&mut self, size_hint: usize) -> Option<Tail<'_>> {
        let is_welcome = self.account.control.0.output() < OutputState::Draining;
        is_welcome.then(|| Tail::at_socket(self.gathered.tail(size_hint), &mut self.account))
    }

    fn control(&self) -> &Control {
        &self.account.control
    }

    fn has_room(&self) -> bool {
        self.account.control.has_room()
    }
}
