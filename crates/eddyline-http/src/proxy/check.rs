//! Active health checks: asking a back end for a page at intervals.

use std::io;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::Duration;

use eddyline::{task, time};
use http::Method;
use http::uri::{Authority, PathAndQuery};

use super::back_end::Shared;
use crate::client::{Message, OwnedPool, USER_AGENT};

/// A `GET` request that shows whether a back end is healthy. It passes with any status below 400.
///
/// A back end is avoided after two failures in a row, or if its very first check fails, and used again after one pass.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HealthCheck {
    target: PathAndQuery,
    host: Option<Authority>,
    interval: Duration,
    timeout: Duration,
}

impl HealthCheck {
    /// Asks for `target`, a path on the back end itself with any query.
    ///
    /// # Errors
    /// Unless it starts with a slash and has anything special percent-encoded.
    pub fn new(target: &str) -> io::Result<Self> {
        let parsed = target.parse().ok().filter(|_| target.starts_with('/'));
        let target = parsed.ok_or_else(|| invalid(target, "a path that starts with a slash and has no space"))?;
        Ok(Self { target, host: None, interval: Duration::from_secs(5), timeout: Duration::from_secs(5) })
    }

    /// Names `host` in the request, in place of the host in the back end's URL.
    ///
    /// # Errors
    /// If it is not a host name or an address, with or without a port.
    pub fn host(self, host: &str) -> io::Result<Self> {
        Ok(Self { host: Some(host.parse().map_err(|_| invalid(host, "a host name"))?), ..self })
    }

    /// The time from the end of one check to the start of the next. 5 s by default.
    #[must_use]
    pub fn interval(self, interval: Duration) -> Self {
        Self { interval, ..self }
    }

    /// How long a check may take, from connecting to the head of the response. 5 s by default.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Checks `back_end` from the current loop for as long as it exists, unless some loop does already.
    pub(super) fn start(&self, back_end: &Arc<Shared>) {
        if back_end.is_checked.swap(true, Ordering::Relaxed) {
            return;
        }
        // With a pool of its own, a check never waits behind requests.
        let (check, pool, checked) = (self.clone(), back_end.settings.new_pool(), Checked(Arc::downgrade(back_end)));
        task::spawn_background(async move {
            while checked.0.strong_count() > 0 {
                let outcome = time::timeout(check.timeout, check.ask(&pool)).await;
                let outcome = outcome.unwrap_or_else(|_| Err(format!("no answer came within {:?}", check.timeout)));
                let outcome = outcome.map_err(|cause| format!("the health check failed: {cause}"));
                checked.0.upgrade().inspect(|back_end| back_end.health.note_check(outcome));
                time::sleep(check.interval).await;
            }
        });
    }

    async fn ask(&self, pool: &OwnedPool) -> Result<(), String> {
        let mut message = Message::new(&Method::GET, self.target.as_str(), 0);
        message.push("user-agent", USER_AGENT);
        if let Some(host) = &self.host {
            message.push("host", host.as_str().as_bytes());
            message.has_host = true;
        }
        let answer = pool.get().send(message, drop).await.map_err(|failure| failure.error().to_string())?;
        let status = answer.response.status;
        if status.as_u16() < 400 { Ok(()) } else { Err(format!("{} answered {status}", self.target)) }
    }
}

/// Lets another loop take the checks over if this one ends.
struct Checked(Weak<Shared>);

impl Drop for Checked {
    fn drop(&mut self) {
        self.0.upgrade().inspect(|back_end| back_end.is_checked.store(false, Ordering::Relaxed));
    }
}

fn invalid(text: &str, expected: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, format!("a health check needs {expected}, not {text:?}"))
}
