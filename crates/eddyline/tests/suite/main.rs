//! The crate's behaviour, through its public API. Tests that touch the kernel run once on each real driver.

#[macro_use]
mod support;

mod allocation;
mod budget;
mod cluster;
mod codec;
#[path = "../../../eddyline-driver/tests/driver/counting.rs"]
mod counting;
mod descriptors;
mod drivers;
mod event_loop;
mod fs;
#[cfg(feature = "compression")]
mod handlers;
mod latency;
mod layers;
mod limits;
mod listener_set;
mod logs;
mod lookup;
mod mailbox;
mod manual;
mod node_order;
mod offload;
mod output_budget;
mod per_loop;
mod pipeline;
mod pool;
mod process;
mod programs;
mod regions;
mod server;
mod simulation;
mod socks5;
mod stage;
mod stdio;
mod supervision;
mod timers;
mod toolbox;
mod udp;
mod udp_server;
mod wake_protocol;
