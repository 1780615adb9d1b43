//! The crate's behaviour, through its public API. Tests that touch the kernel run once on each real driver.

#[macro_use]
mod support;

mod cluster;
mod descriptors;
mod fs;
#[cfg(feature = "compression")]
mod handlers;
mod lookup;
mod node_order;
mod offload;
mod pool;
mod process;
mod server;
mod stage;
mod stdio;
mod udp;
