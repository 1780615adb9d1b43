//! A bounded pool of outgoing connections, for any protocol.
//!
//! ```no_run
//! use eddyline::codec::Lines;
//! use eddyline::pool::Pool;
//! use eddyline::{Client, Pipeline};
//!
//! # async fn example() -> std::io::Result<()> {
//! let connect = async || Client::new().open("127.0.0.1:7000", Pipeline::new().then(Lines::new())).await;
//! let pool = Pool::new(connect);
//!
//! let mut connection = pool.acquire().await?;
//! connection.write("hello").await?;
//! let answer = connection.read().await?;
//! connection.release();
//! # Ok(()) }
//! ```
//!
//! A pool belongs to one loop, like its channels, so it needs no lock.

mod semaphore;

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ops::{Deref, DerefMut};
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};
use std::{fmt, io};

use futures_lite::future::BoxedLocal;

use self::semaphore::{Permit, Semaphore};
use crate::channel::Control;
use crate::time::{self, OwnedTimer};

/// What a pool can hold: a [`Connection`](crate::Connection), a [`Handle`](crate::Handle), or a type of your own that
/// derefs to its channel's [`Control`].
pub trait Pooled: Deref<Target = Control> + 'static {}

impl<C: Deref<Target = Control> + 'static> Pooled for C {}

/// The bounds on one pool. Change some and take the rest with `..Limits::default()`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The most connections, whether leased, idle or being made. 64 by default.
    pub max_connections: usize,
    /// The most callers that wait for a connection; one more is refused at once. 4,096 by default.
    pub max_waiters: usize,
    /// How long a caller waits for its turn, and then for each health check. 10 s by default.
    pub wait_timeout: Duration,
    /// A connection that is unused for this long is closed. 30 s by default.
    pub idle_timeout: Duration,
    /// A connection this old is not leased again, so that a busy pool follows a name to its new address. 60 s by
    /// default.
    pub max_age: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_connections: 64,
            max_waiters: 4096,
            wait_timeout: Duration::from_secs(10),
            idle_timeout: Duration::from_secs(30),
            max_age: Duration::from_secs(60),
        }
    }
}

/// Why a pool gave no connection.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum AcquireError {
    /// As many callers as [`Limits::max_waiters`] were waiting already.
    #[error("every connection of the pool is in use and {0} callers wait; raise `max_connections` or `max_waiters`")]
    Full(usize),
    /// No connection came free within [`Limits::wait_timeout`].
    #[error("no connection of the pool came free within {0:?}")]
    TimedOut(Duration),
    /// A new connection could not be made.
    #[error(transparent)]
    Connect(io::Error),
}

impl From<AcquireError> for crate::Error {
    fn from(error: AcquireError) -> Self {
        Self::other(error)
    }
}

impl From<AcquireError> for io::Error {
    fn from(error: AcquireError) -> Self {
        match error {
            AcquireError::Full(_) => Self::new(io::ErrorKind::ResourceBusy, error),
            AcquireError::TimedOut(_) => Self::new(io::ErrorKind::TimedOut, error),
            AcquireError::Connect(error) => error,
        }
    }
}

/// What a pool holds at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// Connections that are leased, or being made or checked for a caller.
    pub leased: usize,
    /// Connections that wait for a caller.
    pub idle: usize,
    /// Callers that wait for a connection.
    pub waiting: usize,
}

/// Lends connections to one destination. Clones share it, and dropping the last closes the idle connections.
pub struct Pool<C: Pooled>(Rc<Shared<C>>);

crate::opaque_debug!(Pool<C: Pooled>);

type HealthCheck<C> = Box<dyn Fn(Entry<C>) -> BoxedLocal<Option<Entry<C>>>>;

struct Shared<C: Pooled> {
    limits: Limits,
    connect: Box<dyn Fn() -> BoxedLocal<io::Result<C>>>,
    health_check: Option<HealthCheck<C>>,
    semaphore: Rc<Semaphore>,
    /// Each with the time at which it is closed, earliest first. Callers take the last, so that a surplus runs out.
    idle: RefCell<VecDeque<(Instant, Entry<C>)>>,
    next_sweep: RefCell<Option<OwnedTimer>>,
    is_retired: Cell<bool>,
    /// How often the pool has been renewed. Only connections that were made since the last time are kept.
    generation: Cell<u32>,
}

impl<C: Pooled> Pool<C> {
    /// A pool that calls `connect` whenever a caller finds no idle connection and there is room for another.
    pub fn new(connect: impl AsyncFn() -> io::Result<C> + 'static) -> Self {
        let connect = Rc::new(connect);
        let connect = Box::new(move || {
            let connect = connect.clone();
            Box::pin(async move { connect().await }) as BoxedLocal<_>
        });
        let (limits, semaphore, idle, next_sweep, is_retired, generation) = Default::default();
        let health_check = None;
        Self(Rc::new(Shared { limits, connect, health_check, semaphore, idle, next_sweep, is_retired, generation }))
    }

    /// Changes the limits.
    ///
    /// # Panics
    /// If they allow no connection, or if the pool has been cloned or used.
    #[must_use]
    pub fn limits(mut self, limits: Limits) -> Self {
        assert!(limits.max_connections > 0, "a pool needs room for at least one connection");
        self.settings().limits = limits;
        self
    }

    fn settings(&mut self) -> &mut Shared<C> {
        Rc::get_mut(&mut self.0).expect("a pool is set up before it is cloned or used")
    }

    /// Has `is_healthy` try an idle connection before each lease, and closes those that fail. One that the peer has
    /// closed is never leased, with or without a check.
    ///
    /// # Panics
    /// If the pool has been cloned or used.
    #[must_use]
    pub fn health_check(mut self, is_healthy: impl AsyncFn(&mut C) -> bool + 'static) -> Self {
        let is_healthy = Rc::new(is_healthy);
        self.settings().health_check = Some(Box::new(move |mut entry| {
            let is_healthy = is_healthy.clone();
            Box::pin(async move { is_healthy(&mut entry.connection).await.then_some(entry) })
        }));
        self
    }

    /// Leases an idle connection or a new one. Callers that have to wait are served in order.
    pub async fn acquire(&self) -> Result<Lease<C>, AcquireError> {
        self.acquire_if(|_| true).await
    }

    /// Leases a new connection, for a second try after a reused one turned out dead.
    pub async fn acquire_new(&self) -> Result<Lease<C>, AcquireError> {
        self.acquire_if(|_| false).await
    }

    /// Leases the idle connection that was used last if `is_fit` accepts it, and otherwise a new one.
    pub async fn acquire_if(&self, is_fit: impl Fn(&C) -> bool) -> Result<Lease<C>, AcquireError> {
        let permit = self.take_permit().await?;
        while let Some(entry) = self.0.take_idle(&is_fit) {
            let healthy = match &self.0.health_check {
                Some(check) => time::timeout(self.0.limits.wait_timeout, check(entry)).await.ok().flatten(),
                None => Some(entry),
            };
            if let Some(entry) = healthy {
                return Ok(Lease { entry, is_reused: true, pool: Rc::downgrade(&self.0), _permit: permit });
            }
        }
        let oldest_makes_room = self.0.idle.borrow_mut().pop_front();
        drop(oldest_makes_room);
        self.connect(permit).await
    }

    /// Like [`acquire_if`](Self::acquire_if), but gives `None` where that would wait: for its turn, for a health check
    /// or for a new connection.
    pub fn try_acquire_if(&self, is_fit: impl Fn(&C) -> bool) -> Option<Lease<C>> {
        let Shared { health_check, semaphore, limits, .. } = &*self.0;
        if health_check.is_some() || semaphore.taken() >= limits.max_connections {
            return None;
        }
        let (entry, permit) = (self.0.take_idle(is_fit)?, semaphore.acquire(limits.max_connections));
        Some(Lease { entry, is_reused: true, pool: Rc::downgrade(&self.0), _permit: permit })
    }

    /// Closes the idle connections, and those that are leased now once they are released. Later ones are kept as usual.
    /// It is for when the destination has moved.
    pub fn renew(&self) {
        self.0.generation.update(|generation| generation.wrapping_add(1));
        drop(self.0.idle.take());
    }

    /// Closes the idle connections, and from now on each one that is released.
    pub fn retire(&self) {
        self.0.is_retired.set(true);
        drop(self.0.idle.take());
    }

    /// What the pool holds now.
    pub fn usage(&self) -> Usage {
        Usage {
            leased: self.0.semaphore.taken(),
            idle: self.0.idle.borrow().len(),
            waiting: self.0.semaphore.waiting(),
        }
    }

    async fn take_permit(&self) -> Result<Permit, AcquireError> {
        let Limits { max_connections, max_waiters, wait_timeout, .. } = self.0.limits;
        let permit = self.0.semaphore.acquire(max_connections);
        if permit.is_queued() {
            if self.0.semaphore.waiting() > max_waiters {
                return Err(AcquireError::Full(max_waiters));
            }
            time::timeout(wait_timeout, permit.granted()).await.map_err(|_| AcquireError::TimedOut(wait_timeout))?;
        }
        Ok(permit)
    }

    async fn connect(&self, permit: Permit) -> Result<Lease<C>, AcquireError> {
        let generation = self.0.generation.get();
        let connection = (self.0.connect)().await.map_err(AcquireError::Connect)?;
        let closer = CloseOnDrop(Some(Control::clone(&connection)));
        let entry =
            Entry { connection, closer, retires: time::later(time::recent(), self.0.limits.max_age), generation };
        Ok(Lease { entry, is_reused: false, pool: Rc::downgrade(&self.0), _permit: permit })
    }
}

impl<C: Pooled> Clone for Pool<C> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<C: Pooled> Shared<C> {
    /// Takes the connection that was used last, if it is fit.
    fn take_idle(&self, is_fit: impl Fn(&C) -> bool) -> Option<Entry<C>> {
        loop {
            let (_, entry) = self.idle.borrow_mut().pop_back_if(|(_, entry)| is_fit(&entry.connection))?;
            if entry.is_usable() {
                entry.connection.keep_loop_alive(true);
                return Some(entry);
            }
        }
    }

    fn put_idle(self: &Rc<Self>, entry: Entry<C>) {
        let expires = time::later(time::recent(), self.limits.idle_timeout);
        entry.connection.keep_loop_alive(false);
        self.idle.borrow_mut().push_back((expires, entry));
        self.sweep_at(expires);
    }

    fn sweep_at(self: &Rc<Self>, deadline: Instant) {
        self.next_sweep.borrow_mut().get_or_insert_with(|| {
            let sweep = Sweep(Rc::downgrade(self));
            let timer = time::at(deadline, || sweep.run());
            timer.keep_loop_alive(false);
            timer.into()
        });
    }

    fn sweep(self: &Rc<Self>) {
        self.next_sweep.take();
        let (now, mut idle) = (time::now(), self.idle.take());
        idle.retain(|(expires, entry)| now < *expires && entry.is_usable());
        if let Some((expires, _)) = idle.front() {
            self.sweep_at(*expires);
        }
        self.idle.replace(idle);
    }
}

/// The next look at the idle connections. If its loop ends first they have ended too, and the pool starts afresh.
struct Sweep<C: Pooled>(Weak<Shared<C>>);

impl<C: Pooled> Sweep<C> {
    fn run(mut self) {
        std::mem::take(&mut self.0).upgrade().iter().for_each(Shared::sweep);
    }
}

impl<C: Pooled> Drop for Sweep<C> {
    fn drop(&mut self) {
        if let Some(pool) = self.0.upgrade() {
            drop((pool.next_sweep.take(), pool.idle.take()));
        }
    }
}

/// A connection that is closed when this is dropped.
struct Entry<C> {
    connection: C,
    closer: CloseOnDrop,
    retires: Instant,
    generation: u32,
}

impl<C: Pooled> Entry<C> {
    fn is_usable(&self) -> bool {
        self.connection.is_open() && !self.connection.peer_has_ended() && time::recent() < self.retires
    }
}

struct CloseOnDrop(Option<Control>);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        self.0.iter().for_each(Control::close);
    }
}

/// The sole use of one connection, which it derefs to.
///
/// [`release`](Self::release) it after a complete exchange. A lease that is merely dropped closes its connection, so
/// after an error, a timeout or a cancelled future the next caller never reads an answer that was meant for another.
pub struct Lease<C: Pooled> {
    entry: Entry<C>,
    is_reused: bool,
    pool: Weak<Shared<C>>,
    _permit: Permit,
}

impl<C: Pooled> Lease<C> {
    /// Gives the connection back for another caller.
    pub fn release(self) {
        let is_current =
            |pool: &Rc<Shared<C>>| !pool.is_retired.get() && pool.generation.get() == self.entry.generation;
        if let Some(pool) = self.pool.upgrade().filter(|pool| is_current(pool) && self.entry.is_usable()) {
            pool.put_idle(self.entry);
        }
    }

    /// Takes the connection out of the pool for good, which makes room for another.
    pub fn detach(mut self) -> C {
        self.entry.closer.0 = None;
        self.entry.connection
    }

    /// Whether the connection has been leased before. If so, the peer may have closed it a moment ago.
    pub fn is_reused(&self) -> bool {
        self.is_reused
    }
}

impl<C: Pooled> Deref for Lease<C> {
    type Target = C;

    fn deref(&self) -> &C {
        &self.entry.connection
    }
}

impl<C: Pooled> DerefMut for Lease<C> {
    fn deref_mut(&mut self) -> &mut C {
        &mut self.entry.connection
    }
}

impl<C: Pooled> fmt::Debug for Lease<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Lease").field(&*self.entry.connection).finish()
    }
}
