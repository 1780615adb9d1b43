//! [`SimulatedDriver`]: the [`Driver`] contract on a simulated network.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::task::{Wake, Waker};
use std::time::Duration;
use std::{fmt, io};

use super::world::{Id, World, real_descriptor};
use crate::table::Table;
use crate::{
    Address, Clock, Close, Completion, Driver, Interest, Outcome, Output, Segment, Socket, SocketOptions, Token,
    Transmit,
};

/// How long, in real time, a simulation with nothing to do waits for another thread.
const STALL_TIMEOUT: Duration = Duration::from_secs(1);
/// What a poll that does not wait costs while the network is busy, so that a loop that never sleeps still sees I/O.
const BUSY_POLL: Duration = Duration::from_micros(10);

/// A [`Driver`] on a [`Network`](super::Network). Dropping it closes its sockets.
pub struct SimulatedDriver {
    world: Rc<RefCell<World>>,
    ids: Table<Id>,
    waker: Waker,
    woken: Receiver<()>,
}

struct ChannelWaker(SyncSender<()>);

impl Wake for ChannelWaker {
    fn wake(self: Arc<Self>) {
        // Either a wake-up is waiting already or the driver has gone.
        let _ = self.0.try_send(());
    }
}

impl SimulatedDriver {
    pub(super) fn new(world: Rc<RefCell<World>>) -> Self {
        assert!(!std::mem::replace(&mut world.borrow_mut().has_driver, true), "a network has one driver at a time");
        let (sender, woken) = sync_channel(1);
        Self { world, ids: Table::new(), waker: Arc::new(ChannelWaker(sender)).into(), woken }
    }

    fn add(&mut self, token: Token, id: io::Result<Id>) {
        let mut world = self.world.borrow_mut();
        match id {
            Ok(id) => {
                self.ids.insert(token, id);
                world.sockets[id].token = Some(token);
                world.schedule(id);
            }
            Err(error) => world.reports.about(token).push(Outcome::Failed(error)),
        }
    }
}

impl Driver for SimulatedDriver {
    fn name(&self) -> &'static str {
        "simulated"
    }

    fn clock(&self) -> Clock {
        let world = Rc::clone(&self.world);
        Box::new(move || {
            let world = world.borrow();
            world.epoch + world.now
        })
    }

    fn seed(&mut self) -> u64 {
        self.world.borrow_mut().random.next()
    }

    fn is_simulated(&self) -> bool {
        true
    }

    fn waker(&self) -> Waker {
        self.waker.clone()
    }

    fn listen(&mut self, address: &Address, options: &SocketOptions) -> io::Result<(Socket, Address)> {
        let mut world = self.world.borrow_mut();
        let (id, address) = world.listen(address, options)?;
        Ok((world.export(id), address))
    }

    fn accept(&mut self, token: Token, listener: Socket) {
        self.add(token, World::import(listener));
    }

    fn attach(&mut self, token: Token, socket: Socket) {
        self.add(token, World::import(socket));
    }

    fn connect(&mut self, token: Token, address: &Address, options: &SocketOptions) {
        let id = self.world.borrow_mut().start_connecting(address, options);
        self.add(token, id);
    }

    fn bind_datagram(
        &mut self,
        address: SocketAddr,
        options: &SocketOptions,
        count: usize,
    ) -> io::Result<(Vec<Socket>, SocketAddr)> {
        let mut world = self.world.borrow_mut();
        let (ids, address) = world.bind_datagram(address, options, count)?;
        Ok((ids.into_iter().map(|id| world.export(id)).collect(), address))
    }

    fn connect_datagram(&mut self, peer: SocketAddr, options: &SocketOptions) -> io::Result<(Socket, SocketAddr)> {
        let mut world = self.world.borrow_mut();
        let (id, address) = world.connect_datagram(peer, options)?;
        Ok((world.export(id), address))
    }

    fn attach_datagram(&mut self, token: Token, socket: Socket) -> io::Result<()> {
        self.add(token, Ok(World::import(socket)?));
        Ok(())
    }

    fn send_datagrams(&mut self, token: Token, transmits: &[Transmit<'_>]) -> io::Result<usize> {
        self.world.borrow_mut().send_datagrams(*self.ids.get(token)?, transmits)
    }

    fn watch(&mut self, token: Token, _: OwnedFd) {
        self.add(token, Err(real_descriptor()));
    }

    fn await_ready(&mut self, _: Token, _: Interest) {}

    fn local_address(&self, token: Token) -> io::Result<Address> {
        Ok(self.world.borrow().sockets[*self.ids.get(token)?].address.clone())
    }

    fn set_reading(&mut self, token: Token, reading: bool) {
        if let Ok(&id) = self.ids.get(token) {
            let mut world = self.world.borrow_mut();
            world.sockets[id].reading = reading;
            if reading {
                world.schedule(id);
            }
        }
    }

    fn send(&mut self, token: Token, output: Output) -> u64 {
        let mut world = self.world.borrow_mut();
        let Ok(&id) = self.ids.get(token) else {
            world.reports.abandon(output);
            return 0;
        };
        world.send(id, output)
    }

    fn shutdown(&mut self, token: Token) {
        if let Ok(&id) = self.ids.get(token) {
            self.world.borrow_mut().shutdown(id);
        }
    }

    fn close(&mut self, token: Token, how: Close) {
        let mut world = self.world.borrow_mut();
        if let Some(id) = self.ids.remove(token) {
            world.close(id, how);
        }
        world.reports.about(token).push(Outcome::Closed);
    }

    fn close_all(&mut self) {
        self.ids.tokens().into_iter().for_each(|token| self.close(token, Close::Orderly));
        self.world.borrow_mut().reports.discard_completions();
    }

    fn pop_spent(&mut self) -> Option<Segment> {
        self.world.borrow_mut().reports.spent.pop()
    }

    fn poll(&mut self, timeout: Option<Duration>, completions: &mut Vec<Completion>) -> io::Result<bool> {
        let world = &mut *self.world.borrow_mut();
        world.close_abandoned();
        if world.spinning || world.random.chance(world.faults.empty_wakeups) {
            return Ok(false);
        }
        let woken = self.woken.try_recv().is_ok();
        let wait = match (timeout, world.next_step()) {
            _ if world.reports.has_completions() => Some(Duration::ZERO),
            (_, Some(_)) if woken => Some(BUSY_POLL),
            (Some(Duration::ZERO), Some(_)) => Some(BUSY_POLL),
            _ if woken => Some(Duration::ZERO),
            _ => timeout,
        };
        let deadline = wait.and_then(|wait| world.now.checked_add(wait));
        let mut stepped = false;
        while let Some(time) = world.next_step().filter(|&time| deadline.is_none_or(|deadline| time <= deadline)) {
            world.now = world.now.max(time);
            world.take_due_steps();
            stepped = true;
            if world.reports.has_completions() {
                break;
            }
        }
        if world.reports.has_completions() {
            world.reports.deliver(completions);
            return Ok(true);
        }
        match deadline {
            Some(deadline) => world.now = deadline,
            None if self.woken.recv_timeout(STALL_TIMEOUT).is_ok() => return Ok(true),
            None => return Err(io::Error::other("the simulation is stuck: no timer is set and nothing is under way")),
        }
        Ok(woken || stepped)
    }

    fn rebuild(&mut self) -> io::Result<()> {
        self.world.borrow_mut().spinning = false;
        Ok(())
    }
}

impl Drop for SimulatedDriver {
    fn drop(&mut self) {
        self.close_all();
        self.world.borrow_mut().has_driver = false;
        while self.pop_spent().is_some() {}
    }
}

impl fmt::Debug for SimulatedDriver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SimulatedDriver").finish_non_exhaustive()
    }
}
