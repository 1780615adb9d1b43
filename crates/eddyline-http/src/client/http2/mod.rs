//! One HTTP/2 connection to a server: the application on its channel, and the end of it that callers share.

mod call;
mod pool;

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use eddyline::channel::{Control, Pause};
use eddyline::pipeline::{Input, Stream};
use eddyline::{Application, Channel, Event, Pipeline, time};

use self::call::{Call, Pending};
pub(super) use self::pool::Connections;
use super::Message;
use super::pools::OriginPool;
use super::send::is_just_used;
use super::slot::{Answer, Failure, OnHints, ResponseSlot};
use crate::alarm::Alarm;
use crate::http2::{
    self, Code, HeadBuffer, Role, Session, StreamId, StreamOutput, StreamWaker, Violation, WokenStreams,
    has_room_for_replies, transmit_control,
};

/// No HTTP/2 server in common use closes an idle connection sooner.
const SHORTEST_IDLE_TIMEOUT: Duration = Duration::from_secs(2);

/// A connection as callers see it.
pub(super) struct Multiplexed {
    pool: Rc<OriginPool>,
    control: Control,
    /// The requests that the application has yet to pick up.
    pending: RefCell<VecDeque<Pending>>,
    /// How many streams could be opened when the application last ran.
    streams_left: Cell<usize>,
    /// It is not reused after this time.
    expires: Instant,
    is_retired: Cell<bool>,
    is_used: Cell<bool>,
    /// When its last stream ended, unless it has one or is new.
    idle_since: Cell<Option<Instant>>,
}

impl Multiplexed {
    /// The connection, and the pipeline for its channel.
    fn new(pool: Rc<OriginPool>, control: Control) -> (Rc<Self>, Pipeline) {
        let (limits, now) = (pool.settings.limits, control.recent_time());
        let session = Session::new(Role::Client, limits.max_head_bytes, now);
        let woken = WokenStreams::new(control.waker().clone());
        let (streams_left, expires) = (session.streams_left().into(), time::later(now, limits.pool.max_age));
        let (pending, is_retired, is_used, idle_since) = Default::default();
        let shared = Rc::new(Self { pool, control, pending, streams_left, expires, is_retired, is_used, idle_since });
        let (alarm, last_active) = (Alarm::default(), now);
        let application = Connection {
            shared: shared.clone(),
            session,
            woken,
            pause: None,
            is_going_away: false,
            last_active,
            alarm,
        };
        (shared, Pipeline::new().finish(application))
    }

    fn takes_requests(&self) -> bool {
        let is_young = !self.is_used.get() || self.control.recent_time() < self.expires;
        let is_current = is_young && !self.is_retired.get();
        is_current && self.control.is_open() && !self.control.peer_has_ended()
    }

    /// Whether it has been idle for so long that the server may be closing it.
    fn may_be_closing(&self) -> bool {
        self.idle_since.get().is_some_and(|since| !is_just_used(since, Some(SHORTEST_IDLE_TIMEOUT)))
    }

    fn has_room(&self) -> bool {
        self.pending.borrow().len() < self.streams_left.get()
    }

    fn retire(&self) {
        self.is_retired.set(true);
        self.control.wake();
    }

    /// Whether it has carried a request before. If so, the server may have closed it a moment ago.
    pub(super) fn is_reused(&self) -> bool {
        self.is_used.get()
    }

    /// Sends `message` and waits for the head of the response.
    pub(super) async fn exchange(&self, message: Box<Message>, on_hints: OnHints) -> Result<Answer, Failure> {
        let (slot, waker) = (Rc::<ResponseSlot>::default(), Rc::<Cell<_>>::default());
        self.pending.borrow_mut().push_back(Pending { message, slot: Rc::downgrade(&slot), waker: waker.clone() });
        self.is_used.set(true);
        self.idle_since.set(None);
        self.control.keep_loop_alive(true);
        self.control.wake();
        // The stream finds the slot gone, and resets itself.
        slot.wait(on_hints, || waker.take().into_iter().for_each(std::task::Waker::wake)).await
    }
}

struct Connection {
    shared: Rc<Multiplexed>,
    session: Session<Box<Call>>,
    woken: Arc<WokenStreams>,
    /// Holds back input while the server does not take the replies that it has asked for.
    pause: Option<Pause>,
    /// The server has said that it takes no new stream.
    is_going_away: bool,
    /// When it last had a stream.
    last_active: Instant,
    alarm: Alarm,
}

impl Connection {
    /// Does `work` at the present time, and then sends what there is room for.
    fn run(&mut self, channel: &mut Channel<'_, Stream>, work: impl FnOnce(&mut Self, &mut Channel<'_, Stream>)) {
        let now = channel.recent_time();
        self.session.set_time(now);
        if self.session.stream_count() > 0 {
            self.last_active = now;
        }
        work(self, channel);
        while let Some(pending) = { self.shared.pending.borrow_mut().pop_front() } {
            self.begin(pending, channel);
        }
        while let Some(id) = channel.is_writable().then(|| self.session.next_turn()).flatten() {
            self.advance(id, channel);
        }
        self.shared.streams_left.set(self.session.streams_left());
        if self.session.stream_count() == 0 {
            let idle_deadline = time::later(self.last_active, self.shared.pool.settings.limits.pool.idle_timeout);
            if idle_deadline <= now || !self.shared.takes_requests() {
                self.session.refuse_new_streams();
                transmit_control(&mut self.session, channel);
                return channel.close();
            }
            self.shared.idle_since.set(self.shared.is_used.get().then_some(self.last_active));
            channel.keep_loop_alive(false);
            self.alarm.ring_by(Some(idle_deadline), channel);
        }
        transmit_control(&mut self.session, channel);
    }

    fn begin(&mut self, pending: Pending, channel: &mut Channel<'_, Stream>) {
        if !channel.is_open() || self.is_going_away || self.session.streams_left() == 0 {
            let cause =
                channel.error().map_or_else(|| io::Error::other("the server takes no more streams"), Into::into);
            return pending.hand_back(self.shared.pool.origin.failed(cause));
        }
        if pending.slot.strong_count() > 0 {
            let id = self.session.open(pending.message.method == http::Method::HEAD);
            let output = &mut StreamOutput::new(&mut self.session, channel, id);
            let call = Call::begin(pending, self.shared.pool.clone(), StreamWaker::new(&self.woken), output);
            *self.session.state(id).expect("it has just opened") = Some(Box::new(call));
            self.last_active = channel.recent_time();
            self.advance(id, channel);
        }
    }

    fn advance(&mut self, id: StreamId, channel: &mut Channel<'_, Stream>) {
        let Some(mut call) = self.session.state(id).and_then(Option::take) else { return };
        if call.advance(id, &mut self.session, channel) {
            self.session.close(id, Code::CANCEL);
            return self.shared.pool.http2.note_room();
        }
        self.alarm.ring_by(Some(call.deadline()), channel);
        *self.session.state(id).expect("only its own end closes a stream") = Some(call);
    }

    fn call(&mut self, id: StreamId) -> Option<&mut Call> {
        self.session.state(id)?.as_deref_mut()
    }

    fn receive(&mut self, input: &mut &[u8], channel: &mut Channel<'_, Stream>) -> Result<(), Violation> {
        let mut heads = HeadBuffer::default();
        while let Some(event) = self.session.receive(input, &mut heads)? {
            match event {
                http2::Event::Head { id, head, is_end } => {
                    self.call(id).into_iter().for_each(|call| call.receive_head(&head, heads.headers(&head), is_end));
                }
                http2::Event::Data { id, data, is_end } => {
                    self.call(id).into_iter().for_each(|call| call.receive_body(data, is_end.then_some(None)));
                }
                http2::Event::Trailers { id, trailers } => {
                    self.call(id)
                        .into_iter()
                        .for_each(|call| call.receive_body(&[], Some(Some(&heads.headers(&trailers)))));
                }
                http2::Event::Reset { code, state, .. } => {
                    let cause =
                        || io::Error::new(ErrorKind::ConnectionReset, format!("the stream was reset with {code}"));
                    state.into_iter().for_each(|call| call.fail(cause(), code == Code::REFUSED_STREAM));
                    self.shared.pool.http2.note_room();
                }
                http2::Event::GoAway { last_id, code } => self.go_away(last_id, code),
            }
            heads.clear();
            if !has_room_for_replies(channel) {
                self.pause = Some(channel.pause());
                break;
            }
        }
        Ok(())
    }

    fn go_away(&mut self, last_id: StreamId, code: Code) {
        // Our own GOAWAY waits for the last stream's end. Some servers, such as those on older versions of the h2 crate,
        // take it to cancel every request in progress.
        self.is_going_away = true;
        self.shared.retire();
        for id in self.session.ids().into_iter().filter(|&id| id > last_id) {
            let cause = || io::Error::new(ErrorKind::ConnectionAborted, format!("the server is closing with {code}"));
            self.session.close(id, Code::CANCEL).into_iter().for_each(|call| call.fail(cause(), true));
        }
    }

    /// Fails every request, and closes.
    fn end(&mut self, cause: &io::Error, channel: &mut Channel<'_, Stream>) {
        self.session.drop_streams().for_each(|call| call.lose_connection(cause_of(cause)));
        channel.close();
        self.shared
            .pending
            .take()
            .into_iter()
            .for_each(|pending| pending.hand_back(self.shared.pool.origin.failed(cause_of(cause))));
        self.shared.pool.http2.note_room();
    }
}

/// A copy of an error that several requests fail with.
fn cause_of(error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), error.to_string())
}

impl Application<Stream> for Connection {
    const DETECTS_TRUNCATION: bool = true;

    fn opened(&mut self, channel: &mut Channel<'_, Stream>) {
        transmit_control(&mut self.session, channel);
        let idle_deadline = time::later(self.last_active, self.shared.pool.settings.limits.pool.idle_timeout);
        self.alarm.ring_by(Some(idle_deadline), channel);
        channel.keep_loop_alive(!self.shared.pending.borrow().is_empty());
    }

    fn read(&mut self, input: Input<'_>, channel: &mut Channel<'_, Stream>) {
        let mut rest = input.bytes();
        self.run(channel, |this, channel| {
            if let Err(violation) = this.receive(&mut rest, channel) {
                this.session.fail(violation);
                transmit_control(&mut this.session, channel);
                this.end(&io::Error::new(ErrorKind::InvalidData, format!("it broke HTTP/2: {violation}")), channel);
            }
        });
        let taken = input.bytes().len() - rest.len();
        input.take(taken);
    }

    fn woken(&mut self, channel: &mut Channel<'_, Stream>) {
        self.run(channel, |this, channel| this.woken.take().into_iter().for_each(|id| this.advance(id, channel)));
    }

    fn event(&mut self, event: Event, channel: &mut Channel<'_, Stream>) {
        match event {
            Event::Writability(true) | Event::Disconnected(_) => self.run(channel, |this, _| this.pause = None),
            Event::EndOfInput => {
                self.end(
                    &io::Error::new(ErrorKind::UnexpectedEof, "the server closed before its response was whole"),
                    channel,
                );
            }
            Event::Error(error) => {
                channel.pass(Event::Error(error.clone()));
                self.end(&error.into(), channel);
            }
            event => channel.pass(event),
        }
    }

    fn timer(&mut self, channel: &mut Channel<'_, Stream>) {
        let now = self.alarm.rang();
        self.run(channel, |this, channel| {
            for id in this.session.ids() {
                match this.call(id).map(|call| call.check_deadline(now)) {
                    Some(Some(deadline)) => this.alarm.ring_by(Some(deadline), channel),
                    _ => {
                        this.session.close(id, Code::CANCEL).into_iter().for_each(|call| call.time_out());
                        this.shared.pool.http2.note_room();
                    }
                }
            }
        });
    }

    fn closed(&mut self, channel: &mut Channel<'_, Stream>) {
        self.end(&channel.error().unwrap_or(eddyline::Error::Closed).into(), channel);
    }
}
