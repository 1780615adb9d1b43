//! Round robin: the primary hands each connection to the worker that has been free longest.
//!
//! A worker is free again when it has acknowledged its last connection. Until then the primary keeps the socket, so a
//! worker that dies or leaves at that moment loses nothing.

use std::os::fd::OwnedFd;
use std::rc::{Rc, Weak};

use async_channel::{Receiver, Sender};

use super::accept::{RETRY_DELAY, accept};
use super::message::Message;
use super::worker_process::WorkerProcess;
use crate::watch::Watch;
use crate::{task, time};

#[derive(Clone)]
pub(super) struct Dispatcher {
    /// Holds each worker at most once, and does not keep one that has exited.
    free: (Sender<Weak<WorkerProcess>>, Receiver<Weak<WorkerProcess>>),
}

impl Dispatcher {
    pub(super) fn new() -> Self {
        Self { free: async_channel::unbounded() }
    }

    pub(super) fn add(&self, worker: &Rc<WorkerProcess>) {
        _ = self.free.0.try_send(Rc::downgrade(worker));
    }

    async fn next_free(&self) -> Rc<WorkerProcess> {
        loop {
            if let Some(worker) = self.free.1.recv().await.ok().and_then(|worker| worker.upgrade()) {
                return worker;
            }
        }
    }

    /// Deals the connections of one listener, for as long as it is polled.
    pub(super) async fn dispatch(self, index: usize, listener: Watch<Rc<OwnedFd>>) {
        loop {
            let connection = Message::Connection(index, Rc::new(accept(&listener).await));
            task::spawn(self.clone().hand_over(connection, self.next_free().await));
        }
    }

    async fn hand_over(self, connection: Message, mut worker: Rc<WorkerProcess>) {
        loop {
            match worker.offer(&connection).await {
                Ok(true) => return self.add(&worker),
                Ok(false) => {
                    let dispatcher = self.clone();
                    time::after(RETRY_DELAY, move || dispatcher.add(&worker));
                }
                Err(_gone) => drop(worker),
            }
            worker = self.next_free().await;
        }
    }
}
