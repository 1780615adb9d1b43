//! Forms with files (`multipart/form-data`), read a part at a time as they arrive.
//!
//! ```
//! use eddyline_http::multipart::Multipart;
//! use eddyline_http::{Body, Method, Request, Result, Router};
//!
//! async fn upload(request: Request<'static>, body: Body) -> Result<String> {
//!     let (mut form, mut report) = (Multipart::new(&request, body)?.max_bytes(1 << 30), String::new());
//!     while let Some(mut part) = form.next_part().await? {
//!         let mut len = 0;
//!         while let Some(chunk) = part.chunk().await? {
//!             len += chunk.len();
//!         }
//!         report += &format!("{} has {len} bytes\n", part.name());
//!     }
//!     Ok(report)
//! }
//!
//! let router = Router::new().on_streaming(Method::POST, "/upload", upload);
//! ```

use std::convert::Infallible;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::Poll;
use std::{fmt, mem};

use bytes::Bytes;
use eddyline::sync::lock;
use eddyline::task::yield_now;
use futures_lite::future::poll_once;
use futures_lite::stream;
use http::StatusCode;

use crate::body::check_len;
use crate::{Body, Error, Request, Result};

/// The parser gets the body in pieces of this size, and other connections get a turn in between.
const PIECE_BYTES: usize = 16 << 10;
/// The most that the parser is given before it must have found a part's head, or more of its content.
const MAX_HEAD_BYTES: usize = 64 << 10;

/// A form that is being read.
pub struct Multipart {
    parser: multer::Multipart<'static>,
    /// The part that was handed out last. What is left of it is skipped on the way to the next.
    current: Option<multer::Field<'static>>,
    input: Input,
}

/// One field or file of a form.
pub struct Part<'m> {
    field: &'m mut multer::Field<'static>,
    input: &'m mut Input,
}

/// Feeds the parser only when it cannot go on. Left to itself, it would buffer all that has arrived.
struct Input {
    body: Body,
    /// Taken from the body, and not yet given to the parser.
    waiting: Bytes,
    offered: Offered,
    taken_bytes: u64,
    max_bytes: usize,
    max_gathered_bytes: usize,
}

/// What the parser's stream yields when it is next polled.
#[derive(Clone)]
struct Offered(Arc<Mutex<Poll<Option<Bytes>>>>);

impl Request<'_> {
    /// Reads a form whose whole body has arrived, as in an async handler. A streaming one calls [`Multipart::new`].
    ///
    /// # Errors
    /// As for [`Multipart::new`].
    pub fn multipart(&self) -> Result<Multipart> {
        Multipart::new(self, self.bytes().into())
    }
}

impl Multipart {
    /// Starts on the `body` of `request`. The form may be as long as any body that the server gathers in memory.
    ///
    /// # Errors
    /// 415 if the body has another type, and 400 if its type names no boundary.
    pub fn new(request: &Request<'_>, body: Body) -> Result<Self> {
        request.expect_type("multipart/form-data", None)?;
        let boundary = multer::parse_boundary(request.header("content-type").unwrap_or_default()).map_err(malformed)?;
        let offered = Offered(Arc::new(Mutex::new(Poll::Pending)));
        let source = offered.clone();
        let pieces = stream::poll_fn(move |_| {
            mem::replace(&mut *source.lock(), Poll::Pending).map(|piece| piece.map(Ok::<_, Infallible>))
        });
        let max_bytes = request.max_body_bytes;
        let input =
            Input { body, waiting: Bytes::new(), offered, taken_bytes: 0, max_bytes, max_gathered_bytes: max_bytes };
        Ok(Self { parser: multer::Multipart::new(pieces, boundary), current: None, input })
    }

    /// Changes how long the whole form may be. Read parts that may be large with [`Part::chunk`].
    #[must_use]
    pub fn max_bytes(mut self, max_bytes: usize) -> Self {
        self.input.max_bytes = max_bytes;
        self
    }

    /// The next part, or `None` at the form's end.
    ///
    /// # Errors
    /// 400 if the form is malformed or cut short, and 413 if it is too long.
    pub async fn next_part(&mut self) -> Result<Option<Part<'_>>> {
        if let Some(mut unread) = self.current.take() {
            while self.input.feed(unread.chunk()).await?.is_some() {}
        }
        self.current = self.input.feed(self.parser.next_field()).await?;
        Ok(self.current.as_mut().map(|field| Part { field, input: &mut self.input }))
    }
}

impl Part<'_> {
    /// The name of the form's field.
    pub fn name(&self) -> &str {
        self.field.name().unwrap_or_default()
    }

    /// The name of the uploaded file, without any folder. It is `None` for a field that is not a file, and for a name
    /// that is empty, `.` or `..`. The client chose it, so it may equal the name of a file that you already have.
    pub fn file_name(&self) -> Option<&str> {
        self.field.file_name()?.rsplit(['/', '\\']).next().filter(|name| !matches!(*name, "" | "." | ".."))
    }

    /// The type that the client claims for the content.
    pub fn content_type(&self) -> Option<&str> {
        self.field.content_type().map(AsRef::as_ref)
    }

    /// The next piece of the content, or `None` at its end.
    ///
    /// # Errors
    /// As for [`Multipart::next_part`].
    pub async fn chunk(&mut self) -> Result<Option<Bytes>> {
        self.input.feed(self.field.chunk()).await
    }

    /// The rest of the content.
    ///
    /// # Errors
    /// As for [`Multipart::next_part`], and 413 if it is longer than any body that the server gathers in memory.
    pub async fn bytes(&mut self) -> Result<Bytes> {
        let mut whole = Vec::new();
        while let Some(chunk) = self.chunk().await? {
            check_len((whole.len() + chunk.len()) as u64, self.input.max_gathered_bytes)?;
            whole.extend_from_slice(&chunk);
        }
        Ok(whole.into())
    }

    /// The rest of the content, as text.
    ///
    /// # Errors
    /// As for [`bytes`](Self::bytes), and 400 if it is not UTF-8.
    pub async fn text(&mut self) -> Result<String> {
        String::from_utf8(self.bytes().await?.into())
            .map_err(|_| Error::bad_request(format!("the field `{}` is not UTF-8", self.name())))
    }
}

impl Input {
    /// Gives the parser one piece after another until `step` is ready.
    async fn feed<T>(&mut self, step: impl Future<Output = multer::Result<T>>) -> Result<T> {
        let (mut step, mut fed_bytes, mut has_ended) = (pin!(step), 0, false);
        loop {
            if let Some(outcome) = poll_once(&mut step).await {
                return outcome.map_err(malformed);
            } else if has_ended {
                return Err(malformed(multer::Error::IncompleteStream));
            } else if fed_bytes > MAX_HEAD_BYTES {
                let message = format!("the head of a part exceeds the {MAX_HEAD_BYTES}-byte limit");
                return Err(Error::new(StatusCode::PAYLOAD_TOO_LARGE, message));
            }
            let piece = self.next_piece().await?;
            (fed_bytes, has_ended) = (fed_bytes + piece.as_ref().map_or(0, Bytes::len), piece.is_none());
            *self.offered.lock() = Poll::Ready(piece);
        }
    }

    async fn next_piece(&mut self) -> Result<Option<Bytes>> {
        if self.waiting.is_empty() {
            let Some(chunk) = self.body.chunk().await? else { return Ok(None) };
            self.taken_bytes += chunk.len() as u64;
            check_len(self.taken_bytes + self.body.exact_len().unwrap_or(0), self.max_bytes)?;
            self.waiting = chunk;
        } else {
            yield_now().await;
        }
        Ok(Some(self.waiting.split_to(self.waiting.len().min(PIECE_BYTES))))
    }
}

impl Offered {
    fn lock(&self) -> MutexGuard<'_, Poll<Option<Bytes>>> {
        lock(&self.0)
    }
}

fn malformed(error: multer::Error) -> Error {
    Error::bad_request(format!("the form is invalid: {error}"))
}

impl fmt::Debug for Multipart {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Multipart").finish_non_exhaustive()
    }
}

impl fmt::Debug for Part<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Part").field("name", &self.name()).finish_non_exhaustive()
    }
}
