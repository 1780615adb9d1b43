//! Upgrades, such as axum's WebSocket.
//!
//! Services look for hyper's `OnUpgrade`, which only hyper's connection code can make. So hyper is given a stock
//! upgrade over an in-memory pipe, and if the service then agrees to the real one, the channel is joined to that pipe.

use std::cell::Cell;
use std::convert::Infallible;
use std::io;

use eddyline::Pipeline;
use eddyline_http::{Body, Error, IntoReply, Reply, Response, StatusCode, Version};
use http::header::UPGRADE;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};

use crate::Io;

/// How much the pipe holds in each direction.
const PIPE_BYTES: usize = 64 << 10;

pub(crate) fn is_asked_for(request: &http::Request<Body>) -> bool {
    request.version() == Version::HTTP_11 && request.headers().contains_key(UPGRADE)
}

pub(crate) async fn offer(
    mut request: http::Request<Body>,
    call: impl AsyncFnOnce(http::Request<Body>) -> Result<Response, Error>,
) -> Result<Reply, Error> {
    let (on_upgrade, mut pipe) = upgraded_pipe().await.map_err(Error::internal)?;
    request.extensions_mut().insert(on_upgrade);
    let response = call(request).await?;
    if response.status != StatusCode::SWITCHING_PROTOCOLS {
        return Ok(response.into_reply());
    }
    Ok(Reply::upgrade(response, || {
        Pipeline::new().spawn(async move |connection| {
            tokio::io::copy_bidirectional(&mut Io::new(connection), &mut pipe).await?;
            Ok(())
        })
    }))
}

async fn upgraded_pipe() -> io::Result<(OnUpgrade, DuplexStream)> {
    let (mut ours, hypers) = tokio::io::duplex(PIPE_BYTES);
    ours.write_all(b"GET / HTTP/1.1\r\nconnection: upgrade\r\nupgrade: any\r\n\r\n").await?;
    let on_upgrade = Cell::new(None);
    let agree = service_fn(|request| {
        on_upgrade.set(Some(hyper::upgrade::on(request)));
        let mut response = http::Response::new(String::new());
        *response.status_mut() = StatusCode::SWITCHING_PROTOCOLS;
        std::future::ready(Ok::<_, Infallible>(response))
    });
    http1::Builder::new()
        .serve_connection(TokioIo::new(hypers), agree)
        .with_upgrades()
        .await
        .map_err(io::Error::other)?;
    // The whole stock response is in the pipe by now, and nothing else is.
    let _stock_response = ours.read(&mut [0; 256]).await?;
    Ok((on_upgrade.take().ok_or(io::ErrorKind::UnexpectedEof)?, ours))
}
