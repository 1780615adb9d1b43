//! A server and one QUIC connection to it on a simulated network, and HTTP/3 frames that are written and read by hand.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use eddyline::driver::simulated::{Faults, Network};
use eddyline::net::ServerHandle;
use eddyline::testing::simulated_loop;
use eddyline::{Bytes, EventLoop, Server, time};
use eddyline_http::Http;
use eddyline_quic::QuicError;
use eddyline_quic::raw::{self, Dir, Multiplexer, Paused, ReadEnd, StreamEvent, StreamId, Streams};

use crate::keys::LOCALHOST;

pub(crate) const DATA: u8 = 0;
pub(crate) const HEADERS: u8 = 1;
pub(crate) const SETTINGS: u8 = 4;
/// The type of a control stream, and empty settings.
pub(crate) const GREETING: &[u8] = &[0, SETTINGS, 0];
pub(crate) const NO_ERROR: u32 = 0x100;
pub(crate) const REQUEST_CANCELLED: u32 = 0x10c;

/// Longer than QUIC delays an acknowledgement.
const QUIET: Duration = Duration::from_millis(30);

/// Each call runs the loop until nothing more moves.
pub(crate) struct QuicClient {
    event_loop: EventLoop,
    pub(crate) server: ServerHandle,
    pub(crate) streams: Streams,
    shared: Rc<RefCell<Shared>>,
}

#[derive(Default)]
struct Shared {
    streams: BTreeMap<StreamId, Traffic>,
    /// How much more the client reads, if there is a limit.
    window: Option<usize>,
    moved_bytes: usize,
}

/// What has happened on one stream.
#[derive(Default)]
pub(crate) struct Traffic {
    unsent: Bytes,
    must_finish: bool,
    paused: Option<Paused>,
    pub(crate) received: Vec<u8>,
    /// `Finished` or `Reset`, once the server's side has ended.
    pub(crate) end: Option<ReadEnd>,
    pub(crate) stopped_with: Option<u64>,
}

impl QuicClient {
    /// Connects, and sends its settings.
    pub(crate) fn new(http: &Http) -> Self {
        let client = Self::silent(http, Server::bind("127.0.0.1:443").unwrap());
        client.send(client.open(Dir::Uni), GREETING);
        client
    }

    /// Connects, and sends nothing.
    pub(crate) fn silent(http: &Http, server: Server) -> Self {
        let (event_loop, shared) = (simulated_loop(&Network::new(0, Faults::none())), Rc::<RefCell<Shared>>::default());
        let (protocol, pump) = (http.http3(&LOCALHOST.acceptor()).unwrap(), Pump(shared.clone()));
        let connect = async move {
            let server = server.listen_udp(protocol).await.unwrap();
            let (tls, address) = (LOCALHOST.connector().alpn(["h3"]), server.address().as_ip().unwrap());
            let limits = eddyline_quic::Limits { idle_timeout: Duration::from_secs(3600), ..Default::default() };
            (raw::connect(&tls, address, "localhost", limits, |_| pump).await.unwrap(), server)
        };
        let (streams, server) = event_loop.block_on(connect).unwrap();
        Self { event_loop, server, streams, shared }
    }

    /// `None` while the server allows no more.
    pub(crate) fn try_open(&self, direction: Dir) -> Option<StreamId> {
        self.streams.open(direction).inspect(|&id| _ = self.shared.borrow_mut().streams.insert(id, Traffic::default()))
    }

    pub(crate) fn open(&self, direction: Dir) -> StreamId {
        self.try_open(direction).expect("the server allows another stream")
    }

    /// Queues `bytes`, and perhaps the stream's end, without running the loop.
    pub(crate) fn queue(&self, id: StreamId, bytes: &[u8], is_last: bool) {
        let mut shared = self.shared.borrow_mut();
        let traffic = shared.streams.get_mut(&id).unwrap();
        traffic.unsent = [&traffic.unsent, bytes].concat().into();
        traffic.must_finish |= is_last;
    }

    pub(crate) fn send(&self, id: StreamId, bytes: impl AsRef<[u8]>) {
        self.queue(id, bytes.as_ref(), false);
        self.settle();
    }

    /// Sends the last `bytes` of a stream.
    pub(crate) fn finish(&self, id: StreamId, bytes: impl AsRef<[u8]>) {
        self.queue(id, bytes.as_ref(), true);
        self.settle();
    }

    /// Abandons both directions of a request.
    pub(crate) fn cancel(&self, id: StreamId) {
        self.streams.stop(id, REQUEST_CANCELLED);
        self.streams.reset(id, REQUEST_CANCELLED);
        self.shared.borrow_mut().streams.remove(&id);
    }

    pub(crate) fn close(&self) {
        self.streams.close(NO_ERROR, "");
        self.settle();
    }

    /// The code with which the server has closed the connection.
    pub(crate) fn closed_with(&self) -> Option<u64> {
        self.streams.ending().map(|ending| match ending {
            QuicError::ClosedByPeer { code, .. } => code,
            other => panic!("{other}"),
        })
    }

    pub(crate) fn traffic<T>(&self, id: StreamId, look: impl FnOnce(&Traffic) -> T) -> T {
        look(&self.shared.borrow().streams[&id])
    }

    /// Reads only this many more bytes of responses. QUIC takes up to 128 KiB beyond them.
    pub(crate) fn set_window(&self, bytes: Option<usize>) {
        self.shared.borrow_mut().window = bytes;
        self.settle();
    }

    /// Leaves one response unread, as a browser does with a paused video.
    pub(crate) fn pause(&self, id: StreamId) {
        self.shared.borrow_mut().streams.get_mut(&id).unwrap().paused = Some(self.streams.pause());
    }

    pub(crate) fn advance(&self, duration: Duration) {
        self.event_loop.block_on(async move { time::sleep(duration).await }).unwrap();
    }

    pub(crate) fn on_loop<T>(&self, action: impl FnOnce() -> T) -> T {
        self.event_loop.enter(action)
    }

    pub(crate) fn settle(&self) {
        self.streams.control().wake();
        loop {
            self.advance(QUIET);
            if std::mem::take(&mut self.shared.borrow_mut().moved_bytes) == 0 {
                return;
            }
        }
    }
}

/// Moves the bytes of every stream.
struct Pump(Rc<RefCell<Shared>>);

impl Multiplexer for Pump {
    const NO_ERROR: u32 = NO_ERROR;
    const MAX_ONE_WAY_STREAMS: u32 = 3;

    fn advance(&mut self, quic: &Streams) -> Option<Instant> {
        let Shared { streams, window, moved_bytes } = &mut *self.0.borrow_mut();
        while let Some(event) = quic.next_event() {
            match event {
                StreamEvent::Opened(id) => drop(streams.insert(id, Traffic::default())),
                StreamEvent::Stopped(id, code) => streams.entry(id).or_default().stopped_with = Some(code),
                _ => {}
            }
        }
        for (&id, traffic) in streams {
            let before = (traffic.unsent.len(), traffic.received.len());
            if !traffic.unsent.is_empty() {
                _ = quic.write(id, &mut traffic.unsent);
            }
            if traffic.unsent.is_empty() && std::mem::take(&mut traffic.must_finish) {
                quic.finish(id);
            }
            let is_response = id.dir() == Dir::Bi;
            if traffic.end.is_none() && (is_response || id.initiator().is_server()) {
                let room = if traffic.paused.is_some() { Some(0) } else { window.filter(|_| is_response) };
                let end = quic.read(id, &mut traffic.received, room.unwrap_or(usize::MAX));
                traffic.end = matches!(end, ReadEnd::Finished | ReadEnd::Reset(_)).then_some(end);
            }
            let read = traffic.received.len() - before.1;
            *window = window.map(|window| window - if is_response { read } else { 0 });
            *moved_bytes += before.0 - traffic.unsent.len() + read;
        }
        None
    }

    fn is_busy(&self, _: &Streams) -> bool {
        false
    }
}

pub(crate) fn frame(kind: u8, payload: &[u8]) -> Vec<u8> {
    [&[kind][..], &(payload.len() as u32 | 2 << 30).to_be_bytes(), payload].concat()
}

pub(crate) fn take_number(bytes: &mut &[u8]) -> Option<u64> {
    let number = bytes.split_off(..1 << (bytes.first()? >> 6))?;
    Some(number[1..].iter().fold(u64::from(number[0] & 0x3f), |high, &low| high << 8 | u64::from(low)))
}

/// The type and the payload of each frame. The last is cut short if `bytes` are, but only if it is DATA.
pub(crate) fn parse(mut bytes: &[u8]) -> Vec<(u8, &[u8])> {
    let next = || {
        let (kind, len) = (take_number(&mut bytes)? as u8, take_number(&mut bytes)? as usize);
        Some((kind, bytes.split_off(..if kind == DATA { len.min(bytes.len()) } else { len })?))
    };
    std::iter::from_fn(next).collect()
}
