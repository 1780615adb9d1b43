//! Connections on the engine's own loop.
//!
//! A pipeline runs straight from the receive buffer. A lone command has no others to share its cache misses with, so
//! it waits for the end of the turn, when replies leave anyway, and runs with those of the other connections.

use std::cell::RefCell;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use eddyline::event_loop::{self, Phase};
use eddyline::pipeline::{Payload, Stream};
use eddyline::{Bytes, Channel};

use super::Shared;
use super::executor::{BySeat, Executor};
use super::session::{Backend, Outlet};
use crate::engine::{Engine, LookAhead, Peer, Seat};
use crate::resp::{Batch, ProtocolError, Queue, Writer};

/// Replies this large are handed to the socket's queue whole, which costs an allocation and saves a copy.
const HAND_OVER_BYTES: usize = 16 << 10;
/// Copying more than this would cost as much as the cache misses.
const MAX_GATHERED_BYTES: usize = 512;

pub(super) struct Inline {
    executor: Rc<Executor>,
    outlets: Rc<RefCell<BySeat<Rc<Outlet>>>>,
    gathered: RefCell<Gathered>,
}

/// The lone commands of this turn.
#[derive(Default)]
struct Gathered {
    commands: Queue,
    /// Whose each is, and its size as it arrived.
    senders: Vec<(Seat, usize)>,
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
            let outlets = Rc::<RefCell<BySeat<Rc<Outlet>>>>::default();
            let for_delivery = outlets.clone();
            let executor = Executor::start(shared, move |engine| {
                while let Some((seat, outbox)) = engine.next_delivery() {
                    if let Some(outlet) = for_delivery.borrow_mut().at(seat) {
                        outlet.deliver(outbox, engine.terms(seat));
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

    fn run(&self, Gathered { commands, senders }: &mut Gathered, engine: &mut Engine) {
        let (mut outlets, mut look_ahead) = (self.outlets.borrow_mut(), LookAhead::default());
        for (index, (seat, len)) in senders.drain(..).enumerate() {
            let outlet = outlets.at(seat).as_ref().expect("commands run before their connection's seat is freed");
            let mut batch = Batch::default();
            look_ahead.take(engine, seat, commands, index..index + 1, &mut batch);
            // If the channel has closed, the engine is about to hear of it.
            engine.execute(seat, &batch, |replies, string| {
                send(replies, string, |bytes| _ = outlet.handle.write(bytes.into_owned()));
            });
            outlet.enforce(engine.terms(seat));
            outlet.acknowledged(len);
        }
        commands.clear();
    }
}

#[inline]
fn send(replies: &mut Writer, string: Option<Bytes>, mut write: impl FnMut(Payload<'_>)) {
    match replies.len() {
        0 => {}
        HAND_OVER_BYTES.. => write(replies.take().into()),
        _ => {
            write(replies.as_bytes().into());
            replies.clear();
        }
    }
    if let Some(string) = string {
        write(string.into());
    }
}

impl Backend for Inline {
    type Key = Seat;

    fn open(&self, outlet: &Rc<Outlet>, peer: Peer) -> Seat {
        let mut engine = self.engine();
        let seat = engine.connect(peer);
        outlet.adopt(engine.terms(seat));
        *self.outlets.borrow_mut().at(seat) = Some(outlet.clone());
        seat
    }

    #[inline]
    fn submit(&self, seat: Seat, outlet: &Outlet, batch: &Batch<'_>, len: usize, channel: &mut Channel<'_, Stream>) {
        if batch.len() == 1 && len <= MAX_GATHERED_BYTES {
            let mut gathered = self.gathered.borrow_mut();
            batch.iter().for_each(|command| gathered.commands.push(command));
            gathered.senders.push((seat, len));
            return outlet.sent(len);
        }
        let mut engine = self.engine();
        engine.execute(seat, batch, |replies, string| {
            send(replies, string, |bytes| channel.write(bytes));
            outlet.limit_output();
        });
        outlet.enforce(engine.terms(seat));
    }

    fn end_input(&self, seat: Seat, error: Option<ProtocolError>) {
        self.engine().end_input(seat, error);
    }

    fn close(&self, seat: Seat, has_overflowed: bool) {
        self.engine().disconnect(seat, has_overflowed);
        *self.outlets.borrow_mut().at(seat) = None;
    }
}
