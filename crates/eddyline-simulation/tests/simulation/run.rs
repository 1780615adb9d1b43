//! One seeded run: its faults, its clients, and the checks that hold for every server.

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;
use std::sync::LazyLock;
use std::time::Duration;

use eddyline::channel::{Control, Limits};
use eddyline::event_loop::{self, LoopStats};
use eddyline::net::{Protocol, ServerHandle, SocketOptions, UdpProtocol};
use eddyline::pipeline::{Builder, OwnedLink};
use eddyline::testing::{Faults, Network, for_each_seed, simulate};
use eddyline::{Client, Connection, Error, Server, spawn, time};

use crate::memory::{bytes_in_use, take_turn};

pub(crate) const ADDRESS: &str = "127.0.0.1:7000";
/// Where a relay or a proxy finds the server behind it.
pub(crate) const UPSTREAM: &str = "127.0.0.1:7001";
/// Less than any timeout of a server, so that none can rescue a connection that is stuck.
const PATIENCE: Duration = Duration::from_secs(15);
/// Past the default water marks, together with what a paused reader and the network hold.
const LONGEST_MESSAGE_BYTES: usize = 400_000;
const OFFSETS: usize = 4096;

/// A server's scenario for one seed.
pub(crate) trait Scenario: AsyncFnOnce(Rc<Run>) + Copy + 'static {}
impl<F: AsyncFnOnce(Rc<Run>) + Copy + 'static> Scenario for F {}

/// Runs the seeds below `count`, and a few of them twice to see that they replay.
pub(crate) fn sweep(count: u64, scenario: impl Scenario) {
    for_each_seed(0..count, |seed| {
        let fingerprint = check(seed, scenario);
        if seed % count.div_ceil(6) == 0 {
            assert_eq!(check(seed, scenario), fingerprint, "the seed does not replay");
        }
    });
}

/// Runs one seed. Returns a fingerprint of what happened.
fn check(seed: u64, scenario: impl Scenario) -> (Duration, LoopStats) {
    let _turn = take_turn();
    check_in_turn(seed, scenario)
}

/// Like [`check`], for a caller that has [taken its turn](take_turn).
pub(crate) fn check_in_turn(seed: u64, scenario: impl Scenario) -> (Duration, LoopStats) {
    // A thread's caches grow the first time that they meet a need. Only a leak grows at every replay.
    let mut growth = 0;
    for _ in 0..4 {
        let before = bytes_in_use();
        let fingerprint = simulate(seed, Faults::none(), async move |network| {
            scenario(Rc::new(Run::new(network.clone()))).await;
            (network.elapsed(), event_loop::handle().stats())
        });
        growth = bytes_in_use() - before;
        if growth <= 0 {
            return fingerprint;
        }
    }
    panic!("leaked {growth} bytes");
}

/// The conditions that the seed has chosen.
pub(crate) struct Run {
    network: Network,
    socket: SocketOptions,
    limits: Limits,
    longest_message_bytes: usize,
    hang_ups: Rc<Cell<u64>>,
}

impl Run {
    fn new(network: Network) -> Self {
        network.set_faults(Faults {
            max_delay: Duration::from_micros(one_of([0, 50, 1000])),
            splits: one_of([0.0, 0.4, 0.9]),
            short_writes: one_of([0.0, 0.3, 0.8]),
            empty_wakeups: one_of([0.0, 0.1]),
            resets: one_of([0.0, 0.0, 0.02]),
            lost_datagrams: one_of([0.0, 0.02, 0.05]),
            reordered_datagrams: one_of([0.0, 0.05, 0.3]),
            ..Faults::default()
        });
        // Sizes go with the network's buffers, so that each kind of run takes about as many steps.
        let (buffer_bytes, longest_message_bytes) = if one_in(16) {
            (64 << 10, LONGEST_MESSAGE_BYTES)
        } else {
            one_of([(40, 150), (700, 3000), (8192, 20_000)])
        };
        let low_marks = Limits { high_water_bytes: 64, low_water_bytes: 16, ..Limits::default() };
        Self {
            network,
            socket: SocketOptions { receive_buffer_bytes: Some(buffer_bytes), ..SocketOptions::default() },
            limits: one_of([Limits::default(), low_marks]),
            longest_message_bytes,
            hang_ups: Rc::default(),
        }
    }

    pub(crate) async fn listen(&self, address: &str, protocol: impl Protocol) -> ServerHandle {
        let server = Server::bind(address).unwrap().socket_options(self.socket.clone()).limits(self.limits);
        server.listen(protocol).await.unwrap()
    }

    pub(crate) async fn listen_udp(&self, address: &str, protocol: impl UdpProtocol) -> ServerHandle {
        Server::bind(address).unwrap().limits(self.limits).listen_udp(protocol).await.unwrap()
    }

    pub(crate) fn client(&self) -> Client {
        Client::new().socket_options(self.socket.clone()).limits(self.limits)
    }

    /// A connection to [`ADDRESS`], which [may hang up](Self::may_hang_up).
    pub(crate) async fn connect<L: OwnedLink>(&self, handlers: Builder<L>) -> Result<Connection<L>, Error> {
        let connection = self.client().open(ADDRESS, handlers).await?;
        self.may_hang_up(&connection);
        Ok(connection)
    }

    /// Now and then, resets a client's connection at some later moment.
    pub(crate) fn may_hang_up(&self, channel: &Control) {
        if one_in(8) {
            let (channel, hang_ups) = (channel.clone(), self.hang_ups.clone());
            time::after(a_while(), move || {
                hang_ups.update(|count| count + u64::from(!channel.is_closed()));
                channel.abort(Error::Closed);
            });
        }
    }

    pub(crate) fn has_had_resets(&self) -> bool {
        self.network.resets() > 0
    }

    /// Chooses a message: a range of [`text`].
    pub(crate) fn message(&self) -> Range<usize> {
        let (start, longest) = (below(OFFSETS), one_of([3, 140, self.longest_message_bytes]));
        start..start + below(longest)
    }

    /// Runs a few clients at once, and checks that each failure has a cause and that the server lets them all go.
    /// Returns whether the server is still running. The network is perfect from then on.
    pub(crate) async fn clients(
        self: &Rc<Self>,
        server: &ServerHandle,
        client: impl AsyncFnOnce(Rc<Self>) -> Result<(), Error> + Clone + 'static,
    ) -> bool {
        let stopping = server.clone();
        let shutdown = one_in(8).then(|| time::after(a_while(), move || stopping.shutdown()));
        let clients = Vec::from_iter((0..=below(3)).map(|_| spawn(client.clone()(self.clone()))));
        let mut failures = Vec::new();
        for client in clients {
            let outcome = time::timeout(PATIENCE, client).await.expect("a client was neither answered nor closed");
            failures.extend(outcome.unwrap_or_else(|panic| panic!("{panic}")).err());
        }
        shutdown.inspect(|timer| _ = timer.cancel());
        let causes = self.network.resets() + self.hang_ups.get();
        assert!(server.is_stopping() || failures.len() as u64 <= causes, "clients failed without cause: {failures:?}");
        // A connection that was reset at once may not have been accepted yet.
        time::sleep(Duration::from_millis(10)).await;
        until_idle(server).await;
        self.network.set_faults(Faults::none());
        !server.is_stopping()
    }
}

/// Stops a server whose clients have all gone.
pub(crate) async fn stop(server: ServerHandle) {
    until_idle(&server).await;
    server.shutdown();
    server.stopped().await;
}

async fn until_idle(server: &ServerHandle) {
    let deadline = time::now() + PATIENCE;
    while server.connections() > 0 {
        assert!(time::now() < deadline, "the server keeps a connection whose client has gone");
        time::sleep(Duration::from_millis(10)).await;
    }
}

/// A piece of one long text that never repeats, so that any loss, repetition or reordering shows.
pub(crate) fn text(range: Range<usize>) -> &'static str {
    static TEXT: LazyLock<String> = LazyLock::new(|| {
        let letter = |at: usize| {
            let mixed = (at as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            char::from(b'a' + ((mixed ^ (mixed >> 29)).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 60) as u8)
        };
        (0..OFFSETS + LONGEST_MESSAGE_BYTES).map(letter).collect()
    });
    &TEXT[range]
}

#[track_caller]
pub(crate) fn assert_same(received: &[u8], sent: &[u8]) {
    let common = || received.iter().zip(sent).take_while(|(ours, theirs)| ours == theirs).count();
    assert!(received == sent, "wrong bytes from {} on, of {} where {} were sent", common(), received.len(), sent.len());
}

pub(crate) fn below(bound: usize) -> usize {
    (event_loop::seed() % bound as u64) as usize
}

pub(crate) fn one_in(count: usize) -> bool {
    below(count) == 0
}

pub(crate) fn one_of<T: Copy, const N: usize>(choices: [T; N]) -> T {
    choices[below(N)]
}

pub(crate) fn a_while() -> Duration {
    Duration::from_millis(below(one_of([3, 30])) as u64)
}

/// Sometimes waits, as a slow peer or handler does.
pub(crate) async fn dawdle() {
    if one_in(4) {
        time::sleep(a_while()).await;
    }
}
