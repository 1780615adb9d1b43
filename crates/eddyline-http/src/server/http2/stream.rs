//! One HTTP/2 request. It is answered on the spot if it can be, and otherwise gets a task.

use std::cell::{Cell, RefCell};
use std::future::{pending, poll_fn};
use std::mem;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use bytes::Bytes;
use eddyline::channel::{Control, OverBudget};
use eddyline::{task, time};
use futures_lite::FutureExt;
use h2::server::SendResponse;
use h2::{Reason, RecvStream, SendStream};
use http::{Method, StatusCode};
use http_body::Body as _;

use super::quota::{GatherQuota, Share};
use super::{message, stream_window};
use crate::body::{EndHandle, deduct, too_short};
use crate::server::Http;
use crate::server::limits::{BodyDeadline, MAX_DISCARDED_BYTES};
use crate::server::reply::contain;
use crate::service::Outcome;
use crate::{Body, BodySender, ConnectionInfo, Error, IntoReply, Reply, Response, Result};

/// A body up to this long is given to h2 at once; a longer one in slices, as the peer's window allows.
const SLICE_BYTES: usize = 64 << 10;
/// How long a request that was cancelled still counts. Work that it gave to a stage may outlive its handler, and
/// opening and resetting streams must not be a way to start such work without bound.
const CANCELLED_HOLD: Duration = Duration::from_secs(1);
/// How much longer a long upload that nobody reads is discarded before its stream is reset. Some clients, such as
/// curl 7, take a reset that comes with the response for an error and never show the refusal.
const UNWANTED_BODY_LINGER: Duration = Duration::from_secs(1);

/// What the streams of one connection share.
pub(super) struct Streams {
    pub(super) http: Http,
    info: Arc<ConnectionInfo>,
    channel: Control,
    quota: GatherQuota,
    /// The event streams to end when the connection drains; `None` once it does.
    endless: RefCell<Option<Vec<EndHandle>>>,
    /// How many have a task that is at work.
    pub(super) running: Cell<u32>,
    /// How many were cancelled within the last [`CANCELLED_HOLD`].
    cancelled: Cell<u32>,
    /// When a request last began or ended, or the peer last made room for a response.
    pub(super) last_progress: Cell<Instant>,
}

/// The stream was reset, by either side.
struct Cancelled;

impl From<h2::Error> for Cancelled {
    fn from(_: h2::Error) -> Self {
        Self
    }
}

/// A request body that is still arriving.
struct Incoming {
    stream: RecvStream,
    sender: Rc<BodySender>,
    declares_len: bool,
}

/// A response body that has yet to be sent.
struct Outgoing {
    stream: SendStream<Bytes>,
    /// What is left of the length that the head declared.
    owed: Option<u64>,
}

struct Responder {
    respond: SendResponse<Bytes>,
    is_head: bool,
    /// The body that the client will send once it is asked to.
    awaits_continue: Option<Rc<BodySender>>,
}

impl Streams {
    pub(super) fn new(http: Http, info: Arc<ConnectionInfo>, channel: &Control) -> Self {
        Self {
            quota: GatherQuota::new(http.0.limits.max_gathered_bytes),
            http,
            info,
            channel: channel.clone(),
            endless: RefCell::new(Some(Vec::new())),
            running: Cell::new(0),
            cancelled: Cell::new(0),
            last_progress: Cell::new(channel.recent_time()),
        }
    }

    pub(super) fn drain(&self) {
        self.endless.take().into_iter().flatten().for_each(EndHandle::end);
    }

    pub(super) fn begin(self: &Rc<Self>, request: http::Request<RecvStream>, mut respond: SendResponse<Bytes>) {
        self.note_progress();
        // h2 enforces the limit on open streams. Twice that leaves room for ordinary cancelling.
        if self.running.get() + self.cancelled.get() >= self.http.0.limits.max_streams.saturating_mul(2) {
            return respond.send_reset(Reason::REFUSED_STREAM);
        }
        let (head, mut stream) = request.into_parts();
        let mut responder = Responder { respond, is_head: head.method == Method::HEAD, awaits_continue: None };
        if head.method == Method::CONNECT {
            return responder.send_whole(&mut Error::from(StatusCode::NOT_IMPLEMENTED).into());
        }
        let Some(mut request) = message::request(&head, self.http.0.limits.max_body_bytes, &self.info) else {
            return responder.respond.send_reset(Reason::PROTOCOL_ERROR);
        };
        // If a poll here is not enough, the task polls again with a waker of its own.
        let context = &mut Context::from_waker(Waker::noop());
        let first = take_arrived(&mut stream, context);
        let incoming = if stream.is_end_stream() {
            first.into_iter().for_each(|whole| request.set_body(whole.into()));
            None
        } else {
            let len = request.headers.content_length();
            let (sender, body) = Body::counted_channel(len, self.channel.input_budget());
            let sender = Rc::new(sender);
            if let Some(Err(error)) = first.map(|first| sender.try_push(&first)) {
                discard_for_a_while(stream);
                return responder.send_whole(&mut error.into());
            }
            request.set_body(body);
            responder.awaits_continue = request.headers.lists("expect", "100-continue").then(|| sender.clone());
            Some(Incoming { stream, sender, declares_len: len.is_some() })
        };

        let mut reply = contain(|| self.http.0.service.call(request)).unwrap_or_else(|failure| failure.into_reply());
        if incoming.is_none()
            && reply.poll_settled(context).is_ready()
            && let Outcome::Now(response) = &mut reply.0
            && !response.has_upgrade()
            && response.body.as_bytes().is_some_and(|body| body.len() <= SLICE_BYTES)
        {
            return responder.send_whole(response);
        }
        self.running.set(self.running.get() + 1);
        // Most other requests finish at their first poll, so that is done here, while their memory is in the CPU cache.
        let mut serve = Box::pin(Running(self.clone()).serve(incoming, responder, reply));
        if serve.as_mut().poll(context).is_pending() {
            task::spawn_background(serve);
        }
    }

    fn end_at_drain(&self, end_handle: EndHandle) {
        let Some(endless) = &mut *self.endless.borrow_mut() else { return end_handle.end() };
        endless.retain(|other| !other.is_body_gone());
        endless.push(end_handle);
    }

    fn note_progress(&self) {
        self.last_progress.set(self.channel.recent_time());
    }

    /// Passes the request's body to its reader, and opens the window only as that keeps up.
    async fn receive(&self, incoming: Incoming, share: &Share<'_>, is_streaming: &Cell<bool>) -> Result<()> {
        let Incoming { mut stream, sender, declares_len } = incoming;
        let mut deadline = BodyDeadline::new(self.http.0.limits.body_timeout);
        let reset = |_| Error::bad_request("the body was cut short");
        let (mut discarded_bytes, mut in_h2) = (0, self.channel.input_budget().reserve());
        let received = async {
            loop {
                let has_room = poll_fn(|context| {
                    let mut readiness = sender.poll_ready(context);
                    if sender.large_gathered_bytes().is_some_and(|bytes| share.poll_room(bytes, context).is_pending()) {
                        readiness = Poll::Pending;
                    }
                    if readiness.is_pending() {
                        deadline.renew();
                        // While this stream waits, h2 goes on buffering for it, up to its window.
                        in_h2.resize(stream_window(&self.http.0.limits) as usize)?;
                    }
                    readiness.map(Ok::<_, OverBudget>)
                });
                let Ok(readiness) = has_room.await else {
                    discard_for_a_while(stream);
                    return Err(Error::over_budget());
                };
                in_h2.force_resize(stream.flow_control().used_capacity().min(in_h2.bytes()));
                let is_unwanted = readiness.is_err();
                if is_unwanted {
                    share.release();
                }
                if discarded_bytes > MAX_DISCARDED_BYTES {
                    discard_for_a_while(stream);
                    return Ok(None);
                }
                let arrival = async { Some(stream.data().await) }.or(async {
                    time::sleep_until(deadline.at).await;
                    None
                });
                match arrival.await {
                    Some(Some(data)) => {
                        let data = data.map_err(reset)?;
                        deadline.note_bytes(data.len());
                        discarded_bytes += if is_unwanted { data.len() as u64 } else { 0 };
                        if let Err(error) = sender.try_push(&data) {
                            discard_for_a_while(stream);
                            return Err(error);
                        }
                        stream.flow_control().release_capacity(data.len()).map_err(reset)?;
                    }
                    Some(None) => return stream.trailers().await.map_err(reset),
                    None if is_streaming.get() => deadline.renew(),
                    // A stream of messages, such as gRPC's, may be quiet for as long as its handler cares to wait.
                    None if !(declares_len || is_unwanted || sender.is_gathered()) => deadline.renew(),
                    None => return Err(deadline.error()),
                }
            }
        };
        let received = received.await;
        let outcome = received.as_ref().map(|_| ()).map_err(Error::without_cause);
        sender.end(received);
        outcome
    }

    async fn send_body(&self, mut body: Body, Outgoing { mut stream, mut owed }: Outgoing) -> Result<(), Cancelled> {
        let error = loop {
            let next = poll_fn(|context| match stream.poll_reset(context) {
                Poll::Ready(_) => Poll::Ready(Err(Cancelled)),
                Poll::Pending => body.poll_contained(context).map(Ok),
            });
            match next.await?.map(|frame| frame.map(http_body::Frame::into_data)) {
                Some(Ok(Ok(data))) => {
                    if let Some(Err(error)) = owed.as_mut().map(|owed| deduct(owed, data.len() as u64)) {
                        break error;
                    }
                    let is_last = body.is_end_stream() && owed.is_none_or(|owed| owed == 0);
                    self.send_data(data, is_last, &mut stream).await?;
                    if is_last {
                        return Ok(());
                    }
                }
                Some(Err(error)) => break error,
                _ if owed.is_some_and(|owed| owed > 0) => break too_short(),
                Some(Ok(Err(frame))) => {
                    let mut trailers = frame.into_trailers().unwrap_or_default();
                    message::strip(&mut trailers);
                    return Ok(stream.send_trailers(trailers)?);
                }
                None => return Ok(stream.send_data(Bytes::new(), true)?),
            }
        };
        tracing::warn!(channel = %self.channel.id(), %error, "a response was cut short");
        stream.send_reset(Reason::INTERNAL_ERROR);
        Ok(())
    }

    /// Asks for window a slice at a time and only with bytes in hand, so that no stream keeps it from the others.
    async fn send_data(&self, mut data: Bytes, is_last: bool, stream: &mut SendStream<Bytes>) -> Result<(), Cancelled> {
        if data.is_empty() {
            task::yield_now().await;
            return if is_last { Ok(stream.send_data(data, true)?) } else { Ok(()) };
        }
        let timeout = self.channel.limits().stall_timeout;
        while !data.is_empty() {
            stream.reserve_capacity(data.len().min(SLICE_BYTES));
            while stream.capacity() == 0 {
                match time::timeout(timeout, poll_fn(|context| stream.poll_capacity(context))).await {
                    Ok(capacity) => drop(capacity.ok_or(Cancelled)??),
                    Err(_) if time::now() < time::later(self.last_progress.get(), timeout) => {}
                    Err(_) => return Err(Cancelled),
                }
            }
            self.note_progress();
            let slice = data.split_to(data.len().min(stream.capacity()));
            stream.send_data(slice, is_last && data.is_empty())?;
        }
        Ok(())
    }
}

fn discard_for_a_while(mut stream: RecvStream) {
    task::spawn_background(time::timeout(UNWANTED_BODY_LINGER, async move {
        while let Some(Ok(data)) = stream.data().await
            && stream.flow_control().release_capacity(data.len()).is_ok()
        {}
    }));
}

/// The first piece of a request's body, if it came with the head, as a small body does.
fn take_arrived(stream: &mut RecvStream, context: &mut Context<'_>) -> Option<Bytes> {
    let Poll::Ready(Some(Ok(data))) = (!stream.is_end_stream()).then(|| stream.poll_data(context))? else {
        return None;
    };
    // This fails only for a stream that has been reset, which its task finds out.
    drop(stream.flow_control().release_capacity(data.len()));
    Some(data)
}

/// Counts a stream as running for as long as its task works on it.
struct Running(Rc<Streams>);

impl Running {
    async fn serve(self, incoming: Option<Incoming>, responder: Responder, reply: Reply) {
        let streams = self.0.clone();
        let outcome = self.exchange(incoming, responder, reply).await;
        drop(self);
        if outcome.is_err() && streams.channel.is_open() {
            streams.cancelled.update(|cancelled| cancelled + 1);
            time::sleep(CANCELLED_HOLD).await;
            streams.cancelled.update(|cancelled| cancelled - 1);
        }
    }

    async fn exchange(
        &self,
        incoming: Option<Incoming>,
        mut responder: Responder,
        mut reply: Reply,
    ) -> Result<(), Cancelled> {
        let (streams, is_streaming) = (&self.0, Cell::new(false));
        let (is_receiving, share) = (Cell::new(incoming.is_some()), streams.quota.share());
        // This keeps a gathered body in the input budget until the response starts.
        let sender = incoming.as_ref().map(|incoming| incoming.sender.clone());
        let mut receive = pin!(async {
            let Some(incoming) = incoming else { return Ok(()) };
            let received = streams.receive(incoming, &share, &is_streaming).await;
            is_receiving.set(false);
            received
        });

        poll_fn(|context| {
            if is_receiving.get()
                && let Poll::Ready(Err(error)) = receive.as_mut().poll(context)
            {
                reply = error.into_reply();
            }
            responder.poll_reply(&mut reply, context)
        })
        .await?;
        drop(sender);
        // Once the response starts, a complete body leaves the quota, so that a slow download holds up no upload.
        if !is_receiving.get() {
            share.release();
        }
        let mut response = match reply.0 {
            Outcome::Now(response) if !response.has_upgrade() => response,
            _ => Error::bad_request("an upgrade needs HTTP/1.1").into(),
        };
        if let Some(outgoing) = responder.send_head(&mut response)? {
            is_streaming.set(true);
            response.body.end_handle().into_iter().for_each(|end_handle| streams.end_at_drain(end_handle));
            let keep_receiving = async {
                if is_receiving.get() {
                    drop(receive.as_mut().await);
                    share.release();
                }
                pending().await
            };
            streams.send_body(response.body, outgoing).or(keep_receiving).await?;
            is_streaming.set(false);
        }
        // Whoever still reads the body gets the rest. If nobody does and it is long, h2 tells the client to stop.
        if is_receiving.get() {
            drop(receive.await);
        }
        Ok(())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.running.update(|running| running - 1);
        self.0.note_progress();
        if self.0.channel.peer_has_ended() {
            self.0.channel.wake();
        }
    }
}

impl Responder {
    fn poll_reply(&mut self, reply: &mut Reply, context: &mut Context<'_>) -> Poll<Result<(), Cancelled>> {
        if self.respond.poll_reset(context).is_ready() {
            return Poll::Ready(Err(Cancelled));
        }
        let settled = reply.poll_settled(context);
        let is_due = |body: &mut Rc<BodySender>| {
            let has_reader = !matches!(body.poll_ready(context), Poll::Ready(Err(_)));
            has_reader && (body.is_wanted() || settled.is_ready())
        };
        if self.awaits_continue.take_if(is_due).is_some() {
            let mut interim = http::Response::new(());
            *interim.status_mut() = StatusCode::CONTINUE;
            self.respond.send_informational(interim)?;
        }
        settled.map(Ok)
    }

    /// Returns the way to send the body, if one has to follow.
    fn send_head(&mut self, response: &mut Response) -> Result<Option<Outgoing>, Cancelled> {
        let (head, length) = message::response(response, self.is_head).unwrap_or_else(|error| {
            *response = error.into();
            message::response(response, self.is_head).expect("an error has few fields")
        });
        let is_end = !length.is_sent || (response.body.is_end_stream() && length.declared.is_none_or(|len| len == 0));
        let stream = self.respond.send_response(head, is_end)?;
        Ok((!is_end).then_some(Outgoing { stream, owed: length.declared }))
    }

    /// For a body that is in memory. It fails only if the stream has been reset, when there is nobody to tell.
    fn send_whole(&mut self, response: &mut Response) {
        if let Ok(Some(Outgoing { mut stream, .. })) = self.send_head(response) {
            drop(stream.send_data(mem::take(&mut response.body).take_bytes(), true));
        }
    }
}
