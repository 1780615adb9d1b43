//! A Redis-compatible cache server, and the RESP codec that it speaks.

mod call;
mod commands;
mod config;
mod engine;
mod error;
mod glob;
mod keyspace;
mod number;
pub mod resp;
mod script;
mod server;
mod table;
mod value;

pub use config::{Config, ConfigError};
pub use server::Server;

/// The version of Redis whose replies this server gives. Clients read it to decide which commands to use.
const REDIS_VERSION: &str = "7.2.0";
const REDIS_VERSION_NUMBER: u32 = 0x07_02_00;
