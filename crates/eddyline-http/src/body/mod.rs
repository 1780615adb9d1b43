//! Message bodies: bytes in memory, a range of a file, or a stream.

mod channel;
mod writer;

use std::borrow::Cow;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::{fmt, mem};

use bytes::{Buf, Bytes};
use eddyline::channel::Budget;
use eddyline::fs::RegionReader;
use eddyline::pipeline::FileRegion;
use http::StatusCode;
use http_body::{Body as _, Frame, SizeHint};

pub(crate) use self::channel::EndHandle;
use self::channel::Receiver;
pub use self::channel::{BodySender, Disconnected};
pub(crate) use self::writer::{BodySink, BodyWriter, Written};
use crate::error::BoxError;
use crate::{Error, Result, half_close};

/// The body of a request or a response.
///
/// It converts from strings, bytes and a [`FileRegion`]. [`Body::channel`] and [`Body::stream`] make one that is
/// produced while it is sent. It is also an [`http_body::Body`], which is the way to its trailers.
#[derive(Default)]
pub struct Body(pub(crate) Source);

pub(crate) enum Source {
    Plain(Cow<'static, [u8]>),
    Shared(Bytes),
    File(Box<RegionReader>),
    Channel(Receiver),
    Stream(Pin<Box<dyn http_body::Body<Data = Bytes, Error = Error> + Send>>),
}

pub(crate) type NextFrame = Poll<Option<Result<Frame<Bytes>>>>;

impl Body {
    /// A body with no bytes.
    pub fn empty() -> Self {
        Self::default()
    }

    /// A body that is fed by the sender, from any thread. Give its `len` if that is known.
    pub fn channel(len: Option<u64>) -> (BodySender, Self) {
        let (sender, receiver) = channel::new(len);
        (sender, Self(Source::Channel(receiver)))
    }

    /// Wraps any [`http_body::Body`]. It is polled only as fast as the peer reads.
    pub fn stream(body: impl http_body::Body<Error: Into<BoxError>> + Send + 'static) -> Self {
        Self(Source::Stream(Box::pin(Foreign(Box::pin(body)))))
    }

    /// The bytes, if they are all in memory.
    #[inline]
    pub fn as_bytes(&self) -> Option<&[u8]> {
        match &self.0 {
            Source::Plain(bytes) => Some(bytes),
            Source::Shared(bytes) => Some(bytes),
            _ => None,
        }
    }

    /// How many bytes are left, if that is known.
    #[inline]
    pub fn exact_len(&self) -> Option<u64> {
        self.as_bytes().map_or_else(|| self.size_hint().exact(), |bytes| Some(bytes.len() as u64))
    }

    /// The next piece of the body, or `None` at its end. Trailers are skipped.
    ///
    /// # Errors
    /// If the body is malformed, stalls or is cut short.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>> {
        Ok(self.frame().await?.and_then(|frame| frame.into_data().ok()))
    }

    /// The next piece of the body or its trailers, or `None` at its end.
    ///
    /// # Errors
    /// As for [`chunk`](Self::chunk).
    pub async fn frame(&mut self) -> Result<Option<Frame<Bytes>>> {
        poll_fn(|context| self.poll_next(context)).await.transpose()
    }

    /// Waits for the whole body.
    ///
    /// # Errors
    /// As for [`chunk`](Self::chunk), and with status 413 if it is longer than `max_bytes`.
    pub async fn collect(mut self, max_bytes: usize) -> Result<Bytes> {
        check_len(self.size_hint().lower(), max_bytes)?;
        if let Source::Channel(receiver) = &self.0 {
            return poll_fn(|context| receiver.poll_whole(max_bytes, context)).await;
        }
        let mut whole = Vec::new();
        while let Some(chunk) = self.chunk().await? {
            check_len((whole.len() + chunk.len()) as u64, max_bytes)?;
            if whole.is_empty() && self.is_end_stream() {
                return Ok(chunk);
            }
            whole.extend_from_slice(&chunk);
        }
        Ok(whole.into())
    }

    pub(crate) fn poll_next(&mut self, context: &mut Context<'_>) -> NextFrame {
        let bytes = match &mut self.0 {
            Source::Plain(_) | Source::Shared(_) => self.take_bytes(),
            Source::File(file) => {
                let Poll::Ready(read) = file.poll_read(context, usize::MAX) else {
                    half_close::exempt();
                    return Poll::Pending;
                };
                read?
            }
            Source::Channel(receiver) => return receiver.poll_next(context),
            Source::Stream(stream) => return stream.as_mut().poll_frame(context),
        };
        Poll::Ready((!bytes.is_empty()).then(|| Ok(Frame::data(bytes))))
    }

    /// A [`channel`](Self::channel) for a body that arrives on a socket. Its unread bytes count against `budget`.
    pub(crate) fn received(len: Option<u64>, budget: Option<&Budget>) -> (BodySender, Self) {
        let (sender, receiver) = channel::received(len, budget.map(Budget::reserve));
        (sender, Self(Source::Channel(receiver)))
    }

    /// A body that is whole after any push and may never end, so that a server that is stopping should end it.
    pub(crate) fn endless() -> (BodySender, Self) {
        let (sender, body) = Self::channel(None);
        body.make_endless();
        (sender, body)
    }

    /// Makes a [`channel`](Self::channel) [endless](Self::endless).
    pub(crate) fn make_endless(&self) {
        if let Source::Channel(receiver) = &self.0 {
            receiver.make_endless();
        }
    }

    /// The way to end this body early, if it is [endless](Self::endless).
    pub(crate) fn end_handle(&self) -> Option<EndHandle> {
        if let Source::Channel(receiver) = &self.0 { receiver.end_handle() } else { None }
    }

    /// Takes the bytes of a body that is in memory.
    pub(crate) fn take_bytes(&mut self) -> Bytes {
        match &mut self.0 {
            Source::Plain(Cow::Borrowed(bytes)) => Bytes::from_static(mem::take(bytes)),
            Source::Plain(Cow::Owned(bytes)) => mem::take(bytes).into(),
            Source::Shared(bytes) => mem::take(bytes),
            _ => Bytes::new(),
        }
    }
}

#[inline]
pub(crate) fn check_len(len: u64, max_bytes: usize) -> Result<()> {
    if len <= max_bytes as u64 {
        return Ok(());
    }
    Err(Error::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the body exceeds the {max_bytes}-byte limit")))
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> NextFrame {
        self.get_mut().poll_next(context)
    }

    fn is_end_stream(&self) -> bool {
        match &self.0 {
            Source::Channel(receiver) => receiver.is_finished(),
            Source::Stream(stream) => stream.is_end_stream(),
            _ => self.exact_len() == Some(0),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.0 {
            Source::Plain(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Source::Shared(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Source::File(file) => SizeHint::with_exact(file.remaining()),
            Source::Channel(receiver) => receiver.remaining().map(SizeHint::with_exact).unwrap_or_default(),
            Source::Stream(stream) => stream.size_hint(),
        }
    }
}

/// Another crate's body, with its data and errors converted.
struct Foreign<B>(Pin<Box<B>>);

impl<B: http_body::Body<Error: Into<BoxError>>> http_body::Body for Foreign<B> {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> NextFrame {
        let frame = self.0.as_mut().poll_frame(context);
        frame
            .map_ok(|frame| frame.map_data(|mut data| data.copy_to_bytes(data.remaining())))
            .map_err(|error| error.into().downcast().map_or_else(Error::internal, |ours| *ours))
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.size_hint()
    }
}

impl Default for Source {
    #[inline]
    fn default() -> Self {
        Self::Plain(Cow::Borrowed(&[]))
    }
}

impl From<&'static [u8]> for Body {
    #[inline]
    fn from(bytes: &'static [u8]) -> Self {
        Self(Source::Plain(bytes.into()))
    }
}

impl From<&'static str> for Body {
    #[inline]
    fn from(text: &'static str) -> Self {
        text.as_bytes().into()
    }
}

impl From<Vec<u8>> for Body {
    fn from(bytes: Vec<u8>) -> Self {
        Self(Source::Plain(bytes.into()))
    }
}

impl From<String> for Body {
    fn from(text: String) -> Self {
        text.into_bytes().into()
    }
}

impl From<Bytes> for Body {
    fn from(bytes: Bytes) -> Self {
        Self(Source::Shared(bytes))
    }
}

impl From<FileRegion> for Body {
    fn from(region: FileRegion) -> Self {
        RegionReader::new(region).into()
    }
}

impl From<RegionReader> for Body {
    fn from(reader: RegionReader) -> Self {
        Self(Source::File(Box::new(reader)))
    }
}

impl fmt::Debug for Body {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Body").field("len", &self.exact_len()).finish_non_exhaustive()
    }
}
