//! A web server and reverse proxy that a site file describes.
//!
//! ```no_run
//! use eddyline::Server;
//! use eddyline_web::{Config, WebServer};
//!
//! let config = Config::read("site.toml")?;
//! Server::unbound().run_set(async |listeners| {
//!     let _server = WebServer::start(config, listeners).await?; // Keep it, to call `reload`.
//!     Ok(())
//! })?;
//! # std::io::Result::Ok(())
//! ```
//!
//! A [`Config`] is what the file says. It is compiled into a *table*, which never changes: the sites by host, each
//! site's routes by path, and each route's guards. A [`WebServer`] looks every request up in its current table, and a
//! reload swaps that for a new one.

mod access_log;
mod acme;
mod certificates;
mod config;
mod forwarded;
mod guard;
mod listeners;
mod path_tree;
mod server;
mod shorthand;
mod table;

pub use acme::{CertificateFailure, certificate_failures};
pub use config::{Config, ConfigError};
pub use listeners::Listening;
pub use server::WebServer;
pub use shorthand::Shorthand;
