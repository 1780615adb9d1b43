//! The unchanged servers on the simulated network. docs/reference/testing.md says how to run more seeds, and how to replay one.

#[path = "../../../eddyline-driver/tests/driver/counting.rs"]
mod counting;
mod crashes;
mod crowd;
#[path = "../../../eddyline-quic/tests/quic/keys.rs"]
mod keys;
mod memory;
#[path = "../../../eddyline-kv/tests/kv/memory_disk.rs"]
mod memory_disk;
mod planted;
#[path = "../../../eddyline-http/tests/http/quic.rs"]
#[allow(dead_code, reason = "it is shared with the HTTP suite")]
mod quic;
mod replication;
mod requests;
mod run;
mod servers;
