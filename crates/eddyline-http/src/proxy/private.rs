//! Connections that belong to one client.
//!
//! NTLM and Negotiate authenticate a connection rather than a request, and the back end takes every later request on it
//! for that user's. So a client's connection that has used either gets a pool of its own.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Weak;
use std::time::Duration;

use eddyline::{task, time};

use crate::ConnectionInfo;
use crate::client::OwnedPool;

/// How often the pools of clients that have left are closed.
const SWEEP_PERIOD: Duration = Duration::from_secs(1);

/// A client's connection. Its address is not reused while this exists.
pub(super) type Owner = Weak<ConnectionInfo>;

/// One loop's private pools for one back end, by the address of their owner.
#[derive(Default)]
pub(super) struct PrivatePools(RefCell<BTreeMap<usize, (Owner, Rc<OwnedPool>)>>);

impl PrivatePools {
    #[inline]
    pub(super) fn find(&self, owner: &Owner) -> Option<Rc<OwnedPool>> {
        self.0.borrow().get(&owner.as_ptr().addr()).map(|(_, pool)| pool.clone())
    }

    /// Keeps `pool` for as long as its owner is connected.
    pub(super) fn keep(self: &Rc<Self>, owner: Owner, pool: Rc<OwnedPool>) {
        let mut pools = self.0.borrow_mut();
        if pools.is_empty() {
            task::spawn_background(sweep(Rc::downgrade(self)));
        }
        pools.insert(owner.as_ptr().addr(), (owner, pool));
    }
}

async fn sweep(pools: std::rc::Weak<PrivatePools>) {
    loop {
        time::sleep(SWEEP_PERIOD).await;
        let Some(pools) = pools.upgrade() else { return };
        pools.0.borrow_mut().retain(|_, (owner, _)| owner.strong_count() > 0);
        if pools.0.borrow().is_empty() {
            return;
        }
    }
}

/// Whether the value of an `Authorization` field is of a scheme that authenticates its connection.
pub(super) fn authenticates_connection(credentials: &[u8]) -> bool {
    let scheme = credentials.split(u8::is_ascii_whitespace).next().unwrap_or_default();
    scheme.eq_ignore_ascii_case(b"ntlm") || scheme.eq_ignore_ascii_case(b"negotiate")
}
