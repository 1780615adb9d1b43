//! `MEMORY`, but for `MEMORY USAGE`, which is a command on a key.

use super::info::resident_bytes;
use crate::call::Args;
use crate::engine::context::{Context, ServerCommand};
use crate::error::Result;
use crate::keyspace::DATABASES;
use crate::table::{Command, Flags};

pub(super) const COMMANDS: &[ServerCommand] = &[
    Command::server("memory|doctor", 2, Flags::empty(), doctor),
    Command::server("memory|malloc-stats", 2, Flags::empty(), allocator_stats),
    Command::server("memory|purge", 2, Flags::empty(), purge),
    Command::server("memory|stats", 2, Flags::empty(), stats),
];

/// Where the memory is, in bytes.
struct Usage {
    data: usize,
    peak_data: usize,
    clients: usize,
    scripts: usize,
    resident: Option<usize>,
}

impl Usage {
    fn of(context: &Context<'_>) -> Self {
        let data = context.store.keyspace.used_memory();
        Self {
            data,
            peak_data: context.node.stats.peak_memory.max(data),
            clients: context.node.clients.memory_bytes(),
            scripts: context.node.scripts.used_memory(),
            resident: resident_bytes().map(|bytes| bytes as usize),
        }
    }

    fn total(&self) -> usize {
        self.data + self.clients + self.scripts
    }
}

/// Those of Redis's fields that mean something here.
fn stats(context: &mut Context<'_>, _: Args<'_>) -> Result {
    let usage = Usage::of(context);
    let keys: usize = (0..DATABASES).map(|db| context.store.keyspace.summary(db).keys).sum();
    let total = usage.total();
    let mut counts = vec![
        ("peak.allocated", usage.peak_data.max(total)),
        ("total.allocated", total),
        ("clients.normal", usage.clients),
        ("lua.caches", usage.scripts),
        ("overhead.total", total - usage.data),
        ("keys.count", keys),
        ("keys.bytes-per-key", usage.data.checked_div(keys).unwrap_or(0)),
        ("dataset.bytes", usage.data),
    ];
    let ratio = |part: usize, whole: usize| part as f64 / whole.max(1) as f64;
    let mut ratios = vec![
        ("dataset.percentage", 100.0 * ratio(usage.data, total)),
        ("peak.percentage", 100.0 * ratio(usage.data, usage.peak_data)),
    ];
    if let Some(resident) = usage.resident {
        counts.push(("fragmentation.bytes", resident.saturating_sub(total)));
        ratios.push(("fragmentation", ratio(resident, total)));
    }
    context.reply.map(counts.len() + ratios.len());
    for (name, count) in counts {
        context.reply.bulk(name);
        context.reply.count(count);
    }
    for (name, ratio) in ratios {
        context.reply.bulk(name);
        context.reply.double(ratio);
    }
    Ok(())
}

fn doctor(context: &mut Context<'_>, _: Args<'_>) -> Result {
    /// Less than this is the program itself, or too little to matter.
    const NOTABLE_BYTES: usize = 64 << 20;
    let (usage, limit) = (Usage::of(context), context.node.config.keyspace.max_memory as usize);
    let unexplained = usage.resident.unwrap_or(0).saturating_sub(usage.total());
    let findings = [
        (
            limit == 0 && usage.data > NOTABLE_BYTES,
            "No maxmemory is set, so the data can grow until the machine runs out.\n",
        ),
        (
            limit > 0 && usage.data > limit,
            "The data is over maxmemory, so writes may be refused. See maxmemory-policy.\n",
        ),
        (
            unexplained > NOTABLE_BYTES.max(usage.total() / 2),
            "The process holds much more memory than it uses. That is normal for a while after many keys have gone.\n",
        ),
        (usage.clients > NOTABLE_BYTES, "Clients' buffers are large. CLIENT LIST shows whose, as qbuf and omem.\n"),
        (usage.scripts > NOTABLE_BYTES, "Lua holds much memory. SCRIPT FLUSH frees the part that scripts hold.\n"),
    ];
    let report: String = findings.iter().filter(|(applies, _)| *applies).map(|(_, finding)| *finding).collect();
    context.reply.verbatim(if report.is_empty() { "Nothing about memory needs attention.\n" } else { &report });
    Ok(())
}

/// The allocator is the program's choice, so the library cannot ask it. Redis says the same of any but jemalloc.
fn allocator_stats(context: &mut Context<'_>, _: Args<'_>) -> Result {
    context.reply.verbatim("Stats not supported for the current allocator");
    Ok(())
}

fn purge(context: &mut Context<'_>, _: Args<'_>) -> Result {
    eddyline::memory::pool::trim();
    eddyline::memory::release_free_memory();
    context.reply.ok();
    Ok(())
}
