//! Relaying bytes both ways once a connection has left HTTP.

use std::time::Duration;

use eddyline::channel::{Backpressure, Limits};
use eddyline::net::Incoming;
use eddyline::pipeline::Stream;
use eddyline::{Connection, Error, Event, Handle, Pipeline, time};
use futures_lite::future::{or, zip};

use crate::client::InProgress;

/// How long a WebSocket's back end has for its last words. Chromium ends its HTTP/2 stream with its Close frame, and then
/// waits for the answering one.
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(2);
/// In other protocols a client may end its side and still want a long answer. This is how long the back end may then be
/// silent.
const HALF_CLOSED_TIMEOUT: Duration = Duration::from_secs(60);
/// Close frames with the code 1001, "going away". The one for a server must be masked, here by zeros.
const CLOSE_FOR_CLIENT: &[u8] = b"\x88\x02\x03\xe9";
const CLOSE_FOR_BACK_END: &[u8] = b"\x88\x82\0\0\0\0\x03\xe9";

/// The pipeline for the client's side. When the back end has ended, both close after sending what they have.
pub(super) fn to(mut back_end: Connection<Stream>, is_websocket: bool, in_progress: InProgress) -> Pipeline {
    Pipeline::new().spawn(async move |mut client: Connection<Stream>| {
        let _in_progress = in_progress;
        // Each direction waits only for its own receiver; else two peers that both write first would deadlock.
        client.set_backpressure(Backpressure::KeepReading);
        // A client may pause for any time, as a terminal does that shows a log. The output budget bounds what such hold.
        client.set_limits(Limits { stall_timeout: Duration::MAX, ..client.limits() });
        let (to_client, to_back_end) = (client.handle(), back_end.handle());
        let [mut sent, mut received] = [(); 2].map(|()| is_websocket.then(Frames::default));
        let upstream = async {
            let is_stopping = copy(&mut client, &to_back_end, &mut sent).await?;
            // The input also ends when this server shuts down, and then the client has asked for nothing.
            if is_stopping && !to_client.peer_has_ended() {
                return Ok(End::Shutdown);
            }
            to_back_end.close_output();
            await_silence(&to_client, if is_websocket { FAREWELL_TIMEOUT } else { HALF_CLOSED_TIMEOUT }).await;
            Ok(End::Silence)
        };
        let downstream = async { copy(&mut back_end, &to_client, &mut received).await.map(|_| End::Closed) };
        let end = or(upstream, downstream).await;
        if !is_websocket && !matches!(end, Ok(End::Closed)) {
            reset_both(&to_client, &to_back_end).await;
        }
        if let (End::Shutdown, Some(sent), Some(mut received)) = (end?, sent, received) {
            _ = time::timeout(FAREWELL_TIMEOUT, finish_frame(&mut back_end, &to_client, &mut received)).await;
            for (frames, to, close) in
                [(received, to_client, CLOSE_FOR_CLIENT), (sent, to_back_end, CLOSE_FOR_BACK_END)]
            {
                if frames.is_between() && !frames.has_closed {
                    to.write(close)?;
                }
            }
        }
        Ok(())
    })
}

/// What has ended a tunnel, unless one of its connections has failed.
enum End {
    /// The back end has closed in good order.
    Closed,
    /// The client has ended its side, and the back end has said nothing for too long.
    Silence,
    Shutdown,
}

/// A WebSocket shows by a missing Close frame that it was cut. In another protocol an orderly close could pass for the
/// end of the data.
async fn reset_both(client: &Handle<Stream>, back_end: &Handle<Stream>) {
    _ = time::timeout(FAREWELL_TIMEOUT, zip(client.flushed(), back_end.flushed())).await;
    client.abort(Error::Closed);
    back_end.abort(Error::Closed);
}

/// Copies until the input ends, and returns whether this server has begun to shut down by then.
async fn copy(from: &mut Connection<Stream>, to: &Handle<Stream>, frames: &mut Option<Frames>) -> Result<bool, Error> {
    let mut is_stopping = false;
    while let Some(incoming) = from.next().await? {
        is_stopping |= matches!(incoming, Incoming::Event(Event::Shutdown));
        let Incoming::Message(bytes) = incoming else { continue };
        let mut rest = &bytes[..];
        while let Some(frames) = frames.as_mut().filter(|_| !rest.is_empty()) {
            frames.skip(&mut rest);
        }
        to.write(bytes)?;
        to.writable().await?;
    }
    Ok(is_stopping)
}

/// Relays the rest of the frame that is under way, since no other may start inside it.
async fn finish_frame(from: &mut Connection<Stream>, to: &Handle<Stream>, frames: &mut Frames) -> Result<(), Error> {
    while !frames.is_between() {
        to.writable().await?;
        let bytes = from.read().await?.ok_or(Error::Closed)?;
        let mut rest = &bytes[..];
        frames.skip(&mut rest);
        to.write(bytes.slice(..bytes.len() - rest.len()))?;
    }
    Ok(())
}

/// Waits until nothing has been sent on `channel` for `period`.
async fn await_silence(channel: &Handle<Stream>, period: Duration) {
    time::sleep(period).await;
    while time::recent() < channel.last_sent() + period {
        time::sleep_until(channel.last_sent() + period).await;
    }
}

/// Finds where the WebSocket frames of one direction end. It judges nothing, since the peers may have agreed on
/// extensions that this crate lacks.
#[derive(Default)]
struct Frames {
    /// The part of the current frame's header that has passed, until all of it has.
    header: Vec<u8>,
    payload_left: u64,
    has_closed: bool,
}

impl Frames {
    fn is_between(&self) -> bool {
        self.header.is_empty() && self.payload_left == 0
    }

    /// Takes bytes up to the end of the current frame, or of the next if none is under way.
    fn skip(&mut self, bytes: &mut &[u8]) {
        const CLOSE: u8 = 8;
        while self.payload_left == 0 {
            let Some(&byte) = bytes.split_off_first() else { return };
            self.header.push(byte);
            if let Some(len) = payload_len(&self.header) {
                self.has_closed |= self.header[0] & 0x0f == CLOSE;
                self.header.clear();
                self.payload_left = len;
                break;
            }
        }
        let len = self.payload_left.min(bytes.len() as u64);
        (*bytes, self.payload_left) = (&bytes[len as usize..], self.payload_left - len);
    }
}

/// The length of what follows a frame's length, mask included, once `header` has all of that.
fn payload_len(header: &[u8]) -> Option<u64> {
    let [_, second, extended @ ..] = header else { return None };
    let len = match second & 0x7f {
        126 => u16::from_be_bytes(extended.try_into().ok()?).into(),
        127 => u64::from_be_bytes(extended.try_into().ok()?),
        short => short.into(),
    };
    Some(len.saturating_add(if second & 0x80 == 0 { 0 } else { 4 }))
}
