//! The cache server and the RESP codec, through their public interfaces.

mod access;
mod blocking;
mod buffers;
mod codec;
mod config;
mod connections;
mod functions;
mod geo;
mod hyperloglog;
mod introspection;
mod large_strings;
mod layers;
mod limits;
#[allow(dead_code, reason = "the simulation uses the rest")]
mod memory_disk;
mod migrate;
mod observing;
mod patterns;
mod persistence;
mod pubsub;
mod replication;
mod scripts;
mod simulated;
mod sort;
mod support;
mod tls;
mod tracking;
mod transactions;
mod troubled_disk;
