//! `eddyline serve`: the web server.

mod access_log;
mod headers;
mod options;

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};

use eddyline::Server;
use eddyline::net::{Address, ServerHandle};
use eddyline_http::client::{self, Client, Versions};
use eddyline_http::{Error, Files, Http, IntoReply, Request, Response, Router, StatusCode};
use eddyline_tls::{Acceptor, Identity};
use tracing::level_filters::LevelFilter;

use self::access_log::AccessLog;
use self::headers::{ExtraHeaders, Precedence};
pub(crate) use self::options::Options;

pub(crate) fn run(options: &Options) -> crate::Result {
    options.operations.start_log(LevelFilter::WARN)?;
    let identity = options.tls_cert.as_ref().zip(options.tls_key.as_ref());
    let identity = identity.map(|(chain, key)| Identity::from_files(chain, key)).transpose()?;
    let log = options.access_log.as_deref().map(AccessLog::open).transpose()?;
    let logged = |router: Router| match log.clone() {
        Some(log) => router.middleware(move |request, next| log.record(request, next)),
        None => router,
    };
    let site = Http::new(logged(site(options)?));
    // Each connection may need a second descriptor, for a file or a back end.
    let max_connections = usize::try_from(eddyline::process::raise_descriptor_limit()? / 2)?;
    let server = Server::bind(&options.listen)?.max_connections(max_connections);
    let mut server = server.drain_delay(options.operations.drain_delay);
    let _admin = options.operations.start_admin(Default::default())?;
    let secure_port = Arc::new(AtomicU16::new(443));
    if let Some(address) = &options.redirect_from {
        let port = secure_port.clone();
        let redirect = move |request: Request<'_>| redirect(&request, port.load(Ordering::Relaxed)).into_reply();
        server = server.also_serve(address, Http::new(logged(Router::new().mount("/", redirect))))?;
    }
    let (scheme, redirects) = (if identity.is_some() { "https" } else { "http" }, options.redirect_from.is_some());
    let server = server.on_listening(move |server| {
        server.address().as_ip().inspect(|address| secure_port.store(address.port(), Ordering::Relaxed));
        log.into_iter().for_each(AccessLog::reopen_on_signals);
        announce(scheme, redirects, server);
    });
    match identity {
        Some(identity) => Ok(server.run(Acceptor::new(identity)?.alpn(["h2", "http/1.1"]).secure(site))?),
        None => Ok(server.run(site)?),
    }
}

fn site(options: &Options) -> Result<Router, Box<dyn std::error::Error>> {
    let extra = ExtraHeaders::new(&options.headers);
    let response_timeout = options.proxy_timeout;
    let limits = client::Limits { response_timeout, ..client::Limits::default() };
    // On a shared HTTP/2 connection, one user's cancellations could make the back end fail the others' requests.
    let client = Client::new().versions(Versions::Http1).limits(limits);
    let (mut router, mut prefixes) = (Router::new(), Vec::new());
    for relay in &options.relays {
        if prefixes.contains(&&*relay.prefix) {
            return Err(format!("--proxy is given twice for {}", relay.prefix).into());
        }
        prefixes.push(&relay.prefix);
        let proxy = relay.proxy.clone().client(client.clone()).trust_forwarded(options.trust_forwarded);
        router = router.mount(&relay.prefix, extra.around(proxy, Precedence::Service));
    }
    if !prefixes.contains(&"/") {
        router = router.mount("/", extra.around(files(options)?, Precedence::Extra));
    }
    Ok(router)
}

fn files(options: &Options) -> io::Result<Files> {
    let files = Files::new(&options.directory)?;
    let files = files.listing(options.listing).single_page(options.spa).dot_files(options.dot_files);
    let own_files = [&options.tls_key, &options.access_log].into_iter().flatten();
    own_files.filter(|path| path.is_file()).try_fold(files, Files::except)
}

/// A 308, because after a 301 clients turn a `POST` into a `GET`.
fn redirect(request: &Request<'_>, port: u16) -> eddyline_http::Result<Response> {
    let host = request.header("host").filter(|host| !host.is_empty());
    let host = host.ok_or_else(|| Error::bad_request("this site is served only over HTTPS"))?;
    let name = host.rsplit_once(':').filter(|_| !host.ends_with(']')).map_or(host, |(name, _)| name);
    let port = if port == 443 { String::new() } else { format!(":{port}") };
    let location = format!("https://{name}{port}{}", request.target());
    Ok(Response::from(StatusCode::PERMANENT_REDIRECT).with_header("location", location))
}

/// A closed standard output is no reason to stop serving.
fn announce(scheme: &str, redirects: bool, server: &ServerHandle) {
    let url = |scheme, address: &Address| match address.as_ip() {
        Some(address) => format!("{scheme}://{address}/"),
        None => format!("{scheme} on {address}"),
    };
    _ = writeln!(io::stdout(), "Serving {}", url(scheme, server.address()));
    if redirects {
        let address = &server.addresses()[1];
        _ = writeln!(io::stdout(), "Redirecting {}", url("http", address));
    }
}
