//! Keeps the per-thread state of stages that run on their callers' threads.

use std::any::Any;
use std::cell::RefCell;
use std::sync::{Arc, Weak};

use super::Reply;
use super::batch::{BatchReport, Runner};
use super::shared::{AnyStage, Shared};

/// A stage, and this thread's [`Runner`] for it.
type Kept = (Weak<dyn AnyStage>, Box<dyn Any>);

thread_local! {
    static RUNNERS: RefCell<Vec<Kept>> = const { RefCell::new(Vec::new()) };
}

pub(super) fn run<J: Send + 'static, R: Send + 'static>(
    stage: &Arc<Shared<J, R>>,
    job: J,
    reply: Reply<R>,
) -> BatchReport {
    // The runner leaves the list while it runs, because its handler may call other inline stages.
    let kept = RUNNERS.try_with(|runners| {
        let mut runners = runners.borrow_mut();
        let place = runners.iter().position(|(owner, _)| std::ptr::addr_eq(owner.as_ptr(), Arc::as_ptr(stage)))?;
        Some(runners.swap_remove(place))
    });
    let (owner, mut runner) = kept.ok().flatten().unwrap_or_else(|| {
        forget_ended_stages();
        (Arc::downgrade(stage) as Weak<dyn AnyStage>, Box::new(Runner::<J, R>::new()))
    });
    let typed = runner.downcast_mut::<Runner<J, R>>().expect("a stage has one type of runner");
    typed.push(job, reply);
    let report = typed.run(&stage.settings.name, &stage.new_handler);
    _ = RUNNERS.try_with(|runners| runners.borrow_mut().push((owner, runner)));
    report
}

/// Drops this thread's state for the stages that have gone.
pub(super) fn forget_ended_stages() {
    let ended = |(owner, _): &mut Kept| owner.upgrade().is_none_or(|stage| stage.is_closed());
    // The states are dropped outside the borrow, since they may own further stages.
    drop(RUNNERS.try_with(|runners| runners.borrow_mut().extract_if(.., ended).collect::<Vec<_>>()));
}
