//! A relay between one client and a server, which loses datagrams and changes the port that the server sees.

use std::cell::{Cell, RefCell};
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;

use eddyline::net::UdpSocket;
use eddyline::task::JoinHandle;

pub(crate) struct Nat {
    shared: Rc<Shared>,
    front_task: Option<JoinHandle<io::Result<()>>>,
}

struct Shared {
    front: UdpSocket,
    server: SocketAddr,
    client: Cell<Option<SocketAddr>>,
    back: RefCell<Option<(UdpSocket, JoinHandle<io::Result<()>>)>>,
    loss: Cell<f64>,
    random: RefCell<fastrand::Rng>,
}

impl Nat {
    /// Loses this share of the datagrams in each direction.
    pub(crate) fn new(server: SocketAddr, loss: f64) -> Self {
        let front = UdpSocket::bind(([127, 0, 0, 1], 0).into()).unwrap();
        let (client, back, random) = (Cell::new(None), RefCell::new(None), fastrand::Rng::with_seed(1).into());
        let shared = Rc::new(Shared { front, server, client, back, loss: loss.into(), random });
        let relay = shared.clone();
        let front_task = shared.front.on_datagram(move |datagram, client, _| {
            relay.client.set(Some(client));
            if let Some((back, _)) = relay.back.borrow().as_ref().filter(|_| relay.passes()) {
                _ = back.send(datagram);
            }
        });
        let nat = Self { shared, front_task: Some(front_task) };
        nat.change_port();
        nat
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.shared.front.local_address().unwrap()
    }

    pub(crate) fn set_loss(&self, loss: f64) {
        self.shared.loss.set(loss);
    }

    /// What the server sends to the former port is lost.
    pub(crate) fn change_port(&self) {
        let (back, relay) = (UdpSocket::connect(self.shared.server).unwrap(), self.shared.clone());
        let task = back.on_datagram(move |datagram, _, _| {
            if let Some(client) = relay.client.get().filter(|_| relay.passes()) {
                _ = relay.front.send_to(datagram, client);
            }
        });
        self.shared.back.replace(Some((back, task))).into_iter().for_each(|(_, task)| task.abort());
    }
}

impl Shared {
    fn passes(&self) -> bool {
        self.random.borrow_mut().f64() >= self.loss.get()
    }
}

impl Drop for Nat {
    fn drop(&mut self) {
        self.front_task
            .take()
            .into_iter()
            .chain(self.shared.back.take().map(|(_, task)| task))
            .for_each(JoinHandle::abort);
    }
}
