//! The client's half of the opening handshake.

use eddyline::channel::Control;
use eddyline::{Connection, Pipeline};
use http::StatusCode;

use super::codec::{Codec, Role};
use super::deflate::{CLIENT_OFFER, Deflate};
use super::handshake::{self, ACCEPT, EXTENSIONS, KEY, PROTOCOL, VERSION};
use super::{Messages, Options};
use crate::client::{Client, Fetch};
use crate::{Error, Headers, Result};

/// Opens a WebSocket to a `ws://` or `wss://` URL, with the default [`Options`] and the system's roots.
pub async fn open(url: &str) -> Result<Connection<Messages>> {
    Options::default().open(Client::new().get(url)).await
}

impl Options {
    /// Opens a WebSocket with `request`, which brings the URL, further header fields, TLS settings and timeouts.
    ///
    /// # Errors
    /// With the server's own status if it refuses, and otherwise with 502 or 504.
    pub async fn open(&self, request: Fetch) -> Result<Connection<Messages>> {
        let (pipeline, connection) = Pipeline::on_link().into_connection();
        self.connect(request, pipeline).await?;
        connection.await.map_err(|error| Error::from(StatusCode::BAD_GATEWAY).caused_by(error))
    }

    /// Like [`open`](Self::open), for a closure or an application. Start the pipeline with [`Pipeline::on_link`].
    pub async fn connect(&self, request: Fetch, pipeline: Pipeline<Messages>) -> Result<Control> {
        let key = handshake::new_key();
        let mut request = request.header(KEY, &key).header(VERSION, "13");
        if self.compression {
            request = request.header(EXTENSIONS, CLIENT_OFFER);
        }
        if !self.subprotocols.is_empty() {
            request = request.header(PROTOCOL, self.subprotocols.join(", "));
        }
        let (response, stream) = request.upgrade("websocket").await?;
        let Some(stream) = stream else {
            let status = response.status;
            let is_refusal = status.is_client_error() || status.is_server_error();
            let message = format!("the server answered {status} and opened no WebSocket");
            return Err(Error::new(if is_refusal { status } else { StatusCode::BAD_GATEWAY }, message));
        };
        let codec = self.review(&response.headers, &key).map_err(|why| Error::new(StatusCode::BAD_GATEWAY, why))?;
        stream.switch_application(pipeline.on(codec));
        Ok(Control::clone(&stream))
    }

    fn review(&self, answer: &Headers<'_>, key: &str) -> Result<Codec, &'static str> {
        let has_upgraded = answer.lists("upgrade", "websocket") && answer.lists("connection", "upgrade");
        if !has_upgraded || answer.get(ACCEPT) != Some(&handshake::answer_to(key)) {
            return Err("the server's answer is not a WebSocket handshake, or not for this request");
        }
        let subprotocol = match answer.list(PROTOCOL).collect::<Vec<_>>()[..] {
            [] => None,
            [chosen] if self.subprotocols.iter().any(|offered| offered == chosen) => Some(chosen),
            _ => return Err("the server chose a WebSocket subprotocol that was not offered"),
        };
        let deflate = match answer.list(EXTENSIONS).map(Deflate::from_answer).collect::<Vec<_>>().as_mut_slice() {
            [] => None,
            [agreed @ Some(_)] if self.compression => agreed.take(),
            _ => return Err("the server chose a WebSocket extension that was not offered"),
        };
        Ok(Codec::new(Role::Client, self, deflate, subprotocol))
    }
}
