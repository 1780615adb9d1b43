//! An upgrade inside one stream (RFC 8441): the new protocol's pipeline runs on a child channel, whose input is the
//! request's body and whose output is the response's.

use std::future::pending;

use eddyline::channel::Control;
use eddyline::net::ChildChannel;
use eddyline::{Error, task};
use futures_lite::FutureExt;
use http::StatusCode;

use crate::response::Successor;
use crate::{Body, BodySender, Response};

/// Turns a `101 Switching Protocols` into the response that opens a tunnel, and returns the child channel.
pub(super) fn open(response: &mut Response, successor: Successor, input: Body, parent: &Control) -> Control {
    let (sender, output) = Body::channel(None);
    (response.status, response.body) = (StatusCode::OK, output);
    response.headers.remove("content-length");
    response.headers.remove("sec-websocket-accept");
    let child = ChildChannel::open(parent, successor());
    let control = child.control().clone();
    task::spawn_background(async move {
        let receiving = async {
            receive(input, &child).await?;
            pending().await
        };
        // The child is dropped at the end, which resets it if it is still open.
        receiving.or(send(&child, sender)).await
    });
    control
}

async fn receive(mut input: Body, child: &ChildChannel) -> Result<(), Error> {
    while let Some(bytes) = input.chunk().await.map_err(Error::other)? {
        child.give_input(bytes).await;
    }
    child.end_input();
    Ok(())
}

async fn send(child: &ChildChannel, sender: BodySender) -> Result<(), Error> {
    let disconnected = || async {
        sender.disconnected().await;
        Err(Error::Closed)
    };
    while let Some(bytes) = child.take_output().or(disconnected()).await? {
        sender.send(bytes).await.map_err(Error::other)?;
    }
    sender.finish();
    child.control().closed().await
}
