//! Connections on the engine's own loop. Commands run straight from the receive buffer.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use eddyline::Channel;
use eddyline::pipeline::Stream;

use super::Shared;
use super::executor::{BySeat, Executor};
use super::session::{Backend, Outlet};
use crate::engine::{Peer, Seat};
use crate::resp::{Batch, ProtocolError};

/// Replies this large are handed to the socket's queue whole, which costs an allocation and saves a copy.
const HAND_OVER_BYTES: usize = 16 << 10;

pub(super) struct Inline {
    executor: Rc<Executor>,
    outlets: Rc<RefCell<BySeat<Rc<Outlet>>>>,
}

impl Inline {
    pub(super) fn start(shared: &Arc<Shared>) -> Rc<Self> {
        let outlets = Rc::new(RefCell::new(BySeat::<Rc<Outlet>>::default()));
        let for_delivery = outlets.clone();
        let executor = Executor::start(shared, move |engine| {
            while let Some((seat, bytes)) = engine.next_delivery() {
                if let Some(outlet) = for_delivery.borrow_mut().at(seat) {
                    outlet.deliver(bytes, engine.terms(seat));
                }
            }
        });
        Rc::new(Self { executor, outlets })
    }
}

impl Backend for Inline {
    type Key = Seat;

    fn open(&self, outlet: &Rc<Outlet>, peer: Peer) -> Seat {
        let mut engine = self.executor.engine.borrow_mut();
        let seat = engine.connect(peer);
        outlet.adopt(engine.terms(seat));
        *self.outlets.borrow_mut().at(seat) = Some(outlet.clone());
        seat
    }

    #[inline]
    fn submit(&self, seat: Seat, outlet: &Outlet, batch: &Batch<'_>, _: usize, channel: &mut Channel<'_, Stream>) {
        let mut engine = self.executor.engine.borrow_mut();
        engine.execute(seat, batch, |replies| {
            if replies.len() >= HAND_OVER_BYTES {
                channel.write(replies.take());
                outlet.limit_output();
            } else {
                channel.write(replies.as_bytes());
                replies.clear();
            }
        });
        outlet.enforce(engine.terms(seat));
    }

    fn end_input(&self, seat: Seat, error: Option<ProtocolError>) {
        self.executor.engine.borrow_mut().end_input(seat, error);
    }

    fn close(&self, seat: Seat, has_overflowed: bool) {
        *self.outlets.borrow_mut().at(seat) = None;
        self.executor.engine.borrow_mut().disconnect(seat, has_overflowed);
    }
}
