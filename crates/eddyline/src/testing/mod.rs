//! Testing handlers and servers without a socket or a real clock.

mod memory;
mod simulation;

use std::cell::RefCell;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use eddyline_driver::Socket;
pub use eddyline_driver::simulated::{Faults, Network};

use self::memory::{MemoryDriver, Peer};
pub use self::simulation::{for_each_seed, simulate, simulated_loop};
use crate::channel::{Backpressure, Budget, Control};
use crate::event_loop::{LoopOptions, current};
use crate::net::{Address, Protocol};
use crate::transport::{Setup, Transport};
use crate::{EventLoop, Pipeline};

fn loop_on(driver: Box<dyn eddyline_driver::Driver>) -> EventLoop {
    EventLoop::with_driver(driver, &LoopOptions::default()).expect("the default options are valid")
}

/// One accepted channel in memory, with the test as its peer.
///
/// It runs on a real loop, so timers, tasks and handles all work. Each method runs that loop until it has nothing left
/// to do. The clock moves only by [`advance`](Self::advance).
///
/// ```
/// use eddyline::{Pipeline, codec::Lines, testing::TestChannel};
///
/// let shout = Pipeline::new().then(Lines::new()).handle(|line, channel| channel.write(line.to_uppercase()));
/// let channel = TestChannel::new(shout);
/// channel.receive("he");
/// channel.receive("llo\r\n");
/// assert_eq!(channel.take_output(), b"HELLO\n");
/// ```
#[derive(Debug)]
pub struct TestChannel {
    control: Control,
    peer: Rc<RefCell<Peer>>,
    event_loop: EventLoop,
}

impl TestChannel {
    /// Opens a channel with `pipeline`.
    pub fn new(pipeline: Pipeline) -> Self {
        Self::open(|| pipeline)
    }

    /// Opens a channel as a server would that speaks `protocol`. The pipeline is built on the channel's loop.
    pub fn serving(protocol: impl Protocol) -> Self {
        Self::open(|| Arc::new(protocol).on_loop()())
    }

    fn open(pipeline: impl FnOnce() -> Pipeline) -> Self {
        let peer = Rc::<RefCell<Peer>>::default();
        let event_loop = loop_on(Box::new(MemoryDriver(peer.clone())));
        let control = event_loop.enter(|| {
            let (limits, backpressure) = (Rc::default(), Backpressure::PauseReading);
            let setup = Setup {
                pipeline: pipeline(),
                peer: Address::Ip(memory::PEER_ADDRESS),
                limits,
                input_budget: Budget::unlimited(),
                backpressure,
            };
            Transport::attach(&current(), Socket::Virtual(Box::new(())), setup).control().clone()
        });
        let channel = Self { control, peer, event_loop };
        channel.settle();
        channel
    }

    /// The peer sends `bytes`, which arrive in one piece.
    pub fn receive(&self, bytes: impl AsRef<[u8]>) {
        self.as_peer(|peer| peer.send(bytes.as_ref()));
    }

    /// The peer ends its half of the connection.
    pub fn end_input(&self) {
        self.as_peer(Peer::end);
    }

    /// The peer resets the connection.
    pub fn reset(&self) {
        self.as_peer(|peer| peer.fail(io::ErrorKind::ConnectionReset.into()));
    }

    /// Takes what the channel has sent since the last call.
    pub fn take_output(&self) -> Vec<u8> {
        self.settle();
        std::mem::take(&mut self.peer.borrow_mut().received)
    }

    /// Whether the channel has ended its half of the connection.
    pub fn output_has_ended(&self) -> bool {
        self.settle();
        self.peer.borrow().saw_end
    }

    /// The peer takes only this many more bytes, like a slow reader; `None`, as at first, takes everything.
    pub fn set_window(&self, bytes: Option<u64>) {
        self.as_peer(|peer| peer.window = bytes);
    }

    /// Moves the clock on, firing each timer at its time.
    pub fn advance(&self, duration: Duration) {
        self.settle();
        let end = self.peer.borrow().now + duration;
        while self.peer.borrow().now < end {
            let next = self.event_loop.enter(|| current().next_timer());
            self.as_peer(|peer| peer.now = next.map_or(end, |next| next.clamp(peer.now, end)));
        }
    }

    /// Runs `action` on the channel's loop, where it can spawn tasks and use handles.
    pub fn on_loop<T>(&self, action: impl FnOnce() -> T) -> T {
        let result = self.event_loop.enter(action);
        self.settle();
        result
    }

    /// The channel's controls. What is asked of them happens during the next call here.
    pub fn control(&self) -> &Control {
        &self.control
    }

    fn as_peer(&self, action: impl FnOnce(&mut Peer)) {
        action(&mut self.peer.borrow_mut());
        self.settle();
    }

    fn settle(&self) {
        loop {
            self.event_loop.run_nowait().expect("the in-memory driver does not fail");
            if !self.event_loop.has_work() && !self.peer.borrow().has_news() {
                return;
            }
        }
    }
}
