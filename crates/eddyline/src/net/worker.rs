//! One loop's share of a server: it opens the channels, and drains them at the end.

use std::cell::RefCell;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use eddyline_driver::Socket;
use slab::Slab;

use super::supervision::ServerLoop;
use super::{Address, ConnectionEnd, EndReason, Pipelines, Protocol, ServerHandle};
use crate::channel::{Backpressure, Control};
use crate::event_loop::{contain_panic, current};
use crate::group::Counted;
use crate::transport::{Setup, Transport};
use crate::{Error, Event, mailbox, time};

/// A shutdown first waits this long, so that a request that the kernel already has is read and answered.
pub(super) const TIME_TO_READ: Duration = Duration::from_millis(10);

/// For each listener, its own protocol, or `None` for the server's.
pub(super) type Protocols = Arc<[Option<Arc<dyn Protocol>>]>;

pub(super) type Queue = mailbox::Sender<Vec<Accepted>>;
type Receiver = mailbox::Receiver<Vec<Accepted>>;

/// An accepted connection on its way to a worker.
pub(super) struct Accepted {
    pub(super) socket: Socket,
    pub(super) peer: Address,
    pub(super) listener: usize,
    /// Counts it against the server's connection cap.
    pub(super) under_cap: Counted,
    /// Counts it against the loop that was chosen, until that has opened its channel.
    pub(super) in_transit: Option<Counted>,
}

/// Starts a worker on any loop, and returns its queue.
pub(super) fn start(server_loop: &ServerLoop, main: &Arc<dyn Protocol>, others: &Protocols) -> io::Result<Queue> {
    let (sender, queue) = new_queue();
    let (main, others, server) = (main.clone(), others.clone(), server_loop.server().clone());
    server_loop.spawn(move || run(queue, main.on_loop(), on_loop(&others), server))?;
    Ok(sender)
}

/// Starts a worker on the current loop, and returns its queue.
pub(super) fn start_local(server_loop: &ServerLoop, main: Pipelines, others: &Protocols) -> Queue {
    let ((sender, queue), others) = (new_queue(), on_loop(others));
    server_loop.spawn_local(|| run(queue, main, others, server_loop.server().clone()));
    sender
}

/// The connection cap bounds it.
fn new_queue() -> (Queue, Receiver) {
    mailbox::bounded(usize::MAX)
}

fn on_loop(protocols: &Protocols) -> Vec<Option<Pipelines>> {
    protocols.iter().map(|protocol| protocol.clone().map(Protocol::on_loop)).collect()
}

/// Serves what comes from `queue`, with `others[listener]` if there is one and otherwise with `main`.
async fn run(queue: Receiver, mut main: Pipelines, mut others: Vec<Option<Pipelines>>, server: ServerHandle) {
    let (core, limits) = (current(), Rc::new(server.settings().limits));
    let open = Rc::new(OpenChannels { channels: RefCell::default(), emptied: event_listener::Event::new(), server });
    let mut batch = Vec::new();
    while let Some(_receipt) = queue.receive(&mut batch).await {
        for Accepted { socket, peer, listener, under_cap, in_transit } in batch.drain(..) {
            core.call(|| {
                let Some(pipeline) = contain_panic(others[listener].as_mut().unwrap_or(&mut main)) else {
                    let reason = EndReason::Failed(Error::Panicked("while the pipeline was being made".into()));
                    return open.server.settings().on_connection_end.tell_of_unopened(peer, reason);
                };
                let setup = Setup {
                    pipeline,
                    peer,
                    limits: limits.clone(),
                    input_budget: open.server.input_budget().clone(),
                    backpressure: Backpressure::PauseReading,
                };
                let transport = Transport::attach(&core, socket, setup);
                let key = open.channels.borrow_mut().insert(transport.control().clone());
                transport.own(Box::new(Registration { open: open.clone(), key, _under_cap: under_cap }));
                transport.open();
            });
            drop(in_transit);
        }
    }
    open.drain().await;
}

/// The channels that one worker has open.
struct OpenChannels {
    channels: RefCell<Slab<Control>>,
    emptied: event_listener::Event,
    server: ServerHandle,
}

impl OpenChannels {
    /// Asks every channel to finish, and resets those that remain at the deadline.
    async fn drain(&self) {
        let finish = async {
            if !self.channels.borrow().is_empty() {
                time::sleep(TIME_TO_READ).await;
            }
            self.for_each(|channel| channel.fire_event(Event::Shutdown));
            self.until_empty().await;
        };
        if time::timeout(self.server.settings().shutdown_deadline, finish).await.is_err() {
            let count = self.channels.borrow().len();
            tracing::warn!(count, "the shutdown deadline has passed; resetting the connections that remain");
            self.for_each(|channel| channel.abort(Error::Stopped));
            self.until_empty().await;
        }
    }

    fn for_each(&self, act: impl Fn(&Control)) {
        self.channels.borrow().iter().for_each(|(_, channel)| act(channel));
    }

    async fn until_empty(&self) {
        while !self.channels.borrow().is_empty() {
            self.emptied.listen().await;
        }
    }
}

/// A channel's entry in [`OpenChannels`]. The channel drops it when it has closed.
struct Registration {
    open: Rc<OpenChannels>,
    key: usize,
    _under_cap: Counted,
}

impl Drop for Registration {
    fn drop(&mut self) {
        let channel = self.open.channels.borrow_mut().remove(self.key);
        self.open.server.settings().on_connection_end.tell(|| ConnectionEnd::of(&channel));
        if self.open.channels.borrow().is_empty() {
            self.open.emptied.notify(1);
        }
    }
}
