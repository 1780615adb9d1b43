//! One loop's share of a server: it opens the channels, and drains them at the end.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use async_channel::Receiver;
use eddyline_driver::Socket;
use slab::Slab;

use super::running::Duty;
use super::{Address, Pipelines};
use crate::channel::{Backpressure, Control, Setup, Transport};
use crate::event_loop::current;
use crate::group::Counted;
use crate::{Error, Event, time};

/// A shutdown first waits this long, so that a request that the kernel already has is read and answered.
const TIME_TO_READ: Duration = Duration::from_millis(10);

/// An accepted connection on its way to a worker.
pub(super) struct Incoming {
    pub(super) socket: Socket,
    pub(super) peer: Address,
    pub(super) listener: usize,
    /// Its place under the server's connection cap.
    pub(super) place: Counted,
    pub(super) in_transit: Option<Counted>,
}

#[derive(Default)]
struct Roster {
    channels: RefCell<Slab<Control>>,
    emptied: event_listener::Event,
}

impl Roster {
    fn for_each(&self, act: impl Fn(&Control)) {
        self.channels.borrow().iter().for_each(|(_, channel)| act(channel));
    }

    async fn until_empty(&self) {
        while !self.channels.borrow().is_empty() {
            self.emptied.listen().await;
        }
    }
}

/// Takes a channel off the roster when it has closed.
struct Membership {
    roster: Rc<Roster>,
    key: usize,
    _place: Counted,
}

impl Drop for Membership {
    fn drop(&mut self) {
        let mut channels = self.roster.channels.borrow_mut();
        channels.remove(self.key);
        if channels.is_empty() {
            self.roster.emptied.notify(1);
        }
    }
}

/// Serves what comes from `queue`, with `others[listener]` if there is one and otherwise with `main`.
pub(super) async fn run(
    queue: Receiver<Incoming>,
    mut main: Pipelines,
    mut others: Vec<Option<Pipelines>>,
    duty: Arc<Duty>,
) {
    let (core, roster, limits) = (current(), Rc::<Roster>::default(), Rc::new(duty.settings().limits));
    while let Ok(Incoming { socket, peer, listener, place, in_transit }) = queue.recv().await {
        core.call(|| {
            let pipeline = others[listener].as_mut().unwrap_or(&mut main)();
            let setup = Setup { pipeline, peer, limits: limits.clone(), backpressure: Backpressure::PauseReading };
            let transport = Transport::attach(&core, socket, setup);
            let key = roster.channels.borrow_mut().insert(transport.control().clone());
            transport.own(Box::new(Membership { roster: roster.clone(), key, _place: place }));
            transport.open();
        });
        drop(in_transit);
    }

    let drain = async {
        if !roster.channels.borrow().is_empty() {
            time::sleep(TIME_TO_READ).await;
        }
        roster.for_each(|channel| channel.fire_event(Event::Shutdown));
        roster.until_empty().await;
    };
    if time::timeout(duty.settings().shutdown_deadline, drain).await.is_err() {
        let count = roster.channels.borrow().len();
        tracing::warn!(count, "the shutdown deadline has passed; resetting the connections that remain");
        roster.for_each(|channel| channel.abort(Error::Stopped));
        roster.until_empty().await;
    }
}
