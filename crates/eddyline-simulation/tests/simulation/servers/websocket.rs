//! WebSocket: the client against callback and async echo servers, with pings, compression and the closing handshake.

use std::rc::Rc;

use eddyline::Error;
use eddyline_http::client::Client;
use eddyline_http::websocket::{self, Close, Options, Outgoing};
use eddyline_http::{Http, Router};
use futures_lite::future::try_zip;

use crate::run::{ADDRESS, Run, assert_same, below, dawdle, one_in, one_of, stop, text};

const FAREWELL: u16 = 4000;

pub(super) async fn scenario(run: Rc<Run>) {
    let server = run.listen(ADDRESS, Http::new(site())).await;
    run.clients(&server, client).await;
    stop(server).await;
}

pub(super) fn site() -> Router {
    Router::new()
        .get("/callback", |request| websocket::accept(request).handle(|message, channel| channel.write(message)))
        .get("/async", |request| {
            websocket::accept(request).spawn(async |mut socket| {
                while let Some(message) = socket.read().await? {
                    dawdle().await;
                    socket.write(message).await?;
                }
                Ok(())
            })
        })
}

pub(super) async fn client(run: Rc<Run>) -> Result<(), Error> {
    let request = Client::new().get(format!("ws://{ADDRESS}/{}", one_of(["callback", "async"])));
    let options = Options { compression: one_in(4), ..Options::default() };
    let mut socket = options.open(request).await.map_err(Error::other)?;
    run.may_hang_up(&socket);
    let messages = Vec::from_iter((0..below(6)).map(|_| (one_in(2), text(run.message()))));
    let writer = socket.handle();
    let send = async {
        for &(is_text, message) in &messages {
            dawdle().await;
            writer.write(if is_text { Outgoing::from(message) } else { message.as_bytes().into() })?;
            if one_in(4) {
                writer.write(Outgoing::ping(b"there?"))?;
            }
        }
        Ok(())
    };
    let receive = async {
        for &(is_text, message) in &messages {
            dawdle().await;
            let Some(echo) = socket.read().await? else {
                // A shutdown, or a proxy that has lost its back end.
                assert!(matches!(Close::of(&socket).unwrap().code, Close::GOING_AWAY | Close::ABNORMAL));
                return Err(Error::Closed);
            };
            assert_same(echo.as_bytes(), message.as_bytes());
            assert_eq!(echo.as_text().is_some(), is_text);
        }
        Ok(())
    };
    try_zip(send, receive).await?;
    dawdle().await;
    socket.write(Outgoing::close(FAREWELL, "done")).await?;
    assert_eq!(socket.read().await?, None);
    socket.closed().await
}
