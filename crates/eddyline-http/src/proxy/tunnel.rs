//! Relaying bytes both ways once a connection has left HTTP.

use std::time::Duration;

use eddyline::channel::Backpressure;
use eddyline::pipeline::Stream;
use eddyline::{Connection, Error, Handle, Pipeline, time};
use futures_lite::future::or;

/// How long a back end has for its last words once the client has ended its side. Chromium ends its HTTP/2 stream with
/// its Close frame, and then waits for the answering one.
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(2);

/// The pipeline for the client's side. When either side has ended, both close after sending what they have.
pub(super) fn to(mut back_end: Connection<Stream>) -> Pipeline {
    Pipeline::new().spawn(async move |mut client: Connection<Stream>| {
        // Each direction waits only for its own receiver; else two peers that both write first would deadlock.
        client.set_backpressure(Backpressure::KeepReading);
        let (to_client, to_back_end) = (client.handle(), back_end.handle());
        let upstream = async {
            copy(&mut client, &to_back_end).await?;
            // The input also ends when this server shuts down, and then the client has asked for nothing.
            if to_client.peer_has_ended() {
                to_back_end.close_output();
                time::sleep(FAREWELL_TIMEOUT).await;
            }
            Ok(())
        };
        or(upstream, copy(&mut back_end, &to_client)).await
    })
}

async fn copy(from: &mut Connection<Stream>, to: &Handle<Stream>) -> Result<(), Error> {
    while let Some(bytes) = from.read().await? {
        to.write(bytes)?;
        to.writable().await?;
    }
    Ok(())
}
