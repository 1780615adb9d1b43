//! A Redis-compatible cache server, and the RESP codec that it speaks.
//!
//! A [`Server`] takes a [`Config`], in the syntax of redis-server. [`resp`] is for servers and clients of your own.
//!
//! Inside, `server` owns the sockets and hands batches of commands to `engine`, which knows the clients and does no
//! I/O. Each command is declared as a row of `table`. Those on data are in `commands`, and see only a `call`: the
//! `keyspace`, their reply and a place to state their `effects`.

mod acl;
mod call;
mod catalog;
mod commands;
mod config;
mod effects;
mod engine;
mod error;
mod glob;
mod keyspace;
mod number;
mod rdb;
pub mod resp;
mod script;
mod server;
mod storage;
mod table;
mod value;

pub use config::{Config, ConfigError};
pub use engine::{Figures, FileFigures, Monitor, PrimaryFigures, ReplicaFigures};
pub use server::Server;
pub use storage::{Disk, DiskFile};

/// The version of Redis whose replies this server gives. Clients read it to decide which commands to use.
const REDIS_VERSION: &str = "7.2.0";
const REDIS_VERSION_NUMBER: u32 = 0x07_02_00;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/programs/cache.md")]
struct Page;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/programs/cache-persistence.md")]
struct PersistencePage;
