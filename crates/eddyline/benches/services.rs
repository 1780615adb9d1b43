//! Cached file reads, UDP and a TCP connection per request, on both drivers, beside tokio and the `node` on the
//! path. Arguments, if any, choose the cases whose names contain them.
//!
//! Each contender runs in a process of its own. An echo server has one CPU and its load has another.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, io, thread};

use eddyline::net::UdpSocket;
use eddyline::{EventLoop, Pipeline, Server};
use eddyline_driver::sys::thread::pin_thread;
use tokio::io::{AsyncReadExt, AsyncSeekExt};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const CONTENDERS: [&str; 4] = ["uring", "epoll", "tokio", "node"];
const ROUNDS: usize = 5;
const ROUND: Duration = Duration::from_millis(200);
const ANY_PORT: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 0);
const FILE_BYTES: u64 = 64 << 20;
const BULK_DATAGRAM: [u8; 1200] = [1; 1200];
const READERS: u64 = 64;

/// Gives the figure of the contestant that is named.
type Measure<'a> = &'a dyn Fn(&str) -> f64;

fn main() -> io::Result<()> {
    let arguments: Vec<String> = env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["tokio", ref job @ ..] => {
            return tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(on_tokio(job));
        }
        ["uring" | "epoll", ..] => return EventLoop::new()?.block_on(on_eddyline(arguments))?,
        _ => {}
    }
    let mut file = tempfile::NamedTempFile::new()?;
    file.write_all(&vec![7; FILE_BYTES as usize])?;
    let path = file.path().to_str().expect("a plain path");
    let cases: [(&str, Measure<'_>); 8] = [
        ("File, 4 KiB, 64 reads in flight", &|name| start(name, &["file", path, "4096"]).1),
        ("File, 1 MiB, 64 reads in flight", &|name| start(name, &["file", path, "1048576"]).1),
        ("UDP echo, 128 B, 64 in flight", &|name| server_cost(name, "udp", |port| ping_udp(port, 128, 64, 1))),
        ("UDP echo, 1,400 B, 64 in flight", &|name| server_cost(name, "udp", |port| ping_udp(port, 1400, 64, 1))),
        ("UDP echo, 128 B, 1 in flight", &|name| server_cost(name, "udp", |port| ping_udp(port, 128, 1, 1))),
        ("UDP echo, 128 B, 64 from one client", &|name| server_cost(name, "udp", |port| ping_udp(port, 128, 1, 64))),
        ("UDP bulk send, 1,200 B", &bulk_send),
        ("TCP echo, a connection each", &|name| server_cost(name, "tcp", reconnect)),
    ];
    println!("{:38}{}", "ns a read or send, or CPU ns an echo", CONTENDERS.map(|name| format!("{name:>10}")).concat());
    for (case, measure) in cases {
        if arguments.is_empty() || arguments.iter().any(|part| case.contains(part)) {
            let rounds = [(); ROUNDS].map(|()| CONTENDERS.map(measure));
            let median = |contender: usize| {
                let mut figures = rounds.map(|round| round[contender]);
                figures.sort_by(f64::total_cmp);
                format!("{:>10.0}", figures[ROUNDS / 2])
            };
            println!("{case:38}{}", (0..CONTENDERS.len()).map(median).collect::<String>());
        }
    }
    Ok(())
}

struct Contender(Child);

impl Drop for Contender {
    fn drop(&mut self) {
        _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// Returns the contender with the number that it prints: its result, or its port.
fn start(name: &str, job: &[&str]) -> (Contender, f64) {
    let (program, first) = match name {
        "node" => ("node".into(), concat!(env!("CARGO_MANIFEST_DIR"), "/benches/services.js")),
        _ => (env::current_exe().unwrap(), name),
    };
    let mut command = Command::new(program);
    command.arg(first).args(job).env("EDDYLINE_DRIVER", name).stdout(Stdio::piped());
    let mut contender = Contender(command.spawn().expect("the contender starts"));
    let line = BufReader::new(contender.0.stdout.take().unwrap()).lines().next().expect("a number").unwrap();
    (contender, line.parse().unwrap())
}

/// The server's CPU time for each request of `load`, after a round to warm up.
fn server_cost(name: &str, job: &str, load: impl Fn(u16) -> u32 + Sync) -> f64 {
    let measure = || {
        pin_thread(0).unwrap();
        let (server, port) = start(name, &[job]);
        let cpu_ns = || -> f64 {
            let threads = fs::read_dir(format!("/proc/{}/task", server.0.id())).unwrap();
            let figures = threads.map(|thread| fs::read_to_string(thread.unwrap().path().join("schedstat")).unwrap());
            figures.map(|line| line.split(' ').next().unwrap().parse::<f64>().unwrap()).sum()
        };
        pin_thread(1).unwrap();
        load(port as u16);
        let (before, requests) = (cpu_ns(), load(port as u16));
        (cpu_ns() - before) / f64::from(requests)
    };
    thread::scope(|scope| scope.spawn(measure).join().unwrap())
}

/// Each client has a socket of its own, and `depth` datagrams in flight.
fn ping_udp(port: u16, len: usize, clients: usize, depth: usize) -> u32 {
    let sockets: Vec<_> = (0..clients).map(|_| std::net::UdpSocket::bind(ANY_PORT).unwrap()).collect();
    let (began, mut message, mut requests) = (Instant::now(), vec![1; len], 0);
    for socket in &sockets {
        socket.connect((Ipv4Addr::LOCALHOST, port)).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(5))).unwrap();
        (0..depth).for_each(|_| _ = socket.send(&message).unwrap());
    }
    for socket in sockets.iter().cycle().take_while(|_| began.elapsed() < ROUND) {
        assert_eq!(socket.recv(&mut message).expect("no datagram is lost"), len);
        socket.send(&message).unwrap();
        requests += 1;
    }
    sockets.iter().for_each(|socket| (0..depth).for_each(|_| _ = socket.recv(&mut message)));
    requests
}

/// The time that the contender takes to send a datagram, to a plain socket that reads as fast as it can on another CPU.
fn bulk_send(name: &str) -> f64 {
    let sink = std::net::UdpSocket::bind(ANY_PORT).unwrap();
    let address = sink.local_addr().unwrap();
    thread::scope(|scope| {
        let reader = scope.spawn(|| {
            pin_thread(1).unwrap();
            while sink.recv(&mut [0; 2048]).unwrap() == BULK_DATAGRAM.len() {}
        });
        let sender = scope.spawn(|| pin_thread(0).map(|()| start(name, &["bulk", &address.port().to_string()]).1));
        let nanoseconds = sender.join().unwrap().unwrap();
        while !reader.is_finished() {
            sink.send_to(b"", address).unwrap();
        }
        nanoseconds
    })
}

fn reconnect(port: u16) -> u32 {
    let (began, mut open, mut requests) = (Instant::now(), VecDeque::new(), 0);
    while began.elapsed() < ROUND {
        let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
        stream.write_all(&[1; 128]).unwrap();
        open.push_back(stream);
        if open.len() == 16 {
            open.pop_front().unwrap().read_exact(&mut [0; 128]).unwrap();
        }
        requests += 1;
    }
    requests
}

/// Random aligned offsets, for as long as a round lasts.
fn offsets(seed: u64, len: usize, began: Instant) -> impl Iterator<Item = u64> {
    let states =
        std::iter::successors(Some(seed), |state| Some(state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1)));
    states
        .skip(1)
        .map(move |state| (state >> 33) % (FILE_BYTES / len as u64) * len as u64)
        .take_while(move |_| began.elapsed() < ROUND)
}

async fn on_eddyline(arguments: Vec<String>) -> io::Result<()> {
    match arguments[1].as_str() {
        "file" => {
            let (file, len) = (eddyline::fs::File::open(&arguments[2]).await?, arguments[3].parse().unwrap());
            let (began, mut reads) = (Instant::now(), 0);
            let read = async move |file: eddyline::fs::File, seed| {
                let mut reads = 0;
                for offset in offsets(seed, len, began) {
                    assert_eq!(file.read_at(offset, len).await.unwrap().len(), len);
                    reads += 1;
                }
                reads
            };
            let readers: Vec<_> = (0..READERS)
                .map(|seed| (file.clone(), seed))
                .map(|(file, seed)| eddyline::spawn(async move { read(file, seed).await }))
                .collect();
            for reader in readers {
                reads += reader.await.unwrap();
            }
            println!("{}", (began.elapsed() / reads).as_nanos());
        }
        "bulk" => {
            let (socket, target) =
                (UdpSocket::bind(ANY_PORT)?, (Ipv4Addr::LOCALHOST, arguments[2].parse().unwrap()).into());
            let (began, mut sent) = (Instant::now(), 0);
            while began.elapsed() < ROUND {
                (0..1000).try_for_each(|_| socket.send_to(&BULK_DATAGRAM, target))?;
                socket.flush().await?;
                sent += 1000;
            }
            println!("{}", (began.elapsed() / sent).as_nanos());
        }
        "udp" => {
            let socket = UdpSocket::bind(ANY_PORT)?;
            println!("{}", socket.local_address()?.port());
            socket.on_datagram(|bytes, sender, socket| socket.send_to(bytes, sender).unwrap()).await.unwrap()?;
        }
        _ => {
            let echo = || Pipeline::new().handle(|input, channel| channel.write(input.take_all()));
            let server = Server::bind(ANY_PORT)?.listen(echo).await?;
            println!("{}", server.address().as_ip().unwrap().port());
            server.stopped().await;
        }
    }
    Ok(())
}

async fn on_tokio(job: &[&str]) -> io::Result<()> {
    match job {
        ["file", path, len] => {
            let (len, began, mut readers) = (len.parse().unwrap(), Instant::now(), tokio::task::JoinSet::new());
            for seed in 0..READERS {
                let mut file = tokio::fs::File::open(path).await?;
                readers.spawn(async move {
                    let (mut buffer, mut reads) = (vec![0; len], 0);
                    for offset in offsets(seed, len, began) {
                        file.seek(io::SeekFrom::Start(offset)).await.unwrap();
                        file.read_exact(&mut buffer).await.unwrap();
                        reads += 1;
                    }
                    reads
                });
            }
            let reads: u32 = readers.join_all().await.into_iter().sum();
            println!("{}", (began.elapsed() / reads).as_nanos());
            Ok(())
        }
        ["bulk", port] => {
            let socket = tokio::net::UdpSocket::bind(ANY_PORT).await?;
            let (target, began, mut sent) = ((Ipv4Addr::LOCALHOST, port.parse::<u16>().unwrap()), Instant::now(), 0);
            while began.elapsed() < ROUND {
                socket.send_to(&BULK_DATAGRAM, target).await?;
                sent += 1;
            }
            println!("{}", (began.elapsed() / sent).as_nanos());
            Ok(())
        }
        ["udp"] => {
            let (socket, mut buffer) = (tokio::net::UdpSocket::bind(ANY_PORT).await?, vec![0; 64 << 10]);
            println!("{}", socket.local_addr()?.port());
            loop {
                let (len, sender) = socket.recv_from(&mut buffer).await?;
                socket.send_to(&buffer[..len], sender).await?;
            }
        }
        _ => {
            let listener = tokio::net::TcpListener::bind(ANY_PORT).await?;
            println!("{}", listener.local_addr()?.port());
            loop {
                let (mut reader, mut writer) = listener.accept().await?.0.into_split();
                tokio::spawn(async move { tokio::io::copy(&mut reader, &mut writer).await });
            }
        }
    }
}
