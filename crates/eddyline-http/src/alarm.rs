//! A connection's one timer, which serves all of its deadlines.

use std::time::Instant;

use eddyline::pipeline::Stream;
use eddyline::{Channel, time};

/// It is moved only to make it earlier, so that a request costs no timer. When it rings, the connection looks at what is
/// really due, and sets it again.
#[derive(Default)]
pub(crate) struct Alarm(Option<Instant>);

impl Alarm {
    /// Makes sure that the application's timer fires no later than `deadline`, if there is one.
    #[inline]
    pub(crate) fn ring_by(&mut self, deadline: Option<Instant>, channel: &mut Channel<'_, Stream>) {
        if let Some(deadline) = deadline.filter(|&deadline| self.0.is_none_or(|set| deadline < set)) {
            self.0 = Some(deadline);
            channel.set_timer(deadline);
        }
    }

    /// Notes that the timer has fired, and returns the time.
    pub(crate) fn rang(&mut self) -> Instant {
        self.0 = None;
        time::now()
    }
}
