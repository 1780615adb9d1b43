//! Ready-made middleware. Add each to a router with [`Router::layer`](crate::Router::layer), outermost first.
//!
//! ```
//! use std::time::Duration;
//! use eddyline_http::Router;
//! use eddyline_http::middleware::{Cors, RateLimit, RequestId, Timeout, Trace};
//!
//! let router = Router::new()
//!     .layer(RequestId)
//!     .layer(Trace)
//!     .layer(Cors::origins(["https://app.example.org"])?)
//!     .layer(RateLimit::new(100, Duration::from_secs(1)))
//!     .layer(Timeout::new(Duration::from_secs(30)))
//!     .get("/", |_| "Hello, World!");
//! # std::io::Result::Ok(())
//! ```

mod alt_svc;
#[cfg(feature = "compression")]
pub(crate) mod compression;
mod cors;
mod json_errors;
mod rate_limit;
mod timeout;
mod trace;

pub use self::alt_svc::AltSvc;
#[cfg(feature = "compression")]
pub use self::compression::{Compression, gzip};
pub use self::cors::Cors;
pub use self::json_errors::JsonErrors;
pub use self::rate_limit::RateLimit;
pub use self::timeout::Timeout;
pub use self::trace::{RequestId, Trace};
use crate::Response;
pub use crate::coding::Coding;

/// Tells caches that the response depends on the request's field `name`.
fn vary_by(response: &mut Response, name: &str) {
    if !response.headers.lists("vary", name) {
        response.headers.push("vary", name.as_bytes());
    }
}
