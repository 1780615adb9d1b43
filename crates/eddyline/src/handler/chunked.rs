//! Writing a body that is too large to hold, a chunk at a time.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{self, Poll};

use bytes::Bytes;
use futures_lite::{StreamExt, stream};

use crate::channel::Held;
use crate::pipeline::{Context, FileRegion, Link, OwnedLink, Payload, Sink, Size};
use crate::{Error, Handler, fs};

/// What a body counts for in the backlog, its size being unknown; so a peer cannot make many of them queue up.
const BODY_SIZE: Size = Size { memory: 4 << 10, file: 0 };
/// How many chunks one flush pulls, so that a source of tiny ones cannot keep the loop.
const MAX_CHUNKS_PER_FLUSH: usize = 1024;

/// Lets the application write a [`Chunks`], and pulls from it only while the peer keeps up.
///
/// It fits a stream, or frames, where each chunk is one frame. Later writes wait their turn, and so does a close. If a
/// source fails the channel is reset, so that the peer cannot take the body for whole.
///
/// ```
/// use eddyline::Pipeline;
/// use eddyline::handler::{ChunkedWrites, Chunks};
///
/// let count = Pipeline::new().then(ChunkedWrites::new()).handle(|input, channel| {
///     input.take_all();
///     channel.write(Chunks::each((0..1_000_000_000).map(|number| format!("{number}\n"))));
///     channel.write("done\n");
/// });
/// ```
#[derive(Debug, Default)]
pub struct ChunkedWrites {
    queue: VecDeque<Chunks<'static>>,
    held: Option<Held>,
}

/// The link above [`ChunkedWrites`]: it reads what `L` reads, and writes [`Chunks`].
#[derive(Debug)]
pub struct Chunked<L>(Infallible, PhantomData<L>);

/// One write above [`ChunkedWrites`]: a source of chunks, or anything that converts into a [`Payload`].
pub struct Chunks<'a>(Source<'a>);

crate::opaque_debug!(Chunks<'_>);

enum Source<'a> {
    One(Payload<'a>),
    Many(Pin<Box<dyn stream::Stream<Item = Result<Bytes, Error>>>>),
}

impl Chunks<'static> {
    /// The chunks of a `futures` stream.
    pub fn stream<B: Into<Bytes>, E: Into<Error>>(chunks: impl stream::Stream<Item = Result<B, E>> + 'static) -> Self {
        Self(Source::Many(Box::pin(chunks.map(|chunk| chunk.map(Into::into).map_err(Into::into)))))
    }

    /// The chunks of an iterator, which must not block.
    pub fn each(chunks: impl IntoIterator<Item: Into<Bytes> + 'static, IntoIter: 'static>) -> Self {
        Self::stream(stream::iter(chunks).map(Ok::<_, Error>))
    }

    /// A file region in chunks of 64 KiB, for a link of frames. On a plain stream, write the region itself: that
    /// needs no copy. Neither waits for the disk on the loop.
    pub fn file(region: FileRegion) -> Self {
        let mut reader = fs::RegionReader::new(region);
        Self::stream(stream::poll_fn(move |context| match reader.remaining() {
            0 => Poll::Ready(None),
            _ => reader.poll_read(context, fs::SLICE_BYTES).map(Some),
        }))
    }
}

impl Chunks<'_> {
    fn size(&self) -> Size {
        match &self.0 {
            Source::One(payload) => payload.size(),
            Source::Many(_) => BODY_SIZE,
        }
    }

    /// It counts for its place in the queue as well, so that empty frames cannot pile up without bound.
    fn queued_size(&self) -> Size {
        let mut size = self.size();
        size += Size::memory(size_of::<Self>());
        size
    }
}

impl<'a, T: Into<Payload<'a>>> From<T> for Chunks<'a> {
    #[inline]
    fn from(payload: T) -> Self {
        Self(Source::One(payload.into()))
    }
}

impl<L: Link> Link for Chunked<L> {
    type Read<'a> = L::Read<'a>;
    type Write<'a> = Chunks<'a>;

    fn size(message: &Chunks<'_>) -> Size {
        message.size()
    }
}

impl<L: OwnedLink> OwnedLink for Chunked<L> {
    type Owned = L::Owned;

    fn own(message: L::Read<'_>) -> L::Owned {
        L::own(message)
    }
}

impl ChunkedWrites {
    /// The handler for one channel.
    pub fn new() -> Self {
        Self::default()
    }

    fn pop(&mut self) -> Option<Source<'static>> {
        let chunks = self.queue.pop_front()?;
        self.held.as_mut()?.remove(chunks.queued_size());
        Some(chunks.0)
    }
}

impl<L: for<'a> Link<Write<'a> = Payload<'a>>> Handler<L> for ChunkedWrites {
    type Above = Chunked<L>;

    #[inline]
    fn read(&mut self, message: L::Read<'_>, context: &mut Context<'_, L, Self>) {
        context.fire(self, message);
    }

    #[inline]
    fn write(&mut self, chunks: Chunks<'_>, below: &mut dyn Sink<L>) {
        let chunks = Chunks(match chunks.0 {
            Source::One(payload) if self.queue.is_empty() => return below.write(payload),
            Source::One(payload) => Source::One(payload.into_owned()),
            Source::Many(chunks) => Source::Many(chunks),
        });
        self.held.get_or_insert_with(|| below.control().hold()).add(chunks.queued_size());
        self.queue.push_back(chunks);
    }

    fn has_room(&self, below: &dyn Sink<L>) -> bool {
        self.queue.is_empty() && below.has_room()
    }

    fn flush(&mut self, context: &mut Context<'_, L, Self>) {
        let control = context.control();
        for _ in 0..MAX_CHUNKS_PER_FLUSH {
            match self.queue.front_mut() {
                None => return self.queue.shrink_to_fit(),
                Some(_) if !context.below.has_room() => return,
                Some(Chunks(Source::Many(chunks))) => {
                    match chunks.poll_next(&mut task::Context::from_waker(control.waker())) {
                        Poll::Pending => return,
                        Poll::Ready(Some(Ok(chunk))) => context.below.write(chunk.into()),
                        Poll::Ready(Some(Err(error))) => {
                            while self.pop().is_some() {}
                            return control.abort(error);
                        }
                        Poll::Ready(None) => drop(self.pop()),
                    }
                }
                Some(Chunks(Source::One(_))) => {
                    if let Some(Source::One(payload)) = self.pop() {
                        context.below.write(payload);
                    }
                }
            }
        }
        control.wake();
    }

    fn close(&mut self, _: &mut Context<'_, L, Self>) -> Poll<()> {
        if self.queue.is_empty() { Poll::Ready(()) } else { Poll::Pending }
    }
}
