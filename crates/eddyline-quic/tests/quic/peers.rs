//! Servers and clients for the tests.

use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use eddyline::codec::Lines;
use eddyline::driver::simulated::Faults;
use eddyline::net::{Protocol, ServerHandle};
use eddyline::pipeline::Stream;
use eddyline::testing::simulate;
use eddyline::{Error, Pipeline, Server};
use eddyline_quic::{Client, Connection, Quic, QuicError};
use futures_lite::future::try_zip;

use crate::keys::LOCALHOST;

pub(crate) fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// Runs `test` on a simulated network that loses nothing.
pub(crate) fn on_perfect_network(test: impl Future<Output = ()> + 'static) {
    simulate(0, Faults::none(), async |_| test.await);
}

pub(crate) fn quic(protocol: impl Protocol) -> Quic {
    Quic::new(&LOCALHOST.acceptor(), protocol).unwrap()
}

pub(crate) fn bind() -> Server {
    Server::bind("127.0.0.1:0").unwrap()
}

pub(crate) async fn listen(quic: Quic) -> ServerHandle {
    bind().listen_udp(quic).await.unwrap()
}

pub(crate) fn address(server: &ServerHandle) -> SocketAddr {
    server.address().as_ip().unwrap()
}

pub(crate) async fn stop(server: ServerHandle) {
    server.shutdown();
    server.stopped().await;
}

pub(crate) fn client() -> Client {
    Client::new(&LOCALHOST.connector())
}

pub(crate) async fn connect(server: &ServerHandle) -> Connection {
    client().connect_to(address(server), "localhost").await.unwrap()
}

pub(crate) async fn open(connection: &Connection) -> Result<eddyline::Connection<Stream>, Error> {
    let (pipeline, stream) = Pipeline::new().into_connection();
    connection.open(pipeline).await?;
    stream.await
}

/// Sends a line on a new stream, and gives the first line that comes back.
pub(crate) async fn ask(connection: &Connection, line: &'static str) -> Result<String, Error> {
    let (pipeline, stream) = Pipeline::new().then(Lines::new()).into_connection();
    connection.open(pipeline).await?;
    let mut stream = stream.await?;
    stream.write(line).await?;
    Ok(stream.read().await?.expect("the stream has an answer").to_string())
}

/// Sends `bytes` on a new stream, and gives all that comes back. `progress` hears how much has.
pub(crate) async fn exchange(
    connection: &Connection,
    bytes: &[u8],
    mut progress: impl FnMut(usize),
) -> Result<Vec<u8>, Error> {
    let mut stream = open(connection).await?;
    let handle = stream.handle();
    let send = async {
        for piece in bytes.chunks(50_000) {
            handle.writable().await?;
            handle.write(Bytes::copy_from_slice(piece))?;
        }
        handle.close_output();
        Ok(())
    };
    let receive = async {
        let mut received = Vec::new();
        while let Some(piece) = stream.read().await? {
            received.extend_from_slice(&piece);
            progress(received.len());
        }
        Ok(received)
    };
    try_zip(send, receive).await.map(|((), received)| received)
}

#[track_caller]
pub(crate) fn cause<T>(outcome: Result<T, Error>) -> QuicError {
    let Err(error) = outcome else { panic!("it did not fail") };
    error.cause::<QuicError>().unwrap_or_else(|| panic!("{error}")).clone()
}
