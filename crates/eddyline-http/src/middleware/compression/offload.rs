//! Compressing on a stage: a body in one job, or a stream a slice at a time and only as fast as the client reads.

use std::future::poll_fn;
use std::io;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use eddyline::stage::{self, Closures};
use eddyline::task;
use futures_lite::FutureExt;
use futures_lite::future::poll_once;
use http::HeaderMap;
use http_body::Frame;

use super::encoder::{Effort, Encoder};
use crate::coding::Coding;
use crate::totals::MEMORY_BYTES;
use crate::{Body, BodySender, Error, Result, half_close};

/// How many bodies the process compresses at once, since each holds an encoder for as long as its client takes.
static MAX_BODIES: LazyLock<usize> = LazyLock::new(|| (*MEMORY_BYTES / 8 / ENCODER_BYTES).min(256));
/// About what brotli's encoder takes, which is the largest.
const ENCODER_BYTES: usize = 4 << 20;
/// The input of one job, which takes a few milliseconds.
const SLICE_BYTES: usize = 128 << 10;

static BODIES: AtomicUsize = AtomicUsize::new(0);
/// Each body has at most one job here, so it never fills up.
static STAGE: LazyLock<Closures> = LazyLock::new(|| stage::service("compression").closures());

/// The right to one of the [`MAX_BODIES`].
pub(super) struct Permit(());

impl Permit {
    pub(super) fn acquire() -> Option<Self> {
        let one_more = |count| (count < *MAX_BODIES).then_some(count + 1);
        BODIES.fetch_update(Ordering::Relaxed, Ordering::Relaxed, one_more).ok().map(|_| Self(()))
    }

    pub(super) async fn compress_whole(self, bytes: Bytes, coding: Coding) -> Result<Body> {
        let work = move || {
            let _permit = self;
            coding.compress(&bytes, Effort::QUICK)
        };
        Ok(STAGE.run(work).await??.into())
    }

    pub(super) fn compress_stream(self, source: Body, coding: Coding) -> Body {
        let (sender, body) = Body::channel(None);
        sender.set_exempt(true);
        task::spawn_background(async move {
            let _permit = self;
            let abandoned = async {
                sender.disconnected().await;
                Ok(None)
            };
            match abandoned.or(pump(source, coding, &sender)).await {
                Ok(None) => sender.finish(),
                Ok(Some(trailers)) => sender.finish_with(trailers),
                Err(error) => sender.fail(error),
            }
        });
        body
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        BODIES.fetch_sub(1, Ordering::Relaxed);
    }
}

/// Returns the source's trailers.
async fn pump(mut source: Body, coding: Coding, sender: &BodySender) -> Result<Option<HeaderMap>> {
    let (mut encoder, mut needs_flush) = (Encoder::new(coding, None, Effort::QUICK)?, false);
    let trailers = loop {
        let frame = match poll_once(source.frame()).await {
            Some(frame) => frame?,
            // Flushing whenever the source waits lets a slow stream reach the client as it comes.
            None if needs_flush => {
                (encoder, needs_flush) = (step(encoder, Encoder::flush, sender).await?, false);
                continue;
            }
            None => await_frame(&mut source, sender).await?,
        };
        let mut bytes = match frame.map(|frame| frame.into_data()) {
            Some(Ok(bytes)) => bytes,
            Some(Err(frame)) => break frame.into_trailers().ok(),
            None => break None,
        };
        while !bytes.is_empty() {
            let slice = bytes.split_to(bytes.len().min(SLICE_BYTES));
            (encoder, needs_flush) = (step(encoder, move |encoder| encoder.encode(&slice), sender).await?, true);
        }
    };
    let output = STAGE.run(|| encoder.finish(&[])).await??;
    sender.send(output).await.map_err(Error::internal)?;
    Ok(trailers)
}

/// Waits for the source. Meanwhile the compressed body is exempt only if the source is, as a file is.
async fn await_frame(source: &mut Body, sender: &BodySender) -> Result<Option<Frame<Bytes>>> {
    let next = poll_fn(|context| {
        let (polled, is_exempt) = half_close::watch(|| source.poll_next(context));
        sender.set_exempt(polled.is_ready() || is_exempt);
        polled
    });
    next.await.transpose()
}

/// Runs `work` on the stage, and sends its output.
async fn step(
    mut encoder: Encoder,
    work: impl FnOnce(&mut Encoder) -> io::Result<Vec<u8>> + Send + 'static,
    sender: &BodySender,
) -> Result<Encoder> {
    let (output, encoder) = STAGE.run(move || (work(&mut encoder), encoder)).await?;
    sender.send(output?).await.map_err(Error::internal)?;
    Ok(encoder)
}
