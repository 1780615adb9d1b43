//! Upgrades, such as axum's WebSocket.
//!
//! Services look for hyper's `OnUpgrade`, which only hyper's connection code can make. So hyper is given a stock
//! upgrade over an in-memory pipe, and if the service then agrees to the real one, the channel is joined to that pipe.

use std::cell::Cell;
use std::convert::Infallible;
use std::{future, io};

use eddyline::Pipeline;
use eddyline_http::{Body, Error, IntoReply, Reply, Response, StatusCode, Version};
use futures_lite::FutureExt;
use http::header::UPGRADE;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, copy, split};
use tokio::sync::oneshot;
use tokio_util::io::InspectReader;

use crate::Io;

/// How much the pipe holds in each direction.
const PIPE_BYTES: usize = 64 << 10;

pub(crate) fn is_asked_for(request: &http::Request<Body>) -> bool {
    request.version() != Version::HTTP_10 && request.headers().contains_key(UPGRADE)
}

pub(crate) async fn offer(
    mut request: http::Request<Body>,
    call: impl AsyncFnOnce(http::Request<Body>) -> Result<Response, Error>,
) -> Result<Reply, Error> {
    let (on_upgrade, pipe) = upgraded_pipe().await.map_err(Error::internal)?;
    request.extensions_mut().insert(on_upgrade);
    // An upgrade that came by HTTP/2 has the fields of HTTP/1.1, and services tell which to expect by the version.
    *request.version_mut() = Version::HTTP_11;
    let response = call(request).await?;
    // A response of an eddyline service inside the tower service brings its own upgrade.
    if response.status != StatusCode::SWITCHING_PROTOCOLS || response.has_upgrade() {
        return Ok(response.into_reply());
    }
    Ok(Reply::upgrade(response, || {
        Pipeline::new().spawn(async move |connection| Ok(pipe.join(Io::new(connection)).await?))
    }))
}

/// This end of the pipe to the service.
struct Pipe {
    stream: DuplexStream,
    /// Ends when the service drops its end, which the stream alone cannot tell from a half-close.
    dropped: oneshot::Receiver<()>,
}

impl Pipe {
    /// Copies both ways until the service has let go and the client has been sent all that it wrote.
    async fn join(self, client: Io) -> io::Result<()> {
        let ((mut from_client, mut to_client), (mut from_service, mut to_service)) =
            (split(client), split(self.stream));
        let inbound = async {
            match copy(&mut from_client, &mut to_service).await {
                Err(error) if error.kind() != io::ErrorKind::BrokenPipe => return Err(error),
                _ => to_service.shutdown().await?,
            }
            future::pending().await
        };
        let outbound = async {
            copy(&mut from_service, &mut to_client).await?;
            to_client.shutdown().await?;
            _ = self.dropped.await;
            Ok(())
        };
        inbound.or(outbound).await
    }
}

async fn upgraded_pipe() -> io::Result<(OnUpgrade, Pipe)> {
    let (mut ours, hypers) = tokio::io::duplex(PIPE_BYTES);
    let (held, dropped) = oneshot::channel();
    let hypers = InspectReader::new(hypers, move |_| _ = held.is_closed());
    ours.write_all(b"GET / HTTP/1.1\r\nconnection: upgrade\r\nupgrade: any\r\n\r\n").await?;
    let on_upgrade = Cell::new(None);
    let agree = service_fn(|request| {
        on_upgrade.set(Some(hyper::upgrade::on(request)));
        let mut response = http::Response::new(String::new());
        *response.status_mut() = StatusCode::SWITCHING_PROTOCOLS;
        future::ready(Ok::<_, Infallible>(response))
    });
    http1::Builder::new()
        .serve_connection(TokioIo::new(hypers), agree)
        .with_upgrades()
        .await
        .map_err(io::Error::other)?;
    // The whole stock response is in the pipe by now, and nothing else is.
    let _stock_response = ours.read(&mut [0; 256]).await?;
    Ok((on_upgrade.take().ok_or(io::ErrorKind::UnexpectedEof)?, Pipe { stream: ours, dropped }))
}
