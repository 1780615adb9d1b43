//! A client of either version on a channel in memory, so that one test can hold both to one rule.

use std::ops::Deref;

use eddyline::testing::TestChannel;
use eddyline_http::http1::{BodyDecoder, HeadParser, Piece};
use eddyline_http::http2::hpack::Decoder;
use eddyline_http::{Headers, Http, Method, Version};

use crate::frames::{
    self, CONTINUATION, DATA, END_HEADERS, END_STREAM, Frame, HEADERS, MAX_PAYLOAD_BYTES, NO_ERROR, RESET,
};

/// Makes a test for each version of HTTP from each `fn name(version)`.
macro_rules! on_each_version {
    ($(fn $name:ident($version:ident) $body:block)*) => {$(
        mod $name {
            use super::*;

            fn run($version: eddyline_http::Version) $body

            #[test]
            fn http1() {
                run(eddyline_http::Version::HTTP_11);
            }

            #[test]
            fn http2() {
                run(eddyline_http::Version::HTTP_2);
            }
        }
    )*};
}
pub(crate) use on_each_version;

/// It sends one request after another, and derefs to the server's channel.
pub(crate) struct Peer {
    channel: TestChannel,
    is_http2: bool,
    requests: u32,
    method: Method,
    /// What is left of the declared length of the request's body.
    remaining: Option<usize>,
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
        let is_http2 = version == Version::HTTP_2;
        let channel = if is_http2 { frames::open_to(http) } else { TestChannel::new(http.pipeline()) };
        if is_http2 {
            channel.receive(frames::wide_windows());
        }
        Self { channel, is_http2, requests: 0, method: Method::GET, remaining: None, output: Vec::new(), start: 0 }
    }

    pub(crate) fn get(&mut self, target: impl AsRef<[u8]>) -> Answer {
        self.ask(Method::GET, target, &[])
    }

    /// Sends a request that has no body.
    pub(crate) fn ask(&mut self, method: Method, target: impl AsRef<[u8]>, fields: &[(&str, &str)]) -> Answer {
        self.send_head(method, target.as_ref(), fields, END_STREAM);
        self.answer()
    }

    /// Sends the head of a `POST` whose body has `len` bytes, or declares no length.
    pub(crate) fn post(&mut self, target: &str, len: Option<usize>, fields: &[(&str, &str)]) {
        let declared = len.map(|len| len.to_string());
        let chunked = (!self.is_http2).then_some(("transfer-encoding", "chunked"));
        let framing = declared.as_deref().map(|len| ("content-length", len)).or(chunked);
        self.send_head(Method::POST, target.as_bytes(), &Vec::from_iter(fields.iter().copied().chain(framing)), 0);
        self.remaining = len;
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

    /// Sends more of the body. That ends it if it completes its declared length.
    pub(crate) fn send(&mut self, bytes: impl AsRef<[u8]>) {
        for piece in bytes.as_ref().chunks(MAX_PAYLOAD_BYTES) {
            self.remaining = self.remaining.map(|remaining| remaining - piece.len());
            self.channel.receive(match self.remaining {
                left if self.is_http2 => {
                    frames::frame(DATA, u8::from(left == Some(0)) * END_STREAM, self.stream(), piece)
                }
                Some(_) => piece.to_vec(),
                None => [format!("{:x}\r\n", piece.len()).as_bytes(), piece, b"\r\n"].concat(),
            });
        }
    }

    /// Ends a body that declared no length.
    pub(crate) fn finish(&mut self, trailer: Option<(&str, &str)>) {
        self.channel.receive(match trailer {
            Some(field) if self.is_http2 => frames::block_frames(self.stream(), END_STREAM, &frames::block([field])),
            None if self.is_http2 => frames::frame(DATA, END_STREAM, self.stream(), &[]),
            Some((name, value)) => format!("0\r\n{name}: {value}\r\n\r\n").into(),
            None => b"0\r\n\r\n".to_vec(),
        });
    }

    pub(crate) fn answer(&mut self) -> Answer {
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

/// The status of a block, and its other fields.
pub(crate) fn decode(decoder: &mut Decoder, block: &[u8]) -> (Option<u16>, Headers<'static>) {
    let (mut status, mut headers) = (None, Headers::new());
    let decoded = decoder.decode(block, |field| match str::from_utf8(field.name()).unwrap() {
        ":status" => status = str::from_utf8(field.value()).unwrap().parse().ok(),
        name => headers.append(name, field.value()).unwrap(),
    });
    decoded.map(|()| (status, headers)).unwrap()
}

impl Deref for Peer {
    type Target = TestChannel;

    fn deref(&self) -> &TestChannel {
        &self.channel
    }
}

impl Answer {
    /// The status and the text of a complete response.
    #[track_caller]
    pub(crate) fn text(&self) -> String {
        assert_eq!(self.end, End::Complete, "{self:?}");
        format!("{} {}", self.status.unwrap(), String::from_utf8_lossy(&self.body).trim_end())
    }
}
