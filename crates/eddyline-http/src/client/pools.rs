//! Each loop's connections to one origin, and who owns them.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::io;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use eddyline::channel::Control;
use eddyline::pool::Pool;

use super::connect::{Addresses, Alpn};
use super::http1::Upstream;
use super::shares::Shares;
use super::{Origin, Settings, http2};

/// One client's pools on one loop. A pool is owned by its connections and its callers, so it goes when the last of
/// them does.
#[derive(Default)]
pub(super) struct Pools(RefCell<HashMap<Origin, Weak<OriginPool>>>);

impl Pools {
    pub(super) fn get(self: &Rc<Self>, origin: &Origin, settings: &Arc<Settings>) -> Rc<OriginPool> {
        let known = self.0.borrow().get(origin).and_then(Weak::upgrade);
        known.unwrap_or_else(|| {
            let pool = OriginPool::new(origin.clone(), settings.clone(), Rc::downgrade(self));
            self.0.borrow_mut().insert(origin.clone(), Rc::downgrade(&pool));
            pool
        })
    }
}

impl Drop for Pools {
    /// Otherwise a program that makes a client for each request would leave a connection behind for each.
    fn drop(&mut self) {
        self.0.get_mut().values().filter_map(Weak::upgrade).for_each(|pool| pool.retire());
    }
}

/// A pool that only its holder uses. Dropping it closes the idle connections.
pub(crate) struct OwnedPool(Rc<OriginPool>);

impl OwnedPool {
    pub(super) fn new(origin: Origin, settings: Arc<Settings>) -> Self {
        Self(OriginPool::new(origin, settings, Weak::new()))
    }

    pub(crate) fn get(&self) -> &Rc<OriginPool> {
        &self.0
    }
}

impl Drop for OwnedPool {
    fn drop(&mut self) {
        self.0.retire();
    }
}

pub(crate) struct OriginPool {
    pub(super) origin: Origin,
    pub(super) settings: Arc<Settings>,
    listed_in: Weak<Pools>,
    pub(super) http1: Pool<Upstream>,
    /// A connection that the pool is about to take instead of making one.
    negotiated: Cell<Option<Control>>,
    is_retired: Cell<bool>,
    pub(super) addresses: Addresses,
    pub(super) shares: Rc<Shares>,
    pub(super) http2: http2::Connections,
}

impl OriginPool {
    fn new(origin: Origin, settings: Arc<Settings>, listed_in: Weak<Pools>) -> Rc<Self> {
        Rc::new_cyclic(|this: &Weak<Self>| {
            let this = this.clone();
            let connect = async move || this.upgrade().expect("the caller holds the pool").connect_http1().await;
            let (negotiated, is_retired, addresses, shares, http2) = Default::default();
            Self {
                http1: Pool::new(connect).limits(settings.limits.pool),
                origin,
                settings,
                listed_in,
                negotiated,
                is_retired,
                addresses,
                shares,
                http2,
            }
        })
    }

    /// Keeps no more connections than are in use.
    fn retire(&self) {
        self.is_retired.set(true);
        self.http1.retire();
        self.http2.retire();
    }

    pub(super) fn is_retired(&self) -> bool {
        self.is_retired.get()
    }

    async fn connect_http1(self: Rc<Self>) -> io::Result<Upstream> {
        let (pipeline, finish) = Upstream::pipeline(self.clone());
        let Some(control) = self.negotiated.take() else {
            return self.connect(pipeline, Alpn::Http1).await.map(finish);
        };
        control.switch_application(pipeline);
        Ok(finish(control))
    }

    /// Adds a connection on which the server has chosen HTTP/1.1 to the idle ones.
    pub(super) async fn adopt_http1(&self, control: Control) {
        self.negotiated.set(Some(control));
        if let Ok(lease) = self.http1.acquire_new().await {
            lease.release();
        }
        self.negotiated.take().inspect(|unused| unused.close());
    }
}

impl Drop for OriginPool {
    fn drop(&mut self) {
        if let Some(pools) = self.listed_in.upgrade() {
            pools.0.borrow_mut().remove(&self.origin);
        }
    }
}
