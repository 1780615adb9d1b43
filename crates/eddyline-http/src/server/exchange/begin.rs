//! From the head of a request to a call of the service.

use std::borrow::Cow;
use std::task::{Context, Poll, Waker};

use eddyline::channel::Control;
use eddyline::event_loop::contain_panic;
use http::{Method, Version};

use super::{Exchange, Report, Responder, Scope, Stage, Tunnel, Upload, response};
use crate::request::{Content, MethodRef};
use crate::server::stats::start_timing;
use crate::service::{Outcome, contain, panicked};
use crate::target::{Target, plain_path_len};
use crate::{Headers, Request};

/// The head of a request that a version has found well formed.
#[derive(Clone, Copy)]
pub(in crate::server) struct RequestHead<'a> {
    pub(in crate::server) method: &'a [u8],
    /// A path and query, or `*`.
    pub(in crate::server) target: &'a [u8],
    pub(in crate::server) version: Version,
    pub(in crate::server) field_lines: &'a [u8],
}

impl RequestHead<'_> {
    /// About how many bytes a copy takes.
    pub(in crate::server) fn len(&self) -> usize {
        self.method.len() + self.target.len() + self.field_lines.len()
    }
}

/// What follows the head of a request.
#[derive(Clone, Copy)]
pub(in crate::server) enum Arrival<'a> {
    /// A body that is all here.
    Whole(&'a [u8]),
    /// A body that is given to [`Exchange::upload`] as it arrives.
    Streaming { len: Option<u64>, expects_continue: bool },
    /// Another protocol, if the service agrees to the upgrade. It arrives like a body.
    Tunnel,
}

impl Exchange {
    /// Calls the service. Returns an exchange, which has yet to be advanced, unless the response has been sent whole.
    #[inline(always)]
    pub(in crate::server) fn begin<'w>(
        scope: &Scope,
        head: RequestHead<'_>,
        arrival: Arrival<'_>,
        responder: &mut impl Responder,
        waker: impl FnOnce() -> &'w Waker,
    ) -> Option<Self> {
        let settings = &*scope.http.0;
        let target = str::from_utf8(head.target).unwrap_or_default();
        let (Arrival::Whole(body), Some(method), Some(path_len), None) =
            (arrival, MethodRef::usual(head.method), plain_path_len(target), settings.observer())
        else {
            return Some(Self::open(scope, head, arrival, true, responder.channel()));
        };
        let (info, is_head) = (&scope.started(responder.channel()).info, head.method == b"HEAD");
        let began = start_timing(responder.channel());

        // A request and a reply are large, and copying one just after it was written costs as much as parsing it. So
        // the usual request is made where it is passed, and its reply is used where it is returned.
        let mut stage = None;
        let served = contain_panic(|| {
            let mut reply = settings.service.call(Request::from_parts(
                method,
                Target::plain(target, path_len),
                head.version,
                Headers::parsed(head.field_lines),
                Content::Borrowed(body),
                settings.limits.max_body_bytes,
                Cow::Borrowed(info),
            ));
            if let Outcome::Later(future) = &mut reply.0
                && let Poll::Ready(next) = future.as_mut().poll(&mut Context::from_waker(waker()))
            {
                reply = next;
            }
            match &mut reply.0 {
                Outcome::Now(response) if !response.has_upgrade() => {
                    if let Some(writer) = response::send(response, is_head, true, began, scope, responder) {
                        stage = Some(Stage::Sending(writer));
                    }
                }
                _ => stage = Some(Stage::Awaited(reply.response())),
            }
        });
        if served.is_none() {
            stage = Some(Stage::Awaited(panicked().response()));
        }
        stage.map(|stage| Self::new(stage, is_head, began))
    }

    /// Like [`begin`](Self::begin), but the service is not called until [`start`](Self::start).
    pub(in crate::server) fn defer(
        scope: &Scope,
        head: RequestHead<'_>,
        arrival: Arrival<'_>,
        channel: &Control,
    ) -> Self {
        Self::open(scope, head, arrival, false, channel)
    }

    #[inline(never)]
    fn open(scope: &Scope, head: RequestHead<'_>, arrival: Arrival<'_>, may_start: bool, channel: &Control) -> Self {
        let mut exchange = Self::new(Stage::Sent, head.method == b"HEAD", start_timing(channel));
        let mut expect = |len, expects_continue| {
            // A stream of messages, such as gRPC's, declares no length. HTTP/1.1 has no such custom.
            let may_be_quiet = head.version >= Version::HTTP_2 && Option::is_none(&len);
            let (upload, body) = Upload::new(len, expects_continue, may_be_quiet, scope.limits().body_timeout, channel);
            exchange.upload = Some(Box::new(upload));
            body
        };
        let content = match arrival {
            Arrival::Whole(body) => Content::Borrowed(body),
            Arrival::Streaming { len, expects_continue } => Content::Owned(expect(len, expects_continue)),
            Arrival::Tunnel => {
                exchange.tunnel = Some(Tunnel::Requested(Box::new(expect(None, false))));
                Content::Borrowed(&[])
            }
        };
        let method = Method::from_bytes(head.method).expect("a method is any token");
        let mut request = Request::from_parts(
            method.into(),
            Target::from_bytes(head.target),
            head.version,
            Headers::parsed(head.field_lines),
            content,
            scope.limits().max_body_bytes,
            Cow::Borrowed(&scope.started(channel).info),
        );
        exchange.report = Report::begin(scope, Some(&mut request), channel);
        exchange.stage = if may_start {
            Stage::Awaited(contain(|| scope.http.0.service.call(request)).response())
        } else {
            Stage::Deferred(Box::new(request.into_owned()))
        };
        exchange
    }
}
