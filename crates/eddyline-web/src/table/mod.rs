//! The table that a configuration is compiled into, and a request's way through it: by host to a [site], and there by
//! path to a route.

mod action;
mod back_ends;
mod compiler;
mod cors;
mod error_pages;
mod folder;
mod guards;
mod headers;
mod hosts;
mod site;

use std::path::Path;

use eddyline_http::proxy::BackEnd;
use eddyline_http::{Error, IntoReply, Reply, Request, Response, StatusCode};
use eddyline_tls::CertificateStore;

use self::compiler::{Compiler, Kept};
use self::hosts::{Hosts, split_port};
use self::site::Site;
use crate::access_log::{AccessLog, LogFile};
use crate::config::{AddressSet, At, Config, Problem, Result};
use crate::{acme, certificates, forwarded, listeners};

pub(crate) struct Table {
    hosts: Hosts,
    sites: Vec<Site>,
    https_port: Option<u16>,
    pub(crate) trusted_proxies: AddressSet,
    pub(crate) access_log: Option<AccessLog>,
    pub(crate) listeners: Vec<listeners::Plan>,
    pub(crate) certificates: CertificateStore,
    pub(crate) acme: Option<acme::Plan>,
    kept: Kept,
}

impl Table {
    /// Reads the files that `config` names, with blocking calls, and changes nothing outside the table. What has a
    /// state and the same settings, such as a rate limit, is shared with the `previous` table.
    pub(crate) fn compile(config: &Config, previous: Option<&Self>) -> Result<Self> {
        check_schemes(config)?;
        let mut compiler = Compiler::new(config, previous.map(|previous| &previous.kept));
        let (mut hosts, mut sites) = (Hosts::default(), Vec::new());
        for (index, site) in config.site.iter().enumerate() {
            hosts.add(site.hosts(), index).at("hosts").at(index).at("site")?;
            sites.push(Site::compile(site, &mut compiler).at(index).at("site")?);
        }
        Ok(Self {
            hosts,
            sites,
            https_port: config.https_port.map(u16::from),
            trusted_proxies: config.trusted_proxies.clone(),
            access_log: access_log(&mut compiler).at("access_log")?,
            listeners: listeners::plan(config)?,
            certificates: certificates::load(config)?,
            acme: acme::Plan::compile(config)?,
            kept: compiler.finish(),
        })
    }

    /// Starts the health checks of the back ends that are new, on the current loop.
    pub(crate) fn start_back_ends(&self) {
        self.kept.all().for_each(BackEnd::start);
    }

    /// `tls_port` is the port on which the server listens for HTTPS.
    #[inline]
    pub(crate) fn call(&self, mut request: Request<'_>, tls_port: u16) -> Reply {
        let is_tls = request.connection().secure;
        let site = self.hosts.find(&request).map(|index| &self.sites[index]);
        let Some(site) = site.filter(|site| site.has_tls || !is_tls) else { return unknown_host(is_tls) };
        if !self.trusted_proxies.is_empty()
            && let Some(original) = forwarded::original_connection(&request, &self.trusted_proxies)
        {
            request.set_connection(original);
        }
        if site.redirects_to_https && !is_tls && !request.connection().secure {
            return self.redirect_to_https(&request, tls_port).into_reply();
        }
        site.call(request)
    }

    /// A 308, because after a 301 clients turn a `POST` into a `GET`.
    fn redirect_to_https(&self, request: &Request<'_>, tls_port: u16) -> eddyline_http::Result<Response> {
        let (name, asked_port) = split_port(request.header("host").unwrap_or_default());
        if name.is_empty() || !request.target().starts_with('/') {
            return Err(Error::bad_request("this site is served only over HTTPS"));
        }
        // A client that asked for port 80 and arrived at another came through a mapping, as into a container. The
        // HTTPS listener is then mapped too, and its own port means nothing to the client.
        let is_mapped = matches!(asked_port, "" | "80") && request.connection().local.is_none_or(|it| it.port() != 80);
        let port = match self.https_port.unwrap_or(if is_mapped { 443 } else { tls_port }) {
            443 => String::new(),
            port => format!(":{port}"),
        };
        let location = format!("https://{name}{port}{}", request.target_as_sent());
        Ok(Response::from(StatusCode::PERMANENT_REDIRECT).with_header("location", location))
    }
}

/// A 421 tells a browser that shares one TLS connection among several hosts to open another.
#[cold]
fn unknown_host(is_tls: bool) -> Reply {
    let status = if is_tls { StatusCode::MISDIRECTED_REQUEST } else { StatusCode::NOT_FOUND };
    Error::new(status, "this server has no site for that host").into_reply()
}

/// Every site needs a listener that reaches it, and an HTTPS listener needs a certificate.
fn check_schemes(config: &Config) -> Result<()> {
    let (has_https, has_http) =
        (!config.listen_tls.is_empty(), !config.listen.is_empty() || config.listen_tls.is_empty());
    if config.site.is_empty() {
        return Err(Problem::new("there is no site; add a [[site]] with a [[site.route]] below it"));
    }
    for (index, site) in config.site.iter().enumerate() {
        let problem = match (&site.tls, site.redirect_to_https) {
            (Some(_), _) if !has_https => {
                Problem::new("nothing listens for HTTPS; add `listen_tls = [\"0.0.0.0:443\"]` at the top").at("tls")
            }
            (None, _) if !has_http => {
                Problem::new("nothing listens for plain HTTP; give the site `tls`, or add `listen` at the top")
            }
            (None, Some(true)) => Problem::new("the site has no `tls`; add that").at("redirect_to_https"),
            _ => continue,
        };
        return Err(problem.at(index).at("site"));
    }
    if has_https && config.site.iter().all(|site| site.tls.is_none()) {
        return Err(Problem::new("no site has a certificate; give one `tls`, or remove this").at("listen_tls"));
    }
    Ok(())
}

fn access_log(compiler: &mut Compiler<'_>) -> Result<Option<AccessLog>> {
    let Some(log) = &compiler.config.access_log else { return Ok(None) };
    let is_file = log.path != Path::new(LogFile::STANDARD_OUTPUT);
    let path = if is_file { compiler.config.resolve(&log.path) } else { log.path.clone() };
    let file = compiler.keep(&path, || Ok(LogFile::new(path.clone())?))?;
    Ok(Some(AccessLog { file, format: log.format }))
}
