//! The one place that decides whether a client has the right to run a command.

use crate::call::Args;
use crate::engine::context::{Context, Entry};
use crate::error::Result;
use crate::table::Flags;

/// Every command passes through here once its arity is known to be right: when it arrives, and again when `EXEC` runs
/// it or it is retried after blocking. So does each call that a script makes. `context.origin` says which.
#[inline(always)]
pub(super) fn authorize(context: &mut Context<'_>, entry: &Entry, _args: Args<'_>) -> Result {
    if context.node.needs_password(context.session) && !entry.command.flags.contains(Flags::NO_AUTH) {
        return Err("NOAUTH Authentication required.".into());
    }
    Ok(())
}
