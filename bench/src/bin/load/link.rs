//! A connection to the server, plain or over TLS. It is set up with blocking calls, and then driven by the ring.

use std::io::{BufRead, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::Duration;

use quinn::rustls::{ClientConfig, ClientConnection, Stream};
use yardstick::Output;

/// After this much silence, a reply of unknown length is taken to be complete.
const END_OF_REPLY: Duration = Duration::from_millis(150);

pub struct Dialer {
    port: u16,
    tls: Option<Arc<ClientConfig>>,
    hello: Option<Vec<u8>>,
}

impl Dialer {
    pub fn new(port: u16, has_tls: bool, hello: Option<Vec<u8>>) -> Self {
        Self { port, tls: has_tls.then(|| yardstick::tls::client_config("http/1.1").into()), hello }
    }

    pub fn connect(&self) -> Link {
        let mut socket = TcpStream::connect(("127.0.0.1", self.port)).unwrap();
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(5))).unwrap();
        let tls = self.tls.clone().map(|config| {
            let mut session = ClientConnection::new(config, "localhost".try_into().unwrap()).unwrap();
            session.set_buffer_limit(None);
            session.complete_io(&mut socket).expect("the TLS handshake failed");
            Box::new(session)
        });
        let mut link = Link { socket, tls };
        if let Some(hello) = &self.hello {
            link.upgrade(hello);
        }
        link
    }
}

pub struct Link {
    socket: TcpStream,
    tls: Option<Box<ClientConnection>>,
}

trait Duplex: Read + Write {}
impl<T: Read + Write> Duplex for T {}

impl Link {
    pub fn fd(&self) -> i32 {
        self.socket.as_raw_fd()
    }

    /// Makes one request, and waits for its reply.
    pub fn call(mut self, request: &[u8], reply_bytes: Option<usize>) -> Vec<u8> {
        let mut reply = vec![0; reply_bytes.unwrap_or(1)];
        self.blocking().write_all(request).unwrap();
        self.blocking().read_exact(&mut reply).expect("no reply");
        if reply_bytes.is_none() {
            self.socket.set_read_timeout(Some(END_OF_REPLY)).unwrap();
            _ = self.blocking().read_to_end(&mut reply);
        }
        reply
    }

    pub fn send(&mut self, bytes: &[u8], output: &mut Output) {
        let fd = self.fd();
        let Some(session) = &mut self.tls else { return output.write(fd, bytes) };
        session.writer().write_all(bytes).unwrap();
        let mut records = Vec::new();
        while session.wants_write() {
            session.write_tls(&mut records).unwrap();
        }
        output.write(fd, &records);
    }

    /// Takes bytes from the socket, and gives `on_data` what they carry.
    pub fn receive(&mut self, mut bytes: &[u8], mut on_data: impl FnMut(&[u8])) {
        let Some(session) = &mut self.tls else { return on_data(bytes) };
        while !bytes.is_empty() {
            session.read_tls(&mut bytes).unwrap();
            session.process_new_packets().unwrap();
            let mut reader = session.reader();
            loop {
                let len = match reader.fill_buf() {
                    Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                    Ok([]) | Err(_) => panic!("the server closed a connection"),
                    Ok(data) => {
                        on_data(data);
                        data.len()
                    }
                };
                reader.consume(len);
            }
        }
    }

    fn upgrade(&mut self, hello: &[u8]) {
        let (mut stream, mut head, mut piece) = (self.blocking(), Vec::new(), [0; 1024]);
        stream.write_all(hello).unwrap();
        while !head.ends_with(b"\r\n\r\n") {
            let len = stream.read(&mut piece).unwrap();
            assert!(len > 0, "the server closed a connection");
            head.extend(&piece[..len]);
        }
        assert!(head.starts_with(b"HTTP/1.1 101"), "the server refused the upgrade");
    }

    fn blocking(&mut self) -> Box<dyn Duplex + '_> {
        match &mut self.tls {
            Some(session) => Box::new(Stream::new(&mut **session, &mut self.socket)),
            None => Box::new(&self.socket),
        }
    }
}
