//! The commands that put the data on disk, `SHUTDOWN` among them. They only ask: the work starts before the loop
//! sleeps.

use std::time::Duration;

use super::ADMIN;
use super::info::Report;
use crate::call::{Arg, Args};
use crate::config::ShutdownOptions;
use crate::engine::context::{Context, ServerCommand};
use crate::engine::node::persistence::Activity;
use crate::engine::node::shutdown::{Insistence, ShutdownStep};
use crate::error::{Error, Result};
use crate::table::{Command, Flags};

pub(super) const COMMANDS: &[ServerCommand] = &[
    Command::server("bgrewriteaof", 1, ADMIN, rewrite),
    Command::server("bgsave", -1, ADMIN, save_in_background),
    Command::server("lastsave", 1, Flags::FAST, last_save),
    Command::server("save", 1, ADMIN.union(Flags::NO_MULTI), save),
    Command::server("shutdown", -1, ADMIN.union(Flags::NO_MULTI).union(Flags::ALLOW_BUSY), shutdown),
];

const ALREADY_SAVING: Error = Error::fixed("ERR Background save already in progress");
const NO_FILES: Error = Error::fixed("ERR this server keeps nothing on disk; start it with `dir` set");

fn check_files(context: &Context<'_>) -> Result {
    match &context.node.persistence.shutdown {
        _ if !context.node.config.persistence.uses_files => Err(NO_FILES),
        Some(shutdown) if !matches!(shutdown.step, ShutdownStep::AwaitingRetry(_)) => {
            Err("ERR the server is shutting down".into())
        }
        _ => Ok(()),
    }
}

/// Unlike in Redis, only the caller waits.
fn save(context: &mut Context<'_>, _: Args<'_>) -> Result {
    check_files(context)?;
    let persistence = &mut context.node.persistence;
    // Clients that save at once share a snapshot, or take turns. In Redis they could not meet.
    if persistence.save.is_running() && !persistence.is_for_savers {
        return Err(ALREADY_SAVING);
    }
    persistence.save.is_wanted = true;
    persistence.savers.push(context.node.clients.hold(context.session));
    Ok(())
}

fn save_in_background(context: &mut Context<'_>, args: Args<'_>) -> Result {
    let may_wait = match args[1..] {
        [] => context.origin.is_nested(),
        [option] if option.is("schedule") => true,
        _ => return Err(Error::SYNTAX),
    };
    check_files(context)?;
    let persistence = &mut context.node.persistence;
    let is_busy = context.store.is_snapshotting() || persistence.rewrite.is_running();
    if persistence.save.is_running() || (persistence.save.is_wanted && !is_busy) {
        return Err(ALREADY_SAVING);
    }
    if is_busy && !may_wait {
        return Err(
            "ERR Another child process is active (AOF?): can't BGSAVE right now. Use BGSAVE SCHEDULE in order to \
            schedule a BGSAVE whenever possible."
                .into(),
        );
    }
    persistence.save.is_wanted = true;
    let is_later = is_busy || context.origin.is_nested();
    context.reply.simple(if is_later { "Background saving scheduled" } else { "Background saving started" });
    Ok(())
}

fn rewrite(context: &mut Context<'_>, _: Args<'_>) -> Result {
    check_files(context)?;
    let persistence = &mut context.node.persistence;
    if persistence.rewrite.is_running() {
        return Err("ERR Background append only file rewriting already in progress".into());
    }
    persistence.rewrite.is_wanted = true;
    let is_later = context.store.is_snapshotting() || persistence.save.is_pending() || context.origin.is_nested();
    let state = if is_later { "scheduled" } else { "started" };
    context.reply.simple(format!("Background append only file rewriting {state}"));
    Ok(())
}

fn last_save(context: &mut Context<'_>, _: Args<'_>) -> Result {
    context.reply.count(context.node.persistence.saved_at.as_secs() as usize);
    Ok(())
}

fn shutdown(context: &mut Context<'_>, args: Args<'_>) -> Result {
    if matches!(args[1..], [option] if option.is("abort")) {
        return abort_shutdown(context);
    }
    let options = ShutdownOptions::parse(args[1..].iter().copied()).ok_or(Error::SYNTAX)?;
    let node = &mut *context.node;
    if options.contains(ShutdownOptions::SAVE) && !node.config.persistence.uses_files {
        return Err(NO_FILES);
    }
    // The data is in the middle of a script, so there is nothing whole to save.
    if node.scripts.is_busy() && node.shutdown_writes(options) && !options.contains(ShutdownOptions::NOSAVE) {
        return Err(node.scripts.busy_error());
    }
    node.persistence.shut_down(options, Insistence::GiveUp).clients.push(node.clients.hold(context.session));
    Ok(())
}

fn abort_shutdown(context: &mut Context<'_>) -> Result {
    let shutdown = context.node.persistence.shutdown.as_ref();
    if shutdown.is_none_or(|shutdown| shutdown.is_committed() || shutdown.insistence == Insistence::Stop) {
        return Err("ERR No shutdown in progress.".into());
    }
    tracing::warn!("the shutdown is aborted");
    context.node.refuse_shutdown();
    context.node.persistence.shutdown = None;
    context.reply.ok();
    Ok(())
}

/// `INFO persistence`. Clients are never served during a load.
pub(super) fn report(context: &Context<'_>, report: &mut Report) {
    let (state, is_on) = (&context.node.persistence, context.node.config.persistence.is_append_only);
    let status = |has_failed: bool| if has_failed { "err" } else { "ok" };
    let seconds = |time: Option<Duration>| time.map_or(-1, |time| time.as_secs() as i64);
    let elapsed =
        |activity: &Activity| seconds(activity.started_at.map(|start| context.node.now.saturating_sub(start)));
    ["loading", "async_loading"].iter().for_each(|name| report.field(name, 0));
    report.field("rdb_changes_since_last_save", context.store.changes() - state.saved_changes);
    report.field("rdb_bgsave_in_progress", u8::from(state.save.is_pending()));
    report.field("rdb_last_save_time", state.saved_at.as_secs());
    report.field("rdb_last_bgsave_status", status(state.save.failure.is_some()));
    report.field("rdb_last_bgsave_time_sec", seconds(state.save.last_duration));
    report.field("rdb_current_bgsave_time_sec", elapsed(&state.save));
    report.field("rdb_saves", state.save.count);
    report.field("rdb_last_load_keys_expired", state.expired_at_load);
    report.field("rdb_last_load_keys_loaded", state.loaded_keys);
    report.field("aof_enabled", u8::from(is_on));
    let is_due = state.rewrite.is_wanted || (is_on && context.store.effects.synced.is_none());
    let is_blocked = context.store.is_snapshotting() || state.save.is_pending() || !state.rewrite.is_wanted;
    let is_running = state.rewrite.is_running() || (is_due && !is_blocked);
    report.field("aof_rewrite_in_progress", u8::from(is_running));
    report.field("aof_rewrite_scheduled", u8::from(is_due && !is_running));
    report.field("aof_last_rewrite_time_sec", seconds(state.rewrite.last_duration));
    report.field("aof_current_rewrite_time_sec", elapsed(&state.rewrite));
    report.field("aof_last_bgrewrite_status", status(state.rewrite.failure.is_some()));
    report.field("aof_rewrites", state.rewrite.count);
    report.field("aof_rewrites_consecutive_failures", state.rewrite.failures_in_a_row);
    report.field("aof_last_write_status", status(state.log_failure.is_some()));
    if is_on {
        report.field("aof_current_size", state.log_sizes.current);
        report.field("aof_base_size", state.log_sizes.after_rewrite);
        report.field("aof_pending_rewrite", u8::from(is_due && !is_running));
        report.field("aof_buffer_length", state.log_sizes.unwritten);
        report.field("aof_pending_bio_fsync", u8::from(state.log_sizes.is_syncing));
    }
}
