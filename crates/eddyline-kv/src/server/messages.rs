//! What connections and the executor tell each other.

use eddyline::Bytes;
use eddyline::pipeline::Payload;

use crate::engine::{BufferReport, Peer, Policy};
use crate::resp::Queue;

/// Numbers the connections of one loop. A number is reused once the executor has released it.
pub(super) type ConnectionId = usize;

/// Opening counts as input in flight, so that a connection waits for its policy before it is held to one.
pub(super) const OPENING_BYTES: usize = 1;

/// What one loop's connections have said since the executor last heard from them, in order.
#[derive(Default)]
pub(super) struct Requests {
    pub(super) list: Vec<(ConnectionId, Request)>,
    pub(super) commands: Queue,
}

pub(super) enum Request {
    Opened(Box<Peer>),
    /// The next `count` of [`Requests::commands`], which arrived as `bytes` bytes.
    Commands {
        count: usize,
        bytes: usize,
        report: BufferReport,
    },
    Report(BufferReport),
    /// No more commands will come. If that is for an error, this has its text.
    InputEnded(Option<String>),
    Closed,
}

/// Takes what the executor has for the connections of one loop.
pub(super) trait Responder {
    fn write(&mut self, connection: ConnectionId, output: Payload<'_>);
    /// Follows the writes to a connection. `acknowledged_bytes` of its input have reached the engine since last time.
    fn update(&mut self, connection: ConnectionId, policy: Policy, acknowledged_bytes: usize);
    /// Says that the executor has heard of the connection's end, and will not name it again.
    fn release(&mut self, connection: ConnectionId);
}

/// A record of calls to a [`Responder`], on its way to another thread.
#[derive(Default)]
pub(super) struct Responses {
    list: Vec<(ConnectionId, Response)>,
    bytes: Vec<u8>,
}

enum Response {
    /// This many of [`Responses::bytes`].
    Copied(usize),
    Shared(Bytes),
    Update(Policy, usize),
    Released,
}

impl Responses {
    pub(super) fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    pub(super) fn replay(self, responder: &mut dyn Responder) {
        let mut bytes = self.bytes.as_slice();
        for (connection, response) in self.list {
            match response {
                Response::Copied(len) => responder.write(connection, bytes.split_off(..len).unwrap_or_default().into()),
                Response::Shared(bytes) => responder.write(connection, bytes.into()),
                Response::Update(policy, acknowledged_bytes) => {
                    responder.update(connection, policy, acknowledged_bytes)
                }
                Response::Released => responder.release(connection),
            }
        }
    }
}

impl Responder for Responses {
    fn write(&mut self, connection: ConnectionId, output: Payload<'_>) {
        let response = match output {
            Payload::Shared(bytes) => Response::Shared(bytes),
            other => {
                let bytes = other.as_slice().expect("no reply is in a file");
                self.bytes.extend_from_slice(bytes);
                Response::Copied(bytes.len())
            }
        };
        self.list.push((connection, response));
    }

    fn update(&mut self, connection: ConnectionId, policy: Policy, acknowledged_bytes: usize) {
        self.list.push((connection, Response::Update(policy, acknowledged_bytes)));
    }

    fn release(&mut self, connection: ConnectionId) {
        self.list.push((connection, Response::Released));
    }
}
