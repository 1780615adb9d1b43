//! Closed-loop load on a loopback port. It prints the server's CPU time for each unit of work, and units a second.
//!
//! ```text
//! toolbox-load PID PORT SECONDS proxy UPSTREAM_PORT CONNECTIONS BYTES    a unit is a round trip; this is the upstream too
//! toolbox-load PID PORT SECONDS chat MEMBERS SPEAKERS LINES BYTES        a unit is a line that reached one member
//! ```

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::time::{Duration, Instant};

use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Token};

fn main() -> io::Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let number = |index: usize| arguments[index].parse::<usize>().expect("a number");
    let (server, seconds) = (loopback(number(1)), arguments[2].parse::<f64>().expect("seconds"));
    let mut step = match arguments[3].as_str() {
        "proxy" => proxy(server, loopback(number(4)), number(5), number(6))?,
        _ => chat(server, number(4), number(5), number(6), number(7))?,
    };
    let mut run = |seconds: f64| {
        let (began, cpu_before, mut units) = (Instant::now(), cpu_ns(number(0))?, 0);
        while began.elapsed().as_secs_f64() < seconds {
            units += step()?;
        }
        io::Result::Ok(((cpu_ns(number(0))? - cpu_before) / units as f64, units as f64 / began.elapsed().as_secs_f64()))
    };
    run(seconds / 4.0)?;
    let (cpu, rate) = run(seconds)?;
    println!("{cpu} {rate}");
    Ok(())
}

/// Does some work, and returns how many units were finished.
type Step = Box<dyn FnMut() -> io::Result<usize>>;

fn proxy(server: SocketAddr, upstream: SocketAddr, connections: usize, bytes: usize) -> io::Result<Step> {
    let (listener, mut sockets) = (TcpListener::bind(upstream)?, Sockets::new(vec![b'x'; bytes])?);
    for _ in 0..connections {
        sockets.connect(server)?;
        sockets.add(loop {
            match listener.accept() {
                Err(error) if error.kind() == ErrorKind::WouldBlock => std::thread::yield_now(),
                accepted => break accepted?.0,
            }
        })?;
    }
    (0..connections).try_for_each(|client| sockets.send(2 * client, bytes))?;
    let mut answered = vec![0; connections];
    Ok(Box::new(move || {
        let mut round_trips = 0;
        sockets.turn(|index, len| {
            if index % 2 == 1 {
                return len;
            }
            answered[index / 2] = (answered[index / 2] + len) % bytes;
            let is_whole = usize::from(answered[index / 2] == 0);
            round_trips += is_whole;
            is_whole * bytes
        })?;
        Ok(round_trips)
    }))
}

/// In each step the next speakers send their lines together, and every byte has to reach every other member.
fn chat(server: SocketAddr, members: usize, speakers: usize, lines: usize, bytes: usize) -> io::Result<Step> {
    let mut sockets = Sockets::new(format!("{}\n", "x".repeat(bytes - 1)).repeat(lines).into())?;
    (0..members).try_for_each(|_| sockets.connect(server))?;
    let mut turns = (0..members).rev().cycle();
    let mut speak = move |speakers: usize| {
        turns.by_ref().take(speakers).try_for_each(|speaker| sockets.send(speaker, lines * bytes))?;
        let deliveries = speakers * lines * (members - 1);
        let mut due = deliveries * bytes;
        while due > 0 {
            sockets.turn(|_, len| {
                due = due.checked_sub(len).expect("more was delivered than was said");
                0
            })?;
        }
        Ok(deliveries)
    };
    // Members join in order, so once the last has been heard, all are in.
    speak(1)?;
    Ok(Box::new(move || speak(speakers)))
}

struct Sockets {
    poll: Poll,
    events: Events,
    /// Each with how many bytes it has yet to send.
    streams: Vec<(TcpStream, usize)>,
    /// What is sent is always the end of this.
    message: Vec<u8>,
    scratch: Vec<u8>,
}

impl Sockets {
    fn new(message: Vec<u8>) -> io::Result<Self> {
        let (events, scratch) = (Events::with_capacity(1024), vec![0; 256 << 10]);
        Ok(Self { poll: Poll::new()?, events, streams: Vec::new(), message, scratch })
    }

    fn connect(&mut self, server: SocketAddr) -> io::Result<()> {
        let stream = std::net::TcpStream::connect(server)?;
        stream.set_nonblocking(true)?;
        self.add(TcpStream::from_std(stream))
    }

    fn add(&mut self, mut stream: TcpStream) -> io::Result<()> {
        stream.set_nodelay(true)?;
        self.poll.registry().register(
            &mut stream,
            Token(self.streams.len()),
            Interest::READABLE | Interest::WRITABLE,
        )?;
        self.streams.push((stream, 0));
        Ok(())
    }

    fn send(&mut self, index: usize, len: usize) -> io::Result<()> {
        let (stream, unsent) = &mut self.streams[index];
        *unsent += len;
        while *unsent > 0 {
            match stream.write(&self.message[self.message.len() - *unsent..]) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                sent => *unsent -= sent?,
            }
        }
        Ok(())
    }

    /// Tells `received` of each read, and sends as many bytes as it returns.
    fn turn(&mut self, mut received: impl FnMut(usize, usize) -> usize) -> io::Result<()> {
        self.poll.poll(&mut self.events, Some(Duration::from_secs(10)))?;
        assert!(!self.events.is_empty(), "the server has stopped answering");
        for index in self.events.iter().map(|event| event.token().0).collect::<Vec<_>>() {
            let (mut answer, mut len) = (0, self.scratch.len());
            while len == self.scratch.len() {
                len = match self.streams[index].0.read(&mut self.scratch) {
                    Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                    read => read?,
                };
                assert!(len > 0, "the server closed a connection");
                answer += received(index, len);
            }
            self.send(index, answer)?;
        }
        Ok(())
    }
}

fn loopback(port: usize) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, u16::try_from(port).expect("a port")).into()
}

/// Nanoseconds on a CPU, over all threads of a process.
fn cpu_ns(pid: usize) -> io::Result<f64> {
    let of_task = |task: io::Result<std::fs::DirEntry>| {
        let schedule = std::fs::read_to_string(task?.path().join("schedstat"))?;
        schedule.split(' ').next().unwrap_or_default().parse::<f64>().map_err(io::Error::other)
    };
    std::fs::read_dir(format!("/proc/{pid}/task"))?.map(of_task).sum()
}
