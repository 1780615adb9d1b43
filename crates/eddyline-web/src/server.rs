//! A running server: its current table, and replacing that.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU16, Ordering};
use std::{fmt, io};

use arc_swap::{ArcSwap, Guard};
use eddyline::net::ListenerSet;
use eddyline::stage;
use eddyline_http::middleware::AltSvc;
use eddyline_http::{ConnectionInfo, Http, IntoReply, Reply, Request, ResponseEnd, Service};
use eddyline_tls::CertificateStore;

use crate::access_log::Entry;
use crate::acme::{Acme, Challenges};
use crate::config::{At, Config, Result};
use crate::forwarded;
use crate::listeners::{Listeners, Listening};
use crate::table::Table;

/// Serves what a [`Config`] describes. It stays on the server's own loop, and dropping it leaves the server running.
pub struct WebServer {
    live: Arc<Live>,
    listeners: Listeners,
    /// What every handshake chooses from.
    certificates: CertificateStore,
    acme: Acme,
    is_logging: Arc<AtomicBool>,
}

/// What the loops share.
pub(crate) struct Live {
    table: ArcSwap<Table>,
    /// The port that the first HTTPS listener got.
    tls_port: AtomicU16,
    challenges: Challenges,
    /// The addresses of the HTTPS listeners that have HTTP/3 beside them.
    with_http3: ArcSwap<Vec<SocketAddr>>,
}

impl WebServer {
    /// Reads the files that `config` names, and opens its listeners in `set`.
    ///
    /// # Errors
    /// As for [`Config::check`], or if an address cannot be bound.
    pub async fn start(config: Config, set: ListenerSet) -> io::Result<Self> {
        let (config, table) = compile(config, None).await?;
        let (tls_port, challenges) = (AtomicU16::new(443), Challenges::default());
        let live =
            Arc::new(Live { table: ArcSwap::new(table.clone()), tls_port, challenges, with_http3: ArcSwap::default() });
        let (certificates, is_logging) = (CertificateStore::new(), Arc::<AtomicBool>::default());
        let observed = live.clone();
        let http = Http::new(Sites(live.clone())).observe_while(is_logging.clone()).observe(move |request| {
            let entry = observed.begin_log_entry(request);
            move |end: &ResponseEnd| entry.into_iter().for_each(|entry| entry.finish(end))
        });
        let acme = Acme::new(set.server().clone(), certificates.clone(), live.challenges.clone());
        let listeners = Listeners::new(set, live.clone(), http, certificates.clone());
        let mut server = Self { live, listeners, certificates, acme, is_logging };
        server.commit(&config, table).await?;
        Ok(server)
    }

    /// Changes to another configuration. Requests that have begun finish under the old one, and connections stay open
    /// unless their listener is gone.
    ///
    /// # Errors
    /// As for [`start`](Self::start). The old configuration then stays in force, whole.
    pub async fn reload(&mut self, config: Config) -> io::Result<()> {
        let (config, table) = compile(config, Some(self.live.table.load_full())).await?;
        self.commit(&config, table).await
    }

    /// Lets go of an access log that has been moved away, and starts a new one.
    pub fn reopen_log(&self) {
        self.live.table().access_log.iter().for_each(|log| log.file.reopen());
    }

    /// The addresses that the server listens on, those for HTTPS first.
    pub fn listening(&self) -> Vec<Listening> {
        self.listeners.addresses().collect()
    }

    async fn commit(&mut self, config: &Config, table: Arc<Table>) -> io::Result<()> {
        let change = self.listeners.prepare(&table.listeners).await.map_err(|problem| config.explain(&problem))?;
        // Nothing can fail from here on.
        self.acme.apply(table.acme.as_ref(), &table.certificates);
        self.certificates.replace_with(&table.certificates);
        self.is_logging.store(table.access_log.is_some(), Ordering::Relaxed);
        table.start_back_ends();
        self.live.table.store(table);
        self.listeners.commit(change);
        let tls_address = self.listeners.addresses().filter(|it| it.is_tls).find_map(|it| it.address.as_ip());
        self.live.tls_port.store(tls_address.map_or(443, |address| address.port()), Ordering::Relaxed);
        let with_http3 = self.listeners.addresses().filter(|it| it.has_http3).filter_map(|it| it.address.as_ip());
        self.live.with_http3.store(Arc::new(with_http3.collect()));
        Ok(())
    }
}

/// Compiles the table and opens its log, away from the loop.
async fn compile(config: Config, previous: Option<Arc<Table>>) -> io::Result<(Config, Arc<Table>)> {
    let work = move || {
        let table = Table::compile(&config, previous.as_deref());
        let table = table.and_then(|table| open_log(&table, previous.as_deref()).map(|()| Arc::new(table)));
        table.map_err(|problem| config.explain(&problem)).map(|table| (config, table))
    };
    Ok(stage::spawn_blocking(work).await??)
}

fn open_log(table: &Table, previous: Option<&Table>) -> Result<()> {
    match (&table.access_log, previous.and_then(|previous| previous.access_log.as_ref())) {
        (Some(log), old) if old.is_none_or(|old| !old.file.is_same_as(&log.file)) => log.file.open().at("access_log"),
        _ => Ok(()),
    }
}

impl Live {
    #[inline]
    pub(crate) fn table(&self) -> Guard<Arc<Table>> {
        self.table.load()
    }

    fn has_http3_beside(&self, connection: &ConnectionInfo) -> bool {
        let Some(local) = connection.local else { return false };
        let covers =
            |udp: &SocketAddr| udp.port() == local.port() && (udp.ip().is_unspecified() || udp.ip() == local.ip());
        self.with_http3.load().iter().any(covers)
    }

    fn begin_log_entry(&self, request: Option<&mut Request<'_>>) -> Option<Entry> {
        let table = self.table();
        let original = request.as_ref().and_then(|it| forwarded::original_connection(it, &table.trusted_proxies));
        Some(Entry::begin(table.access_log.clone()?, request, original.and_then(|it| it.peer).map(|peer| peer.ip())))
    }
}

/// Answers each request from the table that is current as it begins.
struct Sites(Arc<Live>);

impl Service for Sites {
    fn call(&self, request: Request<'_>) -> Reply {
        if let Some(answer) = self.0.challenges.answer(&request) {
            return answer.into_reply();
        }
        let answer = |request| self.0.table().call(request, self.0.tls_port.load(Ordering::Relaxed));
        AltSvc::around(request, |connection| self.0.has_http3_beside(connection), answer)
    }
}

impl fmt::Debug for WebServer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("WebServer").field("listening", &self.listening()).finish_non_exhaustive()
    }
}
