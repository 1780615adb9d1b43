//! A *job* is one request with the plan for its answer, which both its client and its back end know.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::rc::Rc;
use std::sync::LazyLock;

use eddyline::channel::Control;
use eddyline::event_loop::PerLoop;
use eddyline::net::ServerHandle;
use eddyline::spawn;
use eddyline_http::header::HeaderMap;
use eddyline_http::{Body, BodySender, Method, Result, StatusCode};

use crate::run::{Run, assert_same, below, dawdle, one_in, one_of, text};

/// What one run's clients and back ends share.
#[derive(Default)]
pub(super) struct Ledger {
    /// A job's number is its place here, and the path of its request.
    pub(super) jobs: RefCell<Vec<Rc<Job>>>,
    pub(super) back_ends: RefCell<Vec<ServerHandle>>,
    /// The back ends' connections, each with the number of its latest job.
    pub(super) connections: RefCell<Vec<(Control, Option<usize>)>>,
    /// A back end has closed or reset a connection on purpose.
    pub(super) has_hung_up: Cell<bool>,
    /// A proxy that gathers the body of a request leaves its trailers out.
    pub(super) may_gather: Cell<bool>,
}

pub(super) fn ledger() -> Rc<Ledger> {
    static LEDGER: LazyLock<PerLoop<Ledger>> = LazyLock::new(PerLoop::default);
    LEDGER.get()
}

#[derive(Debug)]
pub(super) struct Job {
    pub(super) number: usize,
    pub(super) method: Method,
    pub(super) manner: Manner,
    pub(super) upload: Content,
    pub(super) download: Content,
    pub(super) expects_continue: bool,
    /// The client gives its upload up before the last byte.
    pub(super) cuts_upload: bool,
    /// What goes wrong at the back end, the first time that it gets the request.
    pub(super) mishap: Option<(Moment, Mishap)>,
    /// How often a back end has got the request.
    pub(super) runs: Cell<usize>,
}

/// How a back end answers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Manner {
    AfterReading,
    /// It sends the upload back as that arrives.
    Echo,
    /// It answers with this status and leaves the upload unread.
    Early(StatusCode),
    /// It switches protocols, and then the upload and the download travel at once.
    Tunnel,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Moment {
    BeforeReading,
    BeforeAnswering,
    InDownload,
    /// A little after the answer, when the connection is likely to be idle.
    Afterwards,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Mishap {
    Reset,
    Close,
    Stall,
}

/// A body, and the way in which it is sent.
#[derive(Clone, Debug, Default)]
pub(super) struct Content {
    range: Range<usize>,
    shape: Shape,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Shape {
    #[default]
    Whole,
    StreamWithLength,
    Stream,
    StreamWithTrailers,
}

/// All of a body that has ended in good order.
#[derive(Default)]
pub(super) struct Received {
    pub(super) bytes: Vec<u8>,
    pub(super) has_trailers: bool,
}

impl Job {
    pub(super) fn choose(run: &Run, may_tunnel: bool) -> Rc<Self> {
        let early = Manner::Early(one_of([StatusCode::OK, StatusCode::PAYLOAD_TOO_LARGE]));
        let (method, manner) = match below(10) {
            0 if may_tunnel => (Method::GET, Manner::Tunnel),
            1 => (Method::HEAD, Manner::AfterReading),
            0..4 => (Method::GET, Manner::AfterReading),
            4 => (Method::PUT, Manner::AfterReading),
            _ => (Method::POST, one_of([Manner::AfterReading, Manner::Echo, early])),
        };
        let has_upload = !method.is_safe() || manner == Manner::Tunnel;
        let upload = if has_upload { Content::choose(run) } else { Content::default() };
        let moment = one_of([Moment::BeforeReading, Moment::BeforeAnswering, Moment::InDownload, Moment::Afterwards]);
        let mishap = match (manner, one_of([Mishap::Reset, Mishap::Reset, Mishap::Close, Mishap::Close, Mishap::Stall]))
        {
            // A tunnel may be quiet for any time, and its bytes have no framing that would show an early close.
            (Manner::Tunnel, _) => Mishap::Reset,
            (_, mishap) => mishap,
        };
        Self::enter(Self {
            download: if manner == Manner::Echo { upload.clone() } else { Content::choose(run) },
            expects_continue: !method.is_safe() && one_in(6),
            cuts_upload: upload.shape != Shape::Whole && one_in(8),
            mishap: one_in(6).then_some((moment, mishap)),
            ..Self::plain(method, manner, upload)
        })
    }

    /// A job in which nothing goes wrong, and which may not be repeated.
    pub(super) fn probe(run: &Run) -> Rc<Self> {
        Self::enter(Self::plain(Method::POST, Manner::AfterReading, Content::choose(run)))
    }

    fn plain(method: Method, manner: Manner, upload: Content) -> Self {
        let (download, expects_continue, cuts_upload, mishap, runs) = Default::default();
        let number = ledger().jobs.borrow().len();
        Self { number, method, manner, upload, download, expects_continue, cuts_upload, mishap, runs }
    }

    fn enter(self) -> Rc<Self> {
        let job = Rc::new(self);
        ledger().jobs.borrow_mut().push(job.clone());
        job
    }

    pub(super) fn upload_body(&self) -> Body {
        let is_cut = self.cuts_upload;
        self.upload.body(async move |_| is_cut)
    }
}

impl Content {
    fn choose(run: &Run) -> Self {
        let shape = one_of([Shape::Whole, Shape::StreamWithLength, Shape::Stream, Shape::StreamWithTrailers]);
        Self { range: run.message(), shape }
    }

    pub(super) fn text(&self) -> &'static str {
        text(self.range.clone())
    }

    /// Two pieces. The second is empty only if both are.
    pub(super) fn pieces(&self) -> (&'static str, &'static str) {
        self.text().split_at(below(self.range.len().max(1)))
    }

    /// A stream calls `interrupt` between its pieces, and fails if that returns true.
    pub(super) fn body(&self, interrupt: impl AsyncFnOnce(&BodySender) -> bool + 'static) -> Body {
        if self.shape == Shape::Whole {
            return self.text().into();
        }
        let ((first, second), shape) = (self.pieces(), self.shape);
        let (sender, body) = Body::channel((shape == Shape::StreamWithLength).then_some(self.range.len() as u64));
        spawn(async move {
            dawdle().await;
            sender.send(first).await.ok()?;
            dawdle().await;
            if !second.is_empty() && interrupt(&sender).await {
                return None;
            }
            sender.send(second).await.ok()?;
            dawdle().await;
            if shape == Shape::StreamWithTrailers {
                sender.finish_with(HeaderMap::from_iter([("sum".parse().unwrap(), 1.into())]));
            } else {
                sender.finish();
            }
            Some(())
        });
        body
    }

    #[track_caller]
    pub(super) fn assert_is(&self, received: &Received, may_lack_trailers: bool) {
        assert_same(&received.bytes, self.text().as_bytes());
        let has_trailers = self.shape == Shape::StreamWithTrailers;
        assert!(received.has_trailers == has_trailers || (has_trailers && may_lack_trailers), "wrong trailers");
    }
}

impl Received {
    pub(super) async fn from(mut body: Body) -> Result<Self> {
        let mut received = Self::default();
        while let Some(frame) = body.frame().await? {
            received.bytes.extend(frame.data_ref().into_iter().flatten());
            received.has_trailers = frame.trailers_ref().is_some_and(|trailers| trailers["sum"] == "1");
            dawdle().await;
        }
        Ok(received)
    }
}
