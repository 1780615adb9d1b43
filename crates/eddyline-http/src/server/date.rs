//! The `Date` field, formatted once a second on each loop.

use std::cell::Cell;
use std::time::{Duration, Instant, SystemTime};

use eddyline::time;

/// A date as HTTP writes it, which always has this length.
pub(super) type Date = [u8; 29];

thread_local! {
    /// The date, and from when until when it is right.
    static CACHED: Cell<Option<(Date, Instant, Instant)>> = const { Cell::new(None) };
}

/// The date at `now`, which is the loop's recent time.
#[inline]
pub(super) fn at(now: Instant) -> Date {
    match CACHED.get() {
        Some((date, from, until)) if (from..until).contains(&now) => date,
        _ => refresh(now),
    }
}

#[cold]
fn refresh(now: Instant) -> Date {
    let wall = time::system_now().max(SystemTime::UNIX_EPOCH);
    let into_second = wall.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().subsec_nanos();
    let date = httpdate::fmt_http_date(wall).as_bytes().try_into().expect("HTTP dates have one length");
    CACHED.set(Some((date, now, now + Duration::from_secs(1) - Duration::from_nanos(into_second.into()))));
    date
}
