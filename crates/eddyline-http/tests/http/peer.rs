//! A client of any version in simulated time, so that one test can hold them all to one rule.

use std::time::Duration;

use eddyline::Event;
use eddyline::testing::TestChannel;
use eddyline_http::http1::{BodyDecoder, HeadParser, Piece};
use eddyline_http::http2::hpack::{DecodeError, Decoder, Field};
use eddyline_http::{Headers, Http, Method, Version};
use eddyline_quic::raw::{Dir, ReadEnd, StreamId};

use crate::frames::{
    self, CONTINUATION, DATA, END_HEADERS, END_STREAM, Frame, HEADERS, MAX_PAYLOAD_BYTES, NO_ERROR, RESET,
};
use crate::qpack;
use crate::quic::{self, QuicClient};

/// Makes a test for each version of HTTP from each `fn name(version)`. After `over_tcp:`, HTTP/3 is left out.
macro_rules! on_each_version {
    (over_tcp: $($tests:tt)*) => {
        on_each_version!(@each [http1 HTTP_11 http2 HTTP_2] $($tests)*);
    };
    (@each $versions:tt $(fn $name:ident($version:ident) $body:block)*) => {$(
        mod $name {
            use super::*;

            fn run($version: eddyline_http::Version) $body

            on_each_version!(@tests $versions);
        }
    )*};
    (@tests [$($test:ident $version:ident)*]) => {$(
        #[test]
        fn $test() {
            run(eddyline_http::Version::$version);
        }
    )*};
    ($($tests:tt)*) => {
        on_each_version!(@each [http1 HTTP_11 http2 HTTP_2 http3 HTTP_3] $($tests)*);
    };
}
pub(crate) use on_each_version;

/// It sends one request after another.
pub(crate) struct Peer {
    link: Link,
    /// What is left of the declared length of the request's body.
    remaining: Option<usize>,
}

enum Link {
    Tcp(TcpPeer),
    /// With the stream of the latest request.
    Quic(QuicClient, Option<StreamId>),
}

struct TcpPeer {
    channel: TestChannel,
    is_http2: bool,
    requests: u32,
    method: Method,
    /// All that the server has sent.
    output: Vec<u8>,
    /// Where in `output` the answer to the latest request starts.
    start: usize,
}

/// What has come in answer to the latest request.
#[derive(Debug, Default)]
pub(crate) struct Answer {
    pub(crate) has_continue: bool,
    pub(crate) status: Option<u16>,
    pub(crate) headers: Headers<'static>,
    pub(crate) body: Vec<u8>,
    pub(crate) trailers: Option<Headers<'static>>,
    pub(crate) end: End,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum End {
    #[default]
    NotYet,
    Complete,
    /// The connection or the stream has ended before the response did.
    Broken,
}

impl Peer {
    pub(crate) fn new(version: Version, http: &Http) -> Self {
        let link = match version {
            Version::HTTP_3 => Link::Quic(QuicClient::new(http), None),
            _ => Link::Tcp(TcpPeer::new(version == Version::HTTP_2, http)),
        };
        Self { link, remaining: None }
    }

    pub(crate) fn get(&mut self, target: impl AsRef<[u8]>) -> Answer {
        self.ask(Method::GET, target, &[])
    }

    /// Sends a request that has no body.
    pub(crate) fn ask(&mut self, method: Method, target: impl AsRef<[u8]>, fields: &[(&str, &str)]) -> Answer {
        self.send_head(method, target.as_ref(), fields, true);
        self.answer()
    }

    /// Sends the head of a `POST` whose body has `len` bytes, or declares no length.
    pub(crate) fn post(&mut self, target: &str, len: Option<usize>, fields: &[(&str, &str)]) {
        let declared = len.map(|len| len.to_string());
        let is_http1 = matches!(&self.link, Link::Tcp(tcp) if !tcp.is_http2);
        let chunked = is_http1.then_some(("transfer-encoding", "chunked"));
        let framing = declared.as_deref().map(|len| ("content-length", len)).or(chunked);
        self.send_head(Method::POST, target.as_bytes(), &Vec::from_iter(fields.iter().copied().chain(framing)), false);
        self.remaining = len;
    }

    fn send_head(&mut self, method: Method, target: &[u8], fields: &[(&str, &str)], is_end: bool) {
        match &mut self.link {
            Link::Tcp(tcp) => tcp.send_head(method, target, fields, u8::from(is_end) * END_STREAM),
            Link::Quic(client, latest) => {
                let head = quic::frame(quic::HEADERS, &qpack::request_block(method.as_str(), target, fields));
                client.queue(*latest.insert(client.open(Dir::Bi)), &head, is_end);
                client.settle();
            }
        }
    }

    /// Sends more of the body. That ends it if it completes its declared length.
    pub(crate) fn send(&mut self, bytes: impl AsRef<[u8]>) {
        for piece in bytes.as_ref().chunks(MAX_PAYLOAD_BYTES) {
            self.remaining = self.remaining.map(|remaining| remaining - piece.len());
            match &self.link {
                Link::Tcp(tcp) => tcp.send(piece, self.remaining),
                Link::Quic(client, id) => {
                    client.queue(id.unwrap(), &quic::frame(quic::DATA, piece), self.remaining == Some(0))
                }
            }
        }
        if let Link::Quic(client, _) = &self.link {
            client.settle();
        }
    }

    /// Ends a body that declared no length.
    pub(crate) fn finish(&mut self, trailer: Option<(&str, &str)>) {
        match &self.link {
            Link::Tcp(tcp) => tcp.finish(trailer),
            Link::Quic(client, id) => {
                let trailers = trailer.map(|field| quic::frame(quic::HEADERS, &qpack::block([field])));
                client.finish(id.unwrap(), trailers.unwrap_or_default());
            }
        }
    }

    pub(crate) fn answer(&mut self) -> Answer {
        match &mut self.link {
            Link::Tcp(tcp) => tcp.answer(),
            Link::Quic(client, id) => {
                client.settle();
                http3_answer(client, id.unwrap())
            }
        }
    }

    pub(crate) fn advance(&self, duration: Duration) {
        match &self.link {
            Link::Tcp(tcp) => tcp.channel.advance(duration),
            Link::Quic(client, _) => client.advance(duration),
        }
    }

    /// Reads only this many more bytes.
    pub(crate) fn set_window(&self, bytes: Option<u64>) {
        match &self.link {
            Link::Tcp(tcp) => tcp.channel.set_window(bytes),
            Link::Quic(client, _) => client.set_window(bytes.map(|bytes| bytes as usize)),
        }
    }

    /// Hangs up in good order. Over TCP it can still receive.
    pub(crate) fn end_input(&self) {
        match &self.link {
            Link::Tcp(tcp) => tcp.channel.end_input(),
            Link::Quic(client, _) => client.close(),
        }
    }

    pub(crate) fn reset(&self) {
        match &self.link {
            Link::Tcp(tcp) => tcp.channel.reset(),
            Link::Quic(client, _) => {
                client.streams.close(quic::REQUEST_CANCELLED, "");
                client.settle();
            }
        }
    }

    pub(crate) fn shut_server_down(&self) {
        match &self.link {
            Link::Tcp(tcp) => tcp.channel.control().fire_event(Event::Shutdown),
            Link::Quic(client, _) => client.server.shutdown(),
        }
    }

    /// Whether the server has ended its side of the connection in good order.
    pub(crate) fn output_has_ended(&self) -> bool {
        match &self.link {
            Link::Tcp(tcp) => tcp.channel.output_has_ended(),
            Link::Quic(client, _) => client.closed_with() == Some(quic::NO_ERROR.into()),
        }
    }

    /// Whether the server has forgotten the connection.
    pub(crate) fn is_closed(&self) -> bool {
        match &self.link {
            Link::Tcp(tcp) => tcp.channel.control().is_closed(),
            Link::Quic(client, _) => client.server.connections() == 0,
        }
    }

    pub(crate) fn on_loop<T>(&self, action: impl FnOnce() -> T) -> T {
        match &self.link {
            Link::Tcp(tcp) => tcp.channel.on_loop(action),
            Link::Quic(client, _) => client.on_loop(action),
        }
    }
}

impl TcpPeer {
    fn new(is_http2: bool, http: &Http) -> Self {
        let channel = if is_http2 { frames::open_to(http) } else { TestChannel::new(http.pipeline()) };
        if is_http2 {
            channel.receive(frames::wide_windows());
        }
        Self { channel, is_http2, requests: 0, method: Method::GET, output: Vec::new(), start: 0 }
    }

    fn send_head(&mut self, method: Method, target: &[u8], fields: &[(&str, &str)], flags: u8) {
        self.output.extend(self.channel.take_output());
        (self.requests, self.start) = (self.requests + 1, self.output.len());
        self.channel.receive(if self.is_http2 {
            frames::block_frames(self.stream(), flags, &frames::request_block(method.as_str(), target, fields))
        } else {
            let lines: String = fields.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
            [format!("{method} ").as_bytes(), target, format!(" HTTP/1.1\r\nhost: x\r\n{lines}\r\n").as_bytes()]
                .concat()
        });
        self.method = method;
    }

    fn send(&self, piece: &[u8], remaining: Option<usize>) {
        self.channel.receive(match remaining {
            left if self.is_http2 => frames::frame(DATA, u8::from(left == Some(0)) * END_STREAM, self.stream(), piece),
            Some(_) => piece.to_vec(),
            None => [format!("{:x}\r\n", piece.len()).as_bytes(), piece, b"\r\n"].concat(),
        });
    }

    fn finish(&self, trailer: Option<(&str, &str)>) {
        self.channel.receive(match trailer {
            Some(field) if self.is_http2 => frames::block_frames(self.stream(), END_STREAM, &frames::block([field])),
            None if self.is_http2 => frames::frame(DATA, END_STREAM, self.stream(), &[]),
            Some((name, value)) => format!("0\r\n{name}: {value}\r\n\r\n").into(),
            None => b"0\r\n\r\n".to_vec(),
        });
    }

    fn answer(&mut self) -> Answer {
        self.output.extend(self.channel.take_output());
        let mut answer = if self.is_http2 { self.http2_answer() } else { self.http1_answer() };
        if answer.end == End::NotYet && !self.channel.control().is_open() {
            answer.end = End::Broken;
        }
        answer
    }

    fn stream(&self) -> u32 {
        2 * self.requests - 1
    }

    fn http1_answer(&self) -> Answer {
        let (mut answer, mut rest) = (Answer::default(), &self.output[self.start..]);
        while let Some(head) = HeadParser::new(1 << 20).response(rest, &self.method).unwrap() {
            rest = &rest[head.len..];
            if head.status == 100 {
                answer.has_continue = true;
                continue;
            }
            (answer.status, answer.headers) = (Some(head.status.as_u16()), head.headers.into_owned());
            let mut decoder = BodyDecoder::new(head.framing);
            while answer.end == End::NotYet {
                match decoder.decode(&mut rest).unwrap() {
                    Piece::Data(data) => answer.body.extend(data),
                    Piece::Incomplete => return answer,
                    Piece::End(trailers) => (answer.trailers, answer.end) = (trailers, End::Complete),
                }
            }
            assert!(rest.is_empty(), "bytes follow the response");
        }
        answer
    }

    fn http2_answer(&self) -> Answer {
        let (mut answer, mut decoder, mut block) = (Answer::default(), Decoder::new(), Vec::new());
        for Frame { kind, flags, stream, payload } in frames::parse(&self.output) {
            let mut fields = None;
            if matches!(kind, HEADERS | CONTINUATION) {
                block.extend(&payload);
                fields = (flags & END_HEADERS != 0).then(|| decode(&mut decoder, &std::mem::take(&mut block)));
            }
            match (kind, fields) {
                _ if stream != self.stream() => continue,
                (_, Some((Some(100), _))) => answer.has_continue = true,
                (_, Some((None, trailers))) => answer.trailers = Some(trailers),
                (_, Some(head)) => (answer.status, answer.headers) = head,
                (DATA, _) => answer.body.extend(payload),
                (RESET, _) if answer.end != End::Complete || frames::number(&payload) != NO_ERROR => {
                    answer.end = End::Broken
                }
                _ => {}
            }
            if matches!(kind, DATA | HEADERS) && flags & END_STREAM != 0 {
                answer.end = End::Complete;
            }
        }
        answer
    }
}

/// What has come in answer to the request on one stream.
pub(crate) fn http3_answer(client: &QuicClient, id: StreamId) -> Answer {
    client.traffic(id, |traffic| {
        let mut answer = Answer::default();
        for (kind, payload) in quic::parse(&traffic.received) {
            if kind == quic::DATA {
                answer.body.extend(payload);
                continue;
            }
            match gather(|visit| eddyline_http::http3::qpack::decode(payload, visit)) {
                (Some(100), _) => answer.has_continue = true,
                (None, trailers) => answer.trailers = Some(trailers),
                head => (answer.status, answer.headers) = head,
            }
        }
        answer.end = match traffic.end {
            Some(ReadEnd::Finished) => End::Complete,
            None if client.streams.ending().is_none() => End::NotYet,
            _ => End::Broken,
        };
        answer
    })
}

/// The status of a block, and its other fields.
pub(crate) fn decode(decoder: &mut Decoder, block: &[u8]) -> (Option<u16>, Headers<'static>) {
    gather(|visit| decoder.decode(block, visit))
}

fn gather(
    decode: impl FnOnce(&mut dyn FnMut(Field<'_>)) -> Result<(), DecodeError>,
) -> (Option<u16>, Headers<'static>) {
    let (mut status, mut headers) = (None, Headers::new());
    let decoded = decode(&mut |field| match str::from_utf8(field.name()).unwrap() {
        ":status" => status = str::from_utf8(field.value()).unwrap().parse().ok(),
        name => headers.append(name, field.value()).unwrap(),
    });
    decoded.map(|()| (status, headers)).unwrap()
}

impl Answer {
    /// The status and the text of a complete response.
    #[track_caller]
    pub(crate) fn text(&self) -> String {
        assert_eq!(self.end, End::Complete, "{self:?}");
        format!("{} {}", self.status.unwrap(), String::from_utf8_lossy(&self.body).trim_end())
    }
}
