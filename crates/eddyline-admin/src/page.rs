//! The live page, and the state that it draws.

use eddyline::stage;
use serde_json::{Value, json};

use crate::probe::{Loop, Process};

pub(crate) const HTML: &str = include_str!("page.html");
pub(crate) const POLICY: &str =
    "default-src 'none'; connect-src 'self'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:";

/// Counts are totals, from which the page works out rates.
pub(crate) fn state(process: &Process) -> Value {
    let addresses = process.servers().iter().flat_map(|server| server.addresses().to_vec()).collect::<Vec<_>>();
    json!({
        "ready": process.is_ready(),
        "addresses": addresses.iter().map(ToString::to_string).collect::<Vec<_>>(),
        "responses": process.responses(),
        "loops": process.loops().iter().map(describe_loop).collect::<Vec<_>>(),
        "stages": stage::all().iter().map(describe_stage).collect::<Vec<_>>(),
    })
}

fn describe_loop(it: &Loop) -> Value {
    let stats = it.handle.stats();
    json!({
        "id": it.handle.id(),
        "name": it.handle.name(),
        "driver": it.handle.driver_name(),
        "running": it.handle.running(),
        "busy": it.busy.as_secs_f64(),
        "lag": it.lag.as_secs_f64(),
        "queued": it.handle.queue_depth(),
        "connections": stats.open_channels(),
        "received": stats.bytes_received,
        "sent": stats.bytes_sent,
    })
}

fn describe_stage(it: &stage::Stats) -> Value {
    json!({
        "id": it.id,
        "name": it.name,
        "links": it.links,
        "sheds": it.sheds,
        "queued": it.queued,
        "maxJobs": it.max_jobs,
        "threads": it.threads,
        "busyThreads": it.busy_threads,
        "wait": it.longest_wait.as_secs_f64(),
        "job": it.typical_job.as_secs_f64(),
        "accepted": it.accepted,
        "completed": it.completed,
        "refused": it.refused,
    })
}
