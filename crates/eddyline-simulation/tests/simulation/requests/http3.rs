//! As much of an HTTP/3 client as the jobs need.

use std::future::pending;
use std::rc::Rc;
use std::time::{Duration, Instant};

use eddyline::{Bytes, Error};
use eddyline_http::http3::qpack;
use eddyline_http::{Headers, StatusCode};
use eddyline_quic::Limits;
use eddyline_quic::raw::{self, Dir, Multiplexer, ReadEnd, StreamId, Streams};
use event_listener::Event;
use futures_lite::future::or;

use super::client::Answer;
use super::job::Job;
use crate::keys::LOCALHOST;
use crate::quic::{DATA, GREETING, HEADERS, NO_ERROR, REQUEST_CANCELLED, frame, parse};
use crate::run::{ADDRESS, dawdle, one_of};

/// After this, either side finds out that the other has closed, if the packet that said so was lost.
const IDLE_TIMEOUT: Duration = Duration::from_secs(8);

pub(super) struct Http3Client {
    streams: Streams,
    news: Rc<Event>,
}

/// Wakes every request when anything has happened on the connection.
struct Herald(Rc<Event>);

impl Multiplexer for Herald {
    const NO_ERROR: u32 = NO_ERROR;
    const MAX_ONE_WAY_STREAMS: u32 = 3;

    fn advance(&mut self, streams: &Streams) -> Option<Instant> {
        while streams.next_event().is_some() {
            self.0.notify(usize::MAX);
        }
        None
    }
}

impl Drop for Herald {
    fn drop(&mut self) {
        self.0.notify(usize::MAX);
    }
}

impl Http3Client {
    pub(super) async fn connect() -> Result<Self, Error> {
        let (tls, news) = (LOCALHOST.connector().alpn(["h3"]), Rc::new(Event::new()));
        let (limits, herald) = (Limits { idle_timeout: IDLE_TIMEOUT, ..Limits::default() }, Herald(news.clone()));
        let streams = raw::connect(&tls, ADDRESS.parse().unwrap(), "localhost", limits, |_| herald).await?;
        let client = Self { streams, news };
        client.write(client.streams.open(Dir::Uni).ok_or(Error::Closed)?, GREETING.to_vec()).await?;
        Ok(client)
    }

    pub(super) async fn fetch(&self, job: &Job) -> Result<Answer, Error> {
        let id = self.streams.open(Dir::Bi).ok_or(Error::Closed)?;
        let _cancel = CancelOnDrop(&self.streams, id);
        let upload = async {
            // The server may stop an upload and still answer.
            self.upload(id, job).await.or_else(|error| if job.cuts_upload { Err(error) } else { Ok(()) })?;
            pending().await
        };
        Ok(decode(&or(upload, self.read_to_end(id)).await?))
    }

    async fn upload(&self, id: StreamId, job: &Job) -> Result<(), Error> {
        let mut body = job.upload_body();
        self.write(id, frame(HEADERS, &head(job, body.exact_len()))).await?;
        while let Some(part) = body.frame().await.map_err(Error::other)? {
            let mut block = Vec::new();
            part.trailers_ref().inspect(|&trailers| qpack::encode(&trailers.into(), &mut block));
            self.write(id, part.data_ref().map_or_else(|| frame(HEADERS, &block), |data| frame(DATA, data))).await?;
        }
        self.streams.finish(id);
        Ok(())
    }

    async fn write(&self, id: StreamId, bytes: Vec<u8>) -> Result<(), Error> {
        let mut bytes = Bytes::from(bytes);
        loop {
            self.streams.write(id, &mut bytes).map_err(Error::other)?;
            if bytes.is_empty() {
                return Ok(());
            }
            self.wait().await?;
        }
    }

    async fn read_to_end(&self, id: StreamId) -> Result<Vec<u8>, Error> {
        let (mut bytes, piece_bytes) = (Vec::new(), one_of([20_000, usize::MAX]));
        loop {
            match self.streams.read(id, &mut bytes, piece_bytes) {
                ReadEnd::Finished => return Ok(bytes),
                ReadEnd::Reset(code) => return Err(Error::other(format!("the stream was reset with {code:#x}"))),
                ReadEnd::Limit => dawdle().await,
                ReadEnd::Blocked => self.wait().await?,
            }
        }
    }

    async fn wait(&self) -> Result<(), Error> {
        self.streams.ending().map_or(Ok(()), |ending| Err(Error::other(ending)))?;
        self.news.listen().await;
        Ok(())
    }
}

impl Drop for Http3Client {
    fn drop(&mut self) {
        self.streams.close(NO_ERROR, "");
    }
}

struct CancelOnDrop<'s>(&'s Streams, StreamId);

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        self.0.stop(self.1, REQUEST_CANCELLED);
        self.0.reset(self.1, REQUEST_CANCELLED);
    }
}

fn head(job: &Job, len: Option<u64>) -> Vec<u8> {
    let (mut fields, mut block) = (Headers::new(), Vec::new());
    len.inspect(|len| fields.append("content-length", len.to_string()).unwrap());
    if job.expects_continue {
        fields.append("expect", "100-continue").unwrap();
    }
    qpack::encode(&fields, &mut block);
    // These bytes name `:method`, `:scheme`, `:authority` and `:path` in the static table. They follow the block's prefix.
    let path = format!("/{}", job.number);
    let pseudo = [(&[0x5f, 0][..], job.method.as_str()), (&[0x5f, 7], "https"), (&[0x50], "x"), (&[0x51], &path)];
    block.splice(
        2..2,
        pseudo.iter().flat_map(|(name, value)| [name, &[value.len() as u8][..], value.as_bytes()].concat()),
    );
    block
}

fn decode(stream: &[u8]) -> Answer {
    let mut answer = Answer { status: StatusCode::CONTINUE, ..Answer::default() };
    for (kind, payload) in parse(stream) {
        if kind == DATA {
            answer.body.bytes.extend_from_slice(payload);
            continue;
        }
        let note = |field: qpack::Field<'_>| match field.name() {
            b":status" => answer.status = StatusCode::from_bytes(field.value()).unwrap(),
            b"job" => answer.job = str::from_utf8(field.value()).unwrap().parse().ok(),
            name => answer.body.has_trailers |= name == b"sum",
        };
        qpack::decode(payload, note).unwrap();
    }
    assert!(!answer.status.is_informational(), "a stream has ended without a response");
    answer
}
