//! A rate limit for each client, by the generic cell rate algorithm: a token bucket that is stored as one instant.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, RandomState};
use std::net::{IpAddr, Ipv6Addr};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{fmt, mem};

use eddyline::sync::lock;
use eddyline::time;
use http::StatusCode;

use crate::{Error, IntoReply, Middleware, Next, Reply, Request};

/// Loops seldom meet at a lock when the table is split in this many parts.
const SHARDS: usize = 16;
/// The most clients in one generation of a shard. A hash table of 8,192 buckets holds this many.
const GENERATION_CLIENTS: usize = 7168;

/// Answers 429 with `Retry-After` to a client that sends requests too fast.
///
/// A client is an IPv4 address or an IPv6 /64 network, unless [`by`](Self::by) says otherwise. All loops and all clones
/// share one table, which takes under 7 MiB. It remembers about the latest 100,000 clients, and an older one starts
/// afresh.
#[derive(Clone)]
#[must_use]
pub struct RateLimit {
    /// The time in which a client regains one request.
    interval: Duration,
    burst: u32,
    hash_client: Arc<dyn Fn(&Request<'_>) -> u64 + Send + Sync>,
    shards: Arc<[Mutex<Shard>; SHARDS]>,
}

/// For each client, when its allowance will be whole again. When `recent` is full, it replaces `older`.
#[derive(Default)]
struct Shard {
    recent: HashMap<u64, Instant>,
    older: HashMap<u64, Instant>,
}

impl RateLimit {
    /// Allows each client `requests` in each `period`, which it may also send all at once.
    ///
    /// # Panics
    /// If `requests` is 0.
    #[track_caller]
    pub fn new(requests: u32, period: Duration) -> Self {
        assert!(requests > 0, "a rate limit must allow at least one request");
        Self { interval: period / requests, burst: requests, hash_client: hashed(network), shards: Arc::default() }
    }

    /// Changes how many requests a client that has been quiet may send at once. It is at least 1.
    pub fn burst(self, requests: u32) -> Self {
        Self { burst: requests.max(1), ..self }
    }

    /// Tells clients apart by `key`, such as the user that earlier middleware has authenticated. Use nothing that a
    /// client can make up, since each new key gets a whole allowance.
    pub fn by<K: Hash>(self, key: impl Fn(&Request<'_>) -> K + Send + Sync + 'static) -> Self {
        Self { hash_client: hashed(key), ..self }
    }

    /// Counts `request` against its client, for a service that applies the limit by itself.
    ///
    /// # Errors
    /// With status 429, if the client has used up its allowance.
    pub fn check(&self, request: &Request<'_>) -> crate::Result<()> {
        // Reading the clock afresh would also make `Files` check its cached file again for each request.
        let admitted = self.admit((self.hash_client)(request), time::recent());
        admitted.map_err(|wait| Error::from(StatusCode::TOO_MANY_REQUESTS).retry_after(wait))
    }

    /// Counts a request, or returns how long the client has to wait.
    fn admit(&self, client: u64, now: Instant) -> Result<(), Duration> {
        let mut shard = lock(&self.shards[client as usize % SHARDS]);
        let whole_at = shard.entry(client, now);
        let debt = whole_at.saturating_duration_since(now);
        match debt.saturating_sub(self.interval.saturating_mul(self.burst - 1)) {
            Duration::ZERO => {
                *whole_at = time::later(now, debt.saturating_add(self.interval));
                Ok(())
            }
            wait => Err(wait),
        }
    }
}

impl Shard {
    fn entry(&mut self, client: u64, now: Instant) -> &mut Instant {
        let Self { recent, older } = self;
        let earlier = older.remove(&client);
        if recent.len() >= GENERATION_CLIENTS && !recent.contains_key(&client) {
            mem::swap(recent, older);
            recent.clear();
        }
        recent.entry(client).or_insert(earlier.unwrap_or(now))
    }
}

impl Middleware for RateLimit {
    fn call(&self, request: Request<'_>, next: Next<'_>) -> Reply {
        self.check(&request).map(|()| next.call(request)).into_reply()
    }
}

/// Only hashes are stored, so a long key costs no memory. Their seed is secret, so nobody can aim at another's entry.
fn hashed<K: Hash>(
    key: impl Fn(&Request<'_>) -> K + Send + Sync + 'static,
) -> Arc<dyn Fn(&Request<'_>) -> u64 + Send + Sync> {
    let hasher = RandomState::new();
    Arc::new(move |request| hasher.hash_one(key(request)))
}

/// One IPv6 subscriber has a whole /64 to choose addresses from.
fn network(request: &Request<'_>) -> Option<IpAddr> {
    Some(match request.connection().peer?.ip().to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    })
}

impl fmt::Debug for RateLimit {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("RateLimit");
        fields.field("interval", &self.interval).field("burst", &self.burst).finish_non_exhaustive()
    }
}
