//! What a server's part in replication forbids its clients, and what becomes of an error in its primary's commands.

use crate::engine::context::{Context, Entry, Run};
use crate::engine::node::clients::{Close, Role};
use crate::error::{Error, Result};
use crate::table::Flags;

const READ_ONLY: Error = Error::fixed("READONLY You can't write against a read only replica.");
const NO_REPLICAS: Error = Error::fixed("NOREPLICAS Not enough good replicas to write.");
const CUT_OFF: Error = Error::fixed("MASTERDOWN Link with MASTER is down and replica-serve-stale-data is set to 'no'.");

/// Checks a command as it arrives.
#[inline(always)]
pub(super) fn admit(context: &Context<'_>, entry: &Entry) -> Result {
    if context.node.replication.is_replica() || context.node.needs_replicas() { check(context, entry) } else { Ok(()) }
}

#[inline(never)]
fn check(context: &Context<'_>, entry: &Entry) -> Result {
    let transaction = context.session.transaction.as_ref().filter(|_| entry.command.name == "exec");
    if transaction.map_or(entry.command.flags, |transaction| transaction.flags).contains(Flags::WRITE) {
        allow_write(context)?;
    }
    let Err(refusal) = allow_read(context) else { return Ok(()) };
    let is_refused = match transaction.map(|transaction| &transaction.commands) {
        Some(queued) => (0..queued.len()).any(|index| {
            context.commands.find(&queued.words(index).take(2).collect::<Vec<_>>()).is_some_and(needs_data)
        }),
        None => needs_data(entry),
    };
    if is_refused { Err(refusal) } else { Ok(()) }
}

/// `PING` counts, since load balancers use it to find out whether a server is of use.
fn needs_data(entry: &Entry) -> bool {
    matches!(entry.command.run, Run::Data(_))
        || entry.command.flags.contains(Flags::WRITE)
        || entry.command.name == "ping"
}

/// Checks a command of a transaction as it runs, since an earlier one may have been `REPLICAOF`.
#[inline]
pub(super) fn admit_again(context: &Context<'_>, entry: &Entry) -> Result {
    if context.node.replication.is_replica() { check(context, entry) } else { Ok(()) }
}

/// Whether the client may start to change the data.
pub(in crate::engine) fn allow_write(context: &Context<'_>) -> Result {
    let (node, settings) = (&*context.node, &context.node.config.replication);
    match node.replication.is_replica() {
        true if settings.is_read_only && !is_primary(context) => Err(READ_ONLY),
        false if node.needs_replicas() && node.good_replicas() < settings.min_replicas => Err(NO_REPLICAS),
        _ => Ok(()),
    }
}

/// Whether the client may see the data.
pub(in crate::engine) fn allow_read(context: &Context<'_>) -> Result {
    let is_refused = context.node.replication.is_cut_off() && !context.node.config.replication.serves_stale_data;
    if is_refused { Err(CUT_OFF) } else { Ok(()) }
}

/// Whether the client stands for this replica's primary.
#[inline]
pub(in crate::engine) fn is_primary(context: &Context<'_>) -> bool {
    context.node.clients[context.session.client].role == Role::Primary
}

/// Stops the stream after a command that worked on the primary has failed here, so that a full sync mends the data.
#[cold]
pub(super) fn fail_stream(context: &mut Context<'_>, error: &str) {
    context.node.stats.stream_errors += 1;
    let error = context.session.last_command.map_or_else(|| error.to_owned(), |name| format!("{name}: {error}"));
    if !context.node.config.replication.is_read_only {
        // The replica's own writes may be the cause, and a full sync would undo them.
        tracing::error!(error, "a command from the primary has failed");
    } else if let Some(upstream) = &mut context.node.replication.upstream {
        upstream.failure.get_or_insert(error);
        context.node.clients.close(context.session.client, Close::Abort);
    }
}
