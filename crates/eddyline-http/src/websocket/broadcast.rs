//! Framing a message once for many WebSockets.

use eddyline::pipeline::{Context, Input, Sink, Stream};
use eddyline::{Error, Handler};

use super::frame::{Header, Opcode};
use super::{Messages, Outgoing};

/// The codec for a [`ChannelGroup`](eddyline::channel::ChannelGroup) of a server's WebSockets. Messages go
/// uncompressed, which every client accepts. To end a member, use its `close`.
///
/// ```
/// use eddyline::channel::ChannelGroup;
/// use eddyline_http::{Router, websocket};
///
/// let room = ChannelGroup::new().then(websocket::Broadcast);
/// let router = Router::new().get("/chat", move |request| {
///     let room = room.clone();
///     websocket::accept(request).spawn(async move |mut socket| {
///         room.join(socket.id(), &socket.handle());
///         while let Some(message) = socket.read().await? {
///             room.broadcast_from(&socket, message)?;
///         }
///         Ok(())
///     })
/// });
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Broadcast;

impl Handler<Stream> for Broadcast {
    type Above = Messages;

    fn read(&mut self, _: Input<'_>, context: &mut Context<'_, Stream, Self>) {
        context.fail(Error::Malformed("`websocket::Broadcast` only writes; use `websocket::accept` for a connection"));
    }

    fn write(&mut self, Outgoing { opcode, payload }: Outgoing<'_>, below: &mut dyn Sink<Stream>) {
        if opcode == Opcode::Close {
            return below.refuse(Error::Malformed("a Close frame cannot go through a group; close the member"));
        }
        let header = Header { opcode, is_final: true, is_compressed: false, mask: None, len: payload.size().total() };
        below.write(header.encode(&mut [0; 14]).into());
        below.write(payload);
    }
}
