//! What the state of the disk forbids clients, and what it makes them wait for.

use super::{flags_at_run, is_primary};
use crate::call::Args;
use crate::engine::context::{Context, Entry, Run};
use crate::error::Result;
use crate::table::Flags;

/// Checks a command as it arrives.
#[inline(always)]
pub(super) fn admit(context: &Context<'_>, entry: &Entry, args: Args<'_>) -> Result {
    if context.node.persistence.has_failure() { check(context, entry, args) } else { Ok(()) }
}

#[cold]
fn check(context: &Context<'_>, entry: &Entry, args: Args<'_>) -> Result {
    // As in Redis, a health check by `PING` fails too.
    if flags_at_run(context, entry, args).contains(Flags::WRITE) || entry.command.name == "ping" {
        allow_write(context)?;
    }
    admit_again(context, entry, args)
}

/// Checks a command of a transaction or a script as it runs.
#[inline]
pub(super) fn admit_again(context: &Context<'_>, entry: &Entry, args: Args<'_>) -> Result {
    let (node, command) = (&*context.node, &entry.command);
    let is_read = || command.flags.contains(Flags::READONLY) && matches!(command.run, Run::Data(_));
    if node.persistence.log_failure.is_none() || !is_read() {
        return Ok(());
    }
    // `SORT_RO` can read keys that it does not name.
    let keys = command.keys.find(args).filter(|_| command.name != "sort_ro").unwrap_or_default();
    node.persistence.read_refusal(&node.config, &keys).map_or(Ok(()), Err)
}

/// Whether the client may start to change the data. A replica must follow its primary regardless.
pub(super) fn allow_write(context: &Context<'_>) -> Result {
    let refusal = context.node.persistence.write_refusal(&context.node.config);
    refusal.filter(|_| !is_primary(context)).map_or(Ok(()), Err)
}

/// While writes are held: holds the client if this command may be one, and says whether it has.
#[cold]
pub(super) fn hold_if_write(context: &mut Context<'_>, entry: &Entry, args: Args<'_>) -> bool {
    let flags = flags_at_run(context, entry, args);
    let may_write = flags.intersects(Flags::WRITE | Flags::MAY_REPLICATE) && !flags.contains(Flags::PUBSUB);
    // A replica holds its primary's writes by leaving the link unread.
    let is_held = (context.node.persistence.is_poisoned || may_write) && !is_primary(context);
    if is_held {
        let held = context.node.clients.hold(context.session);
        context.node.persistence.held_writers.push(held);
    }
    is_held
}
