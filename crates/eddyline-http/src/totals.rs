//! What the process has to share among all its HTTP connections.

use std::sync::LazyLock;

use eddyline::channel::OutputBudget;
use eddyline::cluster;
use rustix::process::{Resource, getrlimit};

pub(crate) static MEMORY_BYTES: LazyLock<usize> =
    LazyLock::new(|| usize::try_from(eddyline::memory::limit()).unwrap_or(usize::MAX));

/// It is read at first need, by when the server has raised the limit.
pub(crate) static DESCRIPTORS: LazyLock<usize> =
    LazyLock::new(|| getrlimit(Resource::Nofile).current.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX));

/// For the output of servers that have no budget of their own, and for that of clients. A cluster's workers divide it.
pub(crate) static OUTPUT_BUDGET: LazyLock<OutputBudget> =
    LazyLock::new(|| OutputBudget::new(*MEMORY_BYTES / 4 / cluster::worker_count().unwrap_or(1)));
