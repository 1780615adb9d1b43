//! Runs a job on its caller's thread, and keeps the state that the stage's handler has there.
//!
//! A real loop keeps its own state, which ends with the loop or the stage. Any other caller uses its thread's. That
//! includes simulated loops: their thread stands in for the pool, so they must all see one state.

use std::any::Any;
use std::cell::RefCell;
use std::sync::{Arc, Weak};

use super::Reply;
use super::batch::{BatchReport, Runner};
use super::shared::{AnyStage, Shared};
use crate::event_loop;

/// A stage, and this thread's [`Runner`] for it.
type ThreadRunner = (Weak<dyn AnyStage>, Box<dyn Any>);

thread_local! {
    static RUNNERS: RefCell<Vec<ThreadRunner>> = const { RefCell::new(Vec::new()) };
}

/// A runner is taken out of its place while it runs, because its handler may call inline stages, its own included.
pub(super) fn run<J: Send + 'static, R: Send + 'static>(
    stage: &Arc<Shared<J, R>>,
    job: J,
    reply: Reply<R>,
) -> BatchReport {
    let run = |runner: &mut Runner<J, R>| {
        runner.push(job, reply);
        runner.run(&stage.settings.name, &stage.new_handler)
    };
    if !event_loop::is_simulated()
        && let Some(place) = stage.loop_runner.try_get()
    {
        let mut runner = place.take().unwrap_or_else(Runner::new);
        let report = run(&mut runner);
        place.set(Some(runner));
        return report;
    }
    let found = RUNNERS.try_with(|runners| {
        let mut runners = runners.borrow_mut();
        let place = runners.iter().position(|(owner, _)| std::ptr::addr_eq(owner.as_ptr(), Arc::as_ptr(stage)))?;
        Some(runners.swap_remove(place))
    });
    let (owner, mut runner) = found.ok().flatten().unwrap_or_else(|| {
        forget_ended_stages();
        (Arc::downgrade(stage) as Weak<dyn AnyStage>, Box::new(Runner::<J, R>::new()))
    });
    let report = run(runner.downcast_mut().expect("a stage has one type of runner"));
    _ = RUNNERS.try_with(|runners| runners.borrow_mut().push((owner, runner)));
    report
}

/// Drops this thread's state for the stages that have gone.
pub(super) fn forget_ended_stages() {
    let ended = |(owner, _): &mut ThreadRunner| owner.upgrade().is_none_or(|stage| stage.is_closed());
    // The states are dropped outside the borrow, since they may own further stages.
    drop(RUNNERS.try_with(|runners| runners.borrow_mut().extract_if(.., ended).collect::<Vec<_>>()));
}
