//! Decides when a save or a rewrite that nobody has asked for is due.

use std::time::Duration;

use crate::engine::node::Node;
use crate::engine::node::persistence::RETRY_DELAY;
use crate::engine::store::Store;

/// Each failure of an automatic rewrite doubles the wait before the next, this many times at most.
const MAX_DOUBLINGS: u32 = 7;

pub(super) fn plan_save(store: &Store, node: &mut Node) {
    let (state, settings) = (&mut node.persistence, &node.config.persistence);
    let (changes, elapsed) = (store.changes() - state.saved_changes, node.now.abs_diff(state.saved_at).as_secs());
    let is_due = match state.save.failure {
        // Writes may be refused until a save succeeds.
        Some(_) => node.now.abs_diff(state.save.ended_at) >= RETRY_DELAY,
        None if state.is_snapshot_obsolete => true,
        None => settings.save_points.iter().any(|point| changes >= point.changes && elapsed > point.seconds),
    };
    state.save.is_wanted |= is_due && settings.saves() && !state.save.is_running();
}

pub(super) fn plan_rewrite(store: &Store, node: &mut Node) {
    let (state, settings) = (&mut node.persistence, &node.config.persistence);
    let (size, base) = (state.log_sizes.current, state.log_sizes.after_rewrite.max(1));
    let has_grown = settings.rewrite_growth_percent > 0
        && size > settings.rewrite_min_bytes
        && size.saturating_sub(base).saturating_mul(100) / base >= settings.rewrite_growth_percent;
    // Each attempt leaves one more increment.
    let delay = match state.rewrite.failures_in_a_row {
        0 => Duration::ZERO,
        failures => RETRY_DELAY * (1 << (failures - 1).min(MAX_DOUBLINGS)),
    };
    let is_sound = store.effects.synced.is_some() && state.log_failure.is_none();
    state.rewrite.is_wanted |=
        has_grown && is_sound && !state.rewrite.is_running() && node.now.abs_diff(state.rewrite.ended_at) >= delay;
}
