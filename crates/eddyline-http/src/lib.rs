//! HTTP for eddyline.
//!
//! A [`Service`] turns a [`Request`] into a [`Reply`], and a [`Router`] is the service that most programs need.

mod alarm;
mod body;
mod budget;
pub mod client;
mod connection;
mod error;
mod extract;
mod files;
mod gzip;
mod headers;
pub mod http1;
pub mod http2;
mod proxy;
mod request;
mod response;
mod router;
mod server;
mod service;
pub mod sse;
mod target;
pub mod websocket;

pub use body::{Body, BodySender, Disconnected};
pub use connection::ConnectionInfo;
pub use error::{Error, Result};
pub use files::Files;
pub use gzip::gzip;
pub use headers::Headers;
pub use http::{Method, StatusCode, Version, header};
pub use proxy::Proxy;
pub use request::Request;
pub use response::{Html, Json, Response};
pub use router::{Middleware, Next, RouteError, Router};
pub use server::{Http, Limits, ResponseCounts, ResponseEnd, is_http, response_counts};
pub use service::{IntoReply, Reply, ResponseFuture, Service};

#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../../../docs/http.md")]
    struct Http;
    #[doc = include_str!("../../../docs/http-client.md")]
    struct Client;
    #[doc = include_str!("../../../docs/websocket.md")]
    struct WebSocket;
    #[doc = include_str!("../../../docs/serve.md")]
    struct Serve;
    #[doc = include_str!("../../../docs/handlers.md")]
    struct Handlers;
}
