//! Requests of every kind over every version of HTTP, with and without TLS, straight to a server or through the proxy.
//!
//! Clients cancel requests and cut uploads. Back ends reset, close, stall and answer early, and any server may shut down
//! half way. A request may fail only for a [cause](Setting::excuses) that concerns it.

mod back_end;
mod client;
mod http3;
mod job;

use std::future::ready;
use std::rc::Rc;
use std::time::Duration;

use eddyline::net::ServerHandle;
use eddyline::{pool, spawn, time};
use eddyline_http::client::{Client, Limits, Versions};
use eddyline_http::proxy::{BackEnd, Balance, RequestBodies};
use eddyline_http::{Http, Method, Proxy};
use eddyline_tls::Acceptor;

use self::client::Sender;
use self::http3::Http3Client;
use self::job::{Job, Manner, ledger};
use crate::keys::LOCALHOST;
use crate::run::{ADDRESS, Run, UPSTREAM, below, dawdle, one_in, one_of, stop, sweep};

const SECOND_UPSTREAM: &str = "127.0.0.1:7002";
/// How long a back end may stall.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(2);
/// A QUIC handshake takes this long only if several packets in a row are lost.
const UNLUCKY_HANDSHAKE: Duration = Duration::from_secs(6);

/// The version that clients speak.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Front {
    Http1,
    Http2,
    Http3,
}

/// How clients reach a server over TCP, or how the proxy reaches its back ends.
#[derive(Clone, Copy, Debug)]
struct Hop {
    is_http2: bool,
    is_secure: bool,
}

impl Hop {
    fn choose(is_http2: bool) -> Self {
        Self { is_http2, is_secure: one_in(3) }
    }

    fn acceptor(self) -> Option<Acceptor> {
        let protocols = if self.is_http2 { &["h2", "http/1.1"][..] } else { &["http/1.1"] };
        self.is_secure.then(|| LOCALHOST.acceptor().alpn(protocols.iter().copied()))
    }

    fn url(self, address: &str) -> String {
        format!("{}://{}", if self.is_secure { "https" } else { "http" }, address.replace("127.0.0.1", "localhost"))
    }

    /// Its idle connections expire soon, so that any which a server keeps for longer is a leak.
    fn client(self, response_timeout: Duration) -> Client {
        let [idle_timeout, max_age] = [[5, 200], [20, 60_000]].map(|millis| Duration::from_millis(one_of(millis)));
        let pool = pool::Limits { max_connections: one_of([1, 2, 64]), idle_timeout, max_age, ..Default::default() };
        let versions = if self.is_http2 { Versions::Http2PriorKnowledge } else { Versions::Negotiated };
        let client = Client::new().versions(versions).limits(Limits { pool, response_timeout, ..Limits::default() });
        let client = client.resolver(|name| ready(Ok(vec![name.replace("localhost", "127.0.0.1").parse().unwrap()])));
        if self.is_secure { client.tls(LOCALHOST.connector()) } else { client }
    }
}

/// One run's servers, and the ways between them.
struct Setting {
    run: Rc<Run>,
    /// The first is the one that clients reach.
    servers: Vec<ServerHandle>,
    /// `None` is HTTP/3.
    front: Option<Hop>,
    /// `None` without a proxy.
    back: Option<Hop>,
}

/// Without a proxy the clients share one pool.
async fn direct(run: Rc<Run>, front: Front) {
    let front = (front != Front::Http3).then(|| Hop::choose(front == Front::Http2));
    let server = match front {
        Some(hop) => back_end::listen(&run, ADDRESS, hop.acceptor()).await,
        None => listen(&run, front, back_end::http()).await,
    };
    let shared = front.map(|hop| Sender::Tcp(hop.client(RESPONSE_TIMEOUT), hop.url(ADDRESS)));
    Setting { run, servers: vec![server], front, back: None }.exercise(shared).await;
}

/// `wrap` makes the proxy's server, and may put a fault around it.
pub(crate) async fn proxied(run: Rc<Run>, front: Front, wrap: fn(Proxy) -> Http) {
    let (front, back) = ((front != Front::Http3).then(|| Hop::choose(front == Front::Http2)), Hop::choose(one_in(3)));
    let addresses = &[UPSTREAM, SECOND_UPSTREAM][..one_of([1, 1, 2])];
    let bodies = one_of([RequestBodies::default(), RequestBodies::Stream, RequestBodies::GatherAll]);
    ledger().may_gather.set(bodies != RequestBodies::Stream);
    let proxy = Proxy::balanced(addresses.iter().map(|address| BackEnd::new(&back.url(address)).unwrap())).unwrap();
    let balance = if one_in(2) { Balance::Path } else { Balance::FewestRequests };
    let proxy = proxy.client(back.client(RESPONSE_TIMEOUT)).request_bodies(bodies).balance(balance);
    let mut servers = vec![listen(&run, front, wrap(proxy.clone())).await];
    for address in addresses {
        servers.push(back_end::listen(&run, address, back.acceptor()).await);
    }
    Setting { run, servers, front, back: Some(back) }.exercise(None).await;
    assert!(proxy.back_ends().iter().all(|back_end| back_end.status().active == 0), "a request is still counted");
}

async fn listen(run: &Run, hop: Option<Hop>, http: Http) -> ServerHandle {
    match hop.map(Hop::acceptor) {
        Some(Some(tls)) => run.listen(ADDRESS, tls.secure(http)).await,
        Some(None) => run.listen(ADDRESS, http).await,
        None => run.listen_udp(ADDRESS, http.http3(&LOCALHOST.acceptor()).unwrap()).await,
    }
}

impl Setting {
    async fn exercise(self, shared: Option<Sender>) {
        let (this, delay) = (Rc::new(self), Duration::from_millis(below(one_of([5, 50, 300])) as u64));
        let victim = this.servers[below(this.servers.len())].clone();
        let shutdown = one_in(6).then(|| time::after(delay, move || victim.shutdown()));
        ledger().back_ends.replace(this.servers[usize::from(this.back.is_some())..].to_vec());
        let (setting, pooled) = (this.clone(), shared.clone());
        let client = async move |_| {
            if let Some(sender) = setting.connect(pooled).await {
                setting.send_jobs(sender).await;
            }
            Ok(())
        };
        this.run.clients(&this.servers[0], client).await;
        shutdown.inspect(|timer| _ = timer.cancel());

        // Nothing that went wrong may have cost a pool one of its places.
        time::sleep(Duration::from_millis(100)).await;
        if !this.is_stopping() {
            let sender = this.connect(shared).await.unwrap();
            sender.send(&Job::probe(&this.run)).await.expect("a request fails once all is well again");
        }
        for server in &this.servers {
            stop(server.clone()).await;
        }
        ledger().connections.take();
        ledger().back_ends.take();
        ledger().jobs.take().iter().for_each(|job| this.check_runs(job));
    }

    async fn connect(&self, shared: Option<Sender>) -> Option<Sender> {
        if let Some(hop) = self.front {
            return shared.or_else(|| Some(Sender::Tcp(hop.client(10 * RESPONSE_TIMEOUT), hop.url(ADDRESS))));
        }
        let began = time::now();
        let client = Http3Client::connect().await.inspect_err(|error| {
            assert!(
                self.is_stopping() || time::now() - began > UNLUCKY_HANDSHAKE,
                "QUIC failed without cause: {error}"
            );
        });
        Some(Sender::Quic(client.ok()?.into()))
    }

    /// A few tasks at once, each with a few jobs in a row.
    async fn send_jobs(self: Rc<Self>, sender: Sender) {
        let task = async |this: Rc<Self>, sender: Sender| {
            for _ in 0..=below(2) {
                dawdle().await;
                let job = Job::choose(&this.run, this.front.is_some());
                let patience = if one_in(10) { Duration::from_millis(below(40) as u64) } else { Duration::MAX };
                let outcome = time::timeout(patience, sender.send(&job)).await;
                this.check_runs(&job);
                if let Ok(Err(error)) = outcome {
                    let hops = (this.front, this.back);
                    assert!(this.excuses(&job), "a request failed without cause: {error}; {job:?} over {hops:?}");
                }
            }
        };
        for task in Vec::from_iter((0..=below(3)).map(|_| spawn(task(self.clone(), sender.clone())))) {
            task.await.unwrap_or_else(|panic| panic!("{panic}"));
        }
    }

    fn is_stopping(&self) -> bool {
        self.servers.iter().any(ServerHandle::is_stopping)
    }

    fn excuses(&self, job: &Job) -> bool {
        let (has_begun, is_tunnel) = (job.runs.get() > 0, job.manner == Manner::Tunnel);
        // On HTTP/1.1 another job's mishap can only close an idle connection, and a safe request then gets a new one.
        let shares_connection = self.back.or(self.front).is_some_and(|hop| hop.is_http2) && !is_tunnel;
        let meets_hang_up = ledger().has_hung_up.get() && (shares_connection || !(has_begun || job.method.is_safe()));
        // A shutdown finishes the requests that have begun.
        let meets_shutdown = self.is_stopping() && (!has_begun || is_tunnel);
        job.mishap.is_some() || job.cuts_upload || meets_hang_up || meets_shutdown || self.run.has_had_resets()
    }

    /// A client repeats an idempotent request once, and the proxy only a safe one.
    fn check_runs(&self, job: &Job) {
        let is_proxied = self.back.is_some();
        let client_may_repeat = job.method != Method::POST && (!is_proxied || self.run.has_had_resets());
        let most = (1 + usize::from(client_may_repeat)) * (1 + usize::from(is_proxied && job.method.is_safe()));
        assert!(job.runs.get() <= most, "a request ran too often: {job:?}");
    }
}

#[test]
fn the_client_and_its_pool_on_http1() {
    sweep(60, async |run| direct(run, Front::Http1).await);
}

#[test]
fn the_client_and_the_server_on_http2() {
    sweep(60, async |run| direct(run, Front::Http2).await);
}

#[test]
fn the_server_on_http3() {
    sweep(20, async |run| direct(run, Front::Http3).await);
}

#[test]
fn the_proxy_on_http1() {
    sweep(50, async |run| proxied(run, Front::Http1, Http::new).await);
}

#[test]
fn the_proxy_on_http2() {
    sweep(50, async |run| proxied(run, Front::Http2, Http::new).await);
}

#[test]
fn the_proxy_on_http3() {
    sweep(20, async |run| proxied(run, Front::Http3, Http::new).await);
}
