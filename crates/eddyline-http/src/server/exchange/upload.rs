//! A request's body on its way from the client to its reader.

use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use eddyline::channel::Control;
use eddyline::time;
use http::{HeaderMap, StatusCode};

use super::Scope;
use super::quota::Share;
use crate::{Body, BodySender, Error, Headers};

/// A body must advance by this much in each timeout, so that a trickle does not count as progress.
const MIN_PROGRESS_BYTES: usize = 1024;
/// A body that nobody wants is read and dropped if no more than this is left, so that its connection can be used again.
const MAX_DISCARDED_BYTES: u64 = 256 << 10;
/// A body up to this size never waits for the quota.
const MAX_UNCOUNTED_BYTES: usize = 64 << 10;

pub(in crate::server) struct Upload {
    sender: BodySender,
    state: State,
    /// What is left of the declared length.
    remaining: Option<u64>,
    received_bytes: usize,
    demand: Demand,
    has_reader: bool,
    /// The client has not been told to send the body yet.
    awaits_continue: bool,
    /// The response has said that the connection goes on, so all of the body must be read.
    is_promised: bool,
    /// It has no deadline if it is read as a stream.
    may_be_quiet: bool,
    timeout: Duration,
    deadline: Instant,
    bytes_since_renewal: usize,
    share: Option<Share>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Arriving,
    Complete,
    Failed,
}

/// Whether more of a body is welcome.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::server) enum Demand {
    /// There is room, but nobody has asked for the body yet.
    Unasked,
    /// Its reader keeps up, or has gone so that it is being dropped.
    Wanted,
    Full,
}

impl Upload {
    pub(super) fn new(
        len: Option<u64>,
        awaits_continue: bool,
        may_be_quiet: bool,
        timeout: Duration,
        channel: &Control,
    ) -> (Self, Body) {
        let (sender, body) = Body::received(len, Some(channel.input_budget()));
        let upload = Self {
            sender,
            state: State::Arriving,
            remaining: len,
            received_bytes: 0,
            demand: Demand::Unasked,
            has_reader: true,
            awaits_continue,
            is_promised: false,
            may_be_quiet,
            timeout,
            deadline: channel.recent_time(),
            bytes_since_renewal: 0,
            share: None,
        };
        (upload, body)
    }

    /// Passes bytes to the reader. If the server's input budget has no room for them, the body fails.
    pub(in crate::server) fn push(&mut self, data: &[u8]) {
        self.awaits_continue = false;
        self.remaining = self.remaining.map(|remaining| remaining.saturating_sub(data.len() as u64));
        self.received_bytes = self.received_bytes.saturating_add(data.len());
        self.bytes_since_renewal += data.len();
        if self.bytes_since_renewal >= MIN_PROGRESS_BYTES {
            self.renew_deadline();
        }
        if self.sender.try_push(data).is_err() {
            self.state = State::Failed;
        }
    }

    pub(in crate::server) fn finish(&mut self, trailers: Option<&Headers<'_>>) {
        match trailers.map(HeaderMap::try_from).transpose() {
            _ if !self.is_arriving() => {}
            Ok(trailers) => {
                self.state = State::Complete;
                self.sender.end(Ok(trailers));
            }
            Err(error) => self.fail(error),
        }
    }

    /// Gives the reader `error`. The handler answers with it as with any other, so that middleware sees the refusal.
    pub(in crate::server) fn fail(&mut self, error: Error) {
        self.state = State::Failed;
        self.sender.end(Err(error));
    }

    /// For when the client's input ends before the body has.
    pub(in crate::server) fn cut_short(&mut self) {
        self.fail(Error::bad_request("the connection closed in the middle of the body"));
    }

    /// What the exchange found when it last advanced.
    pub(in crate::server) fn demand(&self) -> Demand {
        self.demand
    }

    pub(super) fn is_arriving(&self) -> bool {
        self.state == State::Arriving
    }

    pub(super) fn has_failed(&self) -> bool {
        self.state == State::Failed
    }

    /// Finds out whether more is welcome, and has the waker used when that changes.
    pub(super) fn poll_demand(&mut self, scope: &Scope, context: &mut Context<'_>) {
        let demand = match self.sender.poll_ready(context) {
            Poll::Ready(Err(_)) => {
                (self.has_reader, self.share) = (false, None);
                Demand::Wanted
            }
            Poll::Ready(Ok(())) if !self.sender.is_wanted() => Demand::Unasked,
            Poll::Ready(Ok(())) if self.poll_quota(scope, context).is_ready() => Demand::Wanted,
            _ => Demand::Full,
        };
        // The client's time runs only while the server waits for it.
        if std::mem::replace(&mut self.demand, demand) != Demand::Wanted {
            self.renew_deadline();
        }
    }

    /// Counts a long body that is gathered whole against its connection's quota, and is ready if it may grow.
    pub(super) fn poll_quota(&mut self, scope: &Scope, context: &mut Context<'_>) -> Poll<()> {
        if self.received_bytes <= MAX_UNCOUNTED_BYTES || !self.sender.is_gathered() {
            return Poll::Ready(());
        }
        self.share.get_or_insert_with(|| scope.quota().share()).poll_room(self.received_bytes, context)
    }

    /// Whether `100 Continue` is due because the reader has asked for the body.
    pub(super) fn take_continue_if_read(&mut self) -> bool {
        self.demand != Demand::Unasked && self.take_continue_if_kept()
    }

    /// Whether `100 Continue` is due because somebody still has the body.
    pub(super) fn take_continue_if_kept(&mut self) -> bool {
        self.has_reader && std::mem::take(&mut self.awaits_continue)
    }

    /// Decides, as a response with `status` starts, whether all of the body will be read. If `is_binding`, the response
    /// says so to the client, who may then send another request behind it.
    pub(super) fn settle(&mut self, status: StatusCode, is_binding: bool) -> bool {
        // Whoever refuses a request is unlikely to read it to the end.
        let will_read = (self.has_reader && status < StatusCode::BAD_REQUEST) || self.is_cheap_to_discard();
        self.is_promised = will_read && is_binding;
        will_read
    }

    pub(super) fn is_worth_reading(&self) -> bool {
        self.has_reader || self.is_promised || self.is_cheap_to_discard()
    }

    fn is_cheap_to_discard(&self) -> bool {
        !self.awaits_continue && self.remaining.is_some_and(|remaining| remaining <= MAX_DISCARDED_BYTES)
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        (self.is_arriving() && self.demand == Demand::Wanted && !self.awaits_continue).then_some(self.deadline)
    }

    pub(super) fn check_deadline(&mut self, now: Instant, is_excused: bool) {
        if self.deadline().is_none_or(|deadline| now < deadline) {
            return;
        }
        if is_excused || (self.may_be_quiet && self.has_reader && !self.sender.is_gathered()) {
            return self.renew_deadline();
        }
        let message = format!("less than {MIN_PROGRESS_BYTES} bytes of the body arrived in {:?}", self.timeout);
        self.fail(Error::new(StatusCode::REQUEST_TIMEOUT, message));
    }

    fn renew_deadline(&mut self) {
        (self.deadline, self.bytes_since_renewal) = (time::later(time::recent(), self.timeout), 0);
    }
}
