//! Telling an observer how each response ended.

use std::sync::Arc;
use std::time::{Duration, Instant};

use eddyline::channel::{Control, OutputState};
use eddyline::event_loop::contain_panic;
use eddyline::task;
use http::StatusCode;

use super::Scope;
use crate::{ConnectionInfo, Request};

/// How a response ended. See [`Http::observe`](crate::Http::observe).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ResponseEnd {
    /// The status, unless the client left before there was one.
    pub status: Option<StatusCode>,
    /// How many bytes of the body the kernel took. If the connection failed, all output that was still waiting is
    /// taken off, so it may be somewhat too low.
    pub body_bytes: u64,
    /// Whether the kernel took the whole response.
    pub is_complete: bool,
    /// Whether the response is incomplete because its own body failed, and not because the client left.
    pub has_body_failed: bool,
    /// The time from the arrival of the request's head.
    pub duration: Duration,
    /// The connection that the request came by.
    pub connection: Arc<ConnectionInfo>,
    /// The URL of the back end to which a proxy last gave the request, if one did.
    pub back_end: Option<Arc<str>>,
}

type OnEnd = Box<dyn FnOnce(&ResponseEnd)>;
pub(in crate::server) type Observer = Arc<dyn Fn(Option<&mut Request<'_>>) -> OnEnd + Send + Sync>;

pub(in crate::server) fn observer<F: FnOnce(&ResponseEnd) + 'static>(
    begin: impl Fn(Option<&mut Request<'_>>) -> F + Send + Sync + 'static,
) -> Observer {
    Arc::new(move |request| Box::new(begin(request)))
}

/// The record of a response that is under way. Once it is dropped and what was written has left, the observer is told.
pub(super) struct Report(Option<Delivery>);

/// Tells the observer when it is dropped, so that a loop which stops loses no record.
struct Delivery {
    on_end: Option<OnEnd>,
    end: ResponseEnd,
    began: Instant,
    channel: Control,
    has_left: bool,
    /// What the version holds of the response, besides the channel's backlog.
    unsent_bytes: u64,
}

impl Report {
    /// Starts a record, if the server has an observer.
    pub(super) fn begin(scope: &Scope, request: Option<&mut Request<'_>>, channel: &Control) -> Option<Box<Self>> {
        let observer = scope.http.0.observer()?;
        let on_end = Some(contain_panic(|| observer(request))?);
        let connection = scope.started(channel).info.clone();
        let end = ResponseEnd {
            status: None,
            body_bytes: 0,
            is_complete: false,
            has_body_failed: false,
            duration: Duration::ZERO,
            connection,
            back_end: None,
        };
        let (began, channel) = (channel.recent_time(), channel.clone());
        Some(Box::new(Self(Some(Delivery { on_end, end, began, channel, has_left: false, unsent_bytes: 0 }))))
    }

    pub(super) fn note_back_end(&mut self, url: Arc<str>) {
        self.end().back_end = Some(url);
    }

    pub(super) fn note_head(&mut self, status: StatusCode) {
        self.end().status = Some(status);
    }

    pub(super) fn note_body(&mut self, written_bytes: u64, is_complete: bool) {
        (self.end().body_bytes, self.end().is_complete) = (written_bytes, is_complete);
    }

    pub(super) fn note_body_failure(&mut self) {
        self.end().has_body_failed = true;
    }

    pub(super) fn note_complete(&mut self) {
        self.end().is_complete = true;
    }

    pub(super) fn note_unsent(&mut self, bytes: u64) {
        self.delivery().unsent_bytes = bytes;
    }

    fn end(&mut self) -> &mut ResponseEnd {
        &mut self.delivery().end
    }

    fn delivery(&mut self) -> &mut Delivery {
        self.0.as_mut().expect("only drop takes the delivery")
    }
}

impl Drop for Report {
    fn drop(&mut self) {
        let has_output = |delivery: &Delivery| {
            delivery.end.status.is_some() && delivery.channel.output_state() < OutputState::Finished
        };
        if let Some(delivery) = self.0.take().filter(has_output) {
            let flushed = delivery.channel.flushed();
            task::spawn_background(async move {
                let mut delivery = delivery;
                delivery.has_left = flushed.await.is_ok();
            });
        }
    }
}

impl Drop for Delivery {
    fn drop(&mut self) {
        let lost_bytes = self.unsent_bytes + if self.has_left { 0 } else { self.channel.backlog() };
        if lost_bytes > 0 {
            self.end.body_bytes = self.end.body_bytes.saturating_sub(lost_bytes);
            self.end.is_complete = false;
        }
        self.end.duration = self.channel.recent_time() - self.began;
        if let Some(on_end) = self.on_end.take() {
            contain_panic(|| on_end(&self.end));
        }
    }
}
