//! A TLS echo server beside tokio-rustls: CPU time for each message and handshake, and memory for each idle connection.
//!
//! Each server is a child process on CPU 0, with one thread and the same certificate and ciphers. The load is on CPU 1.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::{env, fs, iter};

use eddyline::{Pipeline, Server};
use eddyline_tls::{Acceptor, Identity};
use rustix::thread::{CpuSet, sched_setaffinity};
use rustls::client::Resumption;
use rustls::crypto::CryptoProvider;
use rustls::crypto::aws_lc_rs::{self, Ticketer, kx_group};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ClientConnection, RootCertStore, ServerConfig, StreamOwned};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;
type Link = StreamOwned<ClientConnection, TcpStream>;

const SERVERS: [&str; 3] = ["uring", "epoll", "tokio-rustls"];
const ROUNDS: usize = 5;
const IDLE_CONNECTIONS: usize = 2000;

fn main() -> Result<()> {
    eddyline::process::raise_descriptor_limit()?;
    if let Ok(pem) = env::var("BENCH_PEM") {
        pin_to(0)?;
        return if env::var("EDDYLINE_DRIVER")? == "tokio-rustls" { serve_tokio(&pem) } else { serve_eddyline(&pem) };
    }
    pin_to(1)?;
    let own = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
    let mut roots = RootCertStore::empty();
    roots.add(own.cert.der().clone())?;
    let provider = CryptoProvider { kx_groups: vec![kx_group::X25519], ..aws_lc_rs::default_provider() };
    let builder = ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions()?;
    let mut config = builder.with_root_certificates(roots).with_no_client_auth();
    config.resumption = Resumption::disabled();
    let (pem, config) = (own.cert.pem() + &own.signing_key.serialize_pem(), Arc::new(config));
    let peers = SERVERS.iter().map(|name| Peer::start(name, &pem, &config)).collect::<Result<Vec<_>>>()?;

    println!("{:34}{:>14}{:>14}{:>14}", "", SERVERS[0], SERVERS[1], SERVERS[2]);
    report("Memory for each idle connection", &peers, 1, Peer::idle_bytes)?;
    report("A full handshake", &peers, ROUNDS, |peer| peer.cpu_ns_each(200, || peer.connect().map(drop)))?;
    for (len, depth, connections, turns) in
        [(128, 1, 64, 150), (64, 32, 64, 30), (16 << 10, 1, 16, 150), (64 << 10, 1, 16, 50)]
    {
        let title = format!("{len} B, {depth} at a time");
        report(&title, &peers, ROUNDS, |peer| peer.echo_ns(len, depth, connections, turns))?;
    }
    Ok(())
}

/// Prints each server's median. Their rounds alternate. An argument picks rows by a part of their title.
fn report(title: &str, peers: &[Peer], rounds: usize, measure: impl Fn(&Peer) -> Result<u64>) -> Result<()> {
    if env::args().nth(1).is_some_and(|filter| filter != "--bench" && !title.contains(&filter)) {
        return Ok(());
    }
    let mut samples = vec![Vec::new(); peers.len()];
    for _ in 0..rounds {
        for (peer, samples) in peers.iter().zip(&mut samples) {
            samples.push(measure(peer)?);
        }
    }
    let medians = samples.iter_mut().map(|samples| format!("{:14}", samples.select_nth_unstable(rounds / 2).1));
    println!("{title:34}{}", medians.collect::<String>());
    Ok(())
}

struct Peer {
    process: Child,
    address: SocketAddr,
    config: Arc<ClientConfig>,
}

impl Peer {
    fn start(name: &str, pem: &str, config: &Arc<ClientConfig>) -> Result<Self> {
        let mut command = Command::new(env::current_exe()?);
        let mut process = command.env("BENCH_PEM", pem).env("EDDYLINE_DRIVER", name).stdout(Stdio::piped()).spawn()?;
        let line = process.stdout.take().and_then(|output| BufReader::new(output).lines().next());
        Ok(Self { process, address: line.ok_or("the server did not start")??.parse()?, config: config.clone() })
    }

    /// A connection that has had one echo.
    fn connect(&self) -> Result<Link> {
        let socket = TcpStream::connect(self.address)?;
        socket.set_nodelay(true)?;
        let mut link = StreamOwned::new(ClientConnection::new(self.config.clone(), "localhost".try_into()?)?, socket);
        link.write_all(b"?")?;
        link.read_exact(&mut [0])?;
        Ok(link)
    }

    fn connect_many(&self, count: usize) -> Result<Vec<Link>> {
        iter::repeat_with(|| self.connect()).take(count).collect()
    }

    fn idle_bytes(&self) -> Result<u64> {
        let resident_kib = || -> Result<u64> {
            let status = fs::read_to_string(format!("/proc/{}/status", self.process.id()))?;
            let mut words = status.split_whitespace().skip_while(|word| *word != "VmRSS:");
            Ok(words.nth(1).ok_or("no VmRSS")?.parse()?)
        };
        let before = resident_kib()?;
        let _links = self.connect_many(IDLE_CONNECTIONS)?;
        Ok((resident_kib()? - before) * 1024 / IDLE_CONNECTIONS as u64)
    }

    /// Each message is a record of its own, and `depth` of them travel together.
    fn echo_ns(&self, len: usize, depth: usize, connections: usize, turns: u64) -> Result<u64> {
        let (mut links, message, mut echo) = (self.connect_many(connections)?, vec![7; len], vec![0; len * depth]);
        let turn = self.cpu_ns_each(turns, || {
            for link in &mut links {
                (0..depth).try_for_each(|_| link.conn.writer().write_all(&message))?;
                link.flush()?;
            }
            Ok(links.iter_mut().try_for_each(|link| link.read_exact(&mut echo))?)
        })?;
        Ok(turn / (depth * connections) as u64)
    }

    fn cpu_ns_each(&self, count: u64, mut work: impl FnMut() -> Result<()>) -> Result<u64> {
        let cpu_ns = || -> Result<u64> {
            let stat = fs::read_to_string(format!("/proc/{}/schedstat", self.process.id()))?;
            Ok(stat.split(' ').next().unwrap_or_default().parse()?)
        };
        let before = cpu_ns()?;
        (0..count).try_for_each(|_| work())?;
        Ok((cpu_ns()? - before) / count)
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

fn pin_to(cpu: usize) -> io::Result<()> {
    let mut set = CpuSet::new();
    set.set(cpu);
    Ok(sched_setaffinity(None, &set)?)
}

fn serve_eddyline(pem: &str) -> Result<()> {
    let tls = Acceptor::new(Identity::from_pem(pem, pem)?)?;
    let server = Server::bind("127.0.0.1:0")?.loops(1).on_listening(|server| println!("{}", server.address()));
    Ok(server.run(tls.secure(|| Pipeline::new().handle(|input, channel| channel.write(input.take_all()))))?)
}

fn serve_tokio(pem: &str) -> Result<()> {
    let (chain, key) =
        (CertificateDer::from_pem_slice(pem.as_bytes())?, PrivateKeyDer::from_pem_slice(pem.as_bytes())?);
    let builder = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into());
    let mut config =
        builder.with_safe_default_protocol_versions()?.with_no_client_auth().with_single_cert(vec![chain], key)?;
    config.ticketer = Ticketer::new()?;
    let tls = tokio_rustls::TlsAcceptor::from(Arc::new(config));
    tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(async {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        println!("{}", listener.local_addr()?);
        loop {
            let (socket, _) = listener.accept().await?;
            socket.set_nodelay(true)?;
            let handshake = tls.accept(socket);
            tokio::spawn(async {
                // The buffer grows with the messages, so that it does not count against an idle connection.
                let (mut stream, mut buffer) = (handshake.await?, Vec::new());
                while stream.read_buf(&mut buffer).await? > 0 {
                    stream.write_all(&buffer).await?;
                    stream.flush().await?;
                    let is_full = buffer.len() == buffer.capacity();
                    buffer.reserve(if is_full && buffer.len() < 64 << 10 { 3 * buffer.len() } else { 0 });
                    buffer.clear();
                }
                io::Result::Ok(())
            });
        }
    })
}
