//! Real servers on loopback, and a blocking client.

#[path = "../../../eddyline-driver/tests/driver/uring_refusal.rs"]
mod uring_refusal;

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use eddyline::EventLoop;
use eddyline::driver::Backend;
use eddyline::event_loop::LoopOptions;
use eddyline::net::ServerHandle;
use eddyline_kv::resp::{Value, ValueParser, Writer};
use eddyline_kv::{Config, Server};

/// How long a test waits before it calls something a hang.
pub(crate) const PATIENCE: Duration = Duration::from_secs(120);

/// Runs `test` against a fresh server on each driver, with and without I/O threads.
pub(crate) fn everywhere(settings: &[&str], test: impl Fn(&Running)) {
    for backend in [Backend::Uring, Backend::Epoll] {
        let options = LoopOptions { backend: Some(backend), ..LoopOptions::default() };
        if backend == Backend::Uring && !uring_refusal::can_test_uring(|| EventLoop::with_options(&options)) {
            continue;
        }
        for threads in ["1", "3"] {
            println!("on {backend:?} with io-threads {threads}");
            test(&Running::with(&[settings, &["--io-threads", threads]].concat(), options.clone()));
        }
    }
}

pub(crate) struct Running(pub(crate) ServerHandle);

impl Running {
    pub(crate) fn new(settings: &[&str]) -> Self {
        Self::with(settings, LoopOptions::default())
    }

    fn with(settings: &[&str], options: LoopOptions) -> Self {
        let server = Server::new(Config::from_args(settings).unwrap());
        Self(server.bind("127.0.0.1:0").loop_options(options).start().unwrap())
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.0.address().as_ip().unwrap()
    }

    pub(crate) fn client(&self) -> Client {
        let socket = TcpStream::connect(self.address()).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_nodelay(true).unwrap();
        Client::new(socket)
    }

    /// A client whose `command` has blocked.
    pub(crate) fn blocked(&self, command: &str) -> Client {
        let (mut observer, mut client) = (self.client(), self.client());
        let before: usize = observer.info("blocked_clients").parse().unwrap();
        client.send(command);
        observer.await_info("blocked_clients", &(before + 1).to_string());
        client
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.shutdown();
    }
}

pub(crate) struct Client<S = TcpStream> {
    socket: S,
    unread: Vec<u8>,
}

impl Client {
    pub(crate) fn end_output(&self) {
        self.socket.shutdown(Shutdown::Write).unwrap();
    }

    /// Whether any output has arrived that has not been read.
    pub(crate) fn has_reply(&self) -> bool {
        self.socket.set_nonblocking(true).unwrap();
        let has_arrived = self.socket.peek(&mut [0]).is_ok();
        self.socket.set_nonblocking(false).unwrap();
        has_arrived || !self.unread.is_empty()
    }

    /// Closes over a reply that has not been read, which resets the connection.
    pub(crate) fn reset(self) {
        self.socket.peek(&mut [0]).unwrap();
    }
}

impl<S: Read + Write> Client<S> {
    pub(crate) fn new(socket: S) -> Self {
        Self { socket, unread: Vec::new() }
    }

    pub(crate) fn send_bytes(&mut self, bytes: impl AsRef<[u8]>) {
        self.socket.write_all(bytes.as_ref()).unwrap();
    }

    /// Sends inline commands, one a line.
    pub(crate) fn send(&mut self, lines: &str) {
        self.send_bytes(format!("{lines}\r\n"));
    }

    /// The next reply, or `closed`.
    pub(crate) fn read(&mut self) -> String {
        self.read_with(show).unwrap_or_else(|| "closed".to_owned())
    }

    /// The bytes of the string that a command replies with.
    pub(crate) fn call_for_bytes(&mut self, line: &str) -> Vec<u8> {
        self.send(line);
        self.read_with(|value| if let Value::Bulk(bytes) = value { bytes.to_vec() } else { panic!("{value:?}") })
            .unwrap()
    }

    fn read_with<T>(&mut self, convert: impl Fn(&Value<'_>) -> T) -> Option<T> {
        let (mut parser, mut buffer) = (ValueParser::default(), vec![0; 64 << 10]);
        loop {
            if let Some((value, len)) = parser.parse(&self.unread).unwrap() {
                let converted = convert(&value);
                self.unread.drain(..len);
                return Some(converted);
            }
            match self.socket.read(&mut buffer) {
                Ok(len @ 1..) => self.unread.extend(&buffer[..len]),
                Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => panic!("no reply came"),
                Err(error) if error.kind() == std::io::ErrorKind::Interrupted => {}
                Ok(0) | Err(_) => return None,
            }
        }
    }

    /// Sends inline commands as one pipeline, and gives as many replies, joined by `; `.
    pub(crate) fn call(&mut self, lines: &str) -> String {
        self.send(lines);
        lines.lines().map(|_| self.read()).collect::<Vec<_>>().join("; ")
    }

    /// Each line is a command, `=>`, and its reply.
    #[track_caller]
    pub(crate) fn converse(&mut self, lines: &str) {
        for line in lines.lines() {
            let (command, expected) = line.trim().split_once(" => ").unwrap();
            assert_eq!(self.call(command), expected, "{command}");
        }
    }

    pub(crate) fn call_words(&mut self, words: &[&str]) -> String {
        self.send_bytes(encode(words));
        self.read()
    }

    pub(crate) fn info(&mut self, field: &str) -> String {
        let report = self.call("info all");
        let value = report.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        value.unwrap_or_else(|| panic!("INFO has no {field}")).to_owned()
    }

    pub(crate) fn await_info(&mut self, field: &str, expected: &str) {
        eventually(|| self.info(field) == expected);
    }
}

pub(crate) fn eventually(mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < PATIENCE, "it never happened");
        std::thread::sleep(Duration::from_millis(1));
    }
}

pub(crate) fn encode(words: &[&str]) -> Vec<u8> {
    let mut writer = Writer::default();
    writer.bulks(words);
    writer.take()
}

/// Strings are bare; other types keep their RESP marker.
pub(crate) fn show(value: &Value<'_>) -> String {
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    let all = |values: &[Value<'_>]| values.iter().map(show).collect::<Vec<_>>().join(" ");
    match value {
        Value::Null => "nil".to_owned(),
        Value::Simple(bytes) | Value::Bulk(bytes) | Value::Verbatim(bytes) => text(bytes),
        Value::Error(bytes) => format!("-{}", text(bytes)),
        Value::BigNumber(digits) => format!("({}", text(digits)),
        Value::Integer(number) => format!(":{number}"),
        Value::Double(number) => format!(",{number}"),
        Value::Boolean(value) => format!("#{value}"),
        Value::Array(values) => format!("[{}]", all(values)),
        Value::Set(values) => format!("~[{}]", all(values)),
        Value::Push(values) => format!(">[{}]", all(values)),
        Value::Map(pairs) => {
            let pairs: Vec<_> = pairs.iter().map(|(key, value)| format!("{}={}", show(key), show(value))).collect();
            format!("{{{}}}", pairs.join(" "))
        }
    }
}
