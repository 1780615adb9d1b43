//! What a server tells its hook about each connection that has ended.

use std::sync::Arc;

use super::Address;
use crate::channel::{ChannelId, Control};
use crate::{Error, event_loop};

/// A connection that has ended, as [`Server::on_connection_end`](super::Server::on_connection_end) hears of it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ConnectionEnd {
    /// The channel, unless the connection ended before it had one.
    pub id: Option<ChannelId>,
    /// The far end, as [`Control::peer_address`](crate::channel::Control::peer_address) last gave it.
    pub peer: Address,
    /// Why it ended.
    pub reason: EndReason,
}

impl ConnectionEnd {
    pub(super) fn of(channel: &Control) -> Self {
        let reason = channel.error().map_or(EndReason::Clean, EndReason::Failed);
        Self { id: Some(channel.id()), peer: channel.peer_address(), reason }
    }
}

/// Why a connection ended.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum EndReason {
    /// It closed with no error.
    #[error("it closed cleanly")]
    Clean,
    /// The socket, a handler or the connection's task failed, or a shutdown ran out of time.
    #[error(transparent)]
    Failed(Error),
    /// The server was at [`max_connections`](super::Server::max_connections).
    #[error("the server was at `max_connections`")]
    Refused,
}

#[derive(Clone, Default)]
pub(super) struct EndHook(Option<Arc<EndCallback>>);

type EndCallback = dyn Fn(ConnectionEnd) + Send + Sync;

crate::opaque_debug!(EndHook);

impl EndHook {
    pub(super) fn new(callback: impl Fn(ConnectionEnd) + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(callback)))
    }

    /// Calls `describe` only if there is a callback.
    pub(super) fn tell(&self, describe: impl FnOnce() -> ConnectionEnd) {
        if let Some(callback) = &self.0 {
            event_loop::contain_panic(|| callback(describe()));
        }
    }

    pub(super) fn tell_of_unopened(&self, peer: Address, reason: EndReason) {
        self.tell(|| ConnectionEnd { id: None, peer, reason });
    }
}
