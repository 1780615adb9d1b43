//! Load on a loopback port. Prints one JSON line: rate, latency and the server's CPU time for each request.
//!
//! By default the loop is closed: a connection sends again as soon as it is answered. With `--rate` it is open: requests
//! fall due on a fixed schedule, and each one's latency counts from then, even if it has to wait for a connection.
//! Replies must have a constant length; the first bytes of every batch are compared with the first reply.

mod link;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use clap::Parser;
use hdrhistogram::Histogram;
use yardstick::{Event, Ring};

use link::{Dialer, Link};

#[derive(Parser)]
struct Args {
    port: u16,
    /// File holding the requests, all of one length; they are sent in rotation.
    requests: String,
    /// How many requests the file holds: 1, or a multiple of the depth.
    #[arg(long, default_value_t = 1)]
    count: usize,
    /// File sent first on each connection, answered by an HTTP head (a WebSocket upgrade).
    #[arg(long)]
    hello: Option<String>,
    /// Speaks TLS, and trusts `cert.pem`.
    #[arg(long)]
    tls: bool,
    /// The server's process id.
    #[arg(long)]
    pid: u32,
    #[arg(long, default_value_t = 256)]
    connections: usize,
    /// Requests sent together on each connection.
    #[arg(long, default_value_t = 1)]
    depth: usize,
    /// The length of a reply, if an earlier run has found it. Finding it takes a pause of 150 ms.
    #[arg(long)]
    reply_bytes: Option<usize>,
    /// Requests a second, over all connections.
    #[arg(long)]
    rate: Option<f64>,
    /// How long to measure, after a warm-up of a quarter of that.
    #[arg(long, default_value_t = 2.0)]
    seconds: f64,
}

/// Nanoseconds on a CPU, over all threads of the process.
fn cpu_ns(pid: u32) -> f64 {
    let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: both calls write only to the locals passed in.
    unsafe {
        assert_eq!(libc::clock_getcpuclockid(pid as i32, &mut clock), 0, "the server has exited");
        libc::clock_gettime(clock, &mut time);
    }
    time.tv_sec as f64 * 1e9 + time.tv_nsec as f64
}

/// A connection, and the batch that it waits for.
struct Caller {
    link: Link,
    received_bytes: usize,
    since: Instant,
}

struct Load<'a, Batches> {
    ring: Ring,
    /// Indexed by descriptor.
    callers: Vec<Option<Caller>>,
    idle: VecDeque<i32>,
    batches: Batches,
    reply_head: &'a [u8],
    batch_reply_bytes: usize,
    /// The time between two batches of an open loop.
    interval: Option<Duration>,
    next_due: Instant,
}

impl<'a, Batches: Iterator<Item = &'a [u8]>> Load<'a, Batches> {
    /// Gives each batch's latency in microseconds. A server that is slow gets the time to answer at least one.
    fn run(&mut self, seconds: f64) -> Histogram<u64> {
        let (mut latency, start) = (Histogram::new(3).unwrap(), Instant::now());
        while start.elapsed().as_secs_f64() < seconds || latency.is_empty() {
            assert!(start.elapsed().as_secs_f64() < seconds + 10.0, "no request was answered");
            let patience = self.send_what_is_due();
            self.receive(patience, &mut latency);
        }
        latency
    }

    /// Returns the time until more is due.
    fn send_what_is_due(&mut self) -> Duration {
        let now = Instant::now();
        while let Some(&fd) = self.idle.front() {
            if self.next_due > now {
                return self.next_due - now;
            }
            self.idle.pop_front();
            let caller = self.callers[fd as usize].as_mut().unwrap();
            caller.since = if self.interval.is_some() { self.next_due } else { now };
            caller.link.send(self.batches.next().unwrap(), &mut self.ring.output);
            self.next_due += self.interval.unwrap_or_default();
        }
        Duration::from_millis(100)
    }

    fn receive(&mut self, patience: Duration, latency: &mut Histogram<u64>) {
        let mut now = None;
        self.ring.turn(patience, |event, _| {
            let Event::Received(fd, bytes) = event else { panic!("the server closed a connection") };
            let Caller { link, received_bytes, since } = self.callers[fd as usize].as_mut().unwrap();
            link.receive(bytes, |bytes| {
                let starts_alike = || bytes.iter().zip(self.reply_head).all(|(a, b)| a == b);
                assert!(*received_bytes > 0 || starts_alike(), "a reply differs from the first");
                *received_bytes += bytes.len();
            });
            assert!(*received_bytes <= self.batch_reply_bytes, "a reply is longer than the first");
            if *received_bytes == self.batch_reply_bytes {
                let waited = now.get_or_insert_with(Instant::now).duration_since(*since);
                latency.record(waited.as_micros() as u64).unwrap();
                *received_bytes = 0;
                self.idle.push_back(fd);
            }
        });
    }
}

fn main() {
    let args = Args::parse();
    let requests = std::fs::read(&args.requests).unwrap();
    let request_len = requests.len() / args.count;
    let dialer = Dialer::new(args.port, args.tls, args.hello.map(|path| std::fs::read(path).unwrap()));
    let reply = dialer.connect().call(&requests[..request_len], args.reply_bytes);
    let reply_head = &reply[..reply.len().min(12)];
    let requests = if args.count == 1 { requests.repeat(args.depth) } else { requests };

    let (mut ring, mut callers, mut idle) = (Ring::open(), Vec::new(), VecDeque::new());
    for _ in 0..args.connections {
        let link = dialer.connect();
        let fd = link.fd();
        ring.receive(fd);
        idle.push_back(fd);
        callers.resize_with(callers.len().max(fd as usize + 1), || None);
        callers[fd as usize] = Some(Caller { link, received_bytes: 0, since: Instant::now() });
    }
    let mut load = Load {
        ring,
        callers,
        idle,
        batches: requests.chunks_exact(request_len * args.depth).cycle(),
        reply_head,
        batch_reply_bytes: reply.len() * args.depth,
        interval: args.rate.map(|rate| Duration::from_secs_f64(args.depth as f64 / rate)),
        next_due: Instant::now(),
    };

    load.run(args.seconds / 4.0);
    let (start, cpu_before) = (Instant::now(), cpu_ns(args.pid));
    let latency = load.run(args.seconds);
    let (seconds, cpu) = (start.elapsed().as_secs_f64(), cpu_ns(args.pid) - cpu_before);
    let requests = (latency.len() as usize * args.depth) as f64;
    let report = serde_json::json!({
        "rate": requests / seconds,
        "cpu_ns": cpu / requests,
        "busy": cpu / 1e9 / seconds,
        "p50_us": latency.value_at_quantile(0.5),
        "p99_us": latency.value_at_quantile(0.99),
        "p999_us": latency.value_at_quantile(0.999),
        "reply_bytes": reply.len(),
        "head": reply_head.escape_ascii().to_string(),
    });
    println!("{report}");
}
