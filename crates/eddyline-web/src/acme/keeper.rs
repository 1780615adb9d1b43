//! The task that keeps one host's certificate current.

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use async_lock::{Mutex, Semaphore};
use eddyline::{fs, time};
use eddyline_tls::{CertificateStore, Identity};
use event_listener::Event;
use instant_acme::Account;

use super::challenges::Challenges;
use super::failures::FailureNote;
use super::order::{self, Authority};
use super::storage::{Certificate, Retry, Storage};
use super::transport::Transport;

const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(60 * 60);
const MAX_CONCURRENT_ORDERS: usize = 8;
/// Timers stand still while a machine is suspended, so the wall clock is read at least this often.
const LONGEST_SLEEP: Duration = HOUR;
const STORAGE_RETRY_DELAY: Duration = MINUTE;
/// The longest wait that an authority may ask for. A stored time that is further off comes from a wrong clock.
const LONGEST_WAIT: Duration = Duration::from_secs(24 * 60 * 60);

/// Five orders fall in the first hour, which is as many failures as Let's Encrypt allows for a host.
const AFTER_ORDER: BackOff = BackOff { first: Duration::from_secs(15), factor: 4, longest: HOUR.saturating_mul(6) };
/// Signing in counts against no host's limit, and often fails only because the network is not up yet.
const AFTER_SIGN_IN: BackOff = BackOff { first: Duration::from_secs(1), factor: 2, longest: MINUTE.saturating_mul(10) };

/// What all of a server's keepers use.
pub(super) struct Shared {
    pub(super) certificates: CertificateStore,
    challenges: Challenges,
    /// `None` only while there is no keeper.
    authority: RefCell<Option<Authority>>,
    reloaded: Event,
    orders: Semaphore,
    /// Keepers sign in one at a time, so that only one makes the account, and a failure holds them all back.
    signing_in: Mutex<()>,
    sign_in_retry: Cell<Option<Retry>>,
}

pub(super) struct Keeper {
    host: String,
    shared: Rc<Shared>,
    /// The PEM of a certificate that is being served but could not be stored yet, and where it belongs.
    unsaved: Option<(Storage, String)>,
    failure: FailureNote,
}

struct BackOff {
    first: Duration,
    factor: u32,
    longest: Duration,
}

impl Shared {
    pub(super) fn new(certificates: CertificateStore, challenges: Challenges) -> Self {
        Self {
            certificates,
            challenges,
            authority: RefCell::default(),
            reloaded: Event::new(),
            orders: Semaphore::new(MAX_CONCURRENT_ORDERS),
            signing_in: Mutex::new(()),
            sign_in_retry: Cell::default(),
        }
    }

    /// Has every keeper look at the storage again.
    pub(super) fn change_authority(&self, authority: Option<Authority>) {
        self.authority.replace(authority);
        self.sign_in_retry.set(None);
        self.reloaded.notify(usize::MAX);
    }

    /// The account, or else the time at which to try again.
    async fn sign_in(&self, authority: &Authority, transport: &Transport) -> Result<Account, SystemTime> {
        let _alone = self.signing_in.lock().await;
        let retry = self.sign_in_retry.get();
        if let Some(time) = retry.and_then(Retry::pending) {
            return Err(time);
        }
        let account = authority.sign_in(transport.clone()).await;
        self.sign_in_retry.set(None);
        account.map_err(|error| {
            let retry = AFTER_SIGN_IN.after(retry).respecting(transport);
            self.sign_in_retry.set(Some(retry));
            let (directory, next_attempt) = (&authority.directory, humantime::format_rfc3339_seconds(retry.not_before));
            tracing::error!(directory, %error, %next_attempt, "cannot sign in to the certificate authority");
            retry.not_before
        })
    }
}

impl Keeper {
    pub(super) fn new(host: String, shared: Rc<Shared>) -> Self {
        Self { host, shared, unsaved: None, failure: FailureNote::new() }
    }

    pub(super) async fn run(mut self) {
        loop {
            let reloaded = self.shared.reloaded.listen();
            let Some(authority) = self.shared.authority.borrow().clone() else { return };
            let delay = match self.do_what_is_due(&authority).await {
                Ok(next) => next.duration_since(time::system_now()).unwrap_or_default(),
                Err(error) => {
                    tracing::error!(host = self.host, %error, "cannot use the storage for certificates");
                    self.failure.set(&self.host, error);
                    STORAGE_RETRY_DELAY
                }
            };
            _ = time::timeout(delay.min(LONGEST_SLEEP), reloaded).await;
        }
    }

    /// Returns when to look again. An error is one of the storage.
    async fn do_what_is_due(&mut self, authority: &Authority) -> io::Result<SystemTime> {
        if let Some((storage, pem)) = self.unsaved.clone() {
            self.on_disk(&storage, move |storage, host| storage.save_certificate(host, &pem)).await?;
            self.unsaved = None;
        }
        let storage = &authority.storage;
        let read = |storage: &Storage, host: &str| Ok((storage.certificate(host)?, storage.retry(host)?));
        let (certificate, retry) = self.on_disk(storage, read).await?;
        if let Some(Certificate { identity, renew_at }) = certificate {
            self.serve(identity);
            // A certificate that is due as soon as it arrives, by a wrong clock, keeps the back-off of its order.
            if time::system_now() < renew_at {
                if retry.is_some() {
                    self.on_disk(storage, Storage::clear_retry).await?;
                }
                self.failure.clear();
                return Ok(renew_at);
            }
        }
        match retry.and_then(Retry::pending) {
            Some(time) => {
                let (file, next_attempt) = (storage.retry_path(&self.host), humantime::format_rfc3339_seconds(time));
                let cure = format_args!("to order it now, remove {} and reload", file.display());
                tracing::warn!(host = self.host, %next_attempt, "a certificate is due, but its last order failed; {cure}");
                if !self.failure.is_set() {
                    self.failure.set(&self.host, "its last order failed");
                }
                Ok(time)
            }
            None => self.order(authority, retry).await,
        }
    }

    async fn order(&mut self, authority: &Authority, last: Option<Retry>) -> io::Result<SystemTime> {
        let (shared, storage) = (self.shared.clone(), &authority.storage);
        let _turn = shared.orders.acquire().await;
        let transport = Transport::new(authority.client.clone());
        let account = match shared.sign_in(authority, &transport).await {
            Ok(account) => account,
            Err(next_attempt) => {
                self.failure.set(&self.host, "the server cannot sign in to the certificate authority");
                return Ok(next_attempt);
            }
        };
        // Counting the order before it is placed holds back a server that keeps crashing, and one that cannot write.
        self.save_retry(storage, AFTER_ORDER.after(last)).await?;
        let pem = order::place(&account, &self.host, &shared.challenges).await;
        match pem.and_then(|pem| Ok((Certificate::parse(pem.as_bytes(), &self.host)?, pem))) {
            Ok((certificate, pem)) => {
                tracing::info!(host = self.host, "obtained a certificate");
                self.serve(certificate.identity);
                self.unsaved = Some((storage.clone(), pem));
            }
            Err(error) => {
                tracing::error!(host = self.host, %error, "cannot obtain a certificate");
                self.failure.set(&self.host, error);
                self.save_retry(storage, AFTER_ORDER.after(last).respecting(&transport)).await?;
            }
        }
        Ok(time::system_now())
    }

    fn serve(&self, identity: Identity) {
        self.shared.certificates.insert_for(&self.host, identity);
    }

    async fn save_retry(&self, storage: &Storage, retry: Retry) -> io::Result<()> {
        self.on_disk(storage, move |storage, host| storage.save_retry(host, retry)).await
    }

    /// Calls `work` off the loop, with the storage and this keeper's host.
    async fn on_disk<T: Send + 'static>(
        &self,
        storage: &Storage,
        work: impl FnOnce(&Storage, &str) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let (storage, host) = (storage.clone(), self.host.clone());
        fs::run_blocking(move || work(&storage, &host)).await?
    }
}

impl BackOff {
    /// The record of one more attempt than `last` counts, which ends now.
    fn after(&self, last: Option<Retry>) -> Retry {
        let earlier = last.map_or(0, |last| last.attempts);
        let delay = self.first.saturating_mul(self.factor.saturating_pow(earlier)).min(self.longest);
        Retry { attempts: earlier.saturating_add(1), not_before: time::system_now() + delay }
    }
}

impl Retry {
    /// The time of the next attempt, if that is still to come.
    fn pending(self) -> Option<SystemTime> {
        let wait = self.not_before.duration_since(time::system_now()).ok()?;
        (!wait.is_zero() && wait <= LONGEST_WAIT).then_some(self.not_before)
    }

    /// Waits longer if the authority has asked for that.
    fn respecting(self, transport: &Transport) -> Self {
        let asked = transport.asked_to_wait_until().map(|time| time.min(time::system_now() + LONGEST_WAIT));
        Self { not_before: asked.map_or(self.not_before, |asked| asked.max(self.not_before)), ..self }
    }
}
