//! The unchanged servers on the simulated network. docs/reference/testing.md says how to run more seeds, and how to replay one.

#[path = "../../../eddyline-driver/tests/driver/counting.rs"]
mod counting;
mod crashes;
mod crowd;
mod memory;
#[path = "../../../eddyline-kv/tests/kv/memory_disk.rs"]
mod memory_disk;
mod planted;
mod replication;
mod run;
mod servers;
