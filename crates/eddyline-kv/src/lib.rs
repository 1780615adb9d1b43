//! A Redis-compatible cache server, and the RESP codec that it speaks.
#![allow(dead_code, unused_imports, reason = "the server that calls the commands is not here yet")]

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
mod table;
mod value;

pub use config::{Config, ConfigError};

/// The version of Redis whose replies this server gives. Clients read it to decide which commands to use.
const REDIS_VERSION: &str = "7.2.0";
const REDIS_VERSION_NUMBER: u32 = 0x07_02_00;
