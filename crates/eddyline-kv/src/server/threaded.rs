//! `--io-threads`: other loops read, parse and write, and trade one parcel a turn with the engine's loop.
//!
//! The queues need no bound of their own. A connection is paused while too much of its input is in flight, and its
//! output is counted against its limit as it arrives.

use std::cell::RefCell;
use std::collections::HashMap;
use std::mem;
use std::rc::Rc;
use std::sync::Arc;

use async_channel::{Receiver, Sender};
use eddyline::Channel;
use eddyline::channel::ChannelId;
use eddyline::event_loop::{self, Phase};
use eddyline::pipeline::Stream;

use super::Shared;
use super::executor::{ByClient, Executor, ShutdownGuard};
use super::session::{Backend, Outlet};
use crate::engine::{ClientId, Engine, LookAhead, Peer, Policy};
use crate::resp::{Batch, ProtocolError, Queue, Writer};

/// Where I/O loops send their parcels.
pub(super) type Address = Sender<Parcel>;

/// What one I/O loop's connections said in one turn.
pub(super) struct Parcel {
    reply_to: Sender<Vec<Delivery>>,
    notes: Vec<(ChannelId, Note)>,
    commands: Queue,
}

enum Note {
    Opened(Peer),
    /// The parcel's next `count` commands, which arrived as `bytes` bytes.
    Commands {
        count: usize,
        bytes: usize,
    },
    InputEnded(Option<ProtocolError>),
    Closed {
        has_overflowed: bool,
    },
}

struct Delivery {
    to: ChannelId,
    outbox: Writer,
    policy: Policy,
    acknowledged_bytes: usize,
}

/// Opening counts as input in flight, so that a connection waits for its policy before it is held to them.
const OPENING_BYTES: usize = 1;

/// One I/O loop's end.
pub(super) struct Lane {
    outlets: RefCell<HashMap<ChannelId, Rc<Outlet>>>,
    notes: RefCell<Vec<(ChannelId, Note)>>,
    commands: RefCell<Queue>,
    deliveries: Receiver<Vec<Delivery>>,
}

impl Lane {
    pub(super) fn start(dispatcher: Address) -> Rc<Self> {
        let (reply_to, deliveries) = async_channel::unbounded();
        let (outlets, notes, commands) = Default::default();
        let lane = Rc::new(Self { outlets, notes, commands, deliveries: deliveries.clone() });
        let weak = Rc::downgrade(&lane);
        let send = move |hook: &event_loop::Hook| match weak.upgrade() {
            Some(lane) if lane.notes.borrow().is_empty() => {}
            Some(lane) => {
                let (notes, commands) = (lane.notes.take(), lane.commands.take());
                // The dispatcher has gone only if the server is stopping.
                _ = dispatcher.try_send(Parcel { reply_to: reply_to.clone(), notes, commands });
            }
            None => hook.cancel(),
        };
        event_loop::hook(Phase::Prepare, send).keep_loop_alive(false);
        let weak = Rc::downgrade(&lane);
        eddyline::spawn(async move {
            while let (Ok(deliveries), Some(lane)) = (deliveries.recv().await, weak.upgrade()) {
                deliveries.into_iter().for_each(|delivery| lane.deliver(delivery));
            }
        });
        lane
    }

    fn deliver(&self, delivery: Delivery) {
        if let Some(outlet) = self.outlets.borrow().get(&delivery.to) {
            outlet.deliver(delivery.outbox, delivery.policy);
            outlet.acknowledged(delivery.acknowledged_bytes);
        }
    }

    fn note(&self, id: ChannelId, note: Note) {
        self.notes.borrow_mut().push((id, note));
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        self.deliveries.close();
    }
}

impl Backend for Lane {
    type Key = ChannelId;

    fn open(&self, outlet: &Rc<Outlet>, peer: Peer) -> ChannelId {
        let id = outlet.handle.id();
        self.outlets.borrow_mut().insert(id, outlet.clone());
        self.note(id, Note::Opened(peer));
        outlet.sent(OPENING_BYTES);
        id
    }

    fn submit(&self, id: ChannelId, outlet: &Outlet, batch: &Batch<'_>, bytes: usize, _: &mut Channel<'_, Stream>) {
        let mut commands = self.commands.borrow_mut();
        batch.iter().for_each(|command| commands.push(command));
        self.note(id, Note::Commands { count: batch.len(), bytes });
        outlet.sent(bytes);
    }

    fn end_input(&self, id: ChannelId, error: Option<ProtocolError>) {
        self.note(id, Note::InputEnded(error));
    }

    fn close(&self, id: ChannelId, has_overflowed: bool) {
        self.outlets.borrow_mut().remove(&id);
        self.note(id, Note::Closed { has_overflowed });
    }
}

/// The engine's end.
#[derive(Default)]
struct Dispatcher {
    clients: HashMap<ChannelId, ClientId>,
    routes: ByClient<Route>,
    /// Each I/O loop, with this turn's deliveries for it.
    lanes: Vec<(Sender<Vec<Delivery>>, Vec<Delivery>)>,
}

struct Route {
    id: ChannelId,
    lane: usize,
    unacknowledged_bytes: usize,
}

/// Runs an engine on the current loop, until the server has stopped.
pub(super) fn dispatch(shared: &Arc<Shared>, parcels: Receiver<Parcel>) {
    let dispatcher = Rc::new(RefCell::new(Dispatcher::default()));
    let for_delivery = dispatcher.clone();
    let executor = Executor::start(shared, move |engine| for_delivery.borrow_mut().deliver(engine));
    let (server, queue) = (ShutdownGuard(shared.clone()), parcels.clone());
    eddyline::spawn(async move {
        let _server = server;
        while let Ok(parcel) = parcels.recv().await {
            dispatcher.borrow_mut().unpack(&parcel, &mut executor.engine.borrow_mut());
            // Replies leave between parcels, however fast those arrive.
            eddyline::task::yield_now().await;
        }
    });
    let handle = shared.handle.wait().clone();
    eddyline::spawn(async move {
        handle.stopped().await;
        queue.close();
    });
}

impl Dispatcher {
    fn unpack(&mut self, parcel: &Parcel, engine: &mut Engine) {
        let (mut next, mut look_ahead) = (0, LookAhead::default());
        for (id, note) in &parcel.notes {
            match *note {
                Note::Opened(peer) => {
                    let (client, lane) = (engine.connect(peer), self.lane(&parcel.reply_to));
                    self.clients.insert(*id, client);
                    *self.routes.at(client) = Some(Route { id: *id, lane, unacknowledged_bytes: OPENING_BYTES });
                    engine.request_delivery(client);
                }
                Note::Commands { count, bytes } => {
                    let (client, mut batch) = (self.clients[id], Batch::default());
                    engine.look_ahead(&mut look_ahead, client, &parcel.commands, next..next + count);
                    parcel.commands.peek_range(next..next + count, &mut batch);
                    next += count;
                    engine.execute_for_delivery(client, &batch);
                    self.routes.at(client).iter_mut().for_each(|route| route.unacknowledged_bytes += bytes);
                }
                Note::InputEnded(error) => engine.end_input(self.clients[id], error),
                Note::Closed { has_overflowed } => {
                    let client = self.clients.remove(id).expect("a connection opens before it closes");
                    *self.routes.at(client) = None;
                    engine.disconnect(client, has_overflowed);
                }
            }
        }
    }

    fn lane(&mut self, reply_to: &Sender<Vec<Delivery>>) -> usize {
        self.lanes.iter().position(|(lane, _)| lane.same_channel(reply_to)).unwrap_or_else(|| {
            self.lanes.push((reply_to.clone(), Vec::new()));
            self.lanes.len() - 1
        })
    }

    fn deliver(&mut self, engine: &mut Engine) {
        while let Some((client, outbox)) = engine.next_delivery() {
            if let Some(route) = self.routes.at(client) {
                let (policy, acknowledged_bytes) = (engine.policy(client), mem::take(&mut route.unacknowledged_bytes));
                self.lanes[route.lane].1.push(Delivery { to: route.id, outbox, policy, acknowledged_bytes });
            }
        }
        for (lane, deliveries) in self.lanes.iter_mut().filter(|(_, deliveries)| !deliveries.is_empty()) {
            // A lane has gone only if all its connections have.
            _ = lane.try_send(mem::take(deliveries));
        }
    }
}
