//! The way from one loop's connections to the executor, which is on the same loop or on another thread.

use std::cell::RefCell;
use std::rc::{Rc, Weak};

use eddyline::event_loop::{self, Phase};
use eddyline::pipeline::Stream;
use eddyline::task::JoinHandle;
use eddyline::{Channel, Handle, mailbox};

use super::connection::{Connection, Connections};
use super::executor::{Executor, Mail};
use super::messages::Responses;
use crate::engine::Peer;
use crate::resp::Batch;

/// Copying a command that is larger than this would cost as much as its cache misses.
const MAX_GATHERED_BYTES: usize = 512;

pub(super) struct IoLoop {
    connections: Connections,
    /// The executor, if it is on this loop.
    executor: Option<Rc<RefCell<Executor>>>,
    /// Otherwise, the task that takes its responses.
    receive: Option<JoinHandle<()>>,
}

impl IoLoop {
    /// For the executor's own loop, where it takes the requests itself before each sleep.
    pub(super) fn beside(executor: Rc<RefCell<Executor>>) -> Self {
        let connections = Connections::default();
        executor.borrow_mut().serve_locally(connections.clone());
        Self { connections, executor: Some(executor), receive: None }
    }

    /// For the I/O thread with this `index`, which mails its requests before each sleep.
    ///
    /// The mailboxes need no bound of their own. A connection is paused while too much of its input is in flight, and
    /// output in flight counts against its client's limits.
    pub(super) fn apart(index: usize, executor: mailbox::Sender<Vec<Mail>>) -> Self {
        let (connections, (reply_to, responses)) = (Connections::default(), mailbox::bounded(usize::MAX));
        let (requests, mut responder) = (Rc::downgrade(&connections.requests), connections.clone());
        let send = event_loop::hook(Phase::Prepare, move |hook| match Weak::upgrade(&requests) {
            Some(requests) if requests.borrow().list.is_empty() => {}
            // The mailbox is closed only once the server has stopped.
            Some(requests) => {
                _ = executor.send(Mail { from: index, requests: requests.take(), reply_to: reply_to.clone() })
            }
            None => hook.cancel(),
        });
        send.keep_loop_alive(false);
        let receive = eddyline::spawn(async move {
            let mut mail = Vec::<Responses>::new();
            while responses.receive(&mut mail).await.is_some() {
                mail.drain(..).for_each(|responses| responses.replay(&mut responder));
            }
        });
        Self { connections, executor: None, receive: Some(receive) }
    }

    pub(super) fn open(&self, handle: Handle<Stream>, peer: Peer) -> Rc<Connection> {
        self.connections.open(handle, peer)
    }

    /// Passes on commands, which arrived as `bytes` bytes.
    ///
    /// Beside the executor, a pipeline runs at once, from the receive buffer into the channel's output. A lone command
    /// has no others to share its cache misses with, so it waits for the end of the turn, when replies leave anyway,
    /// and runs with those of the other connections.
    #[inline]
    pub(super) fn submit(
        &self,
        connection: &Rc<Connection>,
        batch: &Batch<'_>,
        bytes: usize,
        channel: &mut Channel<'_, Stream>,
    ) {
        let executor = self.executor.as_ref().filter(|_| batch.len() > 1 || bytes > MAX_GATHERED_BYTES);
        if !executor.is_some_and(|executor| executor.borrow_mut().run_in_place(connection, batch, bytes, channel)) {
            connection.submit(batch, bytes);
        }
    }
}

impl Drop for IoLoop {
    fn drop(&mut self) {
        self.receive.take().into_iter().for_each(JoinHandle::abort);
    }
}
