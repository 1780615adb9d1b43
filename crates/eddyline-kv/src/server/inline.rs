//! Connections on the engine's own loop.
//!
//! A pipeline runs straight from the receive buffer. A lone command has no others to share its cache misses with, so
//! it waits for the end of the turn, when replies leave anyway, and runs with those of the other connections.

use std::cell::RefCell;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use eddyline::Channel;
use eddyline::event_loop::{self, Phase};
use eddyline::pipeline::Stream;

use super::Shared;
use super::executor::{ByClient, Executor};
use super::session::{Backend, Outlet};
use crate::engine::{ClientId, Engine, LookAhead, Peer};
use crate::resp::{Batch, ProtocolError, Queue, Writer};

/// Copying more than this would cost as much as the cache misses.
const MAX_GATHERED_BYTES: usize = 512;

pub(super) struct Inline {
    executor: Rc<Executor>,
    outlets: Rc<RefCell<ByClient<Rc<Outlet>>>>,
    gathered: RefCell<Gathered>,
}

/// The lone commands of this turn.
#[derive(Default)]
struct Gathered {
    commands: Queue,
    /// Whose each is, and its size as it arrived.
    senders: Vec<(ClientId, usize)>,
    reply: Writer,
}

impl Inline {
    pub(super) fn start(shared: &Arc<Shared>) -> Rc<Self> {
        Rc::new_cyclic(|inline: &Weak<Self>| {
            let inline = inline.clone();
            // Hooks run in the order that they were added, so this comes before the executor's.
            let run_gathered = event_loop::hook(Phase::Prepare, move |hook| match inline.upgrade() {
                Some(inline) => drop(inline.engine()),
                None => hook.cancel(),
            });
            run_gathered.keep_loop_alive(false);
            let outlets = Rc::<RefCell<ByClient<Rc<Outlet>>>>::default();
            let for_delivery = outlets.clone();
            let executor = Executor::start(shared, move |engine| {
                while let Some((client, outbox)) = engine.next_delivery() {
                    if let Some(outlet) = for_delivery.borrow_mut().at(client) {
                        outlet.deliver(outbox, engine.policy(client));
                    }
                }
            });
            Self { executor, outlets, gathered: RefCell::default() }
        })
    }

    /// The engine, once it has run every command that arrived earlier.
    #[inline]
    fn engine(&self) -> std::cell::RefMut<'_, Engine> {
        let (mut engine, mut gathered) = (self.executor.engine.borrow_mut(), self.gathered.borrow_mut());
        if !gathered.senders.is_empty() {
            self.run(&mut gathered, &mut engine);
        }
        engine
    }

    fn run(&self, Gathered { commands, senders, reply }: &mut Gathered, engine: &mut Engine) {
        let (mut outlets, mut look_ahead) = (self.outlets.borrow_mut(), LookAhead::default());
        for (index, (client, len)) in senders.drain(..).enumerate() {
            let outlet = outlets.at(client).as_ref().expect("commands run before their connection's client is freed");
            let mut batch = Batch::default();
            engine.look_ahead(&mut look_ahead, client, commands, index..index + 1);
            commands.peek_range(index..index + 1, &mut batch);
            engine.execute(client, &batch, reply);
            // If the channel has closed, the engine is about to hear of it.
            reply.drain(|bytes| _ = outlet.handle.write(bytes.into_owned()));
            outlet.enforce(engine.policy(client));
            outlet.acknowledged(len);
        }
        commands.clear();
    }
}

impl Backend for Inline {
    type Key = ClientId;

    fn open(&self, outlet: &Rc<Outlet>, peer: Peer) -> ClientId {
        let mut engine = self.engine();
        let client = engine.connect(peer);
        outlet.adopt(engine.policy(client));
        *self.outlets.borrow_mut().at(client) = Some(outlet.clone());
        client
    }

    #[inline]
    fn submit(
        &self,
        client: ClientId,
        outlet: &Outlet,
        batch: &Batch<'_>,
        len: usize,
        channel: &mut Channel<'_, Stream>,
    ) {
        if batch.len() == 1 && len <= MAX_GATHERED_BYTES {
            let mut gathered = self.gathered.borrow_mut();
            batch.iter().for_each(|command| gathered.commands.push(command));
            gathered.senders.push((client, len));
            return outlet.sent(len);
        }
        let mut engine = self.engine();
        let reply = &mut self.gathered.borrow_mut().reply;
        engine.execute(client, batch, reply);
        reply.drain(|bytes| channel.write(bytes));
        outlet.enforce(engine.policy(client));
    }

    fn end_input(&self, client: ClientId, error: Option<ProtocolError>) {
        self.engine().end_input(client, error);
    }

    fn close(&self, client: ClientId, has_overflowed: bool) {
        self.engine().disconnect(client, has_overflowed);
        *self.outlets.borrow_mut().at(client) = None;
    }
}
