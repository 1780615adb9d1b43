//! Choosing a connection for a request, and deciding whether to try another.
//!
//! A server may close an idle connection just as a request is written to it, and then nothing shows whether it acted.
//! A request that does no harm twice is sent again. Any other stays out of that race: it gets a connection that is new or
//! has just been used.

use std::rc::Rc;
use std::time::{Duration, Instant};

use eddyline::pool::AcquireError;
use eddyline::time;

use super::http1::{self, Loan, Upstream};
use super::pools::OriginPool;
use super::slot::{Answer, Failure, OnHints};
use super::{Message, Versions};

/// How long after a response a server is trusted not to close the connection for being idle, unless it says how long
/// it waits. The shortest timeouts in common use are of a second or two.
const JUST_USED: Duration = Duration::from_millis(100);
/// How often a request is sent to an HTTP/2 server that says it has not acted on it.
const MAX_HTTP2_ATTEMPTS: usize = 4;

impl OriginPool {
    /// Sends `message`, and again on another connection if the first could not take it and that cannot do harm.
    pub(crate) async fn send(self: &Rc<Self>, mut message: Box<Message>, on_hints: OnHints) -> Result<Answer, Failure> {
        self.follow_name();
        // What has to wait is boxed, so that the future of the usual request stays small.
        if self.settings.versions.may_use_http2(self.origin.is_secure()) && !message.asks_to_upgrade {
            message = match Box::pin(self.send_by_http2(message, on_hints)).await? {
                Http2::Answered(answer) => return Ok(answer),
                Http2::Declined(message) => message,
            };
        }
        let mut needs_new = false;
        loop {
            let takes_any = message.is_repeatable() || message.continues_handshake;
            let is_fit = move |upstream: &Upstream| !needs_new && (takes_any || upstream.is_just_used());
            let loan = match self.borrow_at_once(&message, is_fit) {
                Some(loan) => loan,
                None => match Box::pin(self.borrow(&message, is_fit)).await {
                    Ok(loan) => loan,
                    Err(error) => return Err(Failure::Unsent(message, self.origin.unreachable(error))),
                },
            };
            let is_reused = loan.lease.is_reused();
            message = match http1::exchange(loan, message).outcome(on_hints).await {
                Err(Failure::Unsent(message, _)) if is_reused => message,
                Err(Failure::Unanswered(message, _)) if is_reused && message.is_repeatable() => last_repeat(message),
                outcome => return outcome,
            };
            needs_new = true;
        }
    }

    async fn send_by_http2(self: &Rc<Self>, mut message: Box<Message>, on_hints: OnHints) -> Result<Http2, Failure> {
        let mut attempts = 0;
        loop {
            // HTTP/2 announces a close and says which requests it covers, so only a stream has to stay out of the race.
            let connection = match self.multiplexed(message.streams()).await {
                Ok(Some(connection)) => connection,
                Ok(None) => return Ok(Http2::Declined(message)),
                Err(error) => return Err(Failure::Unsent(message, self.origin.unreachable(error))),
            };
            attempts += 1;
            let is_reused = connection.is_reused();
            message = match connection.exchange(message, on_hints).await {
                Err(Failure::Unsent(message, _)) if attempts < MAX_HTTP2_ATTEMPTS => message,
                Err(Failure::Unanswered(message, _)) if is_reused && message.is_repeatable() => last_repeat(message),
                outcome => return outcome.map(Http2::Answered),
            };
        }
    }

    fn borrow_at_once(&self, message: &Message, is_fit: impl Fn(&Upstream) -> bool) -> Option<Loan> {
        let share = match message.caller {
            Some(caller) => {
                Some(self.shares.try_take(caller, &self.settings.limits.pool, || self.http1.usage().leased)?)
            }
            None => None,
        };
        Some(Loan { lease: self.http1.try_acquire_if(is_fit)?, _share: share })
    }

    async fn borrow(&self, message: &Message, is_fit: impl Fn(&Upstream) -> bool) -> Result<Loan, AcquireError> {
        let share = match message.caller {
            Some(caller) => {
                Some(self.shares.take(caller, &self.settings.limits.pool, || self.http1.usage().leased).await?)
            }
            None => None,
        };
        Ok(Loan { lease: self.http1.acquire_if(is_fit).await?, _share: share })
    }
}

enum Http2 {
    Answered(Answer),
    /// The server speaks only HTTP/1.1.
    Declined(Box<Message>),
}

impl Versions {
    pub(crate) fn may_use_http2(self, is_secure: bool) -> bool {
        self == Self::Http2PriorKnowledge || (self == Self::Negotiated && is_secure)
    }
}

/// A request is repeated only once, since it may be what brings servers down.
fn last_repeat(mut message: Box<Message>) -> Box<Message> {
    message.is_harmless = false;
    message
}

/// Whether a connection that fell idle at `since` is safe from the server's timeout, if that is known.
pub(super) fn is_just_used(since: Instant, announced_timeout: Option<Duration>) -> bool {
    time::recent().saturating_duration_since(since) < announced_timeout.map_or(JUST_USED, |timeout| timeout / 2)
}
