//! Relaying bytes both ways once a connection has left HTTP.

use eddyline::channel::Backpressure;
use eddyline::pipeline::Stream;
use eddyline::{Connection, Error, Handle, Pipeline};
use futures_lite::future::or;

/// The pipeline for the client's side. When either side ends, both close after sending what they have.
pub(super) fn to(mut back_end: Connection<Stream>) -> Pipeline {
    Pipeline::new().spawn(async move |mut client: Connection<Stream>| {
        // Each direction waits only for its own receiver; else two peers that both write first would deadlock.
        client.set_backpressure(Backpressure::KeepReading);
        let (to_client, to_back_end) = (client.handle(), back_end.handle());
        or(copy(&mut client, &to_back_end), copy(&mut back_end, &to_client)).await
    })
}

async fn copy(from: &mut Connection<Stream>, to: &Handle<Stream>) -> Result<(), Error> {
    while let Some(bytes) = from.read().await? {
        to.write(bytes)?;
        to.writable().await?;
    }
    Ok(())
}
