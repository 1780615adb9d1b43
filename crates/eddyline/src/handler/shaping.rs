//! Holding traffic to a rate.
//!
//! A channel books a small share of the rate and waits for its turn, so channels that share one are served in rotation.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::{Duration, Instant};

use crate::channel::{Held, Pause};
use crate::pipeline::{Context, FileRegion, Handler, Input, Payload, Sink, Stream};
use crate::sync::lock;

/// One booking is at most what the rate allows in a hundredth of a second, and never more than this.
const MAX_SHARE_BYTES: u64 = 64 << 10;

/// An allowance of bytes a second. Clones draw on the same allowance, from any thread: make one for each channel to
/// limit each, and clone one to limit a server or a customer.
#[derive(Clone, Debug)]
pub struct Rate(Arc<Mutex<Schedule>>);

#[derive(Debug)]
struct Schedule {
    bytes_per_second: u64,
    /// When all that has been booked will have been paid for.
    booked_until: Option<Instant>,
}

impl Rate {
    /// After a quiet spell, this much time's worth passes at once.
    const BURST: Duration = Duration::from_millis(100);

    /// A new allowance. After a quiet spell, a tenth of it passes at once.
    ///
    /// # Panics
    /// If it is 0.
    pub fn bytes_per_second(bytes: u64) -> Self {
        let rate = Self(Arc::new(Mutex::new(Schedule { bytes_per_second: 1, booked_until: None })));
        rate.set_bytes_per_second(bytes);
        rate
    }

    /// Changes the allowance for all who share it.
    ///
    /// # Panics
    /// If it is 0.
    pub fn set_bytes_per_second(&self, bytes: u64) {
        assert!(bytes > 0, "a rate is at least 1 byte a second; pause the channel to stop it");
        lock(&self.0).bytes_per_second = bytes;
    }

    /// Books some of `wanted`. Returns how much, and when it may pass.
    fn book(&self, wanted: u64, now: Instant) -> (u64, Instant) {
        let mut schedule = lock(&self.0);
        let bytes = wanted.min((schedule.bytes_per_second / 100).clamp(1, MAX_SHARE_BYTES));
        let cost = Duration::from_nanos((bytes * 1_000_000_000).div_ceil(schedule.bytes_per_second));
        let until = schedule.booked_until.map_or(now, |until| until.max(now)) + cost;
        schedule.booked_until = Some(until);
        (bytes, until.checked_sub(Self::BURST).unwrap_or(now))
    }
}

/// One direction of one channel.
#[derive(Debug)]
struct Account {
    rate: Rate,
    /// Bytes that may pass.
    credit: u64,
    /// Bytes that may pass later, and when.
    booking: Option<(u64, Instant)>,
}

impl Account {
    fn new(rate: Rate) -> Self {
        Self { rate, credit: 0, booking: None }
    }

    /// Raises the credit towards `wanted`, and returns how much of that may pass now.
    fn allow(&mut self, wanted: u64, now: Instant) -> u64 {
        while self.credit < wanted {
            let (bytes, due) = self.booking.take().unwrap_or_else(|| self.rate.book(wanted - self.credit, now));
            if due > now {
                self.booking = Some((bytes, due));
                break;
            }
            self.credit += bytes;
        }
        self.credit.min(wanted)
    }
}

/// Holds a channel's reading, its writing or both to a [`Rate`]. Use two to limit each channel and the whole server.
///
/// Nothing is dropped. Input waits in the socket, so that TCP slows the peer, and output counts towards the channel's
/// backlog, so that its water marks slow the application.
///
/// ```no_run
/// use eddyline::handler::{Rate, TrafficShaper};
/// use eddyline::{Pipeline, Server};
///
/// let whole_server = Rate::bytes_per_second(10 << 20);
/// Server::bind("127.0.0.1:7000")?.run(move || {
///     Pipeline::new()
///         .then(TrafficShaper::new().writes(whole_server.clone()))
///         .then(TrafficShaper::new().writes(Rate::bytes_per_second(1 << 20)))
///         .handle(|input, channel| channel.write(input.take_all()))
/// })?;
/// # std::io::Result::Ok(())
/// ```
#[derive(Debug, Default)]
pub struct TrafficShaper {
    reads: Option<Account>,
    pause: Option<Pause>,
    writes: Option<Account>,
    queue: VecDeque<Payload<'static>>,
    held: Option<Held>,
}

impl TrafficShaper {
    /// Limits nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Limits what is read.
    pub fn reads(mut self, rate: Rate) -> Self {
        self.reads = Some(Account::new(rate));
        self
    }

    /// Limits what is written.
    pub fn writes(mut self, rate: Rate) -> Self {
        self.writes = Some(Account::new(rate));
        self
    }

    /// Passes down as much of the queue as the rate allows. Without room below, a slow peer would use up a shared rate.
    fn release(&mut self, below: &mut dyn Sink<Stream>) {
        let (Some(account), Some(held)) = (&mut self.writes, &mut self.held) else { return };
        while let Some(front) = self.queue.front_mut().filter(|_| below.has_room()) {
            let len = front.size().total();
            let allowed = account.allow(len.min(MAX_SHARE_BYTES), below.control().recent_time());
            if allowed == 0 {
                return;
            }
            account.credit -= allowed;
            let piece = split_front(front, allowed);
            if allowed == len {
                self.queue.pop_front();
            }
            held.remove(piece.size());
            below.write(piece);
        }
        if self.queue.is_empty() {
            self.queue = VecDeque::new();
        }
    }

    fn arm(&self, context: &mut Context<'_, Stream, Self>) {
        let reads = self.reads.as_ref().filter(|_| self.pause.is_some());
        let writes = self.writes.as_ref().filter(|_| !self.queue.is_empty() && context.below.has_room());
        if let Some(due) = reads.into_iter().chain(writes).filter_map(|account| Some(account.booking?.1)).min() {
            context.set_timer(due);
        }
    }
}

impl Handler<Stream> for TrafficShaper {
    type Above = Stream;

    fn read(&mut self, input: Input<'_>, context: &mut Context<'_, Stream, Self>) {
        let Some(account) = &mut self.reads else { return context.fire(self, input) };
        // The credit covers the front of the unread bytes, so a decoder that waits for more pays for each byte once.
        let len = input.bytes().len();
        let allowed = account.allow(len as u64, context.recent_time()) as usize;
        let taken = if allowed == 0 { 0 } else { input.limit(allowed).lend(|input| context.fire(self, input)) };
        if let Some(account) = &mut self.reads {
            account.credit -= taken as u64;
        }
        if taken == 0 && allowed < len {
            self.pause = Some(context.pause());
            self.arm(context);
        }
    }

    fn write(&mut self, payload: Payload<'_>, below: &mut dyn Sink<Stream>) {
        let Some(account) = &mut self.writes else { return below.write(payload) };
        let (size, now) = (payload.size(), below.control().recent_time());
        let is_next = self.queue.is_empty() && size.total() <= MAX_SHARE_BYTES && below.has_room();
        if size.total() == 0 || (is_next && account.allow(size.total(), now) == size.total()) {
            account.credit -= size.total();
            below.write(payload);
        } else {
            self.held.get_or_insert_with(|| below.control().hold()).add(size);
            self.queue.push_back(payload.into_owned());
        }
    }

    fn has_room(&self, below: &dyn Sink<Stream>) -> bool {
        self.held.as_ref().is_none_or(|held| held.size().total() < MAX_SHARE_BYTES) && below.has_room()
    }

    fn timer(&mut self, context: &mut Context<'_, Stream, Self>) {
        if self.pause.take().is_some() {
            context.offer_again();
        }
        self.release(context.below);
    }

    fn flush(&mut self, context: &mut Context<'_, Stream, Self>) {
        if !self.queue.is_empty() {
            self.release(context.below);
            self.arm(context);
        }
    }

    fn close(&mut self, _: &mut Context<'_, Stream, Self>) -> Poll<()> {
        if self.queue.is_empty() { Poll::Ready(()) } else { Poll::Pending }
    }
}

/// Takes the first `len` bytes off `payload`.
fn split_front<'a>(payload: &mut Payload<'a>, len: u64) -> Payload<'a> {
    match payload {
        Payload::Borrowed(bytes) => Payload::Borrowed(bytes.split_off(..len as usize).unwrap_or_default()),
        Payload::Shared(bytes) => Payload::Shared(bytes.split_to(len as usize)),
        Payload::File(region) => {
            let front = FileRegion { len, ..region.clone() };
            (region.offset, region.len) = (region.offset + len, region.len - len);
            Payload::File(front)
        }
    }
}
