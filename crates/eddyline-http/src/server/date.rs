//! The `Date` field, formatted once a second on each loop.

use std::cell::Cell;
use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

use eddyline::event_loop::PerLoop;
use eddyline::time;

/// The field's whole line, which always has this length.
pub(super) type DateLine = [u8; 37];

thread_local! {
    /// The line, and from when until when it is right.
    static CACHED: Cell<Option<(DateLine, Instant, Instant)>> = const { Cell::new(None) };
}

/// Empties the cache when its loop ends, since the thread's next loop may have a simulated clock of its own.
#[derive(Default)]
struct Expiry;

impl Drop for Expiry {
    fn drop(&mut self) {
        CACHED.set(None);
    }
}

/// The line at `now`, which is the loop's recent time.
#[inline]
pub(super) fn line(now: Instant) -> DateLine {
    match CACHED.get() {
        Some((line, from, until)) if (from..until).contains(&now) => line,
        _ => refresh(now),
    }
}

#[cold]
fn refresh(now: Instant) -> DateLine {
    static EXPIRY: LazyLock<PerLoop<Expiry>> = LazyLock::new(PerLoop::default);
    EXPIRY.try_get();
    let wall = time::system_now().max(SystemTime::UNIX_EPOCH);
    let into_second = wall.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().subsec_nanos();
    let line = format!("date: {}\r\n", httpdate::fmt_http_date(wall));
    let line = line.as_bytes().try_into().expect("HTTP dates have one length");
    CACHED.set(Some((line, now, now + Duration::from_secs(1) - Duration::from_nanos(into_second.into()))));
    line
}
