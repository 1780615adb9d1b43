//! Ready-made handlers that any pipeline can use.

mod chunked;
#[cfg(feature = "compression")]
mod compression;
mod detect;
mod idle;
mod logging;
mod offload;
#[cfg(feature = "proxy-protocol")]
mod proxy_protocol;
mod relay;
mod requests;
mod shaping;

pub use self::chunked::{Chunked, ChunkedWrites, Chunks};
#[cfg(feature = "compression")]
pub use self::compression::Compression;
pub use self::detect::Detect;
pub use self::idle::{IdleEvents, IdleTimeout};
pub use self::logging::{HexDump, Loggable, Logging, Shown};
#[cfg(feature = "proxy-protocol")]
pub use self::proxy_protocol::{ProxyHeader, ProxyProtocol, SendProxyHeader};
pub use self::relay::Relay;
pub use self::requests::{CallError, Requests};
pub use self::shaping::{Rate, TrafficShaper};
