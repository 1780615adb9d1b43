//! One request and its response, whatever the version of HTTP.
//!
//! The rules are here: when to send `100 Continue`, how long a body may take, what becomes of one that nobody wants,
//! when a client has left, and what shutdown ends. A version supplies heads and bytes, and a [`Responder`] that frames
//! what goes back.
//!
//! A request that has arrived whole and is answered at once never becomes an [`Exchange`], and needs no allocation.

mod begin;
mod claim;
mod quota;
mod report;
mod response;
mod tunnel;
mod upload;

use std::cell::OnceCell;
use std::mem;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use eddyline::Event;
use eddyline::channel::{Claim, Control, OutputBudget};
use http::StatusCode;

pub(super) use self::begin::{Arrival, RequestHead};
use self::quota::GatherQuota;
use self::report::Report;
pub use self::report::ResponseEnd;
pub(super) use self::report::{Observer, observer};
pub(super) use self::response::{Length, Responder};
pub(super) use self::upload::{Demand, Upload};
use super::content::{Content, Reserve};
use super::stats::{Counters, start_timing};
use super::{Http, Limits};
use crate::body::{BodyWriter, EndHandle, Source, Written};
use crate::service::{ResponseFuture, contain};
use crate::{Body, ConnectionInfo, Error, Headers, IntoReply, Request, Response, half_close, sideband};

/// What the exchanges of one connection share.
pub(super) struct Scope {
    http: Http,
    /// Made at the first request, by when the handlers below have learnt what they can.
    started: OnceCell<Started>,
    quota: OnceCell<Rc<GatherQuota>>,
    /// The server is stopping.
    pub(super) is_draining: bool,
    /// The client will send nothing more.
    pub(super) has_input_ended: bool,
}

struct Started {
    info: Arc<ConnectionInfo>,
    counters: Rc<Counters>,
}

pub(super) struct Exchange {
    upload: Option<Box<Upload>>,
    stage: Stage,
    is_head: bool,
    waits_for_disk: bool,
    tunnel: Option<Tunnel>,
    report: Option<Box<Report>>,
    /// When the request arrived, if it is being timed.
    began: Option<Instant>,
    /// While the response waits for the client.
    claim: Option<Box<Claim>>,
}

/// How far the response has got.
enum Stage {
    /// The service has not been called yet.
    Deferred(Box<Request<'static>>),
    Awaited(ResponseFuture),
    Sending(BodyWriter),
    Sent,
}

/// For a request that asks to run another protocol inside its own stream.
enum Tunnel {
    /// The stream's input, which is not the request's body.
    Requested(Box<Body>),
    Open(Control),
}

/// Where [`Exchange::advance`] has stopped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Progress {
    /// It waits for the waker or for the client's input.
    Waiting,
    /// The response's body waits for room.
    NeedsRoom,
    /// The response is complete, and nobody wants any more of the request.
    Finished,
    /// The response will never be complete, because its body has failed or its client has left.
    Broken,
}

impl Scope {
    pub(super) fn new(http: Http) -> Self {
        Self { http, started: OnceCell::new(), quota: OnceCell::new(), is_draining: false, has_input_ended: false }
    }

    /// The scope of a connection that goes on in another version.
    pub(super) fn successor(&self) -> Self {
        Self::new(self.http.clone())
    }

    #[inline]
    pub(super) fn limits(&self) -> &Limits {
        &self.http.0.limits
    }

    #[inline]
    pub(super) fn reserve(&self) -> &Arc<Reserve> {
        &self.http.0.reserve
    }

    pub(super) fn output_budget(&self) -> &OutputBudget {
        &self.http.0.output_budget
    }

    pub(super) fn has_had_request(&self) -> bool {
        self.started.get().is_some()
    }

    #[inline]
    fn started(&self, channel: &Control) -> &Started {
        let start = || Started { info: Arc::new(ConnectionInfo::of(channel)), counters: Counters::of_this_loop() };
        self.started.get_or_init(start)
    }

    fn quota(&self) -> &Rc<GatherQuota> {
        self.quota.get_or_init(|| Rc::new(GatherQuota::new(self.limits().max_gathered_bytes)))
    }
}

impl Exchange {
    #[inline]
    fn new(stage: Stage, is_head: bool, began: Option<Instant>) -> Self {
        Self { upload: None, stage, is_head, waits_for_disk: false, tunnel: None, report: None, began, claim: None }
    }

    /// An exchange that answers a head for which the service is not called.
    #[cold]
    pub(super) fn refusal(scope: &Scope, error: Error, is_head: bool, channel: &Control) -> Self {
        tracing::debug!(channel = %channel.id(), %error, "refused a request");
        let report = Report::begin(scope, None, channel);
        let mut exchange = Self::new(Stage::Awaited(error.into_reply().response()), is_head, start_timing(channel));
        exchange.report = report;
        exchange
    }

    /// An exchange whose response has been written whole.
    pub(super) fn answered() -> Self {
        Self::new(Stage::Sent, false, None)
    }

    /// Calls the service, if that was deferred.
    pub(super) fn start(&mut self, scope: &Scope) {
        self.stage = match mem::replace(&mut self.stage, Stage::Sent) {
            Stage::Deferred(request) => Stage::Awaited(contain(|| scope.http.0.service.call(*request)).response()),
            started => started,
        };
    }

    /// The request's body, while it is arriving.
    pub(super) fn upload(&mut self) -> Option<&mut Upload> {
        self.upload.as_deref_mut().filter(|upload| upload.is_arriving())
    }

    /// When [`check_deadline`](Self::check_deadline) is due.
    pub(super) fn deadline(&self) -> Option<Instant> {
        self.upload.as_ref()?.deadline()
    }

    /// Fails the request's body if it is overdue. It is not while a response streams, which the client may be waiting for.
    pub(super) fn check_deadline(&mut self, now: Instant) {
        if let Some(upload) = &mut self.upload {
            upload.check_deadline(now, matches!(self.stage, Stage::Sending(_)));
        }
    }

    pub(super) fn has_response_started(&self) -> bool {
        matches!(self.stage, Stage::Sending(_) | Stage::Sent)
    }

    /// What the response holds, or is about to, until the client has taken it. A body that is being produced has none.
    pub(super) fn content(&self) -> Option<Content> {
        let Stage::Sending(writer) = &self.stage else { return self.waits_for_disk.then_some(Content::File) };
        match writer.body().0 {
            Source::Plain(_) | Source::Shared(_) => Some(Content::Bytes(writer.known_len())),
            Source::File(_) => Some(Content::File),
            Source::Channel(_) | Source::Stream(_) => None,
        }
    }

    /// Whether the client may leave the response unread for any time. A gRPC client stops a stream to slow its producer,
    /// and has deadlines of its own. A tunnel's own channel decides how long its peer may stall.
    pub(super) fn may_stall(&self) -> bool {
        let is_grpc = matches!(&self.stage, Stage::Sending(writer) if writer.is_grpc) && self.content().is_none();
        is_grpc || matches!(self.tunnel, Some(Tunnel::Open(_)))
    }

    /// Does what can be done now.
    pub(super) fn advance<R: Responder>(
        &mut self,
        scope: &Scope,
        responder: &mut R,
        context: &mut Context<'_>,
    ) -> Progress {
        if self.claim.as_ref().is_some_and(|claim| claim.is_revoked()) {
            if !R::IS_MULTIPLEXED {
                // An orderly close would keep the backlog in memory for as long as the client takes.
                responder.channel().abort(eddyline::Error::OverOutputBudget(scope.output_budget().limit()));
            }
            return Progress::Broken;
        }
        if let Stage::Awaited(future) = &mut self.stage {
            let ((polled, is_exempt), notes) =
                sideband::collect(|| half_close::watch(|| Pin::new(future).poll(context)));
            notes.early_hints.iter().for_each(|fields| responder.interim(StatusCode::EARLY_HINTS, fields));
            if let (Some(report), Some(url)) = (&mut self.report, notes.back_end) {
                report.note_back_end(url);
            }
            self.waits_for_disk = polled.is_pending() && is_exempt;
            if let Poll::Ready(response) = polled {
                self.begin_response(response, scope, responder, context);
            }
        }
        if scope.is_draining {
            self.wind_down();
        }
        let mut waits_for_others = matches!(self.stage, Stage::Awaited(_)) && !self.waits_for_disk;
        let mut progress = Progress::Waiting;
        if let Stage::Sending(writer) = &mut self.stage {
            let written_before = writer.written_bytes();
            let (written, is_exempt) = half_close::watch(|| writer.write(responder.body(), context));
            if matches!(written, Ok(Written::NeedsRoom)) {
                claim::renew::<R>(&mut self.claim, writer, written_before, scope.output_budget(), context.waker());
            } else {
                self.claim = None;
            }
            if let Some(report) = &mut self.report {
                report.note_body(writer.written_bytes(), writer.has_written_declared_len());
            }
            match written {
                Ok(Written::All) => self.end_response(),
                Ok(Written::NeedsRoom) => progress = Progress::NeedsRoom,
                Ok(Written::NeedsProducer) => waits_for_others = !is_exempt,
                Ok(Written::Interrupted) => {}
                Err(error) => {
                    tracing::warn!(channel = %responder.channel().id(), %error, "a response was cut short");
                    self.report.iter_mut().for_each(|report| report.note_body_failure());
                    return Progress::Broken;
                }
            }
        }

        let (is_awaited, is_sent) = (matches!(self.stage, Stage::Awaited(_)), matches!(self.stage, Stage::Sent));
        if let Some(report) = &mut self.report {
            let unsent_bytes = responder.unsent_bytes();
            report.note_unsent(unsent_bytes);
            self.report.take_if(|_| is_sent && unsent_bytes == 0);
        }
        if let Some(upload) = self.upload() {
            upload.poll_demand(scope, context);
            if is_awaited && upload.take_continue_if_read() {
                responder.interim(StatusCode::CONTINUE, &Headers::new());
            }
            if is_sent && !upload.is_worth_reading() {
                return Progress::Finished;
            }
            // The rest of the body may have arrived before the input ended, and be what the handler waits for.
            waits_for_others &= upload.demand() != Demand::Wanted;
        } else if is_sent {
            return Progress::Finished;
        } else if let Some(whole) = &mut self.upload {
            _ = whole.poll_quota(scope, context);
        }
        if waits_for_others && scope.has_input_ended { Progress::Broken } else { progress }
    }

    fn begin_response<R: Responder>(
        &mut self,
        mut response: Response,
        scope: &Scope,
        responder: &mut R,
        context: &mut Context<'_>,
    ) {
        let successor = response.take_upgrade().filter(|_| response.status == StatusCode::SWITCHING_PROTOCOLS);
        match (successor, self.tunnel.take()) {
            (Some(successor), Some(Tunnel::Requested(input))) => {
                let control = tunnel::open(&mut response, successor, *input, responder.channel());
                self.tunnel = Some(Tunnel::Open(control));
            }
            // The client would take any success for an open tunnel.
            (None, Some(_)) if response.status.is_success() => {
                response = Error::bad_request("this address does not switch protocols").into();
            }
            (Some(successor), _) => {
                if self.upload().is_none() && responder.switch_protocols(&response.headers, successor) {
                    scope.started(responder.channel()).counters.count(response.status, R::VERSION, self.began);
                    self.report.iter_mut().for_each(|report| report.note_head(response.status));
                    return self.end_response();
                }
                response = Error::bad_request("an upgrade needs HTTP/1.1 and a complete request").into();
            }
            (None, _) => {}
        }

        // A body that is whole leaves the budget here, so that a slow download holds up no upload.
        let ended = self.upload.take_if(|upload| !upload.is_arriving());
        let mut will_read_request = !ended.is_some_and(|upload| upload.has_failed());
        if let Some(upload) = &mut self.upload {
            upload.poll_demand(scope, context);
            will_read_request = upload.settle(response.status, R::MUST_READ_WHOLE_REQUESTS);
            // The body may be read by the response itself, and this is the last chance to ask for it.
            if upload.take_continue_if_kept() {
                responder.interim(StatusCode::CONTINUE, &Headers::new());
            }
        }
        let writer = response::send(&mut response, self.is_head, will_read_request, self.began, scope, responder);
        if let Some(report) = &mut self.report {
            report.note_head(response.status);
            // A body that is still in the response has gone out with the head.
            report.note_body(response.body.exact_len().unwrap_or(0), false);
        }
        match writer {
            Some(writer) => self.stage = Stage::Sending(writer),
            None => self.end_response(),
        }
    }

    fn end_response(&mut self) {
        self.stage = Stage::Sent;
        self.report.iter_mut().for_each(|report| report.note_complete());
    }

    /// The server is stopping, so a response that would never end by itself is told to.
    fn wind_down(&mut self) {
        if let Stage::Sending(writer) = &self.stage {
            writer.body().end_handle().into_iter().for_each(EndHandle::end);
        }
        if let Some(Tunnel::Open(control)) = self.tunnel.take_if(|tunnel| matches!(tunnel, Tunnel::Open(_))) {
            control.fire_event(Event::Shutdown);
        }
    }
}
