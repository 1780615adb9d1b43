//! An in-memory network and a virtual clock, for tests that are quick and replay exactly.
//!
//! A server and its clients run unchanged on one loop. Everything that varies, from delays to where a stream is split,
//! comes from the seed. The clock jumps to the next event, so an hour's timeout takes no time.
//!
//! ```
//! use eddyline_driver::simulated::{Faults, Network};
//! use eddyline_driver::Driver;
//! use std::time::Duration;
//!
//! let network = Network::new(7, Faults::none());
//! let mut driver = network.driver();
//! driver.poll(Some(Duration::from_secs(3600)), &mut Vec::new())?;
//! assert_eq!(network.elapsed(), Duration::from_secs(3600));
//! # Ok::<(), std::io::Error>(())
//! ```

mod datagram;
mod driver;
mod listener;
mod stream;
mod world;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;
use std::{fmt, io};

pub use driver::SimulatedDriver;
use world::World;

use crate::Address;

/// What goes wrong on a [`Network`]. Chances run from 0 to 1.
///
/// The default is everything that a healthy network does and a correct program copes with: no resets.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Faults {
    /// The longest that one step, such as a delivery, is put off.
    pub max_delay: Duration,
    /// The chance that a receive takes only part of what has arrived.
    pub splits: f64,
    /// The chance that a send is taken only in part.
    pub short_writes: f64,
    /// The chance that a poll returns early with nothing.
    pub empty_wakeups: f64,
    /// The chance, at each receive, that the connection is reset.
    pub resets: f64,
    /// The chance that a datagram is lost.
    pub lost_datagrams: f64,
    /// The chance that a datagram arrives twice.
    pub duplicated_datagrams: f64,
    /// The chance that a datagram is held back for up to 10 ms, so that later ones overtake it.
    pub reordered_datagrams: f64,
}

impl Faults {
    /// A perfect network, on which nothing takes any time.
    pub fn none() -> Self {
        Self {
            max_delay: Duration::ZERO,
            splits: 0.0,
            short_writes: 0.0,
            empty_wakeups: 0.0,
            resets: 0.0,
            lost_datagrams: 0.0,
            duplicated_datagrams: 0.0,
            reordered_datagrams: 0.0,
        }
    }
}

impl Default for Faults {
    fn default() -> Self {
        Self {
            max_delay: Duration::from_millis(1),
            splits: 0.4,
            short_writes: 0.3,
            empty_wakeups: 0.05,
            resets: 0.0,
            lost_datagrams: 0.02,
            duplicated_datagrams: 0.02,
            reordered_datagrams: 0.05,
        }
    }
}

/// One machine's network. Clones share it, so a test keeps one to inspect and disturb while a loop has the driver.
///
/// A connection holds 64 KiB in each direction and a UDP socket 256 KiB, unless the receiver's `receive_buffer_bytes`
/// says otherwise.
#[derive(Clone)]
pub struct Network(Rc<RefCell<World>>);

impl Network {
    /// An empty network at time zero.
    pub fn new(seed: u64, faults: Faults) -> Self {
        Self(Rc::new(RefCell::new(World::new(seed, faults))))
    }

    /// The driver for a loop on this network.
    ///
    /// # Panics
    ///
    /// If an earlier driver still exists: one loop runs everything, since one clock cannot jump for two.
    pub fn driver(&self) -> SimulatedDriver {
        SimulatedDriver::new(Rc::clone(&self.0))
    }

    /// The virtual time since the network was made.
    pub fn elapsed(&self) -> Duration {
        self.0.borrow().now
    }

    /// How many sockets are open, listeners included. Each end of a connection counts.
    pub fn open_sockets(&self) -> usize {
        let mut world = self.0.borrow_mut();
        world.close_abandoned();
        world.sockets.len()
    }

    /// How many connections [`Faults::resets`] has hit, and so how many failures are not the program's own.
    pub fn resets(&self) -> u64 {
        self.0.borrow().resets
    }

    /// Changes what goes wrong from now on.
    pub fn set_faults(&self, faults: Faults) {
        self.0.borrow_mut().faults = faults;
    }

    /// Makes the listener at `address` report `error`, as if `accept` had failed, and stop until it is told to read
    /// again. Returns whether there is such a listener.
    pub fn fail_listener(&self, address: &Address, error: io::Error) -> bool {
        self.0.borrow_mut().fail_listener(address, error)
    }

    /// Makes every poll return at once with nothing, until the driver is rebuilt.
    pub fn spin_until_rebuilt(&self) {
        self.0.borrow_mut().spinning = true;
    }
}

impl fmt::Debug for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Network").field("elapsed", &self.elapsed()).finish_non_exhaustive()
    }
}
