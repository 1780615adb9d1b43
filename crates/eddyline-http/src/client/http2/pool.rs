//! One loop's HTTP/2 connections to one origin, which requests share. Another is made only when all are full.

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use eddyline::channel::Pause;
use eddyline::pipeline::{Input, Stream};
use eddyline::pool::AcquireError;
use eddyline::{Application, Channel, Pipeline, task, time};
use event_listener::{Event, IntoNotification};

use super::Multiplexed;
use crate::client::connect::Alpn;
use crate::client::pools::OriginPool;

#[derive(Default)]
pub(in crate::client) struct Connections {
    open: RefCell<Vec<Weak<Multiplexed>>>,
    is_connecting: Cell<bool>,
    /// The server has chosen HTTP/1.1.
    is_declined: Cell<bool>,
    last_failure: RefCell<Option<Arc<io::Error>>>,
    /// A connection was made or has room, or an attempt has failed.
    changed: Event,
}

impl Connections {
    /// Tells a caller that waits that a stream has ended.
    pub(super) fn note_room(&self) {
        if self.changed.total_listeners() > 0 {
            self.changed.notify(1.additional());
        }
    }

    /// Has each connection close once its requests are over.
    pub(in crate::client) fn retire(&self) {
        self.open.take().iter().filter_map(Weak::upgrade).for_each(|connection| connection.retire());
    }
}

impl OriginPool {
    /// A connection with room for one more request, or `None` if the server does not speak HTTP/2. For a request
    /// that `cannot_be_resent`, connections that the server may be closing are given up.
    pub(in crate::client) async fn multiplexed(
        self: &Rc<Self>,
        cannot_be_resent: bool,
    ) -> Result<Option<Rc<Multiplexed>>, AcquireError> {
        let (connections, limits) = (&self.http2, &self.settings.limits.pool);
        let deadline = time::later(time::recent(), limits.wait_timeout);
        if cannot_be_resent {
            let open = connections.open.borrow();
            open.iter().filter_map(Weak::upgrade).filter(|open| open.may_be_closing()).for_each(|open| open.retire());
        }
        while !connections.is_declined.get() {
            connections.open.borrow_mut().retain(|open| open.upgrade().is_some_and(|open| open.takes_requests()));
            let found = connections.open.borrow().iter().filter_map(Weak::upgrade).find(|open| open.has_room());
            if found.is_some() {
                return Ok(found);
            } else if connections.changed.total_listeners() >= limits.max_waiters.max(1) {
                return Err(AcquireError::Full(limits.max_waiters));
            }
            if connections.open.borrow().len() < limits.max_connections && !connections.is_connecting.replace(true) {
                // It is a task, since it serves every caller that waits, and the first may leave.
                task::spawn(self.clone().add_connection());
            }
            let changed = connections.changed.listen();
            if !connections.is_connecting.get() {
                let waited = time::timeout(deadline.saturating_duration_since(time::recent()), changed).await;
                waited.map_err(|_| AcquireError::TimedOut(limits.wait_timeout))?;
                continue;
            }
            changed.await;
            if let Some(failure) = &*connections.last_failure.borrow() {
                return Err(AcquireError::Connect(io::Error::new(failure.kind(), failure.clone())));
            }
        }
        Ok(None)
    }

    async fn add_connection(self: Rc<Self>) {
        self.http2.last_failure.take();
        let failure = self.negotiate().await.err();
        self.http2.last_failure.replace(failure.map(Arc::new));
        self.http2.is_connecting.set(false);
        self.http2.changed.notify(usize::MAX);
    }

    async fn negotiate(self: &Rc<Self>) -> io::Result<()> {
        let control = self.connect(Pipeline::new().finish(Undecided(None)), Alpn::Both).await?;
        if self.origin.is_secure() && eddyline_tls::Session::established(&control).await?.alpn() != Some(b"h2") {
            self.http2.is_declined.set(true);
            self.adopt_http1(control).await;
            return Ok(());
        }
        let (connection, pipeline) = Multiplexed::new(self.clone(), control.clone());
        control.switch_application(pipeline);
        self.http2.open.borrow_mut().push(Rc::downgrade(&connection));
        if self.is_retired() {
            connection.retire();
        }
        Ok(())
    }
}

/// Leaves the input unread until it is known which protocol will read it.
struct Undecided(Option<Pause>);

impl Application<Stream> for Undecided {
    fn opened(&mut self, channel: &mut Channel<'_, Stream>) {
        self.0 = Some(channel.pause());
    }

    fn read(&mut self, _: Input<'_>, _: &mut Channel<'_, Stream>) {}
}
