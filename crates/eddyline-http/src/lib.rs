//! HTTP for eddyline.
//!
//! A [`Service`] turns a [`Request`] into a [`Reply`], and a [`Router`] is the service that most programs need.

#![cfg_attr(
    not(all(feature = "client", feature = "compression", feature = "websocket")),
    allow(dead_code, unused_imports, reason = "the codecs and bodies also have the parts that those features use")
)]

mod alarm;
mod body;
#[cfg(feature = "client")]
pub mod client;
mod coding;
mod connection;
#[cfg(feature = "cookies")]
mod cookies;
mod error;
mod extract;
mod files;
mod half_close;
mod headers;
pub mod http1;
pub mod http2;
#[cfg(feature = "http3")]
pub mod http3;
pub mod middleware;
#[cfg(feature = "multipart")]
pub mod multipart;
#[cfg(feature = "client")]
pub mod proxy;
mod request;
mod response;
mod router;
mod serialized;
mod server;
mod service;
mod sideband;
pub mod sse;
mod target;
pub mod testing;
mod totals;
#[cfg(feature = "websocket")]
pub mod websocket;

pub use body::{Body, BodySender, Disconnected};
pub use connection::ConnectionInfo;
#[cfg(feature = "cookies")]
pub use cookie;
pub use error::{Error, Result};
pub use files::Files;
pub use half_close::despite_half_close;
pub use headers::Headers;
pub use http::{Method, StatusCode, Version, header};
#[cfg(feature = "compression")]
pub use middleware::gzip;
#[cfg(feature = "client")]
pub use proxy::Proxy;
pub use request::Request;
pub use response::{Author, Html, Json, Response};
#[doc(hidden)]
pub use router::signatures;
pub use router::{Middleware, Next, RouteError, Router};
pub use server::{Http, Limits, ResponseCounts, ResponseEnd, is_http, response_counts};
pub use service::{IntoReply, Reply, ResponseFuture, Service};

#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../../../docs/guides/http.md")]
    struct Http;
    #[doc = include_str!("../../../docs/guides/routing.md")]
    struct Routing;
    #[doc = include_str!("../../../docs/guides/middleware.md")]
    struct Middleware;
    #[doc = include_str!("../../../docs/guides/http-client.md")]
    struct Client;
    #[doc = include_str!("../../../docs/guides/websocket.md")]
    struct WebSocket;
    #[doc = include_str!("../../../docs/programs/serve.md")]
    struct Serve;
    #[doc = include_str!("../../../docs/programs/proxy.md")]
    struct Proxy;
    #[doc = include_str!("../../../docs/guides/json-api.md")]
    struct JsonApi;
    #[doc = include_str!("../../../docs/programs/static-files.md")]
    struct StaticFiles;
}
