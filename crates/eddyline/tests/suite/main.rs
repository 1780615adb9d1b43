//! The crate's behaviour, through its public API. Tests that touch the kernel run once on each real driver.

#[macro_use]
mod support;

mod descriptors;
mod fs;
mod lookup;
mod node_order;
mod offload;
mod server;
mod stage;
mod stdio;
mod udp;
