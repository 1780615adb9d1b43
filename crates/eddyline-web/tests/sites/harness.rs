//! A folder with a site file, a server for it, and a client that sends exactly what it is given.

use std::cell::OnceCell;
use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use eddyline::driver::Backend;
use eddyline::{Server, time};
use eddyline_http::{Headers, Http, Reply, Request, Response, StatusCode};
use eddyline_tls::rustls::pki_types::CertificateDer;
use eddyline_tls::rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned, crypto};
use eddyline_web::{Config, Listening, WebServer};
use tempfile::TempDir;

use crate::support::{self, connect, event_loop, options};

pub(crate) struct Folder(TempDir);

impl Folder {
    /// It has `www/index.html`, which says `home`.
    pub(crate) fn new() -> Self {
        let folder = Self(TempDir::new().unwrap());
        folder.write("www/index.html", "home");
        folder
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    /// Writes `NAME.crt` and `NAME.key`, for `hosts`.
    pub(crate) fn certify(&self, name: &str, hosts: &[&str]) -> CertificateDer<'static> {
        let made = rcgen::generate_simple_self_signed(Vec::from_iter(hosts.iter().map(ToString::to_string))).unwrap();
        self.write(&format!("{name}.crt"), made.cert.pem());
        self.write(&format!("{name}.key"), made.signing_key.serialize_pem());
        made.cert.der().clone()
    }

    pub(crate) fn config(&self, text: impl AsRef<[u8]>) -> Result<Config, String> {
        self.write("site.toml", text);
        Config::read(self.path("site.toml")).map_err(|error| error.to_string())
    }

    pub(crate) fn check(&self, text: impl AsRef<[u8]>) -> Result<(), String> {
        self.config(text)?.check().map_err(|error| error.to_string())
    }

    /// Serves one site for every host, on a free port. `site` is the text below its `[[site]]`.
    pub(crate) fn serve_site(&self, backend: Backend, site: &str) -> Running {
        self.serve(backend, &format!("listen = 0\n[[site]]\n{site}"))
    }

    pub(crate) fn serve(&self, backend: Backend, text: &str) -> Running {
        let config = self.config(text).unwrap();
        let ((reloads, wanted), (report, outcomes)) = (async_channel::unbounded(), mpsc::channel());
        let serve = move || async move {
            let (server, started) = (Server::unbound().loops(2).loop_options(options(backend)), OnceCell::new());
            let whole = server.listen_set(async |set| {
                _ = started.set(WebServer::start(config, set).await?);
                Ok(())
            });
            let (whole, mut server) = (whole.await.unwrap(), started.into_inner().unwrap());
            report.send(Ok(server.listening())).unwrap();
            while let Ok(config) = wanted.recv().await {
                let reloaded = server.reload(config).await;
                report.send(reloaded.map(|()| server.listening()).map_err(|error| error.to_string())).unwrap();
            }
            whole.shutdown();
            time::timeout(support::PATIENCE, whole.stopped()).await.unwrap();
        };
        let thread = Some(thread::spawn(move || event_loop(backend).block_on(serve()).unwrap()));
        Running { listening: outcomes.recv().unwrap().unwrap(), reloads, outcomes, thread }
    }
}

pub(crate) struct Running {
    pub(crate) listening: Vec<Listening>,
    reloads: async_channel::Sender<Config>,
    outcomes: mpsc::Receiver<Result<Vec<Listening>, String>>,
    thread: Option<JoinHandle<()>>,
}

impl Running {
    pub(crate) fn reload(&mut self, folder: &Folder, text: &str) -> Result<(), String> {
        self.reloads.send_blocking(folder.config(text)?).unwrap();
        self.listening = self.outcomes.recv().unwrap()?;
        Ok(())
    }

    pub(crate) fn address(&self, is_tls: bool) -> SocketAddr {
        self.listening.iter().find(|listener| listener.is_tls == is_tls).unwrap().address.as_ip().unwrap()
    }

    pub(crate) fn connect(&self) -> Peer<TcpStream> {
        Peer::to(self.address(false))
    }

    /// Asks for `name` by SNI, and trusts only `root`.
    pub(crate) fn connect_tls(&self, name: &str, root: &CertificateDer<'static>) -> Peer<impl Read + Write + use<>> {
        let mut roots = RootCertStore::empty();
        roots.add(root.clone()).unwrap();
        let config = ClientConfig::builder_with_provider(Arc::new(crypto::aws_lc_rs::default_provider()));
        let config = config.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
        let tls = ClientConnection::new(Arc::new(config.with_no_client_auth()), name.to_owned().try_into().unwrap());
        Peer(BufReader::new(StreamOwned::new(tls.unwrap(), connect(self.address(true)))))
    }

    pub(crate) fn get(&self, target: &str) -> Answer {
        self.get_with(target, &[])
    }

    pub(crate) fn get_with(&self, target: &str, fields: &[&str]) -> Answer {
        self.connect().ask(&format!("GET {target}"), fields, "")
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.reloads.close();
        let ended = self.thread.take().unwrap().join();
        assert!(ended.is_ok() || thread::panicking());
    }
}

pub(crate) struct Peer<S>(BufReader<S>);

#[derive(Debug)]
pub(crate) struct Answer {
    pub(crate) status: u16,
    pub(crate) headers: Headers<'static>,
    pub(crate) body: String,
}

impl Answer {
    pub(crate) fn summary(&self) -> (u16, &str) {
        (self.status, self.headers.get("location").unwrap_or(&self.body))
    }
}

impl Peer<TcpStream> {
    pub(crate) fn to(address: SocketAddr) -> Self {
        Self(BufReader::new(connect(address)))
    }

    pub(crate) fn end_output(&self) {
        self.0.get_ref().shutdown(std::net::Shutdown::Write).unwrap();
    }
}

impl<S: Read + Write> Peer<S> {
    pub(crate) fn send(&mut self, text: impl AsRef<[u8]>) {
        self.0.get_mut().write_all(text.as_ref()).unwrap();
    }

    /// `start` is a method and a target. The host is `test`, unless `fields` name one.
    pub(crate) fn ask(&mut self, start: &str, fields: &[&str], body: &str) -> Answer {
        let host = (!fields.iter().any(|field| field.starts_with("Host:"))).then_some("Host: test");
        let length = format!("Content-Length: {}", body.len());
        let length = (!body.is_empty()).then_some(&*length);
        let fields: String = fields.iter().copied().chain(host).chain(length).flat_map(|line| [line, "\r\n"]).collect();
        self.send(format!("{start} HTTP/1.1\r\n{fields}\r\n{body}"));
        self.answer()
    }

    pub(crate) fn head(&mut self) -> (u16, Headers<'static>) {
        let mut lines = self.0.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty());
        let (status, mut headers) = (lines.next().expect("a response")[9..12].parse().unwrap(), Headers::new());
        lines.for_each(|line| line.split_once(": ").map(|(name, value)| headers.append(name, value).unwrap()).unwrap());
        (status, headers)
    }

    pub(crate) fn answer(&mut self) -> Answer {
        let (status, headers) = self.head();
        let mut body = vec![0; headers.get("content-length").map_or(0, |len| len.parse().unwrap())];
        self.0.read_exact(&mut body).unwrap();
        Answer { status, headers, body: String::from_utf8_lossy(&body).into() }
    }

    /// Waits for the server to close, and says whether it sent nothing more first.
    pub(crate) fn is_closed(&mut self) -> bool {
        self.0.read(&mut [0]).map_or_else(|error| error.kind() == std::io::ErrorKind::ConnectionReset, |len| len == 0)
    }
}

/// A back end that answers with the target and the body that it got, and with the request's fields as `got-NAME`.
/// A path that ends in `/missing` gets 404.
pub(crate) fn back_end(backend: Backend) -> (support::Running, String) {
    let mirror = |request: Request<'_>| {
        let request = request.buffered();
        Reply::later(async {
            let request = request.await?;
            let text = format!("app {}{}", request.target_as_sent(), String::from_utf8_lossy(request.body()));
            let status = if request.path().ends_with("/missing") { StatusCode::NOT_FOUND } else { StatusCode::OK };
            let mut response = Response::text(text).with_status(status).with_header("x-powered-by", "app");
            request
                .headers()
                .iter()
                .try_for_each(|(name, value)| response.headers.append(format!("got-{name}"), value))?;
            Ok::<_, eddyline_http::Error>(response)
        })
    };
    let server = support::start(support::server(backend), Http::new(mirror));
    let url = format!("http://{}", server.address());
    (server, url)
}
