//! A Redis-compatible cache server, and the RESP codec that it speaks.
#![allow(dead_code, unused_imports, reason = "the server that calls the commands is not here yet")]

mod call;
mod commands;
mod error;
mod keyspace;
mod number;
pub mod resp;
mod table;
mod value;
