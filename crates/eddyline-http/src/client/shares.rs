//! Keeping one of a proxy's clients from taking every connection to a back end.
//!
//! An HTTP/2 client can have hundreds of requests open on one connection, and each takes a whole HTTP/1.1 connection to
//! the back end. That is allowed while the pool and the process's descriptors have plenty left.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::LazyLock;
use std::time::Duration;

use eddyline::pool::{AcquireError, Limits};
use eddyline::time;
use event_listener::{Event, IntoNotification};

use crate::totals::DESCRIPTORS;

/// Once a pool is tight, a caller gets no more connections than a browser would open.
const TIGHT_SHARE: usize = 6;
/// With this many connections a pool is tight, whatever its own limit: all loops' pools together then have a quarter of
/// the descriptors. With half as many again, a caller gets only the one that an HTTP/1.1 client would.
static PLENTY: LazyLock<usize> =
    LazyLock::new(|| (*DESCRIPTORS / 4 / std::thread::available_parallelism().map_or(1, usize::from)).max(768));
/// A waiter is woken when its own caller gives a connection back. This often it looks whether others have.
const RECHECK_PERIOD: Duration = Duration::from_millis(250);

/// Identifies whoever a request is made for, among those that have requests open.
pub(crate) type Caller = usize;

#[derive(Default)]
pub(super) struct Shares(RefCell<BTreeMap<Caller, Account>>);

#[derive(Default)]
struct Account {
    held: usize,
    /// Made when the caller first has to wait.
    released: Option<Event>,
}

/// One connection that is counted against a caller, until this is dropped.
pub(super) struct Share(Rc<Shares>, Caller);

impl Shares {
    /// Counts another connection against `caller` if it may have one, given how many are `leased` in all.
    pub(super) fn try_take(
        self: &Rc<Self>,
        caller: Caller,
        limits: &Limits,
        leased: impl Fn() -> usize,
    ) -> Option<Share> {
        let mut accounts = self.0.borrow_mut();
        let account = accounts.entry(caller).or_default();
        let has_room = match account.held {
            0 => true,
            1..TIGHT_SHARE => leased() < *PLENTY + *PLENTY / 2,
            _ => leased() < (limits.max_connections - limits.max_connections / 4).min(*PLENTY),
        };
        has_room.then(|| {
            account.held += 1;
            Share(self.clone(), caller)
        })
    }

    /// Waits until [`try_take`](Self::try_take) succeeds.
    pub(super) async fn take(
        self: &Rc<Self>,
        caller: Caller,
        limits: &Limits,
        leased: impl Fn() -> usize,
    ) -> Result<Share, AcquireError> {
        let deadline = time::later(time::recent(), limits.wait_timeout);
        loop {
            if let Some(share) = self.try_take(caller, limits, &leased) {
                return Ok(share);
            }
            let released = self.0.borrow_mut().entry(caller).or_default().released.get_or_insert_default().listen();
            if time::recent() >= deadline {
                return Err(AcquireError::TimedOut(limits.wait_timeout));
            }
            _ = time::timeout(RECHECK_PERIOD, released).await;
        }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let mut accounts = self.0.0.borrow_mut();
        let account = accounts.get_mut(&self.1).expect("an account stays while it has a share");
        account.held -= 1;
        if let Some(released) = &account.released {
            released.notify(if account.held == 0 { usize::MAX } else { 1 }.additional());
        }
        if account.held == 0 {
            accounts.remove(&self.1);
        }
    }
}
