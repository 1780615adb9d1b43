//! The one place that decides whether a client has the right to run a command.

use crate::acl::Denial;
use crate::call::{Arg, Args};
use crate::commands::sort_lookup;
use crate::engine::context::{Context, Entry, Origin};
use crate::engine::node::access::{Reason, Refusal};
use crate::error::Result;

/// Every command passes through here once its arity is known to be right: when it arrives, and again when `EXEC` runs
/// it or it is retried after blocking. So does each call that a script makes. `context.origin` says which.
#[inline(always)]
pub(in crate::engine) fn authorize(context: &mut Context<'_>, entry: &Entry, args: Args<'_>) -> Result {
    if context.session.login.is_unrestricted { Ok(()) } else { check(context, entry, args) }
}

#[inline(never)]
fn check(context: &mut Context<'_>, entry: &Entry, args: Args<'_>) -> Result {
    let (login, command) = (&context.session.login, &entry.profile);
    if !login.is_authenticated && !command.is_open {
        return Err("NOAUTH Authentication required.".into());
    }
    let Err(denial) = login.user.check(command, args) else {
        return match sort_lookup(command.name, args).filter(|_| !login.user.may_read_any_key_in(command, args)) {
            Some(option) => {
                Err(format!("ERR {option} option of SORT denied due to insufficient ACL permissions.").into())
            }
            None => Ok(()),
        };
    };
    let user = login.user.clone();
    // A reply does not name the key or the channel, since replies end up in applications' logs.
    let (reason, object, problem, problem_in_exec) = match denial {
        Denial::Command => {
            let problem = explain(&user.name, command.name, denial);
            (Reason::Command, command.name.as_bytes(), problem, "execute the command or subcommand")
        }
        Denial::Key(key) => (Reason::Key, key, "No permissions to access a key".into(), "touch the specified keys"),
        Denial::Channel(channel) => {
            let problem = "No permissions to access a channel".into();
            (Reason::Channel, channel, problem, "access one of the channels used as arguments")
        }
    };
    log_refusal(context, reason, object, user.name.as_bytes());
    Err(match context.origin {
        Origin::Client | Origin::Retry => format!("NOPERM {problem}"),
        Origin::Script => format!("ERR ACL failure in script: {problem}"),
        Origin::Transaction => format!(
            "NOPERM ACLs rules changed between the moment the transaction was accumulated and the EXEC call. This \
             command is no longer allowed for the following reason: no permission to {problem_in_exec}"
        ),
    }
    .into())
}

/// Says in full what a user may not do.
pub(in crate::engine) fn explain(user: &str, command: &str, denial: Denial<'_>) -> String {
    match denial {
        Denial::Command => format!("User {user} has no permissions to run the '{command}' command"),
        Denial::Key(key) => format!("User {user} has no permissions to access the '{}' key", key.quoted()),
        Denial::Channel(channel) => {
            format!("User {user} has no permissions to access the '{}' channel", channel.quoted())
        }
    }
}

pub(in crate::engine) fn log_refusal(context: &mut Context<'_>, reason: Reason, object: &[u8], user: &[u8]) {
    let place = match context.origin {
        Origin::Script => "lua",
        Origin::Client | Origin::Retry if context.session.transaction.is_none() => "toplevel",
        _ => "multi",
    };
    let client = context.describe_client(context.session.client).trim_end().to_owned();
    context.node.log_refusal(Refusal::new(reason, place, object, user), client);
}
