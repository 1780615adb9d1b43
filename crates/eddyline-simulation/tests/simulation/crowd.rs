//! A crowd of connections that are held, and then all reset and reconnect at once.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use eddyline::channel::Control;
use eddyline::handler::Relay;
use eddyline::net::{Protocol, ServerHandle};
use eddyline::pipeline::{Input, Stream};
use eddyline::testing::{Faults, simulate};
use eddyline::{Application, Channel, Client, Error, Pipeline, Server, spawn, time};
use eddyline_http::{Http, Router, websocket};
use eddyline_kv::Config;
use rustix::time::{ClockId, clock_gettime};

use crate::memory::{bytes_in_use, take_turn};
use crate::run::{ADDRESS, UPSTREAM, stop};

const KINDS: [Kind; 4] = [Kind::Http, Kind::WebSocket, Kind::Relay, Kind::Cache];

#[derive(Clone, Copy, Debug)]
enum Kind {
    Http,
    WebSocket,
    Relay,
    Cache,
}

impl Kind {
    /// The server at [`ADDRESS`], and then any behind it.
    async fn start(self) -> Vec<ServerHandle> {
        let site = Router::new()
            .get("/", |_| "hello")
            .get("/echo", |request| websocket::accept(request).handle(|message, channel| channel.write(message)));
        match self {
            Self::Http | Self::WebSocket => vec![listen(ADDRESS, Http::new(site)).await],
            Self::Relay => vec![listen(ADDRESS, Relay::to(UPSTREAM)).await, listen(UPSTREAM, Http::new(site)).await],
            Self::Cache => {
                let config = Config::from_args(["--maxclients", "2000000"]).unwrap();
                vec![eddyline_kv::Server::new(config).bind(ADDRESS).listen().await.unwrap()]
            }
        }
    }

    /// A client's request. Each answer ends in `hello`, but for a line ending.
    fn request(self) -> &'static [u8] {
        match self {
            Self::Http | Self::Relay => b"GET / HTTP/1.1\r\nHost: x\r\n\r\n",
            Self::WebSocket => {
                b"GET /echo HTTP/1.1\r\nHost: x\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Version: 13\r\n\
                  Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n\r\n\x81\x85\0\0\0\0hello"
            }
            Self::Cache => b"SET key hello\r\nGET key\r\n",
        }
    }
}

/// While they reconnect, clients' old connections count beside their new ones.
async fn listen(address: &str, protocol: impl Protocol) -> ServerHandle {
    Server::bind(address).unwrap().max_connections(2_000_000).listen(protocol).await.unwrap()
}

/// What one connection costs, with its client's end and its share of the simulated network.
#[derive(Clone, Copy, Debug)]
struct Cost {
    held_bytes: usize,
    held_again_bytes: usize,
    reconnecting: Duration,
}

fn cost(kind: Kind, count: usize) -> Cost {
    let _turn = take_turn();
    simulate(0, Faults { splits: 0.0, short_writes: 0.0, ..Faults::default() }, async move |_| {
        let servers = kind.start().await;
        let empty = bytes_in_use();
        let bytes_each = || (bytes_in_use() - empty).cast_unsigned() / count;
        let hang_up = |crowd: Vec<Control>| crowd.iter().for_each(|channel| channel.abort(Error::Closed));

        let crowd = gather(kind, count, &servers).await;
        let (held_bytes, began) = (bytes_each(), cpu_time());
        hang_up(crowd);
        let crowd = gather(kind, count, &servers).await;
        let (held_again_bytes, reconnecting) = (bytes_each(), (cpu_time() - began) / count as u32);
        hang_up(crowd);
        for server in servers {
            stop(server).await;
        }
        Cost { held_bytes, held_again_bytes, reconnecting }
    })
}

/// Connects `count` clients at once, and holds them for a second after the last has had its answer.
async fn gather(kind: Kind, count: usize, servers: &[ServerHandle]) -> Vec<Control> {
    let (crowd, answered) = (Rc::new(RefCell::new(Vec::with_capacity(count))), Rc::new(Cell::new(0)));
    let client = Rc::new(Client::new());
    for _ in 0..count {
        let (client, crowd, answered) = (client.clone(), crowd.clone(), answered.clone());
        spawn(async move {
            let pipeline = Pipeline::new().finish(Visitor { request: kind.request(), answered });
            let channel = client.connect(ADDRESS, pipeline).await.unwrap();
            crowd.borrow_mut().push(channel);
        });
    }
    let answers = async {
        while answered.get() < count {
            time::sleep(Duration::from_millis(10)).await;
        }
    };
    time::timeout(Duration::from_secs(10), answers).await.expect("a client was not answered");
    time::sleep(Duration::from_secs(1)).await;
    assert!(servers.iter().all(|server| server.connections() == count));
    crowd.take()
}

struct Visitor {
    request: &'static [u8],
    answered: Rc<Cell<usize>>,
}

impl Application<Stream> for Visitor {
    fn opened(&mut self, channel: &mut Channel<'_, Stream>) {
        channel.write(self.request);
    }

    fn read(&mut self, input: Input<'_>, _: &mut Channel<'_, Stream>) {
        if input.take_all().trim_ascii_end().ends_with(b"hello") {
            self.answered.update(|count| count + 1);
        }
    }
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap()
}

/// Tables that grow by doubling are between half full and full, which this allows for.
#[track_caller]
fn assert_memory_is_flat(few: Cost, many: Cost) {
    assert!(many.held_bytes < few.held_bytes * 3 / 2, "{few:?} grew to {many:?}");
    assert!(many.held_again_bytes < few.held_again_bytes * 3 / 2, "{few:?} grew to {many:?}");
}

#[test]
fn memory_per_connection_stays_flat_as_a_crowd_grows_and_reconnects() {
    KINDS.into_iter().for_each(|kind| assert_memory_is_flat(cost(kind, 300), cost(kind, 3000)));
}

fn a_million_cost_each_what_ten_thousand_do(kind: Kind) {
    let [few, _, many] = [10_000, 100_000, 1_000_000].map(|count| {
        let cost = cost(kind, count);
        println!("{kind:?}, {count} connections: {cost:?}");
        cost
    });
    assert_memory_is_flat(few, many);
    // A crowd that outgrows the processor's caches costs more, but anything quadratic would cost 100 times more.
    assert!(many.reconnecting < few.reconnecting * 4, "{few:?} grew to {many:?}");
}

macro_rules! a_million {
    ($($test:ident: $kind:ident),*) => {$(
        #[test]
        #[ignore = "takes minutes and gigabytes, and compares CPU times"]
        fn $test() {
            a_million_cost_each_what_ten_thousand_do(Kind::$kind);
        }
    )*};
}

a_million!(a_million_http: Http, a_million_websocket: WebSocket, a_million_relay: Relay, a_million_cache: Cache);
