//! The listeners that a configuration asks for, and changing from one set of them to another.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::{io, mem};

use arc_swap::ArcSwap;
use eddyline::handler::ProxyProtocol;
use eddyline::net::{Address, Endpoint, ListenerSet, Pipelines, Protocol, ServerHandle};
use eddyline::while_doing;
use eddyline_http::Http;
use eddyline_tls::{Acceptor, AcceptorOptions, CertificateStore};

use crate::config::{At, Config, Listen, Problem, Result};
use crate::server::Live;

/// An address that a [`WebServer`](crate::WebServer) listens on.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Listening {
    /// The address, with the port that it got.
    pub address: Address,
    /// Whether it is for HTTPS.
    pub is_tls: bool,
    /// Whether HTTP/3 is served on the UDP port with the same number.
    pub has_http3: bool,
}

/// One listener of a configuration.
#[derive(Clone)]
pub(crate) struct Plan {
    endpoint: Endpoint,
    is_tls: bool,
    has_proxy_header: bool,
    wants_http3: bool,
    /// Its place in `listen` or `listen_tls`.
    index: usize,
}

/// The listeners that `config` asks for, those for HTTPS first. It looks names up, with blocking calls.
pub(crate) fn plan(config: &Config) -> Result<Vec<Plan>> {
    let mut plans: Vec<Plan> = Vec::new();
    for (is_tls, list) in [(true, &config.listen_tls), (false, &config.listen)] {
        for (index, listen) in list.iter().enumerate() {
            let key = if is_tls { "listen_tls" } else { "listen" };
            let endpoint = endpoint(listen, config).at(index).at(key)?;
            // What sends a PROXY header stands between the server and its clients, and passes on no UDP.
            let wants_http3 = is_tls && !listen.proxy_protocol && config.http3.unwrap_or(true);
            let plan = Plan { endpoint, is_tls, has_proxy_header: listen.proxy_protocol, wants_http3, index };
            if plan.ip().is_none_or(|ip| ip.port() != 0) && plans.iter().any(|other| other.endpoint == plan.endpoint) {
                return Err(plan.locate(Problem::new(format!("{} is given twice; remove one", plan.endpoint))));
            }
            plans.push(plan);
        }
    }
    if plans.is_empty() {
        let endpoint = SocketAddr::from((Ipv4Addr::LOCALHOST, 8080)).into();
        plans.push(Plan { endpoint, is_tls: false, has_proxy_header: false, wants_http3: false, index: 0 });
    }
    // A socket on `[::]` takes IPv4 too, so one on `0.0.0.0` beside it is not needed and could not be bound.
    let all = plans.clone();
    plans.retain(|plan| !all.iter().any(|other| other.makes_redundant(plan)));
    Ok(plans)
}

fn endpoint(listen: &Listen, config: &Config) -> Result<Endpoint> {
    if listen.proxy_protocol && config.trusted_proxies.is_empty() {
        let cure = "list the addresses that may send a PROXY header in `trusted_proxies`, at the top of the file";
        return Err(Problem::new(cure).at("proxy_protocol"));
    }
    Ok(match &listen.address.0 {
        Endpoint::Address(Address::Unix(path)) => Address::Unix(config.resolve(path)).into(),
        Endpoint::Name(name) if name.split(':').next() != Some("systemd") => {
            let found = name.to_socket_addrs().map_err(|error| while_doing(format_args!("look up {name}"), error))?;
            found.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| Problem::new(format!("{name} has no address")))?.into()
        }
        endpoint => endpoint.clone(),
    })
}

impl Plan {
    fn ip(&self) -> Option<SocketAddr> {
        if let Endpoint::Address(address) = &self.endpoint { address.as_ip() } else { None }
    }

    fn speaks_like(&self, other: &Self) -> bool {
        (self.is_tls, self.has_proxy_header) == (other.is_tls, other.has_proxy_header)
    }

    fn makes_redundant(&self, other: &Self) -> bool {
        let is_pair = |(own, others): (SocketAddr, SocketAddr)| {
            own.ip() == Ipv6Addr::UNSPECIFIED && own.port() != 0 && others == (Ipv4Addr::UNSPECIFIED, own.port()).into()
        };
        self.speaks_like(other) && self.ip().zip(other.ip()).is_some_and(is_pair)
    }

    /// Port 0 may be given many times, so there the protocol has to match as well.
    fn can_take_over(&self, open: &Self) -> bool {
        self.endpoint == open.endpoint && (self.ip().is_none_or(|ip| ip.port() != 0) || self.speaks_like(open))
    }

    fn locate(&self, problem: Problem) -> Problem {
        problem.at(self.index).at(if self.is_tls { "listen_tls" } else { "listen" })
    }
}

/// A server's open listeners.
pub(crate) struct Listeners {
    set: ListenerSet,
    live: Arc<Live>,
    http: Http,
    certificates: CertificateStore,
    /// Made for the first HTTPS listener.
    acceptor: Option<Acceptor>,
    open: Vec<Listener>,
}

#[derive(Clone)]
struct Listener {
    plan: Plan,
    server: ServerHandle,
    /// One for each of its addresses whose UDP port could be had.
    http3: Vec<ServerHandle>,
    protocol: Replaceable,
}

impl Listener {
    fn servers(&self) -> impl Iterator<Item = &ServerHandle> {
        self.http3.iter().chain([&self.server])
    }
}

/// A new set of listeners whose addresses are all bound.
pub(crate) struct Change(Vec<(Listener, Arc<dyn Protocol>)>);

impl Listeners {
    pub(crate) fn new(set: ListenerSet, live: Arc<Live>, http: Http, certificates: CertificateStore) -> Self {
        Self { set, live, http, certificates, acceptor: None, open: Vec::new() }
    }

    pub(crate) fn addresses(&self) -> impl Iterator<Item = Listening> {
        self.open.iter().flat_map(|Listener { plan, server, http3, .. }| {
            server.addresses().iter().map(|address| Listening {
                address: address.clone(),
                is_tls: plan.is_tls,
                has_http3: http3.iter().any(|udp| udp.address() == address),
            })
        })
    }

    /// Binds the addresses that are new. If one cannot be bound, all is left as it was.
    ///
    /// It never waits, so if the change is [committed](Self::commit) at once, no client is accepted before that.
    pub(crate) async fn prepare(&mut self, plans: &[Plan]) -> Result<Change> {
        let (mut unclaimed, mut change) = (self.open.clone(), Change(Vec::new()));
        // Plain `systemd` takes the sockets that are left, so it has to choose last.
        let (rest, named): (Vec<_>, Vec<_>) = plans.iter().partition(|plan| plan.endpoint == "systemd".into());
        for plan in named.into_iter().chain(rest) {
            let kept = unclaimed.iter().position(|open| plan.can_take_over(&open.plan)).map(|at| unclaimed.remove(at));
            match self.listener_for(plan, kept).await {
                Ok(listener) => change.0.push(listener),
                Err(error) => {
                    close_all_but(change.0.iter().map(|(listener, _)| listener), &self.open);
                    return Err(plan.locate(self.explain(plan, &error)));
                }
            }
        }
        Ok(change)
    }

    /// Closes the listeners that are no longer wanted, and lets their connections finish.
    pub(crate) fn commit(&mut self, change: Change) {
        let switch = |(listener, protocol): (Listener, _)| {
            listener.protocol.0.store(Arc::new(protocol));
            listener
        };
        let old = mem::replace(&mut self.open, change.0.into_iter().map(switch).collect());
        close_all_but(&old, &self.open);
    }

    async fn listener_for(&mut self, plan: &Plan, kept: Option<Listener>) -> io::Result<(Listener, Arc<dyn Protocol>)> {
        let (http, plan) = (self.http.clone(), plan.clone());
        let protocol = match plan.is_tls.then(|| self.acceptor()).transpose()? {
            Some(acceptor) => self.wrap(&plan, acceptor.secure(http)),
            None => self.wrap(&plan, http),
        };
        let mut listener = match kept {
            Some(kept) => Listener { plan, ..kept },
            None => {
                let replaceable = Replaceable(Arc::new(ArcSwap::from_pointee(protocol.clone())));
                let server = self.set.add(plan.endpoint.clone(), replaceable.clone()).await?;
                Listener { plan, server, http3: Vec::new(), protocol: replaceable }
            }
        };
        listener.http3 = self.http3_for(&listener).await;
        Ok((listener, protocol))
    }

    /// The UDP listeners beside `listener`. HTTPS works without them, so one that cannot be opened is left out.
    async fn http3_for(&mut self, listener: &Listener) -> Vec<ServerHandle> {
        let mut servers = Vec::new();
        for address in listener.server.addresses().iter().filter(|it| listener.plan.wants_http3 && it.as_ip().is_some())
        {
            let kept = listener.http3.iter().find(|udp| udp.address() == address).cloned();
            let open = async {
                let tls = self.acceptor()?;
                self.set.add_udp(address, self.http.http3(&tls)?).await
            };
            match if let Some(kept) = kept { Ok(kept) } else { open.await } {
                Ok(server) => servers.push(server),
                Err(error) => tracing::warn!(%error, "serving {address} without HTTP/3; a reload tries again"),
            }
        }
        servers
    }

    fn acceptor(&mut self) -> io::Result<Acceptor> {
        let acceptor = match self.acceptor.take() {
            Some(acceptor) => acceptor,
            None => {
                Acceptor::with_store(self.certificates.clone(), AcceptorOptions::default())?.alpn(["h2", "http/1.1"])
            }
        };
        Ok(self.acceptor.insert(acceptor).clone())
    }

    /// Puts the PROXY protocol in front of `protocol`, if the plan asks for that.
    fn wrap(&self, plan: &Plan, protocol: impl Protocol) -> Arc<dyn Protocol> {
        if !plan.has_proxy_header {
            return Arc::new(protocol);
        }
        let live = self.live.clone();
        let is_trusted = move |peer: &Address| live.table().trusted_proxies.contains(peer.as_ip().map(|it| it.ip()));
        Arc::new(ProxyProtocol::before(protocol).trusting(is_trusted))
    }

    fn explain(&self, plan: &Plan, error: &io::Error) -> Problem {
        let port = plan.ip().map(|ip| ip.port());
        let own = self.addresses().find(|own| own.address.as_ip().is_some_and(|own| Some(own.port()) == port));
        Problem::new(match (error.kind(), own) {
            (io::ErrorKind::AddrInUse, Some(Listening { address, .. })) => {
                format!(
                    "{error}; this server listens on {address} until the reload has succeeded, so restart it instead"
                )
            }
            (io::ErrorKind::AddrInUse, None) => format!("{error}; stop what listens there, or choose another address"),
            (io::ErrorKind::PermissionDenied, _) if port.is_some_and(|port| port < 1024) => {
                format!("{error}; a port below 1024 needs root, or the capability CAP_NET_BIND_SERVICE")
            }
            _ => error.to_string(),
        })
    }
}

fn close_all_but<'l>(listeners: impl IntoIterator<Item = &'l Listener>, kept: &[Listener]) {
    for server in listeners.into_iter().flat_map(Listener::servers) {
        if kept.iter().flat_map(Listener::servers).all(|other| other != server) {
            let transport = if server.addresses().is_empty() { " for UDP" } else { "" };
            tracing::info!("no longer listening on {}{transport}", server.address());
            server.shutdown();
        }
    }
}

/// What new connections to one address speak. A reload may change that while the socket stays open.
#[derive(Clone)]
struct Replaceable(Arc<ArcSwap<Arc<dyn Protocol>>>);

impl Protocol for Replaceable {
    fn on_loop(self: Arc<Self>) -> Pipelines {
        let mut in_use = self.0.load_full();
        let mut pipelines = Arc::clone(&*in_use).on_loop();
        Box::new(move || {
            if !Arc::ptr_eq(&in_use, &self.0.load()) {
                in_use = self.0.load_full();
                pipelines = Arc::clone(&*in_use).on_loop();
            }
            pipelines()
        })
    }
}
